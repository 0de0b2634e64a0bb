//go:build e2e

package cluster

import (
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

const (
	readyStatus  = `{.status.conditions[?(@.type=="Ready")].status}`
	outOfService = `{.spec.taints[?(@.key=="node.kubernetes.io/out-of-service")].value}`
)

// A machine is a node that a test can break.
type machine struct {
	t     *testing.T
	index int
	vm    sim.Node
	// object is its Node, as kubectl names it.
	object string
}

func machineOf(s space, pod string) machine {
	name, all := s.get("pod/"+pod, "{.spec.nodeName}"), vms(s.t)
	i := slices.IndexFunc(all, func(vm sim.Node) bool { return vm.ComputerName == name })
	return machine{s.t, i + 1, all[i], "node/" + name}
}

func (m machine) setPower(lever string, state sim.Power) {
	run(m.t, "./lab/power.sh", lever, strconv.Itoa(m.index))
	azure[any](m.t, "POST /power?state="+string(state)+"&vm="+url.QueryEscape(m.vm.ID))
}

// awaitNotReady returns when Kubernetes gave up on the node.
func (m machine) awaitNotReady() time.Time {
	system(m.t).await(m.object, readyStatus, "Unknown")
	return timeAt(system(m.t), m.object, `{.status.conditions[?(@.type=="Ready")].lastTransitionTime}`)
}

// boot also waits for the driver's pods, so that the next test has a whole cluster.
func (m machine) boot() {
	m.setPower("on", sim.Running)
	system(m.t).await(m.object, readyStatus+"{.spec.taints}", "True")
	awaitWholeDriver(m.t)
}

func awaitWholeDriver(t *testing.T) {
	system(t).await("pods", `{.items[*].status.conditions[?(@.type=="Ready")].status}`, "True True True", nodePlugins)
	// A drain leaves them together, until the standby moves out.
	await(t, "nodes with a ready controller", 2, func() int {
		nodes := strings.Fields(system(t).get("pods", `{.items[?(@.status.phase=="Running")].spec.nodeName}`, controllers))
		return len(slices.Compact(nodes))
	})
	awaitControllers(t)
}

func timeAt(s space, object, jsonPath string) time.Time {
	s.t.Helper()
	at, err := time.Parse(time.RFC3339, s.get(object, jsonPath))
	if err != nil {
		s.t.Fatal(err)
	}
	return at
}

// awaitEvent waits for an event in the namespace, about an object of that name, whose message has a text.
func (s space) awaitEvent(name, reason, text string) {
	s.t.Helper()
	await(s.t, reason+" event on "+name, true, func() bool {
		return strings.Contains(s.get("events", "{.items[*].message}", "--field-selector=involvedObject.name="+name+",reason="+reason), text)
	})
}

// besideLeader makes the hard case, in which the active controller shares the fate of the pods that start meanwhile.
func besideLeader(s space, start func()) {
	awaitWholeDriver(s.t)
	leader := system(s.t).get(awaitLeader(s.t), "{.spec.nodeName}")
	for _, vm := range vms(s.t) {
		if vm.ComputerName != leader {
			s.kubectl("cordon", vm.ComputerName)
			defer s.kubectl("uncordon", vm.ComputerName)
		}
	}
	start()
}

// awaitMove waits until a pod runs on another node, and logs how long that took.
func awaitMove(s space, pod string, from machine, since time.Time) {
	await(s.t, "the pod is on another node", true, func() bool {
		node := s.get("pod/"+pod, "{.spec.nodeName}")
		return node != "" && node != from.vm.ComputerName
	})
	s.awaitRunning(pod)
	started := timeAt(s, "pod/"+pod, "{.status.containerStatuses[0].state.running.startedAt}")
	s.t.Logf("it ran on the other node after %v (simulated Azure)", started.Sub(since).Round(time.Second))
}

// foreignAttachment is another driver's.
const foreignAttachment = `{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: foreign},
  spec: {attacher: other.example.com, nodeName: NODE, source: {persistentVolumeName: foreign}}}`

func deadNodeIsFenced(db *database) {
	s, nodeEvents := db.space, space{db.t, "default"}
	dead := machineOf(s, postgres)
	s.applyText(strings.ReplaceAll(foreignAttachment, "NODE", dead.vm.ComputerName))
	dead.setPower("off", sim.Deallocated)
	awaitMove(s, postgres, dead, dead.awaitNotReady())
	s.await(dead.object, outOfService, "disk.csi.azure.com")
	nodeEvents.awaitEvent(dead.vm.ComputerName, "NodeFenced", "is deallocated")

	dead.setPower("on", sim.Running)
	nodeEvents.awaitEvent(dead.vm.ComputerName, "FenceKept", "stays tainted")
	s.kubectl("delete", "volumeattachment/foreign", "--ignore-not-found")
	nodeEvents.awaitEvent(dead.vm.ComputerName, "NodeUnfenced", "taint is removed")
	awaitWholeDriver(s.t)
}

// deletedNodeIsVacated does what the cloud controller does after a spot eviction, before anything has tainted the node.
func deletedNodeIsVacated(db *database) {
	dead := machineOf(db.space, postgres)
	dead.setPower("off", sim.Deallocated)
	db.kubectl("delete", dead.object)
	awaitMove(db.space, postgres, dead, time.Now())
	space{db.t, "default"}.awaitEvent(dead.vm.ComputerName, "NodeVacated", "is deallocated")
	dead.boot()
}

func cutOffNodeIsLeftAlone(db *database) {
	t, s, nodeEvents := db.t, db.space, space{db.t, "default"}
	cutOff, pod := machineOf(s, postgres), s.get("pod/"+postgres, "{.metadata.uid}")
	firewall := func(change string) {
		for _, port := range []string{"443", "6443"} {
			run(t, lab, "on", cutOff.vm.ComputerName, "iptables", change, "INPUT", "-p", "tcp", "--dport", port, "-j", "DROP")
		}
	}
	firewall("--insert")
	cutOff.awaitNotReady()
	nodeEvents.awaitEvent(cutOff.vm.ComputerName, "NodeNotFenced", "is running")
	// The VM is read three more times.
	for start := time.Now(); time.Since(start) < 30*time.Second; {
		if taint := s.get(cutOff.object, outOfService); taint != "" {
			t.Fatal("the node was fenced")
		}
		time.Sleep(time.Second)
	}
	firewall("--delete")
	s.await(cutOff.object, readyStatus+"{.spec.taints}", "True")
	if now := s.get("pod/"+postgres, "{.metadata.uid} {.status.containerStatuses[0].restartCount}"); now != pod+" 0" {
		t.Errorf("the pod %s was disturbed: it and its restarts are now %s", pod, now)
	}
	awaitWholeDriver(t)
}

// TestWithoutFailover measures what failover saves. Left alone, the pod would stay
// Terminating for good, so it is deleted by force as soon as Kubernetes evicts it.
func TestWithoutFailover(t *testing.T) {
	if os.Getenv("AZDISK_LAB_INSIDE") == "" || os.Getenv("AZDISK_SLOW_TESTS") == "" {
		t.Skip("takes a quarter of an hour: set AZDISK_SLOW_TESTS=1 in the test cluster")
	}
	run(t, lab, "install", "--set=failover.enabled=false")
	s := newSpace(t)
	var hasMark func(string)
	besideLeader(s, func() { hasMark = startJournal(s) })
	dead := machineOf(s, journal)
	dead.setPower("off", sim.Deallocated)
	notReady := dead.awaitNotReady()

	time.Sleep(4 * time.Minute) // Pods tolerate a silent node for five.
	await(t, "the pod is evicted", true, func() bool { return s.get("pod/"+journal, "{.metadata.deletionTimestamp}") != "" })
	t.Logf("evicted after %v", time.Since(notReady).Round(time.Second))
	s.kubectl("delete", "pod", journal, "--force", "--grace-period=0")
	time.Sleep(4 * time.Minute) // Kubernetes waits six for an unmount.
	awaitMove(s, journal, dead, notReady)
	hasMark(journal)
	dead.boot()
}
