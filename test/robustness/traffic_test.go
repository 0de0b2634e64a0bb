package robustness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

const (
	backupGroup = "backups"
	premiumV2   = "PremiumV2_LRS"
	// copyEnds is longer than a snapshot's background copies take, even behind those of the disk's other snapshots.
	copyEnds = 4 * time.Minute
)

// volume acts for one claim as Kubernetes and the sidecars do. It creates a disk, moves it from node to node while
// it is grown, changed, cloned and backed up, and deletes it.
type volume struct {
	*world
	name, sku string
	shares    int
	// calm is closed when the faults have stopped.
	calm <-chan struct{}
}

func (v *volume) isCalm() bool {
	select {
	case <-v.calm:
		return true
	default:
		return false
	}
}

func (v *volume) live(ctx context.Context, actor uint64) {
	random := v.random(actor)
	var users, backups sync.WaitGroup
	defer backups.Wait()
	spawn := func(group *sync.WaitGroup, work func(*rand.Rand)) {
		own := v.random(random.Uint64())
		group.Go(func() { work(own) })
	}
	record, created := v.provision(ctx, random, call{disk: v.name, class: map[string]string{"skuName": v.sku, "maxShares": strconv.Itoa(v.shares)}, zone: v.zone})
	if !created {
		return
	}
	// Each user of a shared disk keeps to its own nodes.
	for user := range v.shares {
		var nodes []sim.Node
		for i := user; i < len(v.nodes); i += v.shares {
			nodes = append(nodes, v.nodes[i])
		}
		spawn(&users, func(random *rand.Rand) { v.wander(ctx, random, record, nodes) })
	}
	for _, chore := range []func(context.Context, *rand.Rand){v.resize, v.clone} {
		if random.IntN(3) == 0 || (v.sku == premiumV2 && random.IntN(2) == 0) {
			spawn(&users, func(random *rand.Rand) { _ = pause.For(ctx, upTo(random, time.Minute)); chore(ctx, random) })
		}
	}
	if v.sku == premiumV2 || random.IntN(4) == 0 {
		// A claim cannot go while it is being snapshotted, but it can while the snapshot lives on.
		users.Add(1)
		spawn(&backups, func(random *rand.Rand) { v.backUp(ctx, random, users.Done) })
	}
	users.Wait()
	v.reclaim(ctx, random, record)
}

// provision may give up at a final error, as when the claim has been deleted meanwhile. Nothing then asks for a deletion.
func (v *volume) provision(ctx context.Context, random *rand.Rand, want call) (_ *corev1.PersistentVolume, created bool) {
	want.method = create
	if v.persist(ctx, random, want, func(err error) bool { return isFinal(err) && random.IntN(2) == 0 }).err != nil {
		return nil, false
	}
	record := fakekube.Volume(want.disk, sim.DiskID(want.disk))
	v.kubernetes.put(record)
	return record, true
}

func (v *volume) reclaim(ctx context.Context, random *rand.Rand, record *corev1.PersistentVolume) {
	v.kubernetes.put(fakekube.Going(record))
	if v.kubernetes != nil && random.IntN(6) == 0 {
		moved := fakekube.Volume("moved-"+record.Name, strings.ToUpper(record.Spec.CSI.VolumeHandle))
		v.kubernetes.put(moved)
		v.persist(ctx, random, call{method: remove, disk: record.Name, premature: true}, always)
		v.kubernetes.remove(moved)
	}
	asked := time.Now()
	v.persist(ctx, random, call{method: remove, disk: record.Name}, nil)
	v.kubernetes.remove(record)
	if own := v.random(random.Uint64()); v.history.bin && time.Since(asked) < binPeriod/3 && own.IntN(3) == 0 {
		v.afterlife.Go(func() { v.regret(ctx, own, record.Name) })
	}
}

func always(error) bool { return true }

// wander ends with one visit in calm weather, whose publish must succeed.
func (v *volume) wander(ctx context.Context, random *rand.Rand, record *corev1.PersistentVolume, nodes []sim.Node) {
	for last := false; !last && ctx.Err() == nil; {
		node := pick(random, nodes...)
		last = v.isCalm()
		attachment := fakekube.Attachment(record, node.ComputerName, nil)
		v.kubernetes.put(attachment)
		// A pod may be rescheduled before its disk has come, and is if its node is full.
		giveUp := func(err error) bool { return fault.Is(err, fault.Exhausted) || (!last && random.IntN(4) == 0) }
		on := call{method: publish, disk: v.name, node: node.ID}
		if done := v.persist(ctx, random, on, giveUp); done.err == nil {
			attachment = fakekube.Attachment(record, node.ComputerName, map[string]string{"LUN": strconv.Itoa(done.lun)})
			v.kubernetes.put(attachment)
			v.kubernetes.setMounted(node.ComputerName, record, true)
			if random.IntN(4) == 0 {
				v.persist(ctx, random, on, always)
			}
			if v.kubernetes != nil && random.IntN(8) == 0 {
				v.kubernetes.put(fakekube.Going(attachment))
				v.persist(ctx, random, call{method: unpublish, disk: v.name, node: node.ID, premature: true}, always)
			}
			_ = pause.For(ctx, upTo(random, pick(random, 5*time.Second, 2*time.Minute)))
			v.kubernetes.setMounted(node.ComputerName, record, false)
		}
		v.kubernetes.put(fakekube.Going(attachment))
		v.persist(ctx, random, call{method: unpublish, disk: v.name, node: node.ID}, nil)
		v.kubernetes.remove(attachment)
		_ = pause.For(ctx, upTo(random, pick(random, time.Millisecond, 20*time.Second)))
	}
}

