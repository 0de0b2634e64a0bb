package staging

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// prepare formats a new disk, or checks the filesystem of a used one.
func (a *attempt) prepare() error {
	if a.volume.Direct {
		return a.growBeforeMount()
	}
	a.enter(a.op, "probing %s", a.where())
	if err := a.device.DropCache(); err != nil {
		return a.unreadable(err)
	}
	signature, err := filesystem.Signature(a.op.ctx, a.device.Path)
	if err != nil {
		return err
	}
	switch {
	case a.mayFormat():
		return a.format(signature)
	case a.super.Type == "":
		return nil
	case signature == "":
		return reason.FilesystemDamaged.Errorf("%s has a %s superblock that blkid does not accept; take a snapshot, then repair it", a.where(), a.super.Type)
	case !fsoptions.Type(signature).Supported():
		return reason.WrongFilesystemType.Errorf("%s holds %s, not a plain %s filesystem", a.where(), signature, a.volume.Filesystem.Type)
	}
	if err := a.mountable(); err != nil {
		return err
	}
	if policy := a.volume.Filesystem.Check; a.super.Type.IsExt() && !a.volume.ReadOnly && policy != fsoptions.CheckNever {
		if err := a.check(policy == fsoptions.CheckFull); err != nil {
			return err
		}
	}
	return a.growBeforeMount()
}

// format makes the volume's filesystem on a device that shows none.
func (a *attempt) format(signature string) error {
	approvedRedo := a.redoApproved()
	// blkid already sees an xfs when mkfs has only begun it.
	unfinished := a.record.Intent != nil && (signature == "" || signature == string(fsoptions.XFS))
	redo := unfinished && (approvedRedo || a.interrupted())
	switch {
	case redo || signature == "":
	case unfinished:
		return a.refuseRedo("holds an unfinished xfs")
	default:
		return reason.NotBlank.Errorf("%s holds %s, not a whole %s filesystem, and will not be formatted", a.where(), signature, a.volume.Filesystem.Type)
	}
	return a.runJob(a.op, formatJob, a.heavy, func(ctx context.Context) error {
		if err := a.unchanged(); err != nil {
			return err
		}
		if redo {
			a.warn(a.volume.VolumeID, reason.FormatRedone, "formatting "+a.where()+" again, since the last format was cut short")
		} else if err := a.proveNew(ctx); err != nil {
			return err
		}
		// Approvals go before the first write, so that no failure leaves them behind.
		if approvedRedo {
			if err := a.useUp(a.record.Intent.RedoApproval()); err != nil {
				return err
			}
		}
		if err := a.useUpContentApproval(); err != nil {
			return err
		}
		return a.makeFilesystem(ctx)
	})
}

// interrupted reports whether all that the device holds is what an unfinished format of ours left.
func (a *attempt) interrupted() bool {
	intent, v := a.record.Intent, a.volume
	if intent == nil || intent.SizeBytes > a.size {
		return false
	}
	sameAttachment := intent.Instance == a.device.Instance && intent.LUN == v.LUN && strings.EqualFold(intent.VMID, v.VMID)
	// The kernel can miss a quick swap of disks, so metadata that named the disk then must name it now.
	return sameAttachment && (a.verdict.Confirmed || intent.UUID != v.Marker())
}

// redoApproved reports whether an operator says that the disk has not been used since a format was cut short.
func (a *attempt) redoApproved() bool {
	intent := a.record.Intent
	return intent != nil && intent.SizeBytes <= a.size && a.config.Records.Approved(a.volume.VolumeID, intent.RedoApproval())
}

func (a *attempt) refuseRedo(seen string) error {
	return reason.NotBlank.Errorf("%s %s. A format was cut short here, but the disk may have been used since; if you have made sure that it was not, %s to format it again",
		a.where(), seen, a.howToGive(a.record.Intent.RedoApproval()))
}

