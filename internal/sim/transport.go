package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"
)

// maxBody is Resource Manager's limit on a request (documented).
const maxBody = 4 << 20

var (
	errClosed  = errors.New("the simulator is closed")
	errDropped = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
)

// object is a JSON object too small or too rare to deserve a type.
type object = map[string]any

// reply is encoded after the lock is released, so its body must not share
// anything that is later changed in place.
type reply struct {
	status int
	header http.Header
	body   any // a []byte is sent as it is
	code   string

	dropped  bool
	caseSeed uint64 // if not zero, the case of IDs is varied
}

func ok(body any) reply { return reply{status: http.StatusOK, header: http.Header{}, body: body} }

func empty(status int) reply { return reply{status: status, header: http.Header{}} }

func setRetryAfter(header http.Header, d time.Duration) {
	if d > 0 {
		header.Set("Retry-After", strconv.Itoa(int((d+time.Second-1)/time.Second)))
	}
}

// RoundTrip answers a request for any https host, in memory.
func (c *Cloud) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	if req.URL.Scheme != "https" {
		return nil, fmt.Errorf("the simulator speaks only https, not %q", req.URL.Scheme)
	}
	return c.exchange(req, c.parse)
}

// ServeHTTP answers a request that came over a connection.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, req *http.Request) { c.serve(w, req, c.parse) }

func (c *Cloud) serve(w http.ResponseWriter, req *http.Request, parse parser) {
	resp, err := c.exchange(req, parse)
	if err != nil {
		panic(http.ErrAbortHandler) // net/http's way to drop a connection
	}
	defer resp.Body.Close()
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	_, _ = io.Copy(w, resp.Body) // a client that left needs no answer
}

// A parser works out what a request asks for. It runs under the lock.
type parser func(*request)

func (c *Cloud) exchange(req *http.Request, parse parser) (*http.Response, error) {
	r, err := readRequest(req)
	if err != nil {
		return nil, err
	}
	delay := c.admit(r, parse)
	arrival := time.Now().Add(delay.Request)
	if err := c.sleep(req.Context(), delay.Request); err != nil {
		if delay.Outlives {
			c.locked(func() { c.after(time.Until(arrival), func() { c.answer(r) }) })
		}
		return nil, err
	}
	var answer reply
	c.locked(func() { answer = c.answer(r) })
	if err := c.sleep(req.Context(), delay.Reply); err != nil {
		return nil, err
	}
	if answer.dropped {
		return nil, errDropped
	}
	return answer.encode(req)
}

// admit returns how long the request travels in each direction.
func (c *Cloud) admit(r *request, parse parser) Delay {
	c.mu.Lock()
	defer c.mu.Unlock()
	parse(r)
	timing := c.opts.Timing
	latency := timing.Latency
	switch {
	case r.local:
		latency = 0
	case timing.DrawnLatency != nil:
		latency = timing.DrawnLatency(r.resource)
	}
	if r.kind.paged() {
		latency += timing.PageLatency
	}
	delay, _ := take[Delay](c, r.subject)
	delay.Request, delay.Reply = delay.Request+latency/2, delay.Reply+latency/2
	return delay
}

// answer lets the request act, under whatever faults match it.
func (c *Cloud) answer(r *request) reply {
	answer := c.act(r)
	if answer.status/100 == 2 {
		if lose, found := take[LoseReply](c, r.subject); found {
			answer = lose.reply()
		} else if _, found := take[VaryCase](c, r.subject); found {
			answer.caseSeed = c.random.Uint64() | 1
		}
	}
	id := c.newGUID()
	maps.Copy(answer.header, r.replyHeader)
	answer.header.Set("x-ms-request-id", id)
	answer.header.Set("x-ms-correlation-request-id", c.newGUID())
	c.record(r, answer, id)
	return answer
}

func (c *Cloud) act(r *request) reply {
	if _, found := take[Drop](c, r.subject); found || c.isClosed() {
		return LoseReply{}.reply()
	}
	if refused, found := take[Refuse](c, r.subject); found {
		return refused.refusal(c, r).reply()
	}
	stale, _ := take[Stale](c, r.subject)
	r.age = stale.Age
	answer, err := r.handle(c, r)
	if err != nil {
		return asRefusal(err).reply()
	}
	return answer
}

func (c *Cloud) sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		case <-c.closed:
		}
	}
	if c.isClosed() {
		return errClosed
	}
	return ctx.Err()
}

func (r reply) encode(req *http.Request) (*http.Response, error) {
	body, plain := r.body.([]byte)
	if r.body != nil && !plain {
		var err error
		if body, err = json.Marshal(r.body); err != nil {
			return nil, fmt.Errorf("encode the simulator's reply: %w", err)
		}
		r.header.Set("Content-Type", "application/json; charset=utf-8")
	}
	if r.caseSeed != 0 {
		body = varyCase(body, r.caseSeed)
	}
	r.header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	r.header.Set("Content-Length", strconv.Itoa(len(body)))
	return &http.Response{
		Status:     fmt.Sprintf("%d %s", r.status, http.StatusText(r.status)),
		StatusCode: r.status,
		Proto:      "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header:        r.header,
		Body:          io.NopCloser(bytes.NewReader(body)),
		ContentLength: int64(len(body)),
		Request:       req,
	}, nil
}
