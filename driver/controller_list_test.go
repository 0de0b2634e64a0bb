package driver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/controller/inventory"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

// volumeRecords stands in for PersistentVolumes and VolumeAttachments.
type volumeRecords struct {
	mu      sync.Mutex
	volumes []cluster.PlacedVolume
	err     error
}

func (r *volumeRecords) PlacedVolumes(context.Context) ([]cluster.PlacedVolume, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.volumes), r.err
}

func (r *volumeRecords) add(handle string, nodes ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.volumes = append(r.volumes, inventory.HeldBy(handle, nodes))
}

func (r *volumeRecords) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = err
}

func (l *diskLab) withRecords() *volumeRecords {
	records := &volumeRecords{}
	l.records = records
	l.restart()
	return records
}

// published pages through the volumes as Kubernetes' attacher does.
func (l *diskLab) published(pageSize int32) map[string][]string {
	l.Helper()
	nodes := map[string][]string{}
	for req := (&csi.ListVolumesRequest{MaxEntries: pageSize}); ; {
		reply, err := l.ListVolumes(l.Context(), req)
		l.ok(err)
		if pageSize > 0 && len(reply.GetEntries()) > int(pageSize) {
			l.Errorf("a page has %d entries", len(reply.GetEntries()))
		}
		if size := proto.Size(reply); size > 4<<20 {
			l.Errorf("a page has %d bytes", size)
		}
		for _, entry := range reply.GetEntries() {
			nodes[entry.GetVolume().GetVolumeId()] = entry.GetStatus().GetPublishedNodeIds()
		}
		if req.StartingToken = reply.GetNextToken(); req.StartingToken == "" {
			return nodes
		}
	}
}

func TestTheListNeverLosesAnAttachedVolume(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		records, node := l.withRecords(), l.addNode(sim.NodeSpec{Kind: sim.Uniform, Pool: "pool"})
		l.cloud.Inject(sim.Fault{Effect: sim.VaryCase{}})
		l.cloud.Inject(sim.Fault{Disk: "unreadable", Effect: sim.Refuse{Status: http.StatusForbidden}})
		home := l.addDisk(sim.DiskSpec{Name: "home"})
		want := map[string][]string{}
		for _, handle := range []string{
			strings.ToUpper(home),
			l.addDisk(sim.DiskSpec{Name: "static", Group: "other"}),
			l.addDisk(sim.DiskSpec{Name: "unreadable", Group: "other"}),
			"https://account.blob.example/vhds/Old.vhd",
		} {
			l.ok(l.cloud.Attach(node.ID, handle, -1))
			records.add(handle, node.ComputerName)
			want[handle] = []string{node.ComputerName}
		}
		far := l.addDisk(sim.DiskSpec{Name: "far", Subscription: otherAccount, Group: "far"})
		for _, handle := range []string{home, far, sim.DiskID("deleted"), "junk"} {
			records.add(handle)
		}
		want[home], want[far] = []string{node.ComputerName}, nil
		l.same("listed", l.published(2), want)

		l.cloud.Inject(sim.Fault{Effect: sim.Refuse{Status: http.StatusInternalServerError}})
		time.Sleep(time.Minute)
		l.same("while Azure cannot be read", l.published(0), want)
		l.restart()
		for _, handle := range []string{strings.ToUpper(home), "https://account.blob.example/vhds/Old.vhd"} {
			l.same("nor ever was", l.published(0)[handle], want[handle])
		}

		l.cloud.ClearFaults()
		records.fail(errors.New("the API is down"))
		_, err := l.ListVolumes(l.Context(), &csi.ListVolumesRequest{})
		l.refused(err, codes.Unavailable)
	})
}

func TestTheListShowsDriftButNotLag(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		records, node := l.withRecords(), l.addNode(sim.NodeSpec{Name: "node"})
		id := l.addDisk(sim.DiskSpec{Name: "data"})
		records.add(id, "node")
		l.cloud.Inject(sim.Fault{Effect: sim.DiskViewLag{By: 10 * time.Minute}})
		l.ok(l.cloud.StartWrite(node.ID, []string{id}, nil))
		time.Sleep(time.Minute)
		l.same("the disk's own view", l.disk(id).ManagedBy, "")
		l.same("while the disk lags", l.published(0)[id], "[node]")

		l.cloud.ClearFaults()
		time.Sleep(10 * time.Minute)
		got, err := l.ControllerGetVolume(l.Context(), &csi.ControllerGetVolumeRequest{VolumeId: id})
		l.same("one volume", []any{got.GetStatus().GetPublishedNodeIds(), got.GetVolume().GetCapacityBytes(), err}, []any{"[node]", 10 * oneGiB, nil})
		l.ok(l.cloud.Detach(node.ID, id))
		l.same("after an outside detach", l.published(0), map[string][]string{id: nil})
	})
}

func TestListingIsCheapAtAnyPageSize(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		records := l.withRecords()
		for i := range 400 {
			records.add(l.addDisk(sim.DiskSpec{Name: fmt.Sprint("d", i), Group: []string{sim.Group, "other"}[i%2]}))
		}
		l.same("volumes", len(l.published(7)), 400)
		l.same("calls", l.cloud.Counts().Total(), 4)
	})
}

