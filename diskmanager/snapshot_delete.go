package diskmanager

import (
	"context"
	"fmt"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// DeleteSnapshot removes a snapshot that nothing else counts on, and the local half of an unfinished copy, or puts it in the recycle bin.
// An absent snapshot is no error.
func (m *Manager) DeleteSnapshot(ctx context.Context, id azure.ID) error {
	ctx = azure.WithPriority(ctx, azure.Background)
	if err := m.deleteSnapshot(ctx, id, ""); err != nil {
		return err
	}
	if alone, parsed := groupOfOne(id); parsed && m.config.Groups != nil {
		return m.forgetGroup(ctx, alone)
	}
	return nil
}

// checkSnapshotUnused overlooks the objects that go with the given group snapshot, if any.
func (m *Manager) checkSnapshotUnused(ctx context.Context, id azure.ID, group string) error {
	err := m.checkNoRestoreReads(ctx, id)
	if err == nil {
		err = m.checkNoContentNames(ctx, id, group)
	}
	if err != nil {
		return fmt.Errorf("snapshot %s cannot be deleted yet: %w", id.Name, err)
	}
	return nil
}

func (m *Manager) deleteSnapshot(ctx context.Context, id azure.ID, group string) error {
	check := func(ctx context.Context) error { return m.checkSnapshotUnused(ctx, id, group) }
	_, err := change(ctx, m, id, "deletion", group, func(ctx context.Context) (struct{}, error) {
		checked := azure.WithRecheck(ctx, check)
		if err := check(ctx); err != nil {
			return struct{}{}, err
		}
		stored, err := m.readSnapshot(ctx, id)
		kept := false
		if err == nil && m.mayKeep(stored.Tags) {
			kept, err = m.recycle(ctx, id)
		}
		switch {
		case err != nil && !fault.Is(err, fault.NotFound):
			return struct{}{}, err
		case kept && err == nil:
			// Only a copy that is complete is kept, and no purge would be repeated for the sake of its other half.
			return struct{}{}, m.removeLocalHalf(ctx, id, m.removeAtOnce)
		}
		return struct{}{}, m.removeBothHalves(checked, id)
	})
	return err
}
