package freezer

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// flushShare is the part of the limit that a freeze may be expected to spend on its own flush.
	flushShare = 5
	// lastSyncShare is the part of it for which the last syncs may keep other nodes waiting, frozen.
	lastSyncShare = 3
	// thawWait is how long the answer waits for a thaw that hangs.
	thawWait = 2 * time.Second
)

// errAskedToThaw ends every attempt that goes well. It is a failure only if it comes too soon.
var errAskedToThaw = reason.FreezeFailed.Errorf("the controller called it off")

// An attempt never waits in the kernel itself, so it can always answer, and thaw what can be thawed.
type attempt struct {
	*Agent
	id string
	// These get a value when the controller asks for that step: toThaw its reason, if the attempt has failed.
	toFreeze chan struct{}
	toThaw   chan reason.Reason

	members  []*member
	lastSync time.Duration
	paused   time.Duration
}

// Each member is let go when its own calls have returned, so that a disk which hangs holds up no other.
type member struct {
	Hold
	calls sync.WaitGroup
}

func newAttempt(a *Agent, id string) *attempt {
	return &attempt{Agent: a, id: id, toFreeze: make(chan struct{}, 1), toThaw: make(chan reason.Reason, 1)}
}

func (t *attempt) hear(request freeze.Request) {
	if request.Step == freeze.Freeze {
		pause.Signal(t.toFreeze)
	} else if request.Step == freeze.Thaw && len(t.toThaw) == 0 {
		t.toThaw <- request.Reason
	}
}

func (t *attempt) answer(done freeze.Step) freeze.Answer {
	return freeze.Answer{Version: freeze.Version, ID: t.id, Done: done, LimitMillis: t.Limit.Milliseconds(), PausedMillis: t.paused.Milliseconds()}
}

// run returns nil only if the members were frozen from its answer to Freeze until the request to Thaw.
func (t *attempt) run(ctx context.Context, members []freeze.Member) error {
	ctx, void := context.WithCancelCause(ctx)
	defer void(nil)
	go func() {
		select {
		case why := <-t.toThaw:
			void(why.Mark(errAskedToThaw))
		case <-ctx.Done():
		}
	}()
	defer t.release()

	preparing, cancel := context.WithTimeoutCause(ctx, freeze.PrepareTime, t.tooDirty())
	defer cancel()
	err := t.hold(preparing, members, void)
	if err == nil {
		err = t.settle(preparing)
	}
	if err == nil {
		err = t.report(ctx, freeze.Prepare)
	}
	if err != nil {
		return err
	}
	select {
	case <-t.toFreeze:
	case <-time.After(freeze.PreparedFor):
		return reason.FreezeFailed.Errorf("no request to freeze came within %v", freeze.PreparedFor)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	settling, cancel := context.WithTimeoutCause(ctx, t.Limit/lastSyncShare, t.tooDirty())
	defer cancel()
	if err := t.settle(settling); err != nil {
		return err
	}
	return t.freeze(ctx)
}

func (t *attempt) hold(ctx context.Context, members []freeze.Member, yield func(error)) error {
	results := make(chan error, len(members))
	for _, asked := range members {
		m := &member{}
		t.members = append(t.members, m)
		m.calls.Go(func() {
			var err error
			m.Hold, err = t.Hold(asked, yield)
			results <- err
		})
	}
	return await(ctx, results, len(members))
}

func (t *attempt) release() {
	for _, m := range t.members {
		go func() {
			if m.calls.Wait(); m.Release != nil {
				m.Release()
			}
		}()
	}
}

func (t *attempt) tooDirty() error {
	return reason.TooDirty.Errorf("its volumes take writes faster than their disks do, so a freeze could not flush them within %v; "+
		"try at a quieter time, or give them faster disks", t.Limit/flushShare)
}

// settle syncs until a freeze would have little to flush. The kernel does not say how much of one filesystem is dirty,
// but each sync writes what came in during the last. So the next will take as much longer again as this one did.
func (t *attempt) settle(ctx context.Context) error {
	for {
		began, syncs := time.Now(), t.each(Filesystem.Sync)
		if err := await(ctx, syncs, cap(syncs)); err != nil {
			return err
		}
		last, took := float64(t.lastSync), max(time.Since(began), time.Millisecond)
		if t.lastSync = took; last > 0 && max(float64(took)/last, 1)*float64(took) <= float64(t.Limit/flushShare) {
			return nil
		}
	}
}

func (t *attempt) freeze(ctx context.Context) error {
	began, frozen := time.Now(), make(chan error, t.filesystems())
	window, thaw := context.WithDeadlineCause(ctx, began.Add(t.Limit), reason.FreezeExpired.Errorf("it thawed by itself at its limit of %v", t.Limit))
	defer thaw()
	thawed := t.each(func(fs Filesystem) error {
		err := context.Cause(window)
		if err == nil {
			err = fs.Freeze(began.Add(t.Limit))
		}
		if frozen <- err; err != nil {
			return nil //nolint:nilerr // It is reported already, and there is nothing to thaw.
		}
		<-window.Done()
		return fs.Thaw()
	})
	err := await(window, frozen, cap(frozen))
	if err == nil {
		// The request to thaw can overtake the reply to this write.
		_ = t.report(window, freeze.Freeze)
		if <-window.Done(); !errors.Is(context.Cause(window), errAskedToThaw) {
			err = context.Cause(window)
		}
	}
	thaw()
	thawing, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), thawWait, reason.FreezeFailed.Errorf("a filesystem is still flushing, and thaws when that ends"))
	defer cancel()
	for range cap(thawed) {
		err = cmp.Or(err, await(thawing, thawed, 1))
	}
	t.observe(time.Since(began), reason.Of(context.Cause(window)), err)
	return err
}

// observe is given the reason for which the freeze ended, which is empty if the controller had its cuts.
func (t *attempt) observe(paused time.Duration, ended reason.Reason, err error) {
	if t.filesystems() == 0 {
		return
	}
	outcome := outcomeVoid
	if ended == reason.FreezeExpired {
		outcome = outcomeExpired
	} else if ended == "" && err == nil {
		outcome = outcomeHeld
	}
	t.paused = max(paused, time.Millisecond)
	t.pauses.WithLabelValues(outcome).Observe(paused.Seconds())
	t.Logger.Info("writes were paused for a snapshot", "attempt", t.id, "filesystems", t.filesystems(), "for", paused.Round(time.Millisecond), "outcome", outcome)
}

func (t *attempt) report(ctx context.Context, done freeze.Step) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return freeze.Deliver(ctx, t.Line, t.answer(done))
}

func (t *attempt) filesystems() (n int) {
	for _, m := range t.members {
		n += len(m.Filesystems)
	}
	return n
}

// each starts a call on every filesystem. The channel has room for exactly their results.
func (t *attempt) each(call func(Filesystem) error) <-chan error {
	results := make(chan error, t.filesystems())
	for _, m := range t.members {
		for _, fs := range m.Filesystems {
			m.calls.Go(func() { results <- call(fs) })
		}
	}
	return results
}

// await takes n results, and stops at the first error.
func await(ctx context.Context, results <-chan error, n int) error {
	for range n {
		select {
		case err := <-results:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
