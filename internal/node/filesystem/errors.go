package filesystem

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
)

// The requests for an xfs's health, the sizes of their replies, and the offsets of the masks of sick parts.
const (
	xfsHealth, xfsHealthBytes, xfsSickAt                = 0x8100587e, 256, 112
	xfsGroupHealth, xfsGroupHealthBytes, xfsGroupSickAt = 0xc080583d, 128, 20
	xfsGroupCountAt                                     = 12
)

// Errors describes the damage that the kernel has met in the filesystem, which
// is mounted from the named device. It is empty if the kernel reports none.
func (m Mounted) Errors(deviceName string, log *KernelLog) string {
	switch m.Type {
	case fsoptions.XFS:
		// Before Linux 6.9, ordinary I/O sets none of the health flags. A damaged directory sets none on any kernel.
		if logged := log.XFSDamage(deviceName); logged != "" {
			return "xfs has logged: " + logged
		}
		return xfsErrors(m.Path)
	case fsoptions.Btrfs:
		return btrfsErrors(m.Path)
	}
	count, _ := os.ReadFile(filepath.Join("/sys/fs/ext4", deviceName, "errors_count"))
	if n, _ := strconv.Atoi(strings.TrimSpace(string(count))); n > 0 {
		return fmt.Sprintf("%s has counted errors since its last check: %d", m.Type, n)
	}
	return ""
}

func xfsErrors(path string) string {
	whole := make([]byte, xfsHealthBytes)
	if ioctl(path, xfsHealth, whole) != nil {
		return ""
	}
	if native.Uint32(whole[xfsSickAt:]) != 0 {
		return "xfs has found damaged metadata"
	}
	for index := range native.Uint32(whole[xfsGroupCountAt:]) {
		group := make([]byte, xfsGroupHealthBytes)
		native.PutUint32(group, index)
		err := ioctl(path, xfsGroupHealth, group)
		if errors.Is(err, unix.EUCLEAN) || errors.Is(err, unix.EBADMSG) || native.Uint32(group[xfsGroupSickAt:]) != 0 {
			return fmt.Sprintf("xfs has found damaged metadata in allocation group %d", index)
		}
	}
	return ""
}

func btrfsErrors(path string) string {
	id, device, err := btrfsIdentity(path)
	if err != nil {
		return ""
	}
	stats, _ := os.ReadFile(filepath.Join("/sys/fs/btrfs", id, "devinfo", strconv.FormatUint(device, 10), "error_stats"))
	var counted []string
	for line := range strings.Lines(string(stats)) {
		if words := strings.Fields(line); len(words) == 2 && words[1] != "0" {
			counted = append(counted, words[0]+" "+words[1])
		}
	}
	if counted == nil {
		return ""
	}
	return "btrfs has counted errors: " + strings.Join(counted, ", ")
}
