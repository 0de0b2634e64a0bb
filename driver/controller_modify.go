package driver

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// ControllerModifyVolume applies a VolumeAttributesClass, whole or not at all.
func (c *Controller) ControllerModifyVolume(ctx context.Context, req *csi.ControllerModifyVolumeRequest) (*csi.ControllerModifyVolumeResponse, error) {
	id, err := managedDiskID(req.GetVolumeId(), "modified")
	if err != nil {
		return nil, err
	}
	if len(req.GetMutableParameters()) == 0 {
		return nil, missing("mutable_parameters")
	}
	change, fixed, err := parseChange(req.GetMutableParameters())
	if err = cmp.Or(err, checkUnchanged(fixed, nil)); err != nil {
		return nil, err
	}
	if len(fixed) > 0 {
		disk, err := c.config.Disks.Disk(ctx, id)
		if err = cmp.Or(err, checkUnchanged(fixed, &disk)); err != nil {
			return nil, err
		}
	}
	disk, err := c.config.Disks.Modify(ctx, id, change)
	noteSKU(ctx, cmp.Or(string(change.SKU), disk.SKU))
	if err != nil {
		return nil, err
	}
	return &csi.ControllerModifyVolumeResponse{}, nil
}