func TestListingOftenLeavesAzuresBudgetToOthers(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		for i := range 1000 {
			l.addDisk(sim.DiskSpec{Name: fmt.Sprint("d", i)})
		}
		hurried, cancel := context.WithTimeout(l.Context(), time.Second)
		defer cancel()
		_, err := l.ListVolumes(hurried, &csi.ListVolumesRequest{})
		l.refused(err, codes.Unavailable, "ask again")
		for began := time.Now(); time.Since(began) < 3*time.Minute; time.Sleep(5 * time.Second) {
			l.same("volumes", len(l.published(0)), 1000)
		}
		if counts := l.cloud.Counts(); counts.Throttled > 0 || counts.Total() > 24 {
			l.Errorf("three minutes cost %+v", counts)
		}
		time.Sleep(10 * time.Minute)
		patient, cancel := context.WithTimeout(l.Context(), 10*time.Second)
		defer cancel()
		reply, err := l.ListVolumes(patient, &csi.ListVolumesRequest{})
		l.same("after a long pause", []any{len(reply.GetEntries()), err}, []any{1000, nil})
	})
}

func TestTheListShowsAtOnceWhatTheControllerHasChanged(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		records, node := l.withRecords(), l.addNode(sim.NodeSpec{Name: "node"})
		for i := range 30 {
			records.add(l.addDisk(sim.DiskSpec{Name: fmt.Sprint("d", i)}))
		}
		id := sim.DiskID("d0")
		// The page shows the disk as it was, and arrives after the changes.
		l.inject(sim.ListDisks, 1, sim.Delay{Reply: 30 * time.Second})
		l.published(0)
		l.ok(l.grow(id, 20))
		_, err := l.ControllerPublishVolume(l.Context(), &csi.ControllerPublishVolumeRequest{
			VolumeId: id, NodeId: node.ComputerName, VolumeCapability: blockAccess(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER),
		})
		l.ok(err)
		l.ok(l.remove(sim.DiskID("d1")))
		created := l.create(askVolume("new", 10, nil)).GetVolumeId()
		time.Sleep(20 * time.Second)
		l.cloud.ResetHistory()
		reply, err := l.ListVolumes(l.Context(), &csi.ListVolumesRequest{})
		first, last := reply.GetEntries()[0], reply.GetEntries()[len(reply.GetEntries())-1]
		l.same("the changed disk", []any{first.GetVolume().GetCapacityBytes(), first.GetStatus().GetPublishedNodeIds(), err}, []any{20 * oneGiB, "[node]", nil})
		l.same("volumes, and the last", []any{len(reply.GetEntries()), last.GetVolume().GetVolumeId()}, []any{30, created})
		l.same("requests", l.cloud.Counts().Total(), 0)
	})
}

func TestAGroupOf25000DisksIsListedWithinGRPCsLimit(t *testing.T) {
	inDiskLabWith(t, sim.Options{PageSize: 1000}, func(l *diskLab) {
		const disks = 25_000
		for i := range disks {
			l.addDisk(sim.DiskSpec{Name: fmt.Sprintf("%070d", i)})
		}
		l.same("with no orchestrator", len(l.published(0)), disks)
		l.withRecords().add(sim.DiskID(fmt.Sprintf("%070d", 1)))
		l.cloud.ResetHistory()
		l.same("with one", []int{len(l.published(0)), l.cloud.Counts().Total()}, []int{1, 1})
	})
}

func TestAPageTokenOutlivesARestartAndItsVolume(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		for _, name := range []string{"a", "b", "c"} {
			l.addDisk(sim.DiskSpec{Name: name})
		}
		first, err := l.ListVolumes(l.Context(), &csi.ListVolumesRequest{MaxEntries: 1})
		l.ok(err)
		l.ok(l.remove(sim.DiskID("a")))
		l.restart()
		rest, err := l.ListVolumes(l.Context(), &csi.ListVolumesRequest{StartingToken: first.GetNextToken()})
		l.same("the rest", []any{len(rest.GetEntries()), err}, []any{2, nil})

		_, err = l.ListVolumes(l.Context(), &csi.ListVolumesRequest{StartingToken: "7"})
		l.refused(err, codes.Aborted)
		_, err = l.ListVolumes(l.Context(), &csi.ListVolumesRequest{MaxEntries: -1})
		l.refused(err, codes.InvalidArgument)
	})
}

func TestListsNameANodeAsTheAttacherDoes(t *testing.T) {
	inDiskLab(t, func(l *diskLab) {
		node, disk := l.addNode(sim.NodeSpec{Name: "vm"}), l.addDisk(sim.DiskSpec{Name: "data"})
		l.records = &volumeRecords{volumes: []cluster.PlacedVolume{{
			Volume: cluster.Volume{ID: disk}, Placements: []cluster.Placement{{Node: node.ComputerName, NodeID: "VM"}},
		}}}
		l.restart()
		l.publish(disk, "VM")
		listed, err := l.ListVolumes(l.Context(), &csi.ListVolumesRequest{})
		l.ok(err)
		l.same("listed nodes", listed.GetEntries()[0].GetStatus().GetPublishedNodeIds(), "[VM]")
		one, err := l.ControllerGetVolume(l.Context(), &csi.ControllerGetVolumeRequest{VolumeId: disk})
		l.ok(err)
		l.same("its nodes", one.GetStatus().GetPublishedNodeIds(), "[VM]")
	})
}
