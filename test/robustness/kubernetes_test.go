package robustness

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakefreeze"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// kubernetes keeps the objects that the control plane and the kubelets would. Its methods do nothing if it is nil.
type kubernetes struct {
	*fakekube.Server
	mu     sync.Mutex
	nodes  map[string]*corev1.Node
	mounts map[string]map[string]*corev1.PersistentVolume
	// freezers is nil in a world without group snapshots.
	freezers map[string]*fakefreeze.Node
}

func newKubernetes() *kubernetes {
	return &kubernetes{Server: fakekube.New(fakekube.Options{Full: true}), nodes: map[string]*corev1.Node{}, mounts: map[string]map[string]*corev1.PersistentVolume{}}
}

func (k *kubernetes) addNode(vm sim.Node) {
	if k != nil {
		node := fakekube.Node(vm.ComputerName, vm.ProviderID, "")
		node.Labels, node.Status.Images, node.Status.Capacity, node.Status.Allocatable = nil, nil, nil, nil // They only cost time.
		k.nodes[node.Name], k.mounts[node.Name] = node, map[string]*corev1.PersistentVolume{}
		k.Put(node)
	}
}

func (k *kubernetes) put(object fakekube.Object) {
	if k != nil {
		k.Put(object)
	}
}

func (k *kubernetes) remove(object fakekube.Object) {
	if k != nil {
		k.Delete(object)
	}
}

func (k *kubernetes) setMounted(node string, volume *corev1.PersistentVolume, mounted bool) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.freezers != nil {
		k.freezers[node].SetMounted(volume.Spec.CSI.VolumeHandle, mounted)
	}
	if delete(k.mounts[node], volume.Name); mounted {
		k.mounts[node][volume.Name] = volume
	}
	k.Put(fakekube.Using(k.nodes[node], slices.Collect(maps.Values(k.mounts[node]))...))
}
