package node_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

// start runs a process until stop is called or the test ends.
func start(t *testing.T, cmd *exec.Cmd) (stop func()) {
	must(t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(stop)
	return stop
}

func TestAPodNeverGetsADirectoryOfTheNode(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, v := n.newVolume("a", "ext4", 0)
	v.up()
	v.write("a")
	run(t, "umount", v.staging)
	second := v.secondPod()
	wantError(t, second.publish(), fault.Precondition, "NotStaged")
	if exists(second.target) || v.findings() != "NotStaged" {
		t.Fatalf("want no target and the volume reported as not staged, got %q", v.findings())
	}
	wantError(t, v.unstage(), fault.Precondition, v.target)

	must(t, unix.Mount("tmpfs", v.staging, "tmpfs", 0, ""))
	wantError(t, second.publish(), fault.Precondition, "NotStaged")
	wantError(t, v.stage(), fault.Unavailable, "tmpfs")
	wantError(t, v.unstage(), fault.Precondition, v.target)
	run(t, "umount", v.staging)

	// The first pod still has the filesystem, so staging it again must not check it.
	second.up()
	second.wantData("a")
	must(t, v.unpublish())
	second.down()
}

func TestUnpublishDeletesNothingThatHoldsData(t *testing.T) {
	t.Parallel()
	_, v := newNode(t).newVolume("a", "ext4", 0)
	writeFile(t, v.dataPath(), "written to the node by mistake")
	if err := v.unpublish(); err == nil || !exists(v.dataPath()) {
		t.Fatalf("got %v, want a failure that leaves the file", err)
	}
}

func TestADeviceThatComesBackUnderAnotherNameIsMountedAgain(t *testing.T) {
	forEach(t, allKinds, func(t *testing.T, kind string) {
		n := newNode(t)
		d, v := n.newVolume("a", kind, 0)
		v.up()
		v.write("a")
		run(t, "sync", "-f", v.target)
		d.yank()
		d.attach(0)

		wantError(t, errorOf(v.stats()), fault.Precondition, "BrokenMount")
		if got := v.findings(); got != "BrokenMount" {
			t.Fatalf("the volume's health is %q", got)
		}
		if kind != block {
			wantError(t, v.secondPod().publish(), fault.Precondition, "BrokenMount")
		}
		v.up()
		v.wantData("a")
		v.write("b")
		if got := v.findings(); got != "" {
			t.Fatalf("the mended volume's health is %q", got)
		}
		v.down()
	})
}

func TestABrokenMountCanBeTornDownEvenWhileItIsOpen(t *testing.T) {
	forEach(t, allKinds, func(t *testing.T, kind string) {
		n := newNode(t)
		d, v := n.newVolume("a", kind, 0)
		v.up()
		v.write("a")
		open, err := os.Open(v.dataPath())
		must(t, err)
		defer open.Close()
		wantError(t, v.unpublish(), fault.Unavailable, "DeviceInUse")
		d.yank()
		if v.tryWrite("b") == nil {
			t.Fatal("the mount is not broken")
		}
		v.down()
	})
}

func TestAFilesystemThatTheKernelShutDownIsMountedAfresh(t *testing.T) {
	forEach(t, []string{"ext4", "xfs"}, func(t *testing.T, kind string) {
		n := newNode(t)
		_, v := n.newVolume("a", kind, 0)
		v.up()
		v.write("a")
		const shutDown, withoutFlushing = 0x8004587d, 2
		dir, err := os.Open(v.staging)
		must(t, err)
		must(t, errors.Join(unix.IoctlSetPointerInt(int(dir.Fd()), shutDown, withoutFlushing), dir.Close()))

		wantError(t, v.publish(), fault.Precondition, "BrokenMount")
		wantError(t, v.stage(), fault.Unavailable, "BrokenMount", v.target)
		must(t, v.unpublish())
		eventually(t, "the volume is staged again", func() bool { return v.stage() == nil })
		must(t, v.publish())
		v.wantData("a")
		v.down()
	})
}

func TestUnstageRefusesWhileTheVolumeIsPublished(t *testing.T) {
	forEach(t, allKinds, func(t *testing.T, kind string) {
		n := newNode(t)
		_, v := n.newVolume("a", kind, 0)
		v.up()
		n.restart()
		wantError(t, v.unstage(), fault.Precondition, "StillPublished", v.target)
		must(t, v.secondPod().publish())
		must(t, v.unpublish())
		v.secondPod().down()
	})
}

// Not parallel: the second namespace would keep other tests' filesystems alive too.
func TestUnstageFlushesAndWaitsForAnotherNamespace(t *testing.T) {
	testenv.NeedPrograms(t, "sleep")
	for _, kind := range filesystems {
		t.Run(kind, func(t *testing.T) {
			n := newNode(t, func(c *plugin.NodeOptions) { c.ReleaseWait = time.Hour })
			d, v := n.newVolume("a", kind, 0)
			must(t, v.stage())
			// A copy of the staging mount itself would go with its mount point.
			own := n.path("own")
			must(t, errors.Join(os.Mkdir(own, 0o755), unix.Mount(v.staging, own, "", unix.MS_BIND, "")))
			holder := exec.Command("sleep", "600")
			holder.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
			stop := start(t, holder)
			must(t, unix.Unmount(own, 0))
			named := fmt.Sprintf(`process %d ("sleep")`, holder.Process.Pid)
			writeFile(t, filepath.Join(v.staging, "data"), "never synced")

			wantError(t, v.unstage(), fault.Unavailable, "FilesystemStillAlive", named)
			v.wantUnmounted()
			snapshot := n.volume(d.clone("snapshot").attach(1), kind)
			snapshot.up()
			snapshot.wantData("never synced")
			snapshot.down()

			n.restart()
			wantError(t, v.unstage(), fault.Unavailable, named)
			n.restart(func(c *plugin.NodeOptions) { c.ReleaseWait = time.Millisecond })
			must(t, v.unstage())
			wantMatch(t, n.event("FilesystemLeftAlive"), fmt.Sprint("process ", holder.Process.Pid))

			// The pod may come back to this node while the filesystem still lives.
			n.restart(func(c *plugin.NodeOptions) { c.ReleaseWait = time.Hour })
			v.up()
			v.wantData("never synced")
			must(t, v.unpublish())
			wantError(t, v.unstage(), fault.Unavailable, named)
			stop()
			eventually(t, "the unstage succeeds", func() bool { return v.unstage() == nil })
		})
	}
}

func TestAReadOnlyStageChangesNoByte(t *testing.T) {
	forEach(t, filesystems, func(t *testing.T, kind string) {
		n := newNode(t)
		source, live := n.newVolume("a", kind, 0)
		live.up()
		live.write("a")
		// The snapshot has an orphan to clean up and room to grow. A freeze empties the journal, except on xfs.
		orphan, err := os.Create(filepath.Join(live.target, "orphan"))
		must(t, err)
		must(t, errors.Join(os.Remove(orphan.Name()), errorOf(orphan.WriteString("x")), orphan.Sync()))
		run(t, "xfs_freeze", "-f", live.target)
		d := source.clone("snapshot")
		run(t, "xfs_freeze", "-u", live.target)
		must(t, orphan.Close())
		if live.down(); kind == "xfs" {
			d = source.clone("snapshot")
		}
		d.resize(2 * d.size())
		before := d.attach(1).checksum()

		byMode := n.volume(d, kind)
		byMode.mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
		for _, v := range []*volume{byMode, n.volume(d, kind).with(map[string]string{"ext4": "data=ordered"}[kind], "noatime,ro")} {
			v.up()
			v.up()
			v.wantData("a")
			must(t, errorOf(v.stats()))
			wantError(t, errorOf(v.expand(d.size())), fault.Precondition, "read-only")
			if v.tryWrite("b") == nil {
				t.Fatal("a write succeeded")
			}
			v.down()
			if d.checksum() != before {
				t.Fatal("the disk changed")
			}
		}
		wantNoViews(t, d)
	})
}

func wantNoViews(t *testing.T, d *disk) {
	t.Helper()
	eventually(t, "no loop device is left over the disk", func() bool {
		files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
		for _, file := range files {
			if backing, _ := os.ReadFile(file); string(backing) == d.device()+"\n" {
				return false
			}
		}
		return true
	})
}

func TestAReadOnlyPodCannotWriteBesideOneThatCan(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t)
		d, writer := n.newVolume("a", kind, 0)
		writer.up()
		reader := writer.secondPod()
		must(t, reader.publishReadOnly())
		n.restart()
		must(t, reader.publishReadOnly())
		wantError(t, reader.publish(), fault.Conflict)
		writer.write("a")
		if reader.tryWrite("b") == nil {
			t.Fatal("the read-only pod could write")
		}
		reader.wantData("a")
		writer.wantData("a")
		must(t, reader.unpublish())
		writer.down()
		wantNoViews(t, d)
	})
}

