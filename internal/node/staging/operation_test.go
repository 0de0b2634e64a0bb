package staging

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

type eventQueue chan cluster.Event

func (q eventQueue) Record(event cluster.Event) { q <- event }

func TestOnlyALongJobIsAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		announced := make(eventQueue, 2)
		s := New(Config{Log: slog.New(slog.DiscardHandler), Events: announced})
		defer s.Close()
		for volumeID, takes := range map[string]time.Duration{"quick": slowJobAfter / 2, "long": 3 * slowJobAfter} {
			if err := s.run(t.Context(), "stage", volumeID, func(op *operation) error {
				return s.runJob(op, checkJob, nil, func(context.Context) error { time.Sleep(takes); return nil })
			}); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(slowJobAfter)
		var got []string
		for len(announced) > 0 {
			event := <-announced
			subject, _, _ := strings.Cut(event.Message, ":")
			got = append(got, subject+" "+string(event.Reason))
		}
		if want := []string{"Volume long SlowJob"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestCallersKeptWaitingByAJobAreToldSo(t *testing.T) {
	hang := func(context.Context) error { time.Sleep(time.Hour); return nil }
	for name, c := range map[string]struct {
		work             func(*Stager, *operation) error
		timedOut, second reason.Reason
	}{
		"a job":  {func(s *Stager, op *operation) error { return s.runJob(op, formatJob, nil, hang) }, reason.SlowJob, reason.SlowJob},
		"no job": {func(_ *Stager, op *operation) error { return hang(op.ctx) }, reason.StillRunning, reason.VolumeBusy},
		"the step after a job": {func(s *Stager, op *operation) error {
			err := s.runJob(op, checkJob, nil, func(context.Context) error { return nil })
			s.enter(op, "mounting")
			return errors.Join(err, hang(op.ctx))
		}, reason.StillRunning, reason.VolumeBusy},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := New(Config{Log: slog.New(slog.DiscardHandler)})
			defer s.Close()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := s.run(ctx, "stage", "a", func(op *operation) error { return c.work(s, op) })
			if reason.Of(err) != c.timedOut || !errors.Is(err, context.DeadlineExceeded) || !fault.Is(err, fault.Unknown) {
				t.Errorf("%s: the call that timed out got %s", name, reason.Text(err))
			}
			if err = s.run(t.Context(), "unstage", "a", nil); reason.Of(err) != c.second || !fault.Is(err, fault.Busy) {
				t.Errorf("%s: the second call got %s", name, reason.Text(err))
			}
			time.Sleep(time.Hour)
		})
	}
}
