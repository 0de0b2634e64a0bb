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
	if err != nil {
		return nil, err
	}
	// While one replacement is being called off, an earlier one of another claim is not what is meant.
	meant := ""
	for _, claim := range claims {
		last := p.latest(facts.Key(namespace, claim))
		if last == nil || last.rollsBack() {
			continue
		}
		if last.Command != command {
			return nil, fmt.Errorf("the last replacement of claim %s was by `azdisk %s`; to undo that, give --rollback to that command", last.Key(), last.Command)
		}
		if err := p.checkWholeGroup(last, claims); err != nil {
			return nil, err
		}
		if !last.underWay() {
			continue
		}
		meant = last.Request
		if past, err := p.isPastCallingOff(ctx, last); past || err != nil {
			return &p.Plan, cmp.Or(err, p.endFirst(last, claims))
		}
	}
	for _, claim := range claims {
		if err := p.rollBack(ctx, facts.Key(namespace, claim), meant); err != nil {
			return nil, err
		}
	}
	return &p.Plan, nil
}

// isPastCallingOff is true once the old claim no longer locks the name, and only the new volume's reservation keeps an empty disk from it.
func (p *planner) isPastCallingOff(ctx context.Context, r *Record) (bool, error) {
	claim, err := p.API.Claims.In(r.Namespace).Get(ctx, r.Claim)
	closing, namespaceErr := p.isClosing(ctx, r.Namespace)
	to := cmp.Or(p.volume(r.To), &corev1.PersistentVolume{})
	switch err = cmp.Or(err, namespaceErr); {
	case err != nil || closing || to.DeletionTimestamp != nil || to.Spec.ClaimRef == nil || to.Spec.ClaimRef.Name != r.Claim:
		return false, err
	case claim != nil && r.Old != nil && claim.UID == r.Old.UID:
		return claim.DeletionTimestamp != nil && !p.isHeld(claim), nil
	case claim == nil || claim.Spec.VolumeName == "":
		return r.From != "", nil
	}
	return claim.Spec.VolumeName == r.To, nil
}

// endFirst ends a request for all of its claims, and then returns them all at once, so that no pod starts on some old disks and some new.
func (p *planner) endFirst(past *Record, claims []string) error {
	if !past.keepsDisk() {
		return fmt.Errorf("the %s of claim %s replaces no disk, and is past calling off; end it with `azdisk %s`", past.Command, past.Key(), past.Request)
	}
	for _, r := range p.known {
		if r.underWay() && r.Request == past.Request && p.latest(r.Key()) == r {
			p.records = append(p.records, r)
		}
	}
	p.act("End `azdisk %s`, which is past calling off, and then return to the old disks.", past.Request)
	addOnce(&p.Warnings, "Whatever pods have written to a new disk is not on the old one. It stays on the new one, which is kept.")
	p.chores = append(p.chores, func(ctx context.Context) error {
		rest, err := p.PlanRollback(ctx, past.Command, past.Namespace, claims)
		if err != nil {
			return err
		}
		return p.Apply(ctx, rest)
	})
	return nil
}

