package plugin

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

const claimObject = "PersistentVolumeClaim/data"

// A ward is one published volume, under the eyes of a controller and a node plugin.
type ward struct {
	*pluginproc.Lab
	t                *testing.T
	api              *fakekube.Server
	controller, node *pluginproc.Plugin
	nodeFlags        []string
	vm               sim.Node
	disk             sim.Disk
	staging, target  string
	// renamed makes instance metadata name another disk in the volume's place.
	renamed atomic.Bool
}

// newWard publishes a volume with a filesystem or, given none, a raw one.
func newWard(t *testing.T, fsType string, mountFlags ...string) *ward {
	testenv.NeedRoot(t)
	testenv.NeedPrograms(t, "mount", "blkid", "dd", "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs")
	w := &ward{Lab: pluginproc.New(t, sim.Options{NoThrottling: true}, true), t: t}
	api, kubeconfig := startKube(w.Lab, fakekube.Options{Full: true})
	w.api, w.vm, w.disk = api, w.VM(sim.NodeSpec{Name: "vm"}), addDisk(t, w.Lab, sim.DiskSpec{Name: "disk", SKU: "Premium_LRS", SizeGiB: 1})
	node := fakekube.Node("vm", w.vm.ProviderID, "")
	node.Status.VolumesInUse = []corev1.UniqueVolumeName{corev1.UniqueVolumeName("kubernetes.io/csi/" + fakekube.Driver + "^" + w.disk.ID)}
	api.Put(node)
	metadata := httptest.NewServer(http.HandlerFunc(w.serveMetadata))
	t.Cleanup(metadata.Close)
	flags := []string{kubeconfig, "--metrics-address=127.0.0.1:0", "--secure-metrics-address=127.0.0.1:0", "--health-check-interval=200ms"}
	w.nodeFlags = append(slices.Clone(flags), "--metadata-endpoint="+metadata.URL, "--release-wait=1ms")
	w.controller, w.node = w.StartController(flags...), w.StartNode(w.vm, w.nodeFlags...)

	attach := publishing(w.disk.ID, "vm")
	if fsType != "" {
		attach.VolumeCapability.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: mountFlags}}
	}
	attached, err := w.controller.ControllerPublishVolume(t.Context(), attach)
	must(t, err)
	volume := fakekube.Volume("data", w.disk.ID)
	api.Put(volume, fakekube.Attachment(volume, "vm", attached.GetPublishContext()))

	dir := t.TempDir()
	w.staging, w.target = fmt.Sprintf("%s/%s/%x/globalmount", dir, fakekube.Driver, sha256.Sum256([]byte(w.disk.ID))), filepath.Join(dir, "target")
	must(t, os.MkdirAll(w.staging, 0o700))
	t.Cleanup(func() { _, _ = unix.Unmount(w.target, unix.MNT_DETACH), unix.Unmount(w.staging, unix.MNT_DETACH) })
	_, err = w.node.NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: w.disk.ID, PublishContext: attached.GetPublishContext(), StagingTargetPath: w.staging, VolumeCapability: attach.VolumeCapability,
	})
	must(t, err)
	_, err = w.node.NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: w.disk.ID, PublishContext: attached.GetPublishContext(), StagingTargetPath: w.staging, TargetPath: w.target, VolumeCapability: attach.VolumeCapability,
	})
	must(t, err)
	w.awaitSeries(w.node, "azdisk_volume_iops_limit", "")
	if health := w.nodeHealth(); health != "" || strings.Contains(scrapeVolumes(t, w.node)+scrapeVolumes(t, w.controller), "azdisk_volume_unhealthy{") {
		t.Fatalf("a sound volume is unhealthy: %s", health)
	}
	return w
}

func (w *ward) serveMetadata(reply http.ResponseWriter, req *http.Request) {
	truth := httptest.NewRecorder()
	w.FromNode(w.vm.ID).ServeHTTP(truth, req)
	body := truth.Body.String()
	if w.renamed.Load() {
		body = strings.ReplaceAll(body, w.disk.ID, sim.DiskID("another"))
	}
	reply.WriteHeader(truth.Code)
	_, _ = fmt.Fprint(reply, body)
}

