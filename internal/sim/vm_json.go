package sim

import (
	"encoding/json"
	"strings"
	"time"
)

const adminUser = "azureuser"

type reference struct {
	ID string `json:"id"`
}

type skuJSON struct {
	Name string `json:"name"`
	Tier string `json:"tier,omitempty"`
}

type extendedLocation struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// resourceJSON is what every tracked resource has.
type resourceJSON struct {
	Name             string            `json:"name"`
	ID               string            `json:"id"`
	Type             string            `json:"type"`
	Location         string            `json:"location"`
	ExtendedLocation extendedLocation  `json:"extendedLocation,omitzero"`
	Tags             map[string]string `json:"tags,omitzero"`
	Zones            []string          `json:"zones,omitempty"`
	SKU              skuJSON           `json:"sku,omitzero"`
}

type vmJSON struct {
	resourceJSON
	InstanceID string       `json:"instanceId,omitempty"`
	Properties vmProperties `json:"properties"`
	ETag       string       `json:"etag,omitempty"`
}

type vmProperties struct {
	uniformProperties
	ScaleSet        reference `json:"virtualMachineScaleSet,omitzero"`
	AvailabilitySet reference `json:"availabilitySet,omitzero"`
	HardwareProfile struct {
		VMSize string `json:"vmSize"`
	} `json:"hardwareProfile"`
	AdditionalCapabilities struct {
		UltraSSDEnabled bool `json:"ultraSSDEnabled"`
	} `json:"additionalCapabilities,omitzero"`
	ProvisioningState string         `json:"provisioningState"`
	VMID              string         `json:"vmId"`
	StorageProfile    storageProfile `json:"storageProfile"`
	OSProfile         osProfile      `json:"osProfile"`
	NetworkProfile    struct {
		Interfaces []reference `json:"networkInterfaces"`
	} `json:"networkProfile"`
	InstanceView *instanceView `json:"instanceView,omitempty"`
	TimeCreated  string        `json:"timeCreated"`
}

type uniformProperties struct {
	LatestModelApplied     bool            `json:"latestModelApplied,omitempty"`
	ModelDefinitionApplied string          `json:"modelDefinitionApplied,omitempty"`
	NetworkConfiguration   json.RawMessage `json:"networkProfileConfiguration,omitempty"`
}

type osProfile struct {
	ComputerName                string          `json:"computerName"`
	AdminUsername               string          `json:"adminUsername"`
	LinuxConfiguration          json.RawMessage `json:"linuxConfiguration"`
	Secrets                     []struct{}      `json:"secrets"`
	AllowExtensionOperations    bool            `json:"allowExtensionOperations"`
	RequireGuestProvisionSignal bool            `json:"requireGuestProvisionSignal"`
}

type storageProfile struct {
	ImageReference     json.RawMessage `json:"imageReference"`
	OSDisk             osDiskJSON      `json:"osDisk"`
	DataDisks          []dataDiskJSON  `json:"dataDisks"`
	DiskControllerType string          `json:"diskControllerType,omitempty"`
}

// vmDiskJSON is what the OS disk and data disks have in common.
type vmDiskJSON struct {
	Name         string          `json:"name"`
	CreateOption string          `json:"createOption"`
	Caching      string          `json:"caching"`
	ManagedDisk  managedDiskJSON `json:"managedDisk,omitzero"`
	DeleteOption string          `json:"deleteOption"`
	DiskSizeGB   int             `json:"diskSizeGB,omitempty"`
}

type osDiskJSON struct {
	OSType string `json:"osType"`
	vmDiskJSON
}

type dataDiskJSON struct {
	LUN *int `json:"lun"`
	vmDiskJSON
	VHD struct {
		URI string `json:"uri"`
	} `json:"vhd,omitzero"`
	WriteAcceleratorEnabled bool   `json:"writeAcceleratorEnabled"`
	ToBeDetached            bool   `json:"toBeDetached"`
	DetachOption            string `json:"detachOption,omitempty"`
}

type managedDiskJSON struct {
	StorageAccountType string    `json:"storageAccountType,omitempty"`
	ID                 string    `json:"id"`
	DiskEncryptionSet  reference `json:"diskEncryptionSet,omitzero"`
}

