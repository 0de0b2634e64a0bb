package gather

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// DefaultDriver is the driver that the commands look at, unless they are told of another.
const DefaultDriver = kube.InTreeHeir

// driver is a CSI driver's name. Its methods turn API objects into facts, and return nil for what does not concern it.
type driver string

func (d driver) provides(provisioner string) bool {
	return provisioner == string(d) || (provisioner == kube.InTreePlugin && d == kube.InTreeHeir)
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
		Started: kube.PodStarted(p), Ended: kube.PodEnded(p), Claims: kube.ClaimsOf(p),
		Placed: p.CreationTimestamp.Time, Deleted: deletedAt(p.ObjectMeta),
	}
	for _, condition := range p.Status.Conditions {
		switch isTrue := condition.Status == corev1.ConditionTrue; {
		case condition.Type == corev1.PodScheduled && isTrue && !condition.LastTransitionTime.IsZero():
			pod.Placed = condition.LastTransitionTime.Time
		case condition.Type == corev1.PodScheduled && !isTrue:
			pod.Unschedulable = cmp.Or(condition.Message, condition.Reason)
		}
	}
	for _, volume := range p.Spec.Volumes {
		one := &corev1.Pod{ObjectMeta: p.ObjectMeta, Spec: corev1.PodSpec{Volumes: []corev1.Volume{volume}}}
		if mounted, asUser := useOf(p, volume); mounted {
			if pod.Mounted = append(pod.Mounted, kube.ClaimsOf(one)...); asUser {
				pod.UserWrites = append(pod.UserWrites, kube.ClaimsOf(one)...)
			}
		}
		if volume.AzureDisk != nil && d == kube.InTreeHeir {
			if disk, err := azure.ParseVolume(volume.AzureDisk.DataDiskURI); err == nil {
				pod.InlineDisks = append(pod.InlineDisks, disk)
			}
		}
	}
	return pod
}

// useOf does not know an image's own user, so only a pod that names one, or rules out root, writes as a user.
func useOf(p *corev1.Pod, volume corev1.Volume) (mounted, writesAsUser bool) {
	shared, writers, users := value(p.Spec.SecurityContext), 0, 0
	for _, container := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		own := value(container.SecurityContext)
		for _, mount := range container.VolumeMounts {
			if mounted = mounted || mount.Name == volume.Name; mount.Name != volume.Name || mount.ReadOnly {
				continue
			}
			if writers++; value(cmp.Or(own.RunAsUser, shared.RunAsUser)) != 0 || value(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot)) {
				users++
			}
		}
	}
	return mounted, users > 0 && users == writers && !value(volume.PersistentVolumeClaim).ReadOnly
}

func claimOf(c *corev1.PersistentVolumeClaim) *facts.Claim {
	asked, has := c.Spec.Resources.Requests.Storage(), c.Status.Capacity.Storage()
	claim := &facts.Claim{
		Namespace: c.Namespace, Name: c.Name, UID: string(c.UID), Phase: string(c.Status.Phase), Labels: c.Labels,
		Size: asked.String(), SizeBytes: asked.Value(), Capacity: has.String(), CapacityBytes: has.Value(),
		Volume: c.Spec.VolumeName, Class: value(c.Spec.StorageClassName), OnePod: slices.Contains(c.Spec.AccessModes, corev1.ReadWriteOncePod),
		Created: c.CreationTimestamp.Time, Deleted: deletedAt(c.ObjectMeta),
	}
	if c.Status.Phase != corev1.ClaimBound {
		return claim
	}
	// Events expire, and these conditions do not.
	request := func(target, state string, begun corev1.PersistentVolumeClaimConditionType, failed ...corev1.PersistentVolumeClaimConditionType) *facts.Request {
		r := &facts.Request{Target: target, State: state}
		for _, condition := range c.Status.Conditions {
			if slices.Contains(failed, condition.Type) {
				r.Error = condition.Message
			} else if condition.Type != begun && condition.Type != corev1.PersistentVolumeClaimFileSystemResizePending {
				continue
			}
			r.Since = cmp.Or(r.Since, condition.LastTransitionTime.Time, condition.LastProbeTime.Time)
		}
		return r
	}
	if asked.Cmp(*has) > 0 {
		claim.Growth = request(claim.Size, string(c.Status.AllocatedResourceStatuses[corev1.ResourceStorage]),
			corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError)
	}
	if wanted := value(c.Spec.VolumeAttributesClassName); wanted != "" && wanted != value(c.Status.CurrentVolumeAttributesClassName) {
		claim.Change = request(wanted, string(value(c.Status.ModifyVolumeStatus).Status),
			corev1.PersistentVolumeClaimVolumeModifyingVolume, corev1.PersistentVolumeClaimVolumeModifyVolumeError)
	}
	return claim
}

