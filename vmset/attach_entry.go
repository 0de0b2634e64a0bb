package vmset

import (
	"cmp"
	"strings"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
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
	entry.EncryptionSetID = cmp.Or(r.disk.Encryption.SetID, vm.OSDiskEncryptionSetID)
	return entry
}

// cachingFor goes by the disk as it is now: it may have grown or changed SKU since its volume context was written.
func cachingFor(disk azure.Disk, asked azure.Caching) azure.Caching {
	if disk.SizeGiB >= diskmanager.UncachedFromGiB || disk.MaxShares > 1 || diskmanager.SKU(disk.SKU).Provisioned() {
		return azure.CachingNone
	}
	tagged, _ := tags.Find(disk.Tags, tags.CachingMode)
	if caching, ok := azure.ParseCaching(tagged); ok {
		return caching
	}
	return asked
}
