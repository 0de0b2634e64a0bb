package diagnose

import (
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

func (c *chain) checkClaim() *Finding {
	switch {
	case c.claimKey != "" && c.Claims.Presence(c.claimKey) == facts.Absent:
		return LinkClaim.has(ClaimMissing, "The pod names claim %s, which does not exist.", c.claimKey).next("Create the claim, or correct its name in the pod.")
	case c.claim == nil || c.claim.Volume != "":
		return nil
	}
	class, presence := c.Classes.Get(c.claim.Class)
	failure := latest(c.claimEvents(), withReason("ProvisioningFailed")).Message
	switch {
	case c.claim.Class == "":
		return LinkClaim.has(ClassMissing, "The claim names no StorageClass, and no volume matches it.").next("Create a matching volume, or the claim again with a class.")
	case presence == facts.Absent:
		return LinkClaim.has(ClassMissing, "StorageClass %s does not exist.", c.claim.Class).
			next("Create that class, or the claim again with one of these:").run("kubectl get storageclass")
	case reason.In(failure) == reason.InvalidRequest || reason.In(failure) == reason.SizeOutOfRange:
		return LinkClaim.has(BadParameters, "The claim, or its class %s, asks for a disk that cannot be made.", c.claim.Class).quoting(wording(failure)).
			next("Correct it. A class's parameters cannot be edited, so delete the class and create it again.")
	case failure != "":
		return failedCall(LinkClaim, "create the disk", failure)
	}
	noticed := latest(c.claimEvents(), withReason("Provisioning")).Reason != ""
	if class != nil && class.WaitsForPod && !noticed && (c.pod == nil || c.pod.Unschedulable != "") {
		return nil
	}
	if f := c.controllerDown(LinkClaim, noticed || c.Lacks(facts.Kubernetes)); f != nil {
		return f
	}
	return c.inProgress(LinkClaim.has(Provisioning, "The disk is being created."), "that takes seconds")
}

func (c *chain) checkVolume() *Finding {
	switch {
	case c.claim != nil && c.claim.Volume != "" && c.Volumes.Presence(c.claim.Volume) == facts.Absent:
		return LinkVolume.has(VolumeMissing, "The claim is bound to volume %s, which does not exist.", c.claim.Volume).
			next("If its disk still exists, create a PersistentVolume of that name for it. This lists disks that nothing refers to:").run("azdisk audit")
	case c.volume != nil && c.volume.BadHandle != "":
		return LinkVolume.has(BadVolumeHandle, "The volume's handle names no Azure disk.").quoting(c.volume.BadHandle).
			next("Create the PersistentVolume again, with the disk's resource ID as its volumeHandle.")
	case c.hasTarget() && c.Disks.Presence(c.target.Key()) == facts.Absent && !c.leaving():
		return diskMissing(c.target)
	}
	return nil
}

func diskMissing(disk azure.Volume) *Finding {
	return LinkDisk.has(DiskMissing, "Disk %s does not exist in resource group %s.", disk.Name(), disk.Disk.Group.Name).
		next("If it was moved, create a volume with its new ID. If it was deleted, restore a snapshot to a new claim.")
}

func (c *chain) checkScheduling() *Finding {
	if c.pod == nil || c.nodeName != "" {
		return nil
	}
	// The scheduler gives its cause only in words.
	switch message := c.pod.Unschedulable; {
	case message == "":
		return LinkPod.has(Unschedulable, "The scheduler has not placed the pod yet.").mayClear("if the scheduler is running").next("Wait.")
	case strings.Contains(message, "exceed max volume count"):
		return LinkPod.has(NodeFull, "The nodes that could take the pod have no free disk slot.").quoting(message).
			next("Add a node, or use a size with more slots. This shows the free ones:").run("azdisk nodes")
	case strings.Contains(message, "volume node affinity conflict"), strings.Contains(message, "PersistentVolume's node affinity"):
		zone := "the disk's zone"
		if c.disk != nil {
			zone = zoneName(c.disk.Zone)
		}
		return LinkPod.has(WrongZone, "No node that could take the pod is in %s, where the disk is.", zone).quoting(message).
			next("Add or free a node there, or restore a snapshot of the disk in another zone.")
	default:
		return LinkPod.has(Unschedulable, "No node can take the pod, for reasons other than its disk.").quoting(message).next("Act on the scheduler's message.")
	}
}

func zoneName(zone string) string {
	if zone == "" {
		return "no zone"
	}
	return "zone " + zone
}

// checkUpkeep covers what can be stuck while the volume itself works.
func (c *chain) checkUpkeep() *Finding {
	switch {
	case c.claim != nil && !c.claim.Deleted.IsZero() && c.pod != nil:
		f := LinkClaim.has(ClaimInUse, "The claim was deleted, but pod %s still uses it.", c.pod.Name).since(c.claim.Deleted).
			next("When the pod goes, the claim goes too, and its disk unless the volume's reclaim policy is Retain. Check that first.")
		f.Waiting = "the claim's deletion, for the pod to go"
		return f
	case c.claim != nil && c.claim.Growing:
		failure := latest(c.claimEvents(), withReason("VolumeResizeFailed"))
		if f := failedCall(LinkClaim, "grow the disk", failure.Message); f != nil {
			f.Waiting = c.title() + ", for the disk to grow to " + c.claim.Size
			return f.since(failure.First)
		}
	case c.volume != nil && (c.volume.Phase == "Released" || c.volume.Phase == "Failed"):
		failure := latest(c.EventsOn("PersistentVolume", "", c.volume.Name, ""), withReason("VolumeFailedDelete"))
		if f := failedCall(LinkVolume, "delete the disk", failure.Message); f != nil {
			f.Waiting = c.title() + ", for its disk to be deleted"
			return f.since(failure.First)
		}
	}
	return nil
}
