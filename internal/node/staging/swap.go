package staging

import (
	"context"
	"fmt"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// detectSwap finds a disk that took a staged volume's LUN without the kernel noticing, and says why it thinks so.
// If two witnesses agree, it stops the filesystem, every write of which would damage that disk.
func (s *Stager) detectSwap(disk *device.Device, m *mounted, e identity.Evidence, metadata *imds.Instance) (string, error) {
	e.Instance, e.Metadata.Answer, e.Own.Raw = disk.Instance, metadata, m.raw
	if !m.raw {
		super, err := filesystem.ReadSuperblock(disk)
		if err != nil {
			return "", fmt.Errorf("read %s: %w", disk.Path, err)
		}
		e.UUID = super.UUID
	}
	change := identity.JudgeMount(disk.LUN, e, s.metadataMayLag(e.Own.VolumeID, disk.LUN, metadata))
	if change.Detail == "" {
		return "", nil
	}
	if change.Certain && !m.ReadOnly {
		s.stopFilesystem(e.Own.VolumeID, disk, m)
	}
	return "another disk seems to be under the volume's mount: " + change.Detail + "; stop the pods that use it at once", nil
}

// stopFilesystem tries the surest way first. A filesystem that was only shut down may still write its superblock when it
// ends. A remount flushes, and open files can prevent it, but it is all that an older kernel's btrfs offers.
func (s *Stager) stopFilesystem(volumeID string, disk *device.Device, m *mounted) {
	if disk.Eject() != nil && mount.ShutDown(m.Path, m.Superblock) != nil {
		if err := mount.StopWrites(m.Path); err != nil {
			s.config.Log.Error("a filesystem goes on writing to another disk", "volume", volumeID, "error", err)
			return
		}
	}
	s.warn(volumeID, reason.FilesystemStopped, "stopped the filesystem at "+m.Path+", since instance metadata and the device's contents both show another disk under it")
}

// checkNotSwapped keeps a further pod from a mount whose disk has changed.
func (s *Stager) checkNotSwapped(ctx context.Context, m *mounted, record identity.Record) error {
	disk, err := s.config.Finder.OpenNumber(m.disk)
	if err != nil {
		return reason.DeviceUnreadable.Errorf("open the volume's device: %v", err)
	}
	defer disk.Close()
	timeout := glance
	if time.Since(record.StagedAt) < metadataAge {
		timeout = 0 // The stage has just asked.
	}
	metadata := s.metadataSince(ctx, record.StagedAt, timeout)
	change, err := s.detectSwap(disk, m, identity.Evidence{Own: record, Others: s.config.Records.Others(record.VolumeID)}, metadata)
	switch {
	case err != nil:
		return reason.DeviceUnreadable.Errorf("%v", err)
	case change != "":
		return reason.DeviceChanged.Errorf("%s", change)
	}
	return nil
}
