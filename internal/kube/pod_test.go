package kube

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func replicaPod(name, workload string, whole bool) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{{UID: types.UID(workload), Controller: new(true)}},
	}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "azdisk", Ready: true}, {Name: "attacher", Ready: whole}}
	if whole {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return pod
}

func TestOnlyAPodThatStaysCrippledHandsOverAndOnlyToAWholeOne(t *testing.T) {
	for name, c := range map[string]struct {
		other *corev1.Pod
		down  time.Duration
		want  string
	}{
		"a standby is ready":       {replicaPod("other", "controller", true), time.Hour, "attacher"},
		"the sidecar restarts":     {replicaPod("other", "controller", true), 20 * time.Second, ""},
		"the standby is no better": {replicaPod("other", "controller", false), time.Hour, ""},
		"there is no standby":      {replicaPod("other", "dns", true), time.Hour, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := fakekube.New(fakekube.Options{Full: true})
				api.Put(replicaPod("leader", "controller", false), c.other)
				defer time.AfterFunc(c.down, func() { api.Put(replicaPod("leader", "controller", true)) }).Stop()
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				defer cancel()
				if got, _ := (&link{api: api}).client(t).AwaitCrippled(ctx, "ns", "leader", func(string) {}); got != c.want {
					t.Errorf("handed over for container %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestAStandbyLeavesASharedNodeOnlyIfAnotherCanTakeIt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(leader, standby *corev1.Pod, other *corev1.Node)
		leaves bool
	}{
		"another node is free":    {func(_, _ *corev1.Pod, _ *corev1.Node) {}, true},
		"they are apart":          {func(leader, _ *corev1.Pod, _ *corev1.Node) { leader.Spec.NodeName = "n3" }, false},
		"the leader is not ready": {func(leader, _ *corev1.Pod, _ *corev1.Node) { leader.Status.Conditions = nil }, false},
		"nothing spreads them":    {func(_, standby *corev1.Pod, _ *corev1.Node) { standby.Spec.TopologySpreadConstraints = nil }, false},
		"it is not selected":      {func(_, standby *corev1.Pod, _ *corev1.Node) { standby.Spec.NodeSelector = map[string]string{"a": "b"} }, false},
		"it is not ready":         {func(_, _ *corev1.Pod, other *corev1.Node) { other.Status.Conditions = nil }, false},
		"it is tainted": {func(_, _ *corev1.Pod, other *corev1.Node) {
			other.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api, other := fakekube.New(fakekube.Options{Full: true}), fakekube.Node("n2", "", "")
				leader, standby := replicaPod("leader", "controller", true), replicaPod("standby", "controller", true)
				leader.Spec.NodeName, standby.Spec.NodeName = "n1", "n1"
				standby.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule}}
				c.change(leader, standby, other)
				api.Put(leader, standby, fakekube.Node("n1", "", ""), other)
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				defer cancel()
				(&link{api: api}).client(t).KeepApart(ctx, "ns", "standby")
				if left := len(fakekube.List[corev1.Pod](api)) == 1; left != c.leaves {
					t.Errorf("it left: %t", left)
				}
			})
		})
	}
}
