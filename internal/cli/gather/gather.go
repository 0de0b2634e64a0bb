// Package gather reads facts from Kubernetes and Azure. It judges nothing and never fails:
// what it cannot read becomes a gap, and it goes on with the rest.
package gather

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// Sources are the two sides. A side that could not be set up has its error instead.
type Sources struct {
	API      API
	APIError error

	Azure      *azure.Client
	AzureError error
	// Cloud is never nil. If it names no resource group, the nodes' provider IDs do.
	Cloud *config.Config

	Driver string
	// DriverNamespace is where the driver's own workloads run.
	DriverNamespace string
	// Patience is how long one step may wait for Azure. A listing has as long for each page.
	Patience time.Duration
	// Progress is told what is being read.
	Progress func(string)
}

// gatherer is one look at the cluster.
type gatherer struct {
	Sources
	*facts.Facts
	driver driver

	mu sync.Mutex
	// down holds the sides that are not worth asking again.
	down map[facts.Side]bool
	// asked holds the listings that have been tried.
	asked map[kube.Scope]bool
}

func (s Sources) begin() *gatherer {
	g := &gatherer{
		Sources: s, Facts: &facts.Facts{Driver: s.Driver, Sizes: map[string]azure.Size{}}, driver: driver(s.Driver),
		down: map[facts.Side]bool{}, asked: map[kube.Scope]bool{},
	}
	g.Home = azure.Group{Subscription: s.Cloud.SubscriptionID, Name: s.Cloud.ResourceGroup}
	g.fail(facts.Kubernetes, "anything", s.APIError)
	g.fail(facts.Azure, "anything", s.AzureError)
	g.down[facts.Kubernetes], g.down[facts.Azure] = s.APIError != nil, s.AzureError != nil
	return g
}

func (g *gatherer) end() *facts.Facts {
	g.Now = time.Now()
	return g.Facts
}

func (g *gatherer) up(side facts.Side) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !g.down[side]
}

// fail records a gap, if err is one, and reports whether it was.
func (g *gatherer) fail(side facts.Side, what string, err error) bool {
	if err == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	// One gap for each kind of read is enough: a thousand disks would fail alike.
	if !g.down[side] && !slices.ContainsFunc(g.Gaps, func(gap facts.Gap) bool { return gap.Side == side && gap.What == what }) {
		g.Gaps = append(g.Gaps, facts.Gap{Side: side, What: what, Error: err.Error()})
	}
	g.down[side] = g.down[side] || !refusal(err)
	return true
}

// refusal reports whether a side answered, so that it may answer another question.
func refusal(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return !apierrors.IsUnauthorized(status)
	}
	cause := azure.CauseOf(err)
	return cause != azure.CauseNone && cause != azure.CauseNoReply && cause != azure.CauseUnauthenticated
}

// inParallel calls work for each item, a few at a time.
func inParallel[T any](items []T, work func(T)) {
	var workers errgroup.Group
	workers.SetLimit(8)
	for _, item := range items {
		workers.Go(func() error { work(item); return nil })
	}
	_ = workers.Wait() // No worker fails.
}

// unread returns the distinct keys that a table knows nothing about.
func unread[T any](table *facts.Table[T], keys []string) []string {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == "" || table.Presence(key) != facts.Unknown })
	slices.Sort(keys)
	return slices.Compact(keys)
}

// fetch reads the objects with these keys, unless they are known.
func fetch[O, T any](ctx context.Context, g *gatherer, from kube.Resource[O], into *facts.Table[T], convert func(*O) *T, keys ...string) {
	inParallel(unread(into, keys), func(key string) {
		if !g.up(facts.Kubernetes) {
			return
		}
		where, name := from, key
		if namespace, rest, namespaced := strings.Cut(key, "/"); namespaced {
			where, name = from.In(namespace), rest
		}
		object, err := where.Get(ctx, name)
		if g.fail(facts.Kubernetes, from.Plural, err) {
			return
		}
		var row *T
		if object != nil {
			row = convert(object)
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		into.Put(key, row)
	})
}

// visitAll lists a collection once, and reports whether it just did.
func visitAll[O any](ctx context.Context, g *gatherer, from kube.Resource[O], visit func(*O)) bool {
	if g.asked[from.Scope] || !g.up(facts.Kubernetes) {
		return false
	}
	g.asked[from.Scope] = true
	g.Progress("listing " + from.Plural)
	err := from.List(ctx, visit)
	optional := []string{g.API.AttributeClasses.Plural, g.API.SnapshotClasses.Plural, g.API.SnapshotContents.Plural, g.API.Snapshots.Plural, g.API.GroupSnapshots.Plural}
	if apierrors.IsNotFound(err) && slices.Contains(optional, from.Plural) {
		return true
	}
	return !g.fail(facts.Kubernetes, from.Plural, err)
}

type named[O any] interface {
	*O
	GetNamespace() string
	GetName() string
}

// fill lists a collection into a table.
func fill[O any, P named[O], T any](ctx context.Context, g *gatherer, from kube.Resource[O], into *facts.Table[T], convert func(*O) *T) {
	listed := visitAll(ctx, g, from, func(object *O) {
		key := P(object).GetName()
		if namespace := P(object).GetNamespace(); namespace != "" {
			key = facts.Key(namespace, key)
		}
		into.Put(key, convert(object))
	})
	into.Complete = into.Complete || (listed && from.Namespace == "" && from.Selector == "" && from.Labels == "")
}

func (g *gatherer) relistAttachments(ctx context.Context) {
	g.rereadAttachments(func() { fill(ctx, g, g.API.Attachments, &g.Attachments, g.driver.attachment) })
}

// rereadAttachments reads the attachments again, after Azure, and marks those that changed meanwhile.
func (g *gatherer) rereadAttachments(read func()) {
	before := g.Attachments
	g.Attachments, g.asked[g.API.Attachments.Scope] = facts.Table[facts.Attachment]{}, false
	read()
	for _, now := range g.Attachments.All() {
		old := before.Find(now.Name)
		now.Changed = old == nil || old.ResourceVersion != now.ResourceVersion
	}
	for _, old := range before.All() {
		if g.Attachments.Find(old.Name) == nil {
			old.Changed = true
			g.Attachments.Put(old.Name, old)
		}
	}
}

// patiently bounds one step's wait for Azure. Each call of more gives it that long again, after a delay.
func (g *gatherer) patiently(ctx context.Context) (_ context.Context, more func(time.Duration), done func()) {
	ctx, cancel := context.WithCancelCause(azure.WithPriority(ctx, azure.Background))
	timer := time.AfterFunc(g.Patience, func() {
		cancel(fault.Unavailable.Errorf("no answer within %v: Azure is out of reach, or is throttling these reads", g.Patience))
	})
	return ctx, func(delay time.Duration) { timer.Reset(delay + g.Patience) }, func() { timer.Stop(); cancel(nil) }
}

// failAzure is fail for a step under patiently.
func (g *gatherer) failAzure(ctx context.Context, what string, err error) bool {
	if errors.Is(err, context.Canceled) && azure.CauseOf(err) == azure.CauseNone {
		err = cmp.Or(context.Cause(ctx), err)
	} else if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w: %w", context.Cause(ctx), err)
	}
	return g.fail(facts.Azure, what, err)
}
