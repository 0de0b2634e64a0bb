package diskmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Created is the outcome of Create.
type Created struct {
	azure.Disk
	// LargerThanSource is true for a clone whose filesystem may have to grow.
	LargerThanSource bool
}

// Create makes a disk, or finds the one that an earlier attempt made. Whenever
// the disk may exist, an error is of a kind that asks for a retry.
func (m *Manager) Create(ctx context.Context, spec Spec) (Created, error) {
	id, err := m.complete(&spec)
	if err != nil {
		return Created{}, err
	}
	created, err := change(ctx, m, id, "creation", spec, func(ctx context.Context) (Created, error) { return m.create(ctx, id, spec) })
	// Not in the work itself, which also succeeds when its caller has left.
	if err == nil {
		m.inDoubt.forget(id.Key())
		m.unreported.forget(id.Key())
	}
	return created, err
}

func (m *Manager) create(ctx context.Context, id azure.ID, spec Spec) (created Created, err error) {
	// A PUT would update a disk of this name instead of refusing, so look first.
	existing, err := m.settledDisk(ctx, id)
	switch {
	case err == nil && m.failedUnused(existing, spec):
		if err := m.removeFailed(ctx, id); err != nil {
			return Created{}, fault.Unavailable.Errorf("an earlier attempt failed, and left disk %s: %w", id.Name, err)
		}
		created, err = m.createNew(ctx, id, spec)
	case err == nil:
		created, err = m.resume(ctx, existing, spec)
	case fault.Is(err, fault.NotFound):
		created, err = m.createNew(ctx, id, spec)
	default:
		return Created{}, mayExist(id, err)
	}
	if err == nil && spec.Source.Type == azure.TypeDisk {
		err = m.finishClone(ctx, created.Disk, spec)
	}
	if err != nil {
		return Created{}, err
	}
	m.noteGroupOf(id)
	if !spec.Source.IsZero() && spec.SKU == PremiumV2LRS {
		m.conversions.follow(created.Disk, spec.Name, false)
	}
	return created, nil
}

// failedUnused reports whether a disk is what a failed creation by this process left, and so holds nobody's data.
func (m *Manager) failedUnused(disk azure.Disk, spec Spec) bool {
	_, unreported := m.unreported.get(disk.ID.Key())
	return unreported && disk.State.Is(azure.Failed) && len(disk.Holders) == 0 && madeFor(disk.ID, disk.Tags, spec.Name)
}

func (m *Manager) createNew(ctx context.Context, id azure.ID, spec Spec) (Created, error) {
	var created Created
	spec.Tags = withOrigin(mergeTags(ownershipTags(id, spec.Name), spec.Tags), m.completeOrigin(ctx, spec.Origin, spec.Tags), id)
	from, err := m.readSource(ctx, spec.Source)
	// Without the source, there is no telling whether an earlier attempt went through a snapshot.
	wayKnown := err == nil
	if wayKnown {
		created, err = m.planAndPut(ctx, id, spec, from)
	}
	if isFinal(err) && spec.Source.Type == azure.TypeDisk {
		if cleanupErr := m.removeCloneStep(ctx, id, spec, wayKnown, m.removeAtOnce); cleanupErr != nil {
			return Created{}, fault.Unavailable.Errorf("%w; and %w", err, cleanupErr)
		}
	}
	return created, err
}

// planAndPut tries each zone that the request allows, until one has such disks.
func (m *Manager) planAndPut(ctx context.Context, id azure.ID, spec Spec, from source) (Created, error) {
	var refused []Zone
	for refusal := error(nil); ; {
		wanted, err := m.plan(id, spec, from, refused)
		if err != nil && refusal != nil {
			return Created{}, reason.ZoneUnavailable.Errorf("Azure offers no such disk where the request allows it: %w", refusal)
		}
		if err == nil && from.needsStep(wanted) {
			wanted.Source, err = m.takeCloneStep(ctx, id, spec, from)
		}
		if err != nil {
			return Created{}, err
		}
		disk, err := m.put(ctx, wanted)
		if !isFinal(err) || !refusesPlace(err) {
			return Created{Disk: disk, LargerThanSource: from.id.Type == azure.TypeDisk && SizeOf(disk) > from.bytes}, err
		}
		refusal, refused = err, append(refused, ZoneOf(wanted))
	}
}

