package node_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/plugin"
)

const markerPrefix = "a2d15c01-"

func TestAStaleLUNNeverGivesAnotherVolumesDisk(t *testing.T) {
	forEach(t, allKinds, func(t *testing.T, kind string) {
		n := newNode(t)
		a, stale := n.usedVolume("a", kind, 0)
		a.detach()
		b := n.newDisk("b", a.size()).attach(0)
		err := stale.refusal("MetadataNamesAnotherDisk", b)
		wantError(t, err, fault.Unavailable, b.id)
		if got := stale.findings(); got != "MetadataNamesAnotherDisk" {
			t.Fatalf("the refused volume's health is %q", got)
		}
		if err := stale.publish(); err == nil {
			t.Fatal("the volume was published although it could not be staged")
		}
		stale.wantUnmounted()

		b.detach()
		a.attach(0)
		stale.up()
		stale.wantData("a")
		stale.down()
	})
}

func TestEachKindOfEvidenceAloneStopsTheWrongDisk(t *testing.T) {
	t.Parallel()
	// Each case puts another disk at LUN 0, where volume "a" was, and takes all other evidence away.
	for name, c := range map[string]struct {
		reason  string
		arrange func(n *node, a *disk, v *volume) *disk
	}{
		"size in the publish context": {"DiskTooSmall", func(n *node, _ *disk, _ *volume) *disk {
			n.forget()
			return n.newDisk("b", smallDisk/2).plug(0)
		}},
		"VM in the publish context": {"AttachedToAnotherVM", func(n *node, _ *disk, _ *volume) *disk {
			n.forget()
			n.metadata.set("vmId", "a-replacement")
			return n.legacyDisk("b").plug(0)
		}},
		"metadata at the LUN": {"MetadataNamesAnotherDisk", func(n *node, _ *disk, v *volume) *disk {
			n.forget()
			v.onlyLUN()
			return n.legacyDisk("b").attach(0)
		}},
		"metadata at another LUN": {"MetadataNamesAnotherDisk", func(n *node, a *disk, v *volume) *disk {
			n.forget()
			v.onlyLUN()
			a.attach(5)
			return n.legacyDisk("b").plug(0)
		}},
		"metadata against a clone's copy of the marker": {"MetadataNamesAnotherDisk", func(_ *node, a *disk, _ *volume) *disk {
			return a.clone("b").attach(0)
		}},
		"marker": {"ForeignFilesystem", func(n *node, _ *disk, v *volume) *disk {
			b, _ := n.usedVolume("b", "ext4", 0)
			n.restart(withoutMetadata)
			n.forget()
			v.onlyLUN()
			return b
		}},
		"marker against lagging metadata": {"ForeignFilesystem", func(n *node, a *disk, _ *volume) *disk {
			b, _ := n.usedVolume("b", "ext4", 0)
			n.forget()
			n.metadata.list(0, a.id)
			return b
		}},
		"record of the filesystem": {"FilesystemChanged", func(n *node, _ *disk, v *volume) *disk {
			n.restart(withoutMetadata)
			v.onlyLUN()
			return n.legacyDisk("b").plug(0)
		}},
		"record against a blank disk and lagging metadata": {"FilesystemChanged", func(n *node, a *disk, _ *volume) *disk {
			n.metadata.list(0, a.id)
			return n.newDisk("b", smallDisk).plug(0)
		}},
		"record of a clone's device": {"DeviceKnownAsAnother", func(n *node, a *disk, _ *volume) *disk {
			b := a.clone("b").attach(0)
			other := n.volume(b, "ext4")
			other.up()
			other.down()
			other.confirm()
			n.restart(withoutMetadata)
			return b
		}},
		"record of a raw device": {"DeviceKnownAsAnother", func(n *node, _ *disk, v *volume) *disk {
			v.onlyLUN().fsType = block
			b, other := n.usedVolume("b", block, 0)
			other.confirm()
			n.restart(withoutMetadata)
			return b
		}},
		"record of a raw volume's filesystem": {"FilesystemChanged", func(n *node, _ *disk, v *volume) *disk {
			n.restart(withoutMetadata)
			v.onlyLUN().fsType = block
			return n.newDisk("b", smallDisk).plug(0)
		}},
		"marker, for a raw volume": {"ForeignFilesystem", func(n *node, _ *disk, v *volume) *disk {
			b, _ := n.usedVolume("b", "ext4", 0)
			n.restart(withoutMetadata)
			n.forget()
			v.fsType = block
			return b
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, trustingLUNs)
			a, v := n.usedVolume("a", "ext4", 0)
			a.detach()
			v.wantRefused(c.reason, c.arrange(n, a, v))
		})
	}
}

