package vmset

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

func TestFailingDetachBacksOffExponentially(t *testing.T) {
	run(t, func(w *world) {
		w.reconfigure(func(_ *MembershipConfig, c *Config) {
			c.DetachBackoff, c.ForceDetachAfter = Backoff{Retries: 3, Initial: 10 * time.Second, Factor: 2, Max: time.Hour}, 0
		})
		node, disk := w.uniform(), w.disk("data")
		w.attach(disk, node)
		w.cloud.ResetHistory()
		injection := w.inject(disk, sim.FailDetach{})
		w.fails(w.detaching(disk, node), fault.Unavailable, "DiskProcessingError")

		writes := w.cloud.Calls(sim.VMWrites...)
		if len(writes) != 4 {
			w.t.Fatalf("%d attempts, want 4", len(writes))
		}
		for i, want := range []time.Duration{10 * time.Second, 20 * time.Second, 40 * time.Second} {
			// Each gap also holds the failed operation.
			if gap := writes[i+1].Time.Sub(writes[i].Time); gap < want || gap > want+5*time.Second {
				w.t.Errorf("gap %d is %v, want about %v", i, gap, want)
			}
		}
		w.atMost("forced detaches", w.forces(), 0)
		injection.Remove()
		w.detach(disk, node)
	})
}

func TestSlowDetachIsNotForced(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		w.attach(disk, node)
		w.inject(disk, sim.SlowDetach{Takes: 90 * time.Second})
		w.detach(disk, node)
		w.atMost("writes", w.writes(), 2)
		w.atMost("forced detaches", w.forces(), 0)
	})
}

func TestStuckDetachIsForcedAfterTheStatedTime(t *testing.T) {
	for name, effect := range map[string]sim.Effect{"hangs": sim.HangDetach{}, "fails": sim.FailDetach{}} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, restart %v", name, restart), func(t *testing.T) {
				eachRoute(t, func(w *world) {
					node, disk, kept := w.uniform(), w.disk("data"), w.disk("kept")
					w.succeeds(w.attaching(disk, node), w.attaching(kept, node))
					w.inject(disk, effect)
					if restart {
						interrupted := w.detaching(disk, node)
						time.Sleep(time.Minute)
						w.restart()
						interrupted.wait()
					}
					took := w.succeeds(w.detaching(disk, node)).took
					if took < DefaultForceDetachAfter || took > DefaultForceDetachAfter+20*time.Second {
						w.t.Errorf("took %v", took)
					}
					if counted := testutil.ToFloat64(w.attacher.metrics.forced); w.forces() != 1 || counted != 1 {
						w.t.Errorf("%d forced detaches, %v counted", w.forces(), counted)
					}
					w.has(node, kept)
					w.warned(node, "ForceDetach")
				})
			})
		}
	}
}

func TestHalfDetachedDiskDoesNotBlockTheVM(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, stuck, mate, next := w.uniform(), w.disk("stuck"), w.disk("mate"), w.disk("next")
		w.succeeds(w.attaching(stuck, node), w.attaching(mate, node))
		w.inject(stuck, sim.FailDetach{})
		pending := w.detaching(stuck, node)
		w.atMost("seconds for the batch mate", int(w.succeeds(w.detaching(mate, node)).took.Seconds()), 10)
		w.atMost("seconds for a later attach", int(w.succeeds(w.attaching(next, node)).took.Seconds()), 20)
		w.succeeds(pending)
		w.has(node, next)
	})
}

func TestPendingDetachThatBlocksWritesIsFinishedOrNamed(t *testing.T) {
	runWith(t, sim.Options{Switches: sim.Switches{PendingDetachBlocksAction: true}}, func(w *world) {
		node, stuck, next, blocked := w.uniform(), w.disks("stuck", 2), w.disk("next"), w.disk("blocked")
		w.succeeds(all(w.attaching, stuck, node)...)
		w.cloud.Inject(sim.Fault{Effect: sim.FailDetach{}})
		w.check(w.cloud.StartWrite(node.ID, nil, []string{stuck[0].String(), stuck[1].String()}))
		time.Sleep(10 * time.Second)
		w.attach(next, node)

		w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Disk: "blocked", Effect: sim.Refuse{Status: 409, Code: "AttachDiskWhileBeingDetached"}})
		w.fails(w.attaching(blocked, node), fault.Unavailable, "disks/stuck-", "has not finished detaching")
		w.warned(node, "AttachBlocked")
		w.cloud.ClearFaults()
		w.detach(stuck[0], node)
		w.has(node, next)
		w.atMost("forced detaches", w.forces(), 0)
	})
}

