package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The searches in this file see only the processes of the caller's PID
// namespace. They ask no filesystem for anything, so none can hang.

// Holder is a process that keeps something in use.
type Holder struct {
	PID     int
	Command string
	// Path is the file or mount point, as that process sees it.
	Path string
}

func (h Holder) String() string {
	return fmt.Sprintf("process %d (%q) at %q", h.PID, h.Command, h.Path)
}

// MountedElsewhere returns one process for each other mount namespace in which a filesystem is mounted.
func MountedElsewhere(superblock uint64) []Holder {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	seen := map[string]bool{own: true}
	var holders []Holder
	for _, pid := range otherProcesses() {
		namespace, err := os.Readlink(procDir(pid) + "/ns/mnt")
		if err != nil || seen[namespace] {
			continue
		}
		seen[namespace] = true
		table, _ := readTable(procDir(pid)+"/mountinfo", 0)
		if mounts := table.Of(superblock); len(mounts) > 0 {
			holders = append(holders, newHolder(pid, mounts[0].Path))
		}
	}
	return holders
}

// Users returns the processes that have one of the paths, or a file below one, open, running or as their working directory.
func Users(paths ...string) []Holder {
	var holders []Holder
	for _, pid := range otherProcesses() {
		links, _ := filepath.Glob(procDir(pid) + "/fd/*")
		for _, link := range append(links, procDir(pid)+"/cwd", procDir(pid)+"/exe") {
			target, _ := os.Readlink(link)
			if slices.ContainsFunc(paths, func(path string) bool { return within(target, path) }) {
				holders = append(holders, newHolder(pid, target))
				break
			}
		}
	}
	return holders
}

// Writers returns the processes that have a file open for writing in the filesystem at path, through any mount of it.
func Writers(path string) []Holder {
	filesystem, known := filesystemOf(path)
	if !known {
		return nil
	}
	var holders []Holder
	for _, pid := range otherProcesses() {
		links, _ := filepath.Glob(procDir(pid) + "/fd/*")
		for _, link := range links {
			// The link's own mode says how the file was opened.
			if info, err := os.Lstat(link); err != nil || info.Mode()&0o200 == 0 {
				continue
			}
			if other, known := filesystemOf(link); known && other == filesystem {
				target, _ := os.Readlink(link)
				holders = append(holders, newHolder(pid, target))
				break
			}
		}
	}
	return holders
}

func filesystemOf(path string) (number uint64, known bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &stat)
	return unix.Mkdev(stat.Dev_major, stat.Dev_minor), err == nil
}

// Blame names what keeps the mount at path busy.
func Blame(path string) string {
	var names []string
	table, _ := Read()
	for _, inner := range table.Where(func(e Entry) bool { return e.Path != path && within(e.Path, path) }) {
		names = append(names, "the mount at "+inner.Path)
	}
	loops, _ := filepath.Glob("/sys/block/loop*")
	for _, loop := range loops {
		if file, _ := os.ReadFile(loop + "/loop/backing_file"); within(strings.TrimSpace(string(file)), path) {
			names = append(names, "the loop device /dev/"+filepath.Base(loop))
		}
	}
	if users := Users(path); len(users) > 0 || len(names) == 0 {
		names = append(names, Describe(users))
	}
	return strings.Join(names, ", ")
}

// Describe names the first few holders.
func Describe(holders []Holder) string {
	const most = 3
	if len(holders) == 0 {
		return "a process that the plugin cannot see (it sees all with hostPID)"
	}
	var names []string
	for _, holder := range holders[:min(len(holders), most)] {
		names = append(names, holder.String())
	}
	if len(holders) > most {
		names = append(names, fmt.Sprintf("%d more", len(holders)-most))
	}
	return strings.Join(names, ", ")
}

func newHolder(pid int, path string) Holder {
	command, _ := os.ReadFile(procDir(pid) + "/comm")
	return Holder{PID: pid, Command: strings.TrimSpace(string(command)), Path: path}
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

func otherProcesses() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}
