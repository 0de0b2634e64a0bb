package failover

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

const (
	soon  = 5 * time.Second
	later = time.Minute
)

var kinds = []sim.NodeSpec{{}, {Kind: sim.Uniform, Pool: "uniform"}, {Kind: sim.Flexible, Pool: "flexible"}, {Kind: sim.AvailabilitySet, Pool: "avset"}}

func TestOnlyAVMThatIsOffIsFenced(t *testing.T) {
	for power, off := range map[sim.Power]bool{
		sim.Stopped: true, sim.Deallocated: true,
		sim.Running: false, sim.Starting: false, sim.Stopping: false, sim.Deallocating: false, sim.Hibernated: false, "unknown": false, "": false,
	} {
		t.Run(string(power), func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.restart(Config{MaxNodes: len(kinds)})
				for _, kind := range kinds {
					vm := w.add(kind)
					if w.fail(vm, power); off {
						w.after(soon, vm, cluster.FencedByUs, reason.NodeFenced)
					} else {
						w.after(later, vm, cluster.Unfenced, reason.NodeNotFenced)
					}
				}
			})
		})
	}
}

func TestAVMThatIsGoneIsFenced(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, kind := range kinds[:2] {
			vm := w.add(kind)
			w.fail(vm, sim.Running)
			w.ok(w.cloud.DeleteNode(vm.ID))
			w.after(soon, vm, cluster.FencedByUs, reason.NodeFenced)
			w.ok(w.mayDetach(vm))
		}
	})
}

func TestOneReadThatMissesAVMIsNotBelieved(t *testing.T) {
	inWorld(t, func(w *world) {
		vm := w.add(sim.NodeSpec{})
		w.cloud.Inject(sim.Fault{Count: 1, Effect: sim.Refuse{Status: http.StatusNotFound, Code: "ResourceNotFound"}})
		w.fail(vm, sim.Running)
		w.after(later, vm, cluster.Unfenced, reason.NodeNotFenced)
	})
}

func TestAVMThatStopsLaterIsFencedThen(t *testing.T) {
	inWorld(t, func(w *world) {
		vm := w.add(sim.NodeSpec{})
		w.fail(vm, sim.Running)
		w.after(time.Minute, vm, cluster.Unfenced, reason.NodeNotFenced)
		w.fail(vm, sim.Deallocated)
		w.after(eagerRecheck+soon, vm, cluster.FencedByUs, reason.NodeFenced)
	})
}

func TestNothingIsFencedWhileAzureCannotBeRead(t *testing.T) {
	for _, effect := range []sim.Effect{
		sim.Drop{}, sim.Delay{Request: time.Hour}, sim.Refuse{Status: 500}, sim.Refuse{Status: 429}, sim.Refuse{Status: 403},
		sim.Refuse{Status: 404, Code: "SubscriptionNotFound"},
	} {
		t.Run(fmt.Sprintf("%#v", effect), func(t *testing.T) {
			inWorld(t, func(w *world) {
				vm := w.add(sim.NodeSpec{})
				outage := w.cloud.Inject(sim.Fault{Effect: effect})
				w.fail(vm, sim.Stopped)
				w.after(later, vm, cluster.Unfenced, reason.NodeNotFenced)
				outage.Remove()
				w.after(time.Minute, vm, cluster.FencedByUs, reason.NodeFenced)
			})
		})
	}
}

func TestSomeNodesAreNotEvenAskedAbout(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*record)
		fence   cluster.Fence
		reasons []reason.Reason
	}{
		"ready":                    {change: func(r *record) { r.Ready = true }},
		"no volumes":               {change: func(r *record) { r.HasVolumes = false }},
		"no provider ID":           {change: func(r *record) { r.ProviderID = "" }, reasons: []reason.Reason{reason.NodeNotFenced}},
		"another cloud's":          {change: func(r *record) { r.ProviderID = "aws:///zone/i-1" }, reasons: []reason.Reason{reason.NodeNotFenced}},
		"fenced by others":         {change: func(r *record) { r.Fence = cluster.FencedByOthers }, fence: cluster.FencedByOthers},
		"fenced by others, healed": {change: func(r *record) { r.Fence, r.Ready, r.attachments = cluster.FencedByOthers, true, 0 }, fence: cluster.FencedByOthers},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				vm := w.add(sim.NodeSpec{})
				w.fail(vm, sim.Stopped)
				w.edit(vm, c.change)
				w.after(later, vm, c.fence, c.reasons...)
				w.ok(w.mayDetach(vm))
				if n := w.cloud.Counts().Total(); n > 0 {
					w.Errorf("%d requests went to Azure", n)
				}
			})
		})
	}
}

