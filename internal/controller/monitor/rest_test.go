package monitor_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

// crowd adds other people's disks, and then so many attached volumes.
func (w *world) crowd(foreign, nodes, perNode int) (lastNode sim.Node, lastDisk string) {
	for i := range foreign {
		_, err := w.cloud.AddDisk(sim.DiskSpec{Name: fmt.Sprint("foreign", i)})
		w.ok(err)
	}
	for n := range nodes {
		lastNode = w.node(sim.NodeSpec{Kind: sim.Uniform, Pool: fmt.Sprint("pool", n%3)})
		for d := range perNode {
			lastDisk = w.volume(sim.DiskSpec{Name: fmt.Sprint("d", n, "-", d)}, lastNode)
		}
	}
	return lastNode, lastDisk
}

var pagesOf50 = sim.Options{Timing: sim.TypicalTiming(), PageSize: 50}

func TestAThousandVolumesAtRestCostATenthOfAnyBudget(t *testing.T) {
	inWorldWith(t, pagesOf50, true, func(w *world) {
		node, disk := w.crowd(2000, 250, 4)
		w.settle()
		w.cloud.ResetHistory()
		for range 30 {
			_, err := w.Service.ListVolumes(w.Context(), &csi.ListVolumesRequest{})
			w.ok(err)
			time.Sleep(time.Minute)
		}
		if counts := w.cloud.Counts(); counts.Total() > 600/2 || counts.Of(sim.ListDisks) > 1900/10 || counts.Of(sim.ListInstances) > 900/10 {
			w.Errorf("half an hour cost %+v", counts)
		}
		w.ok(w.cloud.Detach(node.ID, disk))
		w.ok(w.cloud.RemoveDisk(disk))
		time.Sleep(5 * time.Minute)
		w.same("is the detach seen in five minutes?", slices.Contains(w.series(health.MetricUnhealthy), "d249-3:DiskDetached"), "true")
		time.Sleep(6 * time.Minute)
		w.same("after eleven", w.series(health.MetricUnhealthy), "[d249-3:DiskDetached d249-3:DiskMissing]")
	})
}

func TestASmallClusterInACrowdedGroupNoticesAFaultWithinAMinute(t *testing.T) {
	for offset := time.Duration(0); offset < time.Minute; offset += 20 * time.Second {
		inWorldWith(t, pagesOf50, true, func(w *world) {
			node, disk := w.crowd(2000, 10, 2)
			w.settle()
			w.cloud.ResetHistory()
			time.Sleep(10*time.Minute + offset)
			if counts := w.cloud.Counts(); counts.Total() > 13*(20+5) || counts.Of(sim.ListDisks) > 0 || counts.Of(sim.ListInstances) > 900/30+2 {
				w.Errorf("ten minutes cost %+v", counts)
			}
			w.ok(w.cloud.Detach(node.ID, disk))
			w.ok(w.cloud.RemoveDisk(disk))
			w.reports("[d9-1:DiskDetached d9-1:DiskMissing]", "[d9-1:DiskDetached d9-1:DiskMissing]")
		})
	}
}

func TestASmallClusterInASmallGroupOnlyLists(t *testing.T) {
	inWorldWith(t, pagesOf50, true, func(w *world) {
		w.crowd(200, 3, 6)
		w.settle()
		w.cloud.ResetHistory()
		time.Sleep(time.Hour)
		if counts := w.cloud.Counts(); counts.Total() > 600 || counts.Of(sim.GetDisk) > 0 {
			w.Errorf("an hour cost %+v", counts)
		}
	})
}

func TestRequestsThatHangDoNotHideOtherFaults(t *testing.T) {
	inWorldWith(t, pagesOf50, true, func(w *world) {
		for _, name := range []string{"a", "b"} {
			sick := w.node(sim.NodeSpec{Kind: sim.Uniform, Pool: name})
			w.volume(sim.DiskSpec{Name: name}, sick)
			w.cloud.Inject(sim.Fault{Resource: sick.ID, Effect: sim.Delay{Request: time.Hour}})
		}
		node, disk := w.crowd(0, 3, 1)
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListDisks}, Effect: sim.Delay{Request: time.Hour}})
		w.settle()
		w.ok(w.cloud.Detach(node.ID, disk))
		w.ok(w.cloud.RemoveDisk(disk))
		w.reports("[d2-0:DiskDetached d2-0:DiskMissing]", "[d2-0:DiskDetached d2-0:DiskMissing]")
		w.same("unchecked", w.series(health.MetricUnchecked), "[2]")
	})
}

func TestAListThatIsAlwaysThrottledDoesNotEndTheChecks(t *testing.T) {
	inWorldWith(t, pagesOf50, true, func(w *world) {
		_, disk := w.crowd(0, 15, 4)
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListDisks}, Effect: sim.Refuse{Status: 429, Code: "ResourceCollectionRequestsThrottled", RetryAfter: 372 * time.Second}})
		w.ok(w.cloud.RemoveDisk(disk))
		time.Sleep(12 * time.Minute)
		w.same("series", w.series(health.MetricUnhealthy), "[d14-3:DiskMissing]")
	})
}
