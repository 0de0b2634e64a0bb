package vmset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

func TestOneBadDiskDoesNotFailItsBatch(t *testing.T) {
	for name, effect := range map[string]sim.Effect{
		"refused at once":      sim.Refuse{Status: 400, Code: "BadRequest", Message: "No."},
		"rolled back":          sim.BadDisk{RollBack: true},
		"rolled back, named":   sim.BadDisk{RollBack: true, Named: true},
		"left in the VM":       sim.BadDisk{},
		"left in the VM named": sim.BadDisk{Named: true},
	} {
		for _, badIndex := range []int{0, 7, 15} {
			t.Run(fmt.Sprintf("%s/%d", name, badIndex), func(t *testing.T) {
				eachRoute(t, func(w *world) {
					node, disks := w.uniform(), w.disks("data", 16)
					bad := disks[badIndex]
					w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Disk: bad.String(), Effect: effect})
					calls := all(w.attaching, disks, node)
					slowest := w.succeeds(slices.Delete(slices.Clone(calls), badIndex, badIndex+1)...)
					if err := calls[badIndex].wait().err; err == nil || fault.Is(err, fault.NotFound) || fault.Is(err, fault.Exhausted) {
						w.t.Errorf("the bad disk gave %v", err)
					}
					w.has(node, slices.Delete(disks, badIndex, badIndex+1)...)
					w.atMost("writes", w.cloud.Counts().Of(sim.VMWrites...), 9)
					w.atMost("seconds for the good disks", int(slowest.took.Seconds()), 30)
				})
			})
		}
	}
}

func TestUnfitDisksAreSetAside(t *testing.T) {
	for _, late := range []bool{false, true} {
		runWith(t, sim.Options{Switches: sim.Switches{LateDiskValidation: late}}, func(w *world) {
			node := w.node(sim.NodeSpec{Name: "vm", Zone: "1"})
			good := []azure.Volume{w.diskOf(sim.DiskSpec{Name: "a", Zone: "1"}), w.diskOf(sim.DiskSpec{Name: "b", Zone: "1"})}
			elsewhere := w.attaching(w.diskOf(sim.DiskSpec{Name: "elsewhere", Zone: "2"}), node)
			ultra := w.attaching(w.diskOf(sim.DiskSpec{Name: "ultra", Zone: "1", SKU: "UltraSSD_LRS"}), node)
			w.atMost("seconds for the good disks", int(w.succeeds(all(w.attaching, good, node)...).took.Seconds()), 4)
			w.fails(elsewhere, fault.Precondition, "zone 2")
			if ultra.wait().err == nil {
				w.t.Error("an Ultra disk was attached to a VM without Ultra support")
			}
			w.has(node, good...)
		})
	}
}

func TestBadDiskBacksOffAloneAndRecovers(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, bad := w.uniform(), w.disk("bad")
		injection := w.inject(bad, sim.BadDisk{})
		for began := time.Now(); time.Since(began) < 5*time.Minute; time.Sleep(time.Second) {
			w.fails(w.attaching(bad, node), fault.Unavailable, "DiskPreparationError")
		}
		w.atMost("seconds for a good disk", int(w.succeeds(w.attaching(w.disk("good"), node)).took.Seconds()), 4)
		w.atMost("throttled calls, one before each refill", w.cloud.Counts().Throttled, 5)
		injection.Remove()
		time.Sleep(3 * time.Minute)
		w.attach(bad, node)
	})
}

func TestFailureOfEveryDiskDoesNotUseUpTheVM(t *testing.T) {
	run(t, func(w *world) {
		node := w.uniform()
		w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.Fail{Code: "AllocationFailed", Message: "No room."}})
		for _, c := range all(w.attaching, w.disks("data", 16), node) {
			w.fails(c, fault.Unavailable, "AllocationFailed")
		}
		w.atMost("writes", w.writes(), 10)
	})
}

