package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	firstPoll = 100 * time.Millisecond
	slowPoll  = 10 * time.Second
	// restingPoll bounds what all the nodes of a large cluster ask of the API server.
	restingPoll = time.Minute
)

// drainTaints mark a node that kubectl, the cluster autoscaler or Karpenter is emptying.
var drainTaints = []string{
	"node.kubernetes.io/unschedulable",
	"ToBeDeletedByClusterAutoscaler",
	"karpenter.sh/disrupted",
	"karpenter.sh/disruption",
}

var errNotRegistered = errors.New("the kubelet has not registered the driver yet")

// NodeFacts returns a node's labels, and this driver's volumes that are attached
// to it or that its pods wait for. It reads only the Node: a list of attachments
// from every node would cost the API server the square of the cluster's size.
func (c *Client) NodeFacts(ctx context.Context, name string) (labels map[string]string, attachedVolumeIDs []string, err error) {
	node, err := c.node(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	return node.Labels, handlesOn(node, c.driver), nil
}

// HasAttachment reports whether a VolumeAttachment has a volume on a node. The volume's ID must be spelled as in its PersistentVolume.
func (c *Client) HasAttachment(ctx context.Context, node, volumeID string) (bool, error) {
	attachment, err := c.api.Attachments.Get(ctx, c.attachmentName(volumeID, node))
	return attachment != nil, err
}

func (c *Client) node(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := c.api.Nodes.Get(ctx, name)
	if err == nil && node == nil {
		err = fault.NotFound.Errorf("Kubernetes has no node %q: --nodeid must be the node's name", name)
	}
	return node, err
}

// RemoveStartupTaint takes the taint <driver>/agent-not-ready off a node as soon
// as the kubelet has registered the driver. It tries until it succeeds or ctx ends.
func (c *Client) RemoveStartupTaint(ctx context.Context, node string) error {
	for delay := firstPoll; ; delay = min(delay*5/4, slowPoll) {
		err := c.untaint(ctx, node)
		if err == nil {
			return nil
		}
		if delay == slowPoll || !errors.Is(err, errNotRegistered) {
			c.log.Warn("Cannot remove the startup taint yet", "error", err)
		}
		if pause.For(ctx, delay) != nil {
			return ctx.Err()
		}
	}
}

// KeepStartupTaintOff removes that taint again whenever it comes back, as it does when a node pool is updated, until ctx ends.
// It polls, since upstream's chart lets a node get its Node and not watch it.
func (c *Client) KeepStartupTaintOff(ctx context.Context, node string) error {
	for delay := firstPoll; ; delay = min(2*delay, restingPoll) {
		if err := cmp.Or(c.RemoveStartupTaint(ctx, node), pause.For(ctx, delay)); err != nil {
			return err
		}
	}
}

func (c *Client) untaint(ctx context.Context, name string) error {
	node, err := c.node(ctx, name)
	if err != nil {
		return err
	}
	key := c.driver + "/agent-not-ready"
	var patch []fields
	for i, t := range slices.Backward(node.Spec.Taints) {
		if t.Key == key {
			// The test keeps a concurrent change from shifting another taint to this index.
			path := fmt.Sprintf("/spec/taints/%d", i)
			patch = append(patch, fields{"op": "test", "path": path + "/key", "value": key}, fields{"op": "remove", "path": path})
		}
	}
	if patch == nil {
		return nil
	}
	csiNode, err := c.api.CSINodes.Get(ctx, name)
	if err != nil {
		return err
	}
	if csiNode == nil || !slices.ContainsFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == c.driver }) {
		return errNotRegistered
	}
	if err := c.api.Nodes.Patch(ctx, name, types.JSONPatchType, patch); err != nil {
		return err
	}
	c.log.Info("Removed the startup taint", "taint", key)
	return nil
}

// WaitForDrain keeps the node plugin alive while a node that is being emptied
// still has volumes to unmount. On any other node, as in an upgrade, it returns at once.
func (c *Client) WaitForDrain(ctx context.Context, name string) error {
	node, err := c.api.Nodes.Get(ctx, name)
	if err != nil {
		return err
	}
	if node != nil && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(drainTaints, t.Key) }) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	left := newInformer(c.watched.Attachments, c.libraryLog(), c.trimAttachment)
	go left.run(ctx)
	if err := left.ready(ctx); err != nil {
		return err
	}
	c.log.Info("The node is draining; waiting for its volumes to detach", "volumes", len(left.onNode(name)))
	for len(left.onNode(name)) > 0 {
		if pause.For(ctx, firstPoll) != nil {
			return fmt.Errorf("%d volumes are still attached to node %q: %w", len(left.onNode(name)), name, ctx.Err())
		}
	}
	return nil
}
