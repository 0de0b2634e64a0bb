package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// The links of the driver's own chain.
const (
	LinkDriver     LinkName = "driver"
	LinkController LinkName = "controller"
	LinkLeader     LinkName = "leader"
	LinkAccess     LinkName = "access"
	LinkPlugins    LinkName = "nodes"
	LinkFailover   LinkName = "failover"
	LinkVolumes    LinkName = "volumes"
)

// UnknownDriver explains a driver's name of which the cluster has no trace at all. It is empty otherwise.
func (d *Diagnosis) UnknownDriver() string {
	in := d.Installation
	if in == nil || in.Object != facts.Absent || len(d.Plugins) > 0 || d.Lacks(facts.Kubernetes) || first(d.Volumes.All(), func(v *facts.Volume) bool { return v.Ours }) != nil {
		return ""
	}
	return "this cluster has no driver " + d.Driver + ", and no volume of it" + when(len(in.Others) > 0, "; give one of these as --driver-name: "+strings.Join(in.Others, ", "))
}

// controller prefers one that is meant to run, and then ours.
func (d *Diagnosis) controller() (found *facts.Plugin) {
	for i, p := range d.Plugins {
		if p.Controller && (found == nil || p.Ready > found.Ready || (p.Ready == found.Ready && !p.Upstream)) {
			found = &d.Plugins[i]
		}
	}
	return found
}

// driverChain is what every volume needs of the driver, whichever node it is on.
func (d *Diagnosis) driverChain() Chain {
	var links []Link
	var finding *Finding
	for _, check := range []func(*facts.Installation, *facts.Plugin) (Link, *Finding){d.checkObject, d.checkController, d.checkLeader, d.checkAccess} {
		link, f := check(cmp.Or(d.Installation, &facts.Installation{}), d.controller())
		links, finding = append(links, link), cmp.Or(finding, f)
	}
	return Chain{Title: "the driver", Links: mark(links, finding), Finding: finding}
}

const stillMounted = " Mounted volumes go on working, but none can be created, moved or grown."

func (d *Diagnosis) checkObject(in *facts.Installation, _ *facts.Plugin) (Link, *Finding) {
	switch in.Object {
	case facts.Present:
		return LinkDriver.is(StateOK, d.Driver), nil
	case facts.Unknown:
		return LinkDriver.lacking(d.Driver, facts.Unknown), nil
	}
	return LinkDriver.lacking(d.Driver, facts.Absent), LinkDriver.has(DriverMissing, "The cluster has no CSIDriver %s, so the driver is not installed, or not whole.", d.Driver).
		next("Install or upgrade the chart. Until then, restart no pod that has a volume.")
}

func (d *Diagnosis) checkController(in *facts.Installation, p *facts.Plugin) (Link, *Finding) {
	switch {
	case p == nil && (len(in.Namespaces) == 0 || d.Lacks(facts.Kubernetes)):
		return LinkController.lacking("", facts.Unknown), nil
	case p == nil && slices.ContainsFunc(d.Plugins, func(p facts.Plugin) bool { return p.Upstream }):
		return LinkController.is(StateUnknown, "out of sight, as that of AKS is"), nil
	case p == nil:
		return LinkController.lacking("", facts.Absent), LinkController.has(DriverMissing, "No controller of %s is in namespace %s.%s", d.Driver, strings.Join(in.Namespaces, " or "), stillMounted).
			next("Install the chart. If the driver is in another namespace, give --driver-namespace.")
	}
	link := LinkController.is(okIf(p.Ready > 0), facts.Key(p.Namespace, p.Name), fmt.Sprintf("%d of %d ready", p.Ready, p.Wanted), when(p.Upstream, "upstream's")).named(p.Image)
	if p.Wanted == 0 && p.Ready == 0 {
		return link, LinkController.has(ControllerNotRunning, "The driver's controller is scaled to zero.%s", stillMounted).
			next("Unless another controller is meant to take its place, scale it up again.")
	}
	// The pods' own state comes first: that of their workload trails it.
	ready := p.Ready > 0 && (len(p.Pods) == 0 || slices.ContainsFunc(p.Pods, func(pod facts.PluginPod) bool { return pod.Ready }))
	for _, pod := range p.Pods {
		if !pod.Ready && pod.Down != "" && pod.Down != "azdisk" && (!ready || (in.Lease != nil && in.Lease.Holder == pod.Name)) {
			return link, podDown(p, pod)
		}
	}
	if !ready {
		return link, LinkController.has(ControllerNotRunning, "The driver's controller has no ready replica.%s", stillMounted).
			next("Find out why its pods do not run:").run("kubectl describe "+p.Resource+" -n", p.Namespace, p.Name)
	}
	return link, nil
}

