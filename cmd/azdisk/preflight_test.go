package main

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func (s *scene) installController(account string, env ...corev1.EnvVar) {
	s.api.Put(&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "azdisk-controller"}, Spec: appsv1.StatefulSetSpec{
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{ServiceAccountName: account, Containers: []corev1.Container{{Name: "azdisk", Env: env}}}},
	}})
}

func TestPreflightSaysWhoElseCanUseTheIdentity(t *testing.T) {
	t.Parallel()
	s := healthyScene(t)
	s.expect(s.run("preflight"), 0, "note identity whoever can read")

	s.installController("disks", corev1.EnvVar{Name: "AZURE_CLIENT_ID", Value: sim.ClientID}, corev1.EnvVar{Name: "AZURE_FEDERATED_TOKEN_FILE", Value: "/token"})
	s.expect(s.run("preflight"), 0, "ok identity", "service account kube-system/disks")
	s.editNode("a", func(node *corev1.Node) { node.Labels["kubernetes.azure.com/kubelet-identity-client-id"] = sim.ClientID })
	s.expect(s.run("preflight"), exitFound, "FAIL identity", "is the kubelet's identity")

	s.installController("disks")
	s.check(os.WriteFile(filepath.Join(s.dir, "azure.json"), must(json.Marshal(map[string]any{
		"useManagedIdentityExtension": true, "subscriptionId": sim.Subscription, "resourceGroup": sim.Group, "location": sim.Location,
	})), 0o600))
	if r := s.run("preflight", "--az-login"); !strings.Contains(strings.Join(strings.Fields(r.out), " "), "any pod that reaches instance metadata") {
		t.Errorf("of a managed identity it says:\n%s", r.out)
	}
}

func TestPreflightFindsASecretThatTheSidecarsMayNotRead(t *testing.T) {
	t.Parallel()
	s := healthyScene(t)
	s.api.Put(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "keyed"}, Provisioner: fakekube.Driver, Parameters: map[string]string{
		"csi.storage.k8s.io/provisioner-secret-name": "key", "csi.storage.k8s.io/provisioner-secret-namespace": "${pvc.namespace}",
	}})
	const advice = `add {namespace: "", name: "key"} to the chart's rbac.classSecrets`
	s.expect(s.run("preflight"), 0, "note secrets class keyed", advice)
	s.installController("refused")
	s.expect(s.run("preflight"), exitFound, "FAIL secrets class keyed", advice)
	s.installController(fakekube.Allowed)
	s.expect(s.run("preflight"), 0)
}

func TestPreflightInsistsOnAPoolOfItsOwnBesideAnotherDriver(t *testing.T) {
	t.Parallel()
	const trial = "trial.example.com"
	s := healthyScene(t)
	var guarded atomic.Bool
	s.server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("dryRun") && guarded.Load() {
			http.Error(w, "this node is kept for the trial of azdisk", http.StatusForbidden)
			return
		}
		s.api.ServeHTTP(w, r)
	})
	register := func(node string, drivers ...string) {
		entry := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
		for _, name := range drivers {
			entry.Spec.Drivers = append(entry.Spec.Drivers, storagev1.CSINodeDriver{Name: name, NodeID: node})
		}
		s.api.Put(entry)
	}
	preflight := func() result { return s.run("preflight", "--driver-name", trial, "--live", "--yes") }
	writes := s.writes()
	s.expect(preflight(), exitFound, "runs on no node")
	register("a", fakekube.Driver, trial)
	s.expect(preflight(), exitFound, "has volumes on a", "nothing keeps", "no taint keeps other pods off a", "it is not run")
	if s.writes() != writes {
		t.Error("the live trial wrote to a shared VM")
	}

	s.node("c", sim.NodeSpec{Name: "vm-c", Zone: "1"})
	register("a", fakekube.Driver)
	register("c", fakekube.Driver, trial)
	s.editNode("c", func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "trial", Effect: corev1.TaintEffectNoSchedule}}
	})
	guarded.Store(true)
	s.expect(preflight(), 0, "ok pool", "of node c")
}
