package kube

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
)

const (
	// InTreePlugin was Kubernetes' own plugin for Azure disks. Its volumes now go to the CSI driver named InTreeHeir.
	InTreePlugin = "kubernetes.io/azure-disk"
	InTreeHeir   = "disk.csi.azure.com"

	resourceGroupLabel = "kubernetes.azure.com/resource-group"
	shutDownTaint      = "node.cloudprovider.kubernetes.io/shutdown"
)

// VolumeRef is a volume as a CSI driver knows it. It is zero for a volume of any other kind.
type VolumeRef struct{ Driver, Handle string }

// handleFor is empty for another driver's volume.
func (v VolumeRef) handleFor(driver string) string {
	if v.Driver != driver {
		return ""
	}
	return v.Handle
}

// VolumeOf returns the volume that a PersistentVolume, or an attachment's inline spec, stands for.
func VolumeOf(spec *corev1.PersistentVolumeSpec) VolumeRef {
	switch {
	case spec == nil:
	case spec.CSI != nil:
		return VolumeRef{spec.CSI.Driver, spec.CSI.VolumeHandle}
	case spec.AzureDisk != nil:
		return VolumeRef{InTreeHeir, spec.AzureDisk.DataDiskURI}
	}
	return VolumeRef{}
}

// VolumesInUse returns the volumes that a node's kubelet uses or waits for.
func VolumesInUse(node *corev1.Node) (volumes []VolumeRef) {
	for _, name := range node.Status.VolumesInUse {
		volumes = append(volumes, parseUniqueName(name))
	}
	return volumes
}

// VolumesAttached returns the volumes that the control plane has told a node it has.
func VolumesAttached(node *corev1.Node) (volumes []VolumeRef) {
	for _, attached := range node.Status.VolumesAttached {
		volumes = append(volumes, parseUniqueName(attached.Name))
	}
	return volumes
}

func parseUniqueName(name corev1.UniqueVolumeName) VolumeRef {
	if rest, isCSI := strings.CutPrefix(string(name), "kubernetes.io/csi/"); isCSI {
		driver, handle, _ := strings.Cut(rest, "^")
		return VolumeRef{driver, handle}
	}
	if handle, inTree := strings.CutPrefix(string(name), InTreePlugin+"/"); inTree {
		return VolumeRef{InTreeHeir, handle}
	}
	return VolumeRef{}
}

// handlesOf returns each of a driver's handles once.
func handlesOf(volumes []VolumeRef, driver string) (handles []string) {
	for _, volume := range volumes {
		if volume.Driver == driver && !containsFold(handles, volume.Handle) {
			handles = append(handles, volume.Handle)
		}
	}
	return handles
}

// handlesOn returns the driver's volumes that a node was told of or wants to use.
func handlesOn(node *corev1.Node, driver string) []string {
	return handlesOf(append(VolumesInUse(node), VolumesAttached(node)...), driver)
}

func containsFold(ids []string, id string) bool {
	return slices.ContainsFunc(ids, func(other string) bool { return strings.EqualFold(other, id) })
}

// NodeOf returns what a driver needs to know of a Node.
func NodeOf(n *corev1.Node, driver string) cluster.Node {
	node := cluster.Node{
		Name: n.Name, ProviderID: n.Spec.ProviderID, ResourceGroup: n.Labels[resourceGroupLabel],
		Ready: ReadyCondition(n).Status == corev1.ConditionTrue, HasVolumes: len(handlesOn(n, driver)) > 0, Fence: fenceOf(n, driver),
		ShutDown: slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == shutDownTaint }),
	}
	for _, address := range n.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			node.PrivateIPs = append(node.PrivateIPs, address.Address)
		}
	}
	return node
}

// ReadyCondition is zero for a node that has never reported.
func ReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// AttachmentName is the name that Kubernetes gives to a volume's attachment to a node.
func AttachmentName(volume VolumeRef, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(volume.Handle+volume.Driver+node)))
}

// LUNOf returns the LUN that an attachment tells its node to use, if it has one yet.
func LUNOf(a *storagev1.VolumeAttachment) (lun int, ok bool) {
	return cluster.ParseLUN(a.Status.AttachmentMetadata[cluster.LUNKey])
}

func isReleased(v *corev1.PersistentVolume) bool {
	return v.Status.Phase == corev1.VolumeReleased || v.Status.Phase == corev1.VolumeFailed
}

// PodEnded reports whether all of a pod's containers have stopped for good.
func PodEnded(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// PodStarted is false only for a pod that is plainly Pending, with no sandbox and no container.
func PodStarted(p *corev1.Pod) bool {
	hasContainer := func(c corev1.ContainerStatus) bool { return c.ContainerID != "" }
	hasSandbox := func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue
	}
	return p.Status.Phase != corev1.PodPending || slices.ContainsFunc(p.Status.Conditions, hasSandbox) ||
		slices.ContainsFunc(slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses), hasContainer)
}

// ClaimsOf returns the names of the claims that a pod uses.
func ClaimsOf(p *corev1.Pod) (claims []string) {
	for _, volume := range p.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			claims = append(claims, p.Name+"-"+volume.Name)
		}
	}
	return claims
}

// SnapshotOf reads a VolumeSnapshotContent. One that was deleted stays live for as long as its VolumeSnapshot does.
func SnapshotOf(content *unstructured.Unstructured) cluster.Reference {
	_, released := content.GetAnnotations()["snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"]
	return cluster.Reference{
		Name:          content.GetName(),
		Handle:        cmp.Or(textAt(content, "status", "snapshotHandle"), textAt(content, "spec", "source", "snapshotHandle")),
		SourceVolume:  textAt(content, "spec", "source", "volumeHandle"),
		GroupSnapshot: textAt(content, "status", "volumeGroupSnapshotHandle"),
		Live:          content.GetDeletionTimestamp() == nil || (!released && textAt(content, "spec", "volumeSnapshotRef", "uid") != ""),
		Origin: tags.Origin{
			Namespace: textAt(content, "spec", "volumeSnapshotRef", "namespace"), Name: textAt(content, "spec", "volumeSnapshotRef", "name"),
			VolumeMode: textAt(content, "spec", "sourceVolumeMode"),
		},
	}
}

// GroupSnapshotOf returns the name of the VolumeGroupSnapshot that a VolumeSnapshot is a member of, if any.
func GroupSnapshotOf(snapshot *unstructured.Unstructured) string {
	for _, owner := range snapshot.GetOwnerReferences() {
		if owner.Kind == "VolumeGroupSnapshot" {
			return owner.Name
		}
	}
	return textAt(snapshot, "status", "volumeGroupSnapshotName")
}

// MemberHandlesOf returns the snapshots of a VolumeGroupSnapshotContent, which has none until they are cut.
func MemberHandlesOf(content *unstructured.Unstructured) []string {
	handles, _, _ := unstructured.NestedStringSlice(content.Object, "spec", "source", "groupSnapshotHandles", "volumeSnapshotHandles")
	members, _, _ := unstructured.NestedSlice(content.Object, "status", "volumeSnapshotInfoList")
	for _, member := range members {
		info, _ := member.(map[string]any)
		if handle, _ := info["snapshotHandle"].(string); !slices.Contains(handles, handle) {
			handles = append(handles, handle)
		}
	}
	return handles
}

func textAt(object *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(object.Object, path...)
	return text
}
