package sim

import (
	"cmp"
	"net/http"
	"strings"
	"time"
)

func (c *Cloud) findDisk(r *request) (*disk, error) {
	if d := c.disks.get(r.resource); d != nil {
		return d, nil
	}
	// Just after a delete, Resource Manager still asks the provider (recorded).
	if retired, known := c.retiredDisks[keyOf(r.resource)]; known && time.Since(retired.at) < time.Minute {
		return nil, diskNotFound(r.name())
	}
	return nil, resourceNotFound(r)
}

func (c *Cloud) getDisk(r *request) (reply, error) {
	d, err := c.findDisk(r)
	if err != nil {
		return reply{}, err
	}
	return ok(c.renderDisk(d, r.age)), nil
}

func (c *Cloud) listDisks(r *request) (reply, error) {
	return page(c, r, &c.disks, r.scope(), func(d *disk) any { return c.renderDisk(d, r.age) })
}

// decodeDisk reads the body of a disk or snapshot write, and checks the rights on what it links to (reported).
func decodeDisk(r *request) (*diskJSON, error) {
	body := &diskJSON{}
	if err := r.decode(body); err != nil {
		return nil, err
	}
	if r.method == http.MethodPut && body.Location == "" {
		return nil, locationRequired()
	}
	if set := body.Properties.Encryption.SetID; set != "" {
		if err := authorizeLinked(r, compute+"diskEncryptionSets/read", set); err != nil {
			return nil, err
		}
	}
	source := body.Properties.CreationData.SourceResourceID
	if isComputeID(source, "snapshots") {
		if err := authorizeLinked(r, compute+"snapshots/read", source); err != nil {
			return nil, err
		}
	}
	if source != "" {
		return body, authorizeLinked(r, compute+"disks/beginGetAccess/action", source)
	}
	return body, nil
}

// putDisk creates or updates: changeable fields are applied with no conflict (recorded).
func (c *Cloud) putDisk(r *request) (reply, error) {
	body, err := decodeDisk(r)
	if err != nil {
		return reply{}, err
	}
	if d := c.disks.get(r.resource); d != nil {
		if err := checkSameOrigin(d, body); err != nil {
			return reply{}, err
		}
		body.Tags = tagsOrEmpty(body.Tags)
		return c.changeDisk(r, d, body)
	}
	d, err := c.createDisk(r.group, r.name(), body)
	if err != nil {
		return reply{}, err
	}
	return c.startDiskWrite(r, d, d.doc.partial(false), c.opts.Timing.DiskWrite, func() error { return nil }), nil
}

// checkSameOrigin guards what is fixed for life (documented; for zones unverified).
func checkSameOrigin(d *disk, body *diskJSON) error {
	have, want := d.doc.Properties.CreationData, body.Properties.CreationData
	switch {
	case regionOf(body.Location) != d.doc.Location:
		return refuse(http.StatusConflict, "InvalidResourceLocation",
			"The resource '%s' already exists in location '%s'. A resource with the same name cannot be created in location '%s'.",
			d.doc.Name, d.doc.Location, body.Location).fromGateway()
	case !strings.EqualFold(have.CreateOption, want.CreateOption):
		return propertyFixed("creationData.createOption")
	case !strings.EqualFold(have.SourceResourceID, want.SourceResourceID):
		return propertyFixed("creationData.sourceResourceId")
	case cmp.Or(want.LogicalSectorSize, have.LogicalSectorSize) != have.LogicalSectorSize || want.PerformancePlus != have.PerformancePlus:
		return propertyFixed("creationData")
	case body.zone() != d.doc.zone() && !d.sku().zoneRedundant():
		return propertyFixed("zones")
	}
	return nil
}

func (c *Cloud) patchDisk(r *request) (reply, error) {
	d, err := c.findDisk(r)
	if err != nil {
		return reply{}, err
	}
	body, err := decodeDisk(r)
	if err != nil {
		return reply{}, err
	}
	return c.changeDisk(r, d, body)
}

func (c *Cloud) changeDisk(r *request, d *disk, change *diskJSON) (reply, error) {
	if err := cmp.Or(c.admitDiskWrite(d), c.checkChange(d, change)); err != nil {
		return reply{}, err
	}
	if change.Properties.DiskSizeGB > d.doc.Properties.DiskSizeGB {
		c.failOverlappingWrites(r, d)
	}
	if tier := change.Properties.Tier; tier != d.doc.Properties.Tier {
		d.doc.Properties.Pending.Tier = tier
	}
	apply := func() error {
		// A write that was queued is judged again, since the disk may have changed.
		if err := c.checkChange(d, change); err != nil {
			return err
		}
		return c.applyChange(d, change)
	}
	return c.startDiskWrite(r, d, d.doc.with(change).partial(true), c.opts.Timing.DiskWrite, apply), nil
}

