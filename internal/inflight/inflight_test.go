package inflight

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

func inBubble(t *testing.T, test func(*testing.T, *Set)) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSet()
		defer s.Close()
		test(t, s)
	})
}

// slowly takes a minute under a hold, and returns how often it has been started.
func slowly(starts *atomic.Int32) func(context.Context) (int32, error) {
	return func(ctx context.Context) (int32, error) {
		n := starts.Add(1)
		release, err := Hold(ctx)
		if err != nil {
			return n, err
		}
		defer release()
		SetPhase(ctx, reason.VMBusy, "sleeping")
		return n, pause.For(ctx, time.Minute)
	}
}

func TestRetryJoinsWorkThatItsCallerLeft(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Set) {
		var starts atomic.Int32
		op := Op{Key: "disk", What: "the attach"}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := Do(ctx, s, op, slowly(&starts)); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "sleeping") {
			t.Errorf("leaving gave %v", err)
		}
		if n, err := Do(t.Context(), s, op, slowly(&starts)); n != 1 || err != nil {
			t.Errorf("the retry gave run %d, %v", n, err)
		}
		if n, _ := Do(t.Context(), s, op, slowly(&starts)); n != 2 {
			t.Errorf("a call after the end gave run %d", n)
		}
	})
}

func TestDifferentWorkOnOneKeyWaitsItsPatience(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Set) {
		var starts atomic.Int32
		go func() { _, _ = Do(t.Context(), s, Op{Key: "disk", What: "the resize", Args: "10"}, slowly(&starts)) }()
		synctest.Wait()
		for _, other := range []Op{{Key: "disk", What: "the delete"}, {Key: "disk", What: "the resize", Args: "20", Wait: time.Second}} {
			if _, err := Do(t.Context(), s, other, slowly(&starts)); !fault.Is(err, fault.Busy) || !strings.Contains(err.Error(), "the resize") {
				t.Errorf("%+v gave %v", other, err)
			}
		}
		began := time.Now()
		if n, err := Do(t.Context(), s, Op{Key: "disk", What: "the delete", Wait: time.Hour}, slowly(&starts)); n != 2 || err != nil || time.Since(began) <= time.Minute {
			t.Errorf("a patient call gave run %d, %v after %v", n, err, time.Since(began))
		}
	})
}

func TestShutdownLeavesTheOutcomeUnknown(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Set) {
		var starts atomic.Int32
		time.AfterFunc(time.Second, s.Close)
		for range 2 {
			if _, err := Do(t.Context(), s, Op{Key: "disk"}, slowly(&starts)); !fault.Is(err, fault.Unavailable) {
				t.Errorf("got %v", err)
			}
		}
		if starts.Load() != 1 {
			t.Error("work began after the shutdown")
		}
	})
}

func TestPanicFailsOnlyItsOwnWork(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Set) {
		if _, err := Do(t.Context(), s, Op{Key: "disk"}, func(context.Context) (int, error) { panic("oops") }); err == nil {
			t.Error("a panic counted as success")
		}
		if n, err := Do(t.Context(), s, Op{Key: "disk"}, func(context.Context) (int, error) { return 7, nil }); n != 7 || err != nil {
			t.Errorf("the key is stuck: %d, %v", n, err)
		}
	})
}

func TestWorkEndsWithItsLastCallerAndARetryStartsAfresh(t *testing.T) {
	inBubble(t, func(t *testing.T, s *Set) {
		var writes atomic.Int32
		call := func(timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := Do(ctx, s, Op{Key: "disk"}, func(ctx context.Context) (int32, error) {
				time.Sleep(time.Minute)
				if _, err := Hold(ctx); err != nil {
					return 0, err
				}
				return writes.Add(1), nil
			})
			return err
		}
		go func() { _ = call(time.Second) }()
		if err := call(time.Hour); err != nil || writes.Load() != 1 {
			t.Errorf("the caller that stayed got %v after %d writes", err, writes.Load())
		}
		_ = call(time.Second)
		if err := call(time.Hour); err != nil || writes.Load() != 2 {
			t.Errorf("the retry got %v after %d writes", err, writes.Load())
		}
	})
}
