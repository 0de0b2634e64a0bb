package staging

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// minMetadataWait is the least time that metadata gets to object to a disk that is already recognised.
	minMetadataWait = time.Second
	// shortWait is how long it gets to catch up when nothing is about to be formatted.
	shortWait = 2 * time.Second
)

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
func (a *attempt) verify() error {
	a.enter(a.op, "verifying %s", a.where())
	evidence, err := a.gatherEvidence()
	if err != nil {
		return err
	}
	if err := a.consultMetadata(evidence); err != nil {
		return err
	}
	switch v := a.verdict; {
	case v.Status == identity.Mismatch && v.Approvable:
		return v.Reason.Errorf("%s seems to be another disk: %s; %s", a.where(), v.Detail, a.approvalHint())
	case v.Status == identity.Mismatch:
		return v.Reason.Errorf("%s seems to be another disk: %s; if this lasts, have the volume detached and attached again", a.where(), v.Detail)
	case v.Status == identity.Unverified && a.config.Strict:
		return reason.NoEvidence.Errorf("nothing shows that %s is the volume's disk, and --strict-disk-identity is set; check instance metadata, or, %s", a.where(), a.approvalHint())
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
		ctx, cancel := context.WithTimeout(a.op.ctx, minMetadataWait)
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
		Own: a.record, Others: a.config.Records.Others(a.volume.VolumeID), Approved: a.approved,
	}, nil
}

// consultMetadata asks instance metadata until the verdict is one that more waiting should not change.
func (a *attempt) consultMetadata(evidence identity.Evidence) error {
	start := time.Now()
	withoutMetadata, answered := identity.Judge(a.volume.Expected, evidence), start
	a.verdict = withoutMetadata
	for first := true; first || time.Since(start) < a.metadataTimeout(); first = false {
		ctx, cancel := context.WithDeadline(a.op.ctx, start.Add(max(a.metadataTimeout(), minMetadataWait, a.config.MetadataWait/10)))
		instance, err := a.config.Metadata.Read(ctx)
		cancel()
		switch {
		case a.op.ctx.Err() != nil:
			return fmt.Errorf("wait for instance metadata: %w", a.op.ctx.Err())
		case errors.Is(err, imds.ErrOff), errors.Is(err, imds.ErrUnreachable):
			return nil
		case err != nil:
			// A failed request does not cancel an earlier answer.
			a.config.Log.Debug("no answer from instance metadata", "volume", a.volume.VolumeID, "error", err)
			continue
		}
		evidence.Metadata, answered = instance, time.Now()
		a.verdict = identity.Judge(a.volume.Expected, evidence)
		if a.verdict.Status == identity.Verified && (a.verdict.Confirmed || !a.mayFormat()) {
			return nil
		}
	}
	// Metadata that answered once and then failed has not shown that it was up to date.
	if a.verdict.Status == identity.Disputed && answered.Sub(start) < a.config.MetadataWait/2 {
		a.verdict = withoutMetadata
	}
	return nil
}

func (a *attempt) mayFormat() bool {
	return a.super.Type == "" && !a.volume.Raw && !a.volume.ReadOnly && !a.volume.Direct
}

// metadataTimeout is how long to keep asking metadata, given the verdict so far.
func (a *attempt) metadataTimeout() time.Duration {
	switch status := a.verdict.Status; {
	case status == identity.Mismatch:
	case a.mayFormat(), status == identity.Disputed, status == identity.Unverified && a.config.Strict:
		return a.config.MetadataWait
	case status == identity.Verified:
		return 0
	}
	return min(shortWait, a.config.MetadataWait)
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
	if r.UUID != a.super.UUID {
		r.Native = false
	}
	r.Native = r.Native || a.volume.Origin == identity.OriginEmpty && !a.volume.Raw
	if a.volume.UniqueID != "" {
		r.UniqueID = a.volume.UniqueID
	}
	r.UUID, r.NextUUID, r.Raw, r.Intent, r.Release = a.super.UUID, "", a.volume.Raw, nil, nil
	r.Device, r.Instance, r.StagedAt, r.StagingPath = a.device.Number.String(), a.device.Instance, time.Now(), path
	return a.config.Records.Save(*r)
}

// finishAccepted counts an unverified device, prunes old records and removes the approval that was used.
func (a *attempt) finishAccepted() error {
	if a.verdict.Status == identity.Unverified {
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
