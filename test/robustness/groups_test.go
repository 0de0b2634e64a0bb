package robustness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/node/freezer"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakefreeze"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// groupsSettle is how long after its last failure a group must have left nothing, in calm weather.
const groupsSettle = 25 * time.Minute

// startFreezers turns group snapshots on.
func (w *world) startFreezers() {
	w.freezing = make(chan struct{}, 1)
	w.kubernetes.freezers = map[string]*fakefreeze.Node{}
	for _, vm := range w.nodes {
		node := &fakefreeze.Node{Name: vm.ComputerName, Limit: freezer.DefaultLimit, Freezing: w.freezing}
		if node.Link.Server = w.kubernetes.Server; w.bug.node != nil {
			w.bug.node(node)
		}
		w.kubernetes.put(fakekube.CSINode(node.Name))
		w.kubernetes.freezers[node.Name] = node
		node.Start()
	}
}

func (w *world) hasGroups() bool { return w.kubernetes != nil && w.kubernetes.freezers != nil }

// await waits for the next fault's time. A freeze is too short to be hit by chance, so most bring one of their own.
func (s *storm) await(ctx context.Context, gap time.Duration, random *rand.Rand) bool {
	for due := time.After(gap); ; {
		select {
		case <-s.freezing:
			if random.IntN(3) > 0 && pause.For(ctx, upTo(random, 4*time.Second)) == nil {
				pick(random, s.breakController, s.breakLeader, s.breakKubernetes, s.breakRequests, func(ctx context.Context) { s.breakFreezer(ctx, random) })(ctx)
			}
		case <-due:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

// breakFreezer restarts a node's plugin, or cuts it off from the API.
func (s *storm) breakFreezer(ctx context.Context, random *rand.Rand) {
	node, lasts := s.kubernetes.freezers[pick(random, s.nodes...).ComputerName], upTo(random, 30*time.Second)
	if random.IntN(2) == 0 {
		s.history.notef("the plugin of %s starts again", node.Name)
		node.Start()
	} else if broken := pick(random, &node.Link.Down, &node.Link.Mute); broken.CompareAndSwap(false, true) {
		s.history.notef("%s loses Kubernetes for %v", node.Name, lasts)
		s.undoes.Go(func() {
			_ = pause.For(ctx, lasts)
			broken.Store(false)
			node.Link.Drop()
		})
	}
}

// database has volumes that move and grow, each by itself, while one group snapshot after another is taken of them.
func (w *world) database(ctx context.Context, calm <-chan struct{}) {
	random := w.random(50)
	var users, backups sync.WaitGroup
	defer backups.Wait()
	want := call{method: snapshotGroup, class: map[string]string{"spanNodes": "true", "resourceGroup": pick(random, sim.Group, backupGroup)}}
	var members []*volume
	var records []*corev1.PersistentVolume
	for i := range 2 + random.IntN(2) {
		v, own := &volume{world: w, name: fmt.Sprint("member", i), sku: "StandardSSD_LRS", shares: 1, calm: calm}, w.random(random.Uint64())
		if w.zone != "" && random.IntN(3) == 0 {
			v.sku = premiumV2
		}
		record, created := v.provision(ctx, random, call{disk: v.name, class: map[string]string{"skuName": v.sku}, zone: w.zone})
		if !created {
			continue
		}
		members, records, want.members = append(members, v), append(records, record), append(want.members, sim.DiskID(v.name))
		users.Go(func() { v.wander(ctx, own, record, w.nodes) })
		if own := w.random(random.Uint64()); own.IntN(3) == 0 {
			users.Go(func() { _ = pause.For(ctx, upTo(own, time.Minute)); v.resize(ctx, own) })
		}
	}
	for i, last := 0, len(members) == 0; !last && ctx.Err() == nil; i++ {
		v, own := members[0], w.random(random.Uint64())
		// The last must succeed. Its user may give up on any other, and then asks for no deletion.
		last, want.snapshot = v.isCalm(), fmt.Sprint("group", i)
		if done := v.persist(ctx, random, want, func(err error) bool { return !last && isFinal(err) && random.IntN(4) == 0 }); done.err == nil {
			for !done.ready && pause.For(ctx, 20*time.Second) == nil {
				done = v.persist(ctx, random, want, nil)
			}
			w.checkGroup(done.group)
			done.method = removeGroup
			backups.Go(func() { _ = pause.For(ctx, upTo(own, time.Minute)); v.persist(ctx, own, done, nil) })
		}
		_ = pause.For(ctx, upTo(random, 40*time.Second))
	}
	users.Wait()
	for i, v := range members {
		v.reclaim(ctx, random, records[i])
	}
}

func (c call) askAboutGroup(ctx context.Context, service csi.GroupControllerServer) call {
	if c.method == snapshotGroup {
		reply, err := service.CreateVolumeGroupSnapshot(ctx, &csi.CreateVolumeGroupSnapshotRequest{Name: c.snapshot, SourceVolumeIds: c.members, Parameters: c.class})
		c.group, c.ready, c.err = reply.GetGroupSnapshot(), reply.GetGroupSnapshot().GetReadyToUse(), err
		return c
	}
	req := &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: c.group.GetGroupSnapshotId()}
	for _, member := range c.group.GetSnapshots() {
		req.SnapshotIds = append(req.SnapshotIds, member.GetSnapshotId())
	}
	_, c.err = service.DeleteVolumeGroupSnapshot(ctx, req)
	return c
}

// checkGroup wants no member to have been writable between the first cut and the last.
func (w *world) checkGroup(group *csi.VolumeGroupSnapshot) {
	var cuts []time.Time
	for _, stored := range w.cloud.Snapshots() {
		if slices.ContainsFunc(group.GetSnapshots(), func(member *csi.Snapshot) bool { return member.GetSnapshotId() == stored.ID }) && stored.Complete {
			cuts = append(cuts, stored.CutAt)
		}
	}
	if len(cuts) < len(group.GetSnapshots()) || len(cuts) == 0 {
		w.history.add(entry{violation: "lost backup: " + group.GetGroupSnapshotId() + " was reported ready, and is not whole"})
		return
	}
	first, last := slices.MinFunc(cuts, time.Time.Compare), slices.MaxFunc(cuts, time.Time.Compare)
	for _, member := range group.GetSnapshots() {
		for _, node := range w.kubernetes.freezers {
			if node.WritableBetween(member.GetSourceVolumeId(), first, last) {
				w.history.add(entry{violation: fmt.Sprintf("inconsistent group: %s of %s could be written on %s", diskName(member.GetSourceVolumeId()), group.GetGroupSnapshotId(), node.Name)})
			}
		}
	}
}

// checkFreezers is for the end.
func (w *world) checkFreezers() {
	for _, node := range w.kubernetes.freezers {
		if _, longest := node.Freezes(); longest > freezer.DefaultLimit {
			w.history.add(entry{violation: fmt.Sprintf("frozen too long: %s, for %v", node.Name, longest)})
		}
	}
	for _, lease := range fakekube.List[coordinationv1.Lease](w.kubernetes.Server) {
		if strings.Contains(lease.Name, "-group-") {
			w.history.left = append(w.history.left, lease.Name)
		}
	}
}
