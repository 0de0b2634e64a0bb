package kube_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func TestClaimsGiveUpOnAListThatHangs(t *testing.T) {
	watcher := connect(t, fakekube.New(fakekube.Options{}), func(_ http.ResponseWriter, req *http.Request) bool {
		hangs := strings.HasSuffix(req.URL.Path, "/volumeattachments")
		if hangs {
			<-req.Context().Done()
		}
		return hangs
	}).Watch(t.Context())
	// The list's own timeout is far longer than this.
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if _, err := watcher.Claims(ctx, "n1", nil); !fault.Is(err, fault.Unavailable) || ctx.Err() != nil {
		t.Errorf("got %v", err)
	}
}
