package plugin

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
)

func TestMain(m *testing.M) { pluginproc.Main(m) }

func capability(mode csi.VolumeCapability_AccessMode_Mode) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
	}
}

func publishing(volume, node string) *csi.ControllerPublishVolumeRequest {
	return &csi.ControllerPublishVolumeRequest{VolumeId: volume, NodeId: node, VolumeCapability: capability(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER)}
}

func addDisk(t testing.TB, l *pluginproc.Lab, spec sim.DiskSpec) sim.Disk {
	t.Helper()
	disk, err := l.AddDisk(spec)
	if err != nil {
		t.Fatal(err)
	}
	return disk
}

func wantCode(t *testing.T, err error, code codes.Code, mentions ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got %v, want %v", err, code)
	}
	for _, text := range mentions {
		if !strings.Contains(status.Convert(err).Message(), text) {
			t.Errorf("%v does not mention %q", err, text)
		}
	}
}

func TestHundredConcurrentPublishesEachGetTheirOwnLUN(t *testing.T) {
	l := pluginproc.New(t, sim.Options{Timing: sim.Timing{Latency: 5 * time.Millisecond, VMWrite: sim.Between(50*time.Millisecond, 500*time.Millisecond, 1)}}, false)
	var nodes []sim.Node
	for _, kind := range []sim.NodeKind{sim.Uniform, sim.Flexible, sim.AvailabilitySet, sim.Standalone} {
		nodes = append(nodes, l.VM(sim.NodeSpec{Kind: kind, Pool: string(kind), Name: string(kind), Size: "Standard_D16s_v3"}))
	}
	controller := l.StartController()
	luns := make([]string, 100)
	var callers sync.WaitGroup
	for i := range luns {
		disk := addDisk(t, l, sim.DiskSpec{Name: fmt.Sprint("disk-", i)})
		callers.Go(func() {
			reply, err := controller.ControllerPublishVolume(t.Context(), publishing(disk.ID, nodes[i%len(nodes)].ComputerName))
			wantCode(t, err, codes.OK)
			luns[i] = reply.GetPublishContext()["LUN"]
		})
	}
	callers.Wait()
	for i, text := range luns {
		vm, _ := l.Node(nodes[i%len(nodes)].ID)
		if lun, err := strconv.Atoi(text); err != nil || vm.Guest[lun] != sim.DiskID(fmt.Sprint("disk-", i)) {
			t.Errorf("disk-%d was published at LUN %q, which holds %q", i, text, vm.Guest[lun])
		}
	}
}

func TestPublishSaysWhatIsWrong(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	holder, disk := l.VM(sim.NodeSpec{Name: "holder"}), addDisk(t, l, sim.DiskSpec{Name: "data"})
	l.VM(sim.NodeSpec{Name: "other"})
	if err := l.Attach(holder.ID, disk.ID, 0); err != nil {
		t.Fatal(err)
	}
	controller := l.StartController()
	type request = csi.ControllerPublishVolumeRequest
	for mention, scene := range map[string]struct {
		change func(*request)
		code   codes.Code
	}{
		"volume_id":         {func(r *request) { r.VolumeId = "" }, codes.InvalidArgument},
		"node_id":           {func(r *request) { r.NodeId = "" }, codes.InvalidArgument},
		"volume_capability": {func(r *request) { r.VolumeCapability = nil }, codes.InvalidArgument},
		"readonly":          {func(r *request) { r.Readonly = true }, codes.InvalidArgument},
		"cachingMode":       {func(r *request) { r.VolumeContext = map[string]string{"CACHINGMODE": "Fast"} }, codes.InvalidArgument},
		"maxShares": {func(r *request) {
			r.VolumeCapability = capability(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER)
		}, codes.InvalidArgument},
		"not of the form": {func(r *request) { r.VolumeId = "pvc-123" }, codes.NotFound},
		"without a query": {func(r *request) { r.VolumeId = "https://account.example/vhds/a.vhd?sig=secret" }, codes.NotFound},
		"does not exist":  {func(r *request) { r.VolumeId = sim.DiskID("absent") }, codes.NotFound},
		"no VM":           {func(r *request) { r.NodeId = "../absent" }, codes.NotFound},
		`node "holder"`:   {func(*request) {}, codes.FailedPrecondition},
	} {
		req := publishing(disk.ID, "other")
		req.Secrets = map[string]string{"key": "secret"}
		scene.change(req)
		_, err := controller.ControllerPublishVolume(t.Context(), req)
		wantCode(t, err, scene.code, mention)
	}
	if log := controller.Log(); strings.Contains(log, "secret") || l.Counts().Of(sim.VMWrites...) > 0 {
		t.Errorf("%d writes were made, and the log is:\n%s", l.Counts().Of(sim.VMWrites...), log)
	}
}

