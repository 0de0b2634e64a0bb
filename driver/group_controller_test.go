package driver

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/node/freezer"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakefreeze"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// groupLab has nodes a and b, and the volumes data and wal mounted on a.
type groupLab struct {
	*diskLab
	kubernetes *fakekube.Server
	nodes      map[string]*fakefreeze.Node
	sources    []string
}

// allTidy is longer than the sweep needs.
const allTidy = time.Hour

func inGroupLab(t *testing.T, test func(*groupLab)) {
	t.Helper()
	inBinLab(t, func(disks *diskLab, api *fakekube.Server) {
		l := &groupLab{diskLab: disks, kubernetes: api, nodes: map[string]*fakefreeze.Node{}}
		for _, name := range []string{"a", "b"} {
			api.Put(fakekube.Node(name, l.addNode(sim.NodeSpec{Name: name, Zone: "1"}).ProviderID, ""), fakekube.CSINode(name))
			node := &fakefreeze.Node{Name: name, Limit: freezer.DefaultLimit}
			l.nodes[name], node.Link.Server = node, api
			node.Start()
			defer node.Stop()
		}
		l.add("data", "Premium_LRS", "a")
		l.add("wal", "Premium_LRS", "a")
		test(l)
		for name, node := range l.nodes {
			if _, longest := node.Freezes(); longest > freezer.DefaultLimit {
				l.Errorf("%s was frozen for %v", name, longest)
			}
		}
	})
}

// add makes a member, on a node or on none.
func (l *groupLab) add(name, sku, node string) string {
	id := l.addDisk(sim.DiskSpec{Name: name, SKU: sku, Zone: "1", SizeGiB: 4})
	if l.sources = append(l.sources, id); node != "" {
		l.mount(id, node)
	}
	return id
}

func (l *groupLab) mount(id, node string) {
	record := fakekube.Volume(id[strings.LastIndex(id, "/")+1:], id)
	l.kubernetes.Put(record, fakekube.Attachment(record, node, nil))
	l.publish(id, node)
	l.nodes[node].SetMounted(id, true)
}

func (l *groupLab) tryGroup(name string, parameters classValues) (*csi.VolumeGroupSnapshot, error) {
	reply, err := l.CreateVolumeGroupSnapshot(l.Context(), &csi.CreateVolumeGroupSnapshotRequest{Name: name, SourceVolumeIds: l.sources, Parameters: parameters})
	return reply.GetGroupSnapshot(), err
}

func (l *groupLab) group(name string, parameters classValues) *csi.VolumeGroupSnapshot {
	l.Helper()
	group, err := l.tryGroup(name, parameters)
	l.ok(err)
	return group
}

func idsOf(group *csi.VolumeGroupSnapshot) (ids []string) {
	for _, member := range group.GetSnapshots() {
		ids = append(ids, member.GetSnapshotId())
	}
	return ids
}

func (l *groupLab) removeGroup(id string, members []string) error {
	_, err := l.DeleteVolumeGroupSnapshot(l.Context(), &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: id, SnapshotIds: members})
	return err
}

func (l *groupLab) failsWith(why reason.Reason, parameters classValues, fragments ...string) {
	l.Helper()
	_, err := l.tryGroup("nightly", parameters)
	if l.refused(err, codes.FailedPrecondition, fragments...); reason.Of(err) != why {
		l.Fatalf("got %s (%v), want %s", reason.Of(err), err, why)
	}
}

func (l *groupLab) freezes() (all int) {
	for _, node := range l.nodes {
		count, _ := node.Freezes()
		all += count
	}
	return all
}

func (l *groupLab) wantNothingLeft() {
	l.Helper()
	time.Sleep(allTidy)
	l.same("snapshots", len(l.snapshotNames()), 0)
	l.same("records", len(fakekube.List[coordinationv1.Lease](l.kubernetes)), 0)
}

func (l *groupLab) listed() int {
	reply, err := l.ListSnapshots(l.Context(), &csi.ListSnapshotsRequest{})
	l.ok(err)
	return len(reply.GetEntries())
}

// duringTheCut runs do once Azure has begun a cut, which then takes 5 s.
func (l *groupLab) duringTheCut(do func()) (ended chan struct{}) {
	l.inject(sim.PutSnapshot, len(l.sources), sim.Slow{Takes: 5 * time.Second})
	ended = make(chan struct{})
	go func() {
		for len(l.cloud.Snapshots()) == 0 {
			time.Sleep(100 * time.Millisecond)
		}
		do()
		close(ended)
	}()
	return ended
}

