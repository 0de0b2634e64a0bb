// Package recorded loads real Azure traffic that other projects have published, for tests.
package recorded

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/recording"
)

// Folder returns the folder that an environment variable names, and skips the test if it names none.
func Folder(tb testing.TB, variable string) string {
	tb.Helper()
	if os.Getenv(variable) == "" {
		tb.Skipf("%s names no folder of real Azure traffic", variable)
	}
	return os.Getenv(variable)
}

// Sample returns one of the real bodies in AZDISK_SAMPLES.
func Sample(tb testing.TB, name string) []byte {
	tb.Helper()
	body, err := os.ReadFile(filepath.Join(Folder(tb, "AZDISK_SAMPLES"), name+".json"))
	if err != nil {
		tb.Fatal(err)
	}
	return body
}

// All returns the recordings under AZDISK_RECORDINGS, by the name of their file. It reads
// go-vcr's cassettes, and the session records of Azure's Java and .NET libraries.
func All(tb testing.TB) map[string][]recording.Interaction {
	tb.Helper()
	all, folder := map[string][]recording.Interaction{}, os.DirFS(Folder(tb, "AZDISK_RECORDINGS"))
	err := fs.WalkDir(folder, ".", func(path string, _ fs.DirEntry, err error) error {
		kind := filepath.Ext(path)
		if err != nil || (kind != ".yaml" && kind != ".json") {
			return err
		}
		content, err := fs.ReadFile(folder, path)
		var interactions []recording.Interaction
		if err == nil && kind == ".yaml" {
			interactions, err = recording.Read(bytes.NewReader(content))
		} else if err == nil {
			interactions, err = readSession(content)
		}
		if len(interactions) > 0 {
			all[path] = interactions
		}
		return err
	})
	if err != nil || len(all) == 0 {
		tb.Fatalf("found %d recordings: %v", len(all), err)
	}
	return all
}

func readSession(content []byte) (interactions []recording.Interaction, err error) {
	var session struct {
		NetworkCallRecords []struct {
			Method, URI string
			Response    map[string]string
		}
		Entries []struct {
			RequestMethod, RequestURI, RequestBody, ResponseBody string
			ResponseHeaders                                      map[string][]string
			StatusCode                                           int
		}
	}
	if err := json.Unmarshal(content, &session); err != nil {
		return nil, err
	}
	for _, java := range session.NetworkCallRecords {
		response := recording.Response{Headers: http.Header{}, Body: java.Response["Body"]}
		for name, value := range java.Response {
			if name != "Body" && name != "StatusCode" {
				response.Headers.Set(name, value)
			}
		}
		if response.Code, err = strconv.Atoi(java.Response["StatusCode"]); err != nil {
			return nil, err
		}
		interactions = append(interactions, recording.Interaction{Request: recording.Request{Method: java.Method, URL: java.URI}, Response: response})
	}
	for _, net := range session.Entries {
		response := recording.Response{Code: net.StatusCode, Headers: http.Header{}, Body: net.ResponseBody}
		for name, values := range net.ResponseHeaders {
			response.Headers[http.CanonicalHeaderKey(name)] = values
		}
		interactions = append(interactions, recording.Interaction{
			Request: recording.Request{Method: net.RequestMethod, URL: net.RequestURI, Body: net.RequestBody}, Response: response,
		})
	}
	return interactions, nil
}

// Path is the path of a URL.
func Path(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return parsed.Path
}

// Kind is a request's method and the types in its path below the provider, such as "PUT disks/*".
func Kind(request recording.Request) string {
	path := strings.ToLower(Path(request.URL))
	segments := strings.Split(path[strings.LastIndex(path, "/providers/")+1:], "/")[2:]
	for i := 1; i < len(segments); i += 2 {
		segments[i] = "*"
	}
	return request.Method + " " + strings.Join(segments, "/")
}

// IsPoll reports whether a request asks about an operation.
func IsPoll(request recording.Request) bool { return strings.HasSuffix(Kind(request), "operations/*") }

// PollsOf returns the places of the requests for the status of the operation that the interaction at i began.
func PollsOf(interactions []recording.Interaction, i int) (places []int) {
	status := Path(interactions[i].Response.Headers.Get("Azure-AsyncOperation"))
	// Some recorders give every operation one ID, so the next write ends the search.
	for j := i + 1; j < len(interactions) && status != ""; j++ {
		next := interactions[j]
		if Path(next.Response.Headers.Get("Azure-AsyncOperation")) == status {
			break
		}
		if strings.EqualFold(Path(next.Request.URL), status) && !strings.Contains(next.Request.URL, "monitor=true") {
			places = append(places, j)
		}
	}
	return places
}

// Reply is a recorded response as a transport gives it.
func Reply(req *http.Request, response recording.Response) *http.Response {
	return &http.Response{StatusCode: response.Code, Header: response.Headers.Clone(), Body: io.NopCloser(strings.NewReader(response.Body)), Request: req}
}

// At follows a path of field names through JSON, and returns nil if it leads nowhere.
func At(body string, path ...string) (value any) {
	_ = json.Unmarshal([]byte(body), &value) // What is not JSON has no fields.
	for _, name := range path {
		fields, _ := value.(map[string]any)
		value = fields[name]
	}
	return value
}

// NoSignIn is the authorizer of a client whose transport needs no token.
type NoSignIn struct{}

func (NoSignIn) Authorize(context.Context, *http.Request) error { return nil }
func (NoSignIn) Rejected(*http.Request)                         {}
func (NoSignIn) Identity() string                               { return "nobody" }

// Transport is a function that answers requests.
type Transport func(*http.Request) (*http.Response, error)

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) { return t(req) }
