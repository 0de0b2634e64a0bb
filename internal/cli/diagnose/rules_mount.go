package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// checkMount covers the node's part, once the disk is attached.
func (c *chain) checkMount() *Finding {
	switch {
	case !c.attached():
		return nil
	case c.wanted() && c.pod.Started:
		return cmp.Or(c.checkHealth(), c.failedVM(), c.pluginDown(c.nodeName))
	case c.pluginDown(c.nodeName) != nil:
		return c.pluginDown(c.nodeName)
	case !c.wanted():
		return c.checkUnmount()
	}
	failure := latest(c.EventsOn("Pod", c.pod.Namespace, c.pod.Name, c.pod.UID), func(e facts.Event) bool {
		return withReason("FailedMount", "FailedMapVolume")(e) && (c.volume == nil || strings.Contains(e.Message, `"`+c.volume.Name+`"`)) && !e.Last.Before(c.attachment.Created)
	})
	plugin := latest(c.nodeEvents(), c.aboutDisk)
	if f := cmp.Or(c.nodeReport(failure), c.nodeReport(plugin)); f != nil {
		return f
	}
	if failure.Message != "" {
		return LinkMount.has(MountFailed, "The node could not mount the disk.").quoting(wording(failure.Message)).mayClear("the kubelet retries every two minutes").
			next("Act on the error. The node plugin's log has the whole call.")
	}
	f := LinkMount.has(Mounting, "The disk is attached, and nothing says that mounting it failed.")
	if c.Now.Sub(c.began()) > usualWait {
		return f.mayClear("the pod may be waiting for something else").next("Read the pod's events:").run("kubectl describe pod -n", c.pod.Namespace, c.pod.Name)
	}
	return c.inProgress(f, "that takes seconds")
}

// nodeReport reads the node plugin's words, from its own event or the kubelet's.
func (c *chain) nodeReport(e facts.Event) *Finding {
	message := wording(e.Message)
	if c.aboutDisk(e) {
		_, message, _ = strings.Cut(e.Message, ": ")
	}
	why := cmp.Or(reason.In(message), reasonOf(e))
	if slices.Contains(reason.NodeRefusals, why) {
		f := LinkMount.has(NodeRefused, "The node refuses the device, to keep data safe: %s.", why).quoting(message).because(why).asTheManualSays("")
		f.Next += " Do not format or detach the disk in any other way."
		if why.Transient() {
			f.mayClear("the kubelet retries, and the node looks again each time")
		}
		return f
	}
	if why == reason.SlowJob {
		return LinkMount.has(SlowFilesystemJob, "The node is checking, formatting or growing the filesystem.").quoting(message).
			clears("the pod starts when that ends").next("Wait. Deleting the pod or the plugin only starts it again.")
	}
	return nil
}

// checkUnmount covers an attachment that no pod wants any more.
func (c *chain) checkUnmount() *Finding {
	if c.Lacks(facts.Kubernetes) {
		return nil // The pod may just not have been read.
	}
	if c.pod == nil && !c.node.Reports(c.target) {
		return LinkAttachment.has(Detaching, "No pod uses the disk on node %s.", c.nodeName).clears("Kubernetes is about to detach it").next("Wait.")
	}
	refused := latest(c.nodeEvents(), func(e facts.Event) bool { return c.aboutDisk(e) && c.Now.Sub(e.Last) < recent })
	if f := c.nodeReport(refused); f != nil && f.Cause == NodeRefused {
		return f.since(refused.First)
	}
	f := LinkMount.has(Unmounting, "Node %s has not unmounted the disk yet.", c.nodeName)
	if c.pod == nil || c.Now.Sub(c.began()) > usualWait {
		return f.mayClear("once nothing on the node holds it").next("If it lasts, look for what holds the pod or the mount, in the kubelet's and the node plugin's logs.")
	}
	return f.clears("once the pod has stopped").next("Wait.")
}

// fullFrom is the percentage from which a database may fail to write: PostgreSQL needs 16 MiB at a time.
const fullFrom = 95

// volumeReport returns the node's word on the volume, if it has one. doubt says why that may not be the whole truth.
func (c *chain) volumeReport() (_ *health.VolumeReport, doubt string) {
	registration, plugin := c.Registrations.Find(c.nodeName), c.pluginOn[c.nodeName]
	if registration == nil || registration.Report == nil || (plugin.of != nil && plugin.of.Flags["report"] != "true") {
		return nil, "the node's plugin gives no report"
	}
	report := registration.Report.Volume(c.target)
	switch {
	case registration.Asked && !registration.Answered:
		return report, "the node's plugin does not answer"
	case !registration.Answered && (!plugin.Ready || c.node == nil || !c.node.Ready):
		return report, "the node's report may be out of date"
	case report == nil:
		return nil, "the node's report lacks this volume"
	case report.Unchecked:
		return report, "the node could not check it: it may be hanging"
	}
	return report, ""
}

