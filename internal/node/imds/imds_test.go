package imds

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/testing/recorded"
)

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// inMemory returns a client whose requests never leave the process.
func inMemory(t *testing.T, serve func(http.ResponseWriter) error) *Client {
	client, err := New("http://metadata.invalid")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	client.http.Transport = transport(func(*http.Request) (*http.Response, error) {
		reply := httptest.NewRecorder()
		if err := serve(reply); err != nil {
			return nil, err
		}
		return reply.Result(), nil
	})
	return client
}

func answer(w http.ResponseWriter, body string) error {
	_, err := io.WriteString(w, body)
	return err
}

func TestEagerCallersStayWithinTheLimitAndGetFreshAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu   sync.Mutex
			sent []time.Time
		)
		client := inMemory(t, func(w http.ResponseWriter) error {
			now := time.Now()
			mu.Lock()
			sent = append(sent, now)
			mu.Unlock()
			time.Sleep(30 * time.Millisecond)
			return answer(w, `{"name": "`+now.Format(time.RFC3339Nano)+`"}`)
		})
		var callers sync.WaitGroup
		for i := range 50 {
			callers.Go(func() {
				for range 20 {
					time.Sleep(time.Duration(i) * 7 * time.Millisecond)
					asked := time.Now()
					instance, err := client.Read(t.Context())
					if err != nil {
						t.Error(err)
						return
					}
					if at, _ := time.Parse(time.RFC3339Nano, instance.Name); at.Before(asked) || time.Since(asked) > requestSpacing+time.Second/10 {
						t.Errorf("a read at %v got the answer of %v after %v", asked, at, time.Since(asked))
					}
				}
			})
		}
		callers.Wait()
		for i := 4; i < len(sent); i++ {
			if span := sent[i].Sub(sent[i-4]); span <= time.Second {
				t.Fatalf("five requests were sent within %v", span)
			}
		}
	})
}

func TestThrottlingIsHonoured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		client := inMemory(t, func(w http.ResponseWriter) error {
			if time.Since(start) < 3*time.Second {
				w.Header().Set("Retry-After", "3")
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return answer(w, "{}")
		})
		if _, err := client.Read(t.Context()); err == nil {
			t.Fatal("a 429 counted as an answer")
		}
		if _, err := client.Read(t.Context()); err != nil {
			t.Fatalf("the next request did not wait: %v", err)
		}
	})
}

func TestOnlyAServiceThatNeverAnsweredIsUnreachable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := &net.OpError{Op: "dial", Err: errors.New("connection refused")}
		var failure error = refused
		client := inMemory(t, func(w http.ResponseWriter) error { return errors.Join(failure, answer(w, "{}")) })
		if _, err := client.Read(t.Context()); !errors.Is(err, ErrUnreachable) {
			t.Fatalf("got %v", err)
		}
		failure = nil
		if _, err := client.Read(t.Context()); err != nil {
			t.Fatal(err)
		}
		failure = refused
		if _, err := client.Read(t.Context()); err == nil || errors.Is(err, ErrUnreachable) {
			t.Fatalf("got %v, want a passing failure", err)
		}
	})
}

func TestRepliesAreDecoded(t *testing.T) {
	instance, err := decode(strings.NewReader(`{"storageProfile": {"dataDisks": [
		{"lun": "0", "managedDisk": {"id": "/a"}, "vhd": {"uri": ""}},
		{"lun": "12", "managedDisk": {"id": ""}, "vhd": {"uri": "https://account.invalid/b.vhd?sig=secret"}}]}}`))
	if err != nil || !maps.Equal(instance.DataDisks, map[int]string{0: "/a", 12: "https://account.invalid/b.vhd"}) {
		t.Fatalf("got %+v, %v", instance, err)
	}
	for _, malformed := range []string{"", "<html>", `{"storageProfile": {"dataDisks": [{"lun": ""}]}}`} {
		if _, err := decode(strings.NewReader(malformed)); err == nil {
			t.Errorf("%q was accepted", malformed)
		}
	}
}

func TestMicrosoftsSampleReplyIsDecoded(t *testing.T) {
	_, compute, _ := strings.Cut(string(recorded.Sample(t, "imds-instance")), `"compute":`)
	instance, err := decode(strings.NewReader(compute))
	if err != nil || instance.Size != "Standard_A3" || instance.VMID == "" || !strings.HasSuffix(instance.DataDisks[0], "/exampledatadiskname") {
		t.Fatalf("got %+v, %v", instance, err)
	}
}
