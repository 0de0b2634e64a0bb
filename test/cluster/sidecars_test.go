//go:build e2e

package cluster

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
)

// limit lowers a quota until the test ends. No two flows use the same one.
func (s space) limit(quota string, to int) {
	azure[any](s.t, fmt.Sprintf("PUT /quotas/%s?limit=%d", quota, to))
	s.t.Cleanup(func() { azure[any](s.t, "PUT /quotas/"+quota+"?limit=50000") })
}

func longErrorIsStored(s space) {
	s.boundClaim("skuName: StandardSSD_ZRS", "1Gi")
	disk := s.disk("data")
	azure[any](s.t, "POST /disks/"+disk.Name+"/deny?message="+url.QueryEscape(strings.Repeat(disk.ID+" is out of reach. ", 10)))
	defer azure[any](s.t, "DELETE /faults")
	s.startPod("denied", "data", "")
	s.awaitEvent("denied", "FailedAttachVolume", "(see LockOrPolicy in")
}

func quotaDoesNotReschedule(s space) {
	s.limit("PremiumDiskCount", 0)
	s.apply("statefulset.yaml", "azdisk-xfs", "over-quota", "StandardSSD_LRS", "Premium_LRS")
	s.awaitEvent(journalClaim, "ProvisioningFailed", "(see QuotaExceeded in")
	time.Sleep(10 * time.Second) // The scheduler would have tried several times by then.
	if events := s.get("events", "{.items[*].message}", "--field-selector=involvedObject.name="+journal+",reason=FailedScheduling"); events != "" {
		s.t.Errorf("the pod was scheduled again: %s", events)
	}
	azure[any](s.t, "PUT /quotas/PremiumDiskCount?limit=1")
	s.awaitRunning(journal)
}

func growthCanBeLowered(s space) {
	s.limit("UltraSSDDiskSizeInGB", 10)
	claim := s.boundClaim("skuName: UltraSSD_LRS", "4Gi")
	ask := func(size string) {
		s.kubectl("patch", claim, `--patch={"spec":{"resources":{"requests":{"storage":"`+size+`"}}}}`)
	}
	ask("100Gi")
	s.awaitEvent("data", "VolumeResizeFailed", "(see QuotaExceeded in")
	s.awaitCause(claim, diagnose.QuotaExceeded)
	ask("8Gi")
	await(s.t, "the disk's size", 8, func() int { return s.disk("data").SizeGiB })
}

func changeCanBeWithdrawn(s space) {
	s.limit("StandardDiskCount", 0)
	claim := s.boundClaim("skuName: StandardSSD_LRS", "1Gi")
	s.applyText(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: cheap}, driverName: disk.csi.azure.com, parameters: {skuName: Standard_LRS}}`)
	s.kubectl("patch", claim, `--patch={"spec":{"volumeAttributesClassName":"cheap"}}`)
	s.await(claim, "{.status.modifyVolumeStatus.status}", "Infeasible")
	s.awaitCause(claim, diagnose.QuotaExceeded)
	s.kubectl("patch", claim, `--patch={"spec":{"volumeAttributesClassName":null}}`)
	s.awaitEvent("data", "VolumeModifyCanceled", "")
	s.awaitHealthy(claim)
}

func snapshotCanBeDeleted(s space) {
	s.limit("StandardSnapshotCount", 0)
	s.boundClaim("skuName: StandardSSD_LRS", "1Gi")
	s.snapshot("refused", "data")
	await(s.t, "the snapshot's error", true, func() bool {
		return strings.Contains(s.get("volumesnapshot/refused", "{.status.error.message}"), "(see QuotaExceeded in")
	})
	s.awaitCause("pvc/data", diagnose.QuotaExceeded)
	s.kubectl("delete", "volumesnapshot/refused")
	s.awaitHealthy("pvc/data")
}

// nodeIDIsListedAsGiven respells a node's ID, as a plugin does that takes it from a VM's name.
func nodeIDIsListedAsGiven(s space) {
	node := vms(s.t)[2].ComputerName
	register := func(id string) {
		entry := strings.Replace(s.get("csinode/"+node, "{.spec.drivers}"), `"nodeID":"`+s.get("csinode/"+node, "{.spec.drivers[0].nodeID}"), `"nodeID":"`+id, 1)
		// An entry cannot change, and the kubelet may put back one that is removed.
		await(s.t, "the new ID is taken", true, func() bool {
			s.kubectl("patch", "csinode/"+node, "--type=merge", `--patch={"spec":{"drivers":[]}}`)
			_, err := try("", "kubectl", "patch", "csinode/"+node, "--type=merge", `--patch={"spec":{"drivers":`+entry+`}}`)
			return err == nil
		})
	}
	register(strings.ToUpper(node))
	defer register(node)
	s.boundClaim("skuName: StandardSSD_ZRS", "1Gi")
	s.startPod("respelt", "data", "kubernetes.io/hostname: "+node)
	s.awaitRunning("respelt")
	attachment := s.attachmentOf(s.get("pvc/data", "{.spec.volumeName}"))
	if id := s.get("volumeattachment/"+attachment, `{.metadata.annotations.csi\.alpha\.kubernetes\.io/node-id}`); id != strings.ToUpper(node) {
		s.t.Fatalf("the attacher used the ID %q", id)
	}
	since := time.Now().Add(5 * time.Second)
	time.Sleep(40 * time.Second) // Two of the attacher's comparisons.
	for line := range strings.Lines(system(s.t).kubectl("logs", controllers, "--container=attacher", "--tail=-1", "--since-time="+since.UTC().Format(time.RFC3339))) {
		if strings.Contains(line, attachment) {
			s.t.Errorf("the attacher took it up again: %s", line)
		}
	}
}

func classNamesSecret(s space) {
	s.kubectl("create", "secret", "generic", "key")
	s.claim("data", "csi.storage.k8s.io/provisioner-secret-name: key, csi.storage.k8s.io/provisioner-secret-namespace: "+s.name, "1Gi")
	defer s.kubectl("delete", "storageclass/"+s.name+"-data")
	s.awaitEvent("data", "ProvisioningFailed", "is forbidden")
	entry := fmt.Sprintf(`{"namespace": %q, "name": "key"}`, s.name)
	s.wantCLI("preflight", false, fmt.Sprintf(`add {namespace: %q, name: "key"} to the chart's rbac.classSecrets`, s.name))
	run(s.t, lab, "install", "--set-json=rbac.classSecrets=["+entry+"]")
	defer run(s.t, lab, "install")
	s.await("pvc/data", "{.status.phase}", "Bound")
}
