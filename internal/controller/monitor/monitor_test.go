package monitor_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/controller/monitor"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

var uniform = sim.NodeSpec{Kind: sim.Uniform, Pool: "pool"}

func onEachKindOfNode(t *testing.T, test func(w *world, node sim.Node, disk string)) {
	for _, spec := range []sim.NodeSpec{{Kind: sim.Standalone}, uniform, {Kind: sim.Flexible, Pool: "flexible"}} {
		t.Run(string(spec.Kind), func(t *testing.T) {
			inWorld(t, true, func(w *world) {
				w.cloud.Inject(sim.Fault{Effect: sim.VaryCase{}})
				node := w.node(spec)
				disk := w.volume(sim.DiskSpec{Name: "a"}, node)
				w.volume(sim.DiskSpec{Name: "bystander"}, w.node(spec))
				w.settle()
				w.got(disk, "a")
				test(w, node, disk)
			})
		})
	}
}

func TestADiskDetachedBehindOurBackIsReportedUntilItIsBack(t *testing.T) {
	onEachKindOfNode(t, func(w *world, node sim.Node, disk string) {
		w.ok(w.cloud.Detach(node.ID, disk))
		w.got(disk, "a:DiskDetached/INACCESSIBLE")
		w.reports("[a:DiskDetached]", "[a:DiskDetached]")
		w.same("list", w.listed(), "[a:DiskDetached/INACCESSIBLE]")

		w.ok(w.cloud.Attach(node.ID, disk, 3))
		w.reports("[]", "[a:DiskDetached]")
		w.ok(w.cloud.Detach(node.ID, disk))
		w.ok(w.cloud.Attach(node.ID, disk, 0))
		w.reports("[a:VolumeRecovered]", "[]")
		w.got(disk, "a")
	})
}

func TestTheDisksOfADeletedVMAreDetached(t *testing.T) {
	onEachKindOfNode(t, func(w *world, node sim.Node, disk string) {
		w.ok(w.cloud.DeleteNode(node.ID))
		w.reports("[a:DiskDetached]", "[a:DiskDetached]")
		w.got(disk, "a:DiskDetached/INACCESSIBLE")
	})
}

func TestAMissingDiskIsReportedAndRemindedOf(t *testing.T) {
	onEachKindOfNode(t, func(w *world, _ sim.Node, disk string) {
		w.ok(w.cloud.RemoveDisk(disk))
		w.reports("[a:DiskMissing]", "[a:DiskMissing]")
		w.same("list", w.listed(), "[a:DiskMissing/DATA_LOSS]")
		_, err := w.get(disk)
		w.same("kind", fault.KindOf(err), "not found")
		time.Sleep(5 * time.Minute)
		w.reports("[a:DiskMissing]", "[a:DiskMissing]")
	})
}

func TestAFailedVMIsReportedUntilItIsRepaired(t *testing.T) {
	onEachKindOfNode(t, func(w *world, node sim.Node, disk string) {
		w.failVM(node)
		w.reports("[a:VMFailed]", "[a:VMFailed]")
		w.got(disk, "a:VMFailed/DEGRADED")
		w.same("list", w.listed(), "[a:VMFailed/DEGRADED]")
		w.ok(w.cloud.StartWrite(node.ID, nil, nil))
		w.reports("[a:VolumeRecovered]", "[]")
	})
}

func TestASharedDiskIsInaccessibleOnlyWhenNoNodeHasIt(t *testing.T) {
	inWorld(t, true, func(w *world) {
		first, second := w.node(uniform), w.node(uniform)
		disk := w.volume(sim.DiskSpec{Name: "a", SKU: "Premium_LRS", MaxShares: 2}, first, second)
		w.ok(w.cloud.Detach(first.ID, disk))
		w.got(disk, "a:DiskDetached/DEGRADED")
		w.ok(w.cloud.Detach(second.ID, disk))
		w.got(disk, "a:DiskDetached/INACCESSIBLE")
	})
}

