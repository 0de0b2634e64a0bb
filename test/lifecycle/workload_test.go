// Package lifecycle follows real bytes through snapshots, clones and growth, and from one driver to another.
package lifecycle

import (
	"bytes"
	"crypto/rand"
	"io"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func TestMain(m *testing.M) { pluginproc.Main(m) }

const (
	gib      = 1 << 30
	rawBlock = "block"
	zoneKey  = "topology.disk.csi.azure.com/zone"
)

type values = map[string]string

// cluster makes the calls that Kubernetes would, to whichever plugins are running.
type cluster struct {
	*testing.T
	azure      *pluginproc.Lab
	controller *pluginproc.Plugin
	nodes      map[string]*pluginproc.Plugin
	// format is a filesystem, or rawBlock.
	format string
}

func newCluster(t *testing.T, format string, timing sim.Timing) *cluster {
	testenv.NeedRoot(t)
	testenv.NeedPrograms(t, "mount", "blkid", "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs")
	// These tests write to one VM far more often than Azure's four times a minute.
	return &cluster{T: t, azure: pluginproc.New(t, sim.Options{NoThrottling: true, Timing: timing}, true), nodes: map[string]*pluginproc.Plugin{}, format: format}
}

func (c *cluster) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// done is ok for a call whose reply does not matter.
func (c *cluster) done(_ any, err error) {
	c.Helper()
	c.ok(err)
}

func (c *cluster) capability() *csi.VolumeCapability {
	capability := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER}}
	if c.format == rawBlock {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	} else {
		capability.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: c.format}}
	}
	return capability
}

func (c *cluster) request(name string, sizeGiB int64, near sim.Node, parameters values) *csi.CreateVolumeRequest {
	zone := ""
	if near.Zone != "" {
		zone = sim.Location + "-" + near.Zone
	}
	topology := []*csi.Topology{{Segments: values{zoneKey: zone}}}
	req := &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: sizeGiB * gib}, VolumeCapabilities: []*csi.VolumeCapability{c.capability()},
		AccessibilityRequirements: &csi.TopologyRequirement{Requisite: topology, Preferred: topology},
		Parameters:                values{"csi.storage.k8s.io/pv/name": name, "csi.storage.k8s.io/pvc/name": "claim", "csi.storage.k8s.io/pvc/namespace": "default"},
	}
	maps.Copy(req.Parameters, parameters)
	return req
}

func (c *cluster) create(name string, sizeGiB int64, near sim.Node, source *csi.VolumeContentSource) *csi.Volume {
	c.Helper()
	req := c.request(name, sizeGiB, near, nil)
	req.VolumeContentSource = source
	reply, err := c.controller.CreateVolume(c.Context(), req)
	c.ok(err)
	return reply.GetVolume()
}

func (c *cluster) snapshot(name string, volume *csi.Volume, parameters values) *csi.Snapshot {
	c.Helper()
	reply, err := c.controller.CreateSnapshot(c.Context(), &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: volume.GetVolumeId(), Parameters: parameters})
	c.ok(err)
	return reply.GetSnapshot()
}

func fromSnapshot(snapshot *csi.Snapshot) *csi.VolumeContentSource {
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot.GetSnapshotId()}}}
}

func fromVolume(volume *csi.Volume) *csi.VolumeContentSource {
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: volume.GetVolumeId()}}}
}

func (c *cluster) grow(volume *csi.Volume, sizeGiB int64) {
	c.Helper()
	c.done(c.controller.ControllerExpandVolume(c.Context(), &csi.ControllerExpandVolumeRequest{
		VolumeId: volume.GetVolumeId(), CapacityRange: &csi.CapacityRange{RequiredBytes: sizeGiB * gib},
	}))
}

func (c *cluster) tryAttach(volume *csi.Volume, vm sim.Node) (*csi.ControllerPublishVolumeResponse, error) {
	return c.controller.ControllerPublishVolume(c.Context(), &csi.ControllerPublishVolumeRequest{
		VolumeId: volume.GetVolumeId(), NodeId: vm.ComputerName, VolumeCapability: c.capability(), VolumeContext: volume.GetVolumeContext(),
	})
}

func (c *cluster) attach(volume *csi.Volume, vm sim.Node) values {
	c.Helper()
	reply, err := c.tryAttach(volume, vm)
	c.ok(err)
	return reply.GetPublishContext()
}