func (d driver) volume(v *corev1.PersistentVolume) *facts.Volume {
	claim := value(v.Spec.ClaimRef)
	source := kube.VolumeOf(&v.Spec)
	volume := &facts.Volume{
		Name: v.Name, Ours: source.Driver == string(d), Phase: string(v.Status.Phase), ClaimNamespace: claim.Namespace, ClaimName: claim.Name,
		Driver: source.Driver, Handle: source.Handle, Message: v.Status.Message, Since: value(v.Status.LastPhaseTransitionTime).Time, Deleted: deletedAt(v.ObjectMeta),
		Retained: v.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete, CapacityBytes: v.Spec.Capacity.Storage().Value(),
		MountOptions: v.Spec.MountOptions, Shared: slices.Contains(v.Spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(v.Spec.AccessModes, corev1.ReadOnlyMany),
	}
	if csi := v.Spec.CSI; csi != nil {
		volume.FSType, volume.Attributes = csi.FSType, csi.VolumeAttributes
		for _, secret := range []*corev1.SecretReference{csi.ControllerPublishSecretRef, csi.ControllerExpandSecretRef} {
			if secret != nil {
				volume.Secrets = append(volume.Secrets, facts.Key(secret.Namespace, secret.Name))
			}
		}
	} else {
		volume.FSType = value(value(v.Spec.AzureDisk).FSType)
	}
	if text, held := v.Annotations[facts.ReplacementAnnotation(string(d))]; held && json.Unmarshal([]byte(text), &volume.Replacement) != nil {
		volume.Replacement = nil
	}
	_, volume.Scaffold = v.Labels[facts.ScaffoldLabel(string(d))]
	// Another driver's volume keeps its disk too: something refers to that disk.
	if disk, err := azure.ParseVolume(source.Handle); err == nil {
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
	if lun, ok := kube.LUNOf(a); ok {
		attachment.LUN = lun
	}
	return attachment
}

func (d driver) node(n *corev1.Node) *facts.Node {
	node := kube.NodeOf(n, string(d))
	return &facts.Node{
		Name: node.Name, ProviderID: node.ProviderID, ResourceGroup: node.ResourceGroup, PrivateIPs: node.PrivateIPs,
		Ready: node.Ready, Since: kube.ReadyCondition(n).LastTransitionTime.Time, OutOfService: node.Fence != cluster.Unfenced,
		Zone:    cmp.Or(n.Labels[corev1.LabelTopologyZone], n.Labels["topology."+string(d)+"/zone"]),
		Windows: n.Labels[corev1.LabelOSStable] == "windows", Annotations: n.Annotations,
		Reserved: slices.ContainsFunc(n.Spec.Taints, reserves), KubeletIdentity: n.Labels["kubernetes.azure.com/kubelet-identity-client-id"],
		InUse: diskKeys(kube.VolumesInUse(n)), Told: diskKeys(kube.VolumesAttached(n)),
	}
}

// reserves is false for the taints that Kubernetes and a starting driver set and lift by themselves.
func reserves(t corev1.Taint) bool {
	return t.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(t.Key, "node.kubernetes.io/") &&
		!strings.HasPrefix(t.Key, "node.cloudprovider.kubernetes.io/") && !strings.HasSuffix(t.Key, "/agent-not-ready")
}

// diskKeys counts a disk whichever driver mounted it.
func diskKeys(volumes []kube.VolumeRef) (keys []string) {
	for _, volume := range volumes {
		if disk, err := azure.ParseVolume(volume.Handle); err == nil {
			keys = append(keys, disk.Key())
		}
	}
	return keys
}

func (d driver) registration(n *storagev1.CSINode) *facts.Registration {
	for _, entry := range n.Spec.Drivers {
		if entry.Name == string(d) {
			return &facts.Registration{Limit: int(value(value(entry.Allocatable).Count)), Word: facts.Word{Report: health.ParseReport(n.Annotations[kube.ReportAnnotation(string(d))])}}
		}
	}
	return nil
}

func (d driver) class(c *storagev1.StorageClass) *facts.Class {
	class := &facts.Class{
		Name: c.Name, Ours: d.provides(c.Provisioner), Parameters: c.Parameters,
		WaitsForPod: value(c.VolumeBindingMode) == storagev1.VolumeBindingWaitForFirstConsumer,
	}
	if c.Provisioner == kube.InTreePlugin {
		// Kubernetes turns these into topology, and the driver never sees them.
		delete(class.Parameters, "zone")
		delete(class.Parameters, "zones")
	}
	return class
}

func (d driver) attributeClass(c *storagev1.VolumeAttributesClass) *facts.Class {
	return &facts.Class{Name: c.Name, Ours: d.provides(c.DriverName), Parameters: c.Parameters}
}

func (d driver) snapshotClass(c *unstructured.Unstructured) *facts.Class {
	parameters, _, _ := unstructured.NestedStringMap(c.Object, "parameters")
	return &facts.Class{Name: c.GetName(), Ours: d.provides(textAt(c, "driver")), Parameters: parameters}
}

func textAt(object *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(object.Object, path...)
	return text
}

func (d driver) snapshotRecord(c *unstructured.Unstructured) *facts.SnapshotRecord {
	return &facts.SnapshotRecord{Name: c.GetName(), Handle: kube.SnapshotOf(c).Handle, Ours: textAt(c, "spec", "driver") == string(d)}
}

func volumeSnapshotOf(s *unstructured.Unstructured) *facts.VolumeSnapshot {
	ready, _, _ := unstructured.NestedBool(s.Object, "status", "readyToUse")
	return &facts.VolumeSnapshot{
		Namespace: s.GetNamespace(), Name: s.GetName(), Labels: s.GetLabels(), Ready: ready, Error: textAt(s, "status", "error", "message"),
		Claim: textAt(s, "spec", "source", "persistentVolumeClaimName"), Group: kube.GroupSnapshotOf(s),
		Record:  cmp.Or(textAt(s, "status", "boundVolumeSnapshotContentName"), textAt(s, "spec", "source", "volumeSnapshotContentName")),
		Created: s.GetCreationTimestamp().Time, Deleted: value(s.GetDeletionTimestamp()).Time,
	}
}

func eventOf(e *corev1.Event) facts.Event {
	first := cmp.Or(e.FirstTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
	about := e.InvolvedObject
	return facts.Event{
		Kind: about.Kind, Namespace: about.Namespace, Name: about.Name, UID: string(about.UID), Reason: e.Reason, Message: e.Message,
		First: first, Last: cmp.Or(value(e.Series).LastObservedTime.Time, e.LastTimestamp.Time, first),
	}
}