// failedWithGhost leaves a disk in a Failed VM's list with no device, and no controller that knows why.
func failedWithGhost(w *world, leads bool) (sim.Node, azure.Volume, azure.Volume, *sim.Injection) {
	w.cloud.SetSwitches(sim.Switches{ManagedByLeads: leads})
	node, inUse, ghost := w.uniform(), w.disk("in-use"), w.disk("ghost")
	w.attach(inUse, node)
	injection := w.inject(ghost, sim.BadDisk{})
	interrupted := w.attaching(ghost, node)
	time.Sleep(time.Second)
	w.restart()
	interrupted.wait()
	time.Sleep(10 * time.Second)
	if truth := w.truth(node); truth.ProvisioningState != "Failed" || len(truth.Model) != 2 {
		w.t.Fatalf("the scene is not set: %+v", truth)
	}
	return node, inUse, ghost, injection
}

func TestDiskListedOnAFailedVMIsDrivenAgain(t *testing.T) {
	for _, leads := range []bool{false, true} {
		test := func(w *world) {
			node, inUse, ghost, injection := failedWithGhost(w, leads)
			injection.Remove()
			w.attach(ghost, node)
			w.has(node, inUse, ghost)
		}
		eachRoute(t, test)
		run(t, func(w *world) {
			w.cloud.SetRole([]string{"*"}, []string{"*/virtualMachines/write"})
			test(w)
		})
	}
}

func TestBadDiskFromBeforeARestartIsTakenOutAndTheRestIsLeft(t *testing.T) {
	for _, leads := range []bool{false, true} {
		eachRoute(t, func(w *world) {
			node, inUse, ghost, _ := failedWithGhost(w, leads)
			w.attach(inUse, node)
			other := w.disk("other")
			w.attach(other, node)
			w.fails(w.attaching(ghost, node), fault.Unavailable)
			w.has(node, inUse, other)
			w.atMost("detaches", w.count(func(e sim.Event) bool { return e.Kind == sim.DiskDetached }), 0)
		})
	}
}

func TestWritesInDoubtEndRight(t *testing.T) {
	for name, injected := range map[string]sim.Fault{
		"preempted, applied":     {Kinds: sim.VMWrites, Count: 1, Effect: sim.Preempt{Applied: true}},
		"preempted, not applied": {Kinds: sim.VMWrites, Count: 1, Effect: sim.Preempt{}},
		"reply lost":             {Kinds: sim.VMWrites, Count: 1, Effect: sim.LoseReply{}},
		"reply is a 504":         {Kinds: sim.VMWrites, Count: 1, Effect: sim.LoseReply{Status: 504}},
		"request dropped":        {Kinds: sim.VMWrites, Count: 1, Effect: sim.Drop{}},
		"half applied":           {Kinds: sim.VMWrites, Count: 1, Effect: sim.Fail{Applied: sim.Half}},
		"failed, all applied":    {Kinds: sim.VMWrites, Count: 1, Effect: sim.Fail{Applied: sim.Everything}},
		"polls fail":             {Kinds: sim.Polls, Count: 5, Effect: sim.Refuse{Status: 500}},
		"poll is a 404":          {Kinds: sim.Polls, Count: 1, Effect: sim.Refuse{Status: 404, Code: "NotFound"}},
		"throttled":              {Kinds: sim.VMWrites, Count: 2, Effect: sim.Refuse{Status: 429}},
		"token rejected":         {Kinds: sim.VMWrites, Count: 1, Effect: sim.Refuse{Status: 401}},
	} {
		t.Run(name, func(t *testing.T) {
			eachRoute(t, func(w *world) {
				node, disks := w.uniform(), w.disks("data", 3)
				w.attach(w.disk("learns-the-route"), w.uniform())
				w.cloud.Inject(injected)
				w.succeeds(all(w.attaching, disks, node)...)
				w.has(node, disks...)
				w.cloud.Inject(injected)
				w.succeeds(all(w.detaching, disks, node)...)
				w.has(node)
				w.atMost("overlapping writes", w.overlaps(), 0)
			})
		})
	}
}

