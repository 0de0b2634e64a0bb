package vmset

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// otherHolders returns the holders that stand between a disk and a node: none if there is room for one more.
func (a *Attacher) otherHolders(disk azure.Disk, member Member, want AttachRequest) []azure.ID {
	if disk.HeldBy(member.ID) && !slices.ContainsFunc(a.placements.where(want.Volume, detached), member.ID.Equal) {
		return nil
	}
	left := a.placements.where(want.Volume, detached)
	// What we attached ourselves may not show on the disk yet, and Azure would not refuse a shared one.
	holders := disk.Holders
	if disk.MaxShares > 1 {
		holders = union(holders, a.placements.where(want.Volume, attached))
	}
	holders = slices.DeleteFunc(slices.Clone(holders), func(holder azure.ID) bool {
		return holder.Equal(member.ID) || slices.ContainsFunc(left, holder.Equal)
	})
	if len(holders) < shares(disk, want) {
		return nil
	}
	return holders
}

func shares(disk azure.Disk, want AttachRequest) int {
	if want.Shared {
		return int(disk.MaxShares)
	}
	return 1
}

func union(a, b []azure.ID) []azure.ID {
	all := slices.Clone(a)
	for _, id := range b {
		if !slices.ContainsFunc(all, id.Equal) {
			all = append(all, id)
		}
	}
	return all
}

// checkHolders returns nil if the disk's other holders turn out to have let go, or could be made to.
func (a *Attacher) checkHolders(ctx context.Context, disk azure.Disk, member Member, want AttachRequest) error {
	holders := a.otherHolders(disk, member, want)
	// The names are only for the message and for repair, which both do without.
	nodes, _ := a.members.NodesOf(ctx, holders)
	var reasons []string
	for _, holder := range holders {
		stays, err := a.checkHolder(ctx, disk, holder, nodes[holder.Key()])
		if err != nil {
			return err
		}
		if stays != "" {
			reasons = append(reasons, stays)
		}
	}
	if len(reasons) < shares(disk, want) {
		return nil
	}
	return reason.DiskInUse.Errorf("%s", strings.Join(reasons, "; "))
}

// checkHolder says why the disk stays with one holder, or returns "" if it does not. It detaches an abandoned disk from a VM that is off.
func (a *Attacher) checkHolder(ctx context.Context, disk azure.Disk, holder azure.ID, node string) (stays string, err error) {
	volume := azure.Volume{Disk: disk.ID}
	where := "VM " + holder.String()
	if node != "" {
		where = fmt.Sprintf("node %q (VM %s)", node, holder)
	}
	if holder.Type != azure.TypeVM {
		return "the disk is held by " + holder.Name, nil
	}
	vm, err := ReadVM(ctx, a.client, holder, azure.WithRuntime)
	switch gone := asGoneError(holder, vm, err); {
	case gone != nil:
		return "", a.awaitRelease(ctx, volume, *gone)
	case fault.Is(err, fault.Denied):
		return "the disk is attached to " + where + ", which this driver may not read; detach it there first", nil
	case err != nil:
		return "", fmt.Errorf("the disk is held by %s, which could not be read: %w", where, err)
	}
	if _, listed := vm.DataDisk(volume); !listed && vm.State.Is(azure.Succeeded) {
		// The disk's view trails. If it is right after all, Azure refuses the attach.
		return "", nil
	}
	if node == "" {
		return "the disk is attached to " + where + ", which is not known as a node of this cluster; detach it there first", nil
	}
	if !a.abandoned(ctx, disk, node) {
		return "the disk is attached to " + where + "; it must be unpublished there first", nil
	}
	// Kubernetes would not know of someone who attached the disk by hand, to check or to copy it.
	if !PowerOf(&vm).Off() {
		return "the disk is attached to " + where + ", where Kubernetes has no attachment for it; " +
			"if nothing there uses it, run `azdisk repair node/" + node + "`", nil
	}
	a.log.WarnContext(ctx, "detaching an abandoned attachment", "disk", disk.ID.String(), "node", node)
	if err := a.detachFrom(ctx, memberOf(node, instanceAt(holder)), volume); err != nil && !isGone(err) {
		return "", fmt.Errorf("detach it from %s, where it was abandoned: %w", where, err)
	}
	a.metrics.repaired.Inc()
	a.warn(node, reason.AbandonedDiskDetached, "Detached disk "+disk.ID.Name+", which had no VolumeAttachment here, while the VM was off")
	return "", nil
}

// abandoned reports whether Kubernetes made the disk, and has no record of wanting it on that node.
func (a *Attacher) abandoned(ctx context.Context, disk azure.Disk, node string) bool {
	if a.cluster == nil || !tags.MadeByKubernetes(disk.Tags) {
		return false
	}
	usage, err := a.cluster.Usage(ctx, node, disk.ID.String())
	return err == nil && !usage.Wanted
}
