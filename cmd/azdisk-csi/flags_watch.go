package main

import (
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/azdisk/azdisk-csi/internal/controller/failover"
	"github.com/azdisk/azdisk-csi/internal/controller/inventory"
	"github.com/azdisk/azdisk-csi/internal/controller/monitor"
)

// The values of --failover.
const (
	failoverOff    = "off"
	failoverReport = "report"
	failoverOn     = "on"
)

// watchFlags are the flags of what the plugin does unasked.
type watchFlags struct {
	failover  string
	maxFenced int
	interval  time.Duration
	report    bool
}

func (f *watchFlags) register(fs *flag.FlagSet) {
	fs.StringVar(&f.failover, "failover", failoverOff, "taint a node whose VM is off as out of service: off, report (events only) or on")
	fs.IntVar(&f.maxFenced, "failover-max-nodes", failover.DefaultMaxNodes, "most nodes that may carry that taint at once")
	fs.DurationVar(&f.interval, "health-check-interval", monitor.DefaultInterval, "pause between checks of the volumes' health; 0 turns them off, and the I/O metrics too")
	fs.BoolVar(&f.report, "report", false, "keep what only this plugin can see in Kubernetes, for the azdisk command")
}

func (f *watchFlags) check() error {
	switch {
	case f.failover != failoverOff && f.failover != failoverReport && f.failover != failoverOn:
		return fmt.Errorf("--failover %q is not off, report or on", f.failover)
	case f.maxFenced < 1:
		return errors.New("--failover-max-nodes must be at least 1")
	case f.report && f.interval == 0:
		return errors.New("--report needs health checks, and --health-check-interval is 0")
	case f.interval < 0:
		return errors.New("--health-check-interval must not be negative")
	}
	return nil
}

// sweepGap shortens the inventory's gap in step with an interval below the default.
func (f *watchFlags) sweepGap() time.Duration {
	return time.Duration(min(float64(f.interval)/float64(monitor.DefaultInterval), 1) * float64(inventory.DefaultSweepGap))
}
