package gather

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	// maxAsked is how many nodes are asked for a new report. Of more, the stored reports are read, which takes only a list.
	maxAsked = 32
	// answerWait outlasts a node's check of a disk that hangs.
	answerWait = 12 * time.Second
	// lapsedAfter is for a look that cannot watch the Lease being renewed. It is far beyond any difference of clocks.
	lapsedAfter = 5 * time.Minute
)

// Status reads the driver's own state, and nothing from Azure.
func (s Sources) Status(ctx context.Context) *facts.Facts {
	s.AzureError = nil
	g := s.begin()
	fill(ctx, g, g.API.Nodes, &g.Facts.Nodes, g.driver.node)
	fill(ctx, g, g.API.CSINodes, &g.Registrations, g.driver.registration)
	fill(ctx, g, g.API.Volumes, &g.Volumes, g.driver.volume)
	fill(ctx, g, g.API.Attachments, &g.Attachments, g.driver.attachment)
	var nodes []string
	for _, node := range g.Facts.Nodes.All() {
		nodes = append(nodes, node.Name)
	}
	g.readDriver(ctx, nodes)
	return g.end()
}

// readDriver reads the driver's objects and its pods on these nodes, and asks the plugins what only they can see.
func (g *gatherer) readDriver(ctx context.Context, nodes []string) {
	in := &facts.Installation{}
	if g.Installation, g.Plugins = in, nil; !g.up(facts.Kubernetes) {
		return
	}
	nodes = unread(&facts.Table[struct{}]{}, nodes)
	in.Object = facts.Absent
	if !visitAll(ctx, g, g.API.CSIDrivers, func(d *storagev1.CSIDriver) {
		if d.Name == string(g.driver) {
			in.Object = facts.Present
		} else {
			in.Others = append(in.Others, d.Name)
		}
	}) {
		in.Object = facts.Unknown
	}
	in.Lease, in.LeaseRead = g.readLease(ctx)
	namespaces := slices.Compact(slices.Sorted(slices.Values([]string{g.DriverNamespace, metav1.NamespaceSystem, cmp.Or(value(in.Lease).Namespace, g.DriverNamespace)})))
	for _, namespace := range namespaces {
		if !g.fail(facts.Kubernetes, "the driver's workloads", g.listPluginsIn(ctx, namespace)) {
			in.Namespaces = append(in.Namespaces, namespace)
		}
	}
	g.readPluginPods(ctx, nodes)

	g.Progress("asking the driver's plugins")
	var asking sync.WaitGroup
	asking.Go(func() { g.askController(ctx) })
	for _, node := range nodes {
		if registration := g.Registrations.Find(node); len(nodes) <= maxAsked && registration != nil && g.mayAnswer(node) {
			asking.Go(func() { ask(ctx, g, g.API.CSINodes, node, &registration.Word) })
		}
	}
	asking.Wait()
}

// readLease also finds the controller's namespace, for a user who may look in all.
func (g *gatherer) readLease(ctx context.Context) (_ *facts.Lease, read bool) {
	name := kube.LeaseName(string(g.driver))
	var latest *coordinationv1.Lease
	renewed := func(lease *coordinationv1.Lease) time.Time { return value(value(lease).Spec.RenewTime).Time }
	err := g.API.Leases.Where("metadata.name="+name).List(ctx, func(lease *coordinationv1.Lease) {
		// An uninstall leaves its Lease behind.
		if lease.Name == name && (latest == nil || renewed(lease).After(renewed(latest))) {
			latest = lease
		}
	})
	if err != nil {
		latest, err = g.API.Leases.In(g.DriverNamespace).Get(ctx, name)
	}
	if g.fail(facts.Kubernetes, "the controller's Lease", err) || latest == nil {
		return nil, err == nil
	}
	holder, _, _ := strings.Cut(value(latest.Spec.HolderIdentity), "_")
	return &facts.Lease{Namespace: latest.Namespace, Holder: holder, Renewed: renewed(latest), Lapsed: time.Since(renewed(latest)) > lapsedAfter}, true
}

