package replace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// A copy has a scaffold: a stand-in claim for which the driver makes the disk, and an alias of its source.
// Kubernetes clones no claim that is being deleted, and restores no snapshot of another namespace, but it takes an alias of either.

func (r *Record) scaffoldName() string { return "azdisk-" + r.ID }

func (r *Record) aliasName() string { return r.scaffoldName() + "-source" }

func (r *Record) standInName() string {
	return r.Claim + tags.StandInInfix + r.ID + "-" + strconv.Itoa(cmp.Or(r.Copy, &Copy{}).Attempt)
}

func (c *Cluster) scaffold(r *Record, namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{facts.ScaffoldLabel(c.Driver): r.ID}}
}

// placeholder is a volume of no driver, reserved for a name that no claim can have.
func (c *Cluster) placeholder(r *Record) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: c.scaffold(r, "", r.scaffoldName()), Spec: corev1.PersistentVolumeSpec{
		Capacity: r.New.Spec.Resources.Requests, AccessModes: r.New.Spec.AccessModes, ClaimRef: &corev1.ObjectReference{Namespace: r.Namespace, Name: "(none)"},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "placeholder.invalid", VolumeHandle: r.ID}},
	}}
}

func (c *Cluster) standIn(r *Record) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: c.scaffold(r, r.Namespace, r.standInName()), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: r.New.Spec.AccessModes, Resources: r.New.Spec.Resources, VolumeMode: r.New.Spec.VolumeMode,
		StorageClassName: r.New.Spec.StorageClassName, VolumeAttributesClassName: r.Attributes,
		DataSource: &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: r.aliasName()},
	}}
	// As the scheduler would, for a class that waits for a pod.
	claim.Annotations = map[string]string{volume.AnnSelectedNode: r.Copy.Node}
	if !r.clones() {
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(snapshotGroup), Kind: "VolumeSnapshot", Name: r.aliasName()}
	}
	return claim
}

// aliasClaim asks for next to nothing, so that it takes little of a quota.
func (c *Cluster) aliasClaim(r *Record) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: c.scaffold(r, r.Namespace, r.aliasName()), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: r.New.Spec.AccessModes, VolumeMode: r.New.Spec.VolumeMode, StorageClassName: r.New.Spec.StorageClassName, VolumeName: r.aliasName(),
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
}

func (c *Cluster) prepare(ctx context.Context, r *Record) error {
	if !r.clones() {
		if err := c.aliasSnapshot(ctx, r); err != nil {
			return err
		}
		return c.provision(ctx, r)
	}
	claim := c.aliasClaim(r)
	err := create(ctx, c.API.Volumes, &corev1.PersistentVolume{ObjectMeta: c.scaffold(r, "", r.aliasName()), Spec: corev1.PersistentVolumeSpec{
		Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode, StorageClassName: *claim.Spec.StorageClassName,
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain, ClaimRef: &corev1.ObjectReference{Namespace: r.Namespace, Name: claim.Name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: c.Driver, VolumeHandle: r.Copy.Source}},
	}})
	if err == nil {
		err = create(ctx, c.API.Claims.In(r.Namespace), claim)
	}
	if err == nil {
		_, err = c.awaitBound(ctx, r.Namespace, claim.Name, "the alias of its disk", false)
	}
	if err != nil || r.Copy.WarmUp == "" {
		return err
	}
	warmUp := volumeSnapshot(c.scaffold(r, r.Namespace, r.aliasName()), object{"volumeSnapshotClassName": r.Copy.WarmUp, "source": object{"persistentVolumeClaimName": claim.Name}})
	if err := create(ctx, c.API.Snapshots.In(r.Namespace), warmUp); err != nil {
		return err
	}
	if err := c.awaitSnapshot(ctx, r.Namespace, r.aliasName(), "a first snapshot, which shortens the pause"); !errors.Is(err, errSnapshotFailed) {
		return err
	}
	return nil // The move does without.
}

func (c *Cluster) aliasSnapshot(ctx context.Context, r *Record) error {
	namespace, name, _ := strings.Cut(r.Copy.Snapshot, "/")
	content, err := c.readyContent(ctx, namespace, name)
	if err != nil {
		return err
	}
	mode, _, _ := unstructured.NestedString(content.Object, "spec", "sourceVolumeMode")
	alias := Snapshot{Namespace: r.Namespace, Name: r.aliasName(), Handle: kube.SnapshotOf(content).Handle, content: r.aliasName(), mode: mode, policy: "Retain"}
	if err := c.bindSnapshot(ctx, alias, c.scaffold(r, "", "").Labels); err != nil {
		return err
	}
	return c.awaitSnapshot(ctx, r.Namespace, alias.Name, "the alias of snapshot "+name)
}

