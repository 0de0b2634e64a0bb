package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// disk is a managed disk or a snapshot.
type disk struct {
	doc      diskJSON
	past     timeline[diskJSON]
	ready    bool // its creation has succeeded
	deleting bool
	gone     bool
	created  time.Time
	image    string // names the file with its bytes

	source       *disk     // until its creation has succeeded
	filled       time.Time // when that was
	cut          time.Time // when its bytes were copied
	copy         *backgroundCopy
	incrementals []*disk
	grants       []grant // of a snapshot

	holders     []*vm // whose models list it
	faultDomain *int  // of the VM that had it last
	// Changes of holders are numbered, so that a lagging one never replaces a newer one.
	viewsMade, viewShown int

	running   int // operations
	busyUntil time.Time
	limits    changeLog
}

// retiredDisk is what is remembered of a deleted disk.
type retiredDisk struct {
	uniqueID string
	at       time.Time
}

func (d *disk) sku() diskSKU { return findSKU(d.doc.SKU.Name) }

func (d *disk) shared() bool { return d.doc.Properties.MaxShares > 1 }

// commit makes the current state the one that replies show.
func (d *disk) commit() { d.past.record(d.doc) }

// DiskSpec describes a disk to add. Only the name is required.
type DiskSpec struct {
	Name                          string
	Subscription, Group, Location string
	Zone                          string
	EdgeZone                      string
	SKU                           string // StandardSSD_LRS by default
	SizeGiB                       int    // 10 by default
	MaxShares                     int
	Tags                          map[string]string
}

// Disk is the ground truth about a disk at one moment.
type Disk struct {
	DiskSpec
	ID                string
	UniqueID          string
	ProvisioningState string
	IOPS, MBps        int
	Source            string // what it was copied from
	// Holders are the IDs of the nodes whose guests really have the disk.
	Holders []string
	// Claims are the IDs of the nodes that keep others from having it: the
	// holders, unfinished and failed attaches, and deleted VMs yet to let go.
	Claims []string
	// ManagedBy is what a read of the disk says, which may lag.
	ManagedBy string

	doc diskJSON
}

// JSON is the resource as a read returns it, for the fields that Disk leaves out.
func (d Disk) JSON() []byte {
	body, _ := json.Marshal(d.doc) // holds nothing that cannot be encoded
	return body
}

// AddDisk adds an empty disk, under Azure's rules.
func (c *Cloud) AddDisk(spec DiskSpec) (Disk, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.ensureGroup(spec.Subscription, spec.Group)
	if id := g.computeID("disks", spec.Name); c.disks.get(id) != nil {
		return Disk{}, fmt.Errorf("the disk %s exists already", id)
	}
	d, err := c.createDisk(g, spec.Name, &diskJSON{
		resourceJSON: resourceJSON{
			Location: regionOf(spec.Location), ExtendedLocation: edgeZone(spec.EdgeZone), Zones: zoneList(spec.Zone),
			SKU: skuJSON{Name: cmp.Or(spec.SKU, "StandardSSD_LRS")}, Tags: cloneTags(spec.Tags),
		},
		Properties: diskProperties{CreationData: creationData{CreateOption: "Empty"}, DiskSizeGB: cmp.Or(spec.SizeGiB, 10), MaxShares: spec.MaxShares},
	})
	if err != nil {
		return Disk{}, err
	}
	d.ready, d.doc.Properties.ProvisioningState, d.past = true, succeeded, nil
	d.commit()
	return c.diskTruth(d), nil
}

// Disk returns the ground truth about a disk.
func (c *Cloud) Disk(id string) (truth Disk, exists bool) {
	err := c.withDisk(id, func(d *disk) error {
		truth = c.diskTruth(d)
		return nil
	})
	return truth, err == nil
}

// Disks returns every disk, oldest first.
func (c *Cloud) Disks() []Disk {
	c.mu.Lock()
	defer c.mu.Unlock()
	return mapSlice(c.disks.all(), c.diskTruth)
}

// ResizeDisk grows a disk at once, as an outside writer, under Azure's rules.
func (c *Cloud) ResizeDisk(id string, sizeGiB int) error {
	return c.withDisk(id, func(d *disk) error {
		change := &diskJSON{Properties: diskProperties{DiskSizeGB: sizeGiB}}
		if err := c.checkChange(d, change); err != nil {
			return err
		}
		defer d.commit()
		return c.applyChange(d, change)
	})
}

