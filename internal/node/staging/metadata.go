package staging

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
)

const (
	// glance is what metadata gets when it need not be waited for. A healthy service answers well within it.
	glance = 200 * time.Millisecond
	// shortWait is how long it gets to catch up once it has spoken, and to answer a health check.
	shortWait = 2 * time.Second
	// metadataAge is how long one answer serves the checks of all staged volumes.
	metadataAge = 2 * time.Second
	// lagFactor times MetadataWait is taken for the longest that metadata lags.
	lagFactor = 12
)

// metadataMemory holds what instance metadata has said lately.
type metadataMemory struct {
	mu sync.Mutex
	// hearings are those of the volumes that are being refused, so that a retry goes on from them.
	hearings map[hearingKey]keptHearing
	// unnamed holds since when a staged volume, by its identity.Key, has been waiting for metadata to name it.
	unnamed map[string]time.Time
	// latest is the last answer to a check of staged volumes, and asked when that request was sent.
	latest *imds.Instance
	asked  time.Time
}

type hearingKey struct {
	want     identity.Expected
	instance string
	uuid     string
}

type keptHearing struct {
	identity.Hearing
	kept time.Time
}

func (s *Stager) longestLag() time.Duration { return lagFactor * s.config.MetadataWait }

// judge asks instance metadata until the verdict is one that more waiting should not change.
func (a *attempt) judge(e identity.Evidence) error {
	want, began, memory := a.volume.Expected, time.Now(), &a.metadata
	key := hearingKey{want, e.Instance, e.UUID}
	memory.mu.Lock()
	maps.DeleteFunc(memory.hearings, func(_ hearingKey, h keptHearing) bool { return time.Since(h.kept) > failureTTL })
	e.Metadata = memory.hearings[key].Hearing
	memory.mu.Unlock()

	// What an earlier call heard still counts, but this one asks again.
	for answered, absent := false, false; !absent; {
		e.Now = time.Now()
		a.verdict = identity.Judge(want, e)
		left := a.patience(e, answered) - time.Since(began)
		if left <= 0 {
			break
		}
		ctx, cancel := context.WithTimeout(a.op.ctx, left)
		answer, err := a.config.Metadata.Read(ctx)
		cancel()
		switch {
		case a.op.ctx.Err() != nil:
			return fmt.Errorf("wait for instance metadata: %w", a.op.ctx.Err())
		case errors.Is(err, imds.ErrOff), errors.Is(err, imds.ErrUnreachable):
			absent = true
		case err != nil:
			a.config.Log.Debug("no answer from instance metadata", "volume", want.VolumeID, "error", err)
		default:
			answered = true
			e.Metadata.Hear(want, answer, time.Now(), a.longestLag())
		}
	}

	memory.mu.Lock()
	defer memory.mu.Unlock()
	maps.DeleteFunc(memory.unnamed, func(_ string, since time.Time) bool { return time.Since(since) > a.longestLag() })
	switch volume := identity.Key(want.VolumeID); {
	case !a.verdict.Accepted():
		memory.hearings[key] = keptHearing{e.Metadata, time.Now()}
		return nil
	case a.verdict.Named:
		delete(memory.unnamed, volume)
	case !e.InService && (e.Own.StagingPath == "" || e.Own.Instance != e.Instance):
		memory.unnamed[volume] = time.Now()
	}
	delete(memory.hearings, key)
	return nil
}

// patience is how long a call goes on asking metadata, given the verdict so far.
func (a *attempt) patience(e identity.Evidence, answered bool) time.Duration {
	wait := max(a.config.MetadataWait, glance)
	switch v, unhurried := a.verdict, !a.volume.IsNew(e.Now) && !e.InService; {
	case v.Final, v.Accepted() && answered && (v.Heard || !unhurried):
		return 0
	case v.Accepted() && !unhurried:
		return glance
	case v.Heard:
		return min(wait, shortWait)
	}
	return wait
}

// metadataSince returns an answer that is newer than a volume's stage, or nil.
// If the service does not answer in time, its last answer is used.
func (s *Stager) metadataSince(ctx context.Context, staged time.Time, timeout time.Duration) *imds.Instance {
	memory := &s.metadata
	memory.mu.Lock()
	stale := time.Since(memory.asked) > metadataAge || memory.asked.Before(staged)
	memory.mu.Unlock()
	asked := time.Now()
	var answer *imds.Instance
	if stale && timeout > 0 {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		answer, _ = s.config.Metadata.Read(ctx)
	}
	memory.mu.Lock()
	defer memory.mu.Unlock()
	if answer != nil && asked.After(memory.asked) {
		memory.latest, memory.asked = answer, asked
	}
	if memory.asked.Before(staged) {
		return nil
	}
	return memory.latest
}

// metadataMayLag is true for a while after a volume was staged without metadata, until that names it.
func (s *Stager) metadataMayLag(volumeID string, lun int, answer *imds.Instance) bool {
	memory, key := &s.metadata, identity.Key(volumeID)
	memory.mu.Lock()
	defer memory.mu.Unlock()
	if answer != nil && identity.SameVolume(answer.DataDisks[lun], volumeID) {
		delete(memory.unnamed, key)
	}
	return time.Since(memory.unnamed[key]) < s.longestLag()
}
