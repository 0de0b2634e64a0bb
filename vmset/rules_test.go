package vmset

import (
	"testing"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

func TestFit(t *testing.T) {
	noPremium := azure.Size{MaxDataDisks: 4}
	for name, test := range map[string]struct {
		disk azure.Disk
		vm   azure.VM
		size azure.Size
		want Fit
	}{
		"a region's display name": {disk: azure.Disk{Location: "eastus2"}, vm: azure.VM{Location: "East US 2"}, want: Fits},
		"an unknown region":       {vm: azure.VM{Location: "eastus2"}, want: Fits},
		"another region":          {disk: azure.Disk{Location: "westus"}, vm: azure.VM{Location: "eastus2"}, want: OtherRegion},
		"another zone":            {disk: azure.Disk{Zone: "1"}, vm: azure.VM{Zone: "2"}, want: OtherZone},
		"a VM with no zone":       {disk: azure.Disk{Zone: "1"}, want: VMHasNoZone},
		"a disk with no zone":     {vm: azure.VM{Zone: "2"}, want: DiskHasNoZone},
		"zone-redundant":          {disk: azure.Disk{SKU: "Premium_ZRS"}, vm: azure.VM{Zone: "2"}, want: Fits},
		"Ultra":                   {disk: azure.Disk{SKU: "ultrassd_lrs"}, want: UltraNotEnabled},
		"Ultra, enabled":          {disk: azure.Disk{SKU: "UltraSSD_LRS"}, vm: azure.VM{UltraEnabled: true}, want: Fits},
		"Premium v2":              {disk: azure.Disk{SKU: "PremiumV2_LRS"}, size: noPremium, want: PremiumNotSupported},
		"Premium, size unknown":   {disk: azure.Disk{SKU: "Premium_LRS"}, want: Fits},
	} {
		if got := FitOf(test.disk, test.vm, test.size); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestOnlyAVMWithNoMemoryIsOff(t *testing.T) {
	for _, test := range []struct {
		runtime *azure.Runtime
		off     bool
	}{
		{nil, false},
		{&azure.Runtime{}, false},
		{&azure.Runtime{Power: "running"}, false},
		{&azure.Runtime{Power: "stopping"}, false},
		{&azure.Runtime{Power: "deallocating"}, false},
		{&azure.Runtime{Power: "deallocated", Hibernated: true}, false},
		{&azure.Runtime{Power: "deallocated"}, true},
		{&azure.Runtime{Power: "stopped"}, true},
	} {
		if power := PowerOf(&azure.VM{Runtime: test.runtime}); power.Off() != test.off {
			t.Errorf("%+v is %s, and Off is %v", test.runtime, power, power.Off())
		}
	}
}

func TestDisagreements(t *testing.T) {
	s := newScene()
	s.has("steady")
	s.has("leaving").Leaving = true
	for _, test := range []struct {
		disk     string
		recorded int
		want     Disagreement
	}{{"STEADY", 0, Agreed}, {"steady", -1, Agreed}, {"steady", 3, AtOtherLUN}, {"leaving", 1, NotOnVM}, {"absent", 0, NotOnVM}} {
		if got, _ := LUNsOf(s.view.VM).Compare(volumeNamed(test.disk), test.recorded); got != test.want {
			t.Errorf("%+v gave %v", test, got)
		}
	}
}
