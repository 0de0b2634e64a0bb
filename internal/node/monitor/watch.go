// Package monitor watches the volumes on one node, and exports their health and their I/O by claim.
package monitor

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/staging"
	"github.com/azdisk/azdisk-csi/internal/node/tuning"
)

const (
	// checkTimeout is how long a hung disk may hold up the findings about the others.
	checkTimeout = 10 * time.Second
	// recordAge bounds what all the nodes of a large cluster ask of the API server.
	recordAge = 5 * time.Minute
)

// Cluster is what a node can ask the orchestrator.
type Cluster interface {
	// VolumeOn completes the record of a volume that is attached to the node.
	VolumeOn(ctx context.Context, node string, known cluster.Volume) (cluster.Volume, error)
	// StagingSuffixes maps the node's volumes to the ends of the paths at which they are staged.
	StagingSuffixes(ctx context.Context, node string) (map[string]string, error)
}

// Survey lists and checks the node's volumes from one look at the node, as a staging.Survey does.
type Survey interface {
	Staged(ctx context.Context, inherited map[string]string) []staging.Staged
	Busy(volumeID string) bool
	Check(ctx context.Context, volumeID string, paths ...string) ([]health.Finding, error)
	Stats(ctx context.Context, volumeID, path string) (node.Stats, error)
	Mount(ctx context.Context, volumeID, path string) (*health.Mount, error)
}

// Config is what Run works with. Cluster, Desk, Events and Metrics may be nil.
type Config struct {
	Node     string
	Interval time.Duration
	Survey   func() (Survey, error)
	VMLimits func(context.Context) tuning.Limits
	Cluster  Cluster
	Desk     health.Desk
	// Reported is told, after each check, until when the report at the Desk can be believed.
	Reported func(until time.Time)
	Events   cluster.Recorder
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

type watch struct {
	Config
	board *health.Board
	// inherited is nil until it has been read.
	inherited map[string]string
	// answered is the request that the last report answered.
	answered string

	mu      sync.Mutex
	volumes []volume
	vm      tuning.Limits
}

type volume struct {
	staging.Staged
	record cluster.Volume
	// recordWait is the current pause between reads of the record, and recordDue the time of the next.
	recordWait time.Duration
	recordDue  time.Time

	findings  []health.Finding
	unchecked bool
	// usage and mount are the latest, and reported is what the Desk was given.
	usage    *health.Usage
	mount    *health.Mount
	reported health.VolumeReport
}

// Run checks the node's volumes until ctx ends.
func Run(ctx context.Context, config Config) {
	w := &watch{Config: config, board: health.NewBoard(config.Events, config.Logger, config.Metrics)}
	if config.Metrics != nil {
		config.Metrics.MustRegister(w)
	}
	// A plugin is not ready until it has reported, so that first check does not wait.
	for first := config.Desk != nil; first || health.AwaitTurn(ctx, config.Desk, config.Interval) == nil; first = false {
		if err := w.checkAndReport(ctx); err != nil && ctx.Err() == nil {
			w.Logger.Warn("the volumes' health could not be checked or reported", "error", err)
		}
	}
}

func (w *watch) check(ctx context.Context) error {
	w.inherit(ctx)
	survey, err := w.Survey()
	if err != nil {
		return err
	}
	staged := survey.Staged(ctx, w.inherited)
	volumes := make([]volume, len(staged))
	var checks sync.WaitGroup
	for i, s := range staged {
		v := &volumes[i]
		*v = volume{Staged: s, record: cluster.Volume{ID: s.VolumeID}}
		if old := slices.IndexFunc(w.volumes, func(old volume) bool { return old.Staged == s }); old >= 0 {
			*v = w.volumes[old]
		}
		checks.Go(func() { w.checkVolume(ctx, survey, v) })
		checks.Go(func() { w.readRecord(ctx, v) })
	}
	checks.Wait()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	vm := w.vm
	if len(volumes) > 0 && vm == (tuning.Limits{}) {
		vm = w.VMLimits(ctx)
	}
	w.mu.Lock()
	w.volumes, w.vm = volumes, vm
	w.mu.Unlock()
	w.post(volumes)
	return nil
}

// inherit learns, once, of the volumes that another plugin may have staged before this one started.
func (w *watch) inherit(ctx context.Context) {
	if w.Cluster == nil || w.inherited != nil {
		return
	}
	if suffixes, err := w.Cluster.StagingSuffixes(ctx, w.Node); err == nil {
		w.inherited = suffixes
	} else {
		w.Logger.Debug("volumes that another plugin staged are not watched yet", "error", err)
	}
}

// checkVolume keeps the earlier findings if the volume is busy or cannot be checked.
func (w *watch) checkVolume(ctx context.Context, survey Survey, v *volume) {
	if v.unchecked, v.mount = false, nil; survey.Busy(v.VolumeID) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	findings, err := survey.Check(ctx, v.VolumeID, v.Path)
	if v.usage = nil; err == nil {
		v.usage = usageOf(survey.Stats(ctx, v.VolumeID, v.Path))
	}
	if v.usage != nil {
		v.mount, _ = survey.Mount(ctx, v.VolumeID, v.Path) // What is wrong with it is among the findings.
	}
	switch {
	case survey.Busy(v.VolumeID):
		v.mount = nil
	case err != nil:
		v.unchecked = true
		w.Logger.Debug("a volume's health could not be checked", "volume", v.VolumeID, "error", err)
	default:
		v.findings = findings
	}
}

// readRecord asks again soon, and then ever less often, while the claim or the limits are unknown.
func (w *watch) readRecord(ctx context.Context, v *volume) {
	if w.Cluster == nil || time.Now().Before(v.recordDue) {
		return
	}
	record, err := w.Cluster.VolumeOn(ctx, w.Node, v.record)
	if err == nil {
		v.record, v.record.ID = record, v.VolumeID
	} else {
		w.Logger.Debug("a volume's claim could not be read", "volume", v.VolumeID, "error", err)
	}
	if v.recordWait = min(max(2*v.recordWait, w.Interval), recordAge); v.record.Limits != (cluster.Limits{}) {
		v.recordWait = recordAge
	}
	v.recordDue = time.Now().Add(v.recordWait)
}

func (w *watch) post(volumes []volume) {
	var findings []health.Finding
	unchecked := 0
	for _, v := range volumes {
		for _, finding := range v.findings {
			finding.Volume = v.record
			findings = append(findings, finding)
		}
		if v.unchecked {
			unchecked++
		}
	}
	w.board.Post(findings, unchecked, func(id string) bool {
		return slices.ContainsFunc(volumes, func(v volume) bool { return v.VolumeID == id })
	})
}
