// Package diskmanager creates, copies, changes and deletes managed disks
// and their snapshots.
//
// Every change runs in an inflight.Set under the resource's key. So changes to
// one disk never overlap, and a retry joins one that is still running.
// Azure is the only record: after a restart, a retry finds what was begun. A group snapshot,
// whose names are new at each attempt, also has a record in the orchestrator.
package diskmanager

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Options are the operator's choices. The zero value is the default.
type Options struct {
	// OfflineExpansionOnly refuses to grow an attached disk.
	OfflineExpansionOnly bool
	// WaitForSnapshots makes CreateSnapshot wait for the background copy too.
	WaitForSnapshots bool
	// QuietConversions turns off the events and the label that follow a SKU conversion.
	QuietConversions bool
	// KeepDeletedFor is the recycle bin's period for whatever has none of its own.
	KeepDeletedFor Period
}

// Config is what a Manager is made from.
type Config struct {
	Options
	Client *azure.Client
	// Operations must be the set that attach and detach also use.
	Operations *inflight.Set
	Nodes      Nodes
	// Home, Location and EdgeZone are where disks go unless a request says otherwise.
	Home     azure.Group
	Location string
	EdgeZone azure.ExtendedLocation

	// The rest may be nil.
	Users    cluster.Users
	Registry cluster.Registry
	Groups   *Groups
	Labels   Labels
	Recorder cluster.Recorder
	Logger   *slog.Logger
}

// Manager is safe for concurrent use.
type Manager struct {
	config      Config
	client      *azure.Client
	log         *slog.Logger
	conversions *conversions

	// inDoubt holds the resources whose creation may have left something behind.
	inDoubt memory[struct{}]
	// unreported holds the resources that this process began to create, and whose ID no caller has been given.
	unreported memory[struct{}]
	// ended holds when a snapshot was deleted, or its cut refused.
	ended memory[time.Time]
	// lastTags holds the tags that this process last sent to a disk.
	lastTags memory[sentTags]
	// spentSteps holds the steps that could not be deleted.
	spentSteps memory[azure.Snapshot]
	// groups holds the resource groups that this process has created something in, as IDs with no name.
	groups memory[azure.ID]

	// setbacks holds, by disk, the freezes that have failed in a row.
	setbacks memory[setback]

	// These are when the recycle bin, and the records of group snapshots, next need a look.
	purgeBy, tidyBy deadline

	// These are lists of a group, by its key.
	unfinishedSnapshots inflight.Fresh[[]azure.Snapshot]
	unfinishedRestores  inflight.Fresh[[]azure.Disk]
}

// New makes no request. Close the manager to stop its background work.
func New(config Config) *Manager {
	m := &Manager{config: config, client: config.Client, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler))}
	m.conversions = newConversions(m)
	m.conversions.resume()
	return m
}

// Close stops following conversions.
func (m *Manager) Close() { m.conversions.close() }

// Location is the cluster's region.
func (m *Manager) Location() string { return m.config.Location }

// Disk reads a disk as it is now.
func (m *Manager) Disk(ctx context.Context, id azure.ID) (azure.Disk, error) {
	disk, err := m.client.Disk(ctx, id)
	if err != nil {
		return azure.Disk{}, fmt.Errorf("reading disk %s: %w", id.Name, err)
	}
	// Azure varies the letter case of IDs, and orchestrators compare them byte for byte.
	disk.ID = id
	return disk, nil
}

// changeTimeout bounds how long one change can keep others from its resource.
const changeTimeout = 15 * time.Minute

// change runs work as the only change to id. A call with the same what and args joins it.
func change[T any](ctx context.Context, m *Manager, id azure.ID, what string, args any, work func(context.Context) (T, error)) (T, error) {
	encoded, err := json.Marshal(args)
	if err != nil {
		var zero T
		return zero, err
	}
	op := inflight.Op{Key: id.Key(), What: what + " of " + id.Name, Args: string(encoded)}
	return inflight.Do(ctx, m.config.Operations, op, func(ctx context.Context) (T, error) {
		ctx, cancel := context.WithTimeout(ctx, changeTimeout)
		defer cancel()
		return work(ctx)
	})
}

// pollUntil reads a resource again, less and less often, until it is done.
func pollUntil[T any](ctx context.Context, current T, phase string, done func(T) bool, read func(context.Context) (T, error)) (T, error) {
	const firstGap, longestGap = time.Second, 15 * time.Second
	for gap := firstGap; !done(current); gap = min(gap*3/2, longestGap) {
		inflight.SetPhase(ctx, reason.DiskChanging, phase)
		if pause.For(ctx, gap) != nil {
			return current, reason.DiskChanging.Errorf("still %s; retry", phase)
		}
		var err error
		if current, err = read(ctx); err != nil {
			return current, fault.Unavailable.Errorf("%s: %w", phase, err)
		}
	}
	return current, nil
}

// settledDisk reads a disk once no write to it is running, such as one from before a restart.
// A write replaces all tags, so it also waits out a read that is too old to show the last ones.
func (m *Manager) settledDisk(ctx context.Context, id azure.ID) (azure.Disk, error) {
	disk, err := m.Disk(ctx, id)
	if err != nil {
		return disk, err
	}
	return m.awaitDisk(ctx, disk, "waiting for an earlier write to disk "+id.Name, func(d azure.Disk) bool {
		last, _ := m.lastTags.get(id.Key())
		return d.State.Settled() && (time.Since(last.at) > readLag || maps.Equal(d.Tags, last.tags))
	})
}

// readLag is how long a read that lacks this process's last write is taken to trail it.
const readLag = 30 * time.Second

type sentTags struct {
	tags map[string]string
	at   time.Time
}

func (m *Manager) awaitDisk(ctx context.Context, disk azure.Disk, phase string, done func(azure.Disk) bool) (azure.Disk, error) {
	return pollUntil(ctx, disk, phase, done, func(ctx context.Context) (azure.Disk, error) { return m.Disk(ctx, disk.ID) })
}

// isFinal reports whether an error tells the caller that nothing was created, so that it may give up.
func isFinal(err error) bool {
	kind := fault.KindOf(err)
	return err != nil && kind != fault.Unknown && kind != fault.Unavailable && kind != fault.Busy
}

// mayExist keeps a failed look-up from ending a creation. Any process may have made an earlier attempt.
func mayExist(id azure.ID, err error) error {
	return fault.Unavailable.Errorf("an earlier attempt may have created %s; %w", id.Name, err)
}
