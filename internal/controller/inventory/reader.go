package inventory

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	// fewestToList is the fewest resources for which a list is tried.
	fewestToList = 3
	// A request that takes longer than this is given up, so that one sick VM or list does not hold the others up.
	singleTimeout, pageTimeout, smallPageTimeout = 15 * time.Second, time.Minute, 4 * time.Second
	// singlesAfterFailure is how many resources are read singly before a list that failed is tried again.
	singlesAfterFailure = 30
	// longListRest is how long a small cluster leaves a list alone that was too long for it.
	longListRest = time.Hour
	// lowBudgetRest follows a page that left little of the subscription's budget.
	lowBudgetRest = time.Minute
)

// A reader sweeps one kind of resource, which Azure lists in collections. It makes one sweep at a time.
type reader[T, Kept any] struct {
	table          *table[Kept]
	changed        chan<- struct{}
	pages, singles *rate.Limiter
	// itemsPerPage, if set, has a fuller page count as several.
	itemsPerPage int
	// list lists the collection that holds a resource. What read finds reaches the table through the client.
	list func(ctx context.Context, member azure.ID) iter.Seq2[azure.Page[T], error]
	read func(context.Context, azure.ID) error
	idOf func(T) azure.ID
	saw  func(azure.ID, *T, time.Time)

	// tooLong holds when each collection's list was last found too long for a small cluster.
	tooLong map[string]time.Time
}

// A collection is what one list holds, and the resources that are sought in it.
type collection[T any] struct {
	member azure.ID
	sought map[string]azure.ID
	// discover, if set, has the whole list read, and says which other items to keep.
	discover func(T) bool
}

func collectionKey(id azure.ID) string { return azure.ID{Group: id.Group, ScaleSet: id.ScaleSet}.Key() }

func collect[T any](ids []azure.ID) map[string]*collection[T] {
	collections := map[string]*collection[T]{}
	for _, id := range ids {
		key := collectionKey(id)
		if collections[key] == nil {
			collections[key] = &collection[T]{member: id, sought: map[string]azure.ID{}}
		}
		collections[key].sought[id.Key()] = id
	}
	return collections
}

// update runs a change to one entry, and signals if it made a difference.
func (r *reader[T, Kept]) update(id azure.ID, change func()) {
	before := r.table.get(id)
	if change(); r.table.get(id).differs(before) {
		pause.Signal(r.changed)
	}
}

// sweep reads each collection by pages while that is cheaper, and the rest singly. It fails only if discovery does.
func (r *reader[T, Kept]) sweep(ctx context.Context, collections map[string]*collection[T], small bool) (failure error) {
	var reads sync.WaitGroup
	defer reads.Wait()
	for _, key := range slices.Sorted(maps.Keys(collections)) {
		c, began := collections[key], time.Now()
		complete, err := r.listPages(ctx, c, small)
		rest := slices.Collect(maps.Values(c.sought))
		if err != nil {
			err = fmt.Errorf("list the %s of group %s: %w", c.member.Type, c.member.Group.Name, err)
			rest = r.leastRecent(rest, began, err)
		}
		if c.discover != nil && !fault.Is(err, fault.NotFound) {
			failure = cmp.Or(failure, err)
		}
		pace := r.pages
		if small || complete {
			pace = r.singles
		}
		for _, id := range rest {
			if known := r.table.get(id); complete && known.Absent && known.Err == nil {
				continue
			}
			if pace.Wait(ctx) != nil {
				return ctx.Err()
			}
			reads.Go(func() { r.readSingly(ctx, id) })
		}
	}
	return failure
}

// leastRecent picks what to read singly after a list has failed. The others are left with its error until their turn.
func (r *reader[T, Kept]) leastRecent(ids []azure.ID, listed time.Time, listErr error) []azure.ID {
	tried := map[azure.ID]time.Time{}
	for _, id := range ids {
		tried[id] = r.table.get(id).tried
	}
	slices.SortFunc(ids, func(a, b azure.ID) int { return tried[a].Compare(tried[b]) })
	turn := min(len(ids), singlesAfterFailure)
	for _, id := range ids[turn:] {
		r.update(id, func() { r.table.fail(id, listErr, listed, false) })
	}
	return ids[:turn]
}

func (r *reader[T, Kept]) readSingly(ctx context.Context, id azure.ID) {
	ctx, cancel := context.WithTimeout(ctx, singleTimeout)
	defer cancel()
	r.update(id, func() {
		asked := time.Now()
		if err := r.read(ctx, id); err != nil && !fault.Is(err, fault.NotFound) {
			r.table.fail(id, err, asked, true)
		}
	})
}

// listPages takes what it finds out of c.sought, and reports whether it came to the list's end.
func (r *reader[T, Kept]) listPages(ctx context.Context, c *collection[T], small bool) (complete bool, err error) {
	key, timeout := collectionKey(c.member), pageTimeout
	// More pages than resources cost more than reading each.
	worthPages := len(c.sought)
	if c.discover == nil && (worthPages < fewestToList || (small && time.Since(r.tooLong[key]) < longListRest)) {
		return false, nil
	}
	takeTurn := func() bool { return r.pages.Wait(ctx) == nil }
	if small = small && c.discover == nil; small {
		// A small cluster does not wait for a page: it reads singly instead.
		takeTurn, timeout = r.pages.Allow, smallPageTimeout
	}
	if !takeTurn() {
		return false, ctx.Err()
	}
	listing, giveUp := context.WithCancel(ctx)
	defer giveUp()
	overdue := time.AfterFunc(timeout, giveUp)
	defer overdue.Stop()
	for page, err := range r.list(listing, c.member) {
		if !overdue.Stop() {
			return false, fault.Unavailable.Errorf("a page took longer than %v", timeout)
		}
		if err != nil {
			return false, err
		}
		r.takePage(c, page)
		if worthPages--; !page.More || (c.discover == nil && len(c.sought) == 0) {
			return !page.More, nil
		}
		if page.BudgetLow && !small {
			_ = pause.For(ctx, lowBudgetRest) // The next wait notices a shutdown.
		}
		if (c.discover == nil && worthPages == 0) || (page.BudgetLow && small) || !takeTurn() {
			break
		}
		overdue.Reset(timeout)
	}
	r.tooLong[key] = time.Now()
	return false, ctx.Err()
}

func (r *reader[T, Kept]) takePage(c *collection[T], page azure.Page[T]) {
	for i, item := range page.Items {
		id := r.idOf(item)
		// Azure varies the letter case of groups.
		id.Group = c.member.Group
		if _, sought := c.sought[id.Key()]; sought || (c.discover != nil && c.discover(item)) {
			r.update(id, func() { r.saw(id, &item, page.Asked) })
			delete(c.sought, id.Key())
		}
		if r.itemsPerPage > 0 && i > 0 && i%r.itemsPerPage == 0 {
			r.pages.Reserve()
		}
	}
}
