package vmset

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	// refreshGap bounds how often misses can make one listing be read again.
	refreshGap = time.Second
	// failureMemory is how long a failed listing answers for later readers.
	failureMemory = 5 * time.Second
)

// stamp places an event among the listings. The serial orders events that the clock cannot.
type stamp struct {
	at     time.Time
	serial uint64
}

// freshness is what a reader demands of a listing: that Azure was asked after this.
type freshness stamp

func (f freshness) metBy(s stamp) bool { return s.serial > f.serial && !s.at.Before(f.at) }

func maxAge(age time.Duration) freshness { return freshness{at: time.Now().Add(-age)} }

// refresher runs the refreshes of all listings.
type refresher struct {
	running *inflight.Set
	serial  atomic.Uint64
}

func (r *refresher) stamp() stamp { return stamp{time.Now(), r.serial.Add(1)} }

// listings caches one kind of listing, by the key of what is listed.
type listings[T any] struct {
	kind      string
	refresher *refresher

	mu     sync.Mutex
	latest map[string]listing[T]
}

type listing[T any] struct {
	value T
	err   error
	// asked is when Azure was asked, and ended when it had answered.
	asked stamp
	ended time.Time
}

func newListings[T any](kind string, refresher *refresher) *listings[T] {
	return &listings[T]{kind: kind, refresher: refresher, latest: map[string]listing[T]{}}
}

// get returns a listing that is fresh enough. Readers share refreshes, and one
// runs at a time for each key, so an older listing never replaces a newer one.
func (l *listings[T]) get(ctx context.Context, key string, need freshness, fetch func(context.Context) (T, error)) listing[T] {
	for {
		if cached := l.cached(key); cached.serves(need) {
			return cached
		}
		refreshed, err := inflight.Do(ctx, l.refresher.running, inflight.Op{Key: l.kind + " " + key, What: "a listing of " + l.kind, Harmless: true},
			func(ctx context.Context) (listing[T], error) { return l.refresh(ctx, key, need, fetch) })
		if err != nil {
			return listing[T]{err: err}
		}
		if need.metBy(refreshed.asked) {
			return refreshed
		}
	}
}

func (l listing[T]) serves(need freshness) bool {
	return need.metBy(l.asked) && (l.err == nil || time.Since(l.ended) < failureMemory)
}

func (l *listings[T]) refresh(ctx context.Context, key string, need freshness, fetch func(context.Context) (T, error)) (listing[T], error) {
	previous := l.cached(key)
	if previous.serves(need) {
		return previous, nil
	}
	if err := pause.For(ctx, time.Until(previous.asked.at.Add(refreshGap))); err != nil {
		return listing[T]{}, err
	}
	next := listing[T]{asked: l.refresher.stamp()}
	next.value, next.err = fetch(ctx)
	next.ended = time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest[key] = next
	return next, nil
}

func (l *listings[T]) cached(key string) listing[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest[key]
}

// forget drops listings that nobody has needed since then, such as those of deleted scale sets.
func (l *listings[T]) forget(before time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, old := range l.latest {
		if old.ended.Before(before) {
			delete(l.latest, key)
		}
	}
}
