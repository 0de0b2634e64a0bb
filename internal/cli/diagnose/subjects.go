package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// ownChains are those about a subject itself, and not about a volume.
func (d *Diagnosis) ownChains(subject facts.Subject) (chains []Chain) {
	switch subject.Kind {
	case facts.KindNode:
		return []Chain{d.explainMachine(subject.Name)}
	case facts.KindSnapshot:
		if s := d.VolumeSnapshots.Find(subject.Key()); d.mayBeOurs(s) {
			return []Chain{d.explainSnapshot(s)}
		}
	case facts.KindGroupSnapshot:
		if g := d.GroupSnapshots.Find(subject.Key()); d.groupMayBeOurs(g) {
			return d.explainGroup(g)
		}
	case facts.KindStatefulSet, facts.KindDeployment:
		if w := d.Workloads.Find(subject.String()); len(w.Pods) < w.Replicas {
			f := LinkPod.has(PodsMissing, "It has %d of its %d pods, so the others' volumes are not in use.", len(w.Pods), w.Replicas).mayClear("a StatefulSet makes each pod once the one before is ready").
				next("If the pods that it has are well, its events say why:").run("kubectl describe "+string(subject.Kind)+" -n", subject.Namespace, subject.Name)
			return []Chain{{Title: "its pods", Links: mark([]Link{LinkPod.is(StatePending, fmt.Sprintf("%d of %d exist", len(w.Pods), w.Replicas))}, f), Finding: f}}
		}
	case facts.KindDisk:
		for _, id := range d.DisksNamed(subject.Name) {
			if disk := d.Disks.Find(id.Key()); disk != nil && len(d.volumesOf[id.Key()]) == 0 {
				c := chain{Diagnosis: d, target: azure.Volume{Disk: id}, disk: disk}
				var f *Finding
				if d.Volumes.Complete {
					f = d.unreferencedDisk(disk)
				}
				chains = append(chains, Chain{Title: c.title(), Disk: id.String(), Figures: figuresOf(disk), Links: mark([]Link{c.diskLink()}, f), Finding: f})
			}
		}
	}
	return chains
}

func (d *Diagnosis) chainsOf(subject facts.Subject) (chains []*chain) {
	switch subject.Kind {
	case facts.KindPod:
		if pod := d.Pods.Find(subject.Key()); pod != nil {
			return d.chainsOfPod(pod)
		}
	case facts.KindClaim:
		if d.PresenceOf(subject) == facts.Present {
			return d.chainOfClaim(subject.Key()).spread()
		}
		// Without Kubernetes, the disks' tags may name the claim.
		for _, volume := range d.volumesFor[subject.Key()] {
			chains = append(chains, d.chainOfVolume(volume).spread()...)
		}
	case facts.KindVolume:
		if volume := d.Volumes.Find(subject.Name); volume != nil {
			return d.chainOfVolume(volume).spread()
		}
	case facts.KindDisk:
		for _, id := range d.DisksNamed(subject.Name) {
			for _, volume := range d.volumesOf[id.Key()] {
				chains = append(chains, d.chainOfVolume(volume).spread()...)
			}
		}
	case facts.KindStatefulSet, facts.KindDeployment:
		workload := cmp.Or(d.Workloads.Find(subject.String()), &facts.Workload{})
		for _, key := range workload.Pods {
			chains = append(chains, d.chainsOfPod(d.Pods.Find(key))...)
		}
		for _, key := range workload.Claims {
			if !slices.ContainsFunc(chains, func(c *chain) bool { return c.claimKey == key }) {
				chains = append(chains, d.chainOfClaim(key).spread()...)
			}
		}
	case facts.KindNode:
		return d.chainsOfNode(subject.Name)
	}
	return chains
}

func (d *Diagnosis) chainsOfPod(pod *facts.Pod) (chains []*chain) {
	for _, name := range pod.Claims {
		chains = append(chains, d.chainOfClaim(facts.Key(pod.Namespace, name)).on(pod.Node, pod))
	}
	for _, disk := range pod.InlineDisks {
		chains = append(chains, chain{Diagnosis: d, target: disk}.on(pod.Node, pod))
	}
	return chains
}

// chainsOfNode covers each volume that a pod, an attachment or Azure puts on the node.
func (d *Diagnosis) chainsOfNode(name string) (chains []*chain) {
	add := func(c *chain) {
		if !slices.ContainsFunc(chains, func(other *chain) bool { return other.title() == c.title() }) {
			chains = append(chains, c)
		}
	}
	for _, pod := range d.Pods.All() {
		if pod.Node == name && !pod.Ended {
			for _, c := range d.chainsOfPod(pod) {
				add(c)
			}
		}
	}
	for _, a := range d.attachmentsOn[name] {
		if volume := d.Volumes.Find(a.Volume); volume != nil {
			add(d.chainOfVolume(volume).on(name, nil))
		} else if a.Volume == "" {
			add(chain{Diagnosis: d, target: a.InlineDisk}.on(name, nil))
		}
	}
	if vm, _ := d.VMOf(d.Nodes.Find(name)); vm != nil {
		for _, entry := range vm.DataDisks {
			if volumes := d.volumesOf[entry.Volume.Key()]; len(volumes) > 0 {
				add(d.chainOfVolume(volumes[0]).on(name, nil))
			}
		}
	}
	return chains
}

// explainMachine judges a node and its VM, apart from any volume.
func (d *Diagnosis) explainMachine(name string) Chain {
	c := chain{Diagnosis: d}.on(name, nil)
	finding := cmp.Or(c.checkMachine(), c.deletedDisk())
	if failed := c.failedVM(); finding == nil && failed != nil {
		// A stuck detach leaves its VM failed, and is the thing to mend.
		finding = cmp.Or(c.blockedByDetach(), failed)
	}
	if finding == nil && c.vm != nil {
		finding = d.pluginDown(name)
	}
	if finding != nil && finding.link != LinkVM {
		finding.link = LinkNode
	}
	return Chain{Title: "the node itself", Node: name, Links: mark([]Link{c.nodeLink(), c.vmLink()}, finding), Finding: finding}
}
