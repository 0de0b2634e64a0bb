package staging

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// metadataAge is how long one answer from instance metadata serves all volumes.
const metadataAge = 2 * time.Second

// HealthChecker looks for what has gone wrong with volumes since they were staged. It writes nothing.
type HealthChecker struct {
	stager *Stager

	mu sync.Mutex
	// metadata is the service's last answer, to a request that was sent at asked.
	metadata *imds.Instance
	asked    time.Time
}

// NewHealthChecker returns a checker of the Stager's volumes.
func NewHealthChecker(s *Stager) *HealthChecker { return &HealthChecker{stager: s} }

// Staged is a volume that is in service on this node.
type Staged struct {
	VolumeID, Path string
	// Device is the disk or partition, and Instance identifies its attachment.
	Device   device.Number
	Instance string
}

// Staged lists the volumes that were staged since the node booted. Those that
// another plugin staged have no record: inherited maps them to the ends of their staging paths.
func (h *HealthChecker) Staged(inherited map[string]string) ([]Staged, error) {
	var staged []Staged
	for _, record := range h.stager.config.Records.Others("") {
		number, err := device.ParseNumber(record.Device)
		if err == nil && record.StagingPath != "" && record.Release == nil && device.OfThisBoot(record.Instance) {
			staged = append(staged, Staged{record.VolumeID, record.StagingPath, number, record.Instance})
		}
	}
	if len(inherited) == 0 {
		return staged, nil
	}
	table, err := mount.Read()
	for id, suffix := range inherited {
		i := slices.IndexFunc(table, func(entry mount.Entry) bool { return strings.HasSuffix(entry.Path, suffix) })
		if i >= 0 && !slices.ContainsFunc(staged, func(s Staged) bool { return strings.EqualFold(s.VolumeID, id) }) {
			number := sourceOf(table[i])
			staged = append(staged, Staged{id, table[i].Path, number, number.Instance()})
		}
	}
	return staged, err
}

// Busy reports whether a call is changing the volume, so that its mounts may be half made.
func (h *HealthChecker) Busy(volumeID string) bool {
	h.stager.mu.Lock()
	defer h.stager.mu.Unlock()
	return h.stager.running[identity.Key(volumeID)] != nil
}

// Check says all that is wrong with a volume. The error is fault.NotFound if this node knows nothing of it.
func (h *HealthChecker) Check(ctx context.Context, volumeID string, paths ...string) ([]health.Finding, error) {
	s := h.stager
	findings, err := s.checkMounts(ctx, volumeID, paths...)
	if err != nil {
		return nil, err
	}
	record, _ := s.config.Records.Load(volumeID) // One that cannot be read leaves fewer things to compare.
	metadata := h.metadataSince(ctx, record.StagedAt)
	more, err := sharedRead(ctx, s, fmt.Sprint("examine ", identity.Key(volumeID), paths), func() ([]health.Finding, error) {
		for _, path := range slices.Concat(paths, []string{record.StagingPath}, record.Targets) {
			if m, err := s.volumeMount(volumeID, path); err == nil {
				return h.checkMount(m, record, metadata)
			} else if !fault.Is(err, fault.NotFound) {
				return nil, err
			}
		}
		if record.StagingPath == "" && !h.Busy(volumeID) {
			return nil, fault.NotFound.Errorf("the volume %q is not on this node", volumeID)
		}
		return nil, nil
	})
	// A finding is more useful than the error, which it probably caused.
	if err != nil && len(findings)+len(more) == 0 {
		return nil, err
	}
	return slices.Concat(findings, more), nil
}

