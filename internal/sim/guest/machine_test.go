package guest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/sim/guest"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

const mib = 1 << 20

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// boot returns a machine with an image attached at the LUN, and checks in the end that no loop device is left.
func boot(t *testing.T, opts guest.Options, lun int) (m *guest.Machine, image string) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	m, err := guest.New(dir, opts)
	ok(t, err)
	t.Cleanup(func() {
		ok(t, m.Close())
		// The kernel waits for udev and other passing readers.
		for start := time.Now(); loopsOn(dir) > 0; time.Sleep(20 * time.Millisecond) {
			if time.Since(start) > time.Minute {
				t.Fatalf("%d loop devices are left", loopsOn(dir))
			}
		}
	})
	image = filepath.Join(dir, "disk.img")
	ok(t, guest.GrowImage(image, 64*mib))
	ok(t, m.Attach(lun, image, 512))
	if n := loopsOn(dir); n != 3 {
		t.Fatalf("got %d loop devices, want two decoys and a disk", n)
	}
	return m, image
}

func loopsOn(dir string) (n int) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if backing, _ := os.ReadFile(file); strings.HasPrefix(string(backing), dir) {
			n++
		}
	}
	return n
}

func wantFiles(t *testing.T, root string, want map[string]string) {
	t.Helper()
	for path, content := range want {
		got, err := os.ReadFile(root + "/" + path)
		if err != nil || strings.TrimSpace(string(got)) != content {
			t.Errorf("%s holds %q (%v), want %q", path, got, err, content)
		}
	}
}

func numbersOf(t *testing.T, node string) string {
	t.Helper()
	var stat unix.Stat_t
	ok(t, unix.Stat(node, &stat))
	return fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
}

func TestSCSIDiskSharesItsLUNWithADecoy(t *testing.T) {
	m, _ := boot(t, guest.Options{UdevLinks: true}, 1)
	const controller = "bus/vmbus/devices/f8b3781b-1e82-4818-a1c3-63d806ec15bb/"
	wantFiles(t, m.SysRoot, map[string]string{
		controller + "host1/target1:0:0/1:0:0:1/block/sdc/dev": numbersOf(t, m.DevRoot+"/disk/azure/scsi1/lun1"),
		"block/sdc/device/../../../device_id":                  "{f8b3781b-1e82-4818-a1c3-63d806ec15bb}",
		"block/sdc/size":                                       "131072",
		"bus/scsi/devices/1:0:0:1/model":                       "Virtual Disk",
		"bus/scsi/devices/0:0:0:1/block/sdb/dev":               numbersOf(t, m.DevRoot+"/disk/azure/resource"),
		"class/scsi_host/host1/scan":                           "",
	})
	ok(t, m.CheckDecoys())
	ok(t, os.WriteFile(m.DevRoot+"/sdb", []byte("oops"), 0))
	if m.CheckDecoys() == nil {
		t.Error("a write to the temporary disk went unnoticed")
	}
}

func TestNVMeNamesDoNotFollowNamespaces(t *testing.T) {
	m, _ := boot(t, guest.Options{NVMe: true}, 0)
	wantFiles(t, m.SysRoot, map[string]string{
		"block/nvme1n3/nsid": "2", "block/nvme1n3/device/model": "MSFT NVMe Accelerator v1.0",
		"block/nvme0n1/nsid": "2", "block/nvme0n1/device/model": "Microsoft NVMe Direct Disk v2",
		"class/nvme/nvme1/nvme1n3/dev": numbersOf(t, m.DevRoot+"/nvme1n3"),
	})
	if _, err := os.Stat(m.DevRoot + "/disk"); err == nil {
		t.Error("there are udev links, though none were asked for")
	}
}

func TestGrowthShowsInTheDevice(t *testing.T) {
	m, image := boot(t, guest.Options{Generation1: true}, 0)
	ok(t, guest.GrowImage(image, 128*mib))
	ok(t, m.Resize(0))
	wantFiles(t, m.SysRoot, map[string]string{"bus/scsi/devices/5:0:0:0/block/sdc/size": "262144"})
	wantFiles(t, "/sys/dev/block", map[string]string{numbersOf(t, m.DevRoot+"/sdc") + "/size": "262144"})
}

func TestMountLeftOnAnOldDeviceCannotWrite(t *testing.T) {
	testenv.NeedPrograms(t, "mkfs.ext4")
	m, _ := boot(t, guest.Options{}, 0)
	old, _ := m.Device(0)
	ok(t, exec.Command("mkfs.ext4", "-q", old).Run())
	mount := func(device string) string {
		dir := t.TempDir()
		ok(t, unix.Mount(device, dir, "ext4", unix.MS_SYNCHRONOUS, ""))
		t.Cleanup(func() { ok(t, unix.Unmount(dir, unix.MNT_DETACH)) })
		return dir
	}
	stale := mount(old)
	ok(t, os.WriteFile(stale+"/marker", []byte("kept"), 0o600))

	ok(t, m.Replug(0))
	if os.WriteFile(stale+"/marker", []byte("lost"), 0o600) == nil {
		t.Error("wrote through a device that is gone")
	}
	if _, err := os.Stat(old); err == nil {
		t.Errorf("%s is still there", old)
	}
	device, _ := m.Device(0)
	wantFiles(t, mount(device), map[string]string{"marker": "kept"})
}

func TestCopyKeepsBytesAndHoles(t *testing.T) {
	from, to := t.TempDir()+"/from", t.TempDir()+"/to"
	ok(t, guest.GrowImage(from, 1024*mib))
	source, err := os.OpenFile(from, os.O_RDWR, 0)
	ok(t, err)
	defer source.Close()
	offsets := []int64{0, 500 * mib, 1024*mib - 4}
	for _, offset := range offsets {
		_, err = source.WriteAt([]byte("data"), offset)
		ok(t, err)
	}
	ok(t, guest.CopyImage(to, from, 2048*mib))
	target, err := os.Open(to)
	ok(t, err)
	defer target.Close()
	for _, offset := range offsets {
		got := make([]byte, 4)
		if _, err := target.ReadAt(got, offset); err != nil || string(got) != "data" {
			t.Errorf("at %d: got %q, %v", offset, got, err)
		}
	}
	var stat syscall.Stat_t
	ok(t, syscall.Stat(to, &stat))
	if stat.Size != 2048*mib || stat.Blocks*512 > 64*mib {
		t.Errorf("the copy has %d bytes in %d blocks", stat.Size, stat.Blocks)
	}
}
