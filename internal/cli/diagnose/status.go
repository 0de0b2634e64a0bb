package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// Status is the state of the driver itself.
type Status struct {
	Verdict  Verdict    `json:"verdict"`
	Links    []Link     `json:"links"`
	Findings []*Finding `json:"findings"`
}

// Status also tells of what no volume suffers from yet, such as a standby that is down.
func (d *Diagnosis) Status() Status {
	chain := d.driverChain()
	plugins, missing := d.checkPlugins()
	s := Status{Links: append(chain.Links, plugins, d.failoverLink(), d.volumesLink()), Findings: []*Finding{}}
	for _, f := range []*Finding{cmp.Or(chain.Finding, d.checkStandbys()), missing} {
		if f != nil {
			s.Links, s.Findings = mark(s.Links, f), append(s.Findings, f)
		}
		s.Verdict = cmp.Or(s.Verdict, Healthy).Worst(Chain{Links: s.Links, Finding: f}.Verdict())
	}
	if len(d.Gaps) > 0 {
		s.Verdict = s.Verdict.Worst(Unsure)
	}
	return s
}

func (d *Diagnosis) checkStandbys() *Finding {
	p := d.controller()
	if p == nil {
		return nil
	}
	if i := slices.IndexFunc(p.Pods, func(pod facts.PluginPod) bool { return !pod.Ready }); i >= 0 {
		return podDown(p, p.Pods[i])
	}
	if len(p.Pods) > 1 && p.Flags["failover"] == "on" && !slices.ContainsFunc(p.Pods, func(pod facts.PluginPod) bool { return pod.Node != p.Pods[0].Node }) {
		return LinkController.has(ReplicasTogether, "Every controller is on node %s, so nobody would fail over if that died.", p.Pods[0].Node).
			mayClear("a standby moves once another node can take it").next("Let the controller run on a second node.")
	}
	return nil
}

// checkPlugins counts the ready nodes that have a plugin, or need one.
func (d *Diagnosis) checkPlugins() (Link, *Finding) {
	var ready, silent int
	var down []*Finding
	for _, node := range d.Nodes.All() {
		if _, hasPod := d.pluginOn[node.Name]; !node.Ready || node.Windows || (!hasPod && len(d.attachmentsOn[node.Name]) == 0) {
			continue
		}
		if f := d.pluginDown(node.Name); f != nil {
			down = append(down, f)
		} else if word := d.Registrations.Find(node.Name); word != nil && word.Asked && !word.Answered {
			silent++
		} else {
			ready++
		}
	}
	link := LinkPlugins.is(StateOK, fmt.Sprintf("%d of %d plugins ready", ready, ready+silent+len(down)), when(silent > 0, fmt.Sprintf("%d do not answer", silent)))
	switch {
	case len(down) > 0:
		down[0].link = LinkPlugins
		down[0].Summary += when(len(down) > 1, fmt.Sprintf(" So it is on %d more nodes.", len(down)-1))
		return link, down[0]
	case silent > 0 || d.Lacks(facts.Kubernetes):
		link.State = StateUnknown
	case ready == 0:
		return link, LinkPlugins.has(NodePluginMissing, "No ready node has a plugin of the driver.").next("Check that its DaemonSet exists, and selects some nodes:").run("kubectl get daemonsets -A")
	}
	return link, nil
}

func (d *Diagnosis) failoverLink() Link {
	fenced := len(slices.DeleteFunc(d.Nodes.All(), func(n *facts.Node) bool { return !n.OutOfService }))
	mode := cmp.Or(cmp.Or(d.controller(), &facts.Plugin{}).Flags["failover"], "off")
	return LinkFailover.is(okIf(mode == "on"), mode, when(fenced > 0, fmt.Sprintf("%d nodes are out of service", fenced)))
}

// volumesLink only counts. Whether they are well is for explain to say.
func (d *Diagnosis) volumesLink() Link {
	ours := slices.DeleteFunc(d.Volumes.All(), func(v *facts.Volume) bool { return !v.Ours })
	all := d.Attachments.All()
	moving := len(slices.DeleteFunc(slices.Clone(all), (*facts.Attachment).Settled))
	return LinkVolumes.is(StatePending, fmt.Sprintf("%d exist, %d attached, %d moving; `azdisk explain -A` checks them", len(ours), len(all)-moving, moving))
}
