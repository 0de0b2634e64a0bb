package vmset

import (
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

// grant gives the controller the roles that the project ships under these names.
func (w *world) grant(roles ...string) {
	w.t.Helper()
	var actions []string
	for _, name := range roles {
		content, err := os.ReadFile("../deploy/azure/" + name + ".json")
		w.check(err)
		var role struct{ Actions []string }
		w.check(json.Unmarshal(content, &role))
		actions = append(actions, role.Actions...)
	}
	w.cloud.SetRole(actions, nil)
}

func (w *world) seconds(c *call) int { return int(c.took.Round(time.Second).Seconds()) }

func TestScaleSetWritesAreNotHeldBackByTheQueueEntry(t *testing.T) {
	eachRoute(t, func(w *world) {
		w.attach(w.disk("first"), w.uniform())
		var calls []*call
		for _, disk := range w.disks("data", 20) {
			calls = append(calls, w.attaching(disk, w.uniform()))
		}
		w.atMost("seconds for 20 attaches", w.seconds(w.succeeds(calls...)), 4)
	})
}

func TestAnAttachWaitsForNoList(t *testing.T) {
	run(t, func(w *world) {
		w.disks("foreign", 2000)
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListDisks, sim.ListInstances, sim.ListSKUs}, Effect: sim.Delay{Reply: 45 * time.Second}})
		w.atMost("seconds for 16 disks", w.seconds(w.succeeds(all(w.attaching, w.disks("data", 16), w.uniform())...)), 4)
		w.atMost("writes", w.writes(), 1)
	})
}

func TestASwapOnAFullNodeTakesTwoWritesWithARoleOnTheGroup(t *testing.T) {
	for _, empty := range []bool{false, true} {
		runWith(t, sim.Options{Switches: sim.Switches{OutOfScopeListsEmpty: empty}}, func(w *world) {
			w.cloud.AssignRoleOn(sim.Group)
			node, old, next := w.node(sim.NodeSpec{Name: "small", Size: "Standard_D2s_v3"}), w.disks("old", 4), w.disks("new", 4)
			w.succeeds(all(w.attaching, old, node)...)
			w.cloud.ResetHistory()
			w.succeeds(slices.Concat(all(w.detaching, old, node), all(w.attaching, next, node))...)
			w.has(node, next...)
			w.atMost("writes, refused ones too", w.cloud.Counts().Of(sim.VMWrites...), 2)
		})
	}
}

func TestAnActionThatIsNotEnabledNamesTheRightToItsFallback(t *testing.T) {
	unheardOf := sim.Fault{Kinds: []sim.CallKind{sim.AttachDetach}, Effect: sim.Refuse{Status: http.StatusBadRequest, Code: "FeatureIsOff"}}
	for _, refusal := range []sim.Fault{sim.ActionNotEnabled(), unheardOf} {
		run(t, func(w *world) {
			w.grant("role")
			w.cloud.Inject(refusal)
			node, disk := w.uniform(), w.disk("data")
			err := w.attaching(disk, node).wait().err
			if err == nil || !strings.Contains(err.Error(), "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/write") {
				w.t.Errorf("got %v", err)
			}
			w.cloud.SetRole(nil, nil)
			w.atMost("seconds after the grant", w.seconds(w.succeeds(w.attaching(disk, node))), 10)
		})
	}
}

func TestTheShippedRolesAreEnoughForTheFallback(t *testing.T) {
	run(t, func(w *world) {
		w.grant("role", "role-vm-update")
		w.cloud.Inject(sim.ActionNotEnabled())
		for _, node := range []sim.Node{w.uniform(), w.node(sim.NodeSpec{Name: "vm"})} {
			w.attach(w.disk(node.ComputerName), node)
		}
	})
}

func TestADenyAssignmentIsNotTakenForAMissingRight(t *testing.T) {
	run(t, func(w *world) {
		node, disks := w.uniform(), w.disks("data", 8)
		w.cloud.DenyChangesIn(sim.Group)
		for _, c := range all(w.attaching, disks, node) {
			if w.fails(c, fault.Denied, "no role overrides it"); strings.Contains(c.err.Error(), "grant") {
				w.t.Errorf("it advises a grant: %v", c.err)
			}
		}
		w.atMost("writes", w.cloud.Counts().Of(sim.VMWrites...), 1)
	})
}

func TestAKeySetInheritedFromTheOSDiskIsNamed(t *testing.T) {
	run(t, func(w *world) {
		const keys = "/subscriptions/" + sim.Subscription + "/resourceGroups/vault/providers/Microsoft.Compute/diskEncryptionSets/cluster-keys"
		w.cloud.AssignRoleOn(sim.Group)
		node, disks := w.node(sim.NodeSpec{Kind: sim.Uniform, Pool: "pool", EncryptionSet: keys}), w.disks("data", 8)
		for _, c := range all(w.attaching, disks, node) {
			w.fails(c, fault.Denied, "OS disk", "diskEncryptionSets/read on "+keys)
		}
		w.atMost("writes", w.cloud.Counts().Of(sim.VMWrites...), 1)
		w.cloud.AssignRoleOn(sim.Group, "vault")
		w.succeeds(all(w.attaching, disks, node)...)
	})
}
