package node_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/monitor"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// A node is a VM with the node service running in this process.
type node struct {
	*vm
	*driver.Node
	stop     func()
	watch    func(context.Context, time.Duration, monitor.Cluster)
	config   plugin.NodeOptions
	registry *prometheus.Registry

	mu     sync.Mutex
	events []string
}

type option = func(*plugin.NodeOptions)

func withoutMetadata(c *plugin.NodeOptions) { c.MetadataEndpoint = "" }
func trustingLUNs(c *plugin.NodeOptions)    { c.TrustLUN = true }

// metadataWait is for tests that sit the wait out. The others have a minute, and so do not depend on how soon metadata answers.
func metadataWait(wait time.Duration) option {
	return func(c *plugin.NodeOptions) { c.MetadataWait = wait }
}

func (m *vm) nodeConfig() plugin.NodeOptions {
	return plugin.NodeOptions{
		NodeID: "node-1", SysRoot: m.path("sys"), DevRoot: m.path("dev"), StateDir: m.path("state"),
		MetadataEndpoint: m.metadata.url, MetadataWait: time.Minute, MaxConcurrentFormat: 2,
	}
}

func newNode(t testing.TB, options ...option) *node {
	t.Helper()
	n := &node{vm: newVM(t)}
	n.config = n.nodeConfig()
	n.config.Events = n
	n.restart(options...)
	t.Cleanup(func() { n.stop() })
	return n
}

func (n *node) restart(options ...option) {
	if n.Node != nil {
		n.stop()
	}
	for _, apply := range options {
		apply(&n.config)
	}
	n.registry = prometheus.NewRegistry()
	n.config.Metrics = n.registry
	running, err := plugin.NewNode(n.config)
	must(n.t, err)
	n.Node, n.stop, n.watch = running.Service, running.Close, func(ctx context.Context, interval time.Duration, records monitor.Cluster) {
		running.WatchVolumes(ctx, interval, records, nil, nil)
	}
}

// forget makes this a node that has never seen any volume.
func (n *node) forget() {
	must(n.t, os.RemoveAll(n.config.StateDir))
	n.restart()
}

func (n *node) Record(event cluster.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = append(n.events, string(event.Reason)+": "+event.Message)
}

// event returns the last message with a reason, or nothing.
func (n *node) event(reason string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, event := range slices.Backward(n.events) {
		if strings.HasPrefix(event, reason+": ") {
			return event
		}
	}
	return ""
}

// counter sums a metric over the series that have the given label value, or over all.
func (n *node) counter(name, label string) (sum float64) {
	families, err := n.registry.Gather()
	must(n.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == name && (label == "" || series.GetLabel()[0].GetValue() == label) {
				sum += series.GetCounter().GetValue()
			}
		}
	}
	return sum
}

// A volume is what kubelet knows: its publish context stays as it was at the attach.
type volume struct {
	node       *node
	t          testing.TB
	id         string
	attachment map[string]string
	attributes map[string]string
	// fsType is "block" for a raw volume.
	fsType          string
	flags           []string
	mode            csi.VolumeCapability_AccessMode_Mode
	staging, target string
}

const block = "block"

func sizeFor(fsType string) int64 {
	if fsType == "xfs" || fsType == "btrfs" {
		return largeDisk
	}
	return smallDisk
}

func (d *disk) volume(fsType string) *volume {
	name := path.Base(d.id)
	v := &volume{
		t: d.vm.t, id: d.id, fsType: fsType, attributes: map[string]string{},
		mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER,
		attachment: map[string]string{
			"LUN": strconv.Itoa(d.lun), "diskUniqueID": d.uniqueID, "diskOrigin": d.origin,
			"diskSizeBytes": strconv.FormatInt(d.size(), 10), "vmID": thisVM, "attachedAt": time.Now().Format(time.RFC3339),
		},
		staging: d.vm.path("kubelet/plugins", name, "global mount"), target: d.vm.path("kubelet/pods/1", name),
	}
	must(v.t, errors.Join(os.MkdirAll(v.staging, 0o750), os.MkdirAll(filepath.Dir(v.target), 0o750)))
	return v
}

func (n *node) volume(d *disk, fsType string) *volume {
	v := d.volume(fsType)
	v.node = n
	return v
}

