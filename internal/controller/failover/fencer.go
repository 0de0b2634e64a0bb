package failover

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/vmset"
)

// DefaultMaxNodes bounds the harm if Azure's word should ever be wrong.
const DefaultMaxNodes = 3

const (
	// tick is how often the cached nodes are looked at, which costs no request.
	tick = time.Second
	// perTick keeps an outage of many nodes to half of the principal's reads, and leaves the rest for the moves.
	perTick = 12
	// A VM allows twelve reads a minute, and its detaches need some of them.
	eagerRecheck, lazyRecheck = 10 * time.Second, 30 * time.Second
	eagerFor                  = 5 * time.Minute
	// remindAfter keeps a decision that still holds among the node's events, which expire.
	remindAfter = 10 * time.Minute
	// unseenFor outlasts lazyRecheck, so a node that is still found off keeps its place while the cache lags.
	unseenFor = time.Minute
)

// Cluster is what failover needs of the orchestrator.
type Cluster interface {
	cluster.View
	// Fence marks a node as out of service, unless it has changed since it was judged.
	Fence(ctx context.Context, judged cluster.Node, why string) (fenced bool, err error)
	// Unfence takes our own mark off a node that is ready.
	Unfence(ctx context.Context, node string) (lifted bool, err error)
	// Departed returns the nodes that were deleted with attachments left, and Vacate ends those, unless the node is back.
	Departed(ctx context.Context) ([]string, error)
	Vacate(ctx context.Context, node string) (vacated bool, err error)
	// FenceOf and Leftovers read the API, not a cache.
	FenceOf(ctx context.Context, node string) (cluster.Fence, error)
	Leftovers(ctx context.Context, node string) (cluster.Leftovers, error)
}

