package identity

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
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
	// SizeBytes is a lower bound.
	SizeBytes int64
	Origin    Origin
	// Raw marks a block volume, whose owner may write anything to it.
	Raw bool
}

// Evidence is what the node sees at that LUN.
type Evidence struct {
	SizeBytes int64
	// UUID is that of the filesystem on the device, if it has one.
	UUID string
	// Instance identifies this attachment of the device. It changes when the disk is detached.
	Instance string
	// Metadata is nil if the service gave no answer.
	Metadata *imds.Instance
	// Own is the volume's record, and zero if it has none. Others are those of other volumes.
	Own    Record
	Others []Record
	// Approved means that an operator has accepted this content for this volume.
	Approved bool
}

// Status says whether the device is the expected disk.
type Status int

const (
	// Unverified is no evidence either way.
	Unverified Status = iota
	// Verified is evidence that it is, and none against.
	Verified
	// Disputed means that instance metadata names the disk, and weaker evidence disagrees.
	// Metadata may lag, so it wins only if it keeps giving that answer.
	Disputed
	// Mismatch is evidence that it is another disk.
	Mismatch
)

// Verdict is the outcome of weighing the evidence.
type Verdict struct {
	Status Status
	// Confirmed means that instance metadata names this disk at this LUN.
	Confirmed bool
	// Reason and Detail say why it may be another disk.
	Reason reason.Reason
	Detail string
	// Approvable means that an operator's approval would overrule it.
	Approvable bool
}

// Judge decides whether a device is the expected disk. It reads and writes nothing.
func Judge(want Expected, e Evidence) Verdict {
	confirmed := e.Metadata != nil && SameVolume(e.Metadata.DataDisks[want.LUN], want.VolumeID)
	if why, detail := want.contradiction(e, confirmed); why != "" {
		return Verdict{Status: Mismatch, Reason: why, Detail: detail}
	}
	if e.Approved {
		return Verdict{Status: Verified, Confirmed: confirmed}
	}
	if !e.Own.Describes(want) {
		e.Own = Record{}
	}
	recognised := want.recognises(e)
	doubt := want.knownAsAnother(e)
	if !recognised {
		if content := want.doubtAboutContent(e); content.reason != "" && (doubt.reason == "" || content.strong) {
			doubt = content
		}
	}
	verdict := Verdict{Confirmed: confirmed, Reason: doubt.reason, Detail: doubt.detail, Approvable: true}
	switch {
	case doubt.reason != "" && confirmed && !doubt.strong:
		verdict.Status = Disputed
	case doubt.reason != "":
		verdict.Status = Mismatch
	case confirmed || recognised:
		verdict.Status = Verified
	}
	return verdict
}

// contradiction finds a mismatch that neither the disk's contents nor an approval can overrule.
func (want Expected) contradiction(e Evidence, confirmed bool) (why reason.Reason, detail string) {
	if e.SizeBytes < want.SizeBytes {
		return reason.DiskTooSmall, fmt.Sprintf("it has %d bytes, and the volume had %d when it was attached", e.SizeBytes, want.SizeBytes)
	}
	if confirmed || e.Metadata == nil {
		return "", ""
	}
	if other := e.Metadata.DataDisks[want.LUN]; other != "" {
		return reason.MetadataNamesAnotherDisk, fmt.Sprintf("instance metadata lists %q at that LUN", other)
	}
	for lun, id := range e.Metadata.DataDisks {
		if SameVolume(id, want.VolumeID) {
			return reason.MetadataNamesAnotherDisk, fmt.Sprintf("instance metadata lists the volume at LUN %d", lun)
		}
	}
	if differ(want.VMID, e.Metadata.VMID) {
		return reason.AttachedToAnotherVM, fmt.Sprintf("the volume was attached to VM %q, and this is VM %q", want.VMID, e.Metadata.VMID)
	}
	return "", ""
}

// recognises reports whether the device is known as this volume by its marker or its record.
func (want Expected) recognises(e Evidence) bool {
	if m, ok := parseMarker(e.UUID); ok && m.sameDisk(want.marker()) {
		return true
	}
	// A pod may write anything to its raw volume. After an unstage, the record says what it left.
	if want.Raw && e.Own.StagingPath != "" && e.Own.Instance == e.Instance {
		return true
	}
	return e.UUID != "" && (e.UUID == e.Own.UUID || e.UUID == e.Own.NextUUID)
}

// A doubt is a sign that the device is another disk. A strong one has no likely harmless
// cause, so it wins even over instance metadata, which may be out of date.
type doubt struct {
	reason reason.Reason
	detail string
	strong bool
}

// knownAsAnother finds that the device has not left the kernel since it was staged as another volume.
func (want Expected) knownAsAnother(e Evidence) doubt {
	for _, other := range e.Others {
		superseded := e.Own.Instance == e.Instance && e.Own.StagedAt.After(other.StagedAt)
		unchanged := other.Raw || other.UUID == e.UUID
		if other.Instance == e.Instance && unchanged && !superseded && !want.renamedFrom(other) {
			return doubt{reason: reason.DeviceKnownAsAnother, detail: fmt.Sprintf("it was staged as %q and has not been detached since", other.VolumeID)}
		}
	}
	return doubt{}
}

// doubtAboutContent examines a filesystem that is not recognised as the volume's.
func (want Expected) doubtAboutContent(e Evidence) doubt {
	// Whether a device with no filesystem may get one is decided when it comes to formatting.
	if e.UUID == "" && !want.Raw {
		return doubt{}
	}
	marked := IsMarker(e.UUID)
	madeFor := ""
	if marked {
		madeFor = "another disk"
	}
	for _, other := range e.Others {
		if other.Native && other.UUID == e.UUID && e.UUID != "" && !want.renamedFrom(other) {
			madeFor = fmt.Sprintf("%q", other.VolumeID)
		}
	}
	changed := e.Own.UUID != ""
	foreign := doubt{reason: reason.ForeignFilesystem, detail: fmt.Sprintf("its filesystem %s was made for %s", e.UUID, madeFor)}
	switch {
	case madeFor != "" && changed:
		foreign.detail += ", and the volume had " + e.Own.UUID + " when it was last staged here"
		foreign.strong = !want.Raw
	case madeFor != "" && want.Origin == OriginEmpty:
		foreign.detail += ", and the volume is not a copy"
		foreign.strong = !want.Raw
	case marked && want.Origin == OriginUnknown:
		foreign.detail += ", and nothing says that the volume is a copy"
	case changed:
		return doubt{reason: reason.FilesystemChanged, detail: fmt.Sprintf("its filesystem is %s, and the volume had %s when it was last staged here", cmp.Or(e.UUID, "none"), e.Own.UUID)}
	default:
		return doubt{}
	}
	return foreign
}

// renamedFrom reports whether another volume's record is about this very disk, as after a move to another resource group.
func (want Expected) renamedFrom(other Record) bool {
	return want.UniqueID != "" && strings.EqualFold(want.UniqueID, other.UniqueID)
}

// SameVolume compares two volume IDs as the controller does, which forgives a misspelt fixed word.
func SameVolume(a, b string) bool {
	diskA, errA := azure.ParseID(a, azure.TypeDisk)
	diskB, errB := azure.ParseID(b, azure.TypeDisk)
	return strings.EqualFold(a, b) || errA == nil && errB == nil && diskA.Equal(diskB)
}

// differ reports whether two IDs are both known and not the same.
func differ(a, b string) bool { return a != "" && b != "" && !strings.EqualFold(a, b) }
