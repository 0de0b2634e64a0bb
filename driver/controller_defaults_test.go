package driver

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

func TestABlobIsNotReportedAsDeleted(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		const blob = "https://account.blob.example/vhds/data.vhd"
		l.refused(l.remove(blob), codes.FailedPrecondition, blob)
		err := l.remove(blob + "?sig=secret")
		if l.refused(err, codes.FailedPrecondition); strings.Contains(err.Error(), "secret") {
			l.Errorf("the signature is in: %v", err)
		}
	})
}

func TestAZoneRedundantDiskStaysSo(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id := l.create(askVolume("data", 10, classValues{"skuName": "Premium_ZRS"})).GetVolumeId()
		l.refused(l.modify(id, classValues{"skuName": "Premium_LRS"}), codes.InvalidArgument, "zone", "clone")
		l.ok(l.modify(id, classValues{"skuName": "StandardSSD_ZRS"}))
		l.same("the SKU", l.disk(id).SKU, "StandardSSD_ZRS")
	})
}

func TestADeniedLookAfterARestartIsNotFinal(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id := l.create(askVolume("data", 10, nil)).GetVolumeId()
		l.snapshot("backup", id, nil)
		l.restart()
		l.cloud.SetRole([]string{"*"}, []string{"*/read"})
		l.refused(l.tryCreate(askVolume("data", 10, nil)), codes.Unavailable, "denied")
		_, err := l.trySnapshot("backup", id, nil)
		l.refused(err, codes.Unavailable, "denied")
	})
}

func TestOneServerErrorDoesNotFailASnapshot(t *testing.T) {
	for _, effect := range []sim.Effect{sim.Refuse{Status: 502}, sim.LoseReply{Status: 502}} {
		inDiskLab(t, func(l *diskLab) {
			id := l.create(askVolume("data", 10, nil)).GetVolumeId()
			l.inject(sim.PutSnapshot, 1, effect)
			l.snapshot("backup", id, nil)
			l.same("snapshots", l.snapshotNames(), "[backup]")
		})
	}
}

func TestAPodOnANodeWithNoZoneGetsADiskWithNone(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.same("zones", zonesOfVolume(l.create(askVolume("data", 10, nil).in("", sim.Location+"-2"))), `[""]`)
		// No such node could attach this one.
		fast := askVolume("fast", 10, classValues{"skuName": "PremiumV2_LRS"}).in("", sim.Location+"-2")
		l.same("zones", zonesOfVolume(l.create(fast)), `["eastus2-2"]`)
	})
}

func TestAZoneThatCannotHaveTheDiskIsPassedOver(t *testing.T) {
	for _, refusal := range []sim.Refuse{
		{Status: 400, Code: "InvalidAvailabilityZone"},
		{Status: 400, Code: "InvalidParameter", Message: "SKU PremiumV2_LRS is not supported for resource type Disk in this region."},
	} {
		inDiskLab(t, func(l *diskLab) {
			class, one, two := classValues{"skuName": "PremiumV2_LRS"}, sim.Location+"-1", sim.Location+"-2"
			l.inject(sim.PutDisk, 1, refusal)
			l.same("zones", zonesOfVolume(l.create(askVolume("data", 10, class).in(one, two))), `["`+two+`"]`)
			l.inject(sim.PutDisk, 1, refusal)
			l.refused(l.tryCreate(askVolume("more", 10, class).in(one)), codes.ResourceExhausted, refusal.Code)
			l.same("disks", len(l.cloud.Disks()), 1)
		})
	}
}

func TestAChangeMayRepeatWhatCannotChange(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id := l.addDisk(sim.DiskSpec{Name: "data", SKU: "Premium_LRS", Zone: "1"})
		l.refused(l.modify(id, classValues{"skuName": "PremiumV2_LRS", "LogicalSectorSize": "4096"}), codes.InvalidArgument, "LogicalSectorSize", "512")
		l.same("the SKU", l.disk(id).SKU, "Premium_LRS")
		l.refused(l.modify(sim.DiskID("absent"), classValues{"fsType": "xfs"}), codes.InvalidArgument, "fsType")
		l.ok(l.modify(id, classValues{"skuName": "PremiumV2_LRS", "LogicalSectorSize": "512", "maxShares": "1", "resourceGroup": strings.ToUpper(sim.Group)}))
		l.same("the SKU", l.disk(id).SKU, "PremiumV2_LRS")
	})
}

