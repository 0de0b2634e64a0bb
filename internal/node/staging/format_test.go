package staging

import (
	"strings"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

func TestTheDecisionToFormat(t *testing.T) {
	type change = func(*formatEvidence)
	var (
		unscanned   = func(e *formatEvidence) { e.scan = nil }
		hasData     = func(e *formatEvidence) { e.scan.data = "there is data" }
		larger      = func(e *formatEvidence) { e.scan.diskSize++ }
		sizeUnknown = func(e *formatEvidence) { e.volume.SizeBytes = 0 }
		unconfirmed = func(e *formatEvidence) { e.verdict = identity.Verdict{Proof: identity.Guessed, ByLUN: true} }
		approved    = func(e *formatEvidence) { e.approved = true }
		copied      = func(e *formatEvidence) { e.volume.Origin = identity.OriginCopy }
		wasMounted  = func(e *formatEvidence) { e.record.UUID, e.record.Proof = "f", identity.Sure }
		wasRaw      = func(e *formatEvidence) { e.record.Raw = true }
		showsXFS    = func(e *formatEvidence) { e.signature = "xfs" }
		showsLUKS   = func(e *formatEvidence) { e.signature = "crypto_LUKS" }

		cutShort = func(e *formatEvidence) {
			e.record.Intent = &identity.Intent{UUID: e.volume.Marker(), LUN: 3, VMID: "VM", SizeBytes: 100, Instance: "i"}
			hasData(e)
		}
		unmarked     = func(e *formatEvidence) { e.record.Intent.UUID = "random" }
		unstaged     = func(e *formatEvidence) { e.record.Unstage() }
		otherLUN     = func(e *formatEvidence) { e.volume.LUN++ }
		otherVM      = func(e *formatEvidence) { e.volume.VMID = "other" }
		smaller      = func(e *formatEvidence) { e.size-- }
		wiped        = func(e *formatEvidence) { e.scan.data = "" }
		redoApproved = func(e *formatEvidence) { e.redoApproved = true }
	)
	for name, c := range map[string]struct {
		changes []change
		step    formatStep
		refusal reason.Reason
		advice  string
	}{
		"a new disk":                    {step: formatBlank},
		"not scanned yet":               {changes: []change{unscanned, approved}, step: scanFirst},
		"data, even if approved":        {changes: []change{hasData, approved}, refusal: reason.NotBlank, advice: "take a snapshot"},
		"a signature, even if approved": {changes: []change{showsLUKS, unscanned, approved}, refusal: reason.NotBlank},
		"an xfs that we did not begin":  {changes: []change{showsXFS}, refusal: reason.NotBlank},
		"a blank copy":                  {changes: []change{copied}, step: formatBlank},
		"a blank copy, by its LUN":      {changes: []change{copied, unconfirmed}, refusal: reason.NotNew, advice: "ACCEPT"},
		"once a filesystem":             {changes: []change{wasMounted}, refusal: reason.NotNew, advice: "ACCEPT"},
		"once a block volume":           {changes: []change{wasRaw}, step: formatBlank},
		"once raw, by its LUN":          {changes: []change{wasRaw, unconfirmed}, refusal: reason.NotNew, advice: "ACCEPT"},
		"once used, and approved":       {changes: []change{wasMounted, approved}, step: formatBlank},
		"another size":                  {changes: []change{larger, unconfirmed}, refusal: reason.UnexpectedSize, advice: "ACCEPT"},
		"another size, and confirmed":   {changes: []change{larger}, step: formatBlank},
		"another size, and approved":    {changes: []change{larger, unconfirmed, approved}, step: formatBlank},
		"the right size":                {changes: []change{unconfirmed}, step: formatBlank},
		"no size to compare":            {changes: []change{sizeUnknown, unconfirmed}, step: formatBlank},

		"cut short":                      {changes: []change{cutShort, unscanned}, step: formatAgain},
		"cut short in an xfs":            {changes: []change{cutShort, showsXFS}, step: formatAgain},
		"cut short, never confirmed":     {changes: []change{cutShort, unmarked, unconfirmed}, step: formatAgain},
		"cut short, no longer confirmed": {changes: []change{cutShort, unconfirmed}, refusal: reason.NotBlank, advice: "REDO"},
		"cut short, then unstaged":       {changes: []change{cutShort, unstaged}, refusal: reason.NotBlank, advice: "REDO"},
		"cut short in an xfs, unstaged":  {changes: []change{cutShort, showsXFS, unstaged}, refusal: reason.NotBlank, advice: "REDO"},
		"cut short at another LUN":       {changes: []change{cutShort, otherLUN}, refusal: reason.NotBlank, advice: "REDO"},
		"cut short on another VM":        {changes: []change{cutShort, otherVM}, refusal: reason.NotBlank, advice: "REDO"},
		"cut short on a larger device":   {changes: []change{cutShort, smaller}, refusal: reason.NotBlank, advice: "REDO"},
		"cut short, unstaged, approved":  {changes: []change{cutShort, unstaged, redoApproved}, step: formatAgain},
		"cut short, unstaged, blank":     {changes: []change{cutShort, unstaged, wiped}, step: formatBlank},
		"cut short, then encrypted":      {changes: []change{cutShort, showsLUKS, redoApproved}, refusal: reason.NotBlank},
	} {
		e := formatEvidence{instance: "i", size: 100, verdict: identity.Verdict{Proof: identity.Sure, Named: true}, scan: &blankScan{diskSize: 100}, approvalHint: "ACCEPT", howToApproveRedo: "REDO"}
		e.volume.Expected = identity.Expected{VolumeID: "a", LUN: 3, VMID: "vm", SizeBytes: 100, Origin: identity.OriginEmpty}
		for _, apply := range c.changes {
			apply(&e)
		}
		step, err := judgeFormat(e)
		if step != c.step || (err != nil) != (c.refusal != "") || err != nil && (reason.Of(err) != c.refusal || !strings.Contains(err.Error(), c.advice)) {
			t.Errorf("%s: got step %d and %v; want step %d and %q", name, step, err, c.step, c.refusal)
		}
	}
}
