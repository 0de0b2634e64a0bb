package diskmanager

import (
	"context"
	"fmt"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Delete removes a disk. An absent disk is no error.
func (m *Manager) Delete(ctx context.Context, id azure.ID) error {
	_, err := change(ctx, m, id, "deletion", nil, func(ctx context.Context) (struct{}, error) {
		if err := m.checkNoSnapshotReads(ctx, id); err != nil {
			return struct{}{}, fmt.Errorf("disk %s cannot be deleted yet: %w", id.Name, err)
		}
		return struct{}{}, m.explainDelete(ctx, id, m.client.DeleteDisk(ctx, id))
	})
	return err
}

// explainDelete reads the disk after a refusal, to name what holds it.
func (m *Manager) explainDelete(ctx context.Context, id azure.ID, err error) error {
	if err == nil {
		return nil
	}
	if kind := fault.KindOf(err); kind == fault.Precondition || kind == fault.Invalid || kind == fault.NotFound {
		disk, readErr := m.Disk(ctx, id)
		switch {
		case fault.Is(readErr, fault.NotFound):
			return nil
		case len(disk.Holders) > 0:
			return reason.DiskInUse.Errorf("disk %s is attached to %s; it can be deleted once it is detached: %w", id.Name, holdersOf(disk), err)
		case kind == fault.NotFound:
			return fault.Unavailable.Errorf("disk %s may still exist: %w", id.Name, err)
		}
	}
	return fmt.Errorf("deleting disk %s: %w", id.Name, err)
}

func holdersOf(disk azure.Disk) string {
	names := make([]string, len(disk.Holders))
	for i, vm := range disk.Holders {
		names[i] = "VM " + vm.ShortName()
	}
	return strings.Join(names, ", ")
}

// checkNoSnapshotReads protects a snapshot of an Ultra or Premium v2 disk, which
// fails if the disk grows or goes before the background copy has ended.
func (m *Manager) checkNoSnapshotReads(ctx context.Context, disk azure.ID) error {
	for _, known := range m.copying.values() {
		if !known.Source.Equal(disk) {
			continue
		}
		snapshot, err := m.readSnapshot(ctx, known.ID)
		switch {
		case fault.Is(err, fault.NotFound):
			m.copying.forget(known.ID.Key())
		case err != nil:
			return err
		case stillCopying(snapshot):
			return reason.CopyRunning.Mark(fault.Precondition.Errorf("Azure is still copying it into snapshot %s%s; wait, or delete the snapshot",
				snapshot.ID.Name, progressOf(snapshot)))
		}
	}
	return nil
}