func (v *volume) resize(ctx context.Context, random *rand.Rand) {
	for step := range 1 + random.IntN(2) {
		v.persist(ctx, random, call{method: pick(random, grow, grow, modify), disk: v.name, sizeGiB: 20 + step}, nil)
	}
}

func (v *volume) clone(ctx context.Context, random *rand.Rand) {
	v.copyFrom(ctx, random, call{disk: v.name + "-clone", source: sim.DiskID(v.name), zone: pick(random, "1", "2")})
}

func (v *volume) copyFrom(ctx context.Context, random *rand.Rand, want call) {
	want.class = map[string]string{"skuName": v.sku}
	if record, created := v.provision(ctx, random, want); created {
		_ = pause.For(ctx, upTo(random, 10*time.Second))
		v.reclaim(ctx, random, record)
	}
}

// backUp takes a snapshot, calls taken, and later checks, restores and deletes the snapshot.
func (v *volume) backUp(ctx context.Context, random *rand.Rand, taken func()) {
	want := call{method: snapshot, disk: v.name, snapshot: v.name + "-backup", class: map[string]string{"resourceGroup": pick(random, sim.Group, backupGroup)}}
	switch {
	case random.IntN(5) == 0:
		want.class["location"] = "westus3"
	case v.sku == premiumV2 && random.IntN(4) > 0:
		want.class["instantAccessDurationMinutes"] = "60"
	}
	_ = pause.For(ctx, upTo(random, time.Minute))
	failed := func(err error) bool { return reason.Of(err) == reason.CopyFailed }
	done := v.persist(ctx, random, want, failed)
	for done.err == nil && !done.ready && pause.For(ctx, 20*time.Second) == nil {
		done = v.persist(ctx, random, want, failed)
	}
	taken()
	content := fakekube.SnapshotContent(want.snapshot, want.snapshotID(), sim.DiskID(v.name))
	v.kubernetes.put(content)
	if done.ready {
		if want.class["location"] == "" && random.IntN(2) == 0 {
			v.copyFrom(ctx, random, call{disk: v.name + "-restore", source: want.snapshotID(), zone: "1"})
		}
		_ = pause.For(ctx, copyEnds)
		v.history.add(entry{checked: &call{snapshot: want.snapshot, truth: v.truthOf(want)}})
	}
	v.kubernetes.put(fakekube.Going(content))
	want.method = removeSnapshot
	if asked := time.Now(); v.history.bin && done.ready {
		v.afterlife.Go(func() { v.watchBin(ctx, want, asked) })
	}
	v.persist(ctx, random, want, nil)
	v.kubernetes.remove(content)
}

// persist repeats a call, with waits that double, until it succeeds or giveUp says so. It returns the last attempt.
func (v *volume) persist(ctx context.Context, random *rand.Rand, want call, giveUp func(error) bool) call {
	want.shared = v.shares > 1 && want.disk == v.name
	for wait := time.Second; ; wait = min(2*wait, time.Minute) {
		timeout := pick(random, 10*time.Minute, 10*time.Minute, upTo(random, 5*time.Second))
		var twin sync.WaitGroup
		if random.IntN(8) == 0 {
			twin.Go(func() { v.send(ctx, want, strings.ToUpper(sim.DiskID(want.disk)), timeout) })
		}
		done := v.send(ctx, want, sim.DiskID(want.disk), timeout)
		twin.Wait()
		if done.err == nil || (giveUp != nil && giveUp(done.err)) || pause.For(ctx, wait) != nil {
			return done
		}
	}
}

// stroll takes a new volume through its life on an Azure at rest, where no call has cause to be slow or to fail.
func (w *world) stroll(ctx context.Context) {
	const name = "latecomer"
	w.cloud.SetTiming(sim.TypicalTiming())
	node := pick(w.random(3), w.nodes...).ID
	for _, step := range []method{create, publish, unpublish, remove} {
		w.send(ctx, call{method: step, disk: name, node: node, zone: w.zone, atRest: true}, sim.DiskID(name), 10*time.Minute)
	}
}

// outsider attaches and detaches a disk of its own, with no regard for the controller, until ctx ends.
// Azure may refuse any of its writes, which changes nothing for the checker.
func (w *world) outsider(ctx context.Context, actor uint64) {
	random := w.random(actor)
	disk := []string{must(w.cloud.AddDisk(sim.DiskSpec{Name: fmt.Sprint(foreignPrefix, actor), Zone: w.zone})).ID}
	for ctx.Err() == nil {
		node := pick(random, w.nodes...).ID
		if random.IntN(2) == 0 {
			_ = w.cloud.Attach(node, disk[0], -1)
		} else {
			_ = w.cloud.StartWrite(node, disk, nil)
		}
		if pause.For(ctx, upTo(random, 3*time.Minute)) != nil {
			return
		}
		if random.IntN(2) == 0 {
			_ = w.cloud.Detach(node, disk[0])
		} else {
			_ = w.cloud.StartWrite(node, nil, disk)
		}
		_ = pause.For(ctx, upTo(random, time.Minute))
	}
}
