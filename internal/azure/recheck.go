package azure

import (
	"context"
	"time"
)

// checkLasts is how long the look that justified a write still counts as recent.
const checkLasts = 2 * time.Second

type recheckKey struct{}

type recheck struct {
	checked time.Time
	check   func(context.Context) error
}

// WithRecheck is for a write that check is about to allow. If that takes long, or the write then has to wait
// for budget, check runs again before the write leaves, and an error fails it.
func WithRecheck(ctx context.Context, check func(context.Context) error) context.Context {
	return context.WithValue(ctx, recheckKey{}, recheck{time.Now(), check})
}

func recheckIfLate(ctx context.Context) error {
	if r, ok := ctx.Value(recheckKey{}).(recheck); ok && time.Since(r.checked) > checkLasts {
		return r.check(context.WithValue(ctx, recheckKey{}, nil))
	}
	return nil
}
