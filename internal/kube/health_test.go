package kube_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func TestOnlyAttachmentsInForcePlaceAVolume(t *testing.T) {
	api := fakekube.New(fakekube.Options{})
	bound, released := fakekube.Volume("bound", "/bound"), fakekube.Volume("released", "/released")
	released.Status.Phase = corev1.VolumeReleased
	released.Annotations = map[string]string{kube.LimitsAnnotation(fakekube.Driver): `{"iops": 1, "mbps": "many"}`}
	inline := attached(fakekube.Volume("", "/inline"), "n1", "5")
	inline.Spec.Source.PersistentVolumeName, inline.Spec.Source.InlineVolumeSpec = nil, &fakekube.Volume("", "/inline").Spec
	api.Put(bound, released, inline, attached(bound, "n1", "2"), leaving(attached(bound, "n2", "0")), fakekube.Attachment(bound, "n3", nil))

	got, err := connect(t, api, nil).Watch(t.Context()).PlacedVolumes(t.Context())
	want := []cluster.PlacedVolume{
		{Volume: cluster.Volume{ID: "/bound", Name: "bound", ClaimNamespace: "default", Claim: "bound"}, Placements: []cluster.Placement{{Node: "n1", NodeID: "n1", LUN: 2}}},
		{Volume: cluster.Volume{ID: "/inline"}, Placements: []cluster.Placement{{Node: "n1", NodeID: "n1", LUN: 5}}},
		{Volume: cluster.Volume{ID: "/released", Name: "released", ClaimNamespace: "default", Claim: "released", Released: true}},
	}
	byID := cmpopts.SortSlices(func(a, b cluster.PlacedVolume) bool { return a.ID < b.ID })
	if diff := cmp.Diff(want, got, byID, cmpopts.IgnoreFields(cluster.Placement{}, "Version")); diff != "" || err != nil {
		t.Error(diff, err)
	}
}