func TestAGroupMixesDiskTypesNodesAndIdleVolumes(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		l.add("fast", "PremiumV2_LRS", "b")
		l.add("idle", "StandardSSD_LRS", "")
		l.sources[0] = strings.ToUpper(l.sources[0])
		class := classValues{"spanNodes": "true", "tags": "team=db"}
		group := l.group("nightly", class)
		l.same("ready before the copy", group.GetReadyToUse(), false)
		l.refused(l.grow(sim.DiskID("fast"), 8), codes.Unavailable, "still copying")

		l.restart()
		time.Sleep(2 * time.Minute)
		slices.Reverse(l.sources)
		again := l.group("nightly", class)
		l.same("the retry", fmt.Sprint(again.GetReadyToUse(), idsOf(again)), fmt.Sprint(true, idsOf(group)))
		l.same("freezes", l.freezes(), 3)
		for i, member := range again.GetSnapshots() {
			l.same("source as it was spelled", slices.Contains(l.sources, member.GetSourceVolumeId()), true)
			l.same("the class's tag", l.cloud.Snapshots()[i].Tags["team"], "db")
		}
		l.create(askVolume("restored", 4, nil).restoring(idsOf(group)[0]))
		got, err := l.GetVolumeGroupSnapshot(l.Context(), &csi.GetVolumeGroupSnapshotRequest{GroupSnapshotId: group.GetGroupSnapshotId(), SnapshotIds: idsOf(group)})
		l.ok(err)
		l.same("found ready", got.GetGroupSnapshot().GetReadyToUse(), true)

		l.sources = l.sources[1:]
		_, err = l.tryGroup("nightly", class)
		l.refused(err, codes.AlreadyExists, "other volumes")
		l.refused(l.removeGroup(group.GetGroupSnapshotId(), idsOf(group)[1:]), codes.InvalidArgument, "lacks")
		l.refused(l.removeGroup(group.GetGroupSnapshotId(), append(idsOf(group), "stranger")), codes.InvalidArgument, "has 5 snapshots")
		l.same("snapshots after a wrong list", l.listed(), 4)
		l.ok(l.removeGroup(group.GetGroupSnapshotId(), idsOf(group)))
		l.ok(l.removeGroup(group.GetGroupSnapshotId(), idsOf(group)))
		l.wantNothingLeft()
	})
}

func TestAGroupGoesToAnotherRegionAndThenToTheBin(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		class := classValues{"location": "westus3", "keepDeletedFor": "1d"}
		group := l.group("A name that Azure would not take", class)
		for ; !group.GetReadyToUse(); time.Sleep(time.Minute) {
			group = l.group("A name that Azure would not take", class)
		}
		l.ok(l.removeGroup(group.GetGroupSnapshotId(), idsOf(group)))
		l.same("snapshots", len(l.cloud.Snapshots()), 2)
		for _, kept := range l.cloud.Snapshots() {
			_, marked := tags.MarkOf(kept.Tags)
			l.same("kept, and restorable", marked && !tags.IsUnconfirmed(kept.Tags), true)
		}
	})
}

func TestAGroupIsNotDeletedWhileAnotherObjectNamesAMember(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		group := l.group("nightly", nil)
		own, imported := fakekube.SnapshotContent("own", idsOf(group)[0], l.sources[0]), fakekube.SnapshotContent("imported", idsOf(group)[1], "")
		l.ok(unstructured.SetNestedField(own.Object, group.GetGroupSnapshotId(), "status", "volumeGroupSnapshotHandle"))
		l.kubernetes.Put(own, imported)
		l.refused(l.removeGroup(group.GetGroupSnapshotId(), idsOf(group)), codes.FailedPrecondition, `"imported" names it too`)
		l.same("snapshots", l.listed(), 2)
		l.kubernetes.Delete(imported)
		l.ok(l.removeGroup(group.GetGroupSnapshotId(), idsOf(group)))
		l.wantNothingLeft()
	})
}

