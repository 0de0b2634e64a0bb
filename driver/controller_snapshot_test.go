package driver

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

var (
	premiumV2   = classValues{"skuName": "PremiumV2_LRS"}
	otherRegion = classValues{"location": "West US 2", "resourceGroup": "backups"}
)

func (l *diskLab) addPremiumV2() string {
	return l.addDisk(sim.DiskSpec{Name: "fast", SKU: "PremiumV2_LRS", Zone: "1"})
}

func (l *diskLab) listSnapshots(req *csi.ListSnapshotsRequest) []string {
	l.Helper()
	reply, err := l.ListSnapshots(l.Context(), req)
	l.ok(err)
	var ids []string
	for _, entry := range reply.GetEntries() {
		ids = append(ids, entry.GetSnapshot().GetSnapshotId())
	}
	return ids
}

func TestEverySnapshotParameterTakesEffect(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.cloud.AddGroup(otherAccount, "backups")
		source := l.addDisk(sim.DiskSpec{Name: "data"})
		class := classValues{
			"Incremental": "False", "subscriptionid": otherAccount, "resourceGroup": "backups", "location": "East US 2", "tags": "a=1,2|b=", "tagValueDelimiter": "|",
			"dataAccessAuthMode": "azureactivedirectory", "diskAccessID": diskAccess, "publicNetworkAccess": "Disabled", "userAgent": "custom/1",
			"csi.storage.k8s.io/volumesnapshot/name": "nightly", "csi.storage.k8s.io/volumesnapshotcontent/name": "content",
		}
		snapshot := l.snapshot("snap", source, class)
		stored := l.cloud.Snapshots()[0]
		l.same("ID", snapshot.GetSnapshotId(), "/subscriptions/"+otherAccount+"/resourceGroups/backups/providers/Microsoft.Compute/snapshots/snap")
		l.same("reply", []any{snapshot.GetReadyToUse(), snapshot.GetSizeBytes(), snapshot.GetSourceVolumeId()}, []any{true, 10 * oneGiB, source})
		l.same("tags", stored.Tags, classValues{"a": "1,2", "b": "", "source_volume_id": source, "k8s-azure-created-by": "kubernetes-azure-dd", "kubernetes.io-created-for-snapshot-name": "nightly"})
		for name, want := range map[string]any{"incremental": false, "dataAccessAuthMode": "AzureActiveDirectory", "networkAccessPolicy": "AllowPrivate", "publicNetworkAccess": "Disabled"} {
			l.same(name, resourceField(stored.JSON(), "properties."+name), want)
		}
		l.same("user agent", l.cloud.Calls(sim.PutSnapshot)[0].UserAgent, "custom/1")

		for cause, bad := range map[string]classValues{
			"did you mean incremental": {"incrmental": "true"},
			"from 60 to 300":           {"instantAccessDurationMinutes": "5"},
			"only an incremental":      {"incremental": "false", "location": "westus2"},
		} {
			_, err := l.trySnapshot("bad", source, bad)
			l.refused(err, codes.InvalidArgument, cause)
		}
	})
}

func TestASnapshotOutlivesItsDiskAndKeepsItsName(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		source := l.addDisk(sim.DiskSpec{Name: "data", Subscription: otherAccount, Group: "far"})
		first := l.snapshot("snap", source, nil)
		_, err := l.trySnapshot("snap", l.addDisk(sim.DiskSpec{Name: "other", Subscription: otherAccount, Group: "far"}), nil)
		l.refused(err, codes.AlreadyExists)
		l.ok(l.remove(source))
		l.restart()
		l.cloud.Inject(sim.Fault{Effect: sim.VaryCase{}})
		if again := l.snapshot("snap", source, nil); !proto.Equal(again, first) {
			l.Errorf("a retry got %v, the first call %v", again, first)
		}
		l.same("by source", l.listSnapshots(&csi.ListSnapshotsRequest{SourceVolumeId: source}), []string{first.GetSnapshotId()})
		l.create(askVolume("restored", 10, nil).restoring(first.GetSnapshotId()))
		_, err = l.trySnapshot("late", source, nil)
		l.refused(err, codes.NotFound)
	})
}

