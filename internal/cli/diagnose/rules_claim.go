package diagnose

import (
	"fmt"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

func (c *chain) checkClaim() *Finding {
	switch {
	case c.claimKey != "" && c.Claims.Presence(c.claimKey) == facts.Absent:
		return c.claimMissing()
	case c.claim != nil && c.claim.Phase == "Lost" && c.volume != nil:
		return LinkClaim.has(VolumeMissing, "The claim has lost volume %s, which no longer names it.", c.volume.Name).
			next("Do not delete either. This binds them again:").run(adopt(c.claim.Namespace, "pv/"+c.volume.Name, "pvc/"+c.claim.Name))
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
		return failedCall(LinkClaim, createCall, failure)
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

func (c *chain) claimMissing() *Finding {
	f := LinkClaim.has(ClaimMissing, "The pod names claim %s, which does not exist.", c.claimKey)
	if earlier := c.volumesFor[c.claimKey]; len(earlier) > 0 {
		f.Summary += fmt.Sprintf(" Volume %s has the data of an earlier claim of that name.", earlier[0].Name)
		return f.next("Do not just create the claim: it would get an empty disk. This makes it on that volume's disk:").run("azdisk adopt", "pv/"+earlier[0].Name)
	}
	return f.next("If the name is misspelled, correct it in the pod. A new claim gets an empty disk, so if this one was deleted, first look for its disk, in the recycle bin too, and follow %s:", recovery).
		run("azdisk disks -n", c.pod.Namespace)
}

func (c *chain) checkVolume() *Finding {
	switch {
	case c.claim != nil && c.claim.Volume != "" && c.Volumes.Presence(c.claim.Volume) == facts.Absent:
		return LinkVolume.has(VolumeMissing, "The claim is bound to volume %s, which does not exist.", c.claim.Volume).
			next("Do not delete the claim. If its disk still exists, `azdisk adopt DISK_ID pvc/%s` binds it again. This lists disks that nothing refers to:", c.claim.Name).run("azdisk disks -A")
	case c.volume != nil && c.volume.BadHandle != "":
		return LinkVolume.has(BadVolumeHandle, "The volume's handle names no Azure disk.").quoting(c.volume.BadHandle).
			next("Create the PersistentVolume again, with the disk's resource ID as its volumeHandle.")
	case c.hasTarget() && c.Disks.Presence(c.target.Key()) == facts.Absent && !c.leaving() && !c.released():
		return diskMissing(c.target)
	}
	return nil
}

func diskMissing(disk azure.Volume) *Finding {
	return LinkDisk.has(DiskMissing, "Disk %s does not exist in resource group %s.", disk.Name(), disk.Disk.Group.Name).
		next("If it was moved, create a volume with its new ID. If it was deleted, restore a snapshot to a new claim. Do not delete this claim until then: a StatefulSet would start on an empty one.")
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
	case c.claim != nil && c.claim.OnePod && c.holder() != nil:
		return LinkClaim.has(InUseElsewhere, "The claim is ReadWriteOncePod, and pod %s has it.", c.holder().Name).quoting(message).
			next("Decide which pod is to have the data, and stop the other. Never force-delete the one that has it.")
	case !strings.Contains(message, "node affinity conflict") && !strings.Contains(message, "PersistentVolume's node affinity"):
		return LinkPod.has(Unschedulable, "No node can take the pod.").quoting(message).next("Act on the scheduler's message.")
	case c.disk != nil && c.disk.Zone != "" && c.Nodes.Complete && first(c.Nodes.All(), c.inDisksZone) == nil:
		return LinkPod.has(WrongZone, "The disk is in %s, where the cluster has no node.", zoneName(c.disk.Zone)).quoting(message).
			next("Add a node there. Failing that, take a new snapshot and restore it in another zone; an older one lacks the later writes.")
	default:
		return LinkPod.has(Unschedulable, "Some nodes cannot reach the pod's disks, and the scheduler turned down those that can for other reasons.").quoting(message).
			next("Act on those other reasons, or add a node beside the disk. The disk itself needs nothing.")
	}
}

// holder is another pod that has been given a node, and so the claim.
func (c *chain) holder() *facts.Pod {
	return first(c.users(), func(pod *facts.Pod) bool { return pod != c.pod && pod.Node != "" })
}

func (c *chain) inDisksZone(node *facts.Node) bool {
	return strings.HasSuffix(node.Zone, "-"+c.disk.Zone)
}

func zoneName(zone string) string {
	if zone == "" {
		return "no zone"
	}
	return "zone " + zone
}
