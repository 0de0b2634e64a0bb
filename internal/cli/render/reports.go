package render

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/preflight"
	"github.com/azdisk/azdisk-csi/internal/cli/repair"
)

type sign struct {
	word  string
	style style
}

var (
	linkSigns = map[diagnose.State]sign{
		diagnose.StateOK: {"ok", green}, diagnose.StatePending: {"-", faint}, diagnose.StateUnknown: {"?", yellow},
		diagnose.StateWaiting: {"WAIT", yellow}, diagnose.StateBroken: {"STOP", red},
	}
	checkSigns = map[preflight.Status]sign{
		preflight.Pass: {"ok", green}, preflight.Note: {"note", yellow}, preflight.Unknown: {"?", yellow}, preflight.Fail: {"FAIL", red},
	}
	verdictStyles = map[diagnose.Verdict]style{diagnose.Healthy: green, diagnose.Waiting: yellow, diagnose.Unsure: yellow, diagnose.Stuck: red}
)

const rowIndent = 20

func (p *Printer) row(s sign, name, detail string) {
	p.hang("  "+p.paint(s.style, fmt.Sprintf("%-6s", s.word))+fmt.Sprintf("%-12s", Clean(name)), rowIndent, detail)
}

// Explanation draws each chain. Of many volumes, those that are fine get one line, unless the output is wide.
func (p *Printer) Explanation(e diagnose.Explanation) {
	fmt.Fprintln(p.Out, p.paint(bold, e.Subject.String())+": "+p.paint(verdictStyles[e.Verdict], string(e.Verdict)))
	if e.Note != "" {
		p.Say("%s", e.Note)
	}
	var fine []string
	for _, chain := range e.Chains {
		if many := e.Subject.Kind == facts.KindNode || len(e.Chains) > 4; many && chain.Verdict() == diagnose.Healthy && chain.Links[0].Name != diagnose.LinkNode && !p.Wide {
			fine = append(fine, chain.Title)
			continue
		}
		p.blank()
		if len(e.Chains) > 1 {
			p.verbatim(0, bold, chain.Title)
		}
		p.links(chain.Links)
		if chain.Finding != nil {
			p.blank()
			p.finding(chain.Finding)
		}
	}
	if len(fine) > 0 {
		p.blank()
		p.Say("Nothing was found wrong with %s.", strings.Join(fine, ", "))
	}
}

func (p *Printer) links(links []diagnose.Link) {
	for _, link := range links {
		p.row(linkSigns[link.State], string(link.Name), link.Detail)
		if p.Wide {
			p.verbatim(rowIndent, faint, link.ID)
		}
	}
}

// Status draws the driver's own state.
func (p *Printer) Status(driver string, s diagnose.Status) {
	fmt.Fprintln(p.Out, p.paint(bold, "driver/"+driver)+": "+p.paint(verdictStyles[s.Verdict], string(s.Verdict)))
	p.blank()
	p.links(s.Links)
	for _, f := range s.Findings {
		p.blank()
		p.finding(f)
	}
}

func (p *Printer) finding(f *diagnose.Finding) {
	p.field("Cause", string(f.Cause)+": "+f.Summary)
	p.field("Report", f.Evidence)
	p.field("Waiting", f.Waiting)
	if !f.Since.IsZero() {
		p.field("Since", p.age(f.Since)+" ago, "+f.Since.UTC().Format("2006-01-02 15:04:05 UTC"))
	}
	if f.Outlook == diagnose.Stays {
		p.field("Clears", "not by itself")
	} else {
		p.field("Clears", string(f.Outlook)+": "+f.Prospect)
	}
	p.field("Next", f.Next)
	p.verbatim(labelWidth+2, bold, f.Command)
	p.field("Manual", f.Manual)
}

// Findings writes an audit's result: nothing, if it found nothing.
func (p *Printer) Findings(findings []diagnose.Finding) {
	for i, f := range findings {
		if i > 0 {
			p.blank()
		}
		p.verbatim(0, red, string(f.Cause))
		if f.SizeGiB > 0 {
			f.Summary += fmt.Sprintf(" It has %d GiB", f.SizeGiB) + strings.TrimSuffix(", and its age is "+p.age(f.Created), ", and its age is ") + "."
		}
		p.hang("  ", 2, f.Summary)
		if p.Wide {
			p.verbatim(2, faint, f.Resource)
		}
		p.hang("  ", 2, f.Next)
		p.verbatim(4, bold, f.Command)
	}
}

// Gaps says what could not be read.
func (p *Printer) Gaps(gaps []facts.Gap) {
	for _, gap := range gaps {
		p.hang(p.paint(yellow, "warning:")+" ", len("warning: "), fmt.Sprintf("could not read %s from %s: %s", gap.What, gap.Side, gap.Error))
	}
}

func count(n *int) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(*n)
}

// Machines writes a row for each node.
func (p *Printer) Machines(machines []diagnose.Machine) {
	rows := [][]string{{"NAME", "POOL", "KIND", "INSTANCE", "ZONE", "IP", "POWER", "USED", "FREE", "LIMIT", "SIZE", "STATE", "ID"}}
	for _, m := range machines {
		kind := strings.Replace(string(m.Kind), "AvailabilitySet", "AvSet", 1)
		rows = append(rows, []string{
			m.Node, m.Pool, kind, m.Instance, m.Zone, m.PrivateIP, m.Power, count(m.Used), count(m.Free),
			strings.TrimPrefix(strconv.Itoa(m.Limit), "0"), m.Size, m.State, m.ID,
		})
	}
	p.narrowed(rows, 9)
}

// LUNs writes a row for each LUN of each node.
func (p *Printer) LUNs(machines []diagnose.Machine) {
	rows := [][]string{{"NODE", "LUN", "DISK", "CLAIM", "STATE", "ID"}}
	for _, m := range machines {
		for _, slot := range m.LUNs {
			rows = append(rows, []string{m.Node, strconv.Itoa(slot.LUN), slot.Disk, slot.Claim, slot.State, slot.ID})
		}
	}
	p.narrowed(rows, 5)
}

func (p *Printer) narrowed(rows [][]string, columns int) {
	for i := range rows {
		if !p.Wide {
			rows[i] = rows[i][:columns]
		}
	}
	p.table(rows)
}

// Checks writes a row for each check.
func (p *Printer) Checks(checks []preflight.Check) {
	for _, c := range checks {
		if c.Seconds > 0 {
			c.Detail = fmt.Sprintf("%.1f s: %s", c.Seconds, c.Detail)
		}
		p.row(checkSigns[c.Status], strings.Replace(c.Name, "did not hold", "not held", 1), c.Detail)
	}
}

// Plan writes what a repair would do, and what it will not.
func (p *Printer) Plan(steps []repair.Step) {
	for _, step := range steps {
		if step.Refusal == "" {
			p.field("Plan", step.String()+".")
			p.field("", step.Reason)
		} else {
			p.field("Refused", step.String()+".")
			p.field("", step.Reason+" But "+step.Refusal+".")
		}
	}
}

// Outcome writes how one step went.
func (p *Printer) Outcome(step repair.Step) {
	switch {
	case !step.Done:
		p.field("Failed", step.String()+": "+step.Error)
	case step.Action == repair.Reopen:
		p.field("Asked", step.String()+". `azdisk explain node/"+step.Node+"` shows how it goes.")
	default:
		p.field("Done", step.String()+".")
	}
}
