package device

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

const (
	gen1OS, gen1Temporary = "00000000-0000-8899-0000-000000000000", "00000000-0001-8899-0000-000000000000"
	scsi0, scsi1, scsi2   = "f8b3781a-1e82-4818-a1c3-63d806ec15bb", "f8b3781b-1e82-4818-a1c3-63d806ec15bb", "f8b3781c-1e82-4818-a1c3-63d806ec15bb"
	remote, local         = "MSFT NVMe Accelerator v1.0              ", "Microsoft NVMe Direct Disk v2           "
)

// tree is a sysfs and a device tree. Its nodes have a major number that is reserved for local use, and are never opened.
type tree struct {
	Finder
	t     *testing.T
	nodes uint32
}

func newTree(t *testing.T) *tree {
	testenv.NeedRoot(t)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	tr := &tree{Finder: Finder{SysRoot: dir + "/sys", DevRoot: dir + "/dev"}, t: t}
	tr.must(errors.Join(err, os.MkdirAll(tr.SysRoot+"/block", 0o755), os.Mkdir(tr.DevRoot, 0o755)))
	return tr
}

func (tr *tree) must(err error) {
	tr.t.Helper()
	if err != nil {
		tr.t.Fatal(err)
	}
}

func (tr *tree) write(path, content string) {
	tr.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content+"\n"), 0o644)))
}

func (tr *tree) node(name string) Number {
	tr.nodes++
	number := unix.Mkdev(60, tr.nodes)
	tr.must(unix.Mknod(filepath.Join(tr.DevRoot, name), unix.S_IFBLK|0o600, int(number)))
	return Number(number)
}

func (tr *tree) block(parent, dir string) {
	tr.write(dir+"/dev", tr.node(filepath.Base(dir)).String())
	tr.must(errors.Join(os.Symlink(parent, dir+"/device"), os.Symlink(dir, filepath.Join(tr.SysRoot, "block", filepath.Base(dir)))))
}

func (tr *tree) scsi(name, controller string, host, lun int) {
	bus := filepath.Join(tr.SysRoot, "devices/VMBUS:01", controller)
	tr.write(bus+"/device_id", "{"+controller+"}")
	parent := fmt.Sprintf("%s/host%d/target%[2]d:0:0/%[2]d:0:0:%d", bus, host, lun)
	tr.block(parent, parent+"/block/"+name)
}

func (tr *tree) nvme(name, controller, model string, namespace int) {
	parent := filepath.Join(tr.SysRoot, "devices/pci/nvme", controller)
	tr.write(parent+"/model", model)
	tr.write(filepath.Join(parent, name, "nsid"), fmt.Sprint(namespace))
	tr.block(parent, filepath.Join(parent, name))
}

func (tr *tree) link(path, name string) {
	path = filepath.Join(tr.DevRoot, "disk/azure", path)
	tr.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(filepath.Join(tr.DevRoot, name), path)))
}

func (tr *tree) want(lun int, name string, wantErr error) {
	tr.t.Helper()
	disk, err := tr.Find(lun)
	if !errors.Is(err, wantErr) || err == nil && disk.Path != filepath.Join(tr.DevRoot, name) {
		tr.t.Fatalf("LUN %d: got %q, %v; want %q, %v", lun, disk.Path, err, name, wantErr)
	}
	if again, err := tr.FindNumber(disk.Number); wantErr == nil && again != disk {
		tr.t.Fatalf("by its number, %+v is found as %+v, %v", disk, again, err)
	}
}

func TestTheControllerDecidesAmongDisksThatShareALUN(t *testing.T) {
	for seed := range uint64(8) {
		tr, random := newTree(t), rand.New(rand.NewPCG(seed, 0))
		names, hosts := random.Perm(6), random.Perm(4)
		name := func(i int) string { return "sd" + string(rune('a'+names[i])) }
		tr.scsi(name(0), gen1OS, hosts[0], 0)
		tr.scsi(name(1), gen1Temporary, hosts[1], 0)
		tr.scsi(name(2), scsi0, hosts[2], 0)
		tr.scsi(name(3), scsi0, hosts[2], 1)
		tr.want(0, "", ErrAbsent)
		tr.scsi(name(4), scsi1, hosts[3], 0)
		tr.scsi(name(5), scsi1, hosts[3], 10)
		tr.want(0, name(4), nil)
		tr.want(10, name(5), nil)
		tr.want(1, "", ErrAbsent)
	}
}

func TestNVMeDisksAreFoundByModelAndNamespace(t *testing.T) {
	tr := newTree(t)
	tr.nvme("nvme0n1", "nvme0", local, 2)
	tr.nvme("nvme0n2", "nvme0", local, 3)
	tr.nvme("nvme1n2", "nvme1", remote, 1)
	tr.want(0, "", ErrAbsent)
	tr.nvme("nvme1n7", "nvme1", remote, 2)
	tr.nvme("nvme1c1n7", "nvme1", remote, 2)
	tr.want(0, "nvme1n7", nil)
	tr.want(1, "", ErrAbsent)
}

func TestAmbiguityIsAnError(t *testing.T) {
	tr := newTree(t)
	tr.scsi("sdc", scsi1, 1, 0)
	tr.scsi("sdd", scsi2, 2, 0)
	tr.want(0, "", ErrAmbiguous)
	tr.scsi("sde", scsi1, 1, 1)
	tr.nvme("nvme0n1", "nvme0", remote, 3)
	tr.want(1, "", ErrAmbiguous)
	tr.node("x")
	tr.node("y")
	tr.link("scsi1/lun2", "x")
	tr.link("data/by-lun/2", "y")
	tr.want(2, "", ErrAmbiguous)
}

func TestLinksCountOnlyWhereSysfsHasNoAnswer(t *testing.T) {
	tr := newTree(t)
	tr.scsi("sda", scsi0, 0, 0)
	tr.scsi("sdc", scsi1, 1, 5)
	tr.nvme("nvme0n1", "nvme0", local, 1)
	for _, name := range []string{"unplaced", "temporary"} {
		tr.node(name)
	}
	tr.link("resource", "temporary")
	for lun, stale := range []string{"sda", "sdc", "nvme0n1", "temporary", "nothing"} {
		tr.link(fmt.Sprint("scsi1/lun", lun), stale)
		tr.want(lun, "", ErrAbsent)
	}
	tr.link("scsi1/lun5", "unplaced")
	tr.want(5, "sdc", nil)
	tr.must(os.Remove(tr.DevRoot + "/disk/azure/scsi1/lun5"))
	tr.link("data/by-lun/6", "unplaced")
	tr.want(6, "unplaced", nil)
}

func TestANodeThatSysfsDoesNotMatchIsNotUsed(t *testing.T) {
	tr := newTree(t)
	tr.scsi("sdc", scsi1, 1, 0)
	tr.must(os.Remove(tr.DevRoot + "/sdc"))
	tr.want(0, "", ErrAbsent)
	tr.node("sdc")
	tr.want(0, "", ErrAbsent)
}