// isRefusal reports whether a sidecar's message has an error of the driver's that no wait mends.
func isRefusal(message string) bool {
	return slices.Contains([]reason.Reason{
		reason.QuotaExceeded, reason.InvalidRequest, reason.SizeOutOfRange, reason.PermissionDenied, reason.LockOrPolicy, reason.DenyAssignment,
		reason.ZoneUnavailable, reason.NameTaken, reason.NotFound, reason.CopyFailed,
	}, reason.In(message))
}

var errRefused = errors.New("the driver cannot make its disk")

// awaitBound shows what the provisioner says meanwhile, and returns the claim's volume.
// An earlier run's refusal may have been mended since, so it counts only for one who is giving up.
func (c *Cluster) awaitBound(ctx context.Context, namespace, name, what string, givingUp bool) (bound string, _ error) {
	var earlier map[types.UID]int32
	err := c.await(ctx, func() (string, error) {
		claim, err := c.API.Claims.In(namespace).Get(ctx, name)
		if claim == nil {
			return "", cmp.Or(err, fmt.Errorf("the temporary claim %s was deleted; run the same command again", name))
		}
		if bound = claim.Spec.VolumeName; claim.Status.Phase == corev1.ClaimBound {
			return "", nil
		} else if bound != "" {
			c.wakeBinder(ctx, claim)
		}
		counts, said := map[types.UID]int32{}, ""
		_ = c.API.Events.In(namespace).Where("reason=ProvisioningFailed,involvedObject.uid="+string(claim.UID)).List(ctx, func(e *corev1.Event) {
			if counts[e.UID], said = e.Count+1, ": "+e.Message; (givingUp || (earlier != nil && counts[e.UID] != earlier[e.UID])) && isRefusal(e.Message) {
				err = fmt.Errorf("%w. Mend that and run the same command again, or run it with --rollback: %s", errRefused, e.Message)
			}
		})
		if earlier == nil {
			earlier = counts
		}
		return what + said, err
	})
	return bound, err
}

func (c *Cluster) provision(ctx context.Context, r *Record) (err error) {
	if err = create(ctx, c.API.Claims.In(r.Namespace), c.standIn(r)); err != nil {
		return err
	}
	if r.To, err = c.awaitBound(ctx, r.Namespace, r.standInName(), "Azure to copy the disk", false); err != nil {
		return err
	}
	made, err := c.API.Volumes.Get(ctx, r.To)
	node, nodeErr := c.API.Nodes.Get(ctx, r.Copy.Node)
	if err = cmp.Or(err, nodeErr); err == nil && made != nil && node != nil && volume.CheckNodeAffinity(made, node.Labels) != nil {
		return fmt.Errorf("the copy was made where node %s cannot reach it; run the command with --rollback, and the provisioner with --strict-topology", node.Name)
	}
	return err
}

func (c *Cluster) copyOrChange(ctx context.Context, r *Record) error {
	if r.Change != nil {
		return c.change(ctx, r, *r.Change, r.New)
	}
	if claim, err := c.oldClaim(ctx, r); !c.isHeld(claim) {
		return cmp.Or(err, errLetGo)
	}
	return c.provision(ctx, r)
}

func (c *Cluster) change(ctx context.Context, r *Record, to diskmanager.Performance, claim *corev1.PersistentVolumeClaim) error {
	disk, err := c.awaitLoose(ctx, r.Volume.Spec.CSI.VolumeHandle)
	if err != nil {
		return err
	}
	disks, done := c.disks(disk.ID.Group, disk.Location)
	defer done()
	c.Progress("waiting for Azure to change disk " + disk.ID.Name)
	_, err = disks.Modify(ctx, disk.ID, diskmanager.Change{Performance: to, Tags: map[string]string{tags.StorageClass: *claim.Spec.StorageClassName}})
	return err
}

// awaitLoose outwaits Azure's view of the disk, which trails a detach.
func (c *Cluster) awaitLoose(ctx context.Context, handle string) (disk azure.Disk, err error) {
	err = c.await(ctx, func() (string, error) {
		if disk, err = c.readDisk(ctx, handle); err != nil || len(disk.Holders) == 0 {
			return "", err
		}
		time.Sleep(time.Second) // Each look is of the subscription's budget.
		return "VM " + disk.Holders[0].ShortName() + " to let go of the disk", nil
	})
	return disk, err
}

// noteUntouched is skipped if the plan could not read Azure, and then said so.
func (c *Cluster) noteUntouched(ctx context.Context, r *Record) error {
	if r.Copy.Untouched == nil {
		return nil
	}
	disk, err := c.awaitLoose(ctx, r.Copy.Source)
	r.Copy.Untouched = &disk.OwnerChanged
	return err
}

