package diskmanager

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Azure fills a snapshot of an Ultra or Premium v2 disk in the background, and fails it if the disk grows or goes
// meanwhile. Nothing on the disk shows that. So before the cut, the disk is given a tag that names the snapshot: a guard.

const (
	// A guard holds for guardLife even if its snapshot does not exist, since the cut may be on its way.
	// A cut leaves within half of that, or renews the guard first.
	guardLife = 2 * time.Minute
	// guardWait is how long a snapshot waits for another change to its disk.
	guardWait = 30 * time.Second
)

type guard struct {
	snapshot azure.ID
	written  time.Time
}

func (g guard) tag() (name, value string) {
	return withDigest(strings.TrimSuffix(tags.GuardPrefix, "-"), g.snapshot.Key()),
		g.written.UTC().Format(time.RFC3339Nano) + " " + g.snapshot.Group.Name + "/" + g.snapshot.Name
}

// guardsOf returns a disk's guards by the names of their tags. An incremental snapshot is in its disk's subscription.
func guardsOf(disk azure.Disk) map[string]guard {
	guards := map[string]guard{}
	for name, value := range disk.Tags {
		when, where, _ := strings.Cut(value, " ")
		group, snapshot, _ := strings.Cut(where, "/")
		written, err := time.Parse(time.RFC3339Nano, when)
		if err == nil && strings.HasPrefix(strings.ToLower(name), tags.GuardPrefix) && azure.UsableName(group) && azure.UsableName(snapshot) {
			guards[name] = guard{azure.ID{Group: azure.Group{Subscription: disk.ID.Group.Subscription, Name: group}, Type: azure.TypeSnapshot, Name: snapshot}, written}
		}
	}
	return guards
}

// awaitsCut is true of a guard that is younger than life, unless this process knows that its snapshot has come and gone.
func (m *Manager) awaitsCut(g guard, life time.Duration) bool {
	ended, _ := m.ended.get(g.snapshot.Key())
	return time.Since(g.written).Abs() < life && ended.Before(g.written)
}

// guarded returns the guard's snapshot, and whether that still needs the disk.
func (m *Manager) guarded(ctx context.Context, disk azure.ID, g guard) (azure.Snapshot, bool, error) {
	snapshot, err := m.readSnapshot(ctx, g.snapshot)
	if fault.Is(err, fault.NotFound) {
		return azure.Snapshot{ID: g.snapshot}, m.awaitsCut(g, guardLife), nil
	}
	return snapshot, snapshot.Source.Equal(disk) && stillCopying(snapshot), err
}

// cutFrom cuts a snapshot of a disk, under a guard if it needs one.
func (m *Manager) cutFrom(ctx context.Context, disk azure.Disk, wanted azure.Snapshot) (azure.Snapshot, error) {
	place := func(ctx context.Context) error { return m.guardIfNeeded(ctx, disk, wanted) }
	if err := place(ctx); err != nil {
		return wanted, err
	}
	return m.cut(ctx, wanted, place)
}

func (m *Manager) guardIfNeeded(ctx context.Context, disk azure.Disk, wanted azure.Snapshot) error {
	if !SKU(disk.SKU).Provisioned() || !wanted.Incremental || !sameSubscription(disk.ID, wanted.ID) {
		return nil
	}
	op := inflight.Op{Key: disk.ID.Key(), What: "the preparation of snapshot " + wanted.ID.Name, Args: wanted.ID.Key(), Wait: guardWait, TagsOnly: true}
	// An attach may be waiting behind this.
	_, err := inflight.Do(azure.WithPriority(ctx, azure.Normal), m.config.Operations, op, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, m.placeGuard(ctx, disk.ID, wanted.ID)
	})
	return err
}

