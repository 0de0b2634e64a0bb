package filesystem

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/google/uuid"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
)

// Superblock is what a filesystem says about itself. The zero value means that there is none.
type Superblock struct {
	Type fsoptions.Type
	UUID string
	// SizeBytes is how much of the device the filesystem spans.
	SizeBytes int64
	// Unfinished marks an xfs whose mkfs did not reach its end.
	Unfinished bool
	// Damaged marks an ext that fsck will have to walk in full.
	Damaged bool
	// Unreplayed marks an ext or btrfs whose journal holds changes.
	Unreplayed bool
	// GrowsOnlyUnmounted marks an ext with sparse_super2, which the kernel refuses to grow.
	GrowsOnlyUnmounted bool
	// Devices is how many devices a btrfs spans.
	Devices uint64

	blockSize int64
	// slack is the largest remainder of a device that the filesystem cannot grow into.
	slack int64
	// limit is the size beyond which an ext cannot grow. The others have none that a disk could reach.
	limit int64
	// choosesOnError marks an ext on which its owner has stored what the kernel is to do after an error.
	choosesOnError bool
}

// reach is how much of a device of this size the filesystem can span.
func (s Superblock) reach(deviceBytes int64) int64 {
	return min(deviceBytes, cmp.Or(s.limit, deviceBytes))
}

// Unreachable is how many bytes of a device of this size lie beyond the filesystem's own limit.
func (s Superblock) Unreachable(deviceBytes int64) int64 {
	if beyond := deviceBytes - s.reach(deviceBytes); beyond > s.slack {
		return beyond
	}
	return 0
}

// Fills reports whether growing the filesystem on a device of this size would gain nothing.
func (s Superblock) Fills(deviceBytes int64) bool {
	return s.reach(deviceBytes)-s.SizeBytes <= s.slack
}

const (
	extSuperblockAt   = 1024
	btrfsSuperblockAt = 64 << 10
	superblockBytes   = 4096
)

var le, be = binary.LittleEndian, binary.BigEndian

// ReadSuperblock looks for the primary superblock of a supported filesystem.
func ReadSuperblock(device io.ReaderAt) (Superblock, error) {
	head := make([]byte, btrfsSuperblockAt+superblockBytes)
	if _, err := device.ReadAt(head, 0); err != nil {
		return Superblock{}, err
	}
	ext, btrfs := head[extSuperblockAt:], head[btrfsSuperblockAt:]
	switch {
	case string(head[:4]) == "XFSB":
		return Superblock{
			Type: fsoptions.XFS, UUID: uuidAt(head, 32), SizeBytes: int64(be.Uint64(head[8:])) * int64(be.Uint32(head[4:])),
			Unfinished: head[126] != 0, blockSize: max(int64(be.Uint32(head[4:])), 1), slack: 16 << 20,
		}, nil
	case string(btrfs[0x40:0x48]) == "_BHRfS_M":
		return Superblock{
			Type: fsoptions.Btrfs, UUID: uuidAt(btrfs, 0x20), SizeBytes: int64(le.Uint64(btrfs[0x70:])),
			Unreplayed: le.Uint64(btrfs[0x60:]) != 0, Devices: le.Uint64(btrfs[0x88:]), blockSize: fsoptions.DefaultBlockSize, slack: 1 << 20,
		}, nil
	case le.Uint16(ext[0x38:]) == 0xef53:
		return parseExt(ext), nil
	}
	return Superblock{}, nil
}

