package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// groupMayBeOurs is true of one that nothing has tied to a driver yet.
func (d *Diagnosis) groupMayBeOurs(g *facts.GroupSnapshot) bool {
	if record := d.GroupRecords.Find(g.Record); record != nil {
		return record.Ours
	}
	class := d.GroupClasses.Find(g.Class)
	return class == nil || class.Ours
}

func covers(g *facts.GroupSnapshot, claim *facts.Claim) bool {
	return claim.Namespace == g.Namespace && !claim.Created.After(g.Created) && g.Selector.Matches(labels.Set(claim.Labels))
}

func (d *Diagnosis) judgeGroup(g *facts.GroupSnapshot) *Finding {
	name, age, members := "VolumeGroupSnapshot "+g.Name, d.Now.Sub(g.Created), d.membersOf[facts.Key(g.Namespace, g.Name)]
	record, presence := d.GroupRecords.Get(g.Record)
	controllers := slices.DeleteFunc(slices.Clone(d.Plugins), func(p facts.Plugin) bool { return !p.Controller })
	const replace = "It is no consistent backup. Take a new group snapshot, and delete this one once that is ready."
	var f *Finding
	switch {
	case !g.Deleted.IsZero():
		if d.Now.Sub(g.Deleted) <= newResource {
			return nil
		}
		f = LinkSnapshot.has(Deleting, "%s was deleted, and does not go.", name).quoting(wording(g.Error)).since(g.Deleted).mayClear("it stays while a claim is being restored from a member").
			next("Its VolumeGroupSnapshotContent's events say what holds it. Remove no finalizer: the snapshots would stay in Azure.")
	case g.Ready && presence == facts.Absent:
		f = LinkSnapshot.has(SnapshotMissing, "%s says that it is ready, but its VolumeGroupSnapshotContent is gone.", name).next(replace)
	case g.Ready && record != nil && !g.Imported && len(members) < len(record.Handles) && age > usualWait:
		f = LinkSnapshot.has(SnapshotMissing, "%s says that it is ready, but has %d of its %d VolumeSnapshots.", name, len(members), len(record.Handles)).next(replace)
	case g.Ready:
		return nil
	case g.Error != "":
		f = failedCall(LinkSnapshot, snapshotCall, g.Error)
		if f.Summary = name + " is not ready. " + f.Summary; f.Cause == CallFailed {
			f.Cause = SnapshotFailed
		}
	case len(controllers) > 0 && !slices.ContainsFunc(controllers, facts.Plugin.GroupSnapshotsOn):
		f = LinkSnapshot.has(SnapshotFailed, "%s will not be taken, since the driver has group snapshots off.", name).next("Set the chart's groupSnapshots.enabled, as docs/guides/group-snapshots.md says.")
	case age > usualWait && (record == nil || len(record.Handles) == 0):
		f = LinkSnapshot.has(SnapshotOverdue, "Nothing has taken up %s.", name).
			next("Check that the cluster's snapshot controller runs, and that it and the driver's controller were started after the group CRDs were installed.")
	case age > usualCopy:
		f = LinkSnapshot.has(SnapshotOverdue, "%s is not ready, and cannot be restored yet.", name).mayClear("a large disk, or a copy to another region, can take hours").
			next("Keep it and the older snapshots. Its members show how far Azure has copied each.")
	default:
		f = LinkSnapshot.has(Snapshotting, "%s is being taken.", name).clears("that takes seconds to minutes").next("Wait.")
	}
	return f.since(cmp.Or(f.Since, g.Created))
}

// explainGroup has a chain for the group, and one for each member.
func (d *Diagnosis) explainGroup(g *facts.GroupSnapshot) []Chain {
	key := facts.Key(g.Namespace, g.Name)
	members := d.membersOf[key]
	link := LinkSnapshot.is(okIf(g.Ready), g.Name, cmp.Or(when(g.Ready, "ready"), "not ready"), fmt.Sprintf("with %d VolumeSnapshots", len(members)))
	if record := d.GroupRecords.Find(g.Record); g.Ready && (record == nil || len(members) < len(record.Handles)) {
		link = LinkSnapshot.is(StateUnknown, g.Name, "ready in Kubernetes, and not all of its snapshots were read")
	}
	f := d.judgeGroup(g)
	chains := []Chain{{Title: "VolumeGroupSnapshot " + key, Links: mark([]Link{link}, f), Finding: f}}
	for _, member := range members {
		chains = append(chains, d.explainSnapshot(member))
	}
	return chains
}

// checkGroups finds a group that is meant to back the claim up, and does not. One that fails has no member to show for it.
func (c *chain) checkGroups() *Finding {
	if c.claim == nil {
		return nil
	}
	for _, g := range c.groupsIn[c.claim.Namespace] {
		if !covers(g, c.claim) || !c.groupMayBeOurs(g) {
			continue
		}
		if f := c.judgeGroup(g); f != nil && f.Cause != Snapshotting {
			return f
		}
	}
	return nil
}
