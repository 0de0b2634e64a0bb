package kube

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

const (
	pageSize = 500
	// nodePageSize is smaller because a page is decoded whole, and one Node is about 8 kB.
	nodePageSize = 100
	pageTimeout  = 30 * time.Second
)

// Scope says which objects a Resource covers.
type Scope struct{ Plural, Namespace, Selector, Labels string }

// Resource adds to one of client-go's typed clients what every caller needs: timeouts, pages and classified errors.
type Resource[O any] struct {
	Scope
	timeout  time.Duration
	pageSize int64
	client   func(namespace string) objectClient[O]
	page     func(ctx context.Context, namespace string, opts metav1.ListOptions) (listObject, error)
}

type objectClient[O any] interface {
	Get(context.Context, string, metav1.GetOptions) (*O, error)
	Create(context.Context, *O, metav1.CreateOptions) (*O, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*O, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type listObject interface {
	runtime.Object
	metav1.ListInterface
}

type typedClient[O any, L listObject] interface {
	objectClient[O]
	List(context.Context, metav1.ListOptions) (L, error)
}

func namespaced[O any, L listObject, C typedClient[O, L]](plural string, timeout time.Duration, in func(string) C) Resource[O] {
	return Resource[O]{
		Scope: Scope{Plural: plural}, timeout: timeout, pageSize: pageSize,
		client: func(namespace string) objectClient[O] { return in(namespace) },
		page: func(ctx context.Context, namespace string, opts metav1.ListOptions) (listObject, error) {
			ctx, cancel := context.WithTimeout(ctx, pageTimeout)
			defer cancel()
			return in(namespace).List(ctx, opts)
		},
	}
}

func clusterWide[O any, L listObject, C typedClient[O, L]](plural string, timeout time.Duration, client func() C) Resource[O] {
	return namespaced[O, L](plural, timeout, func(string) C { return client() })
}

// customClient gives the client of a custom resource the signatures of a typed one.
type customClient struct{ dynamic.ResourceInterface }

func (c customClient) Get(ctx context.Context, name string, opts metav1.GetOptions) (*unstructured.Unstructured, error) {
	return c.ResourceInterface.Get(ctx, name, opts)
}

func (c customClient) Create(ctx context.Context, o *unstructured.Unstructured, opts metav1.CreateOptions) (*unstructured.Unstructured, error) {
	return c.ResourceInterface.Create(ctx, o, opts)
}

func (c customClient) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return c.ResourceInterface.Delete(ctx, name, opts)
}

// In narrows a resource to a namespace. The empty one stands for all.
func (r Resource[O]) In(namespace string) Resource[O] {
	r.Namespace = namespace
	return r
}

// Where narrows a resource's lists by a field selector.
func (r Resource[O]) Where(selector string) Resource[O] {
	r.Selector = selector
	return r
}

// Labelled narrows a resource's lists by a label selector.
func (r Resource[O]) Labelled(selector string) Resource[O] {
	r.Labels = selector
	return r
}

// Get returns nil, and no error, for an object that does not exist.
func (r Resource[O]) Get(ctx context.Context, name string) (*O, error) {
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, nil // No object can have this name.
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	object, err := r.client(r.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, r.explain("read", name, err)
	}
	return object, nil
}

// List shows visit every object as it is now, and never as an API server's stale cache has it.
// One page is in memory at a time, unless visit keeps the pointers.
func (r Resource[O]) List(ctx context.Context, visit func(*O)) error {
	_, err := r.list(ctx, visit)
	return err
}

func (r Resource[O]) list(ctx context.Context, visit func(*O)) (version string, err error) {
	for opts := (metav1.ListOptions{Limit: r.pageSize, FieldSelector: r.Selector, LabelSelector: r.Labels}); ; {
		page, err := r.page(ctx, r.Namespace, opts)
		if err == nil {
			err = visitPage(page, visit)
		}
		if err != nil {
			return "", r.explain("list", "", err)
		}
		if opts.Continue = page.GetContinue(); opts.Continue == "" {
			return page.GetResourceVersion(), nil
		}
	}
}

func visitPage[O any](page listObject, visit func(*O)) error {
	field, err := meta.GetItemsPtr(page)
	if err != nil {
		return err
	}
	items := *field.(*[]O)
	// client-go decodes any JSON object as an empty list.
	if items == nil && page.GetResourceVersion() == "" {
		return errors.New("the reply is not a list")
	}
	for i := range items {
		visit(&items[i])
	}
	return nil
}

// fields is a JSON object in a patch.
type fields = map[string]any

// Patch sends a patch, encoded as JSON.
func (r Resource[O]) Patch(ctx context.Context, name string, kind types.PatchType, patch any, subresources ...string) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = r.client(r.Namespace).Patch(ctx, name, kind, body, metav1.PatchOptions{}, subresources...)
	}
	return r.explain("patch", name, err)
}

// Create stores a new object.
func (r Resource[O]) Create(ctx context.Context, object *O) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	_, err := r.client(r.Namespace).Create(ctx, object, metav1.CreateOptions{})
	return r.explain("create", "", err)
}

// Rehearse asks whether the API would admit an object, and stores nothing.
func (r Resource[O]) Rehearse(ctx context.Context, object *O) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	_, err := r.client(r.Namespace).Create(ctx, object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return r.explain("create", "", err)
}

// Delete deletes this very object, and succeeds if it has gone or been replaced. A nil grace period is the object's own.
func (r Resource[O]) Delete(ctx context.Context, object metav1.Object, graceSeconds *int64) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	err := r.client(object.GetNamespace()).Delete(ctx, object.GetName(), metav1.DeleteOptions{
		GracePeriodSeconds: graceSeconds, Preconditions: metav1.NewUIDPreconditions(string(object.GetUID())),
	})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return r.explain("delete", object.GetName(), err)
}

func (s Scope) explain(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	kind := fault.Unavailable
	switch {
	case apierrors.IsForbidden(err):
		kind = fault.Denied
	case apierrors.IsUnauthorized(err):
		kind = fault.Unauthenticated
	}
	if name == "" {
		return kind.Errorf("%s Kubernetes %s: %w", verb, s.Plural, err)
	}
	return kind.Errorf("%s Kubernetes %s %q: %w", verb, s.Plural, name, err)
}
