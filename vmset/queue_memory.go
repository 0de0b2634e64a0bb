package vmset

import (
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

const (
	// readLag is how long after a confirmed change a read that contradicts it is taken to be stale.
	readLag = 30 * time.Second
	// versionMemory is how long a lower ETag marks a read as stale. Azure does not promise that ETags count up.
	versionMemory = 15 * time.Minute
	// sameWriteWithin is the longest gap between two reads of a busy VM, of different versions, that counts as one wait.
	sameWriteWithin = time.Minute
	// lateWriteWindow is how long a write that got no answer may still take effect.
	lateWriteWindow = 30 * time.Second
	// doubtedLUNHold is how long the LUN of such a write is kept from other disks.
	doubtedLUNHold = 5 * time.Minute
	// fullMemory is how long Azure's word that the VM is full holds. The VM can be resized.
	fullMemory = 30 * time.Second
	// recordLife is how long a finished disk is remembered. It outlasts the sidecar's longest retry interval.
	recordLife = 15 * time.Minute
)

// memory is what one queue has learned about its VM. It only ever makes the
// queue more careful or saves it a wait: after a restart, Azure is the truth.
type memory struct {
	vmID string
	// version is the highest ETag seen, for ETags that are counters, and versionAt when it last was.
	version   uint64
	versionAt time.Time
	records   map[string]*record
	listed    [lunCount]string
	freed     [lunCount]freedLUN
	// fullAt is the disk count at which Azure last called the VM full. The read behind
	// the count may have been stale, so it holds only until fullUntil.
	fullAt    int
	fullUntil time.Time
	// repeatPendingDetaches is true once Azure has refused a write for leaving out a half-detached disk.
	repeatPendingDetaches bool
	// unhealthy is true if the last read found the VM in any state but Succeeded.
	unhealthy bool
	// busySince is when the VM was first seen with a write running.
	busySince time.Time
	// ownWrite is true from sending a write until the VM is seen idle.
	ownWrite bool
}

// record is what is known about one volume on the VM.
type record struct {
	touched time.Time

	// outcome is the last result that was confirmed, at that time and LUN.
	outcome     goal
	confirmedAt time.Time
	lun         int
	// unconfirmed is true from sending an attach until it is known to have worked or been undone.
	// No pod has been told of such a disk, so it is safe to take off the VM.
	unconfirmed bool

	// doubted is the goal of a write that may yet take effect, sent at doubtedAt.
	doubted   goal
	doubtedAt time.Time

	// failures counts the writes in a row that failed because of this disk, towards the goal failing.
	failing   goal
	failures  int
	notBefore time.Time
	lastError error
	// leavingSince is when a detach was first accepted or seen.
	leavingSince time.Time
	// look lasts as long as that detach.
	look *earlyLook
}

func (m *memory) record(volume azure.Volume) *record {
	key := volume.Key()
	if m.records[key] == nil {
		if m.records == nil {
			m.records = map[string]*record{}
		}
		m.records[key] = &record{}
	}
	m.records[key].touched = time.Now()
	return m.records[key]
}

// peek is record for readers.
func (m *memory) peek(volume azure.Volume) record {
	if r := m.records[volume.Key()]; r != nil {
		return *r
	}
	return record{}
}

func (r *record) confirm(outcome goal, lun int) {
	r.look.cancel()
	// A bad disk that was taken off the VM is still a bad disk.
	kept := record{touched: time.Now(), outcome: outcome, confirmedAt: time.Now(), lun: lun}
	if r.failing != outcome {
		kept.failing, kept.failures, kept.notBefore, kept.lastError = r.failing, r.failures, r.notBefore, r.lastError
	}
	*r = kept
}

func (r *record) fail(towards goal, err error, backoff Backoff) {
	if r.failing != towards {
		r.failing, r.failures = towards, 0
	}
	r.failures++
	r.notBefore, r.lastError = time.Now().Add(backoff.delay(r.failures)), err
}

// inDoubtUntil is when a write towards this goal can no longer be expected to land.
func (r record) inDoubtUntil(towards goal) time.Time {
	if r.doubted != towards {
		return time.Time{}
	}
	return r.doubtedAt.Add(lateWriteWindow)
}

// outdates reports whether a read is older than something already known.
func (m *memory) outdates(vm azure.VM) bool {
	if !strings.EqualFold(vm.VMID, m.vmID) {
		return false
	}
	if version, ok := versionOf(vm.ETag); ok && m.version > 0 {
		return version < m.version && time.Since(m.versionAt) < versionMemory
	}
	listed := map[string]bool{}
	for _, disk := range vm.DataDisks {
		listed[disk.Volume.Key()] = true
	}
	for key, r := range m.records {
		if r.outcome != noGoal && time.Since(r.confirmedAt) < readLag && listed[key] != (r.outcome == attached) {
			return true
		}
	}
	return false
}

// versionOf reads an ETag as the counter that it has always been seen to be.
func versionOf(etag string) (uint64, bool) {
	version, err := strconv.ParseUint(strings.Trim(etag, `"`), 10, 64)
	return version, err == nil
}

// see takes in a read of the VM.
func (m *memory) see(vm azure.VM) {
	if !strings.EqualFold(vm.VMID, m.vmID) {
		// A write is addressed by name, so one that is in doubt may have reached the new VM.
		maps.DeleteFunc(m.records, func(_ string, r *record) bool { return r.doubted == noGoal })
		*m = memory{vmID: vm.VMID, records: m.records}
	}
	if version, _ := versionOf(vm.ETag); version != m.version && time.Since(m.versionAt) > sameWriteWithin {
		// Any write that is running is not the one that was seen back then.
		m.busySince = time.Time{}
	}
	m.version, _ = versionOf(vm.ETag)
	m.versionAt = time.Now()
	m.unhealthy = !vm.State.Is(azure.Succeeded)
	now := time.Now()
	if vm.State.Settled() {
		m.busySince, m.ownWrite = time.Time{}, false
	} else if m.busySince.IsZero() {
		m.busySince = now
	}
	m.seeLUNs(vm.DataDisks)

	entries := map[string]azure.DataDisk{}
	for _, disk := range vm.DataDisks {
		entries[disk.Volume.Key()] = disk
		if disk.Leaving {
			m.record(disk.Volume).beginLeaving()
		}
	}
	for key, r := range m.records {
		entry, listed := entries[key]
		r.see(entry, listed, vm.State.Settled())
		if now.Sub(r.touched) > recordLife {
			delete(m.records, key)
		}
	}
}

// see drops what a read has overtaken.
func (r *record) see(entry azure.DataDisk, listed, settled bool) {
	staying := listed && !entry.Leaving
	if (r.doubted == attached && listed) || (r.doubted == detached && !staying) {
		r.doubted = noGoal
	}
	if (r.outcome == attached && (!staying || entry.LUN != r.lun)) || (r.outcome == detached && listed) {
		r.outcome = noGoal
	}
	// A detach that was cancelled is not stuck. One that Azure keeps failing and rolling back is.
	if !listed || (staying && settled && r.failing != detached) {
		r.look.cancel()
		r.leavingSince, r.look = time.Time{}, nil
	}
	if !listed {
		r.unconfirmed = r.unconfirmed && r.doubted == attached
	}
}

func (r *record) beginLeaving() {
	if r.leavingSince.IsZero() {
		r.leavingSince = time.Now()
	}
}

// seeLUNs starts the rest of each LUN that has been freed, whoever freed it.
func (m *memory) seeLUNs(disks []azure.DataDisk) {
	var listed [lunCount]string
	for _, disk := range disks {
		if disk.LUN >= 0 && disk.LUN < lunCount {
			listed[disk.LUN] = disk.Volume.Key()
		}
	}
	for lun, before := range m.listed {
		if before != "" && listed[lun] == "" {
			m.freed[lun] = freedLUN{at: time.Now(), by: before}
		}
	}
	m.listed = listed
}

// lunTable combines the VM's list with the LUNs that writes in doubt may hold.
func (m *memory) lunTable(diskLimit int, now time.Time) lunTable {
	table := lunTable{freed: m.freed, diskLimit: diskLimit}
	for lun, volume := range m.listed {
		table.used[lun] = volume != ""
	}
	for key, r := range m.records {
		if r.doubted == attached && now.Sub(r.doubtedAt) < doubtedLUNHold {
			table.reserve(r.lun, key)
		}
	}
	return table
}