func TestStaleReadsGiveNoFalseSuccess(t *testing.T) {
	test := func(w *world) {
		node, disk := w.node(sim.NodeSpec{Name: "vm"}), w.diskOf(sim.DiskSpec{Name: "data", SKU: "Standard_LRS"})
		time.Sleep(time.Minute)
		w.cloud.Inject(sim.Fault{Effect: sim.Stale{Age: 20 * time.Second}})
		for range 3 {
			w.attach(disk, node)
			w.detach(disk, node)
		}
	}
	eachRoute(t, test)
	t.Run("no ETags", func(t *testing.T) { runWith(t, sim.Options{AzureStack: true}, test) })
}

func TestDeletedDiskInTheListDoesNotBlockOthers(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, foreign, disk := w.uniform(), w.disk("foreign"), w.disk("data")
		w.check(w.cloud.Attach(node.ID, foreign.String(), 1))
		w.check(w.cloud.AddGhost(node.ID, sim.DiskID("deleted"), 0))
		w.attach(disk, node)
		w.has(node, foreign, disk)

		w.check(w.cloud.RemoveDisk(disk.String()))
		w.detach(disk, node)
		w.has(node, foreign)
	})
}

func TestBrokenExtensionIsNamedAndDisksAreJudgedByTheirState(t *testing.T) {
	eachRoute(t, func(w *world) {
		node, a, b := w.uniform(), w.disk("a"), w.disk("b")
		applied := w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.BrokenExtension{Name: "Monitor", Applied: true}})
		w.attach(a, node)
		w.detach(a, node)
		applied.Remove()

		w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.BrokenExtension{Name: "Monitor"}})
		w.fails(w.attaching(b, node), fault.Unavailable, "extension Monitor")
		w.atMost("writes", w.writes(), 3)
	})
}

func TestAzureFailingIsNeverAbsenceOrSuccess(t *testing.T) {
	for status, kind := range map[int]fault.Kind{401: fault.Unauthenticated, 403: fault.Denied, 429: fault.Unavailable, 500: fault.Unavailable, 503: fault.Unavailable} {
		for name, kinds := range map[string][]sim.CallKind{"all": nil, "VM reads": sim.VMReads, "writes": sim.VMWrites} {
			t.Run(fmt.Sprintf("%d on %s", status, name), func(t *testing.T) {
				for _, listed := range []bool{false, true} {
					run(t, func(w *world) {
						node, on, off := w.uniform(), w.disk("on"), w.disk("off")
						w.check(w.cloud.Attach(node.ID, on.String(), 0))
						if listed {
							w.withoutCluster()
						}
						// The body lies, as a proxy's might.
						refusal := sim.Refuse{Status: status, Code: "NotFound"}
						injection := w.cloud.Inject(sim.Fault{Kinds: kinds, Effect: refusal})
						w.fails(w.attaching(off, node), kind)
						w.fails(w.detaching(on, node), kind)
						injection.Remove()
						time.Sleep(time.Minute)
						w.succeeds(w.attaching(off, node), w.detaching(on, node))
					})
				}
			})
		}
	}
}

func TestMissingLinkedPermissionIsExplainedAndRecovers(t *testing.T) {
	run(t, func(w *world) {
		node, keyed := w.uniform(), w.disk("keyed")
		injection := w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Disk: "keyed", Effect: sim.Refuse{Status: 403, Code: "LinkedAuthorizationFailed"}})
		denied, mates := w.attaching(keyed, node), all(w.attaching, w.disks("mate", 3), node)
		w.succeeds(mates...)
		w.fails(denied, fault.Denied, sim.ClientID, "diskEncryptionSets/read", "diskEncryptionSets/keys")
		injection.Remove()
		w.attach(keyed, node)
	})
}

