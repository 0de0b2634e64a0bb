package node_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

var briefly = metadataWait(300 * time.Millisecond)

func TestTheLUNAloneIsNeverEnough(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusGone, http.StatusOK} {
		for contents, other := range map[string]func(*node) *disk{
			"unmarked": func(n *node) *disk { return n.legacyDisk("b") },
			"blank":    func(n *node) *disk { return n.newDisk("b", smallDisk) },
		} {
			t.Run(fmt.Sprint(status, " ", contents), func(t *testing.T) {
				t.Parallel()
				n := newNode(t, briefly)
				n.metadata.answerWith(status)
				stale, b := n.volume(n.newDisk("a", smallDisk), "ext4").old(), other(n).plug(0)
				stale.wantRefused("NoEvidence", b)
				stale.attachment["attachedAt"] = time.Now().Add(time.Hour).Format(time.RFC3339)
				stale.wantRefused("NoEvidence", b)
			})
		}
	}
}

func TestANewAttachmentNeedsNoMetadata(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		// The test would run into its limit, if it waited.
		n := newNode(t, metadataWait(time.Hour))
		n.metadata.answerWith(neverAnswers)
		d, _ := n.usedVolume("a", kind, 0)
		clone := n.volume(d.clone("b").plug(1), kind)
		clone.up()
		clone.wantData("a")
		clone.down()
	})
}

func TestOneThrottledRequestDoesNotLetACloneIn(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	a, stale := n.usedVolume("a", "ext4", 0)
	a.detach()
	b := a.clone("b").attach(0)
	n.metadata.change(func() { n.metadata.throttled = 1 })
	stale.wantRefused("MetadataNamesAnotherDisk", b)

	// Nor does silence cancel what it has said.
	n.metadata.answerWith(http.StatusInternalServerError)
	stale.wantRefused("MetadataNamesAnotherDisk", b)
}

func TestADeviceThatAPodUsesIsNotGivenToAnother(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t, briefly)
		b, inUse := n.newVolume("b", block, 0)
		inUse.up()
		defer inUse.down()
		a := n.newDisk("a", smallDisk)
		n.metadata.list(0, a.id)
		n.volume(a, kind).old().wantRefused("DeviceInUse", b)
		n.volume(a, kind).wantRefused("DeviceInUse", b)
	})
}

func TestAMistakeOnLaggingMetadataDoesNotOutlastIt(t *testing.T) {
	forEach(t, []string{"unmarked", "blank"}, func(t *testing.T, contents string) {
		n := newNode(t)
		a, b := n.legacyDisk("a"), n.newDisk("b", smallDisk)
		if contents == "unmarked" {
			b.makeExt4("b")
		}
		n.metadata.list(0, a.id)
		stale := n.volume(a, "ext4").old()
		b.plug(0)
		stale.up()
		stale.down()

		n.restart(withoutMetadata)
		stale.wantRefused("NoEvidence", b)
		for _, owner := range []*volume{n.volume(b, "ext4"), n.volume(a.plug(1), "ext4")} {
			owner.up()
			owner.down()
		}
	})
}

func TestABlockLevelRestoreMounts(t *testing.T) {
	forEach(t, []string{"same node", "another node", "another controller"}, func(t *testing.T, where string) {
		n := newNode(t)
		a, _ := n.usedVolume("a", "ext4", 0)
		b, mover := n.newVolume("b", block, 1)
		mover.up()
		run(t, "dd", "if="+a.device(), "of="+mover.target, "bs=1M", "conv=notrunc,fsync,sparse")
		mover.down()
		restored := n.volume(b, "ext4")
		if where != "same node" {
			n.forget()
		}
		if where == "another controller" {
			n.restart(metadataWait(100 * time.Millisecond))
			restored.onlyLUN().wantRefused("ForeignFilesystem", b)
			eventually(t, "metadata has kept to its word for long enough", func() bool { return restored.stage() == nil })
		}
		restored.up()
		restored.wantData("a")
		restored.down()
	})
}

func TestABlankDiskThatIsSurelyTheVolumesIsFormatted(t *testing.T) {
	forEach(t, []string{"a copy", "once raw"}, func(t *testing.T, history string) {
		n := newNode(t)
		d := n.newDisk("a", smallDisk)
		if history == "a copy" {
			d = d.clone("b").attach(0)
		} else {
			raw := n.volume(d.attach(0), block)
			raw.up()
			raw.down()
		}
		v := n.volume(d, "ext4")
		v.up()
		v.write("first")
		v.down()
	})
}

func TestMetadataThatIsPlainlyBehindHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	a, v := n.usedVolume("a", "ext4", 0)
	a.detach()
	b, other := n.usedVolume("b", "ext4", 0)
	other.confirm()
	n.restart(metadataWait(time.Second))
	b.unplug()
	a.plug(0)
	v.up()
	defer v.down()
	if v.wantData("a"); v.findings() != "" {
		t.Errorf("its health is %q", v.findings())
	}
}

func TestWhatAnotherPluginLeftInUseIsTakenOverWithNoMetadata(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t, withoutMetadata)
		d := n.legacyDisk("a").plug(0)
		v := n.volume(d, kind).onlyLUN()
		if kind == block {
			// As the kubelet lays them out.
			v.staging, v.target = n.path("volumeDevices/staging/pv"), n.path("volumeDevices/publish/pv/pod")
			writeFile(t, v.target, "")
			run(t, "mount", "--bind", d.device(), v.target)
		} else {
			run(t, "mount", d.device(), v.staging)
		}
		second := v.secondPod()
		second.up()
		must(t, second.unpublish())
		v.down()
	})
}

