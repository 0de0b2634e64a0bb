package identity

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// NewFor is how long an attachment is a witness. It covers the wait for the device and two of kubelet's longest pauses.
	NewFor = 5 * time.Minute
	// clockSlack is by how much the controller's clock may be ahead before a time counts as in the future.
	clockSlack = 5 * time.Second
)

// testimony is what one witness says: votes is positive for the device, negative against it, and zero if it cannot tell.
type testimony struct {
	votes int
	// reason and detail are those of an objection.
	reason reason.Reason
	detail string
	// hearsay marks a vote that rests on somebody's earlier decision, of which nothing more is known.
	hearsay bool
}

// firsthand counts the votes for the device that the node may learn from.
func (t testimony) firsthand() int {
	if t.hearsay {
		return 0
	}
	return max(t.votes, 0)
}

var speaksFor = testimony{votes: 1}

func objects(why reason.Reason, format string, args ...any) testimony {
	return testimony{votes: -1, reason: why, detail: fmt.Sprintf(format, args...)}
}

func (want Expected) witnesses(e Evidence) (attachment, metadata, contents testimony) {
	if !e.Own.Describes(want) {
		e.Own = Record{}
	}
	e.Others = slices.DeleteFunc(slices.Clone(e.Others), want.Is)
	if want.IsNew(e.Now) && (e.Metadata.Answer == nil || !differ(want.VMID, e.Metadata.Answer.VMID)) {
		attachment = speaksFor
	}
	contents = want.askContents(e)
	if want.Raw && attachment.votes > 0 && contents.reason != reason.DeviceKnownAsAnother {
		contents.votes = max(contents.votes, 0) // Its owner may have written anything since.
	}
	if attachment.votes > 0 && e.Own.Instance == e.Instance && e.Own.Proof != Sure {
		contents.votes = min(contents.votes, 0) // What the node learned from this attachment is no second witness.
	}
	return attachment, want.askMetadata(e), contents
}

// IsNew reports whether the controller saw the disk at the LUN a moment ago.
func (want Expected) IsNew(now time.Time) bool {
	age := now.Sub(want.AttachedAt)
	return age > -clockSlack && age < NewFor
}

// A Hearing is what instance metadata has said about one device, perhaps over several calls. A failed request adds nothing to it.
type Hearing struct {
	// Answer is the latest, or nil.
	Answer *imds.Instance
	// Steady means that every answer has named the volume for longer than metadata lags.
	Steady     bool
	namedSince time.Time
}

// Hear takes in an answer.
func (h *Hearing) Hear(want Expected, answer *imds.Instance, now time.Time, longestLag time.Duration) {
	if !want.namedBy(answer) {
		*h = Hearing{Answer: answer}
		return
	}
	h.Answer, h.namedSince = answer, cmp.Or(h.namedSince, now)
	h.Steady = now.Sub(h.namedSince) >= longestLag
}

func (want Expected) namedBy(answer *imds.Instance) bool {
	return SameVolume(answer.DataDisks[want.LUN], want.VolumeID)
}

func (want Expected) askMetadata(e Evidence) testimony {
	answer := e.Metadata.Answer
	switch {
	case answer == nil:
		return testimony{}
	case want.namedBy(answer) && e.Metadata.Steady:
		return testimony{votes: 2}
	case want.namedBy(answer):
		return speaksFor
	}
	if listed := answer.DataDisks[want.LUN]; listed != "" {
		// If the node knows that disk's filesystem, and sees this volume's instead, the answer is out of date.
		if want.recognises(e) && slices.ContainsFunc(e.Others, func(other Record) bool {
			return SameVolume(other.VolumeID, listed) && other.Proof == Sure && !other.Raw && other.UUID != e.UUID
		}) {
			return testimony{}
		}
		return objects(reason.MetadataNamesAnotherDisk, "instance metadata lists %q at LUN %d", listed, want.LUN)
	}
	for lun, id := range answer.DataDisks {
		if SameVolume(id, want.VolumeID) {
			return objects(reason.MetadataNamesAnotherDisk, "instance metadata lists the volume at LUN %d", lun)
		}
	}
	if differ(want.VMID, answer.VMID) {
		return objects(reason.AttachedToAnotherVM, "the volume was attached to VM %q, and this is VM %q", want.VMID, answer.VMID)
	}
	return testimony{}
}

// askContents reads the marker and the node's records. No record that may be mistaken can object, so that none locks out a true owner.
func (want Expected) askContents(e Evidence) testimony {
	own := e.Own
	for _, other := range e.Others {
		superseded := own.Instance == e.Instance && own.StagedAt.After(other.StagedAt)
		if other.Proof == Sure && other.Instance == e.Instance && (other.Raw || other.UUID == e.UUID) && !superseded {
			return objects(reason.DeviceKnownAsAnother, "it was staged as %q and has not been detached since", other.VolumeID)
		}
	}
	// A pod may write anything to its raw volume. After an unstage, the record says what it left.
	stayed := own.Proof != Guessed && own.Instance == e.Instance && (own.UUID == e.UUID || (want.Raw && own.StagingPath != ""))
	if stayed || want.recognises(e) {
		return speaksFor
	}
	changed := own.KnowsFilesystemOf(want)
	if e.InService && !changed {
		return testimony{votes: 1, hearsay: true}
	}
	switch {
	case IsMarker(e.UUID) && changed:
		return objects(reason.ForeignFilesystem, "its filesystem %s was made for another disk, and the volume had %s when it was last staged here", e.UUID, own.UUID)
	case IsMarker(e.UUID) && want.Origin != OriginCopy:
		return objects(reason.ForeignFilesystem, "its filesystem %s was made for another disk, and the volume is not known to be a copy", e.UUID)
	case changed:
		return objects(reason.FilesystemChanged, "its filesystem is %s, and the volume had %s when it was last staged here", cmp.Or(e.UUID, "none"), own.UUID)
	}
	return testimony{}
}

// recognises reports whether the filesystem is the volume's, by its marker or its record. So is that of a copy.
func (want Expected) recognises(e Evidence) bool {
	return want.isOwnMarker(e.UUID) || (e.UUID != "" && e.Own.Proof != Guessed && (e.UUID == e.Own.UUID || e.UUID == e.Own.NextUUID))
}
