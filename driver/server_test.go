package driver

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

func TestALoggedRequestHoldsNoSecret(t *testing.T) {
	const signed = `https://account.example/vhds/a.vhd?sv=1&x="\&sig=LEAK`
	text := redact(&csi.NodePublishVolumeRequest{
		VolumeId: signed, TargetPath: "/target", Secrets: map[string]string{"key": "LEAK"},
		VolumeContext: map[string]string{
			"sourceURI": signed, "skuName": "Premium_LRS", "csi.storage.k8s.io/serviceAccount.tokens": `{"audience":{"token":"LEAK"}}`,
		},
		VolumeCapability: &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Mount{
			Mount: &csi.VolumeCapability_MountVolume{FsType: "xfs", MountFlags: []string{"a]", "key=LEAK"}},
		}},
	})
	if strings.Contains(text, "LEAK") || !json.Valid([]byte(text)) {
		t.Errorf("logged %s", text)
	}
	for _, kept := range []string{"a.vhd?[hidden]", "/target", "Premium_LRS", "xfs"} {
		if !strings.Contains(text, kept) {
			t.Errorf("%s lacks %s", text, kept)
		}
	}
}
