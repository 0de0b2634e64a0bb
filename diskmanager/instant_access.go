package diskmanager

import (
	"context"
	"errors"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// searchLimit is short, since the search only serves a message.
const searchLimit = 10 * time.Second

// ExplainAttach adds to a refused attach that an instant-access snapshot still depends on the disk, if one does.
// Until its copy is complete, Azure keeps the disk in its fault domain. The wording of that refusal is not known.
func (m *Manager) ExplainAttach(ctx context.Context, id azure.ID, refused error) error {
	if failure, ok := errors.AsType[*azure.Error](refused); !ok || failure.Cause != azure.CauseOther {
		return refused
	}
	ctx, cancel := context.WithTimeout(azure.WithPriority(ctx, azure.Background), searchLimit)
	defer cancel()
	disk, err := m.Disk(ctx, id)
	if err != nil {
		return refused
	}
	snapshot, err := m.snapshotReading(ctx, disk)
	if err != nil || snapshot == nil || snapshot.InstantAccessMinutes == 0 {
		return refused
	}
	return reason.CopyRunning.Errorf("instant-access snapshot %s is still being copied from the disk%s, and until then Azure attaches it only in the fault domain "+
		"where it was; wait, run the pod on its former node, or delete the snapshot: %w", snapshot.ID.Name, progressOf(*snapshot), refused)
}
