package driver

import (
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/node/monitor"
)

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
	findings, err := n.examiner.Examine(ctx, volumeName(req.GetVolumeId()), req.GetVolumePublishPath(), req.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: csiHealth(req.GetVolumeId(), findings)}, nil
}

// WatchVolumes exports the health and I/O of the node's volumes until ctx ends. records and events may be nil.
func (n *Node) WatchVolumes(ctx context.Context, interval time.Duration, records monitor.Cluster, events cluster.Recorder) {
	monitor.Run(ctx, monitor.Config{
		Node: n.config.NodeID, Interval: interval, Examiner: n.examiner, VMLimits: n.vmLimits,
		Cluster: records, Events: events, Logger: n.config.Logger, Metrics: n.config.Metrics,
	})
}
