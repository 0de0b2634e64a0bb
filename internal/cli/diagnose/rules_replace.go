package diagnose

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
)

// checkReplacement comes first: in the middle of one, a claim is being deleted and its disk named twice, and neither needs mending.
func (c *chain) checkReplacement() *Finding {
	key := c.claimKey
	if key == "" && c.volume != nil {
		key = facts.Key(c.volume.ClaimNamespace, c.volume.ClaimName)
	}
	namespace, name, _ := strings.Cut(key, "/")
	for _, r := range c.replacements {
		if r.Key() == facts.Key(namespace, tags.RealClaim(name)) || (r.Namespace == namespace && strings.HasPrefix(name, "azdisk-"+r.ID)) {
			return replacing(r)
		}
	}
	if c.volume != nil && c.released() && c.volume.Retained && c.volume.Replacement != nil {
		return diskKept(c.volume)
	}
	return nil
}

func replacing(r *facts.Replacement) *Finding {
	f := LinkClaim.has(Replacing, "Claim %s is in the middle of `azdisk %s`%s.", r.Key(), r.Command, when(r.Step != "", ", past its step "+r.Step)).since(r.Started).
		mayClear("if that command is still running").next("Remove no finalizer, and delete nothing. If it has stopped, run it again, with --stop if a pod has the claim, or with --rollback:")
	// The request is of the cluster, so each word is quoted.
	return f.run("azdisk", strings.Fields(r.Request)...)
}

func diskKept(volume *facts.Volume) *Finding {
	r := volume.Replacement
	return LinkVolume.has(DiskKept, "Claim %s had this disk until `azdisk %s` replaced it. It is kept, and paid for.", r.Key(), r.Command).since(r.Ended).
		next("If the claim's data is right, this deletes the kept disk. With --rollback in place of --finish, the claim returns to it:").
		run("azdisk", r.Command, "-n", r.Namespace, r.Selection(), "--finish")
}

func (d *Diagnosis) isKept(disk *azure.Disk) bool {
	return first(d.volumesOf[disk.ID.Key()], func(v *facts.Volume) bool { return v.Replacement != nil }) != nil
}

// inBin is nil for what has no mark.
func (d *Diagnosis) inBin(tagSet map[string]string, name string) *Finding {
	mark, marked := tags.MarkOf(tagSet)
	if !marked {
		return nil
	}
	f := LinkDisk.has(InRecycleBin, "It was deleted, and is in the recycle bin for another %s.", duration.HumanDuration(max(mark.Due.Sub(d.Now), 0))).since(mark.Deleted)
	if d.Now.Sub(mark.Due) > purgeDelay {
		f.Summary = "It is in the recycle bin, and long past its time. If it should go, the controller's log says why it does not."
	}
	return f.next("To bring it back:").run("azdisk undelete", "disk/"+name)
}

// isNeighbours reports whether a disk or snapshot says that it is another cluster's.
func (d *Diagnosis) isNeighbours(tagSet map[string]string) bool {
	owner, _ := tags.Find(tagSet, tags.Cluster)
	if mark, marked := tags.MarkOf(tagSet); marked {
		owner = mark.Cluster
	}
	return owner != "" && d.ClusterID != "" && owner != d.ClusterID
}
