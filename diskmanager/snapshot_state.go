package diskmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Snapshot is a snapshot that has been cut.
type Snapshot struct {
	ID azure.ID
	// SourceVolume is the ID of the disk that the data came from.
	SourceVolume string
	SizeBytes    int64
	CutAt        time.Time
	// Ready means that a volume can be restored from it.
	Ready bool

	stored azure.Snapshot
}

func describe(s azure.Snapshot) Snapshot {
	described := Snapshot{ID: s.ID, SizeBytes: max(s.SizeBytes, int64(s.SizeGiB)*gib), CutAt: s.Created, Ready: restorable(s), stored: s}
	// The tag has the volume's own spelling, and outlives the local half of a copy to another region.
	tagged, _ := tags.Find(s.Tags, tags.SourceVolume)
	described.SourceVolume = cmp.Or(tagged, s.SourceText)
	if s.Source.Type == azure.TypeDisk && !isVolume(tagged, s.Source) {
		described.SourceVolume = s.SourceText
	}
	if text, ok := tags.Find(s.Tags, tags.CutTime); ok {
		if cutAt, err := time.Parse(time.RFC3339Nano, text); err == nil {
			described.CutAt = cutAt
		}
	}
	return described
}

func isVolume(handle string, disk azure.ID) bool {
	id, err := azure.ParseID(handle, azure.TypeDisk)
	return err == nil && id.Equal(disk)
}

// copied reports whether the snapshot holds all of its data.
func copied(s azure.Snapshot) bool {
	state := strings.ToLower(s.AccessState)
	switch {
	case !s.State.Is(azure.Succeeded) || s.CopyError != "" || state == "pending" || state == "instantaccess":
		return false
	case s.CopyPercent != nil:
		return *s.CopyPercent >= 100
	}
	// A new copy to another region can read as Available before it has a percentage.
	return !s.FromOtherRegion
}

func restorable(s azure.Snapshot) bool {
	instant := strings.HasSuffix(strings.ToLower(s.AccessState), "instantaccess") || (s.AccessState == "" && s.InstantAccessMinutes > 0)
	return copied(s) || (instant && !s.FromOtherRegion && s.State.Is(azure.Succeeded) && s.CopyError == "")
}

func stillCopying(s azure.Snapshot) bool { return !copied(s) && failureOf(s) == nil }

// wasCut tells a snapshot whose background copy failed from one that never came to be.
func wasCut(s azure.Snapshot) bool {
	return s.State.Is(azure.Succeeded) || s.CopyError != "" || (s.State.Settled() && s.CopyPercent != nil)
}

func failureOf(s azure.Snapshot) error {
	if s.CopyError == "" && (s.State.Is(azure.Succeeded) || !s.State.Settled()) {
		return nil
	}
	return reason.CopyFailed.Errorf("Azure failed to fill snapshot %s (%s); delete it and take another", s.ID.Name, cmp.Or(s.CopyError, "state "+string(s.State)))
}

func progressOf(s azure.Snapshot) string {
	if s.CopyPercent == nil {
		return ""
	}
	return fmt.Sprintf(" (%.0f%% copied)", *s.CopyPercent)
}

func (m *Manager) readSnapshot(ctx context.Context, id azure.ID) (azure.Snapshot, error) {
	snapshot, err := m.client.Snapshot(ctx, id)
	if err != nil {
		return azure.Snapshot{}, fmt.Errorf("reading snapshot %s: %w", id.Name, err)
	}
	snapshot.ID = id
	return snapshot, nil
}

func (m *Manager) awaitSnapshot(ctx context.Context, s azure.Snapshot, phase string, done func(azure.Snapshot) bool) (azure.Snapshot, error) {
	return pollUntil(ctx, s, phase, done, func(ctx context.Context) (azure.Snapshot, error) { return m.readSnapshot(ctx, s.ID) })
}

// findCut returns the snapshot once its cut has ended. What is left of a failed cut holds no data, and is removed.
func (m *Manager) findCut(ctx context.Context, id azure.ID) (snapshot azure.Snapshot, found bool, err error) {
	snapshot, err = m.readSnapshot(ctx, id)
	if fault.Is(err, fault.NotFound) {
		return snapshot, false, nil
	}
	if err != nil {
		return snapshot, false, mayExist(id, err)
	}
	snapshot, err = m.awaitSnapshot(ctx, snapshot, "waiting for Azure to cut snapshot "+id.Name, func(s azure.Snapshot) bool { return s.State.Settled() })
	if err != nil {
		return snapshot, false, err
	}
	if again, err := m.mayCutAgain(ctx, snapshot); err != nil || !again {
		return snapshot, err == nil, err
	}
	if err := m.removeSnapshot(ctx, id); err != nil {
		return snapshot, false, fault.Unavailable.Errorf("an earlier attempt failed; %w", err)
	}
	return azure.Snapshot{}, false, nil
}

