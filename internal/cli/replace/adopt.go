package replace

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/kube"
)

// Untagged is the Consent for disks that do not say whose they are.
const Untagged = "untagged"

// Consent is what the user says where a disk does not, and allows where it would be refused.
type Consent struct {
	Class string
	// Filesystem is a type, or "block" for a raw volume.
	Filesystem string
	// Cluster is the ID of another cluster whose disks may be taken, or Untagged.
	Cluster  string
	Attached bool
}

func (c Consent) flags() string {
	return unless(c.Class == "", " --class "+c.Class) + unless(c.Filesystem == "", " --filesystem "+c.Filesystem) +
		unless(c.Cluster == "", " --from-cluster "+c.Cluster) + unless(!c.Attached, " --even-if-attached")
}

func splitKey(key string) (namespace, name string) {
	namespace, name, _ = strings.Cut(key, "/")
	return namespace, name
}

// An Adoption names a claim, a volume or a disk's ID, or a claim and one of the others.
type Adoption struct{ Namespace, Claim, Volume, Disk string }

// PlanAdoption gives a claim a disk that exists. With only the claim, that is the disk which it has, or had last.
func (c *Cluster) PlanAdoption(ctx context.Context, a Adoption, consent Consent) (*Plan, error) {
	p, err := c.plan(ctx, "adopt", "adopt"+unless(a.Volume == "", " pv/"+a.Volume)+unless(a.Disk == "", " "+a.Disk)+
		unless(a.Claim == "", claimArguments(a.Namespace, []string{a.Claim}))+consent.flags())
	switch {
	case err != nil || len(p.records) > 0:
	case a.Disk != "" && len(p.naming(a.Disk)) == 0:
		err = p.adoptByID(ctx, a, consent)
	default:
		err = p.rescue(ctx, a)
	}
	if err != nil {
		return nil, err
	}
	return &p.Plan, nil
}

// rescue needs nothing of Azure, since a volume still knows the disk.
func (p *planner) rescue(ctx context.Context, a Adoption) error {
	existing := p.volume(a.Volume)
	if a.Disk != "" {
		existing = p.naming(a.Disk)[0]
	} else if a.Volume != "" && existing == nil {
		return fmt.Errorf("there is no volume %s; if its disk is left, give that one's ID", a.Volume)
	}
	if a.Claim == "" {
		if existing.Spec.ClaimRef == nil {
			return fmt.Errorf("volume %s has never had a claim; name one as pvc/NAME", existing.Name)
		}
		a.Namespace, a.Claim = existing.Spec.ClaimRef.Namespace, existing.Spec.ClaimRef.Name
	}
	t, err := p.target(ctx, a.Namespace, a.Claim)
	if t == nil || err != nil {
		return err
	}
	doomed := t.current != nil && (t.claim.DeletionTimestamp != nil || t.current.DeletionTimestamp != nil || t.claim.Status.Phase == corev1.ClaimLost)
	if existing == nil && doomed {
		existing = t.current
	} else if existing == nil {
		if existing, err = p.releasedFrom(t); err != nil {
			return err
		}
	}
	if t.current != nil && !doomed && (existing == nil || sameDisk(handleOf(existing), handleOf(t.current))) {
		addOnce(&p.Notes, "Claim %s is bound to volume %s, and needs no rescue.", t.Key(), t.From)
		return nil
	}
	if existing == nil {
		return fmt.Errorf("no volume is left of claim %s; `azdisk disks -A` shows whether its disk is, in the recycle bin or outside", t.Key())
	}
	if kube.VolumeOf(&existing.Spec).Driver != p.Driver {
		return fmt.Errorf("volume %s is not a disk of %s", existing.Name, p.Driver)
	}
	capacity, err := p.capacityOf(ctx, existing)
	if err != nil {
		return err
	}
	if t.New == nil {
		t.New = t.newClaim(kube.OriginOf(existing), capacity)
	}
	t.New.Spec.StorageClassName, t.Policy = new(volume.GetPersistentVolumeClass(existing)), existing.Spec.PersistentVolumeReclaimPolicy
	for _, r := range p.known {
		if r.home == existing.Name && !r.underWay() {
			t.Policy = r.OldPolicy // It has Retain only while it is kept.
		}
	}
	if err := p.reuse(t, existing); err != nil {
		return err
	}
	p.act("Bind claim %s to the disk of volume %s%s.", t.Key(), existing.Name, unless(!t.keepsDisk(), ", in place of the one that it has"))
	return p.add(ctx, t, capacity)
}

