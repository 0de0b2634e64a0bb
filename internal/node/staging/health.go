package staging

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// HealthChecker looks for what has gone wrong with volumes since they were staged. It changes nothing, except
// that it stops a filesystem that is surely writing to another disk.
type HealthChecker struct {
	stager    *Stager
	kernelLog *filesystem.KernelLog
}

// NewHealthChecker returns a checker of the Stager's volumes.
func NewHealthChecker(s *Stager) *HealthChecker {
	h := &HealthChecker{stager: s, kernelLog: filesystem.OpenKernelLog()}
	context.AfterFunc(s.lifetime, h.kernelLog.Close)
	return h
}

// Check is that of a fresh Survey.
func (h *HealthChecker) Check(ctx context.Context, volumeID string, paths ...string) ([]health.Finding, error) {
	survey, err := h.Survey()
	if err != nil {
		return nil, err
	}
	return survey.Check(ctx, volumeID, paths...)
}

// Check says all that is wrong with a volume. The error is fault.NotFound if this node knows nothing of it.
func (h *Survey) Check(ctx context.Context, volumeID string, paths ...string) ([]health.Finding, error) {
	s := h.stager
	record, unreadable := s.load(volumeID)
	paths = slices.Compact(slices.Concat(paths, []string{record.StagingPath}, record.Targets))
	findings, err := h.checkMounts(ctx, record, paths)
	if err != nil {
		return nil, err
	}
	if unreadable != nil && !slices.ContainsFunc(findings, func(f health.Finding) bool { return f.Reason == reason.UnreadableRecord }) {
		findings = append(findings, s.finding(reason.UnreadableRecord, health.Degraded, reason.Text(unreadable)))
	}
	metadata := s.metadataSince(ctx, record.StagedAt, shortWait)
	more, err := sharedRead(ctx, s, fmt.Sprint("examine ", identity.Key(volumeID), paths), func() ([]health.Finding, error) {
		for _, path := range paths {
			if m, err := h.volumeMount(record, path); err == nil {
				return h.checkMount(m, record, metadata)
			} else if !fault.Is(err, fault.NotFound) {
				return nil, err
			}
		}
		if !h.inService(record) && record.Release == nil && !h.Busy(volumeID) {
			return nil, fault.NotFound.Errorf("the volume %q is not on this node", volumeID)
		}
		return nil, nil
	})
	// A finding is more useful than the error, which it probably caused.
	if err != nil && len(findings)+len(more) == 0 {
		return nil, err
	}
	return slices.CompactFunc(slices.Concat(findings, more), func(a, b health.Finding) bool { return a.Reason == b.Reason }), nil
}

func (h *Survey) checkMount(m *mounted, record identity.Record, metadata *imds.Instance) ([]health.Finding, error) {
	var findings []health.Finding
	if !m.raw {
		if seen := (filesystem.Mounted{Type: fsoptions.Type(m.FSType), Path: m.Path}).Errors(m.source.Name(), h.kernelLog); seen != "" {
			damage := reason.FilesystemErrors.Errorf("%s; take a snapshot, then repair the filesystem", seen)
			findings = append(findings, h.stager.finding(reason.FilesystemErrors, health.Degraded, reason.Text(damage)))
		}
	}
	disk, err := h.disks.OpenNumber(m.disk)
	if err != nil {
		return findings, fmt.Errorf("open the volume's device: %w", err)
	}
	defer disk.Close()
	change, err := h.stager.detectSwap(disk, m, identity.Evidence{Own: record, Others: h.records}, metadata)
	if change != "" {
		findings = append(findings, h.stager.finding(reason.DeviceChanged, health.Inaccessible, change))
	}
	return findings, err
}

// finding leaves the Volume for the caller to fill in.
func (s *Stager) finding(why reason.Reason, severity health.Severity, message string) health.Finding {
	return health.Finding{Node: s.config.Node, Reason: why, Severity: severity, Message: "On node " + s.config.Node + ": " + message}
}

// checkMounts says what is wrong with a volume at the given paths.
func (h *Survey) checkMounts(ctx context.Context, record identity.Record, paths []string) ([]health.Finding, error) {
	s, key := h.stager, identity.Key(record.VolumeID)
	s.mu.Lock()
	last := s.failures[key]
	s.mu.Unlock()
	// A refused teardown says nothing against the volume.
	starting := last.name == "stage" || last.name == "publish"
	if refused, ok := asRefusal(last.err); ok && starting && time.Since(last.at) < failureTTL {
		return []health.Finding{s.finding(refused.Reason(), health.Inaccessible, reason.Text(refused))}, nil
	}
	return sharedRead(ctx, s, fmt.Sprint("health ", key, paths), func() ([]health.Finding, error) {
		staged := h.inService(record) && !record.Raw
		for _, path := range paths {
			m, err := h.volumeMount(record, path)
			switch {
			case fault.Is(err, fault.NotFound) && staged && path == record.StagingPath:
				return []health.Finding{s.finding(reason.NotStaged, health.Inaccessible, err.Error())}, nil
			case fault.Is(err, fault.NotFound):
				continue
			case err != nil:
				return nil, err
			}
			if err := m.broken(h.disks); err != nil {
				return []health.Finding{s.finding(reason.BrokenMount, health.Inaccessible, reason.Text(brokenMount(path, err)))}, nil
			}
			if m.RemountedReadOnly && !m.raw {
				return []health.Finding{s.finding(reason.FilesystemReadOnly, health.Degraded, errRemountedReadOnly.Error())}, nil
			}
		}
		return nil, nil
	})
}