func TestARefusedGroupFreezesNothing(t *testing.T) {
	for name, test := range map[string]func(*groupLab){
		"two nodes": func(l *groupLab) {
			l.add("replica", "Premium_LRS", "b")
			l.failsWith(reason.SpansNodes, nil, "disk replica on b")
		},
		"write caching": func(l *groupLab) {
			_, err := l.ControllerPublishVolume(l.Context(), &csi.ControllerPublishVolumeRequest{
				VolumeId: l.add("cached", "Premium_LRS", ""), NodeId: "a", VolumeContext: classValues{"cachingMode": "ReadWrite"},
				VolumeCapability: blockAccess(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER),
			})
			l.ok(err)
			l.failsWith(reason.ReadWriteCaching, nil, "disk cached")
		},
		"a silent node": func(l *groupLab) {
			l.add("replica", "Premium_LRS", "b")
			l.nodes["b"].Stop()
			l.failsWith(reason.NodeSilent, classValues{"spanNodes": "true"}, "node b")
		},
		"a VM that is no node": func(l *groupLab) {
			l.cloud.AddGroup(sim.Subscription, "ops")
			l.ok(l.cloud.Attach(l.addNode(sim.NodeSpec{Name: "jumpbox", Group: "ops", Zone: "1"}).ID, l.add("borrowed", "Premium_LRS", ""), 0))
			l.failsWith(reason.NodeSilent, nil, "VM jumpbox")
		},
		"an attach under way": func(l *groupLab) {
			record := fakekube.Volume("coming", l.add("coming", "Premium_LRS", ""))
			l.kubernetes.Put(record, fakekube.Attachment(record, "a", nil))
			l.failsWith(reason.MemberChanged, nil, "disk coming")
		},
		"syncs that stay slow": func(l *groupLab) {
			l.nodes["a"].SyncTakes = func(string) time.Duration { return 3 * time.Second }
			l.failsWith(reason.TooDirty, nil, "node a")
		},
		"a writer that outruns its disk": func(l *groupLab) {
			began := time.Now()
			l.nodes["a"].SyncTakes = func(string) time.Duration { return 100*time.Millisecond + 5*time.Since(began)/2 }
			l.failsWith(reason.TooDirty, nil, "node a")
		},
		"the feature off": func(l *groupLab) {
			l.reconfigure(func(c *diskmanager.Config) { c.Groups = nil })
			l.failsWith(reason.FreezingOff, nil)
			_, err := l.trySnapshot("single", l.sources[0], classValues{"freeze": "true"})
			l.refused(err, codes.FailedPrecondition, "groupSnapshots.enabled")
		},
		"bad requests": func(l *groupLab) {
			_, err := l.tryGroup("nightly", classValues{"freeze": "false"})
			l.refused(err, codes.InvalidArgument, "only with a freeze")
			l.sources = append(l.sources, strings.ToUpper(l.sources[0]))
			_, err = l.tryGroup("nightly", nil)
			l.refused(err, codes.InvalidArgument, "twice")
			l.sources = slices.Repeat(l.sources, 22)
			_, err = l.tryGroup("nightly", nil)
			l.refused(err, codes.InvalidArgument, "1 to 64")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inGroupLab(t, func(l *groupLab) {
				test(l)
				l.same("freezes", l.freezes(), 0)
				l.wantNothingLeft()
			})
		})
	}
}

func TestABacklogIsWrittenOutBeforeTheFreeze(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		clean := time.Now().Add(12 * time.Second)
		l.nodes["a"].SyncTakes = func(string) time.Duration { return max(time.Until(clean), 10*time.Millisecond) }
		l.group("nightly", nil)
		_, longest := l.nodes["a"].Freezes()
		l.same("the pause is that of the cut", longest < 5*time.Second, true)
	})
}

func TestAMemberThatAzureStillShowsAsFreeIsFrozen(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		l.cloud.Inject(sim.Fault{Disk: "late", Effect: sim.DiskViewLag{By: 3 * time.Minute}})
		l.add("late", "Premium_LRS", "a")
		l.group("nightly", nil)
		l.same("freezes", l.freezes(), 3)
	})
}

func TestWhatHappensDuringTheCutVoidsTheGroupAndLeavesNothing(t *testing.T) {
	idle := sim.DiskID("idle")
	for name, c := range map[string]struct {
		why reason.Reason
		do  func(*groupLab)
	}{
		"an attach":              {reason.MemberChanged, func(l *groupLab) { l.mount(idle, "a") }},
		"an attach from outside": {reason.MemberChanged, func(l *groupLab) { l.ok(l.cloud.Attach(l.cloud.Nodes()[1].ID, idle, 0)) }},
		"an attach by another replica": {reason.MemberChanged, func(l *groupLab) {
			record := fakekube.Volume("idle", idle)
			l.kubernetes.Put(record, fakekube.Attachment(record, "b", nil))
		}},
		"a growth":              {reason.MemberChanged, func(l *groupLab) { l.ok(l.grow(l.sources[0], 8)) }},
		"a growth from outside": {reason.MemberChanged, func(l *groupLab) { l.ok(l.cloud.ResizeDisk(idle, 8)) }},
		"an unstage":            {reason.MemberChanged, func(l *groupLab) { l.nodes["a"].SetMounted(l.sources[0], false) }},
		"a node's restart":      {reason.FreezeFailed, func(l *groupLab) { l.nodes["a"].Start() }},
		"a node cut off":        {reason.NodeSilent, func(l *groupLab) { l.nodes["a"].Link.Down.Store(true) }},
		"Azure's silence":       {reason.FreezeExpired, func(l *groupLab) { l.inject(sim.PollDisk, 3, sim.Delay{Reply: 30 * time.Second}) }},
	} {
		t.Run(name, func(t *testing.T) {
			inGroupLab(t, func(l *groupLab) {
				l.add("idle", "Premium_LRS", "")
				ended := l.duringTheCut(func() { c.do(l) })
				l.failsWith(c.why, keptForADay)
				<-ended
				l.same("snapshots at the answer", len(l.snapshotNames()), 0)
				l.wantNothingLeft()
			})
		})
	}
}

