package azure

import (
	"slices"
	"time"
)

// bucket mirrors one of Resource Manager's token buckets. The budget's mutex guards it.
//
// A token is gone once it is taken, so a request that hangs holds nothing that others need.
type bucket struct {
	// documented is the published size. A reply can show that size is larger.
	documented, size float64
	perSecond        float64
	level            float64
	refilled         time.Time
	closedUntil      time.Time
	// taken and answered count requests, to tell how many a reply's header may not know of.
	taken, answered int

	waiters [aheadOfQueue + 1][]waiter
	alarm   *time.Timer
}

// A waiter gets 0 for a token, or else how long the bucket stays closed.
type waiter chan time.Duration

// headroom is the share of a bucket that each priority leaves alone, so that a burst
// of attaches finds tokens. Even they leave a little, since requests overtake each other.
var headroom = [...]float64{Background: 0.3, Normal: 0.1, Urgent: 0.05, aheadOfQueue: 0.05}

func newBucket(class requestClass) *bucket {
	size, perSecond := 200.0, 10.0
	if class == classRead {
		size, perSecond = 250, 25
	}
	return &bucket{documented: size, size: size, level: size, perSecond: perSecond, refilled: time.Now()}
}

func (b *bucket) refill(now time.Time) {
	b.level = min(b.size, b.level+b.perSecond*now.Sub(b.refilled).Seconds())
	b.refilled = now
}

// delay is how long this priority must wait for a token.
func (b *bucket) delay(now time.Time, priority Priority) time.Duration {
	b.refill(now)
	var refilling time.Duration
	if lacking := 1 + headroom[priority]*b.documented - b.level; lacking > 0 {
		refilling = time.Duration(lacking/b.perSecond*float64(time.Second)) + time.Millisecond
	}
	return max(refilling, b.closedUntil.Sub(now))
}

// serve hands out tokens by priority, and returns when to try again: 0 if nobody waits.
func (b *bucket) serve(now time.Time) time.Duration {
	closedFor := b.closedUntil.Sub(now)
	for priority := aheadOfQueue; priority >= Background; priority-- {
		for len(b.waiters[priority]) > 0 {
			next := b.waiters[priority][0]
			if closedFor > longestThrottleWait {
				next <- closedFor
			} else if delay := b.delay(now, priority); delay > 0 {
				return delay
			} else {
				b.level--
				b.taken++
				next <- 0
			}
			b.waiters[priority] = b.waiters[priority][1:]
		}
	}
	return 0
}

func (b *bucket) leave(priority Priority, w waiter) {
	b.waiters[priority] = slices.DeleteFunc(b.waiters[priority], func(other waiter) bool { return other == w })
}

// backlog is how long the waiting requests take to be served.
func (b *bucket) backlog() time.Duration {
	waiting := 0
	for _, queue := range b.waiters {
		waiting += len(queue)
	}
	return time.Duration(float64(waiting) / b.perSecond * float64(time.Second))
}

// correct bounds the level by what Azure reported. It counted the request at some moment
// of the round trip, when it may not have seen those that had no answer yet, or came later.
func (b *bucket) correct(remaining float64, roundTrip time.Duration, unseen int) {
	b.size = max(b.size, remaining+1)
	b.level = max(min(b.level, remaining+1+b.perSecond*roundTrip.Seconds()), remaining-float64(unseen))
}
