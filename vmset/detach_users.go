package vmset

import (
	"context"
	"fmt"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// staysOn looks for the volume's other users on a node. It is true if the detach is to succeed with nothing
// done, since another attachment has the volume. A mount that no attachment accounts for is an error.
func (a *Attacher) staysOn(ctx context.Context, volume azure.Volume, handle, node string) (bool, error) {
	if a.users == nil {
		return false, nil
	}
	use, err := a.users.UseOn(ctx, node, handle, func(handle string) bool {
		other, err := azure.ParseVolume(handle)
		return err == nil && other.Key() == volume.Key()
	})
	switch {
	case err != nil:
		return false, fmt.Errorf("could not tell whether the node still uses it: %w", err)
	case use.Attachment != "":
		a.log.InfoContext(ctx, "leaving a disk attached for another volume that names it", "disk", volume.Name(), "node", node, "for", use.Attachment)
		return true, nil
	case use.MountedBy == "":
		return false, nil
	}
	if reachable, err := a.canWriteTo(ctx, volume, node); err != nil || !reachable {
		return false, err
	}
	return false, reason.StillMounted.Errorf("the node reports that %s has it mounted; the detach goes ahead once that pod has stopped, "+
		"the VM is off, or the node is tainted out of service", use.MountedBy)
}

// canWriteTo is false if the node's VM is surely off, or has lost the volume already.
func (a *Attacher) canWriteTo(ctx context.Context, volume azure.Volume, node string) (bool, error) {
	member, err := a.members.lookup(ctx, node, false)
	var vm azure.VM
	if err == nil {
		vm, err = member.Set.Read(ctx, a.client, member.ID, azure.WithRuntime)
	}
	if fault.Is(err, fault.NotFound) {
		return false, nil
	}
	entry, listed := vm.DataDisk(volume)
	return listed && !entry.Leaving && !PowerOf(&vm).Off() && !vm.State.Is(azure.Deleting), err
}
