package driver

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node"
)

// NodeVolumes does the node's work on volumes. Only Linux has an implementation.
type NodeVolumes interface {
	Stage(ctx context.Context, volume node.Volume, path string) error
	// Holds reports whether the volume may still need an unstage before its disk is detached.
	Holds(ctx context.Context, volumeID, path string) bool
	Unstage(ctx context.Context, volumeID, path string) error
	Publish(ctx context.Context, volume node.Volume, publication node.Publication) error
	Unpublish(ctx context.Context, volumeID, target string) error
	Expand(ctx context.Context, volumeID, path string, requiredBytes int64) (sizeBytes int64, err error)
	Stats(ctx context.Context, volumeID, path string) (node.Stats, error)
}

// Node is the CSI node service.
type Node struct {
	csi.UnimplementedNodeServer
	DriverName string
	Volumes    NodeVolumes
	Info       func(context.Context) (node.Info, error)
	Health     func(ctx context.Context, volumeID string, paths ...string) ([]health.Finding, error)
	// Tune lets perfProfile take effect.
	Tune bool
}

// NodeGetInfo implements csi.NodeServer.
func (n *Node) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	info, err := n.Info(ctx)
	if err != nil {
		return nil, err
	}
	segments := map[string]string{ZoneKey(n.DriverName): info.Zone}
	if info.Zone != "" {
		segments[wellKnownZoneKey] = info.Zone
	}
	return &csi.NodeGetInfoResponse{NodeId: info.ID, MaxVolumesPerNode: info.AttachLimit, AccessibleTopology: &csi.Topology{Segments: segments}}, nil
}

// NodeGetCapabilities implements csi.NodeServer.
func (n *Node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	for _, capability := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: capability}},
		})
	}
	return reply, nil
}
