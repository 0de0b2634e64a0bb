package fakekube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
)

// client-go spaces its error reports by a clock that all tests share, which would stall one that runs in fake time.
var unspaceErrors = sync.OnceFunc(func() { utilruntime.ErrorHandlers = nil })

// Link joins one client to a Server in memory, so that a test can run in fake time.
type Link struct {
	Server *Server
	// Down fails every request. Watches that are open stay so, until Drop.
	Down atomic.Bool
	// Mute keeps the watches open, and has them lose all changes until the next Drop.
	Mute atomic.Bool

	mu      sync.Mutex
	watches []context.CancelFunc
}

// Config is for a client that goes through the link.
func (l *Link) Config() *rest.Config {
	unspaceErrors()
	return &rest.Config{Host: "http://127.0.0.1", Transport: l}
}

// Drop ends the watches that are open.
func (l *Link) Drop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, end := range l.watches {
		end()
	}
	l.watches = nil
}

// RoundTrip implements http.RoundTripper.
func (l *Link) RoundTrip(r *http.Request) (*http.Response, error) {
	if l.Down.Load() {
		return nil, errors.New("the API server is down")
	}
	reply := httptest.NewRecorder()
	if !r.URL.Query().Has("watch") {
		l.Server.ServeHTTP(reply, r)
		return reply.Result(), nil
	}
	ctx, end := context.WithCancel(r.Context())
	l.mu.Lock()
	l.watches = append(l.watches, end)
	l.mu.Unlock()
	body, events := io.Pipe()
	context.AfterFunc(ctx, func() { _ = events.Close() })
	go func() {
		defer end()
		l.Server.ServeHTTP(&stream{ResponseWriter: reply, link: l, events: events}, r.WithContext(ctx))
	}()
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: body, Request: r}, nil
}

// stream is the server's end of a watch.
type stream struct {
	http.ResponseWriter
	link   *Link
	events io.Writer
	// muted lasts, since a watch that went on after a gap would never make up for it.
	muted bool
}

func (s *stream) Write(event []byte) (int, error) {
	if s.muted = s.muted || s.link.Mute.Load(); s.muted {
		return len(event), nil
	}
	return s.events.Write(event)
}
