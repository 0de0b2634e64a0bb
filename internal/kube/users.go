package kube

import (
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/azdisk/azdisk-csi/internal/fault"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/internal/cluster"
)

var _ cluster.Users = (*Watcher)(nil)

// UseOn takes one request, unless it finds a user.
func (w *Watcher) UseOn(ctx context.Context, node, handle string, same func(string) bool) (use cluster.NodeUse, _ error) {
	live, err := w.liveNode(ctx, node)
	if live == nil {
		return use, err
	}
	c, node := w.client, live.Name
	inUse, attached := VolumesInUse(live), VolumesAttached(live)
	all, err := w.withNewAttachments(ctx, node, slices.Concat(inUse, attached))
	if err != nil {
		return use, err
	}
	spellings := map[VolumeRef]bool{}
	for _, volume := range all {
		if same(volume.Handle) {
			// Kubernetes stops listing a volume as attached once a ready node has let go of it, and a silent one after
			// six minutes. So on a ready node, one that is only in use is one that a pod waits for.
			spellings[volume] = slices.Contains(inUse, volume) && (slices.Contains(attached, volume) || ReadyCondition(live).Status != corev1.ConditionTrue)
		}
	}
	for volume := range spellings {
		if volume == (VolumeRef{c.driver, handle}) {
			continue
		}
		other, err := c.api.Attachments.Get(ctx, AttachmentName(volume, node))
		if err != nil {
			return use, err
		}
		// Without the attacher's finalizer it has attached nothing yet, and could go without a detach.
		if other != nil && other.DeletionTimestamp == nil && len(other.Finalizers) > 0 {
			return cluster.NodeUse{Attachment: "VolumeAttachment " + other.Name}, nil
		}
	}
	maps.DeleteFunc(spellings, func(_ VolumeRef, mounted bool) bool { return !mounted })
	if fenceOf(live, c.driver) != cluster.Unfenced {
		return use, nil
	}
	for volume := range spellings {
		if use.MountedBy, err = c.mountedBy(ctx, live, volume); use.MountedBy != "" || err != nil {
			break
		}
	}
	return use, err
}

// withNewAttachments adds to the volumes that a Node lists those that only the cache of attachments knows of so far.
func (w *Watcher) withNewAttachments(ctx context.Context, node string, volumes []VolumeRef) ([]VolumeRef, error) {
	listed := map[string]bool{}
	for _, volume := range volumes {
		listed[AttachmentName(volume, node)] = true
	}
	unlisted := slices.DeleteFunc(w.claims.onNode(node), func(c *claim) bool { return c.leaving || listed[c.name] })
	found := make([]VolumeRef, len(unlisted))
	var lookups errgroup.Group
	for i, c := range unlisted {
		lookups.Go(func() (err error) {
			found[i].Driver = w.client.driver
			if found[i].Handle, err = w.lookUp(ctx, c); fault.Is(err, fault.Precondition) {
				return nil // Its volume is gone.
			}
			return err
		})
	}
	err := lookups.Wait()
	return append(volumes, found...), err
}

// mountedBy is empty only if the node lists the volume for pods that have not started. A kubelet mounts
// nothing while the attachment is being deleted, so those wait for the very detach that is in question.
func (c *Client) mountedBy(ctx context.Context, node *corev1.Node, volume VolumeRef) (string, error) {
	const someone = "its kubelet"
	attachment, err := c.api.Attachments.Get(ctx, AttachmentName(volume, node.Name))
	if attachment == nil {
		return someone, err
	}
	stored, err := c.api.Volumes.Get(ctx, ptr.Deref(attachment.Spec.Source.PersistentVolumeName, ""))
	if err != nil {
		return someone, err
	}
	claim := ptr.Deref(ptr.Deref(stored, corev1.PersistentVolume{}).Spec.ClaimRef, corev1.ObjectReference{})
	inline := func(v corev1.Volume) bool { return v.AzureDisk != nil && v.AzureDisk.DataDiskURI == volume.Handle }
	user, waiting := "", false
	err = c.api.Pods.In(claim.Namespace).Where("spec.nodeName="+node.Name).List(ctx, func(pod *corev1.Pod) {
		switch {
		case pod.Spec.NodeName != node.Name || PodEnded(pod):
		case !slices.Contains(ClaimsOf(pod), claim.Name) && !slices.ContainsFunc(pod.Spec.Volumes, inline):
		case PodStarted(pod):
			user = "pod " + pod.Namespace + "/" + pod.Name
		default:
			waiting = true
		}
	})
	if user == "" && (!waiting || ReadyCondition(node).Status != corev1.ConditionTrue) {
		user = someone
	}
	return user, err
}

// Volumes lists the PersistentVolumes.
func (w *Watcher) Volumes(ctx context.Context) ([]cluster.Reference, error) {
	return w.references.Read(ctx, "volumes", func(ctx context.Context) (found []cluster.Reference, _ error) {
		err := w.client.api.Volumes.List(ctx, func(v *corev1.PersistentVolume) {
			reclaimed := isReleased(v) && v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
			deleted := v.DeletionTimestamp != nil && v.Status.Phase != corev1.VolumeBound
			found = append(found, cluster.Reference{Name: v.Name, Handle: VolumeOf(&v.Spec).Handle, Live: !reclaimed && !deleted, Origin: OriginOf(v)})
		})
		return found, err
	})
}

// Snapshots lists the VolumeSnapshotContents.
func (w *Watcher) Snapshots(ctx context.Context) ([]cluster.Reference, error) {
	return w.references.Read(ctx, "snapshots", func(ctx context.Context) (found []cluster.Reference, _ error) {
		err := w.client.api.SnapshotContents.List(ctx, func(content *unstructured.Unstructured) { found = append(found, SnapshotOf(content)) })
		return found, unlessNotInstalled(err)
	})
}

// SnapshotGroups lists the VolumeSnapshotClasses.
func (w *Watcher) SnapshotGroups(ctx context.Context) (groups []string, _ error) {
	err := w.client.api.SnapshotClasses.List(ctx, func(class *unstructured.Unstructured) {
		parameters, _, _ := unstructured.NestedStringMap(class.Object, "parameters")
		for key, value := range parameters {
			if strings.EqualFold(key, "resourceGroup") && textAt(class, "driver") == w.client.driver {
				groups = append(groups, strings.TrimSpace(value))
			}
		}
	})
	return groups, unlessNotInstalled(err)
}

// unlessNotInstalled reads a list that was not found as that of a cluster without the snapshot API.
func unlessNotInstalled(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Awaits relies on the provisioner, which ends a volume's name with its claim's UID.
func (w *Watcher) Awaits(ctx context.Context, namespace, claim, volumeName string) (bool, error) {
	found, err := w.client.api.Claims.In(namespace).Get(ctx, claim)
	return found != nil && found.Spec.VolumeName == "" && found.DeletionTimestamp == nil && strings.HasSuffix(volumeName, string(found.UID)), err
}
