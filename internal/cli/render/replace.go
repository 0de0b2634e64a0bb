package render

import (
	"fmt"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cli/replace"
)

// Replacement writes a plan.
func (p *Printer) Replacement(plan *replace.Plan) {
	for _, action := range plan.Actions {
		p.field("Plan", action)
	}
	for _, warning := range plan.Warnings {
		p.field("Mind", warning)
	}
	for _, doubt := range plan.Unchecked {
		p.field("Unknown", "Not checked: "+doubt+".")
	}
	for _, note := range plan.Notes {
		p.field("Note", note)
	}
}

// Step writes one that has been done, this long after the first began.
func (p *Printer) Step(step replace.Step, after time.Duration) {
	p.field(fmt.Sprintf("%.1fs", after.Seconds()), step.Done)
}

// Replaced ends a plan that has been carried out.
func (p *Printer) Replaced(plan *replace.Plan) {
	p.field("Done", "All of the plan is carried out.")
	for _, advice := range plan.Afterwards {
		p.field("Next", advice)
	}
}
