package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// defaultQuotas hold for each subscription and region. The names and limits are reported, but for the snapshots' names.
var defaultQuotas = map[string]int{
	"StandardDiskCount": 50_000, "StandardSSDDiskCount": 50_000, "StandardSSDZRSDiskCount": 50_000,
	"PremiumDiskCount": 50_000, "PremiumZRSDiskCount": 50_000, "PremiumV2DiskCount": 50_000, "UltraSSDDiskCount": 50_000,
	"PremiumV2DiskSizeInGB": 1_048_576, "UltraSSDDiskSizeInGB": 102_400,
	"StandardSnapshotCount": 75_000, "PremiumSnapshotCount": 75_000,
}

type usageKey struct{ subscription, region, quota string }

// SetQuota changes a limit, such as PremiumDiskCount, in every subscription and region.
func (c *Cloud) SetQuota(name string, limit int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.quotas[name]; !known {
		return fmt.Errorf("there is no quota %q: use one of %s", name, strings.Join(slices.Sorted(maps.Keys(c.quotas)), ", "))
	}
	c.quotas[name] = limit
	return nil
}

// usageOf returns what a disk or snapshot takes of each quota. A nil one takes nothing.
func usageOf(doc *diskJSON) map[usageKey]int {
	if doc == nil {
		return nil
	}
	family, redundancy, _ := strings.Cut(doc.SKU.Name, "_")
	key := func(name string) usageKey { return usageKey{subscriptionOf(doc.ID), doc.Location, family + name} }
	switch {
	case strings.HasSuffix(doc.Type, "/snapshots"):
		return map[usageKey]int{key("SnapshotCount"): 1}
	case doc.SKU.Name == premiumV2 || doc.SKU.Name == ultra:
		return map[usageKey]int{key("DiskCount"): 1, key("DiskSizeInGB"): doc.Properties.DiskSizeGB}
	case redundancy == "ZRS":
		return map[usageKey]int{key("ZRSDiskCount"): 1}
	}
	return map[usageKey]int{key("DiskCount"): 1}
}

// checkQuota judges a change from old, which is nil for a new resource, to next.
func (c *Cloud) checkQuota(old, next *diskJSON) error {
	before := usageOf(old)
	for key, amount := range usageOf(next) {
		if more := amount - before[key]; more > 0 && c.usage[key]+more > c.quotas[key.quota] {
			return c.quotaExceeded(key, more)
		}
	}
	return nil
}

// quotaExceeded has the wording that is reported for cores.
func (c *Cloud) quotaExceeded(key usageKey, more int) error {
	e := notAllowed("Operation could not be completed as it results in exceeding approved %s quota. Additional details - Location: %s, "+
		"Current Limit: %d, Current Usage: %d, Additional Required: %d.", key.quota, key.region, c.quotas[key.quota], c.usage[key], more)
	if c.opts.Switches.QuotaExceededCode {
		e.Code = "QuotaExceeded"
	}
	return e
}

// countUsage adds the resource to its quota's usage, or with a sign of -1 takes it out.
func (c *Cloud) countUsage(doc *diskJSON, sign int) {
	for key, amount := range usageOf(doc) {
		c.usage[key] += sign * amount
	}
}

func (c *Cloud) listUsages(r *request) (reply, error) {
	return ok(object{"value": mapSlice(slices.Sorted(maps.Keys(c.quotas)), func(name string) object {
		return object{
			"name": object{"value": name, "localizedValue": name}, "unit": "Count",
			"limit": c.quotas[name], "currentValue": c.usage[usageKey{keyOf(r.subscription), regionOf(r.name()), name}],
		}
	})}), nil
}

// PlaceEncryptionSet says in which region a disk encryption set is. A set that
// was never placed is taken to exist wherever it is used.
func (c *Cloud) PlaceEncryptionSet(id, location string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keyRegions[keyOf(id)] = regionOf(location)
}

// checkKeyRegion is documented.
func (c *Cloud) checkKeyRegion(doc *diskJSON) error {
	set := doc.Properties.Encryption.SetID
	if region := cmp.Or(c.keyRegions[keyOf(set)], doc.Location); region != doc.Location {
		return invalidParameter("encryption.diskEncryptionSetId", "The disk encryption set %s is in region %s, not in %s.", set, region, doc.Location)
	}
	return nil
}