// failOverlappingWrites is the FailVMOnResize fault.
func (c *Cloud) failOverlappingWrites(r *request, d *disk) {
	for _, v := range d.holders {
		if len(v.writes) == 0 || v.find(d.doc.ID).settled() {
			continue
		}
		if _, found := take[FailVMOnResize](c, r.subject); found {
			v.writes[0].doomed = refuse(http.StatusConflict, "DiskProcessingError", "Disk '%s' was resized while the VM was being updated.", d.doc.ID)
		}
	}
}

func (c *Cloud) admitDiskWrite(d *disk) error {
	switch {
	case d.deleting:
		return notAllowed("The operation is not allowed on '%s' since it is marked for deletion.", d.doc.Name)
	case d.running > 0 && c.opts.Switches.ConcurrentWriteConflicts:
		return concurrentRequest()
	}
	return nil
}

// runDiskOperation calls finish when the operation's time is up, after those
// before it on that disk. An operation that a fault fails is applied only if the fault says so.
func (c *Cloud) runDiskOperation(op *operation, d *disk, takes Duration, apply func() error, finish func(*refusal)) {
	duration := takes.of(d.doc.ID)
	if slow, found := take[Slow](c, op.subject); found {
		duration = slow.Takes
	}
	duration += max(0, time.Until(d.busyUntil))
	d.running, d.busyUntil = d.running+1, time.Now().Add(duration)
	if d.isSnapshot() && d.source != nil {
		c.after(time.Duration(c.moments.Float64()*float64(duration)), func() { c.noteLeak(c.cut(d)) })
	}
	c.after(duration, func() {
		d.running--
		var failure *refusal
		fault, faulty := take[Fail](c, op.subject)
		if !faulty || fault.Applied == Everything {
			failure = asRefusal(apply())
		}
		if faulty {
			failure = fault.refusal()
		}
		finish(failure)
		c.endOperation(op, failure)
	})
}

// startDiskWrite runs a PUT or PATCH of a disk or snapshot, which answers 202 (recorded).
func (c *Cloud) startDiskWrite(r *request, d *disk, shown diskJSON, takes Duration, change func() error) reply {
	op := c.startOperation(subject{r.kind, d.doc.ID, r.disks}, c.opts.Timing.DiskRetryAfter)
	d.doc.Properties.ProvisioningState = updating
	d.commit()
	apply := func() error {
		if d.gone {
			return diskNotFound(d.doc.Name)
		}
		err := change()
		if err == nil {
			err = c.fill(d)
		}
		d.ready = d.ready || err == nil
		return err
	}
	c.runDiskOperation(op, d, takes, apply, func(*refusal) {
		if d.running == 0 {
			d.doc.Properties.Pending = pendingUpdates{}
			d.doc.Properties.ProvisioningState = map[bool]string{true: succeeded, false: failed}[d.ready]
		}
		d.commit()
		result := c.renderDisk(d, 0)
		if result.Properties.CreationData.CreateOption == "CopyStart" { // it looks finished, and is not (recorded)
			result.Properties.CompletionPercent, result.Properties.AccessState = nil, "Available"
		}
		op.result, op.showResult = result, true
	})
	return op.accepted(r, http.StatusAccepted, d.doc.Location, shown)
}

// deleteDisk answers 204 for an absent disk (documented), and refuses an attached one (reported).
func (c *Cloud) deleteDisk(r *request) (reply, error) {
	d := c.disks.get(r.resource)
	if d == nil {
		return empty(http.StatusNoContent), nil
	}
	for _, v := range d.holders {
		if v.find(d.doc.ID).present || len(v.writes) == 0 || !c.opts.Switches.DeleteRacesAttach {
			return reply{}, notAllowed("Disk %s is attached to VM %s.", d.doc.Name, v.ownerID())
		}
	}
	return c.startDelete(r, d, c.removeDisk)
}

func (c *Cloud) startDelete(r *request, d *disk, remove func(*disk)) (reply, error) {
	if d.running > 0 && !d.deleting && c.opts.Switches.ConcurrentWriteConflicts {
		return reply{}, concurrentRequest()
	}
	op := c.startOperation(subject{kind: r.kind, resource: d.doc.ID}, c.opts.Timing.DeleteRetryAfter)
	d.deleting, d.doc.Properties.ProvisioningState = true, deleting
	d.commit()
	apply := func() error {
		remove(d)
		return nil
	}
	c.runDiskOperation(op, d, c.opts.Timing.DiskDelete, apply, func(failure *refusal) {
		if failure != nil && d.running == 0 {
			d.deleting, d.doc.Properties.ProvisioningState = false, failed
			d.commit()
		}
	})
	return op.accepted(r, http.StatusAccepted, d.doc.Location, nil), nil
}
