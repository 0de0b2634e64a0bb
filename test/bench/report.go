package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// A comparison holds the results of one workload.
type comparison struct {
	workload           workload
	drivers, scenarios []string
	results            []result
}

// compare keeps workloads and drivers in the order in which they first appear.
func compare(results []result) (all []*comparison) {
	for _, r := range results {
		i := slices.IndexFunc(all, func(c *comparison) bool { return c.workload.String() == r.Workload.String() })
		if i < 0 {
			i, all = len(all), append(all, &comparison{workload: r.Workload})
		}
		c := all[i]
		c.drivers, c.scenarios, c.results = appendNew(c.drivers, r.Driver), appendNew(c.scenarios, r.Scenario), append(c.results, r)
	}
	for _, c := range all {
		place := suiteNamed(c.workload.Suite).place
		slices.SortStableFunc(c.scenarios, func(a, b string) int { return cmp.Compare(place(a), place(b)) })
	}
	return all
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (c *comparison) targets(scenario string) []target {
	s := suiteNamed(c.workload.Suite)
	return s.scenarios[s.place(scenario)].targets
}

func (c *comparison) runs(scenario, driver string) runs {
	return slices.DeleteFunc(slices.Clone(c.results), func(r result) bool { return r.Scenario != scenario || r.Driver != driver })
}

// floor is the least over the drivers: with drawn times, each meets other operations.
func (c *comparison) floor(scenario string, f figure) (least float64, known bool) {
	for _, driver := range c.drivers {
		if rs := c.runs(scenario, driver); rs.usable() && f.floor != nil && (!known || rs.median(f.floor) < least) {
			least, known = rs.median(f.floor), true
		}
	}
	return least, known
}

// report is Markdown that also lines up in a terminal.
func (c *comparison) report() string {
	parts := []string{"## Simulated: " + c.workload.String() + "\n", c.conditions(), c.figures().String(), c.details().String(), c.callsByKind().String()}
	if growth := c.growth(); len(growth) > 1 {
		parts = append(parts, growth.String())
	}
	if len(c.drivers) > 1 {
		parts = append(parts, c.standing())
	}
	return strings.Join(parts, "\n") + "\n"
}

func (c *comparison) conditions() string {
	var machines []string
	var loads []float64
	for _, r := range c.results {
		if r.Failure == "" {
			machines, loads = appendNew(machines, fmt.Sprintf("%s at nice %d", r.Machine, r.Nice)), append(loads, r.Load)
		}
	}
	if len(loads) == 0 {
		return "Every run failed.\n"
	}
	text := fmt.Sprintf("On %s, with a load average of %.1f to %.1f.\n", strings.Join(machines, " and "), slices.Min(loads), slices.Max(loads))
	if !c.workload.standard() {
		text += "The targets are not set for this workload.\n"
	}
	return text
}

func (c *comparison) figures() table {
	t := table{append([]string{"Scenario", "Figure", "Floor", "Target"}, c.drivers...)}
	for _, scenario := range c.scenarios {
		judged := c.workload.standard()
		for _, f := range c.targets(scenario) {
			row := []string{scenario, f.name, "", ""}
			if floor, known := c.floor(scenario, f.figure); known {
				row[2] = f.unit.format(floor)
			}
			if judged {
				row[3] = strings.TrimSpace(fmt.Sprintf("%g %s", f.limit, f.unit))
			}
			for _, driver := range c.drivers {
				row = append(row, cell(c.runs(scenario, driver), f, judged))
			}
			t = append(t, row)
		}
	}
	return t
}

func cell(rs runs, t target, judged bool) string {
	switch {
	case len(rs) == 0:
		return ""
	case rs.failed():
		return "FAILED"
	case judged:
		return t.unit.format(rs.median(t.of)) + ", " + rs.verdict(t)
	}
	return t.unit.format(rs.median(t.of))
}

var detailColumns = []figure{
	{name: "p50", unit: inSeconds, of: median.of},
	{name: "p90", unit: inSeconds, of: func(r result) float64 { return r.Latency.P90 }},
	{name: "p99", unit: inSeconds, of: func(r result) float64 { return r.Latency.P99 }},
	{name: "Max", unit: inSeconds, of: slowest.of},
	{name: "Floor of max", unit: inSeconds, of: result.floorOfSlowest},
	{name: "Retries", of: func(r result) float64 { return float64(r.Retries) }},
	count("Writes", func(t tally) int { return t.vmWrites + t.diskWrites }),
	{name: "Reads", of: reads.of},
	count("Polls", func(t tally) int { return t.polls }),
	{name: "Both", of: readsOrPolls.of},
	throttled,
	{name: "CPU", unit: inSeconds, of: func(r result) float64 { return r.CPU }},
	{name: "Peak RSS", unit: inMiB, of: peakRSS.of},
}

// rows makes a table with a row for each scenario and driver that has figures.
func (c *comparison) rows(header []string, cells func(runs) []string) table {
	t := table{append([]string{"Scenario", "Driver"}, header...)}
	for _, scenario := range c.scenarios {
		for _, driver := range c.drivers {
			if rs := c.runs(scenario, driver); rs.usable() {
				t = append(t, append([]string{scenario, driver}, cells(rs)...))
			}
		}
	}
	return t
}

func (c *comparison) details() table {
	header := []string{"Runs"}
	for _, column := range detailColumns {
		header = append(header, column.name)
	}
	return c.rows(header, func(rs runs) []string {
		cells := []string{fmt.Sprint(len(rs))}
		for _, column := range detailColumns {
			cells = append(cells, column.unit.format(rs.median(column.of)))
		}
		return cells
	})
}

func (c *comparison) callsByKind() table {
	return c.rows([]string{"Azure calls"}, func(rs runs) []string {
		kinds := map[sim.CallKind]int{}
		for _, r := range rs {
			maps.Copy(kinds, r.Calls)
		}
		var calls []string
		for _, kind := range slices.Sorted(maps.Keys(kinds)) {
			text := fmt.Sprintf("%.0f %s", rs.median(func(r result) float64 { return float64(r.Calls[kind]) }), kind)
			if n := rs.median(func(r result) float64 { return float64(r.ThrottledKinds[kind]) }); n > 0 {
				text += fmt.Sprintf(" (%.0f throttled)", n)
			}
			calls = append(calls, text)
		}
		return []string{strings.Join(calls, ", ")}
	})
}

// growth holds the CPU time of a disk in the larger fleet to one and a half times that in the smaller.
func (c *comparison) growth() table {
	t := table{{"Driver", "CPU for each disk at 1x", "At 10x", "Within 1.5 times"}}
	for _, driver := range c.drivers {
		if plain, scaled := c.runs(fleetName, driver), c.runs(tenFoldFleet, driver); plain.usable() && scaled.usable() {
			before, after := plain.median(cpuOfADisk.of), scaled.median(cpuOfADisk.of)
			t = append(t, []string{driver, cpuOfADisk.unit.format(before), cpuOfADisk.unit.format(after), scaled.verdict(target{cpuOfADisk, 1.5 * before})})
		}
	}
	return t
}

// standing says where the first driver is slower than another, at the median or at the slowest.
func (c *comparison) standing() string {
	var lost strings.Builder
	for _, scenario := range c.scenarios {
		for _, other := range c.drivers[1:] {
			ours, theirs := c.runs(scenario, c.drivers[0]), c.runs(scenario, other)
			for _, f := range []figure{median, slowest} {
				if ours.usable() && theirs.usable() && ours.median(f.of) > theirs.median(f.of) {
					fmt.Fprintf(&lost, "%s is slower than %s in %s, at the %s.\n", c.drivers[0], other, scenario, f.name)
				}
			}
		}
	}
	return cmp.Or(lost.String(), c.drivers[0]+" is nowhere slower than another driver, at the median or at the slowest.\n")
}

// A table's first row is its header.
type table [][]string

func (t table) String() string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, text := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	var out strings.Builder
	for _, row := range slices.Concat(t[:1], table{rule}, t[1:]) {
		for i, text := range row {
			fmt.Fprintf(&out, "| %-*s ", widths[i], text)
		}
		out.WriteString("|\n")
	}
	return out.String()
}
