package diagnose

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// usualCopy is how long a snapshot may be copying before that is worth an operator's look.
const usualCopy = time.Hour

func (d *Diagnosis) mayBeOurs(s *facts.VolumeSnapshot) bool {
	if record := d.SnapshotRecords.Find(s.Record); record != nil {
		return record.Ours
	}
	c := d.chainOfClaim(facts.Key(s.Namespace, s.Claim))
	return c.ours()
}

// stored returns a snapshot as Azure has it.
func (d *Diagnosis) stored(s *facts.VolumeSnapshot) (*azure.Snapshot, facts.Presence) {
	record, presence := d.SnapshotRecords.Get(s.Record)
	if id := d.SnapshotOf(record); !id.IsZero() {
		return d.Snapshots.Get(id.Key())
	}
	if presence == facts.Present {
		presence = facts.Unknown
	}
	return nil, presence
}

// restorable reports whether both sides have the snapshot whole.
func (d *Diagnosis) restorable(s *facts.VolumeSnapshot) bool {
	_, presence := d.stored(s)
	return s.Ready && presence == facts.Present && d.judgeSnapshot(s) == nil
}

func (d *Diagnosis) judgeSnapshot(s *facts.VolumeSnapshot) *Finding {
	name, age := "VolumeSnapshot "+s.Name, d.Now.Sub(s.Created)
	stored, presence := d.stored(s)
	const replace = "It is no backup. Take a new snapshot, and delete this one once that is ready."
	var f *Finding
	switch {
	case !s.Deleted.IsZero():
		if d.Now.Sub(s.Deleted) <= newResource {
			return nil
		}
		f = LinkSnapshot.has(Deleting, "%s was deleted, and does not go.", name).quoting(wording(s.Error)).since(s.Deleted).mayClear("it stays while a claim is being restored from it").
			next("Its VolumeSnapshotContent's events say what holds it. Remove no finalizer: the snapshot would stay in Azure.")
	case s.Ready && presence == facts.Absent && d.SnapshotRecords.Find(s.Record) == nil:
		f = LinkSnapshot.has(SnapshotMissing, "%s says that it is ready, but its VolumeSnapshotContent is gone.", name).next("Take a new snapshot. If Azure still has this one, `azdisk disks -A` lists it.")
	case s.Ready && presence == facts.Absent:
		f = LinkSnapshot.has(SnapshotMissing, "%s says that it is ready, but its snapshot does not exist in Azure.", name).next(replace)
	case stored != nil && (stored.CopyError != "" || stored.State.Is(azure.Failed)):
		f = LinkSnapshot.has(SnapshotFailed, "Azure failed to fill %s.", name).quoting(stored.CopyError).next(replace)
	case s.Error != "" && !s.Ready:
		f = failedCall(LinkSnapshot, snapshotCall, s.Error)
		if f.Summary = name + " is not ready. " + f.Summary; f.Cause == CallFailed {
			f.Cause = SnapshotFailed
		}
	case s.Ready:
		return nil
	case s.Record == "" && age > usualWait:
		f = LinkSnapshot.has(SnapshotOverdue, "Nothing has taken up %s.", name).next("Check that the cluster's snapshot controller runs. The driver's chart does not install it.")
	case age > usualCopy || (presence != facts.Present && age > newResource):
		f = LinkSnapshot.has(SnapshotOverdue, "%s is not ready, and cannot be restored yet.", name).mayClear("a large disk, or a copy to another region, can take hours").
			next("Keep it and the older snapshots. If this shows no progress in a while, read the snapshotter container's log, and take another.")
		if stored != nil && stored.CopyPercent != nil {
			f.Summary += fmt.Sprintf(" Azure has copied %.0f%% of it.", *stored.CopyPercent)
		}
	default:
		f = LinkSnapshot.has(Snapshotting, "%s is being taken.", name).clears("that takes seconds to minutes").next("Wait.")
	}
	return f.since(cmp.Or(f.Since, s.Created))
}

func (d *Diagnosis) explainSnapshot(s *facts.VolumeSnapshot) Chain {
	stored, presence := d.stored(s)
	link := LinkSnapshot.is(okIf(s.Ready), s.Name, cmp.Or(when(s.Ready, "ready"), "not ready"), when(s.Claim != "", "of claim "+s.Claim))
	if stored != nil {
		link = link.named(stored.ID.String())
		link.Detail += fmt.Sprintf(", %d GiB in %s", stored.SizeGiB, stored.Location)
	} else if s.Ready && presence == facts.Unknown {
		link = LinkSnapshot.is(StateUnknown, s.Name, "ready in Kubernetes, and not read in Azure")
	}
	f := d.judgeSnapshot(s)
	return Chain{Title: "VolumeSnapshot " + facts.Key(s.Namespace, s.Name), Links: mark([]Link{link}, f), Finding: f}
}

func (c *chain) snapshots() []*facts.VolumeSnapshot {
	if c.claim == nil {
		return nil
	}
	return c.snapshotsOf[c.claimKey]
}

// checkSnapshots leaves out one that is only being taken: the volume does not wait for that.
func (c *chain) checkSnapshots() *Finding {
	for _, s := range c.snapshots() {
		if f := c.judgeSnapshot(s); f != nil && f.Cause != Snapshotting && c.mayBeOurs(s) {
			return f
		}
	}
	return nil
}

// newestSnapshot is zero if the claim has none that could be restored.
func (c *chain) newestSnapshot() (newest time.Time) {
	for _, s := range c.snapshots() {
		if c.restorable(s) && s.Created.After(newest) {
			newest = s.Created
		}
	}
	return newest
}

func (c *chain) snapshotLink() Link {
	restorable := 0
	for _, s := range c.snapshots() {
		if _, presence := c.stored(s); s.Ready && presence == facts.Unknown && c.mayBeOurs(s) {
			return LinkSnapshot.lacking(s.Name, facts.Unknown)
		} else if c.restorable(s) {
			restorable++
		}
	}
	return LinkSnapshot.is(StateOK, fmt.Sprintf("%d of %d can be restored", restorable, len(c.snapshots())),
		when(restorable > 0, "the newest from "+duration.HumanDuration(max(c.Now.Sub(c.newestSnapshot()), 0))+" ago"))
}
