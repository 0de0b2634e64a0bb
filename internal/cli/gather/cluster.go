package gather

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// Nodes reads the named nodes, or all, with their VMs. With luns, it adds what each LUN is claimed for.
func (s Sources) Nodes(ctx context.Context, names []string, luns bool) *facts.Facts {
	g := s.begin()
	if len(names) == 0 {
		g.listNodes(ctx)
		fill(ctx, g, g.API.CSINodes, &g.Registrations, g.driver.registration)
		g.lister().listVMs(ctx, azure.WithRuntime)
	} else {
		g.fetchNodes(ctx, names)
		if !g.up(facts.Kubernetes) {
			g.guessNodes(ctx)
		}
		g.readNodeVMs(ctx, names)
	}
	if luns {
		fill(ctx, g, g.API.Attachments, &g.Attachments, g.driver.attachment)
		fill(ctx, g, g.API.Volumes, &g.Volumes, g.driver.volume)
	}
	g.readSizes(ctx, false)
	return g.end()
}

func (g *gatherer) listNodes(ctx context.Context) {
	fill(ctx, g, g.API.Nodes, &g.Facts.Nodes, g.driver.node)
	g.identifyNodes(ctx)
	if !g.up(facts.Kubernetes) && len(g.Facts.Nodes.All()) == 0 {
		g.guessNodes(ctx)
	}
}

func (g *gatherer) listCluster(ctx context.Context) {
	g.listNodes(ctx)
	fill(ctx, g, g.API.CSINodes, &g.Registrations, g.driver.registration)
	fill(ctx, g, g.API.Classes, &g.Classes, g.driver.class)
	fill(ctx, g, g.API.Volumes, &g.Volumes, g.driver.volume)
	fill(ctx, g, g.API.Attachments, &g.Attachments, g.driver.attachment)
	g.listPlugins(ctx)
}

// Cluster reads all that an audit compares. Azure is asked with list calls.
func (s Sources) Cluster(ctx context.Context) *facts.Facts {
	g := s.begin()
	g.listBothSides(ctx, azure.Model)
	g.readSizes(ctx, true)

	// What was created or deleted while Azure was being listed must not look abandoned or lost.
	g.Volumes, g.SnapshotRecords = facts.Table[facts.Volume]{}, facts.Table[facts.SnapshotRecord]{}
	g.asked[g.API.Volumes.Scope], g.asked[g.API.SnapshotContents.Scope] = false, false
	fill(ctx, g, g.API.Volumes, &g.Volumes, g.driver.volume)
	fill(ctx, g, g.API.SnapshotContents, &g.SnapshotRecords, g.driver.snapshotRecord)
	return g.end()
}

func (g *gatherer) listBothSides(ctx context.Context, depth azure.Depth) {
	g.listCluster(ctx)
	fill(ctx, g, g.API.SnapshotContents, &g.SnapshotRecords, g.driver.snapshotRecord)
	g.needHome()
	_ = g.readBin(ctx) // Without it, a neighbour's disks are listed as unreferenced, which is the safe side.

	l := g.lister()
	l.listVMs(ctx, depth)
	g.relistAttachments(ctx)
	var disks, snapshots []azure.ID
	for _, volume := range g.Volumes.All() {
		if volume.Ours && volume.Disk.Disk.Name != "" {
			disks = append(disks, volume.Disk.Disk)
		}
	}
	for _, vm := range g.VMs.All() {
		disks = append(disks, disksOn(vm)...)
	}
	for _, record := range g.SnapshotRecords.All() {
		if id := g.SnapshotOf(record); !id.IsZero() {
			snapshots = append(snapshots, id)
		}
	}
	groups := DiskGroups(g.Facts)
	l.listDisks(ctx, groups, disks)
	l.listSnapshots(ctx, groups, snapshots)
}

func (g *gatherer) readBin(ctx context.Context) (err error) {
	if !g.up(facts.Kubernetes) {
		return nil
	}
	if g.ClusterID, err = g.API.ClusterID(ctx); err != nil {
		return err
	}
	namespace := g.DriverNamespace
	if lease, _ := g.readLease(ctx); lease != nil {
		namespace = lease.Namespace
	}
	noted, err := g.API.BinGroups(ctx, string(g.driver), namespace)
	g.BinGroups = diskmanager.ParseBinGroups(noted)
	return err
}