// Config is what a Fencer is made from. Logger and Metrics may be nil.
type Config struct {
	Client  *azure.Client
	Cluster Cluster
	// Members finds the VM of a Node that has been deleted.
	Members *vmset.Membership
	Events  cluster.Recorder
	// ReportOnly leaves events, and fences nothing.
	ReportOnly bool
	// MaxNodes is how many nodes may carry our mark at once.
	MaxNodes int
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Fencer fences dead nodes, and guards the detaches that follow.
type Fencer struct {
	Config
	decisions *prometheus.CounterVec
	fenced    prometheus.Gauge

	// cases belongs to Run.
	cases map[string]*nodeCase

	mu sync.Mutex
	// marked are the nodes that the cache shows with our mark.
	marked map[string]bool
	// unseen are those that we marked, or may have, and that the cache does not show so yet.
	unseen map[string]time.Time
}

// A nodeCase is a node that needs a decision.
type nodeCase struct {
	// busy is set while a decision is being made. Run then changes nothing here, and reads only node and departed.
	busy atomic.Bool

	node cluster.Node
	// departed means that the Node has been deleted, and only its name is known.
	departed    bool
	opened, due time.Time
	// power is what the last read found. It is empty before the first, and after one that failed.
	power vmset.Power

	last     decision
	reported time.Time
}

// New makes no request.
func New(config Config) *Fencer {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	factory := promauto.With(config.Metrics)
	f := &Fencer{
		Config: config, cases: map[string]*nodeCase{}, unseen: map[string]time.Time{},
		decisions: factory.NewCounterVec(prometheus.CounterOpts{Name: MetricDecisions, Help: "Failover decisions, by the reason of their event."}, []string{"reason"}),
		fenced:    factory.NewGauge(prometheus.GaugeOpts{Name: MetricFencedNodes, Help: "Nodes that carry the driver's out-of-service taint."}),
	}
	for _, decision := range reason.Failover {
		f.decisions.WithLabelValues(string(decision))
	}
	return f
}

// Run decides until ctx ends. Only the active controller may call it.
func (f *Fencer) Run(ctx context.Context) {
	// No decision waits for another, since any read may hang.
	var deciding sync.WaitGroup
	defer deciding.Wait()
	for pause.For(ctx, tick) == nil {
		nodes, err := f.Cluster.Nodes(ctx)
		if err != nil {
			f.Logger.DebugContext(ctx, "failover cannot see the nodes", "error", err)
			continue
		}
		departed, err := f.Cluster.Departed(ctx)
		if err != nil {
			f.Logger.DebugContext(ctx, "failover cannot see the attachments", "error", err)
		}
		f.noteMarks(nodes)
		f.openCases(nodes, departed)
		for _, c := range f.dueCases() {
			c.busy.Store(true)
			deciding.Go(func() {
				defer c.busy.Store(false)
				f.decide(ctx, c)
			})
		}
	}
}

func (f *Fencer) noteMarks(nodes []cluster.Node) {
	marked := map[string]bool{}
	for _, node := range nodes {
		if node.Fence == cluster.FencedByUs {
			marked[node.Name] = true
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.marked = marked
	maps.DeleteFunc(f.unseen, func(node string, since time.Time) bool { return marked[node] || time.Since(since) > unseenFor })
	f.fenced.Set(float64(len(marked)))
}

// openCases brings the cases up to date. One starts afresh if what it is about has changed.
func (f *Fencer) openCases(nodes []cluster.Node, departed []string) {
	open := map[string]*nodeCase{}
	keep := func(node cluster.Node, departed bool) {
		c := f.cases[node.Name]
		if c == nil || c.departed != departed || c.node.Ready != node.Ready || c.node.ProviderID != node.ProviderID || c.node.ShutDown != node.ShutDown {
			c = &nodeCase{node: node, departed: departed, opened: time.Now()}
		}
		open[node.Name] = c
	}
	for _, node := range nodes {
		suspect := !node.Ready && node.HasVolumes && node.Fence == cluster.Unfenced
		if back := node.Ready && node.Fence == cluster.FencedByUs; suspect || back {
			keep(node, false)
		}
	}
	for _, name := range departed {
		keep(cluster.Node{Name: name}, true)
	}
	f.cases = open
}

// dueCases returns this tick's share: first those on which something can surely be done, then those that have waited longest.
func (f *Fencer) dueCases() []*nodeCase {
	now, canFence := time.Now(), !f.ReportOnly && f.hasFreeSlot()
	var urgent, others []*nodeCase
	for _, c := range f.cases {
		if c.busy.Load() || c.due.After(now) {
			continue
		}
		surelyOff := c.power.Off() || (c.due.IsZero() && (c.node.ShutDown || c.departed))
		if c.node.Ready || (surelyOff && (canFence || c.departed)) {
			urgent = append(urgent, c)
		} else {
			others = append(others, c)
		}
	}
	byWait := func(a, b *nodeCase) int { return cmp.Or(a.due.Compare(b.due), a.opened.Compare(b.opened)) }
	slices.SortFunc(urgent, byWait)
	slices.SortFunc(others, byWait)
	due := slices.Concat(urgent, others)
	return due[:min(len(due), perTick)]
}

func (f *Fencer) decide(ctx context.Context, c *nodeCase) {
	c.due = time.Now().Add(eagerRecheck)
	if time.Since(c.opened) > eagerFor {
		c.due = time.Now().Add(lazyRecheck)
	}
	var d decision
	if c.node.Ready {
		d = f.release(ctx, c.node.Name)
	} else {
		d = f.judge(ctx, c)
	}
	repeated := d.reason == c.last.reason && d.message == c.last.message && time.Since(c.reported) < remindAfter
	if d.reason == "" || repeated || ctx.Err() != nil {
		return
	}
	c.last, c.reported = d, time.Now()
	f.report(c.node.Name, d)
}

func (f *Fencer) report(node string, d decision) {
	if d.cause != nil {
		d.message += ": " + d.cause.Error()
	}
	f.decisions.WithLabelValues(string(d.reason)).Inc()
	f.Logger.Info("failover decision", "node", node, "reason", d.reason, "detail", d.message)
	f.Events.Record(cluster.Event{Warning: d.reason != reason.NodeUnfenced, Node: node, Reason: d.reason, Message: d.message})
}
