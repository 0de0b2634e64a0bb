package vmset

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// blockedLimit is how long an attach waits for another disk's detach before it says so.
const blockedLimit = time.Minute

// decide answers what a read of the VM can answer, and plans the next write.
func (q *queue) decide(ctx context.Context, v view) plan {
	if q.mustWait(v) {
		// Nothing can be judged while a write is running, and only a forced detach can be sent.
		forcing := planner{now: time.Now(), view: v, memory: &q.memory, forceAfter: q.forceAfter}
		forcing.requests = slices.DeleteFunc(q.open(), func(r *request) bool { return forcing.stepFor(r) != stepForce || !r.member.is(v.VM) })
		return forcing.plan()
	}
	q.readDisks(ctx, v)
	q.settle(v)
	if q.failed != nil {
		q.judge(ctx, v)
		q.settle(v)
	}
	q.dropObstacles(v)
	q.holdBlocked(v)
	if len(q.open()) == 0 {
		return plan{}
	}
	p := planner{view: v, requests: q.open(), memory: &q.memory, forceAfter: q.forceAfter, canRedrive: !q.routes.refused(q.id, azure.ByUpdate)}
	var claims []cluster.Claim
	if i := slices.IndexFunc(p.requests, func(r *request) bool { return r.goal == attached }); i >= 0 {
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
		r.fail(fault.Unavailable.Errorf("every free LUN of VM %s is claimed by a VolumeAttachment for another disk; delete the stale ones", q.id.ShortName()))
	}
	leaving := slices.IndexFunc(v.DataDisks, func(disk azure.DataDisk) bool {
		r := q.find(disk.Volume)
		return r != nil && (r.goal == detached || r.verdict != nil || !v.State.Is(azure.Succeeded))
	})
	for _, r := range next.noSlot {
		switch {
		case !v.answers(r) || next.writes() || q.tooEarly(r, v):
		case leaving >= 0:
			q.waitFor(r, v.DataDisks[leaving].Volume)
		default:
			r.fail(fault.Exhausted.Errorf("VM %s (%s) has all %d of its data disks; the pod needs another node, or the node a larger size",
				q.id.ShortName(), v.Size, cmp.Or(limit, lunCount)))
		}
	}
}

// holdBlocked postpones attaches that Azure will refuse while another disk is half detached.
func (q *queue) holdBlocked(v view) {
	for _, r := range q.open() {
		if r.blocker == (azure.Volume{}) {
			continue
		}
		if entry, listed := v.DataDisk(r.blocker); listed && entry.Leaving {
			q.waitFor(r, r.blocker)
		} else {
			r.blocker, r.waitingSince, r.notBefore = azure.Volume{}, time.Time{}, time.Now()
		}
	}
}

// waitFor makes r due again when the blocker is, or gives up and names it.
func (q *queue) waitFor(r *request, blocker azure.Volume) {
	now, other := time.Now(), q.find(blocker)
	if other != nil && r.waited(now) < blockedLimit {
		r.setPhase("waiting for disk " + blocker.Name() + " to detach")
		r.notBefore = earlier(other.notBefore, r.waitingSince.Add(blockedLimit))
		return
	}
	text := []string{"disk " + blocker.String() + " has not finished detaching from VM " + q.id.ShortName() + ", and blocks this attach"}
	if last := q.memory.peek(blocker).lastError; last != nil {
		text = append(text, last.Error())
	}
	err := fault.Unavailable.Errorf("%s", strings.Join(text, ": "))
	q.warn(r.member.Node, reason.AttachBlocked, err.Error())
	r.fail(err)
}
