package main

import (
	"context"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	nodemonitor "github.com/azdisk/azdisk-csi/internal/node/monitor"
)

// watchVolumes checks the node's volumes in the background, until ctx ends.
func (p *process) watchVolumes(ctx context.Context, node *driver.Node, events cluster.Recorder) {
	var records nodemonitor.Cluster
	if p.kube != nil {
		records = p.kube
	}
	if p.watch.interval > 0 {
		go node.WatchVolumes(ctx, p.watch.interval, records, events)
	}
}
