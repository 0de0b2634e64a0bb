package staging

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Publish shows a staged volume at a target path.
func (s *Stager) Publish(ctx context.Context, volume node.Volume, p node.Publication) error {
	p.ReadOnly = p.ReadOnly || volume.ReadOnly
	return s.run(ctx, "publish", volume.VolumeID, func(op *operation) error {
		if volume.Raw {
			return s.publishRaw(op, volume, p)
		}
		return s.publishFilesystem(op, volume, p)
	})
}

func (s *Stager) publishFilesystem(op *operation, volume node.Volume, p node.Publication) error {
	staged, err := s.stagedMount(op, volume, p.StagingPath)
	if err != nil {
		return err
	}
	target, existing, err := inspect(p.Target)
	if err != nil {
		return err
	}
	if existing != nil && !existing.raw && existing.Superblock == staged.Superblock {
		if !volume.Filesystem.Allows(fsoptions.Type(staged.FSType)) {
			return fault.Conflict.Errorf("%s is already published as %s", target, staged.FSType)
		}
		return sameAccess(existing, p)
	}
	switch others := staged.others(); {
	case !volume.Filesystem.Allows(fsoptions.Type(staged.FSType)):
		return fault.Precondition.Errorf("the volume is staged as %s, not as %s", staged.FSType, volume.Filesystem.Type)
	case staged.ReadOnly && !p.ReadOnly:
		return fault.Precondition.Errorf("the volume is staged read-only, and cannot be published for writing")
	case p.Exclusive && len(others) > 0:
		return notExclusive(others)
	}
	if err := s.clearTarget(existing); err != nil {
		return err
	}
	if err := os.MkdirAll(target, 0o750); err != nil {
		return err
	}
	return bind(staged.Path, target, volume.MountOptions, p.ReadOnly, staged.disk)
}

// stagedMount returns the staging mount, if it is a healthy one of this volume.
func (s *Stager) stagedMount(op *operation, volume node.Volume, path string) (*mounted, error) {
	path, staged, err := inspect(path)
	if err != nil {
		return nil, err
	}
	if staged == nil || staged.raw || !staged.ofADisk() {
		return nil, reason.NotStaged.Errorf("the volume is not mounted at %s, and the pod would get a directory of the node; it must be staged again", path)
	}
	record, err := s.load(volume.VolumeID)
	if err != nil {
		return nil, err
	}
	if owner := s.otherOwner(staged, record); owner != "" {
		return nil, reason.NotStaged.Errorf("%s holds the volume %q", path, owner)
	}
	if err := s.broken(staged); err != nil {
		return nil, brokenMount(path, err)
	}
	if staged.RemountedReadOnly {
		return nil, brokenMount(path, errRemountedReadOnly)
	}
	if record.StagingPath == path && record.Instance == staged.disk.Instance() {
		return staged, s.checkNotSwapped(op.ctx, staged, record)
	}
	return staged, s.adopt(op, volume, staged)
}

func brokenMount(path string, cause error) error {
	return reason.BrokenMount.Errorf("the mount at %s is broken: %v; stop every pod that uses the volume on this node, so that it is staged again", path, cause)
}

// adopt verifies a staging mount of which there is no record, such as one that another plugin left.
func (s *Stager) adopt(op *operation, volume node.Volume, staged *mounted) error {
	if volume.LUN == node.NoLUN {
		return errNoLUN
	}
	a, err := s.begin(op, volume)
	if err != nil {
		return err
	}
	defer a.end()
	if staged.disk != a.device.Number {
		return reason.NotStaged.Errorf("%s holds %s, not %s", staged.Path, staged.disk.Name(), a.where())
	}
	if err := a.verify(staged.Path, true); err != nil {
		return err
	}
	if err := a.reuseMount(staged); err != nil {
		return err
	}
	return a.finishAccepted()
}

var errNoLUN = fault.Invalid.Errorf("publish context key LUN is required")

