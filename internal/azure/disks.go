package azure

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

var (
	apiGetDisk   = api{name: "get_disk", class: classRead}
	apiListDisks = api{name: "list_disks", class: classRead}
)

// Disk is a managed disk.
type Disk struct {
	// ID is spelled as Azure returned it.
	ID       ID
	UniqueID string
	State    ProvisioningState
	Location string
	// Zone is "1", "2" and so on, or empty.
	Zone      string
	SKU       string
	SizeGiB   int32
	SizeBytes int64
	MaxShares int32
	IOPS      int64
	MBps      int64
	// LogicalSectorSize is 0 unless the SKU offers a choice.
	LogicalSectorSize int32
	Protection
	EdgeZone ExtendedLocation
	// Tier is the performance tier, and PendingTier the one that it is changing to.
	Tier, PendingTier string
	Bursting          bool
	PerformancePlus   *bool
	// Source is the disk or snapshot that the disk was copied from, or zero.
	Source ID
	// CopyPercent is nil if there is no background copy, or Azure does not say.
	CopyPercent *float32
	// OSDisk is true for a disk that a VM can boot from.
	OSDisk bool
	// CreateOption is "Empty" for a disk that began blank.
	CreateOption string
	// Created is zero if Azure did not say.
	Created time.Time
	// OwnerChanged is when it was last attached or detached, or zero.
	OwnerChanged time.Time
	Tags         map[string]string
	// Holders are the VMs that own the disk. They can trail or lead the VMs' own lists.
	Holders []ID
	// DiskState is "Unattached", "Attached", "Reserved" and so on.
	DiskState string
}

func parseDiskID(text string) (ID, error) { return ParseID(text, TypeDisk) }

// HeldBy reports whether the disk names this VM as an owner.
func (d Disk) HeldBy(vm ID) bool {
	return slices.ContainsFunc(d.Holders, vm.Equal)
}

func (c *Client) disks(id ID) *armcompute.DisksClient {
	return sdkClient(c, armcompute.NewDisksClient, id.Group.Subscription, c.versions.Disks)
}

// Disk reads a disk as it is now. The error is fault.NotFound only on Azure's word.
func (c *Client) Disk(ctx context.Context, id ID) (Disk, error) {
	disk, asked, err := c.diskReads.read(ctx, id)
	c.sawDisk(id, disk, asked, err)
	return disk, err
}

// ListedDisk returns a disk as a list showed it after the given time, if reads were so short that
// one ran. It makes no request, answers once, and never for a disk that this client has since changed.
func (c *Client) ListedDisk(id ID, since time.Time) (Disk, bool) {
	return c.diskReads.takeKept(id, since)
}

func (c *Client) newDiskRacer() *racer[armcompute.Disk, Disk] {
	return &racer[armcompute.Disk, Disk]{
		client: c, api: apiGetDisk, listing: c.diskListing, parseID: parseDiskID, convert: diskFromSDK, keeps: true,
		get: func(ctx context.Context, id ID) (*armcompute.Disk, error) {
			reply, err := c.disks(id).Get(ctx, id.Group.Name, id.Name, nil)
			return &reply.Disk, err
		},
		collections: map[string]*collection{},
	}
}

// Disks lists the disks of a group.
func (c *Client) Disks(ctx context.Context, group Group) iter.Seq2[Disk, error] {
	return each(c.DiskPages(ctx, group))
}

// DiskPages lists the disks of a group, a page at a time. An error ends the sequence.
func (c *Client) DiskPages(ctx context.Context, group Group) iter.Seq2[Page[Disk], error] {
	return pages(ctx, c, c.diskListing(ID{Group: group}), diskFromSDK)
}

func (c *Client) diskListing(member ID) listing {
	return newListing(apiListDisks, ID{Group: member.Group, Type: TypeDisk}, c.versions.Disks)
}

func diskFromSDK(sdk *armcompute.Disk) (Disk, error) {
	if sdk == nil || sdk.Properties == nil {
		return Disk{}, errors.New("the reply describes no disk")
	}
	id, err := ParseID(value(sdk.ID), TypeDisk)
	if err != nil {
		return Disk{}, err
	}
	properties, creation := sdk.Properties, value(sdk.Properties.CreationData)
	disk := Disk{
		ID:                id,
		UniqueID:          value(properties.UniqueID),
		State:             ProvisioningState(value(properties.ProvisioningState)),
		Location:          NormalLocation(value(sdk.Location)),
		Zone:              firstZone(sdk.Zones),
		SKU:               string(value(value(sdk.SKU).Name)),
		SizeGiB:           value(properties.DiskSizeGB),
		SizeBytes:         value(properties.DiskSizeBytes),
		MaxShares:         max(value(properties.MaxShares), 1),
		IOPS:              value(properties.DiskIOPSReadWrite),
		MBps:              value(properties.DiskMBpsReadWrite),
		LogicalSectorSize: value(creation.LogicalSectorSize),
		Protection:        protectionFromSDK(properties.Encryption, properties.NetworkAccessPolicy, properties.PublicNetworkAccess, properties.DiskAccessID, properties.DataAccessAuthMode),
		EdgeZone:          edgeZoneFromSDK(sdk.ExtendedLocation),
		Tier:              value(properties.Tier),
		PendingTier:       value(value(properties.PropertyUpdatesInProgress).TargetTier),
		Bursting:          value(properties.BurstingEnabled),
		PerformancePlus:   creation.PerformancePlus,
		Source:            sourceOf(creation),
		CopyPercent:       properties.CompletionPercent,
		OSDisk:            properties.OSType != nil,
		CreateOption:      string(value(creation.CreateOption)),
		Created:           value(properties.TimeCreated),
		OwnerChanged:      value(properties.LastOwnershipUpdateTime),
		Tags:              plainTags(sdk.Tags),
		DiskState:         string(value(properties.DiskState)),
	}
	for _, text := range append([]*string{sdk.ManagedBy}, sdk.ManagedByExtended...) {
		if value(text) == "" {
			continue
		}
		holder, err := ParseVMID(*text)
		if err != nil {
			// An owner that is no VM still owns the disk.
			holder = ID{Group: id.Group, Name: presentable(*text)}
		}
		if !slices.ContainsFunc(disk.Holders, holder.Equal) {
			disk.Holders = append(disk.Holders, holder)
		}
	}
	return disk, nil
}
