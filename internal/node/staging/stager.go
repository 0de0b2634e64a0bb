// Package staging takes a volume from an attached disk to a pod's mount and
// back. Every call may be repeated, also after a restart, and succeeds only on
// what it has seen in the mount table and on the device.
package staging

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/node/tuning"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Config is what a Stager works with.
type Config struct {
	Finder   device.Finder
	Metadata *imds.Client
	Records  *identity.Store
	Log      *slog.Logger
	// Node is this node's name, for events and findings.
	Node string
	// Metrics and Events may be nil.
	Metrics prometheus.Registerer
	Events  cluster.Recorder

	// TrustLUN accepts a device for which there is no evidence.
	TrustLUN bool
	// DeviceWait bounds the wait for a disk to appear, and MetadataWait the wait for metadata to name it.
	DeviceWait, MetadataWait time.Duration
	// ReleaseWait is how long an unstage is refused while another namespace keeps the filesystem alive.
	ReleaseWait time.Duration
	// MaxJobs bounds mkfs and fsck, if it is positive. A job that runs for longer than a positive JobTimeout no longer counts.
	MaxJobs    int
	JobTimeout time.Duration
	// VMLimits tells how fast this VM may go. If it is nil, devices are not tuned.
	VMLimits func(context.Context) tuning.Limits
}

// Stager stages and publishes volumes on one node.
type Stager struct {
	config  Config
	metrics *metrics
	// heavy limits formats and full checks. Checks of clean filesystems have
	// their own limit, so that a long repair does not hold up every other mount.
	heavy, light *semaphore
	// btrfs orders the mounts of filesystems that may share a UUID.
	btrfs *semaphore

	reads    singleflight.Group
	metadata metadataMemory

	lifetime context.Context
	stop     context.CancelFunc

	mu sync.Mutex
	// running and failures are keyed by identity.Key.
	running  map[string]*operation
	failures map[string]failure
	// ended holds, for a while, when each volume's last operation ended.
	ended map[string]time.Time
	// devices holds the ID of the volume that is being staged from each device.
	devices map[device.Number]string
}

// New returns a Stager. It touches nothing until it is called.
func New(config Config) *Stager {
	s := &Stager{
		config: config, metrics: newMetrics(config.Metrics),
		heavy: newSemaphore(config.MaxJobs, config.JobTimeout), light: newSemaphore(config.MaxJobs, config.JobTimeout), btrfs: newSemaphore(1, time.Minute),
		running: map[string]*operation{}, failures: map[string]failure{}, ended: map[string]time.Time{}, devices: map[device.Number]string{},
	}
	s.metadata.hearings, s.metadata.unnamed = map[hearingKey]keptHearing{}, map[string]time.Time{}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	return s
}

// Close stops the running operations and their tools. It does not wait long for one that is stuck in the kernel.
func (s *Stager) Close() {
	s.stop()
	s.mu.Lock()
	var operations []*operation
	for _, op := range s.running {
		operations = append(operations, op)
	}
	s.mu.Unlock()
	timeout := time.After(5 * time.Second)
	for _, op := range operations {
		select {
		case <-op.done:
		case <-timeout:
			return
		}
	}
}

// load returns a volume's record. One that cannot be read is not the same as none.
func (s *Stager) load(volumeID string) (identity.Record, error) {
	record, err := s.config.Records.Load(volumeID)
	if err != nil {
		return record, reason.UnreadableRecord.Errorf("the node's record of the volume cannot be read (%v); restore or delete that file", err)
	}
	return record, nil
}
