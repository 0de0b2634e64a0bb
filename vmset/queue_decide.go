package vmset

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// blockedTimeout is how long an attach waits for another disk's detach before it says so.
const blockedTimeout = time.Minute

// decide answers what a read of the VM can answer, and plans the next write.
func (q *queue) decide(ctx context.Context, v view) plan {
	q.dropUnwanted()
	q.checkForces(ctx, v)
	if q.mustWait(v) {
		return q.planForce(v)
	}
	q.readDisks(ctx, v)
	q.answerFromRead(v)
	if q.failed != nil {
		q.handleFailedWrite(ctx, v)
		// That can start a cleanup or a rollback for which this read is already the answer.
		q.answerFromRead(v)
	}
	q.dropCleanups(v)
	for _, r := range q.open() {
		if r.state == checking {
			r.moveTo(ready)
		}
	}
	q.resumeDue()
	q.holdBlocked(v)
	if len(q.open()) == 0 {
		return plan{}
	}
	return q.planWrite(ctx, v)
}

// resumeDue makes ready the deferred requests whose time has come.
func (q *queue) resumeDue() {
	now := time.Now()
	for _, r := range q.open() {
		if r.state.deferred() && r.due(now) {
			r.resume(now)
		}
	}
}

// planForce plans the only write that may be sent while another is running.
func (q *queue) planForce(v view) plan {
	q.resumeDue()
	p := planner{now: time.Now(), view: v, memory: &q.memory, forceAfter: q.forceAfter}
	p.requests = matching(q.open(), func(r *request) bool { return p.stepFor(r) == stepForce && r.member.is(v.VM) })
	return p.plan()
}

// planWrite gathers what the planner needs to know, and answers the attaches that it finds no room for.
func (q *queue) planWrite(ctx context.Context, v view) plan {
	p := planner{
		view: v, requests: q.open(), suspects: q.search.suspects, memory: &q.memory,
		forceAfter: q.forceAfter, canRedrive: !q.routes.refused(q.id, azure.ByUpdate),
	}
	var claims []cluster.Claim
	if i := slices.IndexFunc(p.requests, func(r *request) bool { return r.goal() == attached }); i >= 0 {
		p.size = q.sizes.of(v.VM)
		claims = q.claims(ctx, p.requests[i].member.Node)
	}
	limit := p.size.MaxDataDisks
	if time.Now().Before(q.memory.fullUntil) {
		limit = min(cmp.Or(limit, lunCount), q.memory.fullAt)
	}
	p.now = time.Now()
	p.luns = q.memory.lunTable(limit, p.now)
	for _, claim := range claims {
		owner := unknownOwner
		if volume, err := azure.ParseVolume(claim.VolumeID); err == nil {
			owner = volume.Key()
		}
		p.luns.reserve(claim.LUN, owner)
	}
	next := p.plan()
	q.refuseForRoom(v, next, limit)
	return next
}

// claims returns the free LUNs that attachment records still point at. Without
// them the attach goes on: the node checks which disk it is given.
func (q *queue) claims(ctx context.Context, node string) []cluster.Claim {
	if q.cluster == nil {
		return nil
	}
	listed := q.memory.listed
	claims, err := q.cluster.Claims(ctx, node, func(lun int) bool { return lun >= 0 && lun < lunCount && listed[lun] != "" })
	if err != nil && ctx.Err() == nil {
		q.metrics.uncheckedLUNs.Inc()
		q.log.WarnContext(ctx, "choosing LUNs without the cluster's attachment records", "node", node, "error", err)
	}
	return claims
}

// refuseForRoom answers attaches that have no room, unless a detach is about to make some.
func (q *queue) refuseForRoom(v view, next plan, limit int) {
	for _, r := range next.noLUN {
		r.fail(reason.LUNsClaimed.Errorf("every free LUN of VM %s is claimed by a VolumeAttachment for another disk; delete the stale ones",
			q.id.ShortName()))
	}
	leaving := slices.IndexFunc(v.DataDisks, func(disk azure.DataDisk) bool {
		r := q.find(disk.Volume)
		return r != nil && (r.kind != kindAttach || !v.State.Is(azure.Succeeded))
	})
	for _, r := range next.noSlot {
		switch {
		case !v.readAfter(r) || next.writes() || q.awaitHandover(r, v):
			continue // The next round looks again.
		case leaving >= 0:
			q.waitFor(r, v.DataDisks[leaving].Volume)
		default:
			r.fail(reason.NodeFull.Errorf("VM %s (%s) has all %d of its data disks; the pod needs another node, or the node a larger size",
				q.id.ShortName(), v.Size, cmp.Or(limit, lunCount)))
		}
	}
}

// holdBlocked defers attaches that Azure will refuse while another disk is half detached.
func (q *queue) holdBlocked(v view) {
	for _, r := range q.open() {
		if r.blocker == (azure.Volume{}) {
			continue
		}
		// A disk that is half detached itself must get its write, or two such disks would wait for each other.
		own, _ := v.DataDisk(r.volume)
		if entry, _ := v.DataDisk(r.blocker); entry.Leaving && !own.Leaving {
			q.waitFor(r, r.blocker)
		} else {
			r.blocker, r.waitingSince = azure.Volume{}, time.Time{}
			r.resume(time.Now())
		}
	}
}

// waitFor makes r due again when the blocker is, or gives up and names it.
func (q *queue) waitFor(r *request, blocker azure.Volume) {
	now, other := time.Now(), q.find(blocker)
	if other != nil && r.waited(now) < blockedTimeout {
		until := earlier(other.notBefore, r.waitingSince.Add(blockedTimeout))
		r.deferUntil(until, blocked, reason.AttachBlocked, "waiting for disk "+blocker.Name()+" to detach")
		return
	}
	text := []string{"disk " + blocker.String() + " has not finished detaching from VM " + q.id.ShortName() + ", and blocks this attach"}
	last := q.memory.peek(blocker).lastError
	if last != nil {
		text = append(text, last.Error())
	}
	err := reason.AttachBlocked.Errorf("%s", strings.Join(text, ": "))
	q.warn(r.member.Node, reason.AttachBlocked, err.Error())
	r.fail(unlessLasting(reason.AttachBlocked, last).Mark(err))
}
