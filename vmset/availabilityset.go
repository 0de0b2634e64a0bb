package vmset

import (
	"context"
	"iter"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// availabilitySet serves every VM that is a resource of its own: the members of an availability set or
// a Flexible scale set, and standalone VMs. Only a read tells such a VM's pool, it is listed with all
// the others of its resource group, and it is updated with PATCH.
type availabilitySet struct{}

func (availabilitySet) Read(ctx context.Context, client *azure.Client, id azure.ID, depth azure.Depth) (azure.VM, error) {
	return client.VM(ctx, id, depth)
}

func (availabilitySet) List(ctx context.Context, client *azure.Client, group azure.ID) iter.Seq2[azure.VM, error] {
	return client.VMs(ctx, group.Group)
}

// ListsRuntime is false: Azure lists the instance views of plain VMs only apart, for a whole subscription.
func (availabilitySet) ListsRuntime() bool { return false }

func (availabilitySet) Apply(ctx context.Context, client *azure.Client, change azure.DiskChange) (*azure.VMOperation, error) {
	return client.ChangeVM(ctx, change)
}

func (availabilitySet) Pool(_ azure.ID, vm *azure.VM) Pool {
	switch {
	case vm == nil:
		return Pool{}
	case !vm.FlexibleSet.IsZero():
		return Pool{PoolFlexible, vm.FlexibleSet.Name}
	case vm.AvailabilitySet != "":
		return Pool{PoolAvailabilitySet, vm.AvailabilitySet}
	}
	return Pool{Kind: PoolStandalone}
}

func (availabilitySet) ResourceType() string { return "virtualMachines" }
