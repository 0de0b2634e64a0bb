package vmset

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// DefaultForceDetachAfter is far longer than a healthy detach takes, and
	// shorter than the attacher sidecar's timeout.
	DefaultForceDetachAfter = 4 * time.Minute
	// idleQueueLife is how long a queue with no requests keeps what it has learned of its VM.
	idleQueueLife = 15 * time.Minute
	// handover is how long the last writes of the process before this one may take to show.
	handover = 5 * time.Second
	// otherChangeTimeout is how long a call waits for a different change to its disk.
	otherChangeTimeout = 30 * time.Second
)

// Config is what an Attacher is made from.
type Config struct {
	Client     *azure.Client
	Membership *Membership
	// Changes keeps changes to one disk apart. It is shared with whatever else changes disks,
	// and must be closed before the Attacher.
	Changes *inflight.Set
	// Cluster, Users and Events may be nil.
	Cluster cluster.View
	Users   cluster.Users
	Events  cluster.Recorder
	// DetachBackoff defaults to DefaultBackoff.
	DetachBackoff Backoff
	// ForceDetachAfter is how long a detach that Azure has accepted may stay
	// unfinished before it is forced, given evidence that its VM has let go of the disk. Zero means never.
	ForceDetachAfter time.Duration
	// BeforeDetach, if set, is asked right before each write that holds a caller's
	// detach. An error fails that detach, with nothing written.
	BeforeDetach func(ctx context.Context, node string, vm azure.ID) error
	// UpdateOnly has every write be an update of the whole VM.
	UpdateOnly bool
	Logger     *slog.Logger
	Metrics    prometheus.Registerer
}

// shared is what every queue works with.
type shared struct {
	client     *azure.Client
	cluster    cluster.View
	events     cluster.Recorder
	backoff    Backoff
	forceAfter time.Duration
	mayDetach  func(ctx context.Context, node string, vm azure.ID) error
	log        *slog.Logger
	metrics    *metrics
	routes     *routes
	sizes      *sizes
	placements *placements
	// Before trustReadsAfter, a read may miss a write of the previous leader.
	trustReadsAfter atomic.Pointer[time.Time]
}

// warn puts an event on a node.
func (s *shared) warn(node string, why reason.Reason, message string) {
	if s.events != nil {
		s.events.Record(cluster.Event{Warning: true, Node: node, Reason: why, Message: message})
	}
}

// recordThrottle always uses the same words, so that repeats fold into one event.
func (s *shared) recordThrottle(node string) {
	s.warn(node, reason.AzureThrottled, "Attaches and detaches on this node are waiting for Azure's request budget")
}

// Attacher attaches and detaches disks. It is safe for concurrent use.
type Attacher struct {
	*shared
	members *Membership
	users   cluster.Users
	changes *inflight.Set

	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu     sync.Mutex
	queues map[string]*queue
}

// NewAttacher makes no request. Close it to stop its queues.
func NewAttacher(config Config) *Attacher {
	log := cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	a := &Attacher{
		shared: &shared{
			client:     config.Client,
			cluster:    config.Cluster,
			events:     config.Events,
			backoff:    cmp.Or(config.DetachBackoff, DefaultBackoff()),
			forceAfter: config.ForceDetachAfter,
			mayDetach:  config.BeforeDetach,
			log:        log,
			metrics:    newMetrics(config.Metrics),
			routes:     &routes{updateOnly: config.UpdateOnly || config.Client.IsAzureStack(), scopes: map[routeScope]*routeState{}},
			sizes:      &sizes{client: config.Client, log: log, regions: map[string]regionSizes{}},
			placements: &placements{recent: map[string]map[string]placement{}},
		},
		members: config.Membership,
		users:   config.Users,
		changes: config.Changes,
		queues:  map[string]*queue{},
	}
	a.lifetime, a.stop = context.WithCancel(azure.WithPriority(context.Background(), azure.Urgent))
	// Only a running queue calls this, so Close is not yet past its wait.
	a.sizes.background = func(work func(context.Context)) { a.workers.Go(func() { work(a.lifetime) }) }
	a.TakeOver()
	return a
}

// TakeOver says that another process was making changes until now, as when a standby becomes active.
func (a *Attacher) TakeOver() { a.trustReadsAfter.Store(new(time.Now().Add(handover))) }

// Close stops the queues and waits for them. Writes that Azure has accepted go
// on there, and the next process finds them by reading the VM.
func (a *Attacher) Close() {
	a.mu.Lock()
	a.stop()
	a.mu.Unlock()
	a.workers.Wait()
}

// announce takes a place in an instance's queue, whose worker it starts if need be.
func (a *Attacher) announce(member Member) ticket {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := member.ID.Key()
	q := a.queues[key]
	if q == nil {
		q = &queue{shared: a.shared, id: member.ID, set: member.Set, node: member.Node, arrivals: make(chan struct{}, 1)}
		a.queues[key] = q
	}
	place := q.announce()
	if !q.running && a.lifetime.Err() == nil {
		q.running = true
		a.workers.Go(func() { q.run(a.lifetime, func() bool { return a.park(key, q) }) })
	}
	return place
}

// park lets the worker of an idle queue end, unless a request has just come. The queue itself stays for a while.
func (a *Attacher) park(key string, q *queue) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !q.idle() {
		return false
	}
	q.running = false
	if q.expiry == nil {
		q.expiry = time.AfterFunc(idleQueueLife, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			if !q.running && a.queues[key] == q {
				delete(a.queues, key)
			}
		})
	}
	q.expiry.Reset(idleQueueLife)
	return true
}

// change runs work as the one changing operation on a volume. A retry joins it while it lasts.
func change[T any](ctx context.Context, a *Attacher, volume azure.Volume, op inflight.Op, work func(context.Context) (T, error)) (T, error) {
	op.Key, op.Wait = volume.Key(), otherChangeTimeout
	return inflight.Do(azure.WithPriority(ctx, azure.Urgent), a.changes, op, func(ctx context.Context) (T, error) {
		defer a.metrics.track()()
		return work(ctx)
	})
}