// RemoveDisk deletes a disk at once, whatever holds it. A VM that lists it goes
// on doing so, as with AddGhost.
func (c *Cloud) RemoveDisk(id string) error {
	return c.withDisk(id, func(d *disk) error {
		c.removeDisk(d)
		return nil
	})
}

func (c *Cloud) withDisk(id string, do func(*disk) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.disks.get(id)
	if d == nil {
		return fmt.Errorf("there is no disk with the resource ID %q", id)
	}
	return do(d)
}

func (c *Cloud) removeDisk(d *disk) {
	if d.gone {
		return
	}
	for _, v := range d.holders {
		c.unplug(v, v.find(d.doc.ID), true)
		v.commit()
	}
	c.discard(&c.disks, d)
	c.retiredDisks[keyOf(d.doc.ID)] = retiredDisk{d.doc.Properties.UniqueID, time.Now()}
	c.emit(Event{Kind: DiskDeleted, Disk: d.doc.ID})
}

// store adds a new disk or snapshot, not yet ready.
func (c *Cloud) store(into *index[*disk], g *group, d *disk) {
	d.image, d.created = c.newGUID(), time.Now()
	p := &d.doc.Properties
	p.UniqueID, p.TimeCreated = cmp.Or(p.UniqueID, d.image), timestamp(d.created)
	if d.copy != nil {
		c.copies = append(c.copies, d.copy)
	}
	d.commit()
	c.countUsage(&d.doc, 1)
	into.add(d.doc.ID, d, g.scopes()...)
}

// discard deletes a disk or snapshot with its bytes.
func (c *Cloud) discard(from *index[*disk], d *disk) {
	if d.gone {
		return
	}
	d.gone, d.holders = true, nil
	from.remove(d.doc.ID)
	c.countUsage(&d.doc, -1)
	c.breakCopies(d)
	c.removeImage(d.image)
}

func (c *Cloud) diskTruth(d *disk) Disk {
	doc, p := c.renderDisk(d, 0), &d.doc.Properties
	parts := strings.Split(doc.ID, "/")
	truth := Disk{
		DiskSpec: DiskSpec{
			Name: doc.Name, Subscription: parts[2], Group: parts[4], Location: doc.Location, Zone: doc.zone(), EdgeZone: doc.ExtendedLocation.Name,
			SKU: doc.SKU.Name, SizeGiB: p.DiskSizeGB, MaxShares: p.MaxShares, Tags: cloneTags(doc.Tags),
		},
		ID: doc.ID, UniqueID: p.UniqueID, ProvisioningState: p.ProvisioningState, IOPS: p.IOPS, MBps: p.MBps,
		Source: p.CreationData.SourceResourceID, ManagedBy: doc.ManagedBy, doc: doc,
	}
	for _, v := range d.holders {
		truth.Claims = append(truth.Claims, v.id)
		if v.find(doc.ID).present {
			truth.Holders = append(truth.Holders, v.id)
		}
	}
	return truth
}

// showHolders brings the disk's own view in line with the VMs', after a change on v.
func (c *Cloud) showHolders(d *disk, v *vm) {
	if d.gone {
		return
	}
	var owners []string
	state := "Unattached"
	for _, holder := range d.holders {
		if !holder.find(d.doc.ID).present && holder.provisioning != deleting && !c.opts.Switches.ManagedByLeads {
			continue
		}
		owners = append(owners, holder.ownerID())
		if state != "Attached" { // the states are documented
			state = cmp.Or(map[Power]string{Deallocated: "Reserved", Hibernated: "Frozen"}[holder.power], "Attached")
		}
	}
	d.viewsMade++
	view := d.viewsMade
	lag, _ := take[DiskViewLag](c, subject{v.lastWriteKind(), v.id, []string{d.doc.ID}})
	c.after(lag.By, func() {
		if view > d.viewShown {
			d.viewShown = view
			d.show(owners, state)
		}
	})
}

func (v *vm) lastWriteKind() CallKind {
	if len(v.writes) == 0 {
		return AttachDetach
	}
	return v.writes[0].op.kind
}

func (d *disk) show(owners []string, state string) {
	p := &d.doc.Properties
	d.doc.ManagedBy, d.doc.ManagedByExtended, p.ShareInfo = "", nil, nil
	p.DiskState, p.OwnershipChanged = state, timestamp(time.Now())
	if len(owners) > 0 {
		d.doc.ManagedBy = owners[0]
	}
	if d.shared() {
		d.doc.ManagedByExtended, p.ShareInfo = owners, mapSlice(owners, func(id string) shareInfo { return shareInfo{id} })
	}
	d.commit()
}
