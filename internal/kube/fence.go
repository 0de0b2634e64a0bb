package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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

// Fence taints a node, unless it is by now ready, fenced or another machine.
func (w *Watcher) Fence(ctx context.Context, judged cluster.Node, why string) (fenced bool, err error) {
	c := w.client
	return c.changeTaints(ctx, judged.Name, why, func(now cluster.Node, taints []corev1.Taint) ([]corev1.Taint, bool) {
		ours := corev1.Taint{Key: OutOfServiceTaint, Value: c.driver, Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())}
		return append(taints, ours), !now.Ready && now.Fence == cluster.Unfenced && now.ProviderID == judged.ProviderID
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
	onNode, err := c.attachmentsOn(ctx, node)
	if err != nil {
		return cluster.Leftovers{}, err
	}
	live, err := c.node(ctx, node)
	if err != nil {
		return cluster.Leftovers{}, err
	}
	left := cluster.Leftovers{NodeReady: NodeOf(live, c.driver).Ready, Attachments: len(onNode)}
	inUse := handlesOf(VolumesInUse(live), c.driver) // Only the node's own word counts here, not the control plane's.
	for _, a := range onNode {
		if a.DeletionTimestamp == nil || len(inUse) == 0 {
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

// attachmentsOn lists every attachment, since they cannot be selected by node.
func (c *Client) attachmentsOn(ctx context.Context, node string) (onNode []*storagev1.VolumeAttachment, err error) {
	err = c.api.Attachments.List(ctx, func(a *storagev1.VolumeAttachment) {
		if a.Spec.Attacher == c.driver && a.Spec.NodeName == node {
			onNode = append(onNode, new(*a)) // A copy lets the page go.
		}
	})
	return onNode, err
}
