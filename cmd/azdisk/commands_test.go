package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/azure/credential"
	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/recording"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/recorded"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
)

func TestNodesOfEveryKind(t *testing.T) {
	t.Parallel()
	s := healthyScene(t)
	s.node("c", sim.NodeSpec{Kind: sim.Flexible, Pool: "flex", Zone: "2"})
	s.node("d", sim.NodeSpec{Kind: sim.AvailabilitySet, Pool: "old", Name: "vm-d"})
	s.editNode("d", func(node *corev1.Node) { node.Spec.ProviderID = "" })
	s.check(s.cloud.SetPower(s.vms["d"].ID, sim.Deallocated))
	s.expect(s.run("nodes"), 0, "a pool Uniform 0 1 "+s.vms["a"].PrivateIP+" running 1 3", "b - Standalone vm-b 1", "c flex Flexible",
		"d OLD AvSet vm-d - "+s.vms["d"].PrivateIP+" deallocated 0 16")
	s.expect(s.run("nodes", "--luns", "a"), 0, "a 0 data default/data attached")
}

func TestAuditFindsDisagreements(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for _, name := range []string{"data", "logs", "stray", "lost"} {
		s.claim(name)
	}
	s.attach("data", "a")
	s.check(s.cloud.Detach(s.vms["a"].ID, s.disk("data")))
	s.check(s.cloud.Attach(s.vms["a"].ID, s.disk("logs"), 0))
	s.attach("logs", "a")
	s.check(s.cloud.Attach(s.vms["b"].ID, s.disk("stray"), 0))
	s.check(s.cloud.Attach(s.vms["b"].ID, must(s.cloud.AddDisk(sim.DiskSpec{Name: "etcd", Zone: "1"})).ID, 1))
	s.check(s.cloud.RemoveDisk(s.disk("lost")))
	must(s.cloud.AddDisk(sim.DiskSpec{Name: "just-made", Tags: madeByDriver}))
	var got []diagnose.Cause
	for _, finding := range s.report("audit").Findings {
		got = append(got, finding.Cause)
	}
	want := []diagnose.Cause{diagnose.LUNClaimedTwice, diagnose.OnlyInKubernetes, diagnose.OnlyInAzure, diagnose.WrongAttachLimit, diagnose.DiskMissing}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRepairDetachesOnlyWhenConfirmed(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	s.check(s.cloud.Attach(s.vms["b"].ID, s.disk("data"), 0))
	s.check(s.cloud.Attach(s.vms["b"].ID, must(s.cloud.AddDisk(sim.DiskSpec{Name: "etcd", Zone: "1"})).ID, 1))
	// The harness pipes in a yes, which is not a person's.
	s.expect(s.run("repair"), exitFound, "Detach disk data from node b", "Nothing was changed")
	s.expect(s.run("repair", "--yes", "--dry-run"), exitFound)
	if s.writes() > 0 {
		t.Fatal("it acted unasked")
	}
	s.expect(s.run("repair", "pvc/data", "--yes"), 0, "Done")
	if vm, _ := s.cloud.Node(s.vms["b"].ID); s.holds("b", "data") || len(vm.Guest) != 1 || len(s.cloud.Disks()) < 2 || s.cloud.Counts().Of(sim.DeleteDisk) > 0 {
		t.Errorf("the VM has %v", vm.Guest)
	}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestRepairRefusesWhileADiskMayBeInUse(t *testing.T) {
	t.Parallel()
	for reason, use := range map[string]func(*scene){
		"pod default/db on that node uses it": func(s *scene) { s.pod("db", "data", "b", corev1.PodRunning) },
		"the node reports that it uses":       func(s *scene) { s.editNode("b", s.reportsInUse("data")) },
		"its VM is not off":                   func(s *scene) { s.editNode("b", notReady) },
		"not everything could be read": func(s *scene) {
			s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.GetDisk}, Effect: sim.Refuse{Status: http.StatusForbidden}})
		},
		// The pod comes once the plan is made.
		"left alone, since pod default/db": func(s *scene) {
			s.transport = transportFunc(func(req *http.Request) (*http.Response, error) {
				if s.api.Requests()["list pods"] == 2 {
					s.pod("db", "data", "b", corev1.PodRunning)
				}
				return s.cloud.RoundTrip(req)
			})
		},
	} {
		t.Run(reason, func(t *testing.T) {
			s := newScene(t)
			s.claim("data")
			s.check(s.cloud.Attach(s.vms["b"].ID, s.disk("data"), 0))
			use(s)
			s.expect(s.run("repair", "node/b", "--yes"), exitFound, reason)
			if s.writes() > 0 || !s.holds("b", "data") {
				t.Error("it acted")
			}
		})
	}
}