func TestOrdinaryDetachesAndDeletesAreNoFinding(t *testing.T) {
	inWorld(t, true, func(w *world) {
		node := w.node(uniform)
		detached, again := w.volume(sim.DiskSpec{Name: "detached"}, node), w.volume(sim.DiskSpec{Name: "again"}, node)
		deleted := w.volume(sim.DiskSpec{Name: "deleted"})
		w.settle()
		// The records trail Azure. A check reads them, and then waits for Azure to confirm its suspicion.
		w.cloud.Inject(sim.Fault{Effect: sim.Delay{Reply: 10 * time.Second}})
		w.ok(w.cloud.Detach(node.ID, detached))
		w.ok(w.cloud.Detach(node.ID, again))
		w.ok(w.cloud.RemoveDisk(deleted))
		w.cloud.ResetHistory()
		for w.cloud.Counts().Of(sim.GetVM) < 2 {
			time.Sleep(time.Second)
		}
		w.edit("detached", func(v *cluster.PlacedVolume) { v.Placements = nil })
		w.edit("again", func(v *cluster.PlacedVolume) {
			v.Placements = []cluster.Placement{{Node: node.ComputerName, LUN: 1, Version: "newer"}}
		})
		w.edit("deleted", func(v *cluster.PlacedVolume) { v.Released = true })
		w.ok(w.cloud.Attach(node.ID, again, 1))
		w.reports("[]", "[]")
	})
}

func TestAListingThatMissesSomethingIsNotBelieved(t *testing.T) {
	inWorld(t, true, func(w *world) {
		for _, name := range []string{"a", "b", "c"} {
			w.volume(sim.DiskSpec{Name: name}, w.node(uniform))
		}
		w.settle()
		lists := w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListDisks, sim.ListInstances}, Effect: sim.Refuse{Status: 404, Code: "ResourceGroupNotFound"}})
		w.reports("[]", "[]")
		w.same("were the listings wrong?", lists.Hits() > 1, "true")
	})
}

func TestAnOutageNeitherMakesNorEndsAFinding(t *testing.T) {
	inWorld(t, true, func(w *world) {
		node := w.node(uniform)
		sound := w.volume(sim.DiskSpec{Name: "sound"}, node)
		w.settle()
		w.ok(w.cloud.Detach(node.ID, w.volume(sim.DiskSpec{Name: "a"}, node)))
		w.ok(w.cloud.RemoveDisk(w.volume(sim.DiskSpec{Name: "b"})))
		w.reports("[a:DiskDetached b:DiskMissing]", "[a:DiskDetached b:DiskMissing]")
		w.same("list", w.listed(), "[a:DiskDetached/INACCESSIBLE b:DiskMissing/DATA_LOSS]")

		w.cloud.Inject(sim.Fault{Effect: sim.Refuse{Status: 503}})
		time.Sleep(30 * time.Second) // Each read is retried first.
		w.reports("[]", "[a:DiskDetached b:DiskMissing]")
		w.same("unchecked", w.series(health.MetricUnchecked), "[3]")
		_, err := w.get(sound)
		w.same("get", fault.KindOf(err), "unavailable")
		_, err = w.Service.ControllerListVolumeHealth(w.Context(), &csi.ControllerListVolumeHealthRequest{})
		w.same("list", fault.KindOf(err), "unavailable")
	})
}

func TestADiskThatMayNotBeReadHidesNothingElse(t *testing.T) {
	inWorld(t, true, func(w *world) {
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListDisks, sim.GetDisk}, Effect: sim.Refuse{Status: 403}})
		node := w.node(uniform)
		w.ok(w.cloud.Detach(node.ID, w.volume(sim.DiskSpec{Name: "a"}, node)))
		w.same("list", w.listed(), "[a:DiskDetached/INACCESSIBLE]")
		w.same("unchecked", w.series(health.MetricUnchecked), "[1]")
	})
}

