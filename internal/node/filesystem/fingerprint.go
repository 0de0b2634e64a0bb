package filesystem

import (
	"crypto/sha256"
	"fmt"
	"io"
)

// Fingerprint changes whenever any machine mounts the device's filesystem and writes to it. It is stored in records.
func Fingerprint(device io.ReaderAt) (string, error) {
	head := make([]byte, btrfsSuperblockAt+superblockBytes)
	if _, err := device.ReadAt(head, 0); err != nil {
		return "", err
	}
	// ext and btrfs write their superblocks before any change is durable. xfs may write only its log.
	if string(head[:4]) == "XFSB" {
		cycle, sector, err := xfsLogHead(device, head)
		if err != nil {
			return "", err
		}
		head = fmt.Append(head, cycle, sector)
	}
	return fmt.Sprintf("%x", sha256.Sum256(head)), nil
}

// xfsLogHead finds where the next write to the log would go. The log is a
// ring, and each of its sectors is stamped with the number of the lap that wrote it.
func xfsLogHead(device io.ReaderAt, super []byte) (cycle uint32, sector int64, err error) {
	const sectorBytes, recordMagic = 512, 0xfeedbabe
	blockSize, groupBlocks, groupBits := int64(be.Uint32(super[4:])), uint64(be.Uint32(super[84:])), super[124]
	start, sectors := be.Uint64(super[48:]), int64(be.Uint32(super[96:]))*blockSize/sectorBytes
	offset := int64(start>>groupBits*groupBlocks+start&(1<<groupBits-1)) * blockSize
	cycleAt := func(sector int64) (uint32, error) {
		stamp := make([]byte, 8)
		_, err := device.ReadAt(stamp, offset+sector*sectorBytes)
		if be.Uint32(stamp) == recordMagic {
			stamp = stamp[4:]
		}
		return be.Uint32(stamp), err
	}
	cycle, err = cycleAt(0)
	for end := sectors; err == nil && sector < end; {
		middle := (sector + end) / 2
		var found uint32
		if found, err = cycleAt(middle); found == cycle {
			sector = middle + 1
		} else {
			end = middle
		}
	}
	return cycle, sector, err
}
