package azure

import (
	"context"
	"encoding/json"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

var (
	apiPutDisk    = api{name: "create_disk", class: classWrite}
	apiPatchDisk  = api{name: "update_disk", class: classWrite}
	apiDeleteDisk = api{name: "delete_disk", class: classDelete}
)

// CreateDisk creates a disk and waits for it. Azure would update a disk of the
// same name instead of refusing, so the caller must have seen that there is none.
func (c *Client) CreateDisk(ctx context.Context, disk Disk) (Disk, error) {
	timing := apiPutDisk.name
	if !disk.Source.IsZero() {
		timing += "_from_source"
	}
	op, err := c.start(ctx, &call{api: apiPutDisk, resource: disk.ID}, timing, func(ctx context.Context) error {
		_, err := c.disks(disk.ID).BeginCreateOrUpdate(ctx, disk.ID.Group.Name, disk.ID.Name, diskToSDK(disk), nil)
		return err
	})
	if err != nil {
		return Disk{}, err
	}
	created, err := c.finishedDisk(ctx, op)
	if err == nil && disk.Source.IsZero() {
		c.newDisks.add(created)
	}
	return created, err
}

// DiskPatch is a change to a disk. A zero field is left as it is.
type DiskPatch struct {
	SizeGiB  int32
	SKU      string
	IOPS     int64
	MBps     int64
	Tier     string
	Bursting *bool
	// Tags replace the whole set.
	Tags map[string]string
}

func (d DiskPatch) properties() armcompute.DiskUpdateProperties {
	return armcompute.DiskUpdateProperties{
		DiskSizeGB: optional(d.SizeGiB), DiskIOPSReadWrite: optional(d.IOPS), DiskMBpsReadWrite: optional(d.MBps),
		Tier: optional(d.Tier), BurstingEnabled: d.Bursting,
	}
}

// IsZero reports whether there is nothing to change.
func (d DiskPatch) IsZero() bool {
	return d.SKU == "" && d.Tags == nil && d.properties() == armcompute.DiskUpdateProperties{}
}

// UpdateDisk changes a disk and waits for the result. It cannot create one.
func (c *Client) UpdateDisk(ctx context.Context, id ID, change DiskPatch) (Disk, error) {
	update := armcompute.DiskUpdate{Tags: sdkTags(change.Tags), Properties: optional(change.properties())}
	if change.SKU != "" {
		update.SKU = &armcompute.DiskSKU{Name: new(armcompute.DiskStorageAccountTypes(change.SKU))}
	}
	op, err := c.start(ctx, &call{api: apiPatchDisk, resource: id}, apiPatchDisk.name, func(ctx context.Context) error {
		_, err := c.disks(id).BeginUpdate(ctx, id.Group.Name, id.Name, update, nil)
		return err
	})
	if err != nil {
		return Disk{}, err
	}
	return c.finishedDisk(ctx, op)
}

// finishedDisk waits for a write to a disk. The final status usually embeds the result, which saves a read.
func (c *Client) finishedDisk(ctx context.Context, op *Operation) (Disk, error) {
	if err := op.Wait(ctx); err != nil {
		return Disk{}, err
	}
	var embedded armcompute.Disk
	if json.Unmarshal(op.output, &embedded) == nil {
		if disk, err := diskFromSDK(&embedded); err == nil && disk.State.Is(Succeeded) {
			c.sawDisk(op.write.resource, disk, time.Now(), nil)
			return disk, nil
		}
	}
	disk, err := c.Disk(ctx, op.write.resource)
	if err != nil {
		// The write was made, so no failure of the read may pass for a refusal.
		return Disk{}, op.lost(err)
	}
	return disk, nil
}

// DeleteDisk deletes a disk and waits until it is gone. An absent disk is no error.
func (c *Client) DeleteDisk(ctx context.Context, id ID) error {
	err := c.remove(ctx, apiDeleteDisk, id, func(ctx context.Context) error {
		_, err := c.disks(id).BeginDelete(ctx, id.Group.Name, id.Name, nil)
		return err
	})
	if observer := c.observer.Load(); err == nil && observer != nil {
		(*observer).SawDisk(id, nil, time.Now())
	}
	return err
}

func diskToSDK(disk Disk) armcompute.Disk {
	properties := &armcompute.DiskProperties{
		CreationData: &armcompute.CreationData{
			CreateOption:      new(armcompute.DiskCreateOptionEmpty),
			LogicalSectorSize: optional(disk.LogicalSectorSize),
			PerformancePlus:   disk.PerformancePlus,
		},
		DiskSizeGB:          optional(disk.SizeGiB),
		DiskIOPSReadWrite:   optional(disk.IOPS),
		DiskMBpsReadWrite:   optional(disk.MBps),
		Tier:                optional(disk.Tier),
		BurstingEnabled:     optional(disk.Bursting),
		NetworkAccessPolicy: optional(armcompute.NetworkAccessPolicy(disk.Network.Policy)),
		PublicNetworkAccess: optional(armcompute.PublicNetworkAccess(disk.Network.Public)),
		DiskAccessID:        optional(disk.Network.DiskAccessID),
		DataAccessAuthMode:  optional(armcompute.DataAccessAuthMode(disk.DataAccessAuthMode)),
		Encryption:          disk.Encryption.toSDK(),
	}
	if !disk.Source.IsZero() {
		properties.CreationData.CreateOption = new(armcompute.DiskCreateOptionCopy)
		properties.CreationData.SourceResourceID = new(disk.Source.String())
	}
	if disk.MaxShares > 1 {
		properties.MaxShares = &disk.MaxShares
	}
	sdk := armcompute.Disk{
		Location:         &disk.Location,
		ExtendedLocation: disk.EdgeZone.toSDK(),
		SKU:              &armcompute.DiskSKU{Name: optional(armcompute.DiskStorageAccountTypes(disk.SKU))},
		Tags:             sdkTags(disk.Tags),
		Properties:       properties,
	}
	if disk.Zone != "" {
		sdk.Zones = []*string{&disk.Zone}
	}
	return sdk
}
