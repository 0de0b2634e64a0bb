package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// snapshot has the controller take one of a claim, and records it as the snapshotter would.
func (s *scene) snapshot(name, claim string) (id string) {
	reply, err := s.controller.CreateSnapshot(s.Context(), &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: s.disk(claim)})
	status := map[string]any{"boundVolumeSnapshotContentName": name, "readyToUse": err == nil}
	if err != nil {
		status["error"] = map[string]any{"message": err.Error()}
	}
	object := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshot", "status": status,
		"spec": map[string]any{"source": map[string]any{"persistentVolumeClaimName": claim}},
	}}
	object.SetNamespace("default")
	object.SetName(name)
	object.SetCreationTimestamp(hoursAgo(5))
	s.api.Put(object, fakekube.SnapshotContent(name, reply.GetSnapshot().GetSnapshotId(), s.disk(claim)))
	return reply.GetSnapshot().GetSnapshotId()
}

func (s *scene) askForSize(size string, conditions ...corev1.PersistentVolumeClaimCondition) {
	s.editClaim("data", func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[corev1.ResourceStorage], claim.Status.Conditions = resource.MustParse(size), conditions
	})
}

func released(policy corev1.PersistentVolumeReclaimPolicy) func(*corev1.PersistentVolume) {
	return func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeReclaimPolicy, v.Status.Phase, v.Status.LastPhaseTransitionTime = policy, corev1.VolumeReleased, new(hoursAgo(1))
	}
}

func (s *scene) release(name string, policy corev1.PersistentVolumeReclaimPolicy) {
	s.api.Delete(&corev1.PersistentVolumeClaim{ObjectMeta: meta(name)})
	s.editVolume(name, released(policy))
}

