// Package failover marks a node as out of service once Azure shows that its VM
// is off, so that its pods and disks move without the usual minutes of waiting.
package failover

import (
	"context"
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
		return vmset.Gone, nil
	case err != nil:
		return "", err
	default:
		return vmset.PowerOf(&vm), nil
	}
}
