package staging

import (
	"context"
	"errors"
	"fmt"

	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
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

// check runs fsck on an ext.
func (a *attempt) check(full bool) error {
	long := full || a.super.Damaged
	slots := a.light
	if long {
		slots = a.heavy
	}
	return a.runJob(a.op, checkJob, slots, func(ctx context.Context) error {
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
		if errors.Is(err, filesystem.ErrCheckerTooOld) && !long {
			a.warn(a.volume.VolumeID, reason.CheckerTooOld, fmt.Sprintf("mounting without a check, as the filesystem is marked as clean: %v", err))
			err = nil
		}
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
	if errors.Is(err, filesystem.ErrCheckerTooOld) {
		err = reason.CheckerTooOld.Errorf("%s cannot be checked, since %v; run a newer e2fsck on it, or upgrade the driver", a.where(), err)
	}
	if err != nil {
		return errors.Join(err, a.config.Records.Save(a.record))
	}
	if repairs != "" {
		a.warn(a.volume.VolumeID, reason.FilesystemRepaired, "fsck repaired the filesystem: "+repairs)
	}
	return a.rereadSuperblock()
}
