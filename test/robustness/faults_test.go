package robustness

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

const (
	longestStaleness = 20 * time.Second
	// Reads of VMs that trail by more than this are kept apart from a change of process. A new process that
	// finds every view agreeing on the past has no way to know, and promises no more.
	staleAcrossRestart = 5 * time.Second
)

// storm injects faults until ctx ends, and has undone them all when it returns.
type storm struct {
	*world
	random *rand.Rand
	disks  []string
	undoes sync.WaitGroup
	// veryStaleUntil is when the last fault of more than staleAcrossRestart ends.
	veryStaleUntil, restarted time.Time
	deleted                   sync.Map
}

func (w *world) storm(ctx context.Context, disks []string) {
	s := &storm{world: w, random: w.random(1), disks: disks}
	gap := pick(s.random, 6*time.Second, 15*time.Second, 40*time.Second)
	for own := w.random(6); s.await(ctx, upTo(s.random, gap), own); {
		if w.hasGroups() && own.IntN(5) == 0 {
			s.breakFreezer(ctx, own)
		}
		pick(s.random, s.breakRequests, s.breakRequests, s.breakWrites, s.breakWrites, s.breakDisk, s.breakDisk, s.breakReads, s.breakNode, s.breakController,
			s.breakResources, s.breakResources, s.breakKubernetes, s.breakLeader)(ctx)
	}
	s.undoes.Wait()
	w.cloud.ClearFaults()
}

// inject arms a fault for a while.
func (s *storm) inject(ctx context.Context, fault sim.Fault, lasts time.Duration) {
	s.history.notef("fault for %v: %v %s x%d %T%+v", lasts, fault.Kinds, fault.Disk, fault.Count, fault.Effect, fault.Effect)
	if _, trails := fault.Effect.(sim.DiskViewLag); trails {
		s.trailing.Store(fault.Disk, true)
	}
	injection := s.cloud.Inject(fault)
	s.undoes.Go(func() {
		_ = pause.For(ctx, lasts)
		injection.Remove()
	})
}

func (s *storm) breakRequests(ctx context.Context) {
	r := s.random
	s.inject(ctx, sim.Fault{
		Kinds: pick(r, nil, sim.VMWrites, sim.VMWrites, sim.VMReads, sim.Polls, []sim.CallKind{sim.GetDisk, sim.ListDisks, sim.PutDisk, sim.DeleteDisk}),
		Count: pick(r, 0, 1, 3),
		Effect: pick[sim.Effect](r,
			sim.Refuse{Status: 429, RetryAfter: upTo(r, 2*time.Minute)}, sim.Refuse{Status: 429, Code: "SubscriptionRequestsThrottled"},
			sim.Refuse{Status: pick(r, 401, 403, 500, 503)}, sim.Drop{}, sim.LoseReply{}, sim.LoseReply{Status: 504},
			sim.Delay{Reply: upTo(r, 10*time.Second)}, sim.VaryCase{}),
	}, upTo(r, time.Minute))
}

// breakResources hits the calls about disks and snapshots.
func (s *storm) breakResources(ctx context.Context) {
	r := s.random
	writes := []sim.CallKind{sim.PutDisk, sim.PatchDisk, sim.DeleteDisk, sim.PutSnapshot, sim.PatchSnapshot, sim.DeleteSnapshot}
	reads := []sim.CallKind{sim.GetDisk, sim.ListDisks, sim.GetSnapshot, sim.ListSnapshots}
	s.inject(ctx, pick(r,
		sim.Fault{Kinds: writes, Count: 1 + r.IntN(3), Effect: pick[sim.Effect](r, sim.Fail{}, sim.Slow{Takes: upTo(r, time.Minute)}, sim.LoseReply{}, sim.Drop{})},
		sim.Fault{Kinds: pick(r, writes, reads), Effect: pick(r, sim.Refuse{Status: 429, RetryAfter: upTo(r, time.Minute)}, sim.Refuse{Status: 403})},
		sim.Fault{Kinds: []sim.CallKind{sim.DeleteDisk, sim.DeleteSnapshot}, Effect: sim.Refuse{Status: 409, Code: "ScopeLocked"}},
		sim.Fault{Kinds: []sim.CallKind{sim.ListDisks, sim.ListSnapshots, sim.ListVMs, sim.ListInstances}, Effect: sim.Delay{Reply: upTo(r, 30*time.Second)}},
		sim.Fault{Kinds: reads, Effect: sim.Stale{Age: upTo(r, longestStaleness)}},
	), upTo(r, time.Minute))
}

