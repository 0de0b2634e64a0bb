package vmset

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// A burst is gathered until it has been quiet this long, but no longer than gatherLimit.
	gatherQuiet = 20 * time.Millisecond
	gatherLimit = 100 * time.Millisecond
	// stragglerTimeout is how long a batch waits for announced requests whose disks are still being read.
	stragglerTimeout = 2 * time.Second
	// holdLimit is the longest back-off that a new call sits out. Beyond it, the call gets the last error.
	holdLimit = 10 * time.Second
)

// queue makes the changes to one instance, one write at a time.
type queue struct {
	*shared
	id  azure.ID
	set VMSet
	// node is where events go.
	node string

	// running is true while the queue has a worker, and expiry removes one that has none. The Attacher's lock guards both.
	running bool
	expiry  *time.Timer

	arrivals chan struct{}
	mu       sync.Mutex
	inbox    []*request
	// announced counts requests that are on their way, and reads the reads of the VM that have begun.
	announced int
	reads     uint64
	// newlyAnnounced is true if a request was announced since the last read began.
	newlyAnnounced bool

	// The rest belongs to the worker.
	requests []*request
	memory   memory
	// permit is the budget for this round's write, by that route.
	permit      *azure.Permit
	permitRoute azure.Route
	// failed is the last write, until a read has shown what became of it.
	failed   *failedWrite
	search   bisection
	fallback fallback
}

// ticket is a place in the queue for a request that is not ready yet.
type ticket struct {
	queue       *queue
	readsBefore uint64
}

// announce lets the queue read the VM while the caller reads the disk, and keeps
// a batch from leaving without it. The ticket must be submitted or cancelled.
func (q *queue) announce() ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.announced++
	q.newlyAnnounced = true
	pause.Signal(q.arrivals)
	return ticket{q, q.reads}
}

func (t ticket) cancel() { t.redeem() }

func (t ticket) redeem(requests ...*request) {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.announced--
	q.inbox = append(q.inbox, requests...)
	pause.Signal(q.arrivals)
}

// submit hands the request to the queue and waits for its result.
func (t ticket) submit(ctx context.Context, r *request) (Attachment, error) {
	r.ctx, r.readsBefore, r.answer = ctx, t.readsBefore, make(chan result, 1)
	r.setPhase(reason.StillRunning, "queued for VM "+t.queue.id.ShortName())
	t.redeem(r)
	select {
	case answer := <-r.answer:
		return answer.attachment, answer.err
	case <-ctx.Done():
		return Attachment{}, ctx.Err()
	}
}

// run is the worker. It ends with ctx, or when it has nothing to do and park agrees.
func (q *queue) run(ctx context.Context, park func() bool) {
	for ctx.Err() == nil {
		expected := q.takeInbox() > 0 && q.worthReadingAhead()
		var next time.Time
		for _, r := range q.open() {
			next = earlier(next, r.notBefore)
		}
		if expected || (!next.IsZero() && time.Until(next) <= 0) {
			q.round(ctx)
			continue
		}
		var alarm <-chan time.Time
		if next.IsZero() {
			q.fallback, q.search = fallback{}, bisection{lastCode: q.search.lastCode}
			if park() {
				return
			}
		} else {
			alarm = time.After(time.Until(next))
		}
		select {
		case <-q.arrivals:
		case <-alarm:
		case <-ctx.Done():
		}
	}
}

// idle reports whether no request is on its way.
func (q *queue) idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.announced == 0 && len(q.inbox) == 0
}

func (q *queue) worthReadingAhead() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.newlyAnnounced
}

// survive keeps a bug in one VM's queue from ending the work on all others.
func (q *queue) survive() {
	if p := recover(); p != nil {
		q.log.Error("panic", "vm", q.id.ShortName(), "value", p, "stack", string(debug.Stack()))
		failAll(q.open(), fmt.Errorf("bug in the queue of VM %s: %v", q.id.ShortName(), p))
		q.failed = nil
	}
}

// round reads the VM, answers what it can, and makes at most one write.
func (q *queue) round(ctx context.Context) {
	defer q.survive()
	pause.UntilQuiet(ctx, q.arrivals, gatherQuiet, gatherLimit)
	defer q.releasePermit()
	// Behind a backlog, a read made now would be too old by the time of the write.
	if route := q.routes.usual(q.id); q.failed == nil && q.client.ChangesBacklogged(q.id, route) {
		_ = q.reserve(ctx, route) // A write that needs it asks again.
	}
	v, ok := q.readUntilUsable(ctx)
	if !ok {
		return
	}
	q.awaitStragglers(ctx)
	if next := q.decide(ctx, v); next.writes() {
		q.write(ctx, v, next)
	}
}

// awaitStragglers waits for announced requests. If there is nothing else to do, it waits as long as they take.
func (q *queue) awaitStragglers(ctx context.Context) {
	limit := time.NewTimer(stragglerTimeout)
	defer limit.Stop()
	for late := false; q.takeInbox() > 0 && (!late || len(q.open()) == 0); {
		if late {
			q.releasePermit()
		}
		select {
		case <-q.arrivals:
		case <-limit.C:
			late = true
		case <-ctx.Done():
			return
		}
	}
}

// takeInbox admits the submitted requests, and returns how many more are announced.
func (q *queue) takeInbox() int {
	q.mu.Lock()
	arrived, announced := q.inbox, q.announced
	q.inbox = nil
	q.mu.Unlock()
	for _, r := range arrived {
		q.admit(r)
	}
	return announced
}

func (q *queue) admit(r *request) {
	// Only one call runs for a disk, so an earlier request for this one is a cleanup, or its callers have left.
	if old := q.find(r.volume); old != nil {
		old.moveTo(done)
	}
	if known := q.memory.peek(r.volume); known.failing == r.goal() && time.Now().Before(known.notBefore) {
		if wait := time.Until(known.notBefore); r.goal() == attached && wait > holdLimit {
			r.fail(fmt.Errorf("%w; not trying again for %v", known.lastError, wait.Round(time.Second)))
			return
		}
		q.backOff(r, known.notBefore, known.lastError)
	}
	q.requests = append(q.requests, r)
}

// dropUnwanted ends the requests whose callers have gone. moveTo says which ones outlive them.
func (q *queue) dropUnwanted() {
	for _, r := range q.open() {
		if r.ctx != nil && r.ctx.Err() != nil {
			r.fail(r.ctx.Err())
		}
	}
}

// open returns the unanswered requests, oldest first.
func (q *queue) open() []*request {
	q.requests = slices.DeleteFunc(q.requests, func(r *request) bool { return r.state == done })
	return slices.Clone(q.requests)
}

func (q *queue) find(volume azure.Volume) *request {
	key := volume.Key()
	for _, r := range q.requests {
		if r.state != done && r.volume.Key() == key {
			return r
		}
	}
	return nil
}

// setPhase tells the callers of every request that is due what the whole queue is waiting for.
func (q *queue) setPhase(why reason.Reason, phase string) {
	for _, r := range q.open() {
		if r.due(time.Now()) {
			r.setPhase(why, phase)
		}
	}
}
