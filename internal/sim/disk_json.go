package sim

import "cmp"

// diskJSON is a disk or a snapshot, in requests, in replies and in store. Its
// maps, slices and pointers are shared between copies: replace them whole.
type diskJSON struct {
	resourceJSON
	ManagedBy         string         `json:"managedBy,omitempty"`
	ManagedByExtended []string       `json:"managedByExtended,omitempty"`
	Properties        diskProperties `json:"properties"`
}

type diskProperties struct {
	CreationData        creationData `json:"creationData"`
	DiskSizeGB          int          `json:"diskSizeGB,omitempty"`
	IOPS                int          `json:"diskIOPSReadWrite,omitempty"`
	MBps                int          `json:"diskMBpsReadWrite,omitempty"`
	Encryption          encryption   `json:"encryption,omitzero"`
	NetworkAccessPolicy string       `json:"networkAccessPolicy,omitempty"`
	PublicNetworkAccess string       `json:"publicNetworkAccess,omitempty"`
	DiskAccessID        string       `json:"diskAccessId,omitempty"`
	DataAccessAuthMode  string       `json:"dataAccessAuthMode,omitempty"`
	MaxShares           int          `json:"maxShares,omitempty"`
	Tier                string       `json:"tier,omitempty"`
	Bursting            *bool        `json:"burstingEnabled,omitempty"`
	FrequentAttach      *bool        `json:"optimizedForFrequentAttach,omitempty"`
	Incremental         *bool        `json:"incremental,omitempty"`

	// The rest is read-only.
	TimeCreated       string         `json:"timeCreated,omitempty"`
	ProvisioningState string         `json:"provisioningState,omitempty"`
	DiskState         string         `json:"diskState,omitempty"`
	DiskSizeBytes     int64          `json:"diskSizeBytes,omitempty"`
	UniqueID          string         `json:"uniqueId,omitempty"`
	ShareInfo         []shareInfo    `json:"shareInfo,omitempty"`
	OwnershipChanged  string         `json:"LastOwnershipUpdateTime,omitempty"`
	CompletionPercent *float64       `json:"completionPercent,omitempty"`
	Pending           pendingUpdates `json:"propertyUpdatesInProgress,omitzero"`
	FamilyID          string         `json:"incrementalSnapshotFamilyId,omitempty"`
	AccessState       string         `json:"snapshotAccessState,omitempty"`
	CopyError         copyError      `json:"copyCompletionError,omitzero"`
}

type creationData struct {
	CreateOption         string `json:"createOption"`
	SourceResourceID     string `json:"sourceResourceId,omitempty"`
	SourceUniqueID       string `json:"sourceUniqueId,omitempty"`
	LogicalSectorSize    int    `json:"logicalSectorSize,omitempty"`
	PerformancePlus      bool   `json:"performancePlus,omitempty"`
	InstantAccessMinutes int    `json:"instantAccessDurationMinutes,omitempty"`
}

type encryption struct {
	Type  string `json:"type,omitempty"`
	SetID string `json:"diskEncryptionSetId,omitempty"`
}

type shareInfo struct {
	VMURI string `json:"vmUri"`
}

type pendingUpdates struct {
	Tier string `json:"targetTier"`
}

type copyError struct {
	Code    string `json:"errorCode"`
	Message string `json:"errorMessage"`
}

func isTrue(b *bool) bool { return b != nil && *b }

// with returns the resource with the changeable fields of a request laid over
// it. Tags are replaced as a whole (documented).
func (d diskJSON) with(change *diskJSON) diskJSON {
	p, q := &d.Properties, &change.Properties
	if change.Tags != nil {
		d.Tags = change.Tags
	}
	d.SKU.Name = cmp.Or(change.SKU.Name, d.SKU.Name)
	p.DiskSizeGB, p.IOPS, p.MBps = cmp.Or(q.DiskSizeGB, p.DiskSizeGB), cmp.Or(q.IOPS, p.IOPS), cmp.Or(q.MBps, p.MBps)
	p.Encryption, p.MaxShares, p.Tier = cmp.Or(q.Encryption, p.Encryption), cmp.Or(q.MaxShares, p.MaxShares), cmp.Or(q.Tier, p.Tier)
	if q.NetworkAccessPolicy != "" || q.DiskAccessID != "" {
		p.NetworkAccessPolicy, p.DiskAccessID = cmp.Or(q.NetworkAccessPolicy, p.NetworkAccessPolicy), q.DiskAccessID
	}
	p.PublicNetworkAccess, p.DataAccessAuthMode = cmp.Or(q.PublicNetworkAccess, p.PublicNetworkAccess), cmp.Or(q.DataAccessAuthMode, p.DataAccessAuthMode)
	p.Bursting, p.FrequentAttach = cmp.Or(q.Bursting, p.Bursting), cmp.Or(q.FrequentAttach, p.FrequentAttach)
	return d
}

// blank is a new resource with Azure's defaults (recorded) and the request's fixed fields.
func blank(g *group, kind, name string, body *diskJSON) diskJSON {
	return diskJSON{
		resourceJSON: resourceJSON{
			Name: name, ID: g.computeID(kind, name), Type: compute + kind, Location: regionOf(body.Location),
			ExtendedLocation: body.ExtendedLocation, Zones: body.Zones, SKU: skuJSON{Name: "Standard_LRS"},
		},
		Properties: diskProperties{
			CreationData: body.Properties.CreationData, Encryption: encryption{Type: platformKey},
			NetworkAccessPolicy: "AllowAll", PublicNetworkAccess: "Enabled", ProvisioningState: updating, DiskState: "Unattached",
		},
	}
}

// partial is the body of a 202, which lacks what Azure has yet to work out (recorded).
func (d diskJSON) partial(existing bool) diskJSON {
	p := d.Properties
	d.Properties = diskProperties{CreationData: p.CreationData, DiskSizeGB: p.DiskSizeGB, Incremental: p.Incremental, ProvisioningState: updating}
	if existing || p.CreationData.SourceResourceID != "" {
		d.Properties.DiskSizeBytes = p.DiskSizeBytes
	}
	if existing {
		d.Properties.DiskState = p.DiskState
	}
	return d
}
