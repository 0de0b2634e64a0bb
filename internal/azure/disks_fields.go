package azure

import (
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
)

// Protection is what keeps a disk's or snapshot's data from others.
type Protection struct {
	Encryption Encryption
	Network    NetworkAccess
	// DataAccessAuthMode is "AzureActiveDirectory" if an export needs a sign-in as well as its URL.
	DataAccessAuthMode string
}

func protectionFromSDK(encryption *armcompute.Encryption, policy *armcompute.NetworkAccessPolicy, public *armcompute.PublicNetworkAccess,
	diskAccessID *string, authMode *armcompute.DataAccessAuthMode,
) Protection {
	return Protection{
		Encryption:         Encryption{SetID: value(value(encryption).DiskEncryptionSetID), Type: string(value(value(encryption).Type))},
		Network:            NetworkAccess{Policy: string(value(policy)), Public: string(value(public)), DiskAccessID: value(diskAccessID)},
		DataAccessAuthMode: string(value(authMode)),
	}
}

// Encryption says whose key encrypts the data at rest.
type Encryption struct {
	// SetID is the disk encryption set that holds a customer's key, or empty for the platform's.
	SetID string
	Type  string
}

func (e Encryption) toSDK() *armcompute.Encryption {
	return optional(armcompute.Encryption{DiskEncryptionSetID: optional(e.SetID), Type: optional(armcompute.EncryptionType(e.Type))})
}

// NetworkAccess says from where a disk's or snapshot's data can be exported.
type NetworkAccess struct {
	// Policy is "AllowAll", "AllowPrivate" or "DenyAll".
	Policy string
	// Public is "Enabled" or "Disabled".
	Public       string
	DiskAccessID string
}

// ExtendedLocation is an edge zone. The zero value is the region itself.
type ExtendedLocation struct{ Name, Type string }

func (e ExtendedLocation) toSDK() *armcompute.ExtendedLocation {
	if e.Name == "" {
		return nil
	}
	return &armcompute.ExtendedLocation{Name: &e.Name, Type: optional(armcompute.ExtendedLocationTypes(e.Type))}
}

func edgeZoneFromSDK(sdk *armcompute.ExtendedLocation) ExtendedLocation {
	return ExtendedLocation{Name: value(value(sdk).Name), Type: string(value(value(sdk).Type))}
}

// sourceOf is the disk or snapshot that a resource is a copy of, or zero.
func sourceOf(creation armcompute.CreationData) ID {
	for _, kind := range []ResourceType{TypeDisk, TypeSnapshot} {
		if id, err := ParseID(value(creation.SourceResourceID), kind); err == nil {
			return id
		}
	}
	return ID{}
}

func sdkTags(tags map[string]string) map[string]*string {
	if tags == nil {
		return nil
	}
	sdk := make(map[string]*string, len(tags))
	for key, text := range tags {
		sdk[key] = &text
	}
	return sdk
}
