//go:build e2e

package cluster

import (
	"net/url"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// swappedDisksReachNoPod has a filesystem's disk and a raw volume's change LUNs while their node reboots. Instance metadata is throttled throughout.
func swappedDisksReachNoPod(t *testing.T) {
	awaitNoVolumes(t)
	azure[any](t, "POST /throttle-metadata")
	defer azure[any](t, "DELETE /faults")
	s := newSpace(t)
	hasMark := startJournal(s)
	host := machineOf(s, journal)
	startRaw := func() {
		s.apply("raw-block.yaml", "  containers:", "  nodeSelector: {kubernetes.io/hostname: "+host.vm.ComputerName+"}\n  containers:")
	}
	startRaw()
	deviceHasMark := markDevice(s, "raw")

	var disks, luns []string
	for _, claim := range []string{journalClaim, "raw"} {
		attachment := "volumeattachment/" + s.attachmentOf(s.get("pvc/"+claim, "{.spec.volumeName}"))
		disks, luns = append(disks, s.disk(claim).Name), append(luns, s.get(attachment, "{.status.attachmentMetadata.LUN}"))
		// In place of a wait of five minutes.
		s.kubectl("patch", attachment, "--subresource=status", "--type=merge", `--patch={"status":{"attachmentMetadata":{"attachedAt":"2026-01-01T00:00:00Z"}}}`)
	}
	host.setPower("off", sim.Stopped)
	vm := "?vm=" + url.QueryEscape(host.vm.ID)
	for _, disk := range disks {
		azure[any](t, "POST /disks/"+disk+"/detach"+vm)
	}
	for i, disk := range disks {
		azure[any](t, "POST /disks/"+disk+"/attach"+vm+"&lun="+luns[1-i])
	}
	host.boot()

	for pod, event := range map[string]string{journal: "FailedMount", "raw": "FailedMapVolume"} {
		s.awaitEvent(pod, event, "in docs/reference/reasons.md")
		if _, err := try("", "kubectl", "--namespace", s.name, "exec", pod, "--", "true"); err == nil {
			t.Fatalf("pod %s runs on the other's disk", pod)
		}
	}

	// A new attachment mends it, still with no metadata.
	s.kubectl("scale", "statefulset/journal", "--replicas=0")
	s.kubectl("delete", "pod/raw")
	s.await("volumeattachments", "{.items[*].metadata.name}", "")
	s.kubectl("scale", "statefulset/journal", "--replicas=1")
	startRaw()
	hasMark(journal)
	deviceHasMark("raw")
}
