package kube

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/internal/cluster"
)

// OutOfServiceTaint makes Kubernetes delete a node's pods and detach its volumes
// without waiting for the node. Ours has the driver's name as its value.
const OutOfServiceTaint = corev1.TaintNodeOutOfService

// FencedAnnotation is the key under which a fenced Node says why it was fenced.
func FencedAnnotation(driver string) string { return driver + "/fenced" }

// conflictTries is enough to outlast the node controller, which taints a node just as it turns not ready.
const conflictTries = 4

func fenceOf(n *corev1.Node, driver string) cluster.Fence {
	fence := cluster.Unfenced
	for _, t := range n.Spec.Taints {
		if isFenceOf(t, driver) {
			return cluster.FencedByUs
		} else if t.Key == OutOfServiceTaint {
			fence = cluster.FencedByOthers
		}
	}
	return fence
}

func isFenceOf(t corev1.Taint, driver string) bool {
	return t.Key == OutOfServiceTaint && t.Value == driver
}

func (c *Client) fenceTaint() corev1.Taint {
	return corev1.Taint{Key: OutOfServiceTaint, Value: c.driver, Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())}
}

// Fence taints a node, unless it is by now ready, fenced or another machine.
func (w *Watcher) Fence(ctx context.Context, judged cluster.Node, why string) (fenced bool, err error) {
	c := w.client
	return c.changeTaints(ctx, judged.Name, why, func(now cluster.Node, taints []corev1.Taint) ([]corev1.Taint, bool) {
		return append(taints, c.fenceTaint()), !now.Ready && now.Fence == cluster.Unfenced && now.ProviderID == judged.ProviderID
	})
}

// Unfence takes our taint, and no other, off a node that is ready.
func (w *Watcher) Unfence(ctx context.Context, node string) (lifted bool, err error) {
	c := w.client
	return c.changeTaints(ctx, node, nil, func(now cluster.Node, taints []corev1.Taint) ([]corev1.Taint, bool) {
		ours := func(t corev1.Taint) bool { return isFenceOf(t, c.driver) }
		return slices.DeleteFunc(taints, ours), now.Ready && now.Fence == cluster.FencedByUs
	})
}

// changeTaints writes only to the very version of the Node that change has seen.
func (c *Client) changeTaints(ctx context.Context, name string, annotation any, change func(cluster.Node, []corev1.Taint) ([]corev1.Taint, bool)) (bool, error) {
	for try := 1; ; try++ {
		node, err := c.api.Nodes.Get(ctx, name)
		if node == nil {
			return false, err
		}
		taints, wanted := change(NodeOf(node, c.driver), node.Spec.Taints)
		if !wanted {
			return false, nil
		}
		err = c.api.Nodes.Patch(ctx, name, types.MergePatchType, fields{
			"metadata": fields{"resourceVersion": node.ResourceVersion, "annotations": fields{FencedAnnotation(c.driver): annotation}},
			"spec":     fields{"taints": taints},
		})
		if !apierrors.IsConflict(err) || try == conflictTries {
			return err == nil, err
		}
	}
}

// FenceOf reads the API, since the cache may not show a new taint yet. A node that is gone is not fenced.
func (w *Watcher) FenceOf(ctx context.Context, name string) (cluster.Fence, error) {
	node, err := w.client.api.Nodes.Get(ctx, name)
	if node == nil {
		return cluster.Unfenced, err
	}
	return fenceOf(node, w.client.driver), nil
}

// Leftovers reads the API, not the cache: its answer may justify a detach.
func (w *Watcher) Leftovers(ctx context.Context, node string) (cluster.Leftovers, error) {
	c := w.client
	onNode, err := c.allAttachmentsOn(ctx, node)
	if err != nil {
		return cluster.Leftovers{}, err
	}
	live, err := c.node(ctx, node)
	if err != nil {
		return cluster.Leftovers{}, err
	}
	staying, err := c.volumesThatStay(ctx, node)
	if err != nil {
		return cluster.Leftovers{}, err
	}
	left := cluster.Leftovers{NodeReady: NodeOf(live, c.driver).Ready}
	inUse := handlesOf(VolumesInUse(live), c.driver) // Only the node's own word counts here, not the control plane's.
	for _, a := range onNode {
		if a.DeletionTimestamp != nil || !staying[ptr.Deref(a.Spec.Source.PersistentVolumeName, "")] {
			left.Attachments++
		}
		if a.Spec.Attacher != c.driver || a.DeletionTimestamp == nil || len(inUse) == 0 {
			continue
		}
		id, err := c.handleAttachedBy(ctx, a)
		if err != nil {
			return cluster.Leftovers{}, err
		}
		if containsFold(inUse, id) {
			left.LeavingInUse = append(left.LeavingInUse, id)
		}
	}
	return left, nil
}

