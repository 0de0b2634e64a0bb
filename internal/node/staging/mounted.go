package staging

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
)

// mounted is what is mounted at a path, traced to its disk.
type mounted struct {
	mount.Entry
	// siblings are the filesystem's other mounts. The whole table is not kept, since it can be large.
	siblings mount.Table
	// raw marks a bind mount of a device node.
	raw bool
	// source is the device that is mounted, and disk the one behind it if that
	// is a read-only view. Both are zero if they cannot be told.
	source, disk device.Number
}

// inspect returns a path as the mount table spells it, and what is mounted there, if anything.
func inspect(path string) (string, *mounted, error) {
	table, err := mount.Read()
	if err != nil {
		return "", nil, err
	}
	return inspectIn(table, path)
}

func inspectIn(table mount.Table, path string) (string, *mounted, error) {
	path, err := mount.Resolve(path)
	if err != nil {
		return "", nil, err
	}
	entry, ok := table.At(path)
	if !ok {
		return path, nil, nil
	}
	m := &mounted{Entry: entry}
	if m.source, err = device.NumberAt(path); err == nil {
		m.raw = true
	} else {
		m.source, m.siblings = sourceOf(entry), table.Besides(entry)
	}
	m.disk, err = m.source.Backing()
	return path, m, err
}

func sourceOf(entry mount.Entry) device.Number {
	if fsoptions.Type(entry.FSType) != fsoptions.Btrfs {
		return device.Number(entry.Superblock)
	}
	text, _ := filesystem.BtrfsDevice(entry.Path)
	number, _ := device.ParseNumber(text)
	return number
}

// ofADisk tells what may be a volume's mount from, say, a tmpfs. Another plugin may have mounted any kind of filesystem.
func (m *mounted) ofADisk() bool {
	return m.raw || fsoptions.Type(m.FSType) == fsoptions.Btrfs || unix.Major(m.Superblock) != 0
}

// others returns the other places where a filesystem is mounted.
func (m *mounted) others() []string { return m.siblings.Paths() }

var errRemountedReadOnly = errors.New("the kernel has made the filesystem read-only after an error")

// dataDisks is a device.Finder, which looks afresh, or a device.Survey.
type dataDisks interface {
	FindNumber(device.Number) (device.Disk, error)
}

// broken says why a mount can no longer do I/O, or returns nil.
func (s *Stager) broken(m *mounted) error { return m.broken(s.config.Finder) }

func (m *mounted) broken(disks dataDisks) error {
	if m.raw && m.Unlinked {
		return errors.New("its device has been removed")
	}
	if err := gone(disks, m.disk); err != nil || m.raw {
		return err
	}
	if err := mount.Responds(m.Path); err != nil {
		return fmt.Errorf("the kernel has shut the filesystem down: %w", err)
	}
	return nil
}

// gone says why a device is no longer a data disk, or returns nil.
func gone(disks dataDisks, disk device.Number) error {
	// A sysfs tree that cannot be listed shows nothing about the device.
	if _, err := disks.FindNumber(disk); errors.Is(err, device.ErrAbsent) {
		return errors.New("its device is no longer among the data disks")
	}
	if size, err := disk.Size(); err != nil || size == 0 {
		return errors.New("its device is gone")
	}
	return nil
}

// deviceOf returns the device that a record names, and whether that is still the attachment that was staged.
func deviceOf(record identity.Record, disks dataDisks) (number device.Number, present bool) {
	number, _ = device.ParseNumber(record.Device)
	return number, record.Instance != "" && number.Instance() == record.Instance && gone(disks, number) == nil
}

// belongs reports whether a mount may be that of the record's volume.
func (s *Stager) belongs(m *mounted, record identity.Record) bool {
	return m.ofADisk() && s.otherOwner(m, record) == ""
}

// otherOwner returns the ID of the volume that a mount belongs to, if that is surely not the record's.
func (s *Stager) otherOwner(m *mounted, own identity.Record) string {
	return m.otherOwner(own, func() []identity.Record { return s.config.Records.Others(own.VolumeID) })
}

func (m *mounted) otherOwner(own identity.Record, records func() []identity.Record) string {
	instance := m.disk.Instance()
	owns := func(r identity.Record) bool {
		if m.raw {
			return slices.Contains(r.Targets, m.Path)
		}
		return instance != "" && r.Instance == instance && r.StagingPath != ""
	}
	if owns(own) {
		return ""
	}
	for _, other := range records() {
		if owns(other) && !strings.EqualFold(other.VolumeID, own.VolumeID) {
			return other.VolumeID
		}
	}
	return ""
}

// mountsOf returns where a device's filesystem is mounted in this namespace.
func mountsOf(number device.Number) (mount.Table, error) {
	table, err := mount.Read()
	return mountsIn(table, number), err
}

// mountsIn goes by the mounts' sources for btrfs.
func mountsIn(table mount.Table, number device.Number) mount.Table {
	return table.Where(func(entry mount.Entry) bool {
		source := device.Number(entry.Superblock)
		if fsoptions.Type(entry.FSType) == fsoptions.Btrfs {
			source, _ = device.NumberAt(entry.Source)
		}
		disk, _ := source.Backing()
		return disk == number
	})
}

// rawMountsIn returns where a device itself is published.
func rawMountsIn(table mount.Table, number device.Number) mount.Table {
	return table.Where(func(entry mount.Entry) bool {
		if !entry.MayBeDevice() {
			return false
		}
		source, _ := device.NumberAt(entry.Path)
		disk, _ := source.Backing()
		return disk == number
	})
}

// removeMountPoint deletes an empty directory or file, and never anything with contents.
func removeMountPoint(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return fmt.Errorf("%s is not mounted and holds %d bytes; move it away by hand", path, info.Size())
	}
	if err := os.Remove(path); err != nil {
		return fmt.Errorf("delete the mount point; if something was written there while the volume was not mounted, move it away by hand: %w", err)
	}
	return nil
}