// Each state begins with pod db running on claim data, and has no event unless it makes one.
var brokenStates = []struct {
	name, subject string
	cause         diagnose.Cause
	says          string
	make          func(*installed)
}{
	{"a read-only filesystem", "pod/db", diagnose.Unhealthy, "Take a snapshot", func(in *installed) {
		in.mounts["data"] = health.VolumeReport{Troubles: []health.Trouble{{Reason: reason.FilesystemReadOnly, Since: hoursAgo(9).Time}}}
	}},
	{"a full volume", "pod/db", diagnose.VolumeFull, `"storage":"20Gi"`, func(in *installed) {
		in.mounts["data"] = health.VolumeReport{Usage: &health.Usage{UsedBytes: 99, AvailableBytes: 1}}
	}},
	{"a deallocated VM", "pod/db", diagnose.NodeDown, "is deallocated", func(in *installed) { in.check(in.cloud.SetPower(in.vms["a"].ID, sim.Deallocated)) }},
	{"a hibernated VM", "pod/db", diagnose.NodeCutOff, "hibernated", func(in *installed) { in.check(in.cloud.SetPower(in.vms["a"].ID, sim.Hibernated)) }},
	{"a deleted disk", "pvc/idle", diagnose.DiskMissing, "Do not delete this claim", func(in *installed) { in.check(in.cloud.RemoveDisk(in.disk("idle"))) }},
	{"an idle disk on another VM", "pvc/idle", diagnose.ForeignVM, "jumpbox", func(in *installed) {
		in.check(in.cloud.Attach(must(in.cloud.AddNode(sim.NodeSpec{Name: "jumpbox", Group: "ops", Zone: "1"})).ID, in.disk("idle"), 0))
	}},

	{"no driver", "pod/db", diagnose.DriverMissing, "no CSIDriver", func(in *installed) {
		in.api.Delete(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: fakekube.Driver}})
	}},
	{"no controller", "pvc/idle", diagnose.DriverMissing, "--driver-namespace", func(in *installed) { in.api.Delete(in.controller) }},
	{"no ready controller", "pod/db", diagnose.ControllerNotRunning, "no ready replica", func(in *installed) {
		in.leader.Status.Conditions = nil
		in.api.Put(in.leader)
	}},
	{"a sidecar that fails", "pod/db", diagnose.SidecarFailing, "attacher container of controller pod controller-0 is down: CrashLoopBackOff", func(in *installed) {
		in.leader.Status = corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{Name: "azdisk", Ready: true}, {Name: "attacher", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}},
		}}
		in.api.Put(in.leader)
	}},
	{"a released Lease", "pod/db", diagnose.NoLeader, "No controller holds", func(in *installed) {
		in.lease.Spec.HolderIdentity = nil
		in.api.Put(in.lease)
	}},
	{"an expired secret", "pod/db", diagnose.SignInFailed, "AADSTS7000222", func(in *installed) {
		in.troubles = []health.Trouble{{Reason: reason.SignInFailed, Message: "AADSTS7000222"}}
	}},
	{"no node plugin", "pod/db", diagnose.NodePluginMissing, "Node a has no plugin", func(in *installed) { in.api.Delete(pluginPod("plugin-a", "node", "a")) }},

	{"a growth that is stuck", "pod/db", diagnose.Growing, "data, 10Gi, asks for 50Gi", func(in *installed) {
		in.askForSize("50Gi", corev1.PersistentVolumeClaimCondition{Type: corev1.PersistentVolumeClaimResizing, LastTransitionTime: hoursAgo(3)})
	}},
	{"a growth that failed", "pod/db", diagnose.BadParameters, "You can lower the request", func(in *installed) {
		_, err := in.scene.controller.ControllerExpandVolume(in.Context(), &csi.ControllerExpandVolumeRequest{VolumeId: in.disk("data"), CapacityRange: &csi.CapacityRange{RequiredBytes: 1 << 50}})
		in.askForSize("1Pi", corev1.PersistentVolumeClaimCondition{Type: corev1.PersistentVolumeClaimControllerResizeError, Message: err.Error(), LastTransitionTime: hoursAgo(3)})
	}},
	{"a change that Azure refused", "pvc/idle", diagnose.QuotaExceeded, "volumeAttributesClassName back", func(in *installed) {
		in.check(in.cloud.SetQuota("PremiumDiskCount", 0))
		_, err := in.scene.controller.ControllerModifyVolume(in.Context(), &csi.ControllerModifyVolumeRequest{VolumeId: in.disk("idle"), MutableParameters: map[string]string{"skuName": "Premium_LRS"}})
		in.editClaim("idle", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.VolumeAttributesClassName = new("fast")
			claim.Status.Conditions = []corev1.PersistentVolumeClaimCondition{{Type: corev1.PersistentVolumeClaimVolumeModifyVolumeError, Message: err.Error()}}
		})
	}},
	{"a disk grown from outside", "disk/DATA", diagnose.SizeMismatch, `"storage":"64Gi"`, func(in *installed) {
		in.editClaim("data", func(claim *corev1.PersistentVolumeClaim) { claim.Spec.StorageClassName = new("standard") })
		in.check(in.cloud.ResizeDisk(in.disk("data"), 64))
	}},

	{"a snapshot that failed", "volumesnapshot/nightly", diagnose.SnapshotFailed, "take the snapshot failed", func(in *installed) {
		in.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutSnapshot}, Effect: sim.Refuse{Status: 409, Code: "OperationNotAllowed", Message: "No."}})
		in.snapshot("nightly", "data")
	}},
	{"a snapshot that is gone from Azure", "pod/db", diagnose.SnapshotMissing, "does not exist in Azure", func(in *installed) {
		must(in.scene.controller.DeleteSnapshot(in.Context(), &csi.DeleteSnapshotRequest{SnapshotId: in.snapshot("nightly", "data")}))
	}},

	{"a bound volume that is being deleted", "pod/db", diagnose.VolumeDeleting, "azdisk adopt -n default pvc/data", func(in *installed) {
		in.editVolume("data", func(v *corev1.PersistentVolume) { v.DeletionTimestamp = new(metav1.Now()) })
	}},
	{"a claim that is being deleted", "pod/db", diagnose.ClaimInUse, "do not stop the pod yet", func(in *installed) {
		in.editVolume("data", func(v *corev1.PersistentVolume) {
			v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		})
		in.editClaim("data", func(claim *corev1.PersistentVolumeClaim) { claim.DeletionTimestamp = new(metav1.Now()) })
	}},
	{"a claim that is gone", "pod/next", diagnose.ClaimMissing, "Do not just create the claim", func(in *installed) {
		in.release("idle", corev1.PersistentVolumeReclaimRetain)
		in.pod("next", "idle", "", corev1.PodPending)
	}},
	{"two volumes of one disk", "pod/db", diagnose.DiskNamedTwice, "kubectl patch pv data twin", func(in *installed) {
		in.api.Put(fakekube.Volume("twin", strings.ToUpper(in.disk("data"))))
	}},
	{"a new claim beside its namesake's disk", "pvc/lost", diagnose.EarlierDiskExists, "has left disk first", func(in *installed) {
		in.claim("lost", func(disk *sim.DiskSpec) { disk.Name = "first" })
		time.Sleep(time.Second) // Azure dates a disk to the second.
		in.claim("lost", func(disk *sim.DiskSpec) { disk.Name = "second" })
	}},
	{"a released volume", "pv/idle", diagnose.Released, "paid for", func(in *installed) { in.release("idle", corev1.PersistentVolumeReclaimRetain) }},
	{"a deletion that does not end", "pv/idle", diagnose.Deleting, "longer than usual", func(in *installed) { in.release("idle", corev1.PersistentVolumeReclaimDelete) }},
	{"a claim for one pod", "pod/second", diagnose.InUseElsewhere, "ReadWriteOncePod, and pod db has it", func(in *installed) {
		in.editClaim("data", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
		})
		pod := in.pod("second", "data", "", corev1.PodPending)
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "0/2 nodes are available"}}
		in.api.Put(pod)
	}},
	{"an error of the provisioner's own", "pvc/new", diagnose.CallFailed, "the provisioner container's log", func(in *installed) {
		in.provision("new", map[string]string{"skuNam": "x"})
		in.event("PersistentVolumeClaim", "new", "ProvisioningFailed", "error getting handle for DataSource Type VolumeSnapshot")
	}},
}