func (s *Stager) publishRaw(op *operation, volume node.Volume, p node.Publication) error {
	if volume.LUN == node.NoLUN {
		return errNoLUN
	}
	a, err := s.begin(op, volume)
	if err != nil {
		return err
	}
	defer a.end()
	stagingPath, staged, err := inspect(p.StagingPath)
	if err != nil {
		return err
	}
	if staged != nil {
		return fault.Precondition.Errorf("the volume is staged as a filesystem, and cannot be published as a block device")
	}
	// Nothing holds a raw volume's device between calls, so it is verified for each pod.
	if a.stagedAt(stagingPath) {
		if err := a.checkNotSwapped(op.ctx, &mounted{raw: true, disk: a.device.Number}, a.record); err != nil {
			return err
		}
	}
	if err := a.verify(stagingPath, false); err != nil {
		return err
	}
	if err := a.notMountedByOthers(stagingPath); err != nil {
		return err
	}
	if err := a.bindDevice(stagingPath, p); err != nil {
		return err
	}
	return a.finishAccepted()
}

func (a *attempt) bindDevice(stagingPath string, p node.Publication) error {
	target, existing, err := inspect(p.Target)
	if err != nil {
		return err
	}
	others, err := stillMounted(a.record.Targets)
	if err != nil {
		return err
	}
	others = slices.DeleteFunc(others, func(path string) bool { return path == target })
	current := existing != nil && existing.raw && existing.disk == a.device.Number && !existing.Unlinked
	switch {
	case current:
		err = sameAccess(existing, p)
	case p.Exclusive && len(others) > 0:
		err = notExclusive(others)
	case existing != nil && existing.raw && slices.Contains(a.record.Targets, target):
		err = mount.LazyUnmount(target) // The volume has come back as another device.
	default:
		err = a.clearTarget(existing)
	}
	if err != nil {
		return err
	}
	a.record.Targets = slices.Concat(others, []string{target})
	if err := a.saveStaged(stagingPath); err != nil || current {
		return err
	}
	if err := errors.Join(makeFile(target), device.ReleaseViews(viewTag(target))); err != nil {
		return err
	}
	source := a.device.Path
	if p.ReadOnly {
		view, err := a.device.NewView(viewTag(target))
		if err != nil {
			return err
		}
		defer view.Close()
		source = view.Path
	}
	return bind(source, target, nil, p.ReadOnly, a.device.Number)
}

func viewTag(target string) string { return identity.Key(target) }

func makeFile(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

func stillMounted(paths []string) ([]string, error) {
	table, err := mount.Read()
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		_, ok := table.At(path)
		return !ok
	}), err
}

func sameAccess(existing *mounted, p node.Publication) error {
	if existing.ReadOnly != p.ReadOnly {
		return fault.Conflict.Errorf("%s is already published %s", existing.Path, accessName(existing.ReadOnly))
	}
	return nil
}

func notExclusive(others []string) error {
	return fault.Precondition.Errorf("the volume allows a single writer, and is already published at %s", strings.Join(others, ", "))
}

// clearTarget clears a target of a mount whose disk is gone, and refuses any other.
func (s *Stager) clearTarget(existing *mounted) error {
	switch {
	case existing == nil:
		return nil
	case existing.ofADisk() && s.broken(existing) != nil:
		return mount.LazyUnmount(existing.Path)
	}
	return fault.Conflict.Errorf("something else is mounted at %s", existing.Path)
}

// bind publishes source, and reads back that the target shows the disk with the access that was asked for.
func bind(source, target string, options fsoptions.Mount, readOnly bool, disk device.Number) error {
	if options = options.Without("ro", "rw"); readOnly {
		options = append(options, "ro")
	}
	if err := mount.Bind(source, target, options); err != nil {
		return err
	}
	_, made, err := inspect(target)
	if err == nil && (made == nil || made.disk != disk || made.ReadOnly != readOnly) {
		err = fmt.Errorf("%s does not show device %s %s after the bind mount", target, disk, accessName(readOnly))
	}
	if err != nil {
		return errors.Join(err, mount.Unmount(target))
	}
	return nil
}
