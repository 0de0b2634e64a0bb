package node_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func TestADamagedFilesystemIsNeverFormatted(t *testing.T) {
	forEach(t, filesystems, func(t *testing.T, kind string) {
		n := newNode(t)
		d := n.newDisk("a", largeDisk).attach(0)
		v := n.volume(d, kind)
		v.up()
		v.down()
		for _, zeroed := range []int64{128 << 10, mib, 8 * mib} {
			// The node knows nothing of this disk, and the publish context calls it new.
			d.detach()
			d.writeAt(0, make([]byte, zeroed))
			d.writeAt(d.size()-mib, make([]byte, mib))
			n.forget()
			n.volume(d.attach(0), kind).wantRefused("NotBlank", d)
		}
	})
}

func TestOtherContentsAreNeverFormatted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reason string
		fill   func(d *disk)
	}{
		"one byte at the start": {"NotBlank", func(d *disk) { d.writeAt(0, []byte{1}) }},
		"one byte at the end":   {"NotBlank", func(d *disk) { d.writeAt(d.size()-1, []byte{1}) }},
		"data in the middle":    {"NotBlank", func(d *disk) { d.writeAt(201*mib, []byte(strings.Repeat("data", 2<<20))) }},
		"swap":                  {"NotBlank", func(d *disk) { run(d.vm.t, "mkswap", d.file) }},
		"a partition table":     {"NotBlank", func(d *disk) { d.writeAt(446, partitionTable(2048, 4096)) }},
		"another filesystem":    {"WrongFilesystemType", func(d *disk) { run(d.vm.t, "mkfs.xfs", "-q", d.file) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			d := n.newDisk("a", largeDisk)
			c.fill(d)
			n.volume(d.attach(0), "ext4").wantRefused(c.reason, d)
		})
	}
}

// partitionTable is the end of an MBR with one Linux partition.
func partitionTable(firstSector, sectors uint32) []byte {
	table := make([]byte, 66)
	table[4], table[64], table[65] = 0x83, 0x55, 0xaa
	binary.LittleEndian.PutUint32(table[8:], firstSector)
	binary.LittleEndian.PutUint32(table[12:], sectors)
	return table
}

func TestNoApprovalFormatsOverData(t *testing.T) {
	t.Parallel()
	n := newNode(t, withoutMetadata, trustingLUNs)
	d := n.newDisk("a", smallDisk)
	d.origin = "copy"
	v := n.volume(d.attach(0), "ext4").old()
	approve(t, v.refusal("NotNew", d))
	d.writeAt(0, []byte{1})
	v.wantRefused("NotBlank", d)
	d.writeAt(0, []byte{0})
	v.up()
	v.down()
}

func TestADiskThatCannotBeReadIsNotTakenForBlank(t *testing.T) {
	forEach(t, []string{"start", "end"}, func(t *testing.T, failing string) {
		n := newNode(t)
		d := n.newDisk("a", largeDisk)
		failFrom := d.attachFailing(0)
		v := n.volume(d, "ext4")
		failFrom(map[string]int64{"start": 0, "end": largeDisk - mib}[failing])
		v.wantRefused("DeviceUnreadable", d)
	})
}

func TestAHugeDiskIsProvenBlankCheaply(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	const huge = 32<<40 - 1<<30
	d := n.newDisk("a", huge)
	v := n.volume(d.attach(0), "btrfs")
	d.writeAt(256<<30+0x40, []byte("_BHRfS_M"))
	v.wantRefused("NotBlank", d)
	d.writeAt(256<<30+0x40, make([]byte, 8))

	sectorsRead := func() (sectors int64) {
		var skipped int64
		_, err := fmt.Sscan(readFile(t, "/sys/block/"+filepath.Base(d.loop.Name())+"/stat"), &skipped, &skipped, &sectors)
		must(t, err)
		return sectors
	}
	before := sectorsRead()
	v.up()
	v.down()
	if read := (sectorsRead() - before) * 512; read > 32*mib {
		t.Fatalf("probing, proving, formatting and mounting read %d MiB", read/mib)
	}
}

