// Package node holds the types in which the CSI service talks to the node. The work is done beneath it:
//
//	staging     stages, publishes, grows and checks volumes, with the five packages below
//	device      finds the block device at a LUN
//	identity    decides whether that device is the volume's, and keeps the node's records
//	filesystem  formats, checks and grows
//	mount       reads and changes the mount table
//	tuning      applies perfProfile
//	fsoptions   validates filesystem and mount options
//	vminfo      works out the node's ID, zone and limits
//	imds        reads Azure's instance metadata
//	monitor     exports the volumes' health and I/O
//
// staging, device, filesystem, mount and monitor build only on Linux.
package node

import (
	"strings"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/tuning"
)

// Volume is a volume as its user wants it.
type Volume struct {
	identity.Expected
	// Partition is zero for the whole disk.
	Partition    int
	Filesystem   fsoptions.Options
	MountOptions fsoptions.Mount
	// ReadOnly promises that no byte of the disk changes.
	ReadOnly bool
	// Direct mounts the filesystem with no format, no check and no search for other signatures.
	Direct bool
	Tuning tuning.Profile
}

// NoLUN is the LUN of a volume that is published without its publish context.
const NoLUN = -1

// Publication is one pod's use of a staged volume.
type Publication struct {
	StagingPath, Target string
	ReadOnly            bool
	// Exclusive allows no other publication on the node.
	Exclusive bool
}

// Usage counts bytes or inodes.
type Usage struct{ Total, Used, Available int64 }

// Stats is how full a volume is. A raw volume has only Bytes.Total.
type Stats struct {
	Raw           bool
	Bytes, Inodes Usage
}

// VolumeID is the volume's ID without the signature that a VHD's URL may carry, since it reaches logs and records.
func VolumeID(handle string) string {
	id, _, _ := strings.Cut(handle, "?")
	return id
}

// Info is what a node tells Kubernetes when it registers.
type Info struct {
	ID string
	// Zone is empty for a VM that has none.
	Zone        string
	AttachLimit int64
}