// Stock reads the disks and snapshots of the cluster's groups and of more, and then what refers to them.
func (s Sources) Stock(ctx context.Context, more ...azure.Group) *facts.Facts {
	g := s.begin()
	g.listNodes(ctx)
	fill(ctx, g, g.API.Classes, &g.Classes, g.driver.class)
	g.fail(facts.Kubernetes, "the cluster's identity", g.readBin(ctx))
	if g.needHome() {
		for i := range more {
			more[i].Subscription = cmp.Or(more[i].Subscription, g.Home.Subscription)
		}
		l, groups := g.lister(), DistinctGroups(append(DiskGroups(g.Facts), more...))
		l.listDisks(ctx, groups, nil)
		l.listSnapshots(ctx, groups, nil)
	}
	fill(ctx, g, g.API.Volumes, &g.Volumes, g.driver.volume)
	fill(ctx, g, g.API.SnapshotContents, &g.SnapshotRecords, g.driver.snapshotRecord)
	return g.end()
}

// Everything reads what Examine would for every volume of a namespace, or with "" of all, but for the events. It uses lists.
func (s Sources) Everything(ctx context.Context, namespace string) *facts.Facts {
	g := s.begin()
	// In this order, whatever an object names was made before it was listed.
	g.listPods(ctx, g.API.Pods.In(namespace))
	fill(ctx, g, g.API.Snapshots.In(namespace), &g.VolumeSnapshots, volumeSnapshotOf)
	fill(ctx, g, g.API.Claims.In(namespace), &g.Claims, claimOf)
	if len(g.Claims.All()) == 0 {
		fetch(ctx, g, g.API.Namespaces, &g.Namespaces, func(*corev1.Namespace) *struct{} { return &struct{}{} }, namespace)
	}
	var claims, nodes []string
	for _, pod := range g.Pods.All() {
		for _, name := range pod.Claims {
			claims = append(claims, facts.Key(pod.Namespace, name))
		}
		nodes = append(nodes, pod.Node)
	}
	fetch(ctx, g, g.API.Claims, &g.Claims, claimOf, claims...)
	g.listBothSides(ctx, azure.WithRuntime)
	g.readSizes(ctx, false)
	g.readDriver(ctx, nodes)
	g.listGroups(ctx, namespace)
	return g.end()
}

// Recheck reads again only what a step about one disk on one node rests on. earlier says which attachments might be that disk's.
func (s Sources) Recheck(ctx context.Context, earlier *facts.Facts, node string, disk azure.Volume) *facts.Facts {
	g := &focus{gatherer: s.begin()}
	g.Home = earlier.Home
	g.listPods(ctx, g.API.Pods.Where("spec.nodeName="+node))
	for _, pod := range g.Pods.All() {
		if pod.Node == node {
			g.addPod(pod)
		}
	}
	fetch(ctx, g.gatherer, g.API.Claims, &g.Claims, claimOf, g.claims...)
	for _, claim := range g.Claims.All() {
		g.volumes = append(g.volumes, claim.Volume)
	}
	for _, volume := range earlier.VolumesByDisk()[disk.Key()] {
		g.volumes = append(g.volumes, volume.Name)
	}
	fetch(ctx, g.gatherer, g.API.Volumes, &g.Volumes, g.driver.volume, g.volumes...)
	var attachments []string
	for _, volume := range g.VolumesByDisk()[disk.Key()] {
		attachments = append(attachments, kube.AttachmentName(kube.VolumeRef{Driver: s.Driver, Handle: volume.Handle}, node))
	}
	for _, a := range earlier.AttachmentsByNode()[node] {
		if earlier.DiskOf(a).Key() == disk.Key() {
			attachments = append(attachments, a.Name)
		}
	}
	fetch(ctx, g.gatherer, g.API.Nodes, &g.Facts.Nodes, g.driver.node, node)
	g.identifyNodes(ctx)
	g.readDisks(ctx, []azure.ID{disk.Disk})
	g.bracket(func() {
		fetch(ctx, g.gatherer, g.API.Attachments, &g.Attachments, g.driver.attachment, attachments...)
	}, func() { g.readNodeVMs(ctx, []string{node}) })
	g.Attachments.Complete = !g.Lacks(facts.Kubernetes) // As far as this disk goes.
	return g.end()
}