func TestChecksStartLateAndThenOnlyList(t *testing.T) {
	inWorld(t, true, func(w *world) {
		const nodes, perNode, pagesPerCheck = 60, 2, 1 + 2
		for n := range nodes {
			node := w.node(uniform)
			for d := range perNode {
				w.volume(sim.DiskSpec{Name: fmt.Sprint("d", n, "-", d)}, node)
			}
		}
		time.Sleep(2*monitor.DefaultInterval - time.Second)
		w.same("requests of a young controller", w.cloud.Counts().Total(), "0")
		w.settle()
		w.cloud.ResetHistory()
		time.Sleep(5 * monitor.DefaultInterval)
		counts := w.cloud.Counts()
		if lists := counts.Of(sim.ListDisks, sim.ListInstances); lists == 0 || lists > 5*pagesPerCheck || lists != counts.Total() || counts.Throttled > 0 {
			w.Errorf("five checks cost %+v", counts)
		}
	})
}

func TestLongListingsOfDisksAreSpacedToFitTheirBudget(t *testing.T) {
	options := sim.Options{Timing: sim.TypicalTiming(), PageSize: 1}
	inWorldWith(t, options, true, func(w *world) {
		node := w.node(uniform)
		attached, unattached := w.volume(sim.DiskSpec{Name: "a"}, node), w.volume(sim.DiskSpec{Name: "b"})
		for i := range 98 {
			w.volume(sim.DiskSpec{Name: fmt.Sprint("d", i)})
		}
		w.settle()
		w.ok(w.cloud.Detach(node.ID, attached))
		w.ok(w.cloud.RemoveDisk(unattached))
		w.reports("[a:DiskDetached]", "[a:DiskDetached]")
		time.Sleep(35 * time.Minute)
		w.same("series", w.series(health.MetricUnhealthy), "[a:DiskDetached b:DiskMissing]")
		w.same("did a finding flap?", slices.Contains(w.told(), "b:VolumeRecovered"), "false")
		if counts := w.cloud.Counts(); counts.Throttled > 0 || counts.Of(sim.ListDisks) > 1900/10*38/30 {
			w.Errorf("38 minutes cost %+v", counts)
		}
	})
}

func TestAMassLossIsConfirmedAtAPaceAndThenLeftAlone(t *testing.T) {
	inWorld(t, true, func(w *world) {
		for i := range 120 {
			w.ok(w.cloud.RemoveDisk(w.volume(sim.DiskSpec{Name: fmt.Sprint("d", i)})))
		}
		time.Sleep(2*monitor.DefaultInterval + 25*time.Second)
		w.same("are some reported, and not all?", len(w.series(health.MetricUnhealthy))/20, "1")
		time.Sleep(4 * time.Minute)
		w.same("in the end", len(w.series(health.MetricUnhealthy)), "120")
		w.cloud.ResetHistory()
		time.Sleep(10 * time.Minute)
		w.same("single reads after that", w.cloud.Counts().Of(sim.GetDisk), "0")
	})
}

func TestAttachedDisksHaveTheirLimitsNotedWhenTheyChange(t *testing.T) {
	inWorld(t, true, func(w *world) {
		id := w.volume(sim.DiskSpec{Name: "a", SKU: "Premium_LRS", SizeGiB: 128}, w.node(uniform))
		w.volume(sim.DiskSpec{Name: "unattached"})
		noted := func(want string) {
			w.Helper()
			w.settle()
			w.edit("a", func(v *cluster.PlacedVolume) { w.same("limits and notes", fmt.Sprint(v.Limits, w.notes), want) })
		}
		noted("{500 100} 1")
		w.ok(w.cloud.ResizeDisk(id, 1024))
		noted("{5000 200} 2")
	})
}

func TestWithoutAnOrchestratorAFailedVMIsStillReported(t *testing.T) {
	inWorld(t, false, func(w *world) {
		node := w.node(uniform)
		disk := w.volume(sim.DiskSpec{Name: "a"}, node)
		w.volume(sim.DiskSpec{Name: "b"}, w.node(uniform))
		w.got(disk, "a")
		w.failVM(node)
		time.Sleep(time.Minute)
		w.got(strings.ToUpper(disk), "A:VMFailed/DEGRADED")
		w.same("list", w.listed(), "[a:VMFailed/DEGRADED]")
	})
}
