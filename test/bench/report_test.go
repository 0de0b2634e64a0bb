package main

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

var tidy = workload{Suite: "tidy"}

func burst(driver string, took float64, writes int) result {
	return result{
		Scenario: "burst", Driver: driver, Workload: tidy, Jobs: 16,
		Latency: distribution{Max: took}, Floor: distribution{Min: 3, Max: 3}, Calls: map[sim.CallKind]int{sim.AttachDetach: writes},
	}
}

func wantRows(t *testing.T, results []result, rows ...string) {
	t.Helper()
	var report strings.Builder
	for _, c := range compare(results) {
		report.WriteString(c.report())
	}
	for _, row := range rows {
		if !strings.Contains(strings.Join(strings.Fields(report.String()), " "), row) {
			t.Errorf("no row %q in\n%s", row, &report)
		}
	}
}

func TestTargetsAreJudgedOneByOneBeforeRounding(t *testing.T) {
	wantRows(t, []result{burst("a", 3.7, 2), burst("b", 3.701, 1)},
		"| burst | slowest | 3.00 s | 3.7 s | 3.70 s, met | 3.70 s, missed |",
		"| burst | VM writes | | 1 | 2, missed | 1, met |")
}

func TestOneMissAmongRepeatsShows(t *testing.T) {
	wantRows(t, []result{burst("a", 9, 1), burst("a", 3.2, 1), burst("a", 3.3, 1)}, "| 3.30 s, missed in 1 of 3 |")
}

func TestFailedRunVoidsItsFigures(t *testing.T) {
	broken := burst("a", 3.1, 1)
	broken.Failure = "wrong LUN"
	results := []result{burst("a", 3.1, 1), broken}
	wantRows(t, results, "| burst | slowest | | 3.7 s | FAILED |")
	if err := failuresIn(results); err == nil || !strings.Contains(err.Error(), "wrong LUN") {
		t.Errorf("the command would end with %v", err)
	}
}

func TestOtherWorkloadsAreKeptApartAndNotJudged(t *testing.T) {
	for _, w := range []workload{
		{Update: time.Second}, {LongTail: true}, {RefuseAction: true}, {Switches: []string{"EmptyPages"}},
	} {
		other := burst("a", 5, 1)
		w.Suite = tidy.Suite
		other.Workload = w
		wantRows(t, []result{burst("a", 3.2, 1), other}, "| 3.7 s | 3.20 s, met |", "| burst | slowest | 3.00 s | | 5.00 s |")
	}
}

func TestStricterReadingsAreJudgedToo(t *testing.T) {
	r := burst("a", 4, 10)
	r.Scenario, r.StartUp = "big-cluster", 1
	wantRows(t, []result{r}, "| 4.00 s, met |", "with start-up | 3.00 s | 4.5 s | 5.00 s, missed |")
}

func TestGrowthIsJudgedForEachDisk(t *testing.T) {
	plain := result{Scenario: fleetName, Driver: "a", Workload: tidy, Jobs: 1000, CPU: 2}
	for cpu, row := range map[float64]string{29: "| a | 2.0 ms | 2.9 ms | met |", 31: "| a | 2.0 ms | 3.1 ms | missed |"} {
		wantRows(t, []result{{Scenario: tenFoldFleet, Driver: "a", Workload: tidy, Jobs: 10_000, CPU: cpu}, plain}, row)
	}
}

func TestRequestsAtRestAreScaledToAnHour(t *testing.T) {
	r := result{Scenario: "at-rest", Driver: "a", Workload: workload{Suite: "bad-days"}, Rest: 600, Calls: map[sim.CallKind]int{sim.ListDisks: 101}}
	wantRows(t, []result{r}, "| at-rest | requests an hour | | 600 | 606, missed |")
}

func TestLosingToAnotherDriverIsSaid(t *testing.T) {
	wantRows(t, []result{burst("a", 3.3, 1), burst("b", 3.2, 1)}, "a is slower than b in burst, at the slowest.")
	wantRows(t, []result{burst("a", 3.2, 1), burst("b", 3.3, 1)}, "a is nowhere slower")
}

func TestChartIsWellFormedAndToScale(t *testing.T) {
	var chart struct {
		Boxes []struct {
			Width string `xml:"width,attr"`
			Fill  string `xml:"fill,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(compare([]result{burst("<a&", 3, 1), burst("b", 12, 1)})[0].chart()), &chart); err != nil {
		t.Fatal(err)
	}
	lastWidth := map[string]string{}
	for _, box := range chart.Boxes {
		lastWidth[box.Fill] = box.Width
	}
	if a, b := lastWidth[colourOf(0)], lastWidth[colourOf(1)]; a != "140.0" || b != "560.0" {
		t.Errorf("3 s and 12 s are %s and %s wide", a, b)
	}
}
