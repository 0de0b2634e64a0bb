package driver

import (
	"slices"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// snapshotClass is a VolumeSnapshotClass or a VolumeGroupSnapshotClass.
type snapshotClass struct {
	diskmanager.SnapshotSpec
	spanNodes bool
	userAgent string
}

var groupParameters = append(slices.Clone(snapshotParameters),
	parameter[snapshotClass]{name: "spanNodes", read: func(c *snapshotClass, v string) (string, error) { return readBool(&c.spanNodes, v) }})

var snapshotParameters = []parameter[snapshotClass]{
	{name: "incremental", read: func(c *snapshotClass, v string) (string, error) {
		var incremental bool
		canonical, err := readBool(&incremental, v)
		c.Full = !incremental
		return canonical, err
	}},
	{name: "resourceGroup", read: func(c *snapshotClass, v string) (string, error) { return readName(&c.Group.Name, v) }},
	{name: "subscriptionID", read: func(c *snapshotClass, v string) (string, error) { return readName(&c.Group.Subscription, v) }},
	{name: "location", read: func(c *snapshotClass, v string) (string, error) {
		return readName(&c.Region, azure.NormalLocation(v))
	}},
	{name: keyTags, read: keep[snapshotClass]},
	{name: keyTagDelimiter, verbatim: true, read: keep[snapshotClass]},
	{name: "instantAccessDurationMinutes", read: func(c *snapshotClass, v string) (string, error) {
		return readNumber(&c.InstantAccessMinutes, v, 60, 300)
	}},
	{name: "dataAccessAuthMode", read: func(c *snapshotClass, v string) (string, error) {
		return readChoice(&c.DataAccessAuthMode, v, "None", "AzureActiveDirectory")
	}},
	{name: "networkAccessPolicy", read: func(c *snapshotClass, v string) (string, error) { return readNetworkPolicy(&c.Network, v) }},
	{name: "publicNetworkAccess", read: func(c *snapshotClass, v string) (string, error) { return readPublicAccess(&c.Network, v) }},
	{name: "diskAccessID", read: func(c *snapshotClass, v string) (string, error) { return readResourceID(&c.Network.DiskAccessID, v) }},
	{name: "diskEncryptionSetID", read: func(c *snapshotClass, v string) (string, error) { return readResourceID(&c.Encryption.SetID, v) }},
	{name: "diskEncryptionType", read: func(c *snapshotClass, v string) (string, error) { return readEncryptionType(&c.Encryption, v) }},
	{name: "freeze", read: func(c *snapshotClass, v string) (string, error) { return readBool(&c.Freeze, v) }},
	{name: keyKeepDeletedFor, read: readPeriod[snapshotClass]},
	{name: "userAgent", read: func(c *snapshotClass, v string) (string, error) { return readText(&c.userAgent, v) }},
}

func parseSnapshotClass(parameters map[string]string) (*snapshotClass, error) {
	return readSnapshotClass(&snapshotClass{}, snapshotParameters, snapshotMetadata, parameters)
}

func parseGroupClass(parameters map[string]string) (*snapshotClass, error) {
	class, err := readSnapshotClass(&snapshotClass{SnapshotSpec: diskmanager.SnapshotSpec{Freeze: true}}, groupParameters, groupMetadata, parameters)
	if err == nil && !class.Freeze {
		return nil, fault.Invalid.Errorf("parameter freeze is false, but a group is consistent only with a freeze; leave it out")
	}
	return class, err
}

func readSnapshotClass(class *snapshotClass, table []parameter[snapshotClass], facts []metadata, parameters map[string]string) (*snapshotClass, error) {
	given, err := readParameters(table, parameters, class, nil)
	if err != nil {
		return nil, err
	}
	if found := template.FindString(given.value(keyTags)); found != "" {
		return nil, fault.Invalid.Errorf("parameter tags uses %.80q, but a snapshot's tags take no template", found)
	}
	tags, err := parseTags(given.value(keyTags), given.value(keyTagDelimiter))
	class.Tags = given.ownTags(facts)
	overlayTags(class.Tags, tags)
	return class, err
}
