package inflight

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
)

// Fresh lets callers share a read, but gives none of them one that began before it asked. The zero value is ready for use.
type Fresh[T any] struct {
	reads singleflight.Group
	// turns puts the requests and the reads in order.
	turns atomic.Int64
}

type reading[T any] struct {
	value T
	// turn is zero if the read was cut short, because the caller that began it left.
	turn int64
}

// Read returns the result of read, or of another caller's with the same key. That result must not be changed.
func (f *Fresh[T]) Read(ctx context.Context, key string, read func(context.Context) (T, error)) (value T, _ error) {
	for asked := f.turns.Add(1); ctx.Err() == nil; {
		done := f.reads.DoChan(key, func() (any, error) {
			turn := f.turns.Add(1)
			value, err := read(ctx)
			if err != nil && ctx.Err() != nil {
				turn = 0
			}
			return reading[T]{value, turn}, err
		})
		select {
		case result := <-done:
			if r := result.Val.(reading[T]); r.turn > asked {
				return r.value, result.Err
			}
		case <-ctx.Done():
		}
	}
	return value, ctx.Err()
}
