package azure

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	requests  *prometheus.CounterVec
	duration  *prometheus.HistogramVec
	remaining *prometheus.GaugeVec
	waited    *prometheus.CounterVec
	reachable *prometheus.GaugeVec
	// answeredAt is when Azure last answered well, in Unix nanoseconds, or 0 after a failure.
	answeredAt atomic.Int64
	rebuffs    atomic.Int64
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	return &metrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "azdisk_azure_requests_total",
			Help: "Requests to Azure, by kind and HTTP status (none: no reply; no_token: sign-in failed).",
		}, []string{"call", "status"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "azdisk_azure_request_duration_seconds",
			Help:    "Time from sending a request to Azure until its reply.",
			Buckets: prometheus.ExponentialBuckets(0.025, 2, 11),
		}, []string{"call"}),
		remaining: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "azdisk_azure_budget_remaining",
			Help: "Requests left in Resource Manager's bucket, by its latest reply.",
		}, []string{"bucket"}),
		waited: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "azdisk_azure_budget_wait_seconds_total",
			Help: "Time for which requests were held back to stay within Azure's budgets.",
		}, []string{"call"}),
		// A vector, so that there is no series before the first request.
		reachable: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "azdisk_azure_reachable",
			Help: "1 if Azure answered the latest request with anything but a server error or a refusal of the credentials.",
		}, nil),
	}
}

func (m *metrics) request(api api, status string, resp *http.Response, took time.Duration) {
	m.requests.WithLabelValues(api.name, status).Inc()
	m.duration.WithLabelValues(api.name).Observe(took.Seconds())
	if resp == nil || resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusUnauthorized {
		m.unreachable()
		return
	}
	if resp.StatusCode == http.StatusForbidden {
		m.rebuffs.Add(1)
	}
	m.answeredAt.Store(time.Now().UnixNano())
	m.reachable.WithLabelValues().Set(1)
	if remaining, ok := managerRemaining(resp.Header, api.class); ok {
		m.remaining.WithLabelValues(string(api.class)).Set(remaining)
	}
}

func (m *metrics) signInFailed(api api) {
	m.requests.WithLabelValues(api.name, "no_token").Inc()
	m.unreachable()
}

func (m *metrics) unreachable() {
	m.rebuffs.Add(1)
	m.answeredAt.Store(0)
	m.reachable.WithLabelValues().Set(0)
}
