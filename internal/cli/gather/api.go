package gather

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

const apiTimeout = 30 * time.Second

// API is a Kubernetes API server.
type API struct{ rest rest.Interface }

// NewAPI makes no request.
func NewAPI(config *rest.Config) (*API, error) {
	statuses := runtime.NewScheme()
	metav1.AddToGroupVersion(statuses, schema.GroupVersion{Version: "v1"})
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = serializer.NewCodecFactory(statuses).WithoutConversion()
	config.ContentType, config.WarningHandler = runtime.ContentTypeJSON, rest.NoWarnings{}
	config.QPS, config.Burst, config.Timeout = 50, 300, apiTimeout
	client, err := rest.UnversionedRESTClientFor(config)
	return &API{rest: client}, err
}

// collection is a kind of object, in one namespace or in all.
type collection struct{ group, plural, namespace, selector string }

const (
	coreGroup     = "/api/v1"
	appsGroup     = "/apis/apps/v1"
	storageGroup  = "/apis/storage.k8s.io/v1"
	snapshotGroup = "/apis/snapshot.storage.k8s.io/v1"
)

var (
	pods         = collection{group: coreGroup, plural: "pods"}
	claims       = collection{group: coreGroup, plural: "persistentvolumeclaims"}
	volumes      = collection{group: coreGroup, plural: "persistentvolumes"}
	nodes        = collection{group: coreGroup, plural: "nodes"}
	events       = collection{group: coreGroup, plural: "events"}
	secrets      = collection{group: coreGroup, plural: "secrets"}
	deployments  = collection{group: appsGroup, plural: "deployments"}
	statefulSets = collection{group: appsGroup, plural: "statefulsets"}
	daemonSets   = collection{group: appsGroup, plural: "daemonsets"}
	attachments  = collection{group: storageGroup, plural: "volumeattachments"}
	csiNodes     = collection{group: storageGroup, plural: "csinodes"}
	classes      = collection{group: storageGroup, plural: "storageclasses"}
	// A cluster need not have these three.
	attributeClasses = collection{group: storageGroup, plural: "volumeattributesclasses"}
	snapshotClasses  = collection{group: snapshotGroup, plural: "volumesnapshotclasses"}
	snapshotContents = collection{group: snapshotGroup, plural: "volumesnapshotcontents"}
)

func (c collection) in(namespace string) collection {
	c.namespace = namespace
	return c
}

func (c collection) where(selector string) collection {
	c.selector = selector
	return c
}

func (c collection) request(req *rest.Request) *rest.Request {
	return req.AbsPath(c.group).NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.plural)
}

func decode(ctx context.Context, req *rest.Request, into any) error {
	result := req.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw() // Its error is the one above.
	return json.Unmarshal(body, into)
}

// get returns nil for an object that does not exist.
func get[T any](ctx context.Context, api *API, from collection, name string) (*T, error) {
	object := new(T)
	if err := decode(ctx, from.request(api.rest.Get()).Name(name), object); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return object, nil
}

func list[T any](ctx context.Context, api *API, from collection, visit func(*T)) error {
	for next := ""; ; {
		req := from.request(api.rest.Get()).Param("limit", "500")
		for name, value := range map[string]string{"continue": next, "fieldSelector": from.selector} {
			if value != "" {
				req.Param(name, value)
			}
		}
		var page struct {
			Kind     string
			Metadata metav1.ListMeta
			Items    []T
		}
		if err := decode(ctx, req, &page); err != nil {
			return err
		}
		if page.Kind == "" {
			return fmt.Errorf("the reply is not a list of %s", from.plural)
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if next = page.Metadata.Continue; next == "" {
			return nil
		}
	}
}

// Secret returns one key of a Secret.
func (a *API) Secret(ctx context.Context, namespace, name, key string) (data []byte, found bool, err error) {
	secret, err := get[struct{ Data map[string][]byte }](ctx, a, secrets.in(namespace), name)
	if secret != nil {
		data, found = secret.Data[key]
	}
	return data, found, err
}

// Reopen marks an attachment as not attached, so that the attacher asks the controller for it again.
// It fails if the attachment has changed since it was read.
func (a *API) Reopen(ctx context.Context, attachment *facts.Attachment) error {
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"attached":false,"attachmentMetadata":null}}`, attachment.ResourceVersion)
	return attachments.request(a.rest.Patch(types.MergePatchType)).Name(attachment.Name).SubResource("status").Body(patch).Do(ctx).Error()
}

// Names lists the objects of a kind, for shell completion.
func (a *API) Names(ctx context.Context, kind facts.Kind, namespace string) (names []string, err error) {
	from := map[facts.Kind]collection{
		facts.KindPod: pods.in(namespace), facts.KindClaim: claims.in(namespace), facts.KindVolume: volumes, facts.KindNode: nodes,
	}[kind]
	err = list(ctx, a, from, func(object *metav1.PartialObjectMetadata) { names = append(names, object.Name) })
	return names, err
}
