package staging

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// mount mounts the filesystem, and reads back from the kernel that the mount is the one that was asked for.
func (a *attempt) mount(path string, live bool) error {
	a.enter(a.op, "mounting %s", a.where())
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	if err := a.unchanged(); err != nil {
		return err
	}
	if live {
		if err := a.reviveHeldFilesystem(); err != nil {
			return err
		}
	}
	mountAt := a.mountDevice
	if a.super.Type == fsoptions.Btrfs && !live && filesystem.BtrfsNeedsUniqueUUID() {
		mountAt = a.mountBtrfsClone
	}
	if err := mountAt(path); err != nil {
		return err
	}
	_, made, err := inspect(path)
	switch {
	case err != nil:
	case made == nil:
		return fmt.Errorf("mount reported success, and nothing is mounted at %s", path)
	case made.disk != a.device.Number:
		err = fmt.Errorf("the kernel mounted device %s at %s, not %s", made.disk, path, a.where())
	case made.ReadOnly != a.volume.ReadOnly || made.RemountedReadOnly:
		err = reason.MountFailed.Errorf("the kernel would not mount %s %s; see the node's kernel log", a.where(), accessName(a.volume.ReadOnly))
	case a.lacksContext(made):
		err = reason.ContextNotApplied.Errorf("mount left out the SELinux context of %s; give the node plugin the host's /etc/selinux and /sys/fs/selinux, as the chart's csiDriver.seLinuxMount does", a.where())
	default:
		if err = mount.Responds(path); err == nil {
			return nil
		}
	}
	return errors.Join(err, mount.Unmount(path))
}

// lacksContext spots a context that mount(8) dropped, as it does in silence where it sees no sign of SELinux.
// The kernel respells a context, so only its presence is compared.
func (a *attempt) lacksContext(m *mounted) bool {
	return a.volume.MountOptions.SELinuxContext() != "" && m.LabelsEachFile()
}

// checkJournal refuses a read-only mount that would lack what was synced, unless the user has asked for just that.
// An xfs does not say so in its superblock. It is mounted with replay allowed, which its view makes fail.
func (a *attempt) checkJournal() error {
	switch declined := filesystem.SkipsReplay(a.volume.MountOptions); {
	case !a.volume.ReadOnly:
	case declined && (a.super.Unreplayed || a.super.Type == fsoptions.XFS):
		a.warn(a.volume.VolumeID, reason.JournalNotReplayed, "mounting without a replay of the journal, as the mount options ask, so the latest changes may not show")
	case a.super.Unreplayed:
		return a.refuseUnreplayed()
	}
	return nil
}

func (a *attempt) refuseUnreplayed() error {
	return reason.JournalNotReplayed.Errorf("the filesystem on %s was not unmounted, and its latest changes are in a journal that a read-only volume cannot replay; "+
		"stage it once for writing (a pod's readOnly allows that), or add the mount option %s to do without those changes", a.where(), filesystem.NoReplay(a.super.Type))
}

func (a *attempt) mountDevice(path string) error {
	source, name := a.device.Path, a.device.Number.Name()
	if a.volume.ReadOnly {
		view, err := a.device.NewView("")
		if err != nil {
			return err
		}
		defer view.Close()
		source, name = view.Path, view.Name()
	}
	log := filesystem.OpenKernelLog()
	defer log.Close()
	log.SkipToEnd()
	err := a.mountWith(source, path, a.volume.MountOptions, a.volume.ReadOnly)
	if err != nil {
		fault, words := log.MountFault(name)
		err = a.explainFailedMount(err, fault, a.volume.MountOptions.Masked(words))
	}
	return err
}

func (a *attempt) mountWith(source, path string, user fsoptions.Mount, readOnly bool, more ...string) error {
	user = user.Without("ro", "rw")
	ours := append(filesystem.MountOptions(a.super, user, readOnly), more...)
	if filesystem.SkipsReplay(slices.Concat(user, ours)) {
		user = slices.DeleteFunc(user, func(option string) bool { return a.super.Type.IsExt() && filesystem.NeedsJournal(option) })
	}
	return mount.Filesystem(source, path, string(a.volume.Filesystem.Type), user, ours...)
}
