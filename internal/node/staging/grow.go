package staging

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// sizeWait is how long a disk gets to show its new size.
	sizeWait = 10 * time.Second
	// partitionTail is the room that a partition table and alignment take at the end of a disk.
	partitionTail = 2 << 20
	// sizeStep is the unit of disks' sizes. A default ext4 stops a fraction of one short of 64 TiB, which is no failure.
	sizeStep = 1 << 30
)

// growBeforeMount grows an ext that the kernel would refuse to grow once it is
// mounted. Growing a mounted one is preferred, since that survives a crash.
func (a *attempt) growBeforeMount() error {
	if !a.growsOnlyUnmounted() || a.declinesChecks() {
		return nil
	}
	if err := a.check(true); err != nil {
		return err
	}
	return a.runJob(a.op, growJob, a.heavy, func(ctx context.Context) error {
		if err := filesystem.GrowExt(ctx, a.device.Path, a.super, a.size); err != nil {
			return fmt.Errorf("grow the filesystem on %s: %w", a.where(), err)
		}
		return a.rereadSuperblock()
	})
}

func (a *attempt) growsOnlyUnmounted() bool {
	online := filesystem.CanGrowMountedExt() && a.super.Type != fsoptions.Ext2 && !a.super.GrowsOnlyUnmounted
	return !online && a.super.Type.IsExt() && !a.volume.ReadOnly && !a.super.Fills(a.size)
}

// declinesChecks rules out the full check that resize2fs demands of an unmounted filesystem.
func (a *attempt) declinesChecks() bool {
	return a.volume.Direct || a.volume.Filesystem.Check == fsoptions.CheckNever
}

// finishGrowth makes a restored or cloned filesystem fill its larger disk.
func (a *attempt) finishGrowth(path string) error {
	if a.record.GrowthPending && a.growsOnlyUnmounted() && a.declinesChecks() {
		a.warn(a.volume.VolumeID, reason.FilesystemAtLimit, "the filesystem does not fill its disk: it can grow only after a full check, which directmount or fsckPolicy rules out")
	} else if a.record.GrowthPending {
		if err := a.grow(a.op, filesystem.Mounted{Type: a.volume.Filesystem.Type, Device: a.device.Path, Path: path}, a.size); err != nil {
			return err
		}
		a.record.GrowthPending = false
		if err := a.config.Records.Save(a.record); err != nil {
			return err
		}
	}
	if a.super.Unreachable(a.size) > 0 {
		a.warn(a.volume.VolumeID, reason.FilesystemAtLimit, atLimit(a.super, a.size))
	}
	return nil
}

func atLimit(super filesystem.Superblock, deviceSize int64) string {
	return fmt.Sprintf("this %s has no numbers for more inodes or blocks, so it cannot use the last %d of its device's %d bytes; for more room, copy the files to a new volume",
		super.Type, super.Unreachable(deviceSize), deviceSize)
}

// grow returns nil only if the filesystem has been measured to fill as much of its device as it can.
func (s *Stager) grow(op *operation, fs filesystem.Mounted, deviceSize int64) error {
	super, err := fs.Measure()
	if err != nil || super.Fills(deviceSize) {
		return err
	}
	if err := s.runJob(op, growJob, nil, func(ctx context.Context) error { return fs.Grow(ctx, super, deviceSize) }); err != nil {
		return fmt.Errorf("grow the filesystem on %s from %d to %d bytes: %w", fs.Device, super.SizeBytes, deviceSize, err)
	}
	if super, err = fs.Measure(); err == nil && !super.Fills(deviceSize) {
		err = fmt.Errorf("the filesystem on %s has %d bytes after growing, and its device has %d", fs.Device, super.SizeBytes, deviceSize)
	}
	return err
}

// Expand makes the volume at path use all of its disk, which must have at least required bytes. It returns the size that it measured.
func (s *Stager) Expand(ctx context.Context, volumeID, path string, required int64) (int64, error) {
	var size int64
	err := s.run(ctx, "expand", volumeID, func(op *operation) error {
		m, err := s.healthyMount(volumeID, path)
		if err != nil {
			return err
		}
		disk, err := s.config.Finder.OpenNumber(m.disk)
		if err != nil {
			return reason.DeviceUnreadable.Errorf("open the disk of %s: %v", path, err)
		}
		defer disk.Close()
		if size, err = s.grownSize(op, disk, required); err != nil {
			return err
		}
		if m.raw {
			return s.growViews(volumeID, m)
		}
		return s.expandFilesystem(op, m, disk, size)
	})
	if err != nil {
		return 0, err
	}
	return size, nil
}

// grownSize waits until the kernel sees the disk's new size, and returns that of the device.
func (s *Stager) grownSize(op *operation, disk *device.Device, required int64) (int64, error) {
	s.enter(op, "waiting for %s to reach %d bytes", disk.Path, required)
	ctx, cancel := context.WithTimeout(op.ctx, min(sizeWait, s.config.DeviceWait))
	defer cancel()
	diskSize, err := s.config.Finder.WaitForSize(ctx, disk.Disk, required)
	if err != nil {
		return 0, err
	}
	if diskSize < required {
		return 0, fault.Unavailable.Errorf("%s has %d bytes and not yet %d; if this lasts, restart the pod so that the disk is attached again", disk.Path, diskSize, required)
	}
	size, err := disk.Number.Size()
	if err == nil && disk.Number.Start()+size+partitionTail < required {
		err = reason.PartitionTooSmall.Errorf("the disk has grown to %d bytes, and its partition %s has %d; the driver does not change partition tables, so grow the partition by hand", diskSize, disk.Path, size)
	}
	return size, err
}

// growViews passes a new size on to a raw volume's read-only targets.
func (s *Stager) growViews(volumeID string, m *mounted) error {
	record, err := s.load(volumeID)
	if err != nil {
		return err
	}
	for _, target := range append(record.Targets, m.Path) {
		if source, err := device.NumberAt(target); err == nil {
			if err := source.GrowView(); err != nil {
				return fmt.Errorf("grow the read-only device at %s: %w", target, err)
			}
		}
	}
	return nil
}

func (s *Stager) expandFilesystem(op *operation, m *mounted, disk *device.Device, size int64) error {
	fs := filesystem.Mounted{Type: fsoptions.Type(m.FSType), Device: disk.Path, Path: m.Path}
	if !fs.Type.Supported() {
		return fault.Invalid.Errorf("the driver cannot grow the %s at %s", fs.Type, m.Path)
	}
	// The path may be a pod's read-only view of a writable staging mount.
	mounts := append(mount.Table{m.Entry}, m.siblings...)
	if i := slices.IndexFunc(mounts, func(e mount.Entry) bool { return !e.ReadOnly && !e.RemountedReadOnly }); i >= 0 {
		fs.Path = mounts[i].Path
		if err := s.grow(op, fs, size); err != nil {
			return err
		}
	}
	switch super, err := fs.Measure(); {
	case err != nil:
		return err
	case !super.Fills(size):
		return fault.Precondition.Errorf("the filesystem at %s is read-only; it will grow when it is next staged for writing", m.Path)
	// After this kind of error, kubelet stops asking and still starts the pod.
	case super.Unreachable(size) >= sizeStep:
		return reason.FilesystemAtLimit.Errorf("%s", atLimit(super, size))
	}
	return nil
}