// checkCopyIsCurrent throws away a copy whose source has been attached since it began.
func (c *Cluster) checkCopyIsCurrent(ctx context.Context, r *Record) error {
	node, err := c.attachedTo(ctx, r.From)
	touched := node != ""
	if r.Copy.Untouched != nil && err == nil {
		var disk azure.Disk
		disk, err = c.readDisk(ctx, r.Copy.Source)
		touched = touched || len(disk.Holders) > 0 || !disk.OwnerChanged.Equal(*r.Copy.Untouched)
	}
	if err != nil {
		return fmt.Errorf("could not tell whether its disk has been attached since the copy began: %w", err)
	}
	if !touched {
		return nil
	}
	if err := c.discardCopy(ctx, r); err != nil {
		return err
	}
	r.Copy.Attempt++
	r.To, r.Step = "", "hold"
	return cmp.Or(c.save(ctx, r), errors.New("its disk was attached after the copy began, so that copy is void; run the same command again for a new one"))
}

// takeCopy moves the copy's volume from the stand-in to the claim's name.
func (c *Cluster) takeCopy(ctx context.Context, r *Record) error {
	if err := c.setPolicy(ctx, r.To, corev1.PersistentVolumeReclaimRetain); err != nil {
		return err
	}
	claims := c.API.Claims.In(r.Namespace)
	// Only the stand-in is released from it: a claim that has been bound meanwhile stays so.
	err := c.await(ctx, func() (string, error) {
		standIn, err := claims.Get(ctx, r.standInName())
		if standIn == nil {
			return "", err
		}
		return "the temporary claim to go", claims.Delete(ctx, standIn, nil)
	})
	if err != nil {
		return err
	}
	made, err := c.API.Volumes.Get(ctx, r.To)
	if made == nil || made.Spec.ClaimRef == nil || made.Spec.ClaimRef.Name != r.standInName() {
		return err
	}
	return c.patchVolume(ctx, r.To, object{
		"metadata": object{"annotations": object{volume.AnnBoundByController: nil}},
		"spec":     object{"claimRef": object{"name": r.Claim, "uid": nil, "resourceVersion": nil}},
	})
}

// discardCopy has the driver delete a copy that no pod has had.
func (c *Cluster) discardCopy(ctx context.Context, r *Record) error {
	claims := c.API.Claims.In(r.Namespace)
	standIn, err := claims.Get(ctx, r.standInName())
	if err != nil {
		return err
	}
	name := r.To
	if name == "" && standIn != nil {
		// A disk that is being made would never get a volume once its source's alias is gone, and so never be deleted.
		if name, err = c.awaitBound(ctx, r.Namespace, standIn.Name, "Azure to end a copy that is not needed", true); err != nil && !errors.Is(err, errRefused) {
			return err
		}
	}
	if name != "" {
		made, err := c.API.Volumes.Get(ctx, name)
		if err != nil {
			return err
		}
		if made != nil && made.Spec.ClaimRef != nil && made.Spec.ClaimRef.Name == r.Claim && made.Spec.ClaimRef.UID != "" {
			return fmt.Errorf("it has been bound to the copy, %s, meanwhile; run the command without --rollback first", name)
		}
		// Naming a claim that never was has Kubernetes release it.
		if err := c.patchVolume(ctx, name, object{"spec": object{
			"persistentVolumeReclaimPolicy": corev1.PersistentVolumeReclaimDelete, "claimRef": object{"name": r.standInName(), "uid": r.ID},
		}}); err != nil {
			return err
		}
	}
	return remove(ctx, claims, r.standInName())
}

func (c *Cluster) removeScaffold(ctx context.Context, r *Record) error {
	if r.Copy == nil {
		return nil
	}
	var err error
	if !r.clones() || r.Copy.WarmUp != "" {
		err = remove(ctx, c.API.Snapshots.In(r.Namespace), r.aliasName())
	}
	if !r.clones() {
		return cmp.Or(err, remove(ctx, c.API.SnapshotContents, r.aliasName()))
	}
	if err = cmp.Or(err, remove(ctx, c.API.Claims.In(r.Namespace), r.aliasName()), c.drop(ctx, r.aliasName())); err != nil {
		return err
	}
	// Until it is gone, it keeps the old disk from being deleted, and looks like its twin.
	return c.await(ctx, func() (string, error) {
		alias, err := c.API.Volumes.Get(ctx, r.aliasName())
		return unless(alias == nil, "the alias of the old disk to go"), err
	})
}

// reclaim takes something out of the bin. A login that may only read does without, since the controller purges nothing that Kubernetes names.
func (c *Cluster) reclaim(ctx context.Context, id azure.ID, origin tags.Origin, must bool) error {
	if c.AzureError != nil {
		return c.AzureError
	}
	disks, done := c.disks(id.Group, "")
	defer done()
	if err := disks.Reclaim(ctx, id, origin); err != nil && (must || !fault.Is(err, fault.Denied)) {
		return fmt.Errorf("tagging %s as this cluster's: %w", id.Name, err)
	}
	return nil
}