// proveNew demands proof that the device is blank, and that the volume is expected to be.
func (a *attempt) proveNew(ctx context.Context) error {
	err := filesystem.ProveBlank(ctx, a.device, a.size)
	switch {
	case errors.Is(err, filesystem.ErrNotBlank) && a.record.Intent != nil:
		return a.refuseRedo(fmt.Sprintf("has no filesystem, and %v", err))
	case errors.Is(err, filesystem.ErrNotBlank):
		return reason.NotBlank.Errorf("%s has no filesystem signature, and %v. It may be a damaged filesystem and will not be formatted; take a snapshot, then repair it", a.where(), err)
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return a.unreadable(err)
	case a.approved:
		return nil
	}
	past := ""
	switch {
	case a.record.UUID != "":
		past = "had the filesystem " + a.record.UUID + " when it was last staged here"
	case a.record.Raw:
		past = "was last staged here as a block volume"
	case a.volume.Origin == identity.OriginCopy:
		past = "is a copy of a disk or snapshot"
	}
	if past != "" {
		return reason.NotNew.Errorf("%s looks blank, but the volume %s, so it will not be formatted; %s", a.where(), past, a.wayOut())
	}
	diskSize, err := a.device.DiskSize()
	if err != nil {
		return a.unreadable(err)
	}
	if want := a.volume.SizeBytes; !a.verdict.Confirmed && want != 0 && diskSize != want {
		return reason.UnexpectedSize.Errorf("%s is blank and has %d bytes, the volume had %d when it was attached, and instance metadata does not name it; %s", a.where(), diskSize, want, a.wayOut())
	}
	return nil
}

func (a *attempt) makeFilesystem(ctx context.Context) error {
	// A marker on the wrong disk would vouch for that disk ever after.
	id := uuid.NewString()
	if a.verdict.Confirmed {
		id = a.volume.Marker()
	}
	a.record.UniqueID = a.volume.UniqueID
	a.record.Intent = &identity.Intent{UUID: id, LUN: a.volume.LUN, VMID: a.volume.VMID, SizeBytes: a.size, Instance: a.device.Instance}
	if err := a.config.Records.Save(a.record); err != nil {
		return err
	}
	if err := filesystem.Format(ctx, a.device.Path, id, a.volume.Filesystem); err != nil {
		return fmt.Errorf("format %s: %w", a.where(), err)
	}
	if err := a.rereadSuperblock(); err != nil {
		return err
	}
	if a.super.UUID != id || a.super.Unfinished {
		return fmt.Errorf("mkfs reported success, and %s does not hold the new filesystem", a.where())
	}
	a.record.UUID, a.record.Native = id, true
	return nil
}

// check runs fsck on an ext.
func (a *attempt) check(full bool) error {
	long := full || a.super.Damaged
	gate := a.light
	if long {
		gate = a.heavy
	}
	return a.runJob(a.op, checkJob, gate, func(ctx context.Context) error {
		if err := a.unchanged(); err != nil {
			return err
		}
		// Counted beforehand, since running out of memory may end the plugin too.
		a.record.UnfinishedChecks++
		if long {
			if err := a.config.Records.Save(a.record); err != nil {
				return err
			}
		}
		if earlier := a.record.UnfinishedChecks - 1; earlier > 0 {
			a.warn(a.volume.VolumeID, reason.CheckKilled, fmt.Sprintf("running fsck again; the last %d did not reach their end", earlier))
		}
		repairs, err := filesystem.Check(ctx, a.device.Path, full)
		return a.checked(repairs, err)
	})
}

func (a *attempt) checked(repairs string, err error) error {
	if errors.Is(err, filesystem.ErrKilled) {
		err = reason.CheckKilled.Errorf("%v on %s, %d times in a row now; give the node plugin more memory", err, a.where(), a.record.UnfinishedChecks)
	} else {
		a.record.UnfinishedChecks = 0
	}
	if errors.Is(err, filesystem.ErrDamaged) {
		err = reason.FilesystemDamaged.Errorf("%s: %v; take a snapshot, then run e2fsck on it", a.where(), err)
	}
	if err != nil {
		return errors.Join(err, a.config.Records.Save(a.record))
	}
	if repairs != "" {
		a.warn(a.volume.VolumeID, reason.FilesystemRepaired, "fsck repaired the filesystem: "+repairs)
	}
	return a.rereadSuperblock()
}
