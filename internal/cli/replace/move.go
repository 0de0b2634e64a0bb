package replace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// Where says what a new disk is to be. An empty field is as before.
type Where struct{ Zone, Class string }

func (w Where) flags() string {
	return unless(w.Zone == "", " --zone "+w.Zone) + unless(w.Class == "", " --class "+w.Class)
}

func claimArguments(namespace string, claims []string) string {
	return " -n " + namespace + " pvc/" + strings.Join(claims, " pvc/")
}

func (p *planner) expect(namespace string, claims []string) error {
	seen := map[string]bool{}
	for _, claim := range claims {
		if seen[claim] {
			return fmt.Errorf("claim %s is named twice", claim)
		}
		seen[claim], p.planned[facts.Key(namespace, claim)] = true, true
	}
	return nil
}

// PlanMove takes claims to another zone or class. mustCopy rules out a change in place.
func (c *Cluster) PlanMove(ctx context.Context, namespace string, claims []string, to Where, mustCopy bool) (*Plan, error) {
	p, err := c.plan(ctx, "move", "move"+claimArguments(namespace, claims)+to.flags()+unless(!mustCopy, " --copy"))
	if err == nil {
		err = p.expect(namespace, claims)
	}
	for _, claim := range claims {
		if err != nil {
			return nil, err
		}
		var t *target
		if t, err = p.target(ctx, namespace, claim); t != nil && err == nil {
			err = p.move(ctx, t, to, mustCopy)
		}
	}
	if err != nil {
		return nil, err
	}
	return &p.Plan, nil
}

func (p *planner) move(ctx context.Context, t *target, to Where, mustCopy bool) error {
	if err := t.checkSound(); err != nil {
		return err
	}
	source, err := azure.ParseID(handleOf(t.current), azure.TypeDisk)
	if err != nil {
		return fmt.Errorf("claim %s is not on a managed disk: %w", t.Key(), err)
	}
	t.Copy = &Copy{Source: handleOf(t.current)}
	oldClass := cmp.Or(volume.GetPersistentVolumeClass(t.current), *t.New.Spec.StorageClassName)
	made, err := p.planCopy(ctx, t, Where{to.Zone, cmp.Or(to.Class, oldClass)}, source, kube.OriginOf(t.current), t.current.Spec.Capacity)
	if err != nil {
		return err
	}
	stays := volume.CheckNodeAffinity(t.current, made.node.Labels) == nil
	if stays && made.class.Name == oldClass && !mustCopy {
		addOnce(&p.Notes, "Claim %s is there already.", t.Key())
		return nil
	}
	disk, err := p.readDisk(ctx, t.Copy.Source)
	if err == nil {
		t.Copy.Untouched = &disk.OwnerChanged
	} else {
		addOnce(&p.Unchecked, "whether someone attaches the old disk outside Kubernetes while it is copied")
	}
	if err == nil && stays && !mustCopy && p.changesInPlace(ctx, disk, made.disk, made.class) {
		t.Copy, t.Change, t.OldSKU = nil, &made.spec.Performance, diskmanager.SKU(disk.SKU)
		t.Change.SKU = diskmanager.SKU(made.disk.SKU)
		if err := p.reuse(t, t.current); err != nil {
			return err
		}
		disk.SKU = made.disk.SKU
		t.Volume = p.volumeOf(disk, made.class, kube.OriginOf(t.current))
		t.Volume.Spec.CSI.VolumeHandle = handleOf(t.current)
		p.act("Change the disk of claim %s in place, from %s to %s, and give it class %s. Nothing is copied; to go back, move it again.", t.Key(), t.OldSKU, disk.SKU, made.class.Name)
		return p.add(ctx, t, t.current.Spec.Capacity)
	}
	if sku := cmp.Or(disk.SKU, attribute(t.current, "skuName")); diskmanager.SKU(sku).Provisioned() {
		t.Copy.WarmUp = p.defaultSnapshotClass(ctx)
	}
	p.act("Copy claim %s to %s. Its pods are down from the copy's start to its end.", t.Key(), made)
	if err := p.API.Claims.In(t.Namespace).Rehearse(ctx, p.aliasClaim(t.Record)); err != nil {
		return err
	}
	return p.addCopy(ctx, t, made)
}

func attribute(v *corev1.PersistentVolume, key string) string {
	return gather.Parameter(ptr.Deref(v.Spec.CSI, corev1.CSIPersistentVolumeSource{}).VolumeAttributes, key)
}

