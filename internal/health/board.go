// Package health publishes what is wrong with volumes, the controller's findings and the node's, as events and metrics.
package health

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// The names of the metrics that the controller and the node both have.
const (
	MetricUnhealthy = "azdisk_volume_unhealthy"
	MetricUnchecked = "azdisk_health_unchecked_volumes"
	MetricLastCheck = "azdisk_health_last_check_timestamp_seconds"
)

// VolumeIDLabel marks a series as being about one volume, and so as not for everyone.
const VolumeIDLabel = "volume_id"

// VolumeLabels are the labels of every metric about one volume, in the order of LabelValues.
// A plain "namespace" would clash with the label that Prometheus gives the plugin's own pod.
func VolumeLabels(more ...string) []string {
	return append([]string{VolumeIDLabel, "persistentvolume", "claim_namespace", "persistentvolumeclaim", "node"}, more...)
}

// LabelValues goes with VolumeLabels.
func LabelValues(v cluster.Volume, node string, more ...string) []string {
	return append([]string{azure.WithoutQuery(v.ID), v.Name, v.ClaimNamespace, v.Claim, node}, more...)
}

// Severity is how bad a finding is.
type Severity int

// The severities, the mildest first.
const (
	Degraded Severity = iota
	Inaccessible
	DataLoss
)

// Finding is something that is wrong with a volume.
type Finding struct {
	Volume cluster.Volume
	// Node is empty if the finding concerns no node.
	Node     string
	Reason   reason.Reason
	Message  string
	Severity Severity
}

// subject is what stays the same while a finding lasts.
type subject struct {
	volumeID, node string
	reason         reason.Reason
}

func (f Finding) subject() subject { return subject{f.Volume.ID, f.Node, f.Reason} }

// remindAfter keeps a finding that lasts among the events, which expire.
const remindAfter = 5 * time.Minute

// Board publishes the current findings. It is safe for concurrent use.
type Board struct {
	events               cluster.Recorder
	log                  *slog.Logger
	unhealthy            *prometheus.Desc
	unchecked, lastCheck prometheus.Gauge

	mu     sync.Mutex
	posted map[subject]posting
}

type posting struct {
	Finding
	announced time.Time
}

// NewBoard returns an empty board. Each argument may be nil.
func NewBoard(events cluster.Recorder, log *slog.Logger, metrics prometheus.Registerer) *Board {
	factory := promauto.With(metrics)
	b := &Board{
		events: events, log: cmp.Or(log, slog.New(slog.DiscardHandler)),
		unhealthy: prometheus.NewDesc(MetricUnhealthy, "1 for each thing that is wrong with a volume.", VolumeLabels("reason"), nil),
		unchecked: factory.NewGauge(prometheus.GaugeOpts{Name: MetricUnchecked, Help: "Volumes whose health the last check could not tell."}),
		lastCheck: factory.NewGauge(prometheus.GaugeOpts{Name: MetricLastCheck, Help: "When the last health check ended, or 0 before the first."}),
	}
	if metrics != nil {
		metrics.MustRegister(b)
	}
	return b
}

// Post replaces the findings with those of a new check. A finding that has ended
// is announced if its volume is still of interest, which watched tells.
func (b *Board) Post(findings []Finding, unchecked int, watched func(volumeID string) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	posted := make(map[subject]posting, len(findings))
	for _, f := range findings {
		old, known := b.posted[f.subject()]
		if !known {
			b.log.Warn("a volume is unhealthy", "volume", azure.WithoutQuery(f.Volume.ID), "reason", f.Reason, "detail", f.Message)
		}
		if time.Since(old.announced) >= remindAfter || old.Volume.Name != f.Volume.Name {
			old.announced = time.Now()
			b.announce(f, cluster.Event{Warning: true, Reason: f.Reason, Message: f.Message})
		}
		posted[f.subject()] = posting{f, old.announced}
	}
	for key, old := range b.posted {
		if _, lasts := posted[key]; !lasts && watched(key.volumeID) {
			b.log.Info("a volume has recovered", "volume", azure.WithoutQuery(key.volumeID), "reason", key.reason)
			b.announce(old.Finding, cluster.Event{Reason: reason.VolumeRecovered, Message: string(key.reason) + " no longer holds"})
		}
	}
	b.posted = posted
	b.unchecked.Set(float64(unchecked))
	b.lastCheck.SetToCurrentTime()
}

// announce puts an event on the volume's claim or, if that is not known, on the node.
func (b *Board) announce(f Finding, event cluster.Event) {
	if event.PersistentVolume = f.Volume.Name; f.Volume.Name == "" {
		event.Node, event.Message = f.Node, event.Message+" (volume "+azure.WithoutQuery(f.Volume.ID)+")"
	}
	if b.events != nil {
		b.events.Record(event)
	}
}

// Posted returns the current finding with this reason about a volume on a node.
func (b *Board) Posted(volumeID, node string, why reason.Reason) (Finding, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, ok := b.posted[subject{volumeID, node, why}]
	return p.Finding, ok
}

// Describe implements prometheus.Collector.
func (b *Board) Describe(to chan<- *prometheus.Desc) { to <- b.unhealthy }

// Collect implements prometheus.Collector.
func (b *Board) Collect(to chan<- prometheus.Metric) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.posted {
		if metric, err := prometheus.NewConstMetric(b.unhealthy, prometheus.GaugeValue, 1, LabelValues(p.Volume, p.Node, string(p.Reason))...); err == nil {
			to <- metric
		}
	}
}
