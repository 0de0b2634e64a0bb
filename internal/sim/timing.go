package sim

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// A Duration says how long one operation on a resource takes. Nil means no
// time. It runs under the Cloud's lock and must not call the Cloud.
type Duration func(resourceID string) time.Duration

// Timing is how long things take. Azure publishes no distribution, so every
// value is an assumption.
type Timing struct {
	// Latency is added to each request: half before it acts, half after.
	Latency time.Duration
	// DrawnLatency, if set, replaces Latency. It is given the request's resource.
	DrawnLatency Duration
	// PageLatency is what a page of a list takes beyond that.
	PageLatency time.Duration

	VMWrite        Duration // the action or a whole-VM update
	ForceDetach    Duration // a write that only forces detaches; VMWrite if nil
	DiskWrite      Duration
	DiskDelete     Duration // also snapshots
	SnapshotWrite  Duration
	BackgroundCopy Duration // until a snapshot or a copied disk reaches 100 %
	Conversion     Duration // until a disk converted to Premium v2 reaches 100 %

	// Retry-After on first replies, rounded up to seconds. Zero sends no header.
	DiskRetryAfter   time.Duration // disk and snapshot PUT and PATCH
	DeleteRetryAfter time.Duration
	ActionRetryAfter time.Duration
	UpdateRetryAfter time.Duration // whole-VM update
}

// TypicalTiming is short and fixed, for tests and demonstrations.
func TypicalTiming() Timing {
	return Timing{
		Latency:          50 * time.Millisecond,
		VMWrite:          Fixed(3 * time.Second),
		DiskWrite:        Fixed(2 * time.Second),
		DiskDelete:       Fixed(2 * time.Second),
		SnapshotWrite:    Fixed(2 * time.Second),
		BackgroundCopy:   Fixed(time.Minute),
		Conversion:       Fixed(time.Minute),
		DiskRetryAfter:   2 * time.Second,
		ActionRetryAfter: 2 * time.Second,
	}
}

// Fixed always takes d.
func Fixed(d time.Duration) Duration {
	return func(string) time.Duration { return d }
}

// PerResource takes the time listed for the resource's ID, or else otherwise.
func PerResource(times map[string]time.Duration, otherwise Duration) Duration {
	byKey := make(map[string]time.Duration, len(times))
	for id, d := range times {
		byKey[keyOf(id)] = d
	}
	return func(id string) time.Duration {
		if d, ok := byKey[keyOf(id)]; ok {
			return d
		}
		return otherwise.of(id)
	}
}

// Between draws each time evenly from low to high.
func Between(low, high time.Duration, seed uint64) Duration {
	return drawn(seed, func(r *rand.Rand) float64 { return float64(low) + r.Float64()*float64(high-low) })
}

// LongTailed draws each time from the log-normal distribution with the given
// median and 99th percentile.
func LongTailed(median, p99 time.Duration, seed uint64) Duration {
	const z99 = 2.326
	sigma := math.Log(float64(p99)/float64(median)) / z99
	return drawn(seed, func(r *rand.Rand) float64 { return float64(median) * math.Exp(sigma*r.NormFloat64()) })
}

func drawn(seed uint64, draw func(*rand.Rand) float64) Duration {
	var mu sync.Mutex // one Timing may serve several Clouds
	source := rand.New(rand.NewPCG(seed, 0))
	return func(string) time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return time.Duration(draw(source))
	}
}

func (d Duration) of(resourceID string) time.Duration {
	if d == nil {
		return 0
	}
	return d(resourceID)
}
