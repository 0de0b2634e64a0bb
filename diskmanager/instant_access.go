package diskmanager

import (
	"context"
	"errors"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// A search for a snapshot that this process does not remember lists the disk's group, so it is short and rare.
	searchLimit = 10 * time.Second
	searchGap   = 5 * time.Minute
)

// ExplainAttach adds to a refused attach that an instant-access snapshot still depends on the disk, if one does.
// Until its copy is complete, Azure keeps the disk in its fault domain. The wording of that refusal is not known.
func (m *Manager) ExplainAttach(ctx context.Context, id azure.ID, refused error) error {
	if failure, ok := errors.AsType[*azure.Error](refused); !ok || failure.Cause != azure.CauseOther {
		return refused
	}
	ctx, cancel := context.WithTimeout(azure.WithPriority(ctx, azure.Background), searchLimit)
	defer cancel()
	snapshot, found := m.instantSnapshotOf(ctx, id)
	if !found && m.searchSnapshots(ctx, id) {
		snapshot, found = m.instantSnapshotOf(ctx, id)
	}
	if !found {
		return refused
	}
	return reason.CopyRunning.Errorf("instant-access snapshot %s is still being copied from the disk%s, and until then Azure attaches it only in the fault domain "+
		"where it was; wait, run the pod on its former node, or delete the snapshot: %w", snapshot.ID.Name, progressOf(snapshot), refused)
}

func (m *Manager) instantSnapshotOf(ctx context.Context, disk azure.ID) (azure.Snapshot, bool) {
	for _, known := range m.copying.values() {
		if known.Source.Equal(disk) && known.InstantAccessMinutes > 0 {
			if snapshot, err := m.readSnapshot(ctx, known.ID); err == nil && stillCopying(snapshot) {
				return snapshot, true
			}
		}
	}
	return azure.Snapshot{}, false
}

// searchSnapshots learns which snapshots in a disk's group are still copying, and reports whether it looked.
// It only serves a message, so an error just ends it.
func (m *Manager) searchSnapshots(ctx context.Context, id azure.ID) bool {
	if at, _ := m.searched.get(id.Group.Key()); time.Since(at) < searchGap {
		return false
	}
	if disk, err := m.Disk(ctx, id); err != nil || !SKU(disk.SKU).Provisioned() {
		return false
	}
	m.searched.put(id.Group.Key(), time.Now())
	for snapshot, err := range m.client.Snapshots(ctx, id.Group) {
		if err == nil && snapshot.Source.Type == azure.TypeDisk && stillCopying(snapshot) {
			m.copying.put(snapshot.ID.Key(), snapshot)
		}
	}
	return true
}
