// Package credential gets the tokens that Azure Resource Manager asks for.
//
// Each renewal starts from the configuration and files as they are then, so
// rotated secrets, certificates and token files need no watcher and no restart.
package credential

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
)

const (
	auxiliaryHeader = "x-ms-authorization-auxiliary"

	renewAhead = 5 * time.Minute
	// expiryMargin covers a request's way to Azure and small clock errors.
	expiryMargin = 30 * time.Second
	renewTimeout = 30 * time.Second
	// earlyRenewTimeout is short because the caller could have used the old token.
	earlyRenewTimeout = 5 * time.Second
	reloadTimeout     = 3 * time.Second
	firstPause        = time.Second
	longestPause      = 30 * time.Second
	// longestRetryAfter keeps one absurd reply from ending all sign-ins.
	longestRetryAfter = time.Hour
)

// Options are the optional parts of a Credential.
type Options struct {
	// Reload reads the configuration again; only its Credentials are used. It may be nil.
	Reload func(context.Context) (*config.Config, error)
	// Transport carries every request. Nil means http.DefaultTransport.
	Transport http.RoundTripper
	// MetadataEndpoint replaces the address of the instance metadata service: all that comes before /metadata.
	MetadataEndpoint string
	Logger           *slog.Logger
}

// Credential authorizes requests. It is safe for concurrent use.
type Credential struct {
	config   *config.Config
	reload   func(context.Context) (*config.Config, error)
	client   *http.Client
	metadata *http.Client
	log      *slog.Logger

	identity atomic.Pointer[identity]
	token    atomic.Pointer[token]
	// drops keeps a Resource Manager that refuses every token from causing a sign-in for each request.
	drops *rate.Limiter

	// turn is held while renewing, and guards the fields below.
	turn      chan struct{}
	endpoints config.Endpoints
	// attempted is false until the first sign-in, for which the configuration is new anyway.
	attempted bool
	failure   error
	pause     time.Duration
	retryAt   time.Time
}

type token struct {
	header, auxiliary string
	renewAt, usableTo time.Time
}

func (t *token) usable() bool { return t != nil && time.Now().Before(t.usableTo) }
func (t *token) fresh() bool  { return t != nil && time.Now().Before(t.renewAt) }

// New checks that the configuration names a usable identity. It makes no network call.
func New(cfg *config.Config, options Options) (*Credential, error) {
	id, err := chooseIdentity(cfg.Credentials)
	if err != nil {
		return nil, fmt.Errorf("cloud configuration %s: %w", cfg.Origin, err)
	}
	transport := options.Transport
	if transport == nil {
		transport = http.DefaultTransport
	}
	metadata, err := newMetadataTransport(transport, options.MetadataEndpoint)
	if err != nil {
		return nil, err
	}
	c := &Credential{
		config:   cfg,
		reload:   options.Reload,
		client:   azure.NewHTTPClient(transport),
		metadata: azure.NewHTTPClient(metadata),
		log:      cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		drops:    rate.NewLimiter(rate.Every(5*time.Second), 5),
		turn:     make(chan struct{}, 1),
	}
	c.identity.Store(id)
	return c, nil
}

// Identity says who the driver signs in as, for messages.
func (c *Credential) Identity() string { return c.identity.Load().name }

// Authorize sets the request's Authorization header, and the second tenant's if there is one.
func (c *Credential) Authorize(ctx context.Context, req *http.Request) error {
	t, err := c.currentToken(ctx)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", t.header)
	if t.auxiliary != "" {
		req.Header.Set(auxiliaryHeader, t.auxiliary)
	}
	return nil
}

// Rejected drops the token of a request that Azure answered with 401. The next
// Authorize reads the configuration again and signs in afresh.
func (c *Credential) Rejected(req *http.Request) {
	t := c.token.Load()
	if t != nil && t.header == req.Header.Get("Authorization") && c.token.CompareAndSwap(t, nil) && !c.drops.Allow() {
		c.token.CompareAndSwap(nil, t)
	}
}

func (c *Credential) currentToken(ctx context.Context) (*token, error) {
	t := c.token.Load()
	if t.fresh() {
		return t, nil
	}
	if t.usable() {
		select {
		case c.turn <- struct{}{}:
		default:
			return t, nil
		}
	} else {
		select {
		case c.turn <- struct{}{}:
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting to sign in as %s: %w", c.Identity(), ctx.Err())
		}
	}
	defer func() { <-c.turn }()
	return c.renew(ctx)
}

// renew runs with the turn held. A failure matters only once the old token has run out.
func (c *Credential) renew(ctx context.Context) (*token, error) {
	old := c.token.Load()
	if old.fresh() {
		return old, nil
	}
	if !time.Now().Before(c.retryAt) {
		timeout := renewTimeout
		if old.usable() {
			timeout = earlyRenewTimeout
		}
		bounded, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		t, err := c.signIn(bounded)
		if err == nil {
			c.pause = 0
			c.token.Store(t)
			return t, nil
		}
		if ctx.Err() != nil {
			return nil, fmt.Errorf("signing in as %s: %w", c.Identity(), ctx.Err())
		}
		c.pause = min(max(2*c.pause, firstPause), longestPause)
		c.failure, c.retryAt = err, time.Now().Add(c.pause)
		if asked, ok := errors.AsType[*askedToWait](err); ok {
			c.retryAt = time.Now().Add(max(c.pause, min(asked.wait, longestRetryAfter)))
		}
		if old.usable() {
			c.log.WarnContext(ctx, "cannot renew the Azure token; the old one is still valid", "until", old.usableTo, "error", err)
		}
	}
	if old.usable() {
		return old, nil
	}
	return nil, c.failure
}

// reloadIdentity keeps the last good identity while the configuration is unreadable or half edited.
func (c *Credential) reloadIdentity(ctx context.Context) *identity {
	if c.reload == nil {
		return c.identity.Load()
	}
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	cfg, err := c.reload(ctx)
	var id *identity
	if err == nil {
		id, err = chooseIdentity(cfg.Credentials)
	}
	if err != nil {
		c.log.WarnContext(ctx, "cannot reload the credentials; keeping the previous ones", "error", err)
		return c.identity.Load()
	}
	if old := c.identity.Swap(id); old.settings != id.settings {
		c.log.InfoContext(ctx, "the credentials have changed", "identity", id.name, "source", cfg.Origin)
	}
	return id
}
