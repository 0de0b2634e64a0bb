package gather

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

const apiTimeout = 30 * time.Second

// API is a Kubernetes API server, with what the commands ask of it besides facts.
type API struct{ kube.API }

// NewAPI makes no request.
func NewAPI(config *rest.Config) (API, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst, config.WarningHandler = 50, 300, rest.NoWarnings{}
	api, err := kube.NewAPI(config, apiTimeout)
	return API{api}, err
}

// Reopen marks an attachment as not attached, so that the attacher asks the controller for it again.
// It fails if the attachment has changed since it was read.
func (a *API) Reopen(ctx context.Context, attachment *facts.Attachment) error {
	return a.Attachments.Patch(ctx, attachment.Name, types.MergePatchType, map[string]map[string]any{
		"metadata": {"resourceVersion": attachment.ResourceVersion},
		"status":   {"attached": false, "attachmentMetadata": nil},
	}, "status")
}

// Names lists the objects of a kind, for shell completion.
func (a *API) Names(ctx context.Context, kind facts.Kind, namespace string) ([]string, error) {
	switch kind {
	case facts.KindPod:
		return namesIn(ctx, a.Pods.In(namespace))
	case facts.KindClaim:
		return namesIn(ctx, a.Claims.In(namespace))
	case facts.KindVolume:
		return namesIn(ctx, a.Volumes)
	default:
		return namesIn(ctx, a.Nodes)
	}
}

func namesIn[O any, P named[O]](ctx context.Context, from kube.Resource[O]) (names []string, err error) {
	err = from.List(ctx, func(object *O) { names = append(names, P(object).GetName()) })
	return names, err
}
