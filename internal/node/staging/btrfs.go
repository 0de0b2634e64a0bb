package staging

import (
	"fmt"

	"github.com/google/uuid"

	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// mountBtrfsClone mounts a btrfs on a kernel that cannot tell a clone from its source.
func (a *attempt) mountBtrfsClone(path string) error {
	release, err := a.btrfs.acquire(a.op.ctx)
	if err != nil {
		return err
	}
	defer release()
	switch mounted, present := filesystem.BtrfsMounted(a.super.UUID); {
	case mounted && !present:
		return reason.BrokenMount.Errorf("the btrfs on %s is still mounted from a device that has gone, and before Linux 6.7 it cannot be mounted twice; stop the pods that use it", a.where())
	case mounted:
		if err := a.renameBtrfs(path); err != nil {
			return err
		}
	}
	if err = a.mountDevice(path); err != nil && filesystem.ForgetUnmountedBtrfs(a.lifetime) == nil {
		err = a.mountDevice(path)
	}
	return err
}

func (a *attempt) renameBtrfs(path string) error {
	old := a.super.UUID
	if a.volume.ReadOnly {
		return reason.DeviceInUse.Errorf("a btrfs with the same UUID as %s is mounted, and before Linux 6.7 a clone needs a new one; stage it once for writing", a.where())
	}
	a.record.NextUUID = uuid.NewString()
	// Another mounted filesystem may already have this volume's marker as its UUID.
	if taken, _ := filesystem.BtrfsMounted(a.volume.Marker()); a.verdict.Proof != identity.Guessed && !taken {
		a.record.NextUUID = a.volume.Marker()
	}
	if err := a.config.Records.Save(a.record); err != nil {
		return err
	}
	if err := a.unchanged(); err != nil {
		return err
	}
	if err := filesystem.RenameBtrfs(a.device.Path, a.record.NextUUID); err != nil {
		return fmt.Errorf("give the clone a UUID of its own: %w", err)
	}
	if err := a.rereadSuperblock(); err != nil {
		return err
	}
	a.warn(a.volume.VolumeID, reason.NewFilesystemUUID, fmt.Sprintf("changed the btrfs UUID from %s to %s, since its twin is mounted on this node", old, a.super.UUID))
	return a.saveStaged(path)
}
