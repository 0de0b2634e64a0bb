package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// result is what one trial measured. Times are in seconds. Verdicts are not
// kept, so that old results are judged by today's targets.
type result struct {
	Scenario string   `json:"scenario"`
	Driver   string   `json:"driver"`
	Version  string   `json:"version,omitempty"`
	Args     []string `json:"args,omitempty"`
	Workload workload `json:"workload"`
	// Failure, if set, makes the figures void.
	Failure string `json:"failure,omitempty"`

	Jobs    int          `json:"jobs"`
	Latency distribution `json:"latency"`
	// Floor is the time of the operations that carried each job.
	Floor distribution `json:"floor"`
	// BudgetWait is how long the write budget holds the last job back, at the least.
	BudgetWait float64 `json:"budgetWait,omitempty"`
	StartUp    float64 `json:"startUp"`
	Retries    int     `json:"retries"`
	// Rest is how long the driver was watched with nothing to do.
	Rest float64 `json:"rest,omitempty"`

	Calls     map[sim.CallKind]int `json:"calls"`
	Throttled int                  `json:"throttled"`
	// ThrottledKinds tells the 429s apart, among the calls that the simulator still remembers.
	ThrottledKinds map[sim.CallKind]int `json:"throttledKinds,omitempty"`

	CPU        float64 `json:"cpu"`
	HarnessCPU float64 `json:"harnessCPU"`
	// MiBBefore is the peak RSS when the measured work began.
	MiBBefore float64 `json:"mibBefore"`
	PeakMiB   float64 `json:"peakMiB"`

	Started time.Time `json:"started"`
	Machine string    `json:"machine"`
	Load    float64   `json:"load"`
	Nice    int       `json:"nice"`
}

type distribution struct {
	Min  float64 `json:"min"`
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	Max  float64 `json:"max"`
}

func seconds(d time.Duration) float64 {
	return float64(d.Round(time.Millisecond).Milliseconds()) / 1000
}

// percentile never interpolates. Between two samples, it takes the slower.
func percentile[T any](sorted []T, percent int) T {
	return sorted[min(len(sorted)*percent/100, len(sorted)-1)]
}

func summarize(times []time.Duration) distribution {
	slices.Sort(times)
	var sum time.Duration
	for _, t := range times {
		sum += t
	}
	at := func(percent int) float64 { return seconds(percentile(times, percent)) }
	return distribution{Min: at(0), Mean: seconds(sum / time.Duration(len(times))), P50: at(50), P90: at(90), P99: at(99), Max: at(100)}
}

func (r *result) setTimes(samples []sample, budgetWait time.Duration) {
	var latencies, floors []time.Duration
	for _, s := range samples {
		latencies, floors = append(latencies, s.latency), append(floors, s.floor)
	}
	r.Jobs, r.Latency, r.Floor, r.BudgetWait = len(samples), summarize(latencies), summarize(floors), seconds(budgetWait)
}

// floorOfSlowest is the soonest that all jobs could have ended.
func (r result) floorOfSlowest() float64 { return math.Max(r.Floor.Max, r.BudgetWait+r.Floor.Min) }

// tally sorts the calls. Refused and throttled ones count like any other.
type tally struct{ vmWrites, diskWrites, reads, polls, signIn int }

var diskWrites = []sim.CallKind{sim.PutDisk, sim.PatchDisk, sim.DeleteDisk, sim.PutSnapshot, sim.PatchSnapshot, sim.DeleteSnapshot}

func (r result) tally() tally {
	counts := sim.Counts{ByKind: r.Calls}
	t := tally{vmWrites: counts.Of(sim.VMWrites...), diskWrites: counts.Of(diskWrites...), polls: counts.Of(sim.Polls...)}
	t.reads = counts.Total() - t.vmWrites - t.diskWrites - t.polls
	t.signIn = counts.Of(sim.Discovery, sim.Token, sim.Metadata, sim.IdentityToken)
	return t
}

func (t tally) total() int { return t.vmWrites + t.diskWrites + t.reads + t.polls + t.signIn }

func (r result) outline() string {
	if r.Failure != "" {
		return "FAILED: " + r.Failure
	}
	return fmt.Sprintf("slowest %.2f s, %d requests, %d throttled, %.0f MiB", r.Latency.Max, r.tally().total(), r.Throttled, r.PeakMiB)
}

// appendResult does nothing if no file is named.
func appendResult(file string, r result) error {
	if file == "" {
		return nil
	}
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(out).Encode(r), out.Close())
}

func loadResults(files []string) (results []result, err error) {
	for _, file := range files {
		more, err := loadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read results from %s: %w", file, err)
		}
		results = append(results, more...)
	}
	return results, nil
}

func loadFile(file string) (results []result, err error) {
	in, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	for decoder := json.NewDecoder(in); decoder.More(); {
		var r result
		if err := decoder.Decode(&r); err != nil {
			return nil, err
		}
		if suiteNamed(r.Workload.Suite).place(r.Scenario) < 0 || r.Driver == "" || (r.Jobs == 0 && r.Rest == 0 && r.Failure == "") {
			return nil, errors.New("it was not written by -json, or is of a scenario that no longer exists")
		}
		results = append(results, r)
	}
	return results, nil
}
