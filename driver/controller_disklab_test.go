package driver

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/controller/inventory"
	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
	"github.com/azdisk/azdisk-csi/vmset"
)

const oneGiB = int64(1) << 30

type classValues = map[string]string

// diskLab is a controller and an in-memory Azure, in fake time.
type diskLab struct {
	*testing.T
	*Controller
	cloud    *sim.Cloud
	attacher *vmset.Attacher
	stack    bool
	records  inventory.Records
	// adjust, if set, edits the manager's configuration at each restart.
	adjust func(*diskmanager.Config)
	stop   func()
	// method is that of the last call whose code depends on its method.
	method atomic.Value
	// api is nil in a lab without Kubernetes.
	api *fakekube.Link
}

// inKubeLab gives the controller a Kubernetes API.
func inKubeLab(t *testing.T, test func(*diskLab, *fakekube.Server)) {
	t.Helper()
	inDiskLab(t, func(l *diskLab) {
		l.api = &fakekube.Link{Server: fakekube.New(fakekube.Options{Full: true})}
		l.restart()
		test(l, l.api.Server)
	})
}

func inDiskLab(t *testing.T, test func(*diskLab)) { inDiskLabWith(t, sim.Options{}, test) }

func inDiskLabWith(t *testing.T, options sim.Options, test func(*diskLab)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		options.Timing = sim.TypicalTiming()
		l := &diskLab{T: t, cloud: sim.New(options), stack: options.AzureStack, stop: func() {}}
		defer l.cloud.Close()
		defer func() { l.stop() }()
		l.restart()
		test(l)
	})
}

// restart replaces the controller with one that remembers nothing.
func (l *diskLab) restart() {
	l.stop()
	client, err := simclient.New(l.cloud, azure.Options{AzureStack: l.stack})
	l.ok(err)
	home, changes := azure.Group{Subscription: sim.Subscription, Name: sim.Group}, inflight.NewSet()
	members := vmset.NewMembership(vmset.MembershipConfig{Client: client, Groups: []azure.Group{home}})
	attaching := vmset.Config{Client: client, Membership: members, Changes: changes}
	managed := diskmanager.Config{Client: client, Operations: changes, Home: home, Location: sim.Location, Nodes: members}
	watching, stopWatching := context.WithCancel(context.Background())
	if l.api != nil {
		kubernetes, err := kube.NewClient(l.api.Config(), kube.Options{DriverName: fakekube.Driver})
		l.ok(err)
		watcher := kubernetes.Watch(watching)
		attaching.Cluster, attaching.Users, managed.Users, managed.Registry = watcher, watcher, watcher, kubernetes.Registry("kube-system")
		managed.Groups = &diskmanager.Groups{
			Freezer: &freeze.Coordinator{Dial: kubernetes.FreezeLineTo}, Journal: kubernetes.GroupJournal("kube-system"), Attachments: watcher.Attachments, VMOf: members.VM,
		}
	}
	attacher := vmset.NewAttacher(attaching)
	if l.adjust != nil {
		l.adjust(&managed)
	}
	disks := diskmanager.New(managed)
	go disks.SweepBin(watching)
	go disks.SweepGroups(watching)
	volumes := inventory.New(inventory.Config{Client: client, Membership: members, Attacher: attacher, Records: l.records, Home: home})
	l.attacher = attacher
	l.Controller = NewController(ControllerConfig{DriverName: "disk.csi.azure.com", Attacher: attacher, Disks: disks, Inventory: volumes, Logger: slog.New(slog.DiscardHandler)})
	l.stop = func() {
		stopWatching()
		changes.Close()
		volumes.Close()
		disks.Close()
		attacher.Close()
		members.Close()
		client.Close()
	}
}

func (l *diskLab) reconfigure(adjust func(*diskmanager.Config)) {
	l.adjust = adjust
	l.restart()
}

func (l *diskLab) ok(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

// refused checks an error's gRPC code, and that its message has each fragment.
func (l *diskLab) refused(err error, code codes.Code, fragments ...string) {
	l.Helper()
	method, _ := l.method.Load().(string)
	if got := status.Code(toStatus(method, err)); got != code {
		l.Fatalf("got %v (%v), want %v", got, err, code)
	}
	for _, fragment := range fragments {
		if !strings.Contains(err.Error(), fragment) {
			l.Errorf("%q is missing from: %v", fragment, err)
		}
	}
}

// same compares values as they print.
func (l *diskLab) same(what string, got, want any) {
	l.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		l.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (l *diskLab) inject(kind sim.CallKind, count int, effect sim.Effect) *sim.Injection {
	return l.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{kind}, Count: count, Effect: effect})
}

func (l *diskLab) addNode(spec sim.NodeSpec) sim.Node {
	l.Helper()
	node, err := l.cloud.AddNode(spec)
	l.ok(err)
	return node
}

func (l *diskLab) addDisk(spec sim.DiskSpec) string {
	l.Helper()
	disk, err := l.cloud.AddDisk(spec)
	l.ok(err)
	return disk.ID
}