func TestHalfDetachedDiskCanBeAttachedAgain(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		w.attach(disk, node)
		w.cloud.Inject(sim.Fault{Disk: "data", Count: 1, Effect: sim.FailDetach{}})
		w.check(w.cloud.StartWrite(node.ID, nil, []string{disk.String()}))
		time.Sleep(10 * time.Second)
		w.attach(disk, node)
		if model := w.truth(node).Model; len(model) != 1 || model[0].ToBeDetached {
			w.t.Errorf("the VM lists %+v", model)
		}
	})
}

func TestDetachFromADeletedVMEndsOnceTheDiskIsFree(t *testing.T) {
	for name, prepare := range map[string]func(*world, sim.Node){
		"Node remains": func(*world, sim.Node) {},
		"Node deleted": func(w *world, node sim.Node) { w.cluster.remove(node.ComputerName) },
		"and restart":  func(w *world, node sim.Node) { w.cluster.remove(node.ComputerName); w.restart() },
		"no cluster":   func(w *world, _ sim.Node) { w.withoutCluster() },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				survivor := w.uniform()
				for _, node := range []sim.Node{w.uniform(), w.node(sim.NodeSpec{Name: "plain"})} {
					disk := w.disk("on-" + node.ComputerName)
					w.attach(disk, node)
					w.check(w.cloud.DeleteNodeSlowly(node.ID, 10*time.Second, 30*time.Second))
					prepare(w, node)
					w.detach(disk, node)
					if truth, _ := w.cloud.Disk(disk.String()); len(truth.Claims) > 0 {
						w.t.Errorf("success while the disk is claimed by %v", truth.Claims)
					}
					w.attach(disk, survivor)
				}
			})
		})
	}
}

func TestDetachLeavesADiskThatHasMovedOn(t *testing.T) {
	run(t, func(w *world) {
		from, to, disk := w.uniform(), w.uniform(), w.disk("data")
		w.attach(disk, from)
		w.check(w.cloud.DeleteNodeSlowly(from.ID, 0, 20*time.Second))
		pending := w.detaching(disk, from)
		time.Sleep(20*time.Second + time.Millisecond)
		w.check(w.cloud.Attach(to.ID, disk.String(), 3))
		w.succeeds(pending)
		w.cluster.remove(from.ComputerName)
		w.restart()
		w.detach(disk, from)
		w.has(to, disk)
	})
}

func TestDetachFromAnUnknownNodeDoesNotGuess(t *testing.T) {
	run(t, func(w *world) {
		disk, holder := w.disk("data"), w.vm(sim.NodeSpec{Name: "some-vm"})
		w.check(w.attacher.Detach(w.t.Context(), disk, "renamed-node"))
		w.check(w.cloud.Attach(holder.ID, disk.String(), 0))
		w.wantError(w.attacher.Detach(w.t.Context(), disk, "renamed-node"), fault.Precondition, "could not tell", "some-vm")
		w.has(holder, disk)
	})
}

func TestManyVanishedNodesDoNotDelayTheRest(t *testing.T) {
	for _, listed := range []bool{false, true} {
		run(t, func(w *world) {
			if listed {
				w.withoutCluster()
			}
			var nodes []sim.Node
			for range 300 {
				nodes = append(nodes, w.uniform())
			}
			disks := w.disks("old", 100)
			for i, disk := range disks {
				w.check(w.cloud.Attach(nodes[i].ID, disk.String(), 0))
			}
			w.attach(w.disk("warm"), nodes[299])
			w.cloud.ResetHistory()
			var orphans, healthy []*call
			for i, disk := range disks {
				w.check(w.cloud.DeleteNodeSlowly(nodes[i].ID, 0, 30*time.Second))
				orphans = append(orphans, w.detaching(disk, nodes[i]))
			}
			for i, disk := range w.disks("new", 20) {
				time.Sleep(time.Second)
				healthy = append(healthy, w.attaching(disk, nodes[100+i]))
			}
			w.atMost("seconds for a healthy node", int(w.succeeds(healthy...).took.Seconds()), 4)
			w.succeeds(orphans...)
			w.atMost("listings of VMs", w.cloud.Counts().Of(sim.ListInstances, sim.ListVMs, sim.ListScaleSets), 35)
			w.atMost("throttled calls", w.cloud.Counts().Throttled, 0)
		})
	}
}

