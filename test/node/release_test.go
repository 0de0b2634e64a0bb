package node_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func releaseWait(wait time.Duration) option {
	return func(c *plugin.NodeOptions) { c.ReleaseWait = wait }
}

// holdUnseen keeps the staged filesystem alive through a mount that is in no namespace, and returns a way into it.
func (v *volume) holdUnseen() (dir string, letGo func()) {
	tree, err := unix.OpenTree(unix.AT_FDCWD, v.staging, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	must(v.t, err)
	letGo = sync.OnceFunc(func() { must(v.t, unix.Close(tree)) })
	v.t.Cleanup(letGo)
	return fmt.Sprint("/proc/self/fd/", tree), letGo
}

// leaveToHolder unstages a volume that is held, without the wait.
func (v *volume) leaveToHolder() {
	v.t.Helper()
	v.node.restart(releaseWait(time.Nanosecond))
	eventually(v.t, "the unstage succeeds", func() bool { return v.unstage() == nil })
}

func writeFiles(t *testing.T, dir string, count int) {
	for i := range count {
		must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint("file", i)), []byte("written"), 0o600))
	}
}

func wantFiles(t *testing.T, dir string, count int) {
	t.Helper()
	found := 0
	for i := range count {
		if content, _ := os.ReadFile(filepath.Join(dir, fmt.Sprint("file", i))); string(content) == "written" {
			found++
		}
	}
	if found != count {
		t.Fatalf("%d of %d files are there", found, count)
	}
}

func TestAnUnseenHolderLosesNoWrite(t *testing.T) {
	forEach(t, append([]string{"ext3"}, filesystems...), func(t *testing.T, kind string) {
		n := newNode(t, releaseWait(time.Hour))
		d, v := n.newVolume("a", kind, 0)
		must(t, v.stage())
		held, letGo := v.holdUnseen()
		wantError(t, v.unstage(), fault.Unavailable, "FilesystemStillAlive")
		writeFiles(t, held, 60)

		v.leaveToHolder()
		detached := n.volume(d.clone("as detached").attach(1), kind)
		detached.up()
		wantFiles(t, detached.target, 60)
		detached.down()
		if err := os.WriteFile(held+"/late", nil, 0o600); !errors.Is(err, unix.EROFS) || n.event("FilesystemLeftAlive") == "" {
			t.Fatalf("after the unstage the holder's write gave %v, and the warning is %q", err, n.event("FilesystemLeftAlive"))
		}

		before, reader := d.checksum(), v.with("ro")
		reader.up()
		wantFiles(t, v.target, 60)
		must(t, reader.unpublish())
		if reader.leaveToHolder(); d.checksum() != before {
			t.Fatal("a read-only stage changed the disk")
		}
		v.up()
		v.write("a")
		letGo()
		v.down()
	})
}

func TestAHolderThatIsWritingKeepsTheVolumeStaged(t *testing.T) {
	testenv.NeedPrograms(t, "sleep")
	forEach(t, filesystems, func(t *testing.T, kind string) {
		n := newNode(t, releaseWait(time.Nanosecond))
		_, v := n.newVolume("a", kind, 0)
		must(t, v.stage())
		held, _ := v.holdUnseen()
		file, err := os.Create(held + "/data")
		must(t, err)
		writer := exec.Command("sleep", "600")
		writer.Stdout = file
		stop := start(t, writer)
		must(t, file.Close())
		for range 2 {
			wantError(t, v.unstage(), fault.Unavailable, "FilesystemStillAlive", "writing", fmt.Sprintf(`process %d ("sleep")`, writer.Process.Pid))
		}
		stop()
		v.leaveToHolder()
	})
}

func TestTheHolderOfAReadOnlyVolumeIsWaitedFor(t *testing.T) {
	forEach(t, filesystems, func(t *testing.T, kind string) {
		n := newNode(t, releaseWait(time.Hour))
		_, v := n.usedVolume("a", kind, 0)
		must(t, v.with("ro").stage())
		v.holdUnseen()
		for range 2 {
			wantError(t, v.unstage(), fault.Unavailable, "FilesystemStillAlive")
		}
		v.leaveToHolder()
		v.up()
		v.wantData("a")
		v.write("b")
	})
}

func TestAHeldFilesystemIsNotRevivedOverADiskThatWasUsedElsewhere(t *testing.T) {
	forEach(t, filesystems, func(t *testing.T, kind string) {
		n := newNode(t)
		d, v := n.usedVolume("a", kind, 0)
		must(t, v.stage())
		_, letGo := v.holdUnseen()
		v.leaveToHolder()

		// The disk goes to another node, which crashes, and this kernel notices none of it.
		other := newNode(t)
		moved := other.newDisk("a", 0)
		moved.origin = "copy"
		run(t, "cp", "--sparse=always", d.file, moved.file)
		elsewhere := other.volume(moved.attach(0), kind)
		elsewhere.up()
		elsewhere.write("newer")
		run(t, "dd", "if="+moved.file, "of="+d.file, "bs=1M", "conv=notrunc")
		elsewhere.down()

		v.wantRefused("DeviceInUse", d)
		letGo()
		eventually(t, "the stage succeeds", func() bool { return v.stage() == nil })
		must(t, v.publish())
		v.wantData("newer")
		v.down()
	})
}

