package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func refusing(refusal sim.Refuse) func(*scene) {
	return func(s *scene) {
		s.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: refusal})
		s.attach("data", "a")
	}
}

// Each state begins with pod db, Pending on node a, and its claim data.
var stuckStates = []struct {
	name  string
	cause diagnose.Cause
	link  diagnose.LinkName
	// says must be in the text: the blocker's name.
	says string
	make func(*scene)
}{
	{"full node", diagnose.NodeFull, "VM", "no attachment for 4 of its 4 disks", func(s *scene) {
		for lun := range 4 {
			s.check(s.cloud.Attach(s.vms["a"].ID, must(s.cloud.AddDisk(sim.DiskSpec{Name: fmt.Sprint("other", lun), Zone: "1"})).ID, lun))
		}
		s.attach("data", "a")
	}},
	{"another zone", diagnose.WrongZone, "VM", "The disk is in zone 2", func(s *scene) {
		s.claim("far", func(d *sim.DiskSpec) { d.Zone = "2" })
		s.pod("db", "far", "a", corev1.PodPending)
		s.attach("far", "a")
	}},
	{"Premium disk on a plain size", diagnose.UnsupportedSKU, "VM", "Standard_D2_v3", func(s *scene) {
		s.node("c", sim.NodeSpec{Name: "vm-c", Zone: "1", Size: "Standard_D2_v3"})
		s.claim("fast", func(d *sim.DiskSpec) { d.SKU = "Premium_LRS" })
		s.pod("db", "fast", "c", corev1.PodPending)
		s.attach("fast", "c")
	}},
	{"deleted disk", diagnose.DiskMissing, "disk", "does not exist in resource group cluster", func(s *scene) {
		s.check(s.cloud.RemoveDisk(s.disk("data")))
		s.attach("data", "a")
	}},
	{"another pod has it", diagnose.InUseElsewhere, "disk", "pod old has it on node b", func(s *scene) {
		s.pod("old", "data", "b", corev1.PodRunning)
		s.attach("data", "b")
	}},
	{"a foreign VM has it", diagnose.ForeignVM, "disk", "jumpbox", func(s *scene) {
		s.check(s.cloud.Attach(must(s.cloud.AddNode(sim.NodeSpec{Name: "jumpbox", Group: "ops", Zone: "1"})).ID, s.disk("data"), 0))
		s.attach("data", "a")
	}},
	{"left on another node", diagnose.OnlyInAzure, "disk", "azdisk repair node/b", func(s *scene) {
		s.check(s.cloud.Attach(s.vms["b"].ID, s.disk("data"), 0))
		s.attach("data", "a")
	}},
	{"on a powered-off node", diagnose.NodeDown, "disk", "kubectl taint node b", func(s *scene) {
		s.attach("data", "b")
		s.check(s.cloud.SetPower(s.vms["b"].ID, sim.Deallocated))
		s.editNode("b", notReady)
	}},
	{"on a hibernated node", diagnose.NodeCutOff, "disk", "is only hibernated", func(s *scene) {
		s.attach("data", "b")
		s.check(s.cloud.SetPower(s.vms["b"].ID, sim.Hibernated))
		s.editNode("b", notReady)
	}},
	{"on a node that is cut off", diagnose.NodeCutOff, "disk", "its VM is running", func(s *scene) {
		s.attach("data", "b")
		s.editNode("b", notReady)
	}},
	{"on a fenced node", diagnose.FailingOver, "disk", "VM vm-b is stopped as of", func(s *scene) {
		s.attach("data", "b")
		s.check(s.cloud.SetPower(s.vms["b"].ID, sim.Stopped))
		s.editNode("b", func(node *corev1.Node) {
			notReady(node)
			node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
			node.Annotations["disk.csi.azure.com/fenced"] = "VM vm-b is stopped as of now"
		})
	}},
	{"deleted VM", diagnose.VMGone, "VM", "kubectl delete node a", func(s *scene) {
		s.attach("data", "a")
		s.check(s.cloud.DeleteNode(s.vms["a"].ID))
	}},
	{"its old detach is stuck", diagnose.DetachStuck, "disk", "still on node b", func(s *scene) { s.failToDetach("data", "b") }},
	{"another disk's detach is stuck", diagnose.BlockedByDisk, "VM", "disk logs (claim default/logs)", func(s *scene) {
		s.claim("logs")
		s.failToDetach("logs", "a")
		s.ask("data", "a")
	}},
	{"a deleted disk in the VM's list", diagnose.DeletedDiskListed, "VM", "disk ghost at LUN 2", func(s *scene) {
		s.check(s.cloud.AddGhost(s.vms["a"].ID, sim.DiskID("ghost"), 2))
		s.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.Refuse{Status: http.StatusBadRequest, Code: "BadRequest", Message: "No."}})
		s.attach("data", "a")
	}},
	{"broken extension", diagnose.ExtensionFailed, "VM", "Extension Monitor", func(s *scene) {
		s.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.BrokenExtension{Name: "Monitor"}})
		s.attach("data", "a")
	}},
	{"failed VM", diagnose.VMFailed, "VM", "pool_0 is in the Failed state", func(s *scene) {
		s.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.Fail{Code: "AllocationFailed", Message: "No capacity."}})
		s.attach("data", "a")
	}},
	{"throttled", diagnose.Throttled, "attachment", "Azure is throttling", refusing(sim.Refuse{Status: http.StatusTooManyRequests, RetryAfter: 20 * time.Minute})},
	{"no permission", diagnose.PermissionDenied, "attachment", "Microsoft.Compute/", refusing(sim.Refuse{Status: http.StatusForbidden})},
	{"management lock", diagnose.LockOrPolicy, "attachment", "ScopeLocked", refusing(sim.Refuse{Status: http.StatusConflict, Code: "ScopeLocked", Message: "Locked."})},
	{"expired secret", diagnose.SignInFailed, "attachment", "AADSTS7000215", func(s *scene) {
		s.cloud.SetPrincipal(sim.Principal{ClientID: sim.ClientID, Secrets: []string{"rotated"}})
		s.attach("data", "a")
		s.cloud.SetPrincipal(sim.Principal{ClientID: sim.ClientID, Secrets: []string{sim.ClientSecret}})
	}},
	{"detached from outside, and its LUN reused", diagnose.OnlyInKubernetes, "LUN", "LUN 0 now holds disk logs", func(s *scene) {
		s.attach("data", "a")
		s.claim("logs")
		s.check(s.cloud.Detach(s.vms["a"].ID, s.disk("data")))
		s.check(s.cloud.Attach(s.vms["a"].ID, s.disk("logs"), 0))
	}},
	{"attached again by hand", diagnose.WrongLUN, "LUN", "Azure at LUN 3", (*scene).moveLUN},
	{"no controller", diagnose.ControllerNotRunning, "attachment", "No controller has taken up", func(s *scene) {
		attachment := s.ask("data", "a")
		attachment.Finalizers, attachment.CreationTimestamp = nil, metav1.NewTime(time.Now().Add(-time.Hour))
		s.api.Put(attachment)
	}},
	{"misspelt parameter", diagnose.BadParameters, "claim", "did you mean skuName?", func(s *scene) { s.provision("data", map[string]string{"skuNam": "Premium_LRS"}) }},
	{"quota", diagnose.QuotaExceeded, "claim", "PremiumDiskCount", func(s *scene) {
		s.check(s.cloud.SetQuota("PremiumDiskCount", 0))
		s.pod("db", "new", "a", corev1.PodPending)
		s.provision("new", map[string]string{"skuName": "Premium_LRS"})
	}},
	{"no such claim", diagnose.ClaimMissing, "claim", "default/dta", func(s *scene) { s.pod("db", "dta", "a", corev1.PodPending) }},
	{"the node refuses", diagnose.NodeRefused, "mount", "Take a snapshot. Then repair", func(s *scene) {
		s.attach("data", "a")
		s.event("Pod", "db", "FailedMount", `MountVolume.MountDevice failed for volume "data" : rpc error: code = FailedPrecondition desc = LUN 0 has data (see NotBlank in docs/explanation/data-safety.md)`)
	}},
	{"long fsck", diagnose.SlowFilesystemJob, "mount", "(fsck)", func(s *scene) {
		s.attach("data", "a")
		s.event("Node", "a", "SlowJob", "Volume "+s.disk("data")+": still checking the filesystem (fsck) after 30s")
	}},
}