func TestNoBrokenVolumeIsCalledHealthy(t *testing.T) {
	t.Parallel()
	for _, state := range brokenStates {
		t.Run(state.name, func(t *testing.T) {
			t.Parallel()
			in := healthyScene(t).install()
			state.make(in)
			named := in.run("explain", state.subject)
			t.Log("\n" + named.out)
			in.expect(named, exitFound, string(state.cause)+":", state.says)
			in.expect(in.run("explain", "-A"), exitFound, string(state.cause)+":", state.says)
		})
	}
}

func TestWhatCouldNotBeCheckedIsSaid(t *testing.T) {
	t.Parallel()
	in := healthyScene(t).install()
	in.reader = true
	in.expect(in.run("explain", "pod/db"), 0, ": healthy", "30% full")
	in.expect(in.run("status"), 0, "as of its last report")

	in.reader, in.silent = false, true
	impatient := func(args ...string) result { return in.run(append(args, "--azure-timeout=2s")...) }
	in.expect(impatient("explain", "pod/db"), exitFound, "the node's plugin does not answer", "NoLeader")
	in.silent, in.mounts["data"] = false, health.VolumeReport{Unchecked: true}
	in.expect(in.run("explain", "pod/db"), exitIncomplete, ": unknown", "it may be hanging")
	in.expect(in.run("explain", "-A"), exitIncomplete, "Not fully checked, for 1 of 2 volumes: mount:")
}

