package inflight

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

func TestAFreshReadIsSharedButNeverOlderThanItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fresh Fresh[time.Time]
		var reads atomic.Int32
		read := func(ctx context.Context) (time.Time, error) {
			reads.Add(1)
			began := time.Now()
			return began, pause.For(ctx, time.Second)
		}
		var callers sync.WaitGroup
		impatient, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		callers.Go(func() { _, _ = fresh.Read(impatient, "key", read) })
		for range 100 {
			time.Sleep(10 * time.Millisecond)
			callers.Go(func() {
				asked := time.Now()
				if began, err := fresh.Read(t.Context(), "key", read); err != nil || began.Before(asked) {
					t.Errorf("asked at %v, and got a read from %v: %v", asked, began, err)
				}
			})
		}
		if callers.Wait(); reads.Load() > 5 {
			t.Errorf("100 callers made %d reads", reads.Load())
		}
	})
}
