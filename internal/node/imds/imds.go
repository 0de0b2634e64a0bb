// Package imds reads what Azure's instance metadata service says about this VM.
package imds

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// DefaultEndpoint is the service's address on every Azure VM.
const DefaultEndpoint = "http://169.254.169.254"

var (
	// ErrOff is the answer of a client that has no endpoint.
	ErrOff = errors.New("instance metadata is turned off")
	// ErrUnreachable marks a failure to connect to a service that has never answered.
	ErrUnreachable = errors.New("instance metadata is unreachable")
)

const (
	computePath    = "/metadata/instance/compute"
	apiVersion     = "2021-02-01"
	requestTimeout = 5 * time.Second
	maxReplyBytes  = 1 << 20
	maxRetryAfter  = 30 * time.Second

	// All the VM's processes share five requests a second. These settings use at most four, and 2.5 when sustained.
	requestSpacing = 400 * time.Millisecond
	requestBurst   = 2
)

// Instance is the part of the metadata that the node uses.
type Instance struct {
	VMID, Name, ScaleSet string
	Location, Zone, Size string
	// DataDisks maps a LUN to a managed disk's ID or a VHD's URL, less any signature. It may lag behind the devices.
	DataDisks map[int]string
}

// Client shares requests among its callers, and stays within the service's rate limit.
type Client struct {
	url     string
	http    *http.Client
	limiter *rate.Limiter
	ctx     context.Context
	stop    context.CancelFunc

	mu sync.Mutex
	// next is the request that has not been sent yet.
	next        *request
	pausedUntil time.Time
	answered    bool
}

type request struct {
	done     chan struct{}
	instance *Instance
	err      error
}

// New returns a client for the service at endpoint. With an empty endpoint, every read gives ErrOff.
func New(endpoint string) (*Client, error) {
	client := &Client{
		// The service must be reached directly, whatever proxy the environment names.
		http: &http.Client{
			Transport:     &http.Transport{DialContext: (&net.Dialer{Timeout: time.Second}).DialContext, IdleConnTimeout: time.Minute},
			Timeout:       requestTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		limiter: rate.NewLimiter(rate.Every(requestSpacing), requestBurst),
	}
	if endpoint != "" {
		base, err := url.Parse(endpoint)
		if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
			return nil, fmt.Errorf("the metadata endpoint %q is not an http URL", endpoint)
		}
		client.url = base.JoinPath(computePath).String() + "?api-version=" + apiVersion
	}
	client.ctx, client.stop = context.WithCancel(context.Background())
	return client, nil
}

// Close ends the requests that are under way.
func (c *Client) Close() {
	c.stop()
	c.http.CloseIdleConnections()
}

// Read returns the answer to a request that was sent after Read was called.
// Callers share the result and must not change it.
func (c *Client) Read(ctx context.Context) (*Instance, error) {
	if c.url == "" {
		return nil, ErrOff
	}
	c.mu.Lock()
	if c.next == nil {
		c.next = &request{done: make(chan struct{})}
		go c.serve(c.next, time.Until(c.pausedUntil))
	}
	shared := c.next
	c.mu.Unlock()
	select {
	case <-shared.done:
		return shared.instance, shared.err
	case <-ctx.Done():
		return nil, fmt.Errorf("instance metadata did not answer in time: %w", ctx.Err())
	}
}

func (c *Client) serve(r *request, pause time.Duration) {
	defer close(r.done)
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-c.ctx.Done():
		}
	}
	r.err = c.limiter.Wait(c.ctx)
	c.mu.Lock()
	c.next = nil
	c.mu.Unlock()
	if r.err == nil {
		r.instance, r.err = c.fetch()
	}
}

func (c *Client) fetch() (*Instance, error) {
	get, err := http.NewRequestWithContext(c.ctx, http.MethodGet, c.url, nil)
	if err != nil {
		return nil, err
	}
	get.Header.Set("Metadata", "true")
	reply, err := c.http.Do(get)
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" && !c.answered {
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, failure)
		}
		return nil, fmt.Errorf("read instance metadata: %w", err)
	}
	defer reply.Body.Close()
	c.note(reply)
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("instance metadata answered with status %d", reply.StatusCode)
	}
	return decode(io.LimitReader(reply.Body, maxReplyBytes))
}

func (c *Client) note(reply *http.Response) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answered = true
	if reply.StatusCode == http.StatusTooManyRequests {
		seconds, _ := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 16)
		c.pausedUntil = time.Now().Add(min(time.Duration(max(seconds, 1))*time.Second, maxRetryAfter))
	}
}

func decode(body io.Reader) (*Instance, error) {
	var compute struct {
		VMID, Name, VMScaleSetName, Location, Zone, VMSize string
		StorageProfile                                     struct {
			DataDisks []struct {
				LUN         string
				ManagedDisk struct{ ID string }
				VHD         struct{ URI string }
			}
		}
	}
	if err := json.NewDecoder(body).Decode(&compute); err != nil {
		return nil, fmt.Errorf("instance metadata is malformed: %w", err)
	}
	instance := &Instance{
		VMID: compute.VMID, Name: compute.Name, ScaleSet: compute.VMScaleSetName,
		Location: strings.ToLower(strings.ReplaceAll(compute.Location, " ", "")), Zone: compute.Zone, Size: compute.VMSize,
		DataDisks: map[int]string{},
	}
	for _, disk := range compute.StorageProfile.DataDisks {
		lun, err := strconv.Atoi(disk.LUN)
		if err != nil {
			return nil, fmt.Errorf("instance metadata is malformed: a data disk has the LUN %q", disk.LUN)
		}
		unsigned, _, _ := strings.Cut(disk.VHD.URI, "?")
		instance.DataDisks[lun] = cmp.Or(disk.ManagedDisk.ID, unsigned)
	}
	return instance, nil
}
