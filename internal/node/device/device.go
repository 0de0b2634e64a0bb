package device

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Device is a data disk or partition, open for reading. While it is open, its
// path and number cannot come to mean another disk.
type Device struct {
	Disk
	// Instance is what Number.Instance said when the device was opened.
	Instance string
	file     *os.File
}

func open(disk Disk) (*Device, error) {
	file, err := os.OpenFile(disk.Path, os.O_RDONLY|unix.O_DIRECT, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOMEDIUM) {
		return nil, fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	if err != nil {
		return nil, err
	}
	device := &Device{Disk: disk, Instance: disk.Number.Instance(), file: file}
	if err := device.ready(); err != nil {
		device.Close()
		return nil, fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	return device, nil
}

func (d *Device) ready() error {
	info, err := d.file.Stat()
	if err != nil {
		return err
	}
	if number, err := numberOf(info, d.Path); err != nil || number != d.Number || d.Instance == "" {
		return fmt.Errorf("%s changed while it was being opened", d.Path)
	}
	if size, _ := d.Number.Size(); size == 0 {
		return fmt.Errorf("%s has no size yet", d.Path)
	}
	return nil
}

// OpenNumber opens the data disk or partition that has the given number.
func (f Finder) OpenNumber(n Number) (*Device, error) { return f.Survey().OpenNumber(n) }

// Close lets go of the device.
func (d *Device) Close() { _ = d.file.Close() }

// DiskSize is the size of the whole disk, also for a partition.
func (d *Device) DiskSize() (int64, error) { return d.Number.wholeDisk().Size() }

// ReadAt reads from the disk itself, past the page cache, which may hold what another disk had.
func (d *Device) ReadAt(p []byte, offset int64) (int, error) {
	const alignment = 4096
	skip := int(offset % alignment)
	length := (skip + len(p) + alignment - 1) / alignment * alignment
	// Direct I/O needs aligned memory, which a fresh mapping is.
	buffer, err := unix.Mmap(-1, 0, max(length, alignment), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Munmap(buffer) }()
	read, err := d.file.ReadAt(buffer, offset-int64(skip))
	if n := copy(p, buffer[min(skip, read):read]); n < len(p) {
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("read %s at %d: %w", d.Path, offset, io.ErrUnexpectedEOF)
		}
		return n, err
	}
	return len(p), nil
}

// DropCache makes the tools that read through the page cache see what is on the disk.
func (d *Device) DropCache() error {
	if err := unix.IoctlSetInt(int(d.file.Fd()), unix.BLKFLSBUF, 0); err != nil {
		return fmt.Errorf("drop the cache of %s: %w", d.Path, err)
	}
	return nil
}

// Sync writes out what any program has left in the device's page cache.
func (d *Device) Sync() error { return d.file.Sync() }

// Eject fails all I/O to a SCSI disk, with nothing flushed, and has the kernel forget it. A rescan then finds what is at its LUN now.
func (d *Device) Eject() error {
	if err := trigger(filepath.Join(d.SysDir, "device/state"), "offline\n"); err != nil {
		return err
	}
	return trigger(filepath.Join(d.SysDir, "device/delete"), "1")
}

// HeldExclusively reports whether a filesystem, another device or a program has the device to itself.
func (d *Device) HeldExclusively() (bool, error) {
	// A child forked just now would inherit this exclusive open until its exec, and mkfs might find the device busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.OpenFile(d.Path, os.O_RDONLY|unix.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, file.Close()
}

// Holders names the devices that are built on this one, such as a multipath map or an md array.
func (d *Device) Holders() []string {
	var names []string
	for _, dir := range []string{d.SysDir, d.Number.sysDir()} {
		entries, _ := os.ReadDir(filepath.Join(dir, "holders"))
		for _, entry := range entries {
			name := entry.Name()
			if alias := attribute(filepath.Join(dir, "holders", name), "dm/name"); alias != "" {
				name += " (" + alias + ")"
			}
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
