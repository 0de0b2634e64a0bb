package gather

import (
	"context"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// trialGuard is how the chart's admission policy for a trial signs its refusals.
const trialGuard = "is kept for the trial of azdisk"

// KeepsDefaultDriverOff asks, with a dry run, whether the API would refuse that driver an attachment to a node.
func (a *API) KeepsDefaultDriverOff(ctx context.Context, node string) (bool, error) {
	probe := &storagev1.VolumeAttachment{Spec: storagev1.VolumeAttachmentSpec{Attacher: DefaultDriver, NodeName: node}}
	probe.Name, probe.Spec.Source.PersistentVolumeName = "azdisk-preflight", new("azdisk-preflight")
	err := a.Attachments.Rehearse(ctx, probe)
	if err != nil && strings.Contains(err.Error(), trialGuard) {
		return true, nil
	}
	return false, err
}

// Names lists the objects of a kind, for shell completion.
func (a *API) Names(ctx context.Context, kind facts.Kind, namespace string) (names []string, err error) {
	err = a.each(ctx, kind, namespace, "", func(object metav1.Object) { names = append(names, object.GetName()) })
	return names, err
}
