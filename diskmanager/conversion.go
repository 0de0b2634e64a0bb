package diskmanager

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Labels marks volumes in the orchestrator.
type Labels interface {
	SetVolumeLabel(ctx context.Context, volume, key, value string) error
	RemoveVolumeLabel(ctx context.Context, volume, key string) error
	// LabelledVolumes maps the name of each volume that has the label to its handle.
	LabelledVolumes(ctx context.Context, key string) (map[string]string, error)
}

const (
	conversionLabel = "disk.csi.azure.com/migration-in-progress"
	conversionGap   = time.Minute
	conversionStep  = 20
)

// conversions reports on the background copies that fill Premium v2 disks.
type conversions struct {
	manager  *Manager
	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu       sync.Mutex
	followed map[string]bool
}

func newConversions(m *Manager) *conversions {
	lifetime, stop := context.WithCancel(azure.WithPriority(context.Background(), azure.Background))
	return &conversions{manager: m, lifetime: lifetime, stop: stop, followed: map[string]bool{}}
}

func (c *conversions) close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.workers.Wait()
}

// resume follows the conversions that an earlier process labelled.
func (c *conversions) resume() {
	config := c.manager.config
	if config.QuietConversions || config.Labels == nil {
		return
	}
	c.workers.Go(func() {
		// The first attaches after a start have better use for the API.
		for pause.For(c.lifetime, conversionGap) == nil {
			handles, err := config.Labels.LabelledVolumes(c.lifetime, conversionLabel)
			if err != nil {
				c.manager.log.Debug("cannot look for unfinished SKU conversions", "error", err)
				continue
			}
			for volume, handle := range handles {
				if id, err := azure.ParseID(handle, azure.TypeDisk); err == nil {
					c.start(&conversion{disk: id, volume: volume, started: true, labelled: true}, false)
				}
			}
			return
		}
	})
}

// follow reports on a disk until it is filled. Unless certain, it says nothing of a disk that turns out to be full.
func (c *conversions) follow(disk azure.Disk, volume string, certain bool) {
	tagged, _ := tags.Find(disk.Tags, tags.VolumeName)
	c.start(&conversion{disk: disk.ID, volume: cmp.Or(volume, tagged, disk.ID.Name)}, certain)
}

func (c *conversions) start(run *conversion, certain bool) {
	run.Manager, run.began = c.manager, time.Now()
	config, key := c.manager.config, run.disk.Key()
	c.mu.Lock()
	defer c.mu.Unlock()
	if config.QuietConversions || (config.Recorder == nil && config.Labels == nil) || c.followed[key] || c.lifetime.Err() != nil {
		return
	}
	c.followed[key] = true
	c.workers.Go(func() {
		run.watch(c.lifetime, certain)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.followed, key)
	})
}

// conversion is what has been said about one disk.
type conversion struct {
	*Manager
	disk   azure.ID
	volume string
	began  time.Time

	started, labelled, overdue bool
	reported                   int
}

func (c *conversion) watch(ctx context.Context, certain bool) {
	if certain {
		c.announce(ctx)
		// The percentage may not show at once.
		if pause.For(ctx, conversionGap) != nil {
			return
		}
	}
	for !c.check(ctx) {
		if pause.For(ctx, conversionGap) != nil {
			return
		}
	}
}

// check reports whether there is nothing more to do.
func (c *conversion) check(ctx context.Context) bool {
	disk, err := c.Disk(ctx, c.disk)
	switch {
	case err != nil && !fault.Is(err, fault.NotFound):
		c.log.WarnContext(ctx, "cannot check on a SKU conversion", "disk", c.disk.Name, "error", err)
		return false
	case err == nil && !filled(disk):
		c.announce(ctx)
		c.reportProgress(disk)
		return false
	case !c.started:
		return true
	}
	if labels := c.config.Labels; labels != nil {
		if err := labels.RemoveVolumeLabel(ctx, c.volume, conversionLabel); err != nil && c.labelled {
			c.log.WarnContext(ctx, "cannot remove a volume's conversion label", "volume", c.volume, "error", err)
			return false
		}
	}
	if err == nil {
		c.record(false, reason.SKUMigrationCompleted, "Disk %s is now a complete %s disk", c.disk.Name, disk.SKU)
	}
	return true
}

func (c *conversion) announce(ctx context.Context) {
	// A new volume's PersistentVolume appears only after its creation, so the label is tried each time.
	if labels := c.config.Labels; labels != nil && !c.labelled {
		err := labels.SetVolumeLabel(ctx, c.volume, conversionLabel, "true")
		if c.labelled = err == nil; err != nil {
			c.log.DebugContext(ctx, "cannot label a volume's conversion", "volume", c.volume, "error", err)
		}
	}
	if !c.started {
		c.started = true
		c.record(false, reason.SKUMigrationStarted, "Azure is copying the data of disk %s to %s; the disk can be used meanwhile", c.disk.Name, PremiumV2LRS)
	}
}

func (c *conversion) reportProgress(disk azure.Disk) {
	if step := int(*disk.CopyPercent) / conversionStep * conversionStep; step > c.reported {
		c.reported = step
		c.record(false, reason.SKUMigrationProgress, "Disk %s is %d%% copied", c.disk.Name, step)
	}
	// From 10 hours for the smallest disk to 19 for the largest.
	allowed := 10*time.Hour + 9*time.Hour/65536*time.Duration(disk.SizeGiB)
	if !c.overdue && time.Since(c.began) > allowed {
		c.overdue = true
		c.record(true, reason.SKUMigrationTimeout, "Disk %s is only %.0f%% copied after %v; Azure goes on, but ask its support why it is slow",
			c.disk.Name, *disk.CopyPercent, allowed.Round(time.Hour))
	}
}

func (c *conversion) record(warning bool, why reason.Reason, format string, args ...any) {
	if recorder := c.config.Recorder; recorder != nil {
		recorder.Record(cluster.Event{Warning: warning, Reason: why, Message: fmt.Sprintf(format, args...), PersistentVolume: c.volume})
	}
}
