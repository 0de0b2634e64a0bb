package filesystem

import (
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
)

// MountOptions returns what the driver adds to a user's options.
func MountOptions(super Superblock, user fsoptions.Mount, readOnly bool) []string {
	var options []string
	switch {
	case super.Type == fsoptions.XFS:
		// A clone has its source's UUID, and xfs would refuse to mount both.
		options = append(options, "nouuid")
	case super.Type.IsExt() && !super.choosesOnError && !user.Sets("errors"):
		// Left to itself, ext goes on writing to a filesystem that it knows to be corrupt.
		options = append(options, "errors=remount-ro")
	}
	if readOnly {
		options = append(options, "ro")
	}
	return options
}

// SkipsReplay reports whether options tell the kernel to leave the journal alone.
func SkipsReplay(options fsoptions.Mount) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		rescue, isRescue := strings.CutPrefix(option, "rescue=")
		return option == "norecovery" || option == "noload" || option == "nologreplay" ||
			isRescue && (rescue == "all" || strings.Contains(rescue, "nologreplay"))
	})
}

// NoReplay is the option with which a read-only mount leaves the journal alone.
func NoReplay(t fsoptions.Type) string {
	if t == fsoptions.Btrfs {
		return "rescue=nologreplay"
	}
	return "norecovery"
}

// NeedsJournal reports whether ext refuses a mount option when the journal is not loaded.
func NeedsJournal(option string) bool {
	name, _, _ := strings.Cut(option, "=")
	return slices.Contains([]string{"data", "commit", "journal_checksum", "journal_async_commit"}, name)
}
