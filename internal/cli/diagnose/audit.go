package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// newResource is how long a disk or snapshot may wait for its object in Kubernetes.
const newResource = 10 * time.Minute

// purgeDelay is far more than the controller takes to purge what is due.
const purgeDelay = 2 * time.Hour

type audit struct {
	*Diagnosis
	findings []Finding
}

// Audit compares the whole cluster with Azure. It is silent about whatever it could not read, and about work in progress.
func Audit(f *facts.Facts) []Finding {
	a := &audit{Diagnosis: Of(f), findings: []Finding{}}
	for _, node := range f.Nodes.All() {
		a.checkNode(node)
	}
	a.checkVolumes()
	for _, disk := range a.unreferencedDisks() {
		if a.isAstray(disk.Tags) {
			a.add(a.unreferencedDisk(disk), "", disk.ID.String())
		}
	}
	for _, snapshot := range a.unreferencedSnapshots() {
		if a.isAstray(snapshot.Tags) {
			a.add(a.unreferencedSnapshot(snapshot), "", snapshot.ID.String())
		}
	}
	return a.findings
}

// isAstray is false for what is a neighbour's, or in the recycle bin and not long overdue.
func (a *audit) isAstray(tagSet map[string]string) bool {
	mark, marked := tags.MarkOf(tagSet)
	return !a.isNeighbours(tagSet) && (!marked || a.Now.Sub(mark.Due) > purgeDelay)
}

func (a *audit) add(f *Finding, node, resource string) {
	if f != nil {
		f.Node, f.Resource = node, resource
		a.findings = append(a.findings, *f)
	}
}

func (a *audit) checkNode(node *facts.Node) {
	a.checkLUNs(node)
	vm, presence := a.VMOf(node)
	if presence == facts.Absent && slices.ContainsFunc(a.attachmentsOn[node.Name], (*facts.Attachment).Settled) {
		a.add(vmGone(node), node.Name, node.VM.String())
	}
	if vm == nil {
		return
	}
	if vm.State.Is(azure.Failed) {
		a.add(vmFailed(vm).next("Find out what fails:").run("azdisk explain", "node/"+node.Name), node.Name, vm.ID.String())
	}
	recorded, complete := map[string]bool{}, a.Attachments.Complete && a.Volumes.Complete
	for _, attachment := range a.attachmentsOn[node.Name] {
		disk := a.DiskOf(attachment)
		recorded[disk.Key()] = true
		if a.Disks.Presence(disk.Key()) != facts.Absent {
			a.add(Disagreement(a.Facts, node, vm, attachment), node.Name, disk.String())
		}
	}
	foreign := 0
	for _, entry := range vm.DataDisks {
		key := entry.Volume.Key()
		volume := first(a.volumesOf[key], func(v *facts.Volume) bool { return v.Ours })
		switch {
		case entry.Leaving || (recorded[key] && volume != nil):
		case a.Disks.Presence(key) == facts.Absent && vm.State.Settled():
			a.add(deletedDiskListed(node, entry), node.Name, entry.Volume.String())
		case recorded[key]:
		case volume == nil:
			foreign++
		case complete && vm.State.Settled():
			a.add(onlyInAzure(node, "disk "+entry.Volume.Name()+" ("+volume.Title()+")"), node.Name, entry.Volume.String())
		}
	}
	if complete && vm.State.Settled() {
		a.add(a.wrongLimit(node, vm, foreign), node.Name, vm.ID.String())
	}
}

func (a *audit) checkLUNs(node *facts.Node) {
	claims := map[int][]string{}
	for _, attachment := range a.attachmentsOn[node.Name] {
		disk := a.DiskOf(attachment)
		if name := cmp.Or(disk.Name(), attachment.Volume); attachment.Settled() && attachment.LUN != facts.NoLUN && !slices.Contains(claims[attachment.LUN], name) {
			claims[attachment.LUN] = append(claims[attachment.LUN], name)
		}
	}
	for _, lun := range slices.Sorted(maps.Keys(claims)) {
		if disks := claims[lun]; len(disks) > 1 {
			a.add(LinkLUN.has(LUNClaimedTwice, "LUN %d of node %s is claimed for disks %s. A pod could be given the wrong one.", lun, node.Name, strings.Join(disks, " and ")).
				next("See which is really there, before any of their pods restarts:").run("azdisk explain", "node/"+node.Name), node.Name, "")
		}
	}
}

func (a *audit) wrongLimit(node *facts.Node, vm *azure.VM, foreign int) *Finding {
	registration, slots := a.Registrations.Find(node.Name), a.SlotsOf(vm)
	if registration == nil || registration.Limit == 0 || slots == 0 {
		return nil
	}
	// A node cannot say that it has no room: a limit of 0 means no limit.
	room := max(slots-foreign, 1)
	if registration.Limit == room || (registration.Limit < room && !a.limitsFollowSize()) {
		return nil
	}
	return LinkNode.has(WrongAttachLimit, "Node %s offers %d disk slots, and its VM (%s) has %d, of which other disks take %d.", node.Name, registration.Limit, vm.Size, slots, foreign).
		next("Restart the node plugin's pod there, so that it counts again. If that does not help, correct its --volume-attach-limit.")
}

// limitsFollowSize reports whether the node plugins are known not to lower their limits on purpose.
func (a *audit) limitsFollowSize() (known bool) {
	for _, p := range a.Plugins {
		if p.Controller {
			continue
		}
		if !strings.HasPrefix(cmp.Or(p.Flags["volume-attach-limit"], "-1"), "-") || cmp.Or(p.Flags["reserved-data-disk-slot-num"], "0") != "0" {
			return false
		}
		known = true
	}
	return known
}

func (a *audit) checkVolumes() {
	for _, volume := range a.Volumes.All() {
		if r := volume.Replacement; r != nil && r.Ended.IsZero() {
			a.add(replacing(r), "", volume.Disk.String())
		} else if r != nil {
			a.add(diskKept(volume), "", volume.Disk.String())
		}
		if volume.Ours && volume.Phase != "Released" && a.Disks.Presence(volume.Disk.Key()) == facts.Absent {
			f := diskMissing(volume.Disk)
			f.Summary = strings.TrimSuffix(f.Summary, ".") + ", and " + volume.Title() + " needs it."
			a.add(f, "", volume.Disk.String())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.attachmentsOn)) {
		if a.Nodes.Presence(name) == facts.Absent && slices.ContainsFunc(a.attachmentsOn[name], func(at *facts.Attachment) bool {
			return !at.Changed && !at.Deleted.IsZero() && a.Now.Sub(at.Deleted) > newResource
		}) {
			a.add(LinkNode.has(OnlyInKubernetes, "Node %s has left the cluster, and attachments to it remain.", name).next("See what holds them:").run("azdisk explain", "node/"+name), name, "")
		}
	}
}
