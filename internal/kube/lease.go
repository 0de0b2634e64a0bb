package kube

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	// A standby takes a Lease that it has seen unchanged for leaseDuration and one standbyPoll.
	// The holder gives up after renewDeadline, which leaves it time to stop.
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	renewEvery    = 2 * time.Second
	// standbyPoll is the longest gap between a standby's reads. client-go adds up to 120% to retryPeriod.
	standbyPoll = time.Second
	retryPeriod = standbyPoll * 45 / 100
	// leaseTimeout keeps one request that hangs from using up the whole term.
	leaseTimeout = renewDeadline / 2
)

var errTaken = errors.New("the Lease was deleted, or another replica holds it")

// Lease is a held coordination.k8s.io Lease. Expiry is judged on each replica's
// own monotonic clock, so clocks need not agree.
type Lease struct {
	lock          *termLock
	lost, stopped chan struct{}
	stopRenewing  context.CancelFunc
}

// AcquireLease blocks until it holds the Lease or ctx ends. The Lease is then
// renewed until Release, whatever becomes of ctx, so that it covers a shutdown.
func (c *Client) AcquireLease(ctx context.Context, namespace, name, host string) (*Lease, error) {
	if namespace == "" || name == "" {
		return nil, errors.New("a Lease needs a namespace and a name")
	}
	// Two replicas can have one host name: a StatefulSet's pod and its replacement, or two pods on the host's network.
	identity := host + "_" + strings.ToLower(rand.Text()[:8])
	// client-go would log a lost race, and even a clean stop, as an error. The lock reports real trouble.
	electing, stop := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logr.Discard()))
	l, acquired := &Lease{lost: make(chan struct{}), stopped: make(chan struct{}), stopRenewing: stop}, make(chan struct{})
	var once sync.Once
	l.lock = &termLock{
		Interface: &resourcelock.LeaseLock{
			Client: c.leases, LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		},
		log: c.log,
		// A Lease that is absent from the start may have been deleted under its holder too.
		seen: &resourcelock.LeaderElectionRecord{HolderIdentity: "unknown", LeaseDurationSeconds: int((leaseDuration + standbyPoll).Seconds())},
		endTerm: func(why error) {
			if electing.Err() == nil {
				stop()
				once.Do(func() { close(l.lost); c.log.Error("Lost the Lease", "lease", name, "error", why) })
			}
		},
	}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: l.lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(acquired) },
			OnStoppedLeading: func() { close(l.stopped) },
			OnNewLeader: func(holder string) {
				if holder != "" && holder != identity {
					c.log.Info("Standing by for the Lease", "lease", name, "holder", holder)
				}
			},
		},
	})
	if err != nil {
		stop()
		return nil, err
	}
	go elector.Run(electing)
	select {
	case <-acquired:
		c.log.Info("Acquired the Lease", "lease", name, "identity", identity)
		return l, nil
	case <-ctx.Done():
		stop()
		<-l.stopped
		return nil, ctx.Err()
	}
}

// Lost is closed when the Lease could not be renewed, at least five seconds
// before it runs out. The holder must stop writing at once.
func (l *Lease) Lost() <-chan struct{} { return l.lost }

// Held checks the term against the clock. A process that was frozen can run on for a moment before Lost is closed.
func (l *Lease) Held() bool {
	select {
	case <-l.lost:
		return false
	default:
		return time.Now().Before(*l.lock.termEnd.Load())
	}
}

// Release hands the Lease to a standby without the wait. Stop all work first.
// client-go's ReleaseOnCancel would also release after a failed renewal, while work still runs.
func (l *Lease) Release(ctx context.Context) error {
	l.stopRenewing()
	<-l.stopped
	release := func() error {
		record, _, err := l.lock.Interface.Get(ctx)
		if err != nil || record.HolderIdentity != l.lock.Identity() {
			return err
		}
		record.HolderIdentity = ""
		return l.lock.Interface.Update(ctx, *record)
	}
	err := release()
	if apierrors.IsConflict(err) { // The renewal that was cut short landed after all.
		err = release()
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// termLock adds two guarantees to client-go's lock. The holder learns when its term ends, counted from
// before its last renewal was sent. And a deleted Lease must run out too, since its holder may not know yet.
// Only the elector's goroutine calls its methods.
type termLock struct {
	resourcelock.Interface
	log     *slog.Logger
	endTerm func(why error)

	// seen is the latest record that was read, and deleted says that the Lease has gone since.
	seen    *resourcelock.LeaderElectionRecord
	deleted bool
	// renewed is when the last write that succeeded was sent. expiry is nil until there is one.
	renewed time.Time
	expiry  *time.Timer
	// termEnd is when expiry fires. Any goroutine may read it.
	termEnd atomic.Pointer[time.Time]
}

func (t *termLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	record, raw, err := t.Interface.Get(ctx)
	t.report("read", err)
	t.deleted = apierrors.IsNotFound(err)
	if t.expiry != nil && (t.deleted || (err == nil && record.HolderIdentity != t.Identity())) {
		t.endTerm(errTaken)
		return nil, nil, errTaken
	}
	if t.deleted {
		return t.seen, []byte("deleted"), nil
	}
	if err == nil {
		record.LeaseDurationSeconds += int(standbyPoll.Seconds())
		t.seen = record
	}
	return record, raw, err
}

func (t *termLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return t.write(ctx, record, t.Interface.Create)
}

func (t *termLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if t.deleted {
		return t.Create(ctx, record)
	}
	return t.write(ctx, record, t.Interface.Update)
}

func (t *termLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	// client-go would renew as often as a standby reads.
	if err := pause.For(ctx, time.Until(t.renewed.Add(renewEvery))); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	record.RenewTime = metav1.Now()
	if err := send(ctx, record); err != nil {
		t.report("write", err)
		return err
	}
	if t.expiry != nil {
		t.expiry.Stop()
	}
	t.renewed, t.deleted = record.RenewTime.Time, false
	t.termEnd.Store(new(t.renewed.Add(renewDeadline)))
	t.expiry = time.AfterFunc(time.Until(*t.termEnd.Load()), func() { t.endTerm(fmt.Errorf("not renewed for %v", renewDeadline)) })
	return nil
}

func (t *termLock) report(verb string, err error) {
	raced := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || (verb == "read" && apierrors.IsNotFound(err))
	if err != nil && !raced && !errors.Is(err, context.Canceled) {
		t.log.Warn("Cannot "+verb+" the Lease", "lease", t.Describe(), "error", err)
	}
}
