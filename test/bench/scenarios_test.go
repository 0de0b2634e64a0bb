package main

import (
	"cmp"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestScenariosHaveTheirStatedSizes(t *testing.T) {
	type size struct{ nodes, changed, jobs int }
	want := map[string]size{
		"realistic single": {12, 12, 24}, "tidy single": {3, 3, 6}, "spread": {41, 41, 41}, "burst": {1, 1, 16}, "trickle": {1, 1, 16},
		"swap": {1, 1, 16}, "failover": {2, 2, 8}, "scale-out": {3, 20, 20}, "crowded": {50, 50, 200}, "bystander": {10, 10, 10},
		"stuck-page": {8, 8, 8}, "zone-outage": {65, 5, 5}, "zone-outage-300": {305, 5, 5}, "kubernetes-stalls": {1, 1, 1}, "at-rest": {250, 0, 0},
		"fleet": {250, 250, 1000}, "fleet-10x": {2500, 2500, 10_000}, "big-cluster": {5000, 10, 10}, "calls": {1, 1, 1}, "memory": {9, 9, 36},
	}
	for _, suite := range suites {
		for _, s := range suite.scenarios {
			p, want := s.plan(1), cmp.Or(want[suite.name+" "+s.name], want[s.name])
			if got := (size{len(p.nodes), p.fewestWrites(), len(slices.Concat(p.rounds...))}); got != want {
				t.Errorf("%s %s: got %+v, want %+v", suite.name, s.name, got, want)
			}
		}
	}
}

func TestWarmUpLeavesTheMeasuredNodesAlone(t *testing.T) {
	for _, suite := range suites {
		for _, s := range suite.scenarios {
			p := s.plan(1)
			warmUp := p.warmUp()
			for _, j := range warmUp {
				if spare := j.steps[0].node; !slices.Contains(p.nodes[len(p.nodes)-len(warmUp):], spare) || slices.Contains(p.lateNodes, spare) {
					t.Errorf("%s: the warm-up uses a node of the scenario", s.name)
				}
			}
		}
	}
}

func TestDrawnTimesDoNotDependOnTheOrderOfWork(t *testing.T) {
	draw := func(seed uint64, order ...string) map[string][]time.Duration {
		times, drawn := workload{LongTail: true, Seed: seed}.times(tidyAzure.vmWrite), map[string][]time.Duration{}
		for _, id := range order {
			drawn[id] = append(drawn[id], times(id))
		}
		return drawn
	}
	first, reordered, reseeded := draw(1, "a", "a", "b"), draw(1, "b", "a", "a"), draw(2, "a", "a", "b")
	if !slices.Equal(first["a"], reordered["a"]) || !slices.Equal(first["b"], reordered["b"]) {
		t.Errorf("the order changed %v into %v", first, reordered)
	}
	if a := first["a"][0]; a == first["a"][1] || a == first["b"][0] || a == reseeded["a"][0] {
		t.Errorf("times repeat in %v and %v", first, reseeded)
	}
}

func TestMistakenOptionsAreExplained(t *testing.T) {
	self := "a=" + os.Args[0]
	for want, args := range map[string][]string{
		"name a -driver":        {},
		"want name=path":        {"-driver", "plugin"},
		"no such file":          {"-driver", "a=" + t.TempDir() + "/absent"},
		"is taken":              {"-driver", self, "-driver", self},
		"must follow a -driver": {"-arg", "--v=2"},
		"choose from single":    {"-driver", self, "-scenarios", "burst,bust"},
		"there is no suite":     {"-driver", self, "-suites", "messy"},
		"no switch named":       {"-driver", self, "-switch", "Nothing"},
		"above zero":            {"-driver", self, "-update", "-1s"},
	} {
		if _, err := parseOptions(args, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
