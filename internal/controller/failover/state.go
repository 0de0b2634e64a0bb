// Package failover marks a node as out of service once Azure shows that its VM
// is off, so that its pods and disks move without the usual minutes of waiting.
package failover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/vmset"
)

// The names of the metrics.
const (
	MetricDecisions   = "azdisk_failover_decisions_total"
	MetricFencedNodes = "azdisk_failover_fenced_nodes"
)

const readTimeout = 10 * time.Second

func (f *Fencer) readPower(ctx context.Context, id azure.ID) (vmset.Power, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return vmset.ReadPower(ctx, f.Client, id)
}

// readPowerOf is readPower for a node whose provider ID is no longer on record.
func (f *Fencer) readPowerOf(ctx context.Context, node string) (vmset.Power, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	switch vm, err := f.Members.VM(ctx, node, azure.WithRuntime); {
	case fault.Is(err, fault.NotFound):
		return f.readPowerOfHolders(ctx, node)
	case err != nil:
		return "", err
	default:
		return vmset.PowerOf(&vm), nil
	}
}

// readPowerOfHolders guards against a VM that was not found only because it has another name, or is in another group.
// Whatever holds one of the node's disks, and is no other node, may be that VM.
func (f *Fencer) readPowerOfHolders(ctx context.Context, node string) (vmset.Power, error) {
	claims, err := f.Cluster.Claims(ctx, node, nil)
	if err != nil {
		return "", err
	}
	for _, claim := range claims {
		volume, err := azure.ParseVolume(claim.VolumeID)
		if err != nil || volume.IsVHD() {
			return "", fmt.Errorf("no VM has its name, and it is not known which has its disk at LUN %d", claim.LUN)
		}
		disk, err := f.Client.Disk(ctx, volume.Disk)
		if err != nil && !fault.Is(err, fault.NotFound) {
			return "", err
		}
		nodes, err := f.Members.NodesOf(ctx, disk.Holders)
		if err != nil {
			return "", err
		}
		for _, holder := range disk.Holders {
			if cmp.Or(nodes[holder.Key()], node) != node {
				continue
			}
			if power, err := f.readPower(ctx, holder); err != nil || !power.Off() {
				return power, err
			}
		}
	}
	return vmset.Gone, nil
}