func TestACloneMountsBesideItsSource(t *testing.T) {
	forEach(t, filesystems, func(t *testing.T, kind string) {
		n := newNode(t)
		d, source := n.newVolume("a", kind, 0)
		source.up()
		source.write("a")
		clone := n.volume(d.clone("b").attach(1), kind)
		clone.up()
		clone.wantData("a")
		clone.write("b")
		source.wantData("a")
		source.down()
		source.up()
		source.wantData("a")
		clone.wantData("b")
		clone.down()
		source.down()
	})
}

func TestAHungMountElsewhereBlocksNothing(t *testing.T) {
	n := newNode(t)
	// A FUSE mount whose server never answers makes every stat of it wait.
	server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		testenv.Lacks(t, "needs /dev/fuse")
	}
	defer server.Close()
	hung := n.path("kubelet/pods/1/hung")
	must(t, os.MkdirAll(hung, 0o755))
	must(t, unix.Mount("/dev/fuse", hung, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server.Fd())))
	stat := inBackground(func() error { return errorOf(os.Stat(hung)) })

	// With shared mounts, as in a pod, what a tool's namespace drops must not vanish here.
	must(t, unix.Mount("", n.dir, "", unix.MS_REC|unix.MS_SHARED, ""))
	for lun, kind := range []string{"xfs", "btrfs", block} {
		d, v := n.newVolume(kind, kind, lun)
		v.up()
		d.resize(2 * d.size())
		must(t, errorOf(v.expand(d.size())))
		must(t, errorOf(v.stats()))
		v.down()
	}
	for lun, kind := range []string{"ext2", "ext4"} {
		d, v := n.usedVolume(kind, kind, 5+lun)
		d.resize(2 * d.size())
		v.up()
		v.down()
	}
	if len(mountsAt(t, hung)) != 1 {
		t.Fatal("the hung mount was removed")
	}
	select {
	case err := <-stat:
		t.Fatalf("the mount did not hang: %v", err)
	default:
	}
}