// changesInPlace leaves out Premium v2, to which Azure converts a disk with no way back.
func (p *planner) changesInPlace(ctx context.Context, disk, wanted azure.Disk, class *storagev1.StorageClass) bool {
	from, to := diskmanager.SKU(disk.SKU), diskmanager.SKU(wanted.SKU)
	if wanted.Encryption.SetID == "" && disk.Encryption.SetID == "" {
		wanted.Encryption = disk.Encryption // Azure names the platform's key, which a request leaves out.
	}
	if gather.Parameter(class.Parameters, "networkAccessPolicy")+gather.Parameter(class.Parameters, "publicNetworkAccess") == "" {
		wanted.Network = disk.Network // A disk of upstream's is open, and is not copied only to be closed.
	}
	alike := wanted.SKU != "" && disk.ID.Group.Key() == wanted.ID.Group.Key() && disk.Protection == wanted.Protection && disk.MaxShares == wanted.MaxShares &&
		ptr.Deref(disk.PerformancePlus, false) == ptr.Deref(wanted.PerformancePlus, false) && disk.SizeGiB == wanted.SizeGiB
	keptFor, _ := tags.Find(disk.Tags, tags.KeepDeletedFor)
	if !alike || keptFor != wanted.Tags[tags.KeepDeletedFor] || from.Provisioned() || to.Provisioned() || (from.ZoneRedundant() && !to.ZoneRedundant()) || disk.Zone != wanted.Zone {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, p.Patience)
	defer cancel()
	rights, err := p.Azure.Permissions(ctx, azure.ID{Group: disk.ID.Group})
	return err == nil && rights.Allow("Microsoft.Compute/disks/write")
}

func (p *planner) defaultSnapshotClass(ctx context.Context) (name string) {
	_ = p.API.SnapshotClasses.List(ctx, func(class *unstructured.Unstructured) { // A move does without.
		if textIn(class, "driver") == p.Driver && class.GetAnnotations()["snapshot.storage.kubernetes.io/is-default-class"] == "true" && textIn(class, "deletionPolicy") == "Delete" {
			name = class.GetName()
		}
	})
	return name
}

// PlanRestore gives each claim the data of its snapshot, which is named as "namespace/name". A claim that does not exist is made.
func (c *Cluster) PlanRestore(ctx context.Context, namespace string, claims, snapshots []string, to Where) (*Plan, error) {
	if len(claims) != len(snapshots) {
		return nil, errors.New("give --from once for each claim, in the claims' order")
	}
	p, err := c.plan(ctx, "restore", "restore"+claimArguments(namespace, claims)+" --from "+strings.Join(snapshots, " --from ")+to.flags())
	if err == nil {
		err = p.restoreAll(ctx, namespace, claims, snapshots, to)
	}
	if err != nil {
		return nil, err
	}
	return &p.Plan, nil
}

func (p *planner) restoreAll(ctx context.Context, namespace string, claims, snapshots []string, to Where) error {
	err := p.expect(namespace, claims)
	for i := 0; err == nil && i < len(claims); i++ {
		var t *target
		if t, err = p.target(ctx, namespace, claims[i]); t != nil && err == nil {
			err = p.restore(ctx, t, snapshots[i], to)
		}
	}
	return err
}

func (p *planner) restore(ctx context.Context, t *target, snapshot string, to Where) error {
	namespace, name, _ := strings.Cut(snapshot, "/")
	content, err := p.readyContent(ctx, namespace, name)
	if err != nil {
		return err
	}
	s, err := p.readSite(ctx)
	if err != nil {
		return err
	}
	taken := kube.SnapshotOf(content)
	source := s.SnapshotOf(&facts.SnapshotRecord{Ours: true, Handle: taken.Handle})
	origin := p.originOfSnapshot(ctx, source, taken.SourceVolume)
	origin.VolumeMode = cmp.Or(taken.Origin.VolumeMode, origin.VolumeMode)
	bytes, _, _ := unstructured.NestedInt64(content.Object, "status", "restoreSize")
	size := corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
	if t.Old != nil {
		if err := t.checkSound(); err != nil {
			return err
		}
	}
	if t.New == nil {
		if origin.VolumeMode == "" || bytes == 0 {
			return fmt.Errorf("VolumeSnapshot %s does not say its size and whether it is of a raw volume; create the claim with it as dataSource", name)
		}
		t.New = t.newClaim(origin, size)
	}
	t.Copy, to.Class = &Copy{Snapshot: snapshot}, cmp.Or(to.Class, ptr.Deref(t.New.Spec.StorageClassName, ""), origin.Class)
	made, err := p.planCopy(ctx, t, to, source, origin, size)
	if err != nil {
		return err
	}
	cut, _, _ := unstructured.NestedInt64(content.Object, "status", "creationTime")
	p.act("Give claim %s the data of snapshot %s, from %s, on %s.", t.Key(), name, when(time.Unix(0, cut)), made)
	if t.current != nil && taken.SourceVolume != "" && !sameDisk(taken.SourceVolume, handleOf(t.current)) {
		addOnce(&p.Warnings, "Snapshot %s was not taken of the disk that claim %s has now.", name, t.Claim)
	}
	return p.addCopy(ctx, t, made)
}