// put creates a disk that does not exist, and leaves nothing behind if Azure fails it.
func (m *Manager) put(ctx context.Context, wanted azure.Disk) (azure.Disk, error) {
	id := wanted.ID
	_, wasInDoubt := m.inDoubt.get(id.Key())
	m.inDoubt.put(id.Key(), struct{}{})
	m.unreported.put(id.Key(), struct{}{})
	disk, err := m.client.CreateDisk(ctx, wanted)
	if err == nil {
		disk.ID = id
		return disk, nil
	}
	err = fmt.Errorf("creating disk %s: %w", id.Name, err)
	failure, fromAzure := errors.AsType[*azure.Error](err)
	switch {
	case azure.InDoubt(err) || fault.KindOf(err) == fault.Unknown:
		return disk, fault.Unavailable.Errorf("%w; a retry finds the disk if it was created", err)
	case fromAzure && failure.Accepted:
		if cleanupErr := inflight.Undo(ctx, func(ctx context.Context) error { return m.removeFailed(ctx, id) }); cleanupErr != nil {
			return disk, fault.Unavailable.Errorf("%w; and %w", err, cleanupErr)
		}
	case wasInDoubt:
		// The earlier write may have landed since the look-up.
		if _, readErr := m.Disk(ctx, id); !fault.Is(readErr, fault.NotFound) {
			return disk, mayExist(id, err)
		}
	}
	m.inDoubt.forget(id.Key())
	m.unreported.forget(id.Key())
	if fromAzure && fault.Is(err, fault.NotFound) && (wanted.Source.IsZero() || failure.Code == "ResourceGroupNotFound") {
		// "Not found" would mean the source.
		return disk, fault.Precondition.Errorf("%w; create it, or change the parameters", err)
	}
	return disk, err
}

// removeFailed deletes what is left of a disk that this process tried to create.
func (m *Manager) removeFailed(ctx context.Context, id azure.ID) error {
	disk, err := m.Disk(ctx, id)
	switch {
	case fault.Is(err, fault.NotFound):
		return nil
	case err != nil:
		return err
	case !disk.State.Is(azure.Failed):
		return fmt.Errorf("the disk is now in state %s", disk.State)
	}
	return m.client.DeleteDisk(ctx, id)
}

// resume answers a retry with the disk that exists, if it is this request's.
func (m *Manager) resume(ctx context.Context, disk azure.Disk, spec Spec) (Created, error) {
	id := disk.ID
	_, marked := tags.MarkOf(disk.Tags)
	if !madeFor(id, disk.Tags, spec.Name) {
		if marked {
			return Created{}, inBin(id)
		}
		owner, _ := tags.Find(disk.Tags, tags.VolumeName)
		return Created{}, fault.Conflict.Errorf("disk %s already exists and belongs to %s; choose another diskName, or use that disk as a static volume",
			id, cmp.Or(owner, "someone else"))
	}
	mismatch := spec.Mismatch(disk)
	if !disk.Source.Equal(spec.Source) && (spec.Source.Type != azure.TypeDisk || !disk.Source.Equal(cloneStepID(id, spec))) {
		mismatch = "it has another content source"
	}
	if mismatch != "" {
		return Created{}, fault.Conflict.Errorf("disk %s already exists, but %s", id.Name, mismatch)
	}
	m.inDoubt.put(id.Key(), struct{}{})
	if !disk.State.Is(azure.Succeeded) {
		// The failed write may have been a later change to a disk that holds data.
		// So it is never deleted here: writing its own settings again mends it.
		var err error
		if disk, err = m.client.CreateDisk(ctx, settingsOf(disk)); err != nil {
			return Created{}, fault.Unavailable.Errorf("disk %s is in a failed state; delete it if it holds no data: %w", id, err)
		}
		disk.ID = id
	}
	// The provisioner deletes a disk whose PersistentVolume it could not store, and then asks for it again.
	if marked {
		if err := m.retag(ctx, diskItem(disk), unmarked(disk.Tags)); err != nil {
			return Created{}, fault.Unavailable.Errorf("taking disk %s out of the recycle bin: %w", id.Name, err)
		}
	}
	created := Created{Disk: disk}
	if spec.Source.Type == azure.TypeDisk {
		from, err := m.Disk(ctx, spec.Source)
		created.LargerThanSource = err != nil || SizeOf(disk) > SizeOf(from)
	}
	return created, nil
}

// settingsOf leaves out the figures that Azure derives from the size, and refuses to be told.
func settingsOf(disk azure.Disk) azure.Disk {
	if !SKU(disk.SKU).Provisioned() {
		disk.IOPS, disk.MBps = 0, 0
	}
	if !SKU(disk.SKU).premium() {
		disk.Tier = ""
	}
	return disk
}
