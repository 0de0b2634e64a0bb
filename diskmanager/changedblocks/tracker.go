// Package changedblocks lists the parts of a snapshot that hold data, or that
// differ from an earlier snapshot, from the page ranges of its blob.
//
// A backup that lacks one range looks sound until it is restored. So a list may
// name more than changed but never less, and any doubt ends it with an error.
package changedblocks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	// A new URL can be refused for this long, while its access policy spreads.
	warmUp    = 30 * time.Second
	warmUpGap = 2 * time.Second
	// fruitlessLeases is how often in a row a listing takes new grants without getting further.
	fruitlessLeases = 3
)

// Tracker is safe for concurrent use. It does nothing until it is asked for a list.
type Tracker struct {
	client *azure.Client
	disks  *diskmanager.Manager
	grants *grants
}

// New makes no request. Close the tracker before the client.
func New(client *azure.Client, disks *diskmanager.Manager, log *slog.Logger) *Tracker {
	return &Tracker{client: client, disks: disks, grants: newGrants(client, cmp.Or(log, slog.New(slog.DiscardHandler)))}
}

// Close ends the running listings and revokes their grants, waiting a few seconds at most.
func (t *Tracker) Close() { t.grants.close() }

// Query says what to list.
type Query struct {
	Target azure.ID
	// Base, if set, asks for what changed since that snapshot instead of what holds data.
	Base azure.ID
	// From is the first byte of interest.
	From int64
}

// Emit takes the next ranges, which ascend and never overlap, and the size of
// the volume. The slice is valid only during the call.
type Emit func(volumeSize int64, ranges []azure.ByteRange) error

// List calls emit at least once unless it fails. The list is whole only if it returns nil.
func (t *Tracker) List(ctx context.Context, query Query, emit Emit) error {
	if query.From < 0 {
		return fault.OutOfRange.Errorf("the starting offset %d is negative", query.From)
	}
	ctx = azure.WithPriority(ctx, azure.Background)
	snapshots, err := t.listable(ctx, query)
	if err != nil {
		return err
	}
	l := &listing{client: t.client, snapshots: snapshots, cursor: newCursor(query.From, snapshots), emit: emit}
	if query.From > l.cursor.size {
		return fault.OutOfRange.Errorf("the starting offset %d is beyond the %d bytes of snapshot %s", query.From, l.cursor.size, query.Target.Name)
	}
	if err := l.run(ctx, t.grants); err != nil || l.emitted {
		return err
	}
	return emit(l.cursor.size, nil)
}

// listing is one run of List. It outlasts its grants: under new ones, it goes on where it was.
type listing struct {
	client *azure.Client
	// snapshots holds the target, and then the base if there is one.
	snapshots []azure.Snapshot
	cursor    cursor
	emit      Emit
	emitted   bool
}

// errAccessEnded means that new grants may help.
var errAccessEnded = errors.New("access to the snapshot ended")

func (l *listing) run(ctx context.Context, grants *grants) error {
	for fruitless := 0; l.cursor.position < l.cursor.size; {
		before := l.cursor.position
		err := grants.with(ctx, l.snapshots, func(access lease) error { return l.readPages(ctx, access) })
		if !errors.Is(err, errAccessEnded) {
			return err
		}
		if fruitless++; l.cursor.position > before {
			fruitless = 0
		}
		if fruitless == fruitlessLeases {
			return fault.Unavailable.Errorf("%d grants in a row gave no ranges of snapshot %s; retry: %w", fruitless, l.snapshots[0].ID.Name, err)
		}
	}
	return nil
}

func (l *listing) readPages(ctx context.Context, access lease) error {
	query := azure.RangeQuery{Of: access[0].export, Within: l.cursor.restart()}
	if len(access) > 1 {
		query.Since = &access[1].export
	}
	for {
		page, err := l.readPage(ctx, access, query)
		if err != nil {
			return err
		}
		if err := checkBlobSize(l.snapshots[0], page.BlobSize); err != nil {
			return err
		}
		ranges, err := l.cursor.advance(page.Ranges, page.Next == "")
		if err != nil {
			return err
		}
		if len(ranges) > 0 {
			l.emitted = true
			if err := l.emit(l.cursor.size, ranges); err != nil {
				return err
			}
		}
		switch page.Next {
		case "":
			return nil
		case query.Marker:
			return fault.Unavailable.Errorf("Azure's list of ranges does not advance; retry")
		}
		query.Marker = page.Next
	}
}

func (l *listing) readPage(ctx context.Context, access lease, query azure.RangeQuery) (azure.RangePage, error) {
	for !access.ended() {
		page, err := l.client.PageRanges(ctx, query)
		switch cause := azure.CauseOf(err); {
		case cause == azure.CauseNone:
			return page, err
		case access.ended():
		case cause == azure.CauseUnauthenticated && access.age() < warmUp:
			if err := pause.For(ctx, warmUpGap); err != nil {
				return page, err
			}
		case cause == azure.CauseUnauthenticated || cause == azure.CauseNotFound:
			// Somebody revoked the grant or deleted the snapshot. The next grant tells which.
			access.end()
			return page, fmt.Errorf("%w: %w", errAccessEnded, err)
		default:
			return page, explainListing(l.snapshots, err)
		}
	}
	return azure.RangePage{}, errAccessEnded
}
