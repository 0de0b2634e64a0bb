//go:build e2e

package cluster

import (
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// attachmentOf names the one attachment of a PersistentVolume, or is empty.
func (s space) attachmentOf(volume string) string {
	return s.get("volumeattachments", `{.items[?(@.spec.source.persistentVolumeName=="`+volume+`")].metadata.name}`)
}

// assertStillWrites checks that the journal's pod has never failed a write, and that its disk is where it was.
func (s space) assertStillWrites() {
	s.t.Helper()
	s.assertHeldBy(journalClaim, journal)
	s.mark(journal)(journal)
	if restarts := s.get("pod/"+journal, "{.status.containerStatuses[0].restartCount}"); restarts != "0" {
		s.t.Errorf("a write failed: the pod restarted %s times", restarts)
	}
}

func twoVolumesNameOneDisk(s space) {
	startJournal(s)
	disk, node := s.disk(journalClaim), s.get("pod/"+journal, "{.spec.nodeName}")
	s.apply("static-volume.yaml", "SUBSCRIPTION_ID", disk.Subscription, "RESOURCE_GROUP", strings.ToUpper(disk.Group), "disks/existing", "disks/"+disk.Name,
		"existing", "twin", "ext4", "xfs", "  containers:", "  nodeSelector: {kubernetes.io/hostname: "+node+"}\n  containers:")
	await(s.t, "the twin has an attachment", true, func() bool { return s.attachmentOf("twin") != "" })
	s.await("volumeattachment/"+s.attachmentOf("twin"), "{.status.attached}", "true")
	// The node does not mount one disk as two volumes.
	s.awaitEvent("twin", "FailedMount", "DeviceInUse")
	s.kubectl("delete", "pod/twin")
	await(s.t, "the twin's attachment", "", func() string { return s.attachmentOf("twin") })
	s.assertStillWrites()
	s.wantCLI("explain pod/"+journal, false, "DiskNamedTwice")

	// The retained twin now holds up the deletion of the disk.
	exists := func() bool {
		return slices.ContainsFunc(azure[[]sim.Disk](s.t, "GET /disks"), func(d sim.Disk) bool { return d.ID == disk.ID })
	}
	s.kubectl("delete", "statefulset/journal", "pvc/"+journalClaim)
	space{s.t, "default"}.awaitEvent(disk.Name, "VolumeFailedDelete", `PersistentVolume "twin"`)
	s.wantCLI("explain pv/"+disk.Name, false, `"twin"`)
	if !exists() {
		s.t.Fatal("the disk was deleted under its second volume")
	}
	s.kubectl("delete", "pvc/twin", "pv/twin")
	await(s.t, "the disk exists", false, exists)
}

func attachmentDeletedByHand(s space) {
	startJournal(s)
	node := s.get("pod/"+journal, "{.spec.nodeName}")
	attachment := "volumeattachment/" + s.attachmentOf(s.get("pvc/"+journalClaim, "{.spec.volumeName}"))
	s.kubectl("delete", attachment, "--wait=false")
	await(s.t, "the detach is refused", true, func() bool {
		return strings.Contains(s.get(attachment, "{.status.detachError.message}"), "StillMounted")
	})
	s.assertStillWrites()

	// Its successor comes to the same node, and can start only after that detach.
	hasMark, old := s.mark(journal), s.get("pod/"+journal, "{.metadata.uid}")
	s.kubectl("patch", "statefulset/journal", `--patch={"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":"`+node+`"}}}}}`)
	await(s.t, "the pod is replaced", true, func() bool { return s.get("pod/"+journal, "{.metadata.uid}") != old })
	hasMark(journal)
	s.assertStillWrites()
}
