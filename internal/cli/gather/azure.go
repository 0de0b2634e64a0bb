package gather

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/vmsize"
	"github.com/azdisk/azdisk-csi/vmset"
)

// maxSecondLooks is how many resources that a listing lacks are asked for one by one. A listing
// can skip one while others come and go. When more are missing, they are really gone.
const maxSecondLooks = 50

// readEach reads the resources that a table knows nothing about.
func readEach[T any](ctx context.Context, g *gatherer, what string, into *facts.Table[T], ids []azure.ID, read func(context.Context, azure.ID) (T, error)) {
	byKey := map[string]azure.ID{}
	for _, id := range ids {
		if id.Type != "" {
			byKey[id.Key()] = id
		}
	}
	ctx, more, done := g.patiently(ctx)
	defer done()
	inParallel(unread(into, slices.Collect(maps.Keys(byKey))), func(key string) {
		if !g.up(facts.Azure) {
			return
		}
		g.Progress("reading " + what)
		found, err := read(ctx, byKey[key])
		row := &found
		if fault.Is(err, fault.NotFound) {
			row = nil
		} else if g.failAzure(ctx, what, err) {
			return
		}
		more(0)
		g.mu.Lock()
		defer g.mu.Unlock()
		into.Put(key, row)
	})
}

func (g *gatherer) readDisks(ctx context.Context, ids []azure.ID) {
	readEach(ctx, g, "disks", &g.Disks, ids, g.Azure.Disk)
}

func (g *gatherer) readSnapshots(ctx context.Context, ids []azure.ID) {
	readEach(ctx, g, "snapshots", &g.Snapshots, ids, g.Azure.Snapshot)
}

func (g *gatherer) readVMs(ctx context.Context, ids []azure.ID) {
	readEach(ctx, g, "VMs", &g.VMs, ids, func(ctx context.Context, id azure.ID) (azure.VM, error) {
		return g.ReadVM(ctx, id)
	})
}

// ReadVM reads a VM of either kind, with what its host reports.
func (s Sources) ReadVM(ctx context.Context, id azure.ID) (azure.VM, error) {
	return vmset.ReadVM(ctx, s.Azure, id, azure.WithRuntime)
}

func (g *gatherer) nodeVMs() (ids []azure.ID) {
	for _, node := range g.Facts.Nodes.All() {
		if !node.VM.IsZero() {
			ids = append(ids, node.VM)
		}
	}
	return ids
}

// readSizes asks Azure what the VMs' sizes allow. That takes seconds, so if not thorough,
// it is done only for a size that the node plugin's own table lacks.
func (g *gatherer) readSizes(ctx context.Context, thorough bool) {
	asked := map[string]bool{}
	for _, vm := range g.VMs.All() {
		name, region := strings.ToLower(vm.Size), azure.NormalLocation(vm.Location)
		size, known := vmsize.Lookup(name)
		if (thorough || !known) && !asked[region] && g.up(facts.Azure) {
			asked[region] = true
			g.Progress("listing VM sizes")
			patient, _, done := g.patiently(ctx)
			// It leaves no gap: a role for one resource group may not list them, and the table stands in.
			if sizes, err := g.Azure.Sizes(patient, vm.ID.Group.Subscription, region); err == nil {
				maps.Copy(g.Sizes, sizes)
			}
			done()
		}
		if known && g.Sizes[name].MaxDataDisks == 0 {
			// The table does not say which sizes refuse Premium disks, so none is blamed for it.
			g.Sizes[name] = azure.Size{MaxDataDisks: size.DataDisks, PremiumIO: true}
		}
	}
}

// lister makes Azure's listings, one at a time.
type lister struct {
	*gatherer
	survey *azure.Survey
	// more extends the running listing's patience.
	more func(time.Duration)
}

func (g *gatherer) lister() *lister {
	l := &lister{gatherer: g}
	if g.up(facts.Azure) {
		l.survey = g.Azure.Survey(func(pause time.Duration) {
			l.more(pause)
			g.Progress(fmt.Sprintf("pausing for %v, to leave the controller its share of Azure's budget", pause))
		})
	}
	return l
}

