package node_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func impatient(c *plugin.NodeOptions) { c.DeviceWait = 100 * time.Millisecond }

// wantCapacityAbove measures what the pod sees.
func (v *volume) wantCapacityAbove(size int64) {
	v.t.Helper()
	usage, err := v.stats()
	must(v.t, err)
	if total := usage[0].GetTotal(); total <= size {
		v.t.Fatalf("the pod sees %d bytes, want more than %d", total, size)
	}
}

// Growing a mounted ext4 needs a capability that containers often lack, so the guest test covers it.
func TestExpansionReportsTheSizeThatItMeasured(t *testing.T) {
	forEach(t, []string{"xfs", "btrfs", block}, func(t *testing.T, kind string) {
		n := newNode(t, impatient)
		d, v := n.newVolume("a", kind, 0)
		old := d.size()
		v.up()
		v.write("a")
		reader := v.secondPod()
		must(t, reader.publishReadOnly())

		wantError(t, errorOf(v.expand(2*old)), fault.Unavailable, "not yet")
		if readFile(t, filepath.Join(d.sysDir(), "device/rescan")) != "1" {
			t.Fatal("the kernel was not asked for the new size")
		}
		d.resize(3 * old)
		for _, pod := range []*volume{reader, v} {
			if size, err := pod.expand(2 * old); err != nil || size != 3*old {
				t.Fatalf("got %d, %v; want %d", size, err, 3*old)
			}
			pod.wantCapacityAbove(2 * old)
			pod.wantData("a")
		}
		must(t, reader.unpublish())
		v.down()
	})
}

func TestARestoreOntoALargerDiskFillsIt(t *testing.T) {
	forEach(t, append([]string{"ext2"}, filesystems...), func(t *testing.T, kind string) {
		n := newNode(t)
		source, _ := n.usedVolume("a", kind, 0)
		d := source.clone("b")
		d.resize(3 * source.size())
		v := n.volume(d.attach(1), kind)
		v.up()
		v.wantCapacityAbove(2 * source.size())
		v.wantData("a")
		if size, err := v.expand(d.size()); err != nil || size != d.size() {
			t.Fatalf("expanding a filesystem that fills its disk gave %d, %v", size, err)
		}
		v.down()
	})
}

// wantNoGrowth requires every stage to fail, and to leave nothing mounted, until the fault is mended.
func (v *volume) wantNoGrowth(old int64, mend func()) {
	v.t.Helper()
	for try := range 2 {
		if v.stage() == nil {
			v.t.Fatalf("stage %d succeeded", try)
		}
		v.wantUnmounted()
	}
	mend()
	v.up()
	v.wantCapacityAbove(2 * old)
	v.wantData("a")
	v.down()
}

func TestAGrowthThatDidNotHappenFailsTheStage(t *testing.T) {
	for kind, tool := range map[string]string{"ext2": "resize2fs", "btrfs": "btrfs"} {
		for _, script := range []string{"exit 0", "echo no room; exit 1"} {
			t.Run(kind+" "+script, func(t *testing.T) {
				n := newNode(t)
				d, v := n.usedVolume("a", kind, 0)
				old := d.size()
				d.resize(3 * old)
				v.wantNoGrowth(old, n.wrapTool(tool, script))
			})
		}
	}
}

func TestAGrowthThatTheKernelRefusesIsNoSuccess(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d := n.newDisk("a", largeDisk)
	failFrom := d.attachFailing(0)
	v := n.volume(d, "xfs")
	v.up()
	v.write("a")
	failFrom(3 * largeDisk)
	d.resize(3 * largeDisk)
	failFrom(largeDisk)
	if size, err := v.expand(3 * largeDisk); err == nil {
		t.Fatalf("the expansion reported %d bytes", size)
	}
	must(t, v.stage())
	v.down()
	v.wantNoGrowth(largeDisk, func() { failFrom(3 * largeDisk) })
}

func TestAGrowthThatIsKilledAndThenFailsIsNoFinalError(t *testing.T) {
	n := newNode(t)
	d, v := n.usedVolume("a", "btrfs", 0)
	d.resize(3 * d.size())
	n.wrapTool("btrfs", `[ -e started ] && exit 1; `+untilReleased)
	client, kill := n.startPlugin()
	killed := inBackground(func() error { return errorOf(client.NodeStageVolume(t.Context(), v.stageRequest())) })
	eventually(t, "the growth runs", func() bool { return n.toolStarts() == 1 })
	kill()
	<-killed

	wantError(t, v.stage(), fault.Unavailable, "grow the filesystem")
	v.down()
}

