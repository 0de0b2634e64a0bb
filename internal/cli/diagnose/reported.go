package diagnose

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// usualWait is far longer than a healthy step takes.
	usualWait = 2 * time.Minute
	// recent is how long an event speaks for the present. The kubelet retries every two minutes, and updates its events less often.
	recent = 10 * time.Minute
)

var rpcPrefix = regexp.MustCompile(`^.*?rpc error: code = \w+ desc = `)

// wording drops what the sidecars and the kubelet put before the driver's own words.
func wording(message string) string { return rpcPrefix.ReplaceAllString(message, "") }

func reasonOf(e facts.Event) reason.Reason { return reason.Reason(e.Reason) }

// obstacleIn reads the reason of the controller's error for what only the controller
// can see: the operator's identity has other rights and budgets.
func obstacleIn(link LinkName, message string) *Finding {
	return obstacle(link, reason.In(message), wording(message))
}

func obstacle(link LinkName, why reason.Reason, message string) *Finding {
	var f *Finding
	switch why {
	case reason.AzureThrottled:
		f = throttled(link)
	case reason.DenyAssignment:
		f = link.has(LockOrPolicy, "A deny assignment forbids the change, whatever the controller's role.").
			next("Have its owner lift it. On AKS, set the node resource group's restriction level to Unrestricted; AKS Automatic does not allow that.")
	case reason.PermissionDenied:
		f = link.has(PermissionDenied, "The controller's identity lacks a permission in Azure.").
			next("Grant it the action that Azure names. The call is then retried, with no restart. This checks the whole role:").run("azdisk preflight --cloud-config azure.json")
	case reason.SignInFailed:
		f = link.has(SignInFailed, "The controller cannot sign in to Azure.").
			next("Renew the secret, certificate or federated credential in its cloud configuration. It is read again with no restart.")
	case reason.LockOrPolicy:
		f = link.has(LockOrPolicy, "A management lock or an Azure policy forbids the change.").
			next("Ask the owner of the lock or policy that Azure names to exempt the cluster's resources.")
	case reason.QuotaExceeded:
		f = link.has(QuotaExceeded, "The subscription's quota for this kind of disk is used up.").
			next("Ask Azure for more. A disk that nothing refers to also counts, but may be the only copy of its data. This shows them all:").run("azdisk disks -A")
	case reason.AzureUnreachable:
		f = link.has(AzureUnreachable, "The controller gets no useful answer from Azure.").mayClear("it retries, and succeeds once Azure answers").
			next("Check Azure's status for the region, and the controller's network and proxy.")
	default:
		return nil
	}
	return f.quoting(message).because(why)
}

func throttled(link LinkName) *Finding {
	return link.has(Throttled, "The controller is waiting for Azure's request budget.").clears("it goes on when the budget refills").
		next("Wait: more requests only prolong it. If it recurs, look for other clients of the same identity or VM.")
}

// A call is something that a sidecar asks of the controller.
type call struct{ what, sidecar string }

var (
	createCall   = call{"create the disk", "provisioner"}
	deleteCall   = call{"delete the disk", "provisioner"}
	attachCall   = call{"attach the disk", "attacher"}
	detachCall   = call{"detach the disk", "attacher"}
	growCall     = call{"grow the volume", "resizer"}
	changeCall   = call{"change the disk", "resizer"}
	snapshotCall = call{"take the snapshot", "snapshotter"}
)

// failedCall reports an error that the facts say no more about. It is nil for an empty message.
func failedCall(link LinkName, c call, message string) *Finding {
	if f := obstacleIn(link, message); f != nil || message == "" {
		return f
	}
	why := reason.In(message)
	f := link.has(cmp.Or(CauseOf(why), CallFailed), "The last attempt to %s failed.", c.what).quoting(wording(message)).because(why)
	if why == "" || why.Transient() {
		f.mayClear("Kubernetes retries it")
	}
	if why == "" && !strings.Contains(message, "rpc error") {
		return f.next("Act on the error. It is Kubernetes' own, and the driver was not called: the %s container's log has more.", c.sidecar)
	}
	return f.asTheManualSays("Act on the error. The controller's log has the whole call.")
}

// latest returns the most recent of the events that match, or a zero one.
func latest(events []facts.Event, match func(facts.Event) bool) facts.Event {
	if i := slices.IndexFunc(events, match); i >= 0 {
		return events[i]
	}
	return facts.Event{}
}

func withReason(reasons ...string) func(facts.Event) bool {
	return func(e facts.Event) bool { return slices.Contains(reasons, e.Reason) }
}

func (c *chain) claimEvents() []facts.Event {
	if c.claim == nil {
		return nil
	}
	return c.EventsOn("PersistentVolumeClaim", c.claim.Namespace, c.claim.Name, c.claim.UID)
}

// nodeEvents returns the node's events since the present wait began.
func (c *chain) nodeEvents() []facts.Event {
	began := c.began()
	return slices.DeleteFunc(c.EventsOn("Node", "", c.nodeName, ""), func(e facts.Event) bool { return e.Last.Before(began) })
}

// aboutDisk reports whether the node plugin's event concerns this chain's disk.
func (c *chain) aboutDisk(e facts.Event) bool {
	return strings.HasPrefix(strings.ToLower(e.Message), "volume "+strings.ToLower(c.target.String())+": ")
}

// controllerDown reports a controller that has no ready replica, or has not noticed its work.
func (c *chain) controllerDown(link LinkName, noticed bool) *Finding {
	controllers := slices.DeleteFunc(slices.Clone(c.Plugins), func(p facts.Plugin) bool { return !p.Controller })
	if len(controllers) > 0 && !slices.ContainsFunc(controllers, func(p facts.Plugin) bool { return p.Ready > 0 }) {
		p := controllers[0]
		return link.has(ControllerNotRunning, "The driver's controller has no ready replica.").
			next("Find out why its pods do not run:").run("kubectl describe "+p.Resource+" -n", p.Namespace, p.Name)
	}
	if !noticed && c.Now.Sub(c.began()) > usualWait {
		return link.has(ControllerNotRunning, "No controller has taken up this work.").
			next("Check that the controller of %s and its sidecars are running, and that one replica holds the Lease.", c.Driver)
	}
	return nil
}

// inProgress is a step that nothing is known to hold up. It stops being reassuring after a while.
func (c *chain) inProgress(f *Finding, prospect string) *Finding {
	if began := c.began(); began.IsZero() || c.Now.Sub(began) <= usualWait {
		return f.clears(prospect).next("Wait.")
	}
	return f.mayClear("no error is recorded, but it takes longer than usual").next("Read the driver's log for this disk, and run this again.")
}
