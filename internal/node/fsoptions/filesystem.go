// Package fsoptions holds a user's choices for a filesystem and its mount. It builds on
// any system, since the controller and the CLI check the same choices as the node.
package fsoptions

import (
	"math/bits"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Type is a filesystem's name, as mount and blkid spell it.
type Type string

// The filesystems that the driver supports.
const (
	Ext2  Type = "ext2"
	Ext3  Type = "ext3"
	Ext4  Type = "ext4"
	XFS   Type = "xfs"
	Btrfs Type = "btrfs"
)

// ParseType reads a filesystem's name in any letter case. Empty means ext4.
func ParseType(name string) (Type, error) {
	if name == "" {
		return Ext4, nil
	}
	if t := Type(strings.ToLower(name)); t.Supported() {
		return t, nil
	}
	return "", fault.Invalid.Errorf("fsType %q is not supported; use ext4, xfs, btrfs, ext3 or ext2", name)
}

// Supported reports whether the driver can make and mount this filesystem.
func (t Type) Supported() bool { return t.IsExt() || t == XFS || t == Btrfs }

// IsExt reports whether t is ext2, ext3 or ext4.
func (t Type) IsExt() bool { return t == Ext2 || t == Ext3 || t == Ext4 }

// Mounts reports whether a filesystem of type found can be mounted as t.
// Each generation of ext reads the ones before it.
func (t Type) Mounts(found Type) bool {
	return t == found || t.IsExt() && found.IsExt() && found < t
}

// CheckPolicy says how a filesystem is checked before it is mounted for writing.
type CheckPolicy string

const (
	// CheckAuto replays the journal, and repairs a filesystem that is marked as damaged.
	CheckAuto CheckPolicy = "auto"
	// CheckFull walks the whole filesystem, even if it is marked as clean.
	CheckFull CheckPolicy = "full"
	// CheckNever leaves everything to the kernel.
	CheckNever CheckPolicy = "never"
)

// Options are a user's choices for one filesystem. Zero sizes mean the defaults.
type Options struct {
	Type Type
	// AnyType means that the user named no type, so that Type is only for formatting.
	AnyType       bool
	BlockSize     int
	InodeSize     int
	BytesPerInode int
	Check         CheckPolicy
}

// Allows reports whether the volume may be mounted as a type.
func (o Options) Allows(t Type) bool { return t == o.Type || o.AnyType && t.Supported() }

// DefaultBlockSize is also the largest: most kernels cannot mount a filesystem
// whose blocks are larger than a memory page.
const DefaultBlockSize = 4096

// EffectiveBlockSize is BlockSize or its default.
func (o Options) EffectiveBlockSize() int {
	if o.BlockSize == 0 {
		return DefaultBlockSize
	}
	return o.BlockSize
}

// Validate refuses choices that mkfs would refuse or ignore, or that a node could not mount.
func (o Options) Validate() error {
	smallestBlock, smallestInode, largestInode := 1024, 128, o.EffectiveBlockSize()
	switch o.Type {
	case XFS:
		smallestInode, largestInode = 512, o.EffectiveBlockSize()/2
	case Btrfs:
		smallestBlock = DefaultBlockSize
	}
	switch {
	case !powerOfTwoWithin(o.EffectiveBlockSize(), smallestBlock, DefaultBlockSize):
		return fault.Invalid.Errorf("fsBlockSize is %d; for %s it must be a power of two from %d to %d", o.BlockSize, o.Type, smallestBlock, DefaultBlockSize)
	case o.InodeSize != 0 && o.Type == Btrfs:
		return fault.Invalid.Errorf("fsInodeSize does not apply to btrfs; remove it")
	case o.InodeSize != 0 && !powerOfTwoWithin(o.InodeSize, smallestInode, largestInode):
		return fault.Invalid.Errorf("fsInodeSize is %d; for %s with blocks of %d bytes it must be a power of two from %d to %d", o.InodeSize, o.Type, o.EffectiveBlockSize(), smallestInode, largestInode)
	case o.BytesPerInode != 0 && !o.Type.IsExt():
		return fault.Invalid.Errorf("fsBytesPerInode does not apply to %s, which makes inodes as it needs them; remove it", o.Type)
	}
	// mkfs gives up when the inode tables would fill most of the disk.
	densest, sparsest := max(o.EffectiveBlockSize(), 2*o.InodeSize), 64<<20
	if o.BytesPerInode != 0 && (o.BytesPerInode < densest || o.BytesPerInode > sparsest) {
		return fault.Invalid.Errorf("fsBytesPerInode is %d; it must be from %d to %d", o.BytesPerInode, densest, sparsest)
	}
	return o.validateCheck()
}

// Fits refuses a filesystem that cannot be made on a device with this size and these sectors.
func (o Options) Fits(sizeBytes int64, sectorBytes int) error {
	const gib, mostBlocks = 1 << 30, 1 << 32
	block := o.EffectiveBlockSize()
	// Disks come in whole GiB.
	mostGiB := int64(block)*mostBlocks/gib - 1
	switch {
	case block < sectorBytes:
		return fault.Invalid.Errorf("fsBlockSize is %d, but the disk has sectors of %d bytes; remove it, or set LogicalSectorSize to 512", block, sectorBytes)
	case (o.Type == Ext2 || o.Type == Ext3) && sizeBytes > mostGiB*gib:
		return fault.Invalid.Errorf("%s with blocks of %d bytes holds at most %d GiB; use ext4 or xfs", o.Type, block, mostGiB)
	}
	return nil
}

func (o Options) validateCheck() error {
	switch o.Check {
	case CheckAuto, CheckNever:
		return nil
	case CheckFull:
		if !o.Type.IsExt() {
			return fault.Invalid.Errorf("fsckPolicy full does not apply to %s, which the kernel checks as it mounts and reads it; use auto", o.Type)
		}
		return nil
	default:
		return fault.Invalid.Errorf("fsckPolicy is %q; use auto, full or never", o.Check)
	}
}

func powerOfTwoWithin(n, low, high int) bool {
	return n >= low && n <= high && bits.OnesCount(uint(n)) == 1
}