func TestAnUnfinishedGroupIsHiddenAndItsSuccessorDeletesIt(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		locked := l.inject(sim.DeleteSnapshot, 0, sim.Refuse{Status: 409, Code: "ScopeLocked"})
		ended, first := l.duringTheCut(l.restart), l.Controller
		_, err := first.CreateVolumeGroupSnapshot(l.Context(), &csi.CreateVolumeGroupSnapshotRequest{Name: "nightly", SourceVolumeIds: l.sources, Parameters: keptForADay})
		<-ended
		l.refused(err, codes.Unavailable)
		time.Sleep(10 * time.Second)
		l.failsWith(reason.FreezeBackOff, keptForADay)

		l.same("cut, and listed", fmt.Sprint(len(l.cloud.Snapshots()), l.listed()), "2 0")
		member := l.cloud.Snapshots()[0].ID
		l.refused(l.tryCreate(askVolume("restored", 4, nil).restoring(member)), codes.NotFound, "has not been confirmed")
		_, err = l.GetSnapshot(l.Context(), &csi.GetSnapshotRequest{SnapshotId: member})
		l.refused(err, codes.NotFound)
		time.Sleep(allTidy)
		locked.Remove()
		l.wantNothingLeft()
	})
}

func TestACutThatLandsLateIsDeletedAndSpoilsNoLaterAttempt(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		l.inject(sim.PutSnapshot, 1, sim.Delay{Request: 5 * time.Minute, Outlives: true})
		l.failsWith(reason.FreezeExpired, nil)
		time.Sleep(time.Minute)
		group := l.group("nightly", nil)
		time.Sleep(allTidy)
		l.same("snapshots", fmt.Sprint(len(l.snapshotNames()), l.listed()), "2 2")
		l.ok(l.removeGroup(group.GetGroupSnapshotId(), idsOf(group)))
		l.wantNothingLeft()
	})
}

func TestRetriesLeaveADatabaseMostOfItsTimeAndItsSnapshots(t *testing.T) {
	for _, newNames := range []bool{false, true} {
		inGroupLab(t, func(l *groupLab) {
			slow := l.inject(sim.PutSnapshot, 0, sim.Slow{Takes: 15 * time.Second})
			for began, i := time.Now(), 0; time.Since(began) < 5*time.Minute; time.Sleep(time.Second) {
				if newNames {
					i++
				} else {
					l.restart()
				}
				if _, err := l.tryGroup(fmt.Sprint("nightly", i), nil); err == nil {
					l.Fatal("a cut that outlasted the freeze was accepted")
				}
			}
			l.same("attempts in five minutes", l.freezes()/len(l.sources), 3)
			slow.Remove()
			time.Sleep(10 * time.Minute)
			l.same("ready at last", l.group("nightly0", nil).GetReadyToUse(), true)
		})
	}
}

func TestAThrottleIsSatOutBeforeTheFreeze(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		l.inject(sim.PutSnapshot, 1, sim.Refuse{Status: 429, Code: "SubscriptionRequestsThrottled", RetryAfter: 30 * time.Second})
		_, err := l.trySnapshot("other", l.sources[0], nil)
		l.refused(err, codes.Unavailable)
		l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.Token}, Effect: sim.Delay{Reply: 4 * time.Second}})
		l.group("nightly", nil)
		_, longest := l.nodes["a"].Freezes()
		l.same("the pause is that of the cut", longest < 3*time.Second, true)
	})
}