func TestAHeldFilesystemThatWasShutDownIsLetGo(t *testing.T) {
	forEach(t, []string{"ext4", "xfs"}, func(t *testing.T, kind string) {
		_, v := newNode(t).newVolume("a", kind, 0)
		must(t, v.stage())
		held, _ := v.holdUnseen()
		file, err := os.Create(held + "/data")
		must(t, err)
		defer file.Close()
		const shutDown, withoutFlushing = 0x8004587d, 2
		must(t, unix.IoctlSetPointerInt(int(file.Fd()), shutDown, withoutFlushing))
		v.leaveToHolder()
	})
}

// Not parallel: the second namespace would keep other tests' filesystems alive too.
func TestAPrivateCopyOfTheNodesMountsDelaysNothing(t *testing.T) {
	testenv.NeedPrograms(t, "sleep")
	for _, kind := range filesystems {
		for _, access := range []string{"rw", "ro"} {
			t.Run(kind+" "+access, func(t *testing.T) {
				n := newNode(t, releaseWait(time.Hour))
				d, v := n.usedVolume("a", kind, 0)
				v = v.with(access)
				v.up()
				monitor := exec.Command("sleep", "600")
				monitor.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
				start(t, monitor)
				v.down()
				if table := readFile(t, fmt.Sprint("/proc/", monitor.Process.Pid, "/mountinfo")); strings.Contains(table, n.path("kubelet")) {
					t.Fatalf("the copy still has the volume:\n%s", table)
				}
				wantNoViews(t, d)
				if warning := n.event("FilesystemLeftAlive"); warning != "" {
					t.Fatal(warning)
				}
				v.up()
				v.down()
			})
		}
	}
}

// wasFrozen reports whether the filesystem at a path was frozen, and leaves it thawed.
func wasFrozen(path string) bool { return exec.Command("fsfreeze", "--unfreeze", path).Run() == nil }

func TestAFilesystemThatWasLeftFrozenIsThawed(t *testing.T) {
	testenv.NeedPrograms(t, "fsfreeze")
	forEach(t, filesystems, func(t *testing.T, kind string) {
		for name, end := range map[string]func(*volume){
			"by the unstage":        func(v *volume) { must(v.t, v.unstage()) },
			"after its unmount":     func(v *volume) { run(v.t, "umount", v.staging); must(v.t, v.unstage()) },
			"by the next stage too": func(v *volume) { run(v.t, "umount", v.staging) },
		} {
			t.Run(name, func(t *testing.T) {
				n := newNode(t, releaseWait(time.Hour))
				d, v := n.newVolume("a", kind, 0)
				v.up()
				v.write("a")
				run(t, "fsfreeze", "--freeze", v.target)
				// A frozen filesystem would outlive the test, and keep its loop device.
				t.Cleanup(func() {
					if os.MkdirAll(v.staging, 0o750) == nil && exec.Command("mount", d.device(), v.staging).Run() == nil {
						wasFrozen(v.staging)
					}
				})
				must(t, v.unpublish())
				end(v)
				v.up()
				if wasFrozen(v.target) || n.event("FilesystemThawed") == "" {
					t.Fatal("the next pod got a frozen filesystem, or the thaw was not announced")
				}
				v.wantData("a")
				v.write("b")
				v.down()
			})
		}
	})
}

func TestABusyMountIsBlamedOnWhatHoldsIt(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "sleep")
	n := newNode(t)
	_, v := n.newVolume("a", "ext4", 0)
	v.up()
	inner := filepath.Join(v.target, "inner")
	must(t, errors.Join(os.Mkdir(inner, 0o755), unix.Mount("tmpfs", inner, "tmpfs", 0, "")))
	wantError(t, v.unpublish(), fault.Unavailable, "the mount at "+inner)
	must(t, unix.Unmount(inner, 0))

	v.write(strings.Repeat("x", 4096))
	loop := newLoop(t, v.dataPath())
	defer loop.Close()
	wantError(t, v.unpublish(), fault.Unavailable, "the loop device "+loop.Name())
	must(t, loop.Close())

	sleep, err := exec.LookPath("sleep")
	must(t, err)
	run(t, "cp", sleep, v.target)
	program := exec.Command(filepath.Join(v.target, "sleep"), "600")
	stop := start(t, program)
	wantError(t, v.unpublish(), fault.Unavailable, fmt.Sprint("process ", program.Process.Pid))
	stop()
	v.down()
}
