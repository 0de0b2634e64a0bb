package azure

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

var (
	apiGetVM           = api{name: "get_vm", class: classRead}
	apiListVMs         = api{name: "list_vms", class: classRead}
	apiGetScaleSetVM   = api{name: "get_scale_set_vm", class: classRead}
	apiListScaleSetVMs = api{name: "list_scale_set_vms", class: classRead}
	apiListScaleSets   = api{name: "list_scale_sets", class: classRead}
	apiListInterfaces  = api{name: "list_network_interfaces", class: classRead}
	apiListSKUs        = api{name: "list_skus", class: classRead}
)

// Depth is how much of a VM to read.
type Depth int

const (
	// Model reads what the VM is meant to be.
	Model Depth = iota
	// WithRuntime also reads what the VM's host reports.
	WithRuntime
)

func (c *Client) vms(id ID) *armcompute.VirtualMachinesClient {
	return sdkClient(c, armcompute.NewVirtualMachinesClient, id.Group.Subscription, c.versions.VirtualMachines)
}

func (c *Client) scaleSetVMs(id ID) *armcompute.VirtualMachineScaleSetVMsClient {
	return sdkClient(c, armcompute.NewVirtualMachineScaleSetVMsClient, id.Group.Subscription, c.versions.ScaleSets)
}

// VM reads a plain VM as it is now. The error is fault.NotFound only on Azure's word.
func (c *Client) VM(ctx context.Context, id ID, depth Depth) (VM, error) {
	return readVM(ctx, c.vmReads, id, depth, c.getVM)
}

// ScaleSetVM is VM for an instance of a Uniform scale set.
func (c *Client) ScaleSetVM(ctx context.Context, id ID, depth Depth) (VM, error) {
	return readVM(ctx, c.instanceReads, id, depth, c.getInstance)
}

func readVM[Item any](ctx context.Context, reads *racer[Item, VM], id ID, depth Depth, get func(context.Context, ID, Depth) (*Item, error)) (vm VM, err error) {
	asked := time.Now()
	if depth == Model {
		vm, asked, err = reads.read(ctx, id)
	} else {
		vm, err = readOne(ctx, &call{api: reads.api, resource: id}, func(ctx context.Context) (*Item, error) { return get(ctx, id, depth) }, reads.convert)
	}
	reads.client.sawVM(id, vm, asked, err)
	return vm, err
}

func (d Depth) expand() *armcompute.InstanceViewTypes {
	if d == Model {
		return nil
	}
	return new(armcompute.InstanceViewTypesInstanceView)
}

func (c *Client) getVM(ctx context.Context, id ID, depth Depth) (*armcompute.VirtualMachine, error) {
	reply, err := c.vms(id).Get(ctx, id.Group.Name, id.Name, &armcompute.VirtualMachinesClientGetOptions{Expand: depth.expand()})
	return &reply.VirtualMachine, err
}

func (c *Client) getInstance(ctx context.Context, id ID, depth Depth) (*armcompute.VirtualMachineScaleSetVM, error) {
	reply, err := c.scaleSetVMs(id).Get(ctx, id.Group.Name, id.ScaleSet, id.Name, &armcompute.VirtualMachineScaleSetVMsClientGetOptions{Expand: depth.expand()})
	return &reply.VirtualMachineScaleSetVM, err
}

func (c *Client) newVMRacer() *racer[armcompute.VirtualMachine, VM] {
	return &racer[armcompute.VirtualMachine, VM]{
		client: c, api: apiGetVM, listing: c.vmListing, parseID: ParseVMID, convert: vmFromSDK,
		get:         func(ctx context.Context, id ID) (*armcompute.VirtualMachine, error) { return c.getVM(ctx, id, Model) },
		collections: map[string]*collection{},
	}
}

func (c *Client) newInstanceRacer() *racer[armcompute.VirtualMachineScaleSetVM, VM] {
	return &racer[armcompute.VirtualMachineScaleSetVM, VM]{
		client: c, api: apiGetScaleSetVM, listing: c.vmListing, parseID: ParseVMID, convert: scaleSetVMFromSDK,
		get: func(ctx context.Context, id ID) (*armcompute.VirtualMachineScaleSetVM, error) {
			return c.getInstance(ctx, id, Model)
		},
		collections: map[string]*collection{},
	}
}

