package guest_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

const mib = int64(1) << 20

// A controller is a virtio SCSI controller that stands in for one of Hyper-V's.
type controller struct {
	name, slot, hyperVID string
	// tellsGuest is false for one that announces neither disks nor sizes, so that only the plugin's rescans find them.
	tellsGuest bool
}

var (
	system      = controller{"system", "10", "f8b3781a-1e82-4818-a1c3-63d806ec15bb", true}
	silent      = controller{"silent", "11", "f8b3781b-1e82-4818-a1c3-63d806ec15bb", false}
	talkative   = controller{"talkative", "12", "f8b3781c-1e82-4818-a1c3-63d806ec15bb", true}
	controllers = []controller{system, silent, talkative}
)

func (c controller) sysDir() string { return "/sys/devices/pci0000:00/0000:00:" + c.slot + ".0" }

var (
	monitor    *bufio.ReadWriter
	plugin     csi.NodeClient
	imagesUsed int
	// listed maps a LUN to the disk that instance metadata names there.
	listed sync.Map
)

func setUpGuest() error {
	ports, _ := filepath.Glob("/dev/vport*p1")
	if len(ports) != 1 {
		return errors.New("the line to QEMU's monitor is missing")
	}
	port, err := os.OpenFile(ports[0], os.O_RDWR, 0)
	if err != nil {
		return err
	}
	monitor = bufio.NewReadWriter(bufio.NewReader(port), bufio.NewWriter(port))
	_, err = command("qmp_capabilities", arguments{})
	for _, c := range controllers {
		err = errors.Join(err, c.poseAsHyperV())
	}
	return errors.Join(err, startPlugin())
}

// poseAsHyperV adds the one file that virtio lacks, device_id. Nothing can be
// made in sysfs, so the controller's directory is covered, and the real one is put back below it.
func (c controller) poseAsHyperV() error {
	found, _ := filepath.Glob(c.sysDir() + "/virtio*")
	if len(found) != 1 {
		return fmt.Errorf("the controller %s is missing", c.name)
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, found[0], unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	return errors.Join(err,
		unix.Mount("tmpfs", c.sysDir(), "tmpfs", 0, ""),
		os.WriteFile(c.sysDir()+"/device_id", []byte("{"+c.hyperVID+"}\n"), 0o444),
		os.Mkdir(found[0], 0o755),
		unix.MoveMount(tree, "", unix.AT_FDCWD, found[0], unix.MOVE_MOUNT_F_EMPTY_PATH))
}

func startPlugin() error {
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var disks []string
		for lun, id := range listed.Range {
			disks = append(disks, fmt.Sprintf(`{"lun": "%d", "managedDisk": {"id": %q}}`, lun, id))
		}
		fmt.Fprintf(w, `{"storageProfile": {"dataDisks": [%s]}}`, strings.Join(disks, ","))
	}))
	log, err := os.Create("/tmp/plugin.log")
	if err != nil {
		return err
	}
	const socket = "unix:///tmp/csi.sock"
	cmd := exec.Command("azdisk-csi", "--endpoint="+socket, "--nodeid=guest", "--metadata-endpoint="+metadata.URL,
		"--remove-not-ready-taint=false", "--enable-perf-optimization", "--device-wait=15s", "--metadata-wait=20s", "--release-wait=1ns")
	cmd.Stdout, cmd.Stderr = log, log
	conn, err := grpc.NewClient(socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: time.Second, Multiplier: 1, MaxDelay: time.Second}, MinConnectTimeout: time.Minute}))
	plugin = csi.NewNodeClient(conn)
	return errors.Join(err, cmd.Start())
}

type arguments = map[string]any

