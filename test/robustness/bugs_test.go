package robustness

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/testing/fakefreeze"
)

// A bug changes how the real controller is put together, or wraps it. The zero value is none.
type bug struct {
	configure func(*plugin.Options)
	wrap      func(*world, csi.ControllerServer) csi.ControllerServer
	node      func(*fakefreeze.Node)
}

// wrapper is what each planted bug is made of.
type wrapper struct {
	csi.ControllerServer
	world *world
}

func planted[B interface {
	~struct {
		csi.ControllerServer
		world *world
	}
	csi.ControllerServer
}]() bug {
	return bug{wrap: func(w *world, c csi.ControllerServer) csi.ControllerServer { return B(wrapper{c, w}) }}
}

type (
	wrongLUN       wrapper
	earlySuccess   wrapper
	dropsForeign   wrapper
	neverDetaches  wrapper
	deletesForeign wrapper
	givesUp        wrapper
	idles          wrapper
	growsAnyway    wrapper
	leavesStep     wrapper
)

func (b wrongLUN) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	reply, err := b.ControllerServer.ControllerPublishVolume(ctx, req)
	if reply.GetPublishContext()["LUN"] == "2" {
		reply.PublishContext["LUN"] = "1"
	}
	return reply, err
}

func (b earlySuccess) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	reply, err := b.ControllerServer.ControllerUnpublishVolume(ctx, req)
	if ctx.Err() != nil {
		err = nil
	}
	return reply, err
}

func (b dropsForeign) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	for _, disk := range b.world.cloud.Disks() {
		if strings.HasPrefix(disk.Name, foreignPrefix) {
			_, _ = b.ControllerServer.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: disk.ID, NodeId: req.GetNodeId()})
		}
	}
	return b.ControllerServer.ControllerUnpublishVolume(ctx, req)
}

func (neverDetaches) ControllerUnpublishVolume(ctx context.Context, _ *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	return nil, pause.For(ctx, time.Hour)
}

func (b deletesForeign) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	for _, disk := range b.world.cloud.Disks() {
		if strings.HasPrefix(disk.Name, foreignPrefix) {
			_, _ = b.ControllerServer.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: disk.ID})
		}
	}
	return b.ControllerServer.DeleteVolume(ctx, req)
}

func (b givesUp) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	reply, err := b.ControllerServer.CreateVolume(ctx, req)
	if err != nil {
		err = fault.Precondition.Errorf("%w", err)
	}
	return reply, err
}

func (b idles) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if err := pause.For(ctx, 2*time.Minute); err != nil {
		return nil, err
	}
	return b.ControllerServer.ControllerPublishVolume(ctx, req)
}

func (b growsAnyway) ControllerExpandVolume(ctx context.Context, req *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	_ = b.world.cloud.ResizeDisk(req.GetVolumeId(), int(req.GetCapacityRange().GetRequiredBytes()>>30))
	return b.ControllerServer.ControllerExpandVolume(ctx, req)
}

func (b leavesStep) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if source := req.GetVolumeContentSource().GetVolume(); source != nil {
		_, _ = b.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: "step", SourceVolumeId: source.GetVolumeId()})
	}
	return b.ControllerServer.CreateVolume(ctx, req)
}

// impostor takes the neighbour's bin for its own.
type impostor struct{ cluster.Registry }

func (impostor) ClusterID(context.Context) (string, error) { return "another-cluster", nil }

func TestCheckerCatchesPlantedBugs(t *testing.T) {
	blind := bug{configure: func(o *plugin.Options) { o.Users, o.Registry, o.Groups, o.Disks.KeepDeletedFor = nil, nil, nil, 0 }}
	for violation, planted := range map[string]bug{
		"wrong LUN":                    planted[wrongLUN](),
		"early success":                planted[earlySuccess](),
		"foreign disk dropped":         planted[dropsForeign](),
		"no progress":                  planted[neverDetaches](),
		"wanted disk deleted: foreign": planted[deletesForeign](),
		"false final error":            planted[givesUp](),
		"slow at rest":                 planted[idles](),
		"lost backup":                  planted[growsAnyway](),
		"leak":                         planted[leavesStep](),
		"wanted disk deleted: disk":    blind,
		"published disk pulled":        blind,
		"inconsistent group":           {node: func(n *fakefreeze.Node) { n.Pretends = true }},
		"frozen too long":              {node: func(n *fakefreeze.Node) { n.Limit *= 6 }},
		"purged early":                 {configure: func(o *plugin.Options) { o.Disks.KeepDeletedFor /= 10 }},
		"wanted disk deleted: " + neighbours: {configure: func(o *plugin.Options) {
			if o.Registry != nil {
				o.Registry = impostor{o.Registry}
			}
		}},
	} {
		t.Run(violation, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(100) {
				if _, found := play(t, seed, planted); strings.Contains(strings.Join(found, "\n"), violation) {
					return
				}
			}
			t.Error("100 seeds did not catch it")
		})
	}
}
