package main

import (
	"fmt"
	"slices"
	"strconv"
)

// A figure is one number that a result gives. Less is better.
type figure struct {
	name  string
	unit  unit
	of    func(result) float64
	floor func(result) float64 // nil if it has none
}

type unit string

const (
	inSeconds unit = "s"
	inMiB     unit = "MiB"
	counted   unit = ""
)

func (u unit) format(value float64) string {
	switch {
	case u == counted:
		return strconv.FormatFloat(value, 'f', 0, 64)
	case u == inSeconds && value < 10:
		return fmt.Sprintf("%.2f %s", value, u)
	}
	return fmt.Sprintf("%.1f %s", value, u)
}

func count(name string, of func(tally) int) figure {
	return figure{name: name, unit: counted, of: func(r result) float64 { return float64(of(r.tally())) }}
}

var (
	slowest        = figure{"slowest", inSeconds, func(r result) float64 { return r.Latency.Max }, result.floorOfSlowest}
	sinceExec      = figure{"slowest, with start-up", inSeconds, func(r result) float64 { return r.StartUp + r.Latency.Max }, result.floorOfSlowest}
	median         = figure{"median", inSeconds, func(r result) float64 { return r.Latency.P50 }, func(r result) float64 { return r.Floor.P50 }}
	mean           = figure{"mean", inSeconds, func(r result) float64 { return r.Latency.Mean }, func(r result) float64 { return r.Floor.Mean }}
	aboveFloor     = figure{"mean above the floor", inSeconds, func(r result) float64 { return r.Latency.Mean - r.Floor.Mean }, nil}
	peakRSS        = figure{"peak RSS", inMiB, func(r result) float64 { return r.PeakMiB }, nil}
	throttled      = figure{"429s", counted, func(r result) float64 { return float64(r.Throttled) }, nil}
	vmWrites       = count("VM writes", func(t tally) int { return t.vmWrites })
	reads          = count("reads", func(t tally) int { return t.reads })
	readsOrPolls   = count("reads, with polls", func(t tally) int { return t.reads + t.polls })
	requests       = count("requests", tally.total)
	requestsAnHour = figure{"requests an hour", counted, func(r result) float64 { return requests.of(r) * 3600 / r.Rest }, nil}
	cpuOfADisk     = figure{"CPU for each disk", "ms", func(r result) float64 { return r.CPU * 1000 / float64(r.Jobs) }, nil}
)

// A target is the most that a figure may be under the standard workload.
type target struct {
	figure
	limit float64
}

// runs are the repeats of one driver in one scenario.
type runs []result

func (rs runs) failed() bool {
	return slices.ContainsFunc(rs, func(r result) bool { return r.Failure != "" })
}

func (rs runs) usable() bool { return len(rs) > 0 && !rs.failed() }

func (rs runs) median(of func(result) float64) float64 {
	values := make([]float64, len(rs))
	for i, r := range rs {
		values[i] = of(r)
	}
	slices.Sort(values)
	return percentile(values, 50)
}

// verdict is "met" only if every run meets the target.
func (rs runs) verdict(t target) string {
	misses := 0
	for _, r := range rs {
		if r.Failure != "" || t.of(r) > t.limit {
			misses++
		}
	}
	switch misses {
	case 0:
		return "met"
	case len(rs):
		return "missed"
	}
	return fmt.Sprintf("missed in %d of %d", misses, len(rs))
}
