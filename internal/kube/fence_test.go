package kube_test

import (
	"net/http"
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
	api, node := fakekube.New(fakekube.Options{}), tainted()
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
