package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

func TestPercentilesTakeTheSlowerSample(t *testing.T) {
	var times []time.Duration
	for i := 200; i > 0; i-- {
		times = append(times, time.Duration(i)*time.Second)
	}
	if diff := cmp.Diff(distribution{Min: 1, Mean: 100.5, P50: 101, P90: 181, P99: 199, Max: 200}, summarize(times)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(distribution{3, 3, 3, 3, 3, 3}, summarize([]time.Duration{3 * time.Second})); diff != "" {
		t.Error(diff)
	}
}

func TestFloorAllowsForTheWriteBudget(t *testing.T) {
	for _, c := range []struct {
		writes  int
		longest time.Duration
		want    float64
	}{
		{1, 3 * time.Second, 3}, {200, 3 * time.Second, 3}, {250, 3 * time.Second, 8}, {2500, 3 * time.Second, 233}, {250, 20 * time.Second, 20},
	} {
		var r result
		r.setTimes([]sample{{time.Hour, 3 * time.Second}, {time.Hour, c.longest}}, writeBudgetWait(c.writes))
		if got := r.floorOfSlowest(); got != c.want {
			t.Errorf("%d writes of up to %s: floor %g, want %g", c.writes, c.longest, got, c.want)
		}
	}
}

func TestEveryCallIsCountedOnce(t *testing.T) {
	r := result{Calls: map[sim.CallKind]int{
		sim.AttachDetach: 1, sim.UpdateVM: 2, sim.PutDisk: 4, sim.DeleteDisk: 8, sim.GetVM: 16, sim.ListSKUs: 32, sim.Unknown: 64,
		sim.PollVM: 128, sim.PollDisk: 256, sim.Token: 512, sim.Discovery: 1024,
	}}
	want := tally{vmWrites: 3, diskWrites: 12, reads: 112, polls: 384, signIn: 1536}
	if got := r.tally(); got != want || got.total() != 2047 {
		t.Errorf("got %+v with a total of %d, want %+v and 2047", got, got.total(), want)
	}
}

func TestKeptResultsAreReadBack(t *testing.T) {
	file := filepath.Join(t.TempDir(), "results.jsonl")
	want := []result{burst("a", 3.2, 1), {Scenario: "swap", Driver: "b", Workload: tidy, Failure: "wrong LUN"}}
	for _, r := range want {
		if err := appendResult(file, r); err != nil {
			t.Fatal(err)
		}
	}
	got, err := loadResults([]string{file})
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference %s", err, diff)
	}
	for _, foreign := range []string{`{"name": "other"}`, `{"scenario": "burst", "driver": "a"}`, `{"scenario": "bu`} {
		if err := os.WriteFile(file, []byte(foreign), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := loadResults([]string{file}); err == nil {
			t.Errorf("%s was taken for a result", foreign)
		}
	}
}

func TestFootprintIsReadPastAnOddCommandName(t *testing.T) {
	const stat = "7 (a) b c) S 1 7 7 0 -1 4194560 900 0 0 0 120 30 5 5 5 -15 9 0 100"
	got, err := parseFootprint(stat, "VmPeak:\t 999999 kB\nVmHWM:\t   40960 kB\nVmRSS:\t 1024 kB\n")
	if want := (footprint{1500 * time.Millisecond, 40, -15}); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	if got, err := parseFootprint(stat, "State:\tZ (zombie)\n"); err == nil {
		t.Errorf("a process with no memory gave %+v", got)
	}
}