// command runs one command on QEMU's monitor.
func command(name string, args arguments) (json.RawMessage, error) {
	if err := errors.Join(json.NewEncoder(monitor).Encode(arguments{"execute": name, "arguments": args}), monitor.Flush()); err != nil {
		return nil, err
	}
	for {
		var reply struct{ Return, Error json.RawMessage }
		line, err := monitor.ReadBytes('\n')
		if err := errors.Join(err, json.Unmarshal(line, &reply)); err != nil {
			return nil, err
		}
		if reply.Error != nil {
			return nil, fmt.Errorf("%s: %s", name, reply.Error)
		}
		if reply.Return != nil {
			return reply.Return, nil
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func qemu(t *testing.T, name string, args arguments) string {
	t.Helper()
	reply, err := command(name, args)
	check(t, err)
	return string(reply)
}

func set(t *testing.T, path, value string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(value), 0))
}

// await polls for a path that matches a pattern.
func await(t *testing.T, pattern string) string {
	t.Helper()
	for range 1200 {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return found[0]
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.Fatalf("%s did not appear", pattern)
	return ""
}

// A disk is an image on the host.
type disk struct {
	t    *testing.T
	name string
	size int64

	// These say where it is plugged in. plugs names the device to QEMU.
	controller controller
	lun, plugs int
	plugged    bool
}

func newDisk(t *testing.T, size int64) *disk {
	d := &disk{t: t, name: fmt.Sprint("disk", imagesUsed)}
	imagesUsed++
	qemu(t, "blockdev-add", arguments{"node-name": d.name, "driver": "raw", "file": arguments{"driver": "file", "filename": d.name}})
	d.resize(size)
	t.Cleanup(func() {
		if d.plugged {
			d.remove()
		}
	})
	return d
}

func (d *disk) id() string {
	return "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/" + d.name
}

func (d *disk) resize(size int64) {
	d.size = size
	qemu(d.t, "block_resize", arguments{"node-name": d.name, "size": size})
}

func (d *disk) clone() *disk {
	c := newDisk(d.t, d.size)
	qemu(d.t, "blockdev-backup", arguments{"job-id": "clone", "device": d.name, "target": c.name, "sync": "full"})
	for qemu(d.t, "query-jobs", arguments{}) != "[]" {
		time.Sleep(100 * time.Millisecond)
	}
	return c
}

func (d *disk) plug(c controller, lun int) *disk {
	d.controller, d.lun, d.plugs, d.plugged = c, lun, d.plugs+1, true
	qemu(d.t, "device_add", arguments{
		"driver": "scsi-hd", "id": fmt.Sprint(d.name, "-", d.plugs), "drive": d.name,
		"bus": c.name + ".0", "scsi-id": 0, "lun": lun, "vendor": "Msft", "product": "Virtual Disk",
	})
	if c != system {
		listed.Store(lun, d.id())
	}
	return d
}

// unplug takes the disk away. On the silent controller, the guest keeps its device.
func (d *disk) unplug() {
	qemu(d.t, "device_del", arguments{"id": fmt.Sprint(d.name, "-", d.plugs)})
	if d.plugged = false; d.controller != system {
		listed.Delete(d.lun)
	}
}

// remove takes the disk away, and has the guest drop its device.
func (d *disk) remove() {
	d.unplug()
	for {
		found, _ := filepath.Glob(d.scsiPattern())
		if len(found) == 0 {
			return
		}
		if !d.controller.tellsGuest {
			set(d.t, found[0]+"/delete", "1")
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (d *disk) scsiPattern() string {
	return d.controller.sysDir() + "/virtio*/host*/target*/*:0:0:" + strconv.Itoa(d.lun)
}

func (d *disk) device() string {
	path := await(d.t, "/dev/"+filepath.Base(await(d.t, d.scsiPattern()+"/block/*")))
	// The kernel makes the node a moment before it can be opened.
	for range 1200 {
		if fd, err := unix.Open(path, unix.O_RDONLY, 0); err == nil {
			check(d.t, unix.Close(fd))
			break
		} else if !errors.Is(err, unix.ENXIO) {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	return path
}

// checksum reads the whole disk, past the page cache.
func (d *disk) checksum() uint32 {
	file, err := os.OpenFile(d.device(), os.O_RDONLY|unix.O_DIRECT, 0)
	check(d.t, err)
	defer file.Close()
	aligned, err := unix.Mmap(-1, 0, int(mib), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	check(d.t, err)
	sum := crc32.NewIEEE()
	_, err = io.CopyBuffer(sum, io.LimitReader(file, d.size), aligned)
	check(d.t, errors.Join(err, unix.Munmap(aligned)))
	return sum.Sum32()
}

// An nvmeSubsystem is served by the guest's own NVMe target, since QEMU can neither hot-plug a namespace nor set a model.
type nvmeSubsystem struct {
	t   *testing.T
	dir string
}

const nvmeTarget = "/sys/kernel/config/nvmet"

var openNVMePort = sync.OnceValue(func() error {
	err := os.Mkdir(nvmeTarget+"/ports/1", 0o755)
	for name, value := range map[string]string{"trtype": "tcp", "adrfam": "ipv4", "traddr": "127.0.0.1", "trsvcid": "4420"} {
		err = errors.Join(err, os.WriteFile(nvmeTarget+"/ports/1/addr_"+name, []byte(value), 0))
	}
	return err
})

func newNVMeSubsystem(t *testing.T, name, model string) nvmeSubsystem {
	s := nvmeSubsystem{t, nvmeTarget + "/subsystems/" + name}
	check(t, errors.Join(openNVMePort(), os.Mkdir(s.dir, 0o755)))
	set(t, s.dir+"/attr_allow_any_host", "1")
	set(t, s.dir+"/attr_model", model)
	check(t, os.Symlink(s.dir, nvmeTarget+"/ports/1/subsystems/"+name))
	set(t, "/dev/nvme-fabrics", "transport=tcp,traddr=127.0.0.1,trsvcid=4420,keep_alive_tmo=120,nqn="+name)
	return s
}

func (s nvmeSubsystem) namespace(id int) string { return fmt.Sprint(s.dir, "/namespaces/", id) }

// serve shows a disk, which must be plugged into the system controller, as a namespace.
func (s nvmeSubsystem) serve(id int, d *disk) {
	check(s.t, os.Mkdir(s.namespace(id), 0o755))
	set(s.t, s.namespace(id)+"/device_path", d.device())
	set(s.t, s.namespace(id)+"/enable", "1")
	s.t.Cleanup(func() { _ = os.Remove(s.namespace(id)) })
}