func (l *diskLab) disk(id string) sim.Disk {
	l.Helper()
	disk, exists := l.cloud.Disk(id)
	if !exists {
		l.Fatalf("there is no disk %s", id)
	}
	return disk
}

// resourceField reads a dotted path of a resource's JSON.
func resourceField(resource []byte, path string) any {
	var value any
	_ = json.Unmarshal(resource, &value)
	for name := range strings.SplitSeq(path, ".") {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	return value
}

// volumeAsked builds a CreateVolumeRequest.
type volumeAsked struct{ *csi.CreateVolumeRequest }

func askVolume(name string, sizeGiB int64, parameters classValues) volumeAsked {
	return volumeAsked{&csi.CreateVolumeRequest{
		Name: name, Parameters: parameters, CapacityRange: &csi.CapacityRange{RequiredBytes: sizeGiB * oneGiB},
		VolumeCapabilities: []*csi.VolumeCapability{blockAccess(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER)},
	}}
}

func blockAccess(mode csi.VolumeCapability_AccessMode_Mode) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
	}
}

// in makes the zones requisite, and preferred in this order.
func (v volumeAsked) in(zones ...string) volumeAsked {
	var topologies []*csi.Topology
	for _, zone := range zones {
		topologies = append(topologies, &csi.Topology{Segments: map[string]string{ZoneKey("disk.csi.azure.com"): zone}})
	}
	v.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: topologies, Preferred: topologies}
	return v
}

func (v volumeAsked) cloning(id string) volumeAsked {
	v.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id}}}
	return v
}

func (v volumeAsked) restoring(id string) volumeAsked {
	v.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: id}}}
	return v
}

func (l *diskLab) tryCreate(asked volumeAsked) error {
	l.method.Store("CreateVolume")
	_, err := l.CreateVolume(l.Context(), asked.CreateVolumeRequest)
	return err
}

func (l *diskLab) create(asked volumeAsked) *csi.Volume {
	l.Helper()
	reply, err := l.CreateVolume(l.Context(), asked.CreateVolumeRequest)
	l.ok(err)
	return reply.GetVolume()
}

func zonesOfVolume(volume *csi.Volume) string {
	var zones []string
	for _, topology := range volume.GetAccessibleTopology() {
		zones = append(zones, topology.GetSegments()[ZoneKey("disk.csi.azure.com")])
	}
	return fmt.Sprintf("%q", zones)
}

func (l *diskLab) remove(id string) error {
	_, err := l.DeleteVolume(l.Context(), &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

func (l *diskLab) grow(id string, sizeGiB int64) error {
	l.method.Store("ControllerExpandVolume")
	reply, err := l.ControllerExpandVolume(l.Context(), &csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: sizeGiB * oneGiB}})
	if err == nil && (reply.GetCapacityBytes() != int64(l.disk(id).SizeGiB)*oneGiB || !reply.GetNodeExpansionRequired()) {
		l.Errorf("the reply %v does not describe a disk of %d GiB", reply, l.disk(id).SizeGiB)
	}
	return err
}

func (l *diskLab) modify(id string, parameters classValues) error {
	l.method.Store("ControllerModifyVolume")
	_, err := l.ControllerModifyVolume(l.Context(), &csi.ControllerModifyVolumeRequest{VolumeId: id, MutableParameters: parameters})
	return err
}

func (l *diskLab) trySnapshot(name, source string, parameters classValues) (*csi.Snapshot, error) {
	l.method.Store("CreateSnapshot")
	reply, err := l.CreateSnapshot(l.Context(), &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: source, Parameters: parameters})
	return reply.GetSnapshot(), err
}

func (l *diskLab) snapshot(name, source string, parameters classValues) *csi.Snapshot {
	l.Helper()
	snapshot, err := l.trySnapshot(name, source, parameters)
	l.ok(err)
	return snapshot
}

func (l *diskLab) removeSnapshot(id string) error {
	_, err := l.DeleteSnapshot(l.Context(), &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

func (l *diskLab) snapshotNames() []string {
	var names []string
	for _, snapshot := range l.cloud.Snapshots() {
		names = append(names, snapshot.Name)
	}
	return names
}

func (l *diskLab) publish(id, node string) {
	l.Helper()
	_, err := l.ControllerPublishVolume(l.Context(), &csi.ControllerPublishVolumeRequest{
		VolumeId: id, NodeId: node, VolumeCapability: blockAccess(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER),
	})
	l.ok(err)
}

func (l *diskLab) unpublish(id, node string) error {
	_, err := l.ControllerUnpublishVolume(l.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: node})
	return err
}

// storedSnapshot is the ground truth about the snapshot of this name.
func (l *diskLab) storedSnapshot(name string) sim.Snapshot {
	l.Helper()
	for _, snapshot := range l.cloud.Snapshots() {
		if snapshot.Name == name {
			return snapshot
		}
	}
	l.Fatalf("there is no snapshot %s", name)
	return sim.Snapshot{}
}
