package kube_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func TestAttachmentsNameEachVolumeAsItIsSpelled(t *testing.T) {
	api := fakekube.New(fakekube.Options{})
	volume := fakekube.Volume("pv", "/Disks/A")
	inline := attached(fakekube.Volume("none", "/disks/inline"), "n2", "1")
	inline.Spec.Source.PersistentVolumeName, inline.Spec.Source.InlineVolumeSpec = nil, &fakekube.Volume("", "/disks/inline").Spec
	api.Put(volume, attached(volume, "n1", "0"), inline, fakekube.Volume("idle", "/disks/idle"))

	placed, err := connect(t, api, nil).Watch(t.Context()).PlacedVolumes(t.Context())
	got := map[string][]string{}
	for _, volume := range placed {
		got[volume.ID] = nil
		for _, p := range volume.Placements {
			got[volume.ID] = append(got[volume.ID], p.Node)
		}
	}
	if diff := cmp.Diff(map[string][]string{"/Disks/A": {"n1"}, "/disks/inline": {"n2"}, "/disks/idle": nil}, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestLabelledVolumesAreFoundAgain(t *testing.T) {
	api := fakekube.New(fakekube.Options{})
	marked := fakekube.Volume("marked", "/disks/a")
	marked.Labels = map[string]string{"mark": "true"}
	api.Put(marked, fakekube.Volume("plain", "/disks/b"))
	got, err := connect(t, api, nil).LabelledVolumes(t.Context(), "mark")
	if diff := cmp.Diff(map[string]string{"marked": "/disks/a"}, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}
