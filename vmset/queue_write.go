package vmset

import (
	"context"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// replanAfter is a wait for budget after which more requests may have come.
	replanAfter = 50 * time.Millisecond
	// viewLife is how old a read may be when a write is planned on it. Azure checks what matters.
	viewLife = 10 * time.Second
	// noticeableWait is a wait for budget that is worth an event.
	noticeableWait = 10 * time.Second
	// doubtPause lets a write whose reply was lost show up before the VM is read.
	doubtPause = time.Second
	// followTimeout is how long a write of ours is polled. After that, reads of the VM tell how it went.
	followTimeout = 15 * time.Minute
)

// write waits for budget, sends one change and follows it to its end.
func (q *queue) write(ctx context.Context, v view, next plan) {
	choice := q.routes.choose(ctx, q.id, next)
	defer choice.answered()
	route := choice.route
	asked := time.Now()
	err := q.reserve(ctx, route)
	if err != nil {
		failAll(next.requests, err)
		return
	}

	// Without an ETag, only a fresh read keeps an update from dropping someone else's disk.
	unguarded := route == azure.ByUpdate && v.ETag == ""
	if reread := unguarded || time.Since(v.at) > viewLife; reread || time.Since(asked) > replanAfter {
		if reread {
			if v, err = q.read(ctx, depthFor(v)); err != nil || !q.usable(v, next.change.VM) {
				return
			}
		}
		q.takeInbox()
		if next = q.decide(ctx, v); !next.writes() || (next.needsUpdate() && route != azure.ByUpdate) {
			return
		}
	}
	if !q.permitted(ctx, next, unguarded) {
		return
	}
	next.change.Route, next.change.Permit = route, q.permit
	q.send(ctx, next, choice)
}

// reserve waits for the budget of one write, and tells the node's owner if that takes long.
func (q *queue) reserve(ctx context.Context, route azure.Route) (err error) {
	if q.permit != nil && q.permitRoute == route {
		return nil
	}
	q.releasePermit()
	q.setPhase(reason.AzureThrottled, "waiting for Azure's write budget")
	defer q.setPhase(reason.StillRunning, "queued for VM "+q.id.ShortName())
	notice := time.AfterFunc(noticeableWait, func() { q.recordThrottle(q.node) })
	defer notice.Stop()
	q.permitRoute = route
	if q.permit, err = q.client.ReserveChange(ctx, q.id, route); azure.CauseOf(err) == azure.CauseThrottled {
		q.recordThrottle(q.node)
	}
	return err
}

func (q *queue) releasePermit() {
	if q.permit != nil {
		q.permit.Release()
		q.permit = nil
	}
}

// permitted asks whether the callers' detaches in a plan may go ahead, and fails them if not.
func (q *queue) permitted(ctx context.Context, next plan, unguarded bool) bool {
	detaches := matching(next.requests, func(r *request) bool { return r.kind == kindDetach })
	if q.mayDetach == nil || len(detaches) == 0 {
		return true
	}
	if err := q.mayDetach(ctx, detaches[0].member.Node, q.id); err != nil {
		failAll(detaches, err)
		return false
	}
	if !unguarded {
		return true
	}
	// Asking takes time, in which someone may have attached a disk that the update would drop.
	planned := next.change.VM
	v, err := q.read(ctx, azure.Model)
	return err == nil && q.usable(v, planned) && slices.EqualFunc(v.DataDisks, planned.DataDisks, func(a, b azure.DataDisk) bool {
		return a.LUN == b.LUN && a.Volume.Key() == b.Volume.Key()
	})
}

func depthFor(v view) azure.Depth {
	if v.Runtime != nil {
		return azure.WithRuntime
	}
	return azure.Model
}

// usable reports whether a second read finds the VM in the state of the first. If not, the next round sorts it out.
func (q *queue) usable(v view, before azure.VM) bool {
	if !v.State.Is(before.State) || q.memory.outdates(v.VM) {
		return false
	}
	q.memory.see(v.VM)
	return true
}

func (q *queue) send(ctx context.Context, next plan, choice routeChoice) {
	if wanted := matching(next.requests, (*request).hold); len(wanted) < len(next.requests) {
		// A caller has just left, so the next round plans without its request.
		for _, r := range wanted {
			r.moveTo(r.state)
		}
		return
	}
	for _, r := range next.requests {
		r.moveTo(inFlight)
		r.plannedAt = next.at
		r.setPhase(reason.StillRunning, "waiting for Azure to finish")
	}
	op, err := q.set.Apply(ctx, q.client, next.change)
	if q.routes.learn(q.id, choice, next, err, &q.fallback) {
		// The other route is tried at once, and nobody is to blame.
		q.log.InfoContext(ctx, "changing route for VM writes", "vm", q.id.ShortName(), "refused", next.change.Route, "error", err)
		for _, r := range next.requests {
			r.moveTo(ready)
		}
		return
	}
	choice.answered()
	q.metrics.observeWrite(next.change)
	if err = q.follow(ctx, next, op, err); err == nil {
		q.search.lastCode, q.memory.busySince, q.memory.ownWrite = "", time.Time{}, false
		if q.answerFromWrite(next, op) {
			return
		}
	} else if ctx.Err() == nil {
		q.log.WarnContext(ctx, "a write to a VM did not succeed", "vm", q.id.ShortName(),
			"attach", len(next.change.Attach), "detach", len(next.change.Detach), "error", err)
	}
	q.failed = &failedWrite{plan: next, err: err}
	for _, r := range unanswered(next.requests) {
		r.moveTo(checking)
		r.disk.read = false
	}
}

