package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The searches in this file see only the processes of the caller's PID
// namespace. They read names from /proc and follow no link, so none can hang.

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

// Flush writes out the filesystem that the holder has mounted.
func (h Holder) Flush() error { return Flush(filepath.Join(procDir(h.PID), "root", h.Path)) }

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
		table, _ := readTable(procDir(pid) + "/mountinfo")
		if mounts := table.Of(superblock); len(mounts) > 0 {
			holders = append(holders, newHolder(pid, mounts[0].Path))
		}
	}
	return holders
}

// Users returns the processes that have one of the paths, or a file below one, open or as their working directory.
func Users(paths ...string) []Holder {
	var holders []Holder
	for _, pid := range otherProcesses() {
		links, _ := filepath.Glob(procDir(pid) + "/fd/*")
		for _, link := range append(links, procDir(pid)+"/cwd") {
			target, _ := os.Readlink(link)
			if slices.ContainsFunc(paths, func(path string) bool { return within(target, path) }) {
				holders = append(holders, newHolder(pid, target))
				break
			}
		}
	}
	return holders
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
