package vmset

import (
	"cmp"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

const (
	// uncachedFromGiB is the size from which Azure offers no host caching.
	uncachedFromGiB = 4096
)

// entryFor describes the attachment that a request asks for.
func entryFor(r *request, vm azure.VM, lun int) azure.DataDisk {
	entry := azure.DataDisk{Volume: r.volume, Name: r.volume.Name(), LUN: lun, Caching: r.caching}
	if r.volume.IsVHD() {
		return entry
	}
	accelerated, _ := tags.Find(r.disk.Tags, tags.WriteAccelerator)
	entry.Volume.Disk = r.disk.ID
	entry.Caching = cachingFor(r.disk.Disk, r.caching)
	entry.WriteAccelerator = strings.EqualFold(accelerated, "true")
	entry.EncryptionSetID = cmp.Or(r.disk.EncryptionSetID, vm.OSDiskEncryptionSetID)
	return entry
}

// cachingFor goes by the disk as it is now: it may have grown or changed SKU since its volume context was written.
func cachingFor(disk azure.Disk, asked azure.Caching) azure.Caching {
	if disk.SizeGiB >= uncachedFromGiB || disk.MaxShares > 1 || isUltra(disk) || strings.EqualFold(disk.SKU, "PremiumV2_LRS") {
		return azure.CachingNone
	}
	tagged, _ := tags.Find(disk.Tags, tags.CachingMode)
	if caching, ok := azure.ParseCaching(tagged); ok {
		return caching
	}
	return asked
}

func isUltra(disk azure.Disk) bool { return strings.EqualFold(disk.SKU, "UltraSSD_LRS") }

// misfit explains why a disk can never be attached to this VM, without spending a write to hear it.
func misfit(disk azure.Disk, vm azure.VM) error {
	diskRegion, vmRegion := azure.NormalLocation(disk.Location), azure.NormalLocation(vm.Location)
	switch {
	case diskRegion != "" && vmRegion != "" && diskRegion != vmRegion:
		return fault.Precondition.Errorf("the disk is in region %s and the VM in %s; restore a snapshot of it in the VM's region", diskRegion, vmRegion)
	case disk.Zone != "" && vm.Zone != "" && disk.Zone != vm.Zone:
		return fault.Precondition.Errorf("the disk is in zone %s and the VM in zone %s; run the pod in zone %s, and check the volume's node affinity",
			disk.Zone, vm.Zone, disk.Zone)
	}
	return nil
}

// unpromising reports whether Azure is likely to refuse the disk. Azure has the
// last word, but such a disk is sent alone, so that it cannot spoil a batch.
func unpromising(disk azure.Disk, vm azure.VM, size azure.Size) bool {
	sku := strings.ToLower(disk.SKU)
	return (isUltra(disk) && !vm.UltraEnabled) ||
		(strings.HasPrefix(sku, "premium") && size.MaxDataDisks > 0 && !size.PremiumIO) ||
		(disk.Zone != "" && vm.Zone == "")
}
