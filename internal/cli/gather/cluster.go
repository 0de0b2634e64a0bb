package gather

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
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
	g.listCluster(ctx)
	fill(ctx, g, g.API.SnapshotContents, &g.SnapshotRecords, snapshotRecordOf)
	g.needHome()

	l := g.lister()
	l.listVMs(ctx, azure.Model)
	g.relistAttachments(ctx)
	var wanted []azure.ID
	for _, volume := range g.Volumes.All() {
		if volume.Ours && volume.Disk.Disk.Name != "" {
			wanted = append(wanted, volume.Disk.Disk)
		}
	}
	for _, vm := range g.VMs.All() {
		wanted = append(wanted, disksOn(vm)...)
	}
	groups := DiskGroups(g.Facts)
	l.listDisks(ctx, groups, wanted)
	l.listSnapshots(ctx, groups)
	g.readSizes(ctx, true)

	// What was created or deleted while Azure was being listed must not look abandoned or lost.
	g.Volumes, g.SnapshotRecords = facts.Table[facts.Volume]{}, facts.Table[facts.SnapshotRecord]{}
	g.asked[g.API.Volumes.Scope], g.asked[g.API.SnapshotContents.Scope] = false, false
	fill(ctx, g, g.API.Volumes, &g.Volumes, g.driver.volume)
	fill(ctx, g, g.API.SnapshotContents, &g.SnapshotRecords, snapshotRecordOf)
	return g.end()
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
	groups := []azure.Group{f.Home}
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