func parseExt(raw []byte) Superblock {
	const (
		stateClean       = 0x1
		errorsPanic      = 3
		compatJournal    = 0x4
		compatSparse2    = 0x200
		incompatRecover  = 0x4
		incompat64Bit    = 0x80
		incompatOfExt3   = 0x2 | incompatRecover | 0x10
		roCompatOfExt3   = 0x1 | 0x2 | 0x4
		groupExtraBlocks = 1536 // bitmaps, a spare superblock and group descriptors
	)
	compat, incompat, roCompat := le.Uint32(raw[0x5c:]), le.Uint32(raw[0x60:]), le.Uint32(raw[0x64:])
	blockSize := int64(1024) << min(le.Uint32(raw[0x18:]), 6)
	blocks := int64(le.Uint32(raw[0x04:]))
	if incompat&incompat64Bit != 0 {
		blocks |= int64(le.Uint32(raw[0x150:])) << 32
	}
	inodeTable := int64(le.Uint32(raw[0x28:])) * int64(le.Uint16(raw[0x58:]))
	super := Superblock{
		Type: fsoptions.Ext2, UUID: uuidAt(raw, 0x68), SizeBytes: blocks * blockSize,
		Damaged: le.Uint16(raw[0x3a:]) != stateClean, Unreplayed: incompat&incompatRecover != 0,
		blockSize: blockSize, slack: inodeTable + groupExtraBlocks*blockSize, limit: extBlockLimit(raw, incompat&incompat64Bit != 0) * blockSize,
		GrowsOnlyUnmounted: compat&compatSparse2 != 0,
		choosesOnError:     le.Uint16(raw[0x3c:]) == errorsPanic || bytes.Contains(raw[0x200:0x240], []byte("errors=")),
	}
	switch {
	case incompat&^incompatOfExt3 != 0 || roCompat&^roCompatOfExt3 != 0:
		super.Type = fsoptions.Ext4
	case compat&compatJournal != 0:
		super.Type = fsoptions.Ext3
	}
	return super
}

// extBlockLimit follows from the 32 bits of an inode's number, since every group of blocks brings as many inodes as the first.
func extBlockLimit(raw []byte, wideBlockNumbers bool) int64 {
	const mostBlocks = 1 << 46 // This keeps the figures of a damaged superblock from overflowing.
	firstBlock, groupBlocks, groupInodes := uint64(le.Uint32(raw[0x14:])), uint64(le.Uint32(raw[0x20:])), uint64(le.Uint32(raw[0x28:]))
	blocks := firstBlock + math.MaxUint32/max(groupInodes, 1)*groupBlocks
	if !wideBlockNumbers {
		blocks = min(blocks, math.MaxUint32)
	}
	return int64(min(blocks, mostBlocks))
}

func uuidAt(raw []byte, offset int) string { return uuid.UUID(raw[offset : offset+16]).String() }

// Signature asks blkid what a device holds: a filesystem, a partition table,
// a RAID member and so on. Empty means that blkid knows no signature there,
// which it also says of a device that it cannot read.
func Signature(ctx context.Context, path string) (string, error) {
	const nothingFound, ambivalent = 2, 8
	output, err := run(ctx, "blkid", "-p", "-s", "TYPE", "-s", "PTTYPE", "-o", "export", path)
	switch {
	case exitStatus(err) == nothingFound:
		return "", nil
	case exitStatus(err) == ambivalent:
		return "several conflicting signatures", nil
	case err != nil:
		return "", fmt.Errorf("probe %s: %w", path, err)
	}
	signature := ""
	for line := range strings.Lines(output) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "TYPE":
			return value, nil
		case "PTTYPE":
			signature = "a " + value + " partition table"
		}
	}
	return signature, nil
}

// ExtIsQuiesced reports whether an ext has a journal that needs no replay. Of one that is mounted for writing, that means frozen.
func ExtIsQuiesced(device io.ReaderAt, mountedAs string) bool {
	const compatibleAt, incompatibleAt, hasJournal, needsRecovery = 1024 + 0x5c, 1024 + 0x60, 0x4, 0x4
	head := make([]byte, 4096)
	if !strings.HasPrefix(mountedAs, "ext") {
		return false
	}
	_, err := device.ReadAt(head, 0)
	return err == nil && head[compatibleAt]&hasJournal != 0 && head[incompatibleAt]&needsRecovery == 0
}