func TestReportOnlyFencesNothingAndKeepsSayingSo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.restart(Config{ReportOnly: true, MaxNodes: 1})
		vm := w.add(sim.NodeSpec{})
		w.fail(vm, sim.Stopped)
		w.after(remindAfter, vm, cluster.Unfenced, reason.NodeWouldBeFenced)
		w.after(later, vm, cluster.Unfenced, reason.NodeWouldBeFenced)
	})
}

func TestTheLimitHolds(t *testing.T) {
	for name, hardship := range map[string]func(*world){
		"at once":            func(*world) {},
		"with a stale cache": (*world).freezeCache,
		"over a restart":     func(w *world) { time.Sleep(soon); w.restart(Config{MaxNodes: DefaultMaxNodes}) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				for range 8 {
					w.fail(w.add(sim.NodeSpec{}), sim.Deallocated)
				}
				hardship(w)
				time.Sleep(3 * unseenFor)
				if n := w.fencedCount(); n != DefaultMaxNodes {
					w.Errorf("%d nodes are fenced", n)
				}
			})
		})
	}
}

func TestANodeThatComesBackMakesRoomForTheNext(t *testing.T) {
	inWorld(t, func(w *world) {
		w.restart(Config{MaxNodes: 1})
		first, second := w.fencedNode(), w.add(sim.NodeSpec{})
		w.fail(second, sim.Stopped)
		w.after(time.Minute, second, cluster.Unfenced, reason.FenceLimitReached)
		w.edit(first, func(r *record) { r.Ready, r.attachments = true, 0 })
		w.after(eagerRecheck+soon, second, cluster.FencedByUs, reason.NodeFenced)
	})
}

// The dead nodes come last, after the others, of which every third has reads that hang. Time is fake.
func TestDeadNodesAreFoundAmongManyThatAreNotReady(t *testing.T) {
	for _, c := range []struct {
		others   int
		shutDown bool
		within   time.Duration
	}{{100, false, time.Minute}, {1000, false, 2 * time.Minute}, {1000, true, soon}} {
		inWorld(t, func(w *world) {
			const dead = 10
			w.restart(Config{MaxNodes: dead})
			for i := range c.others {
				vm := w.add(sim.NodeSpec{Kind: sim.Uniform, Pool: fmt.Sprint("pool", i/100, "x")})
				if w.fail(vm, sim.Running); i%3 == 0 {
					w.cloud.Inject(sim.Fault{Resource: vm.ID, Effect: sim.Delay{Request: time.Hour}})
				}
			}
			time.Sleep(2 * tick)
			for range dead {
				vm := w.add(kinds[1])
				w.fail(vm, sim.Deallocated)
				w.edit(vm, func(r *record) { r.ShutDown = c.shutDown })
			}
			began := time.Now()
			for w.fencedCount() < dead && time.Since(began) <= c.within {
				time.Sleep(tick)
			}
			w.Logf("%+v: %d fenced after %v (simulated)", c, w.fencedCount(), time.Since(began))
			if counts := w.cloud.Counts(); time.Since(began) > c.within || counts.Throttled > 0 {
				w.Errorf("%+v: %+v", c, counts)
			}
		})
	}
}

func TestADeletedNodeIsVacatedOnlyOnceItsVMIsOff(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, kind := range kinds {
			stopped, gone := w.add(kind), w.add(kind)
			w.edit(stopped, func(r *record) { r.deleted = true })
			w.after(later, stopped, cluster.Unfenced, reason.NodeNotFenced)
			w.fail(stopped, sim.Deallocated)
			w.after(later, stopped, cluster.Unfenced, reason.NodeVacated)

			w.ok(w.cloud.DeleteNode(gone.ID))
			w.edit(gone, func(r *record) { r.deleted = true })
			w.after(2*soon, gone, cluster.Unfenced, reason.NodeVacated)
		}
		w.restart(Config{ReportOnly: true})
		vm := w.add(sim.NodeSpec{})
		w.fail(vm, sim.Stopped)
		w.edit(vm, func(r *record) { r.deleted = true })
		w.after(later, vm, cluster.Unfenced, reason.NodeWouldBeFenced)
	})
}

func TestAFailedTaintIsReportedAndTriedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		vm := w.add(sim.NodeSpec{})
		w.breakAPI(errors.New("forbidden"))
		w.fail(vm, sim.Stopped)
		w.after(time.Minute, vm, cluster.Unfenced, reason.FenceFailed)
		w.breakAPI(nil)
		w.after(time.Minute, vm, cluster.FencedByUs, reason.NodeFenced)
	})
}

func TestTheTaintStaysUntilTheNodeIsBackAndItsAttachmentsAreGone(t *testing.T) {
	inWorld(t, func(w *world) {
		vm := w.fencedNode()
		w.restart(Config{MaxNodes: 1})
		w.ok(w.cloud.SetPower(vm.ID, sim.Running))
		w.edit(vm, func(r *record) { r.attachments = 0 })
		w.after(later, vm, cluster.FencedByUs)
		w.edit(vm, func(r *record) { r.Ready, r.attachments = true, 1 })
		w.after(time.Minute, vm, cluster.FencedByUs, reason.FenceKept)
		w.breakAPI(errors.New("down"))
		w.edit(vm, func(r *record) { r.attachments = 0 })
		w.after(time.Minute, vm, cluster.FencedByUs, reason.FenceFailed)
		w.breakAPI(nil)
		w.after(time.Minute, vm, cluster.Unfenced, reason.NodeUnfenced)
	})
}

func TestAFencedNodeIsKnownUnderItsVMsNameToo(t *testing.T) {
	inWorld(t, func(w *world) {
		vm := w.fencedNode()
		w.ok(w.cloud.SetPower(vm.ID, sim.Starting))
		vm.ComputerName = "pool_1a2b3c4d"
		if err := w.mayDetach(vm); err == nil || !strings.Contains(err.Error(), "is starting") {
			w.Fatalf("got %v, want a refusal", err)
		}
	})
}

func TestADetachFromAFencedNodeNeedsAnIdleDisk(t *testing.T) {
	inWorld(t, func(w *world) {
		vm := w.fencedNode()
		refused := func(why string) {
			w.Helper()
			if err := w.mayDetach(vm); !fault.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), why) {
				w.Fatalf("got %v, want a refusal with %q", err, why)
			}
			w.after(0, vm, cluster.FencedByUs, reason.FencedDetachRefused)
		}
		w.ok(w.mayDetach(vm))

		outage := w.cloud.Inject(sim.Fault{Effect: sim.Refuse{Status: 403}})
		refused("could not be read")
		outage.Remove()
		for _, power := range []sim.Power{sim.Starting, sim.Hibernated, sim.Stopping, sim.Running} {
			w.ok(w.cloud.SetPower(vm.ID, power))
			refused("is " + string(power))
		}
		w.freezeCache() // So that the loop leaves no events of its own.
		w.edit(vm, func(r *record) { r.Ready, r.leavingInUse = true, []string{"disk-a"} })
		refused("still uses disk-a")
		w.edit(vm, func(r *record) { r.leavingInUse = nil })
		w.ok(w.mayDetach(vm))

		w.breakAPI(errors.New("down"))
		if err := w.mayDetach(vm); !fault.Is(err, fault.Unavailable) {
			w.Errorf("with no word on the taint: %v", err)
		}
	})
}

func TestEveryMetricIsDocumented(t *testing.T) {
	got := slices.Sorted(maps.Keys(testenv.DocumentedRows(t, "../../../docs/reference/metrics.md", "Failover")))
	if want := []string{MetricDecisions, MetricFencedNodes}; !slices.Equal(got, want) {
		t.Errorf("documented: %v, want %v", got, want)
	}
}

func TestADeletedNodeWhoseVMCannotBeFoundByNameIsJudgedByItsDisks(t *testing.T) {
	inWorld(t, func(w *world) {
		vm := w.add(sim.NodeSpec{Group: "elsewhere"})
		disk, err := w.cloud.AddDisk(sim.DiskSpec{Name: "data"})
		w.ok(errors.Join(err, w.cloud.Attach(vm.ID, disk.ID, 0)))
		w.edit(vm, func(r *record) { r.deleted, r.claims = true, []cluster.Claim{{VolumeID: disk.ID}} })
		w.after(later, vm, cluster.Unfenced, reason.NodeNotFenced)
		w.fail(vm, sim.Stopped)
		w.after(later, vm, cluster.Unfenced, reason.NodeVacated)
	})
}
