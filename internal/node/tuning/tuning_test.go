package tuning

import (
	"slices"
	"testing"
)

func TestBasicSettingsFollowTheSlowerOfDiskAndVM(t *testing.T) {
	for name, c := range map[string]struct {
		profile          Profile
		gib              int64
		vm               Limits
		requestKB, depth string
	}{
		"P10":                {Profile{SKU: "Premium_LRS"}, 128, Limits{}, "65", "11"},
		"P80":                {Profile{SKU: "Premium_LRS"}, 32767, Limits{80000, 1200}, "60", "98"},
		"P80 on a small VM":  {Profile{SKU: "Premium_LRS"}, 32767, Limits{6400, 91}, "19", "32"},
		"E10":                {Profile{SKU: "StandardSSD_ZRS"}, 128, Limits{}, "334", "4"},
		"provisioned":        {Profile{SKU: "PremiumV2_LRS", Provisioned: Limits{80000, 125}}, 200, Limits{}, "4", "176"},
		"a disk of no tier":  {Profile{SKU: "UltraSSD_LRS"}, 128, Limits{}, "", ""},
		"a disk with no SKU": {Profile{}, 128, Limits{}, "", ""},
	} {
		got := c.profile.basicSettings(c.gib<<30, c.vm)
		if got["queue/max_sectors_kb"] != c.requestKB || got["queue/nr_requests"] != c.depth || got[queueDepth] != c.depth {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestTheSchedulerIsSetBeforeWhatItResets(t *testing.T) {
	got := inWritingOrder(map[string]string{"queue/nr_requests": "", scheduler: "", "queue/iosched/fifo_batch": ""})
	if !slices.Equal(got, []string{scheduler, "queue/iosched/fifo_batch", "queue/nr_requests"}) {
		t.Fatalf("got %q", got)
	}
}
