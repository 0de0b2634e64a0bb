package staging

import (
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// busyTimeout lets the short calls of pods that share a volume queue instead of failing.
	busyTimeout = 500 * time.Millisecond
	// slowJobAfter is how long a job runs before it causes a warning.
	slowJobAfter = time.Minute
	// failureTTL is well above kubelet's longest pause between retries.
	failureTTL = 10 * time.Minute
)

// An operation is one changing call on one volume. It runs apart from its
// caller, who can therefore leave even when a device or a tool hangs.
//
// This differs from package inflight on purpose. There, a retry joins the running operation. Here, a second call
// never joins: it may be for another pod's path, and must check the mounts for itself. It waits briefly, then fails
// as busy. The work is cancelled with its caller, unless a job has started.
type operation struct {
	name     string
	volumeID string
	done     chan struct{}
	// ctx is the caller's context until a job starts, and from then on the Stager's.
	ctx    context.Context
	ranJob bool
	// yield is set on a hold, and asks it to end for the sake of the named operation.
	yield func(to string)

	// These are guarded by Stager.mu.
	phase      string
	phaseStart time.Time
	phaseIsJob bool
	finished   bool
	callerLeft bool
	err        error
}

// failure is how a volume's last operation failed.
type failure struct {
	name string
	err  error
	at   time.Time
	// unreported means that a job failed after its caller had left. The next try gets
	// the error. Otherwise nobody would ever see the failure of a job that outlasts every call.
	unreported bool
}

// run does work as the volume's only operation.
func (s *Stager) run(ctx context.Context, name, volumeID string, work func(*operation) error) error {
	opCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.lifetime, cancel)()
	op := &operation{name: name, volumeID: volumeID, done: make(chan struct{}), ctx: opCtx, phase: "starting", phaseStart: time.Now()}
	if err := s.register(ctx, op); err != nil {
		return err
	}
	go func() { s.finish(op, s.catchPanic(op, work)) }()
	select {
	case <-op.done:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if op.finished {
		return op.err
	}
	op.callerLeft = true
	return op.markIfJob(fmt.Errorf("%s: %w", op.progress(), ctx.Err()))
}

// register makes op the volume's running operation, unless it is busy or has an unreported failure.
func (s *Stager) register(ctx context.Context, op *operation) error {
	ctx, cancel := context.WithTimeout(ctx, busyTimeout)
	defer cancel()
	key := identity.Key(op.volumeID)
	s.mu.Lock()
	defer s.mu.Unlock()
	for other := s.running[key]; other != nil; other = s.running[key] {
		if ctx.Err() != nil {
			return other.markIfJob(fault.Busy.Errorf("%s; try again", other.progress()))
		}
		s.mu.Unlock()
		if other.yield != nil {
			other.yield(op.name)
		}
		select {
		case <-other.done:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	if last := s.failures[key]; last.unreported && last.name == op.name && time.Since(last.at) < failureTTL {
		last.unreported = false
		s.failures[key] = last
		return last.err
	}
	s.running[key] = op
	return nil
}

// catchPanic keeps a bug in one operation from ending the plugin, and every job with it.
func (s *Stager) catchPanic(op *operation, work func(*operation) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.config.Log.Error("operation panicked", "volume", op.volumeID, "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	return work(op)
}

func (s *Stager) finish(op *operation, err error) {
	if refused, ok := asRefusal(err); ok {
		s.metrics.refusals.WithLabelValues(string(refused.Reason())).Inc()
		s.sendEvent(op.volumeID, refused.Reason(), reason.Text(refused))
	}
	key := identity.Key(op.volumeID)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, key)
	maps.DeleteFunc(s.ended, func(_ string, at time.Time) bool { return time.Since(at) > failureTTL })
	s.ended[key] = time.Now()
	maps.DeleteFunc(s.failures, func(k string, f failure) bool { return k == key || time.Since(f.at) > failureTTL })
	if err != nil {
		op.err = fmt.Errorf("%s %q: %w", op.name, op.volumeID, err)
		s.failures[key] = failure{name: op.name, err: op.err, at: time.Now(), unreported: op.callerLeft && op.ranJob}
	}
	op.finished = true
	close(op.done)
}

func (op *operation) progress() string {
	return fmt.Sprintf("%s %q: %s for %s so far", op.name, op.volumeID, op.phase, time.Since(op.phaseStart).Round(100*time.Millisecond))
}

// markIfJob gives the reason SlowJob to the error of a caller who was kept waiting by a job.
func (op *operation) markIfJob(err error) error {
	if op.phaseIsJob {
		return reason.SlowJob.Mark(err)
	}
	return err
}

// enter notes what the operation is doing, for callers who find it busy.
func (s *Stager) enter(op *operation, format string, args ...any) {
	s.setPhase(op, fmt.Sprintf(format, args...), false)
}

func (s *Stager) setPhase(op *operation, phase string, isJob bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	op.phase, op.phaseStart, op.phaseIsJob = phase, time.Now(), isJob
}

// A job is a format, a check or a growth. It runs to its end even if the caller leaves.
type job struct{ label, phase string }

var (
	formatJob = job{"format", "formatting (mkfs)"}
	checkJob  = job{"check", "checking the filesystem (fsck)"}
	growJob   = job{"grow", "growing the filesystem"}
)

// runJob waits for a free slot, then does work to its end.
func (s *Stager) runJob(op *operation, j job, slots *semaphore, work func(context.Context) error) error {
	s.setPhase(op, "waiting for a free slot before "+j.phase, true)
	release, err := slots.acquire(op.ctx)
	if err != nil {
		return reason.SlowJob.Mark(fmt.Errorf("wait for a free slot before %s: %w", j.phase, err))
	}
	defer release()
	op.ctx, op.ranJob = s.lifetime, true
	s.setPhase(op, j.phase, true)
	slow := time.AfterFunc(slowJobAfter, func() {
		s.warn(op.volumeID, reason.SlowJob, fmt.Sprintf("still %s after %s; the volume is ready when that ends", j.phase, slowJobAfter))
	})
	defer slow.Stop()
	start := time.Now()
	defer func() { s.metrics.jobs.WithLabelValues(j.label).Observe(time.Since(start).Seconds()) }()
	return work(op.ctx)
}

// A semaphore limits how many jobs run at once. A nil one sets no limit.
type semaphore struct {
	slots   chan struct{}
	timeout time.Duration
}

func newSemaphore(width int, timeout time.Duration) *semaphore {
	if width <= 0 {
		return nil
	}
	return &semaphore{slots: make(chan struct{}, width), timeout: timeout}
}

// acquire takes a slot, which is freed by release or by the timeout.
func (s *semaphore) acquire(ctx context.Context) (release func(), err error) {
	if s == nil || ctx.Err() != nil {
		return func() {}, ctx.Err()
	}
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	free := sync.OnceFunc(func() { <-s.slots })
	if s.timeout <= 0 {
		return free, nil
	}
	timer := time.AfterFunc(s.timeout, free)
	return func() {
		timer.Stop()
		free()
	}, nil
}
