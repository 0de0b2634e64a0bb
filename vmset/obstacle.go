package vmset

import (
	"context"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
)

// findObstacles looks among the VM's other disks for the cause of a failed write.
// If it finds any, it has them cleared and the write's requests tried again.
func (q *queue) findObstacles(ctx context.Context, v view, failed *failedWrite, failure *azure.Error, open []*request) bool {
	if failure.Cause == azure.CauseStillDetaching && !q.memory.pendingBlocks {
		q.memory.pendingBlocks = true
		q.each(open, failure, q.again)
		return true
	}
	if len(named(failure, open)) > 0 {
		return false
	}
	others := slices.DeleteFunc(slices.Clone(v.DataDisks), func(entry azure.DataDisk) bool {
		r := q.find(entry.Volume)
		return entry.Volume == azure.Volume{} || (r != nil && (slices.Contains(open, r) || !entry.Leaving))
	})
	// The reads' errors are dropped: a disk that cannot be read is simply not removed.
	obstacles, _ := gather(others, func(entry azure.DataDisk) ([]*request, error) {
		facts, isObstacle := q.inspect(ctx, v, open[0].member.Node, entry, failure)
		if !isObstacle {
			return nil, nil
		}
		return []*request{{member: open[0].member, volume: entry.Volume, goal: detached, disk: facts, finishesLeaving: entry.Leaving, notBefore: time.Now()}}, nil
	})
	var blocker azure.Volume
	fresh := false
	for _, obstacle := range obstacles {
		if entry, _ := v.DataDisk(obstacle.volume); entry.Leaving {
			blocker = obstacle.volume
		}
		if q.find(obstacle.volume) == nil && !slices.ContainsFunc(failed.trial, func(r *request) bool { return r.volume == obstacle.volume }) {
			q.log.WarnContext(ctx, "taking a broken entry off a VM", "disk", obstacle.volume.String(), "vm", q.id.ShortName(), "deleted", obstacle.disk.missing)
			q.admit(obstacle)
			fresh = true
		}
	}
	// A detach is its own business: it may fail for the same reason as the blocker, and must be backed off like it.
	attaches := slices.DeleteFunc(slices.Clone(open), func(r *request) bool { return r.goal != attached || r.verdict != nil })
	if !fresh && (blocker == azure.Volume{} || len(attaches) == 0) {
		return false
	}
	for _, r := range attaches {
		r.blocker = blocker
	}
	q.each(open, failure, q.again)
	return true
}

// inspect decides whether an entry that nobody asked about is in the way and can
// safely go. Nothing qualifies that a guest could be using and its owner wants to keep.
func (q *queue) inspect(ctx context.Context, v view, node string, entry azure.DataDisk, failure *azure.Error) (diskFacts, bool) {
	if entry.Leaving {
		// Its detach was asked for already, and only needs finishing.
		return diskFacts{}, failure.Cause == azure.CauseStillDetaching || failure.Names(entry.Name)
	}
	known := q.memory.peek(entry.Volume)
	unproven := failure.Accepted && hostDenies(v.VM, entry) && known.outcome != attached
	if entry.Volume.IsVHD() || (failure.Cause != azure.CauseNotFound && !unproven) {
		return diskFacts{}, false
	}
	facts, err := q.readDisk(ctx, entry.Volume)
	if err != nil {
		return facts, false
	}
	facts.handout = q.handoutOf(ctx, v, node, entry)
	// Nobody asked about this disk, and its owner may keep no attachment record. So the lack of one is not enough.
	disowned := v.Runtime.Disk(entry.Name) == azure.DiskFailed || !facts.HeldBy(v.ID)
	return facts, facts.missing || (unproven && (known.unconfirmed || (tags.MadeByKubernetes(facts.Tags) && disowned && neverArrived(v.VM, entry, facts))))
}

// dropObstacles ends the queue's own requests once their reason is gone, since their disks may be in use again.
func (q *queue) dropObstacles(v view) {
	needed := slices.ContainsFunc(q.open(), func(r *request) bool { return r.answer != nil })
	for _, r := range q.open() {
		if r.answer != nil {
			continue
		}
		entry, listed := v.DataDisk(r.volume)
		stillBroken := !r.sent && r.attempts == 0 && (r.disk.missing || hostDenies(v.VM, entry))
		if r.finishesLeaving {
			stillBroken = entry.Leaving
		}
		r.done = !needed || !listed || !stillBroken
	}
}
