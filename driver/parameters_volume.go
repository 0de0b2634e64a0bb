package driver

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// volumeClass is a StorageClass with a VolumeAttributesClass laid over it.
type volumeClass struct {
	diskmanager.Spec
	userAgent string
	given     settings
}

const (
	parameterCaching  = "cachingMode"
	parameterDiskName = "diskName"
	parameterKind     = "kind"
)

var performanceTier = regexp.MustCompile(`^P\d{1,2}$`)

var volumeParameters = []parameter[volumeClass]{
	{name: "skuName", alias: "storageAccountType", mutable: true, read: func(c *volumeClass, v string) (string, error) {
		return readChoice(&c.SKU, v, diskmanager.StandardLRS, diskmanager.StandardSSDLRS, diskmanager.StandardSSDZRS,
			diskmanager.PremiumLRS, diskmanager.PremiumZRS, diskmanager.PremiumV2LRS, diskmanager.UltraSSDLRS)
	}},
	{name: "DiskIOPSReadWrite", mutable: true, read: func(c *volumeClass, v string) (string, error) { return readNumber(&c.IOPS, v, 1, math.MaxInt32) }},
	{name: "DiskMBpsReadWrite", mutable: true, read: func(c *volumeClass, v string) (string, error) { return readNumber(&c.MBps, v, 1, math.MaxInt32) }},
	{name: "tier", mutable: true, read: func(c *volumeClass, v string) (string, error) {
		if c.Tier = strings.ToUpper(v); !performanceTier.MatchString(c.Tier) {
			return "", valueError("must be a Premium performance tier, such as P30")
		}
		return c.Tier, nil
	}},
	{name: "enableBursting", mutable: true, read: func(c *volumeClass, v string) (string, error) {
		c.Bursting = new(bool)
		return readBool(c.Bursting, v)
	}},
	{name: parameterCaching, mutable: true, read: func(c *volumeClass, v string) (string, error) {
		return readChoice(&c.CachingMode, v, "None", "ReadOnly", "ReadWrite")
	}},
	{name: keyTags, mutable: true, read: keep[volumeClass]},
	{name: keyTagDelimiter, mutable: true, verbatim: true, read: keep[volumeClass]},

	{name: "location", read: func(c *volumeClass, v string) (string, error) {
		return readName(&c.Placement.Region, azure.NormalLocation(v))
	}},
	{name: "resourceGroup", read: func(c *volumeClass, v string) (string, error) { return readName(&c.Group.Name, v) }},
	{name: "subscriptionID", read: func(c *volumeClass, v string) (string, error) { return readName(&c.Group.Subscription, v) }},
	{name: parameterDiskName, read: keep[volumeClass]},
	{name: "LogicalSectorSize", read: func(c *volumeClass, v string) (string, error) {
		if v != "512" && v != "4096" {
			return "", valueError("must be 512 or 4096")
		}
		return readNumber(&c.LogicalSectorSize, v, 512, 4096)
	}},
	{name: "maxShares", read: func(c *volumeClass, v string) (string, error) { return readNumber(&c.MaxShares, v, 1, math.MaxInt32) }},
	{name: "enablePerformancePlus", read: func(c *volumeClass, v string) (string, error) {
		if on, err := strconv.ParseBool(v); err == nil {
			v = strconv.FormatBool(on)
		}
		c.PerformancePlus = new(bool)
		return readBool(c.PerformancePlus, v)
	}},
	{name: "writeAcceleratorEnabled", read: func(c *volumeClass, v string) (string, error) { return readBool(&c.WriteAccelerator, v) }},
	{name: "diskEncryptionSetID", read: func(c *volumeClass, v string) (string, error) { return readResourceID(&c.Encryption.SetID, v) }},
	{name: "diskEncryptionType", read: func(c *volumeClass, v string) (string, error) { return readEncryptionType(&c.Encryption, v) }},
	{name: "networkAccessPolicy", read: func(c *volumeClass, v string) (string, error) { return readNetworkPolicy(&c.Network, v) }},
	{name: "publicNetworkAccess", read: func(c *volumeClass, v string) (string, error) { return readPublicAccess(&c.Network, v) }},
	{name: "diskAccessID", read: func(c *volumeClass, v string) (string, error) { return readResourceID(&c.Network.DiskAccessID, v) }},
	{name: keyKeepDeletedFor, read: readPeriod[volumeClass]},
	{name: "userAgent", read: func(c *volumeClass, v string) (string, error) { return readText(&c.userAgent, v) }},

	// Existing classes have these, and they have nothing to act on.
	{name: "attachDiskInitialDelay", read: func(_ *volumeClass, v string) (string, error) {
		return readNumber(new(int32), v, math.MinInt32, math.MaxInt32)
	}},
	{name: parameterKind, read: keep[volumeClass]},
	{name: "zoned", read: keep[volumeClass]},
	{name: "enableAsyncAttach", read: keep[volumeClass]},
}

