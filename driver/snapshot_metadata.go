package driver

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/diskmanager/changedblocks"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// maxBlocksPerMessage keeps a message far below gRPC's limit of 4 MiB.
const maxBlocksPerMessage = 4096

// metadataServer is the CSI service for changed-block tracking.
type metadataServer struct {
	csi.UnimplementedSnapshotMetadataServer
	controller *Controller
}

// GetMetadataAllocated streams the ranges of a snapshot that hold data.
func (s metadataServer) GetMetadataAllocated(req *csi.GetMetadataAllocatedRequest, stream csi.SnapshotMetadata_GetMetadataAllocatedServer) error {
	if req.GetSnapshotId() == "" {
		return missing("snapshot_id")
	}
	id, err := s.controller.snapshotID(req.GetSnapshotId())
	if err != nil {
		return err
	}
	query := changedblocks.Query{Target: id, From: req.GetStartingOffset()}
	return s.stream(stream.Context(), query, req.GetMaxResults(), func(size int64, blocks []*csi.BlockMetadata) error {
		return stream.Send(&csi.GetMetadataAllocatedResponse{
			BlockMetadataType: csi.BlockMetadataType_VARIABLE_LENGTH, VolumeCapacityBytes: size, BlockMetadata: blocks,
		})
	})
}

// GetMetadataDelta streams the ranges that were written or cleared between two snapshots.
func (s metadataServer) GetMetadataDelta(req *csi.GetMetadataDeltaRequest, stream csi.SnapshotMetadata_GetMetadataDeltaServer) error {
	if req.GetBaseSnapshotId() == "" {
		return missing("base_snapshot_id")
	}
	if req.GetTargetSnapshotId() == "" {
		return missing("target_snapshot_id")
	}
	base, baseErr := s.controller.snapshotID(req.GetBaseSnapshotId())
	target, targetErr := s.controller.snapshotID(req.GetTargetSnapshotId())
	if err := cmp.Or(baseErr, targetErr); err != nil {
		return err
	}
	query := changedblocks.Query{Base: base, Target: target, From: req.GetStartingOffset()}
	return s.stream(stream.Context(), query, req.GetMaxResults(), func(size int64, blocks []*csi.BlockMetadata) error {
		return stream.Send(&csi.GetMetadataDeltaResponse{
			BlockMetadataType: csi.BlockMetadataType_VARIABLE_LENGTH, VolumeCapacityBytes: size, BlockMetadata: blocks,
		})
	})
}

// stream sends one message even for an empty list, since only a message tells the volume's size.
func (s metadataServer) stream(ctx context.Context, query changedblocks.Query, maxResults int32, send func(int64, []*csi.BlockMetadata) error) error {
	if maxResults < 0 {
		return fault.Invalid.Errorf("max_results is %d; it must not be negative", maxResults)
	}
	limit := min(cmp.Or(int(maxResults), maxBlocksPerMessage), maxBlocksPerMessage)
	return s.controller.config.Blocks.List(ctx, query, func(size int64, ranges []azure.ByteRange) error {
		for {
			blocks := make([]*csi.BlockMetadata, min(limit, len(ranges)))
			for i := range blocks {
				blocks[i] = &csi.BlockMetadata{ByteOffset: ranges[i].Start, SizeBytes: ranges[i].End - ranges[i].Start}
			}
			if err := send(size, blocks); err != nil {
				return cmp.Or(ctx.Err(), fault.Unavailable.Errorf("sending ranges: %w", err))
			}
			if ranges = ranges[len(blocks):]; len(ranges) == 0 {
				return nil
			}
		}
	})
}