func TestAMistypedScopeIsNotHealthy(t *testing.T) {
	t.Parallel()
	in := healthyScene(t).install()
	in.api.Put(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: "file.csi.azure.com"}})
	for _, command := range []string{"explain", "disks"} {
		in.expect(in.run(command, "-n", "defaultt"), exitError, "there is no namespace defaultt")
	}
	for _, command := range []string{"explain", "explain pod/db", "disks", "status"} {
		in.expect(in.run(append(strings.Fields(command), "--driver-name", "disk.csi.azure.org")...), exitError, "give one of these as --driver-name: disk.csi.azure.com")
	}
	in.expect(in.run("explain", "pod/db", "--driver-name", "file.csi.azure.com"), exitIncomplete, "Its volumes are those of disk.csi.azure.com")
	in.expect(in.run("explain", "--driver-name", "file.csi.azure.com"), exitFound, "DriverMissing")
	in.expect(in.run("explain", "-l", "app=none"), exitError, "nothing in namespace default has the labels")
}

func TestExplainTakesWorkloadsLabelsSnapshotsAndDisks(t *testing.T) {
	t.Parallel()
	in := healthyScene(t).install()
	in.claim("logs-db-7")
	pod, ours := in.pod("db", "data", "a", corev1.PodRunning), map[string]string{"app": "db"}
	pod.Labels = ours
	set := &appsv1.StatefulSet{ObjectMeta: meta("db"), Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: ours}, VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: meta("logs")}},
	}}
	in.api.Put(pod, set, &appsv1.Deployment{ObjectMeta: meta("web"), Spec: appsv1.DeploymentSpec{Selector: set.Spec.Selector, Replicas: new(int32(2))}})
	in.editClaim("idle", func(claim *corev1.PersistentVolumeClaim) { claim.Labels = ours })
	in.snapshot("nightly", "data")
	in.expect(in.run("explain", "sts/db"), 0, "claim default/data", "claim default/logs-db-7", "1 of 1 can be restored, the newest from 5h ago")
	in.expect(in.run("explain", "deployment.apps/web"), exitFound, "PodsMissing", "claim default/data")
	in.expect(in.run("explain", "-l", "app=db"), 0, "pod/db in", "pvc/idle in")
	in.expect(in.run("explain", "vs/nightly"), 0, "ready, of claim data, 10 GiB")
	in.expect(in.run("explain", in.disk("data")), 0, "ok pod db")
	must(in.cloud.AddDisk(sim.DiskSpec{Name: "Old_One"}))
	in.expect(in.run("explain", "disk/old_one"), exitFound, "UnreferencedDisk")
	in.expect(in.run("explain", "disk/none"), exitError, "there is no disk/none")

	in.mounts["data"] = health.VolumeReport{Troubles: []health.Trouble{{Reason: reason.FilesystemErrors}}}
	chain := in.report("explain", "pvc", "-l", "app=db", "-A").Explanations[0].Chains[0]
	if chain.SKU != "StandardSSD_LRS" || chain.SizeBytes != 10<<30 || chain.RequestedBytes != 10<<30 {
		t.Errorf("the figures are %+v", chain.Figures)
	}
	if f := in.report("explain", "pod/db").Explanations[0].Chains[0].Finding; f.Reason != reason.FilesystemErrors || !strings.Contains(f.Manual, "#health-findings-of-the-node") {
		t.Errorf("the finding is %+v", f)
	}
}

// onWrite lets a test act on what a running command prints.
type onWrite func([]byte)

func (f onWrite) Write(text []byte) (int, error) {
	f(text)
	return len(text), nil
}

func TestWatchShowsEachChangeOnce(t *testing.T) {
	t.Parallel()
	in := healthyScene(t).install()
	ctx, interrupt := context.WithCancel(t.Context())
	var out bytes.Buffer
	a := &app{errOut: &out, transport: in.cloud, watchGap: time.Millisecond, out: onWrite(func(text []byte) {
		if out.Write(text); bytes.Contains(text, []byte("healthy")) {
			// Some looks find nothing new first.
			time.AfterFunc(time.Second, func() { in.check(in.cloud.RemoveDisk(in.disk("idle"))) })
		} else if bytes.Contains(text, []byte("DiskMissing")) {
			interrupt()
		}
	})}
	code := a.run(ctx, []string{"azdisk", "explain", "pvc/idle", "--watch", "--kubeconfig", filepath.Join(in.dir, "kubeconfig"), "--cloud-config", filepath.Join(in.dir, "azure.json")})
	if code != int(exitFound) || strings.Count(out.String(), "pvc/idle in") != 2 {
		t.Errorf("exit code %d:\n%s", code, &out)
	}
}

