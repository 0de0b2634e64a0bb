package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

var (
	apiActOnVM          = api{name: "attach_detach_vm", class: classWrite}
	apiUpdateVM         = api{name: "update_vm", class: classWrite}
	apiActOnScaleSetVM  = api{name: "attach_detach_scale_set_vm", class: classWrite}
	apiUpdateScaleSetVM = api{name: "update_scale_set_vm", class: classWrite}
)

// Route is the API through which a change reaches a VM.
type Route string

const (
	// ByAction sends only the change, through attachDetachDataDisks.
	ByAction Route = "action"
	// ByUpdate sends the whole list of data disks, guarded by the VM's ETag.
	ByUpdate Route = "update"
)

// DiskChange is one write to a VM's data disks.
type DiskChange struct {
	// VM is the VM as the change was planned on it.
	VM     VM
	Attach []DataDisk
	Detach []Detachment
	Route  Route
	// Permit, if set, is from ReserveChange for the same VM and route.
	Permit *Permit
}

// Detachment takes one disk off a VM.
type Detachment struct {
	Volume Volume
	// Force may lose writes that the guest has not flushed.
	Force bool
	// Deleted marks an entry whose disk no longer exists. An update that so much as mentions it fails.
	Deleted bool
}

// VMOperation is a change to a VM that Azure has accepted.
type VMOperation struct {
	*Operation
	// ETag is the VM's version once the change was accepted, if Azure said.
	ETag string
	// Intended is the list that Azure is working towards, if it said.
	Intended []DataDisk

	change DiskChange
}

// Wait is Operation.Wait, and tells the client's observer of the result.
func (o *VMOperation) Wait(ctx context.Context) error {
	err := o.Operation.Wait(ctx)
	if err == nil {
		vm := o.change.VM
		vm.State, vm.DataDisks = Succeeded, o.change.Result()
		o.client.sawVM(vm.ID, vm, time.Now(), nil)
	}
	return err
}

// Result is the VM's list of data disks once the change has been made.
func (c DiskChange) Result() []DataDisk {
	return slices.DeleteFunc(slices.Concat(c.VM.DataDisks, c.Attach), func(disk DataDisk) bool {
		return slices.ContainsFunc(c.Detach, func(d Detachment) bool { return d.Volume.Key() == disk.Volume.Key() })
	})
}

func changeCall(id ID, route Route) *call {
	write := &call{resource: id}
	switch uniform := id.ScaleSet != ""; {
	case uniform && route == ByAction:
		write.api = apiActOnScaleSetVM
	case uniform:
		write.api = apiUpdateScaleSetVM
	case route == ByAction:
		write.api = apiActOnVM
	default:
		write.api = apiUpdateVM
	}
	return write
}

// ReserveChange waits for the budget of one change. A caller that waits first
// and plans afterwards sends a bigger batch when budget is short.
func (c *Client) ReserveChange(ctx context.Context, id ID, route Route) (*Permit, error) {
	return c.reserve(ctx, changeCall(id, route))
}

// ChangesBacklogged reports whether a change would have to queue for budget behind others.
func (c *Client) ChangesBacklogged(id ID, route Route) bool {
	write := changeCall(id, route)
	return c.budget.backlog(write) > 0 || c.budget.closedFor(write) > 0
}

// ChangeVM starts a change to a plain VM. It uses PATCH, which cannot create one.
func (c *Client) ChangeVM(ctx context.Context, change DiskChange) (*VMOperation, error) {
	id := change.VM.ID
	return c.startChange(ctx, change, func(ctx context.Context) (err error) {
		if change.Route == ByAction {
			_, err = c.vms(id).BeginAttachDetachDataDisks(ctx, id.Group.Name, id.Name, change.action(), nil)
			return err
		}
		update := armcompute.VirtualMachineUpdate{Properties: &armcompute.VirtualMachineProperties{StorageProfile: change.wholeList(c.azureStack)}}
		_, err = c.vms(id).BeginUpdate(ctx, id.Group.Name, id.Name, update,
			&armcompute.VirtualMachinesClientBeginUpdateOptions{IfMatch: optional(change.VM.ETag)})
		return err
	})
}

// ChangeScaleSetVM starts a change to an instance of a Uniform scale set.
func (c *Client) ChangeScaleSetVM(ctx context.Context, change DiskChange) (*VMOperation, error) {
	id := change.VM.ID
	return c.startChange(ctx, change, func(ctx context.Context) (err error) {
		if change.Route == ByAction {
			_, err = c.scaleSetVMs(id).BeginAttachDetachDataDisks(ctx, id.Group.Name, id.ScaleSet, id.Name, change.action(), nil)
			return err
		}
		update := armcompute.VirtualMachineScaleSetVM{Properties: &armcompute.VirtualMachineScaleSetVMProperties{StorageProfile: change.wholeList(c.azureStack)}}
		_, err = c.scaleSetVMs(id).BeginUpdate(ctx, id.Group.Name, id.ScaleSet, id.Name, update,
			&armcompute.VirtualMachineScaleSetVMsClientBeginUpdateOptions{IfMatch: optional(change.VM.ETag)})
		return err
	})
}

