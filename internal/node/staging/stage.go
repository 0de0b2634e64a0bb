package staging

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/node/tuning"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Stage verifies the volume's disk and, unless the volume is raw, mounts its filesystem at path.
func (s *Stager) Stage(ctx context.Context, volume node.Volume, path string) error {
	return s.run(ctx, "stage", volume.VolumeID, func(op *operation) error {
		a, err := s.begin(op, volume)
		if err != nil {
			return err
		}
		defer a.end()
		if err := a.stage(path); err != nil {
			return err
		}
		return a.finishAccepted()
	})
}

func (a *attempt) stage(path string) error {
	path, existing, err := inspect(path)
	if err != nil {
		return err
	}
	if err := a.compatible(path, existing); err != nil {
		return err
	}
	mountedHere := existing != nil && existing.disk == a.device.Number && a.broken(existing) == nil
	if mountedHere && a.stagedAt(path) {
		if err := a.checkNotSwapped(a.op.ctx, existing, a.record); err != nil {
			return err
		}
	}
	if err := a.verify(path, mountedHere); err != nil {
		return err
	}
	if a.volume.Raw {
		return a.stageRaw(path)
	}
	if existing != nil {
		cause := a.broken(existing)
		if cause == nil && existing.RemountedReadOnly {
			cause = errRemountedReadOnly
		}
		if cause == nil {
			return a.reuseMount(existing)
		}
		if err := a.unmountBroken(existing, cause); err != nil {
			return err
		}
	}
	return a.stageFilesystem(path)
}

// compatible refuses a path that is in use for another volume, or for this one in another way.
func (a *attempt) compatible(path string, existing *mounted) error {
	v := a.volume
	conflict := func(format string, args ...any) error {
		return fault.Conflict.Errorf("%s %s; unstage it first", path, fmt.Sprintf(format, args...))
	}
	switch {
	case existing == nil && a.record.Raw && !v.Raw && a.record.StagingPath == path && a.record.Instance == a.device.Instance:
		return conflict("is staged as a block volume")
	case existing == nil:
		return nil
	case v.Raw || existing.raw || !existing.ofADisk():
		return conflict("has a %s mount", existing.FSType)
	}
	if owner := a.otherOwner(existing, a.record); owner != "" && existing.disk != a.device.Number {
		return conflict("holds the volume %q", owner)
	}
	switch healthy := a.broken(existing) == nil; {
	case !healthy: // It will be replaced.
	case existing.disk != a.device.Number:
		return conflict("holds %s, which is not the disk at LUN %d", existing.disk.Name(), v.LUN)
	case !v.Filesystem.Allows(fsoptions.Type(existing.FSType)):
		return conflict("is mounted as %s, not as %s", existing.FSType, v.Filesystem.Type)
	case existing.ReadOnly != v.ReadOnly:
		return conflict("is mounted %s", accessName(existing.ReadOnly))
	case a.record.StagingPath == path && a.record.SELinuxContext != v.MountOptions.SELinuxContext():
		return conflict("is mounted with another SELinux context")
	}
	return nil
}

func accessName(readOnly bool) string {
	if readOnly {
		return "read-only"
	}
	return "for writing"
}

// reuseMount accepts a healthy mount, which an earlier call or another plugin made.
func (a *attempt) reuseMount(existing *mounted) error {
	if owner := a.otherOwner(existing, a.record); owner != "" {
		return reason.DeviceInUse.Errorf("%s is staged as %q", a.where(), owner)
	}
	if a.lacksContext(existing) {
		return reason.ContextNotApplied.Errorf("%s is mounted without its SELinux context; stop every pod that uses the volume on this node, so that it is staged again", existing.Path)
	}
	a.settleType()
	a.record.SELinuxContext = a.volume.MountOptions.SELinuxContext()
	if err := a.saveStaged(existing.Path); err != nil {
		return err
	}
	return a.finishGrowth(existing.Path)
}

// settleType gives a volume that names no filesystem the one that its disk has.
func (a *attempt) settleType() {
	if fs := &a.volume.Filesystem; fs.AnyType && a.super.Type != "" && !fs.Type.Mounts(a.super.Type) {
		fs.Type = a.super.Type
	}
}

// unmountBroken removes a broken staging mount, to make room for a new one.
func (a *attempt) unmountBroken(existing *mounted, cause error) error {
	if others := existing.others(); existing.disk == a.device.Number && len(others) > 0 {
		return reason.BrokenMount.Errorf("the mount at %s is broken (%v), and cannot be replaced while it is published at %s; stop those pods", existing.Path, cause, strings.Join(others, ", "))
	}
	a.warn(a.volume.VolumeID, reason.Remounted, fmt.Sprintf("replacing the mount at %s, since %v; pods that use it must be restarted", existing.Path, cause))
	return mount.LazyUnmount(existing.Path)
}

func (a *attempt) stageRaw(path string) error {
	if err := a.notMountedByOthers(path); err != nil {
		return err
	}
	if err := a.tune(); err != nil {
		return err
	}
	return a.saveStaged(path)
}

