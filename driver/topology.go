package driver

import (
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
)

// zonesOf reads a list of topologies. One with no usable zone stands for the nodes that are in none.
func (c *Controller) zonesOf(topologies []*csi.Topology) []diskmanager.Zone {
	zones := make([]diskmanager.Zone, len(topologies))
	for i, topology := range topologies {
		for _, key := range []string{wellKnownZoneKey, ZoneKey(c.config.DriverName)} {
			label, _ := lookup(topology.GetSegments(), key)
			if zone, ok := ParseZone(label); ok {
				zones[i] = zone
				break
			}
		}
	}
	return zones
}

// ParseZone reads "eastus2-1". A bare number is a fault domain, not a zone.
func ParseZone(label string) (diskmanager.Zone, bool) {
	label = azure.NormalLocation(label)
	at := strings.LastIndexByte(label, '-')
	number := label[at+1:]
	if at < 1 || number == "" || strings.Trim(number, "0123456789") != "" {
		return diskmanager.Zone{}, false
	}
	return diskmanager.Zone{Region: label[:at], Number: number}, true
}

// ZonesOf returns the values of ZoneKey on the nodes that can attach a disk. seen are zones known to exist.
func ZonesOf(disk azure.Disk, seen []diskmanager.Zone) []string {
	if !diskmanager.SKU(disk.SKU).ZoneRedundant() {
		return []string{diskmanager.ZoneOf(disk).String()}
	}
	// A volume's topology is fixed for life, so it names the zones that a region may yet get.
	reachable := map[string]bool{}
	for _, number := range []string{"1", "2", "3", "4"} {
		reachable[diskmanager.Zone{Region: disk.Location, Number: number}.String()] = true
	}
	for _, zone := range seen {
		if zone.Region == disk.Location {
			reachable[zone.String()] = true
		}
	}
	return append(slices.Sorted(maps.Keys(reachable)), "")
}

func (c *Controller) topologyOf(disk azure.Disk, seen []diskmanager.Zone) (topologies []*csi.Topology) {
	for _, label := range ZonesOf(disk, seen) {
		topologies = append(topologies, &csi.Topology{Segments: map[string]string{ZoneKey(c.config.DriverName): label}})
	}
	return topologies
}
