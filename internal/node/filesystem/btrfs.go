package filesystem

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// BtrfsNeedsUniqueUUID reports whether this kernel, like all before 6.7, confuses two btrfs filesystems that share a UUID.
func BtrfsNeedsUniqueUUID() bool {
	_, err := os.Stat("/sys/fs/btrfs/features/temp_fsid")
	return err != nil
}

// BtrfsMounted reports whether a btrfs with this UUID is mounted, and if so whether its device is still there.
func BtrfsMounted(id string) (mounted, present bool) {
	_, err := os.Stat(filepath.Join("/sys/fs/btrfs", id))
	return err == nil, len(btrfsDevices(id)) > 0
}

// btrfsDevices returns the sysfs files that hold the numbers of a mounted btrfs' devices.
func btrfsDevices(id string) []string {
	files, _ := filepath.Glob(filepath.Join("/sys/fs/btrfs", id, "devices/*/dev"))
	return files
}

// ForgetUnmountedBtrfs clears the kernel's memory of btrfs devices that are not
// mounted. The kernel refuses a clone while it remembers a newer device with the same UUID.
func ForgetUnmountedBtrfs(ctx context.Context) error {
	_, err := run(ctx, "btrfs", "device", "scan", "--forget")
	return err
}

// RenameBtrfs gives an unmounted btrfs a new UUID, in one write of its primary
// superblock. The old UUID, which every tree block carries, becomes its metadata UUID.
//
// `btrfstune -M` ends in the same state, but commits a transaction on the way.
// That leaves a snapshot of a live filesystem unmountable: its log tree is then of the wrong generation.
func RenameBtrfs(path, newID string) error {
	const (
		uuidAt, incompatAt, checksumTypeAt, metadataUUIDAt = 0x20, 0xbc, 0xc4, 0x23b
		hasMetadataUUID                                    = 1 << 10
	)
	id, err := uuid.Parse(newID)
	if err != nil {
		return err
	}
	device, err := os.OpenFile(path, os.O_RDWR|unix.O_EXCL, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	super := make([]byte, superblockBytes)
	if _, err := device.ReadAt(super, btrfsSuperblockAt); err != nil {
		return err
	}
	checksum := func() uint32 { return crc32.Checksum(super[uuidAt:], crc32.MakeTable(crc32.Castagnoli)) }
	if le.Uint16(super[checksumTypeAt:]) != 0 || le.Uint32(super) != checksum() {
		return fmt.Errorf("%s has no btrfs superblock with a valid crc32c checksum; mount it on a node without its twin, or with Linux 6.7", path)
	}
	incompat := le.Uint64(super[incompatAt:])
	if incompat&hasMetadataUUID == 0 {
		copy(super[metadataUUIDAt:], super[uuidAt:uuidAt+len(id)])
	}
	// Going back to the first UUID makes the flag needless, and the kernel expects it off then.
	if incompat |= hasMetadataUUID; uuid.UUID(super[metadataUUIDAt:]) == id {
		incompat &^= hasMetadataUUID
		clear(super[metadataUUIDAt:][:len(id)])
	}
	le.PutUint64(super[incompatAt:], incompat)
	copy(super[uuidAt:], id[:])
	le.PutUint32(super, checksum())
	_, err = device.WriteAt(super, btrfsSuperblockAt)
	return errors.Join(err, device.Sync())
}
