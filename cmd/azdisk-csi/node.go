package main

import (
	"cmp"
	"context"
	"errors"
	"os"
)

func (p *process) preStop(ctx context.Context) error {
	node := cmp.Or(os.Getenv("KUBE_NODE_NAME"), p.nodeID)
	if node == "" {
		return errors.New("--pre-stop-hook needs the node's name in KUBE_NODE_NAME or --nodeid")
	}
	return p.kube.WaitForDrain(ctx, node)
}