// releasedFrom returns the volume that an earlier claim of the name has left, or nil. What a replacement keeps is for its rollback.
func (p *planner) releasedFrom(t *target) (*corev1.PersistentVolume, error) {
	var names []string
	var earlier string
	for _, v := range p.volumes {
		to, kept := ptr.Deref(v.Spec.ClaimRef, corev1.ObjectReference{}), slices.ContainsFunc(p.known, func(r *Record) bool { return r.home == v.Name })
		switch {
		case to.Namespace != t.Namespace || to.Name != t.Claim || v == t.current || v.DeletionTimestamp != nil:
		case kept:
			earlier = v.Name
		default:
			names = append(names, v.Name)
		}
	}
	if len(names) == 0 && earlier != "" && t.current == nil {
		return nil, fmt.Errorf("the last volume of claim %s is gone; see `azdisk undelete` for its disk. Volume %s has older data, and is taken only as pv/%[2]s", t.Key(), earlier)
	}
	if len(names) > 1 {
		return nil, fmt.Errorf("volumes %s were all claim %s's; name the right one as pv/NAME", strings.Join(names, " and "), t.Key())
	}
	return p.volume(strings.Join(names, "")), nil
}

// capacityOf is the disk's, which may have been grown in Azure for this very purpose.
func (p *planner) capacityOf(ctx context.Context, v *corev1.PersistentVolume) (corev1.ResourceList, error) {
	disk, err := p.readDisk(ctx, handleOf(v))
	switch {
	case fault.Is(err, fault.NotFound) || disk.State.Is(azure.Deleting):
		return nil, fmt.Errorf("the disk of volume %s has been deleted in Azure; restore a snapshot", v.Name)
	case err != nil:
		addOnce(&p.Unchecked, "that the disk of volume %s still exists: %v", v.Name, err)
		return v.Spec.Capacity, nil
	}
	return sizeOf(disk), nil
}

func sizeOf(disk azure.Disk) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(diskmanager.SizeOf(disk), resource.BinarySI)}
}

func (p *planner) adoptByID(ctx context.Context, a Adoption, consent Consent) error {
	disk, err := p.readDisk(ctx, a.Disk)
	if err != nil {
		return fmt.Errorf("reading disk %s: %w", a.Disk, err)
	}
	cluster, err := p.API.ClusterID(ctx)
	if err != nil {
		return err
	}
	origin := tags.OriginOf(disk.Tags, false)
	if origin.Name = tags.RealClaim(origin.Name); a.Claim != "" {
		origin.Namespace, origin.Name = a.Namespace, a.Claim
	}
	if origin.Name == "" {
		return fmt.Errorf("disk %s does not say which claim it had; name one as pvc/NAME", disk.ID.Name)
	}
	// Naming a disk is consent enough, unless it says that it is another's.
	if owner := ownerOf(disk.Tags); owner != Untagged && owner != cluster && owner != consent.Cluster {
		return fmt.Errorf("disk %s belongs to cluster %s, which may still use it; if that one is gone, add --from-cluster %[2]s", disk.ID.Name, owner)
	}
	return p.adoptDisk(ctx, disk, origin, cluster, consent)
}

func ownerOf(tagSet map[string]string) string {
	mark, _ := tags.MarkOf(tagSet)
	return cmp.Or(mark.Cluster, tags.OriginOf(tagSet, false).Cluster, Untagged)
}

