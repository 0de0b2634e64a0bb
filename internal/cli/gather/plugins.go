package gather

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// listPlugins leaves no gap: few users may read the driver's namespace, and only a verdict on health depends on it.
func (g *gatherer) listPlugins(ctx context.Context) { _ = g.listPluginsIn(ctx, g.DriverNamespace) }

func (g *gatherer) listPluginsIn(ctx context.Context, namespace string) error {
	workload := func(controller bool, wanted, ready int32, selector *metav1.LabelSelector) facts.Plugin {
		return facts.Plugin{Controller: controller, Wanted: int(wanted), Ready: int(ready), Selector: selectorOf(selector)}
	}
	return cmp.Or(
		listWorkloads(ctx, g, g.API.StatefulSets.In(namespace), func(s *appsv1.StatefulSet) *facts.Plugin {
			return g.driver.plugin(s.Spec.Template.Spec, workload(true, replicasOf(s.Spec.Replicas), s.Status.ReadyReplicas, s.Spec.Selector))
		}),
		listWorkloads(ctx, g, g.API.Deployments.In(namespace), func(d *appsv1.Deployment) *facts.Plugin {
			return g.driver.plugin(d.Spec.Template.Spec, workload(true, replicasOf(d.Spec.Replicas), d.Status.ReadyReplicas, d.Spec.Selector))
		}),
		listWorkloads(ctx, g, g.API.DaemonSets.In(namespace), func(d *appsv1.DaemonSet) *facts.Plugin {
			return g.driver.plugin(d.Spec.Template.Spec, workload(false, d.Status.DesiredNumberScheduled, d.Status.NumberReady, d.Spec.Selector))
		}))
}

func replicasOf(replicas *int32) int32 { return *cmp.Or(replicas, new(int32(1))) }

func selectorOf(selector *metav1.LabelSelector) string {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return "" // The API admits none that cannot be parsed.
	}
	return parsed.String()
}

func listWorkloads[O any, P named[O]](ctx context.Context, g *gatherer, from kube.Resource[O], pluginOf func(*O) *facts.Plugin) error {
	if !g.up(facts.Kubernetes) {
		return nil
	}
	return from.List(ctx, func(workload *O) {
		if plugin := pluginOf(workload); plugin != nil {
			plugin.Resource, plugin.Namespace, plugin.Name = from.Plural, P(workload).GetNamespace(), P(workload).GetName()
			g.Plugins = append(g.Plugins, *plugin)
		}
	})
}

func pluginPodOf(pod *corev1.Pod) facts.PluginPod {
	down := kube.ContainerDown(pod)
	why := cmp.Or(value(down.State.Waiting).Reason, value(down.State.Terminated).Reason)
	if pod.Spec.NodeName == "" {
		why = "it has no node"
	}
	return facts.PluginPod{Name: pod.Name, Node: pod.Spec.NodeName, Ready: kube.PodReady(pod), Down: down.Name, Why: why}
}

// plugin completes what is known of a workload, if its pods run this driver.
func (d driver) plugin(pod corev1.PodSpec, workload facts.Plugin) *facts.Plugin {
	for _, container := range pod.Containers {
		ours := container.Name == "azdisk" || strings.Contains(container.Image, "azdisk-csi")
		flags := flagsOf(container.Args)
		if (ours || container.Name == "azuredisk") && flags["snapshot-metadata-only"] != "true" && cmp.Or(flags["drivername"], DefaultDriver) == string(d) {
			workload.Image = container.Image
			workload.Upstream, workload.Flags, workload.Account = !ours, flags, cmp.Or(pod.ServiceAccountName, "default")
			if envOf(container, "AZURE_FEDERATED_TOKEN_FILE") != "" {
				workload.ClientID = envOf(container, "AZURE_CLIENT_ID")
			}
			file := cmp.Or(envOf(container, "AZURE_CREDENTIAL_FILE"), config.DefaultFile)
			workload.HostConfig = slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && strings.HasPrefix(file, v.HostPath.Path) })
			return &workload
		}
	}
	return nil
}

func envOf(container corev1.Container, name string) (text string) {
	for _, variable := range container.Env {
		if variable.Name == name {
			text = variable.Value
		}
	}
	return text
}

func flagsOf(args []string) map[string]string {
	flags, last := map[string]string{}, ""
	for _, arg := range args {
		name, text, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if _, err := strconv.Atoi(arg); err == nil || !strings.HasPrefix(arg, "-") {
			name, text = last, arg
		} else if !hasValue {
			text = "true"
		}
		flags[name], last = text, name
	}
	return flags
}
