package plugin

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// awaitEvent waits for an event about an object such as "Node/vm".
func awaitEvent(l *pluginproc.Lab, api *fakekube.Server, object, reason string) {
	l.Eventually(reason+" on "+object, func() bool {
		return slices.ContainsFunc(fakekube.List[corev1.Event](api), func(e corev1.Event) bool {
			return e.InvolvedObject.Kind+"/"+e.InvolvedObject.Name == object && e.Reason == reason
		})
	})
}

func TestOnlyTheActiveControllerFencesAndItsSuccessorGuardsTheDetach(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	api, kubeconfig := startKube(l, fakekube.Options{Full: true})
	vm, disk := l.VM(sim.NodeSpec{Name: "vm"}), addDisk(t, l, sim.DiskSpec{Name: "data"})
	must(t, l.Attach(vm.ID, disk.ID, 0))
	must(t, l.SetPower(vm.ID, sim.Deallocated))
	node, volume := fakekube.Node("vm", vm.ProviderID, ""), fakekube.Volume("data", disk.ID)
	ready := node.Status
	node.Status = corev1.NodeStatus{VolumesAttached: []corev1.AttachedVolume{{Name: corev1.UniqueVolumeName("kubernetes.io/csi/" + fakekube.Driver + "^" + disk.ID)}}}
	attachment := fakekube.Attachment(volume, "vm", map[string]string{"LUN": "0"})

	flags := []string{kubeconfig, "--leader-election", "--metrics-address=127.0.0.1:0"}
	reporter := l.StartController(append(flags, "--failover=report")...)
	l.Eventually("a leader", func() bool { return strings.Contains(reporter.Log(), "now the active controller") })
	fencer := l.StartController(append(flags, "--failover=on")...)
	api.Put(node, volume, attachment)
	awaitEvent(l, api, "Node/vm", "NodeWouldBeFenced")
	if n := api.Requests()["patch nodes"]; n > 0 {
		t.Fatal("a standby, or a controller that only reports, changed the node")
	}
	reporter.Signal(syscall.SIGTERM)
	awaitEvent(l, api, "Node/vm", "NodeFenced")
	l.Eventually("the metric", func() bool { return strings.Contains(scrape(t, fencer), "azdisk_failover_fenced_nodes 1") })

	fencer.Signal(syscall.SIGTERM)
	successor := l.StartController(kubeconfig, "--failover=on")
	detach := func() error {
		_, err := successor.ControllerUnpublishVolume(t.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: disk.ID, NodeId: "vm"})
		return err
	}
	must(t, l.SetPower(vm.ID, sim.Starting))
	wantCode(t, detach(), codes.Unavailable, "VM vm is starting")
	if n := l.Counts().Of(sim.VMWrites...); n > 0 {
		t.Fatalf("the starting VM got %d writes", n)
	}
	must(t, l.SetPower(vm.ID, sim.Stopped))
	must(t, detach())

	api.Delete(attachment)
	back := fakekube.List[corev1.Node](api)[0]
	back.Status = ready
	api.Put(&back)
	awaitEvent(l, api, "Node/vm", "NodeUnfenced")
	if taints := fakekube.List[corev1.Node](api)[0].Spec.Taints; len(taints) > 0 {
		t.Errorf("taints left: %v", taints)
	}
}

func TestFailoverRefusesToStartWhereItCannotWork(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	for flag, mention := range map[string]string{
		"--failover=on": "no Kubernetes API", "--failover=true": "off, report or on",
		"--failover-max-nodes=0": "at least 1", "--health-check-interval=-1s": "negative",
	} {
		if p := l.Launch(l.Config.Env, flag); p.ExitCode() == 0 || !strings.Contains(p.Log(), mention) {
			t.Errorf("%s: %s", flag, p.Log())
		}
	}
}
