package device

import (
	"fmt"
	"maps"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/cluster"
)

// A Survey is one look at the data disks, which answers any number of questions about them.
type Survey struct {
	finder Finder
	luns   map[string]int
	disks  map[Number]Disk
	// err is why sysfs could not be listed.
	err error
}

// Survey looks at every disk in sysfs.
func (f Finder) Survey() Survey {
	s := Survey{finder: f, disks: map[Number]Disk{}}
	s.luns, s.err = f.scanSysfs()
	for name, lun := range s.luns {
		if disk, err := f.named(name, lun); err == nil && lun != notData {
			s.disks[disk.Number] = disk
		}
	}
	return s
}

// Disks lists the data disks.
func (s Survey) Disks() ([]Disk, error) {
	disks := slices.Collect(maps.Values(s.disks))
	for lun := range cluster.LUNCount {
		if disk, err := s.finder.followLinks(lun, s.luns); err == nil {
			disks = append(disks, disk)
		}
	}
	return disks, s.err
}

// FindNumber returns the data disk that is, or that holds the partition, n.
func (s Survey) FindNumber(n Number) (Disk, error) {
	whole := n.wholeDisk()
	if disk, ok := s.disks[whole]; ok {
		return disk, nil
	}
	disks, err := s.Disks()
	if err != nil {
		return Disk{}, err
	}
	if i := slices.IndexFunc(disks, func(disk Disk) bool { return disk.Number == whole }); i >= 0 {
		return disks[i], nil
	}
	return Disk{}, ErrAbsent
}

// OpenNumber opens the data disk or partition that has the given number.
func (s Survey) OpenNumber(n Number) (*Device, error) {
	disk, err := s.FindNumber(n)
	if err != nil {
		return nil, err
	}
	if disk.Number != n {
		var index int
		_, _ = fmt.Sscan(attribute(n.sysDir(), "partition"), &index)
		if disk, err = s.finder.partition(disk, index); err != nil {
			return nil, err
		}
	}
	return open(disk)
}
