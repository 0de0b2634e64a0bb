package replace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// A Step can be done again without harm, since a run may be killed before it has recorded one.
type Step struct {
	// Name is stored in records, and Done says what holds afterwards.
	Name, Done string
	do         func(*Cluster, context.Context, *Record) error
	// needed is nil for a step that every replacement has.
	needed func(*Record) bool
}

const stepDetach = "detach"

func hadClaim(r *Record) bool { return r.Old != nil }

// Steps are in their order.
var Steps = []Step{
	{"record", "The plan is stored in the cluster.", (*Cluster).record, nil},
	{"keep", "Nothing that happens to the claim deletes a disk now.", (*Cluster).keep, nil},
	{"prepare", "All is done that can be while pods run.", (*Cluster).prepare, func(r *Record) bool { return r.Copy != nil }},
	{"hold", "No new pod can start on the claim.", (*Cluster).hold, hadClaim},
	{stepDetach, "No pod has the claim, and no node its disk.", (*Cluster).detach, hadClaim},
	{"copy", "The disk is ready.", (*Cluster).copyOrChange, func(r *Record) bool { return r.clones() || r.Change != nil }},
	{"reserve", "Its volume is reserved for the claim's name.", (*Cluster).reserve, nil},
	{"release", "The old claim is gone.", (*Cluster).release, hadClaim},
	{"bind", "The claim is bound, and pods can start.", (*Cluster).bind, nil},
	{"tidy", "Nothing temporary is left.", (*Cluster).tidy, nil},
}

// ErrInUse stops a run that was not told to stop pods.
var ErrInUse = errors.New("stop it and run the same command again, or add --stop")

// Run takes all records through each step together, so that no pod starts on some old disks and some new.
func (c *Cluster) Run(ctx context.Context, records []*Record) error {
	for i, step := range Steps {
		work, ctx := errgroup.WithContext(ctx)
		worked := false
		for _, r := range records {
			if i <= slices.IndexFunc(Steps, func(s Step) bool { return s.Name == r.Step }) || (step.needed != nil && !step.needed(r)) {
				continue
			}
			worked = true
			work.Go(func() error {
				err := step.do(c, ctx, r)
				if err == nil && r.underWay() {
					r.Step = step.Name
					err = c.save(ctx, r)
				}
				if err != nil {
					return fmt.Errorf("claim %s: %w", r.Key(), err)
				}
				return nil
			})
		}
		if err := work.Wait(); err != nil {
			return err
		}
		if worked {
			c.Report(step)
		}
	}
	return nil
}

func (c *Cluster) record(ctx context.Context, r *Record) error {
	if r.stored != "" {
		return nil
	}
	r.home, r.stored = cmp.Or(r.To, r.From), r.encode()
	if r.Volume != nil {
		volume := r.Volume.DeepCopy()
		volume.Annotations[facts.ReplacementAnnotation(c.Driver)] = r.stored
		return c.API.Volumes.Create(ctx, volume)
	}
	if r.From == "" {
		// A new claim has no volume yet, so one that can never be bound stands in.
		r.home = r.scaffoldName()
		holder := c.placeholder(r)
		holder.Annotations = map[string]string{facts.ReplacementAnnotation(c.Driver): r.stored}
		return c.API.Volumes.Create(ctx, holder)
	}
	volume, err := c.API.Volumes.Get(ctx, r.From)
	if volume == nil {
		return cmp.Or(err, fmt.Errorf("its volume %s is gone", r.From))
	}
	if other, err := c.recordOn(volume); other != nil || err != nil {
		return cmp.Or(err, errors.New("another run has begun to replace its disk"))
	}
	return c.patchVolume(ctx, r.From, object{"metadata": object{
		"resourceVersion": volume.ResourceVersion, "annotations": object{facts.ReplacementAnnotation(c.Driver): r.stored},
	}})
}

