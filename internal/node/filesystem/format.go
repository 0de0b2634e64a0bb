// Package filesystem recognises, makes, checks and grows ext, xfs and btrfs
// filesystems. It does what it is told: whether a device may be written to is
// the caller's decision.
package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/node/mount"
)

// A disk may move to a node with an older kernel, so the features are fixed
// here and do not follow the tools' defaults. Linux 5.10 mounts all of them.
const (
	ext2Features = "none,sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr"
	ext3Features = ext2Features + ",has_journal"
	ext4Features = ext3Features + ",extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize"
)

// These are turned off in the tools that know them. Older tools refuse the names.
var (
	newerXFSFeatures = [][2]string{
		{"-m", "inobtcount"}, {"-m", "rmapbt"}, {"-m", "metadir"},
		{"-i", "nrext64"}, {"-i", "exchange"}, {"-n", "parent"},
	}
	newerBtrfsFeatures = []string{"block-group-tree"}
)

// Format makes a filesystem with the given UUID, over whatever the device holds.
// It discards nothing: a new disk has nothing to discard, and a large one takes minutes to find that out.
func Format(ctx context.Context, path, uuid string, options fsoptions.Options) error {
	var args []string
	switch options.Type {
	case fsoptions.XFS:
		args = xfsArguments(ctx, uuid, options)
	case fsoptions.Btrfs:
		args = btrfsArguments(ctx, uuid)
	default:
		args = extArguments(uuid, options)
	}
	name := "mkfs." + string(options.Type)
	mkfs := func() error {
		_, err := run(ctx, name, append(args, path)...)
		return err
	}
	// mkfs.xfs looks into every mount, and hangs with any that hangs.
	if program, err := exec.LookPath(name); err == nil && options.Type == fsoptions.XFS {
		return mount.InPrivateNamespace([]string{program, path}, mkfs)
	}
	return mkfs()
}

func extArguments(uuid string, options fsoptions.Options) []string {
	features := map[fsoptions.Type]string{fsoptions.Ext2: ext2Features, fsoptions.Ext3: ext3Features, fsoptions.Ext4: ext4Features}[options.Type]
	args := []string{"-q", "-F", "-m", "0", "-E", "nodiscard", "-O", features, "-U", uuid, "-b", strconv.Itoa(options.EffectiveBlockSize())}
	if options.InodeSize != 0 {
		args = append(args, "-I", strconv.Itoa(options.InodeSize))
	}
	if options.BytesPerInode != 0 {
		args = append(args, "-i", strconv.Itoa(options.BytesPerInode))
	}
	return args
}

func xfsArguments(ctx context.Context, uuid string, options fsoptions.Options) []string {
	args := []string{"-q", "-f", "-K", "-m", "crc=1,finobt=1,reflink=1,bigtime=1,uuid=" + uuid, "-b", "size=" + strconv.Itoa(options.EffectiveBlockSize())}
	if options.InodeSize != 0 {
		args = append(args, "-i", "size="+strconv.Itoa(options.InodeSize))
	}
	// Given no device, mkfs.xfs lists its options and fails.
	usage, _ := run(ctx, "mkfs.xfs")
	for _, feature := range newerXFSFeatures {
		if strings.Contains(usage, feature[1]+"=") {
			args = append(args, feature[0], feature[1]+"=0")
		}
	}
	return args
}

func btrfsArguments(ctx context.Context, uuid string) []string {
	args := []string{"-q", "-f", "-K", "-U", uuid, "--sectorsize", strconv.Itoa(fsoptions.DefaultBlockSize)}
	known, _ := run(ctx, "mkfs.btrfs", "-O", "list-all")
	for _, feature := range newerBtrfsFeatures {
		if slices.Contains(strings.Fields(known), feature) {
			args = append(args, "-O", "^"+feature)
		}
	}
	return args
}

// ErrDamaged means that fsck found faults that it may not repair unattended.
var ErrDamaged = errors.New("the filesystem needs a repair by hand")

// ErrCheckerTooOld means that the filesystem has a feature that fsck does not know, so that it checked nothing.
var ErrCheckerTooOld = errors.New("the filesystem is newer than the node plugin's e2fsck")

// Check runs the safe, automatic repairs on an unmounted ext. It returns fsck's report if it changed anything.
func Check(ctx context.Context, path string, full bool) (repairs string, err error) {
	const corrected, uncorrected = 1 | 2, 4
	args := []string{"-p", path}
	if full {
		args = slices.Insert(args, 0, "-f")
	}
	output, err := run(ctx, "e2fsck", args...)
	switch status := exitStatus(err); {
	case status > 0 && status&^corrected == 0:
		return oneLine(output), nil
	// Its status is then that of damage, so only its words tell.
	case status > 0 && strings.Contains(output, "Get a newer version of e2fsck"):
		return "", fmt.Errorf("%w: %s", ErrCheckerTooOld, oneLine(output))
	case status > 0 && status&uncorrected != 0:
		return "", fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return "", err
}
