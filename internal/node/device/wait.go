package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	pollInterval   = 25 * time.Millisecond
	rescanInterval = time.Second
)

// Open opens the data disk at a LUN, or its partition if that is not zero.
func (f Finder) Open(lun, partition int) (*Device, error) {
	disk, err := f.Find(lun)
	if err == nil && partition != 0 {
		disk, err = f.partition(disk, partition)
	}
	if err != nil {
		return nil, err
	}
	return open(disk)
}

// Wait is Open for a disk that may be on its way. When ctx ends, it returns why the last try failed.
func (f Finder) Wait(ctx context.Context, lun, partition int) (*Device, error) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var (
		rescanned  time.Time
		rescanning atomic.Bool
	)
	for {
		device, err := f.Open(lun, partition)
		if !errors.Is(err, ErrAbsent) {
			return device, err
		}
		// A scan can block for seconds, and the disk may arrive meanwhile.
		if time.Since(rescanned) >= rescanInterval && rescanning.CompareAndSwap(false, true) {
			rescanned = time.Now()
			go func() {
				defer rescanning.Store(false)
				f.rescan(lun)
			}()
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-ticker.C:
		}
	}
}

// rescan asks the data controllers, and no others, to look for one LUN. It is
// only a hint to the kernel, so failures are left for the next try to show.
func (f Finder) rescan(lun int) {
	for _, host := range f.class("scsi_host") {
		if dir, err := filepath.EvalSymlinks(host); err == nil && dataController.MatchString(controllerAbove(dir)) {
			_ = trigger(filepath.Join(host, "scan"), "0 0 "+strconv.Itoa(lun))
		}
	}
	f.rescanNVMe()
}

func (f Finder) rescanNVMe() {
	for _, controller := range f.class("nvme") {
		if strings.HasPrefix(attribute(controller, "model"), remoteNVMeModel) {
			_ = trigger(filepath.Join(controller, "rescan_controller"), "1")
		}
	}
}

func (f Finder) class(name string) []string {
	dir := filepath.Join(f.SysRoot, "class", name)
	entries, _ := os.ReadDir(dir)
	paths := make([]string, len(entries))
	for i, entry := range entries {
		paths[i] = filepath.Join(dir, entry.Name())
	}
	return paths
}

// RereadSize asks the kernel to read a disk's size again. NVMe does so in the background.
func (f Finder) RereadSize(disk Disk) {
	if strings.HasPrefix(filepath.Base(disk.SysDir), "nvme") {
		f.rescanNVMe()
		return
	}
	_ = trigger(filepath.Join(disk.SysDir, "device/rescan"), "1")
}

// WaitForSize rereads a disk's size until it is at least want, or ctx ends. It returns the size last seen.
func (f Finder) WaitForSize(ctx context.Context, disk Disk, want int64) (int64, error) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var reread time.Time
	for {
		if time.Since(reread) >= rescanInterval {
			reread = time.Now()
			f.RereadSize(disk)
		}
		size, err := disk.Number.wholeDisk().Size()
		if err != nil {
			return 0, fmt.Errorf("%s: %w", disk.Path, err)
		}
		if size >= want {
			return size, nil
		}
		select {
		case <-ctx.Done():
			return size, nil
		case <-ticker.C:
		}
	}
}

func trigger(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
