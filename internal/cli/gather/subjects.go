package gather

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

func (g *focus) startWorkload(ctx context.Context, subject facts.Subject) {
	if !g.up(facts.Kubernetes) {
		return
	}
	var workload *facts.Workload
	var selector *metav1.LabelSelector
	var template corev1.Pod
	var ownClaims []string
	if subject.Kind == facts.KindStatefulSet {
		set, err := g.API.StatefulSets.In(subject.Namespace).Get(ctx, subject.Name)
		if g.fail(facts.Kubernetes, "statefulsets", err) {
			return
		} else if set != nil {
			workload, selector, template.Spec = &facts.Workload{Replicas: int(replicasOf(set.Spec.Replicas))}, set.Spec.Selector, set.Spec.Template.Spec
			for _, claim := range set.Spec.VolumeClaimTemplates {
				ownClaims = append(ownClaims, claim.Name+"-"+set.Name)
			}
		}
	} else {
		deployment, err := g.API.Deployments.In(subject.Namespace).Get(ctx, subject.Name)
		if g.fail(facts.Kubernetes, "deployments", err) {
			return
		} else if deployment != nil {
			workload, selector, template.Spec = &facts.Workload{Replicas: int(replicasOf(deployment.Spec.Replicas))}, deployment.Spec.Selector, deployment.Spec.Template.Spec
		}
	}
	if g.Workloads.Put(subject.String(), workload); workload == nil {
		return
	}
	g.fail(facts.Kubernetes, "pods", g.API.Pods.In(subject.Namespace).Labelled(selectorOf(selector)).List(ctx, func(object *corev1.Pod) {
		key, pod := facts.Key(object.Namespace, object.Name), g.driver.pod(object)
		if !pod.Ended {
			g.Pods.Put(key, pod)
			g.addPod(pod)
			workload.Pods = append(workload.Pods, key)
		}
	}))
	fill(ctx, g.gatherer, g.API.Claims.In(subject.Namespace), &g.Claims, claimOf)
	for _, claim := range g.Claims.All() {
		if claim.Namespace == subject.Namespace && (slices.Contains(kube.ClaimsOf(&template), claim.Name) || slices.Contains(ownClaims, ordinal.ReplaceAllString(claim.Name, ""))) {
			workload.Claims = append(workload.Claims, facts.Key(claim.Namespace, claim.Name))
		}
	}
	g.claims = append(g.claims, workload.Claims...)
}

var ordinal = regexp.MustCompile(`-\d+$`)

// startDisk takes a name or an ID. A name that no volume has is sought in the cluster's own group.
func (g *focus) startDisk(ctx context.Context, name string) {
	fill(ctx, g.gatherer, g.API.Volumes, &g.Volumes, g.driver.volume)
	ids := g.DisksNamed(name)
	for _, volume := range g.Volumes.All() {
		if slices.ContainsFunc(ids, volume.Disk.Disk.Equal) {
			g.volumes = append(g.volumes, volume.Name)
		}
	}
	if len(ids) > 0 {
		return
	}
	g.listNodes(ctx)
	id, err := azure.ParseID(name, azure.TypeDisk)
	if err != nil && g.needHome() {
		id = azure.ID{Group: g.Home, Type: azure.TypeDisk, Name: name}
	}
	g.disks = append(g.disks, azure.Volume{Disk: id})
}

// followSnapshots reads the snapshots that were asked about, and those of the claims, in Kubernetes and in Azure.
func (g *focus) followSnapshots(ctx context.Context) {
	for _, key := range g.claims {
		if claim := g.Claims.Find(key); claim != nil {
			fill(ctx, g.gatherer, g.API.Snapshots.In(claim.Namespace), &g.VolumeSnapshots, volumeSnapshotOf)
		}
	}
	var records []string
	for _, s := range g.VolumeSnapshots.All() {
		if slices.Contains(g.snapshots, facts.Key(s.Namespace, s.Name)) || slices.Contains(g.claims, facts.Key(s.Namespace, s.Claim)) {
			records = append(records, s.Record)
		}
	}
	if len(records) > maxSecondLooks {
		fill(ctx, g.gatherer, g.API.SnapshotContents, &g.SnapshotRecords, g.driver.snapshotRecord)
	}
	fetch(ctx, g.gatherer, g.API.SnapshotContents, &g.SnapshotRecords, g.driver.snapshotRecord, records...)
	var ids []azure.ID
	var groups []azure.Group
	for _, name := range records {
		if id := g.SnapshotOf(g.SnapshotRecords.Find(name)); !id.IsZero() {
			ids, groups = append(ids, id), append(groups, id.Group)
		}
	}
	if len(ids) > maxSecondLooks {
		g.lister().listSnapshots(ctx, DistinctGroups(groups), ids)
	} else {
		g.readSnapshots(ctx, ids)
	}
}

