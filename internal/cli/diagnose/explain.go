package diagnose

import (
	"cmp"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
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
	// Chains has those with a finding first.
	Chains []Chain `json:"chains"`
}

// Chain is the way of one volume to one node, and the first thing wrong with it.
type Chain struct {
	Title string `json:"title"`
	Node  string `json:"node,omitempty"`
	Disk  string `json:"disk,omitempty"`
	// Nodes are all that want the disk or, by either side's word, have it.
	Nodes   []string `json:"-"`
	Links   []Link   `json:"links"`
	Finding *Finding `json:"finding,omitempty"`
}

// rules are tried in order, and the first to find something names the cause.
// The order follows the chain, and within a link puts what cannot pass before what may.
var rules = []func(*chain) *Finding{
	(*chain).checkClaim, (*chain).checkVolume, (*chain).checkScheduling, (*chain).checkNode,
	(*chain).checkDetach, (*chain).checkAttach, (*chain).checkAgreement, (*chain).checkMount, (*chain).checkUpkeep,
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
		Title: c.title(), Node: c.nodeName, Disk: when(c.hasTarget(), c.target.String()), Nodes: c.nodesInvolved(),
		Links: mark(c.links(), finding), Finding: finding,
	}
}

// Explain draws the chains of a subject's volumes.
func Explain(f *facts.Facts, subject facts.Subject) Explanation {
	e := Explanation{Subject: subject, Verdict: Healthy, Chains: []Chain{}}
	if f.PresenceOf(subject) == facts.Absent && (subject.Kind != facts.KindNode || len(f.AttachmentsByNode()[subject.Name]) == 0) {
		e.Verdict = NotFound
		return e
	}
	if subject.Kind == facts.KindNode && f.PresenceOf(subject) == facts.Present {
		e.Chains = append(e.Chains, explainMachine(f, subject.Name))
	}
	for _, c := range chainsOf(f, subject) {
		if c.ours() {
			e.Chains = append(e.Chains, c.explain())
		}
	}
	if len(f.Gaps) > 0 {
		e.Verdict = Unsure
	}
	slices.SortStableFunc(e.Chains, func(a, b Chain) int { return urgency(b.Finding) - urgency(a.Finding) })
	if len(e.Chains) > 0 && e.Chains[0].Finding != nil {
		e.Verdict = Stuck
		if e.Chains[0].Finding.Outlook == Clears {
			e.Verdict = Waiting
		}
	}
	return e
}

func urgency(finding *Finding) int {
	switch {
	case finding == nil:
		return 0
	case finding.Outlook == Clears:
		return 1
	}
	return 2
}

func chainsOf(f *facts.Facts, subject facts.Subject) (chains []*chain) {
	switch subject.Kind {
	case facts.KindPod:
		if pod := f.Pods.Find(subject.Key()); pod != nil {
			return chainsOfPod(f, pod)
		}
	case facts.KindClaim:
		if f.PresenceOf(subject) == facts.Present {
			return chainOfClaim(f, subject.Key()).spread()
		}
		// Without Kubernetes, the disks' tags may name the claim.
		for _, volume := range f.Volumes.All() {
			if facts.Key(volume.ClaimNamespace, volume.ClaimName) == subject.Key() {
				chains = append(chains, chainOfVolume(f, volume).spread()...)
			}
		}
	case facts.KindVolume:
		if volume := f.Volumes.Find(subject.Name); volume != nil {
			return chainOfVolume(f, volume).spread()
		}
	case facts.KindNode:
		return chainsOfNode(f, subject.Name)
	}
	return chains
}

func chainsOfPod(f *facts.Facts, pod *facts.Pod) (chains []*chain) {
	for _, name := range pod.Claims {
		chains = append(chains, chainOfClaim(f, facts.Key(pod.Namespace, name)).on(pod.Node, pod))
	}
	for _, disk := range pod.InlineDisks {
		chains = append(chains, chain{Facts: f, target: disk}.on(pod.Node, pod))
	}
	return chains
}

// chainsOfNode covers each volume that a pod, an attachment or Azure puts on the node.
func chainsOfNode(f *facts.Facts, name string) (chains []*chain) {
	add := func(c *chain) {
		if !slices.ContainsFunc(chains, func(other *chain) bool { return other.title() == c.title() }) {
			chains = append(chains, c)
		}
	}
	for _, pod := range f.Pods.All() {
		if pod.Node == name && !pod.Ended {
			for _, c := range chainsOfPod(f, pod) {
				add(c)
			}
		}
	}
	for _, a := range f.AttachmentsByNode()[name] {
		if volume := f.Volumes.Find(a.Volume); volume != nil {
			add(chainOfVolume(f, volume).on(name, nil))
		} else if a.Volume == "" {
			add(chain{Facts: f, target: a.InlineDisk}.on(name, nil))
		}
	}
	if vm, _ := f.VMOf(f.Nodes.Find(name)); vm != nil {
		byDisk := f.VolumesByDisk()
		for _, entry := range vm.DataDisks {
			if volumes := byDisk[entry.Volume.Key()]; len(volumes) > 0 {
				add(chainOfVolume(f, volumes[0]).on(name, nil))
			}
		}
	}
	return chains
}

// explainMachine judges a node and its VM, apart from any volume.
func explainMachine(f *facts.Facts, name string) Chain {
	c := chain{Facts: f}.on(name, nil)
	finding := cmp.Or(c.checkMachine(), c.deletedDisk())
	if failed := c.failedVM(); finding == nil && failed != nil {
		// A stuck detach leaves its VM failed, and is the thing to mend.
		finding = cmp.Or(c.blockedByDetach(), failed)
	}
	if finding == nil && c.Registrations.Presence(name) == facts.Absent && c.vm != nil {
		finding = c.pluginMissing()
	}
	if finding != nil && finding.link != LinkVM {
		finding.link = LinkNode
	}
	return Chain{Title: "the node itself", Node: name, Links: mark([]Link{c.nodeLink(), c.vmLink()}, finding), Finding: finding}
}
