package main

import (
	"context"
	"fmt"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
)

// startTracing returns the server options that trace each call, and a function that sends the last spans.
func (p *process) startTracing(ctx context.Context) (options []grpc.ServerOption, stop func(), err error) {
	if !p.tracing {
		return nil, func() {}, nil
	}
	exporter, err := otlptracegrpc.New(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("--enable-otel-tracing: %w", err)
	}
	// OTEL_SERVICE_NAME comes later, and so wins.
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "azdisk-csi")), resource.WithFromEnv())
	if err != nil {
		return nil, nil, fmt.Errorf("--enable-otel-tracing: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagation.TraceContext{})
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { p.log.Warn("tracing", "error", err) }))
	return []grpc.ServerOption{grpc.StatsHandler(otelgrpc.NewServerHandler())}, func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			p.log.Warn("the last traces were not sent", "error", err)
		}
	}, nil
}
