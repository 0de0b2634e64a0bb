package inventory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

const parallelReads = 8

// Listed is one volume of a listing.
type Listed struct {
	Handle string
	// SizeBytes is 0 if it is not known.
	SizeBytes int64
	// Nodes are the CSI IDs of those that the volume is attached to.
	Nodes []string
}

// Records returns the orchestrator's volumes or, with no orchestrator, the disks that have been found and their nodes.
func (v *Inventory) Records(ctx context.Context) ([]cluster.PlacedVolume, error) {
	if v.config.Records != nil {
		records, err := v.config.Records.PlacedVolumes(ctx)
		if err != nil {
			return nil, fault.Unavailable.Errorf("read the cluster's volumes: %w", err)
		}
		return records, nil
	}
	holders, err := v.holdingNodes(ctx)
	var records []cluster.PlacedVolume
	for key, disk := range v.disks.all() {
		if !disk.Absent && (disk.Value.Ours || disk.ID.Group.Key() == v.config.Home.Key()) {
			records = append(records, HeldBy(disk.ID.String(), holders[key]))
		}
	}
	return records, err
}

// HeldBy stands in for a record where there is no orchestrator.
func HeldBy(id string, nodes []string) cluster.PlacedVolume {
	volume := cluster.PlacedVolume{Volume: cluster.Volume{ID: id}}
	for _, node := range nodes {
		volume.Placements = append(volume.Placements, cluster.Placement{Node: node})
	}
	return volume
}

// holdingNodes maps each volume's Key to the nodes that have it. A disk's view can trail by minutes, so its VM's comes first.
func (v *Inventory) holdingNodes(ctx context.Context) (map[string][]string, error) {
	vms, held, ids := v.vms.all(), map[string][]string{}, []azure.ID(nil)
	for key, vm := range vms {
		held[key] = slices.AppendSeq(slices.Clone(vm.Value.leaving), maps.Keys(vm.Value.LUNs))
		if len(held[key]) > 0 {
			ids = append(ids, vm.ID)
		}
	}
	for volume, disk := range v.disks.all() {
		for _, holder := range disk.Value.Holders {
			if key := holder.Key(); vms[key].asOf.IsZero() {
				held[key], ids = append(held[key], volume), append(ids, holder)
			}
		}
	}
	names, err := v.config.Membership.NodesOf(ctx, ids)
	if err != nil {
		return nil, fmt.Errorf("find the nodes that hold the disks: %w", err)
	}
	nodes := map[string][]string{}
	for key, node := range names {
		for _, volume := range held[key] {
			nodes[volume] = append(nodes[volume], node)
		}
	}
	return nodes, nil
}

// Volumes lists every volume on record, wherever it is, and the disks that the controller has just made.
//
// Kubernetes' attacher compares handles byte for byte, and takes a volume that is
// missing here as detached. So each spelling on record gets its own entry, and a
// recorded attachment is left out only when a read of the node's VM confirms that it is gone.
func (v *Inventory) Volumes(ctx context.Context) ([]Listed, error) {
	ctx = azure.WithPriority(ctx, azure.Background)
	if err := v.RefreshWhole(ctx); err != nil {
		return nil, err
	}
	records, err := v.Records(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := v.holdingNodes(ctx)
	if err != nil {
		return nil, err
	}
	// A handle that cannot be parsed cannot have been attached.
	handles, recorded := map[string]azure.Volume{}, map[string]bool{}
	unseen := map[string][]azure.Volume{}
	for _, record := range records {
		if volume, err := azure.ParseVolume(record.ID); err == nil {
			handles[record.ID], recorded[volume.Key()] = volume, true
			for _, p := range record.Placements {
				if !slices.Contains(nodes[volume.Key()], p.Node) {
					unseen[p.Node] = append(unseen[p.Node], volume)
				}
			}
		}
	}
	v.confirm(ctx, unseen, nodes)
	disks := v.disks.all()
	for key, disk := range disks {
		if disk.Value.Ours && !recorded[key] {
			handles[disk.ID.String()] = azure.Volume{Disk: disk.ID}
		}
	}
	listed, ids := make([]Listed, 0, len(handles)), nodeIDsIn(records)
	for handle, volume := range handles {
		on := ids.of(nodes[volume.Key()])
		if disk := disks[volume.Key()]; !disk.Absent || len(on) > 0 {
			listed = append(listed, Listed{Handle: handle, SizeBytes: disk.Value.SizeBytes, Nodes: on})
		}
	}
	return listed, ctx.Err()
}

// nodeIDs holds the CSI IDs that differ from their nodes' names. The attacher compares these byte for byte too.
type nodeIDs map[string]string

func nodeIDsIn(records []cluster.PlacedVolume) nodeIDs {
	ids := nodeIDs{}
	for _, record := range records {
		for _, p := range record.Placements {
			if p.NodeID != "" && p.NodeID != p.Node {
				ids[p.Node] = p.NodeID
			}
		}
	}
	return ids
}

func (ids nodeIDs) of(names []string) (found []string) {
	for _, name := range names {
		found = append(found, cmp.Or(ids[name], name))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// NodeIDs returns the CSI IDs of nodes that have attachments.
func (v *Inventory) NodeIDs(ctx context.Context, names []string) ([]string, error) {
	if v.config.Records == nil || len(names) == 0 {
		return names, nil
	}
	records, err := v.Records(ctx)
	return nodeIDsIn(records).of(names), err
}

// RefreshWhole is Refresh, but with no orchestrator it waits until the volumes have been found.
func (v *Inventory) RefreshWhole(ctx context.Context) error {
	if v.Refresh(ctx); v.config.Records != nil {
		return nil
	}
	v.mu.Lock()
	first, swept := v.diskSweeps.first, v.diskSweeps.swept
	v.mu.Unlock()
	if !swept && !await(ctx, first) {
		return fault.Unavailable.Errorf("the disks are still being listed, at a pace that spares Azure's budget; that goes on, so ask again")
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.diskSweeps.err
}

// confirm adds to nodes each recorded attachment that the inventory does not show, unless the node's VM denies it.
func (v *Inventory) confirm(ctx context.Context, unseen map[string][]azure.Volume, nodes map[string][]string) {
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for node, volumes := range unseen {
		reads.Go(func() (err error) {
			if v.Host(ctx, node).Err == nil {
				var luns map[azure.Volume]int
				if luns, err = v.config.Attacher.Attached(ctx, node, volumes); err == nil {
					volumes = slices.Collect(maps.Keys(luns))
				}
			}
			mu.Lock()
			defer mu.Unlock()
			for _, volume := range volumes {
				nodes[volume.Key()] = append(nodes[volume.Key()], node)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		v.config.Logger.WarnContext(ctx, "listing some attachments as recorded, unconfirmed", "error", err)
	}
}
