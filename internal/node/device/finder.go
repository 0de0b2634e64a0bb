// Package device finds the block device at a data-disk LUN, and asks the kernel about it.
package device

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ErrAbsent means that no usable device is at a LUN now.
var ErrAbsent = errors.New("no data disk is there")

// ErrAmbiguous means that more than one device claims a LUN.
var ErrAmbiguous = errors.New("more than one data disk is there")

// Finder looks for data disks in a sysfs tree and a device tree.
type Finder struct {
	SysRoot string
	DevRoot string
}

// Disk is where a data disk was seen.
type Disk struct {
	LUN    int
	Path   string
	Number Number
	// SysDir is the whole disk's directory in sysfs.
	SysDir string
}

const (
	// notData is the LUN of a disk that is surely no data disk.
	notData = -1

	remoteNVMeModel = "MSFT NVMe Accelerator"
	// firstDataNamespace holds LUN 0. Namespace 1 is the OS disk.
	firstDataNamespace = 2
)

var (
	// Hyper-V gives its SCSI controllers fixed IDs. f8b3781a holds the OS and temporary disks.
	dataController = regexp.MustCompile(`^\{?f8b3781[bcd]-1e82-4818-a1c3-63d806ec15bb\}?$`)
	scsiAddress    = regexp.MustCompile(`^\d+:\d+:\d+:(\d+)$`)
	// One path of a multipath namespace repeats the namespace's ID and has no device node.
	nvmePath = regexp.MustCompile(`^nvme\d+c\d+n\d+$`)
)

// Find returns the data disk at a LUN. It trusts udev's links only where sysfs has no answer.
func (f Finder) Find(lun int) (Disk, error) {
	luns, err := f.scanSysfs()
	if err != nil {
		return Disk{}, err
	}
	return f.find(lun, luns)
}

// FindNumber returns the data disk that is, or that holds the partition, n.
func (f Finder) FindNumber(n Number) (Disk, error) { return f.Survey().FindNumber(n) }

