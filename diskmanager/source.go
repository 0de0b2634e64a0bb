package diskmanager

import (
	"cmp"
	"context"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// source is what a new disk needs to know of the disk or snapshot that it copies.
// The zero value is the source of an empty disk.
type source struct {
	id    azure.ID
	zone  Zone
	bytes int64
	// sectorSize is 0 for a snapshot of a disk that had no choice but 512.
	sectorSize int32
	protection azure.Protection
	// disk is set for a clone, and snapshot for a restore.
	disk     azure.Disk
	snapshot azure.Snapshot
}

func (m *Manager) readSource(ctx context.Context, id azure.ID) (source, error) {
	switch id.Type {
	case azure.TypeDisk:
		disk, err := m.Disk(ctx, id)
		return source{id: id, zone: ZoneOf(disk), bytes: SizeOf(disk), sectorSize: SectorSizeOf(disk), protection: disk.Protection, disk: disk}, err
	case azure.TypeSnapshot:
		found, err := m.Snapshot(ctx, id)
		if err == nil && !found.Ready {
			err = reason.CopyRunning.Errorf("snapshot %s is not ready yet%s; the restore goes ahead when it is", id.Name, progressOf(found.stored))
		}
		stored := found.stored
		return source{id: id, zone: Zone{Region: stored.Location}, bytes: found.SizeBytes, sectorSize: stored.LogicalSectorSize, protection: stored.Protection, snapshot: stored}, err
	}
	return source{}, nil
}

// adapt gives a planned disk what its source dictates, or says why it cannot be a copy.
func (s source) adapt(disk *azure.Disk) error {
	if s.id.IsZero() {
		return nil
	}
	sku := SKU(disk.SKU)
	if sku.Provisioned() {
		disk.LogicalSectorSize = cmp.Or(disk.LogicalSectorSize, s.sectorSize, 512)
	}
	switch {
	case s.zone.Region != disk.Location:
		return fault.Invalid.Errorf("the source %s is in region %s, but the volume is wanted in region %s; restore from a snapshot whose class has location %[3]s",
			s.id.Name, s.zone.Region, disk.Location)
	case s.sectorSize != 0 && s.sectorSize != SectorSizeOf(*disk):
		return fault.Invalid.Errorf("the source %s has %d-byte sectors, so its copy must be a %s or %s disk with that LogicalSectorSize",
			s.id.Name, s.sectorSize, PremiumV2LRS, UltraSSDLRS)
	case s.id.Type == azure.TypeSnapshot && !copied(s.snapshot) && (!sku.Provisioned() || int64(disk.SizeGiB) > ceilGiB(s.bytes)):
		return reason.CopyRunning.Errorf("snapshot %s has only instant access so far%s, which allows no larger size and no other kind of disk; the restore goes ahead when the copy is complete",
			s.id.Name, progressOf(s.snapshot))
	}
	return nil
}
