package guest_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var sizes = map[string]int64{"ext4": 64 * mib, "xfs": 320 * mib, "btrfs": 320 * mib, "block": 16 * mib}

// A pod uses one volume.
type pod struct {
	t *testing.T
	*csi.NodePublishVolumeRequest
}

func (d *disk) pod(kind string, lun int) pod {
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
	}
	if kind != "block" {
		capability.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: kind}}
	}
	return pod{d.t, &csi.NodePublishVolumeRequest{
		VolumeId: d.id(), VolumeCapability: capability, StagingTargetPath: "/tmp/staged/" + d.name, TargetPath: "/tmp/pods/" + d.name,
		PublishContext: map[string]string{
			"LUN": strconv.Itoa(lun), "diskUniqueID": d.name, "diskSizeBytes": fmt.Sprint(d.size), "attachedAt": time.Now().Format(time.RFC3339),
		},
	}}
}

func (p pod) tryStart() error {
	_, err := plugin.NodeStageVolume(p.t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: p.VolumeId, VolumeCapability: p.VolumeCapability, StagingTargetPath: p.StagingTargetPath, PublishContext: p.PublishContext, VolumeContext: p.VolumeContext,
	})
	if err == nil {
		_, err = plugin.NodePublishVolume(p.t.Context(), p.NodePublishVolumeRequest)
	}
	return err
}

func (p pod) start() pod {
	p.t.Helper()
	check(p.t, p.tryStart())
	return p
}

func (p pod) stop() {
	p.t.Helper()
	_, unpublish := plugin.NodeUnpublishVolume(p.t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: p.VolumeId, TargetPath: p.TargetPath})
	_, unstage := plugin.NodeUnstageVolume(p.t.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: p.VolumeId, StagingTargetPath: p.StagingTargetPath})
	check(p.t, errors.Join(unpublish, unstage))
	p.wantNoMounts()
}

func (p pod) wantNoMounts() {
	p.t.Helper()
	if table := get(p.t, "/proc/self/mountinfo"); strings.Contains(table, p.TargetPath+" ") || strings.Contains(table, p.StagingTargetPath+" ") {
		p.t.Fatalf("the volume is mounted:\n%s", table)
	}
}

func (p pod) wantRefusal(reason string) {
	p.t.Helper()
	delete(p.PublishContext, "attachedAt") // A LUN goes stale long after its attach.
	if err := p.tryStart(); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), reason) {
		p.t.Fatalf("got %v, want a retryable %s", err, reason)
	}
	p.wantNoMounts()
}

func (p pod) file() string {
	if p.VolumeCapability.GetBlock() != nil {
		return p.TargetPath
	}
	return p.TargetPath + "/data"
}

func (p pod) store(text string) error {
	file, err := os.OpenFile(p.file(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Sync(), file.Close())
	}
	return err
}

func (p pod) holding(text string) pod {
	p.t.Helper()
	check(p.t, p.store(text))
	return p
}

func (p pod) reads(want string) pod {
	p.t.Helper()
	file, err := os.Open(p.file())
	check(p.t, err)
	defer file.Close()
	got := make([]byte, len(want))
	if _, err := file.ReadAt(got, 0); err != nil || string(got) != want {
		p.t.Fatalf("the pod reads %q, %v; want %q", got, err, want)
	}
	return p
}

func (p pod) capacity() (int64, error) {
	reply, err := plugin.NodeGetVolumeStats(p.t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: p.VolumeId, VolumePath: p.TargetPath})
	if err != nil {
		return 0, err
	}
	return reply.GetUsage()[0].GetTotal(), nil
}

// growsTo expands the volume, and has the pod use the new room.
func (p pod) growsTo(size int64) pod {
	p.t.Helper()
	reply, err := plugin.NodeExpandVolume(p.t.Context(), &csi.NodeExpandVolumeRequest{VolumeId: p.VolumeId, VolumePath: p.TargetPath, CapacityRange: &csi.CapacityRange{RequiredBytes: size}})
	check(p.t, err)
	if seen, err := p.capacity(); err != nil || reply.GetCapacityBytes() != size || seen < size*2/3 {
		p.t.Fatalf("asked for %d bytes, was told %d, and the pod sees %d, %v", size, reply.GetCapacityBytes(), seen, err)
	}
	if p.VolumeCapability.GetMount() != nil {
		file, err := os.Create(p.TargetPath + "/large")
		check(p.t, err)
		check(p.t, errors.Join(unix.Fallocate(int(file.Fd()), 0, 0, size/2), file.Close()))
	}
	return p
}

