package vmset

import (
	"context"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
)

// clearObstacles looks among the VM's other disks for the cause of a failed write.
// If it finds any, it has them cleaned up and the write's requests tried again.
func (q *queue) clearObstacles(ctx context.Context, v view, write failedWrite, failure *azure.Error, open []*request) bool {
	if failure.Cause == azure.CauseStillDetaching && !q.memory.repeatPendingDetaches {
		q.memory.repeatPendingDetaches = true
		q.countWrite(open, failure)
		return true
	}
	if len(namedIn(failure, open)) > 0 {
		return false
	}
	var blocker azure.Volume
	started := false
	for _, cleanup := range q.findCleanups(ctx, v, failure, open) {
		if cleanup.finishesDetach {
			blocker = cleanup.volume
		}
		justTried := slices.ContainsFunc(write.requests, func(r *request) bool { return r.volume == cleanup.volume })
		if q.find(cleanup.volume) == nil && !justTried {
			q.log.WarnContext(ctx, "taking a broken entry off a VM",
				"disk", cleanup.volume.String(), "vm", q.id.ShortName(), "deleted", cleanup.disk.missing)
			q.admit(cleanup)
			started = true
		}
	}
	// A detach does not wait for the blocker: it may fail for the same reason, and must be backed off like it.
	attaches := matching(open, func(r *request) bool { return r.kind == kindAttach })
	if !started && (blocker == azure.Volume{} || len(attaches) == 0) {
		return false
	}
	for _, r := range attaches {
		r.blocker = blocker
	}
	q.countWrite(open, failure)
	return true
}

// findCleanups returns a cleanup for each of the VM's other disks that is in the way and can safely go.
func (q *queue) findCleanups(ctx context.Context, v view, failure *azure.Error, open []*request) []*request {
	others := slices.DeleteFunc(slices.Clone(v.DataDisks), func(entry azure.DataDisk) bool {
		r := q.find(entry.Volume)
		return entry.Volume == azure.Volume{} || (r != nil && (slices.Contains(open, r) || !entry.Leaving))
	})
	// There is no error to handle: a disk that cannot be read is simply not removed.
	cleanups, _ := gather(others, func(entry azure.DataDisk) ([]*request, error) {
		facts, inTheWay := q.inspect(ctx, v, open[0].member.Node, entry, failure)
		if !inTheWay {
			return nil, nil
		}
		cleanup := newRequest(kindCleanup, open[0].member, entry.Volume)
		cleanup.disk, cleanup.finishesDetach = facts, entry.Leaving
		return []*request{cleanup}, nil
	})
	return cleanups
}

// inspect decides whether an entry that nobody asked about is in the way and can
// safely go. Nothing qualifies that a guest could be using and its owner wants to keep.
func (q *queue) inspect(ctx context.Context, v view, node string, entry azure.DataDisk, failure *azure.Error) (diskFacts, bool) {
	if entry.Leaving {
		// Its detach was asked for already, and only needs finishing.
		return diskFacts{}, failure.Cause == azure.CauseStillDetaching || failure.Names(entry.Name)
	}
	known := q.memory.peek(entry.Volume)
	unproven := failure.Accepted && instanceViewRejects(v.VM, entry) && known.outcome != attached
	if entry.Volume.IsVHD() || (failure.Cause != azure.CauseNotFound && !unproven) {
		return diskFacts{}, false
	}
	facts, err := q.readDisk(ctx, entry.Volume)
	if err != nil {
		return facts, false
	}
	facts.published = q.lunPublished(ctx, v, node, entry)
	// Nobody asked about this disk, and its owner may keep no attachment record. So the lack of one is not enough.
	disowned := v.Runtime.Disk(entry.Name) == azure.DiskFailed || !facts.HeldBy(v.ID)
	neverUsed := known.unconfirmed || (tags.MadeByKubernetes(facts.Tags) && disowned && neverArrived(v.VM, entry, facts))
	return facts, facts.missing || (unproven && neverUsed)
}

// dropCleanups ends each cleanup whose cause is gone, since its disk may be in use again.
func (q *queue) dropCleanups(v view) {
	cleanups := matching(q.open(), func(r *request) bool { return r.kind == kindCleanup })
	needed := len(cleanups) < len(q.open())
	for _, r := range cleanups {
		entry, listed := v.DataDisk(r.volume)
		stillBroken := !r.sent && r.writes == 0 && (r.disk.missing || instanceViewRejects(v.VM, entry))
		if r.finishesDetach {
			stillBroken = entry.Leaving
		}
		if !needed || !listed || !stillBroken {
			r.moveTo(done)
		}
	}
}
