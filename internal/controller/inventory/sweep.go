package inventory

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

// Each pace keeps to a tenth of the tightest budget that Azure is known to have for that request.
const (
	// DefaultSweepGap is the least time from one sweep's start to the next. A VM may be read 12 times a minute.
	DefaultSweepGap = 50 * time.Second
	// A subscription may list 1,900 pages of disks in half an hour, and 240 in three minutes.
	diskPageGap, diskPagesAtOnce = 10 * time.Second, 5
	// It may list 900 pages of instances in half an hour, and 5,000 instances in three minutes.
	vmPageGap, vmPagesAtOnce, vmsPerPage = 21 * time.Second, 2, 45
	// Single reads are cheap. They go at this pace in a small cluster, and to confirm what a list lacks.
	singleGap = 2 * time.Second
	// smallCluster is the most volumes that can all be read singly in each sweep.
	smallCluster = 20
)

// A sweeper runs one kind of sweep when asked, and no sooner than the sweep gap after the last. The inventory's mutex guards it.
type sweeper struct {
	sweep func(context.Context) error
	// first is nil while the sweeper is idle. It is closed once a sweep has ended since then.
	first chan struct{}
	again bool
	// swept is true once any sweep has ended.
	swept bool
	// err is why the last sweep could not begin, or could not find all disks.
	err error
}

func (v *Inventory) request(s *sweeper) <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.lifetime.Err() != nil {
		return v.lifetime.Done()
	}
	if s.again = s.first != nil; !s.again {
		first := make(chan struct{})
		s.first = first
		v.workers.Go(func() { v.run(s, sync.OnceFunc(func() { close(first) })) })
	}
	return s.first
}

func (v *Inventory) run(s *sweeper, ended func()) {
	for again := true; again; {
		next := time.Now().Add(v.config.SweepGap)
		err := s.sweep(v.lifetime)
		v.mu.Lock()
		s.swept, s.err = true, err
		v.mu.Unlock()
		ended()
		stopped := pause.For(v.lifetime, time.Until(next)) != nil
		v.mu.Lock()
		if again, s.again = s.again && !stopped, false; !again {
			s.first = nil
		}
		v.mu.Unlock()
	}
}

func (v *Inventory) diskSweep() func(context.Context) error {
	client := v.config.Client
	r := &reader[azure.Disk, Disk]{
		table: v.disks, changed: v.changed, tooLong: map[string]time.Time{},
		pages: rate.NewLimiter(rate.Every(diskPageGap), diskPagesAtOnce), singles: rate.NewLimiter(rate.Every(singleGap), smallCluster),
		list: func(ctx context.Context, member azure.ID) iter.Seq2[azure.Page[azure.Disk], error] {
			return client.DiskPages(ctx, member.Group)
		},
		read: func(ctx context.Context, id azure.ID) error {
			_, err := client.Disk(ctx, id)
			return err
		},
		idOf: func(disk azure.Disk) azure.ID { return disk.ID }, saw: v.SawDisk,
	}
	return func(ctx context.Context) error {
		ids, _, err := v.wanted(ctx)
		if err != nil {
			return err
		}
		v.disks.want(ids)
		collections := collect[azure.Disk](ids)
		if v.config.Records == nil {
			v.discoverIn(collections)
		}
		return r.sweep(ctx, collections, len(ids) <= smallCluster)
	}
}

// discoverIn has the sweep find the volumes, where no orchestrator names them.
func (v *Inventory) discoverIn(collections map[string]*collection[azure.Disk]) {
	home := azure.ID{Group: v.config.Home}
	if collections[home.Key()] == nil {
		collections[home.Key()] = &collection[azure.Disk]{member: azure.ID{Group: home.Group, Type: azure.TypeDisk}}
	}
	for key, c := range collections {
		c.discover = func(disk azure.Disk) bool {
			return tags.MadeByKubernetes(disk.Tags) || (key == home.Key() && !disk.OSDisk)
		}
	}
}

func (v *Inventory) vmSweep() func(context.Context) error {
	r := &reader[azure.VM, VM]{
		table: v.vms, changed: v.changed, tooLong: map[string]time.Time{},
		pages: rate.NewLimiter(rate.Every(vmPageGap), vmPagesAtOnce), singles: rate.NewLimiter(rate.Every(singleGap), smallCluster),
		itemsPerPage: vmsPerPage, list: v.config.Client.VMPages,
		read: func(ctx context.Context, id azure.ID) error {
			_, err := v.config.Membership.ReadVM(ctx, id, azure.Model)
			return err
		},
		idOf: func(vm azure.VM) azure.ID { return vm.ID }, saw: v.SawVM,
	}
	return func(ctx context.Context) error {
		disks, nodes, err := v.wanted(ctx)
		if err != nil {
			return err
		}
		var ids []azure.ID
		for _, node := range nodes {
			// Host gives the error to those who ask about the node.
			if id, err := v.vmOf(ctx, node); err == nil {
				ids = append(ids, id)
			}
		}
		v.vms.want(ids)
		return r.sweep(ctx, collect[azure.VM](ids), len(disks) <= smallCluster && len(ids) <= smallCluster)
	}
}

// wanted returns the disks that a sweep covers, and the nodes that have any volume.
func (v *Inventory) wanted(ctx context.Context) (disks []azure.ID, nodes []string, err error) {
	records, err := v.Records(ctx)
	for _, record := range records {
		// A blob cannot be seen through Resource Manager, and the disk of a released volume may go at any time.
		if volume, err := azure.ParseVolume(record.ID); err == nil && !volume.IsVHD() && (!record.Released || len(record.Placements) > 0) {
			disks = append(disks, volume.Disk)
		}
		for _, p := range record.Placements {
			nodes = append(nodes, p.Node)
		}
	}
	slices.Sort(nodes)
	return disks, slices.Compact(nodes), err
}
