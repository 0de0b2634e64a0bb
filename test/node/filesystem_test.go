package node_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func TestAReadOnlyStageShowsAllThatWasSyncedOrIsRefused(t *testing.T) {
	forEach(t, append([]string{"ext3"}, filesystems...), func(t *testing.T, kind string) {
		n := newNode(t)
		source, live := n.newVolume("a", kind, 0)
		live.up()
		writeFiles(t, live.target, 20)
		run(t, "sh", "-c", `sync "$0"/file* "$0"`, live.target)
		d := source.clone("snapshot").attach(1)
		live.down()

		v := n.volume(d, kind)
		wantError(t, v.with("ro").refusal("JournalNotReplayed", d), fault.Precondition, "once for writing")

		before, asItIs := d.checksum(), v.with("ro", map[bool]string{true: "rescue=nologreplay", false: "norecovery"}[kind == "btrfs"])
		asItIs.up()
		if asItIs.down(); d.checksum() != before || n.counter("azdisk_node_warnings_total", "JournalNotReplayed") != 1 {
			t.Fatal("declining the replay changed the disk, or gave no warning")
		}

		v.up()
		v.down()
		v.with("ro").up()
		wantFiles(t, v.target, 20)
		v.down()
	})
}

func TestExt4StopsWritingAtCorruptionUnlessToldOtherwise(t *testing.T) {
	forEach(t, []string{"defaults", "errors=continue"}, func(t *testing.T, flag string) {
		n := newNode(t)
		d := n.legacyDisk("a").attach(0)
		v := n.volume(d, "ext4").with(flag)
		v.up()
		defer v.down()
		must(t, os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(d.loop.Name()), "trigger_fs_error"), []byte("a test"), 0))
		if err := v.tryWrite("b"); (err == nil) != (flag == "errors=continue") {
			t.Fatalf("a write after the error gave %v", err)
		}
	})
}

func TestWhatAnExt4sOwnerStoredAboutErrorsIsKept(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d := n.legacyDisk("a")
	run(t, "tune2fs", "-E", "mount_opts=errors=continue", d.file)
	v := n.volume(d.attach(0), "ext4")
	v.up()
	defer v.down()
	wantMatch(t, readFile(t, filepath.Join("/proc/fs/ext4", filepath.Base(d.loop.Name()), "options")), "errors=continue")
}

func TestADateAfter2038IsKept(t *testing.T) {
	forEach(t, filesystems, func(t *testing.T, kind string) {
		_, v := newNode(t).usedVolume("a", kind, 0)
		v.up()
		date := time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC)
		must(t, os.Chtimes(v.dataPath(), date, date))
		v.down()
		v.up()
		defer v.down()
		info, err := os.Stat(v.dataPath())
		if must(t, err); !info.ModTime().Equal(date) {
			t.Fatalf("the file is dated %s", info.ModTime())
		}
	})
}

func TestAVolumeThatNamesNoFilesystemMountsTheOneThatItHas(t *testing.T) {
	forEach(t, append([]string{"ext3"}, filesystems...), func(t *testing.T, kind string) {
		n := newNode(t)
		source, _ := n.usedVolume("a", kind, 0)
		d := source.clone("restore")
		d.resize(3 * source.size())
		v := n.volume(d.attach(1), "")
		v.up()
		n.restart()
		v.up()
		v.wantData("a")
		v.wantCapacityAbove(2 * source.size())
		v.down()
	})
}

func TestARefusedMountOptionIsNamed(t *testing.T) {
	forEach(t, filesystems, func(t *testing.T, kind string) {
		_, v := newNode(t).usedVolume("a", kind, 0)
		numeric := map[string]string{"ext4": "commit", "xfs": "logbufs", "btrfs": "commit"}[kind]
		for name, flags := range map[string]string{"dir_mode": "noatime,dir_mode=0770,uid=999", numeric: "noatime," + numeric + "=hunter2"} {
			err := v.with(flags).stage()
			wantError(t, err, fault.Precondition, "MountOptionRefused", "option "+name)
			for _, unwanted := range []string{"0770", "hunter2", "noatime", "superblock"} {
				if strings.Contains(strings.ReplaceAll(err.Error(), v.node.dir, ""), unwanted) {
					t.Fatalf("%q is in: %v", unwanted, err)
				}
			}
			v.wantUnmounted()
		}
	})
}

func TestAFailedMountSaysWhy(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "xfs_db")
	xfsDB := func(commands ...string) func(*disk) {
		return func(d *disk) {
			args := []string{"-x", d.file}
			for _, command := range commands {
				args = append(args, "-c", command)
			}
			run(d.vm.t, "xfs_db", args...)
		}
	}
	for name, c := range map[string]struct {
		kind, reason, advice string
		spoil                func(*disk)
	}{
		"a damaged xfs": {"xfs", "FilesystemDamaged", "xfs_repair", xfsDB("sb 0", "addr rootino", "write -d core.magic 0")},
		"a newer xfs":   {"xfs", "FilesystemUnsupported", "newer kernel", xfsDB("sb 0", "write -d features_incompat 0x4000000b")},
		"an older xfs": {"xfs", "FilesystemUnsupported", "copy", func(d *disk) {
			run(d.vm.t, "mkfs.xfs", "-q", "-f", "-m", "crc=0,uuid="+d.filesystemUUID(), d.file)
		}},
		"a damaged btrfs": {"btrfs", "FilesystemDamaged", "btrfs check", func(d *disk) { d.writeAt(mib, make([]byte, 128*mib)) }},
		"a newer ext4": {"ext4", "FilesystemUnsupported", "newer kernel", func(d *disk) {
			run(d.vm.t, "debugfs", "-w", "-R", "feature FEATURE_I30", d.file)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, v := newNode(t).usedVolume("a", c.kind, 0)
			d.detach()
			c.spoil(d)
			d.attach(0)
			err := v.stage()
			if err == nil && name == "an older xfs" {
				t.Skip("this kernel still mounts it")
			}
			wantError(t, err, fault.Precondition, c.reason, c.advice)
			v.wantUnmounted()
		})
	}
}

