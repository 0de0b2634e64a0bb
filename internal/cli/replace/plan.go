package replace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// A Plan is what a command would do. Making one changes nothing.
type Plan struct {
	// Actions are for people, one for each object.
	Actions []string `json:"actions"`
	// Warnings say what is lost or stopped, and Unchecked what could not be checked beforehand.
	Warnings  []string `json:"warnings,omitempty"`
	Unchecked []string `json:"unchecked,omitempty"`
	// Notes are true whether or not the plan is carried out, and Afterwards only once it has been.
	Notes      []string `json:"notes,omitempty"`
	Afterwards []string `json:"afterwards,omitempty"`

	namespaces []string
	records    []*Record
	snapshots  []Snapshot
	// chores are done after the rest.
	chores []func(context.Context) error
}

// Apply carries out a plan.
func (c *Cluster) Apply(ctx context.Context, p *Plan) error {
	for _, name := range p.namespaces {
		if err := create(ctx, c.API.Namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); err != nil {
			return err
		}
	}
	// Claims come first, since a workload may be about to make them. One that has to wait does not keep the snapshots in the bin.
	err := c.Run(ctx, p.records)
	if err == nil || errors.Is(err, ErrInUse) {
		for _, snapshot := range p.snapshots {
			err = cmp.Or(c.recoverSnapshot(ctx, snapshot), err)
		}
	}
	for _, chore := range p.chores {
		if err == nil {
			err = chore(ctx)
		}
	}
	return err
}

// A planner makes the plan of one request.
type planner struct {
	*Cluster
	Plan
	command, request string
	volumes          []*corev1.PersistentVolume
	// known are the records in the cluster, the latest first.
	known []*Record
	// planned holds the Key of each claim that the request is about.
	planned map[string]bool
	site    *site
}

func (c *Cluster) plan(ctx context.Context, command, request string) (*planner, error) {
	if c.APIError != nil {
		return nil, c.APIError
	}
	p := &planner{Cluster: c, Plan: Plan{Actions: []string{}}, command: command, request: request, planned: map[string]bool{}}
	c.Progress("listing persistentvolumes")
	if err := c.API.Volumes.List(ctx, func(v *corev1.PersistentVolume) { v.ManagedFields, p.volumes = nil, append(p.volumes, v) }); err != nil {
		return nil, err
	}
	for _, v := range p.volumes {
		r, err := c.recordOn(v)
		if err != nil {
			return nil, err
		}
		if r != nil {
			p.known = append(p.known, r)
		}
	}
	// The last step leaves a record in two places for a moment. The unfinished one counts.
	slices.SortStableFunc(p.known, func(a, b *Record) int { return cmp.Or(b.Started.Compare(a.Started), a.Ended.Compare(b.Ended)) })
	for _, r := range p.known {
		if r.underWay() && r.Request == request && p.latest(r.Key()) == r {
			p.planned[r.Key()], p.records = true, append(p.records, r)
			p.act("Go on with the %s of claim %s, which began %s.", r.Command, r.Key(), when(r.Started))
			p.sayWhatIsKept(r)
		}
	}
	return p, nil
}

