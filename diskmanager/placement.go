package diskmanager

import (
	"cmp"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/fault"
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

// choose returns the first allowed zone among near, the preferred and the
// requisite, or else no zone. near is the source's zone, if there is a source.
func (p Placement) choose(sku SKU, near Zone, homeRegion string) (Zone, error) {
	chosen := Zone{Region: cmp.Or(p.Region, homeRegion)}
	if len(p.Requisite) == 0 {
		chosen.Region = cmp.Or(p.Region, near.Region, homeRegion)
	}
	for _, zone := range slices.Concat([]Zone{near}, p.Preferred, p.Requisite) {
		if zone.Number != "" && p.allows(zone, sku) {
			chosen = zone
			break
		}
	}
	if !p.allows(chosen, sku) {
		return Zone{}, reason.WrongZone.Mark(fault.Exhausted.Errorf("location is %s, but the volume must be reachable from one of the zones %v; "+
			"change one of the two", chosen.Region, p.Requisite))
	}
	if sku.ZoneRedundant() {
		chosen.Number = ""
	}
	return chosen, nil
}
