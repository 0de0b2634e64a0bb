package gather

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cluster"
)

const (
	// DefaultDriver is also the driver to which Kubernetes sends in-tree Azure disks.
	DefaultDriver = "disk.csi.azure.com"
	inTreePlugin  = "kubernetes.io/azure-disk"
)

// driver is a CSI driver's name. Its methods turn API objects into facts, and return nil for what does not concern it.
type driver string

func (d driver) provides(provisioner string) bool {
	return provisioner == string(d) || (provisioner == inTreePlugin && d == DefaultDriver)
}

func deletedAt(meta metav1.ObjectMeta) time.Time {
	if meta.DeletionTimestamp == nil {
		return time.Time{}
	}
	// A pod's timestamp is the end of its grace period.
	return meta.DeletionTimestamp.Add(-time.Duration(value(meta.DeletionGracePeriodSeconds)) * time.Second)
}

func value[T any](field *T) (v T) {
	if field != nil {
		v = *field
	}
	return v
}

func (d driver) pod(p *corev1.Pod) *facts.Pod {
	pod := &facts.Pod{
		Namespace: p.Namespace, Name: p.Name, UID: string(p.UID), Node: p.Spec.NodeName, Phase: string(p.Status.Phase),
		Ended:  p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed,
		Placed: p.CreationTimestamp.Time, Deleted: deletedAt(p.ObjectMeta),
	}
	// Only a pod that is plainly Pending, with no sandbox and no container, has surely not started.
	pod.Started = p.Status.Phase != corev1.PodPending || slices.ContainsFunc(slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses),
		func(container corev1.ContainerStatus) bool { return container.ContainerID != "" })
	for _, condition := range p.Status.Conditions {
		switch isTrue := condition.Status == corev1.ConditionTrue; {
		case condition.Type == corev1.PodReadyToStartContainers && isTrue:
			pod.Started = true
		case condition.Type == corev1.PodScheduled && isTrue && !condition.LastTransitionTime.IsZero():
			pod.Placed = condition.LastTransitionTime.Time
		case condition.Type == corev1.PodScheduled && !isTrue:
			pod.Unschedulable = cmp.Or(condition.Message, condition.Reason)
		}
	}
	for _, volume := range p.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			pod.Claims = append(pod.Claims, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			pod.Claims = append(pod.Claims, p.Name+"-"+volume.Name)
		case volume.AzureDisk != nil && d == DefaultDriver:
			if disk, err := azure.ParseVolume(volume.AzureDisk.DataDiskURI); err == nil {
				pod.InlineDisks = append(pod.InlineDisks, disk)
			}
		}
	}
	return pod
}

func claimOf(c *corev1.PersistentVolumeClaim) *facts.Claim {
	return &facts.Claim{
		Namespace: c.Namespace, Name: c.Name, UID: string(c.UID), Phase: string(c.Status.Phase),
		Size: c.Spec.Resources.Requests.Storage().String(), Volume: c.Spec.VolumeName, Class: value(c.Spec.StorageClassName),
		Growing: c.Status.Phase == corev1.ClaimBound && c.Spec.Resources.Requests.Storage().Cmp(*c.Status.Capacity.Storage()) > 0,
		Created: c.CreationTimestamp.Time, Deleted: deletedAt(c.ObjectMeta),
	}
}

func (d driver) volume(v *corev1.PersistentVolume) *facts.Volume {
	claim := value(v.Spec.ClaimRef)
	volume := &facts.Volume{
		Name: v.Name, Phase: string(v.Status.Phase), ClaimNamespace: claim.Namespace, ClaimName: claim.Name,
		Shared: slices.Contains(v.Spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(v.Spec.AccessModes, corev1.ReadOnlyMany),
	}
	var handle string
	switch csi, inTree := v.Spec.CSI, v.Spec.AzureDisk; {
	case csi != nil:
		handle, volume.Ours, volume.FSType, volume.Attributes = csi.VolumeHandle, csi.Driver == string(d), csi.FSType, csi.VolumeAttributes
	case inTree != nil:
		handle, volume.Ours, volume.FSType = inTree.DataDiskURI, d == DefaultDriver, value(inTree.FSType)
	}
	// Another driver's volume keeps its disk too: something refers to that disk.
	if disk, err := azure.ParseVolume(handle); err == nil {
		volume.Disk = disk
	} else if volume.Ours {
		volume.BadHandle = err.Error()
	}
	return volume
}

func (d driver) attachment(a *storagev1.VolumeAttachment) *facts.Attachment {
	if a.Spec.Attacher != string(d) {
		return nil
	}
	attachment := &facts.Attachment{
		Name: a.Name, ResourceVersion: a.ResourceVersion, Node: a.Spec.NodeName, Volume: value(a.Spec.Source.PersistentVolumeName),
		Attached: a.Status.Attached, LUN: facts.NoLUN, Taken: len(a.Finalizers) > 0,
		Created: a.CreationTimestamp.Time, Deleted: deletedAt(a.ObjectMeta), Error: value(a.Status.AttachError).Message,
	}
	if a.DeletionTimestamp != nil {
		attachment.Error = value(a.Status.DetachError).Message
	}
	if inline := a.Spec.Source.InlineVolumeSpec; inline != nil {
		attachment.InlineDisk = d.volume(&corev1.PersistentVolume{Spec: *inline}).Disk
	}
	if lun, ok := cluster.ParseLUN(a.Status.AttachmentMetadata[cluster.LUNKey]); ok {
		attachment.LUN = lun
	}
	return attachment
}

func (d driver) node(n *corev1.Node) *facts.Node {
	node := &facts.Node{
		Name: n.Name, ProviderID: n.Spec.ProviderID, ResourceGroup: n.Labels["kubernetes.azure.com/resource-group"],
		Windows: n.Labels[corev1.LabelOSStable] == "windows", Annotations: n.Annotations,
		OutOfService: slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }),
	}
	for _, address := range n.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			node.PrivateIPs = append(node.PrivateIPs, address.Address)
		}
	}
	if i := slices.IndexFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }); i >= 0 {
		node.Ready, node.Since = n.Status.Conditions[i].Status == corev1.ConditionTrue, n.Status.Conditions[i].LastTransitionTime.Time
	}
	for _, name := range n.Status.VolumesInUse {
		node.InUse = appendDiskKey(node.InUse, name)
	}
	for _, attached := range n.Status.VolumesAttached {
		node.Told = appendDiskKey(node.Told, attached.Name)
	}
	return node
}

