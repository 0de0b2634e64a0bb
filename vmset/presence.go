package vmset

import (
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// presence is whether a listed disk has really reached the guest.
type presence int

const (
	presenceUnknown presence = iota
	present
	absent
)

// presenceOf judges a listed disk on a VM whose last write did not succeed, or
// has not ended. There the list is only intent, so the instance view and the disk must
// both vouch for the attachment. Even then a failure that nothing else accounts
// for may be this disk's.
func presenceOf(vm azure.VM, entry azure.DataDisk, disk diskFacts, failureExplained bool) presence {
	status := vm.Runtime.Disk(entry.Name)
	held := entry.Volume.IsVHD() || disk.HeldBy(vm.ID)
	switch {
	case disk.missing || (instanceViewRejects(vm, entry) && disk.read && !held):
		return absent
	case status == azure.DiskReady && held && !entry.Leaving && (failureExplained || otherwiseExplained(vm, entry)):
		return present
	}
	return presenceUnknown
}

// instanceViewRejects reports whether a failed VM's instance view has the disk as pending, failed or omitted. No view is not a no.
func instanceViewRejects(vm azure.VM, entry azure.DataDisk) bool {
	status := vm.Runtime.Disk(entry.Name)
	return vm.State.Is(azure.Failed) && status != azure.DiskReady && status != azure.DiskUnreported
}

// lunPublished is whether a node has been told to use a LUN.
type lunPublished int

const (
	// publishedUnknown is the answer without a cluster.
	publishedUnknown lunPublished = iota
	neverPublished
	// maybePublished is a claim on the LUN, or claims that could not be read.
	maybePublished
)

// neverArrived reports whether a listed disk cannot be in use, and so may be taken off a failed VM.
// The instance view must reject it, a second witness must agree, and no attachment may claim its LUN.
func neverArrived(vm azure.VM, entry azure.DataDisk, disk diskFacts) bool {
	return instanceViewRejects(vm, entry) && disk.published != maybePublished &&
		(disk.published == neverPublished || (disk.read && !disk.HeldBy(vm.ID)))
}

// otherwiseExplained reports whether something besides this disk accounts for the VM's state.
func otherwiseExplained(vm azure.VM, entry azure.DataDisk) bool {
	return len(vm.Runtime.FailedExtensions) > 0 || slices.ContainsFunc(vm.DataDisks, func(other azure.DataDisk) bool {
		return other.LUN != entry.LUN && (other.Leaving || vm.Runtime.Disk(other.Name) != azure.DiskReady)
	})
}

// changingDisks reports whether a running write is known to concern data disks.
func changingDisks(vm azure.VM) bool {
	return slices.ContainsFunc(vm.DataDisks, func(disk azure.DataDisk) bool {
		return disk.Leaving || vm.Runtime.Disk(disk.Name) != azure.DiskReady
	})
}
