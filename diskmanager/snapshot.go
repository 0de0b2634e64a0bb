package diskmanager

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

// SnapshotSpec describes a snapshot to take. A zero field means the default.
type SnapshotSpec struct {
	// Name identifies the request: a retry has the same one.
	Name   string
	Source azure.ID
	Group  azure.Group
	// Region, if it is not the disk's, has the snapshot copied there.
	Region               string
	Full                 bool
	InstantAccessMinutes int64
	// Freeze has the volume's filesystem frozen for the cut, as in a group.
	Freeze bool
	azure.Protection
	Tags map[string]string
}

// CreateSnapshot returns once the snapshot is cut. Calling it again reports on
// the background copy, and takes a copy to another region a step further.
func (m *Manager) CreateSnapshot(ctx context.Context, spec SnapshotSpec) (Snapshot, error) {
	const waitLimit, waitGap = 10 * time.Minute, 5 * time.Second
	id, err := m.completeSnapshot(&spec)
	if err != nil {
		return Snapshot{}, err
	}
	ctx = azure.WithPriority(ctx, azure.Background)
	for giveUp := time.Now().Add(waitLimit); ; {
		snapshot, err := change(ctx, m, id, "creation", spec, func(ctx context.Context) (Snapshot, error) { return m.advanceOrUndo(ctx, id, spec) })
		if err != nil {
			return snapshot, err
		}
		if snapshot.Ready || !m.config.WaitForSnapshots || time.Now().After(giveUp) {
			m.unreported.forget(id.Key())
			return snapshot, nil
		}
		if err := pause.For(ctx, waitGap); err != nil {
			return Snapshot{}, err
		}
	}
}

func (m *Manager) completeSnapshot(spec *SnapshotSpec) (azure.ID, error) {
	spec.Full = spec.Full || m.client.IsAzureStack()
	id := azure.ID{Type: azure.TypeSnapshot, Name: nameFor(spec.Name), Group: spec.Source.Group}
	if spec.Group.Name != "" {
		id.Group.Name = spec.Group.Name
		// An incremental snapshot has to stay in its disk's subscription.
		if spec.Full {
			id.Group.Subscription = m.config.Home.Subscription
		}
	}
	id.Group.Subscription = cmp.Or(spec.Group.Subscription, id.Group.Subscription)
	if spec.Full && spec.InstantAccessMinutes != 0 {
		return id, fault.Invalid.Errorf("instantAccessDurationMinutes needs an incremental snapshot")
	}
	return id, cmp.Or(m.completeProtection(&spec.Protection, azure.NetworkAccess{}), checkRequestName(spec.Name))
}

// advanceOrUndo leaves nothing behind for a caller that gives up without an ID, and so will never ask for a deletion.
func (m *Manager) advanceOrUndo(ctx context.Context, id azure.ID, spec SnapshotSpec) (Snapshot, error) {
	snapshot, err := m.continueSnapshot(ctx, id, spec)
	if errors.Is(err, errNotCut) {
		snapshot, err = m.beginSnapshot(ctx, id, spec)
	}
	if _, unreported := m.unreported.get(id.Key()); unreported && isFinal(err) && !fault.Is(err, fault.Conflict) {
		if undoErr := m.removeBothHalves(ctx, id); undoErr != nil {
			return Snapshot{}, fault.Unavailable.Errorf("%w; and %w", err, undoErr)
		}
	}
	return snapshot, err
}

var errNotCut = errors.New("the snapshot has not been cut")

// continueSnapshot does what follows the cut.
func (m *Manager) continueSnapshot(ctx context.Context, id azure.ID, spec SnapshotSpec) (Snapshot, error) {
	existing, found, err := m.findCut(ctx, id)
	if err != nil {
		return Snapshot{}, err
	}
	m.noteGroupOf(id)
	if found {
		return m.resumeSnapshot(ctx, existing, spec)
	}
	if spec.Region != "" {
		// The disk may be gone by now, so the local half comes first.
		local, found, err := m.findCut(ctx, localHalfID(id))
		switch {
		case err != nil:
			return Snapshot{}, err
		case found && isLocalHalf(local, id) && local.Source.Equal(spec.Source):
			m.inDoubt.forget(local.ID.Key())
			return m.copyToRegion(ctx, local, id, spec)
		case found:
			return Snapshot{}, fault.Conflict.Errorf("snapshot %s already exists, and is not this snapshot's first step", local.ID)
		}
	}
	return Snapshot{}, errNotCut
}

func (m *Manager) beginSnapshot(ctx context.Context, id azure.ID, spec SnapshotSpec) (Snapshot, error) {
	if frozen, err := m.takesFreeze(ctx, spec); err != nil {
		return Snapshot{}, err
	} else if frozen {
		return m.createFrozen(ctx, spec)
	}
	disk, err := m.Disk(ctx, spec.Source)
	if err != nil {
		return Snapshot{}, err
	}
	wanted, err := m.planCut(ctx, id, spec, disk)
	if err != nil {
		return Snapshot{}, err
	}
	snapshot, err := m.cutFrom(ctx, disk, wanted)
	if !isFinal(err) {
		m.unreported.put(id.Key(), struct{}{})
	}
	switch {
	case err != nil:
		return Snapshot{}, err
	case !wanted.ID.Equal(id):
		return m.copyToRegion(ctx, snapshot, id, spec)
	}
	return describe(snapshot), failureOf(snapshot)
}

