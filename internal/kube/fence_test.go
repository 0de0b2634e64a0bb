package kube_test

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func notReady(node *corev1.Node) *corev1.Node {
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	return node
}

func leaving(attachment *storagev1.VolumeAttachment) *storagev1.VolumeAttachment {
	attachment.DeletionTimestamp = new(metav1.Now())
	return attachment
}

func TestFencingKeepsTheTaintsThatOthersSetMeanwhile(t *testing.T) {
	api := fakekube.New(fakekube.Options{Full: true})
	api.Put(notReady(tainted("first")))
	racer := notReady(tainted("first", "unreachable"))
	racer.Spec.Taints[1].TimeAdded = &racer.CreationTimestamp
	var raced atomic.Bool
	watcher := connect(t, api, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPatch && !raced.Swap(true) {
			api.Put(racer)
		}
		return false
	}).Watch(t.Context())

	if fenced, err := watcher.Fence(t.Context(), cluster.Node{Name: "n1"}, "it is off"); !fenced || err != nil {
		t.Fatal(fenced, err)
	}
	node := fakekube.List[corev1.Node](api)[0]
	ours := corev1.Taint{Key: kube.OutOfServiceTaint, Value: fakekube.Driver, Effect: corev1.TaintEffectNoExecute}
	if taints := node.Spec.Taints; len(taints) != 3 || !ours.MatchTaint(&taints[2]) || node.Annotations[kube.FencedAnnotation(fakekube.Driver)] != "it is off" {
		t.Fatalf("fenced as %v, %v", taints, node.Annotations)
	}
	if fence, err := watcher.FenceOf(t.Context(), "n1"); fence != cluster.FencedByUs || err != nil {
		t.Fatal(fence, err)
	}
	if lifted, err := watcher.Unfence(t.Context(), "n1"); lifted || err != nil {
		t.Fatalf("on a node that is not ready: %v, %v", lifted, err)
	}

	node.Status = tainted().Status
	api.Put(&node)
	if lifted, err := watcher.Unfence(t.Context(), "n1"); !lifted || err != nil {
		t.Fatal(lifted, err)
	}
	node = fakekube.List[corev1.Node](api)[0]
	if diff := cmp.Diff(racer.Spec.Taints, node.Spec.Taints) + cmp.Diff(racer.Annotations, node.Annotations); diff != "" {
		t.Error(diff)
	}
}

func TestANodeThatHasChangedOrIsFencedByOthersIsLeftAlone(t *testing.T) {
	replaced := notReady(tainted())
	replaced.Spec.ProviderID = "azure:///another"
	for name, node := range map[string]*corev1.Node{
		"ready again": tainted(), "replaced": replaced, "gone": fakekube.Node("other", "", ""),
		"fenced by others": notReady(tainted(kube.OutOfServiceTaint)), "fenced by others, and ready": tainted(kube.OutOfServiceTaint),
	} {
		api := fakekube.New(fakekube.Options{Full: true})
		api.Put(node)
		watcher := connect(t, api, nil).Watch(t.Context())
		fenced, fenceErr := watcher.Fence(t.Context(), cluster.Node{Name: "n1"}, "it is off")
		lifted, liftErr := watcher.Unfence(t.Context(), "n1")
		if fenced || lifted || fenceErr != nil || liftErr != nil || api.Requests()["patch nodes"] > 0 {
			t.Errorf("%s: fenced %v (%v), lifted %v (%v)", name, fenced, fenceErr, lifted, liftErr)
		}
	}
}

func TestLeftoversGoByWhatTheKubeletReports(t *testing.T) {
	api, node := fakekube.New(fakekube.Options{Full: true}), tainted()
	const prefix = "kubernetes.io/csi/" + fakekube.Driver + "^"
	busy, idle, staying := fakekube.Volume("busy", "/busy"), fakekube.Volume("idle", "/idle"), fakekube.Volume("staying", "/staying")
	node.Status.VolumesInUse = []corev1.UniqueVolumeName{prefix + "/BUSY", prefix + "/staying"}
	node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: prefix + "/idle"}}
	api.Put(node, busy, idle, staying, leaving(attached(busy, "n1", "0")), leaving(attached(idle, "n1", "1")),
		fakekube.Attachment(staying, "n1", nil), attached(idle, "n2", "0"))
	got, err := connect(t, api, nil).Watch(t.Context()).Leftovers(t.Context(), "n1")
	if diff := cmp.Diff(cluster.Leftovers{NodeReady: true, Attachments: 3, LeavingInUse: []string{"/busy"}}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestLeftoversCountEveryDriversVolumesButThoseThatStay(t *testing.T) {
	api, foreign := fakekube.New(fakekube.Options{Full: true}), fakekube.Volume("foreign", "/foreign")
	foreign.Spec.CSI.Driver = "other.example.com"
	pod := fakekube.Pod(foreign, "n1", corev1.PodRunning)
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: foreign.Spec.ClaimRef.Name}}
	claim.Spec.VolumeName = foreign.Name
	api.Put(tainted(), foreign, claim, attached(foreign, "n1", "0"))
	watcher := connect(t, api, nil).Watch(t.Context())
	for _, c := range []struct {
		toleration corev1.Toleration
		want       int
	}{
		{corev1.Toleration{Key: "other", Operator: corev1.TolerationOpExists}, 1},
		{corev1.Toleration{Operator: corev1.TolerationOpExists, TolerationSeconds: new(int64(60))}, 1},
		{corev1.Toleration{Operator: corev1.TolerationOpExists}, 0},
	} {
		pod.Spec.Tolerations = []corev1.Toleration{c.toleration}
		api.Put(pod)
		if got, err := watcher.Leftovers(t.Context(), "n1"); got.Attachments != c.want || err != nil {
			t.Errorf("with %+v: %+v, %v", c.toleration, got, err)
		}
	}
}

func TestOnlyADeletedNodeIsVacated(t *testing.T) {
	api, node := fakekube.New(fakekube.Options{Full: true}), tainted()
	here, there := fakekube.Volume("here", "/here"), fakekube.Volume("there", "/there")
	api.Put(node, fakekube.Node("n2", "", ""), here, there, attached(here, "n1", "0"), attached(there, "n2", "0"),
		fakekube.Pod(here, "n1", corev1.PodRunning), fakekube.Pod(there, "n2", corev1.PodRunning))
	watcher := connect(t, api, nil).Watch(t.Context())
	if vacated, err := watcher.Vacate(t.Context(), "n1"); vacated || err != nil || len(fakekube.List[corev1.Pod](api)) != 2 {
		t.Fatal("a Node that exists:", vacated, err)
	}
	api.Delete(node)
	eventually(t, "n1 has departed", func() bool {
		names, _ := watcher.Departed(t.Context())
		return slices.Equal(names, []string{"n1"})
	})
	vacated, err := watcher.Vacate(t.Context(), "n1")
	pods, attachments := fakekube.List[corev1.Pod](api), fakekube.List[storagev1.VolumeAttachment](api)
	if !vacated || err != nil || len(pods) != 1 || pods[0].Spec.NodeName != "n2" || len(attachments) != 1 || attachments[0].Spec.NodeName != "n2" {
		t.Errorf("%t, %v: left are %v and %v", vacated, err, pods, attachments)
	}
}