func TestNewFilesystemsSuitOldKernelsWhateverTheToolsPrefer(t *testing.T) {
	n := newNode(t)
	writeFile(t, n.path("mke2fs.conf"), "[defaults]\nbase_features = sparse_super,filetype\n[fs_types]\next4 = {\nfeatures = has_journal,extent,metadata_csum,metadata_csum_seed,orphan_file,fast_commit\n}\nsmall = {\nblocksize = 1024\n}\n")
	t.Setenv("MKE2FS_CONFIG", n.path("mke2fs.conf"))
	le, be := binary.LittleEndian, binary.BigEndian
	// Each mask is what Linux 5.10 knows of one feature field.
	for lun, c := range []struct {
		kind  string
		order binary.ByteOrder
		known map[int64]uint32
	}{
		{"ext4", le, map[int64]uint32{1024 + 0x5c: 0x3c, 1024 + 0x60: 0x2c2, 1024 + 0x64: 0x46b}},
		{"xfs", be, map[int64]uint32{212: 0x5, 216: 0xb}},
		{"btrfs", le, map[int64]uint32{65536 + 0xb4: 0x3, 65536 + 0xbc: 0x37f}},
	} {
		d, _ := n.usedVolume(c.kind, c.kind, lun)
		for offset, known := range c.known {
			field := make([]byte, 4)
			must(t, errorOf(d.loop.ReadAt(field, offset)))
			if unknown := c.order.Uint32(field) &^ known; unknown != 0 {
				t.Errorf("%s has the feature bits %#x at byte %d", c.kind, unknown, offset)
			}
		}
	}
}

func TestFormatParametersTakeEffect(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.newVolume("a", "xfs", 0)
	v.attributes = map[string]string{"FSTYPE": "Ext4", "fsBlockSize": "2048", "fsInodeSize": "512", "fsBytesPerInode": "65536"}
	v.up()
	v.down()
	wantMatch(t, run(t, "dumpe2fs", "-h", d.file), `Block size:\s+2048`, `Inode size:\s+512`, `Inode count:\s+5120\n`, `Reserved block count:\s+0`)

	_, v = n.newVolume("b", "xfs", 1)
	v.attributes = map[string]string{"fsBlockSize": "2048", "fsInodeSize": "1024"}
	v.up()
	defer v.down()
	wantMatch(t, run(t, "xfs_growfs", "-n", v.staging), `isize=1024`, `data\s+=\s+bsize=2048`)
}

func wantMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Fatalf("no %s in:\n%s", pattern, text)
		}
	}
}

// untilReleased is a tool that notes its start, and then waits for the test.
const untilReleased = `echo "$device" >>started; while [ ! -e released ] && kill -0 $PPID; do sleep 0.02; done; exec "$real" "$@"`

func (m *vm) toolStarts() int {
	content, _ := os.ReadFile(m.path("started"))
	return strings.Count(string(content), "\n")
}

func TestAJobOutlivesItsCallAndRunsOnce(t *testing.T) {
	for tool, phase := range map[string]string{"mkfs.ext4": "formatting", "e2fsck": "checking"} {
		t.Run(tool, func(t *testing.T) {
			n := newNode(t)
			d := n.newDisk("a", smallDisk)
			if tool == "e2fsck" {
				d.makeExt4("a")
			}
			v := n.volume(d.attach(0), "ext4")
			n.wrapTool(tool, untilReleased)
			ctx, cancel := context.WithCancel(t.Context())
			first := inBackground(func() error { return v.stageUntil(ctx) })
			eventually(t, "the tool runs", func() bool { return n.toolStarts() == 1 })
			cancel()
			if err := <-first; !errors.Is(err, context.Canceled) {
				t.Fatalf("the cancelled call returned %v", err)
			}

			for _, call := range []func() error{v.stage, v.unstage} {
				err := call()
				wantError(t, err, fault.Busy, phase)
				wantMatch(t, err.Error(), `for [0-9.]+m?s so far`)
			}
			v.wantUnmounted()
			writeFile(t, n.path("released"), "")
			eventually(t, "a retry succeeds", func() bool { return v.stage() == nil })
			if len(mountsAt(t, v.staging)) != 1 || n.toolStarts() != 1 {
				t.Fatalf("want one mount and one run, got %d runs", n.toolStarts())
			}
			v.down()
		})
	}
}

