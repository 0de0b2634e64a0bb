package robustness

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var (
	firstSeed = flag.Uint64("first-seed", 0, "the first seed to run")
	seeds     = flag.Uint64("seeds", 40, "how many seeds to run")
	verbose   = flag.Bool("requests", false, "put each Azure request in the history")
)

// recoveryLimit is how long all work may take once the faults have stopped.
const recoveryLimit = 20 * time.Minute

// play runs one seed and returns its history with what is wrong in it.
// The bubble fails the test by itself if a goroutine outlives the controller.
func play(t *testing.T, seed uint64, planted bug) (h *history, violations []string) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(seed)
		w.bug, h = planted, w.history
		w.start()
		defer w.close()

		work, abandon := context.WithCancel(t.Context())
		defer abandon()
		calm, random := make(chan struct{}), w.random(2)
		// Only a long storm can keep a detach stuck until it is forced.
		stormy, stopStorm := context.WithTimeout(work, pick(random, time.Minute, 2*time.Minute, 2*time.Minute, 7*time.Minute))
		defer stopStorm()
		var volumes, outsiders sync.WaitGroup
		var names []string
		for i := range 3 + random.Uint64N(5) {
			v := &volume{world: w, name: fmt.Sprint("disk", i), sku: "StandardSSD_LRS", shares: pick(random, 1, 1, 1, 1, 2), calm: calm}
			if w.zone != "" && v.shares == 1 && random.IntN(2) == 0 {
				v.sku = premiumV2
			}
			names, h.shares[v.name] = append(names, v.name), v.shares
			volumes.Go(func() { v.live(work, 100+i) })
		}
		if w.hasGroups() {
			volumes.Go(func() { w.database(work, calm) })
		}
		for i := range random.Uint64N(3) {
			outsiders.Go(func() { w.outsider(stormy, 10+i) })
		}
		w.storm(stormy, names)
		outsiders.Wait()
		h.notef("the faults have stopped")
		close(calm)

		overdue := time.AfterFunc(recoveryLimit, abandon)
		volumes.Wait()
		if !overdue.Stop() {
			violations = append(violations, fmt.Sprintf("no progress: work was left %v after the faults stopped", recoveryLimit))
		}
		// Anything that the controller still has in hand gets time to show.
		time.Sleep(5 * time.Minute)
		w.stroll(t.Context())
		if w.afterlife.Wait(); h.bin {
			time.Sleep(binEmpties)
		}
		if w.hasGroups() {
			time.Sleep(groupsSettle)
			w.checkFreezers()
		}
		for _, disk := range w.cloud.Disks() {
			if !w.looksUsedSinceDeletion(disk) {
				h.left = append(h.left, disk.Name)
			}
		}
		for _, snapshot := range w.cloud.Snapshots() {
			h.left = append(h.left, snapshot.Name)
		}
	})
	return h, append(check(h), violations...)
}

func TestInvariantsHoldUnderFaults(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			if h, violations := play(t, seed, bug{}); len(violations) > 0 {
				t.Errorf("seed %d (rerun with -first-seed=%d -seeds=1; history in %s):\n%s", seed, seed, save(t, seed, h), strings.Join(violations, "\n"))
			}
		})
	}
}

func save(t *testing.T, seed uint64, h *history) string {
	file, err := os.CreateTemp("", fmt.Sprintf("azdisk-history-%d-*.txt", seed))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for _, e := range h.entries {
		if _, err := fmt.Fprintln(file, e); err != nil {
			t.Fatal(err)
		}
	}
	return file.Name()
}