func parseVolumeClass(parameters, mutable map[string]string) (*volumeClass, error) {
	class := &volumeClass{}
	base, err := readParameters(volumeParameters, parameters, class, isNodeParameter)
	if err != nil {
		return nil, err
	}
	over, err := readParameters(volumeParameters, mutable, class, isNodeParameter)
	if err != nil {
		return nil, err
	}
	given := maps.Clone(base)
	maps.Copy(given, over)
	class.given, class.Tags = given, given.ownTags(volumeMetadata)
	// The two lists add up, as they would if the second were applied later.
	if err := given.addVolumeTags(class.Tags, base.value(keyTags), cmp.Or(base.value(keyTagDelimiter), over.value(keyTagDelimiter))); err != nil {
		return nil, err
	}
	if err := given.addVolumeTags(class.Tags, over.value(keyTags), given.value(keyTagDelimiter)); err != nil {
		return nil, err
	}
	class.DiskName, err = given.expand(parameterDiskName, given.value(parameterDiskName))
	return class, err
}

// SpecOf reads a StorageClass, and a VolumeAttributesClass over it, as CreateVolume would.
func SpecOf(parameters, mutable map[string]string) (diskmanager.Spec, error) {
	class, err := parseVolumeClass(parameters, mutable)
	if err != nil {
		return diskmanager.Spec{}, err
	}
	return class.Spec, nil
}

// parseChange reads the parameters of ControllerModifyVolume. fixed holds those that cannot change, which the disk must have already.
func parseChange(mutable map[string]string) (_ diskmanager.Change, fixed settings, _ error) {
	class := &volumeClass{}
	given, err := readParameters(volumeParameters, mutable, class, isNodeParameter)
	if err != nil {
		return diskmanager.Change{}, nil, err
	}
	fixed = maps.Clone(given)
	maps.DeleteFunc(fixed, func(name string, _ setting) bool {
		return slices.Contains(changeableParameters(), name) || strings.HasPrefix(name, sidecarPrefix)
	})
	change := diskmanager.Change{Performance: class.Performance, CachingMode: class.CachingMode, Tags: map[string]string{}, VolumeName: given.value(keyPVName)}
	return change, fixed, given.addVolumeTags(change.Tags, given.value(keyTags), given.value(keyTagDelimiter))
}

// FixedParameters returns the keys of a valid VolumeAttributesClass that a change can only repeat.
func FixedParameters(mutable map[string]string) []string {
	_, fixed, _ := parseChange(mutable)
	return slices.Sorted(maps.Keys(fixed))
}

func changeableParameters() (names []string) {
	for _, p := range volumeParameters {
		if p.mutable {
			names = append(names, p.name)
		}
	}
	return names
}

// fixedSettingsOf returns the value on a disk of each parameter that cannot change, as far as a disk shows it.
func fixedSettingsOf(disk azure.Disk) map[string]string {
	accelerated, _ := tags.Find(disk.Tags, tags.WriteAccelerator)
	return map[string]string{
		"location": disk.Location, "resourceGroup": disk.ID.Group.Name, "subscriptionID": disk.ID.Group.Subscription,
		"LogicalSectorSize":       strconv.Itoa(int(diskmanager.SectorSizeOf(disk))),
		"maxShares":               strconv.Itoa(int(max(disk.MaxShares, 1))),
		"enablePerformancePlus":   strconv.FormatBool(disk.PerformancePlus != nil && *disk.PerformancePlus),
		"writeAcceleratorEnabled": cmp.Or(accelerated, "false"),
		"diskEncryptionSetID":     disk.Encryption.SetID, "diskEncryptionType": disk.Encryption.Type,
		"networkAccessPolicy": disk.Network.Policy, "publicNetworkAccess": disk.Network.Public, "diskAccessID": disk.Network.DiskAccessID,
	}
}

// checkUnchanged refuses a parameter that cannot change, unless the disk shows that very value. Given no disk, it refuses those that none could show.
func checkUnchanged(fixed settings, disk *azure.Disk) error {
	current := fixedSettingsOf(*cmp.Or(disk, &azure.Disk{}))
	for _, name := range slices.Sorted(maps.Keys(fixed)) {
		has, shown := current[name]
		if shown && (disk == nil || strings.EqualFold(has, fixed[name].value)) {
			continue
		}
		if has != "" {
			has = ", and the disk has " + has
		}
		return fault.Invalid.Errorf("parameter %s cannot be changed after creation%s; only %s can",
			fixed[name].key, has, strings.Join(changeableParameters(), ", "))
	}
	return nil
}

// asGiven returns the parameters under the user's keys.
func (c *volumeClass) asGiven() map[string]string {
	values := make(map[string]string, len(c.given))
	for _, s := range c.given {
		values[s.key] = s.value
	}
	return values
}

// volumeContext is stored in the PersistentVolume, and the upstream driver must be able to read it too.
func (c *volumeClass) volumeContext(created diskmanager.Created) map[string]string {
	values := c.asGiven()
	values["requestedsizegib"] = strconv.Itoa(int(created.SizeGiB))
	if created.LargerThanSource {
		values["resizeRequired"] = "true"
	}
	if c.CachingMode == "" && !diskmanager.Cacheable(diskmanager.SKU(created.SKU), created.MaxShares) {
		values["cachingmode"] = "None"
	}
	if kind, ok := c.given[parameterKind]; ok {
		delete(values, kind.key)
		values[parameterKind] = "Managed"
	}
	return values
}
