package driver

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
)

var instantAccess = classValues{"instantAccessDurationMinutes": "60", "resourceGroup": "backups"}

// replica starts a second controller on the same Azure.
func (l *diskLab) replica() *diskLab {
	other := &diskLab{T: l.T, cloud: l.cloud, api: l.api, stop: func() {}}
	other.restart()
	return other
}

// wantHeld checks that the disk neither goes nor grows until the snapshot is complete.
func (l *diskLab) wantHeld(disk, snapshot string) {
	l.Helper()
	l.refused(l.remove(disk), codes.FailedPrecondition, snapshot)
	l.refused(l.grow(disk, 100), codes.Unavailable, snapshot)
	time.Sleep(2 * time.Minute)
	l.ok(l.grow(disk, 100))
	l.ok(l.remove(disk))
	l.same("the snapshot is complete", l.storedSnapshot(snapshot).Complete, true)
}

func TestAReadySnapshotOutlivesARestart(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.cloud.AddGroup(sim.Subscription, "backups")
		disk := l.addPremiumV2()
		l.same("ready", l.snapshot("nightly", disk, instantAccess).GetReadyToUse(), true)
		l.restart()
		l.wantHeld(disk, "nightly")
	})
}

func TestGrowthAtAnyMomentOfACutSparesTheSnapshot(t *testing.T) {
	for offset := -3 * time.Second; offset < 7*time.Second; offset += 250 * time.Millisecond {
		for _, replicas := range []int{1, 2} {
			inDiskLab(t, func(l *diskLab) {
				l.cloud.AddGroup(sim.Subscription, "backups")
				disk, grower := l.addPremiumV2(), l
				if replicas == 2 {
					grower = l.replica()
					defer grower.stop()
				}
				var growth sync.WaitGroup
				growth.Go(func() { time.Sleep(max(offset, 0)); _ = grower.grow(disk, 100) })
				time.Sleep(max(-offset, 0))
				l.snapshot("nightly", disk, instantAccess)
				growth.Wait()
				time.Sleep(2 * time.Minute)
				if !l.storedSnapshot("nightly").Complete {
					l.Errorf("growth at %v by one of %d replicas broke the snapshot", offset, replicas)
				}
			})
		}
	}
}

func TestASnapshotThatAnotherProgramTookIsFound(t *testing.T) {
	for name, c := range map[string]struct {
		group  string
		record func(id, disk string) fakekube.Object
	}{
		"in the disk's group": {sim.Group, nil},
		"by its content":      {"backups", func(id, disk string) fakekube.Object { return fakekube.SnapshotContent("content", id, disk) }},
		"by its class":        {"backups", func(_, _ string) fakekube.Object { return fakekube.SnapshotClass("class", "resourcegroup", "backups") }},
	} {
		t.Run(name, func(t *testing.T) {
			inKubeLab(t, func(l *diskLab, api *fakekube.Server) {
				l.cloud.AddGroup(sim.Subscription, "backups")
				disk := l.addPremiumV2()
				source, err := azure.ParseID(disk, azure.TypeDisk)
				l.ok(err)
				client, err := simclient.New(l.cloud, azure.Options{})
				l.ok(err)
				defer client.Close()
				id := azure.ID{Group: azure.Group{Subscription: sim.Subscription, Name: c.group}, Type: azure.TypeSnapshot, Name: "theirs"}
				l.ok(client.CreateSnapshot(l.Context(), azure.Snapshot{ID: id, Source: source, Location: sim.Location, Incremental: true, InstantAccessMinutes: 60}))
				if c.record != nil {
					api.Put(c.record(id.String(), disk))
				}
				l.wantHeld(disk, "theirs")
			})
		})
	}
}

func TestADeletedSnapshotHoldsNothing(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		disk := l.addPremiumV2()
		for _, name := range []string{"first", "second"} {
			l.snapshot(name, disk, nil)
			time.Sleep(5 * time.Minute)
		}
		l.ok(l.removeSnapshot(l.snapshot("third", disk, nil).GetSnapshotId()))
		l.same("tags left on the disk", len(l.disk(disk).Tags), 1)
		l.ok(l.remove(disk))
	})
}

