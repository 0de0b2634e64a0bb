package driver

import (
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// mountedDisk is a disk that a running pod uses.
type mountedDisk struct {
	*diskLab
	api        *fakekube.Server
	id         string
	vm         sim.Node
	node       *corev1.Node
	volume     *corev1.PersistentVolume
	attachment *storagev1.VolumeAttachment
}

func withMountedDisk(t *testing.T, test func(mountedDisk)) {
	t.Helper()
	inKubeLab(t, func(l *diskLab, api *fakekube.Server) {
		m := mountedDisk{diskLab: l, api: api, id: l.addDisk(sim.DiskSpec{Name: "data"}), vm: l.addNode(sim.NodeSpec{Name: "node"})}
		m.node, m.volume = fakekube.Node("node", m.vm.ProviderID, ""), fakekube.Volume("first", m.id)
		m.attachment = fakekube.Attachment(m.volume, "node", classValues{"LUN": "0"})
		l.publish(m.id, "node")
		api.Put(fakekube.Using(m.node, m.volume), m.volume, m.attachment, fakekube.Pod(m.volume, "node", corev1.PodRunning))
		test(m)
	})
}

func (m mountedDisk) wantAttached(want bool) {
	m.Helper()
	m.same("attached", len(m.disk(m.id).Holders) > 0, want)
}

func TestADiskStaysWhileAnotherAttachmentNamesIt(t *testing.T) {
	for name, known := range map[string]bool{"the node lists it": true, "it has only just been asked for": false} {
		t.Run(name, func(t *testing.T) {
			withMountedDisk(t, func(m mountedDisk) {
				twin := fakekube.Volume("second", strings.ToUpper(m.id))
				other := fakekube.Attachment(twin, "node", nil)
				m.api.Put(twin, other, fakekube.Going(m.attachment), m.node)
				if known {
					m.api.Put(fakekube.Using(m.node, twin))
				}
				time.Sleep(time.Second)
				m.ok(m.unpublish(m.id, "node"))
				m.wantAttached(true)

				m.api.Put(m.node, fakekube.Going(other))
				m.ok(m.unpublish(twin.Spec.CSI.VolumeHandle, "node"))
				m.wantAttached(false)
			})
		})
	}
}

func TestADiskIsNotDetachedUnderItsPod(t *testing.T) {
	for name, settle := range map[string]func(mountedDisk){
		"the pod ends":   func(m mountedDisk) { m.api.Put(m.node) },
		"the VM is off":  func(m mountedDisk) { m.ok(m.cloud.SetPower(m.vm.ID, sim.Deallocated)) },
		"the VM is gone": func(m mountedDisk) { m.ok(m.cloud.DeleteNode(m.vm.ID)) },
		"the node is out of service": func(m mountedDisk) {
			m.node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
			m.api.Put(fakekube.Using(m.node, m.volume))
		},
		// Kubernetes lists it as in use, and after a failed detach as attached too.
		"the pod waits for this very detach": func(m mountedDisk) { m.api.Put(fakekube.Pod(m.volume, "node", corev1.PodPending)) },
		"the pod has only just come back": func(m mountedDisk) {
			node := fakekube.Using(m.node, m.volume)
			node.Status.VolumesAttached = nil
			m.api.Put(node)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withMountedDisk(t, func(m mountedDisk) {
				m.api.Put(fakekube.Going(m.attachment))
				m.refused(m.unpublish(m.id, "node"), codes.FailedPrecondition, "pod default/first")
				m.refused(m.unpublish(m.id, ""), codes.FailedPrecondition, "pod default/first")
				m.wantAttached(true)
				settle(m)
				m.ok(m.unpublish(m.id, "node"))
				m.wantAttached(false)
			})
		})
	}
}

func TestKubernetesOwnTimerPullsNoDiskFromARunningVM(t *testing.T) {
	withMountedDisk(t, func(m mountedDisk) {
		silent := fakekube.Using(m.node, m.volume)
		silent.Status.VolumesAttached, silent.Status.Conditions = nil, nil
		m.api.Put(silent, fakekube.Going(m.attachment))
		m.api.Delete(fakekube.Pod(m.volume, "node", corev1.PodRunning))
		m.refused(m.unpublish(m.id, "node"), codes.FailedPrecondition, "out of service")
		m.ok(m.cloud.SetPower(m.vm.ID, sim.Deallocated))
		m.ok(m.unpublish(m.id, "node"))
	})
}

