package kube

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	podLookGap = 5 * time.Second
	// sidecarAbsence outlasts a sidecar's start and its first restarts.
	sidecarAbsence = 30 * time.Second
)

// AwaitCrippled returns once a pod has had a container down for a while, and another pod of its workload is whole
// and could take over. found is false if ctx ended first. After each look, saw is told which container is down, if any.
func (c *Client) AwaitCrippled(ctx context.Context, namespace, name string, saw func(container string)) (container string, found bool) {
	pods := c.api.Pods.In(namespace)
	for whole := time.Now(); pause.For(ctx, podLookGap) == nil; {
		pod, err := pods.Get(ctx, name)
		if pod == nil {
			c.log.DebugContext(ctx, "Cannot read this replica's pod", "pod", name, "error", err)
			continue
		}
		container = ContainerDown(pod).Name
		if saw(container); container == "" {
			whole = time.Now()
		}
		if time.Since(whole) < sidecarAbsence || metav1.GetControllerOf(pod) == nil {
			continue
		}
		err = pods.List(ctx, func(other *corev1.Pod) { found = found || isReadySibling(other, pod) })
		if found {
			return container, true
		}
		c.log.WarnContext(ctx, "A container of this pod is down, and no other replica is ready to take over", "container", container, "error", err)
		whole = time.Now()
	}
	return "", false
}

// ContainerDown returns the first of a pod's lasting containers that is not ready, or a zero one.
func ContainerDown(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if !status.Ready {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// PodReady reports whether a pod passes its probes, and is not being deleted.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// isSibling reports whether other is another pod of the workload that pod belongs to.
func isSibling(other, pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(other)
	return owner != nil && owner.UID == metav1.GetControllerOf(pod).UID && other.UID != pod.UID && other.DeletionTimestamp == nil
}

func isReadySibling(other, pod *corev1.Pod) bool { return isSibling(other, pod) && PodReady(other) }
