package replace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// A stray is a disk or a snapshot that Kubernetes made, and no longer names.
type stray struct {
	id     azure.ID
	origin tags.Origin
	owner  string
	// mark is zero outside the recycle bin.
	mark    tags.Mark
	created time.Time
	// disk is nil for a snapshot.
	disk *azure.Disk
}

func (s stray) subject() facts.Subject {
	if s.disk == nil {
		return facts.Subject{Kind: facts.KindSnapshot, Namespace: s.origin.Namespace, Name: s.origin.Name}
	}
	return facts.Subject{Kind: facts.KindClaim, Namespace: s.origin.Namespace, Name: s.origin.Name}
}

// strays takes no gap: a disk that was not listed could be the right one, and a volume that was not could name it.
func (p *planner) strays(ctx context.Context, more ...azure.Group) (f *facts.Facts, found []stray, _ error) {
	if f = p.Stock(ctx, more...); len(f.Gaps) > 0 {
		return nil, nil, fmt.Errorf("could not read %s from %s: %s", f.Gaps[0].What, f.Gaps[0].Side, f.Gaps[0].Error)
	}
	named := map[string]bool{}
	for _, volume := range f.Volumes.All() {
		named[volume.Disk.Key()] = true
	}
	for _, record := range f.SnapshotRecords.All() {
		named[f.SnapshotOf(record).Key()] = true
	}
	add := func(id azure.ID, tagSet map[string]string, state azure.ProvisioningState, created time.Time, disk *azure.Disk) {
		mark, marked := tags.MarkOf(tagSet)
		if _, step := tags.Find(tagSet, tags.StepTo); !named[id.Key()] && !step && !tags.IsUnconfirmed(tagSet) && !state.Is(azure.Deleting) && (marked || tags.MadeByKubernetes(tagSet)) {
			found = append(found, stray{id, tags.OriginOf(tagSet, disk == nil), ownerOf(tagSet), mark, created, disk})
		}
	}
	for _, disk := range f.Disks.All() {
		add(disk.ID, disk.Tags, disk.State, disk.Created, disk)
	}
	for _, snapshot := range f.Snapshots.All() {
		add(snapshot.ID, snapshot.Tags, snapshot.State, snapshot.Created, nil)
	}
	return f, found, nil
}

// A Selection picks strays by what they were, or by their own names.
type Selection struct {
	Subjects   []facts.Subject
	Namespaces []string
}

func (s Selection) arguments() (text string) {
	for _, subject := range s.Subjects {
		text += unless(subject.Namespace == "" || strings.Contains(text, " -n "), " -n "+subject.Namespace) + " " + string(subject.Kind) + "/" + subject.Name
	}
	for _, namespace := range s.Namespaces {
		text += " namespace/" + namespace
	}
	return text
}

func (s Selection) names(it stray) bool {
	return slices.ContainsFunc(s.Subjects, func(subject facts.Subject) bool { return isNamed(it, subject) })
}

// inBulk is true of what is selected only with its namespace or its group.
func (s Selection) inBulk(it stray) bool {
	return !s.names(it) && !slices.Contains(s.Subjects, it.subject())
}

func isNamed(it stray, subject facts.Subject) bool {
	return subject.Kind == facts.KindDisk && (strings.EqualFold(subject.Name, it.id.Name) || strings.EqualFold(subject.Name, it.id.String()))
}

// pick returns what is selected. Its error names a choice that matches nothing, unless that is under way, or back already beside others that are not.
func (p *planner) pick(s Selection, strays []stray) (picked []stray, _ error) {
	missing := map[string]bool{}
	match := func(choice string, matches func(stray) bool) {
		missing[choice] = !slices.ContainsFunc(strays, matches)
		for _, it := range strays {
			if matches(it) && !slices.ContainsFunc(picked, func(other stray) bool { return other.id.Equal(it.id) }) {
				picked = append(picked, it)
			}
		}
	}
	for _, subject := range s.Subjects {
		match(subject.String(), func(it stray) bool { return it.subject() == subject || isNamed(it, subject) })
	}
	for _, namespace := range s.Namespaces {
		match("namespace "+namespace, func(it stray) bool { return it.origin.Namespace == namespace })
	}
	for _, subject := range s.Subjects {
		if len(picked) > 0 && p.command == "undelete" && subject.Kind == facts.KindClaim && p.boundTo(subject.Namespace, subject.Name) != nil {
			delete(missing, subject.String())
		}
	}
	for _, choice := range slices.Sorted(maps.Keys(missing)) {
		if missing[choice] && len(p.records) == 0 {
			return nil, fmt.Errorf("the recycle bin has nothing of %s; `azdisk disks -A` shows what it has, and what `azdisk adopt` could take", choice)
		}
	}
	return picked, nil
}