func TestADiskThatIsMountedForAnotherVolumeIsRefusedWithNoEvidenceAtAll(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t, withoutMetadata, trustingLUNs)
		b := n.legacyDisk("b").attach(0)
		other := n.volume(b, "ext4")
		run(t, "mount", "-o", "ro", b.device(), other.staging)
		stale := n.volume(n.newDisk("a", smallDisk), kind).onlyLUN()
		wantError(t, stale.refusal("DeviceInUse", b), fault.Unavailable, other.staging)
	})
}

func TestAMatchingMarkerIsEnoughOnceMetadataHasHadItsTries(t *testing.T) {
	t.Parallel()
	for name, status := range map[string]int{"silent": http.StatusOK, "failing": http.StatusInternalServerError, "hanging": neverAnswers} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, metadataWait(time.Second))
			d, v := n.usedVolume("a", "ext4", 0)
			n.forget()
			n.metadata.list(d.lun, "")
			n.metadata.answerWith(status)
			v.onlyLUN().up()
			v.wantData("a")
			v.down()
		})
	}
}

func TestADiskGetsNoMarkerOnAGuess(t *testing.T) {
	t.Parallel()
	t.Run("named late", func(t *testing.T) {
		t.Parallel()
		n := newNode(t)
		d := n.newDisk("a", smallDisk).plug(0)
		v, blank := n.volume(d, "ext4").old(), d.checksum()
		n.metadata.answerWith(http.StatusInternalServerError)
		staged := inBackground(v.stage)
		eventually(t, "metadata is asked again", func() bool { return n.metadata.requestCount() >= 2 })
		n.metadata.answerWith(http.StatusOK)
		eventually(t, "metadata is asked once more", func() bool { return n.metadata.requestCount() >= 4 })
		if d.checksum() != blank {
			t.Fatal("the disk was formatted before metadata had its time")
		}
		n.metadata.list(0, strings.ToUpper(d.id))
		must(t, <-staged)
		must(t, v.unstage())
		if id := d.filesystemUUID(); strings.HasPrefix(id, markerPrefix) {
			t.Fatalf("the UUID %s is a marker, on the word of metadata alone", id)
		}
	})
	t.Run("newly attached", func(t *testing.T) {
		t.Parallel()
		if d, _ := newNode(t, withoutMetadata).usedVolume("a", "ext4", 0); !strings.HasPrefix(d.filesystemUUID(), markerPrefix) {
			t.Fatalf("the UUID %s is no marker", d.filesystemUUID())
		}
	})
	t.Run("never named", func(t *testing.T) {
		t.Parallel()
		n := newNode(t, trustingLUNs, metadataWait(time.Millisecond))
		d := n.newDisk("a", smallDisk).plug(0)
		v := n.volume(d, "ext4").old()
		d.resize(2 * smallDisk)
		v.wantRefused("UnexpectedSize", d)
		d.resize(smallDisk)
		v.up()
		v.down()
		if id := d.filesystemUUID(); strings.HasPrefix(id, markerPrefix) || n.counter("azdisk_node_unverified_stages_total", "") != 1 {
			t.Fatalf("want an ordinary UUID and one unverified stage; the UUID is %s", id)
		}
	})
}

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestHonestChangesKeepWorking(t *testing.T) {
	t.Parallel()
	// Each case changes something about volume "a", detached from LUN 0, and says what its pod must then read.
	for name, change := range map[string]func(n *node, a *disk) (v *volume, data string){
		"restored under the same name": func(n *node, a *disk) (*volume, string) {
			n.restart(withoutMetadata)
			return n.volume(a.clone("a").attach(1), "ext4"), "a"
		},
		"re-created under the same name from another disk": func(n *node, _ *disk) (*volume, string) {
			b, _ := n.usedVolume("b", "ext4", 2)
			return n.volume(b.clone("a").attach(1), "ext4"), "b"
		},
		"re-created empty under the same name": func(n *node, _ *disk) (*volume, string) {
			_, v := n.usedVolume("a", "ext4", 0)
			return v, "a"
		},
		"cloned while metadata is off": func(n *node, a *disk) (*volume, string) {
			n.restart(withoutMetadata)
			return n.volume(a.clone("c").attach(0), "ext4"), "a"
		},
		"cloned outside and attached by another controller": func(n *node, a *disk) (*volume, string) {
			n.restart(metadataWait(100 * time.Millisecond))
			v := n.volume(a.clone("c").attach(0), "ext4").onlyLUN()
			eventually(n.t, "metadata has kept to its word", func() bool { return v.stage() == nil })
			return v, "a"
		},
		"moved to another resource group": func(n *node, a *disk) (*volume, string) {
			n.restart(withoutMetadata)
			a.id = strings.Replace(a.id, "Group/", "Other/", 1)
			return n.volume(a.attach(0), "ext4").old(), "a"
		},
		"named by a handle with a misspelt word": func(n *node, a *disk) (*volume, string) {
			v := n.volume(a.attach(0), "ext4")
			v.id = strings.Replace(v.id, "/providers/", "/provider/", 1)
			return v, "a"
		},
		"reformatted by its owner": func(n *node, a *disk) (*volume, string) {
			a.makeExt4("new")
			return n.volume(a.attach(0), "ext4"), "new"
		},
		"reformatted by its pod as a raw volume": func(n *node, a *disk) (*volume, string) {
			n.restart(withoutMetadata)
			raw := n.volume(a.attach(0), block)
			raw.up()
			a.makeExt4("new")
			raw.down()
			a.detach()
			return n.volume(a.attach(0), "ext4"), "new"
		},
		"on a VM that was rebuilt with its disks": func(n *node, a *disk) (*volume, string) {
			n.metadata.set("vmId", "a-replacement")
			return n.volume(a.attach(0), "ext4"), "a"
		},
		"grown since the attach": func(n *node, a *disk) (*volume, string) {
			v := n.volume(a.attach(0), "ext4")
			a.resize(2 * smallDisk)
			return v, "a"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, metadataWait(5*time.Second))
			a, _ := n.usedVolume("a", "ext4", 0)
			a.detach()
			v, data := change(n, a)
			v.up()
			v.wantData(data)
			v.down()
		})
	}
}

