package vmset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Detach returns once the volume is not on the node. Its other holders are left alone.
func (a *Attacher) Detach(ctx context.Context, volume azure.Volume, node string) error {
	return a.DetachAs(ctx, volume, volume.String(), node)
}

// DetachAs ends the attachment that names the volume by this handle. The volume stays if another attachment has it on that node.
func (a *Attacher) DetachAs(ctx context.Context, volume azure.Volume, handle, node string) error {
	// Each spelling has an attachment of its own, so one's answer is not the other's.
	op := inflight.Op{What: "the detach from node " + strings.ToLower(node), Args: handle}
	_, err := change(ctx, a, volume, op, func(ctx context.Context) (struct{}, error) {
		if stays, err := a.staysOn(ctx, volume, handle, node); stays || err != nil {
			return struct{}{}, err
		}
		return struct{}{}, a.detach(ctx, volume, node)
	})
	if err != nil {
		return fmt.Errorf("detach disk %s from node %q: %w", volume.Name(), node, err)
	}
	return nil
}

func (a *Attacher) detach(ctx context.Context, volume azure.Volume, node string) error {
	// A remembered miss is good enough only for a disk, which can say for itself who holds it.
	member, err := a.members.lookup(ctx, node, !volume.IsVHD())
	if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Precondition) {
		return a.detachByHolder(ctx, volume, node, err)
	}
	if err != nil {
		return err
	}
	err = a.detachFrom(ctx, member, volume)
	switch {
	case !isGone(err) && !errors.Is(err, errReplaced):
		return err
	case member.byProviderID:
		return nil
	}
	// The name may have passed to another VM, which can have the disk before the disk says so.
	a.members.Evict(node)
	switch member, err = a.members.lookup(ctx, node, true); {
	case err == nil:
		if err = a.detachFrom(ctx, member, volume); !isGone(err) {
			return err
		}
	case !fault.Is(err, fault.NotFound) && !fault.Is(err, fault.Precondition):
		return err
	}
	return a.detachByHolder(ctx, volume, node, nil)
}

// detachFrom takes a volume off one VM. It returns a goneError if that VM is gone and the disk is free of it.
func (a *Attacher) detachFrom(ctx context.Context, member Member, volume azure.Volume) error {
	_, err := a.announce(member).submit(ctx, newRequest(kindDetach, member, volume))
	if gone, ok := errors.AsType[*goneError](err); ok {
		if err := a.awaitRelease(ctx, volume, *gone); err != nil {
			return err
		}
	}
	return err
}

// detachByHolder serves a node whose VM is not known, by asking the disk who holds it.
// unknown says why the node could not be looked up, or is nil if its VM was known and is gone.
func (a *Attacher) detachByHolder(ctx context.Context, volume azure.Volume, node string, unknown error) error {
	if volume.IsVHD() {
		if fault.Is(unknown, fault.Precondition) {
			return unknown
		}
		return nil
	}
	facts, err := a.readDisk(ctx, volume)
	if reason.Of(err) == reason.AzureRefused && !fault.Is(unknown, fault.Precondition) {
		// The node has no VM, and Azure knows no such subscription or the like. A denial could hide a holder.
		return nil
	}
	if err != nil {
		return err
	}
	for _, holder := range facts.Holders {
		if holder.Type != azure.TypeVM {
			continue
		}
		vm, err := ReadVM(ctx, a.client, holder, azure.Model)
		switch gone := asGoneError(holder, vm, err); {
		case gone != nil:
			err = a.awaitRelease(ctx, volume, *gone)
		case err != nil:
			err = fmt.Errorf("could not tell whether VM %s, which holds the disk, is this node: %w", holder, err)
		case answersTo(vm, node) && !fault.Is(unknown, fault.Precondition):
			err = a.detachFrom(ctx, memberOf(node, instanceAt(holder)), volume)
		case unknown != nil:
			err = a.checkOtherNode(ctx, vm, node, unknown)
		}
		if err != nil && !isGone(err) {
			return err
		}
	}
	return nil
}

// checkOtherNode returns nil if a disk's holder is surely not the node. In a
// cluster a node's name need not be its VM's, so a different name is no proof.
func (a *Attacher) checkOtherNode(ctx context.Context, holder azure.VM, node string, unknown error) error {
	if !answersTo(holder, node) {
		if a.cluster == nil {
			return nil
		}
		nodes, err := a.members.NodesOf(ctx, []azure.ID{holder.ID})
		if err != nil || nodes[holder.ID.Key()] != "" {
			return err
		}
	}
	return reason.NodeAmbiguous.Errorf("could not tell whether VM %s, which holds the disk, is this node; "+
		"if it is, detach the disk in Azure or delete the VM: %w", holder.ID, unknown)
}

// DetachEverywhere returns once the volume is on no node of this cluster. A VM outside it keeps the disk.
func (a *Attacher) DetachEverywhere(ctx context.Context, volume azure.Volume) error {
	_, err := change(ctx, a, volume, inflight.Op{What: "the detach from every node"}, func(ctx context.Context) ([]struct{}, error) {
		members, err := a.possibleHolders(ctx, volume)
		if err != nil {
			return nil, err
		}
		// One at a time: Azure mishandles two changes to a shared disk at once.
		for _, member := range members {
			stays, err := a.staysOn(ctx, volume, volume.String(), member.Node)
			if err == nil && !stays {
				err = a.detachFrom(ctx, member, volume)
			}
			if err != nil && !isGone(err) {
				return nil, fmt.Errorf("node %q: %w", member.Node, err)
			}
		}
		return nil, nil
	})
	if err != nil {
		return fmt.Errorf("detach disk %s from every node: %w", volume.Name(), err)
	}
	return nil
}

func (a *Attacher) possibleHolders(ctx context.Context, volume azure.Volume) ([]Member, error) {
	if volume.IsVHD() {
		return a.membersListing(ctx, volume)
	}
	facts, err := a.readDisk(ctx, volume)
	if err != nil {
		return nil, err
	}
	ours := a.placements.where(volume, attached)
	nodes, err := a.members.NodesOf(ctx, facts.Holders)
	if err != nil {
		return nil, err
	}
	var members []Member
	for _, holder := range union(facts.Holders, ours) {
		if node := nodes[holder.Key()]; node != "" || slices.ContainsFunc(ours, holder.Equal) {
			members = append(members, memberOf(cmp.Or(node, holder.ShortName()), instanceAt(holder)))
		}
	}
	return members, nil
}

// membersListing asks every node for a volume that cannot name its holders.
func (a *Attacher) membersListing(ctx context.Context, volume azure.Volume) ([]Member, error) {
	all, err := a.members.Members(ctx, 0)
	if err != nil {
		return nil, err
	}
	return gather(all, func(member Member) ([]Member, error) {
		vm, err := member.Set.Read(ctx, a.client, member.ID, azure.Model)
		if _, listed := vm.DataDisk(volume); listed {
			return []Member{member}, nil
		}
		if fault.Is(err, fault.NotFound) {
			return nil, nil
		}
		return nil, err
	})
}
