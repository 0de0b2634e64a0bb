//go:build e2e

package cluster

import (
	"fmt"
	"strings"
	"testing"
)

func postgresLosesNothing(t *testing.T) {
	run(t, lab, "install", "--set=failover.enabled=true")
	s := newSpace(t)
	var db *database
	besideLeader(s, func() { db = startDatabase(s) })
	_ = db.step("a volume grows", growData) &&
		db.step("its snapshots are restored", restoreSnapshots) &&
		db.step("its node's plugin hangs in a freeze", guardThawsForAHungPlugin) &&
		db.step("its node and the leader are powered off", deadNodeIsFenced) &&
		db.step("its node is only cut off from the API server", cutOffNodeIsLeftAlone) &&
		db.step("its node is drained", drain) &&
		db.step("its node is powered off and deleted", func(db *database) { awaitWholeDriver(db.t); deletedNodeIsVacated(db) })
}

func growData(db *database) {
	db.kubectl("patch", "pvc/data-"+postgres, `--patch={"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`)
	db.await("pvc/data-"+postgres, "{.status.capacity.storage}", "2Gi")
	if _, connections := db.read(); sizeGiB(db.space, postgres) != 2 || connections != 1 {
		db.t.Errorf("the filesystem has %d GiB, and pgbench has connected %d times", sizeGiB(db.space, postgres), connections)
	}
}

// snapshotBoth cuts the data before the log, which PostgreSQL can recover from as long as that log is kept.
func (db *database) snapshotBoth() {
	node := db.get("pod/"+postgres, "{.spec.nodeName}")
	for _, volume := range []string{"data", "wal"} {
		claim := volume + "-" + postgres
		mount := fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~csi/%s/mount", db.get("pod/"+postgres, "{.metadata.uid}"), db.get("pvc/"+claim, "{.spec.volumeName}"))
		func() {
			// Azure cuts a disk in an instant. The simulator copies it piece by piece.
			run(db.t, lab, "on", node, "fsfreeze", "--freeze", mount)
			defer run(db.t, lab, "on", node, "fsfreeze", "--unfreeze", mount)
			db.snapshot(volume, claim)
			db.await("volumesnapshot/"+volume, "{.status.readyToUse}", "true")
		}()
	}
}

func restoreSnapshots(db *database) {
	acknowledged, _ := db.read()
	db.snapshotBoth()
	for _, volume := range []string{"data", "wal"} {
		db.applyText(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s-restored-0}, spec: {storageClassName: postgres, accessModes: [ReadWriteOnce],
  resources: {requests: {storage: 2Gi}}, dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: %[1]s}}}`, volume))
	}
	db.startPostgres("restored")
	db.assertHolds("restored-0", acknowledged)
	db.kubectl("delete", "statefulset/restored", "pvc/data-restored-0", "pvc/wal-restored-0")
}

// drain tells the node's plugin to go first. It must serve until the volumes have left.
func drain(db *database) {
	sys, from := system(db.t), db.get("pod/"+postgres, "{.spec.nodeName}")
	db.kubectl("cordon", from)
	plugin := pluginOn(db.t, from)
	sys.kubectl("delete", plugin, "--wait=false")
	db.kubectl("drain", from, "--ignore-daemonsets", "--delete-emptydir-data", "--force")
	sys.await(plugin, "{.metadata.name}", "")
	if left := db.get("volumeattachments", `{.items[?(@.spec.nodeName=="`+from+`")].metadata.name}`); left != "" {
		db.t.Errorf("the node plugin left before %s", left)
	}
	db.awaitRunning(postgres)
	if to := db.get("pod/"+postgres, "{.spec.nodeName}"); to == from {
		db.t.Fatalf("the pod is still on %s", from)
	}
	db.kubectl("uncordon", from)
}

// TestUpgradeFromRelease follows the changelog, from the release that `make e2e-upgrade` has built.
func TestUpgradeFromRelease(t *testing.T) {
	needLab(t)
	// That release takes a private CA only as a volume of its own.
	system(t).kubectl("create", "configmap", "azure-ca", "--from-file="+inLab("azure/ca.pem"))
	install := []string{"helm", "install", "azdisk", "../../bin/lab/release/deploy/chart", "--namespace=kube-system", "--wait", "--values=testdata/release-values.yaml"}
	for name, image := range map[string]string{
		"provisioner": "csi-provisioner", "attacher": "csi-attacher", "resizer": "csi-resizer", "snapshotter": "csi-snapshotter",
		"registrar": "csi-node-driver-registrar", "livenessProbe": "livenessprobe",
	} {
		_, rest, _ := strings.Cut(read(t, chart+"/values.yaml"), "sig-storage/"+image+":")
		install = append(install, "--set=sidecars."+name+".image=localhost/sig-storage/"+image+":"+strings.Fields(rest)[0])
	}
	run(t, install...)
	db := startDatabase(newSpace(t))
	const identity = "{.metadata.uid} {.status.containerStatuses[0].restartCount}"
	before := db.get("pod/"+postgres, identity)

	for flag, refusal := range map[string]string{"--reuse-values": "--reset-then-reuse-values", "--reset-then-reuse-values": "name the controller's login"} {
		if _, err := try("", "helm", "upgrade", "azdisk", chart, "--namespace=kube-system", flag); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Fatalf("an upgrade with only %s: %v", flag, err)
		}
	}
	_ = db.step("the upgrade", func(db *database) {
		awaitNewPods(db.t, func() { newReader(db.t, "TAG=lab").follow("../../CHANGELOG.md", "Upgrade steps") })
		db.assertWhole()
		if _, connections := db.read(); db.get("pod/"+postgres, identity) != before || connections != 1 {
			db.t.Errorf("the pod was %s and is %s; pgbench has connected %d times", before, db.get("pod/"+postgres, identity), connections)
		}
	}) && db.step("a volume grows", growData) && db.step("its node is drained", drain)
}