func checkNames(id azure.ID, origin tags.Origin) error {
	if len(validation.IsDNS1123Label(origin.Namespace))+len(validation.IsDNS1123Subdomain(origin.Name)) > 0 {
		return fmt.Errorf("the tags of %s name %q, which no object can be called; correct them", id.Name, facts.Key(origin.Namespace, origin.Name))
	}
	return nil
}

// adoptDisk makes a volume for a disk that has none.
func (p *planner) adoptDisk(ctx context.Context, disk azure.Disk, origin tags.Origin, cluster string, consent Consent) error {
	switch {
	case disk.OSDisk || disk.State.Is(azure.Deleting):
		return fmt.Errorf("disk %s is a VM's OS disk, or is being deleted", disk.ID.Name)
	case len(disk.Holders) > 0 && !consent.Attached:
		return fmt.Errorf("disk %s is attached to VM %s, which may be using it; detach it there, or add --even-if-attached", disk.ID.Name, disk.Holders[0].ShortName())
	case origin.VolumeMode != "":
	case consent.Filesystem == "":
		return fmt.Errorf("disk %s does not say what it holds; give --filesystem with its type, such as ext4 or xfs, or with block for a raw volume", disk.ID.Name)
	case consent.Filesystem == "block":
		origin.VolumeMode = string(corev1.PersistentVolumeBlock)
	default:
		origin.VolumeMode, origin.FSType = string(corev1.PersistentVolumeFilesystem), consent.Filesystem
	}
	if err := checkNames(disk.ID, origin); err != nil {
		return err
	}
	t, err := p.target(ctx, origin.Namespace, origin.Name)
	if t == nil || err != nil {
		return err
	}
	asked := cmp.Or(t.claim, t.template, &corev1.PersistentVolumeClaim{})
	if origin.Class = cmp.Or(consent.Class, origin.Class, volume.GetPersistentVolumeClaimClass(asked)); origin.Class == "" {
		return fmt.Errorf("disk %s does not say which StorageClass it had; give --class", disk.ID.Name)
	}
	var class *storagev1.StorageClass
	if class, err = p.class(ctx, origin.Class); err != nil {
		return fmt.Errorf("disk %s: %w", disk.ID.Name, err)
	}
	if t.New == nil {
		t.New = t.newClaim(origin, sizeOf(disk))
	}
	mark, inBin := tags.MarkOf(disk.Tags)
	origin.Cluster = cluster
	t.New.Spec.StorageClassName, t.Policy, t.Volume, t.Origin, t.MustTag = &class.Name, policyOf(class), p.volumeOf(disk, class, origin), &origin, inBin && mark.Cluster != cluster
	if err := p.checkNamespace(ctx, t.Namespace); err != nil {
		return err
	}
	p.act("Bind claim %s to disk %s, %d GiB of %s%s%s.", t.Key(), disk.ID.Name, disk.SizeGiB, disk.SKU,
		unless(!inBin, ", deleted at "+when(mark.Deleted)), unless(!t.keepsDisk(), ", in place of the disk that it has"))
	if err := p.checkReachable(ctx, t.Volume, disk); err != nil {
		return err
	}
	return p.add(ctx, t, sizeOf(disk))
}

// checkReachable only warns: a cluster that is being rebuilt may not have all its nodes yet.
func (p *planner) checkReachable(ctx context.Context, v *corev1.PersistentVolume, disk azure.Disk) error {
	s, err := p.readSite(ctx)
	if err == nil && !slices.ContainsFunc(s.nodes, func(n *corev1.Node) bool { return volume.CheckNodeAffinity(v, n.Labels) == nil }) {
		addOnce(&p.Warnings, "No ready node can reach %s. Add one there, or `azdisk move` the claim afterwards.", cmp.Or(diskmanager.ZoneOf(disk).String(), "a disk with no zone"))
	}
	return err
}
