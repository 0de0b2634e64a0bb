package node_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

const (
	mib = int64(1) << 20
	// smallDisk suits ext. xfs and btrfs need largeDisk.
	smallDisk = 64 * mib
	largeDisk = 320 * mib

	dataController = "f8b3781b-1e82-4818-a1c3-63d806ec15bb"
	thisVM         = "11111111-2222-3333-4444-555555555555"
)

// A vm is a machine as the node plugin sees it: sys and dev trees laid out as
// on Azure, with loop devices for disks, and an instance metadata service.
type vm struct {
	t        testing.TB
	dir      string
	metadata *metadata
	devices  int
}

func newVM(t testing.TB) *vm {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedPrograms(t, "mount", "blkid", "mkfs.ext4", "e2fsck", "resize2fs", "debugfs", "mkfs.xfs", "xfs_growfs", "mkfs.btrfs", "btrfs")
	if noIsolation != "" {
		testenv.Lacks(t, noIsolation)
	}
	// A tmpfs is quick, holds sparse files of any size, and takes every mount below it along when it goes.
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	m := &vm{t: t, dir: dir, metadata: newMetadata(t)}
	for _, sub := range []string{"sys/block", "sys/class/scsi_host", "dev", "disks"} {
		must(t, os.MkdirAll(m.path(sub), 0o755))
	}
	writeFile(t, m.path("sys/devices", dataController, "device_id"), "{"+dataController+"}\n")
	return m
}

func (m *vm) path(elements ...string) string {
	return filepath.Join(append([]string{m.dir}, elements...)...)
}

// A disk is a managed disk: a sparse file, and a loop device while it is attached.
type disk struct {
	vm       *vm
	id       string
	uniqueID string
	origin   string
	file     string

	lun    int
	name   string
	loop   *os.File
	number uint64
}

func diskID(name string) string {
	return "/subscriptions/s/resourceGroups/Group/providers/Microsoft.Compute/disks/" + name
}

func (m *vm) newDisk(name string, size int64) *disk {
	d := &disk{vm: m, id: diskID(name), uniqueID: uuid.NewString(), origin: "empty"}
	d.file = m.path("disks", d.uniqueID)
	writeFile(m.t, d.file, "")
	must(m.t, os.Truncate(d.file, size))
	m.t.Cleanup(func() {
		if d.loop != nil {
			must(m.t, d.loop.Close())
		}
	})
	return d
}

// clone copies what has reached the disk, as a snapshot does.
func (d *disk) clone(name string) *disk {
	c := d.vm.newDisk(name, 0)
	c.origin = "copy"
	run(d.vm.t, "cp", "--sparse=always", d.file, c.file)
	return c
}

// attach makes the disk appear at a LUN, and instance metadata say so.
func (d *disk) attach(lun int) *disk {
	d.vm.metadata.list(lun, d.id)
	return d.plug(lun)
}

// attachFailing attaches the disk through a second loop device, so that its I/O can be made to fail from an offset on.
func (d *disk) attachFailing(lun int) (failFrom func(offset int64)) {
	t, file := d.vm.t, d.file
	lower := newLoop(t, file)
	t.Cleanup(func() { must(t, lower.Close()) })
	d.file = lower.Name()
	d.attach(lun).file = file
	return func(offset int64) {
		must(t, errors.Join(os.Truncate(file, offset), unix.IoctlSetInt(int(lower.Fd()), unix.LOOP_SET_CAPACITY, 0)))
	}
}

func (d *disk) detach() {
	d.vm.metadata.list(d.lun, "")
	d.unplug()
}

// plug makes the disk appear, and leaves instance metadata behind.
func (d *disk) plug(lun int) *disk {
	m, t := d.vm, d.vm.t
	m.devices++
	d.lun, d.name, d.loop = lun, "sd"+strconv.Itoa(m.devices), newLoop(t, d.file)
	d.number = deviceNumber(t, d.loop.Name())
	must(t, unix.Mknod(d.device(), unix.S_IFBLK|0o600, int(d.number)))
	scsi := filepath.Dir(filepath.Dir(d.sysDir()))
	writeFile(t, filepath.Join(d.sysDir(), "dev"), fmt.Sprintf("%d:%d\n", unix.Major(d.number), unix.Minor(d.number)))
	writeFile(t, filepath.Join(scsi, "rescan"), "")
	must(t, os.Symlink(scsi, filepath.Join(d.sysDir(), "device")))
	must(t, os.Symlink(d.sysDir(), m.path("sys/block", d.name)))
	return d
}

func (d *disk) unplug() {
	m := d.vm
	must(m.t, errors.Join(os.Remove(m.path("sys/block", d.name)), os.RemoveAll(filepath.Dir(filepath.Dir(d.sysDir()))), os.Remove(d.device()), d.loop.Close()))
	d.loop = nil
}

