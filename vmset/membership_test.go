package vmset

import (
	"slices"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

var listingCalls = []sim.CallKind{sim.ListVMs, sim.ListInstances, sim.ListScaleSets, sim.ListNICs}

func (w *world) resolves(name string, want sim.Node) Member {
	w.t.Helper()
	member, err := w.members.Lookup(w.t.Context(), name)
	w.check(err)
	if id, _ := azure.ParseVMID(want.ID); !member.ID.Equal(id) {
		w.t.Fatalf("%s is %s, want %s", name, member.ID, want.ID)
	}
	return member
}

func (w *world) lookupFails(name string, kind fault.Kind, mentions ...string) {
	w.t.Helper()
	_, err := w.members.Lookup(w.t.Context(), name)
	w.wantError(err, kind, mentions...)
}

func (w *world) searchBothGroups(withCluster bool, tags map[string]string) {
	w.reconfigure(func(m *MembershipConfig, c *Config) {
		m.Groups, m.Tags = append(m.Groups, azure.Group{Subscription: sim.Subscription, Name: "other"}), tags
		if !withCluster {
			m.Cluster, c.Cluster = nil, nil
		}
	})
}

func TestProviderIDCostsNoAzureCall(t *testing.T) {
	run(t, func(w *world) {
		for _, node := range everyKind(w) {
			_, uniform := w.resolves(node.ComputerName, node).Set.(scaleSet)
			if uniform != (node.Kind == sim.Uniform) {
				w.t.Errorf("a %s VM got the wrong VMSet", node.Kind)
			}
		}
		w.atMost("calls", w.cloud.Counts().Total(), 0)
	})
}

func TestListingsMatchComputerNameThenNameThenIP(t *testing.T) {
	run(t, func(w *world) {
		w.searchBothGroups(false, nil)
		kinds := []PoolKind{PoolUniform, PoolFlexible, PoolAvailabilitySet, PoolStandalone}
		nodes := everyKind(w)
		for i, node := range nodes {
			if member := w.resolves(node.ComputerName, node); member.Pool.Kind != kinds[i] || member.VMID != node.VMID {
				w.t.Errorf("%s is %+v", node.ComputerName, member.Instance)
			}
			w.resolves(node.Name, node)
		}
		w.atMost("interface listings", w.cloud.Counts().Of(sim.ListNICs), 0)
		for _, node := range nodes {
			w.resolves(node.PrivateIP, node)
		}

		w.vm(sim.NodeSpec{Name: "echo", ComputerName: "unrelated"})
		w.resolves("ECHO", w.vm(sim.NodeSpec{Name: "vm-3", ComputerName: "echo"}))
	})
}

func TestNodeWithoutProviderIDIsFoundByItsLabelAndAddress(t *testing.T) {
	run(t, func(w *world) {
		vm := w.vm(sim.NodeSpec{Name: "vm", Group: "labelled"})
		w.cluster.put(cluster.Node{Name: "renamed", ResourceGroup: "labelled", PrivateIPs: []string{vm.PrivateIP}})
		refusal := w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListNICs}, Effect: sim.Refuse{Status: 403}})
		w.lookupFails("renamed", fault.Denied, "could not tell")
		refusal.Remove()
		w.resolves("renamed", vm)
	})
}

func TestTagsTellClustersApart(t *testing.T) {
	run(t, func(w *world) {
		ours := map[string]string{"Cluster": "blue"}
		for _, set := range []sim.ScaleSetSpec{{Name: "blue", Tags: ours}, {Name: "flex", Flexible: true, Tags: ours}, {Name: "green"}} {
			_, err := w.cloud.AddScaleSet(set)
			w.check(err)
		}
		w.vm(sim.NodeSpec{Kind: sim.Uniform, Pool: "green", ComputerName: "green-node"})
		w.vm(sim.NodeSpec{Name: "theirs", ComputerName: "twin", Tags: map[string]string{"cluster": "green"}})
		twin := w.vm(sim.NodeSpec{Name: "ours", ComputerName: "twin", Group: "other", Tags: ours})
		uniform, flexible := w.vm(sim.NodeSpec{Kind: sim.Uniform, Pool: "blue"}), w.vm(sim.NodeSpec{Kind: sim.Flexible, Pool: "flex"})

		w.searchBothGroups(false, nil)
		w.lookupFails("twin", fault.Precondition, "ours", "theirs", "nodeTags")

		w.searchBothGroups(false, map[string]string{"cluster": "blue"})
		w.resolves("twin", twin)
		w.resolves(uniform.ComputerName, uniform)
		w.resolves(flexible.ComputerName, flexible)
		w.lookupFails("green-node", fault.NotFound, "tags")
	})
}

