package diskmanager

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Spec describes a disk to create. A zero field means the default.
type Spec struct {
	// Name identifies the request: a retry has the same one.
	Name string
	// DiskName replaces Name as the disk's name.
	DiskName  string
	Group     azure.Group
	Placement Placement
	Capacity  Capacity
	// Source is a snapshot to restore or a disk to clone.
	Source azure.ID

	Performance
	PerformancePlus   *bool
	LogicalSectorSize int32
	MaxShares         int32
	CachingMode       string
	WriteAccelerator  bool
	azure.Protection
	Tags map[string]string
	// Origin is what the request says of the volume's use.
	Origin tags.Origin
}

// Rehearse returns the disk that Create would ask Azure for, or Create's refusal. It only reads.
func (m *Manager) Rehearse(ctx context.Context, spec Spec) (azure.Disk, error) {
	id, err := m.complete(&spec)
	if err != nil {
		return azure.Disk{}, err
	}
	from, err := m.readSource(ctx, spec.Source)
	if err != nil {
		return azure.Disk{}, err
	}
	return m.plan(id, spec, from, nil)
}

// complete fills in the defaults and refuses what cannot work, without asking Azure.
func (m *Manager) complete(spec *Spec) (azure.ID, error) {
	id := azure.ID{Type: azure.TypeDisk, Name: nameFor(spec.Name), Group: azure.Group{
		Subscription: cmp.Or(spec.Group.Subscription, m.config.Home.Subscription),
		Name:         cmp.Or(spec.Group.Name, m.config.Home.Name),
	}}
	var err error
	if spec.DiskName != "" {
		if id.Name, err = chosenName(spec.DiskName); err != nil {
			return id, err
		}
	}
	spec.SKU, spec.MaxShares = cmp.Or(spec.SKU, m.DefaultSKU()), max(spec.MaxShares, 1)
	return id, cmp.Or(m.completeProtection(&spec.Protection, closedNetwork), checkRequestName(spec.Name), m.checkCloudOffers(spec.SKU, spec.MaxShares), spec.check())
}

func (s *Spec) check() error {
	if s.LogicalSectorSize != 0 && !s.SKU.Provisioned() {
		return fault.Invalid.Errorf("LogicalSectorSize needs %s or %s, not %s", PremiumV2LRS, UltraSSDLRS, s.SKU)
	}
	_, err := s.Capacity.fit(s.SKU, s.leastGiB())
	return cmp.Or(s.Performance.check(s.SKU), checkAttachable(s.SKU, s.MaxShares, s.CachingMode, s.WriteAccelerator), err)
}

func (s *Spec) leastGiB() int64 {
	if s.PerformancePlus != nil && *s.PerformancePlus {
		return performancePlusGiB
	}
	return 0
}

// restoreSlackGiB is how much larger than the request a restored snapshot may
// be. Backup tools ask for the claim's size, which can be less than the disk's.
const restoreSlackGiB = 50