// newVolume attaches a new disk.
func (n *node) newVolume(name, fsType string, lun int) (*disk, *volume) {
	d := n.newDisk(name, sizeFor(fsType)).attach(lun)
	return d, n.volume(d, fsType)
}

// usedVolume attaches a disk that this node has formatted, and whose file "data" holds its name. Its attachment is old.
func (n *node) usedVolume(name, fsType string, lun int) (*disk, *volume) {
	n.t.Helper()
	d, v := n.newVolume(name, fsType, lun)
	v.up()
	v.write(name)
	v.down()
	return d, v.old()
}

// legacyDisk has a filesystem that another plugin made, whose file "data" holds its name.
func (m *vm) legacyDisk(name string) *disk {
	d := m.newDisk(name, smallDisk)
	d.makeExt4(name)
	return d
}

func (d *disk) makeExt4(content string) {
	seed := d.vm.path("seed", d.uniqueID)
	writeFile(d.vm.t, filepath.Join(seed, "data"), content)
	run(d.vm.t, "mkfs.ext4", "-q", "-F", "-b", "4096", "-d", seed, d.file)
}

// old is the volume long after its attach.
func (v *volume) old() *volume {
	v.attachment["attachedAt"] = time.Now().Add(-time.Hour).Format(time.RFC3339)
	return v
}

// confirm makes the node sure of a volume that it has staged before. With a new attachment, it may not have waited for metadata.
func (v *volume) confirm() {
	v.old().up()
	v.down()
}

// onlyLUN is the volume as another controller attached it.
func (v *volume) onlyLUN() *volume {
	v.attachment = map[string]string{"LUN": v.attachment["LUN"]}
	return v
}

func (v *volume) with(flags ...string) *volume {
	changed := *v
	changed.flags = flags
	return &changed
}

// secondPod is the volume with another target.
func (v *volume) secondPod() *volume {
	changed := *v
	changed.target += "-2"
	return &changed
}

func (v *volume) capability() *csi.VolumeCapability {
	c := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: v.mode}}
	c.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: v.fsType, MountFlags: v.flags}}
	if v.fsType == block {
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return c
}

func (v *volume) stageRequest() *csi.NodeStageVolumeRequest {
	return &csi.NodeStageVolumeRequest{VolumeId: v.id, PublishContext: v.attachment, VolumeContext: v.attributes, VolumeCapability: v.capability(), StagingTargetPath: v.staging}
}

func (v *volume) publishRequest(readOnly bool) *csi.NodePublishVolumeRequest {
	return &csi.NodePublishVolumeRequest{
		VolumeId: v.id, PublishContext: v.attachment, VolumeContext: v.attributes, VolumeCapability: v.capability(),
		StagingTargetPath: v.staging, TargetPath: v.target, Readonly: readOnly,
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (v *volume) stageUntil(ctx context.Context) error {
	return errorOf(v.node.NodeStageVolume(ctx, v.stageRequest()))
}

func (v *volume) stage() error { return v.stageUntil(v.t.Context()) }

func (v *volume) publishUntil(ctx context.Context) error {
	return errorOf(v.node.NodePublishVolume(ctx, v.publishRequest(false)))
}

func (v *volume) publish() error { return v.publishUntil(v.t.Context()) }

func (v *volume) publishReadOnly() error {
	return errorOf(v.node.NodePublishVolume(v.t.Context(), v.publishRequest(true)))
}

func (v *volume) unpublish() error {
	return errorOf(v.node.NodeUnpublishVolume(v.t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: v.target}))
}

func (v *volume) unstage() error {
	return errorOf(v.node.NodeUnstageVolume(v.t.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.staging}))
}

func (v *volume) expand(size int64) (int64, error) {
	reply, err := v.node.NodeExpandVolume(v.t.Context(), &csi.NodeExpandVolumeRequest{VolumeId: v.id, VolumePath: v.target, CapacityRange: &csi.CapacityRange{RequiredBytes: size}})
	return reply.GetCapacityBytes(), err
}

func (v *volume) stats() ([]*csi.VolumeUsage, error) {
	reply, err := v.node.NodeGetVolumeStats(v.t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.id, VolumePath: v.target})
	return reply.GetUsage(), err
}

// findings lists the reasons for which the volume is reported as unhealthy.
func (v *volume) findings() (reasons string) {
	reply, err := v.node.NodeGetVolumeHealth(v.t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: v.id, VolumePublishPath: v.target})
	must(v.t, err)
	for _, entry := range reply.GetVolumeHealth().GetHealthStatuses() {
		reasons += entry.GetReason()
	}
	return reasons
}

