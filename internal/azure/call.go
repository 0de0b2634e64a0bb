package azure

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

// api is one kind of request. Azure throttles each kind on its own.
type api struct {
	// name labels metrics, logs and errors.
	name  string
	class requestClass
}

// requestClass is the Resource Manager bucket that a request draws on.
type requestClass string

const (
	classRead   requestClass = "reads"
	classWrite  requestClass = "writes"
	classDelete requestClass = "deletes"
)

// Priority orders requests when budget is short.
type Priority int

const (
	// Background is for snapshots and listings.
	Background Priority = iota
	// Normal is the default.
	Normal
	// Urgent is for attach and detach, which pods wait for.
	Urgent
	// aheadOfQueue is for the pages of a list that races the queue.
	aheadOfQueue
)

type (
	priorityKey  struct{}
	userAgentKey struct{}
	callKey      struct{}
)

// WithPriority sets the priority of the requests made under ctx.
func WithPriority(ctx context.Context, priority Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, priority)
}

func priorityOf(ctx context.Context) Priority {
	if priority, ok := ctx.Value(priorityKey{}).(Priority); ok {
		return priority
	}
	return Normal
}

// WithUserAgent replaces the client's user agent in the requests made under ctx.
func WithUserAgent(ctx context.Context, userAgent string) context.Context {
	return context.WithValue(ctx, userAgentKey{}, userAgent)
}

// call tells sendPolicy what the SDK is about to ask for.
type call struct {
	api      api
	resource ID
	// operation tells apart the polls of one resource's operations, each of which has its own budget.
	operation string
	// permit, if set, is budget that the caller has already waited for.
	permit *Permit
	// optional marks a read with an alternative: it is not retried, and does not sit out a 429.
	optional bool
	// release ends the hold under which a write is sent and followed. It is nil until the write leaves.
	release func()
	// response is the last reply that succeeded.
	response *http.Response
}

// begin returns the context to give the SDK for this call.
func (c *call) begin(ctx context.Context) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

// end says that Azure is no longer at work on a write, as far as can be told.
func (c *call) end() {
	if c.release != nil {
		c.release()
	}
}

const (
	requestTimeout = time.Minute
	readAttempts   = 4
	firstReadRetry = 500 * time.Millisecond
)

// sendPolicy is the one place that every request passes. A reply of 300 or more
// leaves it as an *Error.
type sendPolicy struct{ client *Client }

// Do retries reads. It resends a write only after a 401, which Azure gives
// before it looks at the request: any other retry belongs to the caller.
func (p sendPolicy) Do(req *policy.Request) (*http.Response, error) {
	ctx := req.Raw().Context()
	current, ok := ctx.Value(callKey{}).(*call)
	if !ok {
		return nil, errors.New("bug: an Azure request was not announced to the budget")
	}
	renewed := false
	for attempt := 1; ; attempt++ {
		resp, err := p.client.send(ctx, current, req)
		failure, isAzure := errors.AsType[*Error](err)
		switch {
		case !isAzure:
			return resp, err
		case failure.Cause == CauseUnauthenticated && !renewed:
			renewed = true
		case current.api.class != classRead || current.optional || attempt >= readAttempts || errors.Is(err, errTooLarge):
			return nil, err
		case failure.Cause == CauseThrottled && failure.RetryAfter <= longestThrottleWait:
			// The budget holds the next attempt back.
		case failure.Cause == CauseNoReply || failure.Cause == CauseServer:
			wait := firstReadRetry << (attempt - 1)
			if pause.For(ctx, max(wait+rand.N(wait/4), min(failure.RetryAfter, longestThrottleWait))) != nil {
				return nil, err
			}
			// Reads that hung together come back together, and must not push healthy ones aside.
			if errors.Is(err, context.DeadlineExceeded) && current.operation == "" {
				ctx = WithPriority(ctx, min(priorityOf(ctx), Normal))
			}
		default:
			return nil, err
		}
	}
}

// send makes one attempt.
func (c *Client) send(ctx context.Context, current *call, original *policy.Request) (*http.Response, error) {
	permit := current.permit
	current.permit = nil
	if permit == nil {
		var err error
		if permit, err = c.reserve(ctx, current); err != nil {
			return nil, err
		}
	}
	defer permit.Release()
	if current.api.class != classRead {
		if err := recheckIfLate(ctx); err != nil {
			return nil, err
		}
	}

	attemptCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	attemptCtx, span := otel.Tracer("azdisk").Start(attemptCtx, current.api.name, trace.WithSpanKind(trace.SpanKindClient))
	defer span.End()
	req := original.Clone(attemptCtx)
	if err := c.prepare(ctx, req); err != nil {
		if ctx.Err() == nil {
			c.metrics.signInFailed(current.api)
		}
		return nil, err
	}

	if current.api.class != classRead {
		if err := c.admitWrite(ctx, current); err != nil {
			return nil, err
		}
	}

	sent, learn := time.Now(), permit.spend(current)
	resp, err := req.Next()
	var failure *Error
	switch {
	case err != nil:
		resp, failure = nil, noReply(current, err)
	case resp.StatusCode >= http.StatusMultipleChoices:
		failure = refusal(current, resp, c.authorizer.Identity())
		if failure.Cause == CauseUnauthenticated {
			c.authorizer.Rejected(req.Raw())
		}
	}
	learn(resp, failure)
	status := c.observe(ctx, current, resp, time.Since(sent))
	span.SetAttributes(attribute.String("azure.resource", current.resource.String()), attribute.String("azure.status", status))
	if failure != nil {
		return nil, failure
	}
	current.response = resp
	return resp, nil
}

// admitWrite is the last check before a write leaves: this replica may still act, and somebody still wants the result.
func (c *Client) admitWrite(ctx context.Context, write *call) (err error) {
	if err = c.MayWrite(); err == nil && write.release == nil {
		write.release, err = inflight.Hold(ctx)
	}
	return err
}

func (c *Client) reserve(ctx context.Context, current *call) (*Permit, error) {
	began := time.Now()
	permit, err := c.budget.reserve(ctx, current)
	c.metrics.waited.WithLabelValues(current.api.name).Add(time.Since(began).Seconds())
	return permit, err
}

func (c *Client) prepare(ctx context.Context, req *policy.Request) error {
	if err := req.RewindBody(); err != nil {
		return err
	}
	raw := req.Raw()
	// Polling and paging links come from replies. The token goes to our endpoint only.
	raw.URL.Scheme, raw.URL.Host, raw.Host = c.endpoint.Scheme, c.endpoint.Host, ""
	userAgent, _ := ctx.Value(userAgentKey{}).(string)
	if userAgent == "" {
		userAgent = c.userAgent
	}
	raw.Header.Set("User-Agent", userAgent)
	return c.authorizer.Authorize(raw.Context(), raw)
}

// observe logs and counts one attempt, and returns its status as text.
func (c *Client) observe(ctx context.Context, current *call, resp *http.Response, took time.Duration) string {
	status, requestID := "none", ""
	if resp != nil {
		status, requestID = strconv.Itoa(resp.StatusCode), requestIDOf(resp)
	}
	// A request that its caller gave up says nothing about Azure.
	if resp != nil || ctx.Err() == nil {
		c.metrics.request(current.api, status, resp, took)
	}
	c.log.DebugContext(ctx, "azure request", "call", current.api.name, "resource", current.resource.ShortName(),
		"status", status, "requestID", requestID, "took", took)
	return status
}
