package device

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Number is a block device's major and minor number. The kernel does not give
// it to another disk while the device is open or mounted.
type Number uint64

// sectorBytes is the unit of sizes in sysfs, whatever the disk's own sector size.
const sectorBytes = 512

// NumberAt returns the number of the block device at path.
func NumberAt(path string) (Number, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return numberOf(info, path)
}

func numberOf(info os.FileInfo, path string) (Number, error) {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || info.Mode().Type() != os.ModeDevice {
		return 0, fmt.Errorf("%s is not a block device", path)
	}
	return Number(stat.Rdev), nil
}

// ParseNumber reads "major:minor".
func ParseNumber(text string) (Number, error) {
	var major, minor uint32
	if _, err := fmt.Sscanf(text, "%d:%d", &major, &minor); err != nil {
		return 0, fmt.Errorf("%q is not a device number", text)
	}
	return Number(unix.Mkdev(major, minor)), nil
}

func (n Number) String() string {
	return fmt.Sprintf("%d:%d", unix.Major(uint64(n)), unix.Minor(uint64(n)))
}

// sysDir is in the running kernel's own sysfs, which knows every number that it gave out.
func (n Number) sysDir() string { return "/sys/dev/block/" + n.String() }

// Name is the kernel's name for the device, or empty if the device is gone.
func (n Number) Name() string {
	target, err := os.Readlink(n.sysDir())
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

// Size is the device's size as the kernel now has it.
func (n Number) Size() (int64, error) { return n.sectors("size") }

// Start is where a partition begins on its disk. It is zero for a whole disk.
func (n Number) Start() int64 {
	start, _ := n.sectors("start")
	return start
}

func (n Number) sectors(name string) (int64, error) {
	count, err := strconv.ParseInt(attribute(n.sysDir(), name), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("device %s is gone", n)
	}
	return count * sectorBytes, nil
}

func (n Number) wholeDisk() Number {
	if attribute(n.sysDir(), "partition") == "" {
		return n
	}
	dir, _ := filepath.EvalSymlinks(n.sysDir())
	whole, _ := ParseNumber(attribute(filepath.Dir(dir), "dev"))
	return cmp.Or(whole, n)
}

// Partitions returns those of a whole disk.
func (n Number) Partitions() (partitions []Number) {
	files, _ := filepath.Glob(n.sysDir() + "/*/partition") // The pattern is sound.
	for _, file := range files {
		if partition, err := ParseNumber(attribute(filepath.Dir(file), "dev")); err == nil {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

// Instance identifies one attachment of a disk, as the kernel sees it. It changes on a reboot,
// and when the disk is detached and attached again, even under the same name and number.
// It is empty if the device is gone.
func (n Number) Instance() string {
	dir := n.wholeDisk().sysDir()
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil {
		return ""
	}
	// Before Linux 5.15 there is no diskseq, but sysfs does not reuse inode numbers either.
	sequence := cmp.Or(attribute(dir, "diskseq"), "i"+strconv.FormatUint(stat.Ino, 10))
	return attribute("/proc/sys/kernel/random", "boot_id") + "/" + n.String() + "/" + sequence
}
