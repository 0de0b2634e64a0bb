package diskmanager

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Snapshots lists the snapshots that have been cut, in the cluster's group and
// the groups that this process has taken one into. If source is set, it lists only that
// disk's, and looks in its group too.
func (m *Manager) Snapshots(ctx context.Context, source azure.ID) ([]Snapshot, error) {
	ctx = azure.WithPriority(ctx, azure.Background)
	groups := m.knownGroups(azure.TypeSnapshot)
	if !source.IsZero() {
		groups.add(source.Group, true)
	}
	found := map[string]Snapshot{}
	for _, group := range groups {
		for stored, err := range m.client.Snapshots(ctx, group.Group) {
			if fault.Is(err, fault.NotFound) {
				break
			}
			if err != nil {
				return nil, fmt.Errorf("listing the snapshots of group %s: %w", group.Name, err)
			}
			stored.ID.Group = group.Group
			snapshot, firstStep := asListed(stored)
			_, seen := found[snapshot.ID.Key()]
			if wasCut(stored) && !tags.IsUnconfirmed(stored.Tags) && (!firstStep || !seen) && (source.IsZero() || snapshot.IsOf(source)) {
				found[snapshot.ID.Key()] = snapshot
			}
		}
	}
	return slices.Collect(maps.Values(found)), nil
}

// asListed shows the local half of a copy to another region under the ID that its owner has.
func asListed(stored azure.Snapshot) (snapshot Snapshot, firstStep bool) {
	target := stored.ID
	target.Name, _ = tags.Find(stored.Tags, tags.StepTo)
	if target.Name == "" {
		target.Name = strings.TrimPrefix(stored.ID.Name, localPrefix)
	}
	if localHalfID(target).Equal(stored.ID) && isLocalHalf(stored, target) {
		return awaitingCopy(stored, target), true
	}
	return describe(stored), false
}

// IsOf reports whether the snapshot was taken of this disk.
func (s Snapshot) IsOf(disk azure.ID) bool { return isVolume(s.SourceVolume, disk) }