func TestRepairStopsRetryingOnceAPodUsesTheDisk(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	s.check(s.cloud.Attach(s.vms["b"].ID, s.disk("data"), 0))
	s.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Count: 1, Effect: sim.Refuse{Status: http.StatusConflict, Code: "Conflict"}})
	s.transport = transportFunc(func(req *http.Request) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/attachDetachDataDisks") {
			s.pod("db", "data", "b", corev1.PodRunning)
		}
		return s.cloud.RoundTrip(req)
	})
	s.expect(s.run("repair", "node/b", "--yes"), exitFound, "left alone, since pod default/db")
	if !s.holds("b", "data") {
		t.Error("the disk was detached under the pod")
	}
}

func TestRepairReopensAWrongAttachment(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	s.moveLUN()
	s.pod("db", "data", "a", corev1.PodRunning)
	s.expect(s.run("repair", "--yes"), exitFound, "stop that pod first")
	s.pod("db", "data", "a", corev1.PodPending)
	s.expect(s.run("repair", "pod/db", "--yes"), 0, "Asked")
	if status := fakekube.List[storagev1.VolumeAttachment](s.api)[0].Status; status.Attached || len(status.AttachmentMetadata) > 0 || !s.holds("a", "data") {
		t.Fatalf("the attachment is %+v", status)
	}
	s.attach("data", "a")
	s.expect(s.run("audit"), 0)
}

// withShippedRole gives the driver's role as the manual does: on the cluster's resource group.
func (s *scene) withShippedRole() {
	var role struct{ Actions []string }
	s.check(json.Unmarshal(must(os.ReadFile("../../deploy/azure/role.json")), &role))
	s.cloud.SetRole(role.Actions, nil)
	s.cloud.AssignRoleOn(sim.Group)
}

func TestPreflightSaysWhatARoleOnTheGroupCannotCheck(t *testing.T) {
	t.Parallel()
	s := healthyScene(t)
	s.withShippedRole()
	for _, empty := range []bool{false, true} {
		s.cloud.SetSwitches(sim.Switches{OutOfScopeListsEmpty: empty})
		s.expect(s.run("preflight"), 0, "the role is enough", "note region not checked", "note quota not checked")
	}
}

func TestPreflightFindsAnInheritedKeySetThatTheRoleDoesNotReach(t *testing.T) {
	t.Parallel()
	s := healthyScene(t)
	s.withShippedRole()
	s.node("c", sim.NodeSpec{Name: "vm-c", EncryptionSet: "/subscriptions/" + sim.Subscription + "/resourceGroups/vault/providers/Microsoft.Compute/diskEncryptionSets/keys"})
	s.cloud.AddGroup(sim.Subscription, "vault")
	s.expect(s.run("preflight"), exitFound, "FAIL keys", "inherit it from the OS disk of VM vm-c")
	s.cloud.AssignRoleOn(sim.Group, "vault")
	s.expect(s.run("preflight"), 0, "the role covers key set keys")
}

