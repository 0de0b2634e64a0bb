package diskmanager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// The recycle bin is no place. A disk or snapshot in it stays where it is, with a tag that says whose it is and when it may go.

// A Period is how long something stays in the bin. Zero deletes at once.
type Period time.Duration

const day = 24 * time.Hour

// ErrPeriod completes the sentence "it ...".
var ErrPeriod = errors.New("must be 0, or a time of up to 365d such as 7d, 36h or 90m")

// Set reads a period.
func (p *Period) Set(text string) error {
	period, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		period = time.Duration(days) * day
	}
	if err != nil || period < 0 || period > 365*day {
		return ErrPeriod
	}
	*p = Period(period)
	return nil
}

func (p Period) String() string {
	if time.Duration(p)%day == 0 {
		return strconv.Itoa(int(time.Duration(p)/day)) + "d"
	}
	return time.Duration(p).String()
}

// An item is a disk or a snapshot, as the bin sees it.
type item struct {
	id   azure.ID
	tags map[string]string
	// disk is zero for a snapshot.
	disk azure.Disk
	// whole is false for a snapshot that could not be restored, and for anything that Azure is deleting.
	whole bool
}

func diskItem(disk azure.Disk) item {
	return item{disk.ID, disk.Tags, disk, !disk.State.Is(azure.Deleting)}
}

func snapshotItem(s azure.Snapshot) item {
	return item{id: s.ID, tags: s.Tags, whole: !s.State.Is(azure.Deleting) && restorable(s) && failureOf(s) == nil && !tags.IsUnconfirmed(s.Tags)}
}

// readItem waits out a write that is running, which may be one of tags.
func (m *Manager) readItem(ctx context.Context, id azure.ID) (item, error) {
	if id.Type == azure.TypeDisk {
		disk, err := m.Disk(ctx, id)
		if err == nil && !disk.State.Is(azure.Deleting) {
			disk, err = m.settledDisk(ctx, id)
		}
		return diskItem(disk), err
	}
	snapshot, err := m.readSnapshot(ctx, id)
	if err == nil {
		snapshot, err = m.awaitSnapshot(ctx, snapshot, "waiting for an earlier write to snapshot "+id.Name, func(s azure.Snapshot) bool {
			return s.State.Settled() || s.State.Is(azure.Deleting)
		})
	}
	return snapshotItem(snapshot), err
}

func (m *Manager) retag(ctx context.Context, it item, tagSet map[string]string) error {
	if it.id.Type == azure.TypeSnapshot {
		return m.client.TagSnapshot(ctx, it.id, tagSet)
	}
	mark, _ := tags.Find(tagSet, tags.Deleted)
	_, err := m.update(ctx, it.disk, azure.DiskPatch{Tags: tagSet}, func(d azure.Disk) bool {
		stored, _ := tags.Find(d.Tags, tags.Deleted)
		return stored == mark
	})
	return err
}

func unmarked(tagSet map[string]string) map[string]string {
	kept := mergeTags(tagSet)
	maps.DeleteFunc(kept, func(name, _ string) bool { return strings.EqualFold(name, tags.Deleted) })
	return kept
}

// periodOf is the resource's own, or else the controller's.
func (m *Manager) periodOf(tagSet map[string]string) (Period, error) {
	period := m.config.KeepDeletedFor
	if text, own := tags.Find(tagSet, tags.KeepDeletedFor); own && period.Set(text) != nil {
		return 0, fault.Precondition.Errorf("its tag %s is %.40q; it %w", tags.KeepDeletedFor, text, ErrPeriod)
	}
	return period, nil
}

// mayKeep spares a deletion with no bin the second read.
func (m *Manager) mayKeep(tagSet map[string]string) bool {
	_, marked := tags.MarkOf(tagSet)
	period, err := m.periodOf(tagSet)
	return marked || period > 0 || err != nil
}

// referencesTo returns the orchestrator's objects that name a disk or a snapshot.
func (m *Manager) referencesTo(ctx context.Context, id azure.ID) ([]cluster.Reference, error) {
	list, names := m.config.Users.Volumes, func(handle string) bool { return isVolume(handle, id) }
	if id.Type == azure.TypeSnapshot {
		list, names = m.config.Users.Snapshots, func(handle string) bool {
			named, err := m.ParseSnapshotID(handle)
			return err == nil && named.Equal(id)
		}
	}
	all, err := list(ctx)
	return slices.DeleteFunc(slices.Clone(all), func(r cluster.Reference) bool { return !names(r.Handle) }), err
}

// recycle puts something in the bin, in place of a deletion, if it is to be kept.
func (m *Manager) recycle(ctx context.Context, id azure.ID) (kept bool, _ error) {
	it, err := m.readItem(ctx, id)
	if err != nil || !it.whole {
		return false, err
	}
	period, err := m.periodOf(it.tags)
	if _, marked := tags.MarkOf(it.tags); err != nil || period == 0 {
		return marked, err // Turning the bin off does not empty it.
	}
	if m.config.Registry == nil {
		return false, fault.Precondition.Errorf("it is to be kept for %v, but the recycle bin needs the Kubernetes API", period)
	}
	if len(it.disk.Holders) > 0 {
		return false, reason.DiskInUse.Errorf("it is attached to %s; it can be deleted once it is detached", holdersOf(it.disk))
	}
	references, err := m.referencesTo(ctx, id)
	if err != nil {
		return false, err
	}
	// The volume says what even a disk of upstream's does not.
	var origin tags.Origin
	if len(references) > 0 {
		origin = references[0].Origin
	}
	if origin.Cluster, err = m.config.Registry.ClusterID(ctx); err != nil {
		return false, fmt.Errorf("the recycle bin needs the cluster's identity: %w", err)
	}
	if id.Group.Key() != m.config.Home.Key() {
		if err := m.config.Registry.NoteBinGroup(ctx, id.Group.Subscription+"/"+id.Group.Name); err != nil {
			return false, fmt.Errorf("noting where the recycle bin is used: %w", err)
		}
	}
	// Azure's clock may be ahead, and the last detach must not pass for a later use.
	mark := tags.Mark{Cluster: origin.Cluster, Deleted: slices.MaxFunc([]time.Time{time.Now(), it.disk.OwnerChanged}, time.Time.Compare)}
	mark.Due = mark.Deleted.Add(time.Duration(period))
	// Not sooner: a sweep that begins meanwhile forgets the deadline, and does not see the mark.
	defer m.purgeBy.lower(mark.Due)
	if err := m.retag(ctx, it, mergeTags(withOrigin(it.tags, origin, id), map[string]string{tags.Deleted: mark.String()})); err != nil {
		return false, fmt.Errorf("putting it in the recycle bin: %w", err)
	}
	return true, nil
}

func inBin(id azure.ID) error {
	return fault.Conflict.Errorf("%s is in the recycle bin; bring it back with `azdisk undelete`, or free its name with `azdisk purge`", id)
}

// Reclaim takes a disk or snapshot out of the bin, if it is there, and tags it with its new place.
func (m *Manager) Reclaim(ctx context.Context, id azure.ID, origin tags.Origin) error {
	_, err := change(ctx, m, id, "recovery", origin, func(ctx context.Context) (struct{}, error) {
		it, err := m.readItem(ctx, id)
		if wanted := withOrigin(unmarked(it.tags), origin, id); err == nil && !maps.Equal(wanted, it.tags) {
			err = m.retag(ctx, it, wanted)
		}
		return struct{}{}, err
	})
	return err
}
