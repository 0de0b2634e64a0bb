package driver

import (
	"cmp"
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

// DeleteVolume deletes a managed disk.
func (c *Controller) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if req.GetVolumeId() == "" {
		return nil, missing("volume_id")
	}
	switch volume, err := existingVolume(req.GetVolumeId()); {
	case strings.Contains(req.GetVolumeId(), "://"):
		// A URL that does not parse may hold a signature, and is not repeated.
		return nil, reason.UnmanagedDisk.Errorf("the driver cannot delete the blob %s; delete it yourself, "+
			"and set the PersistentVolume's reclaim policy to Retain so that it can go", cmp.Or(volume.VHD, "that the volume's handle names"))
	case err != nil:
		c.config.Logger.WarnContext(ctx, "nothing was deleted", "reason", err)
	default:
		if err := c.config.Disks.Delete(ctx, volume.Disk); err != nil {
			return nil, err
		}
	}
	return &csi.DeleteVolumeResponse{}, nil
}
