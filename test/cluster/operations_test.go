//go:build e2e

package cluster

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const attachLimit = "{.spec.drivers[0].allocatable.count}"

// vms gives each computer name as its kubelet does, in lower case.
func vms(t *testing.T) []sim.Node {
	all := azure[[]sim.Node](t, "GET /nodes")
	for i := range all {
		all[i].ComputerName = strings.ToLower(all[i].ComputerName)
	}
	return all
}

func nodesRegister(t *testing.T) {
	s := system(t)
	for _, vm := range vms(t) {
		s.await("node/"+vm.ComputerName, `{.metadata.labels.topology\.disk\.csi\.azure\.com/zone}{.spec.taints[*].key}`,
			vm.Location+"-"+vm.Zone+map[string]string{"2": "pool"}[vm.Zone])
		s.await("csinode/"+vm.ComputerName, attachLimit, strconv.Itoa(vm.MaxDataDisks))
	}
	if answer, _ := try("", "kubectl", "auth", "can-i", "get", "secret/azure-cloud-provider", "--namespace=kube-system",
		"--as=system:serviceaccount:kube-system:azdisk-node"); answer != "no" {
		t.Errorf("may the node plugin read the cloud configuration? %q", answer)
	}
}

func attachLimitFollows(t *testing.T) {
	s, vm := system(t), vms(t)[0]
	azure[any](t, "PUT /disks/foreign")
	azure[any](t, "POST /disks/foreign/attach?vm="+url.QueryEscape(vm.ID))
	s.await("csinode/"+vm.ComputerName, attachLimit, strconv.Itoa(vm.MaxDataDisks-1))
	azure[any](t, "POST /disks/foreign/detach?vm="+url.QueryEscape(vm.ID))
	azure[any](t, "DELETE /disks/foreign")
	s.await("csinode/"+vm.ComputerName, attachLimit, strconv.Itoa(vm.MaxDataDisks))
}

// noRestarts shows, among other things, that a standby's sidecars wait and do not crash.
func noRestarts(t *testing.T) {
	counts := system(t).get("pods", "{..restartCount}")
	if counts == "" || strings.Trim(counts, "0 ") != "" {
		t.Errorf("restart counts: %s", counts)
	}
}

func rbacSufficed(t *testing.T) {
	for line := range strings.Lines(system(t).kubectl("logs", driverPods, "--all-containers", "--prefix", "--tail=-1")) {
		if strings.Contains(line, "is forbidden") {
			t.Error(line)
		}
	}
}

func awaitControllers(t *testing.T) {
	system(t).await("pods", `{.items[*].status.conditions[?(@.type=="Ready")].status}`, "True True", controllers)
}

// signalContainer sends a signal to one container of a controller's pod.
func signalContainer(t *testing.T, pod, container, signal string) {
	t.Helper()
	id := system(t).get(pod, `{.status.containerStatuses[?(@.name=="`+container+`")].containerID}`)
	run(t, lab, "on", system(t).get(pod, "{.spec.nodeName}"), "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal="+signal, strings.TrimPrefix(id, "containerd://"))
}

// awaitNewPods waits until every pod that the driver has now is replaced by what change does.
func awaitNewPods(t *testing.T, change func()) {
	const uids = "{.items[*].metadata.uid}"
	old := strings.Fields(system(t).get("pods", uids))
	change()
	await(t, "an old pod is left", false, func() bool {
		return slices.ContainsFunc(strings.Fields(system(t).get("pods", uids)), func(uid string) bool { return slices.Contains(old, uid) })
	})
	awaitControllers(t)
}