func (p *planner) rollBack(ctx context.Context, key, meant string) error {
	last := p.latest(key)
	switch {
	case last == nil || (!last.underWay() && meant != "" && last.Request != meant):
		addOnce(&p.Notes, "Claim %s has nothing to roll back.", key)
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
	closing, namespaceErr := p.isClosing(ctx, last.Namespace)
	if err = cmp.Or(err, namespaceErr); err != nil {
		return err
	}
	if !last.underWay() {
		return p.returnTo(ctx, t, last)
	}
	own := p.volume(last.From)
	switch {
	case own == nil:
		p.act("Call off the %s of claim %s, which is left without a disk.", last.Command, key)
		if last.Volume != nil {
			addOnce(&p.Afterwards, "Disk %s is kept, outside the recycle bin. `azdisk adopt` takes it by that ID.", handleOf(last.Volume))
		}
	case closing:
		p.act("Call off the %s of claim %s, whose namespace is being deleted.", last.Command, key)
		addOnce(&p.Afterwards, "Its disk is kept. `azdisk adopt pv/%s` brings it back.", own.Name)
	case t.current == own && t.claim.DeletionTimestamp == nil:
		p.act("Call off the %s of claim %s. It has not left its disk, so nothing is lost.", last.Command, key)
	default:
		p.act("Call off the %s of claim %s, and make it again on its own disk. Nothing is lost.", last.Command, key)
		t.Abandons = last
		return p.giveBack(ctx, t, last, own.Spec.Capacity)
	}
	p.chores = append(p.chores, func(ctx context.Context) error { return p.callOff(ctx, last, own != nil && !closing) })
	return nil
}

func (p *planner) returnTo(ctx context.Context, t *target, last *Record) error {
	if t.current != nil && t.From != last.To {
		return fmt.Errorf("claim %s has been given another volume since its %s; `azdisk adopt pv/%s` gives it the kept disk", t.Key(), last.Command, last.From)
	}
	capacity, err := p.capacityOf(ctx, p.volume(last.From))
	if err != nil {
		return err
	}
	p.act("Return claim %s to the disk of volume %s, as it was before the %s.", t.Key(), last.From, last.Command)
	addOnce(&p.Warnings, "All that was written to claim %s since about %s is not on that disk. It stays on the present one, which is kept.", t.Claim, when(last.Ended))
	return p.giveBack(ctx, t, last, capacity)
}

// giveBack has the claim get the disk, the class and the policy that it had before last.
func (p *planner) giveBack(ctx context.Context, t *target, last *Record, capacity corev1.ResourceList) error {
	if t.New == nil {
		t.New = last.Old.DeepCopy()
		t.New.UID = ""
	}
	t.New.Spec.StorageClassName, t.Policy = last.Old.Spec.StorageClassName, last.OldPolicy
	// What a restore itself added to the size is taken back.
	if t.New.Spec.Resources.Requests.Storage().Equal(*last.New.Spec.Resources.Requests.Storage()) {
		t.New.Spec.Resources.Requests = last.Old.Spec.Resources.Requests
	}
	if err := p.reuse(t, p.volume(last.From)); err != nil {
		return err
	}
	return p.add(ctx, t, capacity)
}

// callOff removes the record last, so that a run that is killed can be repeated. Only a claim that stays gets its volume's policy back.
func (c *Cluster) callOff(ctx context.Context, r *Record, claimStays bool) error {
	if err := c.undo(ctx, r); err != nil {
		return err
	}
	if claim, err := c.oldClaim(ctx, r); claimStays && (claim == nil || claim.DeletionTimestamp != nil) {
		return cmp.Or(err, fmt.Errorf("claim %s has been deleted meanwhile; run the command again", r.Key()))
	}
	// A run that was killed while it took the name has not stored which claim that was.
	if claim, _ := c.API.Claims.In(r.Namespace).Get(ctx, r.Claim); r.Old == nil && c.isHeld(claim) {
		if r.Old = claim; claim.Spec.VolumeName == r.aliasName() {
			if err := c.API.Claims.Delete(ctx, claim, nil); err != nil {
				return err
			}
		}
	}
	err := c.setHold(ctx, r, false)
	if err == nil && claimStays {
		err = c.setPolicy(ctx, r.From, r.OldPolicy)
	}
	if err != nil {
		return err
	}
	return c.erase(ctx, r)
}

// abandon is callOff for a claim that another replacement holds now. A copy that is still being made is left to the last step, since pods are down.
func (c *Cluster) abandon(ctx context.Context, r *Record) (err error) {
	if r.To != "" {
		err = c.undo(ctx, r)
	}
	if err == nil && r.Change != nil {
		if disk, readErr := c.readDisk(ctx, r.Volume.Spec.CSI.VolumeHandle); readErr != nil || !r.OldSKU.Is(disk.SKU) {
			err = c.change(ctx, r, diskmanager.Performance{SKU: r.OldSKU}, r.Old)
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
	if claim.DeletionTimestamp != nil || claim.Status.Phase != corev1.ClaimBound || !slices.Contains(p.naming(kept[0].Disk), p.volume(claim.Spec.VolumeName)) {
		return fmt.Errorf("claim %s is no longer on the disk that replaced the kept one; see `azdisk explain -n %s pvc/%s` first", key, claim.Namespace, claim.Name)
	}
	for _, r := range kept {
		volume := p.volume(r.home)
		if volume.Status.Phase == corev1.VolumeBound || ptr.Deref(volume.Spec.ClaimRef, corev1.ObjectReference{}).UID == "" {
			return fmt.Errorf("volume %s, which was kept, has been given to a claim since", volume.Name)
		}
		p.act("Delete volume %s and its disk, which claim %s left at %s.", volume.Name, key, when(r.Ended))
		p.chores = append(p.chores, func(ctx context.Context) error { return p.deleteKept(ctx, r, volume) })
	}
	addOnce(&p.Warnings, "There is no rollback afterwards. Unless it has a recycle bin, nothing brings a deleted disk back.")
	return nil
}

func (c *Cluster) deleteKept(ctx context.Context, r *Record, volume *corev1.PersistentVolume) error {
	// The provisioner deletes only what says that it is its own, which a static volume does not.
	annotations := object{provisionedBy: cmp.Or(volume.Annotations[provisionedBy], c.Driver)}
	err := c.patchVolume(ctx, volume.Name, object{
		"metadata": object{"resourceVersion": volume.ResourceVersion, "annotations": annotations},
		"spec":     object{"persistentVolumeReclaimPolicy": corev1.PersistentVolumeReclaimDelete, "claimRef": object{"name": r.standInName()}},
	})
	if err != nil {
		return err
	}
	return c.await(ctx, func() (string, error) {
		left, err := c.API.Volumes.Get(ctx, volume.Name)
		return unless(left == nil, "the driver to delete the disk; `azdisk explain pv/"+volume.Name+"` shows how that goes"), err
	})
}
