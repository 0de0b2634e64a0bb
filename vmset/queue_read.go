package vmset

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// staleReadTimeout is how long the VM is read again while Azure shows it as it was before its last change.
	staleReadTimeout = 30 * time.Second
	// otherWriteTimeout is how long a write that is found running is given to end. Writing over it could cancel it.
	otherWriteTimeout = 2 * time.Minute
	// diskWriteTimeout replaces that for a write that concerns disks, or is known to be ours.
	diskWriteTimeout = 15 * time.Minute
	// A VM that has been busy for longWatch is read only every longWatchGap, which leaves half of its reads to others.
	longWatch    = 3 * time.Minute
	longWatchGap = 10 * time.Second
	// forceAgainAfter is how long a forced detach is given to show in the VM's list.
	forceAgainAfter = 2 * time.Minute
)

// view is one read of a VM.
type view struct {
	azure.VM
	// serial counts this read among the queue's reads.
	serial uint64
	at     time.Time
}

// readAfter reports whether the read began after the request came. An earlier one cannot answer it.
func (v view) readAfter(r *request) bool { return v.serial > r.readsBefore }

// readUntilUsable reads the VM until the read is one to act on. If there is none to be
// had, it answers or defers the waiting requests and returns false.
func (q *queue) readUntilUsable(ctx context.Context) (view, bool) {
	began, depth := time.Now(), azure.Model
	if q.failed != nil || q.memory.unhealthy {
		depth = azure.WithRuntime
	}
	for reads := 1; ; reads++ {
		v, err := q.read(ctx, depth)
		q.takeInbox()
		if err != nil || v.State.Is(azure.Deleting) {
			q.awaitStragglers(ctx)
			q.unreadable(v, err)
			return view{}, false
		}
		switch stale := q.memory.outdates(v.VM); {
		case stale && time.Since(began) >= staleReadTimeout:
			q.unreadable(v, reason.AzureViewLags.Errorf("Azure keeps showing the VM as it was before its last change; this clears by itself"))
			return view{}, false
		case stale:
			q.setPhase(reason.AzureViewLags, "waiting for Azure's view of the VM to catch up")
		case !v.State.Is(azure.Succeeded) && depth == azure.Model:
			depth = azure.WithRuntime
			continue
		default:
			q.memory.see(v.VM)
			if !q.mustWait(v) || q.forceIsDue(v) {
				return v, true
			}
			began = time.Now()
			q.setPhase(reason.VMBusy, "waiting for another operation on VM "+q.id.ShortName()+" to end")
		}
		q.releasePermit()
		// A wait that spans rounds must not start each at its quickest pace.
		gap := watchBackoff.delay(reads)
		if busy := q.memory.busySince; !busy.IsZero() && time.Since(busy) > longWatch {
			gap = longWatchGap
		}
		if pause.For(ctx, gap) != nil || (q.takeInbox() == 0 && len(q.open()) == 0) {
			return view{}, false
		}
	}
}

func (q *queue) read(ctx context.Context, depth azure.Depth) (view, error) {
	q.mu.Lock()
	q.reads++
	q.newlyAnnounced = false
	v := view{serial: q.reads, at: time.Now()}
	q.mu.Unlock()
	var err error
	v.VM, err = q.set.Read(ctx, q.client, q.id, depth)
	if depth == azure.WithRuntime && v.Runtime == nil {
		v.Runtime = &azure.Runtime{}
	}
	return v, err
}

// mustWait reports whether a write to the VM is running, and has not yet had its time.
func (q *queue) mustWait(v view) bool {
	timeout := otherWriteTimeout
	if q.memory.ownWrite || changingDisks(v.VM) {
		timeout = diskWriteTimeout
	}
	return !v.State.Settled() && time.Since(q.memory.busySince) < timeout
}

