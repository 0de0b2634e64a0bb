package diskmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// MaxGroupMembers is as many data disks as a VM can have.
const MaxGroupMembers = 64

// Groups is what group snapshots need of the orchestrator and its nodes.
type Groups struct {
	Freezer *freeze.Coordinator
	Journal cluster.Journal
	// Attachments reads afresh. Azure can go on showing a disk as free for a while after a pod has begun to write to it.
	Attachments func(context.Context) ([]cluster.Attachment, error)
	VMOf        func(ctx context.Context, node string, depth azure.Depth) (azure.VM, error)
}

// GroupSpec describes snapshots to cut at one point in their writes.
type GroupSpec struct {
	// SnapshotSpec has the group's name, and what its members share. Its Source is not used.
	SnapshotSpec
	Sources []azure.ID
	// SpanNodes allows members that are attached to more than one node.
	SpanNodes bool
}

// GroupSnapshot is a group whose nodes have confirmed their freeze.
type GroupSnapshot struct {
	ID      string
	Members []Snapshot
}

// Ready reports whether every member is.
func (g GroupSnapshot) Ready() bool {
	return !slices.ContainsFunc(g.Members, func(s Snapshot) bool { return !s.Ready })
}

// CutAt is the time of the first member.
func (g GroupSnapshot) CutAt() time.Time {
	return slices.MinFunc(g.Members, func(a, b Snapshot) int { return a.CutAt.Compare(b.CutAt) }).CutAt
}

// CreateGroupSnapshot returns once the members are cut and known to be consistent. Calling it again reports on their background copies.
// A final error means that the caller has the group's ID, or that there is no group.
func (m *Manager) CreateGroupSnapshot(ctx context.Context, spec GroupSpec) (GroupSnapshot, error) {
	spec.Sources = slices.SortedFunc(slices.Values(spec.Sources), func(a, b azure.ID) int { return strings.Compare(a.Key(), b.Key()) })
	if err := m.checkGroup(spec); err != nil {
		return GroupSnapshot{}, err
	}
	base := groupBase(spec.Name)
	return change(azure.WithPriority(ctx, azure.Background), m, recordKey(base), "creation", spec, func(ctx context.Context) (GroupSnapshot, error) {
		record, err := m.readRecord(ctx, base)
		if err == nil {
			err = m.voidRunning(ctx, record)
		}
		if err != nil {
			return GroupSnapshot{}, fault.Unavailable.Errorf("could not tell whether an earlier attempt made %s: %w", base, err)
		}
		if record.Committed == nil {
			if err := m.attemptGroup(ctx, record, spec); err != nil {
				return GroupSnapshot{}, err
			}
		}
		return m.advanceGroup(ctx, *record.Committed, spec)
	})
}

// takesFreeze is also true of a snapshot that was frozen before its class was changed.
func (m *Manager) takesFreeze(ctx context.Context, spec SnapshotSpec) (bool, error) {
	if spec.Freeze || m.config.Groups == nil {
		return spec.Freeze, nil
	}
	record, err := m.readRecord(ctx, groupBase(spec.Name))
	if err != nil {
		return false, fault.Unavailable.Errorf("could not tell whether an earlier attempt made %s: %w", spec.Name, err)
	}
	return record.Committed != nil && len(record.Committed.Members) == 1, nil
}

func (m *Manager) createFrozen(ctx context.Context, spec SnapshotSpec) (Snapshot, error) {
	group, err := m.CreateGroupSnapshot(ctx, GroupSpec{SnapshotSpec: spec, Sources: []azure.ID{spec.Source}, SpanNodes: true})
	if err != nil {
		return Snapshot{}, err
	}
	return group.Members[0], nil
}

func (m *Manager) checkGroup(spec GroupSpec) error {
	if len(spec.Sources) == 0 || len(spec.Sources) > MaxGroupMembers {
		return fault.Invalid.Errorf("the group has %d volumes; it takes 1 to %d", len(spec.Sources), MaxGroupMembers)
	}
	for i, source := range spec.Sources[1:] {
		if source.Equal(spec.Sources[i]) {
			return fault.Invalid.Errorf("the group has disk %s twice", source.Name)
		}
	}
	if _, err := m.completeSnapshot(&spec.SnapshotSpec); err != nil {
		return err
	}
	if m.config.Groups == nil {
		return reason.FreezingOff.Errorf("a freeze needs group snapshots to be on; set the chart's groupSnapshots.enabled")
	}
	return nil
}

// member returns what the snapshot of the source at index i is made from.
func (m *Manager) member(spec GroupSpec, group groupID, i int) (azure.ID, SnapshotSpec) {
	own := spec.SnapshotSpec
	own.Name, own.Source, own.Tags = group.memberName(i), spec.Sources[i], mergeTags(own.Tags, map[string]string{tags.GroupSnapshot: group.String()})
	// From this, `azdisk undelete` makes a VolumeSnapshot's name.
	if name, named := tags.Find(own.Tags, tags.SnapshotName); named && group.size > 1 {
		own.Tags = mergeTags(own.Tags, map[string]string{tags.SnapshotName: fmt.Sprintf("%.240s-%d", name, i+1)})
	}
	id, _ := m.completeSnapshot(&own) // checkGroup has passed it.
	return id, own
}

