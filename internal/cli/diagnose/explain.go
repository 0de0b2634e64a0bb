package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/health"
)

// Verdict sums up an explanation.
type Verdict string

// The verdicts, from the best to the worst.
const (
	Healthy  Verdict = "healthy"
	Unsure   Verdict = "unknown"
	Waiting  Verdict = "waiting"
	Stuck    Verdict = "stuck"
	NotFound Verdict = "not found"
)

// Explanation is the state of one object's volumes.
type Explanation struct {
	Subject facts.Subject `json:"subject"`
	Verdict Verdict       `json:"verdict"`
	// Note says why it has no chain of this driver's.
	Note string `json:"note,omitempty"`
	// Chains has those with a finding first.
	Chains []Chain `json:"chains"`
}

// Chain is the way of one volume to one node, and the first thing wrong with it.
type Chain struct {
	Title string `json:"title"`
	Node  string `json:"node,omitempty"`
	Disk  string `json:"disk,omitempty"`
	Figures
	// Nodes are all that want the disk or, by either side's word, have it.
	Nodes   []string `json:"-"`
	Links   []Link   `json:"links"`
	Finding *Finding `json:"finding,omitempty"`
}

// Figures are a volume's, as fields. One that is not known is left out.
type Figures struct {
	SKU  string `json:"sku,omitempty"`
	Zone string `json:"zone,omitempty"`
	// SizeBytes is the disk's. RequestedBytes is what the claim asks for, and CapacityBytes what it has been given.
	SizeBytes      int64         `json:"sizeBytes,omitempty"`
	RequestedBytes int64         `json:"requestedBytes,omitempty"`
	CapacityBytes  int64         `json:"capacityBytes,omitempty"`
	IOPS           int64         `json:"iops,omitempty"`
	MBps           int64         `json:"mbps,omitempty"`
	Usage          *health.Usage `json:"usage,omitempty"`
}

func figuresOf(disk *azure.Disk) Figures {
	if disk == nil {
		return Figures{}
	}
	return Figures{SKU: disk.SKU, Zone: disk.Zone, SizeBytes: diskmanager.SizeOf(*disk), IOPS: disk.IOPS, MBps: disk.MBps}
}

func (c *chain) figures() Figures {
	figures := figuresOf(c.disk)
	if c.claim != nil {
		figures.RequestedBytes, figures.CapacityBytes = c.claim.SizeBytes, c.claim.CapacityBytes
	}
	if report, doubt := c.volumeReport(); report != nil && doubt == "" {
		figures.Usage = report.Usage
	}
	return figures
}

// Verdict is "healthy" only if every link was checked, and is well.
func (c Chain) Verdict() Verdict {
	switch {
	case c.Finding != nil && c.Finding.Outlook == Clears:
		return Waiting
	case c.Finding != nil:
		return Stuck
	case c.Doubt() != "":
		return Unsure
	}
	return Healthy
}

// Doubt says what could not be checked, or nothing.
func (c Chain) Doubt() string {
	if i := slices.IndexFunc(c.Links, func(l Link) bool { return l.State == StateUnknown }); i >= 0 {
		return string(c.Links[i].Name) + ": " + c.Links[i].Detail
	}
	return ""
}

func (v Verdict) rank() int { return slices.Index([]Verdict{Healthy, Unsure, Waiting, Stuck}, v) }

// Worst returns the worse of two verdicts.
func (v Verdict) Worst(other Verdict) Verdict {
	if other.rank() > v.rank() {
		return other
	}
	return v
}

// rules are tried in order, and the first to find something names the cause.
// The order follows the chain, and within a link puts what cannot pass before what may.
var rules = []func(*chain) *Finding{
	(*chain).checkReplacement, (*chain).checkClaim, (*chain).checkVolume, (*chain).checkScheduling, (*chain).checkNode,
	(*chain).checkDetach, (*chain).checkAttach, (*chain).checkAgreement, (*chain).checkMount,
	(*chain).checkDeletion, (*chain).checkTwin, (*chain).checkNamesake, (*chain).checkIdleDisk,
	(*chain).checkGrowth, (*chain).checkChange, (*chain).checkSize, (*chain).checkSnapshots, (*chain).checkGroups,
}

func (c *chain) diagnose() *Finding {
	for _, rule := range rules {
		if finding := rule(c); finding != nil {
			finding.Waiting, finding.Since = cmp.Or(finding.Waiting, c.waiting()), cmp.Or(finding.Since, c.began())
			return finding
		}
	}
	return nil
}

func (c *chain) explain() Chain {
	finding := c.diagnose()
	return Chain{
		Title: c.title(), Node: c.nodeName, Disk: when(c.hasTarget(), c.target.String()), Nodes: c.nodesInvolved(), Figures: c.figures(),
		Links: mark(c.links(), finding), Finding: finding,
	}
}

// Explain draws the chains of a subject's volumes.
func (d *Diagnosis) Explain(subject facts.Subject) Explanation {
	e := Explanation{Subject: subject, Verdict: Healthy, Chains: []Chain{}}
	if subject.Kind == facts.KindDriver {
		return d.conclude(e, d.driverChain())
	}
	presence := d.PresenceOf(subject)
	if presence == facts.Absent && (subject.Kind != facts.KindNode || len(d.attachmentsOn[subject.Name]) == 0) {
		e.Verdict = NotFound
		return e
	}
	var chains []Chain
	if presence == facts.Present {
		chains = d.ownChains(subject)
	}
	var strangers []string
	for _, c := range d.chainsOf(subject) {
		if c.ours() {
			chains = append(chains, c.explain())
		} else if c.volume != nil && c.volume.Driver != "" && !slices.Contains(strangers, c.volume.Driver) {
			strangers = append(strangers, c.volume.Driver)
		}
	}
	if len(chains) == 0 && presence == facts.Present {
		e.Verdict, e.Note = Unsure, "It has no volume of "+d.Driver+", so nothing was checked."
		e.Note += when(len(strangers) > 0, " Its volumes are those of "+strings.Join(strangers, " and ")+"; see --driver-name.")
	}
	return d.conclude(e, chains...)
}

// WithDriver adds the driver's own chain to an explanation, unless that is well.
func (d *Diagnosis) WithDriver(e Explanation) Explanation {
	if driver := d.driverChain(); len(e.Chains) > 0 && driver.Verdict() != Healthy {
		return d.conclude(e, driver)
	}
	return e
}

func (d *Diagnosis) conclude(e Explanation, chains ...Chain) Explanation {
	e.Chains = append(e.Chains, chains...)
	// One that is only in doubt keeps its place, so that the first is a volume's.
	urgency := func(c Chain) int { return max(c.Verdict().rank(), Unsure.rank()) }
	slices.SortStableFunc(e.Chains, func(a, b Chain) int { return urgency(b) - urgency(a) })
	if len(d.Gaps) > 0 {
		e.Verdict = e.Verdict.Worst(Unsure)
	}
	for _, chain := range e.Chains {
		e.Verdict = e.Verdict.Worst(chain.Verdict())
	}
	return e
}
