package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/cluster"
)

// runNode serves the node service. It never reads the cloud configuration: a node holds no Azure credentials.
func (p *process) runNode(ctx context.Context) error {
	env := nodeEnv{driverName: p.driverName, nodeID: p.nodeID, logger: p.log, metrics: p.metrics}
	var events cluster.Recorder
	if p.kube != nil {
		env.kubeNode = func(ctx context.Context) (map[string]string, []string, error) { return p.kube.NodeFacts(ctx, p.nodeID) }
		events = p.kube.Recorder(ctx)
		env.events = events
	}
	node, err := p.node.build(env)
	if err != nil {
		return err
	}
	if p.kube != nil && p.removeTaint {
		go func() {
			if err := p.kube.RemoveStartupTaint(ctx, p.nodeID); err != nil && ctx.Err() == nil {
				p.log.Error("the startup taint was not removed", "error", err)
			}
		}()
	}
	p.watchVolumes(ctx, node, events)
	return p.serveCSI(ctx, driver.ServerConfig{Node: node}, nil, node.Close)
}

func (p *process) preStop(ctx context.Context) error {
	node := cmp.Or(os.Getenv("KUBE_NODE_NAME"), p.nodeID)
	if node == "" {
		return errors.New("--pre-stop-hook needs the node's name in KUBE_NODE_NAME or --nodeid")
	}
	return p.kube.WaitForDrain(ctx, node)
}
