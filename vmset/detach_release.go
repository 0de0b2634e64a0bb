package vmset

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// releaseTimeout is how long one call waits for Azure to free the disks of a deleted VM.
const releaseTimeout = 5 * time.Minute

// goneError says that a VM no longer exists, or soon will not.
type goneError struct {
	id azure.ID
	// deletingVMID is the VM's unique ID while it is still being deleted, and so may still have its disks.
	deletingVMID string
}

func (e *goneError) Error() string         { return "VM " + e.id.String() + " no longer exists" }
func (e *goneError) Kind() fault.Kind      { return fault.NotFound }
func (e *goneError) Reason() reason.Reason { return reason.VMGone }

func isGone(err error) bool {
	_, gone := errors.AsType[*goneError](err)
	return gone
}

// asGoneError interprets a read of a VM. It is nil unless the VM is gone or going.
func asGoneError(id azure.ID, vm azure.VM, err error) *goneError {
	switch {
	case fault.Is(err, fault.NotFound):
		return &goneError{id: id}
	case err == nil && vm.State.Is(azure.Deleting):
		return &goneError{id: id, deletingVMID: vm.VMID}
	}
	return nil
}

// awaitRelease waits until a VM that is gone or going has let go of a volume. Azure frees it some time after.
func (a *Attacher) awaitRelease(ctx context.Context, volume azure.Volume, vm goneError) error {
	inflight.SetPhase(ctx, reason.DiskNotReleased, "waiting for Azure to free the disk of deleted VM "+vm.id.ShortName())
	// Waiting gains nothing from priority, and many such waits must not hold up live nodes.
	ctx = azure.WithPriority(ctx, azure.Normal)
	began := time.Now()
	for reads := 1; ; reads++ {
		held, err := a.stillHeld(ctx, volume, vm)
		if err != nil {
			return err
		}
		if !held {
			a.placements.note(volume, vm.id, detached)
			return nil
		}
		if time.Since(began) >= releaseTimeout {
			return reason.DiskNotReleased.Errorf("VM %s is deleted or being deleted, but Azure has not freed the disk yet; this clears by itself", vm.id)
		}
		if err := pause.For(ctx, watchBackoff.delay(reads)); err != nil {
			return err
		}
	}
}

func (a *Attacher) stillHeld(ctx context.Context, volume azure.Volume, vm goneError) (bool, error) {
	if !volume.IsVHD() {
		// A disk that can never be read will never say that it is free.
		if facts, err := a.readDisk(ctx, volume); facts.HeldBy(vm.id) || (err != nil && reason.Of(err).Transient()) {
			return true, err
		}
	}
	if vm.deletingVMID == "" {
		return false, nil
	}
	// A blob names no holder, and a disk may not name one yet, so the VM has the last word while it lasts.
	current, err := ReadVM(ctx, a.client, vm.id, azure.Model)
	if fault.Is(err, fault.NotFound) || (err == nil && !strings.EqualFold(current.VMID, vm.deletingVMID)) {
		return false, nil
	}
	_, listed := current.DataDisk(volume)
	return listed || !current.State.Is(azure.Deleting), err
}
