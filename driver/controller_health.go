package driver

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/health"
)

var statusOfSeverity = map[health.Severity]csi.VolumeHealthErrorType{
	health.Degraded:     csi.VolumeHealthErrorType_DEGRADED,
	health.Inaccessible: csi.VolumeHealthErrorType_INACCESSIBLE,
	health.DataLoss:     csi.VolumeHealthErrorType_DATA_LOSS,
}

// ControllerGetVolumeHealth compares one volume with what Azure has now.
func (c *Controller) ControllerGetVolumeHealth(ctx context.Context, req *csi.ControllerGetVolumeHealthRequest) (*csi.ControllerGetVolumeHealthResponse, error) {
	if req.GetVolumeId() == "" {
		return nil, missing("volume_id")
	}
	volume, err := existingVolume(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	findings, err := c.config.Health.Volume(ctx, volume)
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: csiHealth(req.GetVolumeId(), findings)}, nil
}

// ControllerListVolumeHealth lists the volumes with which something is wrong.
func (c *Controller) ControllerListVolumeHealth(ctx context.Context, req *csi.ControllerListVolumeHealthRequest) (*csi.ControllerListVolumeHealthResponse, error) {
	entries, next, err := c.healthPages.page(req, "", (*csi.VolumeHealth).GetVolumeId, func() ([]*csi.VolumeHealth, error) {
		findings, err := c.config.Health.All(ctx)
		byVolume := map[string][]health.Finding{}
		for _, f := range findings {
			byVolume[f.Volume.ID] = append(byVolume[f.Volume.ID], f)
		}
		var entries []*csi.VolumeHealth
		for id, findings := range byVolume {
			entries = append(entries, csiHealth(id, findings))
		}
		return entries, err
	})
	if err != nil {
		return nil, err
	}
	return &csi.ControllerListVolumeHealthResponse{Entries: entries, NextToken: next}, nil
}

// csiHealth joins the findings of several nodes, since a status and reason may appear only once.
func csiHealth(volumeID string, findings []health.Finding) *csi.VolumeHealth {
	var entries []*csi.VolumeHealth_VolumeHealthEntry
	for _, f := range findings {
		status := statusOfSeverity[f.Severity]
		i := slices.IndexFunc(entries, func(e *csi.VolumeHealth_VolumeHealthEntry) bool {
			return e.Status == status && e.Reason == string(f.Reason)
		})
		if i < 0 {
			entries = append(entries, &csi.VolumeHealth_VolumeHealthEntry{Status: status, Reason: string(f.Reason), Message: f.Message})
		} else {
			entries[i].Message += ". " + f.Message
		}
	}
	return &csi.VolumeHealth{VolumeId: volumeID, HealthStatuses: entries}
}
