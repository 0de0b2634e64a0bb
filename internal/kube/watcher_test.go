package kube_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// connect serves api on loopback. A request for which intercept is true is not passed on.
func connect(t testing.TB, api http.Handler, intercept func(http.ResponseWriter, *http.Request) bool) *kube.Client {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept == nil || !intercept(w, r) {
			api.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := fakekube.WriteKubeconfig(path, server.URL); err != nil {
		t.Fatal(err)
	}
	client, err := kube.Connect(kube.Options{Kubeconfig: path, DriverName: fakekube.Driver})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func answer(code int, pathPart string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, pathPart) {
			return false
		}
		w.WriteHeader(code)
		return true
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw that %s", what)
		}
	}
}

func attached(volume *corev1.PersistentVolume, node, lun string) *storagev1.VolumeAttachment {
	return fakekube.Attachment(volume, node, map[string]string{"LUN": lun})
}

func TestNoClusterIsADistinctError(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	if _, err := kube.Connect(kube.Options{}); !errors.Is(err, kube.ErrNoCluster) {
		t.Errorf("outside a pod: %v", err)
	}
	if _, err := kube.Connect(kube.Options{Kubeconfig: filepath.Join(t.TempDir(), "absent")}); err == nil || errors.Is(err, kube.ErrNoCluster) {
		t.Errorf("with a missing kubeconfig: %v", err)
	}
}

func TestNodeAnswersWhileTheListHangs(t *testing.T) {
	api := fakekube.New(fakekube.Options{})
	node := fakekube.Node("n1", "azure:///vm", "10.0.0.4")
	node.Labels["kubernetes.azure.com/resource-group"] = "other"
	api.Put(node)
	watcher := connect(t, api, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/api/v1/nodes" {
			return false
		}
		<-r.Context().Done()
		return true
	}).Watch(t.Context())

	got, found, err := watcher.Node(t.Context(), "N1")
	want := cluster.Node{Name: "n1", ProviderID: "azure:///vm", ResourceGroup: "other", PrivateIPs: []string{"10.0.0.4"}, Ready: true}
	if diff := cmp.Diff(want, got); diff != "" || !found || err != nil {
		t.Errorf("found %v, error %v, diff %s", found, err, diff)
	}
	for _, name := range []string{"absent", "", "../n1"} {
		if _, found, err := watcher.Node(t.Context(), name); found || err != nil {
			t.Errorf("node %q: found %v, error %v", name, found, err)
		}
	}
}

func TestAFailedReadIsNotAbsence(t *testing.T) {
	for code, kind := range map[int]fault.Kind{401: fault.Unauthenticated, 403: fault.Denied, 500: fault.Unavailable} {
		client := connect(t, nil, answer(code, "/"))
		watcher, ctx := client.Watch(t.Context()), t.Context()
		_, _, nodeErr := watcher.Node(ctx, "n1")
		_, nodesErr := watcher.Nodes(ctx)
		_, claimsErr := watcher.Claims(ctx, "n1", nil)
		_, usageErr := watcher.Usage(ctx, "n1", "/disk")
		_, handlesErr := watcher.PlacedVolumes(ctx)
		_, _, secretErr := client.Secret(ctx, "ns", "name", "key")
		for i, err := range []error{nodeErr, nodesErr, claimsErr, usageErr, handlesErr, secretErr} {
			if !fault.Is(err, kind) {
				t.Errorf("status %d, read %d: got %v, want kind %v", code, i, err, kind)
			}
		}
	}
}

func TestADamagedListIsNotAnEmptyOne(t *testing.T) {
	for _, body := range []string{``, `{}`, `[]`, `{"items":[`, `{"items":[]`, `{"items":{}}`, `<html>`, `{"kind":"Status","apiVersion":"v1","status":"Success"}`} {
		watcher := connect(t, nil, func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, body)
			return true
		}).Watch(t.Context())
		if usage, err := watcher.Usage(t.Context(), "n1", "/disk"); err == nil {
			t.Errorf("body %q gave %+v", body, usage)
		}
	}
}

func TestNodesFollowTheClusterAcrossPages(t *testing.T) {
	api := fakekube.New(fakekube.Options{})
	for i := range 1100 {
		api.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i)}})
	}
	watcher := connect(t, api, nil).Watch(t.Context())
	if all, err := watcher.Nodes(t.Context()); len(all) != 1100 || err != nil {
		t.Fatalf("%d nodes, error %v", len(all), err)
	}
	api.Delete(fakekube.Node("n1", "", ""))
	api.Put(fakekube.Node("n2", "azure:///new", ""))
	eventually(t, "the changes arrived", func() bool {
		all, _ := watcher.Nodes(t.Context())
		node, _, _ := watcher.Node(t.Context(), "n2")
		return len(all) == 1099 && node.ProviderID == "azure:///new"
	})
	if gets := api.Requests()["get nodes"]; gets != 0 {
		t.Errorf("%d direct reads of cached nodes", gets)
	}
}

