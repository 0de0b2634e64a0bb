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

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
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

	id, parent int
	root       string
}

// Table lists mounts, the older first.
type Table []Entry

// Read returns this process's mount table.
func Read() (Table, error) { return readTable("/proc/self/mountinfo") }

func readTable(path string) (Table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	defer file.Close()
	infos, err := mountinfo.GetMountsFromReader(file, nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	table := make(Table, len(infos))
	for i, info := range infos {
		readOnly := slices.Contains(strings.Split(info.Options, ","), "ro")
		super := strings.Split(info.VFSOptions, ",")
		table[i] = Entry{
			Path: info.Mountpoint, FSType: info.FSType, Source: info.Source, Superblock: unix.Mkdev(uint32(info.Major), uint32(info.Minor)),
			ReadOnly: readOnly, RemountedReadOnly: !readOnly && (slices.Contains(super, "ro") || slices.Contains(super, "emergency_ro")),
			Unlinked: strings.HasSuffix(info.Root, "//deleted"),
			id:       info.ID, parent: info.Parent, root: info.Root,
		}
	}
	return table, nil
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
	return slices.DeleteFunc(slices.Clone(t), func(e Entry) bool { return e.Superblock != superblock })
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