// pod is one use of a volume on a node.
type pod struct {
	*cluster
	volume          *csi.Volume
	vm              sim.Node
	attachment      values
	staging, target string
}

func (c *cluster) startPod(volume *csi.Volume, vm sim.Node) *pod {
	c.Helper()
	dir, err := os.MkdirTemp(c.azure.Dir, "pod")
	c.ok(err)
	p := &pod{cluster: c, volume: volume, vm: vm, staging: filepath.Join(dir, "staging"), target: filepath.Join(dir, "target")}
	// As on a node, the pod's directory and the device nodes are on different filesystems.
	c.ok(unix.Mount("none", dir, "tmpfs", 0, "size=1m"))
	c.Cleanup(func() { c.ok(unix.Unmount(dir, unix.MNT_DETACH)) })
	c.ok(os.Mkdir(p.staging, 0o750))
	p.attachment = c.attach(volume, vm)
	p.mount()
	return p
}

func (p *pod) mount() {
	p.Helper()
	node := p.nodes[p.vm.ID]
	p.done(node.NodeStageVolume(p.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: p.volume.GetVolumeId(), PublishContext: p.attachment, StagingTargetPath: p.staging,
		VolumeCapability: p.capability(), VolumeContext: p.volume.GetVolumeContext(),
	}))
	p.done(node.NodePublishVolume(p.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: p.volume.GetVolumeId(), PublishContext: p.attachment, StagingTargetPath: p.staging, TargetPath: p.target,
		VolumeCapability: p.capability(), VolumeContext: p.volume.GetVolumeContext(),
	}))
}

func (p *pod) stop() {
	p.Helper()
	node, id := p.nodes[p.vm.ID], p.volume.GetVolumeId()
	p.done(node.NodeUnpublishVolume(p.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: p.target}))
	p.done(node.NodeUnstageVolume(p.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: p.staging}))
	p.done(p.controller.ControllerUnpublishVolume(p.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: p.vm.ComputerName}))
}

func (p *pod) open() *os.File {
	p.Helper()
	path := p.target
	if p.format != rawBlock {
		path = filepath.Join(path, "data")
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	p.ok(err)
	return file
}

// write replaces the volume's data with new random bytes, and returns them.
func (p *pod) write() []byte {
	p.Helper()
	data, file := make([]byte, 1<<20), p.open()
	defer file.Close()
	p.done(rand.Read(data))
	p.done(file.Write(data))
	p.ok(file.Sync())
	if p.format != rawBlock {
		p.ok(unix.Syncfs(int(file.Fd())))
	}
	return data
}

// expect checks the data, and that the pod can use nearly all of the given size.
func (p *pod) expect(data []byte, sizeGiB int64) {
	p.Helper()
	found, file := make([]byte, len(data)), p.open()
	defer file.Close()
	p.done(io.ReadFull(file, found))
	if !bytes.Equal(found, data) {
		p.Errorf("%s does not hold the expected bytes", p.volume.GetVolumeId())
	}
	stats, err := p.nodes[p.vm.ID].NodeGetVolumeStats(p.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: p.volume.GetVolumeId(), VolumePath: p.target})
	p.ok(err)
	if total := stats.GetUsage()[0].GetTotal(); total > sizeGiB*gib || total < sizeGiB*gib*85/100 {
		p.Errorf("%s offers %d bytes, want about %d GiB", p.volume.GetVolumeId(), total, sizeGiB)
	}
}

// visit runs a short pod that checks a volume.
func (c *cluster) visit(volume *csi.Volume, vm sim.Node, data []byte, sizeGiB int64) {
	c.Helper()
	p := c.startPod(volume, vm)
	p.expect(data, sizeGiB)
	p.stop()
}

// deleteAll also checks that nothing else is left in Azure.
func (c *cluster) deleteAll(volumes []*csi.Volume, snapshots ...*csi.Snapshot) {
	c.Helper()
	for _, volume := range volumes {
		c.done(c.controller.DeleteVolume(c.Context(), &csi.DeleteVolumeRequest{VolumeId: volume.GetVolumeId()}))
	}
	for _, snapshot := range snapshots {
		c.done(c.controller.DeleteSnapshot(c.Context(), &csi.DeleteSnapshotRequest{SnapshotId: snapshot.GetSnapshotId()}))
	}
	if disks, snapshots := c.azure.Disks(), c.azure.Snapshots(); len(disks)+len(snapshots) > 0 {
		c.Errorf("%d disks and %d snapshots are left", len(disks), len(snapshots))
	}
}
