package vmset

import (
	"context"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Power is Azure's power state for a VM, or one of the constants. It fits after "the VM is".
type Power string

// The states that are more than the name of a power state.
const (
	Running    Power = "running"
	Hibernated Power = "hibernated"
	Gone       Power = "gone"
	Unreported Power = "in an unreported power state"
)

// Off reports whether the VM has surely lost its memory, and with that its mounts.
// One that is still stopping may be writing, and a hibernated one would go on where it left off.
func (p Power) Off() bool { return p == "stopped" || p == "deallocated" || p == Gone }

// PowerOf returns the power state of a VM. It is Unreported for nil, and for a VM that was read without its runtime.
func PowerOf(vm *azure.VM) Power {
	switch {
	case vm == nil || vm.Runtime == nil || vm.Runtime.Power == "":
		return Unreported
	case vm.Runtime.Hibernated && Power(vm.Runtime.Power).Off():
		return Hibernated
	}
	return Power(vm.Runtime.Power)
}

// ReadPower asks Azure now. An error means that it could not tell.
func ReadPower(ctx context.Context, client *azure.Client, id azure.ID) (Power, error) {
	vm, err := ReadVM(ctx, client, id, azure.WithRuntime)
	switch {
	case fault.Is(err, fault.NotFound):
		return Gone, nil
	case err != nil:
		return "", err
	}
	return PowerOf(&vm), nil
}
