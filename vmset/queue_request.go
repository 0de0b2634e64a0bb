package vmset

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// kind is what a request is for.
type kind string

const (
	kindAttach kind = "attach"
	kindDetach kind = "detach"
	// kindRollback is what a failed attach becomes while it is taken off the VM's list, where it would fail every later write.
	kindRollback kind = "rollback"
	// kindCleanup is the queue's own detach of an entry that is in the way. It has no caller.
	kindCleanup kind = "cleanup"
)

// state is where a request stands.
type state string

const (
	// ready may go into the next write. Every request starts here.
	ready state = "ready"
	// inFlight is in the write that is being sent or followed.
	inFlight state = "inFlight"
	// checking was in a write that did not plainly succeed. The next read of the VM decides.
	checking state = "checking"

	// The next three are deferred: they are ready again at notBefore.

	// backingOff waits after a failure.
	backingOff state = "backingOff"
	// blocked is an attach that waits for another disk to leave the VM.
	blocked state = "blocked"
	// confirming looks finished, or hopeless, on a read that is not to be trusted yet.
	confirming state = "confirming"

	// done has its answer.
	done state = "done"
)

// transitions holds every move between two states, with its cause. Each read of the VM is held against
// all open requests, so it can answer a deferred one, or defer it for another cause.
var transitions = map[state][]state{
	ready: {
		inFlight,   // The plan has it.
		backingOff, // Its disk failed in an earlier call, or the VM cannot be read.
		blocked,    // Another disk must leave first.
		confirming, // A read shows its goal, but may be stale.
		done,       // A read answers it, it is refused, or nobody wants it any more.
	},
	inFlight: {
		done,     // Azure finished, and named the LUN.
		checking, // Anything else came of the write.
		ready,    // Azure refused only the route.
	},
	checking: {
		ready,      // It is to be written again at once. A failed attach may now be a rollback.
		backingOff, // It is to be written again later.
		confirming, // The read shows its goal, but an earlier write may yet undo that.
		done,       // The read shows its goal, or it has failed for good.
		inFlight,   // Its detach is forced, while Azure still runs the last write.
	},
	// Each of these is ready at notBefore, and a blocked one also when its blocker has left.
	backingOff: {ready, blocked, confirming, done},
	blocked:    {ready, backingOff, confirming, done},
	confirming: {ready, backingOff, blocked, done},
	done:       {},
}

func (s state) deferred() bool { return s == backingOff || s == blocked || s == confirming }

// goal is what a volume is to be on a VM.
type goal int

const (
	noGoal goal = iota
	attached
	detached
)

// request is one volume's change on one VM. Once submitted, it belongs to the queue's worker.
type request struct {
	kind   kind
	member Member
	volume azure.Volume
	// caching is the mode that the caller asked for.
	caching azure.Caching
	// ctx carries the phase back to the callers, and ends with the last of them. Both it and answer are nil for a cleanup.
	ctx    context.Context
	answer chan result
	// release ends the hold that keeps ctx alive without callers. It is nil while there is none.
	release func()
	// readsBefore counts the reads of the VM that began before the request. Only a later one can answer it.
	readsBefore uint64

	// state changes only through moveTo, and notBefore only through deferUntil and resume.
	state     state
	notBefore time.Time

	disk diskFacts
	// sent is true once Azure may have begun on this request.
	sent bool
	// writes counts the writes that left the request unfinished, retries those
	// that count against its backoff, and rollbacks those that failed to undo it.
	writes, retries, rollbacks int
	// plannedAt is when its last write was planned, and forcedAt when a forced detach was last sent.
	plannedAt, forcedAt time.Time
	force               forceCheck
	// errAfterRollback is what a rollback answers once the disk is off the VM.
	errAfterRollback error
	// finishesDetach marks the cleanup of a disk that was half detached. Any other cleanup gets one write.
	finishesDetach bool
	// blocker is a disk whose pending detach must finish first.
	blocker azure.Volume
	// waitingSince is when the request was first blocked, or first had to be confirmed.
	waitingSince time.Time
}

// diskFacts is what the disk's own resource says.
type diskFacts struct {
	azure.Disk
	// read is false if the disk has not been read, or must be read again.
	read      bool
	missing   bool
	published lunPublished
}

type result struct {
	attachment Attachment
	err        error
}

func newRequest(kind kind, member Member, volume azure.Volume) *request {
	return &request{kind: kind, member: member, volume: volume, state: ready, notBefore: time.Now()}
}

// goal is attached for a rollback too: should the disk turn out to be attached after all, the caller gets it.
func (r *request) goal() goal {
	if r.kind == kindAttach || r.kind == kindRollback {
		return attached
	}
	return detached
}

// moveTo panics on a move that the table lacks. The queue survives that, and fails its requests.
func (r *request) moveTo(next state) {
	if next != r.state && !slices.Contains(transitions[r.state], next) {
		panic(fmt.Sprintf("the %s of disk %s went from %s to %s", r.kind, r.volume.Name(), r.state, next))
	}
	r.state = next
	// Without a caller, the queue finds out what became of a write and undoes a failed attach, but starts nothing.
	if next == inFlight || next == checking || next == confirming || (r.kind == kindRollback && next != done) {
		r.hold()
	} else if r.release != nil {
		r.release()
		r.release = nil
	}
}

// wanted reports whether a new write may be sent for a request that is being held.
func (r *request) wanted() bool {
	return r.ctx == nil || r.kind == kindRollback || inflight.Wanted(r.ctx)
}

// hold keeps the request alive should its callers leave. It reports false if they already have.
func (r *request) hold() bool {
	var err error
	if r.ctx != nil && r.release == nil {
		r.release, err = inflight.Hold(r.ctx)
	}
	return err == nil
}

// deferUntil keeps the request out of every write until then, and tells its callers why.
func (r *request) deferUntil(until time.Time, as state, why reason.Reason, phase string) {
	r.moveTo(as)
	r.notBefore = until
	r.setPhase(why, phase)
}

// confirmAt defers the request until its disk and its VM have been read again.
func (r *request) confirmAt(at time.Time, phase string) {
	r.deferUntil(at, confirming, reason.AzureViewLags, phase)
	r.disk.read = false
}

// resume makes the request ready, and due if it was not.
func (r *request) resume(now time.Time) {
	r.moveTo(ready)
	r.notBefore = earlier(r.notBefore, now)
}

func (r *request) due(now time.Time) bool { return !now.Before(r.notBefore) }

func (r *request) finish(attachment Attachment, err error) {
	if r.state != done && r.answer != nil {
		r.answer <- result{attachment, err}
	}
	r.moveTo(done)
}

func (r *request) fail(err error) { r.finish(Attachment{}, err) }

func (r *request) setPhase(why reason.Reason, phase string) {
	if r.force.obstacle != "" {
		why, phase = reason.DetachStuck, phase+"; "+r.force.obstacle
	}
	if r.ctx != nil {
		inflight.SetPhase(r.ctx, why, phase)
	}
}

// waited starts the request's wait if need be, and returns how long it has lasted.
func (r *request) waited(now time.Time) time.Duration {
	if r.waitingSince.IsZero() {
		r.waitingSince = now
	}
	return now.Sub(r.waitingSince)
}

// matching returns the requests for which keep is true, as a new slice.
func matching(requests []*request, keep func(*request) bool) []*request {
	return slices.DeleteFunc(slices.Clone(requests), func(r *request) bool { return !keep(r) })
}

func unanswered(requests []*request) []*request {
	return matching(requests, func(r *request) bool { return r.state != done })
}

// earlier returns the earlier of two times, where zero means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
