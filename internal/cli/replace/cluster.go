package replace

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

// Cluster is where replacements are planned and run.
type Cluster struct {
	gather.Sources
	// Stop allows pods to be deleted.
	Stop bool
	// Report is told of each step that has been done for all claims.
	Report func(step Step)
}

// disks is for an operation that reaches Azure under the user's own login. Home and Location matter only to a rehearsal.
func (c *Cluster) disks(home azure.Group, location string) (_ *diskmanager.Manager, done func()) {
	operations := inflight.NewSet()
	manager := diskmanager.New(diskmanager.Config{
		Client: c.Azure, Operations: operations, Nodes: vmReader{c.Azure}, Home: home, Location: location, Options: diskmanager.Options{QuietConversions: true},
	})
	return manager, func() { operations.Close(); manager.Close() }
}

type vmReader struct{ *azure.Client }

func (vmReader) NodesOf(context.Context, []azure.ID) (map[string]string, error) { return nil, nil }

func (r vmReader) ReadVM(ctx context.Context, id azure.ID, depth azure.Depth) (azure.VM, error) {
	return r.VM(ctx, id, depth)
}

func (c *Cluster) readDisk(ctx context.Context, handle string) (azure.Disk, error) {
	id, err := azure.ParseID(handle, azure.TypeDisk)
	if err != nil {
		return azure.Disk{}, err
	}
	if c.AzureError != nil {
		return azure.Disk{}, c.AzureError
	}
	ctx, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	disk, err := c.Azure.Disk(ctx, id)
	disk.ID = id
	return disk, err
}

// await repeats look for as long as that names something to wait for.
func (c *Cluster) await(ctx context.Context, look func() (waitingFor string, _ error)) error {
	for began := time.Now(); ; {
		what, err := look()
		if what == "" || err != nil {
			return err
		}
		c.Progress(fmt.Sprintf("waiting for %s (%v)", what, time.Since(began).Round(time.Second)))
		// Short at first, since a workload may be down meanwhile.
		if err := pause.For(ctx, min(200*time.Millisecond+time.Since(began)/100, 5*time.Second)); err != nil {
			return fmt.Errorf("interrupted while waiting for %s", what)
		}
	}
}

func unless(done bool, what string) string {
	if done {
		return ""
	}
	return what
}

// create succeeds if an earlier run has made the object.
func create[O any](ctx context.Context, in kube.Resource[O], object *O) error {
	if err := in.Create(ctx, object); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// remove succeeds if the object is gone.
func remove[O any, P interface {
	*O
	metav1.Object
}](ctx context.Context, from kube.Resource[O], name string) error {
	found, err := from.Get(ctx, name)
	if found == nil {
		return err
	}
	return from.Delete(ctx, P(found), nil)
}

// wake has the controllers that watch an object look at it again, by a change that it then undoes. They get there without, so it may fail.
func wake[O any](ctx context.Context, c *Cluster, in kube.Resource[O], name string) {
	for _, value := range []any{"waking", nil} {
		_ = in.Patch(ctx, name, types.MergePatchType, object{"metadata": object{"annotations": object{c.finalizer(): value}}})
	}
}

// wakeBinder is for a claim whose volume is ready. After a write that conflicts, the binder waits for its next round, which is every 15 s.
func (c *Cluster) wakeBinder(ctx context.Context, claim *corev1.PersistentVolumeClaim) {
	if claim.Status.Phase == corev1.ClaimPending {
		wake(ctx, c, c.API.Claims.In(claim.Namespace), claim.Name)
	}
}

// patchVolume succeeds if the volume is gone.
func (c *Cluster) patchVolume(ctx context.Context, name string, patch object) error {
	if err := c.API.Volumes.Patch(ctx, name, types.MergePatchType, patch); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (c *Cluster) setPolicy(ctx context.Context, volume string, policy corev1.PersistentVolumeReclaimPolicy) error {
	return c.patchVolume(ctx, volume, object{"spec": object{"persistentVolumeReclaimPolicy": policy}})
}

// drop deletes a volume, and never its disk.
func (c *Cluster) drop(ctx context.Context, volume string) error {
	if err := c.setPolicy(ctx, volume, corev1.PersistentVolumeReclaimRetain); err != nil {
		return err
	}
	return remove(ctx, c.API.Volumes, volume)
}

// users returns the pods that have a node and name the claim, which are those that keep it from going.
func (c *Cluster) users(ctx context.Context, r *Record) (pods []*corev1.Pod, _ error) {
	err := c.API.Pods.In(r.Namespace).List(ctx, func(pod *corev1.Pod) {
		if pod.Spec.NodeName != "" && slices.Contains(kube.ClaimsOf(pod), r.Claim) {
			pods = append(pods, pod)
		}
	})
	return pods, err
}

const provisionedBy = "pv.kubernetes.io/provisioned-by"

// withoutBinding leaves out the annotations with which Kubernetes keeps track of one claim or volume.
func withoutBinding(annotations map[string]string) map[string]string {
	kept := maps.Clone(annotations)
	maps.DeleteFunc(kept, func(key, _ string) bool {
		return strings.HasPrefix(key, "pv.kubernetes.io/") || strings.HasPrefix(key, "volume.kubernetes.io/") || strings.HasPrefix(key, "volume.beta.kubernetes.io/")
	})
	return kept
}

// claimLike returns what of a claim makes it again.
func claimLike(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	like := &corev1.PersistentVolumeClaim{Spec: *claim.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: claim.Namespace, Name: claim.Name, Labels: claim.Labels, Annotations: withoutBinding(claim.Annotations), OwnerReferences: claim.OwnerReferences,
	}}
	like.Spec.VolumeName = ""
	return like
}
