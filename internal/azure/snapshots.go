package azure

import (
	"context"
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

var (
	apiGetSnapshot    = api{name: "get_snapshot", class: classRead}
	apiListSnapshots  = api{name: "list_snapshots", class: classRead}
	apiPutSnapshot    = api{name: "create_snapshot", class: classWrite}
	apiPatchSnapshot  = api{name: "update_snapshot", class: classWrite}
	apiDeleteSnapshot = api{name: "delete_snapshot", class: classDelete}
)

// Snapshot is a snapshot of a managed disk.
type Snapshot struct {
	ID       ID
	State    ProvisioningState
	Location string
	EdgeZone ExtendedLocation
	// Source is zero unless SourceText is the ID of a disk or snapshot.
	Source     ID
	SourceText string
	// FromOtherRegion is true for a copy that Azure fills in the background from another snapshot.
	FromOtherRegion bool
	Incremental     bool
	SizeGiB         int32
	SizeBytes       int64
	// LogicalSectorSize is 0 if Azure does not say.
	LogicalSectorSize    int32
	Created              time.Time
	InstantAccessMinutes int64
	// AccessState is "Pending", "InstantAccess", "Available" and so on, or empty.
	AccessState string
	// CopyPercent is nil if there is no background copy, or Azure does not say.
	CopyPercent *float32
	// CopyError says why the background copy failed.
	CopyError string
	Protection
	Tags map[string]string
	// UniqueID tells apart snapshots that have had the same name.
	UniqueID string
	// Family is shared by the incremental snapshots that Azure can compare.
	Family string
	// Exported is true while anyone has been granted access to its data.
	Exported bool
}

func (c *Client) snapshots(group Group) *armcompute.SnapshotsClient {
	return sdkClient(c, armcompute.NewSnapshotsClient, group.Subscription, c.versions.Disks)
}

// Snapshot reads a snapshot as it is now. The error is fault.NotFound only on Azure's word.
func (c *Client) Snapshot(ctx context.Context, id ID) (Snapshot, error) {
	return readOne(ctx, &call{api: apiGetSnapshot, resource: id}, func(ctx context.Context) (*armcompute.Snapshot, error) {
		reply, err := c.snapshots(id.Group).Get(ctx, id.Group.Name, id.Name, nil)
		return &reply.Snapshot, err
	}, snapshotFromSDK)
}

// Snapshots lists the snapshots of a group.
func (c *Client) Snapshots(ctx context.Context, group Group) iter.Seq2[Snapshot, error] {
	return each(pages(ctx, c, c.snapshotListing(group), snapshotFromSDK))
}

func (c *Client) snapshotListing(group Group) listing {
	return newListing(apiListSnapshots, ID{Group: group, Type: TypeSnapshot}, c.versions.Disks)
}

// CreateSnapshot waits for the cut. As with a disk, the caller must have seen that there is none of this name.
func (c *Client) CreateSnapshot(ctx context.Context, snapshot Snapshot) error {
	return c.CreateSnapshotWith(ctx, snapshot, nil)
}

// ReserveSnapshot waits for the budget of one creation, for a caller that cannot wait later.
func (c *Client) ReserveSnapshot(ctx context.Context, id ID) (*Permit, error) {
	return c.reserve(ctx, &call{api: apiPutSnapshot, resource: id})
}

// CreateSnapshotWith is CreateSnapshot with a permit from ReserveSnapshot.
func (c *Client) CreateSnapshotWith(ctx context.Context, snapshot Snapshot, permit *Permit) error {
	id := snapshot.ID
	op, err := c.start(ctx, &call{api: apiPutSnapshot, resource: id, permit: permit}, apiPutSnapshot.name, func(ctx context.Context) error {
		_, err := c.snapshots(id.Group).BeginCreateOrUpdate(ctx, id.Group.Name, id.Name, snapshotToSDK(snapshot), nil)
		return err
	})
	if err != nil {
		return err
	}
	return op.Wait(ctx)
}

// TagSnapshot replaces all of a snapshot's tags, and waits. It cannot create one.
func (c *Client) TagSnapshot(ctx context.Context, id ID, tags map[string]string) error {
	op, err := c.start(ctx, &call{api: apiPatchSnapshot, resource: id}, apiPatchSnapshot.name, func(ctx context.Context) error {
		_, err := c.snapshots(id.Group).BeginUpdate(ctx, id.Group.Name, id.Name, armcompute.SnapshotUpdate{Tags: sdkTags(tags)}, nil)
		return err
	})
	if err != nil {
		return err
	}
	return op.Wait(ctx)
}

// DeleteSnapshot deletes a snapshot and waits until it is gone. An absent snapshot is no error.
func (c *Client) DeleteSnapshot(ctx context.Context, id ID) error {
	return c.remove(ctx, apiDeleteSnapshot, id, func(ctx context.Context) error {
		_, err := c.snapshots(id.Group).BeginDelete(ctx, id.Group.Name, id.Name, nil)
		return err
	})
}

func (c *Client) remove(ctx context.Context, api api, id ID, begin func(context.Context) error) error {
	op, err := c.start(ctx, &call{api: api, resource: id}, api.name, begin)
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return op.Wait(ctx)
}

func snapshotFromSDK(sdk *armcompute.Snapshot) (Snapshot, error) {
	if sdk == nil || sdk.Properties == nil {
		return Snapshot{}, errors.New("the reply describes no snapshot")
	}
	id, err := ParseID(value(sdk.ID), TypeSnapshot)
	if err != nil {
		return Snapshot{}, err
	}
	properties, creation := sdk.Properties, value(sdk.Properties.CreationData)
	snapshot := Snapshot{
		ID:                   id,
		State:                ProvisioningState(value(properties.ProvisioningState)),
		Location:             NormalLocation(value(sdk.Location)),
		EdgeZone:             edgeZoneFromSDK(sdk.ExtendedLocation),
		Source:               sourceOf(creation),
		SourceText:           value(creation.SourceResourceID),
		FromOtherRegion:      strings.EqualFold(string(value(creation.CreateOption)), string(armcompute.DiskCreateOptionCopyStart)),
		Incremental:          value(properties.Incremental),
		SizeGiB:              value(properties.DiskSizeGB),
		SizeBytes:            value(properties.DiskSizeBytes),
		LogicalSectorSize:    value(creation.LogicalSectorSize),
		Created:              value(properties.TimeCreated),
		InstantAccessMinutes: value(creation.InstantAccessDurationMinutes),
		AccessState:          string(value(properties.SnapshotAccessState)),
		CopyPercent:          properties.CompletionPercent,
		Protection:           protectionFromSDK(properties.Encryption, properties.NetworkAccessPolicy, properties.PublicNetworkAccess, properties.DiskAccessID, properties.DataAccessAuthMode),
		Tags:                 plainTags(sdk.Tags),
		UniqueID:             value(properties.UniqueID),
		Family:               value(properties.IncrementalSnapshotFamilyID),
		Exported:             strings.HasPrefix(strings.ToLower(string(value(properties.DiskState))), "activesas"),
	}
	if failure := properties.CopyCompletionError; failure != nil {
		snapshot.CopyError = presentable(string(value(failure.ErrorCode)) + ": " + value(failure.ErrorMessage))
	}
	return snapshot, nil
}

func snapshotToSDK(snapshot Snapshot) armcompute.Snapshot {
	option := armcompute.DiskCreateOptionCopy
	if snapshot.FromOtherRegion {
		option = armcompute.DiskCreateOptionCopyStart
	}
	return armcompute.Snapshot{
		Location:         &snapshot.Location,
		ExtendedLocation: snapshot.EdgeZone.toSDK(),
		Tags:             sdkTags(snapshot.Tags),
		Properties: &armcompute.SnapshotProperties{
			CreationData: &armcompute.CreationData{
				CreateOption:                 &option,
				SourceResourceID:             new(snapshot.Source.String()),
				InstantAccessDurationMinutes: optional(snapshot.InstantAccessMinutes),
			},
			Incremental:         &snapshot.Incremental,
			Encryption:          snapshot.Encryption.toSDK(),
			DataAccessAuthMode:  optional(armcompute.DataAccessAuthMode(snapshot.DataAccessAuthMode)),
			NetworkAccessPolicy: optional(armcompute.NetworkAccessPolicy(snapshot.Network.Policy)),
			PublicNetworkAccess: optional(armcompute.PublicNetworkAccess(snapshot.Network.Public)),
			DiskAccessID:        optional(snapshot.Network.DiskAccessID),
		},
	}
}
