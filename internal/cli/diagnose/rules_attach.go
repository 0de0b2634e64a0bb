package diagnose

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/vmset"
)

func (c *chain) attachmentError() string {
	if c.attachment == nil {
		return ""
	}
	return c.attachment.Error
}

// heldBack reports what only the controller can see.
func (c *chain) heldBack() *Finding {
	return cmp.Or(c.controllerDown(LinkAttachment, c.attachment == nil || c.attachment.Taken || c.leaving()), obstacleIn(LinkAttachment, c.attachmentError()))
}

// budgetWait reports a wait for Azure's budget that has not failed any call.
func (c *chain) budgetWait() *Finding {
	if e := latest(c.nodeEvents(), withReason(string(reason.AzureThrottled))); e.Reason != "" && c.Now.Sub(e.Last) < usualWait {
		return throttled(LinkAttachment).quoting(e.Message)
	}
	return nil
}

// withError adds the controller's last error to a finding that has no evidence of its own.
func (c *chain) withError(f *Finding) *Finding {
	if f != nil && f.Evidence == "" {
		f.quoting(wording(c.attachmentError()))
	}
	return f
}

func (c *chain) checkDetach() *Finding {
	if !c.leaving() {
		return nil
	}
	if f := c.heldBack(); f != nil {
		return f
	}
	if c.node != nil && c.node.OutOfService && reasonOf(c.failoverDecision()) == reason.FencedDetachRefused {
		return c.failingOver()
	}
	if c.vmPresence() == facts.Absent {
		return c.withError(LinkDisk.has(Detaching, "The VM is gone, and Azure has yet to free its disks.").clears("that takes up to a few minutes").next("Wait."))
	}
	if c.entry != nil && c.entry.Leaving && (c.vm.State.Is(azure.Failed) || c.Now.Sub(c.began()) > usualWait) {
		return c.withError(c.detachStuck())
	}
	return c.withError(cmp.Or(c.deletedDisk(), c.failedVM(), failedCall(LinkAttachment, detachCall, c.attachmentError()), c.budgetWait(),
		c.inProgress(LinkAttachment.has(Detaching, "The disk is being detached from node %s.", c.nodeName), "that takes under a minute")))
}

func (c *chain) detachStuck() *Finding {
	f := LinkLUN.has(DetachStuck, "Azure began to detach the disk from VM %s, and has not finished.", c.vm.ID.ShortName())
	if c.entry.Forced {
		return f.mayClear("the detach has been forced, and is retried").next("If it stays so, drain the node and deallocate or replace its VM.")
	}
	return f.mayClear("the controller retries, and forces it after --force-detach-after if the node has let go of the disk").
		next("Wait. A forced detach can lose unflushed writes, so do not force it sooner by hand.")
}

func (c *chain) checkAttach() *Finding {
	if !c.arriving() {
		return nil
	}
	if f := cmp.Or(c.misfit(), c.heldByNode(), c.heldInAzure()); f != nil {
		return f
	}
	if c.Registrations.Presence(c.nodeName) == facts.Absent {
		return c.pluginDown(c.nodeName)
	}
	if c.attachment == nil {
		f := LinkAttachment.has(Attaching, "Kubernetes has not asked for the disk on node %s yet.", c.nodeName)
		if c.Now.Sub(c.began()) > usualWait {
			return f.mayClear("it takes longer than usual").next("Check kube-controller-manager, which creates attachments.")
		}
		return c.inProgress(f, "that takes seconds")
	}
	return c.withError(cmp.Or(c.heldBack(), c.blockedByDetach(), c.deletedDisk(), c.full(), c.failedVM(),
		failedCall(LinkAttachment, attachCall, c.attachmentError()), c.budgetWait(),
		c.inProgress(LinkAttachment.has(Attaching, "The disk is being attached to node %s.", c.nodeName), "that takes under a minute")))
}