func TestLongThrottleIsReportedAndHonoured(t *testing.T) {
	run(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		w.onNextWrite(sim.Refuse{Status: 429, RetryAfter: 5 * time.Minute})
		for range 3 {
			w.fails(w.attaching(disk, node), fault.Unavailable, "throttling")
		}
		w.atMost("writes while throttled", w.cloud.Counts().Of(sim.VMWrites...), 1)
		time.Sleep(5 * time.Minute)
		w.attach(disk, node)
	})
}

func TestBusyVMObeysItsThrottleAndBatches(t *testing.T) {
	for _, smooth := range []bool{false, true} {
		runWith(t, sim.Options{Switches: sim.Switches{SmoothRefill: smooth}}, func(w *world) {
			node := w.node(sim.NodeSpec{Name: "vm", Size: "Standard_DS5_v2"})
			var calls []*call
			for _, disk := range w.disks("data", 60) {
				calls = append(calls, w.attaching(disk, node))
				time.Sleep(4 * time.Second)
			}
			w.atMost("seconds for the slowest", int(w.succeeds(calls...).took.Seconds()), 65)
			w.warned(node, "AzureThrottled")
			// Each refill is waited for after one refusal.
			w.atMost("throttled calls", w.cloud.Counts().Throttled, map[bool]int{false: 4, true: 16}[smooth])
		})
	}
}

func TestColdFleetMeetsNoThrottle(t *testing.T) {
	run(t, func(w *world) {
		kinds := []sim.NodeKind{sim.Uniform, sim.Flexible, sim.AvailabilitySet}
		work := map[*sim.Node][]azure.Volume{}
		for i := range 250 {
			node := w.node(sim.NodeSpec{Kind: kinds[i%3], Pool: string(kinds[i%3]), Name: fmt.Sprint("vm", i), ComputerName: fmt.Sprint("node", i)})
			work[&node] = w.disks(node.ComputerName, 2)
		}
		var calls []*call
		for node, disks := range work {
			calls = append(calls, all(w.attaching, disks, *node)...)
		}
		w.succeeds(calls...)
		w.atMost("writes", w.writes(), 250)
		w.atMost("single reads", w.cloud.Counts().Of(sim.GetVM, sim.GetDisk), 300)
		w.atMost("throttled calls", w.cloud.Counts().Throttled, 0)
	})
}

func TestWriteStillOnItsWayAtARestartIsNotMissed(t *testing.T) {
	run(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		time.Sleep(time.Minute)
		interrupted := w.attaching(disk, node)
		time.Sleep(time.Second)
		w.cloud.Inject(sim.Fault{Effect: sim.Stale{Age: 3 * time.Second}})
		w.restart()
		interrupted.wait()
		w.detach(disk, node)
		time.Sleep(time.Minute)
		w.has(node)
	})
}

func TestFullnessSeenThroughAStaleReadIsNotRemembered(t *testing.T) {
	run(t, func(w *world) {
		node, ours, foreign, next := w.node(sim.NodeSpec{Name: "small", Size: "Standard_D2s_v3"}), w.disks("ours", 3), w.disk("foreign"), w.disk("next")
		w.succeeds(all(w.attaching, ours, node)...)
		time.Sleep(time.Minute)
		w.cloud.Inject(sim.Fault{Kinds: sim.VMReads, Effect: sim.Stale{Age: 5 * time.Second}})
		w.check(w.cloud.Attach(node.ID, foreign.String(), 10))
		w.fails(w.attaching(next, node), fault.Exhausted, "all 4")
		w.cloud.ClearFaults()
		w.check(w.cloud.Detach(node.ID, foreign.String()))
		w.attach(next, node)
	})
}

func TestReadKnownToBeStaleIsNeverBelieved(t *testing.T) {
	for _, noETagInReply := range []bool{false, true} {
		runWith(t, sim.Options{Switches: sim.Switches{ActionAnswers202: noETagInReply}}, func(w *world) {
			node, disk := w.uniform(), w.disk("data")
			time.Sleep(5 * time.Minute)
			w.attach(disk, node)
			w.cloud.Inject(sim.Fault{Effect: sim.Stale{Age: 2 * time.Minute}})
			w.fails(w.detaching(disk, node), fault.Unavailable, "before its last change")
			time.Sleep(2 * time.Minute)
			w.detach(disk, node)
			w.fails(w.attaching(disk, node), fault.Unavailable, "before its last change")
		})
	}
}

