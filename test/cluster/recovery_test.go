//go:build e2e

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

const bothClaims = " pvc/data-postgres-0 pvc/wal-postgres-0"

// TestRecovery has the flows of undelete, adopt, restore and move that TestCluster has no time for.
func TestRecovery(t *testing.T) {
	needLab(t)
	t.Run("postgres", together(map[string]func(space){
		"comes back":  comesBack,
		"moves":       moves,
		"is restored": isRestored,
	}))
	t.Run("others", together(map[string]func(space){
		"a change in place":               changeInPlace,
		"a source that is attached":       attachedSourceVoidsCopy,
		"with rights in Kubernetes alone": movesWithoutAzure,
		"an in-tree volume":               inTreeVolumeMoves,
		"a claim with owners":             ownersAreKeptIfTheyLive,
		"a rollback during the copy":      rollbackDuringCopy,
		"a restore to a free name":        restoreHoldsFreeName,
		"a namespace that is deleted":     namespaceGoesInMidMove,
	}))
	t.Run("a move is killed", together(killedAtEachStep(moveKilled)))
	t.Run("a restore is killed", together(killedAtEachStep(restoreKilled)))
	t.Run("an adoption is killed", together(killedAtEachStep(adoptionKilled)))
	t.Run("nothing is left", func(t *testing.T) {
		awaitNoVolumes(t)
		await(t, "disks and snapshots in Azure", 0, func() int {
			return len(azure[[]sim.Disk](t, "GET /disks")) + len(azure[[]sim.Snapshot](t, "GET /snapshots"))
		})
	})
}

var (
	withBin    = []string{"{name: postgres}", "{name: kept}", "storageClassName: postgres", "storageClassName: kept", "fstype: xfs}", "fstype: xfs, keepDeletedFor: 7d}"}
	inAnyZone  = []string{"      securityContext:", "      tolerations: [{key: pool, operator: Exists}]\n      securityContext:"}
	keptClass  = `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: kept}, driver: disk.csi.azure.com, deletionPolicy: Delete, parameters: {keepDeletedFor: 7d}}`
	keptBackup = `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: nightly}, spec: {volumeSnapshotClassName: kept, source: {persistentVolumeClaimName: data-postgres-0}}}`
)

func (s space) volumes() []string {
	return strings.Fields(s.get("pv", `{.items[?(@.spec.claimRef.namespace=="`+s.name+`")].metadata.name}`))
}

// deleteAll deletes the namespace, and waits until Kubernetes has forgotten its volumes.
func (s space) deleteAll() {
	s.kubectl("delete", "namespace", s.name)
	await(s.t, "its volumes", 0, func() int { return len(s.volumes()) })
	s.await("volumesnapshotcontents", `{.items[?(@.spec.volumeSnapshotRef.namespace=="`+s.name+`")].metadata.name}`, "")
}

