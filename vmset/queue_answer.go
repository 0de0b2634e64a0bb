package vmset

import (
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// lookAgain is the pause before reads that disagree are repeated.
	lookAgain = 5 * time.Second
	// disagreementWait is how long the VM's view must hold before it is believed against the disk's.
	disagreementWait = 30 * time.Second
)

// answerFromRead answers each request that this read of the VM shows to need no write.
func (q *queue) answerFromRead(v view) {
	for _, r := range q.open() {
		switch {
		case !r.member.is(v.VM):
			r.fail(errReplaced)
		case !v.readAfter(r):
			continue
		case r.goal() == attached:
			q.answerAttach(r, v)
		default:
			q.answerDetach(r, v)
		}
	}
}

func (q *queue) answerAttach(r *request, v view) {
	entry, listed := v.DataDisk(r.volume)
	switch {
	case r.disk.missing:
		r.fail(diskGone(r.volume))
	case !listed && r.kind == kindRollback:
		r.fail(r.errAfterRollback)
	case !listed:
		if err := misfit(r.disk.Disk, v.VM); err != nil {
			r.fail(err)
		}
	case !entry.Leaving:
		if shown, diskAgrees := q.showsAttached(r, v, entry); shown && q.trusts(r, v, diskAgrees) {
			q.succeed(r, v.VM, entry.LUN)
		}
	}
}

// showsAttached reports whether a read shows a listed disk to have reached the guest, and whether the disk's own view agrees.
func (q *queue) showsAttached(r *request, v view, entry azure.DataDisk) (shown, diskAgrees bool) {
	if v.State.Is(azure.Succeeded) {
		return true, r.volume.IsVHD() || r.disk.HeldBy(v.ID)
	}
	confirmedBefore := q.memory.peek(r.volume).outcome == attached
	return r.kind == kindAttach && (confirmedBefore || presenceOf(v.VM, entry, r.disk, q.failureExplained(v)) == present), true
}

func (q *queue) answerDetach(r *request, v view) {
	if _, listed := v.DataDisk(r.volume); listed {
		return
	}
	released := r.volume.IsVHD() || (r.disk.read && !r.disk.HeldBy(v.ID))
	// A failed write can drop a disk from the list and leave it on the guest.
	if !v.State.Is(azure.Succeeded) && !released && q.memory.peek(r.volume).outcome != detached {
		return
	}
	if q.trusts(r, v, released) {
		q.succeed(r, v.VM, 0)
	}
}

// trusts decides whether to believe a read that shows the request's goal as
// reached. Either the VM's or the disk's view can trail, so one that stands
// alone must hold for a while. If not, the request is deferred.
func (q *queue) trusts(r *request, v view, diskAgrees bool) bool {
	now, known := time.Now(), q.memory.peek(r.volume)
	opposite := attached
	if r.goal() == attached {
		opposite = detached
	}
	if until := known.inDoubtUntil(opposite); now.Before(until) {
		r.confirmAt(earlier(until, now.Add(lookAgain)), "waiting to see whether an earlier write takes effect")
		return false
	}
	if r.sent || known.outcome == r.goal() {
		return true
	}
	if q.awaitHandover(r, v) {
		return false
	}
	if diskAgrees || r.waited(now) >= disagreementWait {
		return true
	}
	r.confirmAt(now.Add(min(lookAgain, r.waited(now)+time.Second)), "waiting for Azure's views of the VM and the disk to agree")
	return false
}

// awaitHandover defers an answer that rests on a read from just after the start, and reports whether it did.
func (q *queue) awaitHandover(r *request, v view) bool {
	from := *q.trustReadsAfter.Load()
	if !v.at.Before(from) {
		return false
	}
	r.confirmAt(from, "waiting for any write from before the start to show")
	return true
}

// failureExplained reports whether the VM's state is known to be no disk's doing.
func (q *queue) failureExplained(v view) bool {
	if !v.State.Settled() {
		return !changingDisks(v.VM)
	}
	return q.failed != nil && azure.CauseOf(q.failed.err) == azure.CauseGuest
}

func (q *queue) succeed(r *request, vm azure.VM, lun int) {
	q.memory.record(r.volume).confirm(r.goal(), lun)
	q.placements.note(r.volume, q.id, r.goal())
	r.finish(Attachment{LUN: lun, VMID: vm.VMID, Disk: r.disk.Disk}, nil)
}

func diskGone(volume azure.Volume) error {
	return reason.DiskMissing.Errorf("disk %s does not exist", volume)
}
