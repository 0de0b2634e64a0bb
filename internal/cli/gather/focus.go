package gather

import (
	"context"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// focus follows the links from a few objects, and reads no more of a large cluster than they need.
type focus struct {
	*gatherer
	// These are the keys of what the subjects lead to.
	pods, claims, volumes, nodes, snapshots []string
	disks                                   []azure.Volume
	// wholeNodes are the nodes that are subjects themselves.
	wholeNodes []string
}

// About reads all that the subjects are linked to.
func (s Sources) About(ctx context.Context, subjects ...facts.Subject) *facts.Facts {
	g := &focus{gatherer: s.begin()}
	g.follow(ctx, subjects)
	return g.end()
}

// Examine is About, and also reads all else that a verdict of "healthy" rests on.
func (s Sources) Examine(ctx context.Context, subjects ...facts.Subject) *facts.Facts {
	g := &focus{gatherer: s.begin()}
	// Any other volume may name the same disk.
	fill(ctx, g.gatherer, g.API.Volumes, &g.Volumes, g.driver.volume)
	g.follow(ctx, subjects)
	if slices.ContainsFunc(g.pods, func(key string) bool { return g.Pods.Find(key).Unschedulable != "" }) {
		g.listNodes(ctx)
	}
	g.followSnapshots(ctx)
	g.seekNamesakes(ctx)
	g.readDriver(ctx, g.nodes)
	for _, claim := range g.Claims.All() {
		g.listGroups(ctx, claim.Namespace)
	}
	return g.end()
}

func (g *focus) follow(ctx context.Context, subjects []facts.Subject) {
	for _, subject := range subjects {
		g.start(ctx, subject)
	}
	g.followClaims(ctx)
	g.followAttachments(ctx)
	if !g.up(facts.Kubernetes) {
		g.searchAzure(ctx, subjects)
	}
	g.followDisks(ctx)
	g.readEvents(ctx)
}

func (g *gatherer) listPods(ctx context.Context, from kube.Resource[corev1.Pod]) {
	if g.asked[g.API.Pods.Scope] {
		return
	}
	visitAll(ctx, g, from, func(object *corev1.Pod) {
		if pod := g.driver.pod(object); len(pod.Claims)+len(pod.InlineDisks) > 0 {
			g.Pods.Put(facts.Key(pod.Namespace, pod.Name), pod)
		}
	})
}

func (g *focus) start(ctx context.Context, subject facts.Subject) {
	switch subject.Kind {
	case facts.KindPod:
		fetch(ctx, g.gatherer, g.API.Pods, &g.Pods, g.driver.pod, subject.Key())
		g.addPod(g.Pods.Find(subject.Key()))
	case facts.KindClaim:
		g.claims = append(g.claims, subject.Key())
	case facts.KindVolume:
		g.volumes = append(g.volumes, subject.Name)
	case facts.KindStatefulSet, facts.KindDeployment:
		g.startWorkload(ctx, subject)
	case facts.KindSnapshot:
		fetch(ctx, g.gatherer, g.API.Snapshots, &g.VolumeSnapshots, volumeSnapshotOf, subject.Key())
		g.snapshots = append(g.snapshots, subject.Key())
	case facts.KindGroupSnapshot:
		g.startGroup(ctx, subject)
	case facts.KindDisk:
		g.startDisk(ctx, subject.Name)
	case facts.KindNode:
		g.nodes = append(g.nodes, subject.Name)
		g.listPods(ctx, g.API.Pods.Where(fields.OneTermEqualSelector("spec.nodeName", subject.Name).String()))
		fill(ctx, g.gatherer, g.API.Volumes, &g.Volumes, g.driver.volume)
		fill(ctx, g.gatherer, g.API.Attachments, &g.Attachments, g.driver.attachment)
		for _, pod := range g.Pods.All() {
			if pod.Node == subject.Name {
				g.addPod(pod)
			}
		}
		for _, a := range g.AttachmentsByNode()[subject.Name] {
			g.volumes, g.disks = append(g.volumes, a.Volume), append(g.disks, a.InlineDisk)
		}
		g.wholeNodes = append(g.wholeNodes, subject.Name)
	}
}

func (g *focus) addPod(pod *facts.Pod) {
	if pod == nil {
		return
	}
	g.pods, g.nodes = append(g.pods, facts.Key(pod.Namespace, pod.Name)), append(g.nodes, pod.Node)
	g.disks = append(g.disks, pod.InlineDisks...)
	for _, name := range pod.Claims {
		g.claims = append(g.claims, facts.Key(pod.Namespace, name))
	}
}

// followClaims reads the claims with their volumes and classes, and finds the other pods that use them.
func (g *focus) followClaims(ctx context.Context) {
	fetch(ctx, g.gatherer, g.API.Volumes, &g.Volumes, g.driver.volume, g.volumes...)
	for _, name := range g.volumes {
		if volume := g.Volumes.Find(name); volume != nil && volume.ClaimName != "" {
			g.claims = append(g.claims, facts.Key(volume.ClaimNamespace, volume.ClaimName))
		}
	}
	fetch(ctx, g.gatherer, g.API.Claims, &g.Claims, claimOf, g.claims...)
	for _, key := range g.claims {
		if claim := g.Claims.Find(key); claim != nil {
			g.volumes = append(g.volumes, claim.Volume)
			g.listPods(ctx, g.API.Pods.In(claim.Namespace))
			if claim.Volume == "" {
				fetch(ctx, g.gatherer, g.API.Classes, &g.Classes, g.driver.class, claim.Class)
			}
		}
	}
	fetch(ctx, g.gatherer, g.API.Volumes, &g.Volumes, g.driver.volume, g.volumes...)
	for _, name := range g.volumes {
		if volume := g.Volumes.Find(name); volume != nil && volume.Ours {
			g.disks = append(g.disks, volume.Disk)
		}
	}
	for _, pod := range g.Pods.All() {
		if slices.ContainsFunc(pod.Claims, func(name string) bool { return slices.Contains(g.claims, facts.Key(pod.Namespace, name)) }) {
			g.pods, g.nodes = append(g.pods, facts.Key(pod.Namespace, pod.Name)), append(g.nodes, pod.Node)
		}
	}
}

// followAttachments finds the nodes that the volumes are attached to. Attachments cannot be selected, so all are listed.
func (g *focus) followAttachments(ctx context.Context) {
	if len(g.disks) > 0 {
		fill(ctx, g.gatherer, g.API.Attachments, &g.Attachments, g.driver.attachment)
	}
	for _, a := range g.Attachments.All() {
		if (a.Volume != "" && slices.Contains(g.volumes, a.Volume)) || (a.Volume == "" && slices.Contains(g.disks, a.InlineDisk)) {
			g.nodes = append(g.nodes, a.Node)
		}
	}
	g.fetchNodes(ctx, g.nodes)
}

func (g *gatherer) fetchNodes(ctx context.Context, names []string) {
	fetch(ctx, g, g.API.Nodes, &g.Facts.Nodes, g.driver.node, names...)
	fetch(ctx, g, g.API.CSINodes, &g.Registrations, g.driver.registration, names...)
	g.identifyNodes(ctx)
}

func (g *gatherer) readNodeVMs(ctx context.Context, names []string) {
	var ids []azure.ID
	for _, name := range names {
		if node := g.Facts.Nodes.Find(name); node != nil {
			ids = append(ids, node.VM)
		}
	}
	g.readVMs(ctx, ids)
}

// searchAzure finds what it can of the subjects without Kubernetes: nodes by name, and disks by their tags.
func (g *focus) searchAzure(ctx context.Context, subjects []facts.Subject) {
	if len(g.Facts.Nodes.All()) > 0 || !slices.ContainsFunc(subjects, func(s facts.Subject) bool { return s.Kind != facts.KindPod }) {
		return
	}
	if g.guessNodes(ctx); !g.Guessed || len(g.wholeNodes) == len(subjects) {
		return
	}
	l := g.lister()
	drain(ctx, l, "disks", func(ctx context.Context) iter.Seq2[azure.Disk, error] { return l.survey.Disks(ctx, g.Home) }, func(disk *azure.Disk) {
		volume := &facts.Volume{Ours: true, Disk: azure.Volume{Disk: disk.ID}}
		volume.Name, _ = tags.Find(disk.Tags, tags.VolumeName)
		volume.ClaimNamespace, _ = tags.Find(disk.Tags, tags.ClaimNamespace)
		volume.ClaimName, _ = tags.Find(disk.Tags, tags.ClaimName)
		if slices.Contains(subjects, facts.Subject{Kind: facts.KindVolume, Name: volume.Name}) ||
			slices.Contains(subjects, facts.Subject{Kind: facts.KindClaim, Namespace: volume.ClaimNamespace, Name: volume.ClaimName}) {
			g.Volumes.Put(volume.Name, volume)
			g.Disks.Put(disk.ID.Key(), disk)
			g.disks = append(g.disks, volume.Disk)
		}
	})
}

// followDisks reads the disks, every VM that has or wants one, and whatever else is on those VMs.
func (g *focus) followDisks(ctx context.Context) {
	var ids, strangers []azure.ID
	for _, disk := range g.disks {
		ids = append(ids, disk.Disk)
	}
	g.readDisks(ctx, ids)
	for _, disk := range g.Disks.All() {
		for _, holder := range disk.Holders {
			if g.NodeOf(holder) == nil {
				g.listNodes(ctx)
			}
			if node := g.NodeOf(holder); node != nil {
				g.nodes = append(g.nodes, node.Name)
			} else {
				strangers = append(strangers, holder)
			}
		}
	}
	g.readNodeVMs(ctx, g.nodes)
	g.readVMs(ctx, strangers)

	var neighbours []azure.ID
	var neighbourVolumes []string
	byNode, waiting := g.AttachmentsByNode(), false
	for _, name := range g.nodes {
		troubled := slices.Contains(g.wholeNodes, name)
		for _, a := range byNode[name] {
			neighbourVolumes, troubled = append(neighbourVolumes, a.Volume), troubled || a.Error != ""
			waiting = waiting || a.Error != ""
		}
		// A deleted disk in a VM's list blocks the others.
		if vm, _ := g.VMOf(g.Facts.Nodes.Find(name)); vm != nil && (troubled || vm.State.Is(azure.Failed)) {
			neighbours = append(neighbours, disksOn(vm)...)
		}
	}
	g.readDisks(ctx, neighbours)
	g.readSizes(ctx, waiting)
	if g.Attachments.Complete {
		g.relistAttachments(ctx)
	}
	fetch(ctx, g.gatherer, g.API.Volumes, &g.Volumes, g.driver.volume, neighbourVolumes...)
}

func (g *focus) readEvents(ctx context.Context) {
	for kind, keys := range map[string][]string{"Pod": g.pods, "PersistentVolumeClaim": g.claims, "PersistentVolume": g.volumes, "Node": g.nodes} {
		keys = unread(&facts.Table[struct{}]{}, keys)
		inParallel(keys, func(key string) {
			if !g.up(facts.Kubernetes) {
				return
			}
			namespace, name, namespaced := strings.Cut(key, "/")
			if !namespaced {
				namespace, name = metav1.NamespaceDefault, key
			}
			selector := fields.SelectorFromSet(fields.Set{"involvedObject.kind": kind, "involvedObject.name": name})
			err := g.API.Events.In(namespace).Where(selector.String()).List(ctx, func(e *corev1.Event) {
				g.mu.Lock()
				defer g.mu.Unlock()
				g.Events = append(g.Events, eventOf(e))
			})
			g.fail(facts.Kubernetes, "events", err)
		})
	}
}
