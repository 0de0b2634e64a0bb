package staging

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// staleSizeWait is how long the kernel gets to show the size of a disk that has taken another's place.
const staleSizeWait = time.Second

// An attempt is one call's work on the device at a volume's LUN.
type attempt struct {
	*Stager
	op     *operation
	volume node.Volume
	device *device.Device
	// size is that of the partition, if the volume is one.
	size    int64
	super   filesystem.Superblock
	record  identity.Record
	verdict identity.Verdict
	// approval is what would make the device's content the volume's, and approved whether an operator has given it.
	approval identity.Approval
	approved bool
}

// begin waits for the volume's device, and keeps other volumes away from it until end is called.
func (s *Stager) begin(op *operation, volume node.Volume) (*attempt, error) {
	record, err := s.load(volume.VolumeID)
	if err != nil {
		return nil, err
	}
	s.enter(op, "waiting for a data disk at LUN %d", volume.LUN)
	ctx, cancel := context.WithTimeout(op.ctx, s.config.DeviceWait)
	defer cancel()
	found, err := s.config.Finder.Wait(ctx, volume.LUN, volume.Partition)
	switch {
	case errors.Is(err, device.ErrAmbiguous):
		return nil, reason.AmbiguousDevice.Errorf("LUN %d: %v", volume.LUN, err)
	case errors.Is(err, device.ErrAbsent) && op.ctx.Err() != nil:
		return nil, fmt.Errorf("LUN %d: %w: %w", volume.LUN, err, op.ctx.Err())
	case errors.Is(err, device.ErrAbsent):
		return nil, reason.DeviceMissing.Errorf("LUN %d, after %s: %v; check that the disk is attached to this VM", volume.LUN, s.config.DeviceWait, err)
	case err != nil:
		return nil, reason.DeviceUnreadable.Errorf("LUN %d: %v", volume.LUN, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if other, taken := s.devices[found.Number]; taken {
		found.Close()
		return nil, fault.Busy.Errorf("%s at LUN %d is being examined for %q; try again", found.Path, volume.LUN, other)
	}
	s.devices[found.Number] = volume.VolumeID
	return &attempt{Stager: s, op: op, volume: volume, device: found, record: record}, nil
}

func (a *attempt) end() {
	a.device.Close()
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.devices, a.device.Number)
}

// where names the device in messages.
func (a *attempt) where() string { return fmt.Sprintf("%s at LUN %d", a.device.Path, a.volume.LUN) }

func (a *attempt) unreadable(err error) error {
	return reason.DeviceUnreadable.Errorf("%s cannot be read: %v", a.where(), err)
}

// approvalHint tells an operator how to overrule a refusal.
func (a *attempt) approvalHint() string {
	return "if you have made sure that it is the volume's disk, " + a.howToApprove(a.approval)
}

func (a *attempt) howToApprove(approval identity.Approval) string {
	return "create the file " + a.config.Records.ApprovalPath(a.volume.VolumeID, approval) + " in the node plugin's container"
}

// verify decides whether the device is the volume's. It writes nothing.
// mountedHere means that its filesystem is mounted at the staging path already.
func (a *attempt) verify(stagingPath string, mountedHere bool) error {
	a.enter(a.op, "verifying %s", a.where())
	evidence, err := a.gatherEvidence()
	if err != nil {
		return err
	}
	if evidence.InService, evidence.UsedAs, err = a.rawUse(stagingPath, evidence.Others); err != nil {
		return err
	}
	evidence.InService = mountedHere || (evidence.InService && a.volume.Raw)
	if err := a.judge(evidence); err != nil {
		return err
	}
	switch v := a.verdict; {
	case v.Reason == reason.NoEvidence:
		return v.Reason.Errorf("nothing shows that %s is the volume's disk: %s; check instance metadata, or have the volume detached and attached again, or, %s",
			a.where(), v.Detail, a.approvalHint())
	case v.Approvable:
		return v.Reason.Errorf("%s seems to be another disk: %s; if instance metadata goes on naming it, that passes by itself; otherwise, %s", a.where(), v.Detail, a.approvalHint())
	case !v.Accepted():
		return v.Reason.Errorf("%s seems to be another disk: %s; if this lasts, have the volume detached and attached again", a.where(), v.Detail)
	}
	if !a.record.Describes(a.volume.Expected) {
		a.record = identity.Record{VolumeID: a.record.VolumeID}
	}
	return a.unchanged()
}

// gatherEvidence collects all the evidence but instance metadata.
func (a *attempt) gatherEvidence() (identity.Evidence, error) {
	diskSize, err := a.device.DiskSize()
	if err == nil && diskSize != a.volume.SizeBytes {
		// The kernel may still have the size of the disk that was here before.
		ctx, cancel := context.WithTimeout(a.op.ctx, staleSizeWait)
		defer cancel()
		diskSize, err = a.config.Finder.WaitForSize(ctx, a.device.Disk, a.volume.SizeBytes)
	}
	if err == nil {
		a.size, err = a.device.Number.Size()
	}
	if err != nil {
		return identity.Evidence{}, a.unreadable(err)
	}
	// Another node's SCSI reservation can make a shared block volume unreadable here.
	if a.super, err = filesystem.ReadSuperblock(a.device); err != nil && !a.volume.Raw {
		return identity.Evidence{}, a.unreadable(err)
	}
	if a.super.Unfinished {
		a.super = filesystem.Superblock{}
	}
	a.approval = identity.ContentApproval(a.super.UUID)
	a.approved = a.config.Records.Approved(a.volume.VolumeID, a.approval)
	return identity.Evidence{
		SizeBytes: diskSize, UUID: a.super.UUID, Instance: a.device.Instance,
		Own: a.record, Others: a.config.Records.Others(a.volume.VolumeID), Approved: a.approved, TrustLUN: a.config.TrustLUN,
	}, nil
}

// stagedAt reports whether the record has this very device as staged at path.
func (a *attempt) stagedAt(path string) bool {
	return a.record.StagingPath == path && a.record.Instance == a.device.Instance
}

// rawUse finds the pods that have the device itself: as this volume, and as which other. A filesystem's mounts are found later.
// Another plugin leaves no record, but the kubelet names both a raw volume's staging path and the directory of its targets after the PersistentVolume.
func (a *attempt) rawUse(stagingPath string, others []identity.Record) (asThis bool, asOther string, _ error) {
	table, err := mount.Read()
	for _, target := range rawMountsIn(table, a.device.Number).Paths() {
		dir := filepath.Dir(target)
		recorded := slices.IndexFunc(others, func(other identity.Record) bool { return slices.Contains(other.Targets, target) })
		switch {
		case recorded >= 0 && !a.volume.Is(others[recorded]):
			asOther = others[recorded].VolumeID
		case recorded >= 0, slices.Contains(a.record.Targets, target), filepath.Base(dir) == filepath.Base(stagingPath):
			asThis = true
		case strings.HasSuffix(filepath.Dir(dir), "/volumeDevices/publish"):
			asOther = filepath.Base(dir)
		}
	}
	return asThis, asOther, err
}

func (a *attempt) mayFormat() bool {
	return a.super.Type == "" && !a.volume.Raw && !a.volume.ReadOnly && !a.volume.Direct
}

// unchanged makes sure, after a wait and before a write, that the LUN still holds the device that was verified.
func (a *attempt) unchanged() error {
	now, err := a.config.Finder.Open(a.volume.LUN, a.volume.Partition)
	if err == nil {
		defer now.Close()
	}
	if err != nil || now.Instance != a.device.Instance || now.Path != a.device.Path {
		return reason.DeviceMissing.Errorf("%s went away while it was being staged", a.where())
	}
	return nil
}

// saveStaged stores that the device is the volume, as staged at path.
func (a *attempt) saveStaged(path string) error {
	r := &a.record
	r.Learn(a.volume.Expected, identity.Evidence{Now: time.Now(), UUID: a.super.UUID, Instance: a.device.Instance}, a.verdict.Proof)
	r.Device, r.StagingPath, r.Intent, r.Release = a.device.Number.String(), path, nil, nil
	return a.config.Records.Save(*r)
}

// finishAccepted counts an unverified device, prunes old records and removes the approval that was used.
func (a *attempt) finishAccepted() error {
	if a.verdict.ByLUN && a.op.name == "stage" {
		a.metrics.unverified.Inc()
		a.config.Log.Info("only its LUN identifies the volume's disk", "volume", a.volume.VolumeID, "lun", a.volume.LUN)
	}
	a.config.Records.Prune()
	return a.consumeContentApproval()
}

func (a *attempt) consumeContentApproval() error {
	if !a.approved {
		return nil
	}
	a.approved = false
	return a.consume(a.approval)
}

func (a *attempt) consume(approval identity.Approval) error {
	a.warn(a.volume.VolumeID, reason.ApprovalUsed, a.where()+" was accepted on an operator's approval")
	return a.config.Records.ConsumeApproval(a.volume.VolumeID, approval)
}