// placeGuard also drops the guards that have had their day. It returns once no other write to the disk is running.
func (m *Manager) placeGuard(ctx context.Context, id, snapshot azure.ID) error {
	disk, err := m.settledDisk(ctx, id)
	if err != nil {
		return err
	}
	kept := map[string]string{}
	maps.Copy(kept, disk.Tags)
	for name, old := range guardsOf(disk) {
		if old.snapshot.Equal(snapshot) && m.awaitsCut(old, guardLife/2) {
			return nil
		}
		if _, needed, err := m.guarded(ctx, id, old); !needed && err == nil {
			delete(kept, name)
		}
	}
	name, value := guard{snapshot, time.Now()}.tag()
	_, err = m.update(ctx, disk, azure.DiskPatch{Tags: mergeTags(kept, map[string]string{name: value})}, func(d azure.Disk) bool {
		stored, _ := tags.Find(d.Tags, name)
		return stored == value
	})
	switch alwaysSearched := snapshot.Group.Key() == id.Group.Key() || snapshot.Group.Key() == m.config.Home.Key(); {
	case isFinal(err) && alwaysSearched:
		m.log.WarnContext(ctx, "a disk cannot be tagged, so its snapshot is guarded only once Azure lists it", "disk", id.Name, "error", err)
	case err != nil:
		return fmt.Errorf("tagging disk %s, so that it neither grows nor goes while Azure copies it: %w", id.Name, err)
	}
	// Another replica may have read the disk just before the tag, and be growing it now. And the tag's write may have waited for long.
	if disk, err = m.settledDisk(ctx, id); err != nil {
		return err
	}
	if placed, found := guardsOf(disk)[name]; found && !m.awaitsCut(placed, guardLife/2) {
		return reason.DiskChanging.Errorf("Azure took too long to tag disk %s for the snapshot; retry", id.Name)
	}
	return nil
}

// snapshotReading returns a snapshot that Azure is still filling from a disk, or nil.
func (m *Manager) snapshotReading(ctx context.Context, disk azure.Disk) (*azure.Snapshot, error) {
	if !SKU(disk.SKU).Provisioned() {
		return nil, nil
	}
	// Other programs, and earlier releases, leave no guard.
	groups, err := m.snapshotGroupsOf(ctx, disk.ID)
	if err != nil {
		return nil, err
	}
	unfinished, err := search(ctx, groups, func(ctx context.Context, group azure.Group) ([]azure.Snapshot, error) {
		return m.unfinishedSnapshots.Read(ctx, group.Key(), func(ctx context.Context) ([]azure.Snapshot, error) {
			return collect(m.client.Snapshots(ctx, group), stillCopying)
		})
	})
	if err != nil {
		return nil, err
	}
	for _, snapshot := range unfinished {
		if snapshot.Source.Equal(disk.ID) {
			return &snapshot, nil
		}
	}
	// The guards are read last, since the caller's write comes next.
	if disk, err = m.Disk(ctx, disk.ID); err != nil {
		return nil, err
	}
	if !disk.State.Settled() && !disk.State.Is(azure.Deleting) {
		return nil, reason.DiskChanging.Errorf("another write to it is running, perhaps for a snapshot; retry")
	}
	for tag, g := range guardsOf(disk) {
		switch snapshot, needed, err := m.guarded(ctx, disk.ID, g); {
		case isFinal(err):
			return nil, fmt.Errorf("%w; if that snapshot is complete or gone, remove the disk's tag %s", err, tag)
		case needed || err != nil:
			return &snapshot, err
		}
	}
	return nil, nil
}

func (m *Manager) snapshotGroupsOf(ctx context.Context, disk azure.ID) (groupSet, error) {
	groups := m.knownGroups(azure.TypeSnapshot)
	groups.add(disk.Group, true)
	if users := m.config.Users; users != nil {
		contents, contentsErr := users.Snapshots(ctx)
		names, classesErr := users.SnapshotGroups(ctx)
		if err := cmp.Or(contentsErr, classesErr); err != nil {
			return nil, err
		}
		for _, content := range contents {
			if id, err := m.ParseSnapshotID(content.Handle); err == nil {
				groups.add(id.Group, isVolume(content.SourceVolume, disk))
			}
		}
		for _, name := range names {
			if azure.UsableName(name) {
				groups.add(azure.Group{Subscription: disk.Group.Subscription, Name: name}, false)
			}
		}
	}
	maps.DeleteFunc(groups, func(_ string, group searchedGroup) bool {
		return !strings.EqualFold(group.Subscription, disk.Group.Subscription)
	})
	return groups, nil
}

func (m *Manager) checkNoSnapshotReads(ctx context.Context, disk azure.Disk) error {
	snapshot, err := m.snapshotReading(ctx, disk)
	switch {
	case err != nil:
		return fmt.Errorf("could not tell whether a snapshot still reads from it: %w", err)
	case snapshot != nil:
		return reason.CopyRunning.Mark(fault.Precondition.Errorf("Azure is still copying it into snapshot %s%s; wait, or delete the snapshot",
			snapshot.ID.Name, progressOf(*snapshot)))
	}
	return nil
}
