package driver

import (
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// identityServer is the CSI identity service. Controller and node give the same answers, as the spec asks.
type identityServer struct {
	csi.UnimplementedIdentityServer
	name, version        string
	offlineExpansionOnly bool
	snapshotMetadata     bool
	groupSnapshots       bool
	// active is nil if there is no standby. It is closed when this replica may act, and stopping when it begins to shut down.
	active, stopping <-chan struct{}
}

func (s identityServer) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: s.name, VendorVersion: s.version}, nil
}

func (s identityServer) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	service := func(kind csi.PluginCapability_Service_Type) *csi.PluginCapability {
		return &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: kind}}}
	}
	expansion := func(kind csi.PluginCapability_VolumeExpansion_Type) *csi.PluginCapability {
		return &csi.PluginCapability{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: kind}}}
	}
	capabilities := []*csi.PluginCapability{
		service(csi.PluginCapability_Service_CONTROLLER_SERVICE),
		service(csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS),
		expansion(csi.PluginCapability_VolumeExpansion_OFFLINE),
	}
	if !s.offlineExpansionOnly {
		capabilities = append(capabilities, expansion(csi.PluginCapability_VolumeExpansion_ONLINE))
	}
	if s.snapshotMetadata {
		capabilities = append(capabilities, service(csi.PluginCapability_Service_SNAPSHOT_METADATA_SERVICE))
	}
	if s.groupSnapshots {
		capabilities = append(capabilities, service(csi.PluginCapability_Service_GROUP_CONTROLLER_SERVICE))
	}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: capabilities}, nil
}

// Probe does not ask Azure: a restart would not end an outage there, and would lose the queues.
// A standby answers as late as the caller's deadline allows, since a sidecar logs each answer and asks again at once.
func (s identityServer) Probe(ctx context.Context, _ *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	if deadline, limited := ctx.Deadline(); limited && isStandby(s.active) {
		select {
		case <-s.active:
		case <-s.stopping:
		case <-ctx.Done():
		case <-time.After(time.Until(deadline) - probeMargin):
		}
	}
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(!isStandby(s.active))}, nil
}

// probeMargin is left for the answer to reach its caller.
const probeMargin = 2 * time.Second

func isStandby(active <-chan struct{}) bool {
	select {
	case <-active:
		return false
	default:
		return active != nil
	}
}