func TestLongNamesThatDifferLateGiveTwoDisks(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		for _, replica := range []string{"0", "1", "1"} {
			l.create(askVolume("pvc-"+replica, 10, classValues{"diskName": strings.Repeat("a", 90) + replica}))
		}
		l.same("disks", len(l.cloud.Disks()), 2)
	})
}

func TestTagsAsPeopleTypeThem(t *testing.T) {
	for list, want := range map[string]string{
		"team=db\ntier=gold\n":      "map[team:db tier:gold]",
		"team=db,\r\ntier=gold\r\n": "map[team:db tier:gold]",
		`size=19",kind=rack`:        `map[kind:rack size:19"]`,
		`motto="go",team=db`:        `map[motto:"go" team:db]`,
	} {
		got, err := parseTags(list, "")
		if l := (&diskLab{T: t}); err == nil {
			l.same(list, got, want)
		} else {
			t.Errorf("%q: %v", list, err)
		}
	}
	inDiskLab(t, func(l *diskLab) {
		refused := func(class classValues, words ...string) {
			l.Helper()
			l.refused(l.tryCreate(askVolume("data", 10, class)), codes.InvalidArgument, words...)
		}
		refused(classValues{"tags": `dn="CN=a,OU=b"`}, "quote", keyTagDelimiter)
		refused(classValues{"tags": `dn='CN=a,OU=b'`}, "quote", keyTagDelimiter)
		refused(classValues{"tags": "claim=${pvc.name}"}, "${pvc.name}", "${pvc.metadata.name}")
		refused(classValues{"diskName": "${PVC.metadata.name}"}, "${pvc.metadata.name}")
		_, err := l.trySnapshot("backup", l.addDisk(sim.DiskSpec{Name: "old"}), classValues{"tags": "claim=${pvc.metadata.name}"})
		l.refused(err, codes.InvalidArgument, "template")
	})
}

func TestWhatCanNeverWorkOnTheNodeIsRefusedAtCreation(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		create := func(sizeGiB int64, class classValues) error {
			asked := askVolume("data", sizeGiB, class).in(sim.Location + "-1")
			asked.VolumeCapabilities[0].AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}}
			return l.tryCreate(asked)
		}
		advanced := func(file, value string) classValues {
			return classValues{"perfProfile": "advanced", "device-setting/" + file: value}
		}
		l.refused(create(10, classValues{"skuName": "PremiumV2_LRS", "fsBlockSize": "1024"}), codes.InvalidArgument, "fsBlockSize", "4096")
		l.refused(create(16384, classValues{"fsType": "ext3"}), codes.InvalidArgument, "ext3", "ext4")
		l.refused(create(4096, classValues{"fsType": "ext2", "fsBlockSize": "1024"}), codes.InvalidArgument, "ext2")
		l.refused(create(10, advanced("queue/read_ahead_kb", "4Mi")), codes.InvalidArgument, "4Mi", "number")
		l.refused(create(10, advanced("queue/scheduler", "mq deadline")), codes.InvalidArgument, "scheduler")
		l.same("disks", len(l.cloud.Disks()), 0)
		l.ok(create(16383, classValues{"fsType": "ext3", "fsBlockSize": "4096", "perfProfile": "advanced", "device-setting/queue/scheduler": "none"}))
	})
}

func TestACreateThatHasSentNothingEndsWithItsCaller(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.inject(sim.PutDisk, 1, sim.Refuse{Status: 429, RetryAfter: time.Minute})
		l.refused(l.tryCreate(askVolume("data", 10, nil)), codes.Unavailable)
		ctx, cancel := context.WithTimeout(l.Context(), 10*time.Second)
		defer cancel()
		_, err := l.CreateVolume(ctx, askVolume("data", 10, nil).CreateVolumeRequest)
		l.refused(err, codes.DeadlineExceeded)
		time.Sleep(time.Hour)
		l.same("disks", len(l.cloud.Disks()), 0)
		l.create(askVolume("data", 10, nil))
	})
}

func TestAFailedCreationIsRemovedAfterItsCallerHasLeft(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.inject(sim.PutDisk, 1, sim.Fail{Code: "InternalDiskManagementError"})
		ctx, cancel := context.WithTimeout(l.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := l.CreateVolume(ctx, askVolume("data", 10, nil).CreateVolumeRequest)
		l.refused(err, codes.DeadlineExceeded)
		time.Sleep(time.Minute)
		l.same("writes and disks", []int{l.cloud.Counts().Of(sim.PutDisk), len(l.cloud.Disks())}, "[1 0]")
	})
}