func (s *scene) moveLUN() {
	s.attach("data", "a")
	s.check(s.cloud.Detach(s.vms["a"].ID, s.disk("data")))
	s.check(s.cloud.Attach(s.vms["a"].ID, s.disk("data"), 3))
}

func TestExplainNamesTheCause(t *testing.T) {
	t.Parallel()
	documented := testenv.DocumentedRows(t, "../../docs/reference/cli.md", "Causes")
	for _, state := range stuckStates {
		t.Run(state.name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.claim("data")
			s.pod("db", "data", "a", corev1.PodPending)
			state.make(s)
			s.install()
			text := s.run("explain", "pod/db")
			t.Log("\n" + text.out)
			s.expect(text, exitFound, string(state.cause)+":", state.says)
			chain := s.report("explain", "pod/db").Explanations[0].Chains[0]
			marked := slices.DeleteFunc(chain.Links, func(l diagnose.Link) bool { return l.State != diagnose.StateBroken && l.State != diagnose.StateWaiting })
			if len(marked) != 1 || marked[0].Name != state.link || chain.Finding.Next == "" || chain.Finding.Since.IsZero() {
				t.Errorf("want only %s marked, with a time and a next step; got %v and %+v", state.link, marked, chain.Finding)
			}
			if documented[string(state.cause)] == nil {
				t.Errorf("docs/reference/cli.md lacks %s", state.cause)
			}
			for line := range strings.Lines(text.out) {
				if len(line) > 81 && len(strings.Fields(line)) > 1 && strings.TrimSpace(line) != chain.Finding.Command {
					t.Errorf("too wide: %s", line)
				}
			}
		})
	}
}

