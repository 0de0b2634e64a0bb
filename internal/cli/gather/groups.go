package gather

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

func groupSnapshotOf(object *unstructured.Unstructured) *facts.GroupSnapshot {
	group := &facts.GroupSnapshot{VolumeSnapshot: *volumeSnapshotOf(object), Class: textAt(object, "spec", "volumeGroupSnapshotClassName"), Selector: labels.Nothing()}
	group.Record = textAt(object, "status", "boundVolumeGroupSnapshotContentName")
	group.Imported = textAt(object, "spec", "source", "volumeGroupSnapshotContentName") != ""
	var selector metav1.LabelSelector
	if written, found, _ := unstructured.NestedMap(object.Object, "spec", "source", "selector"); found && runtime.DefaultUnstructuredConverter.FromUnstructured(written, &selector) == nil {
		if parsed, err := metav1.LabelSelectorAsSelector(&selector); err == nil {
			group.Selector = parsed
		}
	}
	return group
}

func (d driver) groupRecord(content *unstructured.Unstructured) *facts.GroupRecord {
	return &facts.GroupRecord{Ours: textAt(content, "spec", "driver") == string(d), Handles: kube.MemberHandlesOf(content)}
}

// listGroups comes after the driver's workloads were read. Where groups are off, a user need not have the right to list them.
func (g *gatherer) listGroups(ctx context.Context, namespace string) {
	if g.asked[g.API.GroupSnapshots.In(namespace).Scope] {
		return
	}
	gaps := len(g.Gaps)
	fill(ctx, g, g.API.GroupSnapshots.In(namespace), &g.GroupSnapshots, groupSnapshotOf)
	if g.up(facts.Kubernetes) && !slices.ContainsFunc(g.Plugins, facts.Plugin.GroupSnapshotsOn) {
		g.Gaps = g.Gaps[:gaps]
	}
	g.followGroups(ctx)
}

// followGroups reads what says whose each group is, and which members it should have.
func (g *gatherer) followGroups(ctx context.Context) {
	var records, classes []string
	for _, group := range g.GroupSnapshots.All() {
		if records = append(records, group.Record); group.Record == "" {
			classes = append(classes, group.Class)
		}
	}
	if len(records) > maxSecondLooks {
		fill(ctx, g, g.API.GroupSnapshotContents, &g.GroupRecords, g.driver.groupRecord)
	}
	fetch(ctx, g, g.API.GroupSnapshotContents, &g.GroupRecords, g.driver.groupRecord, records...)
	fetch(ctx, g, g.API.GroupSnapshotClasses, &g.GroupClasses, g.driver.snapshotClass, classes...)
}

func (g *focus) startGroup(ctx context.Context, subject facts.Subject) {
	fetch(ctx, g.gatherer, g.API.GroupSnapshots, &g.GroupSnapshots, groupSnapshotOf, subject.Key())
	g.followGroups(ctx)
	fill(ctx, g.gatherer, g.API.Snapshots.In(subject.Namespace), &g.VolumeSnapshots, volumeSnapshotOf)
	for _, s := range g.VolumeSnapshots.All() {
		if s.Namespace == subject.Namespace && s.Group == subject.Name {
			g.snapshots = append(g.snapshots, facts.Key(s.Namespace, s.Name))
		}
	}
}
