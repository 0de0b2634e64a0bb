package vmset

import (
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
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
	Pool         Pool
	VMID         string
	ComputerName string
	Zone         string
	Size         string

	deleting bool
	// tagged is true if the VM itself carries the cluster's tags.
	tagged bool
}

func memberOf(node string, instance Instance) Member {
	return Member{Node: node, Instance: instance, Set: Of(instance.ID)}
}

func instanceAt(id azure.ID) Instance { return Instance{ID: id, Pool: Of(id).Pool(id, nil)} }

func instanceOf(vm azure.VM, clusterTags map[string]string) Instance {
	return Instance{
		ID: vm.ID, Pool: Of(vm.ID).Pool(vm.ID, &vm), VMID: vm.VMID, ComputerName: vm.ComputerName, Zone: vm.Zone, Size: vm.Size,
		deleting: vm.State.Is(azure.Deleting), tagged: carries(vm.Tags, clusterTags),
	}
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