func TestNothingIsDestroyedWhileKubernetesCannotBeAsked(t *testing.T) {
	withMountedDisk(t, func(m mountedDisk) {
		spare := m.addDisk(sim.DiskSpec{Name: "spare"})
		snapshot := m.snapshot("backup", spare, nil).GetSnapshotId()
		m.diskLab.api.Down.Store(true)
		for _, err := range []error{m.unpublish(m.id, "node"), m.remove(spare), m.removeSnapshot(snapshot)} {
			m.refused(err, codes.Unavailable, "Kubernetes")
		}
		m.wantAttached(true)
		m.same("disks and snapshots", []int{len(m.cloud.Disks()), len(m.cloud.Snapshots())}, "[2 1]")
	})
}

func TestADiskIsKeptWhileAnotherVolumeNamesIt(t *testing.T) {
	for name, keep := range map[string]func(*corev1.PersistentVolume){
		"bound":                   func(*corev1.PersistentVolume) {},
		"not bound yet":           func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeAvailable },
		"released, retained":      func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeReleased },
		"bound, and deleted":      func(v *corev1.PersistentVolume) { v.DeletionTimestamp = new(metav1.Now()) },
		"of a driver beside ours": func(v *corev1.PersistentVolume) { v.Spec.CSI.Driver = "other.example.com" },
	} {
		t.Run(name, func(t *testing.T) {
			inKubeLab(t, func(l *diskLab, api *fakekube.Server) {
				id := l.addDisk(sim.DiskSpec{Name: "data"})
				moved := fakekube.Volume("moved", strings.ToUpper(id))
				keep(moved)
				api.Put(fakekube.Going(fakekube.Volume("old", id)), moved)
				l.refused(l.remove(id), codes.FailedPrecondition, `PersistentVolume "moved"`)
				l.same("disks", len(l.cloud.Disks()), 1)

				api.Put(fakekube.Going(moved))
				l.ok(l.remove(id))
				l.same("disks", len(l.cloud.Disks()), 0)
			})
		})
	}
}

func TestARepeatedDeleteSparesTheNextClaimsDisk(t *testing.T) {
	inKubeLab(t, func(l *diskLab, api *fakekube.Server) {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: "second"}}
		id := l.create(askVolume("pvc-second", 10, classValues{
			"diskName": "data", sidecarPrefix + "pvc/name": claim.Name, sidecarPrefix + "pvc/namespace": claim.Namespace,
		})).GetVolumeId()
		// The new claim's PersistentVolume does not exist yet.
		api.Put(claim, fakekube.Going(fakekube.Volume("pvc-first", id)))
		l.refused(l.remove(id), codes.FailedPrecondition, "shop/data")
		api.Delete(claim)
		l.ok(l.remove(id))
	})
}

func TestASnapshotIsKeptWhileAnotherContentNamesIt(t *testing.T) {
	inKubeLab(t, func(l *diskLab, api *fakekube.Server) {
		disk := l.addDisk(sim.DiskSpec{Name: "data"})
		id := l.snapshot("backup", disk, nil).GetSnapshotId()
		imported := fakekube.SnapshotContent("imported", "BACKUP", "")
		api.Put(fakekube.Going(fakekube.SnapshotContent("taken", id, disk)), imported)
		l.refused(l.removeSnapshot(id), codes.FailedPrecondition, `VolumeSnapshotContent "imported"`)
		l.same("snapshots", l.snapshotNames(), "[backup]")
		api.Put(fakekube.Going(imported))
		l.ok(l.removeSnapshot(id))
		l.same("snapshots", l.snapshotNames(), "[]")
	})
}

func TestADeleteThatWasHeldBackLooksAgain(t *testing.T) {
	inKubeLab(t, func(l *diskLab, api *fakekube.Server) {
		id := l.addDisk(sim.DiskSpec{Name: "data"})
		l.inject(sim.DeleteDisk, 1, sim.Refuse{Status: 429, RetryAfter: 20 * time.Second})
		l.refused(l.remove(id), codes.Unavailable)
		var meanwhile sync.WaitGroup
		meanwhile.Go(func() { time.Sleep(10 * time.Second); api.Put(fakekube.Volume("moved", id)) })
		l.refused(l.remove(id), codes.FailedPrecondition, "moved")
		meanwhile.Wait()
		l.same("disks", len(l.cloud.Disks()), 1)
	})
}