// plan turns a completed spec into the disk to ask Azure for.
func (m *Manager) plan(id azure.ID, spec Spec, from source, refused []Zone) (azure.Disk, error) {
	zone, err := spec.Placement.choose(spec.SKU, from.zone, m.config.Location, refused...)
	if err != nil {
		return azure.Disk{}, err
	}
	size, err := spec.Capacity.fit(spec.SKU, spec.leastGiB())
	if err != nil {
		return azure.Disk{}, err
	}
	if excess := ceilGiB(from.bytes) - int64(size); excess > 0 {
		if spec.Capacity.Required != 0 && (from.id.Type != azure.TypeSnapshot || excess > restoreSlackGiB) {
			return azure.Disk{}, fault.OutOfRange.Errorf("the source %s has %d GiB, more than the %d GiB asked for; ask for at least that much", from.id.Name, ceilGiB(from.bytes), size)
		}
		if size, err = spec.Capacity.fit(spec.SKU, ceilGiB(from.bytes)); err != nil {
			return azure.Disk{}, err
		}
	}
	disk := azure.Disk{
		ID: id, Location: zone.Region, Zone: zone.Number, SizeGiB: size, Source: from.id,
		SKU: string(spec.SKU), IOPS: spec.IOPS, MBps: spec.MBps, Tier: spec.Tier,
		Bursting: spec.Bursting != nil && *spec.Bursting, PerformancePlus: spec.PerformancePlus,
		LogicalSectorSize: spec.LogicalSectorSize, MaxShares: spec.MaxShares,
		Tags: ownershipTags(id, spec.Name),
	}
	if disk.Protection, err = m.inherit(spec.Protection, from.protection, !sameSubscription(id, from.id)); err != nil {
		return azure.Disk{}, err
	}
	if zone.Region == m.config.Location {
		disk.EdgeZone = m.config.EdgeZone
	}
	if spec.SKU == UltraSSDLRS {
		disk.IOPS, disk.MBps = ultraPerformance(size, spec.IOPS, spec.MBps)
	}
	if spec.WriteAccelerator {
		disk.Tags[tags.WriteAccelerator] = "true"
	}
	disk.Tags = mergeTags(disk.Tags, spec.Tags)
	return disk, from.adapt(&disk)
}

// Mismatch names a setting of the spec that the disk does not have, or returns
// "". Tags and network access are left out: Azure Policy may rewrite them.
func (s *Spec) Mismatch(disk azure.Disk) string {
	differs := func(name string, has, wants any) string {
		return fmt.Sprintf("its %s is %v, not %v", name, has, wants)
	}
	switch {
	case s.SKU != "" && !s.SKU.Is(disk.SKU):
		return differs("skuName", disk.SKU, s.SKU)
	case !s.Capacity.holds(SizeOf(disk)):
		return fmt.Sprintf("its size of %d GiB is outside the requested range", disk.SizeGiB)
	case !s.Placement.allows(ZoneOf(disk), SKU(disk.SKU)):
		return fmt.Sprintf("it is in %s, which the request does not allow", cmp.Or(ZoneOf(disk).String(), disk.Location+" with no zone"))
	case s.MaxShares != 0 && s.MaxShares != disk.MaxShares:
		return differs("maxShares", disk.MaxShares, s.MaxShares)
	case s.IOPS != 0 && s.IOPS != disk.IOPS:
		return differs("DiskIOPSReadWrite", disk.IOPS, s.IOPS)
	case s.MBps != 0 && s.MBps != disk.MBps:
		return differs("DiskMBpsReadWrite", disk.MBps, s.MBps)
	case s.Tier != "" && !strings.EqualFold(s.Tier, cmp.Or(disk.PendingTier, disk.Tier)):
		return differs("tier", disk.Tier, s.Tier)
	case s.Bursting != nil && *s.Bursting != disk.Bursting:
		return differs("enableBursting", disk.Bursting, *s.Bursting)
	case s.LogicalSectorSize != 0 && s.LogicalSectorSize != SectorSizeOf(disk):
		return differs("LogicalSectorSize", SectorSizeOf(disk), s.LogicalSectorSize)
	case s.Encryption.SetID != "" && !strings.EqualFold(s.Encryption.SetID, disk.Encryption.SetID):
		return differs("diskEncryptionSetID", cmp.Or(disk.Encryption.SetID, "unset"), s.Encryption.SetID)
	case s.Encryption.SetID != "" && s.Encryption.Type != "" && !strings.EqualFold(s.Encryption.Type, disk.Encryption.Type):
		return differs("diskEncryptionType", disk.Encryption.Type, s.Encryption.Type)
	}
	return ""
}

// ZoneOf is where a disk is.
func ZoneOf(disk azure.Disk) Zone { return Zone{Region: disk.Location, Number: disk.Zone} }

// SectorSizeOf is the size of a disk's logical sectors.
func SectorSizeOf(disk azure.Disk) int32 {
	if SKU(disk.SKU).Provisioned() {
		return cmp.Or(disk.LogicalSectorSize, 4096)
	}
	return 512
}
