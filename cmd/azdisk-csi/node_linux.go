package main

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node/freezer"
	"github.com/azdisk/azdisk-csi/internal/node/monitor"
	"github.com/azdisk/azdisk-csi/internal/plugin"
)

// runNode serves the node service. A node holds no Azure credentials: only a controller call has it look for any.
func (p *process) runNode(ctx context.Context) error {
	options, err := p.node.options(p.driverName)
	if err != nil {
		return err
	}
	options.NodeID, options.Logger, options.Metrics = p.nodeID, p.log, p.metrics
	var records monitor.Cluster
	if p.kube != nil {
		options.VM.KubeNode = func(ctx context.Context) (map[string]string, []string, error) { return p.kube.NodeFacts(ctx, p.nodeID) }
		options.VM.KubeAttachment = func(ctx context.Context, id string) (bool, error) { return p.kube.HasAttachment(ctx, p.nodeID, id) }
		options.Events, records = p.kube.Recorder(ctx, p.nodeID), p.kube
	}
	node, err := plugin.NewNode(options)
	if err != nil {
		return err
	}
	// A disk that hangs must not keep the plugin from serving the others.
	go node.Thaw(ctx)
	var freezes sync.WaitGroup
	freezing, stopFreezing := context.WithCancel(ctx)
	defer stopFreezing()
	if p.groups.enabled {
		freezes.Go(func() { node.ServeFreezes(freezing, p.kube.FreezeLineOf(freezing, p.nodeID), p.groups.freezeLimit) })
	}
	if p.kube != nil && p.removeTaint {
		remove := p.kube.RemoveStartupTaint
		if p.node.keepTaintOff {
			remove = p.kube.KeepStartupTaintOff
		}
		go func() {
			if err := remove(ctx, p.nodeID); err != nil && ctx.Err() == nil {
				p.log.Error("the startup taint was not removed", "error", err)
			}
		}()
	}
	promauto.With(p.metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "azdisk_node_plugin_ready", Help: "1 while the node's plugin runs, and its report is current.", ConstLabels: prometheus.Labels{"node": p.nodeID},
	}, func() float64 { return oneIf(p.ready()) })
	if p.watch.interval > 0 {
		var desk health.Desk
		if p.watch.report {
			desk = p.kube.NodeDesk(ctx, p.nodeID)
		}
		go node.WatchVolumes(ctx, p.watch.interval, records, desk, func(until time.Time) { p.reportedUntil.Store(&until) })
	}
	startController, stopController := p.controllerOnDemand(ctx)
	return p.serveCSI(ctx, driver.ServerConfig{Node: node.Service, StartController: startController}, nil, func() {
		stopFreezing()
		freezes.Wait()
		node.Close()
		stopController()
	})
}

func runThawGuard(ctx context.Context, opts *options, log *slog.Logger) error {
	node, err := opts.node.options(opts.driverName)
	if err != nil {
		return err
	}
	return freezer.DirIn(node.StateDir).Guard(ctx, log)
}
