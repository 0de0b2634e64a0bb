package mount

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// The functions in this file act on a whole filesystem, and so on its mounts in every namespace.

// StopWrites flushes the filesystem that is mounted at path, and makes it read-only.
// The error wraps EBUSY while it is frozen, or a file in it is open for writing or is open and deleted.
func StopWrites(path string) error { return setAccess(path, "ro") }

// AllowWrites undoes StopWrites.
func AllowWrites(path string) error { return setAccess(path, "rw") }

func setAccess(path, access string) error {
	fs, err := unix.Fspick(unix.AT_FDCWD, path, unix.FSPICK_CLOEXEC)
	if err == nil {
		defer unix.Close(fs)
		err = unix.FsconfigSetFlag(fs, access)
	}
	if err == nil {
		err = unix.FsconfigReconfigure(fs)
	}
	if err == nil && access == "ro" && !IsReadOnly(path) {
		err = errors.New("it is still writable")
	}
	if err != nil {
		return fmt.Errorf("remount the filesystem %s: %w", access, err)
	}
	return nil
}

// ShutDown fails all I/O of the ext4 or xfs at path from now on, if that is still the filesystem with this superblock.
// Unlike StopWrites, it flushes nothing, open files cannot prevent it, and only the filesystem's end undoes it.
func ShutDown(path string, superblock uint64) error {
	const shutDown, withoutFlushing = 0x8004587d, 2
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	// After an unmount, the path leads to one of the node's own filesystems.
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil || stat.Dev != superblock {
		return fmt.Errorf("%s is no longer on that filesystem", path)
	}
	return unix.IoctlSetPointerInt(int(dir.Fd()), shutDown, withoutFlushing)
}

// IsReadOnly reports whether the kernel says that nothing can be written at path.
func IsReadOnly(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0
}

// Thaw ends a freeze of the filesystem at path, and reports whether there was one.
func Thaw(path string) bool {
	const fiThaw = 0xc0045878
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	return unix.IoctlSetInt(int(dir.Fd()), fiThaw, 0) == nil
}

// A Handle is a mount that is in no namespace, so that not even a crash leaves it behind.
type Handle struct {
	// Path leads to the filesystem's root, for this process alone.
	Path string
	fd   int
}

// Close ends the mount.
func (h *Handle) Close() { _ = unix.Close(h.fd) }

// Reach gives a way into the filesystem that the kernel still has on a device, wherever that is mounted.
// The kernel allows it only with the type, the access and the SELinux context that the filesystem has.
func Reach(device string, possibleTypes []string, seLinuxContext string) (*Handle, error) {
	err := os.ErrNotExist
	for _, fsType := range possibleTypes {
		// Read-only comes first, in case the filesystem has just ended and this mounts it anew.
		for _, access := range []string{"ro", "rw"} {
			var handle *Handle
			if handle, err = reach(device, fsType, access, seLinuxContext); err == nil {
				return handle, nil
			}
		}
	}
	return nil, fmt.Errorf("reach the filesystem on %s: %w", device, err)
}

func reach(device, fsType, access, seLinuxContext string) (*Handle, error) {
	fs, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fs)
	if seLinuxContext != "" {
		_ = unix.FsconfigSetString(fs, "context", seLinuxContext) // A kernel without SELinux refuses it, and needs none.
	}
	if err := errors.Join(unix.FsconfigSetString(fs, "source", device), unix.FsconfigSetFlag(fs, access)); err != nil {
		return nil, err
	}
	if err := unix.FsconfigCreate(fs); err != nil {
		return nil, err
	}
	fd, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &Handle{Path: "/proc/self/fd/" + strconv.Itoa(fd), fd: fd}, nil
}