func (c *Client) startChange(ctx context.Context, change DiskChange, begin func(context.Context) error) (*VMOperation, error) {
	write := changeCall(change.VM.ID, change.Route)
	write.permit = change.Permit
	timing := "attach"
	if len(change.Attach) == 0 {
		timing = "detach"
	}
	op, err := c.start(ctx, write, timing, begin)
	if err != nil {
		return nil, err
	}
	// The action answers with a storage profile, and an update with a whole VM.
	var reply struct {
		DataDisks  []*armcompute.DataDisk
		ETag       string
		Properties struct {
			StorageProfile struct{ DataDisks []*armcompute.DataDisk }
		}
	}
	_ = json.Unmarshal(op.firstReply, &reply) // Without it, the caller reads the VM instead.
	return &VMOperation{
		Operation: op,
		change:    change,
		ETag:      cmp.Or(write.response.Header.Get("ETag"), reply.ETag),
		Intended:  dataDisksFromSDK(append(reply.DataDisks, reply.Properties.StorageProfile.DataDisks...)),
	}, nil
}

func (c DiskChange) action() armcompute.AttachDetachDataDisksRequest {
	var request armcompute.AttachDetachDataDisksRequest
	for _, disk := range c.Attach {
		request.DataDisksToAttach = append(request.DataDisksToAttach, &armcompute.DataDisksToAttach{
			DiskID:                  new(disk.Volume.String()),
			Lun:                     new(int32(disk.LUN)),
			Caching:                 new(armcompute.CachingTypes(disk.Caching)),
			WriteAcceleratorEnabled: new(disk.WriteAccelerator),
			DiskEncryptionSet:       encryptionSet(disk.EncryptionSetID),
		})
	}
	for _, detachment := range c.Detach {
		request.DataDisksToDetach = append(request.DataDisksToDetach, &armcompute.DataDisksToDetach{
			DiskID:       new(detachment.Volume.String()),
			DetachOption: detachOption(detachment.Force),
		})
	}
	return request
}

// wholeList is the VM's list with the change applied. Azure Stack knows no
// toBeDetached, so there a disk leaves by being left out.
func (c DiskChange) wholeList(azureStack bool) *armcompute.StorageProfile {
	// Not nil: an empty list must be sent as such.
	entries := []*armcompute.DataDisk{}
	for _, disk := range c.VM.DataDisks {
		key := disk.Volume.Key()
		if i := slices.IndexFunc(c.Detach, func(d Detachment) bool { return d.Volume.Key() == key }); i >= 0 {
			if azureStack || c.Detach[i].Deleted {
				continue
			}
			disk.Leaving, disk.Forced = true, c.Detach[i].Force
		}
		entries = append(entries, disk.entry())
	}
	for _, disk := range c.Attach {
		entries = append(entries, disk.entry())
	}
	return &armcompute.StorageProfile{DataDisks: entries}
}

// entry holds the attachment's own settings only. The disk's size and SKU are
// left out: to echo them would undo a change made since the VM was read.
func (d DataDisk) entry() *armcompute.DataDisk {
	entry := &armcompute.DataDisk{
		Name:                    optional(d.Name),
		Lun:                     new(int32(d.LUN)),
		CreateOption:            new(cmp.Or(armcompute.DiskCreateOptionTypes(d.createOption), armcompute.DiskCreateOptionTypesAttach)),
		DeleteOption:            optional(armcompute.DiskDeleteOptionTypes(d.deleteOption)),
		Caching:                 optional(armcompute.CachingTypes(d.Caching)),
		WriteAcceleratorEnabled: optional(d.WriteAccelerator),
		ToBeDetached:            optional(d.Leaving),
		DetachOption:            detachOption(d.Leaving && d.Forced),
	}
	if d.imageURL != "" {
		entry.Image = &armcompute.VirtualHardDisk{URI: &d.imageURL}
	}
	if d.Volume.IsVHD() {
		entry.Vhd = &armcompute.VirtualHardDisk{URI: &d.Volume.VHD}
	} else if !d.Volume.Disk.IsZero() {
		entry.ManagedDisk = &armcompute.ManagedDiskParameters{ID: new(d.Volume.String()), DiskEncryptionSet: encryptionSet(d.EncryptionSetID)}
	}
	return entry
}

func encryptionSet(id string) *armcompute.DiskEncryptionSetParameters {
	if id == "" {
		return nil
	}
	return &armcompute.DiskEncryptionSetParameters{ID: &id}
}

func detachOption(force bool) *armcompute.DiskDetachOptionTypes {
	if !force {
		return nil
	}
	return new(armcompute.DiskDetachOptionTypesForceDetach)
}