func TestASnapshotIsKeptWhileARestoreReadsIt(t *testing.T) {
	inKubeLab(t, func(l *diskLab, api *fakekube.Server) {
		l.cloud.AddGroup(sim.Subscription, "restores")
		id := l.snapshot("nightly", l.addPremiumV2(), nil).GetSnapshotId()
		time.Sleep(2 * time.Minute)
		class := classValues{"skuName": "PremiumV2_LRS", "resourceGroup": "restores"}
		api.Put(fakekube.Volume("restored", l.create(askVolume("restored", 10, class).in(sim.Location+"-1").restoring(id)).GetVolumeId()))
		l.restart()
		l.refused(l.removeSnapshot(id), codes.FailedPrecondition, "restored")
		time.Sleep(2 * time.Minute)
		l.ok(l.removeSnapshot(id))
	})
}

func protectionOf(resource sim.Disk) (fields []any) {
	for _, path := range []string{"networkAccessPolicy", "publicNetworkAccess", "encryption.type", "encryption.diskEncryptionSetId"} {
		fields = append(fields, resourceField(resource.JSON(), "properties."+path))
	}
	return fields
}

const doubleKey = "EncryptionAtRestWithPlatformAndCustomerKeys"

func TestEveryCopyKeepsItsSourcesProtection(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		one, two := sim.Location+"-1", sim.Location+"-2"
		source := l.create(askVolume("data", 10, classValues{"diskEncryptionSetID": encryptionSet, "diskEncryptionType": doubleKey}).in(one)).GetVolumeId()
		want := protectionOf(l.disk(source))
		for name, class := range map[string]classValues{"incremental": nil, "full": {"incremental": "false"}} {
			id := l.snapshot(name, source, class).GetSnapshotId()
			l.same(name, protectionOf(l.storedSnapshot(name).Disk), want)
			l.same("its restore", protectionOf(l.disk(l.create(askVolume("from-"+name, 10, nil).restoring(id)).GetVolumeId())), want)
		}
		for _, zone := range []string{one, two} {
			l.same("a clone", protectionOf(l.disk(l.create(askVolume("in-"+zone, 10, nil).in(zone).cloning(source)).GetVolumeId())), want)
		}

		open := classValues{"networkAccessPolicy": "AllowAll", "publicNetworkAccess": "Enabled", "dataAccessAuthMode": "AzureActiveDirectory"}
		id := l.snapshot("open", source, open).GetSnapshotId()
		l.same("a snapshot whose class opens it", protectionOf(l.storedSnapshot("open").Disk)[:2], "[AllowAll Enabled]")
		plain := l.create(askVolume("plain", 10, classValues{"diskEncryptionType": "EncryptionAtRestWithPlatformKey"}).restoring(id)).GetVolumeId()
		l.same("a restore whose class drops the key", protectionOf(l.disk(plain)), "[DenyAll Disabled EncryptionAtRestWithPlatformKey <nil>]")
		l.same("its sign-in", resourceField(l.disk(plain).JSON(), "properties.dataAccessAuthMode"), "AzureActiveDirectory")
	})
}

func TestACopyThatCannotKeepItsKeyIsRefused(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		const elsewhere = "00000000-0000-0000-0000-00000000beef"
		l.cloud.AddGroup(elsewhere, sim.Group)
		source := l.create(askVolume("data", 10, classValues{"diskEncryptionSetID": encryptionSet, "diskAccessID": computePath + "diskAccesses/link"})).GetVolumeId()
		l.refused(l.tryCreate(askVolume("clone", 10, classValues{"subscriptionID": elsewhere}).cloning(source)), codes.InvalidArgument, "diskEncryptionSetID")
		for _, class := range []classValues{{"location": "westus3"}, {"subscriptionID": elsewhere, "incremental": "false"}} {
			_, err := l.trySnapshot("far", source, class)
			l.refused(err, codes.InvalidArgument, "diskEncryptionSetID")
		}
		l.same("disks and snapshots", []int{len(l.cloud.Disks()), len(l.cloud.Snapshots())}, "[1 0]")

		far := computePath + "diskEncryptionSets/far"
		for !l.snapshot("far", source, classValues{"location": "westus3", "diskEncryptionSetID": far}).GetReadyToUse() {
			time.Sleep(10 * time.Second)
		}
		// A private endpoint serves one region, so the copy is closed.
		l.same("the copy", protectionOf(l.storedSnapshot("far").Disk), "[DenyAll Disabled EncryptionAtRestWithCustomerKey "+far+"]")
	})
}