func (v *volume) up() {
	v.t.Helper()
	must(v.t, v.stage())
	must(v.t, v.publish())
}

func (v *volume) down() {
	v.t.Helper()
	must(v.t, v.unpublish())
	must(v.t, v.unstage())
	v.wantUnmounted()
}

func (v *volume) dataPath() string {
	if v.fsType == block {
		return v.target
	}
	return filepath.Join(v.target, "data")
}

// tryWrite stores a line as a pod would, durably.
func (v *volume) tryWrite(line string) error {
	file, err := os.OpenFile(v.dataPath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Sync(), file.Close())
}

func (v *volume) write(line string) {
	v.t.Helper()
	must(v.t, v.tryWrite(line))
}

func (v *volume) wantData(want string) {
	v.t.Helper()
	file, err := os.Open(v.dataPath())
	must(v.t, err)
	defer file.Close()
	head := make([]byte, 256)
	n, _ := file.Read(head)
	if got, _, _ := strings.Cut(string(head[:n]), "\n"); got != want {
		v.t.Fatalf("the pod of %s reads %q, want %q", path.Base(v.id), got, want)
	}
}

func mountsAt(t testing.TB, path string) []*mountinfo.Info {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	must(t, err)
	return mounts
}

func (v *volume) wantUnmounted() {
	v.t.Helper()
	if mounts := append(mountsAt(v.t, v.staging), mountsAt(v.t, v.target)...); len(mounts) > 0 {
		v.t.Fatalf("%s is mounted at %s", mounts[0].Source, mounts[0].Mountpoint)
	}
}

func (v *volume) wantRefused(reason string, untouched *disk) {
	v.t.Helper()
	_ = v.refusal(reason, untouched)
}

// refusal stages the volume, and requires a refusal that leaves nothing mounted and the disk as it was.
func (v *volume) refusal(why string, untouched *disk) error {
	v.t.Helper()
	before, counted := untouched.checksum(), v.node.counter("azdisk_node_refusals_total", why)
	err := v.stage()
	if kind := fault.KindOf(err); kind != fault.Unavailable && kind != fault.Precondition || string(reason.Of(err)) != why {
		v.t.Fatalf("got %v, want a refusal for %s", err, why)
	}
	v.wantUnmounted()
	if untouched.checksum() != before {
		v.t.Fatalf("the disk changed, although the call was refused with: %v", err)
	}
	if v.node.counter("azdisk_node_refusals_total", why) != counted+1 || string(reason.In(v.node.event(why))) != why {
		v.t.Fatalf("the refusal for %s was not counted or not announced", why)
	}
	return err
}

// approve does what a refusal tells the operator to do.
func approve(t testing.TB, refusal error) (path string) {
	t.Helper()
	file := regexp.MustCompile(`create the file (\S+)`).FindStringSubmatch(refusal.Error())
	if file == nil {
		t.Fatalf("no way out in: %v", refusal)
	}
	must(t, os.WriteFile(file[1], nil, 0o600))
	return file[1]
}

func wantError(t testing.TB, err error, kind fault.Kind, mentions ...string) {
	t.Helper()
	if !fault.Is(err, kind) {
		t.Fatalf("got %v (%s), want an error of kind %s", err, fault.KindOf(err), kind)
	}
	for _, text := range mentions {
		if !strings.Contains(reason.Text(err), text) {
			t.Fatalf("%q is missing from: %s", text, reason.Text(err))
		}
	}
}

func (d *disk) filesystemUUID() string {
	return run(d.vm.t, "blkid", "-p", "-s", "UUID", "-o", "value", d.file)
}

// wrapTool puts a shell script in a tool's place until the test ends. The script finds the tool itself in $real.
func (m *vm) wrapTool(name, script string) (unwrap func()) {
	tool, err := exec.LookPath(name)
	must(m.t, err)
	wrapper := m.path("bin", name)
	writeFile(m.t, wrapper, fmt.Sprintf("#!/bin/sh\nreal=%q\ncd %q\nfor device; do :; done\n%s\n", tool, m.dir, script))
	m.t.Setenv("PATH", m.path("bin")+":"+os.Getenv("PATH"))
	return func() { must(m.t, os.Remove(wrapper)) }
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
