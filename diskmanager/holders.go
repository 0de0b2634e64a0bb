package diskmanager

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// Nodes tells about the VMs that hold disks.
type Nodes interface {
	// NodesOf maps each VM's Key to its node ID, and leaves out VMs that are no node.
	NodesOf(ctx context.Context, vms []azure.ID) (map[string]string, error)
	ReadVM(ctx context.Context, id azure.ID, depth azure.Depth) (azure.VM, error)
}

// NodesHolding returns the nodes that a disk names as its owners.
func (m *Manager) NodesHolding(ctx context.Context, disk azure.Disk) ([]string, error) {
	names, err := m.config.Nodes.NodesOf(ctx, disk.Holders)
	if err != nil {
		return nil, fmt.Errorf("finding the nodes that hold the disk: %w", err)
	}
	return slices.Sorted(maps.Values(names)), nil
}