type reasons chan reason.Reason

func (r reasons) Record(event cluster.Event) { r <- event.Reason }

func TestALockKeepsNoResultFromItsCaller(t *testing.T) {
	for name, take := range map[string]func(l *diskLab, source string){
		"a clone": func(l *diskLab, source string) {
			l.create(askVolume("clone", 10, classValues{"tags": "owner=shop"}).in(sim.Location + "-2").cloning(source))
		},
		"a copy in another region": func(l *diskLab, source string) {
			for !l.snapshot("far", source, classValues{"location": "westus3", "tags": "owner=shop"}).GetReadyToUse() {
				time.Sleep(10 * time.Second)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inDiskLab(t, func(l *diskLab) {
				events := make(reasons, 10)
				l.reconfigure(func(c *diskmanager.Config) { c.Recorder = events })
				lock := l.inject(sim.DeleteSnapshot, 0, sim.Refuse{Status: 409, Code: "ScopeLocked"})
				take(l, l.addDisk(sim.DiskSpec{Name: "data", Zone: "1"}))
				helper := l.cloud.Snapshots()[0]
				l.same("the tag that a policy may demand", helper.Tags["owner"], "shop")
				l.same("the event", <-events, "TemporarySnapshotLeft")

				l.restart()
				ctx, stop := context.WithCancel(l.Context())
				defer stop()
				go l.config.Disks.SweepSteps(ctx)
				time.Sleep(time.Hour)
				lock.Remove()
				time.Sleep(time.Hour)
				l.cloud.ResetHistory()
				time.Sleep(time.Hour)
				l.same("disks and snapshots, and requests since", []int{len(l.cloud.Disks()) + len(l.cloud.Snapshots()), l.cloud.Counts().Total()}, "[2 0]")
			})
		})
	}
}

func TestAChangeOfCachingIsPendingUntilItHolds(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id, none := l.addDisk(sim.DiskSpec{Name: "data"}), classValues{"cachingMode": "None"}
		l.addNode(sim.NodeSpec{Name: "node"})
		l.publish(id, "node")
		l.refused(l.modify(id, none), codes.FailedPrecondition, "ReadOnly", "VM node")
		l.ok(l.unpublish(id, "node"))
		l.publish(id, "node")
		l.ok(l.modify(id, none))
	})
}

func TestAGroupForSnapshotsNeedsNoRightToDisks(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.cloud.AddGroup(sim.Subscription, "backups")
		id := l.snapshot("nightly", l.addDisk(sim.DiskSpec{Name: "data"}), classValues{"resourceGroup": "backups"}).GetSnapshotId()
		denied := l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListDisks}, Resource: "/subscriptions/" + sim.Subscription + "/resourceGroups/backups/providers/Microsoft.Compute/disks", Effect: sim.Refuse{Status: 403}})
		l.ok(l.removeSnapshot(id))
		l.same("denied lists", denied.Hits(), 1)
	})
}

// A write replaces all of a disk's tags, so one that rests on a stale read drops the latest.
func TestAGuardDropsNoTagThatWasJustWritten(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		disk := l.addPremiumV2()
		l.inject(sim.GetDisk, 0, sim.Stale{Age: 15 * time.Second})
		l.ok(l.modify(disk, classValues{"tags": "owner=shop"}))
		l.snapshot("nightly", disk, nil)
		l.same("the tag", l.disk(disk).Tags["owner"], "shop")
	})
}
