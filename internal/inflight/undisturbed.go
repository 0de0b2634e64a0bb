package inflight

import (
	"context"
	"path"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

type watch struct {
	keys    []string
	disturb context.CancelCauseFunc
}

// Undisturbed returns a context that ends as soon as an operation runs on one of the keys, and before that does anything.
// Unlike a lock, it keeps nobody waiting.
func (s *Set) Undisturbed(ctx context.Context, keys ...string) (_ context.Context, stop func()) {
	ctx, disturb := context.WithCancelCause(ctx)
	w := &watch{keys, disturb}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watches = append(s.watches, w)
	for _, key := range keys {
		if r, running := s.running[key]; running {
			w.see(r.op)
		}
	}
	return ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watches = slices.DeleteFunc(s.watches, func(other *watch) bool { return other == w })
		disturb(nil)
	}
}

func (w *watch) see(op Op) {
	if !op.TagsOnly && slices.Contains(w.keys, op.Key) {
		w.disturb(reason.MemberChanged.Errorf("another operation is running on %s: %s", path.Base(op.Key), op.What))
	}
}