func (c *Cluster) keep(ctx context.Context, r *Record) error {
	for _, volume := range append([]string{r.From}, r.Drop...) {
		if volume == "" {
			continue
		}
		if err := c.setPolicy(ctx, volume, corev1.PersistentVolumeReclaimRetain); err != nil {
			return err
		}
	}
	if err := c.setHold(ctx, r, true); err != nil {
		return err
	}
	if r.Abandons != nil {
		return c.abandon(ctx, r.Abandons)
	}
	if r.Copy != nil && r.From == "" {
		return c.takeName(ctx, r)
	}
	if r.Origin == nil {
		return nil
	}
	id, err := azure.ParseID(r.Volume.Spec.CSI.VolumeHandle, azure.TypeDisk)
	if err != nil {
		return err
	}
	return c.reclaim(ctx, id, *r.Origin, r.MustTag)
}

// takeName locks a name that has no disk yet, which would otherwise get an empty one while the copy is made.
func (c *Cluster) takeName(ctx context.Context, r *Record) error {
	claims, lock := c.API.Claims.In(r.Namespace), r.New.DeepCopy()
	// No volume has this name, and nothing is provisioned for a claim that names one.
	lock.Spec.VolumeName, lock.Finalizers = r.aliasName(), []string{c.finalizer()}
	if err := create(ctx, claims, lock); err != nil {
		return err
	}
	claim, err := claims.Get(ctx, r.Claim)
	if claim == nil || (claim.Spec.VolumeName != "" && claim.Spec.VolumeName != lock.Spec.VolumeName) {
		return cmp.Or(err, errors.New("it has changed since the plan was made; run the command with --rollback, and then again"))
	}
	r.Old = claimLike(claim)
	r.Old.UID = claim.UID
	if err := c.setHold(ctx, r, true); err != nil {
		return err
	}
	return claims.Delete(ctx, claim, nil)
}

// oldClaim is nil once that very claim is gone.
func (c *Cluster) oldClaim(ctx context.Context, r *Record) (*corev1.PersistentVolumeClaim, error) {
	claim, err := c.API.Claims.In(r.Namespace).Get(ctx, r.Claim)
	if claim == nil || r.Old == nil || claim.UID != r.Old.UID {
		return nil, err
	}
	return claim, nil
}

func (c *Cluster) finalizer() string { return facts.ReplacementAnnotation(c.Driver) }

func (c *Cluster) isHeld(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && slices.Contains(claim.Finalizers, c.finalizer())
}

// setHold adds or removes the finalizer. A claim that is being deleted already takes no new one.
func (c *Cluster) setHold(ctx context.Context, r *Record, held bool) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		claim, err := c.oldClaim(ctx, r)
		if claim == nil || c.isHeld(claim) == held || (held && claim.DeletionTimestamp != nil) {
			return err
		}
		finalizers := slices.DeleteFunc(claim.Finalizers, func(f string) bool { return f == c.finalizer() })
		if held {
			finalizers = append(finalizers, c.finalizer())
		}
		err = c.API.Claims.In(r.Namespace).Patch(ctx, r.Claim, types.MergePatchType, object{"metadata": object{"resourceVersion": claim.ResourceVersion, "finalizers": finalizers}})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

// checkIdle refuses pods that are neither stopping nor ours to stop.
func (c *Cluster) checkIdle(pods []*corev1.Pod) error {
	if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }); i >= 0 && !c.Stop {
		return fmt.Errorf("pod %s has it; %w", pods[i].Name, ErrInUse)
	}
	return nil
}

var errLetGo = errors.New("someone else has deleted it, or removed its finalizer, so a copy could be stale; run the command with --rollback")

func (c *Cluster) hold(ctx context.Context, r *Record) error {
	if err := c.setHold(ctx, r, true); err != nil {
		return err
	}
	claim, err := c.oldClaim(ctx, r)
	switch {
	case err != nil:
		return err
	case r.Copy != nil && !c.isHeld(claim):
		return errLetGo
	case claim == nil:
		return nil
	case !claim.Spec.Resources.Requests.Storage().Equal(*r.Old.Spec.Resources.Requests.Storage()):
		return errors.New("it has been resized since the plan was made; run the command with --rollback, and then again")
	}
	pods, err := c.users(ctx, r)
	if err = cmp.Or(err, c.checkIdle(pods)); err != nil {
		return err
	}
	// The plan may be days old.
	r.New.ObjectMeta = claimLike(claim).ObjectMeta
	if r.clones() {
		if err := c.API.Claims.In(r.Namespace).Rehearse(ctx, c.standIn(r)); err != nil {
			return err
		}
	}
	return c.API.Claims.Delete(ctx, claim, nil)
}

