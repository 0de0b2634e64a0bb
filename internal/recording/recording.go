// Package recording captures traffic with Azure, and stores it as a go-vcr cassette (version 2).
package recording

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"
)

// Interaction is one request and its reply.
type Interaction struct {
	ID       int      `yaml:"id"`
	Request  Request  `yaml:"request"`
	Response Response `yaml:"response"`
}

// Request is what was sent.
type Request struct {
	Method string `yaml:"method"`
	URL    string `yaml:"url"`
	Body   string `yaml:"body"`
}

// Response is what came back.
type Response struct {
	Code     int           `yaml:"code"`
	Headers  http.Header   `yaml:"headers"`
	Body     string        `yaml:"body"`
	Duration time.Duration `yaml:"duration"`
}

type cassette struct {
	Version      int           `yaml:"version"`
	Interactions []Interaction `yaml:"interactions"`
}

// Read parses a cassette.
func Read(r io.Reader) ([]Interaction, error) {
	var c cassette
	if err := yaml.NewDecoder(r).Decode(&c); err != nil {
		return nil, fmt.Errorf("read a recording: %w", err)
	}
	return c.Interactions, nil
}

// Write stores interactions with all that could identify or expose their owner replaced.
func Write(w io.Writer, interactions []Interaction) error {
	return yaml.NewEncoder(w).Encode(cassette{2, anonymize(interactions)})
}

// Recorder is a transport that keeps what passes through it, as it is. It is safe for concurrent use.
type Recorder struct {
	Next http.RoundTripper

	mu           sync.Mutex
	interactions []Interaction
}

// RoundTrip implements http.RoundTripper. A reply is recorded when its reader closes it.
func (r *Recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	sent := Request{Method: req.Method, URL: req.URL.String()}
	if req.Body != nil {
		body, err := io.ReadAll(req.Body)
		if err := errors.Join(err, req.Body.Close()); err != nil {
			return nil, err
		}
		req = req.Clone(req.Context())
		req.Body, sent.Body = io.NopCloser(bytes.NewReader(body)), string(body)
	}
	began := time.Now()
	resp, err := r.Next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body, original := &bytes.Buffer{}, resp.Body
	resp.Body = readCloser{io.TeeReader(original, body), sync.OnceValue(func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.interactions = append(r.interactions, Interaction{len(r.interactions), sent, Response{resp.StatusCode, resp.Header.Clone(), body.String(), time.Since(began)}})
		return original.Close()
	})}
	return resp, nil
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }

// Interactions returns what has been recorded so far, secrets and all.
func (r *Recorder) Interactions() []Interaction {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.interactions)
}
