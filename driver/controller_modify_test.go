package driver

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/vmset"
)

func TestADiskGrowsWhileAttachedAndNeverShrinks(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id := l.addDisk(sim.DiskSpec{Name: "data", Tags: classValues{"keep": "me"}})
		l.ok(l.cloud.Attach(l.addNode(sim.NodeSpec{Name: "holder"}).ID, id, 0))
		for _, size := range []int64{20, 20, 5} {
			l.ok(l.grow(id, size))
		}
		l.same("disk", []any{l.disk(id).SizeGiB, l.disk(id).Tags, l.cloud.Counts().Of(sim.PatchDisk)}, "[20 map[keep:me] 1]")
		l.refused(l.grow(id, 40000), codes.OutOfRange, "32767")
		l.refused(l.grow(sim.DiskID("absent"), 20), codes.NotFound)
		l.refused(l.grow("https://account.blob.example/vhds/data.vhd", 20), codes.InvalidArgument, "unmanaged")

		l.reconfigure(func(c *diskmanager.Config) { c.OfflineExpansionOnly = true })
		l.refused(l.grow(id, 30), codes.FailedPrecondition, "switched off", "VM holder")
	})
}

func TestGrowthThatNeedsADetachSaysSo(t *testing.T) {
	for _, inner := range []bool{false, true} {
		inDiskLabWith(t, sim.Options{Switches: sim.Switches{ResizeCodesInner: inner}}, func(l *diskLab) {
			node := l.addNode(sim.NodeSpec{Name: "holder"})
			for id, size := range map[string]int64{l.addDisk(sim.DiskSpec{Name: "large"}): 5000, l.addDisk(sim.DiskSpec{Name: "shared", MaxShares: 2}): 20} {
				l.ok(l.cloud.Attach(node.ID, id, -1))
				l.refused(l.grow(id, size), codes.FailedPrecondition, "stop the pods", "VM holder")
				l.ok(l.cloud.Detach(node.ID, id))
				l.ok(l.grow(id, size))
			}
		})
	}
}

func TestAChangeInDoubtIsWaitedForAndNotRepeated(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id := l.addDisk(sim.DiskSpec{Name: "data"})
		l.inject(sim.PatchDisk, 1, sim.LoseReply{})
		l.refused(l.grow(id, 20), codes.Unavailable)
		l.ok(l.grow(id, 20))
		l.same("size and writes", []int{l.disk(id).SizeGiB, l.cloud.Counts().Of(sim.PatchDisk)}, []int{20, 1})

		l.inject(sim.PatchDisk, 1, sim.Fail{Code: "InternalOperationError"})
		l.refused(l.grow(id, 30), codes.Unavailable)
		l.ok(l.grow(id, 30))
		l.same("size", l.disk(id).SizeGiB, 30)
	})
}

func TestNoChangeOverlapsAnAttachOrADetach(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		l.addNode(sim.NodeSpec{Name: "node"})
		id := l.addDisk(sim.DiskSpec{Name: "data"})
		volume, err := azure.ParseVolume(id)
		l.ok(err)
		for _, move := range []func() error{
			func() error {
				_, err := l.attacher.Attach(l.Context(), vmset.AttachRequest{Volume: volume, Node: "node"})
				return err
			},
			func() error { return l.attacher.Detach(l.Context(), volume, "node") },
		} {
			done := make(chan error)
			go func() { done <- move() }()
			time.Sleep(time.Second)
			l.refused(l.remove(id), codes.Aborted)
			l.refused(l.grow(id, 20), codes.Aborted)
			l.refused(l.modify(id, classValues{"tags": "a=b"}), codes.Aborted)
			l.ok(<-done)
		}
		l.ok(l.grow(id, 20))
	})
}

func TestModifyChangesWhatIsNamedInOneWrite(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id := l.addDisk(sim.DiskSpec{Name: "data", SizeGiB: 600, Tags: classValues{"keep": "me", "Team": "old"}})
		fast := l.addPremiumV2()
		for range 2 {
			l.ok(l.modify(id, classValues{"skuName": "premium_lrs", "tier": "P40", "enableBursting": "true", "cachingMode": "none", "tags": "team=new"}))
			l.ok(l.modify(fast, classValues{"DiskIOPSReadWrite": "4000", "DiskMBpsReadWrite": "200"}))
		}
		disk := l.disk(id)
		l.same("disk", []any{disk.SKU, resourceField(disk.JSON(), "properties.tier"), resourceField(disk.JSON(), "properties.burstingEnabled"), disk.Tags},
			"[Premium_LRS P40 true map[azdisk-caching-mode:None keep:me team:new]]")
		l.same("figures", []int{l.disk(fast).IOPS, l.disk(fast).MBps}, []int{4000, 200})
		l.same("writes", l.cloud.Counts().Of(sim.PatchDisk), 2)

		time.Sleep(12 * time.Hour)
		l.ok(l.modify(id, classValues{"enableBursting": "false"}))
		l.same("bursting", resourceField(l.disk(id).JSON(), "properties.burstingEnabled"), false)
	})
}