func TestAServerThatAnswersInProtobufIsUnderstood(t *testing.T) {
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), storagev1.SchemeGroupVersion)
	list := &storagev1.VolumeAttachmentList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}} // Protobuf cannot tell no items from empty ones.
	watcher := connect(t, fakekube.New(fakekube.Options{}), func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, "/volumeattachments") || r.URL.Query().Has("watch") {
			return false
		}
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		if err := encoder.Encode(list, w); err != nil || !strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
			t.Errorf("the client accepts %q; error %v", r.Header.Get("Accept"), err)
		}
		return true
	}).Watch(t.Context())
	if usage, err := watcher.Usage(t.Context(), "n1", "/disk"); err != nil || usage.Wanted {
		t.Errorf("got %+v, %v", usage, err)
	}
}

func TestClaimsNameLUNsAndTheirVolumes(t *testing.T) {
	csi, inTree := fakekube.Volume("csi", "/Disks/A"), fakekube.Volume("in-tree", "/disks/b")
	byPath := attached(inTree, "n1", "/dev/disk/azure/scsi1/lun2")
	inTree.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{AzureDisk: &corev1.AzureDiskVolumeSource{DataDiskURI: "/disks/b"}}
	inlineVolume := fakekube.Volume("inline", "/disks/c")
	inline := attached(inlineVolume, "n1", "3")
	inline.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: &inlineVolume.Spec}
	foreign := fakekube.Volume("foreign", "x")
	foreign.Spec.CSI.Driver = "other.example.com"
	api := fakekube.New(fakekube.Options{})
	api.Put(csi, inTree, foreign, attached(csi, "n1", "0"), byPath, inline,
		attached(fakekube.Volume("gone", "/disks/d"), "n1", "4"),
		attached(foreign, "n1", "5"), attached(csi, "n2", "6"),
		attached(fakekube.Volume("garbled", "/disks/e"), "n1", "seven"),
		fakekube.Attachment(fakekube.Volume("pending", "/disks/f"), "n1", nil))
	watcher := connect(t, api, nil).Watch(t.Context())

	got, err := watcher.Claims(t.Context(), "n1", nil)
	want := []cluster.Claim{{LUN: 0, VolumeID: "/Disks/A"}, {LUN: 2, VolumeID: "/disks/b"}, {LUN: 3, VolumeID: "/disks/c"}, {LUN: 4}}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v, %v; want %v", got, err, want)
	}
	reads := api.Requests()["get persistentvolumes"]
	got, _ = watcher.Claims(t.Context(), "n1", func(lun int) bool { return lun == 4 })
	if again := api.Requests()["get persistentvolumes"] - reads; again != 0 || !slices.Equal(got, want[:3]) {
		t.Errorf("the second call gave %v after %d reads", got, again)
	}
	placed, err := watcher.PlacedVolumes(t.Context())
	var handles []string
	for _, volume := range placed {
		if volume.Name != "" {
			handles = append(handles, volume.ID)
		}
	}
	if slices.Sort(handles); err != nil || !slices.Equal(handles, []string{"/Disks/A", "/disks/b"}) {
		t.Errorf("handles %v, %v", handles, err)
	}

	api.Delete(byPath)
	api.Put(fakekube.Attachment(csi, "n1", nil))
	eventually(t, "ended claims were dropped", func() bool {
		got, _ := watcher.Claims(t.Context(), "n1", nil)
		return slices.Equal(got, want[2:])
	})
}

func TestClaimsRecoverFromAFailedListAndAnExpiredWatch(t *testing.T) {
	api, volume := fakekube.New(fakekube.Options{}), fakekube.Volume("pv", "/disk")
	api.Put(volume, attached(volume, "n1", "1"))
	var up, expired atomic.Bool
	watcher := connect(t, api, func(w http.ResponseWriter, r *http.Request) bool {
		if !up.Load() {
			return answer(http.StatusNotFound, "volumeattachments")(w, r)
		}
		if !r.URL.Query().Has("watch") || !strings.HasSuffix(r.URL.Path, "volumeattachments") || expired.Swap(true) {
			return false
		}
		api.Put(attached(volume, "n1", "2"))
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, `{"type":"ERROR","object":{"kind":"Status","status":"Failure","reason":"Expired","code":410}}`)
		return true
	}).Watch(t.Context())
	if _, err := watcher.Claims(t.Context(), "n1", nil); err == nil {
		t.Fatal("no error without the attachments API")
	}
	up.Store(true)
	eventually(t, "the claims were listed again", func() bool {
		got, _ := watcher.Claims(t.Context(), "n1", nil)
		return slices.Equal(got, []cluster.Claim{{LUN: 2, VolumeID: "/disk"}})
	})
}