// breakKubernetes cuts a replica off from the API, or silences its watches, and then drops them.
func (s *storm) breakKubernetes(ctx context.Context) {
	r, lasts := pick(s.random, s.running()...), upTo(s.random, time.Minute)
	broken := pick(s.random, &r.link.Down, &r.link.Mute)
	if s.kubernetes == nil || r.frozenUntil.Load() != nil || !broken.CompareAndSwap(false, true) {
		return
	}
	s.history.notef("Kubernetes fails for %v, down: %t", lasts, r.link.Down.Load())
	s.undoes.Go(func() {
		_ = pause.For(ctx, lasts)
		broken.Store(r.frozenUntil.Load() != nil)
		r.link.Drop()
	})
}

// breakLeader moves a sidecar to the other replica, or freezes the holder of the Lease for longer than its term.
func (s *storm) breakLeader(context.Context) {
	moved, until := pick(s.random, sidecars...), time.Now().Add(20*time.Second+upTo(s.random, time.Minute))
	if s.deployment == withoutLease {
		s.history.notef("the %s moves", moved)
		if moved == sidecarOf[publish] {
			s.history.add(entry{note: restartNote})
		}
		s.move(moved)
	}
	for _, r := range s.running() {
		if s.deployment == withLease && r.active.CompareAndSwap(true, false) {
			s.history.notef("the leader freezes until %v", until)
			r.frozenUntil.Store(&until)
			r.link.Down.Store(true)
			r.freeze()
		}
	}
}

func (s *storm) breakWrites(ctx context.Context) {
	r := s.random
	s.inject(ctx, sim.Fault{Kinds: sim.VMWrites, Count: 1 + r.IntN(3), Effect: pick[sim.Effect](r,
		sim.Preempt{Applied: r.IntN(2) == 0}, sim.Fail{Applied: pick(r, sim.Nothing, sim.Half, sim.Everything)},
		sim.BrokenExtension{Applied: r.IntN(2) == 0}, sim.Slow{Takes: upTo(r, 3*time.Minute)}),
	}, time.Minute)
}

func (s *storm) breakDisk(ctx context.Context) {
	r := s.random
	effects := []sim.Effect{
		sim.BadDisk{Named: r.IntN(2) == 0, RollBack: r.IntN(2) == 0}, sim.FailDetach{EvenForced: r.IntN(4) == 0},
		sim.HangDetach{}, sim.SlowDetach{Takes: 90 * time.Second}, sim.DiskViewLag{By: upTo(r, 3*time.Minute)},
	}
	s.inject(ctx, sim.Fault{Disk: pick(r, s.disks...), Effect: pick(r, effects...)}, upTo(r, 8*time.Minute))
}

func (s *storm) breakReads(ctx context.Context) {
	r := s.random
	age, lasts := upTo(r, pick(r, staleAcrossRestart, longestStaleness)), upTo(r, time.Minute)
	until := time.Now().Add(lasts)
	if time.Since(s.restarted) < longestStaleness || s.deployment != oneReplica {
		age = min(age, staleAcrossRestart)
	}
	if age > staleAcrossRestart && until.After(s.veryStaleUntil) {
		s.veryStaleUntil = until
	}
	// A write planned on the last stale read may wait a little for budget.
	s.history.add(entry{note: "reads are stale", misledUntil: until.Add(15 * time.Second)})
	s.inject(ctx, sim.Fault{Kinds: pick(r, nil, sim.VMReads), Effect: sim.Stale{Age: age}}, lasts)
}

func (s *storm) breakController(context.Context) {
	if time.Now().Before(s.veryStaleUntil) {
		return
	}
	s.restart(pick(s.random, s.running()...))
	s.restarted = time.Now()
}

// breakNode replaces a VM at once, or deletes it slowly and brings one of the same name later.
func (s *storm) breakNode(context.Context) {
	node := pick(s.random, s.nodes...)
	if _, busy := s.deleted.Load(node.ID); busy || s.random.IntN(2) == 0 {
		return
	}
	s.history.notef("node %s goes", node.ComputerName)
	if s.random.IntN(2) == 0 {
		must(s.cloud.ReplaceNode(node.ID))
		return
	}
	takes, release, absent := upTo(s.random, 30*time.Second), upTo(s.random, time.Minute), upTo(s.random, time.Minute)
	s.deleted.Store(node.ID, true)
	must(0, s.cloud.DeleteNodeSlowly(node.ID, takes, release))
	s.undoes.Go(func() {
		time.Sleep(takes + absent)
		must(s.cloud.AddNode(node.NodeSpec))
		s.deleted.Delete(node.ID)
	})
}
