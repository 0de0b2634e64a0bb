package robustness

import (
	"cmp"
	"context"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

type method string

const (
	create         method = "create"
	publish        method = "publish"
	unpublish      method = "unpublish"
	remove         method = "delete"
	grow           method = "grow"
	modify         method = "modify"
	snapshot       method = "snapshot"
	removeSnapshot method = "delete-snapshot"
	snapshotGroup  method = "group-snapshot"
	removeGroup    method = "delete-group-snapshot"
)

var sidecarOf = map[method]sidecar{
	publish: "attacher", unpublish: "attacher", create: "provisioner", remove: "provisioner",
	grow: "resizer", modify: "resizer", snapshot: "snapshotter", removeSnapshot: "snapshotter", snapshotGroup: "snapshotter", removeGroup: "snapshotter",
}

// call is one CSI call. Disks and snapshots are named, and nodes given by the resource ID of their VM.
type call struct {
	method               method
	disk, node, snapshot string
	class                map[string]string
	source, zone         string
	members              []string
	shared               bool
	// sizeGiB is what a growth asks for, and what a change writes into a tag.
	sizeGiB int
	// premature marks a call to undo what is still in use, and atRest one that is made long after the last fault.
	premature, atRest bool

	// These are set when it returns.
	lun   int
	vmID  string
	ready bool
	group *csi.VolumeGroupSnapshot
	err   error
	took  time.Duration
	truth truth
}

// truth is what Azure really had of the call's disk or snapshot when the call returned.
type truth struct {
	inBin            bool
	exists, complete bool
	state            string
	sizeGiB          int
	tag              string
}

func (c call) snapshotID() string {
	return "/subscriptions/" + sim.Subscription + "/resourceGroups/" + c.class["resourceGroup"] + "/providers/Microsoft.Compute/snapshots/" + c.snapshot
}

// isFinal is true of an error after which a sidecar takes it that nothing is under way.
func isFinal(err error) bool {
	kind := fault.KindOf(err)
	return kind != fault.Unknown && kind != fault.Unavailable && kind != fault.Busy
}

func (w *world) truthOf(c call) truth {
	if c.snapshot == "" {
		disk, exists := w.cloud.Disk(sim.DiskID(c.disk))
		return truth{inBin: disk.Tags[tags.Deleted] != "", exists: exists, state: disk.ProvisioningState, sizeGiB: disk.SizeGiB, tag: disk.Tags["size"]}
	}
	for _, stored := range w.cloud.Snapshots() {
		if stored.Name == c.snapshot {
			return truth{inBin: stored.Tags[tags.Deleted] != "", exists: true, complete: stored.Complete, state: stored.ProvisioningState}
		}
	}
	return truth{}
}

// send makes one call, through the replica that its sidecar is beside.
func (w *world) send(ctx context.Context, c call, id string, timeout time.Duration) call {
	r, term := w.connect(ctx, sidecarOf[c.method])
	if r == nil {
		c.err = ctx.Err()
		return c
	}
	w.history.add(entry{began: &c})
	began, answered := time.Now(), make(chan call, 1)
	asked := c
	// The call goes on in a replica that has frozen, while its retry goes to the next.
	w.background.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		defer context.AfterFunc(term.ctx, cancel)()
		defer context.AfterFunc(r.alive, cancel)()
		if asked.members != nil {
			answered <- asked.askAboutGroup(ctx, r.groups)
		} else {
			answered <- w.ask(ctx, r.service, asked, id)
		}
	})
	select {
	case c = <-answered:
	case <-r.answering.Done():
		c.err = fault.Unavailable.Errorf("the replica is gone")
	}
	c.took, c.truth = time.Since(began), w.truthOf(c)
	w.history.add(entry{returned: &c})
	return c
}

func (w *world) ask(ctx context.Context, service csi.ControllerServer, c call, id string) call {
	capability := &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	var volumeContext map[string]string
	if c.shared {
		capability.AccessMode.Mode, volumeContext = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER, map[string]string{"maxShares": "2"}
	}
	var nodeName string
	for _, node := range w.nodes {
		if node.ID == c.node {
			nodeName = node.ComputerName
		}
	}
	switch c.method {
	case create:
		_, c.err = service.CreateVolume(ctx, c.createRequest(capability))
	case publish:
		var reply *csi.ControllerPublishVolumeResponse
		reply, c.err = service.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: nodeName, VolumeCapability: capability, VolumeContext: volumeContext})
		if c.err == nil {
			c.lun, c.vmID = must(strconv.Atoi(reply.GetPublishContext()["LUN"])), reply.GetPublishContext()["vmID"]
		}
	case unpublish:
		_, c.err = service.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: nodeName})
	case remove:
		_, c.err = service.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
	case grow:
		_, c.err = service.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: int64(c.sizeGiB) << 30}})
	case modify:
		_, c.err = service.ControllerModifyVolume(ctx, &csi.ControllerModifyVolumeRequest{VolumeId: id, MutableParameters: map[string]string{"tags": "size=" + strconv.Itoa(c.sizeGiB)}})
	case snapshot:
		var reply *csi.CreateSnapshotResponse
		reply, c.err = service.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: c.snapshot, SourceVolumeId: id, Parameters: c.class})
		c.ready = reply.GetSnapshot().GetReadyToUse()
	case removeSnapshot:
		_, c.err = service.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: c.snapshotID()})
	}
	return c
}

func (c call) createRequest(capability *csi.VolumeCapability) *csi.CreateVolumeRequest {
	req := &csi.CreateVolumeRequest{Name: c.disk, Parameters: c.class, VolumeCapabilities: []*csi.VolumeCapability{capability}}
	if c.zone != "" {
		zones := []*csi.Topology{{Segments: map[string]string{"topology.disk.csi.azure.com/zone": sim.Location + "-" + c.zone}}}
		req.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: zones, Preferred: zones}
	}
	if strings.Contains(c.source, "/snapshots/") {
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: c.source}}}
	} else if c.source != "" {
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: c.source}}}
	}
	return req
}

func (c call) String() string {
	return strings.TrimSuffix(string(c.method)+" "+cmp.Or(c.snapshot, c.disk)+" "+path.Base(c.node), " .")
}
