package staging

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// volumeMount returns the volume's mount at path.
func (s *Stager) volumeMount(volumeID, path string) (*mounted, error) {
	var m *mounted
	if filepath.IsAbs(path) {
		var err error
		if _, m, err = inspect(path); err != nil {
			return nil, err
		}
	}
	record, _ := s.config.Records.Load(volumeID)
	if m == nil || !s.belongs(m, record) {
		return nil, fault.NotFound.Errorf("the volume %q is not mounted at %q", volumeID, path)
	}
	return m, nil
}

func (s *Stager) soundMount(volumeID, path string) (*mounted, error) {
	m, err := s.volumeMount(volumeID, path)
	if err != nil {
		return nil, err
	}
	if err := s.broken(m); err != nil {
		return nil, brokenMount(path, err)
	}
	return m, nil
}

// Stats measures the volume at path.
func (s *Stager) Stats(ctx context.Context, volumeID, path string) (node.Stats, error) {
	return look(ctx, s, "stats "+identity.Key(volumeID)+path, func() (node.Stats, error) {
		m, err := s.soundMount(volumeID, path)
		if err != nil {
			return node.Stats{}, err
		}
		if m.raw {
			size, err := m.source.Size()
			return node.Stats{Raw: true, Bytes: node.Usage{Total: size}}, err
		}
		var fs unix.Statfs_t
		if err := unix.Statfs(m.Path, &fs); err != nil {
			return node.Stats{}, fmt.Errorf("measure %s: %w", m.Path, err)
		}
		block := fs.Bsize
		return node.Stats{
			Bytes:  node.Usage{Total: int64(fs.Blocks) * block, Used: int64(fs.Blocks-fs.Bfree) * block, Available: int64(fs.Bavail) * block},
			Inodes: node.Usage{Total: int64(fs.Files), Used: int64(fs.Files - fs.Ffree), Available: int64(fs.Ffree)},
		}, nil
	})
}

// finding leaves the Volume for the caller to fill in.
func (s *Stager) finding(why reason.Reason, severity health.Severity, message string) health.Finding {
	return health.Finding{Node: s.config.Node, Reason: why, Severity: severity, Message: "On node " + s.config.Node + ": " + message}
}

// checkMounts says what is wrong with a volume at the given paths or, given none, where it is staged.
func (s *Stager) checkMounts(ctx context.Context, volumeID string, paths ...string) ([]health.Finding, error) {
	key := identity.Key(volumeID)
	s.mu.Lock()
	last := s.outcomes[key]
	s.mu.Unlock()
	// A refused teardown says nothing against the volume.
	starting := last.name == "stage" || last.name == "publish"
	if refused, ok := asRefusal(last.err); ok && starting && time.Since(last.at) < outcomeLifetime {
		return []health.Finding{s.finding(refused.Reason(), health.Inaccessible, reason.Text(refused))}, nil
	}
	return look(ctx, s, fmt.Sprint("health ", key, paths), func() ([]health.Finding, error) {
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
			if m.Demoted && !m.raw {
				return []health.Finding{s.finding(reason.FilesystemReadOnly, health.Degraded, errDemoted.Error())}, nil
			}
		}
		return nil, nil
	})
}

// look runs a read that may hang on a sick disk. Callers can leave, and those who come later join it instead of piling up threads.
func look[T any](ctx context.Context, s *Stager, key string, read func() (T, error)) (T, error) {
	select {
	case result := <-s.looks.DoChan(key, func() (any, error) { return read() }):
		value, _ := result.Val.(T)
		return value, result.Err
	case <-ctx.Done():
		var none T
		return none, fmt.Errorf("the volume does not respond: %w", ctx.Err())
	}
}
