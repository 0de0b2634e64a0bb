package freezer

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

// The kernel's FIFREEZE and FITHAW.
const (
	ioctlFreeze = 0xc0045877
	ioctlThaw   = 0xc0045878
)

// A Mount is where a volume's filesystem can be reached.
type Mount struct {
	// Volume names it for people.
	Volume string `json:"volume"`
	Path   string `json:"path"`
	// Device is what stat gives for Path. After an unmount, the path leads to one of the node's own filesystems.
	Device uint64 `json:"device"`
}

type opened struct {
	Mount
	dir *os.File
}

// open fills in Device if that is zero, and otherwise checks it.
func (m Mount) open() (opened, error) {
	dir, err := os.Open(m.Path)
	if err != nil {
		return opened{}, reason.FreezeFailed.Errorf("volume %s: %w", m.Volume, err)
	}
	var own, parent unix.Stat_t
	err = errors.Join(unix.Fstat(int(dir.Fd()), &own), unix.Stat(filepath.Dir(m.Path), &parent))
	if err != nil || own.Dev == parent.Dev || (m.Device != 0 && m.Device != own.Dev) {
		_ = dir.Close() // Nothing was written.
		return opened{}, reason.MemberChanged.Errorf("volume %s is no longer mounted at %s", m.Volume, m.Path)
	}
	m.Device = own.Dev
	return opened{m, dir}, nil
}

func (o opened) close() { _ = o.dir.Close() }

func (o opened) Sync() error {
	if err := unix.Syncfs(int(o.dir.Fd())); err != nil {
		return reason.FreezeFailed.Errorf("volume %s cannot be flushed: %w", o.Volume, err)
	}
	return nil
}

func (o opened) freeze() error {
	switch err := unix.IoctlSetInt(int(o.dir.Fd()), ioctlFreeze, 0); {
	case errors.Is(err, unix.EBUSY):
		return reason.AlreadyFrozen.Errorf("something else has frozen volume %s; take fsfreeze out of its backup hooks", o.Volume)
	case err != nil:
		return reason.FreezeFailed.Errorf("volume %s cannot be frozen: %w", o.Volume, err)
	}
	return nil
}

func (o opened) thaw() error {
	switch err := unix.IoctlSetInt(int(o.dir.Fd()), ioctlThaw, 0); {
	case errors.Is(err, unix.EINVAL):
		return reason.FreezeFailed.Errorf("something else thawed volume %s before the snapshots were cut; take fsfreeze out of its backup hooks", o.Volume)
	case err != nil:
		return reason.FreezeFailed.Errorf("volume %s cannot be thawed: %w", o.Volume, err)
	}
	return nil
}

// guarded is a Filesystem whose freeze the guard knows of.
type guarded struct {
	opened
	guard  Dir
	disarm func()
}

func (g *guarded) Freeze(deadline time.Time) (err error) {
	if g.disarm, err = g.guard.leave(intent{Version: intentVersion, Deadline: uptime() + time.Until(deadline), Mount: g.Mount}); err != nil {
		return err
	}
	if err = g.freeze(); err != nil {
		g.disarm()
	}
	return err
}

func (g *guarded) Thaw() error {
	defer g.disarm()
	return g.thaw()
}

// Hold opens a member's mounts. It calls release when it fails, or is released.
func (d Dir) Hold(mounts []Mount, release func()) (Hold, error) {
	var hold Hold
	var all []opened
	hold.Release = func() {
		for _, fs := range all {
			fs.close()
		}
		release()
	}
	for _, m := range mounts {
		fs, err := m.open()
		if err == nil {
			all, hold.Filesystems = append(all, fs), append(hold.Filesystems, &guarded{opened: fs, guard: d})
			err = d.checkGuard()
		}
		if err != nil {
			hold.Release()
			return Hold{}, err
		}
	}
	return hold, nil
}