func TestAFailureAfterTheCommitIsNotFinalUntilKubernetesHasTheGroup(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		l.add("fast", "PremiumV2_LRS", "a")
		l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutSnapshot}, Disk: "fast", Effect: sim.FailCopy{}})
		l.inject(sim.PatchSnapshot, 1, sim.Refuse{Status: 503})
		_, err := l.tryGroup("nightly", nil)
		l.refused(err, codes.Unavailable, "not yet marked")
		time.Sleep(2 * time.Minute)
		group := l.group("nightly", nil)
		l.same("ready, and freezes", fmt.Sprint(group.GetReadyToUse(), l.freezes()), "false 3")
		l.kubernetes.Put(fakekube.SnapshotContent("member", idsOf(group)[0], l.sources[0]))
		l.failsWith(reason.CopyFailed, nil)
	})
}

func TestAGroupThatCannotBeConfirmedIsNotReadyAndCanBeDeleted(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		l.inject(sim.PatchSnapshot, 0, sim.Refuse{Status: 403})
		group := l.group("nightly", keptForADay)
		l.same("ready, and listed", fmt.Sprint(group.GetReadyToUse(), l.listed()), "false 0")
		l.ok(l.removeGroup(group.GetGroupSnapshotId(), idsOf(group)))
		l.wantNothingLeft()
	})
}

func TestAMemberThatAzureShowsLateIsNotReadyUntilItIsConfirmed(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		l.inject(sim.GetSnapshot, 1, sim.Refuse{Status: 404, Code: "ResourceNotFound"})
		_, err := l.tryGroup("nightly", nil)
		l.refused(err, codes.Unavailable, "as confirmed yet")
		l.same("ready, and listed", fmt.Sprint(l.group("nightly", nil).GetReadyToUse(), l.listed()), "true 2")
	})
}

func TestADiskThatHangsHoldsUpNoOtherMember(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		l.nodes["a"].SyncTakes = func(id string) time.Duration {
			return map[bool]time.Duration{true: allTidy / 2}[strings.HasSuffix(id, "/wal")]
		}
		l.failsWith(reason.TooDirty, nil)
		time.Sleep(time.Second)
		l.same("held", fmt.Sprint(l.nodes["a"].Held(l.sources[0]), l.nodes["a"].Held(l.sources[1])), "false true")
		l.wantNothingLeft()
	})
}

func TestANodeCountsAFreezeByWhatCameOfIt(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		node, metrics := l.nodes["a"], prometheus.NewRegistry()
		// The controller's limit begins before these syncs, and so ends before the node's.
		node.Metrics, node.SyncTakes = metrics, func(string) time.Duration { return 1500 * time.Millisecond }
		node.Start()
		l.group("fine", nil)
		l.inject(sim.PutSnapshot, 1, sim.Slow{Takes: 15 * time.Second})
		l.failsWith(reason.FreezeExpired, nil)
		time.Sleep(time.Minute)
		l.inject(sim.PutSnapshot, 1, sim.Refuse{Status: 409, Code: "OperationNotAllowed"})
		l.failsWith(reason.AzureRefused, nil)
		families, err := metrics.Gather()
		l.ok(err)
		for _, outcome := range families[0].GetMetric() {
			l.same(outcome.GetLabel()[0].GetValue(), outcome.GetHistogram().GetSampleCount(), uint64(1))
		}
	})
}

func TestASnapshotStaysTheSameWhenItsClassGainsOrLosesTheFreeze(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		for name, classes := range map[string][2]classValues{"gains": {nil, {"freeze": "true"}}, "loses": {{"freeze": "true"}, nil}} {
			first := l.snapshot(name, l.sources[0], classes[0])
			l.same(name, l.snapshot(name, l.sources[0], classes[1]).GetSnapshotId(), first.GetSnapshotId())
		}
		l.same("snapshots", l.listed(), 2)
	})
}

func TestAFrozenSnapshotLivesAsAnyOther(t *testing.T) {
	inGroupLab(t, func(l *groupLab) {
		frozen := classValues{"freeze": "true"}
		first := l.snapshot("single", l.sources[0], frozen)
		l.restart()
		l.same("the retry", l.snapshot("single", l.sources[0], frozen).GetSnapshotId(), first.GetSnapshotId())
		l.same("freezes, and its group", fmt.Sprint(l.freezes(), first.GetGroupSnapshotId()), "1")
		l.ok(l.removeSnapshot(first.GetSnapshotId()))
		// With deletionPolicy Retain, it is deleted in Azure alone.
		l.ok(l.cloud.RemoveSnapshot(l.snapshot("single", l.sources[0], frozen).GetSnapshotId()))
		time.Sleep(24 * time.Hour)
		l.wantNothingLeft()
	})
}
