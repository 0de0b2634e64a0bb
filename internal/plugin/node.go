package plugin

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/node/vminfo"
)

// The waits that a node gets if its options set none.
const (
	// DefaultDeviceWait ends before kubelet's two minutes do, so that the reason reaches the pod's events.
	DefaultDeviceWait   = 90 * time.Second
	DefaultMetadataWait = 10 * time.Second
	DefaultReleaseWait  = 30 * time.Second
)

// NodeOptions are a node's parts and choices. Only NodeID and StateDir are required.
type NodeOptions struct {
	DriverName string
	NodeID     string
	Logger     *slog.Logger
	Metrics    prometheus.Registerer
	Events     cluster.Recorder
	VM         vminfo.Options

	// SysRoot and DevRoot are where data disks are sought: /sys and /dev by default.
	SysRoot, DevRoot string
	// StateDir holds the records of volumes. It is made when it is first needed.
	StateDir string
	// MetadataEndpoint is the instance metadata service. If it is empty, the node does without.
	MetadataEndpoint string

	// TrustLUN accepts a disk that only its LUN identifies.
	TrustLUN                              bool
	DeviceWait, MetadataWait, ReleaseWait time.Duration
	// MaxConcurrentFormat bounds mkfs and fsck, if it is positive. One that outlasts FormatTimeout goes on, and no longer counts.
	MaxConcurrentFormat int
	FormatTimeout       time.Duration
	// Tune lets perfProfile take effect.
	Tune bool
}
