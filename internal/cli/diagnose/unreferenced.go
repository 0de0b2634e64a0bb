package diagnose

import (
	"cmp"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// unreferencedDisks returns those that Kubernetes made and no longer knows.
func (d *Diagnosis) unreferencedDisks() (disks []*azure.Disk) {
	if !d.Volumes.Complete || !d.Attachments.Complete {
		return nil
	}
	for _, disk := range d.Disks.All() {
		key := disk.ID.Key()
		// One on a VM that is no node is another cluster's, or has been taken over.
		if len(d.volumesOf[key])+len(d.attachmentsOf[key]) == 0 && !disk.OSDisk && d.abandoned(disk.Tags, disk.Created) && (len(disk.Holders) == 0 || d.NodeOf(disk.Holders[0]) != nil) {
			disks = append(disks, disk)
		}
	}
	return disks
}

// unreferencedDisk never advises a deletion: after a cluster is lost, these disks are all that is left of it.
func (d *Diagnosis) unreferencedDisk(disk *azure.Disk) *Finding {
	if f := d.inBin(disk.Tags, disk.ID.Name); f != nil {
		return f
	}
	f := LinkDisk.has(UnreferencedDisk, "No volume refers to disk %s%s.", disk.ID.Name, d.provenance(disk.ID, disk.Tags, "pvc")).
		next("It may be the only copy of its data. %s says how to use it again, and how to give it up safely.", recovery)
	f.SizeGiB, f.Created = disk.SizeGiB, disk.Created
	if made := claimInTags(disk.Tags); made != "" && first(d.volumesFor[made], func(v *facts.Volume) bool { return v.Phase == "Bound" }) != nil {
		f.Summary += " A claim of that name now has another disk."
		f.next("Do not delete it: the claim may have started empty, and this be its real data. If so, `azdisk adopt` swaps it in, as %s says.", recovery)
	}
	if len(disk.Holders) > 0 {
		f.Summary += " It is attached to VM " + disk.Holders[0].ShortName() + ", which may be using it."
	}
	return f
}

func (d *Diagnosis) unreferencedSnapshots() (snapshots []*azure.Snapshot) {
	if !d.SnapshotRecords.Complete {
		return nil
	}
	recorded := map[string]bool{}
	for _, record := range d.SnapshotRecords.All() {
		// A handle may be a bare name, and a record that has none yet shares the end of its name with the snapshot.
		recorded[strings.ToLower(cmp.Or(record.Handle, strings.Replace(record.Name, "snapcontent-", "snapshot-", 1)))] = true
		if id, err := azure.ParseID(record.Handle, azure.TypeSnapshot); err == nil {
			recorded[id.Key()], recorded["to "+strings.ToLower(id.Name)] = true, true
		}
	}
	for _, snapshot := range d.Snapshots.All() {
		// The local half of a copy to another region can be needed for hours.
		name := strings.ToLower(snapshot.ID.Name)
		target, _ := tags.Find(snapshot.Tags, tags.StepTo)
		target = strings.ToLower(cmp.Or(target, strings.TrimPrefix(name, "local_")))
		isStep := target != name && (recorded[target] || recorded["to "+target])
		if !recorded[snapshot.ID.Key()] && !recorded[name] && !isStep && d.abandoned(snapshot.Tags, snapshot.Created) {
			snapshots = append(snapshots, snapshot)
		}
	}
	return snapshots
}

func (d *Diagnosis) unreferencedSnapshot(snapshot *azure.Snapshot) *Finding {
	if f := d.inBin(snapshot.Tags, snapshot.ID.Name); f != nil {
		return f
	}
	f := LinkDisk.has(UnreferencedSnapshot, "No VolumeSnapshotContent refers to snapshot %s%s.", snapshot.ID.Name, d.provenance(snapshot.ID, snapshot.Tags, "snapshot")).
		next("Backup tools keep such snapshots on purpose, and so does a cluster that was lost. Delete it only if you have a newer backup that you trust.")
	if tags.IsUnconfirmed(snapshot.Tags) {
		f.Summary += " It was cut for a group snapshot that was never confirmed, and cannot be restored."
		f.next("The controller deletes it if group snapshots are on and Azure allows it. Otherwise delete it yourself, unless a VolumeGroupSnapshot still waits for it.")
	} else if d.Disks.Find(snapshot.Source.Key()) == nil {
		f.Summary += " Its disk was not found, so it may be the only copy."
	}
	f.SizeGiB, f.Created = snapshot.SizeGiB, snapshot.Created
	return f
}

func (d *Diagnosis) abandoned(tagSet map[string]string, created time.Time) bool {
	_, marked := tags.MarkOf(tagSet)
	return marked || (tags.MadeByKubernetes(tagSet) && d.Now.Sub(created) > newResource)
}

// provenance says what a resource was made for. Outside the cluster's own group, one that names no cluster may be another's.
func (d *Diagnosis) provenance(id azure.ID, tagSet map[string]string, kind string) string {
	namespace, _ := tags.Find(tagSet, "kubernetes.io-created-for-"+kind+"-namespace")
	name, _ := tags.Find(tagSet, "kubernetes.io-created-for-"+kind+"-name")
	return when(name != "", ", made for "+facts.Key(namespace, name)) +
		when(id.Group.Key() != d.Home.Key() && tags.OriginOf(tagSet, false).Cluster == "", ", in resource group "+id.Group.Name+", which other clusters may use")
}