func TestAnExt4ThatIsNewerThanItsCheckerIsNotCalledDamaged(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d := n.legacyDisk("a")
	run(t, "debugfs", "-w", "-R", "feature FEATURE_C30", d.file)
	v := n.volume(d.attach(0), "ext4")
	v.attributes["fsckPolicy"] = "full"
	wantError(t, v.refusal("CheckerTooOld", d), fault.Precondition, "FEATURE_C30")

	// It is marked as clean, so the check that cannot run would have found nothing to do.
	v.attributes["fsckPolicy"] = "auto"
	v.up()
	v.wantData("a")
	if v.down(); n.counter("azdisk_node_warnings_total", "CheckerTooOld") != 1 {
		t.Fatal("the skipped check was not announced")
	}
}

// Growing an unmounted ext this large takes minutes, so the guest test covers the growth up to the limit.
func TestAnExtThatCannotFollowItsDiskMountsAndSaysSo(t *testing.T) {
	t.Parallel()
	const tib, group = mib << 20, 128 * mib
	for name, c := range map[string]struct {
		features, bytesPerInode string
		limit                   int64
	}{
		"out of inodes":        {"64bit", "4096", 16*tib - group},
		"out of block numbers": {"^64bit", "1048576", 16*tib - 4096},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			d := n.newDisk("a", c.limit)
			run(t, "mkfs.ext4", "-q", "-b", "4096", "-i", c.bytesPerInode, "-J", "size=4", "-O", "sparse_super2,^resize_inode,"+c.features,
				"-E", "lazy_itable_init,nodiscard,num_backup_sb=0", d.file)
			d.resize(17 * tib)
			// The kernel would otherwise write a terabyte of empty inodes.
			v := n.volume(d.attach(0), "ext4").with("noinit_itable,no_prefetch_block_bitmaps")
			for range 2 {
				v.up()
				v.write("a")
				wantError(t, errorOf(v.expand(d.size())), fault.Precondition, "FilesystemAtLimit")
				v.down()
			}
			wantMatch(t, run(t, "dumpe2fs", "-h", d.file), fmt.Sprintf(`Block count:\s+%d\n`, c.limit/4096))
			if n.counter("azdisk_node_warnings_total", "FilesystemAtLimit") != 2 {
				t.Fatal("each stage should have warned")
			}
		})
	}
}

func TestADamagedXFSDirectoryIsReported(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.newVolume("a", "xfs", 0)
	v.up()
	dir := filepath.Join(v.target, "dir")
	must(t, os.Mkdir(dir, 0o755))
	writeFiles(t, dir, 60)
	v.down()
	d.detach()
	sound := d.clone("sound")
	run(t, "xfs_db", "-x", d.file, "-c", "path /dir", "-c", "dblock 0", "-c", "write -c bhdr.hdr.owner 1")
	d.attach(0)

	v.up()
	if err := errorOf(os.ReadDir(dir)); err == nil || errors.Is(err, os.ErrNotExist) {
		t.Fatalf("reading the directory gave %v", err)
	}
	for range 2 {
		if got := v.findings(); got != "FilesystemErrors" {
			t.Fatalf("the volume's health is %q", got)
		}
		n.restart()
	}
	v.down()

	run(t, "dd", "if="+sound.file, "of="+d.device(), "bs=1M", "conv=fsync")
	v.up()
	defer v.down()
	if got := v.findings(); got != "" {
		t.Fatalf("the repaired volume's health is %q", got)
	}
}

// Newer images of the upstream driver make their ext4 with orphan_file.
func TestAnExt4WithAnOrphanFileNeedsNoRepairAfterACrash(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	if version := run(t, "e2fsck", "-V"); regexp.MustCompile(`^e2fsck 1\.(4[0-6]\.|47\.[01]\b)`).MatchString(version) {
		t.Skip("needs the image's e2fsprogs, 1.47.2 or later")
	}
	source := n.newDisk("a", smallDisk)
	run(t, "mkfs.ext4", "-q", "-b", "4096", "-O", "orphan_file", source.file)
	live := n.volume(source.attach(0), "ext4")
	live.up()
	defer live.down()
	live.write("a")
	crashes := []*disk{source.clone("without an orphan")}
	orphan, err := os.Create(filepath.Join(live.target, "orphan"))
	must(t, err)
	defer orphan.Close()
	must(t, errors.Join(os.Remove(orphan.Name()), errorOf(orphan.WriteString("x")), orphan.Sync()))
	run(t, "sync", "-f", live.target)
	for i, d := range append(crashes, source.clone("with an orphan")) {
		v := n.volume(d.attach(i+1), "ext4")
		v.up()
		v.wantData("a")
		if v.down(); n.event("FilesystemRepaired") != "" {
			t.Fatal(n.event("FilesystemRepaired"))
		}
	}
}
