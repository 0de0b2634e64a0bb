// Package failover marks a node as out of service once Azure shows that its VM
// is off, so that its pods and disks move without the usual minutes of waiting.
package failover

import (
	"context"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// The names of the metrics.
const (
	MetricDecisions   = "azdisk_failover_decisions_total"
	MetricFencedNodes = "azdisk_failover_fenced_nodes"
)

// State is Azure's power state for a VM, or one of the constants. It fits after "the VM is".
type State string

// The states that are more than a power state's name.
const (
	Running    State = "running"
	Hibernated State = "hibernated"
	Gone       State = "gone"
	Unreported State = "in an unreported power state"
)

// Off reports whether the VM has surely lost its memory, and with that its mounts.
// One that is still stopping may be writing, and a hibernated one would go on where it left off.
func (s State) Off() bool { return s == "stopped" || s == "deallocated" || s == Gone }

const readTimeout = 10 * time.Second

// ReadState asks Azure now. An error means that it could not tell.
func ReadState(ctx context.Context, client *azure.Client, id azure.ID) (State, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	read := client.VM
	if id.ScaleSet != "" {
		read = client.ScaleSetVM
	}
	vm, err := read(ctx, id, azure.WithRuntime)
	switch {
	case fault.Is(err, fault.NotFound):
		return Gone, nil
	case err != nil:
		return "", err
	case vm.Runtime == nil || vm.Runtime.Power == "":
		return Unreported, nil
	case vm.Runtime.Hibernated && State(vm.Runtime.Power).Off():
		return Hibernated, nil
	}
	return State(vm.Runtime.Power), nil
}
