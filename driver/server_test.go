package driver

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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

func TestAStandbyHoldsAProbeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		active := make(chan struct{})
		time.AfterFunc(time.Hour, func() { close(active) })
		began, probes := time.Now(), 0
		for ready := false; !ready; probes++ {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			reply, err := identityServer{active: active}.Probe(ctx, &csi.ProbeRequest{})
			if ready = reply.GetReady().GetValue(); err != nil || ctx.Err() != nil {
				t.Fatalf("a probe failed, which ends a sidecar: %v, %v", err, ctx.Err())
			}
			cancel()
			if !ready {
				time.Sleep(time.Second)
			}
		}
		if probes > 40 || time.Since(began) > time.Hour+time.Second {
			t.Errorf("%d probes, and ready after %v", probes, time.Since(began))
		}
	})
}
