package staging

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Unpublish removes the volume's mount at target, and the target itself.
func (s *Stager) Unpublish(ctx context.Context, volumeID, target string) error {
	return s.run(ctx, "unpublish", volumeID, func(op *operation) error {
		// Teardown does without a record that cannot be read, and leaves it as it is.
		record, _ := s.config.Records.Load(volumeID)
		s.enter(op, "unmounting %s", target)
		target, existing, err := inspect(target)
		if err != nil {
			return err
		}
		if existing != nil {
			if !s.belongs(existing, record) {
				return nil
			}
			if err := s.unmount(existing); err != nil {
				return err
			}
		}
		if info, err := os.Lstat(target); err == nil && !info.IsDir() {
			if err := device.ReleaseViews(viewTag(target)); err != nil {
				return err
			}
		}
		if err := removeMountPoint(target); err != nil || !slices.Contains(record.Targets, target) {
			return err
		}
		record.Targets = slices.DeleteFunc(slices.Clone(record.Targets), func(path string) bool { return path == target })
		return s.config.Records.Save(record)
	})
}

// unmount removes a mount. If it is in use, it is unmounted lazily, and only if it is broken.
func (s *Stager) unmount(m *mounted) error {
	err := mount.Unmount(m.Path)
	switch {
	case !errors.Is(err, syscall.EBUSY):
		return err
	case s.broken(m) != nil:
		return mount.LazyUnmount(m.Path)
	}
	return reason.DeviceInUse.Errorf("%s is in use by %s", m.Path, mount.Describe(mount.Users(m.Path)))
}

// Unstage flushes and unmounts the volume, so that its disk can be detached.
func (s *Stager) Unstage(ctx context.Context, volumeID, path string) error {
	return s.run(ctx, "unstage", volumeID, func(op *operation) error {
		record, unreadable := s.config.Records.Load(volumeID)
		s.enter(op, "flushing and unmounting %s", path)
		path, existing, err := inspect(path)
		if err != nil {
			return err
		}
		if existing != nil && s.belongs(existing, record) {
			if err := s.release(existing, &record, unreadable == nil); err != nil {
				return err
			}
		} else if record.StagingPath != path && (record.StagingPath != "" || record.Intent == nil) {
			return nil
		}
		if err := s.awaitRelease(op, &record); err != nil || unreadable != nil {
			return err
		}
		record.Unstage()
		return s.config.Records.Save(record)
	})
}

// release unmounts a staging mount, having noted which filesystem must now go away.
func (s *Stager) release(m *mounted, record *identity.Record, save bool) error {
	if others := m.others(); len(others) > 0 && !m.raw {
		return stillPublished(others)
	}
	if !m.raw && !m.ReadOnly {
		// A failed flush cannot be retried, and must not keep the disk on this node for ever.
		if err := mount.Flush(m.Path); err != nil {
			s.warn(record.VolumeID, reason.FlushFailed, fmt.Sprintf("recent writes may be lost: %v", err))
		}
		record.Device, record.Instance, record.StagingPath = m.disk.String(), m.disk.Instance(), m.Path
		record.Release = &identity.Release{Since: time.Now(), Superblock: m.Superblock}
		if save {
			if err := s.config.Records.Save(*record); err != nil {
				return err
			}
		}
	}
	return s.unmount(m)
}

func stillPublished(paths []string) error {
	return reason.StillPublished.Errorf("the volume is still published at %s; it must be unpublished first", strings.Join(paths, ", "))
}

// awaitRelease makes sure that nothing uses the disk, now that the staging mount is gone.
func (s *Stager) awaitRelease(op *operation, record *identity.Record) error {
	if targets, err := stillMounted(record.Targets); err != nil {
		return err
	} else if len(targets) > 0 {
		return stillPublished(targets)
	}
	number, _ := device.ParseNumber(record.Device)
	if present := record.Instance != "" && number.Instance() == record.Instance && s.gone(number) == nil; !present {
		return nil // Nothing can write to it any more.
	}
	if record.Raw {
		s.releaseRaw(record, number)
		return nil
	}
	// The staging mount may have been removed by someone else, under running pods.
	mounts, err := mountsOf(number)
	switch {
	case err != nil:
		return err
	case s.stagedAsAnother(*record):
		return nil
	case len(mounts) > 0:
		return stillPublished(mounts.Paths())
	}
	s.enter(op, "waiting for the kernel to release %s", number.Name())
	if awaitFilesystemGone(op.ctx, number) {
		return nil
	}
	return s.waitForHolders(record, number)
}

// stagedAsAnother reports whether the record's device has since been staged, and still is, for another volume.
func (s *Stager) stagedAsAnother(record identity.Record) bool {
	return slices.ContainsFunc(s.config.Records.Others(record.VolumeID), func(other identity.Record) bool {
		return other.Instance == record.Instance && other.StagingPath != "" && other.StagedAt.After(record.StagedAt)
	})
}

// releaseRaw writes out what pods left in the device's page cache, and notes the filesystem that they left on it.
func (s *Stager) releaseRaw(record *identity.Record, number device.Number) {
	disk, err := s.config.Finder.OpenNumber(number)
	if err != nil {
		return
	}
	defer disk.Close()
	if err := disk.Sync(); err != nil {
		s.warn(record.VolumeID, reason.FlushFailed, fmt.Sprintf("recent writes may be lost: %v", err))
	}
	// Only our own mkfs writes a marker, so a new one suggests another disk, and must not become this volume's proof.
	if super, err := filesystem.ReadSuperblock(disk); err == nil && super.UUID != record.UUID && !identity.IsMarker(super.UUID) {
		record.UUID, record.Native = super.UUID, false
	}
}

// awaitFilesystemGone gives the kernel a moment to end the filesystem on a device.
func awaitFilesystemGone(ctx context.Context, number device.Number) bool {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	for filesystem.Alive(number.Name()) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}

// waitForHolders deals with a filesystem that lives on in another mount
// namespace. The wait is bounded, since an unrelated pod that mounts the
// kubelet's directory can hold such a copy for as long as it runs.
func (s *Stager) waitForHolders(record *identity.Record, number device.Number) error {
	if record.Release == nil {
		record.Release = &identity.Release{Since: time.Now(), Superblock: uint64(number)}
		if err := s.config.Records.Save(*record); err != nil {
			return err
		}
	}
	holders := mount.MountedElsewhere(record.Release.Superblock)
	if len(holders) > 0 {
		if err := holders[0].Flush(); err != nil {
			s.warn(record.VolumeID, reason.FlushFailed, fmt.Sprintf("writes made through %s may be lost: %v", holders[0], err))
		}
	}
	waited := time.Since(record.Release.Since)
	if waited >= 0 && waited < s.config.ReleaseWait {
		return reason.FilesystemStillAlive.Errorf("the filesystem is flushed and unmounted here, but %s keeps it alive; waiting up to %s more", mount.Describe(holders), (s.config.ReleaseWait - waited).Round(time.Second))
	}
	s.warn(record.VolumeID, reason.FilesystemLeftAlive, fmt.Sprintf("unstaged although %s keeps the filesystem alive; what it writes from now on may be lost", mount.Describe(holders)))
	return nil
}
