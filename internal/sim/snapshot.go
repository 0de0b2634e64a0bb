package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// The rules in this file are documented. Their errors are unverified.

// Snapshot is the ground truth about a snapshot at one moment.
type Snapshot struct {
	Disk
	Incremental bool
	// Complete means that it was cut and that its background copy, if any, has succeeded.
	Complete bool
	// CutAt is its point in time, which Azure shows nobody. It is zero before then.
	CutAt time.Time
}

// Snapshots returns every snapshot, oldest first.
func (c *Cloud) Snapshots() []Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	return mapSlice(c.snapshots.all(), func(s *disk) Snapshot {
		return Snapshot{c.diskTruth(s), isTrue(s.doc.Properties.Incremental), s.ready && s.copy.done(), s.cut}
	})
}

func (c *Cloud) getSnapshot(r *request) (reply, error) {
	s := c.snapshots.get(r.resource)
	if s == nil {
		return reply{}, resourceNotFound(r)
	}
	return ok(c.renderDisk(s, r.age)), nil
}

func (c *Cloud) listSnapshots(r *request) (reply, error) {
	return page(c, r, &c.snapshots, r.scope(), func(s *disk) any {
		doc := c.renderDisk(s, r.age)
		if r.groupName == "" { // the group comes back upper-cased (recorded)
			parts := strings.Split(doc.ID, "/")
			doc.ID = computeID(parts[2], strings.ToUpper(parts[4]), "snapshots", doc.Name)
		}
		return doc
	})
}

// writeSnapshot is a PUT or a PATCH.
func (c *Cloud) writeSnapshot(r *request) (reply, error) {
	body, err := decodeDisk(r)
	if err != nil {
		return reply{}, err
	}
	s := c.snapshots.get(r.resource)
	switch {
	case s == nil && r.method == http.MethodPatch:
		err = resourceNotFound(r)
	case s == nil:
		s, err = c.createSnapshot(r.group, r.name(), body)
	case r.method == http.MethodPut && isTrue(body.Properties.Incremental) != isTrue(s.doc.Properties.Incremental):
		err = propertyFixed("incremental")
	case r.method == http.MethodPut:
		body.Tags = tagsOrEmpty(body.Tags)
		err = checkSameOrigin(s, body)
	}
	if err != nil {
		return reply{}, err
	}
	next := s.doc.with(body)
	if err := cmp.Or(c.admitDiskWrite(s), c.settleSnapshot(&next, body)); err != nil {
		return reply{}, err
	}
	return c.startDiskWrite(r, s, next.partial(s.ready), c.opts.Timing.SnapshotWrite, func() error {
		c.replaceDoc(s, next)
		return nil
	}), nil
}

func (c *Cloud) settleSnapshot(doc, asked *diskJSON) error {
	switch doc.SKU.Name {
	case "Standard_LRS", "Standard_ZRS":
		doc.SKU.Tier = "Standard"
	case "Premium_LRS":
		doc.SKU.Tier = "Premium"
	default:
		return invalidParameter("sku.name", "The value '%s' of parameter 'sku.name' is not allowed for a snapshot.", doc.SKU.Name)
	}
	if int64(doc.Properties.DiskSizeGB)<<30 != doc.Properties.DiskSizeBytes {
		return invalidParameter("diskSizeGB", "A snapshot has the size of its source.")
	}
	return cmp.Or(c.checkStack(doc, asked), checkCommon(doc), c.checkKeyRegion(doc))
}

func (c *Cloud) createSnapshot(g *group, name string, body *diskJSON) (*disk, error) {
	s := &disk{doc: blank(g, "snapshots", name, body)}
	source, err := c.findSource(s)
	if err != nil {
		return nil, err
	}
	p, from := &s.doc.Properties, &source.doc.Properties
	p.Incremental, p.DiskSizeGB, p.DiskSizeBytes = new(isTrue(body.Properties.Incremental)), from.DiskSizeGB, from.DiskSizeBytes
	p.CreationData.LogicalSectorSize = from.CreationData.LogicalSectorSize
	if p.CreationData.CreateOption == "Copy" {
		p.Encryption = from.Encryption
	}
	s.doc = s.doc.with(body)
	if err := cmp.Or(c.settleSnapshot(&s.doc, body), checkSnapshotSource(s, source), c.checkSnapshotCount(s, source)); err != nil {
		return nil, err
	}
	switch {
	case p.CreationData.CreateOption == "CopyStart":
		s.copy, err = c.planCopy(regionCopy, s, source)
	case source.sku().tunable():
		s.copy, err = c.planCopy(snapshotCopy, s, source)
	}
	if err = cmp.Or(err, c.checkQuota(nil, &s.doc)); err != nil {
		return nil, err
	}
	if *p.Incremental { // a copy in another region has a family of its own (recorded)
		p.FamilyID = uuid.NewSHA1(uuid.NameSpaceOID, []byte(cmp.Or(from.FamilyID, source.image)+s.doc.Location)).String()
		source.incrementals, source.limits.snapshots = append(source.incrementals, s), append(source.limits.snapshots, time.Now())
	}
	c.store(&c.snapshots, g, s)
	return s, nil
}