func (c *Cluster) detach(ctx context.Context, r *Record) error {
	err := c.await(ctx, func() (string, error) {
		// The pods are read first: once the old claim is gone, they are the new one's.
		pods, err := c.users(ctx, r)
		claim, claimErr := c.oldClaim(ctx, r)
		if err = cmp.Or(err, claimErr); err != nil || claim == nil {
			return "", err
		}
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil && c.Stop {
				err = cmp.Or(err, c.API.Pods.Delete(ctx, pod, nil))
			}
		}
		if len(pods) > 0 {
			return "pod " + pods[0].Name + " to stop", cmp.Or(err, c.checkIdle(pods))
		}
		node, err := c.attachedTo(ctx, r.From)
		return unless(node == "", "the disk to leave node "+node), err
	})
	if err != nil || !r.clones() {
		return err
	}
	return c.noteUntouched(ctx, r)
}

func (c *Cluster) attachedTo(ctx context.Context, volume string) (node string, _ error) {
	err := c.API.Attachments.List(ctx, func(a *storagev1.VolumeAttachment) {
		if name := a.Spec.Source.PersistentVolumeName; name != nil && *name == volume {
			node = a.Spec.NodeName
		}
	})
	return node, err
}

// reserve returns once Kubernetes' binder has seen the reservation.
func (c *Cluster) reserve(ctx context.Context, r *Record) error {
	if r.Copy != nil {
		if err := c.takeCopy(ctx, r); err != nil {
			return err
		}
	}
	return c.await(ctx, func() (string, error) {
		reserved, err := c.isReserved(ctx, r)
		return unless(reserved, "Kubernetes to offer volume "+r.To), err
	})
}

func (c *Cluster) isReserved(ctx context.Context, r *Record) (bool, error) {
	volume, err := c.API.Volumes.Get(ctx, r.To)
	if volume == nil || volume.DeletionTimestamp != nil {
		return false, cmp.Or(err, fmt.Errorf("its new volume, %s, has been deleted; run the command with --rollback", r.To))
	}
	to := ptr.Deref(volume.Spec.ClaimRef, corev1.ObjectReference{})
	if to.Namespace != r.Namespace || to.Name != r.Claim {
		return false, fmt.Errorf("its new volume, %s, is no longer reserved for it; run the command with --rollback", r.To)
	}
	return volume.Status.Phase == corev1.VolumeAvailable || (volume.Status.Phase == corev1.VolumeBound && to.UID != ""), nil
}

func (c *Cluster) release(ctx context.Context, r *Record) error {
	claim, err := c.oldClaim(ctx, r)
	if claim == nil {
		return err
	}
	if c.isHeld(claim) {
		if r.clones() {
			err = c.checkCopyIsCurrent(ctx, r)
		}
		if err == nil {
			_, err = c.isReserved(ctx, r)
		}
		if err == nil {
			err = c.setHold(ctx, r, false)
		}
		if err != nil {
			return err
		}
	}
	return c.await(ctx, func() (string, error) {
		claim, err := c.oldClaim(ctx, r)
		if claim == nil {
			return "", err
		}
		return "the old claim's finalizers, " + strings.Join(claim.Finalizers, " and "), nil
	})
}

