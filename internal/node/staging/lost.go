package staging

import (
	"context"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// lost reports whether a record can be neither read nor remembered, so that it does not say which device the volume has.
func lost(record identity.Record) bool { return record.Unreadable && record.Device == "" }

// checkUnclaimedDisks stands in for a lost record. It refuses while any disk that may be the volume's is in use.
func (s *Stager) checkUnclaimedDisks(ctx context.Context, volumeID string) error {
	ctx, cancel := context.WithTimeout(ctx, shortWait)
	defer cancel()
	var listed map[int]string
	if metadata, err := s.config.Metadata.Read(ctx); err == nil {
		listed = metadata.DataDisks
	}
	disks, err := s.config.Finder.Survey().Disks()
	if err != nil {
		return err
	}
	table, err := mount.Read()
	if err != nil {
		return err
	}
	records := s.config.Records.Others(volumeID)
	for _, disk := range disks {
		instance, named := disk.Number.Instance(), listed[disk.LUN]
		claimed := slices.ContainsFunc(records, func(r identity.Record) bool { return r.StagingPath != "" && r.Instance == instance })
		if claimed || named != "" && !identity.SameVolume(named, volumeID) {
			continue
		}
		paths := append(rawMountsIn(table, disk.Number), mountsIn(table, disk.Number)...).Paths()
		if len(paths) > 0 && named != "" {
			return stillPublished(paths)
		}
		if len(paths) > 0 || alive(disk.Number) {
			return reason.UnreadableRecord.Errorf("the node's record of the volume cannot be read, and %s, which may be its disk, is in use (mounts: %q); stop what uses it or, if it is another disk, delete %s",
				disk.Path, paths, s.config.Records.Path(volumeID))
		}
	}
	return nil
}