func TestASnapshotIsNotReadyUntilItsCopyEnds(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		source := l.addPremiumV2()
		first := l.snapshot("snap", source, nil)
		restore := askVolume("restored", 20, premiumV2).in("eastus2-2").restoring(first.GetSnapshotId())
		l.same("ready at once", first.GetReadyToUse(), false)
		l.same("listed", l.listSnapshots(&csi.ListSnapshotsRequest{SnapshotId: "snap"}), []string{first.GetSnapshotId()})
		l.refused(l.tryCreate(restore), codes.Unavailable, "not ready")
		l.refused(l.grow(source, 20), codes.Unavailable, "snapshot snap")
		l.refused(l.remove(source), codes.FailedPrecondition, "snapshot snap")

		time.Sleep(time.Minute)
		l.ok(l.grow(source, 20))
		second := l.snapshot("snap", source, nil)
		l.same("later", []any{second.GetReadyToUse(), second.GetCreationTime()}, []any{true, first.GetCreationTime()})
		l.same("topology", zonesOfVolume(l.create(restore)), `["eastus2-2"]`)
		l.refused(l.tryCreate(askVolume("coarse", 10, nil).restoring(first.GetSnapshotId())), codes.InvalidArgument, "4096-byte sectors")
	})
}

func TestInstantAccessRestoresAtOnceAtTheSameSize(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		snapshot := l.snapshot("snap", l.addPremiumV2(), classValues{"instantAccessDurationMinutes": "60"})
		l.same("ready", snapshot.GetReadyToUse(), true)
		l.create(askVolume("same", 10, premiumV2).in("eastus2-1").restoring(snapshot.GetSnapshotId()))
		larger := askVolume("larger", 20, premiumV2).in("eastus2-1").restoring(snapshot.GetSnapshotId())
		l.refused(l.tryCreate(larger), codes.Unavailable, "instant access")
		time.Sleep(time.Minute)
		l.create(larger)
	})
}

func TestWaitingForSnapshotsIsAChoice(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.reconfigure(func(c *diskmanager.Config) { c.WaitForSnapshots = true })
		l.same("ready", l.snapshot("snap", l.addPremiumV2(), nil).GetReadyToUse(), true)
		l.same("complete", l.cloud.Snapshots()[0].Complete, true)

		// The caller never hears of this one, and so would never delete it.
		l.inject(sim.PutSnapshot, 1, sim.FailCopy{})
		_, err := l.trySnapshot("doomed", sim.DiskID("fast"), nil)
		l.refused(err, codes.FailedPrecondition, "failed to fill")
		l.same("left", l.snapshotNames(), "[snap]")
	})
}

func TestAFailedCopyIsReportedAndNeverRetaken(t *testing.T) {
	for i, class := range []classValues{nil, otherRegion, nil, otherRegion} {
		inDiskLabWith(t, sim.Options{Switches: sim.Switches{FailedCopyFailsSnapshot: i >= 2}}, func(l *diskLab) {
			l.cloud.AddGroup(sim.Subscription, "backups")
			source := l.addPremiumV2()
			l.inject(sim.PutSnapshot, 1, sim.FailCopy{})
			id := l.snapshot("snap", source, class).GetSnapshotId()
			time.Sleep(time.Minute)
			_, err := l.trySnapshot("snap", source, class)
			l.refused(err, codes.FailedPrecondition, "failed to fill")
			l.refused(l.tryCreate(askVolume("restored", 10, premiumV2).restoring(id)), codes.FailedPrecondition, "failed to fill")
			l.ok(l.removeSnapshot(id))
			l.same("snapshots and writes", []int{len(l.cloud.Snapshots()), l.cloud.Counts().Of(sim.PutSnapshot)}, []int{0, 1})
		})
	}
}

func TestAFailedCopyToAnotherRegionIsNeverRetaken(t *testing.T) {
	for _, failsSnapshot := range []bool{false, true} {
		inDiskLabWith(t, sim.Options{Switches: sim.Switches{FailedCopyFailsSnapshot: failsSnapshot}}, func(l *diskLab) {
			l.cloud.AddGroup(sim.Subscription, "backups")
			source := l.addDisk(sim.DiskSpec{Name: "data"})
			l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutSnapshot}, Resource: "snap", Count: 1, Effect: sim.FailCopy{}})
			l.snapshot("snap", source, otherRegion)
			time.Sleep(time.Hour)
			_, err := l.trySnapshot("snap", source, otherRegion)
			l.refused(err, codes.FailedPrecondition, "failed to fill snapshot snap")
			l.same("writes", l.cloud.Counts().Of(sim.PutSnapshot), 2)
		})
	}
}

func TestASnapshotInDoubtIsFoundAndAFailedCutIsRemoved(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		source := l.addDisk(sim.DiskSpec{Name: "data"})
		l.inject(sim.PutSnapshot, 1, sim.Fail{Code: "QuotaExceeded"})
		_, err := l.trySnapshot("snap", source, nil)
		l.refused(err, codes.FailedPrecondition)
		l.same("snapshots", l.snapshotNames(), "[]")

		l.inject(sim.PutSnapshot, 1, sim.LoseReply{})
		hasty, cancel := context.WithTimeout(l.Context(), time.Second)
		defer cancel()
		_, err = l.CreateSnapshot(hasty, &csi.CreateSnapshotRequest{Name: "snap", SourceVolumeId: source})
		l.refused(err, codes.DeadlineExceeded)
		l.same("listed before the cut", l.listSnapshots(&csi.ListSnapshotsRequest{}), "[]")
		l.same("ready", l.snapshot("snap", source, nil).GetReadyToUse(), true)
		l.same("writes", l.cloud.Counts().Of(sim.PutSnapshot), 2)
	})
}

