package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

const (
	kubeconfigName = "kubeconfig"
	// idle parts the warm-up from the work, and follows the work so that what a driver puts off is counted.
	idle = 2 * time.Second
)

// trial is one driver in one scenario.
type trial struct {
	scenario scenario
	driver   driver
	plan     plan
	warmUp   []job

	cluster *cluster
	process *process
	result  result
}

func measure(ctx context.Context, s scenario, d driver, opts options) result {
	t := &trial{scenario: s, driver: d, plan: s.plan(opts.workload.Seed)}
	if !t.plan.cold {
		t.warmUp = t.plan.warmUp()
	}
	t.result = result{
		Scenario: s.name, Driver: d.name, Args: d.args, Workload: opts.workload,
		Started: time.Now().UTC().Truncate(time.Second), Machine: describeMachine(),
	}
	ctx, cancel := context.WithTimeoutCause(ctx, opts.giveUp, fmt.Errorf("gave up after %s", opts.giveUp))
	defer cancel()
	if err := t.run(ctx, opts); err != nil {
		t.result.Failure = err.Error()
	}
	return t.result
}

// run builds the cluster, serves it to a new driver process, and takes both down again.
func (t *trial) run(ctx context.Context, opts options) (err error) {
	dir, err := os.MkdirTemp("", "azdisk-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if t.cluster, err = newCluster(opts.workload); err != nil {
		return err
	}
	defer t.cluster.cloud.Close()
	azure, err := t.cluster.cloud.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer azure.Close()
	kube := httptest.NewServer(t.cluster)
	defer kube.Close()
	config, err := azure.WriteConfig(dir, nil)
	if err := cmp.Or(err, fakekube.WriteKubeconfig(filepath.Join(dir, kubeconfigName), kube.URL), t.populate(opts.workload)); err != nil {
		return err
	}
	log, err := t.createLog(cmp.Or(opts.logs, dir))
	if err != nil {
		return err
	}
	defer log.Close()

	runtime.GC() // or the scenery's garbage is collected while the driver starts
	ctx, died := context.WithCancelCause(ctx)
	defer died(nil)
	started := time.Now()
	if t.process, err = startProcess(t.driver, dir, config.Env, log, died); err != nil {
		return err
	}
	defer t.process.stop()
	if t.result.Version, err = t.process.awaitReady(ctx); err != nil {
		return err
	}
	t.result.StartUp = seconds(time.Since(started))
	if err := t.exercise(ctx); err != nil {
		return err
	}
	return t.cluster.audit()
}

func (t *trial) populate(w workload) error {
	p := &t.plan
	if err := t.cluster.join(p.nodes); err != nil {
		return err
	}
	work := slices.Concat(t.warmUp, p.attached, p.before, p.beside, slices.Concat(p.rounds...))
	if err := t.cluster.provide(work, cmp.Or(p.foreignDisks, w.profile().foreignDisks), w.Seed); err != nil {
		return err
	}
	if p.cold && p.trouble != nil {
		p.trouble(t.cluster)
	}
	return t.cluster.preattach(p.attached)
}

func (t *trial) createLog(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	return os.Create(filepath.Join(dir, t.result.Workload.Suite+"."+t.scenario.name+"."+t.driver.name+".log"))
}

func (t *trial) exercise(ctx context.Context) error {
	caller := newSidecars(t.cluster, csi.NewControllerClient(t.process.conn))
	if !t.plan.cold {
		if err := t.warm(ctx, caller); err != nil {
			return fmt.Errorf("warm up: %w", err)
		}
	}
	before, err := t.read()
	if err != nil {
		return err
	}
	samples, err := t.work(ctx, caller)
	if err != nil {
		return err
	}
	if pause.For(ctx, idle) != nil {
		return context.Cause(ctx)
	}
	after, err := t.read()
	if err != nil {
		return err
	}
	t.result.Retries = int(caller.retries.Load())
	t.record(samples, before, after)
	return nil
}

// work runs what is measured.
func (t *trial) work(ctx context.Context, caller *sidecars) (samples []sample, err error) {
	var others sync.WaitGroup
	defer others.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	others.Go(func() { _, _ = caller.runAll(ctx, t.plan.beside) }) // It ends in an error when it is stopped.
	for _, round := range t.plan.rounds {
		more, err := caller.runAll(ctx, round)
		if err != nil {
			return nil, err
		}
		samples = append(samples, more...)
	}
	return samples, caller.reconcile(ctx, t.plan.rest, t.plan.attached)
}

func (t *trial) warm(ctx context.Context, caller *sidecars) error {
	for _, work := range [][]job{t.warmUp, t.plan.before} {
		if _, err := caller.runAll(ctx, work); err != nil {
			return err
		}
	}
	if pause.For(ctx, idle) != nil {
		return context.Cause(ctx)
	}
	// What a driver does once, in its first minutes, is not what it does at rest.
	if err := caller.reconcile(ctx, t.plan.rest/5, t.plan.attached); err != nil {
		return err
	}
	caller.retries.Store(0)
	t.cluster.cloud.ResetHistory()
	if t.plan.trouble != nil {
		t.plan.trouble(t.cluster)
	}
	return t.cluster.join(t.plan.lateNodes)
}

// reading is the state of the machine at one moment.
type reading struct {
	driver, harness footprint
	load            float64
}

func (t *trial) read() (reading, error) {
	driver, driverErr := footprintOf(t.process.cmd.Process.Pid)
	harness, harnessErr := footprintOf(os.Getpid())
	load, loadErr := loadAverage()
	return reading{driver, harness, load}, cmp.Or(driverErr, harnessErr, loadErr)
}

func (t *trial) record(samples []sample, before, after reading) {
	r := &t.result
	if r.Rest = seconds(t.plan.rest); len(samples) > 0 {
		r.setTimes(samples, writeBudgetWait(t.plan.fewestWrites()))
	}
	counts := t.cluster.cloud.Counts()
	r.Calls, r.Throttled = counts.ByKind, counts.Throttled
	r.ThrottledKinds = map[sim.CallKind]int{}
	for _, call := range t.cluster.cloud.Calls() {
		if call.Status == http.StatusTooManyRequests {
			r.ThrottledKinds[call.Kind]++
		}
	}
	if t.plan.cold {
		before.driver.cpu = 0
	}
	r.CPU, r.HarnessCPU = seconds(after.driver.cpu-before.driver.cpu), seconds(after.harness.cpu-before.harness.cpu)
	r.MiBBefore, r.PeakMiB = before.driver.peakMiB, after.driver.peakMiB
	r.Load, r.Nice = max(before.load, after.load), after.driver.nice
}
