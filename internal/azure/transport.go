package azure

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// NewTransport returns the HTTP transport for calls to Azure.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 15 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout: 15 * time.Second,
		MaxIdleConnsPerHost: 100,
		// Azure's load balancers drop an idle connection silently after four minutes.
		IdleConnTimeout:   90 * time.Second,
		ForceAttemptHTTP2: true,
		// Without pings, one dead HTTP/2 connection would hang every request.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second},
	}
}

// largestReply is several times a region's list of SKUs, the largest reply that the driver asks for.
const largestReply = 32 << 20

var errTooLarge = fmt.Errorf("the reply is larger than the limit of %d MiB; check the endpoint, and any proxy before it", largestReply>>20)

// NewHTTPClient returns a client that bounds the size of replies, and follows
// no redirect, which could take a token or a secret to another host.
func NewHTTPClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     boundedTransport{transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type boundedTransport struct{ next http.RoundTripper }

func (t boundedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.ContentLength > largestReply {
		_ = resp.Body.Close()
		return nil, errTooLarge
	}
	resp.Body = boundedBody{http.MaxBytesReader(nil, resp.Body, largestReply)}
	return resp, nil
}

// CloseIdleConnections is called by the client's method of that name.
func (t boundedTransport) CloseIdleConnections() {
	(&http.Client{Transport: t.next}).CloseIdleConnections()
}

// boundedBody rewords the library's error, which speaks of a request.
type boundedBody struct{ io.ReadCloser }

func (b boundedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = errTooLarge
	}
	return n, err
}
