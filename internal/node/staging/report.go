package staging

import (
	"errors"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// asRefusal finds, in err's chain, the error of a call that was turned down to keep data safe.
func asRefusal(err error) (reason.Reasoned, bool) {
	refusal, ok := errors.AsType[reason.Reasoned](err)
	return refusal, ok && slices.Contains(reason.NodeRefusals, refusal.Reason())
}

// warn reports something that an operator should know, although the call goes on.
func (s *Stager) warn(volumeID string, why reason.Reason, message string) {
	s.config.Log.Warn(message, "volume", volumeID, "reason", why)
	s.metrics.warnings.WithLabelValues(string(why)).Inc()
	s.sendEvent(volumeID, why, message)
}

func (s *Stager) sendEvent(volumeID string, why reason.Reason, message string) {
	if s.config.Events != nil {
		message = "Volume " + azure.WithoutQuery(volumeID) + ": " + message
		s.config.Events.Record(cluster.Event{Warning: true, Node: s.config.Node, Reason: why, Message: message})
	}
}

type metrics struct {
	refusals, warnings *prometheus.CounterVec
	unverified         prometheus.Counter
	jobs               *prometheus.HistogramVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{
		refusals: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "azdisk_node_refusals_total", Help: "Calls that were refused to keep data safe.",
		}, []string{"reason"}),
		warnings: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "azdisk_node_warnings_total", Help: "Happenings that an operator should know of, although the call went on.",
		}, []string{"reason"}),
		unverified: factory.NewCounter(prometheus.CounterOpts{
			Name: "azdisk_node_unverified_stages_total", Help: "Volumes staged with nothing but the LUN to identify their disk.",
		}),
		jobs: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "azdisk_node_job_duration_seconds", Help: "Time taken to format, check or grow a filesystem.",
			Buckets: prometheus.ExponentialBuckets(0.25, 4, 8),
		}, []string{"job"}),
	}
	// A series that starts at zero lets an alert see the first refusal.
	for _, refusal := range reason.NodeRefusals {
		m.refusals.WithLabelValues(string(refusal))
	}
	return m
}
