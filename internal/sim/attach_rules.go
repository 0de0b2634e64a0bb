package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// checkFit says why this disk cannot go on this VM.
func (c *Cloud) checkFit(v *vm, e *entry) error {
	if e.deleteOption != "Detach" && e.deleteOption != "Delete" {
		return invalidParameter("dataDisk.deleteOption", "The value '%s' of parameter 'deleteOption' is not allowed.", e.deleteOption)
	}
	d := e.disk
	if d == nil {
		return c.checkVHDFree(e.id)
	}
	return cmp.Or(c.checkFree(d, v), checkPlace(d, v), c.checkFaultDomain(d, v), checkHardware(d, v, e), checkCaching(d, e.caching))
}

// checkVHDFree stands for the lease on the blob (reported). VHDs are rare enough to search for.
func (c *Cloud) checkVHDFree(uri string) error {
	for _, item := range c.vms.byKey {
		if item.value.find(uri) != nil {
			return refuse(http.StatusConflict, "DiskBlobAlreadyInUseByAnotherDisk",
				"Blob %s is already in use by another disk belonging to VM '%s'.", uri, item.value.spec.Name)
		}
	}
	return nil
}

func (c *Cloud) checkFree(d *disk, v *vm) error {
	shares := max(d.doc.Properties.MaxShares, 1)
	switch {
	case d.deleting || !d.ready:
		return notAllowed("Disk %s cannot be attached while another operation on it is in progress or has failed.", d.doc.ID).at(d.doc.ID)
	case len(d.holders) < shares && slices.ContainsFunc(d.holders, func(h *vm) bool { return !h.find(d.doc.ID).present }):
		// Two attaches of a shared disk that overlap fail as if it were unshared (reported).
	case len(d.holders) < shares:
		return nil
	case shares > 1:
		return notAllowed("Disk %s is already attached to %d VMs, which is its maxShares.", d.doc.ID, shares).at(d.doc.ID)
	case d.holders[0].find(d.doc.ID).leaving:
		return beingDetached(d.holders[0].find(d.doc.ID), v)
	}
	return refuse(http.StatusConflict, "ConflictingUserInput", // documented
		"Disk '%s' cannot be attached as the disk is already owned by VM '%s'.", d.doc.ID, d.holders[0].ownerID()).at(d.doc.ID)
}

// checkPlace is documented for subscriptions and regions, and reported for zones.
func checkPlace(d *disk, v *vm) error {
	id, zone := d.doc.ID, d.doc.zone()
	switch {
	case subscriptionOf(id) != keyOf(v.group.subscription):
		return invalidParameter("dataDisk.managedDisk.id", "Disk %s is in another subscription than VM '%s'.", id, v.spec.Name)
	case d.doc.Location != v.spec.Location || !strings.EqualFold(d.doc.ExtendedLocation.Name, v.spec.EdgeZone):
		return badRequest("Disk %s cannot be attached to the VM because it is not in the same location as the VM.", id)
	case d.sku().zoneRedundant():
		return nil
	case zone != "" && v.spec.Kind == AvailabilitySet:
		return badRequest("Disk %s cannot be attached to the VM because a zonal disk cannot be used by a VM in an availability set.", id)
	case zone == "" && v.spec.Zone != "":
		return badRequest("Disk %s cannot be attached to the VM because it is not in zone '%s'.", id, v.spec.Zone)
	case zone != v.spec.Zone:
		return badRequest("Disk %s cannot be attached to the VM because it is not in the same zone as the VM. VM zone: '%s'. Disk zone: '%s'.", id, v.spec.Zone, zone)
	}
	return nil
}

// checkFaultDomain keeps a disk where it is while an instant-access snapshot depends on it (documented; the error is unverified).
func (c *Cloud) checkFaultDomain(d *disk, v *vm) error {
	if d.faultDomain == nil || *d.faultDomain == v.spec.FaultDomain ||
		len(c.activeCopies(func(b *backgroundCopy) bool { return b.from == d && b.of.instantAccess() })) == 0 {
		return nil
	}
	return notAllowed("Disk %s cannot be attached to a VM in another fault domain at this time.", d.doc.ID).at(d.doc.ID)
}

// checkHardware is documented.
func checkHardware(d *disk, v *vm, e *entry) error {
	sku, id := d.sku(), d.doc.ID
	const target = "dataDisk.managedDisk.storageAccountType"
	switch {
	case sku.tier != "Standard" && !v.size.premium:
		return invalidParameter(target, "Disk %s cannot be attached because the storage account type %s is not supported for VM size %s.", id, sku.name, v.size.name)
	case sku.name == ultra && (!v.spec.UltraSSD || !v.size.ultra || v.spec.Kind == AvailabilitySet):
		return invalidParameter(target, "Disk %s of storage account type %s can be used only when additionalCapabilities.ultraSSDEnabled is set.", id, sku.name)
	case sku.name == premiumV2 && v.spec.Zone == "" && len(zonesOf(v.spec.Location)) > 0:
		return invalidParameter(target, "Disk %s of storage account type %s can be attached only to a VM in an availability zone.", id, sku.name)
	case e.writeAccelerator && (!v.size.writeAccelerator || sku.family != "P" || d.shared() || e.caching == "ReadWrite"):
		return invalidParameter("dataDisk.writeAcceleratorEnabled", "Write Accelerator is not supported for disk %s on VM size %s.", id, v.size.name)
	}
	return nil
}

// checkCaching is documented.
func checkCaching(d *disk, caching string) error {
	const target = "dataDisk.caching"
	switch {
	case caching == "None":
		return nil
	case caching != "ReadOnly" && caching != "ReadWrite":
		return invalidParameter(target, "The value '%s' of parameter 'caching' is not allowed.", caching)
	case d.sku().tunable() || d.shared() || d.doc.Properties.DiskSizeGB >= 4096:
		return invalidParameter(target, "Only the caching type 'None' is supported for disk %s, given its storage account type, size and maxShares.", d.doc.ID)
	}
	return nil
}
