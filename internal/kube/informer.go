package kube

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

const byNode = "node"

// An informer caches a small value V in place of each object of a resource.
type informer[V any] struct {
	shared cache.SharedIndexInformer
	plural string
	log    logr.Logger

	// synced is closed when a list has filled the cache, and failed when one has failed.
	synced, failed <-chan struct{}
	fail           func(error)
	lastErr        atomic.Pointer[error]
}

// entry is what the cache holds. Its value is nil for an object that is of no interest.
type entry[V any] struct {
	name, version string
	nodes         []string
	value         *V
}

func (e *entry[V]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e *entry[V]) DeepCopyObject() runtime.Object   { return new(*e) }
func (e *entry[V]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: e.name, ResourceVersion: e.version}
}

// withoutWatchList makes an informer list and then watch. A watch-list never ends on a server that ignores it.
type withoutWatchList struct{ *cache.ListWatch }

func (withoutWatchList) IsWatchListSemanticsUnSupported() bool { return true }

// newInformer caches what trim returns for each object. onNode finds the value under each name that trim gives for its node.
func newInformer[O, V any, P interface {
	*O
	metav1.Object
	runtime.Object
}](from Resource[O], log logr.Logger, trim func(*O) (value *V, nodes []string)) *informer[V] {
	failed := make(chan struct{})
	closeFailed := sync.OnceFunc(func() { close(failed) })
	i := &informer[V]{plural: from.Plural, log: log, failed: failed}
	i.fail = func(err error) { i.lastErr.Store(&err); closeFailed() }

	entryOf := func(object *O) *entry[V] {
		value, nodes := trim(object)
		return &entry[V]{name: P(object).GetName(), version: P(object).GetResourceVersion(), nodes: nodes, value: value}
	}
	// Left to itself, an informer accepts a stale list, and holds all of it in memory before it trims anything.
	list := func(ctx context.Context, _ metav1.ListOptions) (_ runtime.Object, err error) {
		trimmed := &internalversion.List{}
		trimmed.ResourceVersion, err = from.list(ctx, func(object *O) { trimmed.Items = append(trimmed.Items, entryOf(object)) })
		if err != nil {
			i.fail(err)
		}
		return trimmed, err
	}
	follow := func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		opts.FieldSelector = from.Selector
		return from.client(from.Namespace).Watch(ctx, opts)
	}
	source := withoutWatchList{&cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: follow}}
	i.shared = cache.NewSharedIndexInformer(source, P(new(O)), 0, cache.Indexers{byNode: func(item any) ([]string, error) {
		return item.(*entry[V]).nodes, nil
	}})
	_ = i.shared.SetTransform(func(item any) (any, error) { // It fails only once the informer runs.
		if object, whole := item.(*O); whole {
			return entryOf(object), nil
		}
		return item, nil
	})
	i.synced = i.shared.HasSyncedChecker().Done()
	return i
}

// run keeps the cache current until ctx ends.
func (i *informer[V]) run(ctx context.Context) {
	i.shared.RunWithContext(logr.NewContext(ctx, i.log))
	i.fail(fault.Unavailable.Errorf("stopped watching Kubernetes %s", i.plural))
}

// ready waits for the first list. After a failed one it does not wait again.
// Once filled, the cache outlives an outage: old facts beat none.
func (i *informer[V]) ready(ctx context.Context) error {
	select {
	case <-i.synced:
	case <-i.failed:
	case <-ctx.Done():
	}
	select {
	case <-i.synced:
		return nil
	default:
		return cmp.Or(*cmp.Or(i.lastErr.Load(), new(error)), context.Cause(ctx))
	}
}

// named returns nil for an object that is not cached.
func (i *informer[V]) named(name string) *V {
	if item, found, _ := i.shared.GetStore().GetByKey(name); found {
		return item.(*entry[V]).value
	}
	return nil
}

func (i *informer[V]) onNode(node string) []*V {
	items, _ := i.shared.GetIndexer().ByIndex(byNode, node) // It fails only for an unknown index.
	return valuesOf[V](items)
}

// nodeNames returns every name for which onNode finds something.
func (i *informer[V]) nodeNames() []string { return i.shared.GetIndexer().ListIndexFuncValues(byNode) }

func (i *informer[V]) all() []*V { return valuesOf[V](i.shared.GetStore().List()) }

func valuesOf[V any](items []any) []*V {
	values := make([]*V, 0, len(items))
	for _, item := range items {
		if value := item.(*entry[V]).value; value != nil {
			values = append(values, value)
		}
	}
	return values
}
