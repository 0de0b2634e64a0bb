package changedblocks

import (
	"cmp"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// sector is the size of a blob's page, and of a VHD's footer.
const sector = 512

// cursor turns Azure's pages into one ascending list within the volume.
type cursor struct {
	size int64
	// position is the byte before which all has been reported.
	position int64
	// latestStart is where the last range of the pages so far began.
	latestStart int64
	// oldFooter is where the base's blob has its footer, if the volume grew over
	// that. Azure compares blobs, so it could call these bytes unchanged although
	// the base's volume never had them. They are always reported.
	oldFooter azure.ByteRange
}

func newCursor(from int64, snapshots []azure.Snapshot) cursor {
	c := cursor{size: sizeOf(snapshots[0]), position: from}
	if baseSize := sizeOf(snapshots[len(snapshots)-1]); baseSize < c.size {
		c.oldFooter = azure.ByteRange{Start: baseSize, End: baseSize + sector}
	}
	return c
}

// restart returns what is left to ask Azure for, and expects the first page of that.
func (c *cursor) restart() azure.ByteRange {
	c.latestStart = 0
	return azure.ByteRange{Start: c.position - c.position%sector, End: c.size}
}

// advance returns what a page adds to the list. It reuses the page's slice.
func (c *cursor) advance(page []azure.ByteRange, last bool) ([]azure.ByteRange, error) {
	reachesFooter := func(r azure.ByteRange) bool { return r.Start >= c.oldFooter.Start }
	if c.oldFooter.End > 0 && (last || slices.ContainsFunc(page, reachesFooter)) {
		page, c.oldFooter = append(page, c.oldFooter), azure.ByteRange{}
	}
	slices.SortFunc(page, func(a, b azure.ByteRange) int { return cmp.Compare(a.Start, b.Start) })
	added := page[:0]
	for _, r := range page {
		if r.Start < c.latestStart {
			// A code that asks for a retry would have the caller resume, and keep the gaps.
			return nil, reason.NeedsFullBackup.Errorf("Azure listed byte %d after byte %d, so the ranges sent so far may have gaps; %s", r.Start, c.latestStart, readItAll)
		}
		c.latestStart = r.Start
		// Whole sectors can only name more than Azure did.
		start, end := max(r.Start-r.Start%sector, c.position), min((min(r.End, c.size)+sector-1)/sector*sector, c.size)
		if start >= end {
			continue
		}
		if n := len(added); n > 0 && added[n-1].End == start {
			added[n-1].End = end
		} else {
			added = append(added, azure.ByteRange{Start: start, End: end})
		}
		c.position = end
	}
	return added, nil
}
