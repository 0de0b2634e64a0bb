package filesystem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
)

// ErrNotBlank means that a device holds something.
var ErrNotBlank = errors.New("it is not blank")

const (
	mib = int64(1) << 20
	gib = int64(1) << 30
	tib = int64(1) << 40

	sampleBytes = 4096
	// oneExtGroup is the largest ext that has no backup superblock. A partition that small is read whole.
	oneExtGroup = 128 * mib
)

type span struct{ offset, length int64 }

// ProveBlank reads the places where a used disk would show it, and requires
// zeros in all. It reads under 8 MiB of any Azure disk, whatever its size.
func ProveBlank(ctx context.Context, device io.ReaderAt, size int64) error {
	const parallelReads = 8
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for _, s := range spansToScan(size) {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			content := make([]byte, s.length)
			if _, err := device.ReadAt(content, s.offset); err != nil {
				return err
			}
			if i := slices.IndexFunc(content, func(b byte) bool { return b != 0 }); i >= 0 {
				return fmt.Errorf("%w: there is data at byte %d", ErrNotBlank, s.offset+int64(i))
			}
			return nil
		})
	}
	return group.Wait()
}

func spansToScan(size int64) []span {
	// Both ends hold partition tables, RAID and LVM labels, and primary superblocks.
	head, spans := 4*mib, []span{{max(size-mib, 0), mib}}
	if size <= oneExtGroup {
		head = size
	}
	for offset := int64(0); offset < head; offset += mib {
		spans = append(spans, span{offset, mib})
	}
	for _, offset := range slices.Concat(extBackups(size), xfsBackups(size), btrfsBackups()) {
		spans = append(spans, span{offset / sampleBytes * sampleBytes, sampleBytes})
	}
	// An even spread catches data that follows no known layout.
	const spread = 64
	for i := range int64(spread) {
		spans = append(spans, span{size / spread * i / sampleBytes * sampleBytes, sampleBytes})
	}
	spans = slices.DeleteFunc(spans, func(s span) bool { return s.offset >= size })
	for i, s := range spans {
		spans[i].length = min(s.length, size-s.offset)
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.length, b.length)) })
	return slices.Compact(spans)
}

// extBackups locates the backup superblocks, at the start of block group 1 and of the groups that are powers of 3, 5 and 7.
func extBackups(size int64) []int64 {
	var offsets []int64
	for _, blockSize := range []int64{1024, 2048, 4096} {
		groupBytes := 8 * blockSize * blockSize
		for _, base := range []int64{3, 5, 7} {
			for group := int64(1); group*groupBytes < size; group *= base {
				offsets = append(offsets, group*groupBytes)
			}
		}
	}
	return offsets
}

// xfsBackups locates the backup superblocks, at the start of each allocation group. mkfs cuts a disk into
// equal groups of less than a TiB, and they keep their size when the disk grows.
func xfsBackups(size int64) []int64 {
	var offsets []int64
	for count := int64(2); count <= 64; count++ {
		groupBytes := (size/fsoptions.DefaultBlockSize + count - 1) / count * fsoptions.DefaultBlockSize
		offsets = append(offsets, groupBytes)
		if count == 4 {
			offsets = append(offsets, 2*groupBytes, 3*groupBytes)
		}
	}
	for i := int64(1); i <= 3; i++ {
		offsets = append(offsets, i*(tib-fsoptions.DefaultBlockSize))
	}
	// The second of four groups, on a disk that once had one of the usual sizes.
	for earlier := int64(1); earlier <= 4096; earlier++ {
		if earlier <= 64 || earlier%50 == 0 && earlier <= 1000 || earlier&(earlier-1) == 0 {
			offsets = append(offsets, earlier*gib/4)
		}
	}
	return offsets
}

func btrfsBackups() []int64 { return []int64{64 * mib, 256 * gib} }
