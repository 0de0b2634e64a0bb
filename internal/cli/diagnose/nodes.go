package diagnose

import (
	"cmp"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/vmset"
)

// Machine is a node with its VM. A field that is not known is left out.
type Machine struct {
	Node      string         `json:"node"`
	Pool      string         `json:"pool,omitempty"`
	Kind      vmset.PoolKind `json:"kind,omitempty"`
	Instance  string         `json:"instance,omitempty"`
	Zone      string         `json:"zone,omitempty"`
	PrivateIP string         `json:"privateIP,omitempty"`
	// Power is "gone" for a VM that does not exist.
	Power string `json:"power,omitempty"`
	State string `json:"state,omitempty"`
	Size  string `json:"size,omitempty"`
	Used  *int   `json:"slotsUsed,omitempty"`
	Free  *int   `json:"slotsFree,omitempty"`
	// Limit is how many volumes the node tells the scheduler that it takes.
	Limit int    `json:"attachLimit,omitempty"`
	ID    string `json:"id,omitempty"`
	LUNs  []Slot `json:"luns,omitempty"`
}

// Slot is a disk at a LUN, by either side's word.
type Slot struct {
	LUN   int    `json:"lun"`
	Disk  string `json:"disk"`
	Claim string `json:"claim,omitempty"`
	State string `json:"state"`
	ID    string `json:"id,omitempty"`
}

// Machines describes the named nodes, or all that were read.
func Machines(f *facts.Facts, names []string, luns bool) []Machine {
	machines := []Machine{}
	byNode, byDisk := f.AttachmentsByNode(), f.VolumesByDisk()
	for _, node := range f.Nodes.All() {
		if len(names) > 0 && !slices.Contains(names, node.Name) {
			continue
		}
		m := machineOf(f, node)
		if luns {
			m.LUNs = slotsOf(f, node, byNode[node.Name], byDisk)
		}
		machines = append(machines, m)
	}
	return machines
}

func machineOf(f *facts.Facts, node *facts.Node) Machine {
	m := Machine{Node: node.Name, Instance: node.VM.Name, ID: when(!node.VM.IsZero(), node.VM.String())}
	if len(node.PrivateIPs) > 0 {
		m.PrivateIP = node.PrivateIPs[0]
	}
	if registration := f.Registrations.Find(node.Name); registration != nil {
		m.Limit = registration.Limit
	}
	vm, presence := f.VMOf(node)
	pool := vmset.Of(node.VM).Pool(node.VM, vm)
	m.Kind, m.Pool = pool.Kind, pool.Name
	if vm == nil {
		m.Power = when(presence == facts.Absent, "gone")
		return m
	}
	m.Zone, m.Power, m.State, m.Size, m.Used = vm.Zone, powerOf(vm), string(vm.State), vm.Size, new(len(vm.DataDisks))
	if slots := f.SlotsOf(vm); slots > 0 {
		m.Free = new(max(slots-len(vm.DataDisks), 0))
	}
	return m
}

func slotsOf(f *facts.Facts, node *facts.Node, attachments []*facts.Attachment, byDisk map[string][]*facts.Volume) (slots []Slot) {
	add := func(lun int, disk azure.Volume, name, state string) {
		slot := Slot{LUN: lun, Disk: cmp.Or(disk.Name(), name), State: state, ID: when(disk != azure.Volume{}, disk.String())}
		if volumes := byDisk[disk.Key()]; len(volumes) > 0 && volumes[0].ClaimName != "" {
			slot.Claim = facts.Key(volumes[0].ClaimNamespace, volumes[0].ClaimName)
		}
		slots = append(slots, slot)
	}
	vm, presence := f.VMOf(node)
	agreed := map[*facts.Attachment]bool{}
	for _, entry := range cmp.Or(vm, &azure.VM{}).DataDisks {
		a := first(attachments, func(a *facts.Attachment) bool { return f.DiskOf(a).Key() == entry.Volume.Key() })
		state := "only in Azure"
		switch {
		case entry.Leaving || (a != nil && !a.Deleted.IsZero()):
			state, agreed[a] = "detaching", true
		case !f.Attachments.Complete || !f.Volumes.Complete:
			state = "in Azure"
		case a != nil && !a.Attached:
			state = "attaching"
		case a != nil && a.LUN == entry.LUN:
			state, agreed[a] = "attached", true
		case a == nil && len(byDisk[entry.Volume.Key()]) == 0:
			state = "not a volume"
		}
		add(entry.LUN, entry.Volume, entry.Name, state)
	}
	for _, a := range attachments {
		if !agreed[a] && a.LUN != facts.NoLUN {
			add(a.LUN, f.DiskOf(a), a.Volume, when(presence != facts.Unknown, "only ")+"in Kubernetes")
		}
	}
	slices.SortStableFunc(slots, func(a, b Slot) int { return a.LUN - b.LUN })
	return slots
}

// powerOf is empty for a power state that was not read.
func powerOf(vm *azure.VM) string {
	power := vmset.PowerOf(vm)
	return when(power != vmset.Unreported, string(power))
}
