// Command azdisk-csi is the CSI plugin for Azure data disks: a node plugin with
// --nodeid, and a controller without.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	csimetrics "github.com/kubernetes-csi/csi-lib-utils/metrics"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"k8s.io/klog/v2"

	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/release"
)

// version is set by the linker in a release build.
var version string

func main() {
	opts, err := parseFlags(os.Args[1:], os.Stdout)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return
	case err != nil:
		fmt.Fprintf(os.Stderr, "azdisk-csi: %v; see --help\n", err)
		os.Exit(2)
	case opts.showVersion:
		fmt.Printf("azdisk-csi %s (%s, %s/%s)\n", release.Version(version), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return
	}
	log := opts.logger(os.Stderr)
	// client-go and mount-utils log through klog.
	klog.SetSlogLogger(log)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, opts, log)
	stopped := ctx.Err() != nil && errors.Is(err, context.Canceled)
	stop()
	if err != nil && !stopped {
		log.Error("exiting", "error", err)
		os.Exit(1)
	}
}

// process is what the controller and the node have in common.
type process struct {
	// lease is set once this replica has become the active controller.
	lease atomic.Pointer[kube.Lease]
	// reportedUntil is how long a node's report can be believed. It is nil before the first.
	reportedUntil atomic.Pointer[time.Time]

	*options
	log *slog.Logger
	// metrics are the process's and the node's. A process can be a controller too, and the two share some names.
	metrics, controllerMetrics *prometheus.Registry
	// calls measures CSI calls as the sidecars do. It has a registry of its own.
	calls csimetrics.CSIMetricsManager
	// kube is nil when there is no Kubernetes API.
	kube *kube.Client
}

func run(ctx context.Context, opts *options, log *slog.Logger) error {
	if opts.maxProcs > 0 {
		runtime.GOMAXPROCS(opts.maxProcs)
	}
	// The live heap is a few megabytes, so collecting twice as often costs little and shows in the pod's memory.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	if opts.groups.thawGuard {
		return runThawGuard(ctx, opts, log)
	}
	p := &process{options: opts, log: log, metrics: prometheus.NewRegistry(), controllerMetrics: prometheus.NewRegistry()}
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// The process collector has the start time already, and a second one would fail every scrape.
	p.calls = csimetrics.NewCSIMetricsManagerWithOptions(opts.driverName,
		csimetrics.WithSubsystem(csimetrics.SubsystemPlugin), csimetrics.WithProcessStartTime(false))

	var err error
	p.kube, err = kube.Connect(kube.Options{
		Kubeconfig: opts.kubeconfig, QPS: float32(opts.kubeQPS), Burst: opts.kubeBurst,
		UserAgent: opts.userAgent(), DriverName: opts.driverName, Logger: log,
	})
	needsKube := opts.preStopHook || opts.leaderElection || opts.groups.enabled ||
		opts.watch.report || opts.watch.failover != failoverOff || opts.secureMetricsAddress != "" || opts.disks.metadataHost != ""
	if errors.Is(err, kube.ErrNoCluster) && !needsKube {
		log.Info("running without Kubernetes", "reason", err)
	} else if err != nil {
		return err
	}
	if opts.preStopHook {
		return p.preStop(ctx)
	}

	log.Info("starting", "version", release.Version(version), "driver", opts.driverName, "node", opts.nodeID)
	opts.reportInertFlags(log)
	// Liveness is served until the last call has ended.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	if err := p.serveMetrics(serving); err != nil {
		return err
	}
	if opts.nodeID != "" && !opts.leaderElection {
		return p.runNode(ctx)
	}
	return p.runController(ctx)
}
