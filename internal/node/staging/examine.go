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

// Examiner looks for what has gone wrong with volumes since they were staged. It writes nothing.
type Examiner struct {
	stager *Stager

	mu sync.Mutex
	// metadata is the service's last answer, to a request that was sent at asked.
	metadata *imds.Instance
	asked    time.Time
}

// NewExaminer returns an Examiner of the Stager's volumes.
func NewExaminer(s *Stager) *Examiner { return &Examiner{stager: s} }

// Staged is a volume that is in service on this node.
type Staged struct {
	VolumeID, Path string
	// Device is the disk or partition, and Instance its stay in the kernel.
	Device   device.Number
	Instance string
}

// Staged lists the volumes that were staged since the node booted. Those that
// another plugin staged have no record: inherited maps them to the ends of their staging paths.
func (e *Examiner) Staged(inherited map[string]string) ([]Staged, error) {
	var staged []Staged
	for _, record := range e.stager.config.Records.Others("") {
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
func (e *Examiner) Busy(volumeID string) bool {
	e.stager.mu.Lock()
	defer e.stager.mu.Unlock()
	return e.stager.running[identity.Key(volumeID)] != nil
}

// Examine says all that is wrong with a volume. The error is fault.NotFound if this node knows nothing of it.
func (e *Examiner) Examine(ctx context.Context, volumeID string, paths ...string) ([]health.Finding, error) {
	s := e.stager
	findings, err := s.checkMounts(ctx, volumeID, paths...)
	if err != nil {
		return nil, err
	}
	record, _ := s.config.Records.Load(volumeID) // One that cannot be read leaves fewer things to compare.
	metadata := e.metadataSince(ctx, record.StagedAt)
	deeper, err := look(ctx, s, fmt.Sprint("examine ", identity.Key(volumeID), paths), func() ([]health.Finding, error) {
		for _, path := range slices.Concat(paths, []string{record.StagingPath}, record.Targets) {
			if m, err := s.volumeMount(volumeID, path); err == nil {
				return e.examineMount(m, record, metadata)
			} else if !fault.Is(err, fault.NotFound) {
				return nil, err
			}
		}
		if record.StagingPath == "" && !e.Busy(volumeID) {
			return nil, fault.NotFound.Errorf("the volume %q is not on this node", volumeID)
		}
		return nil, nil
	})
	// What is known to be wrong also explains why no more could be learned.
	if err != nil && len(findings)+len(deeper) == 0 {
		return nil, err
	}
	return slices.Concat(findings, deeper), nil
}

// metadataSince returns an answer that is newer than a volume's stage, or nil.
// While the service is silent its last answer stands.
func (e *Examiner) metadataSince(ctx context.Context, staged time.Time) *imds.Instance {
	e.mu.Lock()
	stale := time.Since(e.asked) > metadataAge || e.asked.Before(staged)
	e.mu.Unlock()
	asked := time.Now()
	var answer *imds.Instance
	if stale {
		ctx, cancel := context.WithTimeout(ctx, shortWait)
		defer cancel()
		answer, _ = e.stager.config.Metadata.Read(ctx)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if answer != nil && asked.After(e.asked) {
		e.metadata, e.asked = answer, asked
	}
	if e.asked.Before(staged) {
		return nil
	}
	return e.metadata
}

func (e *Examiner) examineMount(m *mounted, record identity.Record, metadata *imds.Instance) ([]health.Finding, error) {
	var findings []health.Finding
	if !m.raw {
		if seen := (filesystem.Mounted{Type: fsoptions.Type(m.FSType), Path: m.Path}).Errors(m.source.Name()); seen != "" {
			damage := reason.FilesystemErrors.Errorf("%s; take a snapshot, then repair the filesystem", seen)
			findings = append(findings, e.stager.finding(reason.FilesystemErrors, health.Degraded, reason.Text(damage)))
		}
	}
	change, err := e.changeUnder(m, record, metadata)
	if change != "" {
		findings = append(findings, e.stager.finding(reason.DeviceChanged, health.Inaccessible,
			"another disk seems to be under the volume's mount: "+change+"; stop the pods that use it at once"))
	}
	return findings, err
}

// changeUnder finds a disk that took the volume's LUN without the kernel noticing.
func (e *Examiner) changeUnder(m *mounted, record identity.Record, metadata *imds.Instance) (string, error) {
	disk, err := e.stager.config.Finder.OpenNumber(m.disk)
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
