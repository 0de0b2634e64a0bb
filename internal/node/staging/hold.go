package staging

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/node/device"
	"github.com/azdisk/azdisk-csi/internal/node/freezer"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Hold keeps a volume as it is, and returns the filesystems through which alone it can be written.
// It does not stand in a call's way: that has yield called, and waits for release.
func (s *Stager) Hold(member freeze.Member, yield func(cause error)) (_ []freezer.Mount, release func(), _ error) {
	name, key := path.Base(member.VolumeID), identity.Key(member.VolumeID)
	op := &operation{name: "snapshot", volumeID: member.VolumeID, done: make(chan struct{}), phase: "holding it still", phaseStart: time.Now()}
	op.yield = func(to string) {
		yield(reason.MemberChanged.Errorf("it was asked to %s volume %s meanwhile", to, name))
	}
	if err := s.register(context.Background(), op); err != nil {
		return nil, nil, reason.MemberChanged.Errorf("volume %s is busy: %w", name, err)
	}
	release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, key)
		s.ended[key] = time.Now()
		close(op.done)
	}
	mounts, err := s.writersOf(member, name)
	if err != nil {
		release()
		return nil, nil, err
	}
	return mounts, release, nil
}

// writersOf goes by the LUN, since Azure copies whatever is there, whoever mounted it.
func (s *Stager) writersOf(member freeze.Member, name string) (mounts []freezer.Mount, _ error) {
	disk, err := s.config.Finder.Find(member.LUN)
	if err != nil {
		return nil, reason.MemberChanged.Errorf("volume %s should be at LUN %d: %w", name, member.LUN, err)
	}
	record, _ := s.config.Records.Load(member.VolumeID)
	if _, present := deviceOf(record, s.config.Finder); present && record.StagingPath != "" && record.Instance != disk.Number.Instance() {
		return nil, reason.MemberChanged.Errorf("Azure has volume %s at LUN %d, but it was staged from another device", name, member.LUN)
	}
	table, err := mount.Read()
	if err != nil {
		return nil, err
	}
	published := slices.ContainsFunc(table, func(entry mount.Entry) bool { return slices.Contains(record.Targets, entry.Path) })
	for _, part := range append(disk.Number.Partitions(), disk.Number) {
		if published || len(rawMountsIn(table, part)) > 0 {
			return nil, reason.RawVolumeInUse.Errorf("volume %s is in use as a raw device, which cannot be frozen; stop its pod, or leave it out", name)
		}
		entries := mountsIn(table, part)
		i := slices.IndexFunc(entries, func(entry mount.Entry) bool {
			top, _ := table.At(entry.Path)
			return top.Superblock == entry.Superblock
		})
		if i >= 0 {
			mounts = append(mounts, freezer.Mount{Volume: name, Path: entries[i].Path})
		} else if alive(part) {
			return nil, reason.FreezeFailed.Errorf("volume %s is mounted where the plugin cannot reach it", name)
		}
	}
	if len(mounts) == 0 {
		return nil, s.flushIdle(disk.Number, name)
	}
	return mounts, nil
}

// flushIdle is for a disk with no mount, on which a pod that has ended may have left dirty pages.
func (s *Stager) flushIdle(number device.Number, name string) error {
	disk, err := s.config.Finder.OpenNumber(number)
	if err != nil {
		return reason.FreezeFailed.Errorf("volume %s: %w", name, err)
	}
	defer disk.Close()
	held, err := disk.HeldExclusively()
	if held {
		return reason.RawVolumeInUse.Errorf("volume %s is not mounted, but something on the node has claimed its device", name)
	}
	if err == nil {
		err = disk.Sync()
	}
	if err != nil {
		return reason.FreezeFailed.Errorf("volume %s: %w", name, err)
	}
	return nil
}