func TestModifyRefusesWhatItCannotChangeAndChangesNothing(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		id, fast, large := l.addDisk(sim.DiskSpec{Name: "data"}), l.addPremiumV2(), l.addDisk(sim.DiskSpec{Name: "large", SizeGiB: 4096})
		for _, c := range []struct{ id, key, value, cause string }{
			{id, "maxShares", "2", "cannot be changed"},
			{id, "fsType", "xfs", "cannot be changed"},
			{id, "zoned", "true", "cannot be changed"},
			{id, "nonsense", "1", "unknown"},
			{id, "DiskIOPSReadWrite", "4000", "need PremiumV2_LRS"},
			{id, "skuName", "UltraSSD_LRS", "cannot convert"},
			{fast, "skuName", "Premium_LRS", "cannot convert"},
			{fast, "cachingMode", "ReadOnly", "use None"},
			{fast, "DiskIOPSReadWrite", "900000", "must be between"},
			{large, "cachingMode", "ReadOnly", "4096 GiB"},
		} {
			l.refused(l.modify(c.id, classValues{c.key: c.value, "tags": "a=b"}), codes.InvalidArgument, c.cause)
			l.same("tags", len(l.disk(c.id).Tags), 0)
		}
		l.ok(l.cloud.Attach(l.addNode(sim.NodeSpec{Name: "holder"}).ID, id, 0))
		l.refused(l.modify(id, classValues{"skuName": "Premium_LRS"}), codes.InvalidArgument, "stop the pods", "VM holder")
	})
}

func TestTheNextAttachFollowsTheDisksTags(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		node := l.addNode(sim.NodeSpec{Name: "node"})
		id := l.create(askVolume("pvc-1", 10, classValues{"cachingMode": "ReadWrite"})).GetVolumeId()
		l.ok(l.modify(id, classValues{"cachingMode": "None"}))
		volume, err := azure.ParseVolume(id)
		l.ok(err)
		_, err = l.attacher.Attach(l.Context(), vmset.AttachRequest{Volume: volume, Node: "node", Caching: "ReadWrite"})
		l.ok(err)
		node, _ = l.cloud.Node(node.ID)
		l.same("caching", node.Model[0].Caching, "None")
	})
}

// volumeMarks stands in for the events and labels of PersistentVolumes.
type volumeMarks struct {
	mu       sync.Mutex
	handle   string
	labelled map[string]string
	reasons  []string
}

func (m *volumeMarks) Record(event cluster.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reasons = append(m.reasons, event.PersistentVolume+":"+string(event.Reason))
}

func (m *volumeMarks) SetVolumeLabel(_ context.Context, volume, _, _ string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.labelled[volume] = m.handle
	return nil
}

func (m *volumeMarks) RemoveVolumeLabel(_ context.Context, volume, _ string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.labelled, volume)
	return nil
}

func (m *volumeMarks) LabelledVolumes(context.Context, string) (map[string]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.labelled), nil
}

func (m *volumeMarks) seen() (labels int, reasons []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.labelled), slices.Compact(slices.Clone(m.reasons))
}

func TestAConversionIsReportedAcrossARestart(t *testing.T) {
	for takes, want := range map[time.Duration]string{
		time.Hour:      "[pv:SKUMigrationStarted pv:SKUMigrationProgress pv:SKUMigrationCompleted]",
		11 * time.Hour: "[pv:SKUMigrationStarted pv:SKUMigrationProgress pv:SKUMigrationTimeout pv:SKUMigrationCompleted]",
	} {
		inDiskLab(t, func(l *diskLab) {
			l.cloud.SetTiming(sim.Timing{Conversion: sim.Fixed(takes)})
			id := l.addDisk(sim.DiskSpec{Name: "data", Zone: "1", Tags: classValues{tags.VolumeName: "pv"}})
			marks := &volumeMarks{handle: id, labelled: map[string]string{}}
			l.reconfigure(func(c *diskmanager.Config) { c.Recorder, c.Labels = marks, marks })
			l.ok(l.modify(id, premiumV2))
			time.Sleep(15 * time.Minute)
			labels, _ := marks.seen()
			l.same("labels meanwhile", labels, 1)
			l.refused(l.grow(id, 20), codes.Unavailable, "% copied")

			l.restart()
			time.Sleep(takes)
			labels, reasons := marks.seen()
			l.same("labels at the end", labels, 0)
			l.same("events", reasons, want)
		})
	}
}

func TestARestoreToPremiumV2IsReported(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		marks := &volumeMarks{labelled: map[string]string{}}
		l.reconfigure(func(c *diskmanager.Config) { c.Recorder = marks })
		snapshot := l.snapshot("snap", l.addDisk(sim.DiskSpec{Name: "data"}), nil)
		l.create(askVolume("pv", 10, premiumV2).in("eastus2-1").restoring(snapshot.GetSnapshotId()))
		time.Sleep(3 * time.Minute)
		_, reasons := marks.seen()
		l.same("events", reasons, "[pv:SKUMigrationStarted pv:SKUMigrationCompleted]")
	})
}

func TestNoChangeOverlapsADetachFromBeforeARestart(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		node := l.addNode(sim.NodeSpec{Kind: sim.Uniform, Pool: "pool"})
		id := l.addDisk(sim.DiskSpec{Name: "data"})
		l.ok(l.cloud.Attach(node.ID, id, 0))
		l.ok(l.cloud.StartWrite(node.ID, nil, []string{id}))
		l.refused(l.grow(id, 20), codes.Aborted, "being detached")
		l.same("resizes", l.cloud.Counts().Of(sim.PatchDisk), 0)
		time.Sleep(time.Minute)
		l.ok(l.grow(id, 20))
	})
}
