package azure

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strings"
	"time"
)

// The limits of one list. The longest real one, a region's 75,000 snapshots, has 1,500 pages and some 100 MiB.
const (
	mostPages   = 5000
	largestList = 512 << 20
	// longestList counts the wait for Azure, and not the reader's own pauses.
	longestList = time.Hour
)

// A listing is a request for a list.
type listing struct {
	call
	pathAndQuery string
}

// newListing lists the resources that an ID with no name stands for.
func newListing(api api, all ID, apiVersion string) listing {
	path := escapedPath(strings.TrimSuffix(all.String(), "/"))
	return listing{call{api: api, resource: all}, path + "?api-version=" + url.QueryEscape(apiVersion)}
}

// computeListing lists something that Compute keeps for a whole subscription.
func computeListing(api api, subscription, pathAndQuery string) listing {
	resource := ID{Group: Group{Subscription: subscription}}
	return listing{call{api: api, resource: resource}, "/subscriptions/" + url.PathEscape(subscription) + "/providers/Microsoft.Compute/" + pathAndQuery}
}

func escapedPath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// Page is one reply of a list.
type Page[T any] struct {
	Items []T
	// More is true if another page follows.
	More bool
	// Asked is when the page was requested. It shows nothing older, but for Azure's own lag.
	Asked time.Time
	// BudgetLow is true if little is left of the subscription's budget for such lists.
	BudgetLow bool
}

// pages follows a list, and converts each item from its form in the reply. An error ends the sequence.
func pages[Item, T any](ctx context.Context, c *Client, list listing, convert func(*Item) (T, error)) iter.Seq2[Page[T], error] {
	return func(yield func(Page[T], error) bool) {
		limits := listLimits{links: map[[sha256.Size]byte]bool{}}
		for link := c.endpoint.String() + list.pathAndQuery; link != ""; {
			var reply struct {
				Value    []Item `json:"value"`
				NextLink string `json:"nextLink"`
			}
			page := Page[T]{Asked: time.Now()}
			body, err := c.getRaw(ctx, &list.call, link)
			if err == nil {
				err = json.Unmarshal(body, &reply)
			}
			if err == nil {
				err = limits.count(reply.NextLink, len(body), time.Since(page.Asked))
			}
			page.Items = make([]T, len(reply.Value))
			for i := 0; err == nil && i < len(reply.Value); i++ {
				page.Items[i], err = convert(&reply.Value[i])
			}
			if err != nil {
				yield(Page[T]{}, readFailure(&list.call, err))
				return
			}
			link = reply.NextLink
			page.More, page.BudgetLow = link != "", c.budget.listBudgetIsLow(list.response.Header)
			if !yield(page, nil) {
				return
			}
		}
	}
}

// listLimits counts what a list has cost so far.
type listLimits struct {
	links map[[sha256.Size]byte]bool
	bytes int
	took  time.Duration
}

func (l *listLimits) count(nextLink string, bytes int, took time.Duration) error {
	const advice = "; check the endpoint, and any proxy before it"
	digest := sha256.Sum256([]byte(nextLink))
	l.bytes, l.took = l.bytes+bytes, l.took+took
	switch {
	case nextLink == "":
		return nil
	case l.links[digest]:
		return errors.New("the list never ends: a page links back to an earlier one" + advice)
	case len(l.links)+1 >= mostPages:
		return fmt.Errorf("the list is longer than the limit of %d pages"+advice, mostPages)
	case l.bytes > largestList:
		return fmt.Errorf("the list is larger than the limit of %d MiB"+advice, largestList>>20)
	case l.took > longestList:
		return fmt.Errorf("the list takes longer than the limit of %v"+advice, longestList)
	}
	l.links[digest] = true
	return nil
}

// each flattens pages into their items. An error ends the sequence.
func each[T any](pages iter.Seq2[Page[T], error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for page, err := range pages {
			if err != nil {
				var zero T
				yield(zero, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

func unconverted[T any](item *T) (T, error) { return *item, nil }

// visit calls do for each item of a list.
func visit[Item any](ctx context.Context, c *Client, list listing, do func(Item)) error {
	for item, err := range each(pages(ctx, c, list, unconverted[Item])) {
		if err != nil {
			return err
		}
		do(item)
	}
	return nil
}