// awaitSeries returns the value of a series about the claim that has a label.
func (w *ward) awaitSeries(p *pluginproc.Plugin, name, label string) (value float64) {
	w.t.Helper()
	series := regexp.MustCompile(`(?m)^` + name + `(\{claim_namespace="default".*persistentvolumeclaim="data".*\}) (.*)$`)
	w.Eventually(name+" "+label, func() bool {
		return slices.ContainsFunc(series.FindAllStringSubmatch(scrapeVolumes(w.t, p), -1), func(match []string) bool {
			value, _ = strconv.ParseFloat(match[2], 64)
			return strings.Contains(match[1], label)
		})
	})
	return value
}

func statuses(health *csi.VolumeHealth) (text string) {
	for _, entry := range health.GetHealthStatuses() {
		text += fmt.Sprintf("%s/%s ", entry.GetReason(), entry.GetStatus())
	}
	return strings.TrimSpace(text)
}

func (w *ward) nodeHealth() string {
	w.t.Helper()
	reply, err := w.node.NodeGetVolumeHealth(w.t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: w.disk.ID, VolumePublishPath: w.target})
	must(w.t, err)
	return statuses(reply.GetVolumeHealth())
}

func (w *ward) controllerHealth() (text string) {
	reply, err := w.controller.ControllerListVolumeHealth(w.t.Context(), &csi.ControllerListVolumeHealthRequest{})
	must(w.t, err)
	for _, entry := range reply.GetEntries() {
		text += statuses(entry)
	}
	return text
}

// wantReported looks for findings, each as "reason/status", in the metric, the event, the call and the manual.
func (w *ward) wantReported(p *pluginproc.Plugin, findings ...string) {
	w.t.Helper()
	call, section := w.nodeHealth, "Health findings of the node"
	if p == w.controller {
		call, section = w.controllerHealth, "Health findings of the controller"
	}
	for _, finding := range findings {
		reason, status, _ := strings.Cut(finding, "/")
		w.awaitSeries(p, "azdisk_volume_unhealthy", `reason="`+reason+`"`)
		awaitEvent(w.Lab, w.api, claimObject, reason)
		if got := call(); !strings.Contains(got, finding) {
			w.t.Errorf("the call says %q, want %s", got, finding)
		}
		if row := testenv.DocumentedRows(w.t, "../../docs/reference/reasons.md", section)[reason]; row == nil || !strings.Contains(row[0], status) {
			w.t.Errorf("%s is documented as %q", finding, row)
		}
	}
}

// overwrite changes the disk's bytes from outside the VM.
func (w *ward) overwrite(offset int64, content []byte) {
	image, err := w.Image(w.disk.ID)
	must(w.t, err)
	file, err := os.OpenFile(image, os.O_WRONLY, 0)
	must(w.t, err)
	defer file.Close()
	_, err = file.WriteAt(content, offset)
	must(w.t, err)
}

// locate finds a block-aligned text on the disk.
func (w *ward) locate(text []byte) int64 {
	image, err := w.Image(w.disk.ID)
	must(w.t, err)
	file, err := os.Open(image)
	must(w.t, err)
	defer file.Close()
	block := make([]byte, 4096)
	for offset := int64(0); ; offset += int64(len(block)) {
		offset, err = file.Seek(offset, unix.SEEK_DATA)
		must(w.t, err)
		_, err = file.ReadAt(block, offset)
		if must(w.t, err); bytes.HasPrefix(block, text) {
			return offset
		}
	}
}

// failExt4 takes the kernel's own path for an error that it has found.
func (w *ward) failExt4() {
	var stat unix.Stat_t
	must(w.t, unix.Stat(w.staging, &stat))
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	must(w.t, err)
	must(w.t, os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), "trigger_fs_error"), []byte("a test"), 0))
}

