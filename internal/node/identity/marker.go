// Package identity weighs the evidence for whether a device is a given volume,
// and keeps the node's records of the volumes that it has staged.
package identity

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

// A marker is a filesystem UUID that names the disk for which it was made:
//
//	a2d15c01-UUUU-8UUU-8UUU-NNNNNNNNNNNN
//
// U is a digest of the disk's unique ID, or zeros if that was not known, and N
// a digest of the volume ID. Markers stay on disks for years: never change this.
type marker struct{ unique, name string }

const (
	markerPrefix  = "a2d15c01"
	unknownUnique = "0000000000"
)

var markerShape = regexp.MustCompile(`^` + markerPrefix + `-(\w{4})-8(\w{3})-8(\w{3})-(\w{12})$`)

// Marker returns the UUID that identifies a filesystem as this disk's.
func (want Expected) Marker() string {
	m := want.marker()
	return markerPrefix + "-" + m.unique[:4] + "-8" + m.unique[4:7] + "-8" + m.unique[7:] + "-" + m.name
}

func (want Expected) marker() marker {
	m := marker{unique: unknownUnique, name: digest(want.VolumeID)[:12]}
	if want.UniqueID != "" {
		m.unique = digest(want.UniqueID)[:len(unknownUnique)]
	}
	return m
}

func (want Expected) isOwnMarker(uuid string) bool {
	m, ok := parseMarker(uuid)
	return ok && m.sameDisk(want.marker())
}

// IsMarker reports whether a filesystem UUID is some disk's marker.
func IsMarker(uuid string) bool { return markerShape.MatchString(uuid) }

func parseMarker(uuid string) (marker, bool) {
	parts := markerShape.FindStringSubmatch(uuid)
	if parts == nil {
		return marker{}, false
	}
	return marker{unique: parts[1] + parts[2] + parts[3], name: parts[4]}, true
}

// sameDisk prefers the unique ID, which tells a disk from an earlier one of the same name.
func (m marker) sameDisk(other marker) bool {
	if m.unique != unknownUnique && other.unique != unknownUnique {
		return m.unique == other.unique
	}
	return m.name == other.name
}

// digest ignores letter case, as Azure does.
func digest(id string) string {
	sum := sha256.Sum256([]byte(strings.ToLower(id)))
	return hex.EncodeToString(sum[:])
}

// Key is a short name for a volume that is safe in a file name.
func Key(volumeID string) string { return digest(volumeID)[:32] }
