// Package selfcheck tells others what only the controller can see: whether Azure and Kubernetes still let it work.
package selfcheck

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	interval = time.Minute
	// probeTimeout leaves an asker time to hear that Azure does not answer.
	probeTimeout = 8 * time.Second
	maxMessage   = 1000
)

// Config is what Run works with.
type Config struct {
	Client *azure.Client
	Home   azure.Group
	// Kubernetes fails if the controller has lost its rights there.
	Kubernetes func(context.Context) error
	Desk       health.Desk
	Logger     *slog.Logger
}

// Run keeps the report until ctx ends. It asks Azure only when someone has asked it, or something has gone wrong.
func Run(ctx context.Context, config Config) {
	var report health.Report
	var rebuffs int64
	for first := true; first || health.AwaitTurn(ctx, config.Desk, interval) == nil; first = false {
		if request := config.Desk.Request(); request != report.Answers || config.Client.Rebuffs() != rebuffs || len(report.Troubles) > 0 {
			report = health.Report{Answers: request, Troubles: config.probe(ctx, report.Troubles)}
			rebuffs = config.Client.Rebuffs()
		}
		if err := config.Desk.Post(ctx, report); err != nil && ctx.Err() == nil {
			config.Logger.Warn("the controller's report could not be written", "error", err)
		}
	}
}

func (c Config) probe(ctx context.Context, earlier []health.Trouble) (troubles []health.Trouble) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := c.Kubernetes(ctx); err != nil {
		troubles = append(troubles, health.NewTrouble(reason.KubernetesRefused, azure.Abridge(err, maxMessage), earlier))
	}
	if err := c.Client.Probe(ctx, c.Home); err != nil {
		why := reason.Of(err)
		if why == reason.StillRunning {
			why = reason.AzureUnreachable
		}
		troubles = append(troubles, health.NewTrouble(why, azure.Abridge(err, maxMessage), earlier))
	}
	return troubles
}

// NodesWithVolumes exports the ready nodes that need a node plugin, so that an alert can find one that has none.
type NodesWithVolumes struct{ cluster.View }

var hasVolumes = prometheus.NewDesc("azdisk_node_has_volumes", "1 for each ready node that has, or waits for, a volume of the driver.", []string{"node"}, nil)

// Describe implements prometheus.Collector.
func (NodesWithVolumes) Describe(to chan<- *prometheus.Desc) { to <- hasVolumes }

// Collect implements prometheus.Collector. It does not wait for the first list of nodes.
func (n NodesWithVolumes) Collect(to chan<- prometheus.Metric) {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	nodes, _ := n.Nodes(now)
	for _, node := range nodes {
		if node.Ready && node.HasVolumes {
			to <- prometheus.MustNewConstMetric(hasVolumes, prometheus.GaugeValue, 1, node.Name)
		}
	}
}
