package diagnose

import (
	"cmp"
	"fmt"
	"time"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// These rules cover what can be wrong while the volume itself works.

const (
	recovery = "docs/guides/deleted.md"
	gib      = 1 << 30
	// usualChange is far longer than a growth or a change of class takes, the kubelet's part included.
	usualChange = 5 * time.Minute
)

const rescues = "This keeps the disk at once, and gives it to the next claim of that name; add --stop to restart the pod now:"

func adopt(namespace string, args ...string) string {
	return (&Finding{}).run("azdisk adopt -n", append([]string{namespace}, args...)...).Command
}

// retain is the command after which nothing that happens in Kubernetes deletes these volumes' disk.
func retain(volumes ...*facts.Volume) string {
	var args []string
	for _, volume := range volumes {
		args = append(args, volume.Name)
	}
	return (&Finding{}).run("kubectl patch pv", append(args, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)...).Command
}

func (c *chain) released() bool {
	return c.volume != nil && (c.volume.Phase == "Released" || c.volume.Phase == "Failed")
}

func (c *chain) checkDeletion() *Finding {
	switch {
	case c.volume == nil:
		return nil
	case c.claim != nil && !c.claim.Deleted.IsZero():
		return c.claimDeleted()
	case c.released() && c.volume.Retained:
		return cmp.Or(c.checkTwin(), c.retained())
	case c.released():
		failure := latest(c.EventsOn("PersistentVolume", "", c.volume.Name, ""), withReason("VolumeFailedDelete"))
		f := failedCall(LinkVolume, deleteCall, cmp.Or(failure.Message, c.volume.Message))
		if f == nil {
			f = LinkVolume.has(Deleting, "Its claim is gone, and its disk is being deleted.").clears("that takes seconds").next("If that is a mistake, keep the disk at once:").run(retain(c.volume))
			if c.Now.Sub(c.volume.Since) > usualWait {
				f.mayClear("it takes longer than usual, and the disk is still paid for").next("The provisioner container's log says what holds it. To keep the disk after all:")
			}
		}
		f.Waiting = c.title() + ", for its disk to be deleted"
		return f.since(c.volume.Since)
	case !c.volume.Deleted.IsZero():
		f := LinkVolume.has(VolumeDeleting, "The volume was deleted while it is bound. It works for now, but will not be attached to any node again.").since(c.volume.Deleted)
		return f.next("Do not delete the claim, remove a finalizer or restart the pod yet. %s", rescues).run(adopt(c.volume.ClaimNamespace, "pvc/"+c.volume.ClaimName))
	}
	return nil
}

func (c *chain) claimDeleted() *Finding {
	f := LinkClaim.has(ClaimInUse, "The claim was deleted, and goes as soon as nothing holds it.").since(c.claim.Deleted)
	if f.Waiting = "the claim's deletion, for its finalizers"; c.pod != nil {
		f.Summary, f.Waiting = fmt.Sprintf("The claim was deleted, but pod %s still uses it.", c.pod.Name), "the claim's deletion, for the pod to go"
	}
	harm := cmp.Or(when(c.volume.Retained, "a StatefulSet would give it a new, empty claim"), "its disk would be deleted")
	return f.next("If that is a mistake, do not stop the pod yet: %s. %s", harm, rescues).run(adopt(c.claim.Namespace, "pvc/"+c.claim.Name))
}

func (c *chain) retained() *Finding {
	if c.Disks.Presence(c.target.Key()) == facts.Absent {
		return LinkVolume.has(Released, "Its claim is gone, and so is its disk.").since(c.volume.Since).next("Nothing is left to lose:").run("kubectl delete pv", c.volume.Name)
	}
	return LinkVolume.has(Released, "Its claim, %s, is gone. Its disk is kept, and paid for.", facts.Key(c.volume.ClaimNamespace, c.volume.ClaimName)).since(c.volume.Since).
		next("It may be the only copy of that data. %s says how to give it up safely. This gives it to that claim again:", recovery).run("azdisk adopt", "pv/"+c.volume.Name)
}

func (c *chain) checkTwin() *Finding {
	twin := first(c.volumesOf[c.target.Key()], func(v *facts.Volume) bool {
		return v != c.volume && (v.Deleted.IsZero() || v.Phase == "Bound") // One that is going waits only for a detach.
	})
	if c.volume == nil || !c.hasTarget() || twin == nil {
		return nil
	}
	return LinkVolume.has(DiskNamedTwice, "Volume %s (%s) names the same disk. Only one of them can be mounted at a time, and neither can delete it.", twin.Name, twin.Title()).
		next("Have both keep the disk. Then delete the volume that you do not use, and its claim:").run(retain(c.volume, twin))
}

// checkNamesake finds a workload that has started afresh beside its old data.
func (c *chain) checkNamesake() *Finding {
	if c.claim == nil || c.disk == nil || c.disk.CreateOption != "Empty" || c.Now.Sub(c.claim.Created) > facts.YoungClaim {
		return nil
	}
	var earlier, command string
	for _, disk := range c.disksMadeFor[c.claimKey] {
		inUse := first(c.volumesOf[disk.ID.Key()], func(v *facts.Volume) bool { return v.Phase == "Bound" }) != nil
		if disk != c.disk && !inUse && !c.isNeighbours(disk.Tags) && !c.isKept(disk) && len(disk.Holders) == 0 && disk.Created.Before(c.disk.Created) && c.Volumes.Complete {
			earlier, command = "disk "+disk.ID.Name, adopt(c.claim.Namespace, disk.ID.String(), "pvc/"+c.claim.Name)
		}
	}
	for _, volume := range c.volumesFor[c.claimKey] {
		// One that was released after this claim was made is a stand-in that has been put aside.
		if volume != c.volume && volume.Replacement == nil && volume.Phase != "Bound" && volume.Retained && !volume.Since.After(c.disk.Created) && c.Disks.Presence(volume.Disk.Key()) != facts.Absent {
			earlier, command = "volume "+volume.Name, adopt(c.claim.Namespace, "pv/"+volume.Name)
		}
	}
	if earlier == "" {
		return nil
	}
	return LinkClaim.has(EarlierDiskExists, "The claim got a new, empty disk. An earlier claim of its name has left %s, which may hold its real data.", earlier).since(c.claim.Created).
		next("Delete neither disk until you have seen what it holds. If the data belongs here, this swaps it in and keeps the other; add --stop to restart the pods:").run(command)
}

// checkIdleDisk finds what would stop the next pod.
func (c *chain) checkIdleDisk() *Finding {
	if c.disk == nil || c.nodeName != "" {
		return nil
	}
	for _, holder := range c.disk.Holders {
		if c.NodeOf(holder) == nil && c.Nodes.Complete && len(c.disk.Holders) >= int(c.disk.MaxShares) {
			return foreignVM(holder)
		}
	}
	switch {
	case c.disk.DiskState == "ActiveSAS":
		return LinkDisk.has(DiskUnusable, "The disk is being exported, and cannot be attached meanwhile.").mayClear("when the export expires").
			next("Ask whoever exports it. This ends the export, and any copy that still reads from it:").run("az disk revoke-access --ids", c.disk.ID.String())
	case c.disk.State.Is(azure.Failed):
		return LinkDisk.has(DiskUnusable, "The last change of the disk failed in Azure.").next("Take a snapshot, and read the disk's activity log in Azure.")
	}
	return nil
}

func (c *chain) checkGrowth() *Finding {
	if c.claim == nil || c.claim.Growth == nil {
		return nil
	}
	r, summary := c.claim.Growth, fmt.Sprintf("The claim asks for %s, and has %s.", c.claim.Size, c.claim.Capacity)
	var f *Finding
	if f = failedCall(LinkClaim, growCall, cmp.Or(r.Error, c.eventSince("VolumeResizeFailed", r))); f != nil {
		f.Summary = summary + " " + f.Summary
		f.Next = when(c.volume != nil && c.volume.CapacityBytes < c.claim.SizeBytes, "You can lower the request to any size above "+c.claim.Capacity+". Otherwise: ") + f.Next
	} else if f = LinkClaim.has(Growing, "%s", summary); r.State == "NodeResizePending" && !c.wanted() {
		f.clears("the disk has grown, and the filesystem follows when a pod next uses it").next("Nothing needs doing.")
	} else {
		c.underWay(f, r)
	}
	f.Waiting = c.title() + ", for the volume to grow to " + r.Target
	return f.since(r.Since)
}

func (c *chain) checkChange() *Finding {
	if c.claim == nil || c.claim.Change == nil {
		return nil
	}
	r := c.claim.Change
	summary := fmt.Sprintf("The claim asks for VolumeAttributesClass %s, which its disk does not have.", r.Target)
	f := failedCall(LinkClaim, changeCall, cmp.Or(r.Error, c.eventSince("VolumeModifyFailed", r)))
	switch {
	case r.State == "Pending":
		f = LinkClaim.has(ClassMissing, "VolumeAttributesClass %s does not exist.", r.Target).next("Create it, or name another in the claim.")
	case f != nil:
		f.Summary, f.Next = summary+" "+f.Summary, "You can set the claim's volumeAttributesClassName back. Otherwise: "+f.Next
	default:
		f = c.underWay(LinkClaim.has(Changing, "%s", summary), r)
	}
	f.Waiting = c.title() + ", for its disk to change"
	return f.since(r.Since)
}

// eventSince stands in for the claim's conditions, in which an older Kubernetes keeps no error.
func (c *chain) eventSince(why string, r *facts.Request) string {
	e := latest(c.claimEvents(), withReason(why))
	return when(!e.Last.Before(r.Since), e.Message)
}

func (c *chain) underWay(f *Finding, r *facts.Request) *Finding {
	if !r.Since.IsZero() && c.Now.Sub(r.Since) <= usualChange {
		return f.clears("that takes up to a few minutes").next("Wait.")
	}
	return f.mayClear("no error is recorded, but " + cmp.Or(when(r.Since.IsZero(), "the resizer has not taken it up"), "it takes longer than usual")).
		next("Run this again in a minute. If nothing has changed, read the resizer container's log, and the pod's events.")
}

func (c *chain) checkSize() *Finding {
	if c.disk == nil || c.volume == nil || c.volume.CapacityBytes == 0 {
		return nil
	}
	actual := diskmanager.SizeOf(*c.disk)
	if off := actual - c.volume.CapacityBytes; -gib < off && off < gib {
		return nil
	}
	f := LinkDisk.has(SizeMismatch, "The disk has %s, and its volume says %s.", quantity(actual), quantity(c.volume.CapacityBytes))
	if actual < c.volume.CapacityBytes || c.claim == nil || c.claim.Class == "" {
		return f.next("If the volume was written by hand, correct its capacity. Check too that it names the right disk.")
	}
	f.Summary += " It was grown outside Kubernetes, so the filesystem may not use the space that you pay for."
	return f.next("Ask for the size that it has:").run(c.askForSize(actual))
}