// volumesThatStay names the PersistentVolumes of a node's pods that tolerate the fence. Nothing will detach those.
func (c *Client) volumesThatStay(ctx context.Context, node string) (map[string]bool, error) {
	pods, err := c.podsOn(ctx, node)
	if err != nil {
		return nil, err
	}
	fence, staying := c.fenceTaint(), map[string]bool{}
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.TolerationSeconds == nil && t.ToleratesTaint(c.libraryLog(), &fence, false)
		}) {
			continue
		}
		for _, name := range ClaimsOf(pod) {
			claim, err := c.api.Claims.In(pod.Namespace).Get(ctx, name)
			if err != nil {
				return nil, err
			}
			if claim != nil && claim.Spec.VolumeName != "" {
				staying[claim.Spec.VolumeName] = true
			}
		}
	}
	return staying, nil
}

func (c *Client) podsOn(ctx context.Context, node string) (pods []*corev1.Pod, err error) {
	err = c.api.Pods.Where("spec.nodeName="+node).List(ctx, func(pod *corev1.Pod) {
		if pod.Spec.NodeName == node {
			pods = append(pods, pod)
		}
	})
	return pods, err
}

// Departed returns the nodes that have attachments whose end nobody has asked for, and no Node, from the caches.
func (w *Watcher) Departed(ctx context.Context) (names []string, _ error) {
	if err := cmp.Or(w.nodes.ready(ctx), w.claims.ready(ctx)); err != nil {
		return nil, err
	}
	for _, name := range w.claims.nodeNames() {
		if w.nodes.named(name) == nil && slices.ContainsFunc(w.claims.onNode(name), func(c *claim) bool { return c.node == name && !c.leaving }) {
			names = append(names, name)
		}
	}
	return names, nil
}

// Vacate deletes the attachments of a Node that no longer exists. Kubernetes would wait six minutes for that
// node to unmount them. Pods with volumes go first, as they would within a minute, or it would attach again.
func (w *Watcher) Vacate(ctx context.Context, node string) (vacated bool, _ error) {
	c := w.client
	attachments, err := c.attachmentsOn(ctx, node)
	if err != nil {
		return false, err
	}
	pods, err := c.podsOn(ctx, node)
	if err != nil {
		return false, err
	}
	// Read last, so that nothing above can belong to a new node of this name.
	if live, err := c.api.Nodes.Get(ctx, node); live != nil || err != nil {
		return false, err
	}
	for _, pod := range pods {
		if len(ClaimsOf(pod)) > 0 || slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.AzureDisk != nil }) {
			if err := c.api.Pods.Delete(ctx, pod, new(int64(0))); err != nil {
				return false, err
			}
		}
	}
	for _, a := range attachments {
		if err := c.api.Attachments.Delete(ctx, a, nil); err != nil {
			return false, err
		}
	}
	return len(attachments) > 0, nil
}

func (c *Client) attachmentsOn(ctx context.Context, node string) ([]*storagev1.VolumeAttachment, error) {
	all, err := c.allAttachmentsOn(ctx, node)
	return slices.DeleteFunc(all, func(a *storagev1.VolumeAttachment) bool { return a.Spec.Attacher != c.driver }), err
}

// allAttachmentsOn lists every attachment, since they cannot be selected by node.
func (c *Client) allAttachmentsOn(ctx context.Context, node string) (onNode []*storagev1.VolumeAttachment, err error) {
	err = c.api.Attachments.List(ctx, func(a *storagev1.VolumeAttachment) {
		if a.Spec.NodeName == node {
			onNode = append(onNode, new(*a)) // A copy lets the page go.
		}
	})
	return onNode, err
}