// follow records what Azure may have begun, given its first answer, and waits for the end of it.
func (q *queue) follow(ctx context.Context, sent plan, op *azure.VMOperation, err error) error {
	if err != nil && !azure.InDoubt(err) {
		return err
	}
	q.noteSent(sent, op)
	q.noteForced(ctx, sent)
	for _, r := range sent.requests {
		if r.kind == kindDetach {
			q.lookEarly(ctx, r)
		}
	}
	if err != nil {
		q.noteDoubt(sent)
		_ = pause.For(ctx, doubtPause) // The next read notices a shutdown.
		return err
	}
	ctx, cancel := context.WithDeadline(ctx, q.stopWaitingAt())
	defer cancel()
	return op.Wait(ctx)
}

// noteSent records that Azure has, or may have, begun on a change. op is nil in the second case.
func (q *queue) noteSent(sent plan, op *azure.VMOperation) {
	for _, r := range sent.requests {
		r.sent = true
	}
	for _, entry := range sent.change.Attach {
		known := q.memory.record(entry.Volume)
		known.outcome, known.lun, known.unconfirmed = noGoal, entry.LUN, true
		q.placements.note(entry.Volume, q.id, attached)
	}
	for _, detachment := range sent.change.Detach {
		known := q.memory.record(detachment.Volume)
		known.outcome = noGoal
		if op != nil {
			known.beginLeaving()
		}
	}
	q.memory.busySince, q.memory.ownWrite = time.Now(), true
	if op == nil {
		return
	}
	version, ok := versionOf(op.ETag)
	if !ok && q.memory.version > 0 && changesList(sent.change) {
		version = q.memory.version + 1
	}
	if version > q.memory.version {
		q.memory.version, q.memory.versionAt = version, time.Now()
	}
}

// changesList reports whether a change does more than repeat what the VM's list already says.
func changesList(change azure.DiskChange) bool {
	return len(change.Attach) > 0 || slices.ContainsFunc(change.Detach, func(d azure.Detachment) bool {
		entry, listed := change.VM.DataDisk(d.Volume)
		return listed && !entry.Leaving
	})
}

// noteDoubt records a write that got no answer. It may land later, so its LUNs stay reserved.
func (q *queue) noteDoubt(sent plan) {
	doubt := func(volume azure.Volume, towards goal) {
		known := q.memory.record(volume)
		known.doubted, known.doubtedAt = towards, time.Now()
	}
	for _, entry := range sent.change.Attach {
		doubt(entry.Volume, attached)
	}
	for _, detachment := range sent.change.Detach {
		doubt(detachment.Volume, detached)
	}
}

func (q *queue) noteForced(ctx context.Context, next plan) {
	for _, detachment := range next.change.Detach {
		if r := q.find(detachment.Volume); detachment.Force && slices.Contains(next.requests, r) {
			stuck := time.Since(q.memory.peek(r.volume).leavingSince).Round(time.Second)
			r.forcedAt = time.Now()
			q.metrics.forced.Inc()
			q.log.WarnContext(ctx, "forcing a stuck detach; unflushed writes may be lost",
				"disk", r.volume.String(), "vm", q.id.ShortName(), "stuck", stuck)
			q.warn(r.member.Node, reason.ForceDetach,
				"Forcing the detach of disk "+r.volume.Name()+" after "+stuck.String()+"; unflushed writes may be lost")
		}
	}
}

// stopWaitingAt is when to stop following a write: at the latest when a stuck detach is to be forced.
func (q *queue) stopWaitingAt() time.Time {
	now := time.Now()
	stop := now.Add(followTimeout)
	for _, known := range q.memory.records {
		if at := known.leavingSince.Add(q.forceAfter); q.forceAfter > 0 && !known.leavingSince.IsZero() && at.After(now) {
			stop = earlier(stop, at)
		}
	}
	for _, r := range q.open() {
		if r.force.again.After(now) {
			stop = earlier(stop, r.force.again)
		}
	}
	return stop
}

// answerFromWrite answers the requests of a write that Azure finished. It returns false
// if that takes a read: when Azure did not say at which LUNs it put the disks, or another
// write came between our read and ours. If that one attached the same disk, ours changed nothing and proves nothing.
func (q *queue) answerFromWrite(finished plan, op *azure.VMOperation) bool {
	change := finished.change
	planned, known := versionOf(change.VM.ETag)
	if accepted, ok := versionOf(op.ETag); known && ok && (accepted > planned+1 || accepted < planned) && len(change.Attach) > 0 {
		return false
	}
	for _, entry := range change.Attach {
		if got, ok := azure.FindDataDisk(op.Intended, entry.Volume); !ok || got.LUN != entry.LUN || got.Leaving {
			return false
		}
	}
	for _, detachment := range change.Detach {
		if r := q.find(detachment.Volume); r != nil && r.goal() == detached {
			q.succeed(r, change.VM, 0)
		} else {
			q.memory.record(detachment.Volume).confirm(detached, 0)
			q.placements.note(detachment.Volume, q.id, detached)
		}
	}
	q.memory.seeLUNs(change.Result())
	for _, r := range finished.requests {
		if entry, ok := azure.FindDataDisk(change.Attach, r.volume); ok {
			q.succeed(r, change.VM, entry.LUN)
		}
	}
	// What is still open was rolled back or driven again, and the next read answers it.
	return len(unanswered(finished.requests)) == 0
}
