package kube

import (
	"context"
	"encoding/json"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/freeze"
)

// The annotations of a CSINode that hold a freeze.Request, and the node's freeze.Answer.
const (
	freezeRequestKey = "/freeze-request"
	freezeAnswerKey  = "/freeze-answer"
)

// FreezeLineTo is the controller's end of the line to a node, until ctx ends.
func (c *Client) FreezeLineTo(ctx context.Context, node string) freeze.Line[freeze.Request, freeze.Answer] {
	return openLine[freeze.Request, freeze.Answer](ctx, c, node, freezeRequestKey, freezeAnswerKey)
}

// FreezeLineOf is a node's own end.
func (c *Client) FreezeLineOf(ctx context.Context, node string) freeze.Line[freeze.Answer, freeze.Request] {
	return openLine[freeze.Answer, freeze.Request](ctx, c, node, freezeAnswerKey, freezeRequestKey)
}

// A line has no rate limit, since a database waits for each message.
type line[Out, In any] struct {
	nodes     Resource[storagev1.CSINode]
	node, key string
	heard     chan In
}

func openLine[Out, In any](ctx context.Context, c *Client, node, out, in string) line[Out, In] {
	l := line[Out, In]{c.watched.CSINodes, node, c.driver + out, make(chan In, 1)}
	watch := newInformer(l.nodes.Where("metadata.name="+node), c.libraryLog(), func(object *storagev1.CSINode) (*struct{}, []string) {
		var message In
		if object.Name == node && json.Unmarshal([]byte(object.Annotations[c.driver+in]), &message) == nil {
			// One goroutine calls this, so there is room once the older message is out.
			select {
			case <-l.heard:
			default:
			}
			l.heard <- message
		}
		return nil, nil
	})
	go watch.run(ctx)
	return l
}

func (l line[Out, In]) Heard() <-chan In { return l.heard }

func (l line[Out, In]) Send(ctx context.Context, message Out) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return l.nodes.Annotate(ctx, l.node, l.key, string(text))
}

// Attachments lists the VolumeAttachments of every driver.
func (w *Watcher) Attachments(ctx context.Context) ([]cluster.Attachment, error) {
	return w.attachments.Read(ctx, "", func(ctx context.Context) (found []cluster.Attachment, _ error) {
		err := w.client.api.Attachments.List(ctx, func(a *storagev1.VolumeAttachment) {
			source := a.Spec.Source
			found = append(found, cluster.Attachment{Node: a.Spec.NodeName, Handle: VolumeOf(source.InlineVolumeSpec).Handle, PersistentVolume: ptr.Deref(source.PersistentVolumeName, "")})
		})
		if err != nil {
			return nil, err
		}
		volumes, err := w.Volumes(ctx)
		handles := map[string]string{}
		for _, volume := range volumes {
			handles[volume.Name] = volume.Handle
		}
		for i, a := range found {
			if a.Handle == "" {
				found[i].Handle = handles[a.PersistentVolume]
			}
		}
		return found, err
	})
}

// HasGroupSnapshots reports whether the cluster serves VolumeGroupSnapshots, in the version that the snapshotter needs.
func (a *API) HasGroupSnapshots(ctx context.Context) (bool, error) {
	err := a.GroupSnapshotClasses.List(ctx, func(*unstructured.Unstructured) {})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// HasGroupSnapshots is that of the API.
func (c *Client) HasGroupSnapshots(ctx context.Context) (bool, error) {
	return c.api.HasGroupSnapshots(ctx)
}
