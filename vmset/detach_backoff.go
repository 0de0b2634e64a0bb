package vmset

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Backoff spaces the attempts of a failing detach.
type Backoff struct {
	// Retries is how often one call tries again before it reports the failure.
	// The next call for the same disk goes on from the delay that was reached.
	Retries int
	Initial time.Duration
	Factor  float64
	// Jitter adds up to this share of the delay, at random.
	Jitter float64
	Max    time.Duration
}

// DefaultBackoff retries for about as long as DefaultForceDetachAfter, and
// leaves most of a VM's write budget to its other disks.
func DefaultBackoff() Backoff {
	return Backoff{Retries: 8, Initial: 2 * time.Second, Factor: 2, Jitter: 0.2, Max: time.Minute}
}

var (
	// transientBackoff spaces the attempts of attaches that failed through no fault of the disk.
	transientBackoff = Backoff{Retries: 5, Initial: time.Second, Factor: 2, Jitter: 0.2, Max: 30 * time.Second}
	// badDiskBackoff keeps a disk that Azure will not attach from using up the VM's writes.
	badDiskBackoff = Backoff{Initial: 2 * time.Second, Factor: 2, Jitter: 0.2, Max: 2 * time.Minute}
	// watchBackoff spaces reads that wait for a change. It stays within a VM's 12 reads a minute.
	watchBackoff = Backoff{Initial: 500 * time.Millisecond, Factor: 1.4, Jitter: 0.2, Max: 5 * time.Second}
)

// delay is the wait after the given number of failures, counted from 1.
func (b Backoff) delay(failures int) time.Duration {
	delay := min(float64(b.Initial)*math.Pow(b.Factor, float64(max(failures, 1)-1)), float64(max(b.Max, b.Initial)))
	return time.Duration(delay * (1 + b.Jitter*rand.Float64()))
}

// backOffDetach retries a detach that failed because of its disk. The delay is kept with the disk, so
// it grows across calls, and the queue serves other disks meanwhile.
func (q *queue) backOffDetach(r *request, err error) {
	known := q.memory.record(r.volume)
	known.fail(detached, err, q.backoff)
	if r.retries++; r.retries > q.backoff.Retries || needsOperator(err) {
		if r.force.obstacle != "" {
			err = unlessLasting(reason.DetachStuck, err).Mark(fmt.Errorf("%w; %s", err, r.force.obstacle))
		}
		r.fail(err)
		return
	}
	q.backOff(r, known.notBefore, err)
}

// backOff defers a request after a failure, but not beyond the time when its detach is to be forced.
// That time may have come during the write that failed.
func (q *queue) backOff(r *request, until time.Time, err error) {
	if force := forceTime(r, &q.memory, q.forceAfter); force.After(earlier(r.plannedAt, time.Now())) {
		until = earlier(until, force)
	}
	r.deferUntil(until, backingOff, reason.Of(err), "backing off after: "+err.Error())
}
