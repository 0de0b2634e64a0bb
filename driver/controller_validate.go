package driver

import (
	"cmp"
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// ValidateVolumeCapabilities judges a request by the disk as it is now.
func (c *Controller) ValidateVolumeCapabilities(ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume_capabilities")
	}
	for _, capability := range req.GetVolumeCapabilities() {
		if err := checkCapabilityShape(capability); err != nil {
			return nil, err
		}
	}
	volume, err := existingVolume(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if volume.IsVHD() {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: "the driver cannot read an unmanaged disk, so it confirms nothing about it"}, nil
	}
	disk, err := c.config.Disks.Disk(ctx, volume.Disk)
	if err != nil {
		return nil, err
	}
	if reason := unmetBy(disk, req); reason != "" {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: reason}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext:      req.GetVolumeContext(),
		VolumeCapabilities: req.GetVolumeCapabilities(),
		Parameters:         req.GetParameters(),
		MutableParameters:  req.GetMutableParameters(),
	}}, nil
}

// unmetBy says what the disk lacks, or returns "".
func unmetBy(disk azure.Disk, req *csi.ValidateVolumeCapabilitiesRequest) string {
	// Publishing goes by the volume context, and Azure by the disk.
	stated, err := maxSharesOf(req.GetVolumeContext())
	class, classErr := parseVolumeClass(req.GetParameters(), req.GetMutableParameters())
	capabilities := req.GetVolumeCapabilities()
	err = cmp.Or(err, classErr, checkCapabilities(capabilities, min(stated, int(disk.MaxShares))), checkNodeParameters(req.GetVolumeContext(), capabilities, azure.Disk{}))
	if err == nil {
		if mismatch := class.Mismatch(disk); mismatch != "" {
			err = errors.New("the disk does not match the parameters: " + mismatch)
		}
	}
	if err != nil {
		return err.Error()
	}
	return ""
}
