package driver

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// CreateVolume creates an empty disk, a restored snapshot or a clone.
func (c *Controller) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if req.GetName() == "" {
		return nil, missing("name")
	}
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume_capabilities")
	}
	class, err := parseVolumeClass(req.GetParameters(), req.GetMutableParameters())
	if err != nil {
		return nil, err
	}
	// A copy has its filesystem already, so only an empty disk must be able to take a new one.
	var blank azure.Disk
	if req.GetVolumeContentSource() == nil {
		blank = azure.Disk{SKU: string(class.SKU), LogicalSectorSize: class.LogicalSectorSize, SizeBytes: req.GetCapacityRange().GetRequiredBytes()}
	}
	capabilities := req.GetVolumeCapabilities()
	if err := cmp.Or(checkCapabilities(capabilities, int(class.MaxShares)), checkNodeParameters(class.asGiven(), capabilities, blank)); err != nil {
		return nil, err
	}
	spec := class.Spec
	spec.Name, spec.Origin = req.GetName(), tags.Origin{VolumeMode: "Block"}
	if mount := capabilities[0].GetMount(); mount != nil {
		spec.Origin = tags.Origin{VolumeMode: "Filesystem", FSType: fsTypeOf(class.asGiven(), mount)}
	}
	spec.Placement.Preferred = c.zonesOf(req.GetAccessibilityRequirements().GetPreferred())
	spec.Placement.Requisite = c.zonesOf(req.GetAccessibilityRequirements().GetRequisite())
	if spec.Capacity, err = capacityOf(req.GetCapacityRange()); err != nil {
		return nil, err
	}
	if spec.Source, err = c.sourceOf(req.GetVolumeContentSource()); err != nil {
		return nil, err
	}

	noteSKU(ctx, string(cmp.Or(spec.SKU, c.config.Disks.DefaultSKU())))
	created, err := c.config.Disks.Create(azure.WithUserAgent(ctx, class.userAgent), spec)
	if err != nil {
		return nil, err
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId:           created.ID.String(),
		CapacityBytes:      diskmanager.SizeOf(created.Disk),
		VolumeContext:      class.volumeContext(created),
		ContentSource:      req.GetVolumeContentSource(),
		AccessibleTopology: c.topologyOf(created.Disk, slices.Concat(spec.Placement.Preferred, spec.Placement.Requisite)),
	}}, nil
}

func checkCapabilities(capabilities []*csi.VolumeCapability, maxShares int) error {
	for _, capability := range capabilities {
		if err := checkCapability(capability, maxShares); err != nil {
			return err
		}
	}
	return nil
}

func capacityOf(asked *csi.CapacityRange) (diskmanager.Capacity, error) {
	capacity := diskmanager.Capacity{Required: asked.GetRequiredBytes(), Limit: asked.GetLimitBytes()}
	if capacity.Required < 0 || capacity.Limit < 0 || (capacity.Limit != 0 && capacity.Limit < capacity.Required) {
		return capacity, fault.Invalid.Errorf("capacity_range has required_bytes %d and limit_bytes %d; neither may be negative, nor the limit the smaller", capacity.Required, capacity.Limit)
	}
	return capacity, nil
}

func (c *Controller) sourceOf(content *csi.VolumeContentSource) (azure.ID, error) {
	switch {
	case content == nil:
		return azure.ID{}, nil
	case content.GetSnapshot().GetSnapshotId() != "":
		return c.snapshotID(content.GetSnapshot().GetSnapshotId())
	case content.GetVolume().GetVolumeId() != "":
		return managedDiskID(content.GetVolume().GetVolumeId(), "cloned")
	}
	return azure.ID{}, missing("volume_content_source's snapshot_id or volume_id")
}

// managedDiskID reads a volume ID for an operation that only managed disks have.
func managedDiskID(handle, operation string) (azure.ID, error) {
	volume, err := existingVolume(handle)
	if err == nil && volume.IsVHD() {
		err = fault.Invalid.Errorf("%s is an unmanaged disk, which cannot be %s; convert it to a managed disk", volume, operation)
	}
	return volume.Disk, err
}

// existingVolume reads a volume ID. One that cannot be parsed names no volume.
func existingVolume(handle string) (azure.Volume, error) {
	if handle == "" {
		return azure.Volume{}, missing("volume_id")
	}
	volume, err := azure.ParseVolume(handle)
	if err != nil {
		return azure.Volume{}, fault.NotFound.Errorf("there is no such volume: %w", err)
	}
	return volume, nil
}
