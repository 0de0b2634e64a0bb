package identity

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Origin says how a disk got its first contents.
type Origin int

// The origins.
const (
	OriginUnknown Origin = iota
	OriginEmpty
	OriginCopy
)

// Expected describes the disk that the caller expects at a LUN. Only VolumeID and LUN are always known.
type Expected struct {
	VolumeID string
	LUN      int
	UniqueID string
	VMID     string
	// AttachedAt is when the controller saw the disk at the LUN, by the controller's clock.
	AttachedAt time.Time
	// SizeBytes is a lower bound.
	SizeBytes int64
	Origin    Origin
	// Raw marks a block volume, whose owner may write anything to it.
	Raw bool
}

// Evidence is what the node sees at that LUN.
type Evidence struct {
	Now       time.Time
	SizeBytes int64
	// UUID is that of the filesystem on the device, if it has one.
	UUID string
	// Instance identifies this attachment of the device. It changes when the kernel sees the disk leave.
	Instance string
	// InService means that the device is mounted at the volume's own path already, and UsedAs names another volume whose pod has it.
	InService bool
	UsedAs    string
	Metadata  Hearing
	// Own is the volume's record, and zero if it has none. Others are those of other volumes.
	Own    Record
	Others []Record
	// Approved means that an operator has accepted this content for this volume, and TrustLUN that they accept any device that nothing speaks against.
	Approved, TrustLUN bool
}

// Verdict says whether the device is the expected disk.
type Verdict struct {
	// Reason and Detail say why it is refused. They are empty if it is accepted.
	Reason reason.Reason
	Detail string
	// Approvable means that an operator's approval would overrule the refusal.
	Approvable bool
	// Proof is how sure an acceptance is, and ByLUN that no witness spoke at all.
	Proof Proof
	ByLUN bool
	// Named means that instance metadata names the disk at this LUN, and Heard that it speaks for or against.
	Named, Heard bool
	// Final means that nothing that metadata could say would change the verdict.
	Final bool
}

// Accepted reports whether the device may be used as the volume.
func (v Verdict) Accepted() bool { return v.Reason == "" }

// Judge decides whether a device is the expected disk. It reads and writes nothing.
//
// What the node knows for certain refuses at once. Then three witnesses speak for the device,
// against it, or not at all, and it is accepted if more speak for it than against.
func Judge(want Expected, e Evidence) Verdict {
	switch {
	case e.UsedAs != "":
		return Verdict{Reason: reason.DeviceInUse, Detail: fmt.Sprintf("a pod is using it as %q", e.UsedAs), Final: true}
	case e.SizeBytes < want.SizeBytes:
		return Verdict{Reason: reason.DiskTooSmall, Detail: fmt.Sprintf("it has %d bytes, and the volume had %d when it was attached", e.SizeBytes, want.SizeBytes), Final: true}
	}
	attachment, metadata, contents := want.witnesses(e)
	v := Verdict{Named: metadata.votes > 0, Heard: metadata.votes != 0, Final: attachment.firsthand()+contents.firsthand() >= 2}
	switch votes := attachment.votes + metadata.votes + contents.votes; {
	case attachment.firsthand()+metadata.firsthand()+contents.firsthand() >= 2, e.Approved && metadata.votes >= 0:
		v.Proof = Sure
	case votes > 0 && attachment.firsthand()+contents.firsthand() > 0:
		v.Proof = Likely
	case votes > 0:
		v.Proof = Guessed
	case metadata.votes < 0:
		v.Reason, v.Detail = metadata.reason, metadata.detail
	case contents.votes < 0:
		v.Reason, v.Detail, v.Approvable = contents.reason, contents.detail, true
	case e.TrustLUN:
		v.Proof, v.ByLUN = Guessed, true
	default:
		v.Reason, v.Detail, v.Approvable = reason.NoEvidence, "its attachment is not new, instance metadata does not name it, and its contents do not tell", true
	}
	return v
}

// Change says that the device under a volume's mount seems to be another disk by now. It is zero if nothing suggests that.
type Change struct {
	Detail string
	// Certain means that two witnesses agree.
	Certain bool
}

// JudgeMount looks for a disk that took a staged volume's LUN without the kernel noticing.
// mayLag means that metadata has yet to name the volume, which was staged on other evidence.
func JudgeMount(lun int, e Evidence, mayLag bool) Change {
	want := Expected{VolumeID: e.Own.VolumeID, UniqueID: e.Own.UniqueID, LUN: lun, Raw: e.Own.Raw}
	_, metadata, _ := want.witnesses(e)
	replaced := !want.Raw && e.Own.UUID != "" && e.Own.Instance == e.Instance && e.UUID != e.Own.UUID
	switch {
	case replaced:
		return Change{fmt.Sprintf("it no longer holds the filesystem %s", e.Own.UUID), metadata.votes < 0}
	case metadata.votes < 0 && !mayLag:
		return Change{Detail: metadata.detail}
	}
	return Change{}
}

// Learn puts into a volume's record what the node has just accepted as its device.
func (r *Record) Learn(want Expected, e Evidence, proof Proof) {
	if r.UUID != e.UUID || r.Instance != e.Instance || proof.outranks(r.Proof) {
		r.Proof = proof
	}
	r.UniqueID, r.UUID, r.NextUUID, r.Raw = cmp.Or(want.UniqueID, r.UniqueID), e.UUID, "", want.Raw
	r.Instance, r.StagedAt = e.Instance, e.Now
}

// Is reports whether another volume's record is about this very disk, as after a move to another resource group.
func (want Expected) Is(other Record) bool {
	return SameVolume(want.VolumeID, other.VolumeID) || (want.UniqueID != "" && strings.EqualFold(want.UniqueID, other.UniqueID))
}

// SameVolume compares two volume IDs as the controller does, which forgives a misspelt fixed word.
func SameVolume(a, b string) bool {
	diskA, errA := azure.ParseID(a, azure.TypeDisk)
	diskB, errB := azure.ParseID(b, azure.TypeDisk)
	return strings.EqualFold(a, b) || errA == nil && errB == nil && diskA.Equal(diskB)
}

// differ reports whether two IDs are both known and not the same.
func differ(a, b string) bool { return a != "" && b != "" && !strings.EqualFold(a, b) }
