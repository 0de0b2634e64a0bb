// Package inflight runs one changing operation at a time for each key.
//
// Callers of the same operation share it, and it ends with the last of them: another replica may be
// answering them by then. Only while it is held, as when Azure may be at work on it, does it go on alone.
package inflight

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Set holds the running operations.
type Set struct {
	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu      sync.Mutex
	running map[string]*run
	watches []*watch
}

// Op names an operation.
type Op struct {
	// Key is the resource that the operation changes.
	Key string
	// What describes it for people, such as "attach to node-1".
	What string
	// Args tells apart operations with the same description. A caller joins a
	// running operation only if What and Args are both equal.
	Args string
	// Wait is how long to wait for a different operation on the same key.
	Wait time.Duration
	// Harmless marks work that changes nothing. It runs to its end with or without callers.
	Harmless bool
	// TagsOnly marks work that leaves the resource's data and its users alone, and so disturbs nobody.
	TagsOnly bool
}

type run struct {
	op      Op
	started time.Time
	phase   atomic.Pointer[phase]
	done    chan struct{}
	value   any
	err     error

	set    *Set
	cancel context.CancelFunc
	// These are guarded by set.mu. abandoned is true once there was neither a caller nor a hold.
	callers, holds int
	abandoned      bool
}

// phase is what an operation is waiting for.
type phase struct {
	why  reason.Reason
	text string
}

type runKey struct{}

// NewSet returns an empty set. Close it to stop its operations.
func NewSet() *Set {
	lifetime, stop := context.WithCancel(context.Background())
	return &Set{lifetime: lifetime, stop: stop, running: map[string]*run{}}
}

// Close cancels the running operations and waits for them.
func (s *Set) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.workers.Wait()
}

// Do runs work, or joins the same operation if it is running, and waits for the
// result. The context given to work keeps ctx's values but not its deadline.
func Do[T any](ctx context.Context, s *Set, op Op, work func(context.Context) (T, error)) (T, error) {
	var zero T
	wait := time.NewTimer(op.Wait)
	defer wait.Stop()
	for {
		r, joined, err := s.enter(ctx, op, func(ctx context.Context) (any, error) { return work(ctx) })
		if err != nil {
			return zero, err
		}
		expired := wait.C
		if r.op.same(op) {
			expired = nil
		}
		select {
		case <-r.done:
			if joined {
				value, _ := r.value.(T)
				return value, r.err
			}
		case <-expired:
			return zero, reason.VolumeBusy.Errorf("another operation is running: %s; retry when it has ended", r)
		case <-ctx.Done():
			err := r.reason().Mark(fmt.Errorf("%w while waiting for %s; a retry takes it up", ctx.Err(), r))
			if joined {
				r.drop(&r.callers)
			}
			return zero, err
		}
	}
}

func (o Op) same(other Op) bool { return o.What == other.What && o.Args == other.Args }

// Hold keeps the operation running under ctx alive until release is called, even if its callers leave.
// It fails if they already have. So a write that is sent under a hold was still wanted when it left.
func Hold(ctx context.Context) (release func(), err error) {
	r, ok := ctx.Value(runKey{}).(*run)
	if !ok {
		return func() {}, nil
	}
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if r.abandoned {
		return nil, context.Canceled
	}
	r.holds++
	return sync.OnceFunc(func() { r.drop(&r.holds) }), nil
}

// Wanted reports whether anyone is waiting for the operation running under ctx. A held one may have no caller.
func Wanted(ctx context.Context) bool {
	r, ok := ctx.Value(runKey{}).(*run)
	if !ok {
		return true
	}
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	return r.callers > 0
}

// Undo runs the removal of what a failed write has left. That goes on without callers, until the Set is closed.
func Undo(ctx context.Context, remove func(context.Context) error) error {
	const timeout = 5 * time.Minute
	r, ok := ctx.Value(runKey{}).(*run)
	if !ok {
		return remove(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithValue(context.WithoutCancel(ctx), runKey{}, nil), timeout)
	defer cancel()
	defer context.AfterFunc(r.set.lifetime, cancel)()
	return remove(ctx)
}

// drop takes away one caller or one hold, and cancels the operation if that was the last of both.
func (r *run) drop(count *int) {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if *count--; r.callers == 0 && r.holds == 0 {
		r.abandoned = true
		r.cancel()
	}
}

// SetPhase says what the operation running under ctx is waiting for. Callers
// that give up or are turned away see it in their error.
func SetPhase(ctx context.Context, why reason.Reason, text string) {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		r.phase.Store(&phase{why, text})
	}
}

// enter returns the operation that holds op's key, which it starts if none does, and whether the caller has joined it.
func (s *Set) enter(ctx context.Context, op Op, work func(context.Context) (any, error)) (_ *run, joined bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := s.running[op.Key]; ok {
		if joined = r.op.same(op) && !r.abandoned; joined {
			r.callers++
		}
		return r, joined, nil
	}
	if s.lifetime.Err() != nil {
		return nil, false, reason.ShuttingDown.Errorf("the plugin is shutting down")
	}
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	r := &run{op: op, started: time.Now(), done: make(chan struct{}), set: s, callers: 1}
	if op.Harmless {
		r.holds = 1
	}
	ctx, r.cancel = context.WithCancel(context.WithValue(context.WithoutCancel(ctx), runKey{}, r))
	s.running[op.Key] = r
	for _, w := range s.watches {
		w.see(op)
	}
	s.workers.Go(func() { s.execute(ctx, r, work) })
	return r, true, nil
}

func (s *Set) execute(ctx context.Context, r *run, work func(context.Context) (any, error)) {
	defer r.cancel()
	defer context.AfterFunc(s.lifetime, r.cancel)()
	defer func() {
		if p := recover(); p != nil {
			r.err = fmt.Errorf("bug in %s: %v\n%s", r.op.What, p, debug.Stack())
		}
		if r.err != nil && s.lifetime.Err() != nil {
			r.err = reason.ShuttingDown.Errorf("the plugin shut down during %s, whose outcome is unknown; retry", r.op.What)
		}
		s.mu.Lock()
		delete(s.running, r.op.Key)
		s.mu.Unlock()
		close(r.done)
	}()
	r.value, r.err = work(ctx)
}

func (r *run) String() string {
	age := time.Since(r.started).Round(100 * time.Millisecond)
	if phase := r.phase.Load(); phase != nil {
		return fmt.Sprintf("%s (for %v, now %s)", r.op.What, age, phase.text)
	}
	return fmt.Sprintf("%s (for %v)", r.op.What, age)
}

func (r *run) reason() reason.Reason {
	if phase := r.phase.Load(); phase != nil {
		return phase.why
	}
	return reason.StillRunning
}
