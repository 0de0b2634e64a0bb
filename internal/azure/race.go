package azure

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	// longQueue is the wait for read tokens from which a list is worth trying.
	longQueue = time.Second
	// readsPerPage is how many reads must be waiting for each page that a list is known to have.
	readsPerPage = 4
	// A list is given up once its pages outnumber its answers by barrenPages, and by one more for so many waiting reads.
	barrenPages, readsPerBarrenPage = 5, 25
	// raceDelay lets a burst arrive, since a page answers only those who asked before it.
	raceDelay = 100 * time.Millisecond
	// raceRest follows a list that failed, or that left its budget low.
	raceRest = time.Minute
	// A list's other items are kept for this long, and up to this size, for takeKept.
	keepItemsFor = 5 * time.Minute
	mostKept     = 32 << 20
)

// racer reads resources of one kind. Each read waits for its own token, and for nothing else. When
// that queue is long, a list of the collection races it, and relieves the reads that it answers first.
type racer[Item, T any] struct {
	client *Client
	api    api
	get    func(context.Context, ID) (*Item, error)
	// listing lists the collection that holds a resource.
	listing func(member ID) listing
	parseID func(string) (ID, error)
	convert func(*Item) (T, error)
	// keeps is true if takeKept is to have anything.
	keeps bool

	mu          sync.Mutex
	collections map[string]*collection
}

// collection is the state of the reads that one list could answer.
type collection struct {
	waiting []*waitingRead
	racing  bool
	// pages is the length of the last list, or a guess at it if that was given up.
	pages int

	// kept is nil unless a list has run lately.
	kept      map[string]keptItem
	keptBytes int
}

type waitingRead struct {
	key string
	// since is the earliest request that may answer the read.
	since   time.Time
	relieve context.CancelFunc
	answer  keptItem
}

// keptItem is a resource as a page showed it. With no body, it marks all pages up to that time as outdated.
type keptItem struct {
	body  json.RawMessage
	asked time.Time
}

func collectionKey(member ID) string {
	return ID{Group: member.Group, Type: member.Type, ScaleSet: member.ScaleSet}.Key()
}

// read returns the resource as it is now, and when Azure was asked.
// Only a read of the resource itself can say that it is absent.
func (r *racer[Item, T]) read(ctx context.Context, id ID) (_ T, asked time.Time, err error) {
	direct := &call{api: r.api, resource: id}
	queueing, relieve := context.WithCancel(ctx)
	defer relieve()
	w := &waitingRead{key: id.Key(), since: time.Now(), relieve: relieve}
	r.join(id, w)
	direct.permit, err = r.client.reserve(queueing, direct)
	r.leave(id, w)
	listed, ok := r.decode(w.answer)
	switch {
	case ok && err == nil:
		direct.permit.Release()
		fallthrough
	case ok:
		return listed, w.answer.asked, nil
	case err != nil && w.answer.body == nil:
		return listed, asked, err
	}
	asked = time.Now()
	converted, err := readOne(ctx, direct, func(ctx context.Context) (*Item, error) { return r.get(ctx, id) }, r.convert)
	return converted, asked, err
}

func (r *racer[Item, T]) decode(listed keptItem) (converted T, ok bool) {
	var item Item
	if listed.body == nil || json.Unmarshal(listed.body, &item) != nil {
		return converted, false
	}
	converted, err := r.convert(&item)
	return converted, err == nil
}

// takeKept returns a resource from a page that was requested after since.
func (r *racer[Item, T]) takeKept(id ID, since time.Time) (T, bool) {
	var item keptItem
	r.mu.Lock()
	if c := r.collections[collectionKey(id)]; c != nil && c.kept[id.Key()].asked.After(since) {
		item = c.kept[id.Key()]
		c.outdate(id.Key())
	}
	r.mu.Unlock()
	return r.decode(item)
}

func (r *racer[Item, T]) join(id ID, w *waitingRead) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := collectionKey(id)
	if r.collections[key] == nil {
		r.collections[key] = &collection{}
	}
	c := r.collections[key]
	c.waiting = append(c.waiting, w)
	// The queue is judged after raceDelay, when the burst has joined it.
	if !c.racing && c.couldPay() {
		c.racing = r.client.background(func(ctx context.Context) { r.race(WithPriority(ctx, aheadOfQueue), id, c) })
	}
}