func TestMissCausesOneSharedTargetedRefresh(t *testing.T) {
	run(t, func(w *world) {
		w.withoutCluster()
		w.vm(sim.NodeSpec{Kind: sim.Uniform, Pool: "untouched"})
		first := w.uniform()
		w.resolves(first.ComputerName, first)
		w.cloud.ResetHistory()

		var added []sim.Node
		for range 20 {
			added = append(added, w.uniform())
		}
		_, err := gather(added, func(node sim.Node) ([]Member, error) {
			_, err := w.members.Lookup(w.t.Context(), node.ComputerName)
			return nil, err
		})
		w.check(err)
		w.atMost("listings", w.cloud.Counts().Of(listingCalls...), 1)
	})
}

func TestUnknownNameIsRememberedBriefly(t *testing.T) {
	run(t, func(w *world) {
		w.lookupFails("late", fault.NotFound, "cluster")
		w.cloud.ResetHistory()
		vm := w.vm(sim.NodeSpec{Name: "late"})
		w.lookupFails("late", fault.NotFound)
		w.atMost("calls", w.cloud.Counts().Total(), 0)
		time.Sleep(unknownMemory)
		w.resolves("late", vm)

		w.lookupFails("later", fault.NotFound)
		w.vm(sim.NodeSpec{Name: "later"})
		if _, err := w.members.VM(w.t.Context(), "later", azure.Model); err != nil {
			w.t.Errorf("a remembered miss answered for existence: %v", err)
		}
	})
}

func TestEvictionForgetsOneNodeOnly(t *testing.T) {
	run(t, func(w *world) {
		w.withoutCluster()
		a, b := w.uniform(), w.uniform()
		w.resolves(a.ComputerName, a)
		replaced, err := w.cloud.ReplaceNode(a.ID)
		w.check(err)
		w.cloud.ResetHistory()
		w.members.Evict(a.ComputerName)
		w.resolves(b.ComputerName, b)
		w.atMost("calls for the other node", w.cloud.Counts().Total(), 0)
		if got := w.resolves(a.ComputerName, a).VMID; got != replaced.VMID {
			w.t.Errorf("still VM %s", got)
		}
	})
}

func TestReplacedVMIsNoticed(t *testing.T) {
	for _, listed := range []bool{false, true} {
		run(t, func(w *world) {
			if listed {
				w.withoutCluster()
			}
			node, disk := w.uniform(), w.disk("data")
			w.attach(disk, node)
			_, err := w.cloud.ReplaceNode(node.ID)
			w.check(err)
			w.attach(disk, node)
		})
	}
}

func TestNameThatPassedToAnotherVMIsFollowed(t *testing.T) {
	run(t, func(w *world) {
		w.withoutCluster()
		old, a, b := w.vm(sim.NodeSpec{Name: "vm-1", ComputerName: "node"}), w.disk("a"), w.disk("b")
		w.attach(a, old)
		w.check(w.cloud.DeleteNode(old.ID))
		squatter := w.vm(sim.NodeSpec{Name: "vm-1", ComputerName: "someone-else"})
		heir := w.vm(sim.NodeSpec{Name: "vm-2", ComputerName: "node"})
		w.check(w.cloud.Attach(heir.ID, a.String(), 0))
		w.detach(a, heir)
		w.attach(b, heir)
		w.has(squatter)
	})
}

