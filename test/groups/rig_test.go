// Package groups tests group snapshots with the built plugin, on real filesystems that are really frozen.
package groups

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/internal/node/mount"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func TestMain(m *testing.M) { pluginproc.Main(m) }

// A rig is a controller and two nodes, each with its thaw guard.
type rig struct {
	*pluginproc.Lab
	tb         testing.TB
	api        *fakekube.Server
	apiServer  *httptest.Server
	apiDown    atomic.Bool
	flags      []string
	controller *pluginproc.Plugin
	nodes      [2]*node
	volumes    []*volume
	trap       atomic.Pointer[trap]
}

type node struct {
	sim.Node
	plugin, guard *pluginproc.Plugin
}

type volume struct {
	id, fsType      string
	node            *node
	staging, target string
}

// A trap goes off once, right after Kubernetes or Azure has acted on a request that has this text or kind.
type trap struct {
	at     string
	spring func()
}

func (r *rig) saw(text string) {
	if t := r.trap.Load(); t != nil && strings.Contains(text, t.at) && r.trap.CompareAndSwap(t, nil) {
		t.spring()
	}
}

func (r *rig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if r.apiDown.Load() {
		http.Error(w, "down", http.StatusServiceUnavailable)
		return
	}
	body, _ := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	r.api.ServeHTTP(w, req)
	r.saw(strings.ReplaceAll(string(body), `\"`, ""))
}

// quickCuts leave room for many writes between one member's cut and another's.
var quickCuts = sim.Timing{SnapshotWrite: sim.Fixed(100 * time.Millisecond)}

func newRig(tb testing.TB, timing sim.Timing, flags ...string) *rig {
	testenv.NeedRoot(tb)
	testenv.NeedPrograms(tb, "mount", "blkid", "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs")
	r := &rig{tb: tb, api: fakekube.New(fakekube.Options{Full: true})}
	r.Lab = pluginproc.New(tb, sim.Options{Timing: timing, NoThrottling: true, OnCall: func(call sim.Call) { r.saw(string(call.Kind)) }}, true)
	var kubeconfig string
	r.apiServer, kubeconfig = r.ServeKubernetes(r)
	r.flags = append([]string{kubeconfig, "--enable-group-snapshots", "--metrics-address=127.0.0.1:0", "--health-check-interval=0", "--freeze-limit=1m"}, flags...)
	r.controller = r.StartController(r.flags...)
	for i := range r.nodes {
		n := &node{Node: r.VM(sim.NodeSpec{Name: fmt.Sprint("vm", i), Size: "Standard_D8s_v3"})}
		r.api.Put(fakekube.Node(n.ComputerName, n.ProviderID, ""), fakekube.CSINode(n.ComputerName))
		r.nodes[i], n.plugin, n.guard = n, r.StartNode(n.Node, r.flags...), r.StartThawGuard(n.Node)
	}
	return r
}

func (r *rig) check(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

func capability(fsType string) *csi.VolumeCapability {
	c := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER}}
	if c.AccessType = (&csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}); fsType != "" {
		c.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType}}
	}
	return c
}

// publish gives a node a new volume with a filesystem or, given none, a raw one.
func (r *rig) publish(on int, fsType string) *volume {
	r.tb.Helper()
	ctx, name := r.tb.Context(), fmt.Sprint("data", len(r.volumes))
	disk, err := r.AddDisk(sim.DiskSpec{Name: name, SKU: "Premium_LRS", SizeGiB: 1})
	r.check(err)
	v := &volume{id: disk.ID, fsType: fsType, node: r.nodes[on], staging: filepath.Join(r.Dir, name+"-staging"), target: filepath.Join(r.Dir, name)}
	attached, err := r.controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: v.id, NodeId: v.node.ComputerName, VolumeCapability: capability(fsType)})
	r.check(err)
	record := fakekube.Volume(name, v.id)
	r.api.Put(record, fakekube.Attachment(record, v.node.ComputerName, attached.GetPublishContext()))
	r.check(os.Mkdir(v.staging, 0o700))
	r.tb.Cleanup(func() {
		v.thaw()
		_, _ = unix.Unmount(v.target, unix.MNT_DETACH), unix.Unmount(v.staging, unix.MNT_DETACH)
	})
	_, err = v.node.plugin.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: v.id, PublishContext: attached.GetPublishContext(), StagingTargetPath: v.staging, VolumeCapability: capability(fsType),
	})
	r.check(err)
	_, err = v.node.plugin.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: v.id, PublishContext: attached.GetPublishContext(), StagingTargetPath: v.staging, TargetPath: v.target, VolumeCapability: capability(fsType),
	})
	r.check(err)
	r.volumes = append(r.volumes, v)
	return v
}

// thaw reports whether the volume was frozen. It leaves alone whatever the path leads to once that is unmounted.
func (v *volume) thaw() bool {
	table, _ := mount.Read()
	_, mounted := table.At(v.staging)
	return mounted && mount.Thaw(v.staging)
}

func (r *rig) takeGroup(ctx context.Context, name string) (*csi.VolumeGroupSnapshot, error) {
	req := &csi.CreateVolumeGroupSnapshotRequest{Name: name, Parameters: map[string]string{"spanNodes": "true"}}
	for _, v := range r.volumes {
		req.SourceVolumeIds = append(req.SourceVolumeIds, v.id)
	}
	for {
		reply, err := r.controller.CreateVolumeGroupSnapshot(ctx, req)
		if status.Code(err) != codes.Aborted {
			return reply.GetGroupSnapshot(), err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (r *rig) deleteGroup(group *csi.VolumeGroupSnapshot) {
	r.tb.Helper()
	req := &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: group.GetGroupSnapshotId()}
	for _, member := range group.GetSnapshots() {
		req.SnapshotIds = append(req.SnapshotIds, member.GetSnapshotId())
	}
	r.Eventually("the group's deletion", func() bool {
		_, err := r.controller.DeleteVolumeGroupSnapshot(r.tb.Context(), req)
		if status.Code(err) != codes.Aborted {
			r.check(err)
		}
		return err == nil
	})
}

// wantRefusal also checks that nothing is left, frozen or in Azure.
func (r *rig) wantRefusal(why reason.Reason, mentions string) {
	r.tb.Helper()
	_, err := r.takeGroup(r.tb.Context(), "refused")
	if status.Code(err) != codes.FailedPrecondition || reason.In(err.Error()) != why || !strings.Contains(err.Error(), mentions) {
		r.tb.Fatalf("got %v; want %s about %q", err, why, mentions)
	}
	if left := r.Snapshots(); len(left) > 0 {
		r.tb.Errorf("%d snapshots are left", len(left))
	}
}