// originOfSnapshot asks the volume that it was taken of, or else its tags.
func (p *planner) originOfSnapshot(ctx context.Context, id azure.ID, sourceVolume string) tags.Origin {
	if volumes := p.naming(sourceVolume); len(volumes) > 0 {
		return kube.OriginOf(volumes[0])
	}
	if p.AzureError != nil || id.IsZero() {
		return tags.Origin{}
	}
	ctx, cancel := context.WithTimeout(ctx, p.Patience)
	defer cancel()
	stored, _ := p.Azure.Snapshot(ctx, id) // The rehearsal reads it again, and reports a failure.
	return tags.OriginOf(stored.Tags, true)
}

// newClaim follows the StatefulSet's template, if there is one.
func (t *target) newClaim(origin tags.Origin, size corev1.ResourceList) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes:      []corev1.PersistentVolumeAccessMode{cmp.Or(corev1.PersistentVolumeAccessMode(origin.AccessMode), corev1.ReadWriteOnce)},
		StorageClassName: &origin.Class, VolumeMode: new(corev1.PersistentVolumeMode(origin.VolumeMode)),
	}}
	if t.template != nil {
		claim = claimLike(t.template)
		claim.Spec.StorageClassName = cmp.Or(claim.Spec.StorageClassName, &origin.Class)
	}
	if claim.Spec.Resources.Requests.Storage().Cmp(*size.Storage()) < 0 {
		claim.Spec.Resources.Requests = size
	}
	claim.Namespace, claim.Name = t.Namespace, t.Claim
	return claim
}

// A plannedCopy has a zero disk if Azure could not be asked.
type plannedCopy struct {
	class *storagev1.StorageClass
	spec  diskmanager.Spec
	node  *corev1.Node
	zone  diskmanager.Zone
	size  corev1.ResourceList
	disk  azure.Disk
}

func (c plannedCopy) String() string {
	return fmt.Sprintf("a new %s disk of %s, of class %s%s", c.spec.SKU, c.size.Storage(), c.class.Name, unless(c.spec.SKU.ZoneRedundant() || c.zone.Number == "", ", in zone "+c.zone.String()))
}

// planCopy checks all that could stop a copy of source, which has this origin and size.
func (p *planner) planCopy(ctx context.Context, t *target, to Where, source azure.ID, origin tags.Origin, size corev1.ResourceList) (made plannedCopy, err error) {
	if made.class, err = p.class(ctx, to.Class); err != nil {
		return made, err
	}
	if made.class.Name != *t.New.Spec.StorageClassName || t.current == nil {
		t.Policy = policyOf(made.class)
	}
	if t.New.Spec.Resources.Requests.Storage().Cmp(*size.Storage()) < 0 {
		t.New.Spec.Resources.Requests = size
	}
	t.New.Spec.StorageClassName, made.size = &made.class.Name, t.New.Spec.Resources.Requests
	if made.spec, err = p.specOf(ctx, t, made.class); err != nil {
		return made, fmt.Errorf("StorageClass %s: %w", made.class.Name, err)
	}
	mode := string(ptr.Deref(t.New.Spec.VolumeMode, corev1.PersistentVolumeFilesystem))
	switch wanted := filesystemOf(made.class); {
	case origin.VolumeMode != "" && origin.VolumeMode != mode:
		return made, fmt.Errorf("claim %s has volume mode %s, and the data is of mode %s", t.Key(), mode, origin.VolumeMode)
	case wanted == "" || mode == string(corev1.PersistentVolumeBlock):
	case origin.FSType == "":
		addOnce(&p.Unchecked, "that the data of claim %s is on %s, as class %s says; the node refuses to mount it otherwise", t.Claim, wanted, made.class.Name)
	case !strings.EqualFold(wanted, origin.FSType):
		return made, fmt.Errorf("the data of claim %s is on %s, and StorageClass %s would mount it as %s; give a --class with that filesystem, or with none", t.Key(), origin.FSType, made.class.Name, wanted)
	}
	if made.node, err = p.chooseNode(ctx, t, to.Zone, made.class, made.spec.SKU); err != nil {
		return made, err
	}
	t.Copy.Node, made.zone = made.node.Name, p.zoneOf(made.node)
	if made.disk, err = p.rehearse(ctx, made, source); err != nil {
		return made, fmt.Errorf("claim %s: %w", t.Key(), err)
	}
	return made, nil
}