func TestMetadataThatCatchesUpOverrulesWhatItSaidBefore(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	a, stale := n.usedVolume("a", "ext4", 0)
	a.unplug()
	b := n.legacyDisk("b").plug(0)
	before, asked := b.checksum(), n.metadata.requestCount()
	staged := inBackground(stale.stage)
	eventually(t, "metadata has vouched for the wrong disk", func() bool { return n.metadata.requestCount() > asked })
	n.metadata.list(0, b.id)
	wantError(t, <-staged, fault.Unavailable, b.id)
	stale.wantUnmounted()
	if b.checksum() != before {
		t.Fatal("the other disk changed")
	}
}

func TestOneAnswerFromMetadataDoesNotOverruleTheRecord(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	a, stale := n.usedVolume("a", "ext4", 0)
	a.unplug()
	b := n.legacyDisk("b").plug(0)
	n.restart(metadataWait(2 * time.Second))
	n.metadata.change(func() { n.metadata.failAfter = n.metadata.requests + 1 })
	stale.wantRefused("FilesystemChanged", b)
}

func TestADiskSwappedDuringTheWaitForMetadataIsNotFormatted(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	a := n.newDisk("a", smallDisk).plug(0)
	v, blank := n.volume(a, "ext4").old(), a.checksum()
	staged := inBackground(v.stage)
	eventually(t, "the stage waits for metadata", func() bool { return n.metadata.requestCount() > 0 })
	a.unplug()
	b := n.newDisk("b", smallDisk).plug(0)
	n.metadata.list(0, a.id)
	wantError(t, <-staged, fault.Unavailable, "went away")
	if a.checksum() != blank || b.checksum() != blank {
		t.Fatal("a disk was written to")
	}
}

