package vmset

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

func everyKind(w *world) []sim.Node {
	return []sim.Node{
		w.node(sim.NodeSpec{Kind: sim.Uniform, Pool: "uniform", ComputerName: "alpha"}),
		w.node(sim.NodeSpec{Kind: sim.Flexible, Pool: "flexible", ComputerName: "bravo"}),
		w.node(sim.NodeSpec{Kind: sim.AvailabilitySet, Pool: "avset", Name: "vm-1", ComputerName: "charlie", Group: "other"}),
		w.node(sim.NodeSpec{Kind: sim.Standalone, Name: "vm-2", ComputerName: "delta"}),
	}
}

func TestDiskMovesThroughEveryKindOfVM(t *testing.T) {
	move := func(w *world) {
		disk := w.disk("data")
		for _, node := range everyKind(w) {
			lun := w.attach(disk, node)
			before := w.writes()
			if again := w.attach(disk, node); again != lun || w.writes() != before {
				w.t.Errorf("a repeat gave LUN %d after %d, with %d more writes", again, lun, w.writes()-before)
			}
			w.detach(disk, node)
			w.detach(disk, node)
			w.has(node)
		}
		w.atMost("writes", w.writes(), 8)
	}
	eachRoute(t, move)
	t.Run("Azure Stack", func(t *testing.T) {
		runWith(t, sim.Options{AzureStack: true}, func(w *world) {
			disk := w.diskOf(sim.DiskSpec{Name: "data", SKU: "Standard_LRS"})
			for _, node := range []sim.Node{w.uniform(), w.node(sim.NodeSpec{Name: "plain"})} {
				w.attach(disk, node)
				w.detach(disk, node)
				w.has(node)
			}
		})
	})
	for _, info := range sim.ListSwitches() {
		t.Run(info.Name, func(t *testing.T) {
			var options sim.Options
			if err := options.Switches.Set(info.Name, true); err != nil {
				t.Fatal(err)
			}
			runWith(t, options, move)
		})
	}
}

func TestBurstAndSwapEachTakeOneWrite(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, old, fresh := w.uniform(), w.disks("old", 8), w.disks("new", 8)
		w.succeeds(all(w.attaching, old, node)...)
		w.succeeds(slices.Concat(all(w.detaching, old, node), all(w.attaching, fresh, node))...)
		w.has(node, fresh...)
		w.atMost("writes", w.writes(), 2)
	})
}

func TestActionThatIsNotEnabledIsTriedByOnlyAFewWrites(t *testing.T) {
	run(t, func(w *world) {
		refusal := w.cloud.Inject(sim.ActionNotEnabled())
		var calls []*call
		for _, disk := range w.disks("data", 5*mostProbes) {
			calls = append(calls, w.attaching(disk, w.uniform()))
		}
		w.succeeds(calls...)
		w.atMost("refused actions", refusal.Hits(), mostProbes)
		before := refusal.Hits()
		w.attach(w.disk("next"), w.uniform())
		w.atMost("further refused actions", refusal.Hits()-before, 0)

		refusal.Remove()
		time.Sleep(refusalMemory)
		w.cloud.ResetHistory()
		w.attach(w.disk("later"), w.uniform())
		w.atMost("updates after the action became available", w.cloud.Counts().Of(sim.UpdateVM), 0)
	})
}

func TestFullNodeTakesWhatFitsAndRefusesTheRest(t *testing.T) {
	test := func(w *world) {
		node := w.node(sim.NodeSpec{Name: "small", Size: "Standard_D4s_v3"})
		w.succeeds(all(w.attaching, w.disks("old", 6), node)...)
		refused := 0
		for _, c := range all(w.attaching, w.disks("new", 5), node) {
			if c.wait().err != nil {
				w.fails(c, fault.Exhausted, "all 8")
				refused++
			}
		}
		if refused != 3 || len(w.truth(node).Guest) != 8 {
			w.t.Errorf("%d were refused, and the guest has %v", refused, w.truth(node).Guest)
		}
	}
	eachRoute(t, test)
	t.Run("sizes cannot be listed", func(t *testing.T) {
		run(t, func(w *world) {
			w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListSKUs}, Effect: sim.Refuse{Status: 403}})
			test(w)
		})
	})
}

