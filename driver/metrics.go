package driver

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// operation is a call as upstream's metrics name it. Existing dashboards depend on the names.
type operation struct {
	// name is empty for a call that is not measured.
	name string
	// hasSKU is true for the calls that are also measured by SKU, which their handlers fill in.
	hasSKU bool
	sku    string
}

type operationKey struct{}

func beginOperation(ctx context.Context, req any) (context.Context, *operation) {
	op := &operation{}
	switch req := req.(type) {
	case *csi.CreateVolumeRequest:
		op.name, op.hasSKU = "controller_create_volume", true
		if req.GetVolumeContentSource().GetSnapshot() != nil {
			op.name += "_from_snapshot"
		} else if req.GetVolumeContentSource().GetVolume() != nil {
			op.name += "_from_volume"
		}
	case *csi.DeleteVolumeRequest:
		op.name = "controller_delete_volume"
	case *csi.ControllerModifyVolumeRequest:
		op.name, op.hasSKU = "controller_modify_volume", true
	case *csi.ControllerExpandVolumeRequest:
		op.name, op.hasSKU = "controller_expand_volume", true
	case *csi.ControllerPublishVolumeRequest:
		op.name = "controller_publish_volume"
	case *csi.ControllerUnpublishVolumeRequest:
		op.name = "controller_unpublish_volume"
	case *csi.CreateSnapshotRequest:
		op.name = "controller_create_snapshot"
	case *csi.DeleteSnapshotRequest:
		op.name = "controller_delete_snapshot"
	case *csi.CreateVolumeGroupSnapshotRequest:
		op.name = "controller_create_group_snapshot"
	case *csi.DeleteVolumeGroupSnapshotRequest:
		op.name = "controller_delete_group_snapshot"
	case *csi.NodeStageVolumeRequest:
		op.name = "node_stage_volume"
	case *csi.NodeUnstageVolumeRequest:
		op.name = "node_unstage_volume"
	case *csi.NodePublishVolumeRequest:
		op.name = "node_publish_volume"
	case *csi.NodeUnpublishVolumeRequest:
		op.name = "node_unpublish_volume"
	case *csi.NodeExpandVolumeRequest:
		op.name = "node_expand_volume"
	}
	return context.WithValue(ctx, operationKey{}, op), op
}

// noteSKU labels the call's metrics. The SKU must be one of Azure's, not a user's text.
func noteSKU(ctx context.Context, sku string) {
	if op, ok := ctx.Value(operationKey{}).(*operation); ok {
		op.sku = sku
	}
}

// noteCrossRegion marks a CreateSnapshot call as a copy to another region.
func noteCrossRegion(ctx context.Context) {
	if op, ok := ctx.Value(operationKey{}).(*operation); ok {
		op.name += "_cross_region"
	}
}

type operationMetrics struct {
	duration, durationBySKU *prometheus.HistogramVec
	total, failures         *prometheus.CounterVec
	// Upstream exported these up to v1.33.
	oldDuration *prometheus.HistogramVec
	oldFailures *prometheus.CounterVec
}

func newOperationMetrics(config ServerConfig) *operationMetrics {
	factory := promauto.With(config.Metrics)
	buckets := []float64{0.1, 0.2, 0.5, 1, 5, 10, 15, 20, 30, 40, 50, 60, 100, 200, 300}
	oldLabels := prometheus.Labels{"resource_group": strings.ToLower(config.ResourceGroup), "subscription_id": config.Subscription, "source": config.DriverName}
	return &operationMetrics{
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "azuredisk_csi_driver_operation_duration_seconds", Help: "Time that CSI calls took.", Buckets: buckets,
		}, []string{"operation", "success"}),
		durationBySKU: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "azuredisk_csi_driver_operation_duration_seconds_labeled", Help: "Time that calls to create, modify and expand took, by SKU.", Buckets: buckets,
		}, []string{"operation", "success", "storage_account_type"}),
		total: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "azuredisk_csi_driver_operations_total", Help: "CSI calls that have ended.",
		}, []string{"operation", "success"}),
		failures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "azdisk_csi_failures_total", Help: "CSI calls that failed, by the reason that ends their error.",
		}, []string{"method", "reason"}),
		oldDuration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "cloudprovider_azure_op_duration_seconds", Help: "Time that CSI calls took, under its older name.", Buckets: buckets, ConstLabels: oldLabels,
		}, []string{"request"}),
		oldFailures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "cloudprovider_azure_op_failure_count", Help: "CSI calls that failed, under its older name.", ConstLabels: oldLabels,
		}, []string{"request"}),
	}
}

func (m *operationMetrics) observe(op *operation, took time.Duration, succeeded bool) {
	if op.name == "" {
		return
	}
	success, request := strconv.FormatBool(succeeded), "azuredisk_csi_driver_"+op.name
	m.duration.WithLabelValues(op.name, success).Observe(took.Seconds())
	m.total.WithLabelValues(op.name, success).Inc()
	if op.hasSKU {
		m.durationBySKU.WithLabelValues(op.name, success, op.sku).Observe(took.Seconds())
	}
	m.oldDuration.WithLabelValues(request).Observe(took.Seconds())
	if !succeeded {
		m.oldFailures.WithLabelValues(request).Inc()
	}
}