func TestADiskDetachedUnderItsPodIsReportedByBothSides(t *testing.T) {
	for _, fsType := range []string{"ext4", ""} {
		t.Run(fsType, func(t *testing.T) {
			w := newWard(t, fsType)
			must(t, w.Detach(w.vm.ID, w.disk.ID))
			w.wantReported(w.node, "BrokenMount/INACCESSIBLE")
			w.wantReported(w.controller, "DiskDetached/INACCESSIBLE")
			must(t, w.RemoveDisk(w.disk.ID))
			w.wantReported(w.controller, "DiskMissing/DATA_LOSS")
			_, err := w.controller.ControllerGetVolumeHealth(t.Context(), &csi.ControllerGetVolumeHealthRequest{VolumeId: w.disk.ID})
			wantCode(t, err, codes.NotFound)
		})
	}
}

func TestAFailedVMAndAnotherDiskAtARawVolumesLUNAreReported(t *testing.T) {
	w := newWard(t, "")
	w.Inject(sim.Fault{Kinds: sim.VMWrites, Count: 1, Effect: sim.Fail{Code: "InternalDiskManagementError"}})
	must(t, w.StartWrite(w.vm.ID, nil, nil))
	w.wantReported(w.controller, "VMFailed/DEGRADED")

	w.renamed.Store(true)
	w.wantReported(w.node, "DeviceChanged/INACCESSIBLE")
	w.renamed.Store(false)
	awaitEvent(w.Lab, w.api, claimObject, "VolumeRecovered")
}

func TestOtherContentsUnderAMountAreReported(t *testing.T) {
	w := newWard(t, "xfs")
	// A frozen filesystem does not write its own superblock back.
	const freeze, thaw = 0xc0045877, 0xc0045878
	dir, err := os.Open(w.staging)
	must(t, err)
	defer dir.Close()
	must(t, unix.IoctlSetInt(int(dir.Fd()), freeze, 0))
	defer func() { must(t, unix.IoctlSetInt(int(dir.Fd()), thaw, 0)) }()
	w.overwrite(0, make([]byte, 512))
	w.wantReported(w.node, "DeviceChanged/INACCESSIBLE")
}

func TestFilesystemErrorsAreReported(t *testing.T) {
	t.Run("ext4 that goes on", func(t *testing.T) {
		w := newWard(t, "ext4", "errors=continue")
		w.failExt4()
		w.wantReported(w.node, "FilesystemErrors/DEGRADED")
	})
	t.Run("ext4 that turns read-only", func(t *testing.T) {
		w := newWard(t, "ext4", "errors=remount-ro")
		w.failExt4()
		w.wantReported(w.node, "FilesystemReadOnly/DEGRADED", "FilesystemErrors/DEGRADED")
	})
	t.Run("btrfs with a rotten block", func(t *testing.T) {
		w := newWard(t, "btrfs")
		path, content := filepath.Join(w.target, "file"), bytes.Repeat([]byte("precious"), 8192)
		must(t, os.WriteFile(path, content, 0o600))
		must(t, exec.Command("sync", path).Run())
		w.overwrite(w.locate(content[:4096]), []byte("rot"))
		must(t, exec.Command("dd", "if="+path, "iflag=nocache", "count=0").Run())
		if _, err := os.ReadFile(path); err == nil {
			t.Fatal("the damage did not show")
		}
		w.wantReported(w.node, "FilesystemErrors/DEGRADED")
	})
	t.Run("xfs with a rotten inode index", func(t *testing.T) {
		w := newWard(t, "xfs")
		// The last of mkfs's four allocation groups starts with its headers and the roots of its indexes.
		w.overwrite(3<<28+4096, bytes.Repeat([]byte("rot!"), 4*1024))
		for i := range 4 { // New directories go to each group in turn.
			_ = os.Mkdir(filepath.Join(w.target, strconv.Itoa(i)), 0o700)
		}
		w.wantReported(w.node, "FilesystemErrors/DEGRADED")
	})
}

