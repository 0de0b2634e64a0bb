package robustness

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
	"github.com/azdisk/azdisk-csi/vmset"
)

// A replica is one controller process.
type replica struct {
	azure   http.RoundTripper
	link    fakekube.Link
	service csi.ControllerServer
	groups  csi.GroupControllerServer
	lease   atomic.Pointer[kube.Lease]
	// active is true while its sidecars make calls.
	active atomic.Bool
	// answering ends when it freezes, and alive when it exits.
	answering, alive context.Context
	freeze, exit     func()
	frozenUntil      atomic.Pointer[time.Time]
}

// RoundTrip keeps Azure's replies from a frozen replica, which then wakes with knowledge that is out of date.
func (r *replica) RoundTrip(req *http.Request) (*http.Response, error) {
	reply, err := r.azure.RoundTrip(req)
	if until := r.frozenUntil.Load(); until != nil {
		_ = pause.For(r.alive, time.Until(*until))
	}
	return reply, err
}

func (r *replica) checkTerm() error {
	if lease := r.lease.Load(); lease != nil && !lease.Held() {
		return fault.Unavailable.Errorf("the term is over")
	}
	return nil
}

// startReplica puts a controller together as the command does. The caller holds w.mu.
func (w *world) startReplica() *replica {
	level := slog.LevelInfo
	if *verbose {
		level = slog.LevelDebug
	}
	log := slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
	r := &replica{azure: w.cloud}
	var end context.CancelFunc
	r.alive, end = context.WithCancel(context.Background())
	r.answering, r.freeze = context.WithCancel(r.alive)
	client := must(simclient.New(r, azure.Options{Logger: log, MayWrite: r.checkTerm}))
	options := plugin.Options{Client: client, Cloud: simclient.Config(), ForceDetachAfter: vmset.DefaultForceDetachAfter, Logger: log}
	var kubernetes *kube.Client
	if w.kubernetes != nil {
		r.link.Server = w.kubernetes.Server
		kubernetes = must(kube.NewClient(r.link.Config(), kube.Options{DriverName: fakekube.Driver, Logger: log}))
		watcher := kubernetes.Watch(r.alive)
		options.Cluster, options.Users = watcher, watcher
		if w.hasGroups() {
			options.Groups = &diskmanager.Groups{
				Freezer: &freeze.Coordinator{Dial: kubernetes.FreezeLineTo}, Journal: kubernetes.GroupJournal("kube-system"), Attachments: watcher.Attachments,
			}
		}
		if w.history.bin {
			options.Registry, options.Disks.KeepDeletedFor = kubernetes.Registry("kube-system"), diskmanager.Period(binPeriod)
		}
	}
	if w.bug.configure != nil {
		w.bug.configure(&options)
	}
	parts := plugin.NewController(options)
	r.service, r.exit = parts.Service, sync.OnceFunc(func() { r.active.Store(false); end(); parts.Close(); client.Close() })
	if r.groups = parts.Service; w.bug.wrap != nil {
		r.service = w.bug.wrap(w, r.service)
	}
	if w.deployment == withLease {
		w.background.Go(func() { w.lead(r, kubernetes, parts) })
	} else {
		r.active.Store(true)
		w.sweep(r, parts)
	}
	return r
}

func (w *world) sweep(r *replica, parts *plugin.Controller) {
	w.background.Go(func() { parts.Disks.SweepBin(r.alive) })
	w.background.Go(func() { parts.Disks.SweepGroups(r.alive) })
}

// lead is a replica's time as a standby and then as the holder of the Lease.
func (w *world) lead(r *replica, kubernetes *kube.Client, parts *plugin.Controller) {
	lease, err := kubernetes.AcquireLease(r.alive, "kube-system", "controller", "host")
	if err != nil {
		return
	}
	r.lease.Store(lease)
	parts.Attacher.TakeOver()
	w.sweep(r, parts)
	w.history.add(entry{note: restartNote})
	r.active.Store(r.answering.Err() == nil)
	select {
	case <-lease.Lost():
		if until := r.frozenUntil.Load(); until != nil {
			// It runs on for a moment before it notices.
			_ = pause.For(r.alive, time.Until(*until)+2*time.Second)
		}
		w.restart(r)
	case <-r.alive.Done():
	}
	r.link.Down.Store(w.seed%2 == 0) // A replica that is killed releases nothing.
	_ = lease.Release(context.Background())
}

func (w *world) start() {
	if w.kubernetes != nil && w.random(5).IntN(3) == 0 {
		w.startFreezers()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.replicas = []*replica{w.startReplica()}; w.deployment != oneReplica {
		w.replicas = append(w.replicas, w.startReplica())
	}
}

func (w *world) running() []*replica {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.replicas)
}

// restart ends a replica in the middle of whatever it does, and starts one that remembers nothing.
func (w *world) restart(r *replica) {
	r.exit()
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.Index(w.replicas, r); i >= 0 && !w.closed {
		// With the Lease, the attacher changes process only when another replica acquires that.
		if term := w.terms[sidecarOf[publish]]; w.deployment != withLease && (term == nil || term.replica == i) {
			w.history.add(entry{note: restartNote})
		}
		w.history.notef("replica %d starts again", i)
		w.replicas[i] = w.startReplica()
	}
}

func (w *world) close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	for _, r := range w.running() {
		r.exit()
	}
	if w.hasGroups() {
		for _, node := range w.kubernetes.freezers {
			node.Stop()
		}
	}
	w.background.Wait()
	_ = w.cloud.Close()
	// client-go sits out its back-offs before it notices the end.
	time.Sleep(time.Minute)
}

type sidecar string

var sidecars = []sidecar{"attacher", "provisioner", "resizer", "snapshotter"}

// A term is a sidecar's time beside one replica.
type term struct {
	replica int
	from    time.Time
	ctx     context.Context
	end     context.CancelFunc
}

// move ends a sidecar's calls, and has its twin in the other pod take over when their own Lease runs out.
func (w *world) move(s sidecar) {
	old := w.termOf(s)
	old.end()
	next := &term{replica: 1 - old.replica, from: time.Now().Add(15 * time.Second)}
	next.ctx, next.end = context.WithCancel(context.Background())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.terms[s] = next
}

func (w *world) termOf(s sidecar) *term {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.terms[s] == nil {
		first := &term{replica: (int(w.seed%16) >> slices.Index(sidecars, s)) % len(w.replicas)}
		first.ctx, first.end = context.WithCancel(context.Background())
		w.terms[s] = first
	}
	return w.terms[s]
}

// connect waits until a sidecar may make calls. It returns nil if ctx ends first.
func (w *world) connect(ctx context.Context, s sidecar) (*replica, *term) {
	for ctx.Err() == nil {
		t := w.termOf(s)
		for i, r := range w.running() {
			if r.active.Load() && (w.deployment == withLease || (i == t.replica && !time.Now().Before(t.from))) {
				return r, t
			}
		}
		_ = pause.For(ctx, time.Second)
	}
	return nil, nil
}
