package staging

import (
	"context"
	"os"
	"regexp"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
)

// podMount matches where the kubelet mounts a pod's volume, or a subPath of it.
var podMount = regexp.MustCompile(`/pods/([^/]+)/(volumes|volume-subpaths)/`)

// Mount describes the volume's filesystem at path, and is nil for a raw volume. It writes nothing, so a freeze cannot hold it up.
func (h *Survey) Mount(ctx context.Context, volumeID, path string) (*health.Mount, error) {
	return sharedRead(ctx, h.stager, "mount "+identity.Key(volumeID)+path, func() (*health.Mount, error) {
		record, _ := h.stager.config.Records.Load(volumeID)
		m, err := h.volumeMount(record, path)
		if err != nil || m.raw {
			return nil, err
		}
		var top unix.Statx_t
		if err := unix.Statx(unix.AT_FDCWD, m.Path, 0, unix.STATX_BASIC_STATS, &top); err != nil {
			return nil, err
		}
		return &health.Mount{
			Pods: m.pods(), Frozen: h.isFrozen(m), Immutable: top.Attributes&unix.STATX_ATTR_IMMUTABLE != 0,
			RootOnly: isRootsAlone(top.Uid, uint32(top.Mode)) && holdsOnlyRoots(m.Path), Options: record.OptionIDs,
		}, nil
	})
}

func (m *mounted) pods() (whole []string) {
	var lost []string
	for _, entry := range m.siblings {
		switch match := podMount.FindStringSubmatch(entry.Path); {
		case match == nil:
		case entry.Unlinked:
			lost = append(lost, match[1])
		case match[2] == "volumes":
			whole = append(whole, match[1])
		}
	}
	slices.Sort(whole)
	return slices.DeleteFunc(slices.Compact(whole), func(uid string) bool { return slices.Contains(lost, uid) })
}

func (h *Survey) isFrozen(m *mounted) bool {
	if m.ReadOnly || m.RemountedReadOnly {
		return false
	}
	disk, err := h.disks.OpenNumber(m.disk)
	if err != nil {
		return false // The volume's check has reported that.
	}
	defer disk.Close()
	return filesystem.ExtIsQuiesced(disk, m.FSType)
}

func isRootsAlone(owner, mode uint32) bool { return owner == 0 && mode&0o022 == 0 }

// holdsOnlyRoots is false of a directory that is too large to go through at each check.
func holdsOnlyRoots(path string) bool {
	const most = 64
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	entries, _ := dir.Readdir(most) // An empty one gives an error.
	return len(entries) < most && !slices.ContainsFunc(entries, func(entry os.FileInfo) bool {
		stat, _ := entry.Sys().(*syscall.Stat_t)
		return stat == nil || !isRootsAlone(stat.Uid, stat.Mode)
	})
}