func filesystemOf(class *storagev1.StorageClass) string {
	return cmp.Or(gather.Parameter(class.Parameters, "fsType"), class.Parameters["csi.storage.k8s.io/fstype"])
}

// specOf is what the driver will make of the stand-in.
func (p *planner) specOf(ctx context.Context, t *target, class *storagev1.StorageClass) (diskmanager.Spec, error) {
	parameters := map[string]string{"csi.storage.k8s.io/pv/name": t.scaffoldName(), "csi.storage.k8s.io/pvc/name": t.standInName(), "csi.storage.k8s.io/pvc/namespace": t.Namespace}
	maps.Copy(parameters, class.Parameters)
	attributes, err := p.API.AttributeClasses.Get(ctx, ptr.Deref(t.New.Spec.VolumeAttributesClassName, ""))
	if err != nil {
		return diskmanager.Spec{}, err
	}
	spec, err := driver.SpecOf(parameters, cmp.Or(attributes, &storagev1.VolumeAttributesClass{}).Parameters)
	spec.Name, spec.SKU = t.scaffoldName(), cmp.Or(spec.SKU, diskmanager.StandardSSDLRS)
	return spec, err
}

// rehearse puts the copy to the driver's own rules. Only a refusal stops the plan: a login is not required.
func (p *planner) rehearse(ctx context.Context, made plannedCopy, source azure.ID) (disk azure.Disk, err error) {
	spec := made.spec
	spec.Source, spec.Capacity.Required, spec.Placement.Requisite = source, made.size.Storage().Value(), []diskmanager.Zone{made.zone}
	if err = p.AzureError; err == nil {
		ctx, cancel := context.WithTimeout(ctx, p.Patience)
		defer cancel()
		vm, _ := p.site.VMOf(p.site.Nodes.Find(made.node.Name))
		disks, done := p.disks(cmp.Or(p.site.Home, source.Group), cmp.Or(made.zone.Region, cmp.Or(vm, &azure.VM{}).Location, made.node.Labels[corev1.LabelTopologyRegion]))
		defer done()
		if disk, err = disks.Rehearse(ctx, spec); err == nil {
			if _, taken := p.readDisk(ctx, disk.ID.String()); taken == nil {
				return disk, fmt.Errorf("the class's diskName gives %s, which exists; use another class", disk.ID.Name)
			}
			return disk, nil
		}
	}
	switch fault.KindOf(err) {
	case fault.Invalid, fault.OutOfRange, fault.NotFound, fault.Precondition:
		return disk, err
	}
	addOnce(&p.Unchecked, "the source's size and sector size, and Azure's quota: %v", err)
	return azure.Disk{}, nil
}

func (p *planner) addCopy(ctx context.Context, t *target, made plannedCopy) error {
	if made.disk.SKU != "" {
		if err := p.checkQuota(ctx, made.disk); err != nil {
			return fmt.Errorf("claim %s: %w", t.Key(), err)
		}
	}
	if err := p.add(ctx, t, made.size); err != nil {
		return err
	}
	// This meets the namespace's quota, and its admission rules.
	return p.API.Claims.In(t.Namespace).Rehearse(ctx, p.standIn(t.Record))
}

// volumeOf is the volume that the driver would have given a disk of this class, which may be nil.
func (p *planner) volumeOf(disk azure.Disk, class *storagev1.StorageClass, origin tags.Origin) *corev1.PersistentVolume {
	class = cmp.Or(class, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: origin.Class}})
	source := &corev1.CSIPersistentVolumeSource{Driver: p.Driver, VolumeHandle: disk.ID.String(), FSType: origin.FSType, VolumeAttributes: maps.Clone(class.Parameters)}
	maps.DeleteFunc(source.VolumeAttributes, func(key, _ string) bool {
		key = strings.ToLower(key)
		return strings.HasPrefix(key, "csi.storage.k8s.io/") || key == "fstype" || key == "skuname" || key == "storageaccounttype" || key == "maxshares"
	})
	if source.VolumeAttributes == nil {
		source.VolumeAttributes = map[string]string{}
	}
	if source.VolumeAttributes["skuName"] = disk.SKU; disk.MaxShares > 1 {
		source.VolumeAttributes["maxShares"] = fmt.Sprint(disk.MaxShares)
	}
	var terms []corev1.NodeSelectorTerm
	for _, zone := range driver.ZonesOf(disk, nil) {
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: driver.ZoneKey(p.Driver), Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}}})
	}
	v := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source}, StorageClassName: class.Name, VolumeMode: new(corev1.PersistentVolumeMode(origin.VolumeMode)),
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}},
	}}
	if wanted := filesystemOf(class); wanted == "" || strings.EqualFold(wanted, origin.FSType) {
		v.Spec.MountOptions = class.MountOptions
	}
	return v
}