func TestAFailureAfterTheCallerLeftIsToldToTheNext(t *testing.T) {
	n := newNode(t)
	v := n.volume(n.legacyDisk("a").attach(0), "ext4")
	n.wrapTool("e2fsck", strings.Replace(untilReleased, `exec "$real" "$@"`, "echo inode 7 is bad; exit 4", 1))
	ctx, cancel := context.WithCancel(t.Context())
	first := inBackground(func() error { return v.stageUntil(ctx) })
	eventually(t, "fsck runs", func() bool { return n.toolStarts() == 1 })
	cancel()
	<-first
	writeFile(t, n.path("released"), "")
	eventually(t, "fsck fails", func() bool { return n.event("FilesystemDamaged") != "" })
	wantError(t, v.stage(), fault.Precondition, "inode 7 is bad")
	if n.toolStarts() != 1 {
		t.Fatal("fsck ran again before anyone was told of its failure")
	}
}

func TestFormatsAreBoundedInNumber(t *testing.T) {
	n := newNode(t)
	sound := n.volume(n.legacyDisk("sound").attach(9), "ext4")
	n.wrapTool("mkfs.ext4", untilReleased)
	var volumes []*volume
	var results []<-chan error
	for lun := range 8 {
		_, v := n.newVolume(fmt.Sprint("disk", lun), "ext4", lun)
		volumes, results = append(volumes, v), append(results, inBackground(v.stage))
	}
	// A second call for a busy volume is told what that volume is waiting for.
	probe, cancel := context.WithCancel(t.Context())
	cancel()
	eventually(t, "two run", func() bool { return n.toolStarts() >= 2 })
	eventually(t, "six wait for a slot", func() bool {
		waiting := 0
		for _, v := range volumes {
			if strings.Contains(fmt.Sprint(v.publishUntil(probe)), "free slot") {
				waiting++
			}
		}
		return waiting == 6
	})

	// A sound filesystem does not queue behind them.
	sound.up()
	sound.down()
	if started := n.toolStarts(); started != 2 {
		t.Fatalf("%d formats run at once, want 2", started)
	}
	writeFile(t, n.path("released"), "")
	for i, v := range volumes {
		must(t, <-results[i])
		v.down()
	}
}

func TestAStuckFormatGivesUpItsSlot(t *testing.T) {
	n := newNode(t, func(c *plugin.NodeOptions) { c.MaxConcurrentFormat, c.FormatTimeout = 1, 50*time.Millisecond })
	n.wrapTool("mkfs.ext4", untilReleased)
	_, a := n.newVolume("a", "ext4", 0)
	_, b := n.newVolume("b", "ext4", 1)
	first, second := inBackground(a.stage), inBackground(b.stage)
	eventually(t, "both run", func() bool { return n.toolStarts() == 2 })
	writeFile(t, n.path("released"), "")
	must(t, errors.Join(<-first, <-second))
}

func TestAKilledCheckIsReportedAndLosesNothing(t *testing.T) {
	n := newNode(t)
	d, v := n.usedVolume("a", "ext4", 0)
	unwrap := n.wrapTool("e2fsck", `kill -KILL $$`)
	v.wantRefused("CheckKilled", d)
	n.restart()
	wantError(t, v.refusal("CheckKilled", d), fault.Unavailable, "2 times in a row", "memory")
	unwrap()
	v.up()
	v.wantData("a")
	v.down()
}