// checkHealth goes by the node's report. Only a plugin that gives none is judged by its events.
func (c *chain) checkHealth() *Finding {
	report, _ := c.volumeReport()
	if report == nil {
		return c.checkHealthEvents()
	}
	if len(report.Troubles) > 0 {
		// A changed device is the one that does more harm with each write.
		trouble := report.Troubles[max(0, slices.IndexFunc(report.Troubles, func(t health.Trouble) bool { return t.Reason == reason.DeviceChanged }))]
		return unhealthy(trouble.Reason, trouble.Message).since(trouble.Since)
	}
	if f := c.checkAccess(report.Mount); f != nil {
		return f
	}
	usage := cmp.Or(report.Usage, &health.Usage{})
	var f *Finding
	switch {
	case usage.Percent() >= fullFrom:
		f = LinkMount.has(VolumeFull, "The filesystem is %d%% full.", usage.Percent())
	case usage.InodePercent() >= fullFrom:
		f = LinkMount.has(VolumeFull, "The filesystem has used %d%% of its inodes. Without one, no file can be made.", usage.InodePercent())
	default:
		return nil
	}
	const careful = "Do not delete a database's files to make room, least of all its log."
	if c.claim == nil || c.claim.CapacityBytes == 0 {
		return f.next("Grow the disk. %s", careful)
	} else if growth := c.checkGrowth(); growth != nil {
		growth.Summary = f.Summary + " " + growth.Summary
		return growth
	}
	return f.next("%s Grow the volume, which its pods do not notice. A disk never shrinks again:", careful).run(c.askForSize(2 * c.claim.CapacityBytes))
}

// checkAccess finds what keeps a pod from a filesystem that is sound.
func (c *chain) checkAccess(mount *health.Mount) *Finding {
	if mount == nil || c.claim == nil || c.pod == nil || c.pod.Ended || !c.pod.Deleted.IsZero() {
		return nil
	}
	switch {
	// Only an answer is surely newer than the pod.
	case c.Registrations.Find(c.nodeName).Answered && slices.Contains(c.pod.Mounted, c.claim.Name) && !slices.Contains(mount.Pods, c.pod.UID):
		return LinkMount.has(MountLost, "Pod %s has lost its mount of the volume, or the directory of its subPath. What it writes may not reach the disk.", c.pod.Name).
			next("With `kubectl cp`, save whatever it has written there since. Then have the pod made again:").run("kubectl delete pod -n", c.pod.Namespace, c.pod.Name)
	case mount.Frozen:
		return LinkMount.has(WritesBlocked, "The filesystem is frozen, so every write waits.").mayClear("a backup freezes it for a few seconds").
			next("If no backup is running, thaw it with `fsfreeze --unfreeze` on its mount on node %s.", c.nodeName)
	case mount.Immutable:
		return LinkMount.has(WritesBlocked, "The filesystem's top directory is immutable, so not even root can make a file there.").
			next("Unless that is meant, run `chattr -R -i` on its mount on node %s.", c.nodeName)
	case mount.RootOnly && slices.Contains(c.pod.UserWrites, c.claim.Name):
		return LinkMount.has(WritesBlocked, "Only root may write to the filesystem, and pod %s runs as another user.", c.pod.Name).
			next("Set securityContext.fsGroup in the pod's template. If it only reads, mount the volume with readOnly.")
	case mount.Options != nil && c.volume != nil && slices.ContainsFunc(health.OptionIDs(c.volume.MountOptions), func(id string) bool { return !slices.Contains(mount.Options, id) }):
		return LinkMount.has(OptionsUntried, "Volume %s has mount options that the filesystem was not mounted with. If one is wrong, the next mount fails.", c.volume.Name).
			next("Check the volume's mountOptions. At a quiet time, stop its pods until it is unmounted, and start them.")
	}
	return nil
}

func (c *chain) askForSize(bytes int64) string {
	return (&Finding{}).run("kubectl patch pvc -n", c.claim.Namespace, c.claim.Name, "-p",
		`{"spec":{"resources":{"requests":{"storage":"`+quantity(bytes)+`"}}}}`).Command
}

func quantity(bytes int64) string { return resource.NewQuantity(bytes, resource.BinarySI).String() }

// healthSteps are those of a volume that broke while in use. The manual's rows for these reasons are first of all about a refused call.
var healthSteps = map[reason.Reason]string{
	reason.BrokenMount:        "Stop its pods until the volume is unmounted, then start them.",
	reason.NotStaged:          "Stop its pods until the volume is unmounted, then start them.",
	reason.DeviceChanged:      "Stop its pods at once: they may be writing to another disk.",
	reason.FilesystemReadOnly: "Take a snapshot, since the filesystem may be repaired at its next mount. Then stop its pods until the volume is unmounted, and start them.",
	reason.FilesystemErrors:   "Take a snapshot, then have the filesystem checked, as " + reason.Manual + " says.",
}

func unhealthy(why reason.Reason, message string) *Finding {
	f := LinkMount.has(Unhealthy, "The volume has broken while in use: %s.", why).quoting(message).because(why).asTheManualSays("Act on the report.")
	return f.next("%s", cmp.Or(healthSteps[why], f.Next))
}

// checkHealthEvents reads the events that a node repeats every five minutes while they hold.
func (c *chain) checkHealthEvents() *Finding {
	events := c.claimEvents()
	report := latest(events, func(e facts.Event) bool {
		recovery := latest(events, func(other facts.Event) bool {
			return reasonOf(other) == reason.VolumeRecovered && strings.HasPrefix(other.Message, e.Reason+" ")
		})
		return healthSteps[reasonOf(e)] != "" && c.Now.Sub(e.Last) < recent && !recovery.Last.After(e.Last)
	})
	if report.Reason == "" {
		return nil
	}
	return unhealthy(reasonOf(report), report.Message).since(report.First)
}
