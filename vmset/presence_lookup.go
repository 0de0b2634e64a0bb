package vmset

import (
	"context"
	"fmt"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Attached returns the LUNs of those volumes that are attached to a node now. A
// node whose VM is surely gone has none. A volume that is on its way, or whose
// state cannot be told, makes the whole answer an error.
func (a *Attacher) Attached(ctx context.Context, node string, volumes []azure.Volume) (map[azure.Volume]int, error) {
	vm, err := a.members.VM(ctx, node, azure.WithRuntime)
	if fault.Is(err, fault.NotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the disks of node %q: %w", node, err)
	}
	luns := map[azure.Volume]int{}
	for _, volume := range volumes {
		entry, listed := vm.DataDisk(volume)
		if !listed {
			continue
		}
		state, err := a.presenceNow(ctx, vm, entry)
		switch {
		case err != nil:
			return nil, err
		case state == present:
			luns[volume] = entry.LUN
		case state == presenceUnknown:
			return nil, reason.VMBusy.Errorf("could not tell whether disk %s is attached to node %q: its VM lists the disk, but is in state %s",
				volume.Name(), node, vm.State)
		}
	}
	return luns, nil
}

func (a *Attacher) presenceNow(ctx context.Context, vm azure.VM, entry azure.DataDisk) (presence, error) {
	switch {
	case entry.Leaving || (!vm.State.Settled() && vm.Runtime.Disk(entry.Name) != azure.DiskReady):
		return presenceUnknown, nil
	case vm.State.Is(azure.Succeeded):
		return present, nil
	}
	var facts diskFacts
	var err error
	if !entry.Volume.IsVHD() {
		facts, err = a.readDisk(ctx, entry.Volume)
	}
	return presenceOf(vm, entry, facts, !vm.State.Settled()), err
}

// LUNs holds the LUN of each disk that a VM has and is to keep, by the disk's Key.
type LUNs map[string]int

// LUNsOf leaves out a disk whose detach has begun: its guest can lose it at any moment.
func LUNsOf(vm azure.VM) LUNs {
	luns := make(LUNs, len(vm.DataDisks))
	for _, entry := range vm.DataDisks {
		if !entry.Leaving {
			luns[entry.Volume.Key()] = entry.LUN
		}
	}
	return luns
}

// Disagreement is how a VM differs from an attachment that Kubernetes has on record as finished.
type Disagreement int

// The results of Compare.
const (
	Agreed Disagreement = iota
	NotOnVM
	AtOtherLUN
)

// Compare holds a finished attachment against the VM. The recorded LUN is negative if the record has none.
func (l LUNs) Compare(volume azure.Volume, recorded int) (_ Disagreement, actual int) {
	switch lun, has := l[volume.Key()]; {
	case !has:
		return NotOnVM, 0
	case recorded >= 0 && lun != recorded:
		return AtOtherLUN, lun
	default:
		return Agreed, lun
	}
}