// comesBack ends with a purge, which shows that what came back can be deleted.
func comesBack(s space) {
	db := startDatabase(s, withBin...)
	s.applyText(keptClass + "\n---\n" + keptBackup)
	s.await("volumesnapshot/nightly", "{.status.readyToUse}", "true")
	_ = db.step("after its namespace is deleted", func(db *database) {
		db.deleteAll()
		db.wantCLI("disks", true, "pvc/data-postgres-0", "volumesnapshot/nightly", "InRecycleBin, 6d23h left")
		db.azdisk("undelete namespace/" + db.name + " --yes")
		db.await("volumesnapshot/nightly", "{.status.readyToUse}", "true")
		db.startPostgres("postgres", withBin...)
	}) && db.step("after its claim is deleted while it runs", func(db *database) {
		db.kubectl("label", "pvc/data-"+postgres, "team=shop")
		db.kubectl("delete", "pvc/data-"+postgres, "--wait=false")
		db.wantCLI("adopt pvc/data-"+postgres+" --yes", false, "Paused", "add --stop")
		db.kubectl("delete", "pod/"+postgres)
		db.await("pvc/data-"+postgres, "{.status.phase}{.metadata.deletionTimestamp}", "Bound")
		db.assertWhole()
		db.azdisk("adopt pvc/data-" + postgres + " --yes")
		db.await("pvc/data-"+postgres, "{.metadata.labels.team}", "shop")
	}) && db.step("after every object is lost, and its StatefulSet applied again", func(db *database) {
		lost := db.volumes()
		for _, volume := range lost {
			db.kubectl("patch", "pv/"+volume, reclaim("Retain"))
		}
		db.kubectl("patch", "volumesnapshotcontent/"+db.get("volumesnapshot/nightly", "{.status.boundVolumeSnapshotContentName}"), "--type=merge", `--patch={"spec":{"deletionPolicy":"Retain"}}`)
		content := db.get("volumesnapshot/nightly", "{.status.boundVolumeSnapshotContentName}")
		db.kubectl("delete", "namespace", db.name)
		db.kubectl(append([]string{"delete", "--ignore-not-found", "pv"}, lost...)...)
		db.kubectl("delete", "volumesnapshotcontent", content)
		db.kubectl("create", "namespace", db.name)
		db.startPostgres("postgres", withBin...)
		db.azdisk("adopt --from-group " + sim.Group + " --yes --stop")
		db.await("pod/"+postgres, readyStatus, "True")
		db.assertWhole()
		db.azdisk("adopt" + bothClaims + " --finish --yes")
		db.await("volumesnapshot/nightly", "{.status.readyToUse}", "true")
		db.kubectl("patch", "volumesnapshotcontent/"+db.get("volumesnapshot/nightly", "{.status.boundVolumeSnapshotContentName}"), "--type=merge", `--patch={"spec":{"deletionPolicy":"Delete"}}`)
		db.kubectl("patch", "pvc/data-"+postgres, `--patch={"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`)
		db.await("pvc/data-"+postgres, "{.status.capacity.storage}", "2Gi")
	})
	s.deleteAll()
	s.azdisk("purge namespace/" + s.name + " --yes")
	s.kubectl("create", "namespace", s.name)
}