func sharedDisk(w *world, shares int) azure.Volume {
	return w.diskOf(sim.DiskSpec{Name: "shared", SKU: "Premium_LRS", MaxShares: shares})
}

func (w *world) sharing(disk azure.Volume, node sim.Node) *call {
	return w.attachingAs(AttachRequest{Volume: disk, Node: node.ComputerName, Shared: true}, node)
}

func TestSharedDiskHasAsManyHoldersAsShares(t *testing.T) {
	run(t, func(w *world) {
		a, b, c, disk := w.uniform(), w.uniform(), w.uniform(), sharedDisk(w, 2)
		w.succeeds(w.sharing(disk, a), w.sharing(disk, b))
		w.fails(w.sharing(disk, c), fault.Precondition, a.ComputerName, b.ComputerName)
		w.detach(disk, a)
		w.has(b, disk)
		w.fails(w.attaching(disk, c), fault.Precondition, b.ComputerName)
	})
}

func TestDetachEverywhereSparesForeignVMs(t *testing.T) {
	run(t, func(w *world) {
		a, b, foreign, disk := w.uniform(), w.node(sim.NodeSpec{Name: "plain"}), w.vm(sim.NodeSpec{Name: "foreign"}), sharedDisk(w, 3)
		w.check(w.cloud.Attach(foreign.ID, disk.String(), 0))
		w.check(w.cloud.Attach(a.ID, disk.String(), 0))
		w.inject(disk, sim.DiskViewLag{By: time.Hour})
		w.succeeds(w.sharing(disk, b))
		w.check(w.attacher.DetachEverywhere(w.t.Context(), disk))
		w.has(a)
		w.has(b)
		w.has(foreign, disk)
	})
}

func TestMoveDoesNotWaitForTheDisksView(t *testing.T) {
	for _, restart := range []bool{false, true} {
		run(t, func(w *world) {
			from, to, disk := w.uniform(), w.uniform(), w.disk("data")
			w.attach(disk, from)
			w.inject(disk, sim.DiskViewLag{By: 10 * time.Minute})
			w.detach(disk, from)
			if restart {
				w.restart()
			}
			w.atMost("seconds", int(w.succeeds(w.attaching(disk, to)).took.Seconds()), 4)
			w.fails(w.attaching(disk, from), fault.Precondition, to.Name)
		})
	}
}

func TestHeldDiskIsTakenOnlyFromOurNodeThatIsOff(t *testing.T) {
	idle := cluster.Usage{NodeReady: true}
	for name, scene := range map[string]struct {
		usage                  cluster.Usage
		foreignVM, foreignDisk bool
		noCluster, taken       bool
		power                  sim.Power
	}{
		"the VM is off":          {power: sim.Deallocated, taken: true},
		"attached by hand":       {usage: idle},
		"the VM is hibernated":   {power: sim.Hibernated},
		"has an attachment":      {usage: cluster.Usage{Wanted: true}, power: sim.Deallocated},
		"staged, with no record": {usage: cluster.Usage{NodeReady: true, InUse: true}},
		"node is silent":         {},
		"VM is no node":          {power: sim.Deallocated, foreignVM: true},
		"disk is not ours":       {power: sim.Deallocated, foreignDisk: true},
		"no cluster":             {power: sim.Deallocated, noCluster: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				holder, wanted, spec := w.node(sim.NodeSpec{Name: "holder"}), w.uniform(), sim.DiskSpec{Name: "data"}
				w.cluster.edit(func() { w.cluster.usage = scene.usage })
				if scene.foreignVM {
					w.cluster.remove("holder")
				}
				if scene.foreignDisk {
					spec.Tags = map[string]string{}
				}
				if scene.noCluster {
					w.withoutCluster()
				}
				disk := w.diskOf(spec)
				w.check(w.cloud.Attach(holder.ID, disk.String(), 0))
				if scene.power != "" {
					w.check(w.cloud.SetPower(holder.ID, scene.power))
				}
				if scene.taken {
					w.attach(disk, wanted)
					w.warned(holder, "AbandonedDiskDetached")
					w.wantMetric("azdisk_repaired_attachments_total", 1)
					return
				}
				for range 2 {
					w.fails(w.attaching(disk, wanted), fault.Precondition, "holder")
					time.Sleep(5 * time.Minute)
				}
				w.atMost("writes", w.cloud.Counts().Of(sim.VMWrites...), 0)
			})
		})
	}
}