func TestTheCheckPolicyDecidesWhatIsRepaired(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy, flag string
		marked       bool
		repaired     bool
	}{
		"auto trusts a clean mark":   {policy: "auto"},
		"auto repairs a marked one":  {policy: "auto", marked: true, repaired: true},
		"full finds unmarked damage": {policy: "full", repaired: true},
		"never":                      {policy: "never", marked: true},
		"directmount":                {policy: "full", flag: "directmount", marked: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			d := n.legacyDisk("a")
			run(t, "debugfs", "-w", "-R", "set_inode_field data links_count 5", d.file)
			if c.marked {
				run(t, "debugfs", "-w", "-R", "set_super_value state 2", d.file)
			}
			v := n.volume(d.attach(0), "ext4").with(c.flag)
			v.attributes["fsckPolicy"] = c.policy
			v.up()
			defer v.down()
			var stat unix.Stat_t
			must(t, unix.Stat(v.dataPath(), &stat))
			if repaired, told := stat.Nlink == 1, n.event("FilesystemRepaired") != ""; repaired != c.repaired || told != c.repaired {
				t.Fatalf("repaired: %t, announced: %t, want %t", repaired, told, c.repaired)
			}
		})
	}
}

func TestABlankDiskIsNotFormattedForReadingOrDirectMounting(t *testing.T) {
	forEach(t, []string{"ro", "directmount"}, func(t *testing.T, flag string) {
		d, v := newNode(t).newVolume("a", "ext4", 0)
		v.with(flag).wantRefused("WrongFilesystemType", d)
	})
}

// cutShort is a mkfs that dies before its last write, which is the one that completes the superblock.
var cutShort = map[string]string{
	"ext4":  `dd if=/dev/zero bs=1024 seek=1 count=1`,
	"xfs":   `printf '\001' | dd bs=1 seek=126`,
	"btrfs": `printf '!' | dd bs=1 seek=65600`,
}

func (n *node) cutFormatShort(kind string) (*disk, *volume) {
	d, v := n.newVolume("a", kind, 0)
	unwrap := n.wrapTool("mkfs."+kind, `"$real" "$@" || exit; `+cutShort[kind]+` of="$device" conv=notrunc,fsync; kill -KILL $$`)
	defer unwrap()
	if blank := d.checksum(); v.stage() == nil || d.checksum() == blank {
		n.t.Fatal("the format was not cut short halfway")
	}
	n.restart()
	return d, v
}

func TestAFormatThatWasCutShortIsRedone(t *testing.T) {
	for _, kind := range filesystems {
		t.Run(kind, func(t *testing.T) {
			n := newNode(t)
			d, v := n.cutFormatShort(kind)
			v.up()
			v.write("a")
			v.down()

			// The intent is gone: the same damage must not lead to a format now.
			run(t, "sh", "-c", cutShort[kind]+` of="$0" conv=notrunc,fsync`, d.device())
			v.wantRefused("NotBlank", d)
		})
	}
}

func TestAFormatIntentLapsesWithItsAttachment(t *testing.T) {
	for name, lapse := range map[string]func(*disk, *volume){
		"detached": func(d *disk, _ *volume) { d.detach(); d.attach(0) },
		"unstaged": func(_ *disk, v *volume) { must(v.t, v.unstage()) },
	} {
		for _, kind := range filesystems {
			t.Run(name+" "+kind, func(t *testing.T) {
				d, v := newNode(t).cutFormatShort(kind)
				lapse(d, v)
				approve(t, v.refusal("NotBlank", d))
				v.up()
				v.down()
			})
		}
	}
}

func TestOnlyARecentApprovalOfThatVeryThingRedoesAFormat(t *testing.T) {
	n := newNode(t)
	d, v := n.cutFormatShort("ext4")
	d.detach()
	d.attach(0)
	file := approve(t, v.refusal("NotBlank", d))
	earlier := time.Now().Add(-2 * time.Hour)
	must(t, os.Chtimes(file, earlier, earlier))
	v.wantRefused("NotBlank", d)

	volumeKey, _, _ := strings.Cut(file, ".accept-")
	writeFile(t, volumeKey+".accept-blank", "")
	v.wantRefused("NotBlank", d)
}

