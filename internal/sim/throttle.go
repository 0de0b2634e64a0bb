package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// policy is a token bucket that gains refill tokens each period.
type policy struct {
	name        string
	size        int
	refill      int
	period      time.Duration
	perResource bool
	smooth      bool
	// perInstance charges a token for each instance in the reply.
	perInstance bool
}

// computePolicies takes the buckets' sizes. Each gains a third a minute (documented).
func computePolicies(name string, perResource, perSubscription int) []policy {
	policies := []policy{{name: name + "SubscriptionMaximum", size: perSubscription, refill: perSubscription / 3, period: time.Minute}}
	if perResource > 0 {
		policies = append(policies, policy{name: name + "Resource", size: perResource, refill: perResource / 3, period: time.Minute, perResource: true})
	}
	return policies
}

// windows are the older kind of policy (recorded; their sizes vary by region and year).
func windows(name string, per3Min, per30Min int) []policy {
	return []policy{
		{name: name + "3Min", size: per3Min, refill: per3Min, period: 3 * time.Minute},
		{name: name + "30Min", size: per30Min, refill: per30Min, period: 30 * time.Minute},
	}
}

// The names are recorded, but for those of an instance's own buckets and of the list of scale sets.
var (
	vmWriteBudget = computePolicies("PutVM", 12, 1500)               // PATCH too
	actionBudget  = computePolicies("AttachDetachVMDisks", 12, 1500) // the refill is unverified
	vmGetBudget   = computePolicies("LowCostGet", 36, 24_000)
	vmListBudget  = computePolicies("HighCostGet", 0, 900)
	vmPollBudget  = computePolicies("GetOperation", 45, 15_000)

	instanceViews        = policy{name: "VMScaleSetVMViews3Min", size: 5000, refill: 5000, period: 3 * time.Minute, perInstance: true}
	instanceUpdateBudget = slices.Concat(computePolicies("VMScaleSetBatchedVMRequests", 0, 6000), computePolicies("VMScaleSetActions", 12, 1500))
	instanceGetBudget    = append([]policy{instanceViews}, computePolicies("GetVMScaleSetVM", 36, 6000)...)
	instanceListBudget   = append([]policy{instanceViews}, windows("HighCostGetVMScaleSet", 180, 900)...)
	perSetListBudget     = computePolicies("ListVMScaleSetVM", 30, 1080) // unverified
	scaleSetGetBudget    = computePolicies("GetVMScaleSet", 36, 2400)
	scaleSetListBudget   = computePolicies("HighCostGetVMScaleSet", 0, 1080)

	diskWriteBudget  = windows("CreateUpdateDisks", 3000, 25_000)
	diskDeleteBudget = windows("DeleteDisks", 3000, 24_000)
	snapshotBudget   = windows("HighCostSnapshotCreateHydrate", 1000, 8000)
	exportBudget     = windows("HighCostDiskHydrate", 1000, 8000)
	diskGetBudget    = windows("LowCostGet", 15_000, 120_000)
	diskListBudget   = windows("HighCostGet", 240, 1900)
	diskPollBudget   = windows("GetOperation", 50_000, 400_000)
)

// queueEntry ends the budget header of a write to a scale set's instance. It is no bucket: accepted writes carry it (recorded).
const queueEntry = "Microsoft.Compute/VmssQueuedVMOperations;0"

type bucketKey struct{ policy, owner string }

type bucket struct {
	tokens   int
	refilled time.Time
	policy   policy
}

// step is how often the bucket gains tokens, and how many.
func (p policy) step() (time.Duration, int) {
	if p.smooth {
		return p.period / time.Duration(p.refill), 1
	}
	return p.period, p.refill
}

// bucket returns the owner's bucket, brought up to date.
func (c *Cloud) bucket(p policy, owner string) *bucket {
	key := bucketKey{p.name, keyOf(owner)}
	b := c.buckets[key]
	if b == nil {
		b = &bucket{tokens: p.size, refilled: time.Now()}
		c.buckets[key] = b
	}
	b.policy = p
	every, gain := p.step()
	steps := int(time.Since(b.refilled) / every)
	b.tokens = min(p.size, b.tokens+steps*gain)
	b.refilled = b.refilled.Add(time.Duration(steps) * every)
	return b
}

func (b *bucket) untilRefill() time.Duration {
	every, _ := b.policy.step()
	return time.Until(b.refilled.Add(every))
}

