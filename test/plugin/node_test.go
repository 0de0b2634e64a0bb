package plugin

import (
	"fmt"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

// Kubernetes clears a volume from the Node's status before it has the disk detached.
func TestDisksThatAreBeingDetachedDoNotLowerTheAttachLimit(t *testing.T) {
	testenv.NeedRoot(t)
	l := pluginproc.New(t, sim.Options{}, true)
	api, kubeconfig := startKube(l, fakekube.Options{Full: true})
	vm := l.VM(sim.NodeSpec{Name: "vm", Size: "Standard_D4s_v3"})
	api.Put(fakekube.Node("vm", vm.ProviderID, ""))
	const foreign = 7
	for lun := range 8 {
		disk := addDisk(t, l, sim.DiskSpec{Name: fmt.Sprint("disk", lun), SizeGiB: 1})
		must(t, l.Attach(vm.ID, disk.ID, lun))
		if lun != foreign {
			api.Put(fakekube.Attachment(fakekube.Volume(fmt.Sprint("pv", lun), disk.ID), "vm", map[string]string{"LUN": fmt.Sprint(lun)}))
		}
	}
	info, err := l.StartNode(vm, kubeconfig).NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	if err != nil || info.GetMaxVolumesPerNode() != 7 {
		t.Fatalf("got %v, %v; want a limit of 7", info, err)
	}
}

func TestAStartupTaintThatComesBackIsRemovedAgain(t *testing.T) {
	testenv.NeedRoot(t)
	l := pluginproc.New(t, sim.Options{}, true)
	api, kubeconfig := startKube(l, fakekube.Options{Full: true})
	vm := l.VM(sim.NodeSpec{Name: "vm"})
	api.Put(&storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: "vm"},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: fakekube.Driver}}},
	})
	l.StartNode(vm, kubeconfig)
	for i := range 3 {
		node := fakekube.Node("vm", vm.ProviderID, "")
		node.Spec.Taints = []corev1.Taint{{Key: fakekube.Driver + "/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}}
		api.Put(node)
		l.Eventually(fmt.Sprint("removal ", i+1), func() bool { return len(fakekube.List[corev1.Node](api)[0].Spec.Taints) == 0 })
	}
}
