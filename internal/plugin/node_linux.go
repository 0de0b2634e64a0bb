package plugin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/freezer"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/node/monitor"
	"github.com/azdisk/azdisk-csi/internal/node/staging"
	"github.com/azdisk/azdisk-csi/internal/node/vminfo"
)

// Node is a node service with the parts beneath it.
type Node struct {
	Service *driver.Node

	metadata *imds.Client
	records  *identity.Store
	stager   *staging.Stager
	monitor  monitor.Config
	freezes  freezer.Dir
}

// NewNode reads and writes nothing until the service is called.
func NewNode(o NodeOptions) (*Node, error) {
	if o.NodeID == "" || o.StateDir == "" {
		return nil, errors.New("a node needs a node ID and a state directory")
	}
	log := cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	metadata, err := imds.New(o.MetadataEndpoint)
	if err != nil {
		return nil, err
	}
	records := identity.NewStore(o.StateDir, log)
	vm := &vminfo.VM{Options: o.VM, NodeName: o.NodeID, Metadata: metadata, Records: records, Logger: log}
	config := staging.Config{
		Finder:   device.Finder{SysRoot: cmp.Or(o.SysRoot, "/sys"), DevRoot: cmp.Or(o.DevRoot, "/dev")},
		Metadata: metadata, Records: records, Log: log, Node: o.NodeID, Metrics: o.Metrics, Events: o.Events,
		TrustLUN:     o.TrustLUN,
		DeviceWait:   cmp.Or(o.DeviceWait, DefaultDeviceWait),
		MetadataWait: cmp.Or(o.MetadataWait, DefaultMetadataWait),
		ReleaseWait:  cmp.Or(o.ReleaseWait, DefaultReleaseWait),
		MaxJobs:      o.MaxConcurrentFormat, JobTimeout: o.FormatTimeout,
	}
	if o.Tune {
		config.VMLimits = vm.Limits
	}
	stager := staging.New(config)
	checker := staging.NewHealthChecker(stager)
	survey := func() (monitor.Survey, error) { return checker.Survey() }
	return &Node{
		Service: &driver.Node{
			DriverName: cmp.Or(o.DriverName, driver.DefaultName), Volumes: stager, Info: vm.Info, Health: checker.Check, Tune: o.Tune,
		},
		metadata: metadata, records: records, stager: stager, freezes: freezer.DirIn(o.StateDir),
		monitor: monitor.Config{Node: o.NodeID, Survey: survey, VMLimits: vm.Limits, Events: o.Events, Logger: log, Metrics: o.Metrics},
	}, nil
}

// WatchVolumes exports the health and I/O of the node's volumes until ctx ends. records and desk may be nil.
func (n *Node) WatchVolumes(ctx context.Context, interval time.Duration, records monitor.Cluster, desk health.Desk, reported func(until time.Time)) {
	config := n.monitor
	config.Interval, config.Cluster, config.Desk, config.Reported = interval, records, desk, reported
	monitor.Run(ctx, config)
}

// Thaw ends a freeze that an earlier process has left.
func (n *Node) Thaw(ctx context.Context) { n.freezes.Recover(ctx, n.monitor.Logger) }

// ServeFreezes freezes volumes when the controller asks, until ctx ends.
func (n *Node) ServeFreezes(ctx context.Context, line freeze.Line[freeze.Answer, freeze.Request], limit time.Duration) {
	hold := func(member freeze.Member, yield func(error)) (freezer.Hold, error) {
		mounts, release, err := n.stager.Hold(member, yield)
		if err != nil {
			return freezer.Hold{}, err
		}
		return n.freezes.Hold(mounts, release)
	}
	(&freezer.Agent{Line: line, Hold: hold, Limit: limit, Logger: n.monitor.Logger, Metrics: n.monitor.Metrics}).Run(ctx)
}

// Close stops the work that is under way. Mounts stay as they are.
func (n *Node) Close() {
	n.stager.Close()
	n.records.Close()
	n.metadata.Close()
}
