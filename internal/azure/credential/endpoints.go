package credential

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// findEndpoints settles where tokens come from and what they are for. The
// environment file outranks discovery, which outranks the built-in clouds.
func (c *Credential) findEndpoints(ctx context.Context) error {
	if c.endpoints != (config.Endpoints{}) {
		return nil
	}
	file, builtIn := c.config.Environment, c.config.BuiltInEndpoints()
	var found config.Endpoints
	if (c.config.ResourceManagerEndpoint != "" || file.ResourceManager != "") && (file.Authority == "" || file.Audience == "") {
		var err error
		if found, err = c.discover(ctx); err != nil {
			return fault.Unavailable.Errorf("cannot learn the sign-in endpoints from resourceManagerEndpoint %s: %w", c.config.ResourceManager(), err)
		}
	}
	c.endpoints = config.Endpoints{
		Authority: cmp.Or(file.Authority, found.Authority, builtIn.Authority),
		Audience:  cmp.Or(file.Audience, found.Audience, builtIn.Audience),
	}
	return nil
}

type cloudMetadata struct {
	Name           string
	Authentication struct {
		LoginEndpoint string
		Audiences     []string
	}
}

// discover returns nothing if the endpoint is a proxy for a built-in cloud and does not describe it.
func (c *Credential) discover(ctx context.Context) (config.Endpoints, error) {
	var body json.RawMessage
	err := c.getJSON(ctx, c.config.ResourceManager()+"/metadata/endpoints?api-version=2019-05-01", "", &body)
	if errors.Is(err, statusError(http.StatusNotFound)) && !c.config.IsAzureStack() {
		return config.Endpoints{}, nil
	}
	if err != nil {
		return config.Endpoints{}, err
	}
	// Azure lists its clouds. Azure Stack may describe just itself.
	if !bytes.HasPrefix(body, []byte("[")) {
		body = slices.Concat([]byte("["), body, []byte("]"))
	}
	var clouds []cloudMetadata
	if err := json.Unmarshal(body, &clouds); err != nil {
		return config.Endpoints{}, err
	}
	for _, cloud := range clouds {
		if auth := cloud.Authentication; len(auth.Audiences) > 0 && (len(clouds) == 1 || c.config.IsCloud(cloud.Name)) {
			return config.Endpoints{Authority: auth.LoginEndpoint, Audience: auth.Audiences[0]}, nil
		}
	}
	if c.config.IsAzureStack() {
		return config.Endpoints{}, errors.New("its reply names no token audience")
	}
	return config.Endpoints{}, nil
}

type statusError int

func (s statusError) Error() string {
	return fmt.Sprintf("HTTP %d %s", int(s), http.StatusText(int(s)))
}

// getJSON never quotes the reply in an error: it may hold a token.
func (c *Credential) getJSON(ctx context.Context, address, bearer string, into any) error {
	const maxReply = 1 << 20
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	if bearer != "" {
		req.Header.Set("Authorization", "Bearer "+bearer)
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return &askedToWait{azure.RetryAfter(resp.Header), statusError(resp.StatusCode)}
	}
	if json.NewDecoder(io.LimitReader(resp.Body, maxReply)).Decode(into) != nil {
		return errors.New("the reply is not the expected JSON")
	}
	return nil
}

// metadataTransport reaches the instance metadata service, whose address the
// identity library has built in, and which must not be asked through a proxy.
type metadataTransport struct {
	next http.RoundTripper
	// endpoint is nil for the built-in address.
	endpoint *url.URL
}

func newMetadataTransport(next http.RoundTripper, endpoint string) (*metadataTransport, error) {
	if network, ok := next.(*http.Transport); ok {
		direct := network.Clone()
		direct.Proxy = nil
		next = direct
	}
	if endpoint == "" {
		return &metadataTransport{next: next}, nil
	}
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Host == "" {
		return nil, fmt.Errorf("the instance metadata endpoint %q is not a URL", endpoint)
	}
	return &metadataTransport{next: next, endpoint: parsed}, nil
}

func (t *metadataTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.endpoint != nil {
		req = req.Clone(req.Context())
		req.URL.Scheme, req.URL.Host, req.Host = t.endpoint.Scheme, t.endpoint.Host, t.endpoint.Host
		req.URL.Path = strings.TrimRight(t.endpoint.Path, "/") + req.URL.Path
	}
	return t.next.RoundTrip(req)
}
