package diskmanager

import (
	"context"
	"fmt"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// The orchestrator compares handles as text, and asks for a deletion when one object goes. These checks find the others.

func (m *Manager) checkNoVolumeNames(ctx context.Context, disk azure.Disk) error {
	users := m.config.Users
	if users == nil {
		return nil
	}
	// A chosen name can pass to the next claim, whose disk exists a moment before its PersistentVolume. So the claim is read first.
	request, chosen := tags.Find(disk.Tags, tags.Request)
	namespace, _ := tags.Find(disk.Tags, tags.ClaimNamespace)
	if claim, _ := tags.Find(disk.Tags, tags.ClaimName); chosen && namespace != "" {
		switch waits, err := users.Awaits(ctx, namespace, claim, request); {
		case err != nil:
			return err
		case waits:
			return reason.StillReferenced.Errorf("it was made for PersistentVolumeClaim %s/%s, which is waiting for it; it goes with that claim", namespace, claim)
		}
	}
	volumes, err := users.Volumes(ctx)
	if err != nil {
		return err
	}
	for _, volume := range volumes {
		if volume.Live && isVolume(volume.Handle, disk.ID) {
			return reason.StillReferenced.Errorf("PersistentVolume %q names it too; to keep the disk, set the released PersistentVolume's "+
				"reclaim policy to Retain and delete that one", volume.Name)
		}
	}
	return nil
}

func (m *Manager) checkNoContentNames(ctx context.Context, snapshot azure.ID, group string) error {
	if m.config.Users == nil {
		return nil
	}
	contents, err := m.config.Users.Snapshots(ctx)
	if err != nil {
		return err
	}
	for _, content := range contents {
		leaving := !content.Live || (group != "" && content.GroupSnapshot == group)
		if named, err := m.ParseSnapshotID(content.Handle); !leaving && err == nil && named.Equal(snapshot) {
			return reason.StillReferenced.Errorf("VolumeSnapshotContent %q names it too; to keep the snapshot, set the deleted content's deletionPolicy to Retain", content.Name)
		}
	}
	return nil
}

// checkNoRestoreReads protects an Ultra or Premium v2 disk, which is handed over while Azure still fills it from an incremental snapshot.
func (m *Manager) checkNoRestoreReads(ctx context.Context, id azure.ID) error {
	snapshot, err := m.readSnapshot(ctx, id)
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	if err != nil || !snapshot.Incremental {
		return err
	}
	groups := m.knownGroups(azure.TypeDisk)
	groups.add(id.Group, false)
	if m.config.Users != nil {
		volumes, err := m.config.Users.Volumes(ctx)
		if err != nil {
			return err
		}
		groups.addNamedBy(volumes, azure.TypeDisk)
	}
	unfinished, err := search(ctx, groups, func(ctx context.Context, group azure.Group) ([]azure.Disk, error) {
		return m.unfinishedRestores.Read(ctx, group.Key(), func(ctx context.Context) ([]azure.Disk, error) {
			return collect(m.client.Disks(ctx, group), func(d azure.Disk) bool {
				return d.Source.Type == azure.TypeSnapshot && !d.State.Is(azure.Failed) && (!d.State.Settled() || !filled(d))
			})
		})
	})
	if err != nil {
		return fmt.Errorf("could not tell whether a restore still reads from it: %w", err)
	}
	for _, disk := range unfinished {
		if disk.Source.Equal(id) {
			return reason.CopyRunning.Mark(fault.Precondition.Errorf("Azure is still filling disk %s from it; the deletion goes ahead when that has ended", disk.ID.Name))
		}
	}
	return nil
}
