package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
	"github.com/azdisk/azdisk-csi/vmset"
)

// TestMain hides the real Azure CLI and any real configuration from every test.
func TestMain(m *testing.M) {
	for _, name := range []string{configVariable, "AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE"} {
		must(0, os.Setenv(name, ""))
	}
	must(0, os.Setenv("PATH", os.DevNull))
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// scene is a cluster of two nodes, a and b, with the real controller on a simulated Azure.
// The test plays Kubernetes' controllers and the sidecars. Every request to Azure stays in memory.
type scene struct {
	*testing.T
	cloud      *sim.Cloud
	transport  http.RoundTripper
	api        *fakekube.Server
	server     *httptest.Server
	controller csi.ControllerClient
	dir        string
	vms        map[string]sim.Node
	volumes    map[string]*corev1.PersistentVolume
}

var (
	madeByDriver = map[string]string{"k8s-azure-created-by": "kubernetes-azure-dd"}
	capability   = &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
)

func newScene(t *testing.T) *scene {
	s := &scene{
		T: t, cloud: sim.New(sim.Options{}), api: fakekube.New(fakekube.Options{Full: true}), dir: t.TempDir(),
		vms: map[string]sim.Node{}, volumes: map[string]*corev1.PersistentVolume{},
	}
	s.transport, s.server = s.cloud, httptest.NewServer(s.api)
	s.check(fakekube.WriteKubeconfig(filepath.Join(s.dir, "kubeconfig"), s.server.URL))
	s.check(os.WriteFile(filepath.Join(s.dir, "azure.json"), must(json.Marshal(map[string]string{
		"tenantId": sim.Tenant, "aadClientId": sim.ClientID, "aadClientSecret": sim.ClientSecret,
		"subscriptionId": sim.Subscription, "resourceGroup": sim.Group, "location": sim.Location,
	})), 0o600))

	client := must(simclient.New(s.cloud, azure.Options{}))
	parts := plugin.NewController(plugin.Options{Client: client, Cloud: simclient.Config(), DetachBackoff: vmset.Backoff{Initial: time.Hour, Factor: 1, Max: time.Hour}})
	plugin, listener := driver.NewServer(driver.ServerConfig{Controller: parts.Service}), must(net.Listen("tcp", "127.0.0.1:0"))
	go plugin.Serve(listener) //nolint:errcheck // It ends with Stop.
	conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	s.controller = csi.NewControllerClient(conn)
	t.Cleanup(func() {
		s.check(conn.Close())
		plugin.Stop()
		parts.Close()
		client.Close()
		s.server.Close()
		s.check(s.cloud.Close())
	})
	s.node("a", sim.NodeSpec{Kind: sim.Uniform, Pool: "pool", Zone: "1", Size: "Standard_D2s_v3"})
	s.node("b", sim.NodeSpec{Name: "vm-b", Zone: "1", Size: "Standard_D2s_v3"})
	s.api.Put(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "standard"}, Provisioner: fakekube.Driver})
	return s
}

func (s *scene) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) node(name string, spec sim.NodeSpec) {
	spec.ComputerName = name
	vm := must(s.cloud.AddNode(spec))
	s.vms[name] = vm
	s.editNode(name, func(*corev1.Node) {})
	s.api.Put(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{
		Name: fakekube.Driver, NodeID: name, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(vm.MaxDataDisks))},
	}}}})
}

func (s *scene) editNode(name string, edit func(*corev1.Node)) {
	node := fakekube.Node(name, s.vms[name].ProviderID, s.vms[name].PrivateIP)
	edit(node)
	s.api.Put(node)
}

func notReady(node *corev1.Node) { node.Status.Conditions[3].Status = corev1.ConditionUnknown }

func (s *scene) reportsInUse(name string) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Status.VolumesInUse = append(node.Status.VolumesInUse, corev1.UniqueVolumeName("kubernetes.io/csi/"+fakekube.Driver+"^"+s.disk(name)))
	}
}

func meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID("uid-" + name), CreationTimestamp: metav1.Now()}
}

func (s *scene) disk(name string) string { return s.volumes[name].Spec.CSI.VolumeHandle }

// claim adds a bound claim with its volume and its disk, all of one name.
func (s *scene) claim(name string, edits ...func(*sim.DiskSpec)) {
	spec := sim.DiskSpec{Name: name, Zone: "1", Tags: map[string]string{
		"k8s-azure-created-by": "kubernetes-azure-dd", "kubernetes.io-created-for-pvc-name": name, "kubernetes.io-created-for-pvc-namespace": "default",
		"kubernetes.io-created-for-pv-name": name,
	}}
	for _, edit := range edits {
		edit(&spec)
	}
	volume := fakekube.Volume(name, must(s.cloud.AddDisk(spec)).ID)
	s.volumes[name] = volume
	s.api.Put(volume, &corev1.PersistentVolumeClaim{
		ObjectMeta: meta(name),
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name, Resources: corev1.VolumeResourceRequirements{Requests: volume.Spec.Capacity}},
		Status:     corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: volume.Spec.Capacity},
	})
}

