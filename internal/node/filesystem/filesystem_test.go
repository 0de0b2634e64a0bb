package filesystem

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/node/fsoptions"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

type zeros struct{ reads, bytes atomic.Int64 }

func (z *zeros) ReadAt(p []byte, _ int64) (int, error) {
	z.reads.Add(1)
	z.bytes.Add(int64(len(p)))
	return len(p), nil
}

func TestTheProofOfBlanknessIsCheapAtAnySize(t *testing.T) {
	for _, size := range []int64{gib, 1000 * gib, 32 * tib, 64 * tib} {
		var device zeros
		if err := ProveBlank(t.Context(), &device, size); err != nil || device.reads.Load() > 400 || device.bytes.Load() > 8*mib {
			t.Errorf("%d GiB: %d reads of %d bytes in all, %v", size/gib, device.reads.Load(), device.bytes.Load(), err)
		}
	}
}

// onlySuperblocks shows a disk on which nothing survives but spare superblocks.
type onlySuperblocks struct{ *os.File }

func (d onlySuperblocks) ReadAt(p []byte, offset int64) (int, error) {
	n, err := d.File.ReadAt(p, offset)
	if spare := string(p[:4]) == "XFSB" || string(p[0x40:0x48]) == "_BHRfS_M" || le.Uint16(p[0x38:]) == 0xef53; !spare || offset < 4*mib {
		clear(p)
	}
	return n, err
}

func TestASpareSuperblockAloneDisprovesBlankness(t *testing.T) {
	testenv.NeedPrograms(t, "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs")
	const made = 3 * gib
	for _, options := range []fsoptions.Options{{Type: fsoptions.Ext4}, {Type: fsoptions.Ext4, BlockSize: 2048}, {Type: fsoptions.XFS}, {Type: fsoptions.Btrfs}} {
		image, err := os.Create(filepath.Join(t.TempDir(), "disk"))
		if err != nil {
			t.Fatal(err)
		}
		defer image.Close()
		const id = "01234567-89ab-4def-8123-456789abcdef"
		if err := errors.Join(image.Truncate(made), Format(t.Context(), image.Name(), id, options)); err != nil {
			t.Fatal(err)
		}
		if super, err := ReadSuperblock(image); err != nil || super.Type != options.Type || super.UUID != id || !super.Fills(made) || super.Fills(made+gib) {
			t.Errorf("%+v reads as %+v, %v", options, super, err)
		}
		for _, grown := range []int64{made, 1001 * gib} {
			if err := errors.Join(image.Truncate(grown), ProveBlank(t.Context(), onlySuperblocks{image}, grown)); !errors.Is(err, ErrNotBlank) {
				t.Errorf("%+v on %d GiB: got %v", options, grown/gib, err)
			}
		}
	}
}

func TestARenamedBtrfsPassesItsOwnCheck(t *testing.T) {
	testenv.NeedPrograms(t, "mkfs.btrfs", "btrfs", "blkid")
	const first = "00000000-0000-4000-8000-000000000001"
	image := filepath.Join(t.TempDir(), "disk")
	if err := errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, 256*mib), Format(t.Context(), image, first, fsoptions.Options{Type: fsoptions.Btrfs})); err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"00000000-0000-4000-8000-000000000002", "00000000-0000-4000-8000-000000000003", first} {
		renamed := RenameBtrfs(image, id)
		_, checked := run(t.Context(), "btrfs", "check", "--readonly", "--force", image)
		seen, probed := run(t.Context(), "blkid", "-p", "-s", "UUID", "-o", "value", image)
		if err := errors.Join(renamed, checked, probed); err != nil || seen != id+"\n" {
			t.Fatalf("renamed to %s, it reads as %s: %v", id, seen, err)
		}
	}
	if err := errors.Join(os.Truncate(image, btrfsSuperblockAt+1024), os.Truncate(image, mib)); err != nil || RenameBtrfs(image, first) == nil {
		t.Fatalf("a damaged superblock was given a valid checksum: %v", err)
	}
}

func TestNewerToolsAreToldToLeaveOutTheirNewFeatures(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for tool, usage := range map[string]string{"mkfs.xfs": "[-i nrext64=0|1,exchange=0|1] [-n parent=0|1]", "mkfs.btrfs": "block-group-tree - faster mounts"} {
		if err := os.WriteFile(filepath.Join(dir, tool), []byte("#!/bin/sh\necho '"+usage+"'; exit 1"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if got := strings.Join(xfsArguments(t.Context(), "id", fsoptions.Options{}), " "); !strings.HasSuffix(got, "4096 -i nrext64=0 -i exchange=0 -n parent=0") {
		t.Errorf("mkfs.xfs gets %s", got)
	}
	if got := strings.Join(btrfsArguments(t.Context(), "id"), " "); !strings.HasSuffix(got, "-O ^block-group-tree") {
		t.Errorf("mkfs.btrfs gets %s", got)
	}
}

func TestAToolsOutputIsBoundedAndPrintable(t *testing.T) {
	output, err := run(t.Context(), "sh", "-c", `head -c 3000000 /dev/zero | tr '\0' x; printf '\033[2Jthe\nend'; exit 3`)
	if exitStatus(err) != 3 || len(output) > 8<<10 || len(err.Error()) > 700 || !strings.HasSuffix(err.Error(), "x [2Jthe end") {
		t.Fatalf("kept %d bytes, and the error is %q", len(output), err)
	}
}