// mayCutAgain reports whether a settled snapshot is a failure of ours on whose point in time nobody relies.
func (m *Manager) mayCutAgain(ctx context.Context, s azure.Snapshot) (bool, error) {
	ours := tags.HasCreatedBy(s.Tags)
	_, doubted := m.inDoubt.get(s.ID.Key())
	_, inGroup := tags.Find(s.Tags, tags.GroupSnapshot)
	switch {
	case !ours || s.State.Is(azure.Succeeded) || (inGroup && !s.FromOtherRegion):
		return false, nil
	case doubted:
		return true, nil
	case wasCut(s) || s.Source.Type != azure.TypeDisk:
		return false, nil
	case !s.Incremental:
		return true, nil
	}
	// A failed background copy may look just like a failed cut, and only incremental snapshots of some SKUs have one.
	disk, err := m.Disk(ctx, s.Source)
	if err != nil && !fault.Is(err, fault.NotFound) {
		return false, fault.Unavailable.Errorf("snapshot %s has failed; %w", s.ID.Name, err)
	}
	return err == nil && !SKU(disk.SKU).Provisioned(), nil
}

// snapshotOf is a snapshot in the same place as its disk.
func snapshotOf(disk azure.Disk, id azure.ID, incremental bool) azure.Snapshot {
	return azure.Snapshot{ID: id, Source: disk.ID, Location: disk.Location, EdgeZone: disk.EdgeZone, Incremental: incremental}
}

// cut creates a snapshot that does not exist. A final error means that there is none.
// recheck, if set, runs again before a write that is late.
func (m *Manager) cut(ctx context.Context, wanted azure.Snapshot, recheck func(context.Context) error) (azure.Snapshot, error) {
	id := wanted.ID
	m.inDoubt.put(id.Key(), struct{}{})
	writing := ctx
	if recheck != nil {
		writing = azure.WithRecheck(ctx, recheck)
	}
	writeErr := m.writeSnapshot(writing, wanted)
	if writeErr != nil {
		writeErr = fmt.Errorf("creating snapshot %s: %w", id.Name, writeErr)
		if azure.InDoubt(writeErr) || fault.KindOf(writeErr) == fault.Unknown {
			return wanted, fault.Unavailable.Errorf("%w; a retry finds the snapshot if it was created", writeErr)
		}
		if failure, ok := errors.AsType[*azure.Error](writeErr); !ok || !failure.Accepted {
			m.inDoubt.forget(id.Key())
			m.ended.put(id.Key(), time.Now())
			return wanted, writeErr
		}
	}
	// The finished operation leaves out the state of the copy, so only a read tells if the snapshot is ready.
	var snapshot azure.Snapshot
	var found bool
	look := func(ctx context.Context) (err error) {
		snapshot, found, err = m.findCut(ctx, id)
		return err
	}
	var err error
	if writeErr != nil {
		err = inflight.Undo(ctx, look) // It removes a cut that failed.
	} else {
		err = look(ctx)
	}
	switch {
	case err != nil:
		return wanted, err
	case !found && writeErr == nil:
		return wanted, reason.AzureViewLags.Errorf("Azure reported snapshot %s as created, but does not show it yet; retry", id.Name)
	}
	m.inDoubt.forget(id.Key())
	if !found {
		return wanted, writeErr
	}
	return snapshot, nil
}

// writeSnapshot settles a write in doubt by itself: a backup tool may give up at the first error.
func (m *Manager) writeSnapshot(ctx context.Context, wanted azure.Snapshot) error {
	const attempts, gap = 3, 2 * time.Second
	err := m.client.CreateSnapshot(ctx, wanted)
	for attempt := 1; attempt < attempts && azure.InDoubt(err) && pause.For(ctx, gap) == nil; attempt++ {
		if _, readErr := m.client.Snapshot(ctx, wanted.ID); readErr == nil {
			return nil
		} else if !fault.Is(readErr, fault.NotFound) {
			break
		}
		// The first write may still land, so no refusal of the second ends the doubt.
		if m.client.CreateSnapshot(ctx, wanted) == nil {
			return nil
		}
	}
	return err
}

func (m *Manager) removeSnapshot(ctx context.Context, id azure.ID) error {
	if err := m.client.DeleteSnapshot(ctx, id); err != nil {
		return fmt.Errorf("deleting snapshot %s: %w", id.Name, err)
	}
	m.ended.put(id.Key(), time.Now())
	m.inDoubt.forget(id.Key())
	return nil
}
