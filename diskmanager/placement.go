package diskmanager

import (
	"cmp"
	"errors"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Zone is an availability zone. With no Number, it stands for the nodes that are in no zone.
type Zone struct {
	Region string
	Number string
}

// String is the zone as nodes report it: "eastus2-1", or empty.
func (z Zone) String() string {
	if z.Number == "" {
		return ""
	}
	return z.Region + "-" + z.Number
}

// Placement says where a disk may go.
type Placement struct {
	// Region, if set, outranks the region of any zone.
	Region    string
	Preferred []Zone
	// Requisite, unless empty, holds all the zones that are allowed.
	Requisite []Zone
}

// allows reports whether a disk of this SKU in this zone would reach a requisite zone.
func (p Placement) allows(zone Zone, sku SKU) bool {
	if p.Region != "" && p.Region != zone.Region {
		return false
	}
	return len(p.Requisite) == 0 || slices.ContainsFunc(p.Requisite, func(requisite Zone) bool {
		if sku.ZoneRedundant() {
			return requisite.Number == "" || requisite.Region == zone.Region
		}
		return requisite.String() == zone.String()
	})
}

// choose returns the first allowed zone among near, the preferred and the requisite. If none
// is given, the disk gets no zone. near is the source's zone, if there is a source.
// refused holds the zones in which Azure has said that it does not offer the disk.
func (p Placement) choose(sku SKU, near Zone, homeRegion string, refused ...Zone) (Zone, error) {
	noZone, candidates := Zone{Region: cmp.Or(p.Region, homeRegion)}, slices.Concat(p.Preferred, p.Requisite)
	if near.Number != "" {
		candidates = slices.Insert(candidates, 0, near)
	}
	if len(p.Requisite) == 0 {
		noZone.Region = cmp.Or(p.Region, near.Region, homeRegion)
	}
	if sku.Provisioned() {
		// In a region with zones, only a VM in one can attach these.
		slices.SortStableFunc(candidates, func(a, b Zone) int { return cmp.Compare(min(len(b.Number), 1), min(len(a.Number), 1)) })
	}
	// A disk with no zone is no stand-in for one that was refused in its zone.
	if len(refused) == 0 {
		candidates = append(candidates, noZone)
	}
	for _, zone := range candidates {
		if zone.Number == "" {
			zone = noZone
		}
		allowed := p.allows(zone, sku)
		if sku.ZoneRedundant() {
			zone.Number = ""
		}
		if allowed && !slices.Contains(refused, zone) {
			return zone, nil
		}
	}
	return Zone{}, reason.ZoneUnavailable.Errorf("location is %s, but the volume must be reachable from one of the zones %v; "+
		"change one of the two", noZone.Region, p.Requisite)
}

// refusesPlace reports whether Azure turned a disk down for where it was to be. No one code says so, and the words are a hint:
// taking another refusal for this costs a try in each zone.
func refusesPlace(err error) bool {
	failure, ok := errors.AsType[*azure.Error](err)
	if !ok || failure.Accepted || failure.Cause != azure.CauseOther {
		return false
	}
	names := func(words ...string) bool { return slices.ContainsFunc(words, failure.Names) }
	return failure.Code == "InvalidAvailabilityZone" || failure.Code == "SkuNotAvailable" ||
		(names("supported", "available") && names("zone", "zones", "region", "location"))
}
