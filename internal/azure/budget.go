package azure

import (
	"context"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

// longestThrottleWait is the longest Retry-After that a request sits out. It covers
// a provider's refill. Beyond it, the caller is told of the throttle at once.
const longestThrottleWait = 75 * time.Second

// budget holds a request back for two reasons only: Resource Manager's bucket,
// whose size and refill are documented, is empty; or a 429 has named it.
//
// The providers' buckets are not mirrored. Their header mixes buckets with entries
// that are none, and does not say when a bucket refills, as a 429 does.
type budget struct {
	mu      sync.Mutex
	buckets map[bucketKey]*bucket
	// closures holds the time until which a 429 has closed each scope.
	closures map[closure]time.Time
	// fullest is the most that each of the providers' budgets for lists was seen to have left.
	fullest map[string]float64
}

type bucketKey struct {
	class        requestClass
	subscription string
}

// A closure is one kind of request, in a subscription or about one resource.
type closure struct {
	api   api
	scope string
}

func newBudget() *budget {
	return &budget{buckets: map[bucketKey]*bucket{}, closures: map[closure]time.Time{}, fullest: map[string]float64{}}
}

func (c *call) subscription() string    { return strings.ToLower(c.resource.Group.Subscription) }
func (c *call) inSubscription() closure { return closure{c.api, c.subscription()} }
func (c *call) onResource() closure     { return closure{c.api, c.resource.Key() + c.operation} }

// bucketFor returns Resource Manager's bucket for a call. The caller holds b.mu.
func (b *budget) bucketFor(c *call) *bucket {
	key := bucketKey{c.api.class, c.subscription()}
	if b.buckets[key] == nil {
		b.buckets[key] = newBucket(key.class)
	}
	return b.buckets[key]
}

// closedFor is how much longer a 429 holds a call back, or not positive.
func (b *budget) closedFor(c *call) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(time.Until(b.closures[c.inSubscription()]), time.Until(b.closures[c.onResource()]))
}

// Permit is the budget for one request.
type Permit struct {
	budget *budget
	// from is nil once the token has been used or returned.
	from *bucket
}

// reserve waits until the call may be sent.
func (b *budget) reserve(ctx context.Context, current *call) (*Permit, error) {
	for {
		closedFor := b.closedFor(current)
		if closedFor > longestThrottleWait || (closedFor > 0 && current.optional) {
			return nil, heldBack(current, closedFor)
		}
		if err := pause.For(ctx, closedFor); err != nil {
			return nil, err
		}
		permit, err := b.take(ctx, current)
		// A 429 may have come during the wait.
		if err != nil || b.closedFor(current) <= 0 {
			return permit, err
		}
		permit.Release()
	}
}

func heldBack(current *call, closedFor time.Duration) error {
	return &Error{Cause: CauseThrottled, Call: current.api.name, RetryAfter: closedFor, Message: "the request was held back"}
}

// take waits for one of Resource Manager's tokens.
func (b *budget) take(ctx context.Context, current *call) (*Permit, error) {
	w, priority := make(waiter, 1), priorityOf(ctx)
	b.mu.Lock()
	from := b.bucketFor(current)
	from.waiters[priority] = append(from.waiters[priority], w)
	b.serve(from)
	b.mu.Unlock()

	permit := &Permit{budget: b, from: from}
	select {
	case closedFor := <-w:
		if closedFor > 0 {
			return nil, heldBack(current, closedFor)
		}
		return permit, nil
	case <-ctx.Done():
		b.mu.Lock()
		from.leave(priority, w)
		b.mu.Unlock()
		if len(w) > 0 && <-w == 0 {
			permit.Release()
		}
		return nil, ctx.Err()
	}
}

// serve hands out what the bucket has, and sets an alarm while anyone waits. The caller holds b.mu.
func (b *budget) serve(from *bucket) {
	switch delay := from.serve(time.Now()); {
	case delay == 0:
	case from.alarm != nil:
		from.alarm.Reset(delay)
	default:
		from.alarm = time.AfterFunc(delay, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.serve(from)
		})
	}
}

// Release returns the permit's token if no request has used it.
func (p *Permit) Release() {
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	if p.from != nil {
		p.from.level = min(p.from.level+1, p.from.size)
		p.from.taken--
		p.budget.serve(p.from)
		p.from = nil
	}
}

// spend uses the permit for a request that is about to be sent. The caller passes the outcome to learn: resp is nil with no reply.
func (p *Permit) spend(current *call) (learn func(resp *http.Response, failure *Error)) {
	b, sent := p.budget, time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	from, answered := p.from, p.from.answered
	p.from = nil
	return func(resp *http.Response, failure *Error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		from.answered++
		if resp == nil {
			return
		}
		from.refill(time.Now())
		if remaining, ok := managerRemaining(resp.Header, current.api.class); ok {
			from.correct(remaining, time.Since(sent), from.taken-answered-1)
		}
		if failure != nil && failure.Cause == CauseThrottled {
			b.close(current, from, failure)
		}
		b.serve(from)
	}
}

// close obeys a 429. It closes what the 429 names, and if that is not clear, only the request that met it.
func (b *budget) close(current *call, from *bucket, failure *Error) {
	now := time.Now()
	until, scope := now.Add(failure.RetryAfter), current.onResource()
	switch code := strings.ToLower(failure.Code); {
	case code == "subscriptionrequeststhrottled" || code == "tenantrequeststhrottled":
		from.level, from.closedUntil = 0, later(from.closedUntil, until)
		return
	case strings.HasSuffix(failure.Target, "SubscriptionMaximum") || strings.HasSuffix(failure.Target, "Min"):
		scope = current.inSubscription()
	}
	maps.DeleteFunc(b.closures, func(_ closure, ends time.Time) bool { return ends.Before(now) })
	b.closures[scope] = later(b.closures[scope], until)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// backlog is how long a call would queue for its token.
func (b *budget) backlog(current *call) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bucketFor(current).backlog()
}

// listBudgetIsLow reports whether a page has left less than a third of a provider's budget for
// lists, which the whole subscription shares. Only lists that nobody has to wait for heed it.
func (b *budget) listBudgetIsLow(header http.Header) (low bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, line := range header.Values("x-ms-ratelimit-remaining-resource") {
		for entry := range strings.SplitSeq(line, ",") {
			policy, count, _ := strings.Cut(strings.TrimSpace(entry), ";")
			remaining, err := strconv.ParseUint(count, 10, 31)
			if err == nil && (strings.HasPrefix(policy, "Microsoft.Compute/HighCostGet") || policy == "Microsoft.Compute/VMScaleSetVMViews3Min") {
				b.fullest[policy] = max(b.fullest[policy], float64(remaining))
				low = low || float64(remaining) < b.fullest[policy]/3
			}
		}
	}
	return low
}

// managerRemaining reads the lower of the principal's and the subscription's remaining requests.
func managerRemaining(header http.Header, class requestClass) (lowest float64, found bool) {
	for _, scope := range []string{"subscription-", "subscription-global-"} {
		remaining, err := strconv.ParseUint(header.Get("x-ms-ratelimit-remaining-"+scope+string(class)), 10, 31)
		if err == nil && (!found || float64(remaining) < lowest) {
			lowest, found = float64(remaining), true
		}
	}
	return lowest, found
}