// yank removes the disk from under its users, whose I/O fails from then on.
func (d *disk) yank() {
	kept := d.file + "+"
	run(d.vm.t, "cp", "--sparse=always", d.file, kept)
	d.resize(0)
	d.file = kept
	d.detach()
}

func (d *disk) device() string { return d.vm.path("dev", d.name) }

func (d *disk) sysDir() string {
	return d.vm.path("sys/devices", dataController, "host1/target1:0:0", "1:0:0:"+strconv.Itoa(d.lun), "block", d.name)
}

func (d *disk) size() int64 {
	info, err := os.Stat(d.file)
	must(d.vm.t, err)
	return info.Size()
}

func (d *disk) resize(size int64) {
	must(d.vm.t, os.Truncate(d.file, size))
	if d.loop != nil {
		must(d.vm.t, unix.IoctlSetInt(int(d.loop.Fd()), unix.LOOP_SET_CAPACITY, 0))
	}
}

func (d *disk) writeAt(offset int64, content []byte) {
	file, err := os.OpenFile(d.file, os.O_WRONLY, 0)
	must(d.vm.t, err)
	_, err = file.WriteAt(content, offset)
	must(d.vm.t, errors.Join(err, file.Close()))
}

// checksum covers every byte of the disk, and reads only those that were ever written.
func (d *disk) checksum() string {
	t := d.vm.t
	if d.loop != nil {
		must(t, d.loop.Sync())
	}
	file, err := os.Open(d.file)
	must(t, err)
	defer file.Close()
	sum, block, zeros := sha256.New(), make([]byte, 4096), make([]byte, 4096)
	for offset := int64(0); ; offset += int64(len(block)) {
		if offset, err = file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return fmt.Sprintf("%d:%x", d.size(), sum.Sum(nil))
		}
		must(t, err)
		_, err = io.ReadFull(file, block)
		must(t, err)
		if !bytes.Equal(block, zeros) {
			fmt.Fprintln(sum, offset)
			sum.Write(block)
		}
	}
}

// newLoop makes a loop device that ends with its last user.
func newLoop(t testing.TB, path string) *os.File {
	backing, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer backing.Close()
	control, err := os.Open("/dev/loop-control")
	must(t, err)
	defer control.Close()
	for {
		index, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		must(t, err)
		loop, err := os.OpenFile("/dev/loop"+strconv.Itoa(index), os.O_RDWR, 0)
		if err == nil {
			config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_PARTSCAN}}
			copy(config.Info.File_name[:], filepath.Base(path)) // mkfs.btrfs tells loop devices apart by this.
			if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
				return loop
			}
			loop.Close()
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			t.Fatal(err)
		}
	}
}

func deviceNumber(t testing.TB, path string) uint64 {
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	return stat.Rdev
}

// metadata is an instance metadata service.
type metadata struct {
	url string

	mu       sync.Mutex
	compute  map[string]any
	disks    map[int]string
	status   int
	requests int
	// failAfter, if set, is the last request that is answered.
	failAfter int
	// throttled is how many of the next requests get a 429.
	throttled int
}

func newMetadata(t testing.TB) *metadata {
	m := &metadata{
		compute: map[string]any{"vmId": thisVM, "name": "vm1", "location": "EastUS2", "zone": "1", "vmSize": "Standard_D8s_v3"},
		disks:   map[int]string{}, status: http.StatusOK,
	}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *metadata) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	if m.requests++; m.failAfter > 0 && m.requests > m.failAfter {
		m.status = http.StatusInternalServerError
	}
	status, reply := m.status, maps.Clone(m.compute)
	if m.throttled > 0 {
		status, m.throttled = http.StatusTooManyRequests, m.throttled-1
	}
	var disks []any
	for lun, id := range m.disks {
		disks = append(disks, map[string]any{"lun": strconv.Itoa(lun), "managedDisk": map[string]string{"id": id}})
	}
	m.mu.Unlock()
	switch {
	case status == neverAnswers:
		<-r.Context().Done()
	case r.Header.Get("Metadata") != "true" || r.URL.Path != "/metadata/instance/compute":
		w.WriteHeader(http.StatusBadRequest)
	default:
		reply["storageProfile"] = map[string]any{"dataDisks": disks}
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(reply)
	}
}

const neverAnswers = 0

func (m *metadata) change(edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
}

// list names the disk at a LUN, or none.
func (m *metadata) list(lun int, id string) {
	m.change(func() {
		if m.disks[lun] = id; id == "" {
			delete(m.disks, lun)
		}
	})
}

func (m *metadata) answerWith(status int) { m.change(func() { m.status = status }) }
func (m *metadata) set(key, value string) { m.change(func() { m.compute[key] = value }) }

func (m *metadata) requestCount() (count int) {
	m.change(func() { count = m.requests })
	return count
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o755))
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func run(t testing.TB, name string, args ...string) string {
	t.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return string(bytes.TrimSpace(output))
}

// eventually waits for something that must happen, however slow the machine is.
func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
