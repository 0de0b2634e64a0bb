package driver

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// ListVolumes lists the volumes with the nodes that they are attached to.
func (c *Controller) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	idOf := func(entry *csi.ListVolumesResponse_Entry) string { return entry.GetVolume().GetVolumeId() }
	entries, next, err := c.volumePages.page(req, "", idOf, func() (entries []*csi.ListVolumesResponse_Entry, _ error) {
		volumes, err := c.config.Inventory.Volumes(ctx)
		for _, volume := range volumes {
			entries = append(entries, &csi.ListVolumesResponse_Entry{
				Volume: &csi.Volume{VolumeId: volume.Handle, CapacityBytes: volume.SizeBytes},
				Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: volume.Nodes},
			})
		}
		return entries, err
	})
	if err != nil {
		return nil, err
	}
	return &csi.ListVolumesResponse{Entries: entries, NextToken: next}, nil
}

// ControllerGetVolume reads one disk.
func (c *Controller) ControllerGetVolume(ctx context.Context, req *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	id, err := managedDiskID(req.GetVolumeId(), "read")
	if err != nil {
		return nil, err
	}
	disk, err := c.config.Disks.Disk(ctx, id)
	if err != nil {
		return nil, err
	}
	nodes, err := c.config.Disks.NodesHolding(ctx, disk)
	if err == nil {
		nodes, err = c.config.Inventory.NodeIDs(ctx, nodes)
	}
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeResponse{
		Volume: &csi.Volume{VolumeId: req.GetVolumeId(), CapacityBytes: diskmanager.SizeOf(disk), AccessibleTopology: c.topologyOf(disk, nil)},
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: nodes},
	}, nil
}

// ListSnapshots lists the snapshots that have been cut. A filter that matches nothing is no error.
func (c *Controller) ListSnapshots(ctx context.Context, req *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	filter := req.GetSnapshotId() + "\n" + req.GetSourceVolumeId()
	snapshots, next, err := c.snapshotPages.page(req, filter, (*csi.Snapshot).GetSnapshotId, func() ([]*csi.Snapshot, error) {
		found, err := c.findSnapshots(ctx, req)
		if fault.Is(err, fault.NotFound) {
			return nil, nil
		}
		converted := make([]*csi.Snapshot, len(found))
		for i, snapshot := range found {
			converted[i] = csiSnapshot(snapshot)
		}
		return converted, err
	})
	if err != nil {
		return nil, err
	}
	reply := &csi.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range snapshots {
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: snapshot})
	}
	return reply, nil
}

func (c *Controller) findSnapshots(ctx context.Context, req *csi.ListSnapshotsRequest) ([]diskmanager.Snapshot, error) {
	var source azure.Volume
	if req.GetSourceVolumeId() != "" {
		var err error
		if source, err = existingVolume(req.GetSourceVolumeId()); err != nil || source.IsVHD() {
			return nil, err
		}
	}
	if req.GetSnapshotId() == "" {
		return c.config.Disks.Snapshots(ctx, source.Disk)
	}
	snapshot, err := c.readSnapshot(ctx, req.GetSnapshotId())
	if err != nil || !snapshot.Cut() || (!source.Disk.IsZero() && !snapshot.IsOf(source.Disk)) {
		return nil, err
	}
	return []diskmanager.Snapshot{snapshot}, nil
}
