package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/vmset"
)

// checkNode leaves a detach to its own rule: that needs no working node.
func (c *chain) checkNode() *Finding {
	if c.nodeName == "" || !c.hasTarget() || c.leaving() || (c.attachment == nil && (c.pod == nil || c.pod.Ended)) {
		return nil
	}
	return c.checkMachine()
}

func (c *chain) checkMachine() *Finding {
	node := c.node
	switch {
	case c.Nodes.Presence(c.nodeName) == facts.Absent:
		return LinkNode.has(VMGone, "Node %s has left the cluster.", c.nodeName).clears("Kubernetes deletes its pods, and detaches their disks within six minutes").next("Wait.")
	case node == nil:
		return nil
	case node.OutOfService:
		return c.failingOver()
	case node.NoVM != "":
		return LinkVM.has(VMGone, "No Azure VM is known for node %s.", node.Name).quoting(node.NoVM).next("Run the pod on a node that is an Azure VM, or correct the node's provider ID.")
	case c.vmPresence() == facts.Absent:
		return vmGone(node)
	case c.vm != nil && c.vm.State.Is(azure.Deleting):
		return LinkVM.has(VMGone, "VM %s is being deleted.", node.VM.ShortName()).mayClear("the cloud provider then removes the Node, and its pods move").next("Wait.")
	case vmset.PowerOf(c.vm).Off():
		return c.nodeDown()
	case node.Ready && vmset.PowerOf(c.vm) != vmset.Unreported && vmset.PowerOf(c.vm) != vmset.Running:
		return LinkVM.has(NodeCutOff, "Node %s still counts as ready, but its VM %s.", node.Name, powerPhrase(c.vm)).mayClear("if the VM runs again").
			next("Wait until the VM runs or is off. Until it is off, do not detach its disks, force-delete its pods or taint it out of service.")
	case !node.Ready && !c.Guessed:
		return LinkNode.has(NodeCutOff, "Node %s is not ready, but its VM %s, so it may still be writing to its disks.", node.Name, powerPhrase(c.vm)).
			since(node.Since).mayClear("if the node comes back").quoting(c.failoverDecision().Message).
			next("Mend the node, or power its VM off. Until it is off, do not detach its disks, force-delete its pods or taint it out of service.")
	}
	return nil
}

func powerPhrase(vm *azure.VM) string {
	switch power := vmset.PowerOf(vm); power {
	case vmset.Unreported:
		return "could not be seen to be off"
	case vmset.Hibernated:
		return "is only hibernated"
	default:
		return "is " + string(power)
	}
}

func vmGone(node *facts.Node) *Finding {
	return LinkVM.has(VMGone, "The VM of node %s, %s, does not exist.", node.Name, node.VM.ShortName()).mayClear("if a cloud provider removes the Node").
		next("Delete the Node, so that its pods and disks move:").run("kubectl delete node", node.Name)
}

func (c *chain) nodeDown() *Finding {
	f := LinkVM.has(NodeDown, "The VM of node %s is %s.", c.nodeName, c.vm.Runtime.Power).
		mayClear("Kubernetes evicts most pods after about five minutes, but not those of a StatefulSet").
		next("Start the VM. Or, if it will stay off, let its pods and disks go at once, and remove the taint before it starts:").
		run("kubectl taint node", c.nodeName, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
	if !c.node.Ready {
		f.since(c.node.Since)
	}
	decision := c.failoverDecision()
	if reasonOf(decision) == reason.FenceLimitReached {
		f.mayClear("the controller fences it once fewer nodes are fenced")
	}
	return f.quoting(decision.Message)
}

// failoverDecision is the latest word of the controller's failover loop on the node's present outage.
func (c *chain) failoverDecision() facts.Event {
	return latest(c.EventsOn("Node", "", c.nodeName, ""), func(e facts.Event) bool {
		return slices.Contains(reason.Failover, reasonOf(e)) && !e.Last.Before(c.node.Since)
	})
}

func (c *chain) failingOver() *Finding {
	f := LinkNode.has(FailingOver, "Node %s is tainted out of service, so its pods are deleted and its disks detached.", c.nodeName).
		quoting(cmp.Or(c.failoverDecision().Message, c.node.Annotations[c.Driver+"/fenced"]))
	if power := vmset.PowerOf(c.vm); power != vmset.Unreported && !power.Off() {
		f.Summary += " But its VM " + powerPhrase(c.vm) + "."
		return f.mayClear("the controller removes a taint of its own once the node is back and its old attachments are gone").
			next("If you set the taint, power the VM off or remove the taint: a disk taken from a running VM loses writes.")
	}
	return f.clears("the disks move as soon as Azure has detached them").next("Wait, and leave the VM off until they have.")
}

// failedVM reports a VM whose last write failed.
func (c *chain) failedVM() *Finding {
	switch vm := c.vm; {
	case vm == nil || !vm.State.Is(azure.Failed):
		return nil
	case vm.Runtime != nil && len(vm.Runtime.FailedExtensions) > 0:
		return LinkVM.has(ExtensionFailed, "Extension %s has failed on VM %s, and fails every update of it.", strings.Join(vm.Runtime.FailedExtensions, " and "), vm.ID.ShortName()).
			next("Repair or remove the extension, or move the pods to another node.")
	default:
		return vmFailed(vm)
	}
}

func vmFailed(vm *azure.VM) *Finding {
	f := LinkVM.has(VMFailed, "VM %s is in the Failed state.", vm.ID.ShortName()).mayClear("the next attach or detach writes to it again")
	if pool := vmset.Of(vm.ID).Pool(vm.ID, vm); pool.Kind == vmset.PoolUniform {
		return f.next("If it stays so, drain the node and replace the instance. Azure's reason is in:").
			run("az vmss get-instance-view --subscription", vm.ID.Group.Subscription, "-g", vm.ID.Group.Name, "-n", pool.Name, "--instance-id", vm.ID.Name)
	}
	return f.next("If it stays so, drain the node, since this can restart it, and have Azure apply the VM again:").run("az vm reapply --ids", vm.ID.String())
}

// deletedDisk reports another disk that the VM lists although it is gone.
func (c *chain) deletedDisk() *Finding {
	if c.vm == nil {
		return nil
	}
	for _, entry := range c.vm.DataDisks {
		if entry.Volume.Key() != c.target.Key() && c.Disks.Presence(entry.Volume.Key()) == facts.Absent {
			return deletedDiskListed(c.node, entry)
		}
	}
	return nil
}

func deletedDiskListed(node *facts.Node, entry azure.DataDisk) *Finding {
	return LinkVM.has(DeletedDiskListed, "The VM of node %s lists disk %s at LUN %d, which was deleted. That can fail every attach to it.", node.Name, entry.Volume.Name(), entry.LUN).
		mayClear("the controller removes the entry when it fails a write").next("Take it off the VM:").run("azdisk repair", "node/"+node.Name)
}
