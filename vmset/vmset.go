package vmset

import (
	"context"
	"iter"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// VMSet is one of Azure's two APIs for virtual machines. Whatever differs between them is asked of it.
type VMSet interface {
	// Read returns an instance as it is now. The error is fault.NotFound only if Azure says so.
	Read(ctx context.Context, client *azure.Client, id azure.ID, depth azure.Depth) (azure.VM, error)
	// List returns the instances of a scale set, or the plain VMs of a group.
	List(ctx context.Context, client *azure.Client, parent azure.ID) iter.Seq2[azure.VM, error]
	// ListsRuntime reports whether Azure can list these instances together with their instance views.
	ListsRuntime() bool
	// Apply starts one change to an instance's data disks.
	Apply(ctx context.Context, client *azure.Client, change azure.DiskChange) (*azure.VMOperation, error)
	// Pool returns the pool that an instance belongs to. vm is nil if the instance has not been read.
	Pool(id azure.ID, vm *azure.VM) Pool
	// ResourceType is what a role's actions call these instances, after "Microsoft.Compute/".
	ResourceType() string
}

// Of returns the VMSet that serves an instance.
func Of(id azure.ID) VMSet {
	if id.ScaleSet != "" {
		return scaleSet{}
	}
	return availabilitySet{}
}

// ReadVM reads an instance through its VMSet.
func ReadVM(ctx context.Context, client *azure.Client, id azure.ID, depth azure.Depth) (azure.VM, error) {
	return Of(id).Read(ctx, client, id, depth)
}

// Pool is the set of VMs that an instance belongs to. It is zero if that is not known.
type Pool struct {
	Kind PoolKind
	Name string
}

// PoolKind is the kind of a Pool.
type PoolKind string

// The kinds of pool.
const (
	PoolUniform         PoolKind = "Uniform"
	PoolFlexible        PoolKind = "Flexible"
	PoolAvailabilitySet PoolKind = "AvailabilitySet"
	PoolStandalone      PoolKind = "Standalone"
)
