package kube_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// BenchmarkColdStart lists 5,000 nodes and 20,000 attachments. An attach waits only for the claims.
func BenchmarkColdStart(b *testing.B) {
	api := fakekube.New(fakekube.Options{})
	for i := range 5000 {
		node := fmt.Sprint("node-", i)
		api.Put(fakekube.Node(node, "azure:///"+node, "10.0.0.4"))
		for lun := range 4 {
			name := fmt.Sprint(node, "-", lun)
			api.Put(attached(fakekube.Volume(name, "/"+name), node, fmt.Sprint(lun)))
		}
	}
	client := connect(b, api, nil)
	var untilClaims time.Duration
	for b.Loop() {
		ctx, stop := context.WithCancel(b.Context())
		began, watcher := time.Now(), client.Watch(ctx)
		if _, err := watcher.Claims(ctx, "node-0", nil); err != nil {
			b.Fatal(err)
		}
		untilClaims += time.Since(began)
		if _, err := watcher.Nodes(ctx); err != nil {
			b.Fatal(err)
		}
		stop()
	}
	b.ReportMetric(float64(untilClaims.Milliseconds())/float64(b.N), "ms-to-claims/op")
}

// BenchmarkAttachmentEvents takes a thousand changes from the server, whose time is included, to the cache.
func BenchmarkAttachmentEvents(b *testing.B) {
	api, volume := fakekube.New(fakekube.Options{}), fakekube.Volume("pv", "/disk")
	watcher := connect(b, api, nil).Watch(b.Context())
	if _, err := watcher.Claims(b.Context(), "n1", nil); err != nil {
		b.Fatal(err)
	}
	for round := 0; b.Loop(); round++ {
		node := fmt.Sprint("n", round)
		for range 999 {
			api.Put(attached(volume, node, "0"))
		}
		api.Put(fakekube.Attachment(volume, node, nil))
		for pending := false; !pending; time.Sleep(time.Millisecond) {
			_, pending = watcher.AskedSince(node, "/disk")
		}
	}
}