func TestAFailedStageLeavesNoApprovalAndIsNotOnRecordAsStaged(t *testing.T) {
	t.Parallel()
	n := newNode(t, withoutMetadata, trustingLUNs)
	d := n.newDisk("a", smallDisk)
	d.origin = "copy"
	v := n.volume(d.attach(0), "ext4").old().with("no_such_option")
	file := approve(t, v.refusal("NotNew", d))
	if err := v.stage(); err == nil || d.filesystemUUID() == "" {
		t.Fatalf("want a format and then a failed mount; got %v", err)
	}
	records, _ := filepath.Glob(n.path("state/*.json"))
	if record := readFile(t, records[0]); exists(file) || strings.Contains(record, "stagingPath") {
		t.Fatalf("the approval is left (%t), or the volume counts as staged: %s", exists(file), record)
	}
}

func TestAFormatIsRedoneOnlyOnAsMuchEvidenceAsItBeganWith(t *testing.T) {
	n := newNode(t)
	d, v := n.cutFormatShort("ext4")
	n.restart(withoutMetadata, trustingLUNs)
	v.old().wantRefused("NotBlank", d)
}

func TestAFormatIntentNeverCostsAWholeFilesystem(t *testing.T) {
	n := newNode(t)
	d, v := n.newVolume("a", "ext4", 0)
	unwrap := n.wrapTool("mkfs.ext4", `"$real" "$@"; kill -KILL $$`)
	if v.stage() == nil {
		t.Fatal("a killed mkfs counted as a success")
	}
	unwrap()
	// Another plugin finds the finished filesystem and uses it.
	run(t, "mount", d.device(), v.staging)
	writeFile(t, filepath.Join(v.staging, "data"), "written meanwhile")
	run(t, "umount", v.staging)
	v.up()
	v.wantData("written meanwhile")
	v.down()
}

func TestNothingIsMountedWhileTheIntentCannotBeCleared(t *testing.T) {
	n := newNode(t)
	_, v := n.newVolume("a", "ext4", 0)
	n.wrapTool("mkfs.ext4", `"$real" "$@" && mount --bind -o ro state state`)
	if err := v.stage(); err == nil || !strings.Contains(err.Error(), "format intent") {
		t.Fatalf("got %v", err)
	}
	v.wantUnmounted()
	must(t, unix.Unmount(n.path("state"), 0))
	v.up()
	v.down()
}

func TestAToolThatOnlyClaimsSuccessIsFoundOut(t *testing.T) {
	for _, tool := range []string{"mkfs.ext4", "mount"} {
		t.Run(tool, func(t *testing.T) {
			n := newNode(t)
			_, v := n.newVolume("a", "ext4", 0)
			n.wrapTool(tool, "exit 0")
			if err := v.stage(); err == nil || !strings.Contains(err.Error(), "reported success") {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestAHeldDeviceIsLeftAloneUntilItIsReleased(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "sleep")
	n := newNode(t)
	d, v := n.newVolume("a", "ext4", 0)
	writeFile(t, filepath.Join(d.sysDir(), "holders/dm-3/dm/name"), "mpatha\n")
	wantError(t, v.refusal("DeviceInUse", d), fault.Unavailable, "dm-3 (mpatha)")
	must(t, os.RemoveAll(filepath.Join(d.sysDir(), "holders")))

	exclusive, err := os.OpenFile(d.device(), os.O_RDONLY|unix.O_EXCL, 0)
	must(t, err)
	holder := exec.Command("sleep", "600")
	holder.Stdin = exclusive
	stop := start(t, holder)
	must(t, exclusive.Close())
	wantError(t, v.refusal("DeviceInUse", d), fault.Unavailable, fmt.Sprintf(`process %d ("sleep")`, holder.Process.Pid))
	stop()
	eventually(t, "the stage succeeds", func() bool { return v.stage() == nil })
	v.down()
}
