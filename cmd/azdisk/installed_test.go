package main

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// installed stands in for the driver's pods. The test cluster has the real ones.
type installed struct {
	*scene
	controller *appsv1.StatefulSet
	leader     *corev1.Pod
	lease      *coordinationv1.Lease
	// troubles are the controller's, and mounts says what a node finds of a claim's volume.
	troubles []health.Trouble
	mounts   map[string]health.VolumeReport
	// silent plugins do not answer, and a reader may not ask.
	silent, reader bool
}

func inSystem(name, component string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "kube-system", Name: name, Labels: map[string]string{"component": component}}
}

func pluginPod(name, component, node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: inSystem(name, component), Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}}
}

// install gives the scene a driver that is well, and that answers for the volumes which are attached when it is asked.
func (s *scene) install() *installed {
	selector := func(component string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: inSystem("", component).Labels}
	}
	running := func(args ...string) corev1.PodTemplateSpec {
		return corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "azdisk", Args: append(args, "--report")}}}}
	}
	in := &installed{
		scene: s, leader: pluginPod("controller-0", "controller", "a"), mounts: map[string]health.VolumeReport{},
		controller: &appsv1.StatefulSet{
			ObjectMeta: inSystem("azdisk-controller", ""), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(1)), Selector: selector("controller"), Template: running("--leader-election")},
			Status: appsv1.StatefulSetStatus{ReadyReplicas: 1},
		},
		lease: &coordinationv1.Lease{ObjectMeta: inSystem(kube.LeaseName(fakekube.Driver), ""), Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("controller-0_abc"), RenewTime: new(metav1.NowMicro()),
		}},
	}
	s.api.Put(in.controller, in.leader, in.lease, &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: fakekube.Driver}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}},
		&appsv1.DaemonSet{ObjectMeta: inSystem("azdisk-node", ""), Spec: appsv1.DaemonSetSpec{Selector: selector("node"), Template: running()}})
	for node := range s.vms {
		s.api.Put(pluginPod("plugin-"+node, "node", node))
	}
	in.post("", append(slices.Collect(maps.Keys(s.vms)), kube.DeskName(fakekube.Driver))...)
	s.server.Config.Handler = in
	return in
}

func (in *installed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPatch || strings.Contains(r.URL.Path, "/volumeattachments/") {
		in.api.ServeHTTP(w, r)
		return
	}
	if in.reader {
		http.Error(w, "forbidden", http.StatusForbidden)
		return
	}
	var asked metav1.PartialObjectMetadata
	body := must(io.ReadAll(r.Body))
	in.check(json.Unmarshal(body, &asked))
	if r.Body = io.NopCloser(strings.NewReader(string(body))); !in.silent {
		in.post(asked.Annotations[kube.RequestAnnotation(fakekube.Driver)], r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:])
	}
	in.api.ServeHTTP(w, r)
}

// post leaves a report at these desks.
func (in *installed) post(answers string, desks ...string) {
	annotations := func(report health.Report) map[string]string {
		report.Version, report.Answers = health.ReportVersion, answers
		return map[string]string{kube.ReportAnnotation(fakekube.Driver): string(must(json.Marshal(report)))}
	}
	if slices.Contains(desks, kube.DeskName(fakekube.Driver)) {
		desk := &coordinationv1.Lease{ObjectMeta: inSystem(kube.DeskName(fakekube.Driver), "")}
		desk.Annotations = annotations(health.Report{Troubles: in.troubles})
		in.api.Put(desk)
	}
	staged := map[string][]health.VolumeReport{}
	for _, a := range fakekube.List[storagev1.VolumeAttachment](in.api) {
		claim := *a.Spec.Source.PersistentVolumeName
		volume := in.mounts[claim]
		if volume.ID = in.disk(claim); volume.Usage == nil {
			volume.Usage = &health.Usage{UsedBytes: 3 << 30, AvailableBytes: 7 << 30, UsedInodes: 1, AvailableInodes: 99}
		}
		staged[a.Spec.NodeName] = append(staged[a.Spec.NodeName], volume)
	}
	for _, node := range fakekube.List[storagev1.CSINode](in.api) {
		if slices.Contains(desks, node.Name) {
			node.Annotations = annotations(health.Report{Volumes: staged[node.Name]})
			in.api.Put(&node)
		}
	}
}

func (s *scene) editClaim(name string, edit func(*corev1.PersistentVolumeClaim)) {
	for _, claim := range fakekube.List[corev1.PersistentVolumeClaim](s.api) {
		if claim.Name == name {
			edit(&claim)
			s.api.Put(&claim)
		}
	}
}

func (s *scene) editVolume(name string, edit func(*corev1.PersistentVolume)) {
	edit(s.volumes[name])
	s.api.Put(s.volumes[name])
}

func hoursAgo(hours int) metav1.Time {
	return metav1.NewTime(time.Now().Add(-time.Duration(hours) * time.Hour))
}