func TestDetachesMakeRoomOnAFullNode(t *testing.T) {
	eachRoute(t, func(w *world) {
		node := w.node(sim.NodeSpec{Name: "small", Size: "Standard_D4s_v3"})
		old, fresh := w.disks("old", 8), w.disks("new", 3)
		w.succeeds(all(w.attaching, old, node)...)
		w.succeeds(slices.Concat(all(w.attaching, fresh, node), all(w.detaching, old[:3], node))...)
		w.has(node, slices.Concat(old[3:], fresh)...)
		w.atMost("writes", w.writes(), 3)
	})
}

func TestLUNsThatAttachmentsClaimAreKeptForTheirDisks(t *testing.T) {
	run(t, func(w *world) {
		node, a, b := w.uniform(), w.disk("a"), w.disk("b")
		w.cluster.edit(func() {
			w.cluster.claims[node.ComputerName] = []cluster.Claim{{LUN: 0}, {LUN: 1, VolumeID: "/elsewhere"}, {LUN: 5, VolumeID: strings.ToUpper(a.String())}}
		})
		if lun := w.attach(b, node); lun != 2 {
			w.t.Errorf("b got LUN %d, want the lowest unclaimed one, 2", lun)
		}
		if lun := w.attach(a, node); lun != 5 {
			w.t.Errorf("a got LUN %d, want its own 5", lun)
		}
	})
}

func TestLUNFreedBehindOurBackRests(t *testing.T) {
	run(t, func(w *world) {
		node, a := w.uniform(), w.disk("a")
		first := w.attach(a, node)
		w.check(w.cloud.Detach(node.ID, a.String()))
		if lun := w.attach(w.disk("b"), node); lun == first {
			w.t.Errorf("LUN %d was reused at once", lun)
		}
		time.Sleep(lunRest)
		if lun := w.attach(w.disk("c"), node); lun != first {
			w.t.Errorf("got LUN %d after the rest, want %d", lun, first)
		}
	})
}

func TestAttachGoesOnWhileTheClusterAPIIsDown(t *testing.T) {
	run(t, func(w *world) {
		node := w.uniform()
		w.cluster.edit(func() { w.cluster.down = true })
		w.attach(w.disk("data"), node)
		w.wantMetric("azdisk_unchecked_lun_choices_total", 1)
	})
}

func TestForeignChangesSurvive(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, a, b, gone, foreign := w.uniform(), w.disk("a"), w.disk("b"), w.disk("gone"), w.disk("foreign")
		w.succeeds(w.attaching(a, node), w.attaching(gone, node))
		// The read that the next write is planned on is overtaken by all of these.
		w.cloud.Inject(sim.Fault{Kinds: sim.VMReads, Count: 1, Effect: sim.Delay{Reply: 2 * time.Second}})
		pending := w.attaching(b, node)
		time.Sleep(time.Second)
		w.check(w.cloud.Attach(node.ID, foreign.String(), 2))
		w.check(w.cloud.Detach(node.ID, gone.String()))
		w.check(w.cloud.ResizeDisk(a.String(), 50))
		w.check(w.cloud.ReplaceNIC(node.ID, "second", "10.9.9.9"))
		nic := w.truth(node).NIC
		w.succeeds(pending)
		w.has(node, a, b, foreign)
		if disk, _ := w.cloud.Disk(a.String()); disk.SizeGiB != 50 || w.truth(node).NIC != nic {
			w.t.Errorf("the disk has %d GiB, and the VM interface %s", disk.SizeGiB, w.truth(node).NIC)
		}
	})
}

