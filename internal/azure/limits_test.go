package azure_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

func TestAListThatNeverEndsFailsClearly(t *testing.T) {
	for want, c := range map[string]struct {
		link  func(page int) int
		takes time.Duration
		pages int
	}{
		"links back":          {func(page int) int { return min(page, 3) }, 0, 4},
		"limit of 5000 pages": {func(page int) int { return page }, 0, 5000},
		"limit of 1h":         {func(page int) int { return page }, 50 * time.Second, 73},
	} {
		synctest.Test(t, func(t *testing.T) {
			pages := 0
			client := clientOn(t, func(req *http.Request) (*http.Response, error) {
				if pages++; pages > c.pages {
					return nil, errors.New("the list was followed too far")
				}
				time.Sleep(c.takes)
				return reply(req, http.StatusOK, fmt.Sprintf(`{"value":[],"nextLink":"https://azure.invalid/next?page=%d"}`, c.link(pages))), nil
			})
			var last error
			for _, last = range client.Snapshots(t.Context(), diskID("").Group) {
				break
			}
			if !fault.Is(last, fault.Unavailable) || !strings.Contains(last.Error(), want) {
				t.Errorf("want %q, got %v after %d pages", want, last, pages)
			}
		})
	}
}

// spaces is a body of 300 MiB, which counts what is read of it.
type spaces struct{ read int }

func (s *spaces) Read(p []byte) (int, error) {
	if s.read > 300<<20 {
		return 0, io.EOF
	}
	for i := range p {
		p[i] = ' '
	}
	s.read += len(p)
	return len(p), nil
}

func TestAHugeReplyIsNotReadToItsEnd(t *testing.T) {
	for _, stated := range []int64{-1, 300 << 20} {
		synctest.Test(t, func(t *testing.T) {
			body := &spaces{}
			client := clientOn(t, func(req *http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: stated, Body: io.NopCloser(body), Request: req}, nil
			})
			_, err := client.Disk(t.Context(), diskID("data"))
			if !fault.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), "limit of 32 MiB") || body.read > 33<<20 {
				t.Errorf("got %v after %d MiB", err, body.read>>20)
			}
		})
	}
}