func TestExplainGoesByOurControllerBesideOneThatWasScaledDown(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	s.pod("db", "data", "a", corev1.PodPending)
	s.ask("data", "a")
	s.api.Put(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: fakekube.Driver}})
	meta := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "kube-system", Name: name} }
	running := func(container string, args ...string) corev1.PodTemplateSpec {
		return corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: container, Args: args}}}}
	}
	ours := &appsv1.StatefulSet{ObjectMeta: meta("ours"), Spec: appsv1.StatefulSetSpec{Template: running("azdisk")}}
	s.api.Put(ours,
		&appsv1.Deployment{ObjectMeta: meta("old"), Spec: appsv1.DeploymentSpec{Template: running("azuredisk")}},
		&appsv1.Deployment{ObjectMeta: meta("blocks"), Spec: appsv1.DeploymentSpec{Template: running("azdisk", "--snapshot-metadata-only")},
			Status: appsv1.DeploymentStatus{ReadyReplicas: 1}})
	s.expect(s.run("explain", "pod/db"), exitFound, "no ready replica", "kubectl describe statefulsets -n kube-system ours")
	ours.Status.ReadyReplicas = 1
	s.api.Put(ours)
	if finding := s.report("explain", "pod/db").Explanations[0].Chains[0].Finding; finding.Cause == diagnose.ControllerNotRunning {
		t.Errorf("got %+v", finding)
	}
}

func healthyScene(t *testing.T) *scene {
	s := newScene(t)
	s.claim("data")
	s.claim("idle")
	s.attach("data", "a")
	s.pod("db", "data", "a", corev1.PodRunning)
	s.editNode("a", s.reportsInUse("data"))
	return s
}

