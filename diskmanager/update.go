package diskmanager

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Expand grows a disk to at least the required size. It never shrinks one.
func (m *Manager) Expand(ctx context.Context, id azure.ID, capacity Capacity) (azure.Disk, error) {
	return change(ctx, m, id, "expansion", capacity, func(ctx context.Context) (azure.Disk, error) {
		disk, err := m.settledDisk(ctx, id)
		if err != nil || (SizeOf(disk) >= capacity.Required && disk.State.Is(azure.Succeeded)) {
			return disk, err
		}
		size, err := capacity.fit(SKU(disk.SKU), ceilGiB(SizeOf(disk)))
		if err != nil {
			return disk, err
		}
		if m.config.OfflineExpansionOnly && len(disk.Holders) > 0 {
			return disk, reason.NeedsDetach.Errorf("disk %s cannot grow now, since online expansion is switched off; %s", id.Name, detachAdvice(disk))
		}
		if SKU(disk.SKU).Provisioned() && !filled(disk) {
			return disk, reason.CopyRunning.Errorf("disk %s cannot grow until Azure has filled it (%.0f%% copied)", id.Name, *disk.CopyPercent)
		}
		check := func(ctx context.Context) error {
			if err := m.checkNoSnapshotReads(ctx, disk); err != nil {
				return fault.Unavailable.Errorf("disk %s cannot grow yet: %w", id.Name, err)
			}
			return nil
		}
		checked := azure.WithRecheck(ctx, check)
		if err := check(ctx); err != nil {
			return disk, err
		}
		grown, err := m.update(checked, disk, azure.DiskPatch{SizeGiB: size}, func(d azure.Disk) bool { return d.SizeGiB >= size })
		if err != nil {
			return disk, fmt.Errorf("growing disk %s from %d to %d GiB: %w", id.Name, disk.SizeGiB, size, err)
		}
		return grown, nil
	})
}

// Change is a set of new settings. A zero field is left as it is.
type Change struct {
	Performance
	// CachingMode takes effect at the next attach, and the change is pending until then.
	CachingMode string
	// Tags are added to the disk's own.
	Tags map[string]string
	// VolumeName is the PersistentVolume to report a conversion on, if the caller knows it.
	VolumeName string
}

// Modify applies all of a change in one write, or none of it.
func (m *Manager) Modify(ctx context.Context, id azure.ID, wanted Change) (azure.Disk, error) {
	return change(ctx, m, id, "modification", wanted, func(ctx context.Context) (azure.Disk, error) {
		disk, err := m.settledDisk(ctx, id)
		if err != nil {
			return disk, err
		}
		if err := m.checkChange(disk, wanted); err != nil {
			return disk, fmt.Errorf("disk %s: %w", id.Name, err)
		}
		patch := wanted.patchFor(disk)
		if !disk.State.Is(azure.Succeeded) {
			// A failed write may show its values without having applied them.
			patch = wanted.patchFor(azure.Disk{Tags: disk.Tags})
			patch.SKU = cmp.Or(patch.SKU, disk.SKU)
		}
		if !patch.IsZero() {
			if disk, err = m.update(ctx, disk, patch, func(d azure.Disk) bool { return wanted.patchFor(d).IsZero() }); err != nil {
				return disk, fmt.Errorf("changing disk %s: %w", id.Name, err)
			}
		}
		if wanted.SKU == PremiumV2LRS && (patch.SKU != "" || !filled(disk)) {
			m.conversions.follow(disk, wanted.VolumeName, true)
		}
		return disk, m.checkCaching(ctx, disk, wanted.CachingMode)
	})
}

// checkCaching is nil once no VM has the disk with another caching mode.
func (m *Manager) checkCaching(ctx context.Context, disk azure.Disk, wanted string) error {
	for _, holder := range disk.Holders {
		if wanted == "" || holder.Type != azure.TypeVM {
			continue
		}
		vm, err := m.config.Nodes.ReadVM(ctx, holder, azure.Model)
		if err != nil && !fault.Is(err, fault.NotFound) {
			return fmt.Errorf("could not tell with which caching VM %s has disk %s: %w", holder.ShortName(), disk.ID.Name, err)
		}
		if entry, listed := vm.DataDisk(azure.Volume{Disk: disk.ID}); listed && !strings.EqualFold(cmp.Or(string(entry.Caching), cachingNone), wanted) {
			return reason.NeedsDetach.Errorf("disk %s gets cachingMode %s at its next attach, and VM %s still has it with %s; "+
				"stop the pods that use it until it is detached", disk.ID.Name, wanted, holder.ShortName(), entry.Caching)
		}
	}
	return nil
}

func (m *Manager) checkChange(disk azure.Disk, wanted Change) error {
	now := SKU(disk.SKU)
	sku := cmp.Or(wanted.SKU, now)
	if !sku.Is(disk.SKU) {
		if now.Provisioned() || sku == UltraSSDLRS {
			return fault.Invalid.Errorf("Azure cannot convert %s to %s; clone the volume into the new class instead", now, sku)
		}
		if now.ZoneRedundant() && !sku.ZoneRedundant() {
			return fault.Invalid.Errorf("as %s the disk could no longer be attached in every zone, but its volume would go on saying so; "+
				"clone the volume into the new class instead", sku)
		}
		if err := m.checkCloudOffers(sku, disk.MaxShares); err != nil {
			return err
		}
	}
	if wanted.CachingMode != "" && wanted.CachingMode != cachingNone && disk.SizeGiB >= UncachedFromGiB {
		return fault.Invalid.Errorf("a disk of %d GiB or more cannot be attached with cachingMode %s; use None", UncachedFromGiB, wanted.CachingMode)
	}
	accelerated, _ := tags.Find(mergeTags(disk.Tags, wanted.Tags), tags.WriteAccelerator)
	return cmp.Or(wanted.check(sku), checkAttachable(sku, disk.MaxShares, wanted.CachingMode, strings.EqualFold(accelerated, "true")))
}