func TestStandbyThatTakesOverWaitsForTheOldLeadersWrites(t *testing.T) {
	run(t, func(w *world) {
		node, disk := w.uniform(), w.disk("data")
		time.Sleep(time.Minute)
		w.check(w.cloud.StartWrite(node.ID, []string{disk.String()}, nil))
		w.cloud.Inject(sim.Fault{Effect: sim.Stale{Age: 3 * time.Second}})
		w.attacher.TakeOver()
		w.detach(disk, node)
		time.Sleep(time.Minute)
		w.has(node)
	})
}

func TestSlowDiskReadDoesNotDrainTheVMsReads(t *testing.T) {
	run(t, func(w *world) {
		node, stuck := w.uniform(), w.disk("stuck")
		w.attach(stuck, node)
		w.inject(stuck, sim.FailDetach{})
		retrying := w.detaching(stuck, node)
		time.Sleep(90 * time.Second)
		w.cloud.ResetHistory()
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.GetDisk}, Count: 1, Effect: sim.Delay{Reply: 50 * time.Second}})
		w.attach(w.disk("slow"), node)
		w.atMost("reads of the VM", w.cloud.Counts().Of(sim.GetVM), 10)
		w.succeeds(retrying)
	})
}

func TestAttachThatRepeatsAFailingWriteIsNotASuccess(t *testing.T) {
	runWith(t, sim.Options{Switches: sim.Switches{ConcurrentWriteQueues: true}}, func(w *world) {
		node, bad := w.uniform(), w.disk("bad")
		time.Sleep(time.Minute)
		w.inject(bad, sim.BadDisk{RollBack: true})
		w.check(w.cloud.StartWrite(node.ID, []string{bad.String()}, nil))
		w.cloud.Inject(sim.Fault{Kinds: sim.VMReads, Count: 1, Effect: sim.Stale{Age: 5 * time.Second}})
		w.fails(w.attaching(bad, node), fault.Unavailable)
	})
}

func TestWriteThatReachesAReplacedVMIsNotForgotten(t *testing.T) {
	replaceUnderTheRead := func(w *world) (sim.Node, azure.Volume, *call) {
		node, disk := w.uniform(), w.disk("data")
		for _, earlier := range w.disks("earlier", 3) {
			w.attach(earlier, node)
		}
		time.Sleep(time.Minute)
		w.cloud.Inject(sim.Fault{Kinds: sim.VMReads, Count: 1, Effect: sim.Delay{Reply: 2 * time.Second}})
		pending := w.attaching(disk, node)
		time.Sleep(time.Second)
		_, err := w.cloud.ReplaceNode(node.ID)
		w.check(err)
		return node, disk, pending
	}
	run(t, func(w *world) {
		node, disk, pending := replaceUnderTheRead(w)
		w.onNextWrite(sim.LoseReply{})
		w.cloud.Inject(sim.Fault{Effect: sim.Stale{Age: 20 * time.Second}})
		pending.wait()
		w.detach(disk, node)
		time.Sleep(time.Minute)
		w.has(node)
	})
	run(t, func(w *world) {
		// The harness checks that the new VM's ID is the one reported.
		_, _, pending := replaceUnderTheRead(w)
		w.succeeds(pending)
	})
}