func TestARecordedTrialReplaysAndNamesNothingOfTheCluster(t *testing.T) {
	t.Parallel()
	s := healthyScene(t)
	file := filepath.Join(s.dir, "azure.yaml")
	s.expect(s.run("preflight", "--live", "--yes", "--node", "a", "--record", file), 0, "ok recording")
	content := string(must(os.ReadFile(file)))
	for _, private := range []string{sim.Subscription, sim.ClientID, "/" + sim.Group + "/", "pool", "vm-b", "azdisk-preflight", "azureuser", "signed", "Bearer", s.vms["a"].VMID} {
		if strings.Contains(content, private) {
			t.Errorf("the recording holds %q", private)
		}
	}
	if !strings.Contains(content, "attachDetachDataDisks") || !strings.Contains(content, "VmssQueuedVMOperations;0") {
		t.Error("the recording lacks the action and its headers")
	}
	recorded.Replay(t, must(recording.Read(strings.NewReader(content))))

	writes := s.writes()
	if r := s.run("preflight", "--live", "--yes", "--record", file); r.code == 0 || s.writes() != writes || string(must(os.ReadFile(file))) != content {
		t.Errorf("a second run into the same file gave %+v", r)
	}
}

func TestPreflight(t *testing.T) {
	t.Parallel()
	s := healthyScene(t)
	unlisted := s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListRights}, Effect: sim.Refuse{Status: http.StatusBadRequest}})
	s.expect(s.run("preflight"), exitIncomplete, "? permissions")
	unlisted.Remove()
	s.withShippedRole()
	s.cloud.AssignRoleOn()
	s.expect(s.run("preflight"), 0, "the role is enough", "eastus2 offers", "accepts 1 of 1")

	s.cloud.SetRole([]string{"microsoft.compute/*"}, []string{"*/attachDetachDataDisks/action", "*/disks/delete"})
	s.api.Put(
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "ultra"}, Provisioner: fakekube.Driver, Parameters: map[string]string{"skuname": "UltraSSD_LRS", "cachingMode": "ReadOnly"}},
		&storagev1.VolumeAttributesClass{ObjectMeta: metav1.ObjectMeta{Name: "more"}, DriverName: fakekube.Driver, Parameters: map[string]string{"maxShares": "2"}},
		&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "csi-azuredisk-controller"}, Spec: appsv1.DeploymentSpec{Template: corev1.PodTemplateSpec{
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "azuredisk", Args: []string{"--vm-type=vmss"}}}},
		}}},
	)
	s.editNode("b", func(node *corev1.Node) { node.Labels[corev1.LabelOSStable] = "windows" })
	s.expect(s.run("preflight"), exitFound, "the role lacks Microsoft.Compute/disks/delete", "so the driver updates whole VMs", "2 of 2 VMs cannot attach",
		"StorageClass ultra would be refused", "maxShares cannot be changed", "--vm-type on csi-azuredisk-controller", "keep upstream's on b")

	s.cloud.SetPrincipal(sim.Principal{ClientID: sim.ClientID, Secrets: []string{"rotated"}})
	s.expect(s.run("preflight"), exitFound, "FAIL token")
}

func TestLiveTrialAsksAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault *sim.Fault
		code  exit
		says  []string
	}{
		"all holds": {nil, 0, []string{"ok attach", "ok held this VM takes attachDetachDataDisks", "ok held an attached disk names its VM", "reads as not found",
			"ok held one write can both attach and detach", "ok held the fallback works", "ok held the VM's other disks stayed in place"}},
		"no right to update": {&sim.Fault{Kinds: []sim.CallKind{sim.UpdateVM}, Effect: sim.Refuse{Status: http.StatusForbidden}}, 0, []string{"note update not checked"}},
		"no mixed write":     {&sim.Fault{Kinds: sim.VMWrites, Skip: 1, Count: 1, Effect: sim.Refuse{Status: http.StatusBadRequest}}, 0, []string{"note not held one write can both"}},
		"no action":          {new(sim.ActionNotEnabled()), 0, []string{"note not held this VM takes attachDetachDataDisks"}},
		"attach fails":       {&sim.Fault{Kinds: sim.VMWrites, Effect: sim.Refuse{Status: http.StatusForbidden}}, exitFound, []string{"FAIL attach", "ok delete"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := healthyScene(t)
			disks, writes := len(s.cloud.Disks()), s.writes()
			if s.expect(s.run("preflight", "--live"), exitIncomplete, "not confirmed"); s.writes() != writes {
				t.Error("it acted unasked")
			}
			if c.fault != nil {
				s.cloud.Inject(*c.fault)
			}
			r := s.run("preflight", "--live", "--yes", "--node", "a")
			t.Log("\n" + r.out)
			s.expect(r, c.code, c.says...)
			if vm, _ := s.cloud.Node(s.vms["a"].ID); len(s.cloud.Disks()) != disks || len(vm.Model) != 1 || !s.holds("a", "data") {
				t.Errorf("left %d disks, and %v on the VM", len(s.cloud.Disks()), vm.Model)
			}
		})
	}
}

func TestOperatorsOwnLogin(t *testing.T) {
	s := healthyScene(t).install()
	s.expect(s.runBare("explain", "pod/db"), exitIncomplete, `run "az login"`)

	signed := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://azure.invalid", nil))
	s.check(must(credential.New(simclient.Config(), credential.Options{Transport: s.cloud})).Authorize(t.Context(), signed))
	s.check(os.WriteFile(filepath.Join(s.dir, "az"), fmt.Appendf(nil, "#!/bin/sh\necho '{\"accessToken\":%q,\"expires_on\":%d}'\n",
		strings.TrimPrefix(signed.Header.Get("Authorization"), "Bearer "), time.Now().Add(time.Hour).Unix()), 0o700))
	t.Setenv("PATH", s.dir)
	s.expect(s.runBare("explain", "pod/db"), 0, "healthy")
	s.expect(s.runBare("audit"), 0)
}

func TestCompletionNamesObjects(t *testing.T) {
	s := healthyScene(t)
	t.Setenv("KUBECONFIG", filepath.Join(s.dir, "kubeconfig"))
	var out strings.Builder
	a := &app{out: &out, errOut: io.Discard, transport: s.cloud}
	if a.run(t.Context(), []string{"/bin/kubectl_complete-azdisk", "explain", "pvc/"}); !strings.HasPrefix(out.String(), "pvc/data\npvc/idle\n") {
		t.Errorf("got %q", out.String())
	}
}

func (s *scene) grow(nodes int) {
	for i := range nodes {
		node := fmt.Sprint("n", i)
		s.node(node, sim.NodeSpec{Kind: sim.Uniform, Pool: fmt.Sprint("big", i/1000), Zone: "1"})
		for lun := range 4 {
			name := fmt.Sprint(node, "-", lun)
			s.claim(name)
			s.check(s.cloud.Attach(s.vms[node].ID, s.disk(name), lun))
			s.api.Put(fakekube.Attachment(s.volumes[name], node, map[string]string{"LUN": fmt.Sprint(lun)}))
		}
	}
}

func TestAuditListsAndNeverAsksOneByOne(t *testing.T) {
	t.Parallel()
	nodes := 60
	if os.Getenv("AZDISK_FULL_SCALE") != "" {
		nodes = 5000
	}
	s := newScene(t)
	s.grow(nodes)
	began := time.Now()
	s.expect(s.run("audit"), 0)
	counts := s.cloud.Counts()
	t.Logf("%d nodes: %d requests in %v: %v", nodes, counts.Total(), time.Since(began), counts.ByKind)
	if counts.Of(sim.GetVM, sim.GetDisk) > 0 || counts.Throttled > 0 || counts.Total() > 10+nodes/15 {
		t.Errorf("the audit made %+v", counts)
	}
}