// spend charges every bucket, or none: then it returns one that has too little.
func spend(buckets []*bucket, instances int) *bucket {
	cost := func(b *bucket) int {
		if b.policy.perInstance {
			return instances
		}
		return 1
	}
	if i := slices.IndexFunc(buckets, func(b *bucket) bool { return b.tokens < cost(b) }); i >= 0 {
		return buckets[i]
	}
	for _, b := range buckets {
		b.tokens -= cost(b)
	}
	return nil
}

// spendGatewayBudget applies Resource Manager's buckets: one for the principal,
// and one fifteen times as large for everyone (documented).
func (c *Cloud) spendGatewayBudget(r *request) error {
	if c.opts.NoThrottling {
		return nil
	}
	own := policy{name: "writes", size: 200, refill: 10, period: time.Second, smooth: true}
	switch r.method {
	case http.MethodGet:
		own.name, own.size, own.refill = "reads", 250, 25
	case http.MethodDelete:
		own.name = "deletes"
	}
	global := own
	global.name, global.size, global.refill = "global-"+own.name, 15*own.size, 15*own.refill
	buckets := []*bucket{c.bucket(own, r.subscription+"/"+r.principal.ClientID), c.bucket(global, r.subscription)}
	drained := spend(buckets, 1)
	for _, b := range buckets {
		r.replyHeader.Set("x-ms-ratelimit-remaining-subscription-"+b.policy.name, strconv.Itoa(b.tokens))
	}
	if drained != nil {
		return gatewayThrottled(r, drained.untilRefill())
	}
	return nil
}

// gatewayThrottled is Resource Manager's 429 (reported).
func gatewayThrottled(r *request, wait time.Duration) *refusal {
	e := refuse(http.StatusTooManyRequests, "SubscriptionRequestsThrottled",
		"Number of requests for subscription '%s' exceeded the limit. Please try again after '%d' seconds.",
		r.subscription, (wait+time.Second-1)/time.Second)
	e.retryAfter = wait
	return e.fromGateway()
}

func (c *Cloud) spendProviderBudget(r *request) error {
	policies := r.route.budget
	if r.kind == ListInstances && c.opts.Switches.UniformListThrottled {
		policies = slices.Concat(policies, perSetListBudget)
	}
	if c.opts.NoThrottling || len(policies) == 0 {
		return nil
	}
	buckets := mapSlice(policies, func(p policy) *bucket {
		p.smooth = c.opts.Switches.SmoothRefill && p.period == time.Minute
		switch {
		case !p.perResource:
			return c.bucket(p, r.subscription)
		case r.kind == PollVM: // each operation has its own (recorded)
			return c.bucket(p, r.name())
		}
		return c.bucket(p, r.resource)
	})
	instances := c.instancesIn(r)
	drained := spend(buckets, instances)
	entries := mapSlice(buckets, func(b *bucket) string { return fmt.Sprintf("Microsoft.Compute/%s;%d", b.policy.name, b.tokens) })
	if r.onInstances() {
		r.replyHeader.Set("x-ms-request-charge", strconv.Itoa(instances))
		if r.kind == UpdateVM || (r.kind == AttachDetach && !c.opts.Switches.ActionOmitsQueueEntry) {
			entries = append(entries, queueEntry)
		}
	}
	r.replyHeader.Set("x-ms-ratelimit-remaining-resource", strings.Join(entries, ","))
	if drained != nil {
		return c.providerThrottled(drained.policy, drained.untilRefill())
	}
	return nil
}

func (r *request) onInstances() bool { return strings.HasPrefix(r.route.action, onInstance) }

// instancesIn is what a request is charged: a page of a scale set's instances costs one for each (recorded).
func (c *Cloud) instancesIn(r *request) int {
	if r.kind != ListInstances {
		return 1
	}
	first, _ := strconv.Atoi(r.query.Get(skipToken)) // a bad token is refused later
	return max(1, min(len(c.vms.from(r.resource, first)), c.opts.PageSize))
}

// providerThrottled is Compute's 429 (documented).
func (c *Cloud) providerThrottled(p policy, wait time.Duration) *refusal {
	end := time.Now().Add(wait)
	detail, _ := json.Marshal(object{ // strings and integers always encode
		"operationGroup": p.name, "startTime": timestamp(end.Add(-p.period)), "endTime": timestamp(end),
		"allowedRequestCount": p.size, "measuredRequestCount": p.size + 1,
	})
	e := refuse(http.StatusTooManyRequests, "OperationNotAllowed",
		"The server rejected the request because too many requests have been received for this subscription.")
	e.Details = []*refusal{{Code: "TooManyRequests", Target: p.name, Message: string(detail)}}
	e.retryAfter, e.unwrapped = wait, c.opts.Switches.ThrottleErrorUnwrapped
	return e
}