func TestExistenceHasThreeAnswers(t *testing.T) {
	for _, listed := range []bool{false, true} {
		run(t, func(w *world) {
			if listed {
				w.withoutCluster()
			}
			node := w.uniform()
			if vm, err := w.members.VM(w.t.Context(), node.ComputerName, azure.Model); vm.VMID != node.VMID || err != nil {
				w.t.Errorf("a live VM gave %v, %v", vm, err)
			}
			w.check(w.cloud.DeleteNode(node.ID))
			for _, refusal := range []sim.Refuse{{Status: 500}, {Status: 403}, {Status: 404, Code: "SubscriptionNotFound"}} {
				injection := w.cloud.Inject(sim.Fault{Effect: refusal})
				if _, err := w.members.VM(w.t.Context(), node.ComputerName, azure.Model); err == nil || fault.Is(err, fault.NotFound) {
					w.t.Errorf("%+v gave an answer", refusal)
				}
				injection.Remove()
			}
			_, err := w.members.VM(w.t.Context(), node.ComputerName, azure.Model)
			w.wantError(err, fault.NotFound)
		})
	}
}

func TestUnreadableClusterIsNotAbsence(t *testing.T) {
	run(t, func(w *world) {
		w.cluster.edit(func() { w.cluster.down = true })
		w.lookupFails("node", fault.Unavailable, "could not tell")
	})
}

func TestMembersHonourTheAgeAndANewNodeIsFoundAtOnce(t *testing.T) {
	for _, withCluster := range []bool{false, true} {
		runWith(t, sim.Options{PageSize: 2, Switches: sim.Switches{EmptyPages: true}}, func(w *world) {
			w.searchBothGroups(withCluster, nil)
			everyKind(w)
			reads := func(age time.Duration, want ...string) {
				w.t.Helper()
				members, err := w.members.Members(w.t.Context(), age)
				w.check(err)
				var got []string
				for _, member := range members {
					got = append(got, member.Node)
				}
				if want = append([]string{"alpha", "bravo", "charlie", "delta"}, want...); !slices.Equal(got, want) {
					w.t.Errorf("%+v gave %v, want %v", age, got, want)
				}
			}
			reads(time.Minute)
			echo := w.node(sim.NodeSpec{Name: "echo"})
			reads(time.Minute)
			w.resolves("echo", echo)
			w.node(sim.NodeSpec{Name: "foxtrot"})
			time.Sleep(time.Minute + time.Second)
			reads(time.Minute, "echo", "foxtrot")
			w.node(sim.NodeSpec{Name: "golf"})
			reads(0, "echo", "foxtrot", "golf")
			_, err := w.members.VM(w.t.Context(), "nobody", azure.Model)
			w.wantError(err, fault.NotFound, "nobody")
		})
	}
}

func TestBadProviderIDAffectsOnlyItsNode(t *testing.T) {
	run(t, func(w *world) {
		w.uniform()
		w.cluster.put(cluster.Node{Name: "edge", ProviderID: "aws:///eu-west-1a/i-123"})
		w.cluster.put(cluster.Node{Name: "broken", ProviderID: "azure:///subscriptions/x"})
		members, err := w.members.Members(w.t.Context(), 0)
		if err != nil || len(members) != 1 {
			w.t.Errorf("got %v, %v", members, err)
		}
		w.lookupFails("edge", fault.Precondition, "not Azure's")
		w.lookupFails("broken", fault.Precondition, "malformed")
	})
}

func TestSlowOldListingDoesNotHideANewNode(t *testing.T) {
	run(t, func(w *world) {
		w.withoutCluster()
		old := w.vm(sim.NodeSpec{Name: "old"})
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListVMs}, Count: 1, Effect: sim.Delay{Reply: 20 * time.Second}})
		slow := w.attaching(w.disk("a"), old)
		time.Sleep(5 * time.Second)
		added := w.vm(sim.NodeSpec{Name: "new"})
		w.resolves("new", added)
		w.succeeds(slow)
		members, err := w.members.Members(w.t.Context(), time.Hour)
		if err != nil || len(members) != 2 {
			w.t.Errorf("got %v, %v", members, err)
		}
	})
}
