package replace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// PlanRollback returns each claim to the disk that its last replacement took from it.
func (c *Cluster) PlanRollback(ctx context.Context, command, namespace string, claims []string) (*Plan, error) {
	p, err := c.plan(ctx, command, "")
	if err == nil {
		err = p.expect(namespace, claims)
	}
	for _, claim := range claims {
		if err == nil {
			err = p.rollBack(ctx, facts.Key(namespace, claim))
		}
	}
	if err != nil {
		return nil, err
	}
	return &p.Plan, nil
}

func (p *planner) rollBack(ctx context.Context, key string) error {
	last := p.latest(key)
	switch {
	case last == nil:
		addOnce(&p.Notes, "Claim %s has no replacement under way, and no disk is kept for it.", key)
		_, err := p.mustExist(ctx, key)
		return err
	case last.rollsBack() && last.underWay():
		p.act("Go on with the rollback of claim %s.", key)
		p.records = append(p.records, last)
		p.sayWhatIsKept(last)
		return nil
	case last.rollsBack():
		addOnce(&p.Notes, "Claim %s was rolled back at %s. `azdisk adopt pv/%s` would give it the other disk again.", key, when(last.Ended), last.From)
		return nil
	}
	p.command, p.request = last.Command, rollbackRequest(last.Command, key)
	t, err := p.look(ctx, last.Namespace, last.Claim)
	if err != nil {
		return err
	}
	untouched := t.claim != nil && last.Old != nil && t.claim.UID == last.Old.UID
	switch {
	case !last.underWay():
		return p.returnTo(ctx, t, last)
	case (untouched && t.claim.DeletionTimestamp == nil) || (last.Old == nil && last.Copy != nil && t.claim == nil):
		p.act("Call off the %s of claim %s. It has not left its disk, so nothing is lost.", last.Command, key)
		p.chores = append(p.chores, func(ctx context.Context) error { return p.callOff(ctx, last) })
		return nil
	case untouched && p.isHeld(t.claim) && t.current != nil:
		p.act("Call off the %s of claim %s, and make it again on its own disk. Nothing is lost.", last.Command, key)
		t.Abandons, t.Policy = last, last.OldPolicy
		if err := p.reuse(t, t.current); err != nil {
			return err
		}
		return p.add(ctx, t, t.current.Spec.Capacity)
	case !last.keepsDisk():
		return fmt.Errorf("the %s of claim %s replaces no disk, and is past calling off; end it with `azdisk %s`", last.Command, key, last.Request)
	}
	// The name is free, so only the new volume's reservation keeps an empty disk from it.
	p.act("End the %s of claim %s, which is past calling off, and then return it to volume %s.", last.Command, key, last.From)
	addOnce(&p.Warnings, "Whatever pods have written to the new disk of claim %s is not on the old one. It stays on the new one, which is kept.", last.Claim)
	p.records = append(p.records, last)
	p.chores = append(p.chores, func(ctx context.Context) error {
		rest, err := p.PlanRollback(ctx, last.Command, last.Namespace, []string{last.Claim})
		if err != nil {
			return err
		}
		return p.Apply(ctx, rest)
	})
	return nil
}

func (p *planner) returnTo(ctx context.Context, t *target, last *Record) error {
	kept := p.volume(last.From)
	if t.New == nil {
		t.New = last.Old.DeepCopy()
		t.New.UID = ""
	}
	t.New.Spec.StorageClassName, t.Policy = last.Old.Spec.StorageClassName, last.OldPolicy
	// What the restore itself added to the size is taken back.
	if t.New.Spec.Resources.Requests.Storage().Equal(*last.New.Spec.Resources.Requests.Storage()) {
		t.New.Spec.Resources.Requests = last.Old.Spec.Resources.Requests
	}
	if err := p.reuse(t, kept); err != nil {
		return err
	}
	capacity, err := p.capacityOf(ctx, kept)
	if err != nil {
		return err
	}
	p.act("Return claim %s to the disk of volume %s, as it was before the %s.", t.Key(), kept.Name, last.Command)
	addOnce(&p.Warnings, "All that was written to claim %s since about %s is not on that disk. It stays on the present one, which is kept.", t.Claim, when(last.Ended))
	return p.add(ctx, t, capacity)
}

// callOff removes the record last, so that a run that is killed can be repeated.
func (c *Cluster) callOff(ctx context.Context, r *Record) error {
	err := c.undo(ctx, r)
	if err == nil {
		err = c.setHold(ctx, r, false)
	}
	if err == nil && r.Volume != nil {
		// Once this volume is gone, nothing but its policy keeps the old one's disk.
		if claim, _ := c.oldClaim(ctx, r); claim == nil || claim.DeletionTimestamp != nil {
			return fmt.Errorf("claim %s has been deleted meanwhile; run the command again", r.Key())
		}
	}
	if err == nil && r.From != "" {
		err = c.setPolicy(ctx, r.From, r.OldPolicy)
	}
	if err != nil {
		return err
	}
	return c.erase(ctx, r)
}

