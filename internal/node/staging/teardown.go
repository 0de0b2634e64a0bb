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
		// Teardown goes on with what is remembered of a record that cannot be read.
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
			// No unstage follows if the next pod is already waiting, and the disk may be detached for that pod's sake.
			if lastPod := len(existing.others()) == 1; lastPod && !existing.raw && s.broken(existing) == nil {
				s.flush(volumeID, target)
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
	return reason.DeviceInUse.Errorf("%s is in use by %s", m.Path, mount.Blame(m.Path))
}

// Unstage flushes and unmounts the volume, so that its disk can be detached.
func (s *Stager) Unstage(ctx context.Context, volumeID, path string) error {
	return s.run(ctx, "unstage", volumeID, func(op *operation) error {
		record, _ := s.config.Records.Load(volumeID)
		s.enter(op, "flushing and unmounting %s", path)
		path, existing, err := inspect(path)
		switch {
		case err != nil:
			return err
		case existing != nil && s.belongs(existing, record):
			if err := s.release(existing, &record); err != nil {
				return err
			}
		case lost(record):
			return s.checkUnclaimedDisks(op.ctx, volumeID)
		case record.StagingPath != path && (record.StagingPath != "" || record.Intent == nil):
			return nil
		}
		if err := s.awaitRelease(op, &record); err != nil {
			return err
		}
		record.Unstage()
		return s.config.Records.Save(record)
	})
}

// release unmounts a staging mount, having noted which filesystem must now go away.
func (s *Stager) release(m *mounted, record *identity.Record) error {
	if m.raw {
		return s.unmount(m)
	}
	if others := m.others(); len(others) > 0 {
		return stillPublished(others)
	}
	if !m.ReadOnly {
		s.thaw(record.VolumeID, m.Path)
		s.flush(record.VolumeID, m.Path)
		record.LeftReadOnly = ""
	}
	record.Device, record.Instance, record.StagingPath = m.disk.String(), m.disk.Instance(), m.Path
	record.Raw, record.SELinuxContext = false, m.SELinuxContext()
	record.Release = &identity.Release{Since: time.Now(), Superblock: m.Superblock}
	if err := s.config.Records.Save(*record); err != nil {
		return err
	}
	return s.unmount(m)
}

// thaw ends a freeze that nobody is left to end. A frozen filesystem outlives its last mount.
func (s *Stager) thaw(volumeID, path string) bool {
	thawed := mount.Thaw(path)
	if thawed {
		s.warn(volumeID, reason.FilesystemThawed, "thawed the filesystem, which was left frozen when its last pod stopped; check the backup hook that froze it")
	}
	return thawed
}

// flush only warns: a failed flush cannot be retried, and must not keep the disk on this node for ever.
func (s *Stager) flush(volumeID, path string) {
	if err := mount.Flush(path); err != nil {
		s.warn(volumeID, reason.FlushFailed, fmt.Sprintf("recent writes may be lost: %v", err))
	}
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
	number, present := deviceOf(*record, s.config.Finder)
	switch {
	case record.Raw && present:
		s.releaseRaw(record, number)
		return nil
	case record.Raw:
		return nil
	case !present: // Nothing can write to it any more.
		mount.DropCopies(record.StagingPath)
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
	mount.DropCopies(record.StagingPath)
	s.enter(op, "waiting for the kernel to release %s", number.Name())
	if awaitFilesystemGone(op.ctx, number) {
		return nil
	}
	return s.waitForHolders(op.ctx, record, number)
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
		record.UUID = super.UUID
	}
}

// Holds reports whether a volume may still need an unstage before its disk is detached.
func (s *Stager) Holds(ctx context.Context, volumeID, path string) bool {
	holds, err := sharedRead(ctx, s, "holds "+identity.Key(volumeID)+path, func() (bool, error) {
		record, _ := s.config.Records.Load(volumeID)
		path, err := mount.Resolve(path)
		if err != nil {
			return true, err
		}
		paths := slices.Clone(record.Targets)
		if record.StagingPath == path || !slices.ContainsFunc(s.config.Records.Others(volumeID), func(other identity.Record) bool { return other.StagingPath == path }) {
			paths = append(paths, path)
		}
		if mounted, err := stillMounted(paths); err != nil || len(mounted) > 0 {
			return true, err
		}
		if lost(record) {
			return s.checkUnclaimedDisks(ctx, volumeID) != nil, nil
		}
		number, present := deviceOf(record, s.config.Finder)
		return record.StagingPath != "" && present && alive(number), nil
	})
	return holds || err != nil
}