func TestALostStagingMountIsReportedAndAnUnstagedVolumeIsForgotten(t *testing.T) {
	w := newWard(t, "ext4")
	w.Eventually("the unmount", func() bool { return unix.Unmount(w.staging, 0) == nil })
	w.wantReported(w.node, "NotStaged/INACCESSIBLE")

	w.Eventually("the teardown", func() bool {
		_, err := w.node.NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: w.disk.ID, TargetPath: w.target})
		if err == nil {
			_, err = w.node.NodeUnstageVolume(t.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: w.disk.ID, StagingTargetPath: w.staging})
		}
		return err == nil
	})
	w.Eventually("the series to end", func() bool { return !strings.Contains(scrapeVolumes(t, w.node), "azdisk_volume_") })
	_, err := w.node.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: w.disk.ID})
	wantCode(t, err, codes.NotFound)
	_, err = w.node.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: w.disk.ID, StagingTargetPath: "relative"})
	wantCode(t, err, codes.InvalidArgument)
}

func TestIOIsCountedByClaimBesideTheLimits(t *testing.T) {
	w := newWard(t, "")
	const writes, size = 300, 8192
	written := func() (operations, bytes float64) {
		return w.awaitSeries(w.node, "azdisk_volume_operations_total", `direction="write"`), w.awaitSeries(w.node, "azdisk_volume_bytes_total", `direction="write"`)
	}
	// A loop device keeps the counts of its earlier users.
	operationsBefore, bytesBefore := written()
	must(t, exec.Command("dd", "if=/dev/zero", "of="+w.target, fmt.Sprint("bs=", size), fmt.Sprint("count=", writes), "oflag=direct", "conv=nocreat").Run())
	if operations, bytes := written(); operations-operationsBefore != writes || bytes-bytesBefore != writes*size {
		t.Errorf("counted %v writes of %v bytes in all", operations-operationsBefore, bytes-bytesBefore)
	}
	truth, _ := w.Disk(w.disk.ID)
	for name, want := range map[string]int{"azdisk_volume_iops_limit": truth.IOPS, "azdisk_volume_throughput_limit_bytes": truth.MBps * 1e6} {
		if got := w.awaitSeries(w.node, name, ""); got != float64(want) {
			t.Errorf("%s is %v, want %d", name, got, want)
		}
	}
	w.renamed.Store(true)
	w.awaitSeries(w.node, "azdisk_volume_unhealthy", "")
	metrics := scrapeVolumes(t, w.node)
	for name := range testenv.DocumentedRows(t, "../../docs/reference/metrics.md", "Each volume") {
		// This volume is raw. The dashboard's test needs that series of a filesystem.
		if want := name != "azdisk_volume_full_ratio"; strings.Contains(metrics, "# TYPE "+name+" ") != want {
			t.Errorf("%s is documented, and should be exported: %v", name, want)
		}
	}
}

func TestAVolumeThatAnotherPluginStagedIsWatchedToo(t *testing.T) {
	w := newWard(t, "ext4", "errors=continue")
	w.node.Signal(syscall.SIGTERM)
	w.node = w.StartNode(w.vm, append(w.nodeFlags, "--state-dir="+t.TempDir())...)
	w.awaitSeries(w.node, "azdisk_volume_operations_total", "")
	w.failExt4()
	w.wantReported(w.node, "FilesystemErrors/DEGRADED")
}

func TestOnlyAnAuthorisedCallerLearnsOfAVolume(t *testing.T) {
	w := newWard(t, "")
	must(t, w.Detach(w.vm.ID, w.disk.ID))
	w.awaitSeries(w.controller, "azdisk_volume_unhealthy", "")
	for _, plugin := range []*pluginproc.Plugin{w.controller, w.node} {
		seen := scrape(t, plugin)
		if !strings.Contains(seen, "azdisk_health_last_check_timestamp_seconds") {
			t.Error("the open port lacks the driver's own metrics")
		}
		for token, want := range map[string]int{"": http.StatusUnauthorized, "stranger": http.StatusForbidden} {
			status, body := get(t, "https://"+plugin.Address("secure metrics")+"/metrics", token)
			if seen += body; status != want {
				t.Errorf("token %q got %d, want %d", token, status, want)
			}
		}
		for _, private := range []string{w.disk.ID, `"data"`, `"default"`} {
			if strings.Contains(seen, private) {
				t.Errorf("a stranger sees %s", private)
			}
		}
	}
}