func (s space) class(name, parameters string) {
	s.applyText(fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: disk.csi.azure.com,
  volumeBindingMode: WaitForFirstConsumer, allowVolumeExpansion: true, parameters: {%s}}`, name, parameters))
}

func moves(s space) {
	db := startDatabase(s, inAnyZone...)
	s.class("zrs", "skuName: Premium_ZRS")
	s.class("v2", "skuName: PremiumV2_LRS, csi.storage.k8s.io/fstype: xfs")
	first := s.disk("data-" + postgres).Zone
	other := map[string]string{"1": "2", "2": "1"}[first]
	s.wantCLI("move pvc/data-postgres-0 --zone "+other, false)
	for _, to := range []struct{ flags, sku, zone string }{
		{"--zone " + other, "Premium_LRS", other}, {"--class zrs", "Premium_ZRS", ""}, {"--class v2 --zone " + first, "PremiumV2_LRS", first},
		{"--zone " + other, "PremiumV2_LRS", other},
	} {
		if !db.step(to.flags, func(db *database) {
			db.azdisk("move" + bothClaims + " --yes --stop " + to.flags)
			bound := time.Now()
			db.await("pod/"+postgres, "{.kind}", "Pod")
			db.t.Logf("the pod was made %v after the command had ended", time.Since(bound).Round(100*time.Millisecond))
			db.assertWhole()
			for _, claim := range []string{"data-" + postgres, "wal-" + postgres} {
				if disk := db.disk(claim); disk.SKU != to.sku || disk.Zone != to.zone || disk.Tags["kubernetes.io-created-for-pvc-name"] != claim {
					db.t.Errorf("claim %s has %+v", claim, disk.DiskSpec)
				}
			}
			db.wantCLI("disks", true, "DiskKept")
			db.azdisk("move" + bothClaims + " --finish --yes")
			db.awaitHealthy("pod/" + postgres)
		}) {
			return
		}
	}
}

func isRestored(s space) {
	db := startDatabase(s)
	early, _ := db.read()
	db.snapshotBoth()
	db.assertWhole()
	count := func(s space) string {
		s.await("pod/"+postgres, readyStatus, "True")
		return s.kubectl("exec", postgres, "--", "psql", "--tuples-only", "--no-align", "--command", "SELECT count(*) FROM pg_tables WHERE tablename = 'later'")
	}
	s.kubectl("exec", postgres, "--", "psql", "--command", "CREATE TABLE later ()")
	db.stopLoad()
	all, _ := db.read()

	s.azdisk("restore" + bothClaims + " --from data --from wal --yes --stop")
	if count(s) != "0" {
		s.t.Fatal("the restored database has what came after its snapshots")
	}
	s.assertHolds(postgres, early)
	s.wantCLI("restore"+bothClaims+" --rollback --dry-run", true, "All that was written to claim data-postgres-0 since")
	s.azdisk("restore" + bothClaims + " --rollback --yes --stop")
	if count(s) != "1" {
		s.t.Fatal("the rollback lacks the newer data")
	}
	s.assertHolds(postgres, all)
	s.azdisk("restore" + bothClaims + " --finish --yes")

	s.killAfter("release", "restore"+bothClaims+" --from data --from wal --yes --stop")
	s.azdisk("restore" + bothClaims + " --rollback --yes --stop")
	s.await("pod/"+postgres, readyStatus, "True")
	s.assertHolds(postgres, all)
	s.azdisk("restore" + bothClaims + " --finish --yes")

	elsewhere := newSpace(s.t)
	elsewhere.azdisk("restore" + bothClaims + " --from " + s.name + "/data --from " + s.name + "/wal --yes")
	elsewhere.startPostgres("postgres")
	elsewhere.assertHolds(postgres, early)
	if volumes := elsewhere.volumes(); len(volumes) != 2 {
		s.t.Errorf("the other namespace has the volumes %v", volumes)
	}
}

func changeInPlace(s space) {
	hasMark, before := startJournal(s), s.disk(journalClaim)
	s.class("premium", "skuName: Premium_LRS")
	s.kubectl("annotate", "pvc/"+journalClaim, "note=kept")
	s.azdisk("move pvc/" + journalClaim + " --class premium --yes --stop")
	hasMark(journal)
	if now := s.disk(journalClaim); now.UniqueID != before.UniqueID || now.SKU != "Premium_LRS" || now.Tags[tags.StorageClass] != "premium" || len(s.volumes()) != 1 {
		s.t.Errorf("the disk is now %+v, and the volumes are %v", now.DiskSpec, s.volumes())
	}
	s.await("pvc/"+journalClaim, "{.metadata.annotations.note} {.metadata.labels.app}", "kept journal")
	s.awaitHealthy("pod/" + journal)
}

func attachedSourceVoidsCopy(s space) {
	hasMark, source := startJournal(s), s.disk(journalClaim)
	s.class("zrs", "skuName: Premium_ZRS")
	const move = "move pvc/" + journalClaim + " --class zrs --yes --stop"
	s.killAfter("copy", move)
	time.Sleep(time.Second) // Azure dates a change of owner to the second.
	vm := "?vm=" + vms(s.t)[0].ID
	azure[any](s.t, "POST /disks/"+source.Name+"/attach"+vm)
	azure[any](s.t, "POST /disks/"+source.Name+"/detach"+vm)
	copies := func() []sim.Disk {
		return slices.DeleteFunc(azure[[]sim.Disk](s.t, "GET /disks"), func(d sim.Disk) bool {
			return d.ID == source.ID || d.Tags["kubernetes.io-created-for-pvc-namespace"] != s.name
		})
	}
	void := copies()[0]
	if _, err := s.cli(move); err == nil || !strings.Contains(err.Error(), "that copy is void") {
		s.t.Fatalf("the command ended with %v", err)
	}
	s.azdisk(move)
	hasMark(journal)
	await(s.t, "copies", 1, func() int { return len(copies()) })
	if s.disk(journalClaim).ID == void.ID {
		s.t.Error("the claim has the void copy")
	}
	s.azdisk("move pvc/" + journalClaim + " --finish --yes")
}

func movesWithoutAzure(s space) {
	hasMark := startJournal(s)
	s.class("zrs", "skuName: Premium_ZRS")
	for _, flags := range []string{"--class=zrs", "--rollback", "--finish"} {
		s.t.Log(run(s.t, "azdisk", "--namespace", s.name, "move", "pvc/"+journalClaim, "--yes", "--stop", flags))
		hasMark(journal)
	}
	if sku := s.disk(journalClaim).SKU; sku != "StandardSSD_LRS" || len(s.volumes()) != 1 {
		s.t.Errorf("the disk is %s, and the volumes are %v", sku, s.volumes())
	}
}

func inTreeVolumeMoves(s space) {
	disk := azure[sim.Disk](s.t, "PUT /disks/"+s.name)
	s.class("zrs", "skuName: Premium_ZRS")
	s.applyText(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s, annotations: {pv.kubernetes.io/provisioned-by: kubernetes.io/azure-disk}},
  spec: {capacity: {storage: %[3]dGi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: %[1]s, name: %[4]s},
    azureDisk: {kind: Managed, diskName: %[1]s, diskURI: %[2]s, fsType: xfs, cachingMode: None}}}`, s.name, disk.ID, disk.SizeGiB, journalClaim))
	s.await("pv/"+s.name, "{.status.phase}", "Available")
	s.apply("statefulset.yaml")
	hasMark := s.mark(journal)
	for _, flags := range []string{"--class zrs", "--rollback", "--finish", "--class zrs --copy", "--finish"} {
		s.azdisk("move pvc/" + journalClaim + " --yes --stop " + flags)
		hasMark(journal)
	}
	if sku := s.disk(journalClaim).SKU; sku != "Premium_ZRS" || len(s.volumes()) != 1 {
		s.t.Errorf("the disk is %s, and the volumes are %v", sku, s.volumes())
	}
}

