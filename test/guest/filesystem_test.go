package guest_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Before Linux 6.9, xfs keeps no note of the damage that ordinary I/O meets.
func TestDamageToAnXFSIsReportedOnAnOlderKernel(t *testing.T) {
	d := newDisk(t, sizes["xfs"]).plug(talkative, 0)
	p := d.pod("xfs", 0).start()
	for i := range 60 {
		check(t, os.WriteFile(fmt.Sprint(p.TargetPath, "/file", i), nil, 0o600))
	}
	p.stop()
	device, err := os.OpenFile(d.device(), os.O_RDWR, 0)
	check(t, err)
	head := make([]byte, mib)
	_, err = device.ReadAt(head, 0)
	check(t, err)
	_, err = device.WriteAt([]byte("rot"), int64(bytes.Index(head, []byte("XDB3")))+100)
	check(t, errors.Join(err, device.Sync(), device.Close()))

	defer p.start().stop()
	if _, err := os.ReadDir(p.TargetPath); err == nil {
		t.Fatal("the damage did not show")
	}
	reply, err := plugin.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: p.VolumeId})
	if err != nil || !strings.Contains(reply.String(), "FilesystemErrors") {
		t.Fatalf("the volume's health is %q, %v", reply, err)
	}
}

func (d *disk) makeExt4(args ...string) {
	if output, err := exec.Command("mkfs.ext4", append(args, "-q", "-b", "4096", d.device())...).CombinedOutput(); err != nil {
		d.t.Fatalf("%v: %s", err, output)
	}
}

func TestAnExt4ThatTheKernelCannotGrowIsGrownBeforeItsMount(t *testing.T) {
	d := newDisk(t, sizes["ext4"]).plug(talkative, 0)
	d.makeExt4("-O", "sparse_super2")
	d.resize(3 * d.size)
	d.pod("ext4", 0).start().growsTo(d.size).stop()
}

func TestAMountedExt4GrowsUpToItsLimitOfInodes(t *testing.T) {
	const tib, group = mib << 20, 128 * mib
	d := newDisk(t, 16*tib-8*group).plug(talkative, 0)
	d.makeExt4("-i", "4096", "-J", "size=16", "-O", "meta_bg,^resize_inode", "-E", "lazy_itable_init,lazy_journal_init,nodiscard,packed_meta_blocks=1")
	p := d.pod("ext4", 0)
	p.VolumeCapability.GetMount().MountFlags = []string{"noinit_itable,no_prefetch_block_bitmaps"}
	before, err := p.start().holding("kept").capacity()
	check(t, err)
	d.resize(16*tib - mib)
	_, err = plugin.NodeExpandVolume(t.Context(), &csi.NodeExpandVolumeRequest{VolumeId: p.VolumeId, VolumePath: p.TargetPath, CapacityRange: &csi.CapacityRange{RequiredBytes: d.size}})
	check(t, err)
	p.stop()
	after, err := p.start().reads("kept").capacity()
	if p.stop(); err != nil || after-before < 6*group || after-before > 7*group {
		t.Fatalf("it grew by %d bytes, %v; want seven groups less their inodes", after-before, err)
	}
}

// This kernel's btrfs has the older way of parsing options, as ext4 has before Linux 5.17.
func TestARefusedMountOptionIsNamedOnAnOlderKernel(t *testing.T) {
	for lun, kind := range []string{"ext4", "xfs", "btrfs"} {
		p := newDisk(t, sizes[kind]).plug(talkative, lun).pod(kind, lun)
		p.VolumeCapability.GetMount().MountFlags = []string{"noatime,dir_mode=0770,uid=999"}
		if err := p.tryStart(); status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "option dir_mode=***") {
			t.Fatalf("%s: got %v", kind, err)
		}
		p.VolumeCapability.GetMount().MountFlags = nil
		p.start().holding("kept").stop()
		p.VolumeCapability.GetMount().MountFlags = []string{"ro"}
		p.start().reads("kept").stop()
	}
}
