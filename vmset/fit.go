package vmset

import (
	"strings"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Fit says whether a VM can take a disk, and if not, why.
type Fit int

// The first two misfits are certain, so no write is spent on them. Azure has the last word on the rest.
const (
	Fits Fit = iota
	OtherRegion
	OtherZone
	UltraNotEnabled
	PremiumNotSupported
	// VMHasNoZone is a zonal disk, and a VM that is in no zone.
	VMHasNoZone
	// DiskHasNoZone is the reverse, which Azure is only reported to refuse.
	DiskHasNoZone
)

// FitOf compares a disk with a VM. What is not known, such as a zero size, is taken to fit.
func FitOf(disk azure.Disk, vm azure.VM, size azure.Size) Fit {
	sku := diskmanager.SKU(disk.SKU)
	diskRegion, vmRegion := azure.NormalLocation(disk.Location), azure.NormalLocation(vm.Location)
	switch {
	case diskRegion != "" && vmRegion != "" && diskRegion != vmRegion:
		return OtherRegion
	case disk.Zone != "" && vm.Zone != "" && disk.Zone != vm.Zone:
		return OtherZone
	case diskmanager.UltraSSDLRS.Is(disk.SKU) && !vm.UltraEnabled:
		return UltraNotEnabled
	case strings.HasPrefix(strings.ToLower(disk.SKU), "premium") && size.MaxDataDisks > 0 && !size.PremiumIO:
		return PremiumNotSupported
	case disk.Zone != "" && vm.Zone == "":
		return VMHasNoZone
	case disk.Zone == "" && vm.Zone != "" && !sku.ZoneRedundant():
		return DiskHasNoZone
	}
	return Fits
}

// likelyRefused reports a disk that is sent alone, so that it cannot spoil a batch.
func (f Fit) likelyRefused() bool { return f != Fits && f != DiskHasNoZone }

// misfit explains why a disk can never be attached to this VM, or is nil.
func misfit(disk azure.Disk, vm azure.VM) error {
	switch FitOf(disk, vm, azure.Size{}) {
	case OtherRegion:
		return reason.WrongZone.Errorf("the disk is in region %s and the VM in %s; restore a snapshot of it in the VM's region",
			azure.NormalLocation(disk.Location), azure.NormalLocation(vm.Location))
	case OtherZone:
		return reason.WrongZone.Errorf("the disk is in zone %s and the VM in zone %s; run the pod in zone %s, and check the volume's node affinity",
			disk.Zone, vm.Zone, disk.Zone)
	}
	return nil
}

// markMisfit gives the reason to Azure's refusal of a disk whose misfit was not certain.
func markMisfit(err error, fit Fit, failure *azure.Error) error {
	switch {
	case failure.Cause != azure.CauseOther:
		return err
	case fit == UltraNotEnabled || fit == PremiumNotSupported:
		return reason.UnsupportedSKU.Mark(err)
	case (fit == VMHasNoZone || fit == DiskHasNoZone) && failure.Names("zone"):
		return reason.WrongZone.Mark(err)
	}
	return err
}