// provision asks the controller for a disk, and records its refusal as the provisioner would.
func (s *scene) provision(name string, parameters map[string]string) {
	s.api.Put(&corev1.PersistentVolumeClaim{
		ObjectMeta: meta(name), Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("standard")},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending},
	})
	_, err := s.controller.CreateVolume(s.Context(), &csi.CreateVolumeRequest{Name: name, Parameters: parameters, VolumeCapabilities: []*csi.VolumeCapability{capability}})
	s.event("PersistentVolumeClaim", name, "ProvisioningFailed", fmt.Sprintf(`failed to provision volume with StorageClass "standard": %v`, err))
}

func (s *scene) pod(name, claim, node string, phase corev1.PodPhase) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: meta(name), Status: corev1.PodStatus{Phase: phase}, Spec: corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{
		Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}},
	}}}}
	s.api.Put(pod)
	return pod
}

// attach asks the controller, and records its answer as the attacher would.
func (s *scene) attach(name, node string) *storagev1.VolumeAttachment {
	reply, err := s.controller.ControllerPublishVolume(s.Context(), &csi.ControllerPublishVolumeRequest{VolumeId: s.disk(name), NodeId: node, VolumeCapability: capability})
	attachment := fakekube.Attachment(s.volumes[name], node, reply.GetPublishContext())
	if attachment.CreationTimestamp = metav1.Now(); err != nil {
		attachment.Status.AttachError = &storagev1.VolumeError{Message: err.Error()}
	}
	s.api.Put(attachment)
	return attachment
}

// ask records an attachment that the controller has not answered.
func (s *scene) ask(name, node string) *storagev1.VolumeAttachment {
	attachment := fakekube.Attachment(s.volumes[name], node, nil)
	attachment.CreationTimestamp = metav1.Now()
	s.api.Put(attachment)
	return attachment
}

// failToDetach leaves a disk half off a node.
func (s *scene) failToDetach(name, node string) {
	attachment := s.attach(name, node)
	s.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Disk: name, Effect: sim.FailDetach{EvenForced: true}})
	_, err := s.controller.ControllerUnpublishVolume(s.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: s.disk(name), NodeId: node})
	attachment.DeletionTimestamp, attachment.Status.DetachError = new(metav1.Now()), &storagev1.VolumeError{Message: err.Error()}
	s.api.Put(attachment)
}

func (s *scene) event(kind, name, reason, message string) {
	about := corev1.ObjectReference{Kind: kind, Name: name}
	if kind != "Node" {
		about.Namespace, about.UID = "default", meta(name).UID
	}
	s.api.Put(&corev1.Event{ObjectMeta: meta(name + "." + reason), InvolvedObject: about, Reason: reason, Message: message, LastTimestamp: metav1.Now()})
}

type result struct {
	code     int
	out, err string
}

func (s *scene) run(args ...string) result {
	return s.runBare(append(args, "--cloud-config", filepath.Join(s.dir, "azure.json"))...)
}

func (s *scene) runBare(args ...string) result {
	var out, errOut bytes.Buffer
	a := &app{in: strings.NewReader("yes\n"), out: &out, errOut: &errOut, transport: s.transport}
	code := a.run(s.Context(), append([]string{"azdisk", "--kubeconfig", filepath.Join(s.dir, "kubeconfig"), "--azure-timeout=2m"}, args...))
	return result{code, out.String(), errOut.String()}
}

// expect checks the exit code, and that each text is in the output, wherever its lines break.
func (s *scene) expect(r result, code exit, texts ...string) {
	s.Helper()
	all := strings.Join(strings.Fields(r.out+r.err), " ")
	for _, text := range texts {
		if !strings.Contains(all, text) {
			s.Errorf("the output lacks %q:\n%s%s", text, r.out, r.err)
		}
	}
	if r.code != int(code) {
		s.Errorf("exit code %d, want %d:\n%s%s", r.code, code, r.out, r.err)
	}
}

type report struct {
	Explanations []diagnose.Explanation
	Findings     []diagnose.Finding
	Gaps         []facts.Gap
}

func (s *scene) report(args ...string) (parsed report) {
	s.Helper()
	r := s.run(append(args, "-o", "json")...)
	if err := json.Unmarshal([]byte(r.out), &parsed); err != nil {
		s.Fatalf("%v:\n%s%s", err, r.out, r.err)
	}
	return parsed
}

func (s *scene) holds(node, name string) bool {
	vm, _ := s.cloud.Node(s.vms[node].ID)
	_, attached := vm.LUN(s.disk(name))
	return attached
}

func (s *scene) writes() int {
	return s.cloud.Counts().Of(sim.UpdateVM, sim.AttachDetach, sim.PutDisk, sim.PatchDisk, sim.DeleteDisk) + s.api.Requests()["patch volumeattachments"]
}