func get(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	check(t, err)
	return strings.TrimSpace(string(content))
}

// untouched plugs in a blank disk that is no data disk, and checks at the end of the test that it is still blank.
func untouched(t *testing.T, lun int) *disk {
	d := newDisk(t, sizes["ext4"]).plug(system, lun)
	before := d.checksum()
	t.Cleanup(func() {
		if d.checksum() != before {
			t.Errorf("the decoy at LUN %d was written to", lun)
		}
	})
	return d
}

func TestDisksAreFoundAtTheirLUNsAmongDecoys(t *testing.T) {
	untouched(t, 0)
	untouched(t, 1)
	// LUN 0 comes last, so that the others must be found while it is empty.
	var disks []*disk
	for _, lun := range []int{5, 63, 1, 0} {
		d := newDisk(t, sizes["ext4"]).plug(silent, lun)
		if found, _ := filepath.Glob(d.scsiPattern()); len(found) > 0 {
			t.Fatal("the guest found the disk without the plugin's rescan")
		}
		d.pod("ext4", lun).start().holding(d.name).stop()
		disks = append(disks, d)
	}
	for _, d := range disks {
		d.remove()
	}
	for i, d := range disks {
		d.plug(talkative, i).pod("ext4", i).start().reads(d.name).stop()
	}
}

func TestADiskThatArrivesDuringTheCallIsStaged(t *testing.T) {
	for _, c := range []controller{silent, talkative} {
		d := newDisk(t, sizes["block"])
		p, started := d.pod("block", 9), make(chan error)
		go func() { started <- p.tryStart() }()
		time.Sleep(2 * time.Second)
		d.plug(c, 9)
		check(t, <-started)
		p.holding(d.name).stop()
		d.remove()
	}
}

func TestAnotherDiskAtAFreedLUNIsNotTakenForTheFirst(t *testing.T) {
	for _, kind := range []string{"ext4", "block"} {
		// After unplug, the guest takes the second disk for the first one's device, with its old size.
		for name, free := range map[string]func(*disk){"noticed": (*disk).remove, "unnoticed": (*disk).unplug} {
			t.Run(kind+" "+name, func(t *testing.T) {
				a, b := newDisk(t, sizes[kind]), newDisk(t, sizes[kind]+16*mib)
				b.plug(silent, 3).pod(kind, 3).start().holding("b").stop()
				before := b.checksum()
				b.remove()
				stale := a.plug(silent, 2).pod(kind, 2).start().holding("a")
				stale.stop()
				free(a)
				b.plug(silent, 2)

				stale.wantRefusal("MetadataNamesAnotherDisk")
				set(t, await(t, b.scsiPattern())+"/rescan", "1")
				if b.checksum() != before {
					t.Fatal("the second disk changed")
				}
				b.pod(kind, 2).start().reads("b").stop()
				a.plug(silent, 3).pod(kind, 3).start().reads("a").stop()
			})
		}
	}
}

func TestAStaleDeviceIsJudgedByWhatIsOnTheDiskNow(t *testing.T) {
	a, b := newDisk(t, sizes["ext4"]), newDisk(t, 2*sizes["ext4"])
	b.plug(silent, 3).pod("ext4", 3).start().holding("b").stop()
	b.remove()
	stale := a.plug(silent, 2).pod("ext4", 2).start().holding("a")
	stale.stop()
	// An open device keeps the first disk's superblock in the page cache, and metadata lags too.
	cached, err := os.Open(a.device())
	check(t, err)
	defer cached.Close()
	_, err = cached.Read(make([]byte, mib))
	check(t, err)
	a.unplug()
	b.plug(silent, 2)
	listed.Store(2, a.id())
	stale.wantRefusal("ForeignFilesystem")
	listed.Store(2, b.id())
	b.pod("ext4", 2).start().reads("b").stop()
}

