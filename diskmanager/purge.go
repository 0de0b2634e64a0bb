package diskmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// A deadline is when the bin next needs a look. The zero value has passed.
type deadline struct {
	mu sync.Mutex
	at time.Time
}

func (d *deadline) lower(to time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if to.Before(d.at) {
		d.at = to
	}
}

// renew reports whether it has passed, and if so sets it a day ahead.
func (d *deadline) renew() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	passed := !time.Now().Before(d.at)
	if passed {
		d.at = time.Now().Add(day)
	}
	return passed
}

// SweepBin purges what this cluster has put in the bin, when its time has come, until ctx ends.
// It looks once a day, and when something that it knows of is due.
func (m *Manager) SweepBin(ctx context.Context) {
	ctx = azure.WithPriority(ctx, azure.Background)
	for m.config.Registry != nil && pause.For(ctx, sweepGap) == nil {
		if !m.purgeBy.renew() {
			continue
		}
		id, err := m.config.Registry.ClusterID(ctx)
		if fault.Is(err, fault.Denied) {
			continue // Under a role that lacks this right, nothing has been put there.
		}
		if err == nil {
			err = m.sweepBin(ctx, id)
		}
		if err != nil && ctx.Err() == nil {
			m.log.WarnContext(ctx, "the recycle bin could not be emptied of all that is due; trying again later", "error", err)
			m.purgeBy.lower(time.Now())
		}
	}
}

// ParseBinGroups reads what a registry has noted.
func ParseBinGroups(noted []string) (groups []azure.Group) {
	for _, text := range noted {
		if subscription, name, _ := strings.Cut(text, "/"); azure.UsableName(subscription) && azure.UsableName(name) {
			groups = append(groups, azure.Group{Subscription: subscription, Name: name})
		}
	}
	return groups
}

func (m *Manager) sweepBin(ctx context.Context, clusterID string) error {
	noted, err := m.config.Registry.BinGroups(ctx)
	if err != nil {
		return err
	}
	groups := groupSet{}
	for _, group := range append(ParseBinGroups(noted), m.config.Home) {
		groups.add(group, false)
	}
	ours := func(tagSet map[string]string) bool {
		mark, marked := tags.MarkOf(tagSet)
		return marked && mark.Cluster == clusterID
	}
	disks, disksErr := search(ctx, groups, func(ctx context.Context, group azure.Group) ([]azure.Disk, error) {
		return collect(m.client.Disks(ctx, group), func(d azure.Disk) bool { return ours(d.Tags) })
	})
	snapshots, snapshotsErr := search(ctx, groups, func(ctx context.Context, group azure.Group) ([]azure.Snapshot, error) {
		return collect(m.client.Snapshots(ctx, group), func(s azure.Snapshot) bool { return ours(s.Tags) })
	})
	var items []item
	for _, disk := range disks {
		items = append(items, diskItem(disk))
	}
	for _, snapshot := range snapshots {
		items = append(items, snapshotItem(snapshot))
	}
	var purges errgroup.Group
	purges.SetLimit(8)
	for _, it := range items {
		if mark, _ := tags.MarkOf(it.tags); time.Now().Before(mark.Due) {
			m.purgeBy.lower(mark.Due)
		} else {
			purges.Go(func() error { return m.purge(ctx, it.id, mark, true) })
		}
	}
	return cmp.Or(purges.Wait(), disksErr, snapshotsErr)
}

// Purge deletes something ahead of its time, if it is still in the bin in which the caller has seen it.
func (m *Manager) Purge(ctx context.Context, id azure.ID, mark tags.Mark) error {
	// A sidecar often repeats a deletion, which renews the mark.
	if it, err := m.readItem(ctx, id); err == nil {
		if now, _ := tags.MarkOf(it.tags); now.Cluster == mark.Cluster {
			mark = now
		}
	}
	return m.purge(ctx, id, mark, false)
}

// errWanted means that someone has taken something in the bin into use again.
var errWanted = reason.StillReferenced.Errorf("it has been attached, or given a volume, since it was deleted")

// purge, when it is routine, takes the mark off what is wanted again.
func (m *Manager) purge(ctx context.Context, id azure.ID, mark tags.Mark, routine bool) error {
	_, err := change(ctx, m, id, "purge", mark, func(ctx context.Context) (struct{}, error) {
		it, err := m.checkPurge(ctx, id, mark)
		recheck := azure.WithRecheck(ctx, func(ctx context.Context) error {
			_, err := m.checkPurge(ctx, id, mark)
			return err
		})
		switch {
		case fault.Is(err, fault.NotFound):
			return struct{}{}, nil
		case errors.Is(err, errWanted) && routine:
			m.log.InfoContext(ctx, "something in the recycle bin is in use again, and is taken out", "id", id)
			return struct{}{}, m.retag(ctx, it, unmarked(it.tags))
		case err != nil:
			return struct{}{}, err
		case id.Type == azure.TypeSnapshot:
			return struct{}{}, m.removeSnapshot(recheck, id)
		}
		return struct{}{}, m.explainDelete(ctx, id, m.client.DeleteDisk(recheck, id))
	})
	if err != nil {
		return fmt.Errorf("purging %s: %w", id.Name, err)
	}
	return nil
}

// checkPurge reads the orchestrator last, since whoever undeletes writes there first.
func (m *Manager) checkPurge(ctx context.Context, id azure.ID, mark tags.Mark) (item, error) {
	it, err := m.readItem(ctx, id)
	if err != nil {
		return it, err
	}
	if now, _ := tags.MarkOf(it.tags); now.String() != mark.String() {
		return it, fault.Conflict.Errorf("it has left the recycle bin, or been put there again")
	}
	if len(it.disk.Holders) > 0 || it.disk.OwnerChanged.After(mark.Deleted) {
		return it, errWanted
	}
	if id.Type == azure.TypeSnapshot {
		err = m.checkNoRestoreReads(ctx, id)
	} else if err = m.removeStepOf(ctx, it.disk); err == nil {
		err = m.checkNoSnapshotReads(ctx, it.disk)
	}
	if err != nil || m.config.Users == nil {
		return it, err
	}
	references, err := m.referencesTo(ctx, id)
	switch {
	case slices.ContainsFunc(references, func(r cluster.Reference) bool { return r.Live }):
		return it, errWanted
	case len(references) > 0:
		return it, fault.Busy.Errorf("%s is about to put it in the recycle bin again", references[0].Name)
	}
	return it, err
}
