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
	// busyPatience lets the short calls of pods that share a volume queue instead of failing.
	busyPatience = 500 * time.Millisecond
	// slowJob is when a running tool becomes worth a mention.
	slowJob = time.Minute
	// outcomeLifetime is well above kubelet's longest pause between retries.
	outcomeLifetime = 10 * time.Minute
)

// An operation is one changing call on one volume. It runs apart from its
// caller, who can therefore leave even when a device or a tool hangs.
type operation struct {
	name     string
	volumeID string
	done     chan struct{}
	// ctx ends with the caller's until a job starts. From then on, only with the Stager's.
	ctx    context.Context
	ranJob bool

	// These are guarded by Stager.mu.
	phase      string
	phaseStart time.Time
	phaseIsJob bool
	finished   bool
	callerLeft bool
	err        error
}

// outcome is how a volume's last operation failed.
type outcome struct {
	name string
	err  error
	at   time.Time
	// untold means that a job failed after its caller had left. The next try is
	// told, or a job that outlasts every call would fail unseen for ever.
	untold bool
}

// run does work as the volume's only operation.
func (s *Stager) run(ctx context.Context, name, volumeID string, work func(*operation) error) error {
	opCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.lifetime, cancel)()
	op := &operation{name: name, volumeID: volumeID, done: make(chan struct{}), ctx: opCtx, phase: "starting", phaseStart: time.Now()}
	if err := s.admit(ctx, op); err != nil {
		return err
	}
	go func() { s.finish(op, s.guard(op, work)) }()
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

func (s *Stager) admit(ctx context.Context, op *operation) error {
	ctx, cancel := context.WithTimeout(ctx, busyPatience)
	defer cancel()
	key := identity.Key(op.volumeID)
	s.mu.Lock()
	defer s.mu.Unlock()
	for other := s.running[key]; other != nil; other = s.running[key] {
		if ctx.Err() != nil {
			return other.markIfJob(fault.Busy.Errorf("%s; try again", other.progress()))
		}
		s.mu.Unlock()
		select {
		case <-other.done:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	if last := s.outcomes[key]; last.untold && last.name == op.name && time.Since(last.at) < outcomeLifetime {
		last.untold = false
		s.outcomes[key] = last
		return last.err
	}
	s.running[key] = op
	return nil
}

// guard keeps a bug in one operation from ending the plugin, and every job with it.
func (s *Stager) guard(op *operation, work func(*operation) error) (err error) {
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
	maps.DeleteFunc(s.outcomes, func(k string, o outcome) bool { return k == key || time.Since(o.at) > outcomeLifetime })
	if err != nil {
		op.err = fmt.Errorf("%s %q: %w", op.name, op.volumeID, err)
		s.outcomes[key] = outcome{name: op.name, err: op.err, at: time.Now(), untold: op.callerLeft && op.ranJob}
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

// A job is a tool's run, which must not be cut short just because a caller has left.
type job struct{ label, phase string }

var (
	formatJob = job{"format", "formatting (mkfs)"}
	checkJob  = job{"check", "checking the filesystem (fsck)"}
	growJob   = job{"grow", "growing the filesystem"}
)

// runJob waits for its turn at a gate, then does work to its end.
func (s *Stager) runJob(op *operation, j job, gate *gate, work func(context.Context) error) error {
	s.setPhase(op, "waiting for a free slot before "+j.phase, true)
	leave, err := gate.enter(op.ctx)
	if err != nil {
		return reason.SlowJob.Mark(fmt.Errorf("wait for a free slot before %s: %w", j.phase, err))
	}
	defer leave()
	op.ctx, op.ranJob = s.lifetime, true
	s.setPhase(op, j.phase, true)
	slow := time.AfterFunc(slowJob, func() {
		s.warn(op.volumeID, reason.SlowJob, fmt.Sprintf("still %s after %s; the volume is ready when that ends", j.phase, slowJob))
	})
	defer slow.Stop()
	start := time.Now()
	defer func() { s.metrics.jobs.WithLabelValues(j.label).Observe(time.Since(start).Seconds()) }()
	return work(op.ctx)
}

// A gate bounds how many do something at once. A nil gate admits all.
type gate struct {
	slots   chan struct{}
	timeout time.Duration
}

func newGate(width int, timeout time.Duration) *gate {
	if width <= 0 {
		return nil
	}
	return &gate{slots: make(chan struct{}, width), timeout: timeout}
}

// enter takes a slot, which is freed by leave or by the timeout.
func (g *gate) enter(ctx context.Context) (leave func(), err error) {
	if g == nil || ctx.Err() != nil {
		return func() {}, ctx.Err()
	}
	select {
	case g.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	free := sync.OnceFunc(func() { <-g.slots })
	if g.timeout <= 0 {
		return free, nil
	}
	timer := time.AfterFunc(g.timeout, free)
	return func() {
		timer.Stop()
		free()
	}, nil
}
