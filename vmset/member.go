package vmset

import (
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
)

// PoolKind is the kind of pool that an instance belongs to.
type PoolKind string

// The kinds of pool.
const (
	// PoolUnknown is a plain VM that has not been listed: its ID does not tell its pool.
	PoolUnknown         PoolKind = ""
	PoolUniform         PoolKind = "Uniform"
	PoolFlexible        PoolKind = "Flexible"
	PoolAvailabilitySet PoolKind = "AvailabilitySet"
	PoolStandalone      PoolKind = "Standalone"
)

// Member is a node and the instance behind it.
type Member struct {
	Node string
	Instance
	Set VMSet
	// byProviderID is true if the cluster named the instance, and false if a listing matched it.
	byProviderID bool
}

// Instance is what membership keeps of a VM. Only ID, and a Uniform pool, are
// known of one that has not been listed.
type Instance struct {
	ID           azure.ID
	Kind         PoolKind
	Pool         string
	VMID         string
	ComputerName string
	Zone         string
	Size         string

	deleting bool
	// tagged is true if the VM itself carries the cluster's tags.
	tagged bool
}

func instanceAt(id azure.ID) Instance {
	if id.ScaleSet != "" {
		return Instance{ID: id, Kind: PoolUniform, Pool: id.ScaleSet}
	}
	return Instance{ID: id}
}

func instanceOf(vm azure.VM, clusterTags map[string]string) Instance {
	instance := instanceAt(vm.ID)
	instance.VMID, instance.ComputerName, instance.Zone, instance.Size = vm.VMID, vm.ComputerName, vm.Zone, vm.Size
	instance.deleting, instance.tagged = vm.State.Is(azure.Deleting), carries(vm.Tags, clusterTags)
	switch {
	case instance.Kind == PoolUniform:
	case !vm.FlexibleSet.IsZero():
		instance.Kind, instance.Pool = PoolFlexible, vm.FlexibleSet.Name
	case vm.AvailabilitySet != "":
		instance.Kind, instance.Pool = PoolAvailabilitySet, vm.AvailabilitySet
	default:
		instance.Kind = PoolStandalone
	}
	return instance
}

// is reports whether vm is still the machine that the member was matched to.
// Azure reuses IDs, so a match by name holds only for the VM that was listed.
func (m Member) is(vm azure.VM) bool {
	return m.byProviderID || m.VMID == "" || strings.EqualFold(m.VMID, vm.VMID)
}

func answersTo(vm azure.VM, node string) bool {
	return strings.EqualFold(vm.ComputerName, node) || strings.EqualFold(vm.ID.ShortName(), node)
}

func carries(tagSet, wanted map[string]string) bool {
	for name, text := range wanted {
		if have, ok := tags.Find(tagSet, name); !ok || have != text {
			return false
		}
	}
	return true
}