func TestStatus(t *testing.T) {
	t.Parallel()
	in := healthyScene(t).install()
	calls := in.cloud.Counts().Total()
	well := in.runBare("status")
	t.Log("\n" + well.out)
	in.expect(well, 0, "driver/disk.csi.azure.com: healthy", "1 of 1 ready", "ok leader controller-0", "2 of 2 plugins ready", "2 exist, 1 attached")
	standby, plugin := pluginPod("controller-1", "controller", ""), pluginPod("plugin-b", "node", "b")
	standby.Status.Conditions, plugin.Status.Conditions = nil, nil
	in.api.Put(standby, plugin)
	in.expect(in.runBare("status"), exitFound, "controller-1 is not ready: it has no node", "The plugin of node b is not ready")
	if in.cloud.Counts().Total() > calls {
		t.Error("it called Azure")
	}
	in.expect(in.run("explain", "pod/db"), 0, ": healthy")
}

func TestDisks(t *testing.T) {
	t.Parallel()
	in := healthyScene(t).install()
	in.claim("big", func(disk *sim.DiskSpec) { disk.SKU, disk.SizeGiB = "Premium_LRS", 512 })
	in.claim("kept")
	in.release("kept", corev1.PersistentVolumeReclaimRetain)
	in.editClaim("idle", func(claim *corev1.PersistentVolumeClaim) { claim.Labels = map[string]string{"app": "db"} })
	in.snapshot("nightly", "data")
	all := in.run("disks", "-A", "--sort-by", "SIZE")
	t.Log("\n" + all.out)
	in.expect(all, 0, "NAMESPACE CLAIM NODE ZONE TYPE SIZE USED IOPS MBPS SNAPSHOT HEALTH default data a 1 StandardSSD_LRS 10Gi 30% 120 25 5h healthy",
		"default idle - 1 StandardSSD_LRS 10Gi - 120 25 - healthy", "pv/kept - 1 StandardSSD_LRS 10Gi - 120 25 - Released default big - 1 Premium_LRS 512Gi - 2300 150 - SizeMismatch")
	var listed struct{ Disks []diagnose.Row }
	in.check(json.Unmarshal([]byte(in.run("disks", "-l", "app=db", "-o", "json").out), &listed))
	if len(listed.Disks) != 1 || listed.Disks[0].ID != in.disk("idle") || listed.Disks[0].SizeBytes != 10<<30 {
		t.Errorf("by label: %+v", listed)
	}
	in.expect(in.run("disks", "--sort-by", "colour"), exitError, "it must be one of")

	in.api.Delete(pluginPod("plugin-a", "node", "a"))
	in.cloud.Inject(sim.Fault{Effect: sim.Refuse{Status: 403}})
	in.expect(in.run("disks"), exitIncomplete, "data a ? ? ? ? ? ? ? NodePluginMissing", "idle - ? ? ? - ? ? - unknown", "could not fill ZONE for 4", "USED for 1")
}

func TestRepairListsOnceWhateverTheNumberOfNodes(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.grow(10)
	for i := range 10 {
		s.api.Delete(fakekube.Attachment(s.volumes[fmt.Sprint("n", i, "-0")], fmt.Sprint("n", i), nil))
	}
	s.expect(s.run("repair", "--yes"), 0, "Done Detach disk n9-0")
	requests, total := s.api.Requests(), 0
	for _, count := range requests {
		total += count
	}
	t.Logf("%d requests: %v", total, requests)
	if requests["list persistentvolumes"]+requests["list volumeattachments"]+requests["list nodes"] > 10 || s.holds("n3", "n3-0") || !s.holds("n3", "n3-1") {
		t.Errorf("the requests were %v", requests)
	}
}
