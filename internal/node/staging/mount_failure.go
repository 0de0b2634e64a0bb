package staging

import (
	"cmp"
	"os"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/node/filesystem"
	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// explainFailedMount finds out why a mount failed. mount(8) has one message for a bad option, an unknown feature and damage.
func (a *attempt) explainFailedMount(failure error, fault filesystem.MountFault, kernelSaid string) error {
	fsType := a.super.Type
	switch fault {
	case filesystem.TooNew:
		return reason.FilesystemUnsupported.Errorf("the %s on %s has features that this node's kernel lacks (%s); run the pod on a node with a newer kernel", fsType, a.where(), kernelSaid)
	case filesystem.TooOld:
		return reason.FilesystemUnsupported.Errorf("the %s on %s has a format that this node's kernel has dropped (%s); on a node with an older kernel, copy the files to a new volume", fsType, a.where(), kernelSaid)
	case filesystem.Unreadable:
		return reason.DeviceUnreadable.Errorf("%s cannot be read: %s", a.where(), kernelSaid)
	}
	refused, mountsUnreplayed := a.tryOptions()
	switch {
	case refused != "":
		return reason.MountOptionRefused.Errorf("%s refuses the mount option %s; correct or remove it in the PersistentVolume's mountOptions, and in its StorageClass", fsType, refused)
	case mountsUnreplayed && a.volume.ReadOnly && fsType == fsoptions.XFS:
		return a.refuseUnreplayed()
	case fault == filesystem.Damaged:
		repair := map[fsoptions.Type]string{fsoptions.XFS: "xfs_repair", fsoptions.Btrfs: "btrfs check"}[fsType]
		return reason.FilesystemDamaged.Errorf("the kernel finds the %s on %s damaged (%s); take a snapshot, then run %s on it", fsType, a.where(), kernelSaid, cmp.Or(repair, "e2fsck -f"))
	}
	said := cmp.Or(kernelSaid, strings.Join(strings.Fields(a.volume.MountOptions.Masked(failure.Error())), " "))
	return reason.MountFailed.Errorf("the %s on %s did not mount (%s); see the node's kernel log", fsType, a.where(), said)
}

// tryOptions mounts a view, which cannot change the disk, with ever fewer of the user's options.
// It returns the option that keeps the filesystem from mounting, or else whether it mounts with them all.
func (a *attempt) tryOptions() (refused string, mountsWithAll bool) {
	view, err := a.device.NewView("")
	if err != nil {
		return "", false
	}
	defer view.Close()
	dir, err := os.MkdirTemp("", "azdisk-trial")
	if err != nil {
		return "", false
	}
	defer os.Remove(dir)
	var noReplay []string
	// Some options of ext can be tried only with its journal loaded.
	if a.super.Unreplayed || !a.super.Type.IsExt() {
		noReplay = []string{filesystem.NoReplay(a.super.Type)}
	}
	options := a.volume.MountOptions
	for count := len(options); count >= 0; count-- {
		if a.mountWith(view.Path, dir, options[:count], true, noReplay...) != nil {
			continue
		}
		_ = mount.LazyUnmount(dir)
		if count == len(options) {
			return "", true
		}
		return options.Masked(options[count]), false
	}
	return "", false
}
