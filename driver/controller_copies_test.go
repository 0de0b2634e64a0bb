package driver

import (
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

func TestACopyToAnotherRegionIsReadyOnlyAt100Percent(t *testing.T) {
	inDiskLabWith(t, sim.Options{Switches: sim.Switches{NewCopyReadsAvailable: true}}, func(l *diskLab) {
		l.cloud.AddGroup(sim.Subscription, "backups")
		source := l.addDisk(sim.DiskSpec{Name: "data"})
		for !l.snapshot("snap", source, otherRegion).GetReadyToUse() {
			time.Sleep(time.Second)
		}
		left := l.cloud.Snapshots()
		l.same("left, and complete", []any{l.snapshotNames(), left[0].Complete}, "[[snap] true]")
	})
}

func TestARestoreNamesTheRightThatItLacks(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		snapshot := l.snapshot("snap", l.addDisk(sim.DiskSpec{Name: "data"}), nil)
		l.cloud.SetRole(nil, []string{"Microsoft.Compute/disks/beginGetAccess/action"})
		l.refused(l.tryCreate(askVolume("restored", 10, nil).restoring(snapshot.GetSnapshotId())), codes.PermissionDenied, "disks/beginGetAccess/action")
	})
}

func TestAnAttachThatWaitsForAnInstantAccessSnapshotSaysSo(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inDiskLab(t, func(l *diskLab) {
			disk, former := l.addPremiumV2(), l.addNode(sim.NodeSpec{Name: "former", Zone: "1"})
			l.addNode(sim.NodeSpec{Name: "next", Zone: "1", FaultDomain: 1})
			l.ok(l.cloud.Attach(former.ID, disk, 0))
			l.snapshot("snap", disk, classValues{"instantAccessDurationMinutes": "60"})
			l.ok(l.cloud.Detach(former.ID, disk))
			if restart {
				l.restart()
			}
			publish := &csi.ControllerPublishVolumeRequest{VolumeId: disk, NodeId: "next", VolumeCapability: blockAccess(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER)}
			_, err := l.ControllerPublishVolume(l.Context(), publish)
			l.refused(err, codes.Unavailable, "instant-access snapshot snap", "fault domain")
			time.Sleep(time.Minute)
			_, err = l.ControllerPublishVolume(l.Context(), publish)
			l.ok(err)
		})
	}
}
