package main

import (
	"slices"
	"time"
)

// A suite is a kind of Azure, and the scenarios that are run against it.
type suite struct {
	name      string
	azure     profile
	scenarios []scenario
}

// A scenario is measured with a new cloud and a new driver process.
type scenario struct {
	name string
	plan func(seed uint64) plan
	// targets has the headline figure first. Where a target can be read in two ways, both are listed.
	targets []target
}

const (
	fleetName    = "fleet"
	tenFoldFleet = "fleet-10x"
)

var suites = []suite{
	{"realistic", realisticAzure, []scenario{
		{"single", singles(4), []target{{mean, 11}}},
		{"burst", sixteenToOneNode(0), []target{{slowest, 12.4}, {vmWrites, 1}}},
		{"swap", swap, []target{{slowest, 12.4}, {vmWrites, 1}}},
		{"failover", failover, []target{{slowest, 22.5}}},
		{"scale-out", scaleOut, []target{{slowest, 13}}},
		{"crowded", crowded, []target{{slowest, 19}}},
		{"bystander", bystander, []target{{median, 12}}},
	}},
	{"bad-days", tidyAzure, []scenario{
		{"stuck-page", stuckPage, []target{{slowest, 5}}},
		{"zone-outage", zoneOutage(60), []target{{slowest, 5}}},
		{"zone-outage-300", zoneOutage(300), []target{{slowest, 5}}},
		{"kubernetes-stalls", kubernetesStalls, []target{{slowest, 8.7}}},
		{"at-rest", atRest, []target{{requestsAnHour, 600}}},
	}},
	{"tidy", tidyAzure, []scenario{
		{"single", singles(1), []target{{slowest, 3.5}}},
		{"spread", spread, []target{{aboveFloor, 1.3}}},
		{"burst", sixteenToOneNode(0), []target{{slowest, 3.7}, {vmWrites, 1}}},
		{"trickle", sixteenToOneNode(300 * time.Millisecond), []target{{median, 5.5}}},
		{"swap", swap, []target{{slowest, 3.7}, {vmWrites, 1}}},
		{"failover", failover, []target{{slowest, 7.2}}},
		{fleetName, fleet(1), []target{{slowest, 20}, {sinceExec, 20}, {throttled, 0}}},
		{tenFoldFleet, fleet(10), []target{{slowest, 300}}},
		{"big-cluster", bigCluster, []target{{slowest, 4.5}, {sinceExec, 4.5}, {peakRSS, 64}}},
		{"scale-out", scaleOut, []target{{slowest, 3.8}}},
		{"calls", func(uint64) plan { return wholeLives(uniformNodes(1), 1) }, []target{{requests, 12}}},
		{"memory", func(uint64) plan { return wholeLives(newNodes(9, allKinds), 4) }, []target{{peakRSS, 50}}},
	}},
}

// suiteNamed returns the zero suite for an unknown name.
func suiteNamed(name string) suite {
	if i := slices.IndexFunc(suites, func(s suite) bool { return s.name == name }); i >= 0 {
		return suites[i]
	}
	return suite{}
}

// place is -1 for a scenario that the suite lacks.
func (s suite) place(name string) int {
	return slices.IndexFunc(s.scenarios, func(s scenario) bool { return s.name == name })
}