var (
	imageReference       = json.RawMessage(`{"publisher":"Canonical","offer":"ubuntu-24_04-lts","sku":"server","version":"latest","exactVersion":"24.04.202501010"}`)
	linuxConfiguration   = json.RawMessage(`{"disablePasswordAuthentication":true,"provisionVMAgent":true,"patchSettings":{"patchMode":"ImageDefault","assessmentMode":"ImageDefault"}}`)
	networkConfiguration = json.RawMessage(`{"networkInterfaceConfigurations":[{"name":"nic","properties":{"primary":true,"enableAcceleratedNetworking":false,` +
		`"disableTcpStateTracking":false,"dnsSettings":{"dnsServers":[]},"enableIPForwarding":true,` +
		`"ipConfigurations":[{"name":"ipconfig1","properties":{"privateIPAddressVersion":"IPv4"}}]}}]}`)
)

func tagsOrEmpty(tags map[string]string) map[string]string {
	if tags == nil {
		return map[string]string{}
	}
	return tags
}

func edgeZone(name string) extendedLocation {
	if name == "" {
		return extendedLocation{}
	}
	return extendedLocation{name, "EdgeZone"}
}

// renderVM shows the VM as it was age ago.
func (c *Cloud) renderVM(v *vm, age time.Duration, withView bool) vmJSON {
	state := v.past.ago(age)
	doc := vmJSON{resourceJSON: resourceJSON{
		Name: v.spec.Name, ID: v.id, Type: "Microsoft.Compute/virtualMachines", Location: v.spec.Location,
		ExtendedLocation: edgeZone(v.spec.EdgeZone), Tags: tagsOrEmpty(state.tags), Zones: zoneList(v.spec.Zone),
	}}
	p := &doc.Properties
	p.HardwareProfile.VMSize, p.AdditionalCapabilities.UltraSSDEnabled = v.size.name, v.spec.UltraSSD
	p.ProvisioningState, p.VMID, p.TimeCreated = state.provisioning, v.vmID, timestamp(v.created)
	p.StorageProfile = v.renderStorage(&state)
	p.OSProfile = osProfile{v.spec.ComputerName, adminUser, linuxConfiguration, []struct{}{}, true, true}
	p.NetworkProfile.Interfaces = []reference{{v.nic}}
	switch v.spec.Kind {
	case Uniform:
		doc.Type, doc.InstanceID, doc.SKU = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines", v.spec.InstanceID, skuJSON{v.size.name, "Standard"}
		p.uniformProperties = uniformProperties{true, "VirtualMachineScaleSet", networkConfiguration}
	case Flexible:
		p.ScaleSet.ID = v.set.id
	case AvailabilitySet:
		p.AvailabilitySet.ID = v.group.computeID("availabilitySets", strings.ToUpper(v.spec.Pool))
	}
	if withView {
		p.InstanceView = v.renderView(&state)
	}
	if !c.opts.AzureStack {
		doc.ETag = state.quotedETag()
	}
	return doc
}

func (v *vm) osDiskName() string {
	return v.spec.Name + "_OsDisk_1_" + strings.ReplaceAll(v.vmID, "-", "")
}

func (v *vm) renderStorage(state *vmState) storageProfile {
	name := v.osDiskName()
	osDisk := managedDiskJSON{StorageAccountType: "StandardSSD_LRS", ID: v.group.computeID("disks", name), DiskEncryptionSet: reference{v.spec.EncryptionSet}}
	profile := storageProfile{
		ImageReference: imageReference,
		OSDisk:         osDiskJSON{"Linux", vmDiskJSON{name, "FromImage", "ReadWrite", osDisk, "Detach", 30}},
		DataDisks:      mapSlice(state.listed(), entry.render),
	}
	if v.size.nvme {
		profile.DiskControllerType = "NVMe"
	}
	return profile
}

func (e entry) render() dataDiskJSON {
	doc := dataDiskJSON{
		LUN:                     &e.lun,
		vmDiskJSON:              vmDiskJSON{Name: e.name, CreateOption: "Attach", Caching: e.caching, DeleteOption: e.deleteOption},
		WriteAcceleratorEnabled: e.writeAccelerator, ToBeDetached: e.leaving,
	}
	if e.forced {
		doc.DetachOption = forceDetach
	}
	if e.disk == nil {
		doc.VHD.URI = e.id
		return doc
	}
	doc.ManagedDisk = managedDiskJSON{e.disk.doc.SKU.Name, e.id, reference{e.encryptionSet}}
	doc.DiskSizeGB = e.disk.doc.Properties.DiskSizeGB
	return doc
}