// bracket reads the attachments before and after Azure.
func (g *gatherer) bracket(readAttachments, readAzure func()) {
	readAttachments()
	readAzure()
	g.rereadAttachments(readAttachments)
}

func disksOn(vm *azure.VM) (ids []azure.ID) {
	for _, entry := range vm.DataDisks {
		if !entry.Volume.Disk.IsZero() {
			ids = append(ids, entry.Volume.Disk)
		}
	}
	return ids
}

// DiskGroups returns the groups that hold the cluster's disks and snapshots, or will.
func DiskGroups(f *facts.Facts) []azure.Group {
	groups := append([]azure.Group{f.Home}, f.BinGroups...)
	for _, class := range f.Classes.All() {
		if class.Ours {
			groups = append(groups, azure.Group{
				Subscription: cmp.Or(Parameter(class.Parameters, "subscriptionID"), f.Home.Subscription),
				Name:         cmp.Or(Parameter(class.Parameters, "resourceGroup"), f.Home.Name),
			})
		}
	}
	for _, volume := range f.Volumes.All() {
		if volume.Ours {
			groups = append(groups, volume.Disk.Disk.Group)
		}
	}
	for _, record := range f.SnapshotRecords.All() {
		if id, err := azure.ParseID(record.Handle, azure.TypeSnapshot); err == nil {
			groups = append(groups, id.Group)
		}
	}
	return DistinctGroups(groups)
}

// DistinctGroups drops repeats, and groups that cannot be part of a URL.
func DistinctGroups(groups []azure.Group) []azure.Group {
	seen := map[string]bool{}
	return slices.DeleteFunc(groups, func(group azure.Group) bool {
		repeat := seen[group.Key()]
		seen[group.Key()] = true
		return repeat || !azure.UsableName(group.Subscription) || !azure.UsableName(group.Name)
	})
}

// Parameter reads a class's parameter, whose key may be in any letter case.
func Parameter(parameters map[string]string, key string) string {
	text, _ := tags.Find(parameters, key)
	return strings.TrimSpace(text)
}

// Setup is what the checks before an installation read from the cluster.
type Setup struct {
	*facts.Facts
	AttributeClasses, SnapshotClasses facts.Table[facts.Class]
	// GroupAPI says whether the cluster serves VolumeGroupSnapshots.
	GroupAPI facts.Presence
	// DefaultDriver is its attachments and its registrations, if the driver that was asked about has another name.
	DefaultDriver struct {
		Attachments   facts.Table[facts.Attachment]
		Registrations facts.Table[facts.Registration]
	}
}

// Setup reads the cluster's nodes, VMs, classes, volumes and driver.
func (s Sources) Setup(ctx context.Context) *Setup {
	g := s.begin()
	setup := &Setup{Facts: g.Facts}
	g.listCluster(ctx)
	fill(ctx, g, g.API.AttributeClasses, &setup.AttributeClasses, g.driver.attributeClass)
	fill(ctx, g, g.API.SnapshotClasses, &setup.SnapshotClasses, g.driver.snapshotClass)
	if g.up(facts.Kubernetes) {
		if served, err := g.API.HasGroupSnapshots(ctx); served {
			setup.GroupAPI = facts.Present
			fill(ctx, g, g.API.GroupSnapshotClasses, &g.GroupClasses, g.driver.snapshotClass)
		} else if err == nil {
			setup.GroupAPI = facts.Absent
		}
	}
	g.lister().listVMs(ctx, azure.Model)
	g.relistAttachments(ctx)
	if other := driver(DefaultDriver); g.driver != other {
		g.asked[g.API.Attachments.Scope], g.asked[g.API.CSINodes.Scope] = false, false
		fill(ctx, g, g.API.Attachments, &setup.DefaultDriver.Attachments, other.attachment)
		fill(ctx, g, g.API.CSINodes, &setup.DefaultDriver.Registrations, other.registration)
	}
	g.readSizes(ctx, true)
	g.end()
	return setup
}