// advanceGroup does what follows the commit.
func (m *Manager) advanceGroup(ctx context.Context, committed attemptRecord, spec GroupSpec) (GroupSnapshot, error) {
	group, _ := parseGroupID(committed.ID)
	if !slices.EqualFunc(committed.Members, spec.Sources, func(member memberRecord, source azure.ID) bool { return isVolume(member.Source, source) }) {
		return GroupSnapshot{}, fault.Conflict.Errorf("group snapshot %s already exists, but was taken of other volumes; use another name", group.base)
	}
	made := GroupSnapshot{ID: committed.ID, Members: make([]Snapshot, len(committed.Members))}
	failures := make([]error, len(made.Members))
	err := forEach(len(made.Members), func(i int) error {
		id, own := m.member(spec, group, i)
		if stored := committed.Members[i].id(); !id.Equal(stored) {
			return fault.Conflict.Errorf("group snapshot %s already exists, but in resource group %s", group.base, stored.Group.Name)
		}
		made.Members[i], failures[i] = m.advanceMember(ctx, id, own)
		if failures[i] != nil {
			made.Members[i] = Snapshot{ID: id, SourceVolume: own.Source.String(), SizeBytes: committed.Members[i].SizeBytes, CutAt: committed.Began}
		}
		return nil
	})
	switch failure := cmp.Or(failures...); {
	case err != nil:
		return GroupSnapshot{}, err
	case failure == nil:
		return made, nil
	case isFinal(failure) && !fault.Is(failure, fault.Conflict) && !m.surelyNamed(ctx, committed):
		// A caller that gave up now would have no ID to delete. It hears of the failure when it asks again.
		return made, nil
	default:
		return GroupSnapshot{}, failure
	}
}

func (m *Manager) advanceMember(ctx context.Context, id azure.ID, spec SnapshotSpec) (Snapshot, error) {
	if err := m.confirm(ctx, id, spec.Region != ""); err != nil {
		return Snapshot{}, fmt.Errorf("the group is cut, but snapshot %s is not yet marked as confirmed: %w", id.Name, err)
	}
	snapshot, err := change(ctx, m, id, "creation", spec, func(ctx context.Context) (Snapshot, error) { return m.continueSnapshot(ctx, id, spec) })
	switch {
	case errors.Is(err, errNotCut):
		return snapshot, reason.CopyFailed.Errorf("Azure does not have snapshot %s; if it was deleted, delete the rest and take another", id.Name)
	case err == nil && tags.IsUnconfirmed(snapshot.stored.Tags):
		return snapshot, reason.AzureViewLags.Errorf("Azure does not show snapshot %s as confirmed yet; retry", id.Name)
	}
	return snapshot, err
}

// confirm takes off the tag that hides a member.
func (m *Manager) confirm(ctx context.Context, id azure.ID, mayTravel bool) error {
	it, err := m.readItem(ctx, id)
	if fault.Is(err, fault.NotFound) && mayTravel {
		it, err = m.readItem(ctx, localHalfID(id))
	}
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	if err != nil || !tags.IsUnconfirmed(it.tags) {
		return err
	}
	maps.DeleteFunc(it.tags, func(name, _ string) bool { return strings.EqualFold(name, tags.Unconfirmed) })
	if err := m.retag(ctx, it, it.tags); err != nil {
		return err
	}
	stored, err := m.readSnapshot(ctx, it.id)
	if err == nil {
		_, err = m.awaitSnapshot(ctx, stored, "waiting for Azure to show the tags of "+id.Name, func(s azure.Snapshot) bool { return !tags.IsUnconfirmed(s.Tags) })
	}
	return err
}

// surelyNamed reports whether the orchestrator has an object for one of the members, and so has the group's ID.
func (m *Manager) surelyNamed(ctx context.Context, a attemptRecord) bool {
	references, err := m.referencesTo(ctx, a.Members[0].id())
	return err == nil && len(references) > 0
}

// GroupSnapshot reads a group, given all of its members.
func (m *Manager) GroupSnapshot(ctx context.Context, id string, members []azure.ID) (GroupSnapshot, error) {
	group, parsed := parseGroupID(id)
	if !parsed {
		return GroupSnapshot{}, fault.NotFound.Errorf("there is no group snapshot %.100q", id)
	}
	if err := group.checkMembers(members); err != nil {
		return GroupSnapshot{}, err
	}
	found := GroupSnapshot{ID: id, Members: make([]Snapshot, len(members))}
	err := forEach(len(members), func(i int) (err error) {
		found.Members[i], err = m.Snapshot(azure.WithPriority(ctx, azure.Background), members[i])
		return err
	})
	return found, err
}

// DeleteGroupSnapshot deletes the members as DeleteSnapshot does, but none of them while anything counts on one. An absent group is no error.
func (m *Manager) DeleteGroupSnapshot(ctx context.Context, id string, members []azure.ID) error {
	group, parsed := parseGroupID(id)
	if !parsed {
		return nil
	}
	ctx = azure.WithPriority(ctx, azure.Background)
	err := group.checkMembers(members)
	if err == nil {
		err = forEach(len(members), func(i int) error { return m.checkSnapshotUnused(ctx, members[i], id) })
	}
	if err == nil {
		err = forEach(len(members), func(i int) error { return m.deleteSnapshot(ctx, members[i], id) })
	}
	if err != nil || m.config.Groups == nil {
		return err
	}
	return m.forgetGroup(ctx, group)
}

// forEach makes n calls side by side, waits for all, and returns the first error.
func forEach(n int, call func(i int) error) error {
	var calls errgroup.Group
	for i := range n {
		calls.Go(func() error { return call(i) })
	}
	return calls.Wait()
}
