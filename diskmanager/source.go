package diskmanager

import (
	"cmp"
	"context"
	"fmt"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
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
	// disk is set for a clone, and snapshot for a restore.
	disk     azure.Disk
	snapshot azure.Snapshot
}

func (m *Manager) readSource(ctx context.Context, id azure.ID) (source, error) {
	switch id.Type {
	case azure.TypeDisk:
		disk, err := m.Disk(ctx, id)
		return source{id: id, zone: ZoneOf(disk), bytes: SizeOf(disk), sectorSize: SectorSizeOf(disk), disk: disk}, err
	case azure.TypeSnapshot:
		found, err := m.Snapshot(ctx, id)
		if err == nil && !found.Ready {
			err = reason.CopyRunning.Errorf("snapshot %s is not ready yet%s; the restore goes ahead when it is", id.Name, progressOf(found.stored))
		}
		return source{id: id, zone: Zone{Region: found.stored.Location}, bytes: found.SizeBytes, sectorSize: found.stored.LogicalSectorSize, snapshot: found.stored}, err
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

// needsStep reports whether a clone must go through a snapshot. Azure copies a
// disk directly only within its zone, and Ultra and Premium v2 need an incremental source.
func (s source) needsStep(clone azure.Disk) bool {
	return s.id.Type == azure.TypeDisk && (s.zone.Number != clone.Zone || SKU(s.disk.SKU).Provisioned() || SKU(clone.SKU).Provisioned())
}

// cloneStepID names the snapshot between a disk and its clone, so that any retry finds it.
func cloneStepID(clone azure.ID, spec Spec) azure.ID {
	id := azure.ID{Group: clone.Group, Type: azure.TypeSnapshot, Name: withDigest("clone_"+clone.Name, clone.Key()+spec.Source.Key()+spec.Name)}
	// An incremental snapshot stays in its disk's subscription.
	if (azure.Group{Subscription: spec.Source.Group.Subscription, Name: clone.Group.Name}).Key() != clone.Group.Key() {
		id.Group = spec.Source.Group
	}
	return id
}

func (m *Manager) takeCloneStep(ctx context.Context, clone azure.ID, spec Spec, from source) (azure.ID, error) {
	id := cloneStepID(clone, spec)
	m.inDoubt.put(clone.Key(), struct{}{})
	step, found, err := m.findCut(ctx, id)
	if err == nil && !found {
		wanted := snapshotOf(from.disk, id, !m.client.IsAzureStack())
		wanted.Tags = map[string]string{tags.CreatedBy: tags.Kubernetes, tags.StepTo: clone.Name}
		if wanted.Network, err = m.networkAccess(azure.NetworkAccess{}, closedNetwork); err == nil {
			step, err = m.cut(ctx, wanted)
		}
	}
	if err == nil {
		m.inDoubt.put(id.Key(), struct{}{})
		step, err = m.awaitSnapshot(ctx, step, "waiting for Azure to fill snapshot "+id.Name, func(s azure.Snapshot) bool { return copied(s) || failureOf(s) != nil })
	}
	if err = cmp.Or(err, failureOf(step)); err != nil {
		return id, fmt.Errorf("cloning %s through a snapshot: %w", from.id.Name, err)
	}
	return id, nil
}

// finishClone removes the snapshot that a clone went through. The clone is not
// handed over before that, since no later call would come back for the snapshot.
func (m *Manager) finishClone(ctx context.Context, clone azure.Disk, spec Spec) error {
	var err error
	if clone.Source.Type != azure.TypeSnapshot {
		// An earlier attempt may have been bound for another zone.
		err = m.removeCloneStep(ctx, clone.ID, spec)
	} else if err = m.awaitFilled(ctx, clone.ID); err == nil {
		err = m.removeSnapshot(ctx, cloneStepID(clone.ID, spec))
	}
	if err != nil {
		return fault.Unavailable.Errorf("the clone exists, but is not finished: %w", err)
	}
	return nil
}

func (m *Manager) awaitFilled(ctx context.Context, id azure.ID) error {
	// A finished write leaves out the state of the copy, so it takes a read.
	disk, err := m.Disk(ctx, id)
	if err == nil {
		_, err = m.awaitDisk(ctx, disk, "waiting for Azure to fill disk "+id.Name, func(disk azure.Disk) bool {
			// Its source is deleted next. These SKUs are always filled in the background, so no percentage is no proof.
			return filled(disk) && (disk.CopyPercent != nil || !SKU(disk.SKU).Provisioned())
		})
	}
	return err
}

func filled(disk azure.Disk) bool { return disk.CopyPercent == nil || *disk.CopyPercent >= 100 }

func (m *Manager) removeCloneStep(ctx context.Context, clone azure.ID, spec Spec) error {
	id := cloneStepID(clone, spec)
	_, err := m.client.Snapshot(ctx, id)
	// A direct clone needs no right to read snapshots, and without it none was made.
	_, begun := m.inDoubt.get(id.Key())
	if fault.Is(err, fault.NotFound) || (fault.Is(err, fault.Denied) && !begun) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("looking for temporary snapshot %s: %w", id.Name, err)
	}
	return m.removeSnapshot(ctx, id)
}