// abandon is callOff for a claim that another replacement holds now.
func (c *Cluster) abandon(ctx context.Context, r *Record) error {
	err := c.undo(ctx, r)
	if err == nil && r.Change != nil {
		if disk, readErr := c.readDisk(ctx, r.Volume.Spec.CSI.VolumeHandle); readErr != nil || !r.OldSKU.Is(disk.SKU) {
			err = c.change(ctx, r, diskmanager.Performance{SKU: r.OldSKU})
		}
	}
	if err != nil {
		return err
	}
	r.home = cmp.Or(r.home, unless(r.Volume == nil, r.To), r.From)
	return c.erase(ctx, r)
}

func (c *Cluster) undo(ctx context.Context, r *Record) error {
	if r.Copy == nil {
		return nil
	}
	if err := c.discardCopy(ctx, r); err != nil {
		return err
	}
	return c.removeScaffold(ctx, r)
}

func (c *Cluster) erase(ctx context.Context, r *Record) error {
	if r.Volume == nil {
		return c.forget(ctx, r)
	}
	if err := c.drop(ctx, r.To); err != nil {
		return err
	}
	// Its reservation must not meet the next claim.
	return c.await(ctx, func() (string, error) {
		volume, err := c.API.Volumes.Get(ctx, r.To)
		return unless(volume == nil, "volume "+r.To+" to go"), err
	})
}

func (p *planner) mustExist(ctx context.Context, key string) (*corev1.PersistentVolumeClaim, error) {
	namespace, name := splitKey(key)
	claim, err := p.API.Claims.In(namespace).Get(ctx, name)
	if claim == nil && err == nil {
		err = fmt.Errorf("there is no claim %s in namespace %s", name, namespace)
	}
	return claim, err
}

// PlanFinish has the driver delete the disks that are kept for claims.
func (c *Cluster) PlanFinish(ctx context.Context, namespace string, claims []string) (*Plan, error) {
	p, err := c.plan(ctx, "", "")
	for _, name := range claims {
		if err == nil {
			err = p.finish(ctx, facts.Key(namespace, name))
		}
	}
	if err != nil {
		return nil, err
	}
	return &p.Plan, nil
}

func (p *planner) finish(ctx context.Context, key string) error {
	if last := p.latest(key); last != nil && last.underWay() {
		return fmt.Errorf("claim %s is in the middle of `azdisk %s`; run that again first", key, last.Request)
	}
	claim, err := p.mustExist(ctx, key)
	if err != nil {
		return err
	}
	kept := slices.DeleteFunc(slices.Clone(p.known), func(r *Record) bool { return r.Key() != key })
	if len(kept) == 0 {
		addOnce(&p.Notes, "No disk is kept for claim %s.", key)
		return nil
	}
	// Otherwise a kept disk may be the only one with the data.
	if claim.DeletionTimestamp != nil || claim.Status.Phase != corev1.ClaimBound || claim.Spec.VolumeName != kept[0].To {
		return fmt.Errorf("claim %s is no longer on volume %s, which replaced the kept disk; see `azdisk explain -n %s pvc/%s` first", key, kept[0].To, claim.Namespace, claim.Name)
	}
	for _, r := range kept {
		volume := p.volume(r.home)
		if volume.Status.Phase == corev1.VolumeBound || ptr.Deref(volume.Spec.ClaimRef, corev1.ObjectReference{}).UID == "" {
			return fmt.Errorf("volume %s, which was kept, has been given to a claim since", volume.Name)
		}
		p.act("Delete volume %s and its disk, which claim %s left at %s.", volume.Name, key, when(r.Ended))
		p.chores = append(p.chores, func(ctx context.Context) error { return p.deleteKept(ctx, volume) })
	}
	addOnce(&p.Warnings, "There is no rollback afterwards. Unless it has a recycle bin, nothing brings a deleted disk back.")
	return nil
}

func (c *Cluster) deleteKept(ctx context.Context, volume *corev1.PersistentVolume) error {
	// The provisioner deletes only what says that it is its own, which a static volume does not.
	annotations := object{provisionedBy: cmp.Or(volume.Annotations[provisionedBy], c.Driver)}
	err := c.patchVolume(ctx, volume.Name, object{
		"metadata": object{"resourceVersion": volume.ResourceVersion, "annotations": annotations},
		"spec":     object{"persistentVolumeReclaimPolicy": corev1.PersistentVolumeReclaimDelete},
	})
	if err != nil {
		return err
	}
	return c.await(ctx, func() (string, error) {
		left, err := c.API.Volumes.Get(ctx, volume.Name)
		return unless(left == nil, "the driver to delete the disk; `azdisk explain pv/"+volume.Name+"` shows how that goes"), err
	})
}