// patchFor holds only what differs: Azure allows few changes to a disk each day.
func (c Change) patchFor(disk azure.Disk) azure.DiskPatch {
	var patch azure.DiskPatch
	converting := c.SKU != "" && !c.SKU.Is(disk.SKU)
	if converting {
		patch.SKU = string(c.SKU)
	}
	// A conversion resets the figures, even those that happen to match now.
	if converting || c.IOPS != disk.IOPS {
		patch.IOPS = c.IOPS
	}
	if converting || c.MBps != disk.MBps {
		patch.MBps = c.MBps
	}
	if !strings.EqualFold(c.Tier, cmp.Or(disk.PendingTier, disk.Tier)) {
		patch.Tier = c.Tier
	}
	if c.Bursting != nil && *c.Bursting != disk.Bursting {
		patch.Bursting = c.Bursting
	}
	added := map[string]string{}
	maps.Copy(added, c.Tags)
	if c.CachingMode != "" {
		added[tags.CachingMode] = c.CachingMode
	}
	for key, value := range added {
		if has, ok := tags.Find(disk.Tags, key); !ok || has != value {
			// Azure replaces the whole set.
			patch.Tags = mergeTags(disk.Tags, added)
			break
		}
	}
	return patch
}

// update writes a change, and succeeds only once the disk shows it.
func (m *Manager) update(ctx context.Context, before azure.Disk, patch azure.DiskPatch, applied func(azure.Disk) bool) (azure.Disk, error) {
	if patch.Tags != nil {
		ctx = azure.WithRecheck(ctx, func(ctx context.Context) error { return m.checkSameTags(ctx, before) })
	}
	if err := m.checkNotMoving(ctx, before); err != nil {
		return before, err
	}
	after, err := m.client.UpdateDisk(ctx, before.ID, patch)
	if patch.Tags != nil && (err == nil || azure.InDoubt(err)) {
		m.lastTags.put(before.ID.Key(), sentTags{patch.Tags, time.Now()})
	}
	if err != nil {
		return before, explainUpdate(before, patch, err)
	}
	if after.ID = before.ID; !applied(after) {
		if after, err = m.Disk(ctx, before.ID); err != nil {
			return before, err
		}
	}
	if !applied(after) {
		return before, reason.AzureViewLags.Errorf("Azure reported success, but the disk does not show the change yet; retry")
	}
	return after, nil
}

// checkSameTags keeps a write, which replaces all tags, from dropping one that has come since the disk was read.
func (m *Manager) checkSameTags(ctx context.Context, before azure.Disk) error {
	now, err := m.Disk(ctx, before.ID)
	if err == nil && (!now.State.Settled() || !maps.Equal(now.Tags, before.Tags)) {
		return reason.DiskChanging.Errorf("someone else changed the disk meanwhile; retry")
	}
	return err
}

// checkNotMoving finds a detach that this process does not know of, such as one
// from before a restart. A change that overlaps it can fail the whole VM.
func (m *Manager) checkNotMoving(ctx context.Context, disk azure.Disk) error {
	for _, holder := range disk.Holders {
		if holder.Type != azure.TypeVM {
			continue
		}
		vm, err := m.config.Nodes.ReadVM(ctx, holder, azure.Model)
		entry, _ := vm.DataDisk(azure.Volume{Disk: disk.ID})
		// A VM that is gone, or that belongs to someone else, is none that we detach from.
		switch {
		case fault.Is(err, fault.Unavailable):
			return fmt.Errorf("could not tell whether it is being detached: %w", err)
		case entry.Leaving && !vm.State.Settled():
			return fault.Busy.Errorf("it is being detached from VM %s; retry when that has ended", holder.ShortName())
		}
	}
	return nil
}

func explainUpdate(disk azure.Disk, patch azure.DiskPatch, err error) error {
	cause, attached := azure.CauseOf(err), len(disk.Holders) > 0
	refused := fault.Is(err, fault.Precondition) && (cause == azure.CauseOther || cause == azure.CauseDiskAttached)
	switch {
	case cause == azure.CauseNeedsDetach:
		return fault.Precondition.Errorf("Azure makes this change only to a detached disk; %s: %w", detachAdvice(disk), err)
	case refused && attached && (patch.SKU != "" || patch.SizeGiB != 0 || patch.Bursting != nil || patch.Tier != ""):
		return fault.Precondition.Errorf("%w; if Azure needs the disk detached for this, %s", err, detachAdvice(disk))
	case patch.SizeGiB != 0 && fault.Is(err, fault.Invalid):
		return reason.SizeOutOfRange.Errorf("%w", err)
	}
	return err
}

func detachAdvice(disk azure.Disk) string {
	return fmt.Sprintf("stop the pods that use it, so that it is detached from %s, and the next retry makes the change", cmp.Or(holdersOf(disk), "its VM"))
}
