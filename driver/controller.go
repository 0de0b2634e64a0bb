package driver

import (
	"log/slog"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/diskmanager/changedblocks"
	"github.com/azdisk/azdisk-csi/internal/controller/inventory"
	"github.com/azdisk/azdisk-csi/internal/controller/monitor"
	"github.com/azdisk/azdisk-csi/vmset"
)

// ControllerConfig is what a Controller is made from.
type ControllerConfig struct {
	DriverName string
	Logger     *slog.Logger

	Attacher   *vmset.Attacher
	Membership *vmset.Membership
	// ReadOnlyCachingForInTree replaces the ReadWrite caching that Kubernetes gives in-tree volumes by default.
	ReadOnlyCachingForInTree bool
	Disks                    *diskmanager.Manager
	Inventory                *inventory.Inventory
	Health                   *monitor.Monitor
	Blocks                   *changedblocks.Tracker
	// HideVolumeList and HideSnapshotList keep the sidecars from listing.
	HideVolumeList, HideSnapshotList bool
}

// Controller is the CSI controller service, and the group controller service.
type Controller struct {
	csi.UnimplementedControllerServer
	csi.UnimplementedGroupControllerServer
	config ControllerConfig

	volumePages   pager[*csi.ListVolumesResponse_Entry]
	snapshotPages pager[*csi.Snapshot]
	healthPages   pager[*csi.VolumeHealth]
}

// NewController returns the controller service.
func NewController(config ControllerConfig) *Controller {
	return &Controller{config: config}
}
