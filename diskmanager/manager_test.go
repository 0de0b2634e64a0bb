package diskmanager_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
	"github.com/azdisk/azdisk-csi/vmset"
)

const gib = 1 << 30

// world is a Manager against the simulator, in fake time.
type world struct {
	*testing.T
	*diskmanager.Manager
	cloud *sim.Cloud
	ctx   context.Context
}

func run(t *testing.T, test func(world)) { runWith(t, azure.Options{}, test) }

func runWith(t *testing.T, options azure.Options, test func(world)) {
	synctest.Test(t, func(t *testing.T) {
		w := world{T: t, cloud: sim.New(sim.Options{Timing: sim.TypicalTiming()}), ctx: t.Context()}
		defer w.cloud.Close()
		client, err := simclient.New(w.cloud, options)
		w.ok(err)
		defer client.Close()
		home, operations := azure.Group{Subscription: sim.Subscription, Name: sim.Group}, inflight.NewSet()
		members := vmset.NewMembership(vmset.MembershipConfig{Client: client, Groups: []azure.Group{home}})
		defer members.Close()
		w.Manager = diskmanager.New(diskmanager.Config{Client: client, Operations: operations, Nodes: members, Home: home, Location: sim.Location})
		defer w.Close()
		defer operations.Close()
		test(w)
	})
}

func (w world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w world) refused(err error, want reason.Reason) {
	w.Helper()
	if err == nil || reason.Of(err) != want {
		w.Fatalf("got %s, want %s", reason.Text(err), want)
	}
}

func (w world) holds(disks, snapshots int) {
	w.Helper()
	if len(w.cloud.Disks()) != disks || len(w.cloud.Snapshots()) != snapshots {
		w.Errorf("Azure has %d disks and %d snapshots, want %d and %d", len(w.cloud.Disks()), len(w.cloud.Snapshots()), disks, snapshots)
	}
}

func spec(name string, sizeGiB int64) diskmanager.Spec {
	return diskmanager.Spec{Name: name, Capacity: diskmanager.Capacity{Required: sizeGiB * gib}}
}

func (w world) create(spec diskmanager.Spec) azure.ID {
	w.Helper()
	created, err := w.Create(w.ctx, spec)
	w.ok(err)
	return created.ID
}

func (w world) truth(id azure.ID) sim.Disk {
	disk, _ := w.cloud.Disk(id.String())
	return disk
}

func TestARetryFindsItsDiskAndAnotherRequestDoesNot(t *testing.T) {
	run(t, func(w world) {
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutDisk}, Count: 1, Effect: sim.LoseReply{}})
		if _, err := w.Create(w.ctx, spec("data", 10)); err != nil && !reason.Of(err).Transient() {
			w.Fatalf("a lost reply gave a final error: %v", err)
		}
		id := w.create(spec("data", 10))
		_, err := w.Create(w.ctx, spec("data", 20))
		w.refused(err, reason.NameTaken)
		squatter := spec("other", 10)
		squatter.DiskName = id.Name
		_, err = w.Create(w.ctx, squatter)
		w.refused(err, reason.NameTaken)
		if w.holds(1, 0); w.truth(id).SizeGiB != 10 {
			w.Errorf("the disk has %d GiB", w.truth(id).SizeGiB)
		}
	})
}

func TestAFailedCreationLeavesNothing(t *testing.T) {
	run(t, func(w world) {
		w.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutDisk}, Effect: sim.Fail{Code: "InternalDiskManagementError"}})
		_, err := w.Create(w.ctx, spec("data", 10))
		w.refused(err, reason.AzureFailed)
		w.holds(0, 0)
	})
}

func TestADiskIsDeletedOnlyOnceItIsDetached(t *testing.T) {
	run(t, func(w world) {
		id := w.create(spec("data", 10))
		node, err := w.cloud.AddNode(sim.NodeSpec{Name: "node"})
		w.ok(err)
		w.ok(w.cloud.Attach(node.ID, id.String(), 0))
		w.refused(w.Delete(w.ctx, id), reason.DiskInUse)
		w.ok(w.cloud.Detach(node.ID, id.String()))
		time.Sleep(time.Minute)
		w.ok(w.Delete(w.ctx, id))
		w.ok(w.Delete(w.ctx, id))
		w.holds(0, 0)
	})
}