// Before Linux 6.15, even an ext4 that was shut down writes its superblock when it is unmounted.
func TestADiskThatTookALUNUnderAMountIsSpared(t *testing.T) {
	for kind, size := range sizes {
		if kind == "block" {
			continue
		}
		t.Run(kind, func(t *testing.T) {
			a, b := newDisk(t, size), newDisk(t, size)
			b.plug(silent, 3).pod(kind, 3).start().holding("b").stop()
			before := b.checksum()
			b.remove()
			p := a.plug(silent, 2).pod(kind, 2).start().holding("a")
			// Until the node notices, nothing may be left to write.
			unix.Sync()
			time.Sleep(3 * time.Second)
			a.unplug()
			b.plug(silent, 2)
			// On a busy machine, metadata can be too slow for one check.
			for range 10 {
				reply, err := plugin.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: p.VolumeId})
				if check(t, err); !strings.Contains(reply.String(), "DeviceChanged") {
					break
				}
				time.Sleep(time.Second)
			}
			if p.store("astray") == nil {
				t.Error("the pod can still write")
			}
			p.stop()
			b.pod("block", 2).start().stop() // This finds the device anew.
			if b.checksum() != before {
				t.Error("the other disk has changed")
			}
		})
	}
}

func TestASmallerDiskIsNotGrownToItsPredecessorsSize(t *testing.T) {
	a, b := newDisk(t, 2*sizes["btrfs"]), newDisk(t, sizes["btrfs"])
	b.plug(silent, 3).pod("btrfs", 3).start().holding("b").stop()
	b.remove()
	a.plug(silent, 2).pod("btrfs", 2).start().stop()
	a.unplug()
	p := b.plug(silent, 2).pod("btrfs", 2).start().reads("b")
	if size, err := p.capacity(); err != nil || size > sizes["btrfs"] {
		t.Errorf("a disk of %d bytes has a filesystem of %d (%v)", sizes["btrfs"], size, err)
	}
	p.stop()
}

func TestRemovalUnderALiveMount(t *testing.T) {
	for kind, size := range sizes {
		t.Run(kind, func(t *testing.T) {
			d := newDisk(t, size).plug(talkative, 4)
			p := d.pod(kind, 4).start().holding("kept")
			d.remove()
			if _, err := p.capacity(); status.Code(err) != codes.FailedPrecondition || p.store("lost") == nil {
				t.Fatalf("the mount is not broken, or not reported so: %v", err)
			}
			d.plug(talkative, 4)
			// This kernel cannot mount a btrfs beside a dead mount of itself, so its pod has to stop first.
			if kind == "btrfs" {
				if err := p.tryStart(); status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "BrokenMount") {
					t.Fatalf("got %v", err)
				}
				p.stop()
			}
			p.start().reads("kept").holding("more")
			d.remove()
			p.stop()
		})
	}
}

func TestOnlineGrowth(t *testing.T) {
	for kind, size := range sizes {
		t.Run(kind, func(t *testing.T) {
			d := newDisk(t, size).plug(silent, 6)
			p := d.pod(kind, 6).start().holding("kept")
			d.resize(3 * size)
			if sectors := get(t, await(t, d.scsiPattern()+"/block/*/size")); sectors != fmt.Sprint(size/512) {
				t.Fatal("the guest saw the new size without the plugin's rescan")
			}
			p.growsTo(3 * size).reads("kept").stop()
		})
	}
}

func TestALargerCloneMountsBesideItsSource(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			d := newDisk(t, sizes[kind]).plug(talkative, 0)
			// The clone is taken with the write still in the journal.
			source := d.pod(kind, 0).start().holding("source")
			c := d.clone()
			c.resize(3 * d.size)
			clone := c.plug(talkative, 1).pod(kind, 1)
			clone.PublishContext["diskOrigin"] = "copy"
			clone.start().reads("source").holding("clone!")
			if seen, err := clone.capacity(); err != nil || seen < 2*d.size {
				t.Fatalf("the clone's pod sees %d bytes, %v", seen, err)
			}
			source.reads("source").stop()
			source.start().reads("source")
			clone.stop()
			clone.start().reads("clone!").stop()

			// A clone that has the node first must not keep its source out.
			source.holding("latest").stop()
			twin := d.clone().plug(talkative, 2).pod(kind, 2)
			twin.PublishContext["diskOrigin"] = "copy"
			twin.start().reads("latest").holding("twin!!")
			source.start().reads("latest").stop()
			twin.reads("twin!!").stop()
			source.start().reads("latest").stop()
		})
	}
}