// metadataSince returns an answer that is newer than a volume's stage, or nil.
// If the service does not answer, its last answer is used.
func (h *HealthChecker) metadataSince(ctx context.Context, staged time.Time) *imds.Instance {
	h.mu.Lock()
	stale := time.Since(h.asked) > metadataAge || h.asked.Before(staged)
	h.mu.Unlock()
	asked := time.Now()
	var answer *imds.Instance
	if stale {
		ctx, cancel := context.WithTimeout(ctx, shortWait)
		defer cancel()
		answer, _ = h.stager.config.Metadata.Read(ctx)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if answer != nil && asked.After(h.asked) {
		h.metadata, h.asked = answer, asked
	}
	if h.asked.Before(staged) {
		return nil
	}
	return h.metadata
}

func (h *HealthChecker) checkMount(m *mounted, record identity.Record, metadata *imds.Instance) ([]health.Finding, error) {
	var findings []health.Finding
	if !m.raw {
		if seen := (filesystem.Mounted{Type: fsoptions.Type(m.FSType), Path: m.Path}).Errors(m.source.Name()); seen != "" {
			damage := reason.FilesystemErrors.Errorf("%s; take a snapshot, then repair the filesystem", seen)
			findings = append(findings, h.stager.finding(reason.FilesystemErrors, health.Degraded, reason.Text(damage)))
		}
	}
	change, err := h.detectSwap(m, record, metadata)
	if change != "" {
		findings = append(findings, h.stager.finding(reason.DeviceChanged, health.Inaccessible,
			"another disk seems to be under the volume's mount: "+change+"; stop the pods that use it at once"))
	}
	return findings, err
}

// detectSwap finds a disk that took the volume's LUN without the kernel noticing.
func (h *HealthChecker) detectSwap(m *mounted, record identity.Record, metadata *imds.Instance) (string, error) {
	disk, err := h.stager.config.Finder.OpenNumber(m.disk)
	if err != nil {
		return "", fmt.Errorf("open the volume's device: %w", err)
	}
	defer disk.Close()
	if metadata != nil {
		if other := metadata.DataDisks[disk.LUN]; other != "" && !identity.SameVolume(other, record.VolumeID) {
			return fmt.Sprintf("instance metadata lists %q at LUN %d", other, disk.LUN), nil
		}
	}
	if m.raw || record.UUID == "" || record.Instance != disk.Instance {
		return "", nil
	}
	super, err := filesystem.ReadSuperblock(disk)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", disk.Path, err)
	}
	if super.UUID != record.UUID {
		return fmt.Sprintf("%s no longer holds the filesystem %s", disk.Path, record.UUID), nil
	}
	return "", nil
}

// finding leaves the Volume for the caller to fill in.
func (s *Stager) finding(why reason.Reason, severity health.Severity, message string) health.Finding {
	return health.Finding{Node: s.config.Node, Reason: why, Severity: severity, Message: "On node " + s.config.Node + ": " + message}
}

// checkMounts says what is wrong with a volume at the given paths or, given none, where it is staged.
func (s *Stager) checkMounts(ctx context.Context, volumeID string, paths ...string) ([]health.Finding, error) {
	key := identity.Key(volumeID)
	s.mu.Lock()
	last := s.failures[key]
	s.mu.Unlock()
	// A refused teardown says nothing against the volume.
	starting := last.name == "stage" || last.name == "publish"
	if refused, ok := asRefusal(last.err); ok && starting && time.Since(last.at) < failureTTL {
		return []health.Finding{s.finding(refused.Reason(), health.Inaccessible, reason.Text(refused))}, nil
	}
	return sharedRead(ctx, s, fmt.Sprint("health ", key, paths), func() ([]health.Finding, error) {
		record, _ := s.config.Records.Load(volumeID)
		staged := record.StagingPath != "" && !record.Raw && record.Release == nil
		for _, path := range append(append(paths, record.StagingPath), record.Targets...) {
			m, err := s.volumeMount(volumeID, path)
			switch {
			case fault.Is(err, fault.NotFound) && staged && path == record.StagingPath:
				return []health.Finding{s.finding(reason.NotStaged, health.Inaccessible, err.Error())}, nil
			case fault.Is(err, fault.NotFound):
				continue
			case err != nil:
				return nil, err
			}
			if err := s.broken(m); err != nil {
				return []health.Finding{s.finding(reason.BrokenMount, health.Inaccessible, reason.Text(brokenMount(path, err)))}, nil
			}
			if m.RemountedReadOnly && !m.raw {
				return []health.Finding{s.finding(reason.FilesystemReadOnly, health.Degraded, errRemountedReadOnly.Error())}, nil
			}
		}
		return nil, nil
	})
}
