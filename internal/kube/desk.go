package kube

import (
	"context"
	"encoding/json"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/azdisk/azdisk-csi/internal/health"
)

// ReportAnnotation is the key under which a node's CSINode, or the controller's desk, holds a health.Report.
func ReportAnnotation(driver string) string { return driver + "/report" }

// RequestAnnotation is the key under which anyone who may write there asks for a new one. Its value is any new ID.
func RequestAnnotation(driver string) string { return driver + "/request" }

// LeaseName is that of the Lease which the active controller holds.
func LeaseName(driver string) string {
	return strings.ToLower(strings.ReplaceAll(driver, ".", "-")) + "-controller"
}

// DeskName is that of the Lease which is the controller's desk. Nobody holds it: a request must not race the renewals of the other.
func DeskName(driver string) string { return LeaseName(driver) + "-report" }

// Annotate sets one annotation.
func (r Resource[O]) Annotate(ctx context.Context, name, key, value string) error {
	return r.Patch(ctx, name, types.MergePatchType, fields{"metadata": fields{"annotations": fields{key: value}}})
}

// A desk is a health.Desk on the annotations of one object.
type desk struct {
	write func(ctx context.Context, report string) error
	asked chan struct{}
	// request and report are as the watch last showed them.
	request, report atomic.Value
	exists          func() bool
}

// NodeDesk watches a node's CSINode until ctx ends. That object is the node's own, and goes with it.
func (c *Client) NodeDesk(ctx context.Context, node string) health.Desk {
	return openDesk(ctx, c, c.watched.CSINodes, node, func(ctx context.Context, report string) error {
		return c.api.CSINodes.Annotate(ctx, node, ReportAnnotation(c.driver), report)
	})
}

// ControllerDesk watches the controller's desk until ctx ends. Only the active controller may post.
func (c *Client) ControllerDesk(ctx context.Context, namespace string) health.Desk {
	name, key, leases := DeskName(c.driver), ReportAnnotation(c.driver), c.api.Leases.In(namespace)
	return openDesk(ctx, c, c.watched.Leases.In(namespace), name, func(ctx context.Context, report string) error {
		return annotateLease(ctx, leases, name, key, report)
	})
}

func openDesk[O any, P interface {
	*O
	metav1.Object
	runtime.Object
}](ctx context.Context, c *Client, from Resource[O], name string, write func(context.Context, string) error) *desk {
	d := &desk{write: write, asked: make(chan struct{}, 1)}
	d.request.Store("")
	watch := newInformer[O, struct{}, P](from.Where("metadata.name="+name), c.libraryLog(), func(object *O) (*struct{}, []string) {
		if P(object).GetName() != name {
			return nil, nil
		}
		annotations := P(object).GetAnnotations()
		d.report.Store(annotations[ReportAnnotation(c.driver)])
		if request := annotations[RequestAnnotation(c.driver)]; d.request.Swap(request) != request {
			select {
			case d.asked <- struct{}{}:
			default:
			}
		}
		return &struct{}{}, nil
	})
	d.exists = func() bool { return watch.named(name) != nil }
	go watch.run(ctx)
	return d
}

func (d *desk) Asked() <-chan struct{} { return d.asked }

func (d *desk) Request() string { return d.request.Load().(string) }

func (d *desk) Post(ctx context.Context, report health.Report) error {
	report.Version = health.ReportVersion
	text, err := json.Marshal(report)
	if err != nil || (d.exists() && d.report.Load() == string(text)) {
		return err
	}
	return d.write(ctx, string(text))
}

// CheckAccess reads an attachment that does not exist, which shows that the controller's cluster role still holds.
func (c *Client) CheckAccess(ctx context.Context) error {
	_, err := c.api.Attachments.Get(ctx, "azdisk-access-check")
	return err
}
