// Package inventory is the controller's one picture of its disks and their VMs, for all that watches them.
//
// It is filled by slow, even sweeps, since Azure's budgets belong to every cluster in the subscription.
// Each direct read and each finished write of the controller updates it too, and outranks older pages.
package inventory

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/vmset"
)

const (
	// sweepWait is how long a caller waits for a sweep. That of a small cluster ends well within it.
	sweepWait = 5 * time.Second
	// lookupRetry is how long a node whose VM could not be found is left alone. Each search lists every scale set.
	lookupRetry = 10 * time.Minute
)

// ErrNotReached is the state of a disk or VM that no sweep has come to yet.
var ErrNotReached = fault.Unavailable.Errorf("the controller has not read it yet")

// Records are the orchestrator's volumes.
type Records interface {
	PlacedVolumes(ctx context.Context) ([]cluster.PlacedVolume, error)
}

// Config is what an Inventory is made from.
type Config struct {
	Client     *azure.Client
	Membership *vmset.Membership
	Attacher   *vmset.Attacher
	// Records may be nil. Then the volumes are the data disks of Home, and those that the driver made elsewhere.
	Records Records
	Home    azure.Group
	// SweepGap defaults to DefaultSweepGap.
	SweepGap time.Duration
	Logger   *slog.Logger
}

// Disk is what is kept of a disk.
type Disk struct {
	SizeBytes int64
	Limits    cluster.Limits
	Holders   []azure.ID
	// Ours is true if a Kubernetes volume driver made the disk.
	Ours bool
}

// VM is what is kept of a VM.
type VM struct {
	Failed bool
	LUNs   vmset.LUNs
	// leaving holds the Key of each disk whose detach has begun. The VM still has it.
	leaving []string
}

// Inventory is safe for concurrent use.
type Inventory struct {
	config  Config
	disks   *table[Disk]
	vms     *table[VM]
	changed chan struct{}

	diskSweeps, vmSweeps *sweeper

	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu sync.Mutex
	// unfound holds the nodes whose VMs could not be looked up.
	unfound map[string]failedLookup
}

type failedLookup struct {
	err error
	at  time.Time
}

// New makes no request: sweeps run only while someone calls Refresh. Close the inventory to stop them.
func New(config Config) *Inventory {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.SweepGap = cmp.Or(config.SweepGap, DefaultSweepGap)
	v := &Inventory{config: config, disks: newTable[Disk](), vms: newTable[VM](), changed: make(chan struct{}, 1), unfound: map[string]failedLookup{}}
	v.lifetime, v.stop = context.WithCancel(azure.WithPriority(context.Background(), azure.Background))
	v.diskSweeps, v.vmSweeps = &sweeper{sweep: v.diskSweep()}, &sweeper{sweep: v.vmSweep()}
	config.Client.Observe(v)
	return v
}

// Close stops the sweeps and waits for them.
func (v *Inventory) Close() {
	v.mu.Lock()
	v.stop()
	v.mu.Unlock()
	v.workers.Wait()
}

// Refresh asks for one more sweep. If none has begun lately, it waits a moment for that one.
func (v *Inventory) Refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sweepWait)
	defer cancel()
	disks := v.request(v.diskSweeps)
	if v.config.Records == nil {
		// Only the disks can tell which VMs matter.
		await(ctx, disks)
	}
	await(ctx, v.request(v.vmSweeps))
	await(ctx, disks)
}

func await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Changed is signalled when a sweep has found something new. It serves one reader.
func (v *Inventory) Changed() <-chan struct{} { return v.changed }

// Disk returns the latest word on a disk.
func (v *Inventory) Disk(id azure.ID) Entry[Disk] { return v.disks.get(id) }

// Host returns the latest word on a node's VM.
func (v *Inventory) Host(ctx context.Context, node string) Entry[VM] {
	id, err := v.vmOf(ctx, node)
	if err != nil {
		return Entry[VM]{Err: err}
	}
	return v.vms.get(id)
}

func (v *Inventory) vmOf(ctx context.Context, node string) (azure.ID, error) {
	v.mu.Lock()
	failed := v.unfound[node]
	v.mu.Unlock()
	if time.Since(failed.at) < lookupRetry {
		return azure.ID{}, failed.err
	}
	member, err := v.config.Membership.Lookup(ctx, node)
	if fault.Is(err, fault.NotFound) {
		v.mu.Lock()
		defer v.mu.Unlock()
		maps.DeleteFunc(v.unfound, func(_ string, old failedLookup) bool { return time.Since(old.at) >= lookupRetry })
		v.unfound[node] = failedLookup{err, time.Now()}
	}
	return member.ID, err
}

// SawDisk implements azure.Observer.
func (v *Inventory) SawDisk(id azure.ID, disk *azure.Disk, asOf time.Time) {
	entry := Entry[Disk]{ID: id, Absent: disk == nil}
	if disk != nil {
		entry.Value = Disk{
			SizeBytes: diskmanager.SizeOf(*disk), Limits: cluster.Limits{IOPS: disk.IOPS, MBps: disk.MBps},
			Holders: disk.Holders, Ours: tags.MadeByKubernetes(disk.Tags),
		}
	}
	v.disks.put(entry, asOf)
}

// SawVM implements azure.Observer.
func (v *Inventory) SawVM(id azure.ID, vm *azure.VM, asOf time.Time) {
	entry := Entry[VM]{ID: id, Absent: vm == nil}
	if vm != nil {
		entry.Value = VMOf(*vm)
	}
	v.vms.put(entry, asOf)
}

// VMOf keeps what the inventory does of a VM.
func VMOf(vm azure.VM) VM {
	kept := VM{Failed: vm.State.Is(azure.Failed), LUNs: vmset.LUNsOf(vm)}
	for _, disk := range vm.DataDisks {
		if disk.Leaving {
			kept.leaving = append(kept.leaving, disk.Volume.Key())
		}
	}
	return kept
}