// appendDiskKey reads the kubelet's name for a volume. A disk counts whichever driver mounted it.
func appendDiskKey(keys []string, name corev1.UniqueVolumeName) []string {
	_, handle, isCSI := strings.Cut(string(name), "^")
	if !isCSI {
		handle = strings.TrimPrefix(string(name), inTreePlugin+"/")
	}
	if disk, err := azure.ParseVolume(handle); err == nil {
		return append(keys, disk.Key())
	}
	return keys
}

func (d driver) registration(n *storagev1.CSINode) *facts.Registration {
	for _, entry := range n.Spec.Drivers {
		if entry.Name == string(d) {
			return &facts.Registration{Limit: int(value(value(entry.Allocatable).Count))}
		}
	}
	return nil
}

// classObject has the fields of all three kinds of class.
type classObject struct {
	metav1.ObjectMeta               `json:"metadata"`
	Provisioner, DriverName, Driver string
	VolumeBindingMode               storagev1.VolumeBindingMode
	Parameters                      map[string]string
}

func (d driver) class(c *classObject) *facts.Class {
	class := &facts.Class{
		Name: c.Name, Ours: d.provides(cmp.Or(c.Provisioner, c.DriverName, c.Driver)), Parameters: c.Parameters,
		WaitsForPod: c.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer,
	}
	if c.Provisioner == inTreePlugin {
		// Kubernetes turns these into topology, and the driver never sees them.
		delete(class.Parameters, "zone")
		delete(class.Parameters, "zones")
	}
	return class
}

type snapshotContent struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Source struct{ SnapshotHandle string }
	}
	Status struct{ SnapshotHandle string }
}

func snapshotRecordOf(c *snapshotContent) *facts.SnapshotRecord {
	return &facts.SnapshotRecord{Name: c.Name, Handle: cmp.Or(c.Status.SnapshotHandle, c.Spec.Source.SnapshotHandle)}
}

// workload has the fields of a StatefulSet, a Deployment and a DaemonSet.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ Template corev1.PodTemplateSpec }
	Status            struct{ ReadyReplicas, NumberReady int }
}

func (d driver) plugin(w *workload, from collection) *facts.Plugin {
	for _, container := range w.Spec.Template.Spec.Containers {
		ours := container.Name == "azdisk" || strings.Contains(container.Image, "azdisk-csi")
		flags := flagsOf(container.Args)
		if (ours || container.Name == "azuredisk") && flags["snapshot-metadata-only"] != "true" && cmp.Or(flags["drivername"], DefaultDriver) == string(d) {
			return &facts.Plugin{
				Resource: from.plural, Namespace: w.Namespace, Name: w.Name, Controller: from != daemonSets, Upstream: !ours, Flags: flags,
				Ready: max(w.Status.ReadyReplicas, w.Status.NumberReady),
			}
		}
	}
	return nil
}

func flagsOf(args []string) map[string]string {
	flags, last := map[string]string{}, ""
	for _, arg := range args {
		name, text, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if _, err := strconv.Atoi(arg); err == nil || !strings.HasPrefix(arg, "-") {
			name, text = last, arg
		} else if !hasValue {
			text = "true"
		}
		flags[name], last = text, name
	}
	return flags
}

func eventOf(e *corev1.Event) facts.Event {
	first := cmp.Or(e.FirstTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
	about := e.InvolvedObject
	return facts.Event{
		Kind: about.Kind, Namespace: about.Namespace, Name: about.Name, UID: string(about.UID), Reason: e.Reason, Message: e.Message,
		First: first, Last: cmp.Or(value(e.Series).LastObservedTime.Time, e.LastTimestamp.Time, first),
	}
}