// The loss of an owner deletes the claim, and would delete the one that is made in its place.
func ownersAreKeptIfTheyLive(s space) {
	hasMark := startJournal(s)
	s.class("premium", "skuName: Premium_LRS")
	const move = "move pvc/" + journalClaim + " --yes --class "
	s.kubectl("create", "configmap", "owner")
	s.kubectl("patch", "pvc/"+journalClaim, `--patch={"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"owner","uid":"`+s.get("configmap/owner", "{.metadata.uid}")+`"}]}}`)
	s.azdisk(move + "premium --stop")
	s.await("pvc/"+journalClaim, "{.metadata.ownerReferences[*].name}", "owner")
	hasMark(journal)

	s.wantCLI(move+"azdisk-xfs", false, "Paused")
	s.scaleJournal("0")
	s.kubectl("delete", "configmap/owner", "--cascade=foreground")
	s.azdisk(move + "azdisk-xfs")
	s.scaleJournal("1")
	hasMark(journal)
	s.await("pvc/"+journalClaim, "{.metadata.ownerReferences}{.metadata.deletionTimestamp}", "")
	s.assertTidy("move")
}

func rollbackDuringCopy(s space) {
	hasMark := startJournal(s)
	s.applyText(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: retained}, provisioner: disk.csi.azure.com, reclaimPolicy: Retain, parameters: {skuName: Premium_ZRS}}`)
	const move = "move pvc/" + journalClaim + " --yes --stop "
	s.killWhen(move+"--class retained", func(line string) bool {
		if !reports(line, "detach") {
			return false
		}
		await(s.t, "the temporary claim", true, func() bool { return strings.Contains(s.get("pvc", "{.items[*].metadata.name}"), tags.StandInInfix) })
		return true
	})
	s.azdisk(move + "--rollback")
	hasMark(journal)
	s.assertTidy("move")
}

func restoreHoldsFreeName(s space) {
	startJournal(s)
	s.write("saved")
	s.snapshot("backup", journalClaim)
	s.await("volumesnapshot/backup", "{.status.readyToUse}", "true")
	s.scaleJournal("0")
	s.kubectl("delete", "pvc/"+journalClaim)
	const restore = "restore pvc/" + journalClaim + " --yes "
	s.killAfter("keep", restore+"--from backup")
	s.azdisk(restore + "--rollback")
	s.await("pvc", "{.items[*].metadata.name}", "")

	s.killAfter("keep", restore+"--from backup")
	s.kubectl("scale", "statefulset/journal", "--replicas=1")
	if seen, runs := s.provoke(); runs {
		s.t.Fatalf("a pod started meanwhile, and saw %q", seen)
	}
	s.azdisk(restore + "--from backup")
	s.assertMark("saved")
	s.assertTidy("restore")
}

func namespaceGoesInMidMove(s space) {
	hasMark, volume := startJournal(s), s.journalVolume()
	s.class("zrs", "skuName: Premium_ZRS")
	const move = "move pvc/" + journalClaim + " --yes "
	s.wantCLI(move+"--class zrs", false, "Paused")
	s.kubectl("delete", "namespace", s.name, "--wait=false")
	s.azdisk(move + "--rollback")
	s.kubectl("wait", "--for=delete", "namespace/"+s.name, "--timeout=3m")
	s.azdisk("adopt pv/" + volume + " --yes")
	s.apply("statefulset.yaml")
	hasMark(journal)
	s.kubectl("patch", "pv/"+s.journalVolume(), reclaim("Delete"))
}
