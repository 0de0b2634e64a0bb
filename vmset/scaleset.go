package vmset

import (
	"context"
	"iter"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// scaleSet serves the instances of Uniform scale sets. Such an instance exists only beneath its set:
// its ID names the set, it is listed with the set's other instances, and it is updated with PUT.
type scaleSet struct{}

func (scaleSet) Read(ctx context.Context, client *azure.Client, id azure.ID, depth azure.Depth) (azure.VM, error) {
	return client.ScaleSetVM(ctx, id, depth)
}

func (scaleSet) List(ctx context.Context, client *azure.Client, set azure.ID) iter.Seq2[azure.VM, error] {
	return client.ScaleSetVMs(ctx, set)
}

func (scaleSet) ListsRuntime() bool { return true }

func (scaleSet) Apply(ctx context.Context, client *azure.Client, change azure.DiskChange) (*azure.VMOperation, error) {
	return client.ChangeScaleSetVM(ctx, change)
}

func (scaleSet) Pool(id azure.ID, _ *azure.VM) Pool { return Pool{PoolUniform, id.ScaleSet} }

func (scaleSet) ResourceType() string { return "virtualMachineScaleSets/virtualMachines" }
