package replace

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/vmset"
)

// workloads are what uses a claim, or would if it were scaled up.
type workloads struct {
	pods []*corev1.Pod
	// wishes are those pods, and one for each template.
	wishes []*corev1.Pod
	sets   []string
	// template is the claim as a StatefulSet makes it, or nil.
	template *corev1.PersistentVolumeClaim
}

func (p *planner) workloadsOf(ctx context.Context, namespace, claim string) (w workloads, _ error) {
	wish := func(name string, spec corev1.PodSpec) bool {
		pod := &corev1.Pod{Spec: spec}
		if pod.Name = name; !slices.Contains(kube.ClaimsOf(pod), claim) {
			return false
		}
		w.wishes = append(w.wishes, pod)
		return true
	}
	podsErr := p.API.Pods.In(namespace).List(ctx, func(pod *corev1.Pod) {
		if wish(pod.Name, pod.Spec) {
			w.pods = append(w.pods, pod)
		}
	})
	deploymentsErr := p.API.Deployments.In(namespace).List(ctx, func(d *appsv1.Deployment) { wish("of Deployment "+d.Name, d.Spec.Template.Spec) })
	setsErr := p.API.StatefulSets.In(namespace).List(ctx, func(set *appsv1.StatefulSet) {
		spec, suffix := set.Spec.Template.Spec, regexp.MustCompile("-"+regexp.QuoteMeta(set.Name)+`-\d+$`).FindString(claim)
		for _, template := range set.Spec.VolumeClaimTemplates {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: template.Name + suffix}}
			if spec.Volumes = append(spec.Volumes, corev1.Volume{VolumeSource: source}); suffix != "" && template.Name+suffix == claim {
				w.template = &template
			}
		}
		if wish("of StatefulSet "+set.Name, spec) {
			w.sets = append(w.sets, set.Name)
		}
	})
	return w, cmp.Or(podsErr, deploymentsErr, setsErr)
}

// A site is the nodes that a new disk could be made for.
type site struct {
	*facts.Facts
	nodes []*corev1.Node
	// quotas is nil if they could not be read. What the plan takes is added to them.
	quotas []azure.Quota
}

func (p *planner) readSite(ctx context.Context) (*site, error) {
	if p.site != nil {
		return p.site, nil
	}
	s := &site{Facts: p.Nodes(ctx, nil, false)}
	err := p.API.Nodes.List(ctx, func(node *corev1.Node) {
		if s.Registrations.Find(node.Name) != nil && kube.ReadyCondition(node).Status == corev1.ConditionTrue && !node.Spec.Unschedulable {
			node.ManagedFields, node.Status.Images = nil, nil
			s.nodes = append(s.nodes, node)
		}
	})
	p.site = s
	return s, err
}

func (p *planner) zoneOf(node *corev1.Node) diskmanager.Zone {
	zone, _ := driver.ParseZone(node.Labels[driver.ZoneKey(p.Driver)])
	return zone
}

