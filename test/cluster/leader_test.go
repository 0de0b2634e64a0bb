//go:build e2e

package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

func leaseHolder(t *testing.T) string {
	return system(t).get("lease/disk-csi-azure-com-controller", "{.spec.holderIdentity}")
}

// awaitLeader returns the active controller's pod. On the pods' network, the Lease names that.
func awaitLeader(t *testing.T) (pod string) {
	await(t, "a controller holds the Lease", true, func() bool {
		pod, _, _ = strings.Cut(leaseHolder(t), "_")
		return pod != ""
	})
	return "pod/" + pod
}

// slowDetach has the next write to a VM outlast a Lease, so that a successor finds it still running. It returns once that write has begun.
func slowDetach(t *testing.T, cause func()) {
	azure[any](t, "POST /slow-next-vm-write?takes=25s")
	cause()
	await(t, "a VM write is running", true, func() bool {
		return slices.ContainsFunc(vms(t), func(vm sim.Node) bool { return vm.Writing })
	})
}

// leaderFailsInMidMove moves one writer from node to node, and each time takes the active controller away while Azure detaches.
func leaderFailsInMidMove(t *testing.T) {
	sys, s := system(t), newSpace(t)
	awaitNoVolumes(t)
	hasMark := startJournal(s)
	for _, failure := range []struct {
		name string
		// returns has the pod come back to the node that its disk is leaving. The node then lists the disk as in use.
		returns bool
		strike  func(leader string) (mend func())
	}{
		{"killed", true, func(leader string) func() {
			signalContainer(t, leader, "azdisk", "KILL")
			return func() {}
		}},
		{"frozen", false, func(leader string) func() {
			signalContainer(t, leader, "azdisk", "STOP")
			return func() { signalContainer(t, leader, "azdisk", "CONT") }
		}},
		{"upgraded", false, func(string) func() {
			sys.kubectl("rollout", "restart", "statefulset/azdisk-controller")
			return func() { sys.kubectl("rollout", "status", "statefulset/azdisk-controller") }
		}},
		{"without its attacher", false, func(leader string) func() {
			sys.kubectl("set", "image", leader, "attacher=localhost/absent:none")
			return func() { sys.kubectl("delete", leader) }
		}},
	} {
		awaitControllers(t)
		leader, holder, from := awaitLeader(t), leaseHolder(t), s.get("pod/"+journal, "{.spec.nodeName}")
		written := s.shell(journal, "sync /data/journal; cat /data/journal")
		slowDetach(t, func() { s.kubectl("scale", "statefulset/journal", "--replicas=0") })
		to := from
		for _, vm := range vms(t) {
			if vm.ComputerName != from && vm.Zone == "1" && !failure.returns {
				to = vm.ComputerName
			}
		}
		s.kubectl("patch", "statefulset/journal", `--patch={"spec":{"replicas":1,"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":"`+to+`"}}}}}`)

		struck := time.Now()
		mend := failure.strike(leader)
		await(t, "another controller is active", true, func() bool { now := leaseHolder(t); return now != holder && now != "" })
		takenOver := time.Since(struck)
		mend()
		hasMark(journal)
		started := timeAt(s, "pod/"+journal, "{.status.containerStatuses[0].state.running.startedAt}")
		t.Logf("leader %s: another was active after %v, and the pod ran after %v (simulated Azure)", failure.name, takenOver.Round(time.Second), started.Sub(struck).Round(time.Second))
		s.assertHeldBy(journalClaim, journal)
		if !strings.HasPrefix(s.shell(journal, "cat /data/journal"), written) || s.get("pod/"+journal, "{.spec.nodeName}") != to {
			t.Fatalf("leader %s: the journal lost lines, or its pod is not on %s", failure.name, to)
		}
	}
	awaitControllers(t)
}
