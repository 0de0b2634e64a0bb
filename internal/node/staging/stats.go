package staging

import (
	"context"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
)

// volumeMount returns the volume's mount at path.
func volumeMount(table mount.Table, path string, own identity.Record, records func() []identity.Record) (*mounted, error) {
	var m *mounted
	if filepath.IsAbs(path) {
		var err error
		if _, m, err = inspectIn(table, path); err != nil {
			return nil, err
		}
	}
	if m == nil || !m.ofADisk() || m.otherOwner(own, records) != "" {
		return nil, fault.NotFound.Errorf("the volume %q is not mounted at %q", own.VolumeID, path)
	}
	return m, nil
}

func (s *Stager) healthyMount(volumeID, path string) (*mounted, error) {
	table, err := mount.Read()
	if err != nil {
		return nil, err
	}
	record, _ := s.config.Records.Load(volumeID)
	m, err := volumeMount(table, path, record, func() []identity.Record { return s.config.Records.Others(volumeID) })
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
	return sharedRead(ctx, s, "stats "+identity.Key(volumeID)+path, func() (node.Stats, error) {
		m, err := s.healthyMount(volumeID, path)
		if err != nil {
			return node.Stats{}, err
		}
		return measure(m)
	})
}

// Stats is that of the Stager, from the survey's look at the mounts.
func (h *Survey) Stats(ctx context.Context, volumeID, path string) (node.Stats, error) {
	return sharedRead(ctx, h.stager, "usage "+identity.Key(volumeID)+path, func() (node.Stats, error) {
		record, _ := h.stager.config.Records.Load(volumeID)
		m, err := h.volumeMount(record, path)
		if err != nil {
			return node.Stats{}, err
		}
		return measure(m)
	})
}

func measure(m *mounted) (node.Stats, error) {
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
}

// sharedRead runs a read that may hang on a failing disk. Callers can leave, and those who come later join it instead of piling up threads.
func sharedRead[T any](ctx context.Context, s *Stager, key string, read func() (T, error)) (T, error) {
	select {
	case result := <-s.reads.DoChan(key, func() (any, error) { return read() }):
		value, _ := result.Val.(T)
		return value, result.Err
	case <-ctx.Done():
		var none T
		return none, fmt.Errorf("the volume does not respond: %w", ctx.Err())
	}
}
