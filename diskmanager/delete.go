package diskmanager

import (
	"context"
	"fmt"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Delete removes a disk that nothing else counts on, or puts it in the recycle bin. An absent disk is no error.
func (m *Manager) Delete(ctx context.Context, id azure.ID) error {
	_, err := change(ctx, m, id, "deletion", nil, func(ctx context.Context) (struct{}, error) {
		checked := azure.WithRecheck(ctx, func(ctx context.Context) error {
			_, err := m.prepareDelete(ctx, id)
			return err
		})
		kept, err := m.prepareDelete(ctx, id)
		switch {
		case fault.Is(err, fault.NotFound) || (kept && err == nil):
			return struct{}{}, nil
		case err != nil:
			return struct{}{}, fmt.Errorf("disk %s cannot be deleted yet: %w", id.Name, err)
		}
		return struct{}{}, m.explainDelete(ctx, id, m.client.DeleteDisk(checked, id))
	})
	return err
}

// prepareDelete is nil if the disk may go, or has been kept. Only the disk's own absence is fault.NotFound.
func (m *Manager) prepareDelete(ctx context.Context, id azure.ID) (kept bool, _ error) {
	disk, err := m.Disk(ctx, id)
	if err != nil {
		return false, err
	}
	if err := m.checkNoVolumeNames(ctx, disk); err != nil {
		return false, err
	}
	if m.mayKeep(disk.Tags) {
		if kept, err := m.recycle(ctx, id); kept || err != nil {
			return kept, err
		}
	}
	if err := m.removeStepOf(ctx, disk); err != nil {
		return false, err
	}
	return false, m.checkNoSnapshotReads(ctx, disk)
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
