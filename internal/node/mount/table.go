// Package mount reads and changes the mount table. It never touches a mount
// other than the one it was asked about, since any other may hang.
package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
)

// Entry is one mount.
type Entry struct {
	Path   string
	FSType string
	Source string
	// Superblock is the same for all mounts of one filesystem. Except on btrfs, it is the device's number.
	Superblock uint64
	ReadOnly   bool
	// RemountedReadOnly marks a writable mount of a filesystem that the kernel has made read-only.
	RemountedReadOnly bool
	// Unlinked is a bind mount of a file that has since been deleted.
	Unlinked bool

	id, parent         int
	root, superOptions string
}

// Table lists mounts, the older first. Callers share it, and must not change it.
type Table []Entry

// latest is the last table that was read, and when that read began.
var latest struct {
	sync.Mutex
	table Table
	began time.Time
}

// Read returns this process's mount table, from a read that began after the call.
// Calls that overlap share one read, since a busy node has thousands of mounts.
func Read() (Table, error) {
	asked := time.Now()
	latest.Lock()
	defer latest.Unlock()
	if !latest.began.After(asked) {
		began := time.Now()
		table, err := readTable("/proc/self/mountinfo", len(latest.table))
		if err != nil {
			return nil, err
		}
		latest.table, latest.began = table, began
	}
	return latest.table, nil
}

func readTable(path string, likelySize int) (Table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	defer file.Close()
	table := make(Table, 0, likelySize+8)
	if _, err := mountinfo.GetMountsFromReader(file, func(info *mountinfo.Info) (skip, stop bool) {
		table = append(table, entryOf(info))
		return true, false
	}); err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	return table, nil
}

func entryOf(info *mountinfo.Info) Entry {
	readOnly := hasOption(info.Options, "ro")
	return Entry{
		Path: info.Mountpoint, FSType: info.FSType, Source: info.Source, Superblock: unix.Mkdev(uint32(info.Major), uint32(info.Minor)),
		ReadOnly: readOnly, RemountedReadOnly: !readOnly && (hasOption(info.VFSOptions, "ro") || hasOption(info.VFSOptions, "emergency_ro")),
		Unlinked: strings.HasSuffix(info.Root, "//deleted"),
		id:       info.ID, parent: info.Parent, root: info.Root, superOptions: info.VFSOptions,
	}
}

func hasOption(options, name string) bool {
	for option := range strings.SplitSeq(options, ",") {
		if option == name {
			return true
		}
	}
	return false
}

// SELinuxContext returns the label that the kernel gives to every file of the mount, if any.
func (e Entry) SELinuxContext() string { return fsoptions.SplitMount(e.superOptions).SELinuxContext() }

// LabelsEachFile reports whether SELinux is on, and goes by the labels that are stored with the mount's files.
func (e Entry) LabelsEachFile() bool {
	return hasOption(e.superOptions, "seclabel") && e.SELinuxContext() == ""
}

// MayBeDevice reports whether the mount may be a bind of a device node. Such a one is in memory, so a stat of it cannot hang.
func (e Entry) MayBeDevice() bool {
	return e.root != "/" && (e.FSType == "devtmpfs" || e.FSType == "tmpfs")
}

// Where returns the mounts that pass a test, in a table that the caller may change.
func (t Table) Where(keep func(Entry) bool) (kept Table) {
	for _, entry := range t {
		if keep(entry) {
			kept = append(kept, entry)
		}
	}
	return kept
}

// At returns the topmost mount at a resolved path.
func (t Table) At(path string) (Entry, bool) {
	for _, entry := range slices.Backward(t) {
		if entry.Path == path {
			return entry, true
		}
	}
	return Entry{}, false
}

// Of returns the mounts of one filesystem.
func (t Table) Of(superblock uint64) Table {
	return t.Where(func(e Entry) bool { return e.Superblock == superblock })
}

// Besides returns the other mounts of e's filesystem. It leaves out the copies
// of e that appear where e's parent directory is visible under a second name.
func (t Table) Besides(e Entry) Table {
	return slices.DeleteFunc(t.Of(e.Superblock), func(other Entry) bool {
		return other.Path == e.Path || t.place(other) == t.place(e)
	})
}

// place says which directory of which filesystem a mount covers.
func (t Table) place(e Entry) string {
	for _, parent := range t {
		if parent.id != e.parent || parent.id == e.id {
			continue
		}
		if parent.Path == e.Path {
			return t.place(parent)
		}
		return fmt.Sprint(parent.Superblock, ":", filepath.Join(parent.root, strings.TrimPrefix(e.Path, parent.Path)))
	}
	return e.Path
}

// Paths lists where the mounts are.
func (t Table) Paths() []string {
	paths := make([]string, len(t))
	for i, entry := range t {
		paths[i] = entry.Path
	}
	return paths
}

// Resolve spells a path as the mount table does. It does not look into
// whatever is mounted there, and the path need not exist.
func Resolve(path string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		path = filepath.Clean(path)
		parent, err := filepath.EvalSymlinks(filepath.Dir(path))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
			parent, err = Resolve(filepath.Dir(path))
		}
		if err != nil {
			return "", err
		}
		path = filepath.Join(parent, filepath.Base(path))
		target, _ := os.Readlink(path)
		if target == "" {
			return path, nil
		}
		if path = target; !filepath.IsAbs(target) {
			path = filepath.Join(parent, target)
		}
	}
	return "", fmt.Errorf("resolve %s: %w", path, unix.ELOOP)
}