func (f Finder) find(lun int, luns map[string]int) (Disk, error) {
	var names []string
	for name, at := range luns {
		if at == lun {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	switch len(names) {
	case 0:
		return f.followLinks(lun, luns)
	case 1:
		return f.named(names[0], lun)
	}
	return Disk{}, fmt.Errorf("%w: %s", ErrAmbiguous, strings.Join(names, " and "))
}

// named finds the device node of a disk that sysfs lists.
func (f Finder) named(name string, lun int) (Disk, error) {
	disk := Disk{LUN: lun, Path: filepath.Join(f.DevRoot, name), SysDir: filepath.Join(f.SysRoot, "block", name)}
	var err error
	if disk.Number, err = NumberAt(disk.Path); err != nil {
		return Disk{}, fmt.Errorf("%w: sysfs lists %s, but %w", ErrAbsent, name, err)
	}
	if listed := attribute(disk.SysDir, "dev"); listed != "" && listed != disk.Number.String() {
		return Disk{}, fmt.Errorf("%w: %s is device %s, and sysfs says %s", ErrAbsent, disk.Path, disk.Number, listed)
	}
	return disk, nil
}

// scanSysfs maps each block device to its LUN, or to notData. It leaves out those for which sysfs does not tell.
func (f Finder) scanSysfs() (map[string]int, error) {
	entries, err := os.ReadDir(filepath.Join(f.SysRoot, "block"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list block devices: %w", err)
	}
	luns := map[string]int{}
	for _, entry := range entries {
		if lun, known := lunOf(filepath.Join(f.SysRoot, "block", entry.Name())); known {
			luns[entry.Name()] = lun
		}
	}
	return luns, nil
}

func lunOf(sysDir string) (lun int, known bool) {
	name, parent := filepath.Base(sysDir), filepath.Join(sysDir, "device")
	if strings.HasPrefix(name, "nvme") {
		model := attribute(parent, "model")
		namespace, err := strconv.Atoi(attribute(sysDir, "nsid"))
		switch {
		case model == "" || nvmePath.MatchString(name):
			return 0, false
		case !strings.HasPrefix(model, remoteNVMeModel):
			return notData, true
		case err != nil:
			return 0, false
		}
		return max(namespace-firstDataNamespace, notData), true
	}
	if _, err := os.Lstat(parent); err != nil {
		return 0, false
	}
	parent, err := filepath.EvalSymlinks(parent)
	address := scsiAddress.FindStringSubmatch(filepath.Base(parent))
	if err != nil || address == nil {
		return 0, false
	}
	controller := controllerAbove(parent)
	if controller == "" {
		return 0, false
	}
	if lun, err = strconv.Atoi(address[1]); err != nil || !dataController.MatchString(controller) || strings.HasPrefix(name, "sr") {
		return notData, true
	}
	return lun, true
}

// controllerAbove returns the ID of the Hyper-V controller that a resolved sysfs directory hangs from.
func controllerAbove(dir string) string {
	for ; filepath.Base(dir) != "devices" && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if id := attribute(dir, "device_id"); id != "" {
			return strings.ToLower(id)
		}
	}
	return ""
}

func (f Finder) followLinks(lun int, luns map[string]int) (Disk, error) {
	var found Disk
	for _, link := range []string{"scsi1/lun", "data/by-lun/"} {
		path := filepath.Join(f.DevRoot, "disk/azure", link+strconv.Itoa(lun))
		number, err := NumberAt(path)
		if err != nil || f.knownAsAnother(number, luns) {
			continue
		}
		if found.Path != "" && found.Number != number {
			return Disk{}, fmt.Errorf("%w: %s and %s differ", ErrAmbiguous, found.Path, path)
		}
		found = Disk{LUN: lun, Path: path, Number: number, SysDir: number.sysDir()}
	}
	if found.Path == "" {
		return Disk{}, ErrAbsent
	}
	// A link can be repointed between two commands; the node that it names now cannot.
	var err error
	if found.Path, err = filepath.EvalSymlinks(found.Path); err != nil {
		return Disk{}, fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	return found, nil
}

// knownAsAnother spots a stale link: one to a device that sysfs places
// elsewhere, or that udev also calls the OS disk or the temporary disk.
func (f Finder) knownAsAnother(n Number, luns map[string]int) bool {
	paths := []string{"disk/azure/root", "disk/azure/os", "disk/azure/resource"}
	for name := range luns {
		paths = append(paths, name)
	}
	return slices.ContainsFunc(paths, func(path string) bool {
		other, err := NumberAt(filepath.Join(f.DevRoot, path))
		return err == nil && other == n
	})
}

// partition returns the disk's view of one of its partitions.
func (f Finder) partition(disk Disk, index int) (Disk, error) {
	want := strconv.Itoa(index)
	paths := []string{filepath.Join(f.DevRoot, "disk/azure/scsi1", "lun"+strconv.Itoa(disk.LUN)+"-part"+want)}
	for _, dir := range []string{disk.SysDir, disk.Number.sysDir()} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() && attribute(filepath.Join(dir, entry.Name()), "partition") == want {
				paths = append(paths, filepath.Join(f.DevRoot, entry.Name()), filepath.Join(filepath.Dir(disk.Path), entry.Name()))
			}
		}
	}
	for _, path := range paths {
		number, err := NumberAt(path)
		if err == nil && number.wholeDisk() == disk.Number && attribute(number.sysDir(), "partition") == want {
			disk.Path, disk.Number = path, number
			return disk, nil
		}
	}
	return Disk{}, fmt.Errorf("%w: %s has no partition %d", ErrAbsent, disk.Path, index)
}

// attribute reads a sysfs file. Devices come and go, so one that cannot be read is empty.
func attribute(dir, name string) string {
	content, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(content))
}
