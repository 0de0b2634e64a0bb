package staging

import (
	"errors"
	"fmt"
	"os"
	"slices"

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
	table mount.Table
	// raw marks a bind mount of a device node.
	raw bool
	// source is the device that is mounted, and disk the one behind it if that
	// is a read-only view. Both are zero if they cannot be told.
	source, disk device.Number
}

// inspect returns a path as the mount table spells it, and what is mounted there, if anything.
func inspect(path string) (string, *mounted, error) {
	path, err := mount.Resolve(path)
	if err != nil {
		return "", nil, err
	}
	table, err := mount.Read()
	if err != nil {
		return "", nil, err
	}
	entry, ok := table.At(path)
	if !ok {
		return path, nil, nil
	}
	m := &mounted{Entry: entry, table: table}
	if m.source, err = device.NumberAt(path); err == nil {
		m.raw = true
	} else {
		m.source = sourceOf(entry)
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
func (m *mounted) others() []string { return m.table.Besides(m.Entry).Paths() }

var errRemountedReadOnly = errors.New("the kernel has made the filesystem read-only after an error")

// broken says why a mount can no longer do I/O, or returns nil.
func (s *Stager) broken(m *mounted) error {
	if m.raw && m.Unlinked {
		return errors.New("its device has been removed")
	}
	if err := s.gone(m.disk); err != nil || m.raw {
		return err
	}
	if err := mount.Responds(m.Path); err != nil {
		return fmt.Errorf("the kernel has shut the filesystem down: %w", err)
	}
	return nil
}

// gone says why a device is no longer a data disk, or returns nil.
func (s *Stager) gone(disk device.Number) error {
	// A sysfs tree that cannot be listed shows nothing about the device.
	if _, err := s.config.Finder.FindNumber(disk); errors.Is(err, device.ErrAbsent) {
		return errors.New("its device is no longer among the data disks")
	}
	if size, err := disk.Size(); err != nil || size == 0 {
		return errors.New("its device is gone")
	}
	return nil
}

// belongs reports whether a mount may be that of the record's volume.
func (s *Stager) belongs(m *mounted, record identity.Record) bool {
	return m.ofADisk() && s.otherOwner(m, record) == ""
}

// otherOwner returns the ID of the volume that a mount belongs to, if that is surely not the record's.
func (s *Stager) otherOwner(m *mounted, own identity.Record) string {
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
	for _, other := range s.config.Records.Others(own.VolumeID) {
		if owns(other) {
			return other.VolumeID
		}
	}
	return ""
}

// mountsOf returns where a device's filesystem is mounted in this namespace. For btrfs it goes by the mounts' sources.
func mountsOf(number device.Number) (mount.Table, error) {
	table, err := mount.Read()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(table, func(entry mount.Entry) bool {
		source := device.Number(entry.Superblock)
		if fsoptions.Type(entry.FSType) == fsoptions.Btrfs {
			source, _ = device.NumberAt(entry.Source)
		}
		disk, _ := source.Backing()
		return disk != number
	}), nil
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