func (g *gatherer) readPluginPods(ctx context.Context, nodes []string) {
	const fewNodes = 4
	onNodes := []string{""}
	if len(nodes) <= fewNodes {
		onNodes, g.Installation.PodsRead = nodes, map[string]bool{}
	}
	for i := range g.Plugins {
		plugin := &g.Plugins[i]
		list := func(node string) {
			pods := g.API.Pods.In(plugin.Namespace).Labelled(plugin.Selector)
			if node != "" {
				pods = pods.Where("spec.nodeName=" + node)
			}
			if g.fail(facts.Kubernetes, "the driver's pods", pods.List(ctx, func(pod *corev1.Pod) {
				if node == "" || pod.Spec.NodeName == node {
					plugin.Pods = append(plugin.Pods, pluginPodOf(pod))
				}
			})) {
				g.Installation.PodsRead = map[string]bool{}
			} else if node != "" {
				g.Installation.PodsRead[node] = true
			}
		}
		if plugin.Controller {
			list("")
			continue
		}
		for _, node := range onNodes {
			list(node)
		}
	}
}

// mayAnswer spares the wait for a node that surely will not.
func (g *gatherer) mayAnswer(node string) bool {
	return value(g.Facts.Nodes.Find(node)).Ready && slices.ContainsFunc(g.Plugins, func(p facts.Plugin) bool {
		return !p.Controller && p.Flags["report"] == "true" && slices.ContainsFunc(p.Pods, func(pod facts.PluginPod) bool { return pod.Node == node && pod.Ready })
	})
}

func (g *gatherer) askController(ctx context.Context) {
	in := g.Installation
	if in.Lease == nil || in.Lease.Holder == "" || !slices.ContainsFunc(g.Plugins, func(p facts.Plugin) bool {
		return p.Controller && p.Flags["report"] == "true" && slices.ContainsFunc(p.Pods, func(pod facts.PluginPod) bool { return pod.Ready })
	}) {
		return
	}
	desks, name := g.API.Leases.In(in.Lease.Namespace), kube.DeskName(string(g.driver))
	desk, err := desks.Get(ctx, name)
	if g.fail(facts.Kubernetes, "the controller's report", err) || desk == nil {
		return
	}
	in.Controller.Report = health.ParseReport(desk.Annotations[kube.ReportAnnotation(string(g.driver))])
	switch ask(ctx, g, desks, name, &in.Controller); {
	case in.Controller.Answered:
		in.Lease.Lapsed = false
	case in.Controller.Asked:
		// That wait was several renewals long.
		if now, _ := g.readLease(ctx); now != nil {
			now.Lapsed, in.Lease = now.Renewed.Equal(in.Lease.Renewed), now
		}
	}
}

// ask requests a new report, and waits for it. A user who may not write there is left with the stored one.
func ask[O any, P interface {
	*O
	GetAnnotations() map[string]string
}](ctx context.Context, g *gatherer, desks kube.Resource[O], name string, word *facts.Word) {
	requestKey, reportKey := kube.RequestAnnotation(string(g.driver)), kube.ReportAnnotation(string(g.driver))
	if word.Asked = desks.Annotate(ctx, name, requestKey, rand.Text()) == nil; !word.Asked {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, min(answerWait, g.Patience))
	defer cancel()
	for gap := 50 * time.Millisecond; pause.For(ctx, gap) == nil; gap = min(2*gap, time.Second) {
		if desk, _ := desks.Get(ctx, name); desk != nil {
			// The request there is ours or a later one, and the answer to a later one is newer still.
			annotations := P(desk).GetAnnotations()
			if report := health.ParseReport(annotations[reportKey]); report != nil && report.Answers != "" && report.Answers == annotations[requestKey] {
				word.Report, word.Answered = report, true
				return
			}
		}
	}
}
