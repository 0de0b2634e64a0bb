package sim

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim/guest"
)

// vm is a plain VM or a Uniform instance.
type vm struct {
	spec    NodeSpec // with every default filled in
	id      string
	vmID    string
	group   *group
	set     *scaleSet // nil unless Uniform or Flexible
	size    vmSize
	created time.Time
	nic     string
	machine *guest.Machine // nil without a data plane

	vmState
	past   timeline[vmState]
	writes []*vmWrite // running; more than one only when they queue
	serial int        // of the latest write
}

// vmState is what a reply can show of a VM, and a stale reply can get wrong.
type vmState struct {
	etag         int
	provisioning string
	failure      *refusal
	power        Power
	tags         map[string]string // replaced, never changed in place
	brokenAddOn  string            // the extension that failed
	entries      []entry
	changed      time.Time
}

// entry is a data disk in a VM's model. The model states intent, and present
// says whether the guest really has the device (reported).
type entry struct {
	id               string // disk ID or VHD URL
	disk             *disk  // nil for a VHD
	name             string
	lun              int
	caching          string
	deleteOption     string
	writeAccelerator bool
	encryptionSet    string

	present  bool
	leaving  bool // toBeDetached
	forced   bool
	unlisted bool     // an update left it out, so replies no longer show it
	write    int      // the serial of the write that last changed it
	stuck    bool     // its detach failed
	failure  *refusal // shown in the instance view
}

func (e *entry) ghost() bool { return e.disk != nil && e.disk.gone }

func (e *entry) settled() bool { return e.present && !e.leaving }

// find returns the entry for a disk. The pointer is good until entries change.
func (v *vm) find(diskID string) *entry {
	return v.first(func(e *entry) bool { return strings.EqualFold(e.id, diskID) })
}

func (v *vm) atLUN(lun int) *entry { return v.first(func(e *entry) bool { return e.lun == lun }) }

func (v *vm) first(match func(*entry) bool) *entry {
	for i := range v.entries {
		if match(&v.entries[i]) {
			return &v.entries[i]
		}
	}
	return nil
}

// listed returns the entries that replies show.
func (s *vmState) listed() []entry {
	return slices.DeleteFunc(slices.Clone(s.entries), func(e entry) bool { return e.unlisted })
}

// commit moves the ETag on and makes the current state the one that replies show.
func (v *vm) commit() {
	v.etag++
	v.changed = time.Now()
	state := v.vmState
	state.entries = slices.Clone(v.entries)
	v.past.record(state)
}

func (s *vmState) quotedETag() string { return strconv.Quote(strconv.Itoa(s.etag)) }

// ownerID is the VM as a disk's managedBy spells it: a Uniform instance by its
// name, not its number (reported).
func (v *vm) ownerID() string {
	if v.spec.Kind == Uniform {
		return v.set.id + "/virtualMachines/" + v.spec.Name
	}
	return v.id
}

// running reports whether the VM still holds its hardware, which most disk changes need released.
func (v *vm) running() bool { return v.power != Deallocated }

// enter adds a disk to the model and claims it.
func (c *Cloud) enter(v *vm, e entry) {
	v.entries = append(v.entries, e)
	if e.disk != nil {
		e.disk.holders, e.disk.faultDomain = append(e.disk.holders, v), new(v.spec.FaultDomain)
		if c.opts.Switches.ManagedByLeads {
			c.showHolders(e.disk, v)
		}
	}
}

// plug gives the guest the entry's device.
func (c *Cloud) plug(v *vm, e *entry, outside bool) error {
	if err := c.attachDevice(v, e); err != nil {
		return err
	}
	e.present, e.failure = true, nil
	c.emitOn(v, Event{Kind: DiskAttached, Disk: e.id, LUN: e.lun, Outside: outside})
	if e.disk != nil {
		c.showHolders(e.disk, v)
	}
	return nil
}

// unplug takes the entry's device from the guest, if it has it.
func (c *Cloud) unplug(v *vm, e *entry, outside bool) {
	if e.present {
		e.present = false
		c.detachDevice(v, e)
		c.emitOn(v, Event{Kind: DiskDetached, Disk: e.id, LUN: e.lun, Forced: e.forced, Outside: outside})
	}
}

// drop takes a disk out of the guest and the model, and frees it.
func (c *Cloud) drop(v *vm, diskID string, outside bool) {
	e := v.find(diskID)
	c.unplug(v, e, outside)
	d := e.disk
	v.entries = slices.DeleteFunc(v.entries, func(e entry) bool { return strings.EqualFold(e.id, diskID) })
	if d != nil {
		d.holders = slices.DeleteFunc(d.holders, func(holder *vm) bool { return holder == v })
		c.showHolders(d, v)
	}
}

func (v *vm) truth() Node {
	n := Node{
		NodeSpec: v.spec, ID: v.id, VMID: v.vmID, NIC: v.nic, MaxDataDisks: v.size.maxDisks,
		ProviderID:        "azure://" + strings.Replace(v.id, v.group.id(), groupID(v.group.subscription, keyOf(v.group.name)), 1),
		ProvisioningState: v.provisioning, Power: v.power, Writing: len(v.writes) > 0,
		Guest: map[int]string{},
	}
	n.Tags = cloneTags(v.tags)
	if v.machine != nil {
		n.SysRoot, n.DevRoot = v.machine.SysRoot, v.machine.DevRoot
	}
	for _, e := range v.entries {
		if !e.unlisted {
			n.Model = append(n.Model, DataDisk{e.lun, e.id, e.caching, e.deleteOption, e.writeAccelerator, e.encryptionSet, e.leaving})
		}
		if e.present {
			n.Guest[e.lun] = e.id
		}
	}
	slices.SortFunc(n.Model, func(a, b DataDisk) int { return cmp.Compare(a.LUN, b.LUN) })
	return n
}
