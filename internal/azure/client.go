// Package azure is the driver's only door to Azure Resource Manager. It turns
// the SDK's objects into a few plain fields and its failures into classified
// errors, and keeps every request within Azure's budgets.
package azure

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/prometheus/client_golang/prometheus"
)

// Authorizer signs requests.
type Authorizer interface {
	// Authorize adds credentials to the request.
	Authorize(ctx context.Context, req *http.Request) error
	// Rejected reports that Azure answered the request with a 401.
	Rejected(req *http.Request)
	// Identity names the principal, for messages.
	Identity() string
}

// APIVersions are the Resource Manager API versions to ask for.
type APIVersions struct {
	// Disks covers disks and snapshots.
	Disks           string
	VirtualMachines string
	// ScaleSets covers scale sets and their instances.
	ScaleSets string
}

// Sovereign clouds trail the SDK's defaults. These versions have all that the
// driver uses, and are the ones that existing clusters already call.
var (
	usualVersions = APIVersions{Disks: "2025-01-02", VirtualMachines: "2025-04-01", ScaleSets: "2025-04-01"}
	stackVersions = APIVersions{Disks: "2019-03-01", VirtualMachines: "2017-12-01", ScaleSets: "2019-07-01"}
)

// Options configure a Client.
type Options struct {
	// Endpoint is Resource Manager's base URL.
	Endpoint   string
	Authorizer Authorizer
	// Transport defaults to NewTransport().
	Transport http.RoundTripper
	UserAgent string
	// AzureStack selects that cloud's older API.
	AzureStack bool
	// APIVersions overrides the cloud's versions where a field is set.
	APIVersions APIVersions
	// MayWrite, if set, is asked just before each write leaves. Its error fails the write.
	MayWrite func() error
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Client calls Resource Manager in any subscription. It is safe for concurrent use.
type Client struct {
	endpoint   *url.URL
	authorizer Authorizer
	mayWrite   func() error
	http       *http.Client
	userAgent  string
	azureStack bool
	versions   APIVersions
	log        *slog.Logger
	metrics    *metrics

	// raw serves the calls that the compute SDK does not make.
	raw     runtime.Pipeline
	budget  *budget
	timings *timings

	observer atomic.Pointer[Observer]

	newDisks      newDisks
	diskReads     *racer[armcompute.Disk, Disk]
	vmReads       *racer[armcompute.VirtualMachine, VM]
	instanceReads *racer[armcompute.VirtualMachineScaleSetVM, VM]

	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	mu       sync.Mutex
}

// NewClient makes no request. Close the client to stop its background reads.
func NewClient(options Options) (*Client, error) {
	endpoint, err := url.Parse(strings.TrimRight(options.Endpoint, "/"))
	if err != nil || endpoint.Host == "" {
		return nil, fmt.Errorf("the Resource Manager endpoint %q is not a URL", options.Endpoint)
	}
	if endpoint.Scheme != "https" && (endpoint.Scheme != "http" || endpoint.Hostname() != "localhost") {
		return nil, fmt.Errorf("the Resource Manager endpoint %q must use https: requests carry a token", options.Endpoint)
	}
	defaults := usualVersions
	if options.AzureStack {
		defaults = stackVersions
	}
	if options.Transport == nil {
		options.Transport = NewTransport()
	}
	c := &Client{
		endpoint:   endpoint,
		authorizer: options.Authorizer,
		mayWrite:   options.MayWrite,
		http:       NewHTTPClient(options.Transport),
		userAgent:  options.UserAgent,
		azureStack: options.AzureStack,
		versions: APIVersions{
			Disks:           cmp.Or(options.APIVersions.Disks, defaults.Disks),
			VirtualMachines: cmp.Or(options.APIVersions.VirtualMachines, defaults.VirtualMachines),
			ScaleSets:       cmp.Or(options.APIVersions.ScaleSets, defaults.ScaleSets),
		},
		log:     cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		metrics: newMetrics(options.Metrics),
		budget:  newBudget(),
		timings: &timings{latest: map[string][]time.Duration{}},
	}
	c.lifetime, c.stop = context.WithCancel(context.Background())
	c.raw = runtime.NewPipeline("azdisk", "v1", runtime.PipelineOptions{}, &c.sdkOptions("").ClientOptions)
	c.diskReads, c.vmReads, c.instanceReads = c.newDiskRacer(), c.newVMRacer(), c.newInstanceRacer()
	return c, nil
}

// IsAzureStack reports whether the cloud has only Azure Stack's older API.
func (c *Client) IsAzureStack() bool { return c.azureStack }

// SignIn gets a token now, if the next request would have to wait for one.
func (c *Client) SignIn(ctx context.Context) error {
	return c.authorizer.Authorize(ctx, &http.Request{URL: c.endpoint, Header: http.Header{}})
}

// MayWrite is nil while this replica may act.
func (c *Client) MayWrite() error {
	if c.mayWrite == nil {
		return nil
	}
	return c.mayWrite()
}

// Close stops the client's background work and waits for it.
func (c *Client) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.workers.Wait()
	c.http.CloseIdleConnections()
}

// background runs work until the client closes. It reports false if it already has.
func (c *Client) background(work func(context.Context)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lifetime.Err() != nil {
		return false
	}
	c.workers.Go(func() { work(c.lifetime) })
	return true
}

// sdkOptions leave the SDK to build requests and read replies. Tokens, retries
// and provider registration are off: the last two would resend writes.
func (c *Client) sdkOptions(apiVersion string) *arm.ClientOptions {
	return &arm.ClientOptions{
		DisableRPRegistration: true,
		ClientOptions: policy.ClientOptions{
			APIVersion: apiVersion,
			Cloud: cloud.Configuration{Services: map[cloud.ServiceName]cloud.ServiceConfiguration{
				cloud.ResourceManager: {Endpoint: c.endpoint.String(), Audience: c.endpoint.String()},
			}},
			Retry:           policy.RetryOptions{MaxRetries: -1},
			Telemetry:       policy.TelemetryOptions{Disabled: true},
			PerCallPolicies: []policy.Policy{sendPolicy{c}},
			Transport:       c.http,
		},
	}
}

// sdkClient builds one of the SDK's clients. They hold no state, and cost less
// to build than the request that follows.
func sdkClient[T any](c *Client, build func(string, azcore.TokenCredential, *arm.ClientOptions) (*T, error), subscription, apiVersion string) *T {
	client, err := build(subscription, nil, c.sdkOptions(apiVersion))
	if err != nil {
		// The constructors fail only on an incomplete cloud configuration, and sdkOptions gives a whole one.
		panic(err)
	}
	return client
}

// value reads one of the SDK's optional fields.
func value[T any](field *T) T {
	if field == nil {
		var zero T
		return zero
	}
	return *field
}

// optional sets one of the SDK's optional fields, leaving a zero value out.
func optional[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

func plainTags(tags map[string]*string) map[string]string {
	if len(tags) == 0 {
		return nil
	}
	plain := make(map[string]string, len(tags))
	for key, text := range tags {
		plain[key] = value(text)
	}
	return plain
}

func firstZone(zones []*string) string {
	if len(zones) == 0 {
		return ""
	}
	return value(zones[0])
}
