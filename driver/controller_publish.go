package driver

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/vmset"
)

// ControllerPublishVolume attaches a disk to a node.
func (c *Controller) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	switch {
	case req.GetVolumeId() == "":
		return nil, missing("volume_id")
	case req.GetNodeId() == "":
		return nil, missing("node_id")
	case req.GetReadonly():
		return nil, fault.Invalid.Errorf("readonly is not supported: Azure cannot attach a disk read-only; mount it read-only instead")
	}
	if err := checkVolumeCapability(req.GetVolumeCapability(), req.GetVolumeContext()); err != nil {
		return nil, err
	}
	caching, err := c.askedCaching(req.GetVolumeContext())
	if err != nil {
		return nil, err
	}
	volume, err := azure.ParseVolume(req.GetVolumeId())
	if err != nil {
		return nil, fault.NotFound.Errorf("no such volume: %w", err)
	}

	attachment, err := c.config.Attacher.Attach(ctx, vmset.AttachRequest{
		Volume: volume, Node: req.GetNodeId(), Caching: caching, Shared: spansNodes(req.GetVolumeCapability()),
	})
	if err != nil && !volume.IsVHD() {
		err = c.config.Disks.ExplainAttach(ctx, volume.Disk, err)
	}
	if err != nil {
		return nil, err
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: describeAttachment(attachment, req.GetVolumeContext())}, nil
}

// ControllerUnpublishVolume detaches a disk from a node or, given none, from every node.
func (c *Controller) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if req.GetVolumeId() == "" {
		return nil, missing("volume_id")
	}
	volume, err := azure.ParseVolume(req.GetVolumeId())
	switch {
	case err != nil:
		// Nothing can have been attached under an ID that does not parse.
		c.config.Logger.WarnContext(ctx, "nothing to detach", "reason", err)
		err = nil
	case req.GetNodeId() == "":
		err = c.config.Attacher.DetachEverywhere(ctx, volume)
	default:
		err = c.config.Attacher.DetachAs(ctx, volume, req.GetVolumeId(), req.GetNodeId())
	}
	if err != nil {
		return nil, err
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

// askedCaching reads the volume's caching mode. It is empty if the context names none.
func (c *Controller) askedCaching(volumeContext map[string]string) (azure.Caching, error) {
	text, _ := lookup(volumeContext, "cachingMode")
	caching, ok := azure.ParseCaching(text)
	if !ok && text != "" {
		return "", fault.Invalid.Errorf("cachingMode is %q; it must be None, ReadOnly or ReadWrite", text)
	}
	if caching == azure.CachingReadWrite && c.config.ReadOnlyCachingForInTree && volumeContext["kind"] == "Managed" {
		return azure.CachingReadOnly, nil
	}
	return caching, nil
}

func spansNodes(capability *csi.VolumeCapability) bool {
	return strings.HasPrefix(capability.GetAccessMode().GetMode().String(), "MULTI_NODE_")
}

func describeAttachment(attachment vmset.Attachment, volumeContext map[string]string) map[string]string {
	disk := attachment.Disk
	published := publishContext{lun: attachment.LUN, vmID: attachment.VMID, attachedAt: time.Now(), diskUniqueID: disk.UniqueID, sizeBytes: int64(disk.SizeGiB) << 30}
	if disk.SizeBytes > 0 {
		// An uploaded disk need not be a whole number of GiB.
		published.sizeBytes = disk.SizeBytes
	}
	switch {
	case strings.EqualFold(disk.CreateOption, "Empty"):
		published.origin = originEmpty
	case disk.CreateOption != "":
		published.origin = originCopy
	}
	encoded := published.encode()
	if _, provisioned := volumeContext["requestedsizegib"]; provisioned {
		return encoded
	}
	// A static volume's context says little about its disk, so upstream reports these.
	for key, text := range map[string]string{
		"skuname":             disk.SKU,
		"networkaccesspolicy": disk.Network.Policy,
		"diskencryptionsetid": disk.Encryption.SetID,
		"diskiopsreadwrite":   strconv.FormatInt(disk.IOPS, 10),
		"diskmbpsreadwrite":   strconv.FormatInt(disk.MBps, 10),
		"logicalsectorsize":   strconv.Itoa(int(disk.LogicalSectorSize)),
		"maxshares":           strconv.Itoa(int(disk.MaxShares)),
	} {
		if text != "" && text != "0" {
			encoded[key] = text
		}
	}
	return encoded
}