func TestAnOldAttachmentWaitsForMetadata(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t, withoutMetadata)
		d, v := n.newVolume("a", kind, 0)
		v.old().wantRefused("NoEvidence", d)
		n.restart(func(c *plugin.NodeOptions) { c.MetadataEndpoint = n.metadata.url })
		v.up()
		v.down()
	})
}

func TestAnApprovalCoversOneContentOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.usedVolume("a", "ext4", 0)
	n.restart(withoutMetadata)
	d.detach()
	d.makeExt4("new")
	approve(t, v.refusal("FilesystemChanged", d.attach(0)))

	d.detach()
	stranger := n.legacyDisk("b").attach(0)
	v.wantRefused("FilesystemChanged", stranger)
	stranger.detach()

	d.attach(0)
	v.up()
	v.wantData("new")
	v.down()
	if left, _ := filepath.Glob(n.path("state/*.accept-*")); len(left) > 0 || n.event("ApprovalUsed") == "" {
		t.Fatalf("the approval was not used up and announced; left: %v", left)
	}
}

func TestAnUnreadableRecordIsNotTakenForNone(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.usedVolume("a", "ext4", 0)
	v.up()
	records, _ := filepath.Glob(n.path("state/*.json"))
	writeFile(t, records[0], "{torn")
	v.down()
	wantError(t, v.refusal("UnreadableRecord", d), fault.Precondition, records[0])
	must(t, os.Remove(records[0]))
	v.up()
	v.down()
}

func TestManyStagesStayWithinTheMetadataRateLimit(t *testing.T) {
	t.Parallel()
	n := newNode(t, trustingLUNs, metadataWait(2*time.Second))
	start := time.Now()
	var stages sync.WaitGroup
	for lun := range 16 {
		v := n.volume(n.newDisk(fmt.Sprint("disk", lun), mib).plug(lun), block).old()
		stages.Go(func() {
			if err := v.stage(); err != nil {
				t.Error(err)
			}
		})
	}
	stages.Wait()
	// A slow machine can only make this easier to meet.
	if asked, allowed := n.metadata.requestCount(), 2+2.5*time.Since(start).Seconds(); asked == 0 || float64(asked) > allowed {
		t.Fatalf("metadata was asked %d times, and %.1f were allowed", asked, allowed)
	}
}

func TestARawVolumeIsVerifiedAgainForEachPod(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	a, v := n.newVolume("a", block, 0)
	v.mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	must(t, v.stage())
	a.detach()
	b := n.newDisk("b", smallDisk).attach(0)
	wantError(t, v.old().publish(), fault.Unavailable, b.id)
	v.wantUnmounted()
}

func TestARawVolumeIsNotKnownByADeviceThatItHasLeft(t *testing.T) {
	forEach(t, []string{"before", "after"}, func(t *testing.T, swapped string) {
		n := newNode(t)
		b, _ := n.usedVolume("b", "ext4", 1)
		n.restart(withoutMetadata)
		a, v := n.usedVolume("a", block, 0)
		if swapped == "before" {
			v.up()
		}
		// As if b had taken the LUN without the kernel noticing.
		run(t, "dd", "if="+b.device(), "of="+a.device(), "bs=1M", "count=1", "conv=notrunc,fsync")
		v.down()
		v.wantRefused("ForeignFilesystem", a)
	})
}

func TestAVHDsSignatureReachesNoErrorOrRecord(t *testing.T) {
	t.Parallel()
	const url = "https://account.invalid/vhds/a.vhd"
	n := newNode(t)
	d, v := n.newVolume("a", "ext4", 0)
	v.id = url + "?sig=secret"
	refusal := v.old().refusal("MetadataNamesAnotherDisk", d)
	n.metadata.list(0, url)
	v.up()
	v.down()
	records, _ := filepath.Glob(n.path("state/*.json"))
	if text := refusal.Error() + readFile(t, records[0]); strings.Contains(text, "secret") {
		t.Fatal(text)
	}
}
