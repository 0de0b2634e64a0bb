package node_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

var (
	filesystems = []string{"ext4", "xfs", "btrfs"}
	allKinds    = []string{"ext4", "xfs", "btrfs", block}
)

// forEach runs a test in parallel for each kind of volume.
func forEach(t *testing.T, kinds []string, test func(t *testing.T, kind string)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

func TestEveryCallCanBeRepeatedAcrossRestarts(t *testing.T) {
	forEach(t, append([]string{"ext2", "ext3"}, allKinds...), func(t *testing.T, kind string) {
		n := newNode(t)
		d, v := n.newVolume("a", kind, 3)
		thrice := func(call func() error) {
			t.Helper()
			must(t, call())
			must(t, call())
			n.restart()
			v.id = strings.ToUpper(v.id)
			must(t, call())
		}
		thrice(v.stage)
		thrice(v.publish)
		if mounts := mountsAt(t, v.target); len(mounts) != 1 || kind != block && (mounts[0].FSType != kind || len(mountsAt(t, v.staging)) != 1) {
			t.Fatalf("want one %s mount at each path, and the target has %v", kind, mounts)
		}
		v.write("kept")
		thrice(v.unpublish)
		thrice(v.unstage)
		v.wantUnmounted()
		if exists(v.target) {
			t.Fatal("the target is still there")
		}

		d.detach()
		v = n.volume(d.attach(7), kind)
		v.up()
		v.wantData("kept")
		v.down()
	})
}

func TestOnlyALUNAndAUdevLinkAreNeeded(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t, withoutMetadata, trustingLUNs)
		writeFile(t, n.config.StateDir, "a file, so that no record can be stored")
		d, v := n.newVolume("a", kind, 2)
		must(t, os.RemoveAll(n.path("sys")))
		must(t, os.MkdirAll(n.path("dev/disk/azure/scsi1"), 0o755))
		must(t, os.Symlink(d.loop.Name(), n.path("dev/disk/azure/scsi1/lun2")))
		v.attachment = map[string]string{"LUN": "/dev/disk/azure/scsi1/lun2"}
		v.up()
		v.write("kept")
		if got := n.counter("azdisk_node_unverified_stages_total", ""); got != 1 {
			t.Fatalf("%v stages were counted as unverified, want 1", got)
		}
		n.restart()
		v.down()
		v.up()
		v.wantData("kept")
		v.down()
	})
}

func TestMountsLeftByAnotherPluginAreTakenOver(t *testing.T) {
	t.Parallel()
	n := newNode(t, withoutMetadata)
	d := n.legacyDisk("a").attach(0)
	v := n.volume(d, "ext4").onlyLUN()
	must(t, os.Mkdir(v.target, 0o750))
	run(t, "mount", d.device(), v.staging)
	run(t, "mount", "--bind", v.staging, v.target)

	must(t, errorOf(v.stats()))
	second := v.secondPod()
	must(t, second.publish())
	second.wantData("a")
	n.forget()
	v.up()
	n.forget()
	wantError(t, v.unstage(), fault.Precondition, v.target)
	must(t, second.unpublish())
	v.down()
}

func TestStatsAreThoseOfTheVolume(t *testing.T) {
	forEach(t, allKinds, func(t *testing.T, kind string) {
		n := newNode(t)
		d, v := n.newVolume("a", kind, 0)
		wantError(t, errorOf(v.stats()), fault.NotFound)
		v.up()
		defer v.down()
		before, err := v.stats()
		must(t, err)
		if kind == block {
			if len(before) != 1 || before[0].GetTotal() != d.size() {
				t.Fatalf("got %v for a device of %d bytes", before, d.size())
			}
			return
		}
		v.write(strings.Repeat("x", 8<<20))
		must(t, errorOf(v.stats()))
		run(t, "sync", "-f", v.target)
		after, err := v.stats()
		must(t, err)
		if total := after[0].GetTotal(); total > d.size() || total < d.size()/2 || after[0].GetUsed()-before[0].GetUsed() < 8<<20 {
			t.Fatalf("8 MiB were written to a disk of %d bytes, and %v became %v", d.size(), before, after)
		}
		if after[1].GetUnit() != csi.VolumeUsage_INODES || kind != "btrfs" && after[1].GetUsed() != before[1].GetUsed()+1 {
			t.Fatalf("one file was made, and %v became %v", before[1], after[1])
		}
		if findings := v.findings(); findings != "" {
			t.Fatalf("a sound volume is reported as %s", findings)
		}
	})
}

// After a final error kubelet never unstages, and the disk would be detached under its mount.
func TestNoStageFailsForGoodWhileTheVolumeIsMounted(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, v := n.newVolume("a", "ext4", 0)
	v.up()
	defer v.down()
	for _, kind := range []string{"xfs", block} {
		other := *v
		other.fsType = kind
		wantError(t, other.stage(), fault.Unavailable, "unstage it first")
	}
	wantError(t, v.with("ro").stage(), fault.Unavailable, "for writing")
	wantError(t, v.with(`context="system_u:object_r:container_file_t:s0:c1,c2"`).stage(), fault.Unavailable, "SELinux")
	wantError(t, v.with("bind").stage(), fault.Unavailable, "InvalidRequest")
	wantError(t, v.publishReadOnly(), fault.Conflict)
	writeFile(t, v.recordPath(), "{torn")
	wantError(t, v.stage(), fault.Unavailable, "UnreadableRecord")
	v.write("still writable")

	_, raw := n.newVolume("b", block, 1)
	must(t, raw.stage())
	other := *raw
	other.fsType = "ext4"
	wantError(t, other.stage(), fault.Conflict)
	must(t, raw.publish())
	wantError(t, other.stage(), fault.Unavailable, "unstage it first")
	raw.down()
}