func TestUsageSeesEverySpelling(t *testing.T) {
	volume, other := fakekube.Volume("pv", "/DISKS/A"), fakekube.Volume("other", "/disks/b")
	node := func(change func(*corev1.NodeStatus)) *corev1.Node {
		n := fakekube.Node("n1", "", "")
		change(&n.Status)
		return n
	}
	fenced := fakekube.Node("n1", "", "")
	fenced.Spec.Taints = []corev1.Taint{{Key: kube.OutOfServiceTaint}}
	const name = "kubernetes.io/csi/disk.csi.azure.com^/Disks/A"
	for title, test := range map[string]struct {
		object fakekube.Object
		want   cluster.Usage
		fails  bool
	}{
		"another disk":   {object: attached(other, "n1", "0"), want: cluster.Usage{NodeReady: true}},
		"another node":   {object: attached(volume, "n2", "0"), want: cluster.Usage{NodeReady: true}},
		"asked for":      {object: fakekube.Attachment(volume, "n1", nil), want: cluster.Usage{Wanted: true, NodeReady: true}},
		"attached":       {object: attached(volume, "n1", "0"), want: cluster.Usage{Wanted: true, NodeReady: true}},
		"its PV is gone": {object: attached(fakekube.Volume("gone", "/disks/a"), "n1", "0"), want: cluster.Usage{Wanted: true, NodeReady: true}},
		"an unknown PV":  {object: attached(fakekube.Volume("gone", "/Disks/a"), "n1", "0"), fails: true},
		"not ready":      {object: node(func(s *corev1.NodeStatus) { s.Conditions = nil })},
		"in use": {
			object: node(func(s *corev1.NodeStatus) { s.VolumesInUse = []corev1.UniqueVolumeName{name} }),
			want:   cluster.Usage{InUse: true, NodeReady: true},
		},
		"told of": {
			object: node(func(s *corev1.NodeStatus) { s.VolumesAttached = []corev1.AttachedVolume{{Name: name}} }),
			want:   cluster.Usage{NodeReady: true},
		},
		"out of service": {object: fenced, want: cluster.Usage{NodeReady: true, OutOfService: true}},
	} {
		t.Run(title, func(t *testing.T) {
			api := fakekube.New(fakekube.Options{})
			api.Put(volume, other, fakekube.Node("n1", "", ""), test.object)
			got, err := connect(t, api, nil).Watch(t.Context()).Usage(t.Context(), "n1", "/disks/a")
			if got != test.want || (err != nil) != test.fails {
				t.Errorf("got %+v, %v; want %+v", got, err, test.want)
			}
		})
	}
}

func TestAPendingAttachmentIsDatedAndClaimsNothing(t *testing.T) {
	api, began := fakekube.New(fakekube.Options{}), time.Now()
	volume := fakekube.Volume("pv", "/disks/a")
	api.Put(volume, fakekube.Attachment(volume, "n1", nil))
	watcher := connect(t, api, nil).Watch(t.Context())
	claims, err := watcher.Claims(t.Context(), "n1", nil)
	since, pending := watcher.AskedSince("N1", "/disks/a")
	if _, other := watcher.AskedSince("n1", "/disks/b"); len(claims) > 0 || err != nil || !pending || since.Before(began) || other {
		t.Errorf("got %v, %v; pending %t since %v; another disk: %t", claims, err, pending, since, other)
	}
	api.Put(attached(volume, "n1", "0"))
	eventually(t, "it was no longer pending", func() bool { _, pending := watcher.AskedSince("n1", "/disks/a"); return !pending })
}

func TestANodeIsKnownByItsCSIIDToo(t *testing.T) {
	const name, id = "n1.example.com", "N1"
	api, volume := fakekube.New(fakekube.Options{Full: true}), fakekube.Volume("data", "/data")
	attachment := attached(volume, name, "3")
	attachment.Annotations["csi.alpha.kubernetes.io/node-id"] = id
	api.Put(fakekube.Using(fakekube.Node(name, "", ""), volume), volume, attachment, fakekube.Pod(volume, name, corev1.PodRunning))
	watcher := connect(t, api, nil).Watch(t.Context())

	if use, err := watcher.UseOn(t.Context(), id, "/data", func(string) bool { return true }); use.MountedBy == "" || err != nil {
		t.Errorf("its mount is not seen: %+v, %v", use, err)
	}
	if node, _, err := watcher.Node(t.Context(), id); node.Name != name || err != nil {
		t.Errorf("its Node is %+v, %v", node, err)
	}
	if claims, err := watcher.Claims(t.Context(), id, nil); len(claims) != 1 || err != nil {
		t.Errorf("its LUNs are %+v, %v", claims, err)
	}
	if placed, err := watcher.PlacedVolumes(t.Context()); err != nil || placed[0].Placements[0].NodeID != id {
		t.Errorf("its volumes are %+v, %v", placed, err)
	}
	if departed, err := watcher.Departed(t.Context()); len(departed) > 0 || err != nil {
		t.Errorf("%v have departed, %v", departed, err)
	}
}