// chooseNode finds one that could take the claim's pods and a disk of this kind. zone is as the user gave it, or empty for the volume's own.
func (p *planner) chooseNode(ctx context.Context, t *target, zone string, class *storagev1.StorageClass, sku diskmanager.SKU) (*corev1.Node, error) {
	s, err := p.readSite(ctx)
	if err != nil {
		return nil, err
	}
	nodes, place := slices.Clone(s.nodes), unless(zone == "", " in zone "+zone)
	narrow := func(fits func(*corev1.Node) bool, lack string, args ...any) {
		if nodes = slices.DeleteFunc(nodes, func(n *corev1.Node) bool { return !fits(n) }); len(nodes) == 0 && err == nil {
			err = fmt.Errorf("claim %s: no ready node%s %s", t.Key(), place, fmt.Sprintf(lack, args...))
		}
	}
	var zones []string
	narrow(func(n *corev1.Node) bool {
		in := p.zoneOf(n)
		addOnce(&zones, "%s", cmp.Or(in.String(), "no zone"))
		return zone == "" || zone == in.Number || strings.EqualFold(zone, in.String())
	}, "has the driver")
	if err != nil {
		return nil, fmt.Errorf("%w; those that do are in %s", err, cmp.Or(strings.Join(zones, ", "), "none"))
	}
	if zone == "" && t.current != nil {
		narrow(func(n *corev1.Node) bool { return volume.CheckNodeAffinity(t.current, n.Labels) == nil }, "is where its disk is; give --zone")
	}
	narrow(func(n *corev1.Node) bool { return allows(class, n) }, "is among the allowedTopologies of StorageClass %s", class.Name)
	narrow(func(n *corev1.Node) bool {
		vm, _ := s.VMOf(s.Nodes.Find(n.Name))
		if vm == nil {
			addOnce(&p.Unchecked, "whether the nodes' VMs can attach %s", sku)
			return true
		}
		fit := vmset.FitOf(azure.Disk{SKU: string(sku)}, *vm, s.Sizes[strings.ToLower(vm.Size)])
		return fit != vmset.UltraNotEnabled && fit != vmset.PremiumNotSupported
	}, "has a VM that can attach %s", sku)
	for _, pod := range t.wishes {
		narrow(func(n *corev1.Node) bool { return suits(n, pod) }, "suits the node selector, affinity and tolerations of pod %s", pod.Name)
		for _, name := range kube.ClaimsOf(pod) {
			if other := p.boundTo(t.Namespace, name); other != nil && !p.planned[facts.Key(t.Namespace, name)] {
				narrow(func(n *corev1.Node) bool { return volume.CheckNodeAffinity(other, n.Labels) == nil },
					"can reach claim %s, which pod %s needs too; name both claims in one command", name, pod.Name)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	// One pod's disks must end up in one zone, and a claim with no workload yet where any pod can go.
	for _, preferred := range []func(*corev1.Node) bool{
		func(n *corev1.Node) bool { return len(t.pods) > 0 && t.pods[0].Spec.NodeName == n.Name },
		func(n *corev1.Node) bool {
			return slices.ContainsFunc(p.records, func(r *Record) bool { return r.Copy != nil && r.Copy.Node == n.Name })
		},
		func(n *corev1.Node) bool { return suits(n, &corev1.Pod{}) },
	} {
		if i := slices.IndexFunc(nodes, preferred); i >= 0 {
			return nodes[i], nil
		}
	}
	return nodes[0], nil
}

func (p *planner) boundTo(namespace, claim string) *corev1.PersistentVolume {
	for _, v := range p.volumes {
		if to := v.Spec.ClaimRef; to != nil && to.Namespace == namespace && to.Name == claim && v.Status.Phase == corev1.VolumeBound {
			return v
		}
	}
	return nil
}

func allows(class *storagev1.StorageClass, node *corev1.Node) bool {
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, func(e corev1.TopologySelectorLabelRequirement) bool {
			return !slices.Contains(e.Values, node.Labels[e.Key])
		})
	})
}

func suits(node *corev1.Node, pod *corev1.Pod) bool {
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // The API has checked the terms.
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }, true)
	return selected && !repelled
}

// checkQuota counts a planned disk against Compute's limits, by the names that Azure is reported to give them.
func (p *planner) checkQuota(ctx context.Context, disk azure.Disk) error {
	s := p.site
	if s.quotas == nil {
		ctx, cancel := context.WithTimeout(ctx, p.Patience)
		defer cancel()
		s.quotas, _ = p.Azure.Quotas(ctx, disk.ID.Group.Subscription, disk.Location) // It takes a role on the subscription.
	}
	family, redundancy, _ := strings.Cut(disk.SKU, "_")
	needs, found := map[string]int64{family + unless(redundancy != "ZRS", "ZRS") + "DiskCount": 1, family + "DiskSizeInGB": int64(disk.SizeGiB)}, false
	for i := range s.quotas {
		if quota := &s.quotas[i]; needs[quota.Name] > 0 {
			if quota.Used, found = quota.Used+needs[quota.Name], true; quota.Used > quota.Limit {
				return fmt.Errorf("it would take Azure's quota %s in %s to %d, and the limit is %d; have that raised first", quota.Name, disk.Location, quota.Used, quota.Limit)
			}
		}
	}
	if !found {
		addOnce(&p.Unchecked, "Azure's quota for %s", disk.SKU)
	}
	return nil
}