func TestHealthyClusterIsLeftInPeace(t *testing.T) {
	t.Parallel()
	s := healthyScene(t).install()
	before := s.writes()
	for _, subject := range []string{"pod/db", "pvc/data", "pv/data", "node/a", "node/b", "pvc/idle"} {
		s.expect(s.run("explain", subject), 0, ": healthy")
	}
	s.expect(s.run("explain", "-A"), 0, "so are its 2 volumes")
	s.expect(s.run("repair", "--yes"), 0, "nothing that repair can mend")
	if r := s.run("audit"); r != (result{}) {
		t.Errorf("audit is not silent: %+v", r)
	}
	if s.writes() != before {
		t.Error("something was written")
	}
}

func TestEverySubjectLeadsToTheSameCause(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	s.pod("db", "data", "a", corev1.PodPending)
	s.moveLUN()
	for _, args := range [][]string{{"pvc", "data"}, {"persistentvolumes/data"}, {"node/a"}, {}, {"-A", "-n", "other"}, {"po/db", "-o", "yaml"}} {
		s.expect(s.run(append([]string{"explain"}, args...)...), exitFound, "WrongLUN")
	}
}

func TestANodeIsNotBlamedForAStuckDetach(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("logs")
	s.failToDetach("logs", "a")
	r := s.run("explain", "node/a")
	if s.expect(r, exitFound, "BlockedByDisk", "DetachStuck"); strings.Contains(r.out, "VMFailed") {
		t.Error(r.out)
	}
}

func TestOneSideOutOfReach(t *testing.T) {
	t.Parallel()
	s := healthyScene(t).install()
	fault := s.cloud.Inject(sim.Fault{Effect: sim.Refuse{Status: http.StatusForbidden}})
	s.expect(s.run("explain", "pod/db"), exitIncomplete, "unknown", "attached at LUN 0", "could not read disks from Azure")
	s.expect(s.run("audit"), exitIncomplete)
	s.expect(s.run("nodes"), exitIncomplete, "a pool Uniform 0")
	fault.Remove()
	s.server.Close()
	s.expect(s.run("explain", "pvc/data"), exitIncomplete, "from Kubernetes", "on pool_0", "0 in Azure")
	s.expect(s.run("nodes"), exitIncomplete, "running 1 3")
	s.expect(s.run("audit"), exitIncomplete)
}

func TestForeignTextCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	s.pod("db", "data", "a", corev1.PodPending)
	s.attach("data", "a")
	s.event("Pod", "db", "FailedMount", "volume \"data\" \x1b[2J\u009b31m\u202e\r\x07 https://blob.example/disk?sig=SECRET end")
	for _, format := range []string{"wide", "json", "yaml"} {
		r := s.run("explain", "pod/db", "-o", format)
		s.expect(r, exitFound, "MountFailed", "?[hidden] end")
		if strings.ContainsAny(r.out, "\x1b\u009b\u202e\r\x07") || strings.Contains(r.out, "SECRET") || strings.Contains(r.out, `\u001b`) {
			t.Errorf("-o %s: %q", format, r.out)
		}
	}
}

func TestBadCommandLines(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for line, message := range map[string]string{
		"explain db": "is not pod/NAME", "explain pod/../x": "cannot be the name", "explain pod/db": "there is no pod/db in namespace default",
		"explain pod/db -A": "give -n", "nodes z": "there is no node/z", "audit -o xml": "wide, json or yaml", "audit --context none": "none",
		"audit -n a/b": "namespace", "audit --azure-cloud Mars": "AzureChinaCloud", "audit --cloud-config absent.json": "absent.json",
		"audit --cloud-config-secret kube-system/absent": "does not exist", "preflight --yes": "go with --live", "explian": "explain",
	} {
		s.expect(s.runBare(strings.Fields(line)...), exitError, message)
	}
}