// VMs lists the plain VMs of a group: standalone, availability-set and Flexible ones.
func (c *Client) VMs(ctx context.Context, group Group) iter.Seq2[VM, error] {
	return each(c.VMPages(ctx, ID{Group: group}))
}

// ScaleSetVMs lists the instances of a Uniform scale set.
func (c *Client) ScaleSetVMs(ctx context.Context, set ID) iter.Seq2[VM, error] {
	return each(c.VMPages(ctx, ID{Group: set.Group, ScaleSet: set.Name}))
}

// VMPages lists the VMs that Azure lists together with this one: the
// instances of its Uniform scale set, or else the plain VMs of its group.
func (c *Client) VMPages(ctx context.Context, member ID) iter.Seq2[Page[VM], error] {
	if member.ScaleSet != "" {
		return pages(ctx, c, c.vmListing(member), scaleSetVMFromSDK)
	}
	return pages(ctx, c, c.vmListing(member), vmFromSDK)
}

func (c *Client) vmListing(member ID) listing {
	all := ID{Group: member.Group, Type: TypeVM, ScaleSet: member.ScaleSet}
	if member.ScaleSet == "" {
		return newListing(apiListVMs, all, c.versions.VirtualMachines)
	}
	list := newListing(apiListScaleSetVMs, all, c.versions.ScaleSets)
	list.resource = ID{Group: member.Group, Type: TypeScaleSet, Name: member.ScaleSet}
	return list
}

// ScaleSet is a virtual machine scale set.
type ScaleSet struct {
	ID ID
	// Flexible sets list their members as plain VMs.
	Flexible           bool
	ComputerNamePrefix string
	Tags               map[string]string
}

// ScaleSets lists the scale sets of a group.
func (c *Client) ScaleSets(ctx context.Context, group Group) iter.Seq2[ScaleSet, error] {
	return each(pages(ctx, c, newListing(apiListScaleSets, ID{Group: group, Type: TypeScaleSet}, c.versions.ScaleSets), scaleSetFromSDK))
}

func scaleSetFromSDK(pointer *armcompute.VirtualMachineScaleSet) (ScaleSet, error) {
	sdk := value(pointer)
	id, err := ParseID(value(sdk.ID), TypeScaleSet)
	properties := value(sdk.Properties)
	return ScaleSet{
		ID:                 id,
		Flexible:           value(properties.OrchestrationMode) == armcompute.OrchestrationModeFlexible,
		ComputerNamePrefix: value(value(value(properties.VirtualMachineProfile).OSProfile).ComputerNamePrefix),
		Tags:               plainTags(sdk.Tags),
	}, err
}

// Address is a private IP address of a VM.
type Address struct {
	IP string
	VM ID
}

// Addresses lists the private IPs of a Uniform scale set's instances or, given
// an ID with only a group, of that group's plain VMs.
func (c *Client) Addresses(ctx context.Context, owner ID) ([]Address, error) {
	type networkInterface struct {
		Properties struct {
			VirtualMachine   struct{ ID string }
			IPConfigurations []struct {
				Properties struct{ PrivateIPAddress string }
			}
		}
	}
	// These two versions are old enough for every cloud, Azure Stack included.
	path, version := owner.Group.String()+"/providers/Microsoft.Network", "2018-11-01"
	if owner.Name != "" {
		path, version = owner.String(), "2018-10-01"
	}
	var addresses []Address
	err := visit(ctx, c, listing{call{api: apiListInterfaces, resource: owner}, escapedPath(path) + "/networkInterfaces?api-version=" + version},
		func(nic networkInterface) {
			vm, err := ParseVMID(nic.Properties.VirtualMachine.ID)
			if err != nil {
				return // It belongs to no VM.
			}
			for _, configuration := range nic.Properties.IPConfigurations {
				addresses = append(addresses, Address{IP: configuration.Properties.PrivateIPAddress, VM: vm})
			}
		})
	return addresses, err
}

// NormalLocation turns a region's display name, such as "East US 2", into its name.
func NormalLocation(location string) string {
	return strings.ToLower(strings.Join(strings.Fields(location), ""))
}
