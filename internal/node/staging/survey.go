package staging

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
)

// A Survey is one look at the node's mounts, disks and records, which serves the checks of all its volumes.
type Survey struct {
	*HealthChecker
	taken   time.Time
	table   mount.Table
	disks   device.Survey
	records []identity.Record
	// lostKeys are those of the records that cannot even tell which volume they are about.
	lostKeys []string
}

// Survey touches no volume, so a hung disk cannot hold it up.
func (h *HealthChecker) Survey() (survey *Survey, err error) {
	survey = &Survey{HealthChecker: h, taken: time.Now(), disks: h.stager.config.Finder.Survey()}
	survey.records, survey.lostKeys = h.stager.config.Records.All()
	survey.table, err = mount.Read()
	return survey, err
}

// Busy reports whether a call has been changing the volume since the survey, which may so show it half made.
func (h *Survey) Busy(volumeID string) bool {
	key := identity.Key(volumeID)
	h.stager.mu.Lock()
	defer h.stager.mu.Unlock()
	return h.stager.running[key] != nil || h.stager.ended[key].After(h.taken)
}

// Staged is a volume that is in service on this node.
type Staged struct {
	VolumeID, Path string
	// Device is the disk or partition, and Instance identifies its attachment.
	Device   device.Number
	Instance string
}

// Staged lists the volumes that were staged since the node booted. Those that
// another plugin staged have no record: inherited maps them to the ends of their staging paths.
func (h *Survey) Staged(ctx context.Context, inherited map[string]string) []Staged {
	var staged []Staged
	add := func(volume Staged) {
		if !slices.ContainsFunc(staged, func(s Staged) bool { return strings.EqualFold(s.VolumeID, volume.VolumeID) }) {
			staged = append(staged, volume)
		}
	}
	for _, record := range h.records {
		if number, err := device.ParseNumber(record.Device); err == nil && h.inService(record) && device.OfThisBoot(record.Instance) {
			staged = append(staged, Staged{record.VolumeID, record.StagingPath, number, record.Instance})
		}
	}
	for id, suffix := range inherited {
		if i := slices.IndexFunc(h.table, func(entry mount.Entry) bool { return strings.HasSuffix(entry.Path, suffix) }); i >= 0 {
			number := sourceOf(h.table[i])
			add(Staged{id, h.table[i].Path, number, number.Instance()})
		}
	}
	for _, volume := range h.stagedWithLostRecords(ctx) {
		add(volume)
	}
	return staged
}

// stagedWithLostRecords asks instance metadata which volumes those records were about.
func (h *Survey) stagedWithLostRecords(ctx context.Context) (staged []Staged) {
	if len(h.lostKeys) == 0 {
		return nil
	}
	metadata := h.stager.metadataSince(ctx, time.Time{}, shortWait)
	disks, _ := h.disks.Disks()
	for _, disk := range disks {
		if metadata == nil || !slices.Contains(h.lostKeys, identity.Key(metadata.DataDisks[disk.LUN])) {
			continue
		}
		if mounts := append(mountsIn(h.table, disk.Number), rawMountsIn(h.table, disk.Number)...); len(mounts) > 0 {
			staged = append(staged, Staged{metadata.DataDisks[disk.LUN], mounts[0].Path, disk.Number, disk.Number.Instance()})
		}
	}
	return staged
}

// inService reports whether a record says that its volume is staged, and a mount or the device bears that
// out. A record is stale if the unstage could not be written to it before the plugin was restarted.
func (h *Survey) inService(record identity.Record) bool {
	if record.StagingPath == "" || record.Release != nil {
		return false
	}
	number, present := deviceOf(record, h.disks)
	return present || slices.ContainsFunc(h.table, func(entry mount.Entry) bool {
		// The number may be another disk's by now, and then that has an instance.
		orphaned := device.Number(entry.Superblock) == number && (number.Instance() == "" || number.Instance() == record.Instance)
		return entry.Path == record.StagingPath || slices.Contains(record.Targets, entry.Path) || orphaned
	})
}

func (h *Survey) volumeMount(record identity.Record, path string) (*mounted, error) {
	return volumeMount(h.table, path, record, func() []identity.Record { return h.records })
}
