package changedblocks

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// grantsPerFamily is how many snapshots of one disk Azure exports at a time.
	grantsPerFamily = 5
	// grantLifetime bounds what a crash leaves open.
	grantLifetime = 5 * time.Minute
	// grantUse is when a grant is revoked even if it is held, so that a stalled reader keeps nobody waiting.
	grantUse       = 4 * time.Minute
	accessTimeout  = 2 * time.Minute
	firstRevokeGap = 2 * time.Second
	lastRevokeGap  = 30 * time.Second
	closeGrace     = 10 * time.Second
)

var errClosed = reason.ShuttingDown.Errorf("the controller is stopping; retry")

// grants keeps at most one grant for each snapshot: a second might void the
// first, and a revocation ends all. One goroutine sees each from start to end.
type grants struct {
	client *azure.Client
	log    *slog.Logger

	// serving ends at close, and revoking a little later.
	serving, revoking         context.Context
	stopServing, stopRevoking context.CancelFunc
	keepers                   sync.WaitGroup

	mu sync.Mutex
	// open holds each grant until it is surely gone from Azure.
	open map[string]*grant
	// freed is closed and replaced whenever one goes.
	freed chan struct{}
}

type grant struct {
	snapshot azure.Snapshot
	holders  int // guarded by grants.mu

	// use ends when the grant is no longer to be used.
	use context.Context
	end context.CancelFunc
	// settled is closed once the next three fields are set.
	settled chan struct{}
	export  azure.Export
	since   time.Time
	err     error
	// tried is closed after the first attempt to revoke it, if it needed one.
	tried chan struct{}
}

func newGrants(client *azure.Client, log *slog.Logger) *grants {
	g := &grants{client: client, log: log, open: map[string]*grant{}, freed: make(chan struct{})}
	background := azure.WithPriority(context.Background(), azure.Background)
	g.serving, g.stopServing = context.WithCancel(background)
	g.revoking, g.stopRevoking = context.WithCancel(context.Background())
	return g
}

func (g *grants) close() {
	g.mu.Lock()
	g.stopServing()
	g.mu.Unlock()
	defer g.stopRevoking()
	defer time.AfterFunc(closeGrace, g.stopRevoking).Stop()
	g.keepers.Wait()
}

// lease is a hold on one grant for each of a listing's snapshots, in their order.
type lease []*grant

func (l lease) ended() bool {
	return slices.ContainsFunc(l, func(held *grant) bool { return held.use.Err() != nil })
}

func (l lease) end() {
	for _, held := range l {
		held.end()
	}
}

// age is that of the newest grant.
func (l lease) age() time.Duration {
	return time.Since(slices.MaxFunc(l, func(a, b *grant) int { return a.since.Compare(b.since) }).since)
}

// with runs work with access to snapshots, which are of one family.
func (g *grants) with(ctx context.Context, snapshots []azure.Snapshot, work func(lease) error) error {
	access, err := g.acquire(ctx, snapshots)
	if err != nil {
		return err
	}
	defer g.release(ctx, access)
	for _, held := range access {
		select {
		case <-held.settled:
		case <-ctx.Done():
			return fmt.Errorf("waiting for access to snapshot %s: %w", held.snapshot.ID.Name, ctx.Err())
		}
		if held.err != nil {
			return held.err
		}
	}
	return work(access)
}

// acquire takes all of its grants or none, so that listings never wait for each other in a ring.
func (g *grants) acquire(ctx context.Context, snapshots []azure.Snapshot) (lease, error) {
	for {
		g.mu.Lock()
		if g.serving.Err() != nil {
			g.mu.Unlock()
			return nil, errClosed
		}
		if g.admits(snapshots) {
			defer g.mu.Unlock()
			return g.hold(snapshots), nil
		}
		freed := g.freed
		g.mu.Unlock()
		select {
		case <-freed:
		case <-g.serving.Done():
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for other exports of the disk of snapshot %s to end: %w", snapshots[0].ID.Name, ctx.Err())
		}
	}
}

func familyOf(s azure.Snapshot) string { return strings.ToLower(cmp.Or(s.Family, s.ID.Key())) }