func checkSnapshotSource(s, source *disk) error {
	p, from := &s.doc.Properties, &source.doc.Properties
	option, minutes := p.CreationData.CreateOption, p.CreationData.InstantAccessMinutes
	switch incremental := *p.Incremental; {
	case option != "Copy" && option != "CopyStart":
		return invalidParameter("creationData.createOption", "The createOption '%s' is not supported for a snapshot.", option)
	case option == "CopyStart" && (!incremental || !isTrue(from.Incremental)):
		return invalidParameter("creationData.createOption", "CopyStart copies only from one incremental snapshot to another.")
	case option == "Copy" && incremental && source.isSnapshot():
		return invalidParameter("creationData.sourceResourceId", "The source of an incremental snapshot must be a disk.")
	case option == "Copy" && incremental && subscriptionOf(s.doc.ID) != subscriptionOf(source.doc.ID):
		return badRequest("An incremental snapshot must be in the subscription of its disk.")
	case option == "Copy" && incremental && keyOf(p.Encryption.SetID) != keyOf(from.Encryption.SetID):
		return badRequest("An incremental snapshot must use the disk encryption set of its disk.")
	case !incremental && source.sku().tunable():
		return badRequest("Only incremental snapshots are supported for disks of the SKU %s.", source.doc.SKU.Name)
	case minutes != 0 && (minutes < 60 || minutes > 300 || !source.sku().tunable()):
		return invalidParameter("creationData.instantAccessDurationMinutes", "Instant access takes 60 to 300 minutes, and an Ultra or Premium v2 disk.")
	case (source.isSnapshot() || minutes != 0) && !source.copy.done():
		return copyIncomplete(source)
	}
	return nil
}

// checkSnapshotCount allows a disk 500 incremental snapshots, and 7 in five minutes.
func (c *Cloud) checkSnapshotCount(s, source *disk) error {
	const window = 5 * time.Minute
	source.incrementals = slices.DeleteFunc(source.incrementals, func(other *disk) bool { return other.gone })
	recent := slices.DeleteFunc(source.limits.snapshots, func(t time.Time) bool { return time.Since(t) >= window })
	source.limits.snapshots = recent
	switch {
	case !*s.doc.Properties.Incremental:
		return nil
	case len(source.incrementals) >= 500:
		return notAllowed("Disk %s has reached the limit of 500 incremental snapshots.", source.doc.ID)
	case len(recent) < 7 || c.opts.NoThrottling:
		return nil
	}
	e := notAllowed("Disk %s has reached the limit of 7 incremental snapshots in 5 minutes. Retry later.", source.doc.ID)
	if !c.opts.Switches.SnapshotRateConflicts {
		e.status, e.retryAfter = http.StatusTooManyRequests, time.Until(recent[0].Add(window))
	}
	return e
}

// RemoveSnapshot deletes a snapshot at once, as someone else might.
func (c *Cloud) RemoveSnapshot(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.snapshots.get(id)
	if s == nil {
		return fmt.Errorf("there is no snapshot with the resource ID %q", id)
	}
	c.discard(&c.snapshots, s)
	return nil
}

func (c *Cloud) deleteSnapshot(r *request) (reply, error) {
	s := c.snapshots.get(r.resource)
	if s == nil {
		return empty(http.StatusNoContent), nil
	}
	if c.exported(s) && c.opts.Switches.GrantBlocksDelete {
		return reply{}, notAllowed("There is an active shared access signature outstanding for snapshot %s. Call EndGetAccess before deleting it.", s.doc.Name)
	}
	return c.startDelete(r, s, func(s *disk) { c.discard(&c.snapshots, s) })
}