func when(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

func (p *planner) act(format string, args ...any) {
	p.Actions = append(p.Actions, fmt.Sprintf(format, args...))
}

func addOnce(list *[]string, format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}

// latest returns a claim's last record, or nil.
func (p *planner) latest(claimKey string) *Record {
	if i := slices.IndexFunc(p.known, func(r *Record) bool { return r.Key() == claimKey }); i >= 0 {
		return p.known[i]
	}
	return nil
}

func (p *planner) volume(name string) *corev1.PersistentVolume {
	if i := slices.IndexFunc(p.volumes, func(v *corev1.PersistentVolume) bool { return v.Name == name }); i >= 0 {
		return p.volumes[i]
	}
	return nil
}

func handleOf(v *corev1.PersistentVolume) string { return kube.VolumeOf(&v.Spec).Handle }

// naming returns the volumes that name a disk.
func (p *planner) naming(handle string) []*corev1.PersistentVolume {
	return slices.DeleteFunc(slices.Clone(p.volumes), func(v *corev1.PersistentVolume) bool { return !sameDisk(handleOf(v), handle) })
}

func sameDisk(a, b string) bool {
	first, firstErr := azure.ParseVolume(a)
	second, secondErr := azure.ParseVolume(b)
	return firstErr == nil && secondErr == nil && first.Key() == second.Key()
}

// A target is a claim's name, with what is behind it now. The claim and its volume may be nil.
type target struct {
	*Record
	claim   *corev1.PersistentVolumeClaim
	current *corev1.PersistentVolume
	workloads
}

// target begins a claim's record. It is nil if this very request is under way for the claim, or was the last that it had.
func (p *planner) target(ctx context.Context, namespace, name string) (*target, error) {
	key := facts.Key(namespace, name)
	last := p.latest(key)
	if slices.Contains(p.records, last) {
		return nil, nil
	}
	if last != nil && last.underWay() {
		return nil, fmt.Errorf("claim %s is in the middle of `azdisk %s`; run that again, or add --rollback", key, last.Request)
	}
	t, err := p.look(ctx, namespace, name)
	if err == nil && last != nil && last.Request == p.request && t.From == last.To {
		addOnce(&p.Notes, "This was done for claim %s at %s. It can be done again after --finish or --rollback.", key, when(last.Ended))
		addOnce(&p.Notes, "%s", keptAdvice(last))
		return nil, nil
	}
	return t, err
}

func (p *planner) look(ctx context.Context, namespace, name string) (_ *target, err error) {
	t := &target{Record: &Record{Replacement: facts.Replacement{
		Version: recordVersion, ID: rand.String(6), Command: p.command, Request: p.request, Namespace: namespace, Claim: name, Started: time.Now(),
	}}}
	p.planned[t.Key()] = true
	if t.claim, err = p.API.Claims.In(namespace).Get(ctx, name); err != nil {
		return nil, err
	}
	if t.workloads, err = p.workloadsOf(ctx, namespace, name); err != nil || t.claim == nil {
		return t, err
	}
	t.New = claimLike(t.claim)
	t.New.Spec.StorageClassName = new(volume.GetPersistentVolumeClaimClass(t.claim))
	if t.claim.Spec.VolumeName == "" && t.claim.DeletionTimestamp == nil {
		return t, nil // It waits for a volume, and simply takes ours.
	}
	t.Old = t.New.DeepCopy()
	t.Old.UID = t.claim.UID
	if t.current = p.volume(t.claim.Spec.VolumeName); t.current != nil {
		t.From, t.OldPolicy, t.Policy = t.current.Name, t.current.Spec.PersistentVolumeReclaimPolicy, t.current.Spec.PersistentVolumeReclaimPolicy
		if driver := kube.VolumeOf(&t.current.Spec).Driver; driver != p.Driver {
			return nil, fmt.Errorf("claim %s is not on a disk of %s", t.Key(), p.Driver)
		}
	}
	// A StatefulSet that is scaled down gives its claims to their pods, too.
	if owner := metav1.GetControllerOf(t.claim); owner != nil && owner.Kind == "Pod" && t.template == nil {
		return nil, fmt.Errorf("claim %s lives and dies with pod %s, so its disk cannot be replaced", t.Key(), owner.Name)
	}
	for _, finalizer := range t.claim.Finalizers {
		if finalizer != "kubernetes.io/pvc-protection" && finalizer != p.finalizer() {
			return nil, fmt.Errorf("claim %s has the finalizer %s, which would hold up its replacement; wait until that is gone", t.Key(), finalizer)
		}
	}
	return t, nil
}

// checkSound refuses what a copy cannot be made for: the lock needs a claim that can still take a finalizer.
func (t *target) checkSound() error {
	switch {
	case t.claim == nil:
		return fmt.Errorf("there is no claim %s in namespace %s; if it was deleted, see `azdisk undelete` and `azdisk adopt`", t.Claim, t.Namespace)
	case t.current == nil:
		return fmt.Errorf("claim %s has no volume; `azdisk explain -n %s pvc/%s` says why", t.Key(), t.Namespace, t.Claim)
	case t.claim.DeletionTimestamp != nil || t.current.DeletionTimestamp != nil:
		return fmt.Errorf("claim %s or its volume is being deleted; first rescue it with `azdisk adopt -n %s pvc/%s`", t.Key(), t.Namespace, t.Claim)
	}
	return nil
}

// returning is the claim as its workload would make it again.
func (t *target) returning() *corev1.PersistentVolumeClaim {
	if t.Old == nil && t.claim != nil {
		return t.claim
	}
	return cmp.Or(t.template, t.New)
}

// add checks that whichever claim takes the name would bind to a volume of this size, and not get an empty disk.
func (p *planner) add(ctx context.Context, t *target, capacity corev1.ResourceList) error {
	t.Attributes, t.StatefulSets = t.returning().Spec.VolumeAttributesClassName, t.sets
	modeOf := func(c *corev1.PersistentVolumeClaim) corev1.PersistentVolumeMode {
		return ptr.Deref(c.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	}
	for _, claim := range []*corev1.PersistentVolumeClaim{t.New, t.returning()} {
		lacksMode := slices.ContainsFunc(claim.Spec.AccessModes, func(m corev1.PersistentVolumeAccessMode) bool { return !slices.Contains(t.New.Spec.AccessModes, m) })
		switch asks := claim.Spec.Resources.Requests.Storage(); {
		case asks.Cmp(*capacity.Storage()) > 0:
			return fmt.Errorf("claim %s asks for %s, and the disk has %s; grow the disk in Azure first, with `az disk update --size-gb`", t.Key(), asks, capacity.Storage())
		case modeOf(claim) != modeOf(t.New) || lacksMode || (t.Volume != nil && ptr.Deref(t.Volume.Spec.VolumeMode, corev1.PersistentVolumeFilesystem) != modeOf(claim)):
			return fmt.Errorf("claim %s, or its StatefulSet's template, has a volume mode or an access mode that the disk's volume lacks; make them agree first", t.Key())
		}
	}
	if t.Volume != nil {
		t.To = strings.TrimRight("pv-"+t.ID+"-"+t.Claim[:min(len(t.Claim), 50)], "-.")
		t.Volume.ObjectMeta = metav1.ObjectMeta{Name: t.To, Labels: t.Volume.Labels, Annotations: map[string]string{provisionedBy: p.Driver}}
		if t.Volume.Spec.CSI == nil {
			t.Volume.Annotations[provisionedBy], t.Volume.Annotations[volume.AnnMigratedTo] = kube.InTreePlugin, p.Driver
		}
		spec := &t.Volume.Spec
		spec.ClaimRef, spec.PersistentVolumeReclaimPolicy = &corev1.ObjectReference{Namespace: t.Namespace, Name: t.Claim}, corev1.PersistentVolumeReclaimRetain
		spec.AccessModes, spec.VolumeAttributesClassName, spec.Capacity = t.New.Spec.AccessModes, t.Attributes, capacity
		if err := p.API.Volumes.Rehearse(ctx, t.Volume); err != nil {
			return err
		}
	}
	if err := p.checkNamespace(ctx, t.Namespace); err != nil {
		return err
	}
	if t.claim == nil && !slices.Contains(p.namespaces, t.Namespace) {
		if err := p.API.Claims.In(t.Namespace).Rehearse(ctx, t.New); err != nil {
			return err
		}
	}
	p.records = append(p.records, t.Record)
	p.sayWhatIsKept(t.Record)
	if t.Old != nil {
		p.sayWhatStops(ctx, t)
	}
	return nil
}

func (p *planner) checkNamespace(ctx context.Context, name string) error {
	if slices.Contains(p.namespaces, name) {
		return nil
	}
	namespace, err := p.API.Namespaces.Get(ctx, name)
	switch {
	case err != nil:
		return err
	case namespace == nil && p.command != "undelete" && p.command != "adopt":
		return fmt.Errorf("there is no namespace %s", name)
	case namespace == nil:
		p.namespaces = append(p.namespaces, name)
		p.act("Create namespace %s.", name)
	case namespace.DeletionTimestamp != nil:
		return fmt.Errorf("namespace %s is still being deleted, and takes no new object; wait until it is gone. "+
			"Meanwhile, `kubectl patch pv NAME -p '{\"spec\":{\"persistentVolumeReclaimPolicy\":\"Retain\"}}'` keeps a disk that has no recycle bin", name)
	}
	return nil
}

func (p *planner) isClosing(ctx context.Context, name string) (bool, error) {
	namespace, err := p.API.Namespaces.Get(ctx, name)
	return namespace != nil && namespace.DeletionTimestamp != nil, err
}

func (p *planner) sayWhatStops(ctx context.Context, t *target) {
	for _, owner := range t.New.OwnerReferences {
		if lives, err := p.API.OwnerLives(ctx, t.Namespace, owner); !lives {
			addOnce(&p.Warnings, "Claim %s loses its owner, %s %s, which %s.", t.Claim, owner.Kind, owner.Name, cmp.Or(unless(err == nil, "you may not read"), "has been deleted"))
		}
	}
	for _, pod := range t.pods {
		switch {
		case pod.Spec.NodeName == "":
		case !p.Stop:
			addOnce(&p.Warnings, "Pod %s is running. Without --stop, the command ends when it needs that pod gone, and goes on from there when you run it again.", pod.Name)
		case metav1.GetControllerOf(pod) == nil:
			addOnce(&p.Warnings, "Pod %s is deleted, and nothing makes it again.", pod.Name)
		default:
			addOnce(&p.Warnings, "Pod %s is stopped, whatever its disruption budget, and starts again when the claim is back.", pod.Name)
		}
	}
}

func (p *planner) sayWhatIsKept(r *Record) {
	if r.keepsDisk() {
		addOnce(&p.Afterwards, "%s", keptAdvice(r))
	}
}

func keptAdvice(r *Record) string {
	return fmt.Sprintf("The replaced disk is kept, and paid for, as volume %s. Once you have checked the data, `azdisk %s -n %s %s --finish` deletes it%s.",
		r.From, r.Command, r.Namespace, r.Selection(), unless(r.rollsBack(), "; --rollback returns to it"))
}

// reuse has the claim get a new volume for the disk of an existing one. Kubernetes would not rebind one that is bound, or being deleted.
func (p *planner) reuse(t *target, existing *corev1.PersistentVolume) error {
	t.Volume = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Labels: existing.Labels}, Spec: *existing.Spec.DeepCopy()}
	for _, other := range p.naming(handleOf(existing)) {
		if _, scaffold := other.Labels[facts.ScaffoldLabel(p.Driver)]; scaffold || (t.Abandons != nil && other.Name == t.Abandons.To) {
			continue
		}
		if other.Name != t.From && other.Status.Phase == corev1.VolumeBound {
			return fmt.Errorf("claim %s/%s has that disk, through volume %s", other.Spec.ClaimRef.Namespace, other.Spec.ClaimRef.Name, other.Name)
		}
		t.Drop = append(t.Drop, other.Name)
	}
	return nil
}

func (p *planner) class(ctx context.Context, name string) (*storagev1.StorageClass, error) {
	class, err := p.API.Classes.Get(ctx, name)
	switch {
	case class == nil:
		return nil, cmp.Or(err, fmt.Errorf("there is no StorageClass %q; give one of `kubectl get storageclasses` as --class", name))
	case class.Provisioner != p.Driver && (class.Provisioner != kube.InTreePlugin || p.Driver != kube.InTreeHeir):
		return nil, fmt.Errorf("StorageClass %s is of %s, not of %s", name, class.Provisioner, p.Driver)
	}
	return class, nil
}

func policyOf(class *storagev1.StorageClass) corev1.PersistentVolumeReclaimPolicy {
	return ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
}
