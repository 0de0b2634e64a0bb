package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// LinkName names a link of the chain.
type LinkName string

// The links, in order.
const (
	LinkPod        LinkName = "pod"
	LinkClaim      LinkName = "claim"
	LinkVolume     LinkName = "volume"
	LinkNode       LinkName = "node"
	LinkAttachment LinkName = "attachment"
	LinkDisk       LinkName = "disk"
	LinkVM         LinkName = "VM"
	LinkLUN        LinkName = "LUN"
	LinkMount      LinkName = "mount"
	LinkSnapshot   LinkName = "snapshots"
)

// State is how a link stands.
type State string

// The states.
const (
	StateOK State = "ok"
	// StatePending is a link that is not made yet, or is being undone.
	StatePending State = "pending"
	StateUnknown State = "unknown"
	// StateWaiting and StateBroken mark the link of the finding. The former clears by itself.
	StateWaiting State = "waiting"
	StateBroken  State = "broken"
)

// Link is one step from a pod to its data.
type Link struct {
	Name   LinkName `json:"name"`
	State  State    `json:"state"`
	Detail string   `json:"detail"`
	// ID is the object's full name.
	ID string `json:"id,omitempty"`
}

func (l LinkName) is(state State, parts ...string) Link {
	return Link{Name: l, State: state, Detail: strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")}
}

func (l Link) named(id string) Link {
	l.ID = id
	return l
}

// lacking describes a link that is not there.
func (l LinkName) lacking(name string, presence facts.Presence) Link {
	if presence == facts.Absent {
		return l.is(StatePending, name, "does not exist")
	}
	return l.is(StateUnknown, name, "could not be read")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func okIf(condition bool) State {
	if condition {
		return StateOK
	}
	return StatePending
}

func mark(links []Link, finding *Finding) []Link {
	for i := range links {
		if finding != nil && links[i].Name == finding.link {
			if links[i].State = StateBroken; finding.Outlook == Clears {
				links[i].State = StateWaiting
			}
		}
	}
	return links
}

func (c *chain) links() (links []Link) {
	if c.pod != nil {
		links = append(links, LinkPod.is(okIf(c.nodeName != ""), c.pod.Name, c.pod.Phase, when(!c.pod.Deleted.IsZero(), "terminating"), when(c.nodeName == "", "not scheduled")))
	}
	if c.claim != nil {
		links = append(links, LinkClaim.is(okIf(c.claim.Phase == "Bound"), c.claim.Name, c.claimSize(), c.claim.Phase, when(!c.claim.Deleted.IsZero(), "terminating")))
	} else if c.claimKey != "" {
		links = append(links, LinkClaim.lacking(c.claimKey, c.Claims.Presence(c.claimKey)))
	}
	if c.volume != nil {
		links = append(links, LinkVolume.is(StateOK, c.volume.Name, when(c.claim == nil, c.volume.Phase), when(!c.volume.Deleted.IsZero(), "terminating")))
	} else if c.claim != nil && c.claim.Volume != "" {
		links = append(links, LinkVolume.lacking(c.claim.Volume, c.Volumes.Presence(c.claim.Volume)))
	}
	if c.hasTarget() && c.nodeName == "" {
		links = append(links, c.diskLink())
	} else if c.hasTarget() {
		links = append(links, c.nodeLink(), c.attachmentLink(), c.diskLink(), c.vmLink(), c.lunLink(), c.mountLink())
	}
	if len(c.snapshots()) > 0 {
		links = append(links, c.snapshotLink())
	}
	return links
}

// claimSize never passes off a request as a size.
func (c *chain) claimSize() string {
	switch {
	case c.claim.CapacityBytes == 0:
		return "asks for " + c.claim.Size
	case c.claim.Growth != nil:
		return c.claim.Capacity + ", asks for " + c.claim.Size
	}
	return c.claim.Capacity
}

func (c *chain) nodeLink() Link {
	switch {
	case c.node == nil:
		return LinkNode.lacking(c.nodeName, c.Nodes.Presence(c.nodeName))
	case c.Guessed:
		return LinkNode.is(StateUnknown, c.nodeName, "going by the VM's computer name")
	}
	return LinkNode.is(okIf(c.node.Ready), c.nodeName, when(c.node.Ready, "Ready"), when(!c.node.Ready, "not ready"), when(c.node.OutOfService, "out of service"))
}

func (c *chain) attachmentLink() Link {
	a := c.attachment
	switch {
	case a == nil && !c.Attachments.Complete:
		return LinkAttachment.lacking("", facts.Unknown)
	case a == nil:
		return LinkAttachment.is(StatePending, "none for this node")
	case c.leaving():
		return LinkAttachment.is(StatePending, "being deleted", when(a.Error != "", "last attempt failed")).named(a.Name)
	case !a.Attached:
		return LinkAttachment.is(StatePending, "asked for", when(a.Error != "", "last attempt failed")).named(a.Name)
	}
	return LinkAttachment.is(StateOK, "attached"+when(a.LUN != facts.NoLUN, fmt.Sprintf(" at LUN %d", a.LUN))).named(a.Name)
}

func (c *chain) diskLink() Link {
	switch d := c.disk; {
	case c.target.IsVHD():
		return LinkDisk.is(StateUnknown, c.target.Name(), "a VHD, which is not read").named(c.target.String())
	case d == nil:
		return LinkDisk.lacking(c.target.Name(), c.Disks.Presence(c.target.Key())).named(c.target.String())
	default:
		var holders []string
		for _, holder := range d.Holders {
			holders = append(holders, holder.ShortName())
		}
		place := cmp.Or(when(len(holders) > 0, "on "+strings.Join(holders, " and ")), "unattached")
		name := when(c.volume == nil || !strings.EqualFold(d.ID.Name, c.volume.Name), d.ID.Name)
		return LinkDisk.is(StateOK, name, fmt.Sprintf("%d GiB %s", d.SizeGiB, d.SKU), when(d.Zone != "", "zone "+d.Zone), place).named(d.ID.String())
	}
}

func (c *chain) vmLink() Link {
	vm := c.vm
	switch {
	case c.node == nil || c.node.VM.IsZero():
		return LinkVM.is(StateUnknown, "not known")
	case vm == nil:
		return LinkVM.lacking(c.node.VM.ShortName(), c.vmPresence()).named(c.node.VM.String())
	}
	slots := fmt.Sprintf("%d disks", len(vm.DataDisks))
	if limit := c.SlotsOf(vm); limit > 0 {
		slots = fmt.Sprintf("%d of %d slots used", len(vm.DataDisks), limit)
	}
	healthy := vm.State.Is(azure.Succeeded)
	if healthy && powerOf(vm) == "" {
		return LinkVM.is(StateUnknown, vm.ID.ShortName(), "its power state is not known", slots).named(vm.ID.String())
	}
	return LinkVM.is(okIf(healthy), vm.ID.ShortName(), when(vm.Zone != "", "zone "+vm.Zone), powerOf(vm), when(!healthy, string(vm.State)), slots).named(vm.ID.String())
}

func (c *chain) lunLink() Link {
	switch {
	case c.vmPresence() == facts.Unknown:
		return LinkLUN.lacking("", facts.Unknown)
	case c.entry == nil:
		return LinkLUN.is(StatePending, "none: the VM does not list the disk")
	}
	status := c.vm.Runtime.Disk(c.entry.Name)
	return LinkLUN.is(okIf(!c.entry.Leaving && status != azure.DiskPending && status != azure.DiskFailed && status != azure.DiskOmitted), fmt.Sprintf("%d in Azure", c.entry.LUN),
		when(c.entry.Leaving, "detaching"), when(status == azure.DiskFailed, "failed"), when(status == azure.DiskPending && !c.entry.Leaving, "attaching"))
}

// mountLink is well only on the node's own word.
func (c *chain) mountLink() Link {
	switch {
	case c.Guessed || c.node == nil || !c.node.Ready:
		return LinkMount.is(StateUnknown, "the node does not report")
	case c.pod != nil && c.pod.Started && !c.pod.Ended:
		report, doubt := c.volumeReport()
		if doubt != "" {
			return LinkMount.is(StateUnknown, "the pod has started, but "+doubt)
		} else if report.Usage == nil {
			return LinkMount.is(StateOK, "in use")
		}
		return LinkMount.is(StateOK, fmt.Sprintf("in use, %d%% full", report.Usage.Percent())+when(report.Usage.InodePercent() >= fullFrom, ", out of inodes"))
	case c.wanted():
		return LinkMount.is(StatePending, "the pod has not started")
	case slices.Contains(c.node.InUse, c.target.Key()):
		return LinkMount.is(StatePending, "the node reports it in use")
	}
	return LinkMount.is(StatePending, "none")
}
