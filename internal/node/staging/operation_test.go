package staging

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALongJobIsAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		announced := make(chan string, 2)
		s, err := New(Config{Log: slog.New(slog.DiscardHandler), Notify: func(volumeID, reason, _ string) { announced <- volumeID + " " + reason }})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		for volumeID, takes := range map[string]time.Duration{"quick": slowJob / 2, "long": 3 * slowJob} {
			if err := s.run(t.Context(), "stage", volumeID, func(op *operation) error {
				return s.runJob(op, checkJob, nil, func(context.Context) error { time.Sleep(takes); return nil })
			}); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(slowJob)
		var got []string
		for len(announced) > 0 {
			got = append(got, <-announced)
		}
		if want := []string{"long " + reasonSlowJob}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
