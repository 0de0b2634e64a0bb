package kube

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

const spreadLookGap = 30 * time.Second

// KeepApart deletes a standby's own pod if it shares a node with a ready replica while another node could take it.
// Replicas end up together when one of only two nodes is drained, and the scheduler never moves them back. They
// would then die together, and leave nobody to fail over. It returns when ctx ends.
func (c *Client) KeepApart(ctx context.Context, namespace, name string) {
	for pause.For(ctx, spreadLookGap) == nil {
		pod, err := c.crowdedPod(ctx, namespace, name)
		if pod != nil {
			c.log.InfoContext(ctx, "This standby shares its node with another replica, and moves to another")
			err = c.api.Pods.Delete(ctx, pod, nil)
		}
		if err != nil {
			c.log.DebugContext(ctx, "Cannot keep this standby apart from the other replicas", "error", err)
		}
	}
}

// crowdedPod is nil unless the scheduler would have to put the pod's successor on another node.
func (c *Client) crowdedPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	pods := c.api.Pods.In(namespace)
	pod, err := pods.Get(ctx, name)
	if pod == nil || metav1.GetControllerOf(pod) == nil || !slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(s corev1.TopologySpreadConstraint) bool {
		return s.TopologyKey == corev1.LabelHostname && s.MaxSkew == 1 && s.WhenUnsatisfiable == corev1.DoNotSchedule
	}) {
		return nil, err
	}
	var shared bool
	if err := pods.Where("spec.nodeName="+pod.Spec.NodeName).List(ctx, func(other *corev1.Pod) {
		shared = shared || (other.Spec.NodeName == pod.Spec.NodeName && isReadySibling(other, pod))
	}); err != nil || !shared {
		return nil, err
	}
	taken := map[string]bool{}
	if err := pods.List(ctx, func(other *corev1.Pod) {
		taken[other.Spec.NodeName] = taken[other.Spec.NodeName] || isSibling(other, pod)
	}); err != nil {
		return nil, err
	}
	var room bool
	wanted := nodeaffinity.GetRequiredNodeAffinity(pod)
	err = c.api.Nodes.List(ctx, func(node *corev1.Node) {
		matches, _ := wanted.Match(node) // A term that cannot be parsed matches nothing.
		_, repelled := scheduling.FindMatchingUntoleratedTaint(c.libraryLog(), node.Spec.Taints, pod.Spec.Tolerations,
			func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
		room = room || (matches && !repelled && !taken[node.Name] && ReadyCondition(node).Status == corev1.ConditionTrue)
	})
	if err != nil || !room {
		return nil, err
	}
	return pod, nil
}
