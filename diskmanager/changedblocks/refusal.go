package changedblocks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	gib = 1 << 30
	// A disk that grows across this size starts a new history. Azure does not say on which side the size itself is.
	historyBreak = 4096 * gib

	readItAll = "read the whole snapshot instead"
)

func sizeOf(s azure.Snapshot) int64 {
	if s.SizeBytes > 0 {
		return s.SizeBytes
	}
	return int64(s.SizeGiB) * gib
}

// listable returns the query's target and then its base, unless the ranges could not be had or trusted.
func (t *Tracker) listable(ctx context.Context, query Query) ([]azure.Snapshot, error) {
	if query.Base.Equal(query.Target) {
		return nil, fault.Invalid.Errorf("snapshot %s is both the base and the target; name an earlier snapshot as the base", query.Target.Name)
	}
	target, err := t.exportable(ctx, query.Target)
	if err != nil {
		return nil, err
	}
	if query.Base.IsZero() {
		return []azure.Snapshot{target.Stored()}, nil
	}
	base, err := t.exportable(ctx, query.Base)
	if err != nil {
		return nil, err
	}
	if err := checkComparable(base, target); err != nil {
		return nil, fmt.Errorf("snapshots %s and %s cannot be compared: %w", base.ID.Name, target.ID.Name, err)
	}
	return []azure.Snapshot{target.Stored(), base.Stored()}, nil
}

func (t *Tracker) exportable(ctx context.Context, id azure.ID) (diskmanager.Snapshot, error) {
	snapshot, err := t.disks.Snapshot(ctx, id)
	if err != nil {
		return snapshot, err
	}
	if obstacle := whyNoExport(snapshot.Stored()); obstacle != "" {
		return snapshot, reason.NeedsFullBackup.Errorf("the blocks of snapshot %s cannot be listed: %s, or %s", id.Name, obstacle, readItAll)
	}
	if !snapshot.Complete() {
		return snapshot, reason.CopyRunning.Errorf("Azure has not finished filling snapshot %s, or is changing it; retry when it is done", id.Name)
	}
	return snapshot, nil
}

func whyNoExport(s azure.Snapshot) string {
	switch {
	case s.LogicalSectorSize != 0 && s.LogicalSectorSize != sector:
		return fmt.Sprintf("with %d-byte sectors Azure exports it as VHDX, whose offsets are not known to be the volume's; "+
			"create such volumes with logicalSectorSize 512", s.LogicalSectorSize)
	case strings.EqualFold(s.Network.Policy, "DenyAll"):
		return "its networkAccessPolicy DenyAll blocks export; set networkAccessPolicy in the snapshot class, or it is that of the disk"
	case strings.EqualFold(s.Network.Public, "Disabled") && s.Network.DiskAccessID == "":
		return "its publicNetworkAccess is Disabled and it has no private endpoint; set diskAccessID, or publicNetworkAccess Enabled, in the snapshot class"
	case s.DataAccessAuthMode != "" && !strings.EqualFold(s.DataAccessAuthMode, "None"):
		return fmt.Sprintf("its dataAccessAuthMode %s asks for a sign-in to the storage service, which the driver does not make; "+
			"set it to None in the snapshot class", s.DataAccessAuthMode)
	}
	return ""
}

func checkComparable(base, target diskmanager.Snapshot) error {
	b, t := base.Stored(), target.Stored()
	sameFamily := b.Family != "" && strings.EqualFold(b.Family, t.Family)
	switch {
	case !sameFamily && !strings.EqualFold(base.SourceVolume, target.SourceVolume):
		return fault.Invalid.Errorf("they are of different volumes, %s and %s", base.SourceVolume, target.SourceVolume)
	case !b.Incremental || !t.Incremental:
		return reason.NeedsFullBackup.Errorf("Azure tracks changes only between incremental snapshots; make a full backup, and leave incremental on in the snapshot class")
	case !sameFamily:
		return reason.NeedsFullBackup.Errorf("Azure keeps no common history of them, as after a disk is re-created or a snapshot is copied to another region; make a full backup")
	case base.CutAt.After(target.CutAt) || sizeOf(b) > sizeOf(t):
		return fault.Invalid.Errorf("the base is the later one; swap them")
	case sizeOf(b) < sizeOf(t) && sizeOf(b) <= historyBreak && sizeOf(t) >= historyBreak:
		return reason.NeedsFullBackup.Errorf("the disk grew to or beyond 4 TiB between them, which ends Azure's record of changes; make a full backup")
	}
	return nil
}

// checkBlobSize admits only a blob that is the volume's bytes, with at most a VHD footer after them.
func checkBlobSize(s azure.Snapshot, blobSize int64) error {
	if size := sizeOf(s); blobSize != size && blobSize != size+sector {
		return reason.NeedsFullBackup.Errorf("snapshot %s has %d bytes, but Azure exports it as %d, in a format whose offsets are not known to be the volume's; %s",
			s.ID.Name, size, blobSize, readItAll)
	}
	return nil
}

// explainListing words a failure of the storage service, whose 400 and 403 are not about the caller's request or the role.
func explainListing(snapshots []azure.Snapshot, err error) error {
	name := snapshots[0].ID.Name
	switch failure, _ := errors.AsType[*azure.Error](err); failure.Cause {
	case azure.CauseDenied:
		return reason.NeedsFullBackup.Errorf("Azure's storage service refuses this controller the export of snapshot %s (%s, HTTP %d); "+
			"see that the snapshot's network settings admit the controller, or %s", name, failure.Code, failure.Status, readItAll)
	case azure.CauseOther:
		return reason.NeedsFullBackup.Errorf("listing the ranges of snapshot %s: %w; %s", name, err, readItAll)
	case azure.CauseNoReply:
		return fmt.Errorf("listing the ranges of snapshot %s: %w; if this lasts, see that the controller can reach Azure's storage service", name, err)
	}
	return fmt.Errorf("listing the ranges of snapshot %s: %w", name, err)
}

func explainGrant(id azure.ID, err error) error {
	failure, ok := errors.AsType[*azure.Error](err)
	switch {
	case !ok || failure.Cause != azure.CauseOther:
		return fmt.Errorf("getting access to snapshot %s: %w", id.Name, err)
	case failure.Status == http.StatusBadRequest:
		return reason.NeedsFullBackup.Errorf("getting access to snapshot %s: %w; %s", id.Name, err, readItAll)
	}
	return fault.Unavailable.Errorf("getting access to snapshot %s: %w; Azure exports %d snapshots of a disk at a time, "+
		"so retry when other exports have ended", id.Name, err, grantsPerFamily)
}
