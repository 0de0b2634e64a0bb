// Package monitor finds what Azure shows to be wrong with volumes.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/controller/inventory"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/vmset"
)

// DefaultInterval is the pause between checks.
const DefaultInterval = 30 * time.Second

const (
	// checkGap is the least time between checks, so that neither callers nor a busy inventory make them run on end.
	checkGap     = 2 * time.Second
	checkTimeout = 5 * time.Minute
	// notesPerCheck spreads the first notes of a large cluster over many checks.
	notesPerCheck = 1000
)

// Cluster is what the orchestrator has on record.
type Cluster interface {
	PlacedVolumes(ctx context.Context) ([]cluster.PlacedVolume, error)
	NoteLimits(ctx context.Context, persistentVolume string, limits cluster.Limits) error
}

// Config is what a Monitor is made from. Cluster, Events, Logger and Metrics may be nil.
type Config struct {
	Client     *azure.Client
	Membership *vmset.Membership
	Disks      *diskmanager.Manager
	Inventory  *inventory.Inventory
	Cluster    Cluster
	Events     cluster.Recorder
	Logger     *slog.Logger
	Metrics    prometheus.Registerer
}

// Monitor compares the volumes on record with what Azure has. It changes nothing in Azure.
type Monitor struct {
	config Config
	board  *health.Board

	// turn is held during a check of all volumes, and guards what follows.
	turn chan struct{}
	last report
}

// report is the outcome of a check of all volumes.
type report struct {
	at       time.Time
	findings []health.Finding
	// doubt is a passing failure that left some volume unchecked.
	doubt error
	// outdated are attached volumes, with limits that their records do not have yet.
	outdated []cluster.Volume
}

// New makes no request.
func New(config Config) *Monitor {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	return &Monitor{config: config, board: health.NewBoard(config.Events, config.Logger, config.Metrics), turn: make(chan struct{}, 1)}
}

// Run checks all volumes until ctx ends: at each interval, and when the inventory has news.
// It leaves the first two intervals to the work that waits for a controller that has just started.
func (m *Monitor) Run(ctx context.Context, interval time.Duration) {
	if pause.For(ctx, 2*interval) != nil {
		return
	}
	ticks := time.NewTicker(interval)
	defer ticks.Stop()
	m.config.Inventory.Refresh(ctx)
	for routine := true; ctx.Err() == nil; {
		began := time.Now()
		m.checkAndNote(ctx, routine)
		// A large cluster's checks are long, and news must not keep them running. The loop's condition notices a shutdown.
		_ = pause.For(ctx, min(max(checkGap, 200*time.Since(began)), interval))
		select {
		case <-ticks.C:
			routine = true
			m.config.Inventory.Refresh(ctx)
		case <-m.config.Inventory.Changed():
			routine = false
		case <-ctx.Done():
		}
	}
}

// checkAndNote checks all volumes. A routine check also logs its doubts, and notes the disks' limits.
func (m *Monitor) checkAndNote(ctx context.Context, routine bool) {
	result, err := m.checkAll(ctx, 0)
	if !routine || ctx.Err() != nil {
		return
	}
	if err := cmp.Or(err, result.doubt); err != nil && !errors.Is(err, inventory.ErrNotReached) {
		m.config.Logger.WarnContext(ctx, "the health of some volumes could not be checked", "error", err)
	}
	for _, volume := range result.outdated {
		if err := m.config.Cluster.NoteLimits(ctx, volume.Name, volume.Limits); err != nil {
			m.config.Logger.WarnContext(ctx, "nodes will not learn the limits of some disks yet", "error", err)
			break
		}
	}
}

// All returns what is wrong with any volume.
func (m *Monitor) All(ctx context.Context) ([]health.Finding, error) {
	if err := m.config.Inventory.RefreshWhole(ctx); err != nil {
		return nil, err
	}
	result, err := m.checkAll(ctx, checkGap)
	if err := cmp.Or(err, result.doubt); err != nil {
		return nil, fault.Unavailable.Errorf("could not tell the health of every volume: %w", err)
	}
	return result.findings, nil
}

func (m *Monitor) checkAll(ctx context.Context, maxAge time.Duration) (report, error) {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return report{}, ctx.Err()
	}
	if time.Since(m.last.at) < maxAge {
		return m.last, nil
	}
	checking, cancel := context.WithTimeout(azure.WithPriority(ctx, azure.Background), checkTimeout)
	defer cancel()
	volumes, err := m.config.Inventory.Records(checking)
	if err != nil {
		return report{}, err
	}
	c := m.newCheck(volumes)
	c.consultInventory(checking)
	if err := cmp.Or(c.conclude(checking), ctx.Err()); err != nil {
		return report{}, err
	}
	result, unchecked := report{at: time.Now()}, 0
	for _, v := range c.volumes {
		result.findings = append(result.findings, v.findings...)
		if v.doubt != nil {
			unchecked++
		}
		// A role that leaves a disk out, or a node that is no Azure VM, must not hide the other findings for good.
		if kind := fault.KindOf(v.doubt); kind != fault.Denied && kind != fault.Precondition && kind != fault.NotFound {
			result.doubt = cmp.Or(result.doubt, v.doubt)
		}
		if limits := v.disk.Value.Limits; limits != v.Limits && limits != (cluster.Limits{}) && v.Name != "" && len(v.Placements) > 0 && len(result.outdated) < notesPerCheck {
			result.outdated = append(result.outdated, cluster.Volume{Name: v.Name, Limits: limits})
		}
	}
	m.board.Post(result.findings, unchecked, func(id string) bool {
		return slices.ContainsFunc(c.volumes, func(v *volume) bool { return v.ID == id && !v.Released })
	})
	m.last = result
	return result, nil
}

// Volume reads one volume's disk and VMs now. The error is fault.NotFound if the disk is gone.
func (m *Monitor) Volume(ctx context.Context, wanted azure.Volume) ([]health.Finding, error) {
	var disk azure.Disk
	var err error
	if !wanted.IsVHD() {
		if disk, err = m.config.Disks.Disk(ctx, wanted.Disk); err != nil {
			return nil, err
		}
	}
	volumes, err := m.recordsOf(ctx, wanted, disk)
	if err != nil {
		return nil, fault.Unavailable.Errorf("could not tell where the volume should be attached: %w", err)
	}
	c := m.newCheck(volumes)
	c.readVMs(ctx)
	err = c.conclude(ctx)
	var findings []health.Finding
	for _, v := range c.volumes {
		findings, err = append(findings, v.findings...), cmp.Or(err, v.doubt)
	}
	if err != nil {
		return nil, fault.Unavailable.Errorf("could not tell the volume's health: %w", err)
	}
	return findings, nil
}

func (m *Monitor) recordsOf(ctx context.Context, wanted azure.Volume, disk azure.Disk) ([]cluster.PlacedVolume, error) {
	if m.config.Cluster == nil {
		nodes, err := m.config.Disks.NodesHolding(ctx, disk)
		return []cluster.PlacedVolume{inventory.HeldBy(wanted.String(), nodes)}, err
	}
	volumes, err := m.config.Cluster.PlacedVolumes(ctx)
	key := wanted.Key()
	return slices.DeleteFunc(volumes, func(v cluster.PlacedVolume) bool {
		parsed, err := azure.ParseVolume(v.ID)
		return err != nil || parsed.Key() != key
	}), err
}