func TestAttachesAskedForBeforeAListNeedNoReadOfTheirOwn(t *testing.T) {
	runWith(t, sim.Options{PageSize: 1000}, func(w *world) {
		node, other, free, held := w.uniform(), w.uniform(), w.disks("free", 8), w.disk("held")
		w.check(w.cloud.Attach(other.ID, held.String(), 0))
		w.cluster.edit(func() { w.cluster.askedSince = time.Now() })
		var calls []*call
		for i := range 40 {
			calls = append(calls, all(w.attaching, w.disks(fmt.Sprint("wave", i), 10), w.uniform())...)
		}
		w.succeeds(calls...)
		w.check(w.cloud.Detach(other.ID, held.String()))
		w.cloud.ResetHistory()
		w.succeeds(all(w.attaching, append(free, held), node)...)
		if reads := w.cloud.Calls(sim.GetDisk); len(reads) != 1 || reads[0].Resource != held.String() {
			w.t.Errorf("want a read of only the disk that the list showed as held, got %v", reads)
		}
	})
}

func TestAnOldRefusalOfTheActionDoesNotBlockACleanup(t *testing.T) {
	for _, refusal := range []sim.Refuse{{Status: 400, Code: "SomethingOdd"}, {Status: 403, Code: "AuthorizationFailed"}} {
		run(t, func(w *world) {
			w.grant("role")
			node := w.uniform()
			w.check(w.cloud.AddGhost(node.ID, sim.DiskID("deleted"), 0))
			passing := w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.AttachDetach}, Effect: refusal})
			if w.attaching(w.disk("first"), w.uniform()).wait().err == nil {
				w.t.Fatal("the attach passed with both routes shut")
			}
			passing.Remove()
			w.attach(w.disk("data"), node)
		})
	}
}

func TestWorkThatHasSentNothingEndsWithItsLastCaller(t *testing.T) {
	for name, holdBack := range map[string]func(*world, sim.Node){
		"behind another write": func(w *world, node sim.Node) {
			w.onNextWrite(sim.Slow{Takes: time.Minute})
			w.attaching(w.disk("first"), node)
			time.Sleep(time.Second)
		},
		"throttled": func(w *world, _ sim.Node) { w.onNextWrite(sim.Refuse{Status: 429, RetryAfter: 40 * time.Second}) },
		"between two tries": func(w *world, _ sim.Node) {
			w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Count: 4, Effect: sim.Refuse{Status: 409, Code: "Conflict"}})
		},
	} {
		for _, attach := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				run(t, func(w *world) {
					node, disk := w.uniform(), w.disk("data")
					if !attach {
						w.attach(disk, node)
					}
					holdBack(w, node)
					ctx, cancel := context.WithTimeout(w.t.Context(), 5*time.Second)
					defer cancel()
					var err error
					if attach {
						_, err = w.attacher.Attach(ctx, AttachRequest{Volume: disk, Node: node.ComputerName})
					} else {
						err = w.attacher.Detach(ctx, disk, node.ComputerName)
					}
					time.Sleep(10 * time.Minute)
					if _, has := w.truth(node).LUN(disk.String()); has == attach || !errors.Is(err, context.DeadlineExceeded) {
						w.t.Errorf("the call gave %v, and now the guest's having the disk is %v", err, has)
					}
				})
			})
		}
	}
}

