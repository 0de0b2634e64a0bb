package diskmanager

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

const clonePrefix = "clone_"

// needsStep reports whether a clone must go through a snapshot. Azure copies a
// disk directly only within its zone, and Ultra and Premium v2 need an incremental source.
func (s source) needsStep(clone azure.Disk) bool {
	return s.id.Type == azure.TypeDisk && (s.zone.Number != clone.Zone || SKU(s.disk.SKU).Provisioned() || SKU(clone.SKU).Provisioned())
}

// cloneStepID names the snapshot between a disk and its clone, so that any retry finds it.
func cloneStepID(clone azure.ID, spec Spec) azure.ID {
	id := azure.ID{Group: clone.Group, Type: azure.TypeSnapshot, Name: withDigest(clonePrefix+clone.Name, clone.Key()+spec.Source.Key()+spec.Name)}
	// An incremental snapshot stays in its disk's subscription.
	if (azure.Group{Subscription: spec.Source.Group.Subscription, Name: clone.Group.Name}).Key() != clone.Group.Key() {
		id.Group = spec.Source.Group
	}
	return id
}

func (m *Manager) takeCloneStep(ctx context.Context, clone azure.ID, spec Spec, from source) (azure.ID, error) {
	id := cloneStepID(clone, spec)
	m.inDoubt.put(clone.Key(), struct{}{})
	step, found, err := m.findCut(ctx, id)
	if err == nil && !found {
		wanted := snapshotOf(from.disk, id, !m.client.IsAzureStack())
		// A policy that the clone must satisfy is likely to cover this too.
		wanted.Tags = mergeTags(spec.Tags, map[string]string{tags.CreatedBy: tags.Kubernetes, tags.StepTo: clone.Name})
		asked := azure.Protection{Network: spec.Network}
		if !sameSubscription(id, clone) {
			asked.Network = closedNetwork
		}
		if err = m.protectSnapshot(&wanted, asked, from.disk); err == nil {
			step, err = m.cutFrom(ctx, from.disk, wanted)
		}
	}
	if err == nil {
		m.inDoubt.put(id.Key(), struct{}{})
		step, err = m.awaitSnapshot(ctx, step, "waiting for Azure to fill snapshot "+id.Name, func(s azure.Snapshot) bool { return copied(s) || failureOf(s) != nil })
	}
	if err = cmp.Or(err, failureOf(step)); err != nil {
		return id, fmt.Errorf("cloning %s through a snapshot: %w", from.id.Name, err)
	}
	return id, nil
}

// finishClone removes the snapshot that a clone went through. No later call would come back for that.
func (m *Manager) finishClone(ctx context.Context, clone azure.Disk, spec Spec) error {
	var err error
	if clone.Source.Type == azure.TypeSnapshot {
		err = m.awaitFilled(ctx, clone.ID)
	}
	// Even a direct clone may have a step, from an attempt that was bound for another zone.
	if err == nil {
		err = m.removeCloneStep(ctx, clone.ID, spec, clone.Source.Type == azure.TypeDisk, m.removeStep)
	}
	if err != nil {
		return fault.Unavailable.Errorf("the clone exists, but is not finished: %w", err)
	}
	return nil
}

func (m *Manager) awaitFilled(ctx context.Context, id azure.ID) error {
	// A finished write leaves out the state of the copy, so it takes a read.
	disk, err := m.Disk(ctx, id)
	if err == nil {
		_, err = m.awaitDisk(ctx, disk, "waiting for Azure to fill disk "+id.Name, surelyFilled)
	}
	return err
}

// surelyFilled allows the deletion of a disk's source. Ultra and Premium v2 are always filled in the background, so no percentage is no proof.
func surelyFilled(disk azure.Disk) bool {
	return disk.State.Settled() && filled(disk) && (disk.CopyPercent != nil || !SKU(disk.SKU).Provisioned())
}

func filled(disk azure.Disk) bool { return disk.CopyPercent == nil || *disk.CopyPercent >= 100 }

// removeCloneStep removes a clone's step, if it has one. A direct clone needs no right to read snapshots, and without it none was made.
func (m *Manager) removeCloneStep(ctx context.Context, clone azure.ID, spec Spec, mayBeDirect bool, remove stepRemoval) error {
	id := cloneStepID(clone, spec)
	step, err := m.readSnapshot(ctx, id)
	_, begun := m.inDoubt.get(id.Key())
	if fault.Is(err, fault.NotFound) || (fault.Is(err, fault.Denied) && mayBeDirect && !begun) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("looking for temporary snapshot %s: %w", id.Name, err)
	}
	return remove(ctx, step)
}

// removeStepOf removes the step that a clone has been left with, before the clone itself goes.
func (m *Manager) removeStepOf(ctx context.Context, clone azure.Disk) error {
	if clone.Source.Type != azure.TypeSnapshot || !strings.HasPrefix(clone.Source.Name, clonePrefix) {
		return nil
	}
	step, err := m.readSnapshot(ctx, clone.Source)
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	if target, _ := tags.Find(step.Tags, tags.StepTo); err != nil || !strings.EqualFold(target, clone.ID.Name) {
		return err
	}
	return m.removeAtOnce(ctx, step)
}
