package mount

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
)

// Filesystem mounts a device. The user's options are kept out of logs and errors, as CSI requires.
func Filesystem(device, target, fsType string, user fsoptions.Mount, ours ...string) error {
	// The zero Mounter runs mount(8) directly and probes nothing at start-up.
	return new(mountutils.Mounter).MountSensitiveWithoutSystemd(device, target, fsType, ours, user)
}

// restrictions are the options that a bind mount can add to those of its source.
var restrictions = map[string]struct{ attribute, flag, inStatfs uint64 }{
	"ro":     {unix.MOUNT_ATTR_RDONLY, unix.MS_RDONLY, unix.ST_RDONLY},
	"nosuid": {unix.MOUNT_ATTR_NOSUID, unix.MS_NOSUID, unix.ST_NOSUID},
	"nodev":  {unix.MOUNT_ATTR_NODEV, unix.MS_NODEV, unix.ST_NODEV},
	"noexec": {unix.MOUNT_ATTR_NOEXEC, unix.MS_NOEXEC, unix.ST_NOEXEC},
}

// Bind shows source at target. The mount is restricted before it is attached,
// so that it is never writable by mistake: not after a crash, and not in the
// host's namespace, to which a later remount would not propagate.
func Bind(source, target string, options fsoptions.Mount) error {
	var attributes unix.MountAttr
	for name, restriction := range restrictions {
		if options.Has(name) {
			attributes.Attr_set |= restriction.attribute
		}
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer unix.Close(tree)
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes)
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if errors.Is(err, unix.ENOSYS) {
		err = bindInTwoSteps(source, target, options)
	}
	if err != nil {
		return fmt.Errorf("bind %s to %s: %w", source, target, err)
	}
	return nil
}

// bindInTwoSteps is for kernels before 5.12.
func bindInTwoSteps(source, target string, options fsoptions.Mount) error {
	var inherited unix.Statfs_t
	if err := unix.Statfs(source, &inherited); err != nil {
		return err
	}
	flags := uint64(unix.MS_BIND | unix.MS_REMOUNT)
	for name, restriction := range restrictions {
		if options.Has(name) || uint64(inherited.Flags)&restriction.inStatfs != 0 {
			flags |= restriction.flag
		}
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := unix.Mount("", target, "", uintptr(flags), ""); err != nil {
		return errors.Join(err, unix.Unmount(target, unix.MNT_DETACH))
	}
	return nil
}

// Unmount removes every mount at path. One that is in use stays, with an error that wraps EBUSY.
func Unmount(path string) error { return unmountAll(path, unix.UMOUNT_NOFOLLOW) }

// LazyUnmount removes every mount at path, in use or not. It is for mounts that can no longer be written to.
func LazyUnmount(path string) error { return unmountAll(path, unix.UMOUNT_NOFOLLOW|unix.MNT_DETACH) }

func unmountAll(path string, flags int) error {
	// A concurrent statfs, or a child between fork and exec, keeps a mount busy for a moment.
	const busyTimeout, pause = time.Second, 20 * time.Millisecond
	for start := time.Now(); ; {
		refused := unix.Unmount(path, flags)
		if refused == nil {
			continue
		}
		if errors.Is(refused, unix.EBUSY) && time.Since(start) < busyTimeout {
			time.Sleep(pause)
			continue
		}
		table, err := Read()
		if err != nil {
			return err
		}
		if _, mounted := table.At(path); mounted {
			return fmt.Errorf("unmount %s: %w", path, refused)
		}
		awaitCopies()
		return nil
	}
}

// DropCopies removes an empty directory that was a mount point. The kernel
// then drops the copies of that mount which other namespaces took when they were made.
func DropCopies(path string) { _ = unix.Rmdir(path) }

// Flush writes out all that the filesystem at path holds in memory.
func Flush(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return fmt.Errorf("flush %s: %w", path, err)
	}
	return nil
}

// Responds returns an error if the kernel has shut the filesystem at path down.
func Responds(path string) error {
	if _, err := os.Stat(path); err != nil {
		return err
	}
	// A shut-down ext4 still answers stat from memory, but no longer this.
	if _, err := unix.Getxattr(path, "user.azdisk", nil); errors.Is(err, unix.EIO) {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}