// leaveOutOld keeps a bulk selection from putting a claim that is well on an earlier disk of its name.
// In a namespace that was made again, though, it is the claim's present disk that is the wrong one.
func (p *planner) leaveOutOld(ctx context.Context, strays []stray, chosen Selection) (kept []stray, _ error) {
	for _, it := range strays {
		name := tags.RealClaim(it.origin.Name)
		old := name != it.origin.Name
		if current := p.boundTo(it.origin.Namespace, name); !old && it.disk != nil && current != nil && !p.planned[facts.Key(it.origin.Namespace, name)] {
			namespace, err := p.API.Namespaces.Get(ctx, it.origin.Namespace)
			if err != nil {
				return nil, err
			}
			old = namespace != nil && !namespace.CreationTimestamp.After(it.created)
		}
		if old && chosen.inBulk(it) {
			addOnce(&p.Notes, "Disk %s, an earlier one of claim %s, is left out. To give it to that claim, add disk/%[1]s.", it.id.Name, facts.Key(it.origin.Namespace, name))
			continue
		}
		it.origin.Name = name
		kept = append(kept, it)
	}
	return kept, nil
}

// recover plans for each name the one stray that had it, or the one that the user named.
func (p *planner) recover(ctx context.Context, f *facts.Facts, strays []stray, chosen Selection, consent Consent) error {
	strays, err := p.leaveOutOld(ctx, strays, chosen)
	if err != nil {
		return err
	}
	for i, it := range strays {
		rivals := slices.DeleteFunc(slices.Clone(strays), func(other stray) bool { return other.subject() != it.subject() })
		if named := slices.DeleteFunc(slices.Clone(rivals), func(other stray) bool { return !chosen.names(other) }); len(named) > 0 {
			rivals = named
		}
		switch {
		case it.origin.Name == "":
			addOnce(&p.Notes, "%s does not say what it was in Kubernetes, and is left out. `azdisk adopt ID pvc/NAME` takes a disk.", it.id)
		case len(rivals) > 1:
			var each []string
			for _, rival := range rivals {
				each = append(each, "disk/"+rival.id.Name+" (made "+when(rival.created)+unless(rival.mark.Cluster == "", ", deleted "+when(rival.mark.Deleted))+")")
			}
			err = fmt.Errorf("%s fits %s; add the right one to the command", it.subject(), strings.Join(each, " and "))
		case !rivals[0].id.Equal(strays[i].id):
		case it.disk != nil:
			err = p.adoptDisk(ctx, *it.disk, it.origin, f.ClusterID, consent)
		default:
			err = p.adoptSnapshot(ctx, it, f.ClusterID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) adoptSnapshot(ctx context.Context, it stray, cluster string) error {
	if err := checkNames(it.id, it.origin); err != nil {
		return err
	}
	s := Snapshot{
		Namespace: it.origin.Namespace, Name: it.origin.Name, Handle: it.id.String(), content: "azdisk-" + uuid.NewSHA1(uuid.Nil, []byte(it.id.Key())).String(),
		mode: it.origin.VolumeMode, policy: "Retain", cluster: cluster, mustTag: it.mark.Cluster != "" && it.mark.Cluster != cluster,
	}
	// Only a snapshot whose policy was Delete can have got there.
	if it.mark.Cluster != "" {
		s.policy = "Delete"
	}
	namesake, err := p.API.Snapshots.In(s.Namespace).Get(ctx, s.Name)
	if namesake != nil && textIn(namesake, "spec", "source", "volumeSnapshotContentName") != s.content {
		s.Name = s.Name[:min(len(s.Name), 200)] + it.created.UTC().Format("-20060102-150405")
	}
	if err = cmp.Or(err, p.checkNamespace(ctx, s.Namespace)); err == nil {
		p.snapshots = append(p.snapshots, s)
		p.act("Bind VolumeSnapshot %s/%s to snapshot %s, from %s.", s.Namespace, s.Name, it.id.Name, when(it.created))
	}
	return err
}

// inBinOf keeps what is in a cluster's recycle bin.
func inBinOf(cluster string, strays []stray) []stray {
	return slices.DeleteFunc(strays, func(it stray) bool { return it.mark.Cluster != cluster })
}

// PlanUndelete brings claims and snapshots back from the recycle bin.
func (c *Cluster) PlanUndelete(ctx context.Context, chosen Selection, consent Consent) (*Plan, error) {
	p, err := c.plan(ctx, "undelete", "undelete"+chosen.arguments()+consent.flags())
	if err != nil {
		return nil, err
	}
	f, strays, err := p.strays(ctx)
	if err == nil {
		strays, err = p.pick(chosen, inBinOf(cmp.Or(consent.Cluster, f.ClusterID), strays))
	}
	if err == nil {
		err = p.recover(ctx, f, strays, chosen, consent)
	}
	return &p.Plan, err
}

// PlanGroup adopts all that a cluster has left in a resource group, or with a namespace, all of that.
func (c *Cluster) PlanGroup(ctx context.Context, group azure.Group, namespace string, chosen Selection, consent Consent) (*Plan, error) {
	p, err := c.plan(ctx, "adopt", "adopt --from-group "+unless(group.Subscription == "", group.Subscription+"/")+group.Name+
		unless(namespace == "", " -n "+namespace)+chosen.arguments()+consent.flags())
	if err != nil {
		return nil, err
	}
	f, strays, err := p.strays(ctx, group)
	if err != nil {
		return nil, err
	}
	group.Subscription = cmp.Or(group.Subscription, f.Home.Subscription)
	others := map[string]int{}
	strays = slices.DeleteFunc(strays, func(it stray) bool {
		if it.id.Group.Key() != group.Key() || (namespace != "" && it.origin.Namespace != namespace) {
			return true
		}
		if it.mark.Cluster != "" {
			addOnce(&p.Notes, "What is in the recycle bin of cluster %s is left out. `azdisk undelete --from-cluster %[1]s` takes it.", it.mark.Cluster)
			return true
		}
		if it.owner != cmp.Or(consent.Cluster, f.ClusterID) {
			others[it.owner]++
		}
		return it.owner != cmp.Or(consent.Cluster, f.ClusterID)
	})
	for _, owner := range slices.Sorted(maps.Keys(others)) {
		addOnce(&p.Notes, "%d disks and snapshots are left out, since another cluster may own them. If that one is gone, add --from-cluster %s.", others[owner], owner)
	}
	if len(strays)+len(p.records)+len(p.Notes) == 0 {
		return nil, fmt.Errorf("resource group %s has no disk or snapshot%s that Kubernetes made and no longer names; what was deleted takes `azdisk undelete`",
			group.Name, unless(namespace == "", " of namespace "+namespace))
	}
	return &p.Plan, p.recover(ctx, f, strays, chosen, consent)
}

// PlanPurge deletes from the recycle bin ahead of time, under the user's own rights in Azure.
func (c *Cluster) PlanPurge(ctx context.Context, chosen Selection, cluster string) (*Plan, error) {
	p, err := c.plan(ctx, "purge", "purge")
	if err != nil {
		return nil, err
	}
	f, strays, err := p.strays(ctx)
	if err == nil {
		strays, err = p.pick(chosen, inBinOf(cmp.Or(cluster, f.ClusterID), strays))
	}
	for _, it := range strays {
		p.act("Delete %s for good. It was %s until %s.", it.id.Name, it.subject(), when(it.mark.Deleted))
	}
	p.chores = append(p.chores, func(ctx context.Context) error {
		disks, done := p.disks(f.Home, "")
		defer done()
		for _, it := range strays {
			p.Progress("purging " + it.id.Name)
			if err := disks.Purge(ctx, it.id, it.mark); err != nil {
				return err
			}
		}
		return nil
	})
	addOnce(&p.Warnings, "Nothing brings back what is purged.")
	return &p.Plan, err
}
