// Package inflight runs one changing operation at a time for each key.
//
// An operation belongs to the Set, not to the caller that started it. A caller
// may leave, and its retry joins the operation that is still running.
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
}

type run struct {
	op      Op
	started time.Time
	phase   atomic.Pointer[phase]
	done    chan struct{}
	value   any
	err     error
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
		r, err := s.enter(ctx, op, func(ctx context.Context) (any, error) { return work(ctx) })
		if err != nil {
			return zero, err
		}
		ours := r.op.What == op.What && r.op.Args == op.Args
		expired := wait.C
		if ours {
			expired = nil
		}
		select {
		case <-r.done:
			if ours {
				value, _ := r.value.(T)
				return value, r.err
			}
		case <-expired:
			return zero, reason.VolumeBusy.Errorf("another operation is running: %s; retry when it has ended", r)
		case <-ctx.Done():
			return zero, r.reason().Mark(fmt.Errorf("%w while waiting for %s; it goes on, and a retry joins it", ctx.Err(), r))
		}
	}
}

// SetPhase says what the operation running under ctx is waiting for. Callers
// that give up or are turned away see it in their error.
func SetPhase(ctx context.Context, why reason.Reason, text string) {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		r.phase.Store(&phase{why, text})
	}
}

// enter returns the operation that holds op's key, which it starts if none does.
func (s *Set) enter(ctx context.Context, op Op, work func(context.Context) (any, error)) (*run, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := s.running[op.Key]; ok {
		return r, nil
	}
	if s.lifetime.Err() != nil {
		return nil, reason.ShuttingDown.Errorf("the plugin is shutting down")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r := &run{op: op, started: time.Now(), done: make(chan struct{})}
	s.running[op.Key] = r
	s.workers.Go(func() { s.execute(context.WithoutCancel(ctx), r, work) })
	return r, nil
}

func (s *Set) execute(ctx context.Context, r *run, work func(context.Context) (any, error)) {
	ctx, cancel := context.WithCancel(context.WithValue(ctx, runKey{}, r))
	defer cancel()
	defer context.AfterFunc(s.lifetime, cancel)()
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
