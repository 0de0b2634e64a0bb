package staging

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// formatEvidence is all that the decision to format rests on, for a device that shows no usable filesystem.
type formatEvidence struct {
	volume node.Volume
	record identity.Record
	// signature is what blkid sees, instance is the device's Instance, and size is that of the partition if the volume is one.
	signature, instance string
	size                int64
	verdict             identity.Verdict
	// An operator has approved the blank disk as the volume's, or a second format over an unfinished one.
	approved, redoApproved bool
	// scan is nil until the device has been searched for data.
	scan *blankScan

	// These only go into messages.
	where, approvalHint, howToApproveRedo string
}

type blankScan struct {
	// data says where some was found. It is empty for a blank device.
	data     string
	diskSize int64
}

type formatStep int

const (
	// doNotFormat comes with a refusal.
	doNotFormat formatStep = iota
	// scanFirst asks for a scan, and then for another judgement.
	scanFirst
	formatBlank
	// formatAgain overwrites what an interrupted format of ours left.
	formatAgain
)

// judgeFormat decides whether a device may be formatted. It reads and writes nothing.
func judgeFormat(e formatEvidence) (formatStep, error) {
	// blkid already sees an xfs when mkfs has only begun it.
	unfinished := e.record.Intent != nil && (e.signature == "" || e.signature == string(fsoptions.XFS))
	switch {
	case unfinished && (e.redoApproved || e.interrupted()):
		return formatAgain, nil
	case unfinished && e.signature != "":
		return doNotFormat, e.refuseRedo("holds an unfinished xfs")
	case e.signature != "":
		return doNotFormat, reason.NotBlank.Errorf("%s holds %s, not a whole %s filesystem, and will not be formatted",
			e.where, e.signature, e.volume.Filesystem.Type)
	case e.scan == nil:
		return scanFirst, nil
	case e.scan.data != "" && unfinished:
		return doNotFormat, e.refuseRedo("has no filesystem, and " + e.scan.data)
	case e.scan.data != "":
		return doNotFormat, reason.NotBlank.Errorf("%s has no filesystem signature, and %s. "+
			"It may be a damaged filesystem and will not be formatted; take a snapshot, then repair it", e.where, e.scan.data)
	case e.approved:
		return formatBlank, nil
	case e.earlierUse() != "":
		return doNotFormat, reason.NotNew.Errorf("%s looks blank, but the volume %s, so it will not be formatted; %s",
			e.where, e.earlierUse(), e.approvalHint)
	case !e.verdict.Named && e.volume.SizeBytes != 0 && e.scan.diskSize != e.volume.SizeBytes:
		return doNotFormat, reason.UnexpectedSize.Errorf("%s is blank and has %d bytes, the volume had %d when it was attached, "+
			"and instance metadata does not name it; %s", e.where, e.scan.diskSize, e.volume.SizeBytes, e.approvalHint)
	}
	return formatBlank, nil
}

// interrupted reports whether the disk has stayed on this node since the record's format began, so that nobody else has written to it.
func (e formatEvidence) interrupted() bool {
	intent, v := e.record.Intent, e.volume
	sameAttachment := intent.Instance == e.instance && intent.LUN == v.LUN && strings.EqualFold(intent.VMID, v.VMID)
	// The kernel can miss a quick swap of disks, so the evidence that allowed a marker then must be there now.
	return intent.SizeBytes <= e.size && sameAttachment && (e.verdict.Named || e.verdict.Proof != identity.Guessed || intent.UUID != v.Marker())
}

// earlierUse says why the volume should not be blank. It is empty for a new volume.
// A copy or a raw volume may well be, but then something more than its LUN must show that this is its disk.
func (e formatEvidence) earlierUse() string {
	switch {
	case e.record.KnowsFilesystemOf(e.volume.Expected), e.record.UUID != "" && e.verdict.ByLUN:
		return "had the filesystem " + e.record.UUID + " when it was last staged here"
	case !e.verdict.ByLUN:
	case e.record.Raw:
		return "was last staged here as a block volume"
	case e.volume.Origin == identity.OriginCopy:
		return "is a copy of a disk or snapshot"
	}
	return ""
}

func (e formatEvidence) refuseRedo(seen string) error {
	return reason.NotBlank.Errorf("%s %s. A format was cut short here, but the disk may have been used since; "+
		"if you have made sure that it was not, %s to format it again", e.where, seen, e.howToApproveRedo)
}

// format makes the volume's filesystem, if judgeFormat allows it.
func (a *attempt) format(signature string) error {
	e := formatEvidence{
		volume: a.volume, record: a.record, signature: signature, instance: a.device.Instance, size: a.size,
		verdict: a.verdict, approved: a.approved, where: a.where(), approvalHint: a.approvalHint(),
	}
	if intent := a.record.Intent; intent != nil {
		e.redoApproved = intent.SizeBytes <= a.size && a.config.Records.Approved(a.volume.VolumeID, intent.RedoApproval())
		e.howToApproveRedo = a.howToApprove(intent.RedoApproval())
	}
	step, err := judgeFormat(e)
	if err != nil {
		return err
	}
	return a.runJob(a.op, formatJob, a.heavy, func(ctx context.Context) error {
		if err := a.unchanged(); err != nil {
			return err
		}
		// The scan comes after the wait for a slot, so that its result is fresh when mkfs starts.
		if step == formatAgain {
			a.warn(a.volume.VolumeID, reason.FormatRedone, "formatting "+a.where()+" again, since the last format was cut short")
		} else if err := a.scanAndJudge(ctx, e); err != nil {
			return err
		}
		// Approvals are removed before the first write, so that no failure leaves them behind.
		if e.redoApproved {
			if err := a.consume(a.record.Intent.RedoApproval()); err != nil {
				return err
			}
		}
		if err := a.consumeContentApproval(); err != nil {
			return err
		}
		return a.makeFilesystem(ctx)
	})
}

func (a *attempt) scanAndJudge(ctx context.Context, e formatEvidence) error {
	e.scan = &blankScan{}
	switch err := filesystem.ProveBlank(ctx, a.device, a.size); {
	case errors.Is(err, filesystem.ErrNotBlank):
		e.scan.data = err.Error()
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return a.unreadable(err)
	default:
		if e.scan.diskSize, err = a.device.DiskSize(); err != nil {
			return a.unreadable(err)
		}
	}
	_, err := judgeFormat(e)
	return err
}

func (a *attempt) makeFilesystem(ctx context.Context) error {
	// A marker on the wrong disk would make it pass as this volume's from then on.
	id := uuid.NewString()
	if a.verdict.Proof != identity.Guessed {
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
	a.record.UUID, a.record.Proof = id, a.verdict.Proof
	return nil
}
