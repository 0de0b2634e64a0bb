package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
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
}

func (f *watchFlags) register(fs *flag.FlagSet) {
	fs.StringVar(&f.failover, "failover", failoverOff, "taint a node whose VM is off as out of service: off, report (events only) or on")
	fs.IntVar(&f.maxFenced, "failover-max-nodes", failover.DefaultMaxNodes, "most nodes that may carry that taint at once")
	fs.DurationVar(&f.interval, "health-check-interval", monitor.DefaultInterval, "pause between checks of the volumes' health; 0 turns them off, and the I/O metrics too")
}

func (f *watchFlags) check() error {
	switch {
	case f.failover != failoverOff && f.failover != failoverReport && f.failover != failoverOn:
		return fmt.Errorf("--failover %q is not off, report or on", f.failover)
	case f.maxFenced < 1:
		return errors.New("--failover-max-nodes must be at least 1")
	case f.interval < 0:
		return errors.New("--health-check-interval must not be negative")
	}
	return nil
}

// sweepGap shortens the inventory's gap in step with an interval below the default.
func (f *watchFlags) sweepGap() time.Duration {
	return time.Duration(min(float64(f.interval)/float64(monitor.DefaultInterval), 1) * float64(inventory.DefaultSweepGap))
}

// newFencer returns nil if failover is off.
func (p *process) newFencer(client *azure.Client, nodes failover.Cluster, events cluster.Recorder) *failover.Fencer {
	if p.watch.failover == failoverOff {
		return nil
	}
	return failover.New(failover.Config{
		Client: client, Cluster: nodes, Events: events, Logger: p.log, Metrics: p.metrics,
		ReportOnly: p.watch.failover == failoverReport, MaxNodes: p.watch.maxFenced,
	})
}

// A loop runs until its context ends.
type loop func(context.Context)

// runWhileActive starts the loops when the term begins. stop ends them and waits.
func runWhileActive(ctx context.Context, t term, loops []loop) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, run := range loops {
		running.Go(func() {
			if t.active != nil {
				select {
				case <-t.active:
				case <-ctx.Done():
					return
				}
			}
			run(ctx)
		})
	}
	return func() { cancel(); running.Wait() }
}
