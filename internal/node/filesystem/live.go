package filesystem

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
)

// The requests, and the sizes of their replies, from the kernel's headers.
const (
	xfsGeometry, xfsGeometryBytes         = 0x80705864, 112
	btrfsInfo, btrfsInfoBytes             = 0x8400941f, 1024
	btrfsDeviceInfo, btrfsDeviceInfoBytes = 0xd000941e, 4096
	xfsGrow                               = 0x4010586e
	extGrow                               = 0x40086610
)

var native = binary.NativeEndian

// Mounted is a filesystem that the kernel has mounted.
type Mounted struct {
	Type fsoptions.Type
	// Device is the path of its device, and Path one of its mount points.
	Device, Path string
}

// Measure returns the superblock with the size that the kernel is using, which the disk may not show yet.
func (m Mounted) Measure() (Superblock, error) {
	// ext keeps its live superblock in the device's page cache, so this read is a cached one.
	device, err := os.Open(m.Device)
	if err != nil {
		return Superblock{}, err
	}
	defer device.Close()
	super, err := ReadSuperblock(device)
	switch {
	case err != nil:
		return Superblock{}, err
	case !m.Type.Mounts(super.Type):
		return Superblock{}, fmt.Errorf("%s no longer holds the %s that is mounted at %s", m.Device, m.Type, m.Path)
	case m.Type == fsoptions.XFS:
		geometry := make([]byte, xfsGeometryBytes)
		err = ioctl(m.Path, xfsGeometry, geometry)
		super.SizeBytes = int64(native.Uint32(geometry)) * int64(native.Uint64(geometry[32:]))
	case m.Type == fsoptions.Btrfs:
		info := make([]byte, btrfsDeviceInfoBytes)
		var id uint64
		if _, id, err = btrfsIdentity(m.Path); err == nil {
			native.PutUint64(info, id)
			err = ioctl(m.Path, btrfsDeviceInfo, info)
		}
		super.SizeBytes = int64(native.Uint64(info[32:]))
	}
	return super, err
}

// Grow extends the filesystem, as Measure saw it, over a device of the given size. It asks the
// kernel itself where it can: xfs_growfs and resize2fs look at other mounts first, and hang with any that hangs.
func (m Mounted) Grow(ctx context.Context, super Superblock, deviceBytes int64) error {
	request := make([]byte, 16)
	native.PutUint64(request, uint64(super.reach(deviceBytes)/super.blockSize))
	switch m.Type {
	case fsoptions.XFS:
		geometry := make([]byte, xfsGeometryBytes)
		if err := ioctl(m.Path, xfsGeometry, geometry); err != nil {
			return err
		}
		copy(request[8:], geometry[28:32]) // The share of space that inodes may take stays as it is.
		return ioctl(m.Path, xfsGrow, request)
	case fsoptions.Btrfs:
		_, id, err := btrfsIdentity(m.Path)
		if err == nil {
			_, err = run(ctx, "btrfs", "filesystem", "resize", strconv.FormatUint(id, 10)+":max", m.Path)
		}
		return err
	}
	if super.GrowsOnlyUnmounted {
		return fault.Precondition.Errorf("an %s with sparse_super2 cannot be grown while it is mounted; have the volume staged again with fsck allowed", m.Type)
	}
	if !CanGrowMountedExt() {
		// On FailedPrecondition, kubelet would not ask again once that is done.
		return fault.Unavailable.Errorf("a mounted %s can be grown only with CAP_SYS_RESOURCE; give the node plugin that, or have the volume staged again with fsck allowed", m.Type)
	}
	return ioctl(m.Path, extGrow, request)
}

// GrowExt grows an unmounted ext that has passed a full check.
func GrowExt(ctx context.Context, device string, super Superblock, deviceBytes int64) error {
	args := []string{device}
	if reach := super.reach(deviceBytes); reach < deviceBytes {
		args = append(args, strconv.FormatInt(reach/super.blockSize, 10))
	}
	_, err := run(ctx, "resize2fs", args...)
	return err
}

// CanGrowMountedExt reports whether this process has the capability that the kernel demands for it.
func CanGrowMountedExt() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

// Alive reports whether the kernel has a filesystem mounted from the named device, in any namespace.
func Alive(deviceName string) bool { return AliveAs(deviceName) != nil }

// AliveAs returns the types as which that filesystem may have been mounted, or nil if there is none.
func AliveAs(deviceName string) []string {
	for dir, types := range map[string][]string{"ext4": {"ext4", "ext3", "ext2"}, "xfs": {"xfs"}, "btrfs/*/devices": {"btrfs"}} {
		if found, _ := filepath.Glob(filepath.Join("/sys/fs", dir, deviceName)); len(found) > 0 && deviceName != "" {
			return types
		}
	}
	return nil
}

// BtrfsDevice returns the number ("8:32") of the device from which the btrfs
// at path is mounted. The mount table has only a made-up one.
func BtrfsDevice(path string) (string, error) {
	id, _, err := btrfsIdentity(path)
	if err != nil {
		return "", err
	}
	files := btrfsDevices(id)
	if len(files) != 1 {
		return "", fmt.Errorf("the btrfs at %s has %d devices present, not one", path, len(files))
	}
	number, err := os.ReadFile(files[0])
	return strings.TrimSpace(string(number)), err
}

func btrfsIdentity(path string) (filesystemID string, deviceID uint64, err error) {
	info := make([]byte, btrfsInfoBytes)
	if err := ioctl(path, btrfsInfo, info); err != nil {
		return "", 0, err
	}
	return uuid.UUID(info[16:32]).String(), native.Uint64(info), nil
}

func ioctl(path string, request uintptr, buffer []byte) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), request, uintptr(unsafe.Pointer(&buffer[0]))); errno != 0 {
		return fmt.Errorf("the filesystem at %s answered: %w", path, errno)
	}
	return nil
}