// forceIsDue reports the one reason to write over a running write.
func (q *queue) forceIsDue(v view) bool {
	now := time.Now()
	return slices.ContainsFunc(q.open(), func(r *request) bool {
		entry, listed := v.DataDisk(r.volume)
		at := forceTime(r, &q.memory, q.forceAfter)
		unforced := listed && !entry.Forced && now.Sub(r.forcedAt) > forceAgainAfter
		return unforced && r.member.is(v.VM) && !at.IsZero() && !now.Before(at) && r.due(now) && r.wanted()
	})
}

// unreadable deals with a VM that is gone or going, or whose read failed.
func (q *queue) unreadable(v view, err error) {
	if gone := asGoneError(q.id, v.VM, err); gone != nil {
		q.vmGone(v, gone)
		return
	}
	for _, r := range matching(q.open(), func(r *request) bool { return r.due(time.Now()) }) {
		if r.sent && fault.Is(err, fault.Unavailable) && !throttledForLong(err) {
			// Azure may be at work on it, which is worth a longer wait than the read's own retries.
			q.retryLater(r, err)
			continue
		}
		if azure.CauseOf(err) == azure.CauseThrottled {
			q.recordThrottle(r.member.Node)
		}
		r.fail(fmt.Errorf("read VM %s: %w", q.id.ShortName(), err))
	}
}

func (q *queue) vmGone(v view, gone *goneError) {
	deleting := v.State.Is(azure.Deleting)
	// A later request is left open: a new VM may have taken the name since.
	for _, r := range matching(q.open(), v.readAfter) {
		if deleting && r.goal() == attached {
			r.fail(reason.VMGone.Mark(fault.Precondition.Errorf("VM %s is being deleted; the pod must go to another node", q.id)))
		} else {
			r.fail(gone)
		}
	}
	q.failed = nil
	if deleting {
		// So that a stale read cannot bring the VM back.
		q.memory.see(v.VM)
	}
}

// readDisks fetches the disk's side for each request that the VM's list cannot answer alone.
func (q *queue) readDisks(ctx context.Context, v view) {
	var readers sync.WaitGroup
	for _, r := range q.open() {
		if !q.needsDisk(r, v) {
			continue
		}
		readers.Go(func() {
			facts, err := q.readDisk(ctx, r.volume)
			// A disk may be unreadable for good, as in a deleted group. The VM's word must then hold for a while.
			vmWillDo := r.goal() == detached && v.State.Is(azure.Succeeded)
			if err == nil {
				r.disk = facts
			} else if r.kind != kindRollback && !vmWillDo {
				r.fail(err)
			}
		})
	}
	readers.Wait()
	for _, r := range q.open() {
		if entry, listed := v.DataDisk(r.volume); listed && r.goal() == attached {
			r.disk.published = q.lunPublished(ctx, v, r.member.Node, entry)
		}
	}
}

// lunPublished asks the cluster about a disk that the instance view rejects. No other needs it.
func (q *queue) lunPublished(ctx context.Context, v view, node string, entry azure.DataDisk) lunPublished {
	if q.cluster == nil || !instanceViewRejects(v.VM, entry) {
		return publishedUnknown
	}
	if claims, err := q.cluster.Claims(ctx, node, func(lun int) bool { return lun != entry.LUN }); err != nil || len(claims) > 0 {
		return maybePublished
	}
	return neverPublished
}

func (q *queue) needsDisk(r *request, v view) bool {
	if r.disk.read || r.volume.IsVHD() || !v.readAfter(r) {
		return false
	}
	if r.goal() == attached {
		return true
	}
	if _, listed := v.DataDisk(r.volume); listed {
		return q.failed != nil && azure.CauseOf(q.failed.err) == azure.CauseNotFound
	}
	return q.memory.peek(r.volume).outcome != detached && (!r.sent || !v.State.Is(azure.Succeeded))
}

func (s *shared) readDisk(ctx context.Context, volume azure.Volume) (diskFacts, error) {
	disk, err := s.client.Disk(ctx, volume.Disk)
	switch {
	case fault.Is(err, fault.NotFound):
		return diskFacts{read: true, missing: true}, nil
	case err != nil:
		return diskFacts{}, fmt.Errorf("read the disk: %w", err)
	}
	return diskFacts{Disk: disk, read: true}, nil
}