func TestAMountWhoseDiskHasChangedGetsNoMorePods(t *testing.T) {
	forEach(t, []string{"ext4", "xfs"}, func(t *testing.T, kind string) {
		n := newNode(t)
		a, v := n.usedVolume("a", kind, 0)
		b, _ := n.usedVolume("b", kind, 1)
		b.detach()
		v.up()
		defer v.down()
		v.write("before")

		// The kernel has not noticed. One witness may be wrong, so the first pod goes on.
		n.metadata.list(0, diskID("stranger"))
		eventually(t, "health says so", func() bool { return strings.Contains(v.findings(), "DeviceChanged") })
		wantError(t, v.secondPod().publish(), fault.Unavailable, "DeviceChanged")
		v.write("one witness")

		head := make([]byte, 4096)
		file, err := os.Open(b.file)
		must(t, err)
		defer file.Close()
		must(t, errorOf(file.Read(head)))
		eventually(t, "the filesystem is stopped", func() bool {
			a.writeAt(0, head) // The filesystem may write its own superblock back.
			_ = v.secondPod().publish()
			return n.event("FilesystemStopped") != ""
		})
		before := a.checksum()
		if v.tryWrite("two witnesses") == nil || a.checksum() != before {
			t.Error("the filesystem still writes to the other disk")
		}
	})
}

func TestWhatTheFirstReleaseStoredStillCounts(t *testing.T) {
	t.Parallel()
	n := newNode(t, withoutMetadata)
	d, v := n.usedVolume("a", "ext4", 0)
	records, _ := filepath.Glob(n.path("state/*.json"))
	d.detach()
	d.makeExt4("unmarked")
	writeFile(t, records[0], fmt.Sprintf(`{"version": 1, "volumeID": %q, "diskUniqueID": %q, "filesystemUUID": %q, "native": true,
		"device": "8:32", "deviceInstance": "an-earlier-boot/8:32/9", "stagedAt": "2026-01-01T00:00:00Z"}`, d.id, d.uniqueID, d.filesystemUUID()))
	delete(v.attachment, "attachedAt")
	d.attach(0)
	n.restart()
	v.up()
	v.wantData("unmarked")
	v.down()
}

// Kubernetes can have a disk detached that is still staged, if its VolumeAttachment was deleted by hand.
func TestWhatTheLastPodWroteIsOnTheDiskOnceItHasLeft(t *testing.T) {
	forEach(t, filesystems, func(t *testing.T, kind string) {
		n := newNode(t)
		d, v := n.newVolume("a", kind, 0)
		v.up()
		defer v.down()
		writeFile(t, v.dataPath(), "not synced")
		must(t, v.unpublish())
		elsewhere := newNode(t)
		pulled := elsewhere.newDisk("a", 0)
		run(t, "cp", "--sparse=always", d.file, pulled.file)
		pulled.uniqueID = d.uniqueID
		moved := elsewhere.volume(pulled.attach(0), kind)
		moved.up()
		defer moved.down()
		moved.wantData("not synced")
	})
}

func TestAKubeletRestartDoesNotHideAChangedDisk(t *testing.T) {
	t.Parallel()
	n := newNode(t, withoutMetadata)
	a := n.legacyDisk("a").plug(0)
	v := n.volume(a, "ext4")
	v.up()
	defer v.down()
	v.write("a")
	eventually(t, "the stage is refused", func() bool {
		a.writeAt(1024+0x68, []byte("another disk's UUID")[:16])
		return reason.Of(v.old().stage()) == reason.DeviceChanged
	})
}

func TestARawVolumeWhoseDiskHasChangedGetsNoMorePods(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, v := n.newVolume("a", block, 0)
	v.up()
	defer v.down()
	v.findings() // Metadata names it, in case it was too slow for the stage.
	n.metadata.list(0, diskID("stranger"))
	eventually(t, "health says so", func() bool { return v.findings() == "DeviceChanged" })
	n.metadata.answerWith(http.StatusTooManyRequests)
	wantError(t, v.secondPod().publish(), fault.Unavailable, "DeviceChanged")
}

func TestADeviceThatAnotherPluginPublishedIsNotGivenToAnother(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t)
		a, b, target := n.newDisk("a", smallDisk), n.newDisk("b", smallDisk).plug(0), n.path("volumeDevices/publish/pv-b/pod")
		writeFile(t, target, "")
		run(t, "mount", "--bind", b.device(), target)
		n.metadata.list(0, a.id)
		n.volume(a, kind).old().wantRefused("DeviceInUse", b)
	})
}

func TestAMistakeOnANewAttachmentDoesNotKeepTheTrueDiskBlank(t *testing.T) {
	t.Parallel()
	n := newNode(t, withoutMetadata)
	a, b := n.newDisk("a", smallDisk), n.legacyDisk("b").plug(0)
	v := n.volume(a, "ext4")
	v.up()
	v.down()
	b.unplug()
	v = n.volume(a.plug(0), "ext4")
	v.up()
	v.down()
}

func TestAFilesystemThatCanGrowOnlyAfterACheckMountsWithoutOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.usedVolume("a", "ext2", 0)
	d.resize(3 * d.size())
	v.attributes["fsckPolicy"] = "never"
	v.up()
	defer v.down()
	wantMatch(t, n.event("FilesystemAtLimit"), "check")
}

func TestAShutdownThatComesLateSparesTheFilesystemBeneath(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, beneath := n.newVolume("node", "ext4", 0)
	beneath.up()
	defer beneath.down()
	gone := n.legacyDisk("a").plug(1)
	if mount.ShutDown(beneath.target, gone.number) == nil {
		t.Error("another filesystem was shut down")
	}
	beneath.write("still works")
}
