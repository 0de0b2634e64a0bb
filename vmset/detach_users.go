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
	if off, err := a.isOff(ctx, node); off || err != nil {
		return false, err
	}
	return false, reason.StillMounted.Errorf("the node reports that %s has it mounted; the detach goes ahead once that pod has stopped, "+
		"the VM is off, or the node is tainted out of service", use.MountedBy)
}

// isOff is true if the node's VM has surely lost its mounts.
func (a *Attacher) isOff(ctx context.Context, node string) (bool, error) {
	member, err := a.members.lookup(ctx, node, false)
	if fault.Is(err, fault.NotFound) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	power, err := ReadPower(ctx, a.client, member.ID)
	return power.Off(), err
}