// misfit reports a disk that this VM can never have.
func (c *chain) misfit() *Finding {
	if c.disk == nil || c.vm == nil || c.entry != nil && c.vm.State.Is(azure.Succeeded) {
		return nil
	}
	sku, vmName := c.disk.SKU, c.vm.ID.ShortName()
	switch fit := vmset.FitOf(*c.disk, *c.vm, c.Sizes[strings.ToLower(c.vm.Size)]); fit {
	case vmset.OtherRegion:
		region := azure.NormalLocation(c.vm.Location)
		return LinkVM.has(WrongZone, "The disk is in %s, and VM %s in %s.", c.disk.Location, vmName, region).next("Take a new snapshot, copy it to %s, and restore it there to a new claim. Keep this disk until you have seen the data.", region)
	case vmset.OtherZone, vmset.VMHasNoZone, vmset.DiskHasNoZone:
		if fit != vmset.OtherZone && reason.In(c.attachmentError()) != reason.WrongZone {
			return nil // These two take Azure's word too.
		}
		return LinkVM.has(WrongZone, "The disk is in %s, and VM %s in %s.", zoneName(c.disk.Zone), vmName, zoneName(c.vm.Zone)).
			next("Run the pod on a node in %s. A static volume needs a nodeAffinity that says so.", zoneName(c.disk.Zone))
	case vmset.UltraNotEnabled:
		return LinkVM.has(UnsupportedSKU, "The disk is %s, and VM %s does not have Ultra disks enabled.", sku, vmName).next("Run the pod in a pool that has.")
	case vmset.PremiumNotSupported:
		return LinkVM.has(UnsupportedSKU, "The disk is %s, which VM size %s cannot take.", sku, c.vm.Size).next("Run the pod on a size that has Premium storage.")
	}
	return nil
}

// heldByNode reports an attachment to another node that must go first, and what holds that up.
func (c *chain) heldByNode() *Finding {
	if len(c.others) == 0 || (c.volume != nil && c.volume.Shared) {
		return nil
	}
	other := c.others[0]
	if attached := first(c.others, func(a *facts.Attachment) bool { return a.Attached }); attached != nil {
		other = attached
	}
	base := chain{Diagnosis: c.Diagnosis, claimKey: c.claimKey, claim: c.claim, volume: c.volume, target: c.target}
	there := base.on(other.Node, c.userOn(other.Node))
	f := cmp.Or(there.checkNode(), there.checkDetach())
	if f == nil && !there.wanted() && there.attached() {
		f = there.checkUnmount()
	}
	if f == nil {
		user := "another volume or pod"
		if there.pod != nil {
			user = "pod " + there.pod.Name
		}
		return LinkDisk.has(InUseElsewhere, "The disk can be on one node only, and %s has it on node %s.", user, other.Node).
			next("Decide which pod is to have the data, and stop the other. Never force-delete the one that has it. A Deployment with a disk needs the Recreate strategy.")
	}
	f.link, f.Summary = LinkDisk, fmt.Sprintf("The disk is still on node %s. %s", other.Node, f.Summary)
	return f
}

// heldInAzure reports a holder that Kubernetes has no attachment for.
func (c *chain) heldInAzure() *Finding {
	if c.disk == nil || c.entry != nil || c.node == nil || c.node.VM.IsZero() || c.disk.HeldBy(c.node.VM) {
		return nil
	}
	if shared := c.volume != nil && c.volume.Shared; len(c.disk.Holders) == 0 || (shared && len(c.disk.Holders) < int(c.disk.MaxShares)) {
		return nil
	}
	for _, holder := range c.disk.Holders {
		node := c.NodeOf(holder)
		if node != nil {
			holder = node.VM
		}
		vm, presence := c.VMs.Get(holder.Key())
		if vm != nil {
			if _, listed := vm.DataDisk(c.target); !listed && vm.State.Is(azure.Succeeded) {
				return nil // The disk's view trails.
			}
		}
		switch {
		case presence == facts.Absent:
			return LinkDisk.has(Detaching, "The disk belongs to deleted VM %s, and Azure has yet to free it.", holder.ShortName()).clears("that takes up to a few minutes").next("Wait.")
		case node == nil:
			return foreignVM(holder)
		case first(c.others, func(a *facts.Attachment) bool { return a.Node == node.Name }) == nil:
			f := onlyInAzure(node, "the disk")
			if f.link = LinkDisk; vmset.PowerOf(vm).Off() && tags.MadeByKubernetes(c.disk.Tags) {
				f.mayClear("the controller detaches it at its next try, since that VM is off")
			}
			return f
		}
	}
	return LinkDisk.has(InUseElsewhere, "The disk is on %d nodes, which is its maxShares.", len(c.disk.Holders)).next("Stop one of the other pods. maxShares can be raised only while the disk is detached.")
}

func foreignVM(holder azure.ID) *Finding {
	return LinkDisk.has(ForeignVM, "The disk is attached to VM %s in resource group %s, which is not a node of this cluster.", holder.ShortName(), holder.Group.Name).
		next("Ask that VM's owner to unmount and detach it. The driver never takes a disk from such a VM.")
}