func TestThePartitionAttributeSelectsAPartition(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "partx")
	n := newNode(t, impatient)
	d := n.newDisk("a", smallDisk)
	d.writeAt(446, partitionTable(2048, uint32((smallDisk-mib)/512)))
	seed := n.path("seed")
	writeFile(t, filepath.Join(seed, "data"), "in the partition")
	run(t, "mkfs.ext4", "-q", "-F", "-b", "4096", "-d", seed, "-E", "offset=1048576", d.file, "63M")
	v := n.volume(d.attach(0), "ext4")
	run(t, "partx", "--update", d.loop.Name())
	must(t, unix.Mknod(d.device()+"p1", unix.S_IFBLK|0o600, int(deviceNumber(t, d.loop.Name()+"p1"))))
	writeFile(t, filepath.Join(d.sysDir(), d.name+"p1", "partition"), "1\n")

	v.wantRefused("NotBlank", d)
	v.attributes["partition"] = "2"
	wantError(t, v.refusal("DeviceMissing", d), fault.Unavailable, "no partition 2")
	v.attributes["partition"] = "1"
	v.up()
	v.wantData("in the partition")
	d.resize(2 * smallDisk)
	// On FailedPrecondition, kubelet would not ask again.
	wantError(t, errorOf(v.expand(d.size())), fault.Unavailable, "grow the partition")
	v.down()
}

func TestStageWaitsForTheDiskAndRescansOnlyItsController(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	scans := map[string]string{"host1": dataController, "host0": "f8b3781a-1e82-4818-a1c3-63d806ec15bb"}
	for host, controller := range scans {
		dir := n.path("sys/devices", controller, host, "scsi_host", host)
		writeFile(t, n.path("sys/devices", controller, "device_id"), "{"+controller+"}\n")
		writeFile(t, filepath.Join(dir, "scan"), "")
		must(t, os.Symlink(dir, n.path("sys/class/scsi_host", host)))
	}
	d := n.newDisk("a", smallDisk)
	d.lun = 12
	v := n.volume(d, "ext4")
	staged := inBackground(v.stage)
	eventually(t, "the LUN is rescanned", func() bool { return readFile(t, n.path("sys/class/scsi_host/host1/scan")) == "0 0 12" })
	wantError(t, v.unstage(), fault.Busy, "waiting for a data disk at LUN 12")
	d.attach(12)
	must(t, <-staged)
	if readFile(t, n.path("sys/class/scsi_host/host0/scan")) != "" {
		t.Fatal("the OS disk's controller was rescanned")
	}
	v.down()
}

func TestTwoDisksAtOneLUNAreAnError(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.newVolume("a", "ext4", 0)
	n.newDisk("b", smallDisk).plug(0)
	v.wantRefused("AmbiguousDevice", d)
}

func TestPerfProfilesTuneTheDevice(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.newVolume("a", block, 0)
	files := []string{"queue/scheduler", "queue/read_ahead_kb", "queue/max_sectors_kb", "queue/nr_requests", "device/queue_depth"}
	for _, file := range files {
		writeFile(t, filepath.Join(d.sysDir(), file), "-")
	}
	wantSettings := func(want string) {
		t.Helper()
		must(t, v.stage())
		var got []string
		for _, file := range files {
			got = append(got, readFile(t, filepath.Join(d.sysDir(), file)))
		}
		if strings.Join(got, " ") != want {
			t.Fatalf("the settings are %q, want %s", got, want)
		}
	}
	v.attributes = map[string]string{"perfProfile": "Basic", "skuName": "Premium_LRS"}
	wantSettings("- - - - -")
	n.restart(func(c *plugin.NodeOptions) { c.Tune = true })
	// The disk bursts to 3500 IOPS and 170 MB/s, and this VM allows 3200 and 45.
	n.metadata.set("vmSize", "Standard_D2s_v3")
	wantSettings("mq-deadline 8 19 10 10")

	v.attributes = map[string]string{"perfProfile": "advanced", "device-setting/queue/read_ahead_kb": "4096", "device-setting/device/queue_depth": "64"}
	wantSettings("mq-deadline 4096 19 10 64")
	v.attributes["device-setting/queue/no_such_file"] = "1"
	wantError(t, v.stage(), fault.Precondition, "no_such_file")
}
