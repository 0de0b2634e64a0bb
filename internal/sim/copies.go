package sim

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"
)

// The rules in this file are documented. Their errors are unverified.

type copyKind int

const (
	snapshotCopy copyKind = iota // of an Ultra or Premium v2 disk
	regionCopy                   // CopyStart
	restoreCopy                  // into an Ultra or Premium v2 disk
	conversion                   // to Premium v2
)

// backgroundCopy is the work that goes on after an operation has succeeded.
type backgroundCopy struct {
	kind       copyKind
	of, from   *disk
	start, end time.Time // zero until the operation ends
	failsAt    time.Time
}

func (b *backgroundCopy) failed() bool {
	return b != nil && !b.failsAt.IsZero() && !time.Now().Before(b.failsAt)
}

func (b *backgroundCopy) done() bool {
	return b == nil || !b.failed() && !b.end.IsZero() && !time.Now().Before(b.end)
}

func (b *backgroundCopy) active() bool { return !b.done() && !b.failed() && !b.of.gone }

func (b *backgroundCopy) percent() float64 {
	elapsed, whole := time.Since(b.start), b.end.Sub(b.start)
	if b.failed() {
		elapsed = b.failsAt.Sub(b.start)
	}
	switch {
	case b.done():
		return 100
	case whole <= 0 || elapsed <= 0:
		return 0
	}
	return min(99.9, math.Floor(1000*float64(elapsed)/float64(whole))/10)
}

func (c *Cloud) activeCopies(match func(*backgroundCopy) bool) (found []*backgroundCopy) {
	c.copies = slices.DeleteFunc(c.copies, func(b *backgroundCopy) bool { return !b.active() })
	for _, b := range c.copies {
		if match(b) {
			found = append(found, b)
		}
	}
	return found
}

// planCopy checks the limits on concurrent copies and returns one that has yet to start.
func (c *Cloud) planCopy(kind copyKind, of, from *disk) (*backgroundCopy, error) {
	perSource := map[copyKind]int{snapshotCopy: 3, restoreCopy: 5}[kind]
	if kind == restoreCopy && from.instantAccess() {
		perSource = 15
	}
	perSubscription := map[copyKind]int{snapshotCopy: 50, regionCopy: 100, conversion: 50}[kind]
	sameSource := func(b *backgroundCopy) bool { return b.kind == kind && b.from == from }
	samePlace := func(b *backgroundCopy) bool {
		return b.kind == kind && b.of.doc.Location == of.doc.Location && subscriptionOf(b.of.doc.ID) == subscriptionOf(of.doc.ID)
	}
	switch {
	case perSource > 0 && len(c.activeCopies(sameSource)) >= perSource:
		return nil, notAllowed("%s already has %d background copies in progress. Retry when one has completed.", from.doc.ID, perSource)
	case perSubscription > 0 && len(c.activeCopies(samePlace)) >= perSubscription:
		return nil, notAllowed("The subscription already has %d background copies in progress. Retry when one has completed.", perSubscription)
	}
	return &backgroundCopy{kind: kind, of: of, from: from}, nil
}

// startCopy starts the clock. A disk's snapshots go to another region one at a time.
func (c *Cloud) startCopy(b *backgroundCopy) {
	takes := c.opts.Timing.BackgroundCopy
	if b.kind == conversion {
		takes = c.opts.Timing.Conversion
	}
	b.start = time.Now()
	for _, earlier := range c.activeCopies(func(other *backgroundCopy) bool {
		return b.kind == regionCopy && other.kind == regionCopy && other.from.doc.Properties.FamilyID == b.from.doc.Properties.FamilyID
	}) {
		if earlier.end.After(b.start) {
			b.start = earlier.end
		}
	}
	b.end = b.start.Add(takes.of(b.of.doc.ID))
	if b.kind != snapshotCopy && b.kind != regionCopy {
		return
	}
	if _, found := take[FailCopy](c, subject{PutSnapshot, b.of.doc.ID, []string{b.from.doc.ID}}); found {
		b.failsAt = b.start.Add(b.end.Sub(b.start) / 2)
	}
}

// breakCopies fails the snapshots that still depend on a source that is going or growing.
func (c *Cloud) breakCopies(source *disk) {
	for _, b := range c.activeCopies(func(b *backgroundCopy) bool {
		return b.from == source && (b.kind == regionCopy || b.kind == snapshotCopy && (!source.gone || b.of.instantAccess()))
	}) {
		b.failsAt = time.Now()
	}
}

// cut gives a new disk or snapshot its source's bytes as they are now, unless it has them. Nobody knows when
// Azure does that for a snapshot, so it happens at a random moment of the operation. That it is no later is assumed.
func (c *Cloud) cut(d *disk) error {
	if !d.cut.IsZero() || d.gone || d.source == nil || d.source.gone {
		return nil
	}
	err := c.copyBytes(d, d.source)
	if err == nil {
		d.cut = time.Now()
	}
	return err
}

// fill ends the creation of a disk or snapshot that has a source.
func (c *Cloud) fill(d *disk) error {
	source := d.source
	switch {
	case d.ready || source == nil:
		return nil
	case source.gone:
		return sourceNotFound(source.doc.ID)
	}
	if err := c.cut(d); err != nil {
		return err
	}
	if d.copy != nil {
		c.startCopy(d.copy)
	}
	d.source, d.filled = nil, time.Now()
	return nil
}

