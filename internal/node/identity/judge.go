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

// Claim is what the caller says about a volume. Only VolumeID and LUN are always known.
type Claim struct {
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

// Evidence is what the node sees at the claim's LUN.
type Evidence struct {
	SizeBytes int64
	// UUID is that of the filesystem on the device, if it has one.
	UUID string
	// Instance names this stay of the device in the kernel.
	Instance string
	// Metadata is nil if the service gave no answer.
	Metadata *imds.Instance
	// Own is the volume's record, and zero if it has none. Others are those of other volumes.
	Own    Record
	Others []Record
	// Approved means that an operator has accepted this content for this volume.
	Approved bool
}

// Standing is how a claim fares.
type Standing int

const (
	// Unproven is no evidence either way.
	Unproven Standing = iota
	// Proven is evidence for the claim, and none against it.
	Proven
	// Disputed is instance metadata for the claim, and weaker evidence against it.
	// Metadata may lag, so it prevails only if it goes on saying the same.
	Disputed
	// Refuted is a contradiction.
	Refuted
)

// Verdict is the outcome of weighing the evidence.
type Verdict struct {
	Standing Standing
	// Confirmed means that instance metadata names this disk at this LUN.
	Confirmed bool
	// Reason and Detail say what speaks against the claim.
	Reason reason.Reason
	Detail string
	// Approvable means that an operator's approval would overrule it.
	Approvable bool
}

// Judge weighs the evidence for a claim.
func Judge(c Claim, e Evidence) Verdict {
	confirmed := e.Metadata != nil && SameVolume(e.Metadata.DataDisks[c.LUN], c.VolumeID)
	if why, detail := c.contradiction(e, confirmed); why != "" {
		return Verdict{Standing: Refuted, Reason: why, Detail: detail}
	}
	if e.Approved {
		return Verdict{Standing: Proven, Confirmed: confirmed}
	}
	if !e.Own.Describes(c) {
		e.Own = Record{}
	}
	recognised := c.recognises(e)
	doubt := c.knownAsAnother(e)
	if !recognised {
		if content := c.doubtAboutContent(e); content.reason != "" && (doubt.reason == "" || content.grave) {
			doubt = content
		}
	}
	verdict := Verdict{Confirmed: confirmed, Reason: doubt.reason, Detail: doubt.detail, Approvable: true}
	switch {
	case doubt.reason != "" && confirmed && !doubt.grave:
		verdict.Standing = Disputed
	case doubt.reason != "":
		verdict.Standing = Refuted
	case confirmed || recognised:
		verdict.Standing = Proven
	}
	return verdict
}

// contradiction finds what nothing on the disk can outweigh.
func (c Claim) contradiction(e Evidence, confirmed bool) (why reason.Reason, detail string) {
	if e.SizeBytes < c.SizeBytes {
		return reason.DiskTooSmall, fmt.Sprintf("it has %d bytes, and the volume had %d when it was attached", e.SizeBytes, c.SizeBytes)
	}
	if confirmed || e.Metadata == nil {
		return "", ""
	}
	if other := e.Metadata.DataDisks[c.LUN]; other != "" {
		return reason.MetadataNamesAnotherDisk, fmt.Sprintf("instance metadata lists %q at that LUN", other)
	}
	for lun, id := range e.Metadata.DataDisks {
		if SameVolume(id, c.VolumeID) {
			return reason.MetadataNamesAnotherDisk, fmt.Sprintf("instance metadata lists the volume at LUN %d", lun)
		}
	}
	if differ(c.VMID, e.Metadata.VMID) {
		return reason.AttachedToAnotherVM, fmt.Sprintf("the volume was attached to VM %q, and this is VM %q", c.VMID, e.Metadata.VMID)
	}
	return "", ""
}

// recognises reports whether the device is known as this volume by its marker or its record.
func (c Claim) recognises(e Evidence) bool {
	if m, ok := parseMarker(e.UUID); ok && m.sameDisk(c.marker()) {
		return true
	}
	// A pod may write anything to its raw volume. After an unstage, the record says what it left.
	if c.Raw && e.Own.StagingPath != "" && e.Own.Instance == e.Instance {
		return true
	}
	return e.UUID != "" && (e.UUID == e.Own.UUID || e.UUID == e.Own.NextUUID)
}

// A doubt speaks against a claim. A grave one has no likely innocent cause, so lagging metadata is the better guess.
type doubt struct {
	reason reason.Reason
	detail string
	grave  bool
}

// knownAsAnother finds that the device has not left the kernel since it was staged as another volume.
func (c Claim) knownAsAnother(e Evidence) doubt {
	for _, other := range e.Others {
		superseded := e.Own.Instance == e.Instance && e.Own.StagedAt.After(other.StagedAt)
		unchanged := other.Raw || other.UUID == e.UUID
		if other.Instance == e.Instance && unchanged && !superseded && !c.renamedFrom(other) {
			return doubt{reason: reason.DeviceKnownAsAnother, detail: fmt.Sprintf("it was staged as %q and has not been detached since", other.VolumeID)}
		}
	}
	return doubt{}
}

// doubtAboutContent examines a filesystem that is not recognised as the volume's.
func (c Claim) doubtAboutContent(e Evidence) doubt {
	// Whether a device with no filesystem may get one is decided when it comes to formatting.
	if e.UUID == "" && !c.Raw {
		return doubt{}
	}
	marked := IsMarker(e.UUID)
	madeFor := ""
	if marked {
		madeFor = "another disk"
	}
	for _, other := range e.Others {
		if other.Native && other.UUID == e.UUID && e.UUID != "" && !c.renamedFrom(other) {
			madeFor = fmt.Sprintf("%q", other.VolumeID)
		}
	}
	changed := e.Own.UUID != ""
	foreign := doubt{reason: reason.ForeignFilesystem, detail: fmt.Sprintf("its filesystem %s was made for %s", e.UUID, madeFor)}
	switch {
	case madeFor != "" && changed:
		foreign.detail += ", and the volume had " + e.Own.UUID + " when it was last staged here"
		foreign.grave = !c.Raw
	case madeFor != "" && c.Origin == OriginEmpty:
		foreign.detail += ", and the volume is not a copy"
		foreign.grave = !c.Raw
	case marked && c.Origin == OriginUnknown:
		foreign.detail += ", and nothing says that the volume is a copy"
	case changed:
		return doubt{reason: reason.FilesystemChanged, detail: fmt.Sprintf("its filesystem is %s, and the volume had %s when it was last staged here", cmp.Or(e.UUID, "none"), e.Own.UUID)}
	default:
		return doubt{}
	}
	return foreign
}

// renamedFrom reports whether another volume's record is about this very disk, as after a move to another resource group.
func (c Claim) renamedFrom(other Record) bool {
	return c.UniqueID != "" && strings.EqualFold(c.UniqueID, other.UniqueID)
}

// SameVolume compares two volume IDs as the controller does, which forgives a misspelt fixed word.
func SameVolume(a, b string) bool {
	diskA, errA := azure.ParseID(a, azure.TypeDisk)
	diskB, errB := azure.ParseID(b, azure.TypeDisk)
	return strings.EqualFold(a, b) || errA == nil && errB == nil && diskA.Equal(diskB)
}

// differ reports whether two IDs are both known and not the same.
func differ(a, b string) bool { return a != "" && b != "" && !strings.EqualFold(a, b) }