// drain follows a listing, and reports whether it came to its end. A missing group or scale set is empty.
func drain[T any](ctx context.Context, l *lister, what string, listing func(context.Context) iter.Seq2[T, error], visit func(*T)) bool {
	if !l.up(facts.Azure) {
		return false
	}
	ctx, more, done := l.patiently(ctx)
	defer done()
	l.more = more
	l.Progress("listing " + what)
	count := 0
	for item, err := range listing(ctx) {
		if err != nil {
			return fault.Is(err, fault.NotFound) || !l.failAzure(ctx, what, err)
		}
		visit(&item)
		more(0)
		if count++; count%1000 == 0 {
			l.Progress(fmt.Sprintf("listing %s: %d so far", what, count))
		}
	}
	return true
}

// confirmAbsent settles the wanted resources that their listing did not have.
func confirmAbsent[T any](table *facts.Table[T], wanted []azure.ID, listed func(azure.ID) bool, read func([]azure.ID)) {
	missing := slices.DeleteFunc(slices.Clone(wanted), func(id azure.ID) bool { return !listed(id) || table.Presence(id.Key()) != facts.Unknown })
	if len(missing) <= maxSecondLooks {
		read(missing)
		return
	}
	for _, id := range missing {
		table.Put(id.Key(), nil)
	}
}

// listVMs reads the nodes' VMs, with one listing for each scale set and each group.
func (l *lister) listVMs(ctx context.Context, depth azure.Depth) {
	scope := func(id azure.ID) string { return id.Group.Key() + "/" + strings.ToLower(id.ScaleSet) }
	wanted, isNode, listed, withPlainVMs := l.nodeVMs(), map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, id := range wanted {
		isNode[id.Key()] = true
	}
	for _, id := range wanted {
		if _, tried := listed[scope(id)]; tried {
			continue
		}
		listed[scope(id)] = drain(ctx, l, "VMs", func(ctx context.Context) iter.Seq2[azure.VM, error] { return l.survey.Siblings(ctx, id, depth) },
			func(vm *azure.VM) {
				if isNode[vm.ID.Key()] {
					l.VMs.Put(vm.ID.Key(), vm)
				}
			})
		if !vmset.Of(id).ListsRuntime() && depth == azure.WithRuntime {
			withPlainVMs[strings.ToLower(id.Group.Subscription)] = true
		}
	}
	for subscription := range withPlainVMs {
		drain(ctx, l, "power states", func(ctx context.Context) iter.Seq2[azure.VM, error] { return l.survey.Runtimes(ctx, subscription) },
			func(status *azure.VM) {
				if vm := l.VMs.Find(status.ID.Key()); vm != nil {
					vm.Runtime = status.Runtime
				}
			})
	}
	confirmAbsent(&l.VMs, wanted, func(id azure.ID) bool { return listed[scope(id)] }, func(ids []azure.ID) { l.readVMs(ctx, ids) })
}

// listDisks reads every disk of the groups, and so the wanted ones.
func (l *lister) listDisks(ctx context.Context, groups []azure.Group, wanted []azure.ID) {
	listed := map[string]bool{}
	for _, group := range groups {
		listed[group.Key()] = drain(ctx, l, "disks", func(ctx context.Context) iter.Seq2[azure.Disk, error] { return l.survey.Disks(ctx, group) },
			func(disk *azure.Disk) { l.Disks.Put(disk.ID.Key(), disk) })
	}
	confirmAbsent(&l.Disks, wanted, func(id azure.ID) bool { return listed[id.Group.Key()] }, func(ids []azure.ID) { l.readDisks(ctx, ids) })
}

func (l *lister) listSnapshots(ctx context.Context, groups []azure.Group, wanted []azure.ID) {
	listed := map[string]bool{}
	for _, group := range groups {
		listed[group.Key()] = drain(ctx, l, "snapshots", func(ctx context.Context) iter.Seq2[azure.Snapshot, error] { return l.survey.Snapshots(ctx, group) },
			func(snapshot *azure.Snapshot) { l.Snapshots.Put(snapshot.ID.Key(), snapshot) })
	}
	confirmAbsent(&l.Snapshots, wanted, func(id azure.ID) bool { return listed[id.Group.Key()] }, func(ids []azure.ID) { l.readSnapshots(ctx, ids) })
}