// seekNamesakes lists the disks beside those of young claims, since only a tag says that one was made for an earlier claim of that name.
func (g *focus) seekNamesakes(ctx context.Context) {
	if slices.ContainsFunc(g.pods, func(key string) bool { pod := g.Pods.Find(key); return !pod.Started && !pod.Ended }) {
		return // Something waits, and its answer must not wait for a long list.
	}
	var groups []azure.Group
	for _, key := range g.claims {
		if claim := g.Claims.Find(key); claim != nil && time.Since(claim.Created) < facts.YoungClaim {
			if volume := g.Volumes.Find(claim.Volume); volume != nil && volume.Ours {
				groups = append(groups, volume.Disk.Disk.Group)
			}
		}
	}
	g.lister().listDisks(ctx, DistinctGroups(groups), nil)
}

// Select returns the objects of a kind that have these labels. With no kind, they are pods with volumes, and the claims that those leave out.
func (s Sources) Select(ctx context.Context, kind facts.Kind, namespace, selector string) (subjects []facts.Subject, err error) {
	if s.APIError != nil {
		return nil, s.APIError
	}
	used := map[string]bool{}
	add := func(kind facts.Kind, object metav1.Object) {
		subjects = append(subjects, facts.Subject{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()})
	}
	if kind == "" || kind == facts.KindPod {
		err = s.API.Pods.In(namespace).Labelled(selector).List(ctx, func(object *corev1.Pod) {
			pod := driver(s.Driver).pod(object)
			for _, claim := range pod.Claims {
				used[facts.Key(pod.Namespace, claim)] = true
			}
			if len(pod.Claims)+len(pod.InlineDisks) > 0 {
				add(facts.KindPod, object)
			}
		})
		if kind != "" || err != nil {
			return subjects, err
		}
		kind = facts.KindClaim
	}
	err = s.API.each(ctx, kind, namespace, selector, func(object metav1.Object) {
		if !used[facts.Key(object.GetNamespace(), object.GetName())] {
			add(kind, object)
		}
	})
	return subjects, err
}

func (a *API) each(ctx context.Context, kind facts.Kind, namespace, selector string, visit func(metav1.Object)) error {
	switch kind {
	case facts.KindPod:
		return eachOf(ctx, a.Pods.In(namespace), selector, visit)
	case facts.KindClaim:
		return eachOf(ctx, a.Claims.In(namespace), selector, visit)
	case facts.KindStatefulSet:
		return eachOf(ctx, a.StatefulSets.In(namespace), selector, visit)
	case facts.KindDeployment:
		return eachOf(ctx, a.Deployments.In(namespace), selector, visit)
	case facts.KindSnapshot:
		return eachOf(ctx, a.Snapshots.In(namespace), selector, visit)
	case facts.KindGroupSnapshot:
		return eachOf(ctx, a.GroupSnapshots.In(namespace), selector, visit)
	case facts.KindVolume:
		return eachOf(ctx, a.Volumes, selector, visit)
	case facts.KindNode:
		return eachOf(ctx, a.Nodes, selector, visit)
	}
	return fmt.Errorf("a %s has no labels; give its name", kind)
}

func eachOf[O any, P interface {
	*O
	metav1.Object
}](ctx context.Context, from kube.Resource[O], selector string, visit func(metav1.Object)) error {
	return from.Labelled(selector).List(ctx, func(object *O) { visit(P(object)) })
}
