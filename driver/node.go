package driver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/node/staging"
)

// The waits that a NodeConfig gets if it sets none.
const (
	// DefaultDeviceWait ends before kubelet's two minutes do, so that the reason reaches the pod's events.
	DefaultDeviceWait   = 90 * time.Second
	DefaultMetadataWait = 10 * time.Second
	DefaultReleaseWait  = 30 * time.Second
)

// NodeConfig is what a node plugin needs. Only NodeID and StateDir are required.
type NodeConfig struct {
	DriverName string
	NodeID     string
	Logger     *slog.Logger
	Metrics    prometheus.Registerer
	// Events, which may be nil, gets the node's refusals and warnings.
	Events cluster.Recorder
	// KubeNode returns the Node's labels, and the handles of this driver's
	// volumes that Kubernetes has attached or is attaching to it.
	KubeNode func(context.Context) (labels map[string]string, attachedVolumeIDs []string, err error)

	// SysRoot and DevRoot are where data disks are sought: /sys and /dev by default.
	SysRoot, DevRoot string
	// StateDir holds the records of volumes. It is made when it is first needed.
	StateDir string
	// MetadataEndpoint is the instance metadata service. If it is empty, the node does without.
	MetadataEndpoint string

	// StrictIdentity refuses a disk that only its LUN identifies.
	StrictIdentity                        bool
	DeviceWait, MetadataWait, ReleaseWait time.Duration
	// MaxConcurrentFormat bounds mkfs and fsck, if it is positive. One that outlasts FormatTimeout goes on, and no longer counts.
	MaxConcurrentFormat int
	FormatTimeout       time.Duration
	// Tune lets perfProfile take effect.
	Tune bool

	// AttachLimit, if set, is reported instead of the limit of the VM's size.
	AttachLimit *int64
	// ReservedSlots are kept for disks that are not this driver's.
	ReservedSlots      int64
	IgnoreZones        bool
	NodeIDFromMetadata bool
	PreferLabels       bool
}

// Node is the CSI node service.
type Node struct {
	csi.UnimplementedNodeServer
	config   NodeConfig
	metadata *imds.Client
	records  *identity.Store
	stager   *staging.Stager
	examiner *staging.Examiner
	// knownSize is the name of the VM's size, which cannot change without a restart.
	knownSize atomic.Pointer[string]
}

// NewNode returns a node service. It reads and writes nothing until it is called.
func NewNode(config NodeConfig) (*Node, error) {
	if config.NodeID == "" || config.StateDir == "" {
		return nil, errors.New("a node needs a node ID and a state directory")
	}
	config.DriverName = cmp.Or(config.DriverName, DefaultName)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	metadata, err := imds.New(config.MetadataEndpoint)
	if err != nil {
		return nil, err
	}
	n := &Node{config: config, metadata: metadata, records: identity.NewStore(config.StateDir, config.Logger)}
	stagerConfig := staging.Config{
		Finder:   device.Finder{SysRoot: cmp.Or(config.SysRoot, "/sys"), DevRoot: cmp.Or(config.DevRoot, "/dev")},
		Metadata: metadata, Records: n.records, Log: config.Logger, Metrics: config.Metrics, Node: config.NodeID, Events: config.Events,
		Strict:       config.StrictIdentity,
		DeviceWait:   cmp.Or(config.DeviceWait, DefaultDeviceWait),
		MetadataWait: cmp.Or(config.MetadataWait, DefaultMetadataWait),
		ReleaseWait:  cmp.Or(config.ReleaseWait, DefaultReleaseWait),
		MaxJobs:      config.MaxConcurrentFormat, JobTimeout: config.FormatTimeout,
	}
	if config.Tune {
		stagerConfig.VMLimits = n.vmLimits
	}
	if n.stager, err = staging.New(stagerConfig); err != nil {
		metadata.Close()
		return nil, err
	}
	n.examiner = staging.NewExaminer(n.stager)
	return n, nil
}

// Close stops the work that is under way. Mounts stay as they are.
func (n *Node) Close() {
	n.stager.Close()
	n.metadata.Close()
}

// NodeGetCapabilities implements csi.NodeServer.
func (n *Node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	for _, capability := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: capability}},
		})
	}
	return reply, nil
}