func TestVetoedDetachWritesNothingAndSparesItsBatch(t *testing.T) {
	run(t, func(w *world) {
		w.reconfigure(func(_ *MembershipConfig, c *Config) {
			c.BeforeDetach = func(context.Context, string, azure.ID) error { return fault.Precondition.Errorf("the VM is starting") }
		})
		node, old, fresh := w.uniform(), w.disk("old"), w.disk("new")
		w.attach(old, node)
		vetoed := w.detaching(old, node)
		w.attach(fresh, node)
		w.fails(vetoed, fault.Precondition, "starting")
		w.has(node, old, fresh)
	})
}

func TestDiskAttachedWhileADetachAwaitsPermissionSurvivesWithoutETags(t *testing.T) {
	runWith(t, sim.Options{AzureStack: true}, func(w *world) {
		node := w.node(sim.NodeSpec{Name: "vm"})
		leaving, theirs := w.diskOf(sim.DiskSpec{Name: "leaving", SKU: "Standard_LRS"}), w.diskOf(sim.DiskSpec{Name: "theirs", SKU: "Standard_LRS"})
		w.attach(leaving, node)
		intrude := sync.OnceValue(func() error { return w.cloud.Attach(node.ID, theirs.String(), 5) })
		w.reconfigure(func(_ *MembershipConfig, c *Config) {
			c.BeforeDetach = func(context.Context, string, azure.ID) error { return intrude() }
		})
		w.detach(leaving, node)
		w.has(node, theirs)
	})
}

func TestDiskThatMayNotBeReadIsDetachedOnTheVMsWord(t *testing.T) {
	run(t, func(w *world) {
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.GetDisk}, Effect: sim.Refuse{Status: 403}})
		if took := w.succeeds(w.detaching(w.volume(sim.DiskID("in-a-deleted-group")), w.uniform())).took; took < disagreementWait {
			w.t.Errorf("one witness was believed after %v", took)
		}
	})
}

func TestDetachEverywhereCoversANodeThatLeftTheCluster(t *testing.T) {
	run(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		w.attach(disk, node)
		w.cluster.remove(node.ComputerName)
		time.Sleep(recordLife + time.Minute)
		w.check(w.attacher.DetachEverywhere(w.t.Context(), disk))
		w.has(node)
	})
}

func TestDiskThatCannotBeReadIsDetachedOnceTheVMLacksIt(t *testing.T) {
	for _, gone := range []bool{false, true} {
		run(t, func(w *world) {
			node := w.uniform()
			disk := w.volume("/subscriptions/99999999-9999-4999-8999-999999999999/resourceGroups/g/providers/Microsoft.Compute/disks/typo")
			w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.GetDisk}, Effect: sim.Refuse{Status: 404, Code: "SubscriptionNotFound"}})
			if w.attaching(disk, node).wait().err == nil {
				w.t.Fatal("a disk of no subscription was attached")
			}
			if gone {
				w.check(w.cloud.DeleteNode(node.ID))
				w.detach(disk, node)
				w.cluster.remove(node.ComputerName)
				w.restart()
			}
			w.detach(disk, node)
		})
	}
}

