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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cluster"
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
		if volume.AzureDisk != nil && d == kube.InTreeHeir {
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
	source := kube.VolumeOf(&v.Spec)
	volume := &facts.Volume{
		Name: v.Name, Ours: source.Driver == string(d), Phase: string(v.Status.Phase), ClaimNamespace: claim.Namespace, ClaimName: claim.Name,
		Shared: slices.Contains(v.Spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(v.Spec.AccessModes, corev1.ReadOnlyMany),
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
			return &facts.Registration{Limit: int(value(value(entry.Allocatable).Count))}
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
	driver, _, _ := unstructured.NestedString(c.Object, "driver")
	parameters, _, _ := unstructured.NestedStringMap(c.Object, "parameters")
	return &facts.Class{Name: c.GetName(), Ours: d.provides(driver), Parameters: parameters}
}

func snapshotRecordOf(c *unstructured.Unstructured) *facts.SnapshotRecord {
	return &facts.SnapshotRecord{Name: c.GetName(), Handle: kube.SnapshotOf(c).Handle}
}

// plugin completes what is known of a workload, if its pods run this driver.
func (d driver) plugin(pod corev1.PodSpec, workload facts.Plugin) *facts.Plugin {
	for _, container := range pod.Containers {
		ours := container.Name == "azdisk" || strings.Contains(container.Image, "azdisk-csi")
		flags := flagsOf(container.Args)
		if (ours || container.Name == "azuredisk") && flags["snapshot-metadata-only"] != "true" && cmp.Or(flags["drivername"], DefaultDriver) == string(d) {
			workload.Upstream, workload.Flags, workload.Account = !ours, flags, cmp.Or(pod.ServiceAccountName, "default")
			if envOf(container, "AZURE_FEDERATED_TOKEN_FILE") != "" {
				workload.ClientID = envOf(container, "AZURE_CLIENT_ID")
			}
			file := cmp.Or(envOf(container, "AZURE_CREDENTIAL_FILE"), config.DefaultFile)
			workload.HostConfig = slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && strings.HasPrefix(file, v.HostPath.Path) })
			return &workload
		}
	}
	return nil
}

func envOf(container corev1.Container, name string) (text string) {
	for _, variable := range container.Env {
		if variable.Name == name {
			text = variable.Value
		}
	}
	return text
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
