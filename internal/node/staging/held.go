package staging

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// A filesystem is held if it lives on with no mount of ours: in another
// namespace, or through an open file. The holder may be one that the plugin cannot see.

// alive reports whether the kernel has a filesystem from a device, or from a view of it.
func alive(number device.Number) bool {
	return slices.ContainsFunc(append(number.Views(), number), func(n device.Number) bool { return filesystem.Alive(n.Name()) })
}

// awaitFilesystemGone gives the kernel a moment to end the filesystem on a device.
func awaitFilesystemGone(ctx context.Context, number device.Number) bool {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	for alive(number) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}

// withHeld calls use with a path into the filesystem that the kernel has on a disk, if it still has one.
func withHeld(disk *device.Device, seLinuxContext string, use func(path string) error) error {
	types := filesystem.AliveAs(disk.Number.Name())
	if types == nil {
		return nil
	}
	handle, err := mount.Reach(disk.Path, types, seLinuxContext)
	if err != nil {
		return err
	}
	defer handle.Close()
	return use(handle.Path)
}

func isShutDown(path string) bool { return errors.Is(mount.Responds(path), syscall.EIO) }

// waitForHolders lets an unstage succeed only once a held filesystem can no longer write. An
// unrelated pod can hold it for as long as it runs, so after a while the filesystem is made read-only.
func (s *Stager) waitForHolders(ctx context.Context, record *identity.Record, number device.Number) error {
	if record.Release == nil {
		record.Release = &identity.Release{Since: time.Now(), Superblock: uint64(number)}
		if err := s.config.Records.Save(*record); err != nil {
			return err
		}
	}
	disk, err := s.config.Finder.OpenNumber(number)
	if err != nil {
		return reason.DeviceUnreadable.Errorf("open the disk of a filesystem that is still alive: %v", err)
	}
	defer disk.Close()
	thawed := false
	// A filesystem that cannot be reached is reported when the wait is over.
	_ = withHeld(disk, record.SELinuxContext, func(path string) error {
		if thawed = s.thaw(record.VolumeID, path); !isShutDown(path) {
			s.flush(record.VolumeID, path)
		}
		return nil
	})
	if thawed && awaitFilesystemGone(ctx, number) {
		return nil
	}
	holders := mount.Describe(mount.MountedElsewhere(record.Release.Superblock))
	if waited := time.Since(record.Release.Since); waited >= 0 && waited < s.config.ReleaseWait {
		return reason.FilesystemStillAlive.Errorf("the filesystem is unmounted here, but %s keeps it alive; waiting up to %s more", holders, (s.config.ReleaseWait - waited).Round(time.Second))
	}
	if err := withHeld(disk, record.SELinuxContext, func(path string) error { return leaveReadOnly(record, disk, path) }); err != nil {
		return reason.FilesystemStillAlive.Errorf("the filesystem is unmounted here, but it lives on and cannot be made read-only: %v; stop what holds it, or restart the node", err)
	}
	s.warn(record.VolumeID, reason.FilesystemLeftAlive, fmt.Sprintf("unstaged although %s keeps the filesystem alive; it is flushed, and can no longer be written to", holders))
	return nil
}

// leaveReadOnly stops a held filesystem from writing, and notes how it leaves the disk.
func leaveReadOnly(record *identity.Record, disk *device.Device, path string) (err error) {
	if isShutDown(path) || mount.IsReadOnly(path) && record.LeftReadOnly != "" {
		return nil
	}
	if err := mount.StopWrites(path); errors.Is(err, syscall.EBUSY) {
		return fmt.Errorf("%s has a file open for writing, or a deleted one open", mount.Describe(mount.Writers(path)))
	} else if err != nil {
		return err
	}
	record.LeftReadOnly, err = filesystem.Fingerprint(disk)
	return err
}

// checkHeldFilesystem refuses a stage that cannot use the filesystem which the
// kernel still has on the device. It reports whether that is still there afterwards.
func (a *attempt) checkHeldFilesystem() (held bool, err error) {
	pods, err := mountsOf(a.device.Number)
	if err != nil {
		return true, err
	}
	err = withHeld(a.device, a.volume.MountOptions.SELinuxContext(), func(path string) error {
		if len(pods) == 0 { // Otherwise the freeze may be that of a backup which is running.
			a.thaw(a.volume.VolumeID, path)
		}
		switch {
		case isShutDown(path):
			return errors.New("the kernel has shut it down")
		case !mount.IsReadOnly(path) && a.volume.ReadOnly:
			return errors.New("it is writable, so the disk cannot be kept unchanged")
		case !mount.IsReadOnly(path):
			return nil
		}
		// What the kernel remembers of the filesystem would destroy what another node has written since.
		now, err := filesystem.Fingerprint(a.device)
		if err != nil || now == a.record.LeftReadOnly {
			return err
		}
		// Even a read-only xfs writes a last record to its log when it ends, over whatever is there by then.
		if len(pods) == 0 && slices.Contains(filesystem.AliveAs(a.device.Number.Name()), string(fsoptions.XFS)) {
			err = mount.ShutDown(path, uint64(a.device.Number))
		}
		return errors.Join(errors.New("the disk may have been written to since"), err)
	})
	switch {
	case awaitFilesystemGone(a.op.ctx, a.device.Number), !filesystem.Alive(a.device.Number.Name()):
		return false, nil
	case err != nil:
		return true, a.refuseHeld(err)
	}
	return true, nil
}

// reviveHeldFilesystem lets a filesystem that an unstage made read-only write again.
func (a *attempt) reviveHeldFilesystem() error {
	err := withHeld(a.device, a.volume.MountOptions.SELinuxContext(), func(path string) error {
		if !mount.IsReadOnly(path) {
			return nil
		}
		return mount.AllowWrites(path)
	})
	if err != nil {
		return a.refuseHeld(err)
	}
	return nil
}

func (a *attempt) refuseHeld(cause error) error {
	return reason.DeviceInUse.Errorf("an earlier mount of %s is kept alive by %s, and cannot be used: %v; stop that holder, or run the pod on another node",
		a.where(), mount.Describe(mount.MountedElsewhere(uint64(a.device.Number))), cause)
}