func TestStuckDetachIsForcedOnlyOnEvidence(t *testing.T) {
	inUse := cluster.Usage{NodeReady: true, InUse: true}
	for name, scene := range map[string]struct {
		usage     cluster.Usage
		noCluster bool
		settle    func(*world, sim.Node)
	}{
		"the node lets go":   {usage: inUse, settle: func(w *world, _ sim.Node) { w.cluster.edit(func() { w.cluster.usage.InUse = false }) }},
		"the node is fenced": {settle: func(w *world, _ sim.Node) { w.cluster.edit(func() { w.cluster.usage.OutOfService = true }) }},
		"the VM is stopped":  {noCluster: true, settle: func(w *world, node sim.Node) { w.check(w.cloud.SetPower(node.ID, sim.Deallocated)) }},
	} {
		for _, effect := range []sim.Effect{sim.HangDetach{}, sim.FailDetach{}} {
			t.Run(name, func(t *testing.T) {
				run(t, func(w *world) {
					if scene.noCluster {
						w.withoutCluster()
					}
					node, disk := w.uniform(), w.disk("data")
					w.cluster.edit(func() { w.cluster.usage = scene.usage })
					w.attach(disk, node)
					w.inject(disk, effect)
					for range 3 {
						if err := w.detaching(disk, node).wait().err; reason.Of(err) != reason.DetachStuck || !strings.Contains(err.Error(), "out of service") {
							w.t.Fatalf("got %s after %d forced detaches", reason.Text(err), w.forces())
						}
					}
					w.atMost("forced detaches", w.forces(), 0)
					w.warned(node, reason.DetachStuck)
					w.atMost("throttled calls", w.cloud.Counts().Throttled, 0)
					scene.settle(w, node)
					if took := w.succeeds(w.detaching(disk, node)).took; took > 2*time.Minute {
						w.t.Errorf("took %v once there was evidence", took)
					}
				})
			})
		}
	}
}

func TestNoDetachIsForcedForACallerWhoHasLeft(t *testing.T) {
	run(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		w.attach(disk, node)
		w.inject(disk, sim.HangDetach{})
		try := func() error {
			ctx, cancel := context.WithTimeout(w.t.Context(), 15*time.Second)
			defer cancel()
			return w.attacher.Detach(ctx, disk, node.ComputerName)
		}
		_ = try()
		time.Sleep(10 * time.Minute)
		w.atMost("forced detaches", w.forces(), 0)
		w.check(try())
	})
}

func TestAPodThatReturnsDuringAStuckDetachDoesNotBlockItsForce(t *testing.T) {
	for _, effect := range []sim.Effect{sim.HangDetach{}, sim.FailDetach{}} {
		run(t, func(w *world) {
			node, disk := w.uniform(), w.disk("data")
			w.attach(disk, node)
			w.inject(disk, effect)
			leaving := w.detaching(disk, node)
			time.Sleep(time.Minute)
			w.cluster.edit(func() { w.cluster.usage.InUse = true })
			w.succeeds(leaving)
		})
	}
}

func TestADetachFindsTheVMThatHasTakenItsNodesName(t *testing.T) {
	for name, next := range map[string]string{"with the same ID": "first", "with another": "second"} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.withoutCluster()
				old, disk := w.vm(sim.NodeSpec{Name: "first", ComputerName: "node"}), w.disk("data")
				w.check(w.attaching(w.disk("other"), old).wait().err)
				w.check(w.cloud.DeleteNode(old.ID))
				time.Sleep(time.Minute)

				// Another replica attaches it to the successor, which the disk does not show yet.
				successor := w.vm(sim.NodeSpec{Name: next, ComputerName: "node"})
				w.cloud.Inject(sim.Fault{Effect: sim.DiskViewLag{By: 3 * time.Minute}})
				w.check(w.cloud.StartWrite(successor.ID, []string{disk.String()}, nil))
				time.Sleep(10 * time.Second)
				w.check(w.attacher.Detach(w.t.Context(), disk, "node"))
				if left := w.truth(successor).Guest; len(left) > 0 {
					w.t.Errorf("the guest still has %v", left)
				}
			})
		})
	}
}