// blockedByDetach reports another disk that is half off the VM.
func (c *chain) blockedByDetach() *Finding {
	if c.vm == nil {
		return nil
	}
	for _, entry := range c.vm.DataDisks {
		if !entry.Leaving || entry.Volume.Key() == c.target.Key() {
			continue
		}
		f := LinkVM.has(BlockedByDisk, "VM %s is blocked by %s, which has not finished detaching.", c.vm.ID.ShortName(), owner(c.Facts, entry.Volume))
		if !c.vm.State.Is(azure.Failed) && c.attachmentError() == "" && c.Now.Sub(c.began()) <= usualWait {
			return f.clears("the attach follows that detach").next("Wait.")
		}
		return f.mayClear("the controller retries that detach, and forces it if Kubernetes asked for it").next("Wait, or run the pod on another node. Do not detach by hand.")
	}
	return nil
}

func (c *chain) full() *Finding {
	if c.vm == nil || c.entry != nil {
		return nil
	}
	limit := c.SlotsOf(c.vm)
	if (limit == 0 || len(c.vm.DataDisks) < limit) && reason.In(c.attachmentError()) != reason.NodeFull {
		return nil
	}
	known, strangers := map[string]bool{}, 0
	for _, a := range c.attachmentsOn[c.nodeName] {
		known[c.DiskOf(a).Key()] = true
	}
	for _, entry := range c.vm.DataDisks {
		if !known[entry.Volume.Key()] {
			strangers++
		}
	}
	f := LinkVM.has(NodeFull, "VM %s (%s) has no free disk slot.", c.vm.ID.ShortName(), c.vm.Size)
	if strangers > 0 && !c.Lacks(facts.Kubernetes) {
		f.Summary += fmt.Sprintf(" Kubernetes has no attachment for %d of its %d disks, so the scheduler thought that there was room.", strangers, len(c.vm.DataDisks))
	}
	return f.next("Cordon the node, and delete the pod if a workload will make it again. This shows what takes the slots:").run("azdisk nodes --luns", c.nodeName)
}

// checkAgreement compares what Kubernetes has on record with the VM's list.
func (c *chain) checkAgreement() *Finding {
	switch {
	case c.vm == nil || !c.hasTarget() || !c.Attachments.Complete:
		return nil
	case c.attachment == nil:
		if c.entry != nil && !c.entry.Leaving && c.vm.State.Settled() {
			return onlyInAzure(c.node, "the disk")
		}
		return nil
	}
	f := Disagreement(c.Facts, c.node, c.vm, c.attachment)
	if f != nil && c.pod != nil && c.pod.Started && !c.pod.Ended {
		f.next("Stop pod %s, whose data is not where it expects. If the attachment stays, then:", c.pod.Name)
	}
	if f == nil && c.attached() && c.entry != nil && c.vm.Runtime.Disk(c.entry.Name) == azure.DiskFailed {
		return c.failedVM()
	}
	return f
}

// Disagreement reports a finished attachment that the VM's list contradicts.
func Disagreement(all *facts.Facts, node *facts.Node, vm *azure.VM, a *facts.Attachment) *Finding {
	disk := all.DiskOf(a)
	if !a.Settled() || disk == (azure.Volume{}) {
		return nil
	}
	var f *Finding
	switch how, lun := vmset.LUNsOf(*vm).Compare(disk, a.LUN); how {
	case vmset.NotOnVM:
		f = LinkLUN.has(OnlyInKubernetes, "Kubernetes has disk %s attached to node %s, but it was detached from the VM behind its back.", disk.Name(), node.Name).
			mayClear("the attacher attaches it again within minutes, unless --enable-list-volumes is off")
	case vmset.AtOtherLUN:
		f = LinkLUN.has(WrongLUN, "Kubernetes has disk %s at LUN %d of node %s, and Azure at LUN %d.", disk.Name(), a.LUN, node.Name, lun)
	default:
		return nil
	}
	for _, other := range vm.DataDisks {
		if other.LUN == a.LUN && other.Volume.Key() != disk.Key() {
			f.Summary += fmt.Sprintf(" LUN %d now holds %s.", a.LUN, owner(all, other.Volume))
		}
	}
	return f.next("Have the attachment made afresh:").run("azdisk repair", "node/"+node.Name)
}

func onlyInAzure(node *facts.Node, disk string) *Finding {
	return LinkAttachment.has(OnlyInAzure, "Azure has %s on node %s, and Kubernetes has no attachment for it there.", disk, node.Name).
		next("Have it detached, if nothing may be using it:").run("azdisk repair", "node/"+node.Name)
}
