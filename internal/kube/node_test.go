package kube_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func tainted(keys ...string) *corev1.Node {
	node := fakekube.Node("n1", "", "")
	for _, key := range keys {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	return node
}

func TestStartupTaintGoesOnceRegisteredAndAlone(t *testing.T) {
	const startup = "disk.csi.azure.com/agent-not-ready"
	api := fakekube.New(fakekube.Options{Full: true})
	api.Put(tainted("first", startup, "last"))
	var raced atomic.Bool
	client := connect(t, api, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPatch && !raced.Swap(true) {
			api.Put(tainted(startup, "last", startup))
		}
		return false
	})
	done := make(chan error, 1)
	go func() { done <- client.RemoveStartupTaint(t.Context(), "n1") }()
	eventually(t, "registration was checked twice", func() bool { return api.Requests()["get csinodes"] >= 2 })
	if raced.Load() {
		t.Fatal("the node was patched before the driver was registered")
	}
	api.Put(&storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: "n1"},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: fakekube.Driver}}},
	})
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	if got := fakekube.List[corev1.Node](api)[0].Spec.Taints; !slices.Equal(got, tainted("last").Spec.Taints) {
		t.Errorf("taints left: %v", got)
	}
}

func TestPreStopWaitsOnlyForADrainingNodesVolumes(t *testing.T) {
	api, volume := fakekube.New(fakekube.Options{}), fakekube.Volume("pv", "/disk")
	api.Put(tainted("unrelated"), attached(volume, "n1", "0"), attached(volume, "n2", "0"))
	client := connect(t, api, nil)
	if err := client.WaitForDrain(t.Context(), "n1"); err != nil {
		t.Fatalf("on a node that stays: %v", err)
	}

	api.Delete(tainted())
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := client.WaitForDrain(ctx, "n1"); err == nil {
		t.Fatal("did not wait on a deleted node")
	}

	api.Put(tainted("karpenter.sh/disrupted"))
	watches := api.Requests()["watch volumeattachments"]
	done := make(chan error, 1)
	go func() { done <- client.WaitForDrain(t.Context(), "n1") }()
	eventually(t, "the hook was watching", func() bool { return api.Requests()["watch volumeattachments"] > watches })
	if len(done) > 0 {
		t.Fatal("did not wait on a draining node")
	}
	api.Delete(attached(volume, "n1", "0"))
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func TestNodeFactsNameThisDriversVolumesOnce(t *testing.T) {
	api, node := fakekube.New(fakekube.Options{}), tainted()
	const ours = "kubernetes.io/csi/disk.csi.azure.com^"
	node.Status.VolumesInUse = []corev1.UniqueVolumeName{ours + "/a", ours + "/b", "kubernetes.io/csi/other^/x"}
	node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: ours + "/A"}, {Name: "kubernetes.io/azure-disk//c"}}
	api.Put(node)
	client := connect(t, api, nil)
	labels, ids, err := client.NodeFacts(t.Context(), "n1")
	if err != nil || labels[corev1.LabelHostname] != "n1" || !slices.Equal(ids, []string{"/a", "/b", "/c"}) {
		t.Errorf("got %v, %v, %v", labels, ids, err)
	}
	if _, _, err := client.NodeFacts(t.Context(), "n2"); !fault.Is(err, fault.NotFound) {
		t.Errorf("an absent node: %v", err)
	}
}

func TestSecretIsFoundByKey(t *testing.T) {
	api := fakekube.New(fakekube.Options{Full: true})
	api.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "s"}, Data: map[string][]byte{"k": []byte("v")}})
	client := connect(t, api, nil)
	for path, want := range map[string]string{"ns/s/k": "v", "ns/s/other": "", "ns/other/k": "", "other/s/k": ""} {
		part := strings.Split(path, "/")
		data, found, err := client.Secret(t.Context(), part[0], part[1], part[2])
		if string(data) != want || found != (want != "") || err != nil {
			t.Errorf("%s: got %q, %v, %v", path, data, found, err)
		}
	}
}

func TestVolumeLabelComesAndGoes(t *testing.T) {
	api := fakekube.New(fakekube.Options{Full: true})
	api.Put(fakekube.Volume("pv", "/disk"))
	client, ctx := connect(t, api, nil), t.Context()
	err := errors.Join(client.SetVolumeLabel(ctx, "pv", "a/b", "1"), client.SetVolumeLabel(ctx, "pv", "c", "2"),
		client.RemoveVolumeLabel(ctx, "pv", "c"), client.RemoveVolumeLabel(ctx, "gone", "c"))
	if labels := fakekube.List[corev1.PersistentVolume](api)[0].Labels; err != nil || len(labels) != 1 || labels["a/b"] != "1" {
		t.Errorf("labels %v, error %v", labels, err)
	}
}
