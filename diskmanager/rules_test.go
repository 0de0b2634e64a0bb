package diskmanager

import (
	"reflect"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

func TestTheZoneOfANewDisk(t *testing.T) {
	one, two, none := Zone{"east", "1"}, Zone{"east", "2"}, Zone{Region: "east"}
	for name, test := range map[string]struct {
		placement Placement
		sku       SKU
		source    Zone
		want      Zone
	}{
		"no wishes":                      {want: none},
		"the preferred":                  {placement: Placement{Preferred: []Zone{two}, Requisite: []Zone{one, two}}, want: two},
		"not a preferred that is barred": {placement: Placement{Preferred: []Zone{two}, Requisite: []Zone{one}}, want: one},
		"the source's":                   {placement: Placement{Preferred: []Zone{two}}, source: one, want: one},
		"not the source's if barred":     {placement: Placement{Requisite: []Zone{two}}, source: one, want: two},
		"the source's region":            {source: Zone{Region: "west"}, want: Zone{Region: "west"}},
		"nodes in no zone":               {placement: Placement{Requisite: []Zone{{}}}, want: none},
		"zone-redundant":                 {placement: Placement{Requisite: []Zone{one}}, sku: PremiumZRS, want: none},
		"a region that no node reaches":  {placement: Placement{Region: "west", Requisite: []Zone{one}}},
	} {
		got, err := test.placement.choose(test.sku, test.source, "east")
		if got != test.want || fault.Is(err, fault.Exhausted) != (test.want == Zone{}) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestTheSizeOfANewDisk(t *testing.T) {
	const refused = 0
	for name, test := range map[string]struct {
		capacity Capacity
		sku      SKU
		atLeast  int64
		want     int32
	}{
		"no range":                    {want: 1},
		"exact":                       {capacity: Capacity{Required: 10 * gib}, want: 10},
		"one byte more":               {capacity: Capacity{Required: 10*gib + 1}, want: 11},
		"rounded past the limit":      {capacity: Capacity{10*gib + 1, 10*gib + 2}, want: refused},
		"the least Ultra disk":        {capacity: Capacity{Required: 1}, sku: UltraSSDLRS, want: 4},
		"no smaller than it must be":  {capacity: Capacity{Required: gib}, atLeast: 513, want: 513},
		"too large for Premium":       {capacity: Capacity{Required: 32768 * gib}, sku: PremiumLRS, want: refused},
		"not too large for Premium 2": {capacity: Capacity{Required: 32768 * gib}, sku: PremiumV2LRS, want: 32768},
		"the largest request":         {capacity: Capacity{Required: 1<<63 - 1}, want: refused},
	} {
		got, err := test.capacity.fit(test.sku, test.atLeast)
		if got != test.want || fault.Is(err, fault.OutOfRange) != (test.want == refused) {
			t.Errorf("%s: got %d, %v", name, got, err)
		}
	}
}

func TestAPatchHoldsOnlyWhatDiffers(t *testing.T) {
	disk := azure.Disk{SKU: "Premium_LRS", IOPS: 3000, Tier: "P10", PendingTier: "P30", Tags: map[string]string{"Team": "db"}}
	for name, test := range map[string]struct {
		change Change
		want   azure.DiskPatch
	}{
		"nothing":                      {},
		"what it has":                  {change: Change{Performance: Performance{SKU: PremiumLRS, IOPS: 3000}, Tags: map[string]string{"team": "db"}}},
		"a tier that is on its way":    {change: Change{Performance: Performance{Tier: "p30"}}},
		"the tier that it is leaving":  {Change{Performance: Performance{Tier: "P10"}}, azure.DiskPatch{Tier: "P10"}},
		"a conversion repeats figures": {Change{Performance: Performance{SKU: PremiumV2LRS, IOPS: 3000}}, azure.DiskPatch{SKU: "PremiumV2_LRS", IOPS: 3000}},
		"bursting":                     {Change{Performance: Performance{Bursting: new(true)}}, azure.DiskPatch{Bursting: new(true)}},
		"a new tag keeps the others":   {Change{CachingMode: "None"}, azure.DiskPatch{Tags: map[string]string{"Team": "db", tags.CachingMode: "None"}}},
	} {
		if got := test.change.patchFor(disk); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestWhenASnapshotHoldsItsData(t *testing.T) {
	for name, test := range map[string]struct {
		set                func(*azure.Snapshot)
		copied, restorable bool
	}{
		"plain":                         {func(*azure.Snapshot) {}, true, true},
		"failed":                        {func(s *azure.Snapshot) { s.State = azure.Failed }, false, false},
		"half copied":                   {func(s *azure.Snapshot) { s.CopyPercent = new(float32(99.9)) }, false, false},
		"fully copied":                  {func(s *azure.Snapshot) { s.CopyPercent = new(float32(100)) }, true, true},
		"a failed copy":                 {func(s *azure.Snapshot) { s.CopyPercent, s.CopyError = new(float32(100)), "source gone" }, false, false},
		"pending":                       {func(s *azure.Snapshot) { s.AccessState = "Pending" }, false, false},
		"instant access":                {func(s *azure.Snapshot) { s.AccessState = "InstantAccess" }, false, true},
		"from afar, with no percentage": {func(s *azure.Snapshot) { s.FromOtherRegion, s.AccessState = true, "Available" }, false, false},
	} {
		snapshot := azure.Snapshot{State: azure.Succeeded}
		test.set(&snapshot)
		if copied(snapshot) != test.copied || restorable(snapshot) != test.restorable {
			t.Errorf("%s: copied is %v, and restorable %v", name, copied(snapshot), restorable(snapshot))
		}
	}
}
