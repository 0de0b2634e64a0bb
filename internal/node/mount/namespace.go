package mount

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// systemDirs hold what any program may need.
var systemDirs = []string{"/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"}

// unsharing counts the threads that hold, for a moment, a copy of every mount.
var unsharing atomic.Int32

// awaitCopies gives those threads time to drop their copies of a mount that has just been removed.
func awaitCopies() {
	for start := time.Now(); unsharing.Load() > 0 && time.Since(start) < 10*time.Second; {
		time.Sleep(5 * time.Millisecond)
	}
}

// InPrivateNamespace calls run in a mount namespace that has only the system's mounts and those
// that lead to the needed paths. It is for tools that inspect every mount, and would hang on a dead one.
// Without the right to make a namespace, run sees all mounts.
func InPrivateNamespace(needed []string, run func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		// The main thread's namespace is the one that /proc/self shows. While it is locked, the next goroutine gets another.
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			result <- InPrivateNamespace(needed, run)
			return
		}
		// The thread stays locked, so it ends with this goroutine and takes its namespace along.
		unsharing.Add(1)
		if unix.Unshare(unix.CLONE_NEWNS) == nil && unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") == nil {
			dropAllBut(needed)
		}
		unsharing.Add(-1)
		result <- run()
	}()
	return <-result
}

// dropAllBut thins out the calling thread's private copy of the mount table.
func dropAllBut(needed []string) {
	for _, path := range needed {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			needed = append(slices.Clip(needed), resolved)
		}
	}
	table, _ := readTable("/proc/thread-self/mountinfo", 0)
	for _, entry := range table {
		leadsThere := slices.ContainsFunc(needed, func(path string) bool { return within(path, entry.Path) })
		system := slices.ContainsFunc(systemDirs, func(dir string) bool { return within(entry.Path, dir) })
		if entry.Path != "/" && !leadsThere && !system {
			// This fails for the mounts that went with their parent.
			_ = unix.Unmount(entry.Path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
	}
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }
