package mount

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func TestResolveFollowsLinksToPathsThatDoNotExist(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(err, os.Mkdir(dir+"/real", 0o755), os.Symlink("real", dir+"/link"), os.Symlink("loop", dir+"/loop")); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{"/link/": "/real", "/link/a/b": "/real/a/b", "/real/./a": "/real/a"} {
		if got, err := Resolve(dir + path); err != nil || got != dir+want {
			t.Errorf("%s: got %s, %v", path, got, err)
		}
	}
	if _, err := Resolve(dir + "/loop"); !errors.Is(err, unix.ELOOP) {
		t.Errorf("a loop of links gave %v", err)
	}
}

func TestBothWaysOfBindingAddRestrictionsAndKeepTheSources(t *testing.T) {
	testenv.NeedRoot(t)
	for name, bind := range map[string]func(string, string, fsoptions.Mount) error{"at once": Bind, "in two steps": bindInTwoSteps} {
		t.Run(name, func(t *testing.T) {
			source, target := t.TempDir(), t.TempDir()
			// The thread gets a mount namespace of its own, and ends with the test since it stays locked.
			runtime.LockOSThread()
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				testenv.Lacks(t, "needs a mount namespace of its own")
			}
			if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Mount("tmpfs", source, "tmpfs", unix.MS_NOSUID, "")); err != nil {
				t.Fatal(err)
			}
			var seen unix.Statfs_t
			err := errors.Join(bind(source, target, fsoptions.Mount{"ro", "noexec"}), unix.Statfs(target, &seen), unix.Unmount(target, 0), unix.Unmount(source, 0))
			if want := int64(unix.ST_RDONLY | unix.ST_NOEXEC | unix.ST_NOSUID); err != nil || seen.Flags&(want|unix.ST_NODEV) != want {
				t.Fatalf("got the flags %#x, %v", seen.Flags, err)
			}
		})
	}
}