// planCut returns the snapshot to cut of a disk: the one that was asked for, or its local half.
func (m *Manager) planCut(ctx context.Context, id azure.ID, spec SnapshotSpec, disk azure.Disk) (azure.Snapshot, error) {
	wanted := snapshotOf(disk, id, !spec.Full)
	wanted.Tags, wanted.InstantAccessMinutes = withOrigin(spec.tagsFor(id), m.snapshotOrigin(ctx, disk.Tags), id), spec.InstantAccessMinutes
	travels := spec.Region != "" && spec.Region != disk.Location
	if travels && spec.Full {
		return wanted, fault.Invalid.Errorf("location is %s and the disk is in %s; only an incremental snapshot can go to another region", spec.Region, disk.Location)
	}
	asked := spec.Protection
	if travels {
		if _, err := m.inherit(asked, disk.Protection, true); err != nil {
			return wanted, err
		}
		// The class's key and private endpoint are those of the other region.
		wanted.ID, wanted.Tags[tags.StepTo], asked.Encryption = localHalfID(id), id.Name, azure.Encryption{}
		if asked.Network.DiskAccessID != "" {
			asked.Network = closedNetwork
		}
	}
	err := m.protectSnapshot(&wanted, asked, disk)
	return wanted, err
}

func (s SnapshotSpec) tagsFor(id azure.ID) map[string]string {
	tagSet := ownershipTags(id, s.Name)
	if source := s.Source.String(); len(source) <= maxTagValueLength {
		tagSet[tags.SourceVolume] = source
	}
	return mergeTags(tagSet, s.Tags)
}

func (m *Manager) resumeSnapshot(ctx context.Context, existing azure.Snapshot, spec SnapshotSpec) (Snapshot, error) {
	snapshot, id := describe(existing), existing.ID
	hasLocalHalf := existing.Source.Equal(localHalfID(id))
	_, namesSource := tags.Find(existing.Tags, tags.SourceVolume)
	switch {
	case !isVolume(snapshot.SourceVolume, spec.Source) && (namesSource || !hasLocalHalf):
		return Snapshot{}, fault.Conflict.Errorf("snapshot %s already exists, but was taken of %s", id.Name, snapshot.SourceVolume)
	case !madeFor(id, existing.Tags, spec.Name):
		return Snapshot{}, fault.Conflict.Errorf("snapshot %s already exists, and was not taken for this request; use another name", id)
	case (spec.Region != "" && spec.Region != existing.Location) || spec.Full == existing.Incremental:
		return Snapshot{}, fault.Conflict.Errorf("snapshot %s already exists, but with location %s and incremental %t", id.Name, existing.Location, existing.Incremental)
	}
	if _, marked := tags.MarkOf(existing.Tags); marked {
		return Snapshot{}, inBin(id)
	}
	m.inDoubt.forget(id.Key())
	if err := failureOf(existing); err != nil {
		return Snapshot{}, err
	}
	if hasLocalHalf && copied(existing) {
		// The caller stops asking once it hears "ready".
		if err := m.removeLocalHalf(ctx, id, m.removeStep); err != nil {
			return Snapshot{}, fault.Unavailable.Errorf("snapshot %s is complete, but its first step is left: %w", id.Name, err)
		}
	}
	return snapshot, nil
}

// Snapshot reads a snapshot. One whose copy failed is an error.
func (m *Manager) Snapshot(ctx context.Context, id azure.ID) (Snapshot, error) {
	stored, err := m.readSnapshot(ctx, id)
	if fault.Is(err, fault.NotFound) || (err == nil && stored.FromOtherRegion && !stored.State.Settled()) {
		// A snapshot that is bound for another region has its ID before it is there.
		local, localErr := m.readSnapshot(ctx, localHalfID(id))
		switch {
		case localErr == nil && isLocalHalf(local, id) && local.State.Settled() && !tags.IsUnconfirmed(local.Tags):
			return awaitingCopy(local, id), failureOf(local)
		case localErr != nil && !fault.Is(localErr, fault.NotFound) && !fault.Is(localErr, fault.Denied):
			return Snapshot{}, localErr
		}
	}
	if err != nil {
		return Snapshot{}, err
	}
	if tags.IsUnconfirmed(stored.Tags) {
		return Snapshot{}, fault.NotFound.Errorf("snapshot %s was cut for a group snapshot that has not been confirmed, and cannot be used", id.Name)
	}
	return describe(stored), failureOf(stored)
}

// Cut reports whether the snapshot's point in time has been fixed.
func (s Snapshot) Cut() bool { return wasCut(s.stored) }

// Complete reports whether the snapshot holds all of its data, which a Ready one with instant access may not.
func (s Snapshot) Complete() bool { return s.Ready && copied(s.stored) }

// Stored is the snapshot as Azure has it. Before a copy to another region has begun, that is its local half.
func (s Snapshot) Stored() azure.Snapshot { return s.stored }

// ParseSnapshotID reads a snapshot's ID, or its bare name in the cluster's group.
func (m *Manager) ParseSnapshotID(text string) (azure.ID, error) {
	if validName.MatchString(text) && len(text) <= maxNameLength {
		return azure.ID{Group: m.config.Home, Type: azure.TypeSnapshot, Name: text}, nil
	}
	return azure.ParseID(text, azure.TypeSnapshot)
}