func sourceNotFound(id string) *refusal {
	return refuse(http.StatusNotFound, "NotFound", "The source resource %s is not found.", id).at("creationData.sourceResourceId")
}

// findSource returns the disk or snapshot that a new resource is copied from, and records it there.
func (c *Cloud) findSource(d *disk) (*disk, error) {
	origin := &d.doc.Properties.CreationData
	id := origin.SourceResourceID
	source := cmp.Or(c.disks.get(id), c.snapshots.get(id))
	switch {
	case !isComputeID(id, "disks") && !isComputeID(id, "snapshots"):
		return nil, invalidParameter("creationData.sourceResourceId", "Id %s is not a valid reference to a disk or a snapshot.", id)
	case source == nil:
		return nil, sourceNotFound(id)
	case !source.ready || source.deleting:
		return nil, notAllowed("The source resource %s is not in the provisioning state Succeeded.", id)
	case origin.CreateOption != "CopyStart" && source.doc.Location != d.doc.Location:
		return nil, badRequest("The source resource %s is in region %s, not in %s.", id, source.doc.Location, d.doc.Location)
	}
	origin.SourceUniqueID, d.source = source.doc.Properties.UniqueID, source // recorded
	return source, nil
}

func copyIncomplete(source *disk) *refusal {
	return notAllowed("The source %s cannot be used until its background copy has completed. It is at %v percent.", source.doc.ID, source.copy.percent())
}

// deriveDisk checks a clone or a restore, and gives the disk what it inherits.
func (c *Cloud) deriveDisk(d *disk) error {
	source, err := c.findSource(d)
	if err != nil {
		return err
	}
	p, from, tunable := &d.doc.Properties, &source.doc.Properties, d.sku().tunable()
	p.DiskSizeGB = cmp.Or(p.DiskSizeGB, from.DiskSizeGB)
	if tunable {
		p.CreationData.LogicalSectorSize = cmp.Or(p.CreationData.LogicalSectorSize, from.CreationData.LogicalSectorSize, 4096)
	}
	instant := source.instantAccess() && !source.copy.failed() && tunable && p.DiskSizeGB == from.DiskSizeGB
	switch sectors := cmp.Or(from.CreationData.LogicalSectorSize, 512); {
	case p.DiskSizeGB < from.DiskSizeGB:
		return invalidParameter("disk.diskSizeGB", "The disk cannot be smaller than its source, which has %d GiB.", from.DiskSizeGB)
	case !source.copy.done() && !instant:
		return copyIncomplete(source)
	case cmp.Or(p.CreationData.LogicalSectorSize, 512) != sectors:
		return invalidParameter("creationData.logicalSectorSize", "The disk must have the logical sector size of its source, %d. Only Ultra and Premium v2 disks can have 4096.", sectors)
	case tunable && source.isSnapshot() && !isTrue(from.Incremental):
		return invalidParameter("creationData.sourceResourceId", "A %s disk can be restored only from an incremental snapshot.", d.doc.SKU.Name)
	case source.doc.zone() != "" && d.doc.zone() != "" && source.doc.zone() != d.doc.zone(): // reported
		return badRequest("The source disk %s is in zone %s, and cannot be copied to zone %s.", source.doc.ID, source.doc.zone(), d.doc.zone())
	case tunable:
		d.copy, err = c.planCopy(restoreCopy, d, source)
	}
	return err
}

func (d *disk) isSnapshot() bool { return strings.HasSuffix(d.doc.Type, "/snapshots") }

// instantAccess reports whether a snapshot is within the time that it was given for that.
func (d *disk) instantAccess() bool {
	return time.Since(d.created) < time.Duration(d.doc.Properties.CreationData.InstantAccessMinutes)*time.Minute
}

// renderDisk shows a disk or snapshot as it was age ago, with its copy's progress.
func (c *Cloud) renderDisk(d *disk, age time.Duration) diskJSON {
	doc := d.past.ago(age)
	p := &doc.Properties
	if d.copy != nil {
		p.CompletionPercent = new(d.copy.percent())
	}
	if !d.isSnapshot() {
		return doc
	}
	if c.exported(d) {
		p.DiskState = "ActiveSAS"
	}
	if d.copy == nil && d.ready && c.opts.Switches.ReadySnapshotsReport100 {
		p.CompletionPercent = new(100.0)
	}
	if d.copy.failed() && c.opts.Switches.FailedCopyFailsSnapshot {
		p.ProvisioningState, p.CompletionPercent = "Failed", nil
	} else if d.copy.failed() {
		p.CopyError = copyError{"CopySourceNotFound", "The background copy failed: its source was deleted or changed."}
	}
	switch {
	case c.opts.AzureStack:
	case d.ready && d.copy != nil && d.copy.kind == regionCopy && time.Since(d.filled) < 5*time.Second && c.opts.Switches.NewCopyReadsAvailable:
		p.AccessState, p.CompletionPercent = "Available", nil
	case !d.ready || d.copy.failed() || !d.copy.done() && !d.instantAccess():
		p.AccessState = "Pending"
	case !d.copy.done():
		p.AccessState = "InstantAccess"
	case d.instantAccess():
		p.AccessState = "AvailableWithInstantAccess"
	default:
		p.AccessState = "Available"
	}
	return doc
}
