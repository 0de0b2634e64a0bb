package main

import (
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

type fields = map[string]any

func groupObject(kind, namespace, name string, body fields) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: body}
	object.SetAPIVersion("groupsnapshot.storage.k8s.io/v1")
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	object.SetCreationTimestamp(metav1.Now())
	return object
}

// group records one of these claims as the snapshotter and its controller would. With none, it has this error, or has not been taken up.
func (s *scene) group(name, failure string, claims ...string) (members []string) {
	var infos []any
	for _, claim := range claims {
		members = append(members, s.snapshot(name+"-"+claim, claim))
		infos = append(infos, fields{"snapshotHandle": members[len(members)-1]})
		s.api.Put(&unstructured.Unstructured{Object: fields{
			"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshot", "metadata": fields{"namespace": "default", "name": name + "-" + claim},
			"spec":   fields{"source": fields{"persistentVolumeClaimName": claim}},
			"status": fields{"boundVolumeSnapshotContentName": name + "-" + claim, "readyToUse": true, "volumeGroupSnapshotName": name},
		}})
	}
	group := groupObject("VolumeGroupSnapshot", "default", name, fields{
		"spec":   fields{"source": fields{"selector": fields{"matchLabels": fields{"backup": "db"}}}},
		"status": fields{"boundVolumeGroupSnapshotContentName": name, "readyToUse": len(claims) > 0, "error": fields{"message": failure}},
	})
	group.SetCreationTimestamp(hoursAgo(1))
	s.api.Put(group, groupObject("VolumeGroupSnapshotContent", "", name, fields{"spec": fields{"driver": fakekube.Driver}, "status": fields{"volumeSnapshotInfoList": infos}}))
	return members
}

func (s *scene) dropSnapshot(name string) {
	s.api.Delete(&unstructured.Unstructured{Object: fields{"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshot", "metadata": fields{"namespace": "default", "name": name}}})
}

func (in *installed) turnGroupsOn() {
	plugin := &in.controller.Spec.Template.Spec.Containers[0]
	plugin.Args = append(plugin.Args, "--enable-group-snapshots")
	in.api.Put(in.controller)
}

func TestNoBrokenGroupIsCalledHealthy(t *testing.T) {
	t.Parallel()
	for says, spoil := range map[string]func(*installed){
		"the driver has group snapshots off": func(in *installed) { in.group("nightly", "") },
		"Nothing has taken up":               func(in *installed) { in.turnGroupsOn(); in.group("nightly", "") },
		"stop its pod": func(in *installed) {
			in.group("nightly", "rpc error: code = FailedPrecondition desc = "+reason.Text(reason.RawVolumeInUse.Errorf("stop its pod")))
		},
		"has 1 of its 2 VolumeSnapshots": func(in *installed) { in.group("nightly", "", "data", "idle"); in.dropSnapshot("nightly-idle") },
		"does not exist in Azure": func(in *installed) {
			must(in.scene.controller.DeleteSnapshot(in.Context(), &csi.DeleteSnapshotRequest{SnapshotId: in.group("nightly", "", "data", "idle")[0]}))
		},
	} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			in := healthyScene(t).install()
			spoil(in)
			in.expect(in.run("explain", "vgs/nightly"), exitFound, says)
			in.expect(in.run("explain", "-A"), exitFound, says)
			in.editClaim("data", func(claim *corev1.PersistentVolumeClaim) {
				claim.Labels, claim.CreationTimestamp = map[string]string{"backup": "db"}, hoursAgo(2)
			})
			in.expect(in.run("explain", "pod/db"), exitFound, says)
		})
	}
	in := healthyScene(t).install()
	in.group("nightly", "", "data", "idle")
	in.expect(in.run("explain", "volumegroupsnapshot/nightly"), 0, ": healthy", "with 2 VolumeSnapshots", "of claim idle")
}

func TestAGroupIsRestoredWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	s := newYard(t)
	s.claim("wal")
	s.editVolume("wal", func(v *corev1.PersistentVolume) { v.Spec.StorageClassName = "standard" })
	s.group("whole", "", "data", "wal")
	s.group("partial", "", "data", "wal")
	s.dropSnapshot("partial-wal")
	must(s.controller.DeleteSnapshot(s.Context(), &csi.DeleteSnapshotRequest{SnapshotId: s.group("lost", "", "data", "wal")[1]}))
	s.group("failing", "no")
	before := s.everything()
	s.expect(s.run("restore", "--group=whole", "--dry-run"), 0, "Give claim default/data the data of snapshot whole-data", "Give claim default/wal the data of snapshot whole-wal")
	for arguments, says := range map[string]string{
		"--group=partial":        "has 2 snapshots, and 1 VolumeSnapshots",
		"--group=lost":           "claim default/wal",
		"--group=failing":        "is not ready to be restored",
		"--group=never":          "there is no VolumeGroupSnapshot never",
		"--group=a/b/c":          `--group is "a/b/c"`,
		"--group=whole pvc/data": "takes no claim",
	} {
		s.expect(s.run(append([]string{"restore", "--yes"}, strings.Fields(arguments)...)...), exitError, says)
	}
	if s.everything() != before {
		t.Error("something was changed")
	}
}

func TestAGroupsRestoreGoesOnAndBackOnlyAsAWhole(t *testing.T) {
	t.Parallel()
	s := newYard(t)
	s.claim("wal")
	// Claim data has no record: its restore has ended, and no disk is kept for it. The group is gone.
	record := func(state string) {
		s.editVolume("wal", func(v *corev1.PersistentVolume) {
			v.Annotations = map[string]string{fakekube.Driver + "/replacement": `{"version": 1, "command": "restore", "request": "restore -n default --group default/gone",
				"namespace": "default", "claim": "wal", "from": "wal", "new": {}, "group": "default/gone", "together": ["data", "wal"], ` + state + `}`}
		})
	}
	record(`"step": "bind"`)
	going := s.run("restore", "--group=gone", "--dry-run")
	if s.expect(going, 0, "Go on with the restore of claim default/wal"); strings.Contains(going.out, "default/data") {
		t.Errorf("a claim is restored a second time:\n%s", going.out)
	}
	record(`"ended": "2026-01-01T00:00:00Z"`)
	s.expect(s.run("restore", "--group=gone", "--rollback", "--dry-run"), exitError, "claim data, which has no disk of that time")
}

func TestPreflightSaysWhetherGroupsWillWork(t *testing.T) {
	t.Parallel()
	in := healthyScene(t).install()
	in.api.Put(groupObject("VolumeGroupSnapshotClass", "", "nightly", fields{"driver": fakekube.Driver}))
	in.expect(in.run("preflight"), exitFound, "nothing serves VolumeGroupSnapshotClass nightly")
	in.turnGroupsOn()
	in.expect(in.run("preflight"), exitFound, "azdisk-node lacks --enable-group-snapshots")
	in.api.Put(&appsv1.DaemonSet{ObjectMeta: inSystem("azdisk-node", ""), Spec: appsv1.DaemonSetSpec{Template: in.controller.Spec.Template}},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "cached"}, Provisioner: fakekube.Driver, Parameters: map[string]string{"cachingMode": "ReadWrite"}})
	in.expect(in.run("preflight"), 0, "ok groups", "those of StorageClass cached")
	in.api.Put(groupObject("VolumeGroupSnapshotClass", "", "nightly", fields{"driver": fakekube.Driver, "parameters": fields{"spanNode": "true"}}))
	in.expect(in.run("preflight"), exitFound, "did you mean spanNodes?")
}