func TestContextsAreUpstreamsAndMore(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	vm, disk := l.VM(sim.NodeSpec{Name: "vm"}), addDisk(t, l, sim.DiskSpec{Name: "data", SKU: "Premium_LRS", SizeGiB: 2})
	req := publishing(strings.ToLower(disk.ID), "vm")
	req.VolumeContext = map[string]string{"kind": "Managed", "cachingmode": "ReadWrite", "fstype": ""}
	reply, err := l.StartController("--convert-rw-caching-mode-for-intree-pv").ControllerPublishVolume(t.Context(), req)
	wantCode(t, err, codes.OK)
	for key, want := range map[string]string{
		"LUN": "0", "skuname": "Premium_LRS", "diskUniqueID": disk.UniqueID, "diskSizeBytes": "2147483648", "diskOrigin": "empty", "vmID": vm.VMID,
	} {
		if got := reply.GetPublishContext()[key]; got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
	if vm, _ = l.Node(vm.ID); vm.Model[0].Caching != "ReadOnly" {
		t.Errorf("an in-tree volume has caching %s", vm.Model[0].Caching)
	}
}

func TestUnpublishWithNoNodeDetachesFromEveryNode(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	disk, controller := addDisk(t, l, sim.DiskSpec{Name: "shared", SKU: "Premium_LRS", MaxShares: 2}), l.StartController()
	for _, node := range []sim.Node{l.VM(sim.NodeSpec{Kind: sim.Uniform, Pool: "pool"}), l.VM(sim.NodeSpec{Name: "vm"})} {
		req := publishing(disk.ID, node.ComputerName)
		req.VolumeCapability, req.VolumeContext = capability(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER), map[string]string{"maxShares": "2"}
		_, err := controller.ControllerPublishVolume(t.Context(), req)
		wantCode(t, err, codes.OK)
	}
	for _, id := range []string{disk.ID, disk.ID, sim.DiskID("absent"), "unparsable"} {
		_, err := controller.ControllerUnpublishVolume(t.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: id})
		wantCode(t, err, codes.OK)
		if disk, _ = l.Disk(disk.ID); len(disk.Holders) > 0 {
			t.Errorf("still held by %v", disk.Holders)
		}
	}
}

func TestDeleteIsRefusedDuringAnAttach(t *testing.T) {
	l := pluginproc.New(t, sim.Options{Switches: sim.Switches{DeleteRacesAttach: true}, Timing: sim.Timing{VMWrite: sim.Fixed(time.Hour)}}, false)
	disk, controller := addDisk(t, l, sim.DiskSpec{Name: "data"}), l.StartController()
	startSlowPublish(t, l, controller, disk)
	_, err := controller.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: strings.ToUpper(disk.ID)})
	wantCode(t, err, codes.Aborted, "attach")
	if _, exists := l.Disk(disk.ID); !exists {
		t.Error("the disk was deleted")
	}
}

// startSlowPublish returns once Azure is at work on the attach.
func startSlowPublish(t *testing.T, l *pluginproc.Lab, controller *pluginproc.Plugin, disk sim.Disk) <-chan error {
	vm, result := l.VM(sim.NodeSpec{Name: "vm"}), make(chan error, 1)
	go func() {
		_, err := controller.ControllerPublishVolume(t.Context(), publishing(disk.ID, "vm"))
		result <- err
	}()
	l.Eventually("the write", func() bool { vm, _ = l.Node(vm.ID); return vm.Writing })
	return result
}
