package diskmanager

import (
	"context"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// A snapshot in another region is made in two halves: local_{name} is cut beside
// the disk and copied to {name}, and is deleted when that copy is complete.
const localPrefix = "local_"

func localHalfID(id azure.ID) azure.ID {
	id.Name = nameFor(localPrefix + id.Name)
	return id
}

// isLocalHalf tells our first step from a snapshot that merely has such a name.
func isLocalHalf(local azure.Snapshot, id azure.ID) bool {
	if target, marked := tags.Find(local.Tags, tags.StepTo); marked {
		return strings.EqualFold(target, id.Name)
	}
	// The upstream driver leaves no mark, but the names that Kubernetes gives it are unique.
	byDriver := tags.HasCreatedBy(local.Tags)
	uid, generated := strings.CutPrefix(id.Name, "snapshot-")
	return byDriver && generated && uuid.Validate(uid) == nil
}

func awaitingCopy(local azure.Snapshot, id azure.ID) Snapshot {
	snapshot := describe(local)
	snapshot.ID, snapshot.Ready = id, false
	return snapshot
}

// copyToRegion starts the copy as soon as the local half has all its data.
func (m *Manager) copyToRegion(ctx context.Context, local azure.Snapshot, id azure.ID, spec SnapshotSpec) (Snapshot, error) {
	if !copied(local) {
		return awaitingCopy(local, id), failureOf(local)
	}
	wanted := azure.Snapshot{ID: id, Source: local.ID, FromOtherRegion: true, Location: spec.Region, Incremental: true, Tags: withOrigin(spec.tagsFor(id), m.snapshotOrigin(ctx, local.Tags), id)}
	var err error
	if wanted.Protection, err = m.inherit(spec.Protection, local.Protection, true); err != nil {
		return Snapshot{}, err
	}
	wanted.Tags[tags.CutTime] = local.Created.UTC().Format(time.RFC3339Nano)
	if _, err := m.cut(ctx, wanted, nil); err != nil {
		return Snapshot{}, err
	}
	// Even a copy that is already complete, or has failed, is left for the next call, so that the caller has the ID.
	return awaitingCopy(local, id), nil
}

func (m *Manager) removeBothHalves(ctx context.Context, id azure.ID) error {
	if err := m.removeSnapshot(ctx, id); err != nil {
		return err
	}
	if err := m.removeLocalHalf(ctx, id, m.removeAtOnce); err != nil {
		return err
	}
	m.unreported.forget(id.Key())
	return nil
}

func (m *Manager) removeLocalHalf(ctx context.Context, id azure.ID, remove stepRemoval) error {
	local, err := m.readSnapshot(ctx, localHalfID(id))
	switch {
	case fault.Is(err, fault.NotFound):
		return nil
	case err != nil:
		return err
	case !isLocalHalf(local, id):
		return nil
	}
	return remove(ctx, local)
}
