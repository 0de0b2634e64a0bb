//go:build e2e

package cluster

import (
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const attachLimit = "{.spec.drivers[0].allocatable.count}"

func vms(t *testing.T) []sim.Node { return azure[[]sim.Node](t, "GET /nodes") }

func nodesRegister(t *testing.T) {
	s := system(t)
	for _, vm := range vms(t) {
		s.await("node/"+vm.ComputerName, `{.metadata.labels.topology\.disk\.csi\.azure\.com/zone}{.spec.taints}`, vm.Location+"-"+vm.Zone)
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

func drainMovesData(t *testing.T) {
	s := newSpace(t)
	hasMark := startJournal(s)
	// There and back, so that each kind of VM gives a disk up and takes one.
	for range 2 {
		from := s.get("pod/"+journal, "{.spec.nodeName}")
		awaitControllers(t)
		// The plugin's pod is told to go first, and must serve until the volume has left.
		s.kubectl("cordon", from)
		plugin := "pod/" + system(t).get("pods", "{.items[0].metadata.name}", nodePlugins, "--field-selector=spec.nodeName="+from)
		system(t).kubectl("delete", plugin, "--wait=false")
		s.kubectl("drain", from, "--ignore-daemonsets", "--delete-emptydir-data", "--force")
		system(t).await(plugin, "{.metadata.name}", "")
		if left := s.get("volumeattachments", `{.items[?(@.spec.nodeName=="`+from+`")].metadata.name}`); left != "" {
			t.Errorf("the node plugin left before %s", left)
		}
		hasMark(journal)
		if to := s.get("pod/"+journal, "{.spec.nodeName}"); to == from {
			t.Fatalf("the pod is still on %s", from)
		}
		s.assertHeldBy(journalClaim, journal)
		s.kubectl("uncordon", from)
	}
}

func awaitControllers(t *testing.T) {
	system(t).await("pods", `{.items[*].status.conditions[?(@.type=="Ready")].status}`, "True True", controllers)
}

// signalContainer sends a signal to one container of the controller's pod on a node.
func signalContainer(t *testing.T, node, container, signal string) {
	t.Helper()
	id := system(t).get("pods", `{.items[0].status.containerStatuses[?(@.name=="`+container+`")].containerID}`,
		controllers, "--field-selector=spec.nodeName="+node)
	run(t, lab, "on", node, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal="+signal, strings.TrimPrefix(id, "containerd://"))
}

// upgradeUnderWriter replaces every pod of the driver. It also moves the
// controller from the host's azure.json to the Secret, and so off root.
func upgradeUnderWriter(t *testing.T) {
	sys, s := system(t), newSpace(t)
	hasMark := startJournal(s)
	const uids = "{.items[*].metadata.uid}"
	old := strings.Fields(sys.get("pods", uids))
	sys.kubectl("create", "secret", "generic", "azure-cloud-provider", "--from-file=cloud-config="+os.Getenv("AZDISK_LAB_INSIDE")+"/azure/azure.json")
	run(t, lab, "install", "--set=logLevel=4", "--set=cloudConfig.hostPath=")
	await(t, "an old pod is left", false, func() bool {
		return slices.ContainsFunc(strings.Fields(sys.get("pods", uids)), func(uid string) bool { return slices.Contains(old, uid) })
	})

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

func roleSufficed(t *testing.T) {
	awaitNoVolumes(t)
	for _, call := range azure[[]sim.Call](t, "GET /forbidden") {
		t.Errorf("Azure refused %s of %s: %s", call.Kind, call.Resource, call.Code)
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
	await(t, "loop devices", run(t, "cat", os.Getenv("AZDISK_LAB_INSIDE")+"/loops-at-start"), func() string { return run(t, lab, "loops") })
}

func otherInstalls(t *testing.T) {
	run(t, "kubectl", "apply", "--dry-run=server", "--kustomize=../../deploy/manifests")
	manifests := run(t, "helm", "template", "azdisk", "../../deploy/chart", "--namespace=kube-system", "--values=testdata/other-values.yaml")
	if _, err := try(manifests, "kubectl", "apply", "--dry-run=server", "--filename=-"); err != nil {
		t.Error(err)
	}
}
