package driver

import (
	"cmp"
	"encoding/base64"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

const (
	pageTokenPrefix = "after:"
	// listingLife is how long the later pages of a listing are served from its first read.
	listingLife = time.Minute
	// largestPage keeps a reply within the 4 MiB that a gRPC client accepts.
	largestPage = 3 << 20
)

type pageRequest interface {
	GetMaxEntries() int32
	GetStartingToken() string
}

// pager cuts listings into pages. A token is the last ID of its page, so it
// outlives a restart, and no change to other items makes a page skip one.
type pager[T proto.Message] struct {
	mu     sync.Mutex
	filter string
	items  []T
	read   time.Time
}

func (p *pager[T]) page(req pageRequest, filter string, idOf func(T) string, list func() ([]T, error)) (page []T, next string, err error) {
	limit, token := int(req.GetMaxEntries()), req.GetStartingToken()
	if limit < 0 {
		return nil, "", fault.Invalid.Errorf("max_entries is negative")
	}
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	after, ours := strings.CutPrefix(string(decoded), pageTokenPrefix)
	if token != "" && (err != nil || !ours) {
		// The specification asks for Aborted.
		return nil, "", fault.Busy.Errorf("starting_token was not issued by this driver; list again without it")
	}
	items := p.recent(filter)
	fresh := token == "" || items == nil
	if fresh {
		if items, err = list(); err != nil {
			return nil, "", err
		}
		slices.SortFunc(items, func(a, b T) int { return strings.Compare(idOf(a), idOf(b)) })
	}
	page = items[sort.Search(len(items), func(i int) bool { return idOf(items[i]) > after }):]
	if limit = fitting(page, cmp.Or(limit, len(page))); limit == len(page) {
		return page, "", nil
	}
	if fresh {
		p.keep(filter, items)
	}
	return page[:limit], base64.RawURLEncoding.EncodeToString([]byte(pageTokenPrefix + idOf(page[limit-1]))), nil
}

// fitting is how many of the items, and no more than limit, go into one reply.
func fitting[T proto.Message](items []T, limit int) int {
	size := 0
	for i, item := range items {
		if size += proto.Size(item); i == limit || (i > 0 && size > largestPage) {
			return i
		}
	}
	return len(items)
}

func (p *pager[T]) recent(filter string) []T {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.read) > listingLife {
		p.items = nil
	}
	if filter != p.filter {
		return nil
	}
	return p.items
}

func (p *pager[T]) keep(filter string, items []T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.filter, p.items, p.read = filter, items, time.Now()
}