func TestACopyToAnotherRegionSurvivesRestartsAndLeavesOneSnapshot(t *testing.T) {
	for _, sku := range []string{"Premium_LRS", "PremiumV2_LRS"} {
		inDiskLab(t, func(l *diskLab) {
			l.cloud.AddGroup(sim.Subscription, "backups")
			source := l.addDisk(sim.DiskSpec{Name: "data", SKU: sku, Zone: "1"})
			first := l.snapshot("snap", source, otherRegion)
			id := first.GetSnapshotId()
			restore := askVolume("restored", 10, classValues{"skuName": sku}).in("westus2-1").restoring(id)
			for latest := first; !latest.GetReadyToUse(); {
				got, err := l.GetSnapshot(l.Context(), &csi.GetSnapshotRequest{SnapshotId: id})
				if err != nil || !proto.Equal(got.GetSnapshot(), first) {
					l.Fatalf("GetSnapshot gave %v, %v; want %v", got, err, first)
				}
				l.same("listed", l.listSnapshots(&csi.ListSnapshotsRequest{SourceVolumeId: source}), []string{id})
				l.refused(l.tryCreate(restore), codes.Unavailable, "not ready")
				time.Sleep(25 * time.Second)
				l.restart()
				latest = l.snapshot("snap", source, otherRegion)
				l.same("ID and time", []any{latest.GetSnapshotId(), latest.GetCreationTime()}, []any{id, first.GetCreationTime()})
			}
			left := l.cloud.Snapshots()
			l.same("left", []any{l.snapshotNames(), left[0].Location, left[0].Complete}, "[[snap] westus2 true]")
			l.refused(l.tryCreate(askVolume("home", 10, classValues{"skuName": sku}).restoring(id).in("eastus2-1")), codes.InvalidArgument, "westus2", "eastus2")
			l.create(restore)
		})
	}
}

func TestAnUnfinishedOrRefusedCopyLeavesNothing(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.cloud.AddGroup(sim.Subscription, "backups")
		plain := l.addDisk(sim.DiskSpec{Name: "data"})
		for _, source := range []string{plain, l.addPremiumV2()} {
			id := l.snapshot("snap", source, otherRegion).GetSnapshotId()
			l.restart()
			l.ok(l.removeSnapshot(id))
			l.same("after a deletion", l.snapshotNames(), "[]")
		}
		l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutSnapshot}, Resource: "snap", Effect: sim.Refuse{Status: http.StatusForbidden}})
		_, err := l.trySnapshot("snap", plain, otherRegion)
		l.refused(err, codes.PermissionDenied)
		l.same("after a refusal", l.snapshotNames(), "[]")
	})
}

func TestASnapshotThatIsMerelyNamedLikeAFirstStepIsLeftAlone(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		source := l.addDisk(sim.DiskSpec{Name: "data"})
		l.snapshot("local_snap", source, nil)
		_, err := l.trySnapshot("snap", source, classValues{"location": "westus2"})
		l.refused(err, codes.AlreadyExists)
		l.ok(l.removeSnapshot("snap"))
		l.ok(l.removeSnapshot(source))
		l.same("left", []any{l.snapshotNames(), len(l.cloud.Disks())}, "[[local_snap] 1]")
	})
}

func TestCopiesAreSizedByTheRequestAndTheSource(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		source := l.addDisk(sim.DiskSpec{Name: "data", SizeGiB: 100})
		snapshot := l.snapshot("snap", source, nil).GetSnapshotId()
		for i, c := range []struct {
			asked   volumeAsked
			sizeGiB int64
			resize  string
		}{
			{askVolume("a", 200, nil).restoring(snapshot), 200, ""},
			{askVolume("b", 50, nil).restoring(snapshot), 100, ""},
			{askVolume("c", 0, nil).cloning(source), 100, ""},
			{askVolume("d", 101, nil).cloning(source), 101, "true"},
		} {
			for range 2 {
				volume := l.create(c.asked)
				l.same(fmt.Sprint("copy ", i), []any{volume.GetCapacityBytes(), volume.GetVolumeContext()["resizeRequired"], volume.GetContentSource()},
					[]any{c.sizeGiB * oneGiB, c.resize, c.asked.GetVolumeContentSource()})
			}
		}
		l.refused(l.tryCreate(askVolume("e", 49, nil).restoring(snapshot)), codes.OutOfRange, "100 GiB")
		l.refused(l.tryCreate(askVolume("e", 99, nil).cloning(source)), codes.OutOfRange, "100 GiB")
		l.refused(l.tryCreate(askVolume("e", 100, nil).cloning(sim.DiskID("absent"))), codes.NotFound)
		l.refused(l.tryCreate(askVolume("e", 100, nil).restoring(sim.SnapshotID("absent"))), codes.NotFound)
		l.inject(sim.GetSnapshot, 0, sim.Refuse{Status: http.StatusInternalServerError})
		l.refused(l.tryCreate(askVolume("e", 100, nil).restoring(snapshot)), codes.Unavailable)
	})
}