func (a *attempt) stageFilesystem(path string) error {
	a.settleType()
	live, err := a.checkDeviceFree(path)
	if err != nil {
		return err
	}
	if err := a.tune(); err != nil {
		return err
	}
	if !live {
		if err := a.prepare(); err != nil {
			return err
		}
	}
	if err := a.mountable(); err != nil {
		return err
	}
	if err := a.checkJournal(); err != nil {
		return err
	}
	a.record.SELinuxContext, a.record.OptionIDs = a.volume.MountOptions.SELinuxContext(), health.OptionIDs(a.volume.MountOptions)
	a.record.GrowthPending = !a.volume.ReadOnly && !a.super.Fills(a.size)
	// This also clears the format intent, which must be gone before anything can be written to the filesystem.
	if err := a.saveStaged(path); err != nil {
		return err
	}
	if err := a.mount(path, live); err != nil {
		return errors.Join(err, a.forgetStage())
	}
	if err := a.finishGrowth(path); err != nil {
		return errors.Join(err, mount.Unmount(path), a.forgetStage())
	}
	return nil
}

// forgetStage records that a failed stage left nothing in use. Kubelet does not unstage after a final error.
func (a *attempt) forgetStage() error {
	if mounts, err := mountsOf(a.device.Number); err != nil || len(mounts) > 0 || filesystem.Alive(a.device.Number.Name()) {
		return err
	}
	a.record.Unstage()
	return a.config.Records.Save(a.record)
}

// notMountedByOthers refuses a device that is mounted here, unless for this volume's own pods.
func (a *attempt) notMountedByOthers(path string) error {
	mounts, err := mountsOf(a.device.Number)
	if err != nil || len(mounts) == 0 {
		return err
	}
	paths := mounts.Paths()
	staged := a.record.Instance == a.device.Instance && a.record.StagingPath != "" && !a.stagedAsAnother(a.record)
	if !staged || a.record.StagingPath != path && slices.Contains(paths, a.record.StagingPath) {
		return reason.DeviceInUse.Errorf("%s is already mounted at %s", a.where(), strings.Join(paths, ", "))
	}
	return nil
}

// checkDeviceFree refuses a device that something else holds. It reports whether
// the filesystem is still alive from an earlier stage, and so must not be checked.
func (a *attempt) checkDeviceFree(path string) (live bool, err error) {
	if holders := a.device.Holders(); len(holders) > 0 {
		return false, reason.DeviceInUse.Errorf("%s is held by %s; if that is multipathd, blacklist Azure disks in multipath.conf", a.where(), strings.Join(holders, ", "))
	}
	if err := a.notMountedByOthers(path); err != nil {
		return false, err
	}
	if alive(a.device.Number) {
		mount.DropCopies(path)
	}
	if filesystem.Alive(a.device.Number.Name()) {
		if held, err := a.checkHeldFilesystem(); held || err != nil {
			// A read-only volume gets a filesystem of its own, on a view.
			return !a.volume.ReadOnly, err
		}
	}
	switch held, err := a.device.HeldExclusively(); {
	case err != nil:
		return false, a.unreadable(err)
	case held:
		return false, reason.DeviceInUse.Errorf("%s is held exclusively by %s", a.where(), mount.Describe(mount.Users(a.device.Path, "/dev/"+a.device.Number.Name())))
	}
	return false, nil
}

func (a *attempt) mountable() error {
	switch want := a.volume.Filesystem.Type; {
	case a.super.Type == "":
		return reason.WrongFilesystemType.Errorf("%s holds no %s filesystem, and a read-only or directmount volume is never formatted", a.where(), want)
	case !want.Mounts(a.super.Type):
		return reason.WrongFilesystemType.Errorf("%s holds %s, and the volume asks for %s; correct its fsType", a.where(), a.super.Type, want)
	case a.super.Devices > 1:
		return reason.WrongFilesystemType.Errorf("%s is one of %d devices of a btrfs, and a volume is one disk", a.where(), a.super.Devices)
	}
	return nil
}

func (a *attempt) rereadSuperblock() (err error) {
	if a.super, err = filesystem.ReadSuperblock(a.device); err != nil {
		return a.unreadable(err)
	}
	return nil
}

// tune applies the volume's perfProfile. Settings that the user chose must take; computed ones may fail.
func (a *attempt) tune() error {
	profile := a.volume.Tuning
	if a.config.VMLimits == nil || profile.Mode != tuning.Basic && profile.Mode != tuning.Advanced {
		return nil
	}
	size, err := a.device.DiskSize()
	if err != nil {
		return a.unreadable(err)
	}
	if profile.Mode == tuning.Advanced {
		if err := profile.Apply(a.device.SysDir, size, tuning.Limits{}); err != nil {
			return fault.Precondition.Errorf("perfProfile advanced: %w; correct the volume's device-setting/ parameters", err)
		}
	} else if err := profile.Apply(a.device.SysDir, size, a.config.VMLimits(a.op.ctx)); err != nil {
		a.warn(a.volume.VolumeID, reason.TuningFailed, "perfProfile basic: "+err.Error())
	}
	return nil
}
