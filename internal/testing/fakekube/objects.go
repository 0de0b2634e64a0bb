package fakekube

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// Driver is the CSI driver that Volume and Attachment name.
const Driver = "disk.csi.azure.com"

var created = metav1.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

func metadata(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, UID: types.UID(uuid.NewString()), CreationTimestamp: created}
}

// Node returns a Ready node with the bulk of a real one: about 8 kB of labels,
// conditions and images. The provider ID and the address may be empty.
func Node(name, providerID, privateIP string) *corev1.Node {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi"),
		corev1.ResourcePods: resource.MustParse("110"), corev1.ResourceEphemeralStorage: resource.MustParse("124Gi"),
	}
	node := &corev1.Node{
		ObjectMeta: metadata(name),
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity.DeepCopy(),
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: name}},
			NodeInfo:  corev1.NodeSystemInfo{OperatingSystem: "linux", Architecture: "amd64", KubeletVersion: "v1.34.3"},
		},
	}
	if privateIP != "" {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: privateIP})
	}
	node.Annotations = map[string]string{
		"csi.volume.kubernetes.io/nodeid":                        fmt.Sprintf("{%q:%q}", Driver, name),
		"volumes.kubernetes.io/controller-managed-attach-detach": "true",
	}
	node.Labels = map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}
	for i := range 25 {
		node.Labels["example.com/pool-setting-"+strconv.Itoa(i)] = "a-typical-value"
	}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: kind, Status: corev1.ConditionFalse, LastHeartbeatTime: created, LastTransitionTime: created,
			Reason: "KubeletReport", Message: "kubelet is posting its status",
		})
	}
	node.Status.Conditions[3].Status = corev1.ConditionTrue
	for i := range 28 {
		image := "registry.example.com/team/service-" + strconv.Itoa(i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":v1.2.3"}, SizeBytes: 123456789,
		})
	}
	return node
}

// Volume returns a PersistentVolume of the driver, bound to a claim of the same
// name in the default namespace.
func Volume(name, handle string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metadata(name),
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Driver, VolumeHandle: handle}},
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(uuid.NewString()),
			},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
}

// Attachment returns a CSI volume's attachment to a node, named as Kubernetes
// names it. With a publish context it is finished; with nil it is only asked for.
func Attachment(volume *corev1.PersistentVolume, node string, publishContext map[string]string) *storagev1.VolumeAttachment {
	csi := volume.Spec.CSI
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metadata(fmt.Sprintf("csi-%x", sha256.Sum256([]byte(csi.VolumeHandle+csi.Driver+node)))),
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: csi.Driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(volume.Name)},
		},
		Status: storagev1.VolumeAttachmentStatus{Attached: publishContext != nil, AttachmentMetadata: publishContext},
	}
	attachment.Annotations = map[string]string{"csi.alpha.kubernetes.io/node-id": node}
	attachment.Finalizers = []string{"external-attacher/disk-csi-azure-com"}
	return attachment
}

// CSINode returns the object on which a node's plugin is registered.
func CSINode(name string) *storagev1.CSINode {
	return &storagev1.CSINode{ObjectMeta: metadata(name), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: Driver, NodeID: name}}}}
}

const snapshotGroup = "snapshot.storage.k8s.io"

// SnapshotContent returns a bound VolumeSnapshotContent of the driver. volume is empty for an imported snapshot.
func SnapshotContent(name, handle, volume string) *unstructured.Unstructured {
	source := map[string]any{"snapshotHandle": handle}
	if volume != "" {
		source = map[string]any{"volumeHandle": volume}
	}
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": snapshotGroup + "/v1", "kind": "VolumeSnapshotContent", "metadata": map[string]any{"name": name},
		"spec":   map[string]any{"driver": Driver, "deletionPolicy": "Delete", "source": source, "volumeSnapshotRef": map[string]any{"uid": uuid.NewString()}},
		"status": map[string]any{"snapshotHandle": handle},
	}}
}

// SnapshotClass returns a VolumeSnapshotClass of the driver with one parameter.
func SnapshotClass(name, key, value string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": snapshotGroup + "/v1", "kind": "VolumeSnapshotClass", "metadata": map[string]any{"name": name},
		"driver": Driver, "parameters": map[string]any{key: value},
	}}
}

// Pod returns a pod on a node that uses the claim of a volume.
func Pod(volume *corev1.PersistentVolume, node string, phase corev1.PodPhase) *corev1.Pod {
	claim := volume.Spec.ClaimRef
	pod := &corev1.Pod{ObjectMeta: metadata(claim.Name), Status: corev1.PodStatus{Phase: phase}, Spec: corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{
		{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}},
	}}}
	pod.Namespace = claim.Namespace
	return pod
}

// Using returns the node as it is while its kubelet has the volumes mounted.
func Using(node *corev1.Node, volumes ...*corev1.PersistentVolume) *corev1.Node {
	node = node.DeepCopy()
	node.Status.VolumesInUse, node.Status.VolumesAttached = nil, nil
	for _, volume := range volumes {
		name := corev1.UniqueVolumeName("kubernetes.io/csi/" + volume.Spec.CSI.Driver + "^" + volume.Spec.CSI.VolumeHandle)
		node.Status.VolumesInUse = append(node.Status.VolumesInUse, name)
		node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: name})
	}
	return node
}

// Going returns a copy of an object as it is when Kubernetes asks the driver to undo it.
func Going[O Object](object O) O {
	going := object.DeepCopyObject().(O)
	switch o := any(going).(type) {
	case *corev1.PersistentVolume:
		o.Status.Phase, o.Spec.PersistentVolumeReclaimPolicy = corev1.VolumeReleased, corev1.PersistentVolumeReclaimDelete
		return going
	case *unstructured.Unstructured:
		o.SetAnnotations(map[string]string{"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"})
	}
	going.SetDeletionTimestamp(new(metav1.Now()))
	return going
}
