package preflight

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/plugin"
)

// offline lets no request leave. A call that gets as far as asking Azure has passed the driver's own checks.
type offline struct{}

var errOffline = fault.Denied.Errorf("this is a dry run")

func (offline) Authorize(context.Context, *http.Request) error  { return errOffline }
func (offline) RoundTrip(*http.Request) (*http.Response, error) { return nil, errOffline }
func (offline) Rejected(*http.Request)                          {}
func (offline) Identity() string                                { return "nobody" }

// checkClasses puts each class to a real controller that is cut off from Azure, so that no rule is written twice.
func checkClasses(ctx context.Context, sources gather.Sources, setup *gather.Setup) (checks []Check) {
	client, err := azure.NewClient(azure.Options{Endpoint: "https://azure.invalid", Authorizer: offline{}, Transport: offline{}, AzureStack: sources.Cloud.IsAzureStack()})
	if err != nil {
		return []Check{check("classes", Unknown, "%v", err)}
	}
	defer client.Close()
	home := azure.Group{Subscription: "subscription", Name: "group"}
	controller := plugin.NewController(plugin.Options{
		Client: client, Cloud: &config.Config{SubscriptionID: home.Subscription, ResourceGroup: home.Name, Location: cmp.Or(Location(sources, setup.Facts), "region")},
	})
	defer controller.Close()

	var notes []Check
	accepted, disk := 0, azure.ID{Group: home, Type: azure.TypeDisk, Name: "disk"}.String()
	judge := func(kind, name string, err error) {
		if errors.Is(err, errOffline) || (!fault.Is(err, fault.Invalid) && !fault.Is(err, fault.OutOfRange)) {
			accepted++
		} else {
			checks = append(checks, check("classes", Fail, "%s %s would be refused: %v", kind, name, err))
		}
	}
	for _, class := range setup.Classes.All() {
		if class.Ours {
			_, err := controller.Service.CreateVolume(ctx, creation(class.Parameters))
			judge("StorageClass", class.Name, err)
		}
	}
	for _, class := range setup.AttributeClasses.All() {
		if class.Ours {
			_, err := controller.Service.ControllerModifyVolume(ctx, &csi.ControllerModifyVolumeRequest{VolumeId: disk, MutableParameters: withMetadata(class.Parameters)})
			judge("a change to VolumeAttributesClass", class.Name, err)
			if fixed := driver.FixedParameters(class.Parameters); len(fixed) > 0 && errors.Is(err, errOffline) {
				notes = append(notes, check("classes", Note, "%s cannot be changed, so only a disk that already has that value can change to VolumeAttributesClass %s",
					strings.Join(fixed, " and "), class.Name))
			}
		}
	}
	for _, class := range setup.SnapshotClasses.All() {
		if class.Ours {
			_, err := controller.Service.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: "snapshot", SourceVolumeId: disk, Parameters: class.Parameters})
			judge("VolumeSnapshotClass", class.Name, err)
		}
	}
	for _, class := range setup.GroupClasses.All() {
		if class.Ours {
			_, err := controller.Service.CreateVolumeGroupSnapshot(ctx, &csi.CreateVolumeGroupSnapshotRequest{Name: "group", SourceVolumeIds: []string{disk}, Parameters: class.Parameters})
			judge("VolumeGroupSnapshotClass", class.Name, err)
		}
	}
	if accepted > 0 {
		checks = append(checks, check("classes", Pass, "the driver accepts %d of %d", accepted, accepted+len(checks)))
	}
	return append(checks, notes...)
}

// withMetadata adds what the sidecars add.
func withMetadata(parameters map[string]string) map[string]string {
	all := map[string]string{"csi.storage.k8s.io/pv/name": "volume", "csi.storage.k8s.io/pvc/name": "claim", "csi.storage.k8s.io/pvc/namespace": "namespace"}
	maps.Copy(all, parameters)
	return all
}

func creation(parameters map[string]string) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name: "volume", Parameters: withMetadata(parameters),
		VolumeCapabilities: []*csi.VolumeCapability{{
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: parameters["csi.storage.k8s.io/fstype"]}},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		}},
	}
}