func (g *grants) admits(snapshots []azure.Snapshot) bool {
	needed := 0
	for _, s := range snapshots {
		switch existing := g.open[s.ID.Key()]; {
		case existing == nil:
			needed++
		case existing.use.Err() != nil || existing.snapshot.UniqueID != s.UniqueID:
			return false
		}
	}
	for _, other := range g.open {
		if familyOf(other.snapshot) == familyOf(snapshots[0]) {
			needed++
		}
	}
	return needed <= grantsPerFamily
}

func (g *grants) hold(snapshots []azure.Snapshot) (access lease) {
	for _, s := range snapshots {
		held := g.open[s.ID.Key()]
		if held == nil {
			held = &grant{snapshot: s, settled: make(chan struct{}), tried: make(chan struct{})}
			held.use, held.end = context.WithCancel(g.serving)
			g.open[s.ID.Key()] = held
			g.keepers.Go(func() { g.keep(held) })
		}
		held.holders++
		access = append(access, held)
	}
	return access
}

// release waits for the revocations that it sets off, since an open grant may block the snapshot's deletion.
func (g *grants) release(ctx context.Context, access lease) {
	var ending lease
	g.mu.Lock()
	for _, held := range access {
		if held.holders--; held.holders == 0 {
			ending = append(ending, held)
		}
	}
	ending.end()
	g.mu.Unlock()
	for _, held := range ending {
		select {
		case <-held.tried:
		case <-ctx.Done():
		}
	}
}

// keep is the life of one grant.
func (g *grants) keep(held *grant) {
	held.export, held.err = g.request(held.snapshot)
	held.since = time.Now()
	mustRevoke := held.err == nil || azure.MayHaveGranted(held.err)
	if held.err != nil && g.serving.Err() != nil {
		held.err = errClosed
	}
	close(held.settled)
	if held.err == nil {
		_ = pause.For(held.use, grantUse) // Either way, its time is up.
	}
	held.end()

	tried := sync.OnceFunc(func() { close(held.tried) })
	defer tried()
	if mustRevoke {
		g.revoke(held, tried)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, held.snapshot.ID.Key())
	close(g.freed)
	g.freed = make(chan struct{})
}

// request goes on if its holders leave: only its outcome tells what there is to revoke.
func (g *grants) request(wanted azure.Snapshot) (azure.Export, error) {
	ctx, cancel := context.WithTimeout(g.serving, accessTimeout)
	defer cancel()
	id := wanted.ID
	now, err := g.client.Snapshot(ctx, id)
	switch {
	case err != nil:
		// A read that got no answer has granted nothing, so its cause is not passed on.
		return azure.Export{}, cmp.Or(fault.KindOf(err), fault.Unavailable).Errorf("reading snapshot %s: %s", id.Name, err.Error())
	case now.UniqueID != wanted.UniqueID:
		return azure.Export{}, fault.NotFound.Errorf("snapshot %s was deleted, and another has taken its name", id.Name)
	case now.Exported:
		return azure.Export{}, fault.Unavailable.Errorf("snapshot %s is being exported by someone else, whom a second export could cut off; "+
			"retry when that has ended. Access that a crashed controller left expires within %v, and `az snapshot revoke-access` ends any", id.Name, grantLifetime)
	}
	export, err := g.client.GrantAccess(ctx, id, grantLifetime)
	if err != nil {
		return export, explainGrant(id, err)
	}
	g.log.Info("opened a snapshot for export", "snapshot", id.String(), "for", grantLifetime)
	return export, nil
}

// revoke gives up only on a lasting refusal, and not before the grant has expired: Azure may count a snapshot
// as exported even after that. It calls failed after each failure.
func (g *grants) revoke(held *grant, failed func()) {
	id := held.snapshot.ID
	for gap := firstRevokeGap; ; gap = min(2*gap, lastRevokeGap) {
		ctx, cancel := context.WithTimeout(g.revoking, accessTimeout)
		err := g.client.RevokeAccess(ctx, id)
		cancel()
		if err == nil {
			g.log.Info("closed a snapshot's export", "snapshot", id.String())
			return
		}
		expiry := held.since.Add(grantLifetime)
		g.log.Warn("a snapshot's export may still be open", "snapshot", id.String(), "expires", expiry, "error", err)
		failed()
		if (time.Now().After(expiry) && !reason.Of(err).Transient()) || pause.For(g.revoking, gap) != nil {
			return
		}
	}
}
