package failover

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/vmset"
)

// confirmGoneAfter separates the two reads that must both miss a VM.
const confirmGoneAfter = 2 * time.Second

// A decision is an event to be. The zero value means that there is nothing to say yet.
type decision struct {
	reason  reason.Reason
	message string
	// cause is kept apart since its text varies, with request IDs, while the decision stays the same.
	cause error
}

// judge decides about a node that is not ready, or has been deleted.
func (f *Fencer) judge(ctx context.Context, c *nodeCase) decision {
	goneBefore := c.power == vmset.Gone
	situation, vm, err := "The node is not ready", "its VM", error(nil)
	if c.departed {
		situation = "The Node is deleted"
		c.power, err = f.readPowerOf(ctx, c.node.Name)
	} else if id, badID := azure.ParseProviderID(c.node.ProviderID); badID != nil {
		return decision{reason.NodeNotFenced, situation + ", but has no Azure provider ID to tell which VM it is", badID}
	} else {
		vm = "VM " + id.ShortName()
		c.power, err = f.readPower(ctx, id)
	}
	finding := fmt.Sprintf("%s is %s", vm, c.power)
	switch {
	case err != nil:
		return decision{reason.NodeNotFenced, situation + ", but Azure cannot tell the state of " + vm, err}
	case !c.power.Off():
		return decision{reason: reason.NodeNotFenced, message: situation + ", but " + finding + " and may still use its disks"}
	case c.power == vmset.Gone && !goneBefore:
		c.due = time.Now().Add(confirmGoneAfter)
		return decision{}
	case f.ReportOnly:
		return decision{reason: reason.NodeWouldBeFenced, message: situation + " and " + finding + "; with --failover=on its pods and disks would move now"}
	case c.departed:
		return f.vacate(ctx, c.node.Name, situation+" and "+finding)
	}
	return f.fence(ctx, c.node, finding)
}

// vacate takes no slot: the deletion of the Node is a second witness beside Azure.
func (f *Fencer) vacate(ctx context.Context, node, finding string) decision {
	switch vacated, err := f.Cluster.Vacate(ctx, node); {
	case err != nil:
		return decision{reason.FenceFailed, finding + ", but its pods and attachments could not be deleted", err}
	case !vacated:
		return decision{}
	}
	return decision{reason: reason.NodeVacated, message: finding + ", so its pods and attachments are deleted and its disks move now"}
}

func (f *Fencer) fence(ctx context.Context, node cluster.Node, finding string) decision {
	if !f.takeSlot(node.Name) {
		return decision{reason: reason.FenceLimitReached, message: fmt.Sprintf(
			"%s, but %d nodes are fenced already; start or delete those nodes, or raise --failover-max-nodes", finding, f.MaxNodes)}
	}
	fenced, err := f.Cluster.Fence(ctx, node, finding+" as of "+time.Now().UTC().Format(time.RFC3339))
	switch {
	case err != nil:
		return decision{reason.FenceFailed, finding + ", but the node could not be tainted", err}
	case !fenced:
		return decision{}
	}
	return decision{reason: reason.NodeFenced, message: finding + ", so the node is tainted as out of service and its pods and disks move now"}
}

func (f *Fencer) hasFreeSlot() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.marked)+len(f.unseen) < f.MaxNodes
}

func (f *Fencer) takeSlot(node string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, holds := f.unseen[node]; !holds && len(f.marked)+len(f.unseen) >= f.MaxNodes {
		return false
	}
	f.unseen[node] = time.Now()
	return true
}

// release decides about a fenced node that is ready again.
func (f *Fencer) release(ctx context.Context, node string) decision {
	// The taint has Kubernetes detach every driver's volumes, so all of them must be gone.
	left, err := f.Cluster.Leftovers(ctx, node)
	if left.Attachments > 0 {
		return decision{reason: reason.FenceKept, message: "The node is ready again, and stays tainted until its old attachments are gone"}
	}
	var lifted bool
	if err == nil {
		lifted, err = f.Cluster.Unfence(ctx, node)
	}
	switch {
	case err != nil:
		return decision{reason.FenceFailed, "The node is ready again, but its taint could not be removed", err}
	case !lifted:
		return decision{}
	}
	return decision{reason: reason.NodeUnfenced, message: "The node is ready again and its old attachments are gone, so its taint is removed"}
}

// BeforeDetach refuses a detach from a node that we fenced, unless the disk is
// surely idle. Kubernetes asks for such a detach without waiting for an unmount.
func (f *Fencer) BeforeDetach(ctx context.Context, nodeID string, vm azure.ID) error {
	var fence cluster.Fence
	name, err := f.nodeName(ctx, nodeID, vm)
	if err == nil {
		fence, err = f.Cluster.FenceOf(ctx, name)
	}
	if err != nil {
		return fault.Unavailable.Errorf("could not tell whether the node is fenced: %w", err)
	}
	if fence != cluster.FencedByUs {
		return nil
	}
	err = f.checkIdle(ctx, name, vm)
	if err == nil || ctx.Err() != nil {
		return err
	}
	f.report(name, decision{reason.FencedDetachRefused, "No disk is detached for now", err})
	return reason.FencedDetachRefused.Errorf("the node is fenced, but %w", err)
}

// nodeName finds the Node of a CSI node ID, which may be the VM's name instead.
func (f *Fencer) nodeName(ctx context.Context, nodeID string, vm azure.ID) (string, error) {
	name := strings.ToLower(nodeID)
	if node, found, err := f.Cluster.Node(ctx, name); found || err != nil {
		return node.Name, err
	}
	nodes, err := f.Cluster.Nodes(ctx)
	for _, node := range nodes {
		if id, err := azure.ParseProviderID(node.ProviderID); err == nil && id.Equal(vm) {
			return node.Name, nil
		}
	}
	return name, err
}

func (f *Fencer) checkIdle(ctx context.Context, node string, vm azure.ID) error {
	state, err := f.readPower(ctx, vm)
	switch {
	case err != nil:
		return fmt.Errorf("the state of VM %s could not be read: %w", vm.ShortName(), err)
	case state.Off():
		return nil
	case state != vmset.Running:
		return fmt.Errorf("VM %s is %s", vm.ShortName(), state)
	}
	// The VM has started again, and only its kubelet knows what it has mounted since.
	left, err := f.Cluster.Leftovers(ctx, node)
	switch {
	case err != nil:
		return fmt.Errorf("VM %s is running again, and what it uses could not be read: %w", vm.ShortName(), err)
	case !left.NodeReady:
		return fmt.Errorf("VM %s is running again, and the node has not reported what it uses", vm.ShortName())
	case len(left.LeavingInUse) > 0:
		return fmt.Errorf("VM %s is running again, and still uses %s", vm.ShortName(), azure.WithoutQuery(left.LeavingInUse[0]))
	}
	return nil
}
