package device

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A View is a read-only loop device over a disk. It is how the kernel is made
// to enforce read-only: a read-only bind mount of a device node still lets
// writes through, and ext4 cleans up orphans even when it is mounted "ro".
type View struct {
	Path string
	file *os.File
}

const (
	viewPrefix = "azdisk-view:"
	loopMajor  = 7
)

// NewView makes a view of the device. With an empty tag, the view ends with
// its last user. With a tag, it lasts until ReleaseViews is called with that tag.
func (d *Device) NewView(tag string) (*View, error) {
	sectorSize, err := unix.IoctlGetUint32(int(d.file.Fd()), unix.BLKSSZGET)
	if err != nil {
		return nil, fmt.Errorf("read the sector size of %s: %w", d.Path, err)
	}
	config := unix.LoopConfig{Fd: uint32(d.file.Fd()), Size: sectorSize}
	config.Info.Flags = unix.LO_FLAGS_READ_ONLY | unix.LO_FLAGS_DIRECT_IO
	if tag == "" {
		config.Info.Flags |= unix.LO_FLAGS_AUTOCLEAR
	}
	copy(config.Info.File_name[:unix.LO_NAME_SIZE-1], viewPrefix+tag)
	// Another process may take a free loop device before this one has configured it.
	for range 64 {
		var view *View
		if view, err = configureFreeLoop(&config); err == nil {
			return view, nil
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			break
		}
	}
	return nil, fmt.Errorf("make a read-only loop device over %s (this needs Linux 5.10 and the host's /dev): %w", d.Path, err)
}

func configureFreeLoop(config *unix.LoopConfig) (*View, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	index, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	file, err := os.Open("/dev/loop" + strconv.Itoa(index))
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(file.Fd()), config); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &View{Path: file.Name(), file: file}, nil
}

// Name is the kernel's name for the view.
func (v *View) Name() string { return filepath.Base(v.Path) }

// Close lets go of the view.
func (v *View) Close() { _ = v.file.Close() }

// withView calls use if n is one of our views.
func (n Number) withView(use func(fd int, info *unix.LoopInfo64) error) error {
	if unix.Major(uint64(n)) != loopMajor || attribute(n.sysDir(), "ro") != "1" || attribute(n.sysDir(), "loop/backing_file") == "" {
		return nil
	}
	file, err := os.Open("/dev/" + n.Name())
	var info *unix.LoopInfo64
	if err == nil {
		defer file.Close()
		info, err = unix.IoctlLoopGetStatus64(int(file.Fd()))
	}
	switch {
	case errors.Is(err, unix.ENXIO):
		return nil // Released since the look at sysfs.
	case err != nil:
		return fmt.Errorf("inspect loop device %s: %w", n, err)
	case strings.HasPrefix(unix.ByteSliceToString(info.File_name[:]), viewPrefix):
		return use(int(file.Fd()), info)
	}
	return nil
}

// Backing returns the disk that n shows, if n is a view, and otherwise n.
func (n Number) Backing() (Number, error) {
	backing := n
	err := n.withView(func(_ int, info *unix.LoopInfo64) error {
		backing = Number(info.Rdevice)
		return nil
	})
	return backing, err
}

// GrowView lets n, if it is a view, show all of a disk that has grown.
func (n Number) GrowView() error {
	return n.withView(func(fd int, _ *unix.LoopInfo64) error { return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0) })
}

// Views returns the views of n that are in use.
func (n Number) Views() []Number {
	return slices.DeleteFunc(loopDevices(), func(loop Number) bool {
		backing, _ := loop.Backing()
		return loop == n || backing != n
	})
}

func loopDevices() []Number {
	var numbers []Number
	dirs, _ := filepath.Glob("/sys/block/loop*")
	for _, dir := range dirs {
		if number, err := ParseNumber(attribute(dir, "dev")); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// ReleaseViews ends the views that carry a tag, each once its last user has closed it.
func ReleaseViews(tag string) error {
	var failures []error
	for _, number := range loopDevices() {
		failures = append(failures, number.withView(func(fd int, info *unix.LoopInfo64) error {
			if unix.ByteSliceToString(info.File_name[:]) != viewPrefix+tag {
				return nil
			}
			return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
		}))
	}
	return errors.Join(failures...)
}
