package driver

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

const (
	aDay = 24 * time.Hour
	// purgeLag is the most that the manual allows between something's time and its purge, with room for Azure's own.
	purgeLag = 20 * time.Minute
)

var keptForADay = classValues{"keepDeletedFor": "1d"}

func inBinLab(t *testing.T, test func(*diskLab, *fakekube.Server)) {
	t.Helper()
	inKubeLab(t, func(l *diskLab, api *fakekube.Server) {
		api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: "this-cluster"}})
		test(l, api)
	})
}

// binned makes a disk, and deletes it into the bin.
func (l *diskLab) binned(name string, parameters classValues) string {
	l.Helper()
	id := l.create(askVolume(name, 1, parameters)).GetVolumeId()
	l.ok(l.remove(id))
	if _, marked := tags.MarkOf(l.disk(id).Tags); !marked {
		l.Fatalf("the deleted disk has the tags %v", l.disk(id).Tags)
	}
	return id
}

func TestTheBinKeepsForItsPeriodAcrossARestart(t *testing.T) {
	inBinLab(t, func(l *diskLab, _ *fakekube.Server) {
		l.cloud.AddGroup(sim.Subscription, "elsewhere")
		l.binned("far", classValues{"keepDeletedFor": "1d", "resourceGroup": "elsewhere"})
		source := l.create(askVolume("near", 1, keptForADay)).GetVolumeId()
		l.ok(l.removeSnapshot(l.snapshot("backup", source, keptForADay).GetSnapshotId()))
		l.ok(l.remove(source))
		l.restart()
		time.Sleep(aDay - 5*time.Minute)
		l.same("disks and snapshots just before their time", []int{len(l.cloud.Disks()), len(l.cloud.Snapshots())}, []int{2, 1})
		time.Sleep(5*time.Minute + purgeLag)
		l.same("disks and snapshots after it", []int{len(l.cloud.Disks()), len(l.cloud.Snapshots())}, []int{0, 0})
	})
}

func TestTheControllersPeriodCoversWhatHasNoneOfItsOwn(t *testing.T) {
	inBinLab(t, func(l *diskLab, api *fakekube.Server) {
		l.reconfigure(func(c *diskmanager.Config) { c.KeepDeletedFor = diskmanager.Period(aDay) })
		l.ok(l.remove(l.create(askVolume("scratch", 1, classValues{"keepDeletedFor": "0"})).GetVolumeId()))
		l.same("disks after that of a class which opts out", len(l.cloud.Disks()), 0)

		upstreams := l.addDisk(sim.DiskSpec{Name: "old", Tags: map[string]string{"k8s-azure-created-by": "kubernetes-azure-dd"}})
		volume := fakekube.Volume("data", upstreams)
		volume.Spec.StorageClassName, volume.Spec.CSI.FSType = "fast", "xfs"
		api.Put(fakekube.Going(volume))
		time.Sleep(time.Second)
		l.ok(l.remove(upstreams))
		l.same("what its volume knew", tags.OriginOf(l.disk(upstreams).Tags, false), tags.Origin{
			Cluster: "this-cluster", Namespace: "default", Name: "data", Class: "fast", VolumeMode: "Filesystem", FSType: "xfs", AccessMode: "ReadWriteOnce",
		})

		l.reconfigure(nil)
		l.ok(l.remove(upstreams))
		l.same("disks after a repeat, with the bin off", len(l.cloud.Disks()), 1)
	})
}

func TestWhatIsWantedAgainLeavesTheBin(t *testing.T) {
	for name, want := range map[string]func(l *diskLab, api *fakekube.Server, id string){
		"named by a volume": func(_ *diskLab, api *fakekube.Server, id string) { api.Put(fakekube.Volume("again", id)) },
		"attached": func(l *diskLab, _ *fakekube.Server, id string) {
			l.ok(l.cloud.Attach(l.addNode(sim.NodeSpec{Name: "rescue"}).ID, id, 0))
		},
		"attached for a while": func(l *diskLab, _ *fakekube.Server, id string) {
			vm := l.addNode(sim.NodeSpec{Name: "rescue"}).ID
			l.ok(l.cloud.Attach(vm, id, 0))
			l.ok(l.cloud.Detach(vm, id))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBinLab(t, func(l *diskLab, api *fakekube.Server) {
				id := l.binned("data", keptForADay)
				time.Sleep(time.Hour)
				want(l, api, id)
				time.Sleep(3 * aDay)
				l.same("its mark", l.disk(id).Tags[tags.Deleted], "")
			})
		})
	}
}

func TestOnlyOurOwnSoundMarkIsPurged(t *testing.T) {
	inBinLab(t, func(l *diskLab, _ *fakekube.Server) {
		due := func(cluster string) string {
			return tags.Mark{Cluster: cluster, Deleted: time.Now(), Due: time.Now()}.String()
		}
		for name, mark := range map[string]string{"ours": due("this-cluster"), "neighbours": due("another"), "damaged": "this-cluster today now"} {
			l.addDisk(sim.DiskSpec{Name: name, Tags: map[string]string{tags.Deleted: mark}})
		}
		time.Sleep(3 * aDay)
		l.disk(sim.DiskID("neighbours"))
		l.disk(sim.DiskID("damaged"))
		l.same("disks", len(l.cloud.Disks()), 2)
	})
}

func TestADeletionFailsIfItsDiskCannotBeKept(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id := l.create(askVolume("data", 1, keptForADay)).GetVolumeId()
		l.refused(l.remove(id), codes.FailedPrecondition, "needs the Kubernetes API")
		l.disk(id)
	})
	inBinLab(t, func(l *diskLab, _ *fakekube.Server) {
		id := l.addDisk(sim.DiskSpec{Name: "edited", Tags: map[string]string{tags.KeepDeletedFor: "a week"}})
		l.refused(l.remove(id), codes.FailedPrecondition, tags.KeepDeletedFor, "a week", "7d")
		l.disk(id)
	})
}

func TestAChosenNameStaysTakenInTheBin(t *testing.T) {
	inBinLab(t, func(l *diskLab, _ *fakekube.Server) {
		class := classValues{"keepDeletedFor": "1d", "diskName": "ledger"}
		id := l.binned("first", class)
		l.refused(l.tryCreate(askVolume("second", 1, class)), codes.AlreadyExists, "recycle bin", "azdisk undelete")
		// The provisioner deletes a disk whose volume it could not store, and asks again.
		l.create(askVolume("first", 1, class))
		l.same("its mark", l.disk(id).Tags[tags.Deleted], "")
	})
}

func TestAPeriodThatDoesNotParseIsRefused(t *testing.T) {
	inBinLab(t, func(l *diskLab, _ *fakekube.Server) {
		source := l.addDisk(sim.DiskSpec{Name: "source"})
		for _, period := range []string{"7", "7 days", "1w", "-1h", "1.5d", "366d", "99999d", "true"} {
			class := classValues{"keepDeletedFor": period}
			l.refused(l.tryCreate(askVolume("data", 1, class)), codes.InvalidArgument, period, "7d")
			_, err := l.trySnapshot("backup", source, class)
			l.refused(err, codes.InvalidArgument, period, "7d")
		}
		l.same("disks and snapshots", []int{len(l.cloud.Disks()), len(l.cloud.Snapshots())}, []int{1, 0})
	})
}
