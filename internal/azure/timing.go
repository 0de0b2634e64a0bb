package azure

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	// usualPollGap stands in for a missing Retry-After. It is what Azure asks for when it does ask.
	usualPollGap = 2 * time.Second
	// Polls are at least this share of the operation's age apart, up to sustainedPollGap.
	// That keeps a long operation within its own bucket: 45 polls, and 15 more a minute.
	pollsPerAge      = 30
	sustainedPollGap = 4 * time.Second
	// A kind of operation is predictable if its latest few durations lie within predictableSpread.
	durationsKept     = 4
	predictableSpread = time.Second
	// pollSlack covers a poll's round trip.
	pollSlack = 500 * time.Millisecond
)

// timings remembers how long each kind of operation took, by Azure's clock.
type timings struct {
	mu     sync.Mutex
	latest map[string][]time.Duration
}

func (t *timings) add(kind string, duration time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	kept := t.latest[kind]
	t.latest[kind] = append(kept[max(0, len(kept)+1-durationsKept):], duration)
}

// expected is when an operation of this kind will have ended, or 0 if they vary too much to say.
func (t *timings) expected(kind string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if kept := t.latest[kind]; len(kept) > 0 && slices.Max(kept)-slices.Min(kept) <= predictableSpread {
		return slices.Max(kept) + 10*time.Millisecond
	}
	return 0
}

// nextPoll returns the age at which to poll an operation that is still running.
// It polls as a plain client does, but moves one poll onto the expected end.
func nextPoll(age, retryAfter, expected time.Duration) time.Duration {
	gap := max(cmp.Or(retryAfter, usualPollGap), min(age/pollsPerAge, sustainedPollGap))
	// A poll just before the end would bring a Retry-After that reaches past it.
	if expected > age+retryAfter && expected < age+gap+cmp.Or(retryAfter, usualPollGap)+pollSlack {
		return expected
	}
	return age + gap
}
