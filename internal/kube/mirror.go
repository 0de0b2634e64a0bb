package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

// A mirror keeps a value V for each object O of a collection, by list and watch.
// Values are filed under a key, which must not change during an object's life.
type mirror[O object, V any] struct {
	client   *Client
	resource resource
	trim     func(O) (key string, value V, keep bool)

	// settled is closed when the first list has succeeded or failed.
	settled chan struct{}
	settle  func()

	mu      sync.RWMutex
	byKey   map[string][]*entry[V] // nil until a list has succeeded
	listErr error
}

// entry is what the reflector sees in place of an API object.
type entry[V any] struct {
	objectMeta
	key   string
	value V
	keep  bool
}

func (e *entry[V]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e *entry[V]) DeepCopyObject() runtime.Object   { return new(*e) }
func (e *entry[V]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: e.Name, ResourceVersion: e.ResourceVersion}
}

func newMirror[O object, V any](c *Client, r resource, trim func(O) (string, V, bool)) *mirror[O, V] {
	m := &mirror[O, V]{client: c, resource: r, trim: trim, settled: make(chan struct{})}
	m.settle = sync.OnceFunc(func() { close(m.settled) })
	return m
}

// run keeps the mirror current until ctx ends.
func (m *mirror[O, V]) run(ctx context.Context) {
	name, log := m.resource.plural, logr.FromSlogHandler(quietHandler{m.client.log.Handler()})
	source := plainListWatch{&cache.ListWatch{ListWithContextFunc: m.list, WatchFuncWithContext: m.watch}}
	reflector := cache.NewReflectorWithOptions(source, nil, m,
		cache.ReflectorOptions{Name: name, TypeDescription: name, Logger: &log})
	reflector.RunWithContext(logr.NewContext(ctx, log))
	m.fail(fault.Unavailable.Errorf("stopped watching Kubernetes %s", name))
}

// plainListWatch opts out of watch-list, which never ends on a server that ignores it.
type plainListWatch struct{ *cache.ListWatch }

func (plainListWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (m *mirror[O, V]) entryFor(o O) *entry[V] {
	key, value, keep := m.trim(o)
	return &entry[V]{objectMeta: o.identity(), key: key, value: value, keep: keep}
}

// list ignores the reflector's options, which would accept an API server's stale cache.
func (m *mirror[O, V]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	var result internalversion.List
	var err error
	result.ResourceVersion, err = list(ctx, m.client.api, m.resource, func(o O) {
		if e := m.entryFor(o); e.keep {
			result.Items = append(result.Items, e)
		}
	})
	if err != nil {
		m.fail(err)
		return nil, err
	}
	return &result, nil
}

func (m *mirror[O, V]) fail(err error) {
	m.mu.Lock()
	m.listErr = err
	m.mu.Unlock()
	m.settle()
}

func (m *mirror[O, V]) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	req := m.resource.address(m.client.urgent.Get()).Param("watch", "true").
		Param("allowWatchBookmarks", "true").Param("resourceVersion", opts.ResourceVersion)
	if opts.TimeoutSeconds != nil {
		req.Param("timeoutSeconds", strconv.FormatInt(*opts.TimeoutSeconds, 10))
	}
	body, err := req.Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	decoder := &eventDecoder[O, V]{mirror: m, body: body, json: json.NewDecoder(body)}
	return watch.NewStreamWatcherWithLogger(logr.FromContextOrDiscard(ctx), decoder, reporter), nil
}

type eventDecoder[O object, V any] struct {
	mirror *mirror[O, V]
	body   io.Closer
	json   *json.Decoder
}

func (d *eventDecoder[O, V]) Close() { _ = d.body.Close() }

func (d *eventDecoder[O, V]) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType
		Object json.RawMessage
	}
	if err := d.json.Decode(&event); err != nil {
		return "", nil, err
	}
	if event.Type == watch.Error {
		status := new(metav1.Status)
		return event.Type, status, json.Unmarshal(event.Object, status)
	}
	var o O
	if err := json.Unmarshal(event.Object, &o); err != nil {
		return "", nil, err
	}
	return event.Type, d.mirror.entryFor(o), nil
}

// ready waits for the first list. After a failed one it does not wait again.
// Once filled, the mirror outlives an outage: old facts beat none.
func (m *mirror[O, V]) ready(ctx context.Context) error {
	select {
	case <-m.settled:
	case <-ctx.Done():
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.byKey == nil {
		return cmp.Or(m.listErr, context.Cause(ctx))
	}
	return nil
}

func (m *mirror[O, V]) under(key string) []V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return appendValues(nil, m.byKey[key])
}

func (m *mirror[O, V]) all() []V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	values := make([]V, 0, len(m.byKey))
	for _, entries := range m.byKey {
		values = appendValues(values, entries)
	}
	return values
}

func appendValues[V any](values []V, entries []*entry[V]) []V {
	for _, e := range entries {
		values = append(values, e.value)
	}
	return values
}

// The rest is cache.ReflectorStore.

func (m *mirror[O, V]) Add(item any) error { return m.Update(item) }
func (m *mirror[O, V]) Resync() error      { return nil }

func (m *mirror[O, V]) Delete(item any) error {
	gone := *item.(*entry[V])
	gone.keep = false
	return m.Update(&gone)
}

func (m *mirror[O, V]) Update(item any) error {
	e := item.(*entry[V])
	m.mu.Lock()
	defer m.mu.Unlock()
	entries := slices.DeleteFunc(m.byKey[e.key], func(old *entry[V]) bool { return old.Name == e.Name })
	if e.keep {
		entries = append(entries, e)
	}
	if m.byKey[e.key] = entries; len(entries) == 0 {
		delete(m.byKey, e.key)
	}
	return nil
}

func (m *mirror[O, V]) Replace(items []any, _ string) error {
	byKey := map[string][]*entry[V]{}
	for _, item := range items {
		e := item.(*entry[V])
		byKey[e.key] = append(byKey[e.key], e)
	}
	m.mu.Lock()
	m.byKey = byKey
	m.mu.Unlock()
	m.settle()
	return nil
}

// quietHandler drops the reflector's chatter, which slog would count as debug output.
type quietHandler struct{ slog.Handler }

func (h quietHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && h.Handler.Enabled(ctx, level)
}

func (h quietHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return quietHandler{h.Handler.WithAttrs(attrs)}
}
