package diskmanager

import (
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// SKU is a kind of disk.
type SKU string

// The SKUs of managed disks.
const (
	StandardLRS    SKU = "Standard_LRS"
	StandardSSDLRS SKU = "StandardSSD_LRS"
	StandardSSDZRS SKU = "StandardSSD_ZRS"
	PremiumLRS     SKU = "Premium_LRS"
	PremiumZRS     SKU = "Premium_ZRS"
	PremiumV2LRS   SKU = "PremiumV2_LRS"
	UltraSSDLRS    SKU = "UltraSSD_LRS"
)

// Is reports whether Azure's name for a SKU means this one.
func (s SKU) Is(name string) bool { return strings.EqualFold(string(s), name) }

// ZoneRedundant reports whether the disk can be attached in every zone.
func (s SKU) ZoneRedundant() bool { return strings.HasSuffix(strings.ToUpper(string(s)), "_ZRS") }

// Provisioned reports whether performance and sector size are chosen, not set by the size.
func (s SKU) Provisioned() bool { return PremiumV2LRS.Is(string(s)) || UltraSSDLRS.Is(string(s)) }

func (s SKU) premium() bool { return PremiumLRS.Is(string(s)) || PremiumZRS.Is(string(s)) }

func (s SKU) sizeRange() (least, most int64) {
	switch {
	case UltraSSDLRS.Is(string(s)):
		return 4, 65536
	case s.Provisioned():
		return 1, 65536
	}
	return 1, 32767
}

const (
	gib = 1 << 30
	// UncachedFromGiB is the size from which Azure allows no host caching.
	UncachedFromGiB = 4096
	// performancePlusGiB is the least size of a disk with performance plus.
	performancePlusGiB = 513
	cachingNone        = "None"
)

// Capacity is a range of sizes in bytes. Zero means no bound.
type Capacity struct{ Required, Limit int64 }

func (c Capacity) holds(bytes int64) bool {
	return bytes >= c.Required && (c.Limit == 0 || bytes <= c.Limit)
}

// fit returns the smallest size in GiB, and no less than atLeast, that the range and the SKU allow.
func (c Capacity) fit(sku SKU, atLeast int64) (int32, error) {
	least, most := sku.sizeRange()
	size := max(ceilGiB(c.Required), least, atLeast)
	if size > most {
		return 0, fault.OutOfRange.Errorf("%d GiB is more than the %d GiB that a %s disk can have", size, most, sku)
	}
	if !c.holds(size * gib) {
		return 0, fault.OutOfRange.Errorf("the disk would have %d GiB, which is above the limit of %d bytes; raise the limit", size, c.Limit)
	}
	return int32(size), nil
}

func ceilGiB(bytes int64) int64 { return bytes/gib + min(bytes%gib, 1) }

// SizeOf is a disk's size in bytes.
func SizeOf(disk azure.Disk) int64 { return max(disk.SizeBytes, int64(disk.SizeGiB)*gib) }

// Performance is the part of a disk's settings that can change later. A zero field is not set.
type Performance struct {
	SKU      SKU
	IOPS     int64
	MBps     int64
	Tier     string
	Bursting *bool
}

// check refuses settings that the SKU does not have.
func (p Performance) check(sku SKU) error {
	switch {
	case (p.IOPS != 0 || p.MBps != 0) && !sku.Provisioned():
		return fault.Invalid.Errorf("DiskIOPSReadWrite and DiskMBpsReadWrite need %s or %s, not %s", PremiumV2LRS, UltraSSDLRS, sku)
	case p.Tier != "" && !sku.premium():
		return fault.Invalid.Errorf("tier needs %s or %s, not %s", PremiumLRS, PremiumZRS, sku)
	case p.Bursting != nil && *p.Bursting && !sku.premium():
		return fault.Invalid.Errorf("enableBursting needs %s or %s, not %s", PremiumLRS, PremiumZRS, sku)
	}
	return nil
}

// ultraPerformance fills in what an Ultra disk must state.
func ultraPerformance(sizeGiB int32, iops, mbps int64) (int64, int64) {
	const leastIOPS, mostIOPS, leastMBps, iopsPerMBps = 500, 160000, 100, 4
	switch {
	case iops == 0 && mbps == 0:
		iops, mbps = min(max(int64(sizeGiB), leastIOPS), mostIOPS), leastMBps
		if iops/256 > leastMBps {
			mbps = (iops + 255) / 256
		}
	case iops == 0:
		iops = max(leastIOPS, mbps*iopsPerMBps)
	case mbps == 0:
		mbps = max(min(leastMBps, iops/iopsPerMBps), 1)
	}
	return iops, mbps
}

// Cacheable reports whether such a disk can use host caching at some size.
func Cacheable(sku SKU, maxShares int32) bool { return !sku.Provisioned() && maxShares <= 1 }

// checkAttachable refuses settings that Azure would accept on a disk and then refuse at every attach.
func checkAttachable(sku SKU, maxShares int32, caching string, accelerated bool) error {
	cached := caching != "" && caching != cachingNone
	switch {
	case cached && sku.Provisioned():
		return fault.Invalid.Errorf("a %s disk cannot be attached with cachingMode %s; use None", sku, caching)
	case cached && maxShares > 1:
		return fault.Invalid.Errorf("a shared disk cannot be attached with cachingMode %s; use None", caching)
	case accelerated && (!sku.premium() || maxShares > 1 || caching == "ReadWrite"):
		return fault.Invalid.Errorf("writeAcceleratorEnabled needs an unshared Premium disk with cachingMode None or ReadOnly")
	}
	return nil
}

// DefaultSKU is that of a disk whose request names none.
func (m *Manager) DefaultSKU() SKU {
	if m.client.IsAzureStack() {
		return StandardLRS
	}
	return StandardSSDLRS
}

func (m *Manager) checkCloudOffers(sku SKU, maxShares int32) error {
	switch {
	case !m.client.IsAzureStack():
	case sku != StandardLRS && sku != PremiumLRS:
		return fault.Invalid.Errorf("skuName is %s, but Azure Stack has only %s and %s", sku, StandardLRS, PremiumLRS)
	case maxShares > 1:
		return fault.Invalid.Errorf("maxShares is %d, but Azure Stack has no shared disks", maxShares)
	}
	return nil
}
