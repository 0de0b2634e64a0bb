package replace

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

const snapshotGroup = "snapshot.storage.k8s.io"

// A Snapshot in Azure is to be given a VolumeSnapshot.
type Snapshot struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Handle    string `json:"id"`

	// content is the name of its VolumeSnapshotContent.
	content, mode, policy string
	cluster               string
	mustTag               bool
}

func snapshotObject(kind string, meta metav1.ObjectMeta, spec object) *unstructured.Unstructured {
	made := &unstructured.Unstructured{Object: object{"apiVersion": snapshotGroup + "/v1", "kind": kind, "spec": spec}}
	made.SetNamespace(meta.Namespace)
	made.SetName(meta.Name)
	made.SetLabels(meta.Labels)
	return made
}

func volumeSnapshot(meta metav1.ObjectMeta, spec object) *unstructured.Unstructured {
	return snapshotObject("VolumeSnapshot", meta, spec)
}

func textIn(o *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(o.Object, path...)
	return text
}

func isReady(snapshot *unstructured.Unstructured) bool {
	ready, _, _ := unstructured.NestedBool(snapshot.Object, "status", "readyToUse")
	return ready
}

// bindSnapshot makes the content last: until that exists, the next run finds the snapshot free, and plans it again.
func (c *Cluster) bindSnapshot(ctx context.Context, s Snapshot, labels map[string]string) error {
	named := volumeSnapshot(metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name, Labels: labels}, object{"source": object{"volumeSnapshotContentName": s.content}})
	if err := create(ctx, c.API.Snapshots.In(s.Namespace), named); err != nil {
		return err
	}
	spec := object{
		"driver": c.Driver, "deletionPolicy": s.policy, "source": object{"snapshotHandle": s.Handle},
		"volumeSnapshotRef": object{"namespace": s.Namespace, "name": s.Name},
	}
	if s.mode != "" {
		spec["sourceVolumeMode"] = s.mode
	}
	return create(ctx, c.API.SnapshotContents, snapshotObject("VolumeSnapshotContent", metav1.ObjectMeta{Name: s.content, Labels: labels}, spec))
}

var errSnapshotFailed = errors.New("it failed")

func (c *Cluster) awaitSnapshot(ctx context.Context, namespace, name, what string) error {
	return c.await(ctx, func() (string, error) {
		snapshot, err := c.API.Snapshots.In(namespace).Get(ctx, name)
		if snapshot == nil {
			return "", cmp.Or(err, fmt.Errorf("VolumeSnapshot %s was deleted; run the same command again", name))
		}
		// Kubernetes' own complaints, as that the content is not there yet, pass.
		failure := textIn(snapshot, "status", "error", "message")
		if !isReady(snapshot) && isRefusal(failure) {
			return "", fmt.Errorf("waiting for %s: %w: %s", what, errSnapshotFailed, failure)
		}
		return unless(isReady(snapshot), what+unless(failure == "", ": "+failure)), nil
	})
}

// readyContent returns the content of a VolumeSnapshot that can be restored.
func (c *Cluster) readyContent(ctx context.Context, namespace, name string) (*unstructured.Unstructured, error) {
	snapshot, err := c.API.Snapshots.In(namespace).Get(ctx, name)
	if snapshot == nil {
		return nil, cmp.Or(err, fmt.Errorf("there is no VolumeSnapshot %s in namespace %s; `kubectl get volumesnapshots -A` lists them", name, namespace))
	}
	content, err := c.API.SnapshotContents.Get(ctx, textIn(snapshot, "status", "boundVolumeSnapshotContentName"))
	switch {
	case err != nil:
		return nil, err
	case !isReady(snapshot) || content == nil || snapshot.GetDeletionTimestamp() != nil || kube.SnapshotOf(content).Handle == "":
		return nil, fmt.Errorf("VolumeSnapshot %s is not ready to be restored; `azdisk explain -n %s volumesnapshot/%[1]s` says why", name, namespace)
	case textIn(content, "spec", "driver") != c.Driver:
		return nil, fmt.Errorf("VolumeSnapshot %s is of driver %s, not of %s", name, textIn(content, "spec", "driver"), c.Driver)
	}
	return content, nil
}

func (c *Cluster) recoverSnapshot(ctx context.Context, s Snapshot) error {
	id, err := azure.ParseID(s.Handle, azure.TypeSnapshot)
	origin := tags.Origin{Cluster: s.cluster, Namespace: s.Namespace, Name: s.Name}
	// Another cluster's controller does not see our objects, so its mark comes off first.
	if err == nil && s.mustTag {
		err = c.reclaim(ctx, id, origin, true)
	}
	if err == nil {
		err = c.bindSnapshot(ctx, s, nil)
	}
	if err == nil {
		err = c.reclaim(ctx, id, origin, false)
	}
	if err == nil {
		err = c.awaitSnapshot(ctx, s.Namespace, s.Name, "VolumeSnapshot "+s.Name)
	}
	if err != nil {
		return fmt.Errorf("VolumeSnapshot %s/%s: %w", s.Namespace, s.Name, err)
	}
	return nil
}