func (r *racer[Item, T]) leave(id ID, w *waitingRead) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.collections[collectionKey(id)]
	c.waiting = slices.DeleteFunc(c.waiting, func(other *waitingRead) bool { return other == w })
	// Its caller has a later word than any page so far, and may act on it.
	c.outdate(w.key)
	r.retire(id, c)
}

// offer answers the read if the item is recent enough.
func (w *waitingRead) offer(item keptItem) bool {
	if item.body == nil || w.answer.body != nil || !item.asked.After(w.since) {
		return false
	}
	w.answer = item
	w.relieve()
	return true
}

// outdate keeps the lists so far from answering for a resource that is being changed.
func (r *racer[Item, T]) outdate(id ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.collections[collectionKey(id)]; c != nil {
		c.outdate(id.Key())
	}
}

func (c *collection) outdate(key string) {
	if c.kept != nil {
		c.keptBytes -= len(c.kept[key].body)
		c.kept[key] = keptItem{asked: time.Now()}
	}
}

// retire forgets a collection that nobody uses. The caller holds r.mu.
func (r *racer[Item, T]) retire(member ID, c *collection) {
	if key := collectionKey(member); len(c.waiting) == 0 && !c.racing && c.kept == nil && r.collections[key] == c {
		delete(r.collections, key)
	}
}

func (c *collection) couldPay() bool { return len(c.waiting) >= readsPerPage*max(c.pages, 1) }

// race lists the collection, again and again while that is worth it.
func (r *racer[Item, T]) race(ctx context.Context, member ID, c *collection) {
	for wait := raceDelay; ; {
		stopped := pause.For(ctx, wait) != nil
		r.mu.Lock()
		c.racing = !stopped && c.couldPay() && r.client.budget.backlog(&call{api: r.api, resource: member}) >= longQueue
		if !c.racing {
			r.retire(member, c)
			r.mu.Unlock()
			return
		}
		r.startKeeping(member, c)
		r.mu.Unlock()
		wait = r.list(ctx, member, c)
	}
}

// startKeeping is called with r.mu held.
func (r *racer[Item, T]) startKeeping(member ID, c *collection) {
	if !r.keeps || c.kept != nil {
		return
	}
	c.kept = map[string]keptItem{}
	time.AfterFunc(keepItemsFor, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.kept, c.keptBytes = nil, 0
		r.retire(member, c)
	})
}

// list reads pages while they can pay for their tokens, and returns how long to wait before the next list.
func (r *racer[Item, T]) list(ctx context.Context, member ID, c *collection) time.Duration {
	list := r.listing(member)
	list.optional = true
	fetched, answered := 0, 0
	for page, err := range pages(ctx, r.client, list, unconverted[undecoded]) {
		if err != nil {
			return raceRest
		}
		items := make(map[string]keptItem, len(page.Items))
		for _, item := range page.Items {
			if id, err := r.parseID(item.ID); err == nil {
				items[id.Key()] = keptItem{item.body, page.Asked}
			}
		}
		r.mu.Lock()
		fetched++
		hits, unanswered := c.take(items)
		answered += hits
		pays := unanswered > 0 && fetched-answered < barrenPages+unanswered/readsPerBarrenPage
		if !page.More {
			c.pages = fetched
		} else if !pays && unanswered > 0 {
			c.pages = max(c.pages, 2*fetched)
		}
		r.mu.Unlock()
		if page.BudgetLow {
			return raceRest
		}
		if !pays {
			break
		}
	}
	if answered < fetched {
		return raceRest
	}
	return raceDelay
}

// take answers the waiting reads from a page, and keeps its items if that is wanted.
func (c *collection) take(items map[string]keptItem) (answered, unanswered int) {
	for key, item := range items {
		if old := c.kept[key]; !item.asked.After(old.asked) {
			delete(items, key)
		} else if c.kept != nil && c.keptBytes < mostKept {
			c.kept[key], c.keptBytes = item, c.keptBytes+len(item.body)-len(old.body)
		}
	}
	for _, w := range c.waiting {
		if w.offer(items[w.key]) {
			answered++
		} else if w.answer.body == nil {
			unanswered++
		}
	}
	return answered, unanswered
}

// undecoded is an item of a list, of which only the ID has been read. The SDK takes
// some 30 ms to decode a page of VMs, and a race wants only a few of them.
type undecoded struct {
	ID   string
	body json.RawMessage
}

func (u *undecoded) UnmarshalJSON(body []byte) error {
	var item struct{ ID string }
	err := json.Unmarshal(body, &item)
	u.ID, u.body = item.ID, bytes.Clone(body)
	return err
}