// upgradeUnderWriter replaces every pod of the driver, once for each of the other logins. Both replicas
// of the controller must then share the network of the one node that they are allowed.
func upgradeUnderWriter(t *testing.T) {
	s := newSpace(t)
	hasMark := startJournal(s)
	system(t).kubectl("create", "secret", "generic", "azure-cloud-provider", "--from-file=cloud-config="+inLab("azure/azure.json"))
	for i, login := range []string{"host", "secret"} {
		awaitNewPods(t, func() {
			run(t, "env", "AZDISK_LAB_LOGIN="+login, lab, "install", "--set=logLevel="+strconv.Itoa(3+i),
				`--set=controller.nodeSelector.kubernetes\.io/hostname=`+vms(t)[0].ComputerName)
		})
		s.claim(login, "skuName: StandardSSD_LRS", "1Gi")
		s.await("pvc/"+login, "{.status.phase}", "Bound")
	}

	lines := func() string { return s.shell(journal, "wc -l </data/journal") }
	before := lines()
	await(t, "the pod still writes", true, func() bool { return lines() != before })
	if restarts := s.get("pod/"+journal, "{.status.containerStatuses[0].restartCount}"); restarts != "0" {
		t.Errorf("a write failed: the pod restarted %s times", restarts)
	}
	// The new pods must undo the old ones' work, and do their own.
	s.kubectl("scale", "statefulset/journal", "--replicas=0")
	await(t, "VMs with the disk", 0, func() int { return len(s.disk(journalClaim).Holders) })
	s.kubectl("scale", "statefulset/journal", "--replicas=1")
	hasMark(journal)
}

// expectedDenials are the serial numbers, among Azure's refusals, of those that a test brought about.
var expectedDenials = map[int]bool{}

// expectDenials excuses what Azure forbids until the test ends.
func expectDenials(t *testing.T) {
	count := func() int { return len(azure[[]sim.Call](t, "GET /forbidden")) }
	first := count()
	t.Cleanup(func() {
		azure[any](t, "DELETE /faults")
		for i := range count() - first {
			expectedDenials[first+i] = true
		}
	})
}

func roleSufficed(t *testing.T) {
	awaitNoVolumes(t)
	for i, call := range azure[[]sim.Call](t, "GET /forbidden") {
		// Only the CLI lists quotas, here under the driver's role, and it does without.
		if !expectedDenials[i] && call.Kind != sim.ListUsages {
			t.Errorf("Azure refused %s of %s: %s", call.Kind, call.Resource, call.Code)
		}
	}
}

func awaitNoVolumes(t *testing.T) {
	t.Helper()
	system(t).await("pv,volumeattachments,volumesnapshotcontents", "{.items[*].metadata.name}", "")
}

func uninstall(t *testing.T) {
	sys := system(t)
	awaitNoVolumes(t)
	run(t, "helm", "uninstall", "azdisk", "--namespace=kube-system", "--wait")
	sys.await("pods,csidrivers", "{.items[*].metadata.name}", "")
	sys.await("csinodes", "{.items[*].spec.drivers[*].name}", "")

	if disks, snapshots := azure[[]sim.Disk](t, "GET /disks"), azure[[]sim.Snapshot](t, "GET /snapshots"); len(disks)+len(snapshots) > 0 {
		t.Errorf("left in Azure: %+v %+v", disks, snapshots)
	}
	machines := vms(t)
	for _, vm := range machines {
		if len(vm.Model)+len(vm.Guest) > 0 {
			t.Errorf("left on %s: %v %v", vm.Name, vm.Model, vm.Guest)
		}
		if mounts := run(t, lab, "on", vm.ComputerName, "findmnt", "--list"); strings.Contains(mounts, "kubernetes.io/csi") || strings.Contains(mounts, "kubernetes.io~csi") {
			t.Errorf("mounted on %s:\n%s", vm.Name, mounts)
		}
	}
	await(t, "loop devices", run(t, "cat", inLab("loops-at-start")), func() string { return run(t, lab, "loops") })
}

func otherInstalls(t *testing.T) {
	run(t, "kubectl", "apply", "--dry-run=server", "--kustomize=../../deploy/manifests")
	manifests := run(t, "helm", "template", "azdisk", chart, "--namespace=kube-system", "--values=testdata/other-values.yaml")
	if _, err := try(manifests, "kubectl", "apply", "--dry-run=server", "--filename=-"); err != nil {
		t.Error(err)
	}
}