func podDown(p *facts.Plugin, pod facts.PluginPod) *Finding {
	if pod.Down == "" || pod.Down == "azdisk" {
		return LinkController.has(ControllerNotRunning, "Controller pod %s is not ready%s.", pod.Name, when(pod.Why != "", ": "+pod.Why)).mayClear("if it is only starting").
			next("Find out why:").run("kubectl describe pod -n", p.Namespace, pod.Name)
	}
	return LinkController.has(SidecarFailing, "The %s container of controller pod %s is down%s.", pod.Down, pod.Name, when(pod.Why != "", ": "+pod.Why)).
		mayClear("a whole standby takes over within a minute").next("Find out why:").run("kubectl describe pod -n", p.Namespace, pod.Name)
}

func (d *Diagnosis) checkLeader(in *facts.Installation, p *facts.Plugin) (Link, *Finding) {
	switch {
	case p == nil || !in.LeaseRead:
		return LinkLeader.is(StateUnknown, "not known"), nil
	case p.Flags["leader-election"] != "true":
		return LinkLeader.is(StateUnknown, "each sidecar elects its own, which is not checked"), nil
	case in.Lease == nil || in.Lease.Holder == "" || in.Lease.Lapsed:
		return LinkLeader.is(StatePending, "none"), LinkLeader.has(NoLeader, "No controller holds the Lease.%s", stillMounted).mayClear("a standby takes it within 20 s").
			next("If it stays so, the controllers' logs say why they cannot take it. Do not delete the Lease:").run("kubectl logs --prefix -n", p.Namespace, "-l", p.Selector)
	}
	return LinkLeader.is(StateOK, in.Lease.Holder), nil
}

// checkAccess reads the controller's own word, since the operator's login says nothing about the controller's.
func (d *Diagnosis) checkAccess(in *facts.Installation, _ *facts.Plugin) (Link, *Finding) {
	word := in.Controller
	if word.Report == nil {
		return LinkAccess.is(StateUnknown, "the controller gives no report"), nil
	}
	if len(word.Report.Troubles) > 0 {
		trouble := word.Report.Troubles[0]
		f := obstacle(LinkAccess, trouble.Reason, trouble.Message)
		if f == nil {
			f = LinkAccess.has(cmp.Or(CauseOf(trouble.Reason), CallFailed), "The controller is turned away by %s.", cmp.Or(when(trouble.Reason == reason.KubernetesRefused, "Kubernetes"), "Azure")).
				quoting(trouble.Message).because(trouble.Reason).asTheManualSays("Act on the report.")
		}
		f.Summary += stillMounted
		return LinkAccess.is(StatePending, string(trouble.Reason)), f.since(trouble.Since)
	}
	if word.Asked && !word.Answered {
		return LinkAccess.is(StateUnknown, "the controller does not answer"), nil
	}
	return LinkAccess.is(StateOK, "Azure and Kubernetes accept the controller", when(!word.Answered, "as of its last report")), nil
}

// pluginDown is nil unless a node's plugin is known not to be at work.
func (d *Diagnosis) pluginDown(node string) *Finding {
	pod, hasPod := d.pluginOn[node]
	in := cmp.Or(d.Installation, &facts.Installation{PodsRead: map[string]bool{}})
	sought := (in.PodsRead == nil || in.PodsRead[node]) && len(in.Namespaces) > 0 && !d.Lacks(facts.Kubernetes)
	const harm = " Its volumes stay mounted, but cannot be unmounted, and nobody watches them."
	switch {
	case hasPod && !pod.Ready:
		return LinkNode.has(NodePluginMissing, "The plugin of node %s is not ready%s.%s", node, when(pod.Why != "", ": "+pod.Why), harm).mayClear("if it is only starting").
			next("Its events and its log say why:").run("kubectl describe pod -n", pod.of.Namespace, pod.Name)
	case d.Registrations.Presence(node) == facts.Absent || (sought && !hasPod):
		return LinkNode.has(NodePluginMissing, "Node %s has no plugin of the driver.%s", node, harm).mayClear("on a new node, once the plugin has started").
			next("Check that the DaemonSet exists, and selects and tolerates that node:").run("kubectl get pods -A --field-selector", "spec.nodeName="+node)
	}
	return nil
}