func TestAReadOnlySnapshotOfALiveFilesystemStaysUnchanged(t *testing.T) {
	d := newDisk(t, sizes["ext4"]).plug(talkative, 0)
	source := d.pod("ext4", 0).start().holding("kept")
	snapshot := d.clone().plug(talkative, 1)
	source.stop()
	before, p := snapshot.checksum(), snapshot.pod("ext4", 1)
	p.PublishContext["diskOrigin"], p.VolumeCapability.GetMount().MountFlags = "copy", []string{"ro"}
	if err := p.tryStart(); status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "JournalNotReplayed") || snapshot.checksum() != before {
		t.Fatalf("got %v, want a refusal that leaves the disk as it was", err)
	}
	writer := snapshot.pod("ext4", 1)
	writer.PublishContext["diskOrigin"] = "copy"
	writer.start().stop()
	before = snapshot.checksum()
	if p.start().reads("kept").store("more") == nil {
		t.Fatal("a write succeeded")
	}
	if p.stop(); snapshot.checksum() != before {
		t.Fatal("the disk changed")
	}
}

func TestTheKernelAcceptsTheBasicProfile(t *testing.T) {
	d := newDisk(t, sizes["block"]).plug(talkative, 0)
	p := d.pod("block", 0)
	p.VolumeContext = map[string]string{"perfProfile": "basic", "skuName": "Premium_LRS"}
	p.start().stop()
	for file, want := range map[string]string{"queue/scheduler": "[mq-deadline]", "queue/read_ahead_kb": "8", "queue/nr_requests": "11", "device/queue_depth": "11"} {
		if got := get(t, await(t, d.scsiPattern()+"/block/*/"+file)); !strings.HasPrefix(got, want) {
			t.Errorf("%s is %q, want %s", file, got, want)
		}
	}
}

func TestNVMe(t *testing.T) {
	remote, local := newNVMeSubsystem(t, "remote", "MSFT NVMe Accelerator v1.0"), newNVMeSubsystem(t, "local", "Microsoft NVMe Direct Disk v2")
	remote.serve(1, untouched(t, 10))
	local.serve(2, untouched(t, 11))
	attach := func(d *disk, lun int) {
		listed.Store(lun, d.id())
		remote.serve(lun+2, d)
	}
	detach := func(lun int) {
		listed.Delete(lun)
		check(t, os.Remove(remote.namespace(lun+2)))
		// The guest drops the namespace in the background.
		for present := true; present; time.Sleep(50 * time.Millisecond) {
			present = false
			files, _ := filepath.Glob("/sys/block/nvme*/nsid")
			for _, file := range files {
				id, _ := os.ReadFile(file)
				model, _ := os.ReadFile(filepath.Dir(file) + "/device/model")
				present = present || string(id) == fmt.Sprintln(lun+2) && strings.HasPrefix(string(model), "MSFT")
			}
		}
	}
	a, b := newDisk(t, sizes["ext4"]).plug(system, 12), newDisk(t, sizes["ext4"]).plug(system, 13)
	first := a.pod("ext4", 0)
	first.wantRefusal("DeviceMissing")

	attach(b, 5)
	attach(a, 0)
	first.start().holding("a").stop()
	b.pod("ext4", 5).start().holding("b").stop()

	detach(0)
	detach(5)
	before := b.checksum()
	attach(b, 0)
	first.wantRefusal("MetadataNamesAnotherDisk")
	if b.checksum() != before {
		t.Fatal("the second disk changed")
	}

	second := b.pod("ext4", 0).start().reads("b")
	b.resize(3 * b.size)
	set(t, await(t, b.scsiPattern())+"/rescan", "1")
	set(t, remote.namespace(2)+"/revalidate_size", "1")
	second.growsTo(b.size).reads("b")

	detach(0)
	if _, err := second.capacity(); status.Code(err) != codes.FailedPrecondition {
		t.Fatalf("the removed namespace's mount is reported as %v", err)
	}
	second.stop()
}
