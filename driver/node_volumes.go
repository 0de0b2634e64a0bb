package driver

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// directMount is a mount option for the driver, not for the kernel.
const directMount = "directmount"

// NodeStageVolume implements csi.NodeServer.
func (n *Node) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if err := checkVolumeAndPath(req.GetVolumeId(), "staging_target_path", req.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	err := n.stage(ctx, req)
	if err == nil {
		return &csi.NodeStageVolumeResponse{}, nil
	}
	// After a final error kubelet takes the volume for unmounted. It would never unstage, and the disk would be detached under its mount.
	final := !fault.Is(err, fault.Unavailable) && !fault.Is(err, fault.Busy) && ctx.Err() == nil
	if final && n.Volumes.Holds(ctx, node.VolumeID(req.GetVolumeId()), req.GetStagingTargetPath()) {
		err = reason.Of(err).Mark(fault.Unavailable.Errorf("%w", err))
	}
	return nil, err
}

func (n *Node) stage(ctx context.Context, req *csi.NodeStageVolumeRequest) error {
	volume, err := nodeVolumeOf(req)
	if err != nil {
		return err
	}
	if volume.LUN == node.NoLUN {
		return missing("publish context key " + cluster.LUNKey)
	}
	if n.Tune {
		if volume.Tuning, err = tuningProfileOf(req.GetVolumeContext()); err != nil {
			return err
		}
	}
	return n.Volumes.Stage(ctx, volume, req.GetStagingTargetPath())
}

