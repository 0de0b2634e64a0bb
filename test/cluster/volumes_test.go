//go:build e2e

package cluster

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const (
	journal      = "journal-0"
	journalClaim = "data-journal-0"
)

// startJournal runs the StatefulSet example and marks its volume.
func startJournal(s space) (hasMark func(pod string)) {
	s.t.Helper()
	s.apply("statefulset.yaml")
	hasMark = s.mark(journal)
	s.assertHeldBy(journalClaim, journal)
	return hasMark
}

// sizeGiB is the size of a pod's filesystem, rounded up to make good its overhead.
func sizeGiB(s space, pod string) int {
	mib, err := strconv.Atoi(s.shell(pod, "df -Pm /data | awk 'NR == 2 {print $2}'"))
	if err != nil {
		s.t.Fatal(err)
	}
	return (mib + 1023) / 1024
}

func snapshotAndRestore(s space) {
	hasMark := startJournal(s)
	s.apply("snapshot.yaml")
	s.await("volumesnapshot/journal", "{.status.readyToUse}", "true")
	hasLaterMark := s.mark(journal)
	s.apply("restore.yaml")
	hasMark("restored")
	hasLaterMark(journal)
	if size := sizeGiB(s, "restored"); size != 2 {
		s.t.Errorf("the restored filesystem has %d GiB, want the claim's 2", size)
	}
}

func clone(s space) {
	hasMark := startJournal(s)
	// Beside its source, whose filesystem has the same UUID.
	s.apply("clone.yaml", "  containers:", "  nodeSelector: {kubernetes.io/hostname: "+s.get("pod/"+journal, "{.spec.nodeName}")+"}\n  containers:")
	hasMark("clone")
	s.mark("clone")
	hasMark(journal)
}

func onlineGrowth(s space) {
	hasMark := startJournal(s)
	s.apply("resize.yaml")
	s.await("pvc/"+journalClaim, "{.status.capacity.storage}", "3Gi")
	if disk, filesystem := s.disk(journalClaim).SizeGiB, sizeGiB(s, journal); disk != 3 || filesystem != 3 {
		s.t.Errorf("the disk has %d GiB and its filesystem %d, want 3", disk, filesystem)
	}
	hasMark(journal)
	s.await("pod/"+journal, "{.status.containerStatuses[0].restartCount}", "0")
}

func attributesChange(s space) {
	s.apply("attributes-class.yaml")
	hasMark := s.mark("tuned")
	if disk := s.disk("tuned"); disk.IOPS != 3500 || disk.MBps != 150 {
		s.t.Errorf("the new disk has %d IOPS and %d MB/s", disk.IOPS, disk.MBps)
	}
	s.apply("attributes-class.yaml", "ClassName: azdisk-steady", "ClassName: azdisk-fast")
	s.await("pvc/tuned", "{.status.currentVolumeAttributesClassName}", "azdisk-fast")
	if disk := s.disk("tuned"); disk.IOPS != 8000 || disk.MBps != 400 {
		s.t.Errorf("the changed disk has %d IOPS and %d MB/s", disk.IOPS, disk.MBps)
	}
	hasMark("tuned")
}

// markDevice is mark for a raw block volume.
func markDevice(s space, pod string) (check func(pod string)) {
	s.awaitRunning(pod)
	text := rand.Text()
	s.shell(pod, "echo "+text+" | dd of=/dev/data conv=fsync")
	return func(pod string) {
		s.awaitRunning(pod)
		if got := s.shell(pod, "dd if=/dev/data iflag=direct bs=4096 count=1 | head -n1"); got != text {
			s.t.Fatalf("pod %s has %q, want %q", pod, got, text)
		}
	}
}

func rawBlock(s space) {
	s.apply("raw-block.yaml")
	s.awaitRunning("raw")
	if written := s.shell("raw", `head -c 1048576 /dev/data | tr -d '\0' | wc -c`); written != "0" {
		s.t.Errorf("a new raw volume has %s bytes that are not zero", written)
	}
	hasMark := markDevice(s, "raw")
	s.kubectl("delete", "pod/raw")
	await(s.t, "VMs with the disk", 0, func() int { return len(s.disk("raw").Holders) })
	s.apply("raw-block.yaml")
	hasMark("raw")
}

func sharedDisk(s space) {
	s.apply("shared-disk.yaml")
	markDevice(s, "peer-0")("peer-1")
	markDevice(s, "peer-1")("peer-0")
	s.assertHeldBy("shared", "peer-0", "peer-1")
}

func staticVolume(s space) {
	disk := azure[sim.Disk](s.t, "PUT /disks/existing")
	// People spell IDs in any case.
	apply := func() {
		s.apply("static-volume.yaml", "SUBSCRIPTION_ID", disk.Subscription, "RESOURCE_GROUP", strings.ToUpper(disk.Group))
	}
	remove := func() {
		s.kubectl("delete", "pod/existing", "pvc/existing", "pv/existing")
		disks := azure[[]sim.Disk](s.t, "GET /disks")
		if i := slices.IndexFunc(disks, func(d sim.Disk) bool { return d.ID == disk.ID }); i < 0 || len(disks[i].Holders) > 0 {
			s.t.Fatalf("the retained disk is gone or still attached: %+v", disks)
		}
	}
	apply()
	hasMark := s.mark("existing")
	remove()
	apply()
	hasMark("existing")
	remove()
	azure[any](s.t, "DELETE /disks/existing")
}

// twoZones restores a zonal disk's snapshot in the other zone, and moves a zone-redundant disk there.
func twoZones(s space) {
	const near, far = "pool: main", "pool: azdisk-trial"
	zonal := func(name, source string) {
		s.applyText(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: ` + name + `}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}` + source + `}}`)
	}
	zonal("near", "")
	s.startPod("near", "near", near)
	s.boundClaim("skuName: StandardSSD_ZRS", "1Gi")
	s.startPod("before", "data", near)
	hasZonalMark, hasRedundantMark := s.mark("near"), s.mark("before")
	s.kubectl("delete", "pod/near", "pod/before")
	s.startPod("after", "data", far)
	s.snapshot("near", "near")
	zonal("far", ", dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: near}")
	s.startPod("far", "far", far)
	hasRedundantMark("after")
	hasZonalMark("far")
	for claim, want := range map[string]string{"near": "1", "far": "2", "data": ""} {
		if disk := s.disk(claim); disk.Zone != want {
			s.t.Errorf("the disk of %s is in zone %q, want %q", claim, disk.Zone, want)
		}
	}
}
