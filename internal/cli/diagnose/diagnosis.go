package diagnose

import (
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// A Diagnosis judges one look at a cluster. Its indexes keep the judging of every volume linear in their number.
type Diagnosis struct {
	*facts.Facts
	attachmentsOn map[string][]*facts.Attachment
	nodeOfVM      map[string]*facts.Node
	// These are keyed by a disk's Key.
	volumesOf     map[string][]*facts.Volume
	attachmentsOf map[string][]*facts.Attachment
	podsOfDisk    map[string][]*facts.Pod
	// These are keyed by a claim's Key. They include what an earlier claim of that name has left.
	podsOf       map[string][]*facts.Pod
	snapshotsOf  map[string][]*facts.VolumeSnapshot
	volumesFor   map[string][]*facts.Volume
	disksMadeFor map[string][]*azure.Disk
	// groupsIn is keyed by namespace, and membersOf by a group snapshot's Key.
	groupsIn  map[string][]*facts.GroupSnapshot
	membersOf map[string][]*facts.VolumeSnapshot
	// replacements are those that are under way.
	replacements []*facts.Replacement
	// pluginOn holds each node's plugin pod, a ready one if there is one.
	pluginOn map[string]nodePlugin
}

type nodePlugin struct {
	facts.PluginPod
	of *facts.Plugin
}

// Of begins a diagnosis. The facts must not change afterwards.
func Of(f *facts.Facts) *Diagnosis {
	d := &Diagnosis{
		Facts: f, attachmentsOn: f.AttachmentsByNode(), volumesOf: f.VolumesByDisk(), nodeOfVM: map[string]*facts.Node{},
		attachmentsOf: groupBy(f.Attachments.All(), func(a *facts.Attachment) string { return f.DiskOf(a).Key() }),
		snapshotsOf:   groupBy(f.VolumeSnapshots.All(), func(s *facts.VolumeSnapshot) string { return facts.Key(s.Namespace, s.Claim) }),
		groupsIn:      groupBy(f.GroupSnapshots.All(), func(g *facts.GroupSnapshot) string { return g.Namespace }),
		membersOf:     groupBy(f.VolumeSnapshots.All(), func(s *facts.VolumeSnapshot) string { return facts.Key(s.Namespace, s.Group) }),
		volumesFor:    groupBy(f.Volumes.All(), func(v *facts.Volume) string { return facts.Key(v.ClaimNamespace, v.ClaimName) }),
		disksMadeFor:  groupBy(f.Disks.All(), func(disk *azure.Disk) string { return claimInTags(disk.Tags) }),
		podsOf:        map[string][]*facts.Pod{}, podsOfDisk: map[string][]*facts.Pod{}, pluginOn: map[string]nodePlugin{},
	}
	for _, node := range f.Nodes.All() {
		if !node.VM.IsZero() {
			d.nodeOfVM[node.VM.Key()] = node
		}
	}
	for _, volume := range f.Volumes.All() {
		if r := volume.Replacement; r != nil && r.Ended.IsZero() {
			d.replacements = append(d.replacements, r)
		}
	}
	for _, pod := range f.Pods.All() {
		if !pod.Ended {
			d.indexPod(pod)
		}
	}
	for i, plugin := range f.Plugins {
		for _, pod := range plugin.Pods {
			if !plugin.Controller && !d.pluginOn[pod.Node].Ready {
				d.pluginOn[pod.Node] = nodePlugin{pod, &f.Plugins[i]}
			}
		}
	}
	return d
}

func (d *Diagnosis) indexPod(pod *facts.Pod) {
	for _, disk := range pod.InlineDisks {
		d.podsOfDisk[disk.Key()] = append(d.podsOfDisk[disk.Key()], pod)
	}
	for _, name := range pod.Claims {
		key := facts.Key(pod.Namespace, name)
		d.podsOf[key] = append(d.podsOf[key], pod)
		if claim := d.Claims.Find(key); claim != nil && d.Volumes.Find(claim.Volume) != nil {
			disk := d.Volumes.Find(claim.Volume).Disk.Key()
			d.podsOfDisk[disk] = append(d.podsOfDisk[disk], pod)
		}
	}
}

func groupBy[T any](items []*T, key func(*T) string) map[string][]*T {
	groups := map[string][]*T{}
	for _, item := range items {
		groups[key(item)] = append(groups[key(item)], item)
	}
	return groups
}

// claimInTags returns the Key of the claim that a disk was made for, or "".
func claimInTags(tagSet map[string]string) string {
	namespace, _ := tags.Find(tagSet, tags.ClaimNamespace)
	name, _ := tags.Find(tagSet, tags.ClaimName)
	return when(name != "", facts.Key(namespace, name))
}

// NodeOf returns the node that a disk's holder is, or nil.
func (d *Diagnosis) NodeOf(holder azure.ID) *facts.Node { return d.nodeOfVM[holder.Key()] }

// inNamespace reports whether a Key is in a namespace. The empty one stands for all.
func inNamespace(key, namespace string) bool {
	return namespace == "" || strings.HasPrefix(key, namespace+"/")
}