func TestADiskGrowsAndChangesButNeverShrinks(t *testing.T) {
	run(t, func(w world) {
		id := w.create(spec("data", 10))
		for _, size := range []int64{20, 15} {
			_, err := w.Expand(w.ctx, id, diskmanager.Capacity{Required: size * gib})
			w.ok(err)
		}
		_, err := w.Modify(w.ctx, id, diskmanager.Change{Performance: diskmanager.Performance{SKU: diskmanager.PremiumLRS}})
		w.ok(err)
		_, err = w.Modify(w.ctx, id, diskmanager.Change{Performance: diskmanager.Performance{SKU: diskmanager.UltraSSDLRS}})
		w.refused(err, reason.InvalidRequest)
		if disk := w.truth(id); disk.SizeGiB != 20 || disk.SKU != "Premium_LRS" {
			w.Errorf("the disk is %s, of %d GiB", disk.SKU, disk.SizeGiB)
		}
	})
}

func TestNoChangeIsSentWhileTheDiskIsBeingDetached(t *testing.T) {
	run(t, func(w world) {
		id := w.create(spec("data", 10))
		node, err := w.cloud.AddNode(sim.NodeSpec{Kind: sim.Uniform, Pool: "pool"})
		w.ok(err)
		w.ok(w.cloud.Attach(node.ID, id.String(), 0))
		time.Sleep(time.Minute)
		w.ok(w.cloud.StartWrite(node.ID, nil, []string{id.String()}))
		_, err = w.Expand(w.ctx, id, diskmanager.Capacity{Required: 20 * gib})
		w.refused(err, reason.VolumeBusy)
	})
}

func TestASnapshotIsTakenOnceRestoredAndDeleted(t *testing.T) {
	run(t, func(w world) {
		disk, other := w.create(spec("data", 10)), w.create(spec("other", 10))
		var snapshot diskmanager.Snapshot
		for deadline := time.Now().Add(time.Hour); !snapshot.Ready && time.Now().Before(deadline); time.Sleep(time.Minute) {
			var err error
			snapshot, err = w.CreateSnapshot(w.ctx, diskmanager.SnapshotSpec{Name: "backup", Source: disk})
			w.ok(err)
		}
		_, err := w.CreateSnapshot(w.ctx, diskmanager.SnapshotSpec{Name: "backup", Source: other})
		w.refused(err, reason.NameTaken)
		if listed, err := w.Snapshots(w.ctx, disk); err != nil || len(listed) != 1 || listed[0].SourceVolume != disk.String() {
			w.Errorf("listed %+v, %v", listed, err)
		}

		restore := spec("restored", 10)
		restore.Source = snapshot.ID
		if source := w.truth(w.create(restore)).Source; source != snapshot.ID.String() {
			w.Errorf("the restored disk is a copy of %q", source)
		}
		w.holds(3, 1)
		w.ok(w.DeleteSnapshot(w.ctx, snapshot.ID))
		w.holds(3, 0)
	})
}

func TestACloneIsNoSmallerThanItsSourceAndLeavesNoSnapshot(t *testing.T) {
	run(t, func(w world) {
		source := spec("data", 10)
		source.SKU, source.Placement.Preferred = diskmanager.PremiumV2LRS, []diskmanager.Zone{{Region: sim.Location, Number: "1"}}
		clone := source
		clone.Name, clone.Source, clone.Capacity.Required = "clone", w.create(source), 5*gib
		_, err := w.Create(w.ctx, clone)
		w.refused(err, reason.SizeOutOfRange)
		clone.Capacity.Required = 20 * gib
		if created, err := w.Create(w.ctx, clone); err != nil || !created.LargerThanSource {
			w.Errorf("got %+v, %v", created, err)
		}
		w.holds(2, 0)
	})
}

func TestNothingIsWrittenOnceTheTermIsOver(t *testing.T) {
	var over atomic.Bool
	mayWrite := func() error {
		if over.Load() {
			return reason.ShuttingDown.Errorf("the term is over")
		}
		return nil
	}
	runWith(t, azure.Options{MayWrite: mayWrite}, func(w world) {
		id := w.create(spec("data", 10))
		over.Store(true)
		w.refused(w.Delete(w.ctx, id), reason.ShuttingDown)
		_, err := w.Create(w.ctx, spec("more", 10))
		w.refused(err, reason.ShuttingDown)
		w.holds(1, 0)
	})
}
