package diskmanager

import (
	"cmp"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

const (
	allowPrivate = "AllowPrivate"
	platformKey  = "EncryptionAtRestWithPlatformKey"
	customerKey  = "EncryptionAtRestWithCustomerKey"
)

// closedNetwork lets nobody export the data.
var closedNetwork = azure.NetworkAccess{Policy: "DenyAll", Public: "Disabled"}

// completeProtection fills in what a class implies, and refuses what contradicts itself.
func (m *Manager) completeProtection(asked *azure.Protection, defaults azure.NetworkAccess) error {
	if key := asked.Encryption; key.SetID == "" && key.Type != "" && key.Type != platformKey {
		return fault.Invalid.Errorf("diskEncryptionType %s needs diskEncryptionSetID", key.Type)
	}
	network := &asked.Network
	if m.client.IsAzureStack() {
		if *network != (azure.NetworkAccess{}) {
			m.log.Warn("Azure Stack has no network access settings; networkAccessPolicy, publicNetworkAccess and diskAccessID are left out")
		}
		*network = azure.NetworkAccess{}
		return nil
	}
	if network.DiskAccessID != "" {
		network.Policy = cmp.Or(network.Policy, allowPrivate)
	}
	if (network.Policy == allowPrivate) != (network.DiskAccessID != "") {
		return fault.Invalid.Errorf("networkAccessPolicy %s and diskAccessID go together; set both or neither", allowPrivate)
	}
	network.Policy, network.Public = cmp.Or(network.Policy, defaults.Policy), cmp.Or(network.Public, defaults.Public)
	return nil
}

// inherit gives a copy its source's protection, wherever its class says nothing. An encryption set and
// a private endpoint each serve one region of one subscription, so a copy that leaves those cannot keep them.
func (m *Manager) inherit(asked, source azure.Protection, leaves bool) (azure.Protection, error) {
	key, kept := &asked.Encryption, source.Encryption
	switch {
	case key.SetID != "" && kept.SetID != "":
		key.Type = cmp.Or(key.Type, kept.Type)
	case key.SetID != "":
		key.Type = cmp.Or(key.Type, customerKey)
	case kept.SetID == "":
		*key = azure.Encryption{}
	case key.Type == platformKey:
	case leaves:
		return asked, fault.Invalid.Errorf("the source is encrypted with the customer's key in %s, which a copy in another region or subscription cannot use; "+
			"in the class, set diskEncryptionSetID to a set there, or diskEncryptionType to %s", kept.SetID, platformKey)
	default:
		*key = kept
	}
	if m.client.IsAzureStack() {
		return asked, nil
	}
	network := &asked.Network
	if network.Policy == "" {
		network.Policy, network.DiskAccessID = source.Network.Policy, source.Network.DiskAccessID
		if leaves && network.DiskAccessID != "" {
			network.Policy, network.DiskAccessID = closedNetwork.Policy, ""
		}
	}
	network.Public = cmp.Or(network.Public, source.Network.Public)
	asked.DataAccessAuthMode = cmp.Or(asked.DataAccessAuthMode, source.DataAccessAuthMode)
	return asked, nil
}

// protectSnapshot gives a snapshot of a disk its protection.
func (m *Manager) protectSnapshot(snapshot *azure.Snapshot, asked azure.Protection, disk azure.Disk) (err error) {
	snapshot.Protection, err = m.inherit(asked, disk.Protection, !sameSubscription(snapshot.ID, disk.ID))
	if snapshot.Incremental && asked.Encryption == (azure.Encryption{}) {
		// Azure gives it the disk's key, and naming that would need a right to the set.
		snapshot.Encryption = azure.Encryption{}
	}
	return err
}

func sameSubscription(a, b azure.ID) bool {
	return strings.EqualFold(a.Group.Subscription, b.Group.Subscription)
}
