package filesystem

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// KernelLog reads what filesystems tell the kernel's log, which for some faults is the only trace.
// If the log cannot be read, it knows of nothing.
type KernelLog struct {
	mu sync.Mutex
	// fd is negative if the log is not open.
	fd int
	// xfsDamage holds, for each device, the first report of damage since its xfs was mounted.
	xfsDamage map[string]string
}

// OpenKernelLog starts at the oldest message that the kernel still has.
func OpenKernelLog() *KernelLog {
	fd, _ := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	return &KernelLog{fd: fd, xfsDamage: map[string]string{}}
}

// Close lets go of the log.
func (l *KernelLog) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = unix.Close(l.fd)
	l.fd = -1
}

// SkipToEnd passes over all the messages so far.
func (l *KernelLog) SkipToEnd() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = unix.Seek(l.fd, 0, io.SeekEnd)
}

var (
	filesystemMessage = regexp.MustCompile(`^(?:XFS|EXT4-fs|BTRFS)[^(]*\((?:device )?([\w-]+)[^)]*\):? (.*)`)
	xfsMount          = regexp.MustCompile(`^(Mounting|Unmounting) `)

	tooOld  = regexp.MustCompile(`Deprecated .* not supported by kernel`)
	tooNew  = regexp.MustCompile(`(?i)(unknown|unsupported) [\w -]*features?`)
	ioError = regexp.MustCompile(`(?i)I/O error.*error 5\b|unable to read superblock`)
	damage  = regexp.MustCompile(`(?i)corrupt|CRC error|xfs_repair|e2fsck|checksum (verify|invalid|error)|bad tree block|bad geometry|failed to read|recovery failed|error loading journal`)
)

// read shows visit each new message of a filesystem. The caller holds mu.
func (l *KernelLog) read(visit func(deviceName, message string)) {
	const levels = 8 // A higher priority has a facility in it, and so was not written by the kernel.
	record := make([]byte, 8<<10)
	for {
		n, err := unix.Read(l.fd, record)
		if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EINTR) {
			continue // After EPIPE the log goes on at the oldest message that has not been overwritten.
		}
		if err != nil || n == 0 {
			return
		}
		header, text, _ := strings.Cut(string(record[:n]), ";")
		priority, _, _ := strings.Cut(header, ",")
		if level, _ := strconv.Atoi(priority); level < levels {
			if found := filesystemMessage.FindStringSubmatch(text); found != nil {
				visit(found[1], found[2])
			}
		}
	}
}

// XFSDamage returns the first damage that the xfs on a device has reported since it was mounted, if any.
func (l *KernelLog) XFSDamage(deviceName string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.read(func(name, message string) {
		if xfsMount.MatchString(message) {
			delete(l.xfsDamage, name)
		} else if l.xfsDamage[name] == "" && damage.MatchString(message) {
			l.xfsDamage[name] = message
		}
	})
	return oneLine(l.xfsDamage[deviceName])
}

// MountFault is why the kernel would not mount a filesystem.
type MountFault int

// The kernel gives the same error number for most of these.
const (
	UnknownFault MountFault = iota
	TooOld
	TooNew
	Unreadable
	Damaged
)

// MountFault goes by the new messages about a device, and returns the one that tells.
func (l *KernelLog) MountFault(deviceName string) (MountFault, string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var messages []string
	l.read(func(name, message string) {
		if name == deviceName {
			messages = append(messages, message)
		}
	})
	// xfs calls a superblock that it does not understand corrupt too, so damage comes last.
	for i, pattern := range []*regexp.Regexp{tooOld, tooNew, ioError, damage} {
		for _, message := range messages {
			if pattern.MatchString(message) {
				return TooOld + MountFault(i), oneLine(message)
			}
		}
	}
	return UnknownFault, oneLine(strings.Join(messages, "; "))
}
