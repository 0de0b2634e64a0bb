package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

// serveMetrics serves liveness and the driver's own metrics to anyone, and those that name volumes
// only to callers that Kubernetes authorises. It serves until ctx ends, on a standby too.
func (p *process) serveMetrics(ctx context.Context) error {
	// Of a series that both the node and the controller have, the first is served.
	all := prometheus.Gatherers{p.metrics, p.controllerMetrics, p.calls.GetRegistry()}
	options, pattern := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}, "GET "+p.standard.MetricsPath

	if address := cmp.Or(p.metricsAddress, p.standard.HttpEndpoint); address != "" {
		mux := http.NewServeMux()
		mux.Handle(pattern, promhttp.HandlerFor(withoutVolumes(all), options))
		mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
		mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
			if !p.ready() {
				http.Error(w, "the report of this node's volumes is not current; see the log", http.StatusServiceUnavailable)
			}
		})
		if err := p.serveHTTP(ctx, "metrics", address, mux, nil); err != nil {
			return fmt.Errorf("--metrics-address or --http-endpoint: %w", err)
		}
	}
	if p.secureMetricsAddress == "" {
		return nil
	}
	certPEM, keyPEM, err := selfSigned("localhost")
	if err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle(pattern, p.authorised(promhttp.HandlerFor(all, options)))
	if err := p.serveHTTP(ctx, "secure metrics", p.secureMetricsAddress, mux, &tls.Config{Certificates: []tls.Certificate{certificate}}); err != nil {
		return fmt.Errorf("--secure-metrics-address: %w", err)
	}
	return nil
}

func withoutVolumes(all prometheus.Gatherer) prometheus.GathererFunc {
	namesVolume := func(series *dto.Metric) bool {
		return slices.ContainsFunc(series.GetLabel(), func(label *dto.LabelPair) bool { return label.GetName() == health.VolumeIDLabel })
	}
	return func() ([]*dto.MetricFamily, error) {
		families, err := all.Gather()
		return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return slices.ContainsFunc(f.GetMetric(), namesVolume) }), err
	}
}

func (p *process) authorised(next http.Handler) http.HandlerFunc {
	gate := p.kube.Gate("/metrics")
	return func(w http.ResponseWriter, r *http.Request) {
		token, hasToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !hasToken {
			http.Error(w, "send a Kubernetes bearer token", http.StatusUnauthorized)
			return
		}
		switch admitted, err := gate.Admits(r.Context(), token); {
		case fault.Is(err, fault.Unauthenticated):
			http.Error(w, "Kubernetes does not accept this token", http.StatusUnauthorized)
		case err != nil:
			p.log.Debug("cannot check a caller of the metrics", "error", err)
			http.Error(w, "Kubernetes could not be asked about this token; try again", http.StatusServiceUnavailable)
		case !admitted:
			http.Error(w, "this caller needs get on the non-resource URL /metrics", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	}
}

// serveHTTP serves in the background. Replicas on one node's network share its ports, so a replica waits for one that is taken.
func (p *process) serveHTTP(ctx context.Context, what, address string, handler http.Handler, secure *tls.Config) error {
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, ErrorLog: slog.NewLogLogger(p.log.Handler(), slog.LevelDebug),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	start := func() error {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		if secure != nil {
			listener = tls.NewListener(listener, secure)
		}
		p.log.Info("serving "+what, "address", listener.Addr().String())
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				p.log.Error(what+" are no longer served", "error", err)
			}
		}()
		return nil
	}
	if err := start(); !p.leaderElection || !errors.Is(err, syscall.EADDRINUSE) {
		return err
	}
	p.log.Warn("the port is taken, perhaps by another replica; "+what+" are served once it is free", "port", address)
	go func() {
		for pause.For(ctx, time.Second) == nil {
			if start() == nil {
				return
			}
		}
	}()
	return nil
}

// ready is false while a node's report may be out of date. A report costs no writes at rest, so only this shows that it is still being kept.
func (p *process) ready() bool {
	until := p.reportedUntil.Load()
	return !p.watch.report || p.nodeID == "" || p.leaderElection || (until != nil && time.Now().Before(*until))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
