package failover

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// DefaultMaxNodes bounds the harm if Azure's word should ever be wrong.
const DefaultMaxNodes = 3

const (
	// tick is how often the cached nodes are looked at, which costs no request.
	tick = time.Second
	// perTick keeps an outage of many nodes to a fifth of the principal's reads.
	perTick = 5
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
	// FenceOf and Leftovers read the API, not a cache.
	FenceOf(ctx context.Context, node string) (cluster.Fence, error)
	Leftovers(ctx context.Context, node string) (cluster.Leftovers, error)
}

// Config is what a Fencer is made from. Logger and Metrics may be nil.
type Config struct {
	Client  *azure.Client
	Cluster Cluster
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
	node        cluster.Node
	opened, due time.Time
	// seenGone means that the last read did not find the VM.
	seenGone bool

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
	for pause.For(ctx, tick) == nil {
		nodes, err := f.Cluster.Nodes(ctx)
		if err != nil {
			f.Logger.DebugContext(ctx, "failover cannot see the nodes", "error", err)
			continue
		}
		f.noteMarks(nodes)
		var deciding sync.WaitGroup
		for _, c := range f.dueCases(nodes) {
			deciding.Go(func() { f.decide(ctx, c) })
		}
		deciding.Wait()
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

// dueCases brings the cases up to date, and returns those that have waited longest.
func (f *Fencer) dueCases(nodes []cluster.Node) []*nodeCase {
	now, open := time.Now(), map[string]*nodeCase{}
	for _, node := range nodes {
		suspect := !node.Ready && node.HasVolumes && node.Fence == cluster.Unfenced
		back := node.Ready && node.Fence == cluster.FencedByUs
		if !suspect && !back {
			continue
		}
		c := f.cases[node.Name]
		if c == nil || c.node.Ready != node.Ready || c.node.ProviderID != node.ProviderID {
			c = &nodeCase{opened: now}
		}
		c.node, open[node.Name] = node, c
	}
	f.cases = open
	due := slices.DeleteFunc(slices.Collect(maps.Values(open)), func(c *nodeCase) bool { return c.due.After(now) })
	slices.SortFunc(due, func(a, b *nodeCase) int { return cmp.Or(a.due.Compare(b.due), a.opened.Compare(b.opened)) })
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