func TestEachWaitAndRefusalHasItsReason(t *testing.T) {
	for want, scene := range map[reason.Reason]func(*world, azure.Volume) sim.Node{
		reason.StillRunning: func(w *world, _ azure.Volume) sim.Node { w.onNextWrite(sim.Slow{Takes: time.Hour}); return w.uniform() },
		reason.AzureThrottled: func(w *world, _ azure.Volume) sim.Node {
			w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.Refuse{Status: 429, RetryAfter: time.Hour}})
			return w.uniform()
		},
		reason.AzureUnreachable: func(w *world, _ azure.Volume) sim.Node {
			w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.Refuse{Status: 503}})
			return w.uniform()
		},
		reason.PermissionDenied: func(w *world, _ azure.Volume) sim.Node { w.cloud.SetRole([]string{"*/read"}, nil); return w.uniform() },
		reason.DiskInUse:        func(w *world, disk azure.Volume) sim.Node { w.attach(disk, w.uniform()); return w.uniform() },
		reason.VMGone:           func(*world, azure.Volume) sim.Node { return sim.Node{NodeSpec: sim.NodeSpec{ComputerName: "nobody"}} },
		reason.WrongZone:        func(w *world, _ azure.Volume) sim.Node { return w.node(sim.NodeSpec{Zone: "2"}) },
	} {
		t.Run(string(want), func(t *testing.T) {
			run(t, func(w *world) {
				disk := w.disk("data")
				if want == reason.WrongZone {
					disk = w.diskOf(sim.DiskSpec{Name: "zonal", Zone: "1"})
				}
				node := scene(w, disk)
				ctx, cancel := context.WithTimeout(w.t.Context(), 10*time.Minute)
				defer cancel()
				if _, err := w.attacher.Attach(ctx, AttachRequest{Volume: disk, Node: node.ComputerName}); err == nil || reason.Of(err) != want {
					w.t.Errorf("got %v", reason.Text(err))
				}
			})
		})
	}
}

func TestAWaitForRoomIsNotCalledThrottling(t *testing.T) {
	run(t, func(w *world) {
		node, disks := w.node(sim.NodeSpec{Name: "small", Size: "Standard_D2s_v3"}), w.disks("data", 4)
		w.succeeds(all(w.attaching, disks, node)...)
		w.inject(disks[0], sim.HangDetach{})
		leaving := w.detaching(disks[0], node)
		ctx, cancel := context.WithTimeout(w.t.Context(), 2*time.Minute)
		defer cancel()
		if _, err := w.attacher.Attach(ctx, AttachRequest{Volume: w.disk("next"), Node: node.ComputerName}); reason.Of(err) != reason.StillRunning {
			w.t.Errorf("got %s", reason.Text(err))
		}
		leaving.wait()
	})
}

// halfDetach leaves disks on a node as a failed detach does.
func (w *world) halfDetach(node sim.Node, disks ...azure.Volume) {
	w.succeeds(all(w.attaching, disks, node)...)
	failing := w.cloud.Inject(sim.Fault{Effect: sim.FailDetach{}})
	defer failing.Remove()
	var ids []string
	for _, disk := range disks {
		ids = append(ids, disk.String())
	}
	w.check(w.cloud.StartWrite(node.ID, nil, ids))
	time.Sleep(5 * time.Minute)
}

func TestTwoHalfDetachedDisksDoNotWaitForEachOther(t *testing.T) {
	run(t, func(w *world) {
		node, disks := w.uniform(), w.disks("stuck", 2)
		w.halfDetach(node, disks...)
		for _, other := range []azure.Volume{disks[1], disks[0]} {
			w.onNextWrite(sim.Refuse{Status: 409, Code: "OperationNotAllowed", Message: "Disk " + other.Name() + " is being detached."})
		}
		w.onNextWrite(sim.Delay{Request: 2 * time.Second})
		first := w.attaching(disks[0], node)
		time.Sleep(time.Second)
		w.succeeds(first, w.attaching(disks[1], node))
	})
}

func TestACauseThatNeedsAnOperatorKeepsItsReason(t *testing.T) {
	for want, refusal := range map[reason.Reason]sim.Refuse{reason.PermissionDenied: {Status: 403}, reason.SignInFailed: {Status: 401}} {
		for _, kinds := range [][]sim.CallKind{sim.VMWrites, sim.Polls} {
			run(t, func(w *world) {
				node, disk := w.uniform(), w.disk("data")
				if slices.Equal(kinds, sim.Polls) {
					w.inject(disk, sim.BadDisk{RollBack: true})
				} else {
					w.halfDetach(node, disk)
				}
				w.cloud.Inject(sim.Fault{Kinds: kinds, Effect: refusal})
				if err := w.attaching(disk, node).wait().err; reason.Of(err) != want {
					w.t.Errorf("refused %v gave %s", kinds, reason.Text(err))
				}
			})
		}
	}
}