// bind makes the claim, unless someone else has.
func (c *Cluster) bind(ctx context.Context, r *Record) error {
	claims, wanted := c.API.Claims.In(r.Namespace), r.New.DeepCopy()
	wanted.Spec.VolumeName, wanted.Spec.VolumeAttributesClassName = r.To, r.Attributes
	// With an owner that has gone, Kubernetes would delete the new claim at once, and then its disk.
	wanted.OwnerReferences = slices.DeleteFunc(wanted.OwnerReferences, func(owner metav1.OwnerReference) bool {
		lives, _ := c.API.OwnerLives(ctx, r.Namespace, owner) // The plan has warned of one that cannot be read.
		return !lives
	})
	var claim *corev1.PersistentVolumeClaim
	err := c.await(ctx, func() (_ string, err error) {
		switch claim, err = claims.Get(ctx, r.Claim); {
		case err != nil:
			return "", err
		case claim == nil:
			return "the claim", cmp.Or(c.reserveAgain(ctx, r), create(ctx, claims, wanted))
		case claim.Spec.VolumeName != "" && claim.Spec.VolumeName != r.To:
			return "", fmt.Errorf("someone else has made it again, with volume %s. Stop its pods, delete it, and run the same command again; "+
				"a manifest must name no volume, and ask for no more than volume %s has", claim.Spec.VolumeName, r.To)
		}
		c.wakeBinder(ctx, claim)
		return unless(claim.Status.Phase == corev1.ClaimBound, "the claim to be bound to volume "+r.To), nil
	})
	if err != nil {
		return err
	}
	patch := object{"metadata": object{}}
	for field, values := range map[string]map[string]string{"labels": wanted.Labels, "annotations": wanted.Annotations} {
		if len(values) > 0 {
			patch["metadata"].(object)[field] = values
		}
	}
	if len(claim.OwnerReferences) == 0 && len(wanted.OwnerReferences) > 0 {
		patch["metadata"].(object)["ownerReferences"] = wanted.OwnerReferences
	}
	if class := r.New.Spec.VolumeAttributesClassName; class != nil {
		patch["spec"] = object{"volumeAttributesClassName": class}
	}
	if err := claims.Patch(ctx, r.Claim, types.MergePatchType, patch); err != nil {
		return err
	}
	// A StatefulSet does not watch claims, and has been backing off since its own was deleted.
	for _, set := range r.StatefulSets {
		wake(ctx, c, c.API.StatefulSets.In(r.Namespace), set)
	}
	return nil
}

// reserveAgain frees the new volume of a claim that was bound to it and has been deleted since.
func (c *Cluster) reserveAgain(ctx context.Context, r *Record) error {
	volume, err := c.API.Volumes.Get(ctx, r.To)
	if volume == nil || volume.Status.Phase != corev1.VolumeReleased {
		return err
	}
	return c.patchVolume(ctx, r.To, object{"spec": object{"claimRef": object{"uid": nil, "resourceVersion": nil}}})
}

func (c *Cluster) tidy(ctx context.Context, r *Record) error {
	err := c.removeScaffold(ctx, r)
	if r.Abandons != nil {
		err = cmp.Or(err, c.undo(ctx, r.Abandons))
	}
	for _, volume := range r.Drop {
		err = cmp.Or(err, c.drop(ctx, volume))
	}
	claim, claimErr := c.API.Claims.In(r.Namespace).Get(ctx, r.Claim)
	volume, volumeErr := c.API.Volumes.Get(ctx, r.To)
	if err = cmp.Or(err, claimErr, volumeErr); err != nil {
		return err
	}
	// What has gone wrong by now is reported once the record has ended, so that another command can mend it.
	var trouble error
	if volume == nil || claim == nil || claim.DeletionTimestamp != nil || claim.Spec.VolumeName != r.To {
		trouble = fmt.Errorf("it or its new volume, %s, has been deleted again. The disk is kept; see `azdisk adopt`", r.To)
	} else if err := c.setPolicy(ctx, r.To, r.Policy); err != nil {
		return err
	}
	if volume != nil {
		r.Disk = handleOf(volume)
	}
	// A deletion may have been on its way when the volume was made.
	if disk, err := c.readDisk(ctx, r.Disk); r.Volume != nil && (fault.Is(err, fault.NotFound) || disk.State.Is(azure.Deleting)) {
		trouble = fmt.Errorf("its disk, %s, has been deleted in Azure; restore a snapshot", disk.ID.Name)
	}
	r.Step, r.Ended = "tidy", time.Now()
	if r.keepsDisk() {
		if err := c.annotate(ctx, r.From, r); err != nil || r.home == r.From {
			return cmp.Or(err, trouble)
		}
	}
	return cmp.Or(c.forget(ctx, r), trouble)
}

// forget removes the record from its first home.
func (c *Cluster) forget(ctx context.Context, r *Record) error {
	if r.home == r.scaffoldName() {
		return c.drop(ctx, r.home)
	}
	return c.annotate(ctx, r.home, nil)
}