func TestVMDeletedBeforeTheWriteIsNotCreatedAgain(t *testing.T) {
	eachRoute(t, func(w *world) {
		for _, node := range everyKind(w) {
			w.cloud.Inject(sim.Fault{Kinds: sim.VMReads, Count: 1, Effect: sim.Delay{Reply: 2 * time.Second}})
			pending := w.attaching(w.disk("for-"+node.ComputerName), node)
			time.Sleep(time.Second)
			w.check(w.cloud.DeleteNode(node.ID))
			w.fails(pending, fault.NotFound, "no longer exists")
		}
		w.atMost("VMs", len(w.cloud.Nodes()), 0)
	})
}

func TestIDsAreComparedWithoutCase(t *testing.T) {
	eachRoute(t, func(w *world) {
		w.cloud.Inject(sim.Fault{Effect: sim.VaryCase{}})
		node, disk := w.uniform(), w.disk("data")
		namesake := w.diskOf(sim.DiskSpec{Name: "data", Group: "other"})
		shouted := w.volume(strings.ToUpper(disk.String()))
		first, second, third := w.attaching(disk, node), w.attaching(shouted, node), w.attaching(namesake, node)
		w.succeeds(first, second, third)
		if first.lun != second.lun {
			w.t.Errorf("two spellings got LUNs %d and %d", first.lun, second.lun)
		}
		w.detach(shouted, node)
		w.has(node, namesake)
	})
}

func TestVHDsAttachDetachAndKeepTheirLUNs(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, managed := w.node(sim.NodeSpec{Name: "old"}), w.disk("managed")
		theirs, ours := w.volume("https://account.example/vhds/theirs.vhd"), w.volume("https://account.example/vhds/ours.vhd")
		w.check(w.cloud.Attach(node.ID, theirs.VHD, 0))
		w.attach(managed, node)
		w.attach(ours, node)
		w.attach(ours, node)
		w.has(node, theirs, ours, managed)
		w.check(w.attacher.DetachEverywhere(w.t.Context(), ours))
		w.detach(ours, node)
		w.detach(managed, node)
		if lun, _ := w.truth(node).LUN(theirs.VHD); lun != 0 {
			w.t.Errorf("the other VHD moved to LUN %d", lun)
		}
		w.has(node, theirs)
	})
}

func TestCachingFollowsTheDiskAsItIsNow(t *testing.T) {
	run(t, func(w *world) {
		node := w.node(sim.NodeSpec{Name: "vm", Zone: "1", UltraSSD: true})
		for want, specs := range map[string][]sim.DiskSpec{
			"ReadWrite": {{Name: "plain"}},
			"ReadOnly":  {{Name: "tagged", Tags: map[string]string{tags.CachingMode: "ReadOnly"}}},
			"None": {
				{Name: "big", SizeGiB: 4096, Tags: map[string]string{tags.CachingMode: "ReadOnly"}}, {Name: "v2", SKU: "PremiumV2_LRS"},
				{Name: "ultra", SKU: "UltraSSD_LRS"}, {Name: "shared", SKU: "Premium_LRS", MaxShares: 2},
			},
		} {
			for _, spec := range specs {
				spec.Zone = "1"
				lun := w.succeeds(w.attachingAs(AttachRequest{Volume: w.diskOf(spec), Node: "vm", Caching: azure.CachingReadWrite}, node)).lun
				model := w.truth(node).Model
				if got := model[slices.IndexFunc(model, func(d sim.DataDisk) bool { return d.LUN == lun })].Caching; got != want {
					w.t.Errorf("%s has caching %s, want %s", spec.Name, got, want)
				}
			}
		}
	})
}

func TestCallerMayLeaveAndItsRetryJoins(t *testing.T) {
	run(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		w.onNextWrite(sim.Slow{Takes: time.Minute})
		ctx, cancel := context.WithTimeout(w.t.Context(), 10*time.Second)
		defer cancel()
		_, err := w.attacher.Attach(ctx, AttachRequest{Volume: disk, Node: node.ComputerName})
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "waiting for Azure to finish") {
			w.t.Fatalf("got %v", err)
		}
		w.fails(w.detaching(disk, node), fault.Busy, "attach to node")
		w.attach(disk, node)
		w.atMost("writes", w.writes(), 1)
	})
}