func TestACloneStaysInItsZoneIfItMayAndMovesIfItMust(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		source := l.addDisk(sim.DiskSpec{Name: "data", Zone: "1"})
		l.same("allowed", zonesOfVolume(l.create(askVolume("near", 10, nil).cloning(source).in("eastus2-2", "eastus2-1"))), `["eastus2-1"]`)
		l.same("snapshots taken", l.cloud.Counts().Of(sim.PutSnapshot), 0)
		for name, asked := range map[string]volumeAsked{
			"far":       askVolume("far", 20, nil).cloning(source),
			"converted": askVolume("converted", 10, premiumV2).cloning(source),
			"quick":     askVolume("quick", 10, premiumV2).cloning(l.addPremiumV2()),
		} {
			for range 2 {
				volume := l.create(asked.in("eastus2-2"))
				l.same(name, []any{zonesOfVolume(volume), l.disk(volume.GetVolumeId()).Zone, l.snapshotNames()}, `[["eastus2-2"] 2 []]`)
			}
		}
	})
}

func TestACloneAcrossZonesLeavesNoSnapshotWhateverFails(t *testing.T) {
	for _, kind := range []sim.CallKind{sim.PutSnapshot, sim.PutDisk, sim.DeleteSnapshot} {
		inDiskLab(t, func(l *diskLab) {
			asked := askVolume("far", 10, nil).cloning(l.addDisk(sim.DiskSpec{Name: "data", Zone: "1"})).in("eastus2-2")
			l.inject(kind, 1, sim.LoseReply{})
			if kind == sim.PutSnapshot {
				// The controller would find this one by itself, so its look fails too.
				time.AfterFunc(time.Second, func() { l.inject(sim.GetSnapshot, 4, sim.Refuse{Status: http.StatusServiceUnavailable}) })
			}
			l.refused(l.tryCreate(asked), codes.Unavailable)
			l.restart()
			l.create(asked)
			l.same("after "+string(kind), []any{l.snapshotNames(), len(l.cloud.Disks())}, "[[] 2]")
		})
	}
	inDiskLab(t, func(l *diskLab) {
		source := l.addDisk(sim.DiskSpec{Name: "data", Zone: "1"})
		asked := askVolume("far", 10, nil).cloning(source).in("eastus2-2")
		l.inject(sim.PutDisk, 1, sim.Refuse{Status: http.StatusForbidden})
		l.refused(l.tryCreate(asked), codes.PermissionDenied)
		l.same("after a refusal", l.snapshotNames(), "[]")

		l.inject(sim.PutDisk, 1, sim.Drop{})
		l.refused(l.tryCreate(asked), codes.Unavailable)
		l.ok(l.remove(source))
		l.refused(l.tryCreate(asked), codes.NotFound)
		l.same("after the source went", l.snapshotNames(), "[]")
	})
}

func TestADeniedLookDoesNotEndACloneWhoseSnapshotMayExist(t *testing.T) {
	for _, sourceHidden := range []bool{false, true} {
		inDiskLab(t, func(l *diskLab) {
			asked := askVolume("far", 10, nil).cloning(l.addDisk(sim.DiskSpec{Name: "data", Zone: "1"})).in("eastus2-2")
			l.inject(sim.PutDisk, 1, sim.Drop{})
			l.refused(l.tryCreate(asked), codes.Unavailable)
			l.restart()
			l.cloud.SetRole([]string{"*"}, []string{"*/snapshots/read"})
			if sourceHidden {
				l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.GetDisk}, Resource: "data", Count: 1, Effect: sim.Refuse{Status: http.StatusForbidden}})
			}
			// After a final code, the provisioner would not come back for a claim that has been deleted.
			l.refused(l.tryCreate(asked), codes.Unavailable)
			l.cloud.SetRole([]string{"*"}, nil)
			l.create(asked)
			l.same("snapshots", l.snapshotNames(), "[]")
		})
	}
}
