package changedblocks

import (
	"fmt"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

func TestPagesBecomeOneAscendingList(t *testing.T) {
	type page = []azure.ByteRange
	span := func(start, end int64) azure.ByteRange { return azure.ByteRange{Start: start, End: end} }
	const size = 8192
	for name, test := range map[string]struct {
		from, baseSize int64
		pages          []page
		want           string
	}{
		"sorted and joined":            {pages: []page{{span(512, 1024), span(0, 512), span(2048, 2560)}}, want: "[{0 1024} {2048 2560}]"},
		"widened to whole sectors":     {pages: []page{{span(10, 20)}}, want: "[{0 512}]"},
		"without the VHD footer":       {pages: []page{{span(size-512, size+512)}}, want: "[{7680 8192}]"},
		"from where the caller asks":   {from: 700, pages: []page{{span(0, 1024)}}, want: "[{700 1024}]"},
		"overlaps between pages":       {pages: []page{{span(0, 1024)}, {span(512, 2048)}}, want: "[{0 1024} {1024 2048}]"},
		"the footer of a smaller base": {baseSize: 4096, pages: []page{{span(0, 512)}, {}}, want: "[{0 512} {4096 4608}]"},
		"pages out of order":           {pages: []page{{span(2048, 2560)}, {span(0, 512)}}, want: string(reason.NeedsFullBackup)},
	} {
		snapshots := []azure.Snapshot{{SizeBytes: size}}
		if test.baseSize > 0 {
			snapshots = append(snapshots, azure.Snapshot{SizeBytes: test.baseSize})
		}
		c, got := newCursor(test.from, snapshots), ""
		var all page
		for i, ranges := range test.pages {
			added, err := c.advance(ranges, i == len(test.pages)-1)
			all = append(all, added...)
			if got = fmt.Sprint(all); err != nil {
				got = string(reason.Of(err))
			}
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestOnlyABlobWithTheVolumesOffsetsIsListed(t *testing.T) {
	snapshot := azure.Snapshot{SizeGiB: 1}
	for extra, fits := range map[int64]bool{0: true, sector: true, -sector: false, 1 << 20: false} {
		if err := checkBlobSize(snapshot, gib+extra); (err == nil) != fits {
			t.Errorf("%d bytes more gave %v", extra, err)
		}
	}
	for name, test := range map[string]struct {
		snapshot   azure.Snapshot
		exportable bool
	}{
		"plain":              {azure.Snapshot{}, true},
		"4096-byte sectors":  {azure.Snapshot{LogicalSectorSize: 4096}, false},
		"closed":             {azure.Snapshot{Protection: azure.Protection{Network: azure.NetworkAccess{Policy: "DenyAll"}}}, false},
		"private":            {azure.Snapshot{Protection: azure.Protection{Network: azure.NetworkAccess{Public: "Disabled"}}}, false},
		"a private endpoint": {azure.Snapshot{Protection: azure.Protection{Network: azure.NetworkAccess{Public: "Disabled", DiskAccessID: "access"}}}, true},
		"needs a sign-in":    {azure.Snapshot{Protection: azure.Protection{DataAccessAuthMode: "AzureActiveDirectory"}}, false},
	} {
		if obstacle := whyNoExport(test.snapshot); (obstacle == "") != test.exportable {
			t.Errorf("%s: got %q", name, obstacle)
		}
	}
}