func TestRestartWaitsForTheRunningWrite(t *testing.T) {
	for name, next := range map[string]func(*world, azure.Volume, sim.Node){
		"attach again": func(w *world, disk azure.Volume, node sim.Node) { w.attach(disk, node); w.has(node, disk) },
		"detach":       func(w *world, disk azure.Volume, node sim.Node) { w.detach(disk, node); w.has(node) },
		"another disk": func(w *world, disk azure.Volume, node sim.Node) {
			other := w.disk("other")
			w.attach(other, node)
			w.has(node, disk, other)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachRoute(t, func(w *world) {
				node, disk := w.uniform(), w.disk("data")
				w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Disk: "data", Count: 1, Effect: sim.Slow{Takes: 3 * time.Minute}})
				interrupted := w.attaching(disk, node)
				time.Sleep(5 * time.Second)
				w.restart()
				w.fails(interrupted, fault.Unavailable, "unknown")
				next(w, disk, node)
				w.atMost("overlapping writes", w.overlaps(), 0)
				w.atMost("throttled calls", w.cloud.Counts().Throttled, 0)
			})
		})
	}
}

func TestLookupsTellAttachedFromAbsentFromUnknown(t *testing.T) {
	run(t, func(w *world) {
		node, on, off, coming := w.uniform(), w.disk("on"), w.disk("off"), w.disk("coming")
		lun := w.attach(on, node)
		luns, err := w.attacher.Attached(w.t.Context(), node.ComputerName, []azure.Volume{on, off})
		if got, ok := luns[on]; err != nil || len(luns) != 1 || !ok || got != lun {
			w.t.Errorf("got %v, %v", luns, err)
		}

		pending := w.attaching(coming, node)
		time.Sleep(time.Second)
		_, err = w.attacher.Attached(w.t.Context(), node.ComputerName, []azure.Volume{coming})
		w.wantError(err, fault.Unavailable, "could not tell")
		w.succeeds(pending)

		outage := w.cloud.Inject(sim.Fault{Effect: sim.Refuse{Status: 503}})
		_, err = w.attacher.Attached(w.t.Context(), node.ComputerName, []azure.Volume{on})
		w.wantError(err, fault.Unavailable)
		outage.Remove()

		w.check(w.cloud.DeleteNode(node.ID))
		if found, err := w.attacher.Attached(w.t.Context(), node.ComputerName, []azure.Volume{on}); len(found) > 0 || err != nil {
			w.t.Errorf("a deleted VM gave %v, %v", found, err)
		}
	})
}

func TestIdleQueuesAreForgotten(t *testing.T) {
	run(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		w.attach(disk, node)
		time.Sleep(idleQueueLife + time.Minute)
		w.attacher.mu.Lock()
		w.atMost("queues", len(w.attacher.queues), 0)
		w.attacher.mu.Unlock()
		w.detach(disk, node)
	})
}

func TestAttachWaitsForAResizeThatNobodyFollows(t *testing.T) {
	run(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PatchDisk}, Effect: sim.Slow{Takes: time.Minute}})
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
		defer cancel()
		if _, err := w.attacher.client.UpdateDisk(ctx, disk.Disk, azure.DiskPatch{SizeGiB: 20}); !azure.InDoubt(err) {
			w.t.Fatalf("the resize gave %v", err)
		}
		w.attach(disk, node)
		if resize, attach := w.cloud.Calls(sim.PatchDisk)[0], w.cloud.Calls(sim.VMWrites...)[0]; attach.Time.Sub(resize.Time) < time.Minute {
			w.t.Errorf("the attach was sent %v into the resize", attach.Time.Sub(resize.Time))
		}
	})
}
