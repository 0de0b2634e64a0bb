package preflight

import (
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
)

// checkGroups says nothing where group snapshots are neither on nor asked for.
func (r *run) checkGroups() {
	const name = "groups"
	var asking, off, cached []string
	for _, class := range r.GroupClasses.All() {
		if class.Ours {
			asking = append(asking, "VolumeGroupSnapshotClass "+class.Name)
		}
	}
	for _, class := range r.SnapshotClasses.All() {
		if class.Ours && strings.EqualFold(gather.Parameter(class.Parameters, "freeze"), "true") {
			asking = append(asking, "VolumeSnapshotClass "+class.Name)
		}
	}
	for _, plugin := range r.Plugins {
		if !plugin.GroupSnapshotsOn() {
			off = append(off, plugin.Name)
		}
	}
	on := slices.ContainsFunc(r.Plugins, facts.Plugin.GroupSnapshotsOn)
	switch {
	case !on && len(asking) == 0:
		return
	case !on && !slices.ContainsFunc(r.Plugins, func(p facts.Plugin) bool { return !p.Upstream }):
		r.add(name, Note, "%s will need the chart's groupSnapshots.enabled", some(asking))
	case !on:
		r.add(name, Fail, "they are off, so nothing serves %s; set the chart's groupSnapshots.enabled", some(asking))
	case len(off) > 0:
		r.add(name, Fail, "%s lacks --enable-group-snapshots, which the controller and every node need", some(off))
	case r.GroupAPI == facts.Absent:
		r.add(name, Note, "they are off, since the cluster lacks the CRDs of groupsnapshot.storage.k8s.io/v1; a single snapshot can be frozen all the same")
	case r.GroupAPI == facts.Unknown:
		r.add(name, Unknown, "could not tell whether the cluster has the CRDs of groupsnapshot.storage.k8s.io/v1")
	default:
		r.add(name, Pass, "the controller and the nodes have them on, and the cluster has their CRDs")
	}
	for _, class := range r.Classes.All() {
		if class.Ours && strings.EqualFold(gather.Parameter(class.Parameters, "cachingMode"), string(azure.CachingReadWrite)) {
			cached = append(cached, class.Name)
		}
	}
	if len(cached) > 0 {
		r.add(name, Note, "a volume with ReadWrite caching is refused, such as those of StorageClass %s", some(cached))
	}
}