// NodeUnstageVolume implements csi.NodeServer.
func (n *Node) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	if err := checkVolumeAndPath(req.GetVolumeId(), "staging_target_path", req.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	if err := n.Volumes.Unstage(ctx, node.VolumeID(req.GetVolumeId()), req.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, nil
}

// NodePublishVolume implements csi.NodeServer.
func (n *Node) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := checkVolumeAndPath(req.GetVolumeId(), "target_path", req.GetTargetPath()); err != nil {
		return nil, err
	}
	volume, err := nodeVolumeOf(req)
	if err != nil {
		return nil, err
	}
	if req.GetStagingTargetPath() == "" {
		return nil, fault.Precondition.Errorf("staging_target_path is required: stage the volume first")
	}
	if err := checkVolumeAndPath(req.GetVolumeId(), "staging_target_path", req.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	if filepath.Clean(req.GetTargetPath()) == filepath.Clean(req.GetStagingTargetPath()) {
		return nil, fault.Invalid.Errorf("target_path must differ from staging_target_path")
	}
	if err := n.Volumes.Publish(ctx, volume, node.Publication{
		StagingPath: req.GetStagingTargetPath(), Target: req.GetTargetPath(), ReadOnly: req.GetReadonly(),
		Exclusive: req.GetVolumeCapability().GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER,
	}); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

// NodeUnpublishVolume implements csi.NodeServer.
func (n *Node) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := checkVolumeAndPath(req.GetVolumeId(), "target_path", req.GetTargetPath()); err != nil {
		return nil, err
	}
	if err := n.Volumes.Unpublish(ctx, node.VolumeID(req.GetVolumeId()), req.GetTargetPath()); err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

// NodeExpandVolume implements csi.NodeServer.
func (n *Node) NodeExpandVolume(ctx context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	required, limit := req.GetCapacityRange().GetRequiredBytes(), req.GetCapacityRange().GetLimitBytes()
	switch {
	case req.GetVolumeId() == "":
		return nil, missing("volume_id")
	case req.GetVolumePath() == "":
		return nil, missing("volume_path")
	case required < 0 || limit < 0:
		return nil, fault.Invalid.Errorf("capacity_range must not be negative")
	case limit != 0 && limit < required:
		return nil, fault.OutOfRange.Errorf("capacity_range requires %d bytes and allows only %d", required, limit)
	}
	if capability := req.GetVolumeCapability(); capability != nil {
		// This call has no volume context, so the disk may be a shared one.
		if err := checkCapability(capability, 2); err != nil {
			return nil, err
		}
	}
	size, err := n.Volumes.Expand(ctx, node.VolumeID(req.GetVolumeId()), req.GetVolumePath(), required)
	if err != nil {
		return nil, err
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, nil
}

// NodeGetVolumeStats implements csi.NodeServer.
func (n *Node) NodeGetVolumeStats(ctx context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	switch {
	case req.GetVolumeId() == "":
		return nil, missing("volume_id")
	case req.GetVolumePath() == "":
		return nil, missing("volume_path")
	}
	stats, err := n.Volumes.Stats(ctx, node.VolumeID(req.GetVolumeId()), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	usage := func(unit csi.VolumeUsage_Unit, u node.Usage) *csi.VolumeUsage {
		return &csi.VolumeUsage{Unit: unit, Total: u.Total, Used: u.Used, Available: u.Available}
	}
	reply := &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{usage(csi.VolumeUsage_BYTES, stats.Bytes)}}
	if !stats.Raw {
		reply.Usage = append(reply.Usage, usage(csi.VolumeUsage_INODES, stats.Inodes))
	}
	return reply, nil
}

// NodeGetVolumeHealth implements csi.NodeServer.
func (n *Node) NodeGetVolumeHealth(ctx context.Context, req *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	if req.GetVolumeId() == "" {
		return nil, missing("volume_id")
	}
	for field, path := range map[string]string{"volume_publish_path": req.GetVolumePublishPath(), "staging_target_path": req.GetStagingTargetPath()} {
		if err := checkVolumeAndPath(req.GetVolumeId(), field, path); err != nil && path != "" {
			return nil, err
		}
	}
	findings, err := n.Health(ctx, node.VolumeID(req.GetVolumeId()), req.GetVolumePublishPath(), req.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: csiHealth(req.GetVolumeId(), findings)}, nil
}

func checkVolumeAndPath(volumeID, field, path string) error {
	switch {
	case volumeID == "":
		return missing("volume_id")
	case path == "":
		return missing(field)
	case !filepath.IsAbs(path) || filepath.Clean(path) == "/" || strings.ContainsRune(path, 0):
		return fault.Invalid.Errorf("%s is %q; it must be an absolute path below /", field, path)
	}
	return nil
}

// nodeVolumeRequest is what the stage and publish requests have in common.
type nodeVolumeRequest interface {
	GetVolumeId() string
	GetPublishContext() map[string]string
	GetVolumeContext() map[string]string
	GetVolumeCapability() *csi.VolumeCapability
}

func nodeVolumeOf(req nodeVolumeRequest) (node.Volume, error) {
	capability, attributes := req.GetVolumeCapability(), req.GetVolumeContext()
	if err := checkVolumeCapability(capability, attributes); err != nil {
		return node.Volume{}, err
	}
	expected, err := expectedOf(req)
	if err != nil {
		return node.Volume{}, err
	}
	mode := capability.GetAccessMode().GetMode()
	volume := node.Volume{
		Expected: expected,
		ReadOnly: mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY || mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
	}
	if volume.Raw {
		return volume, nil
	}
	if volume.Filesystem, err = filesystemOptionsOf(attributes, capability.GetMount()); err != nil {
		return node.Volume{}, err
	}
	options, err := fsoptions.ParseMount(capability.GetMount().GetMountFlags())
	if err != nil {
		return node.Volume{}, err
	}
	volume.MountOptions, volume.Direct = options.Without(directMount), slices.Contains(options, directMount)
	volume.ReadOnly = volume.ReadOnly || options.Has("ro")
	text, _ := lookup(attributes, "partition")
	partition, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 8)
	if err != nil {
		return node.Volume{}, fault.Invalid.Errorf("partition is %q; it must be a partition's number", text)
	}
	volume.Partition = int(partition)
	return volume, nil
}

func expectedOf(req nodeVolumeRequest) (identity.Expected, error) {
	expected := identity.Expected{VolumeID: node.VolumeID(req.GetVolumeId()), LUN: node.NoLUN, Raw: req.GetVolumeCapability().GetBlock() != nil}
	if len(req.GetPublishContext()) == 0 {
		return expected, nil
	}
	attachment, err := parsePublishContext(req.GetPublishContext())
	if err != nil {
		return identity.Expected{}, err
	}
	expected.LUN, expected.UniqueID, expected.VMID, expected.SizeBytes = attachment.lun, attachment.diskUniqueID, attachment.vmID, attachment.sizeBytes
	expected.AttachedAt = attachment.attachedAt
	switch {
	case attachment.origin == originEmpty:
		expected.Origin = identity.OriginEmpty
	// Upstream's controller says nothing of origins, but marks clones that are larger than their source.
	case attachment.origin == originCopy, req.GetVolumeContext()["resizeRequired"] == "true":
		expected.Origin = identity.OriginCopy
	}
	return expected, nil
}
