package cluster

import "testing"

func TestParseLUN(t *testing.T) {
	const refused = -1
	for text, want := range map[string]int{
		"0": 0, "63": 63, "/dev/disk/azure/scsi1/lun2": 2, "/dev/disk/azure/data/by-lun/7": 7,
		"": refused, "64": refused, "-1": refused, "lun2": refused, "2x": refused, "/dev/sdc": refused,
	} {
		if got, ok := ParseLUN(text); ok != (want != refused) || (ok && got != want) {
			t.Errorf("%q gave %d, %t", text, got, ok)
		}
	}
}
