package driver

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// GroupControllerGetCapabilities offers group snapshots.
func (c *Controller) GroupControllerGetCapabilities(context.Context, *csi.GroupControllerGetCapabilitiesRequest) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	rpc := &csi.GroupControllerServiceCapability_RPC{Type: csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT}
	return &csi.GroupControllerGetCapabilitiesResponse{
		Capabilities: []*csi.GroupControllerServiceCapability{{Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: rpc}}},
	}, nil
}

// CreateVolumeGroupSnapshot waits for the cuts, not for the background copies.
func (c *Controller) CreateVolumeGroupSnapshot(ctx context.Context, req *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	if req.GetName() == "" {
		return nil, missing("name")
	}
	if len(req.GetSourceVolumeIds()) == 0 {
		return nil, missing("source_volume_ids")
	}
	class, err := parseGroupClass(req.GetParameters())
	if err != nil {
		return nil, err
	}
	spec := diskmanager.GroupSpec{SnapshotSpec: class.SnapshotSpec, SpanNodes: class.spanNodes}
	spec.Name = req.GetName()
	for _, handle := range req.GetSourceVolumeIds() {
		source, err := managedDiskID(handle, "snapshotted")
		if err != nil {
			return nil, err
		}
		spec.Sources = append(spec.Sources, source)
	}
	group, err := c.config.Disks.CreateGroupSnapshot(azure.WithUserAgent(ctx, class.userAgent), spec)
	if err != nil {
		return nil, err
	}
	reply := csiGroupSnapshot(group)
	// Kubernetes finds a member's claim by the handle, as it is spelled.
	for i, member := range group.Members {
		if at := slices.IndexFunc(spec.Sources, member.IsOf); at >= 0 {
			reply.Snapshots[i].SourceVolumeId = req.GetSourceVolumeIds()[at]
		}
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: reply}, nil
}

// GetVolumeGroupSnapshot also finds a group that is not ready yet.
func (c *Controller) GetVolumeGroupSnapshot(ctx context.Context, req *csi.GetVolumeGroupSnapshotRequest) (*csi.GetVolumeGroupSnapshotResponse, error) {
	members, err := c.groupMembers(req.GetGroupSnapshotId(), req.GetSnapshotIds())
	if err != nil {
		return nil, err
	}
	group, err := c.config.Disks.GroupSnapshot(ctx, req.GetGroupSnapshotId(), members)
	if err != nil {
		return nil, err
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: csiGroupSnapshot(group)}, nil
}

// DeleteVolumeGroupSnapshot succeeds for a group that does not exist.
func (c *Controller) DeleteVolumeGroupSnapshot(ctx context.Context, req *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	members, err := c.groupMembers(req.GetGroupSnapshotId(), req.GetSnapshotIds())
	if err == nil {
		err = c.config.Disks.DeleteGroupSnapshot(ctx, req.GetGroupSnapshotId(), members)
	}
	if err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, nil
}

func (c *Controller) groupMembers(group string, handles []string) ([]azure.ID, error) {
	if group == "" {
		return nil, missing("group_snapshot_id")
	}
	members := make([]azure.ID, len(handles))
	for i, handle := range handles {
		var err error
		if members[i], err = c.config.Disks.ParseSnapshotID(handle); err != nil {
			return nil, fault.Invalid.Errorf("snapshot_ids: %w", err)
		}
	}
	return members, nil
}

// csiGroupSnapshot is the only place where a member names its group. Kubernetes never deletes
// a snapshot that does so, and one that is imported alone has no group to go with.
func csiGroupSnapshot(group diskmanager.GroupSnapshot) *csi.VolumeGroupSnapshot {
	converted := &csi.VolumeGroupSnapshot{GroupSnapshotId: group.ID, CreationTime: timestamppb.New(group.CutAt()), ReadyToUse: group.Ready()}
	for _, member := range group.Members {
		snapshot := csiSnapshot(member)
		snapshot.GroupSnapshotId = group.ID
		converted.Snapshots = append(converted.Snapshots, snapshot)
	}
	return converted
}