func TestOneVolumesCallsLeaveAnothersMountsAlone(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t)
		_, a := n.newVolume("a", kind, 0)
		_, b := n.newVolume("b", kind, 1)
		a.up()
		a.write("a")
		must(t, b.stage())

		b.target = a.target
		wantError(t, b.publish(), fault.Conflict)
		wantError(t, errorOf(b.stats()), fault.NotFound)
		wantError(t, errorOf(b.expand(0)), fault.NotFound)
		must(t, b.unpublish())
		must(t, b.unstage())
		if kind != block {
			b.staging, b.target = a.staging, a.target+"-b"
			wantError(t, b.stage(), fault.Conflict, a.id)
			wantError(t, b.publish(), fault.Precondition, a.id)
			must(t, b.unstage())
		}
		must(t, a.publish())
		a.wantData("a")
		a.down()
	})
}

func TestASingleWriterVolumeHasOnePod(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t)
		_, v := n.newVolume("a", kind, 0)
		v.mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
		v.up()
		n.restart()
		must(t, v.publish())
		second := v.secondPod()
		wantError(t, second.publish(), fault.Precondition, v.target)
		must(t, v.unpublish())
		must(t, second.publish())
		second.down()
	})
}

func TestMountOptionsReachTheKernel(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.usedVolume("a", "ext4", 0)
	wantError(t, v.with("noatime,bind").stage(), fault.Invalid, "bind")
	if err := v.with("no-such-option=hunter2").stage(); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("want a failure that does not repeat the options, got %v", err)
	}
	v.wantUnmounted()

	v = n.volume(d, "ext4").with("noatime,nosuid", "commit=17")
	v.up()
	defer v.down()
	m := mountsAt(t, v.target)[0]
	if !strings.Contains(m.Options, "noatime") || !strings.Contains(m.Options, "nosuid") || !strings.Contains(m.VFSOptions, "commit=17") {
		t.Fatalf("mounted with %s and %s", m.Options, m.VFSOptions)
	}
}

// A node without SELinux has no labels to get wrong, so the stage goes on. The guest test covers a node with a policy.
func TestAnSELinuxContextReachesMountWhole(t *testing.T) {
	const label = `context="system_u:object_r:container_file_t:s0:c1,c2"`
	n := newNode(t)
	_, v := n.newVolume("a", "ext4", 0)
	n.wrapTool("mount", `printf '%s\n' "$@" >arguments; exec "$real" "$@"`)
	v = v.with("noatime," + label)
	v.up()
	defer v.down()
	must(t, v.stage())
	if got := readFile(t, n.path("arguments")); !strings.Contains(got, ",noatime,"+label+"\n") {
		t.Fatalf("mount was given:\n%s", got)
	}
}

func TestPathsMayLeadThroughSymlinks(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, v := n.newVolume("a", "ext4", 0)
	must(t, os.Symlink("kubelet", n.path("link")))
	linked := *v
	linked.staging = strings.Replace(v.staging, "/kubelet/", "/link/", 1) + "/"
	linked.target = strings.Replace(v.target, "/kubelet/", "/link/", 1)
	linked.up()
	linked.up()
	if len(mountsAt(t, v.staging)) != 1 || len(mountsAt(t, v.target)) != 1 {
		t.Fatal("want one mount at each path")
	}
	linked.down()
	v.wantUnmounted()
}

func TestAKubeletDirectoryThatShowsTwiceIsNoPublication(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, v := n.newVolume("a", "ext4", 0)
	kubelet, twin := n.path("kubelet"), n.path("twin")
	must(t, os.Mkdir(twin, 0o755))
	must(t, unix.Mount(kubelet, kubelet, "", unix.MS_BIND, ""))
	must(t, unix.Mount("", kubelet, "", unix.MS_SHARED, ""))
	must(t, unix.Mount(kubelet, twin, "", unix.MS_BIND, ""))
	v.mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	must(t, v.stage())
	must(t, v.publishReadOnly())
	propagated := mountsAt(t, filepath.Join(twin, "pods/1/a"))
	if len(propagated) != 1 || !strings.HasPrefix(propagated[0].Options, "ro") {
		t.Fatalf("the host would see %+v, want a read-only mount", propagated)
	}
	v.down()
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, good := n.newVolume("a", "ext4", 0)
	before := d.checksum()
	for complaint, spoil := range map[string]func(*volume){
		"volume_id":           func(v *volume) { v.id = "" },
		"staging_target_path": func(v *volume) { v.staging = "relative/path" },
		"LUN is required":     func(v *volume) { v.attachment = nil },
		"not a LUN":           func(v *volume) { v.attachment = map[string]string{"LUN": "64"} },
		"fsType":              func(v *volume) { v.fsType = "ext4; reboot" },
		"partition":           func(v *volume) { v.attributes = map[string]string{"partition": "../1"} },
		"fsBlockSize":         func(v *volume) { v.attributes = map[string]string{"fsblocksize": "$(reboot)"} },
		"unclosed quote":      func(v *volume) { v.flags = []string{`context="a`} },
		"access mode":         func(v *volume) { v.mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER },
	} {
		v := *good
		spoil(&v)
		wantError(t, v.stage(), fault.Invalid, complaint)
	}
	unstaged := *good
	unstaged.staging = ""
	wantError(t, unstaged.publish(), fault.Precondition, "staging_target_path")
	if d.checksum() != before {
		t.Fatal("the disk changed")
	}
}
