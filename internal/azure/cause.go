package azure

import (
	"net/http"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Cause is why a request failed, as finely as the driver needs to know.
type Cause int

const (
	// CauseNone means that the error did not come from Azure.
	CauseNone Cause = iota
	// CauseOther is a refusal or failure that the driver has no rule for.
	CauseOther
	// CauseNoReply is a lost connection, a timeout or an unreadable reply.
	CauseNoReply
	// CauseServer is a failure on Azure's side that says nothing about the request.
	CauseServer
	CauseThrottled
	CauseUnauthenticated
	// CauseDenied is a missing permission on the resource that the request addresses.
	CauseDenied
	// CauseLinkedDenied is a missing permission on a resource that the request mentions.
	CauseLinkedDenied
	// CauseDenyAssignment is a refusal that no role overrides, as in the node group of AKS Automatic.
	CauseDenyAssignment
	CausePolicy
	CauseLocked
	CauseQuota
	// CauseNotFound is Azure's word that a resource does not exist. After a
	// write to a VM, that resource may be one of its disks.
	CauseNotFound
	// CauseUnsupported means that this cloud or subscription lacks the API.
	CauseUnsupported
	CauseStaleETag
	// CauseConcurrent means that another operation on the resource was running.
	CauseConcurrent
	// CausePreempted means that a newer write replaced ours, which may still take effect.
	CausePreempted
	// CauseVMGoing means that the VM is being deleted, or has been.
	CauseVMGoing
	// CauseGuest is a failure of the VM's agent or extensions, which says nothing about its disks.
	CauseGuest
	CauseHeldElsewhere
	CauseStillDetaching
	CauseLUNTaken
	CauseTooManyDisks
	// CauseDiskAttached refuses to delete a disk that a VM holds.
	CauseDiskAttached
	// CauseNeedsDetach refuses a change that only an unattached disk can take.
	CauseNeedsDetach
)

var reasonOfCause = map[Cause]reason.Reason{
	CauseNoReply:         reason.AzureUnreachable,
	CauseThrottled:       reason.AzureThrottled,
	CauseUnauthenticated: reason.SignInFailed,
	CauseDenied:          reason.PermissionDenied,
	CauseLinkedDenied:    reason.PermissionDenied,
	CauseDenyAssignment:  reason.DenyAssignment,
	CausePolicy:          reason.LockOrPolicy,
	CauseLocked:          reason.LockOrPolicy,
	CauseQuota:           reason.QuotaExceeded,
	CauseNotFound:        reason.NotFound,
	CauseConcurrent:      reason.AzureBusy,
	CausePreempted:       reason.AzureBusy,
	CauseStaleETag:       reason.AzureBusy,
	CauseVMGoing:         reason.VMGone,
	CauseHeldElsewhere:   reason.DiskInUse,
	CauseDiskAttached:    reason.DiskInUse,
	CauseNeedsDetach:     reason.NeedsDetach,
	CauseStillDetaching:  reason.AttachBlocked,
	CauseTooManyDisks:    reason.NodeFull,
}

// causeOfCode is keyed by Azure's error code, in lower case. To have a new code retried, give it one of two causes:
// CauseConcurrent if Azure is busy and has surely done nothing, or CauseServer if it failed and may have done part.
var causeOfCode = map[string]Cause{
	"authorizationfailed":               CauseDenied,
	"linkedauthorizationfailed":         CauseLinkedDenied,
	"denyassignmentauthorizationfailed": CauseDenyAssignment,
	"requestdisallowedbypolicy":         CausePolicy,
	"scopelocked":                       CauseLocked,
	"quotaexceeded":                     CauseQuota,

	"notfound":               CauseNotFound,
	"resourcenotfound":       CauseNotFound,
	"parentresourcenotfound": CauseNotFound,
	"resourcegroupnotfound":  CauseNotFound,

	"invalidresourcetype":        CauseUnsupported,
	"noregisteredproviderfound":  CauseUnsupported,
	"invalidapiversionparameter": CauseUnsupported,

	"preconditionfailed": CauseStaleETag,
	"operationpreempted": CausePreempted,

	"internalservererror":    CauseServer,
	"internalexecutionerror": CauseServer,
	"internaloperationerror": CauseServer,
	"retryableerror":         CauseServer,

	"attachdiskwhilebeingdetached": CauseStillDetaching,

	"changedisksizewhileattachednotallowed":       CauseNeedsDetach,
	"changedisksizewhileattachedforskunotallowed": CauseNeedsDetach,
	"invalidresizeforlargedisks":                  CauseNeedsDetach,
	"liveresizeshareddisknotallowed":              CauseNeedsDetach,
}

// A few codes each cover many causes, which only the message tells apart. A cue
// picks the next step and the wording, and is never proof that a change was made.
var cues = []struct {
	fragment string
	cause    Cause
}{
	{"already attached to vm", CauseHeldElsewhere},
	{"already owned by vm", CauseHeldElsewhere},
	{"is attached to vm", CauseDiskAttached},
	{"maximum number of data disks", CauseTooManyDisks},
	{"at lun", CauseLUNTaken},
	{"same lun", CauseLUNTaken},
	{"marked for deletion", CauseVMGoing},
	{"not an active", CauseVMGoing},
	{"concurrent request", CauseConcurrent},
	{"another operation", CauseConcurrent},
	{"exceeding approved", CauseQuota},
	{"not enabled for using the attach detach", CauseUnsupported},
	{"attach detach data disks api is not enabled", CauseUnsupported},
}

var vagueCodes = map[string]bool{
	"operationnotallowed": true, "invalidparameter": true, "badrequest": true, "conflict": true, "conflictinguserinput": true,
}

func classify(e *Error) Cause {
	// The status comes first, so that no body can turn these into "not found".
	switch {
	case e.Status == http.StatusTooManyRequests:
		return CauseThrottled
	case e.Status == http.StatusUnauthorized:
		return CauseUnauthenticated
	case e.Status == http.StatusMethodNotAllowed || e.Status == http.StatusNotImplemented:
		return CauseUnsupported
	case e.Status == http.StatusRequestTimeout || e.Status >= http.StatusInternalServerError:
		return CauseServer
	}
	cause := causeOfBody(e)
	switch {
	case e.Status == http.StatusForbidden && strings.Contains(strings.ToLower(e.Message), "deny assignment"):
		return CauseDenyAssignment
	case e.Status == http.StatusForbidden && (cause == CauseOther || cause == CauseNotFound):
		return CauseDenied
	case cause == CauseNotFound && e.Status != http.StatusNotFound && !e.Accepted:
		return CauseOther
	}
	return cause
}

func causeOfBody(e *Error) Cause {
	code, inner := strings.ToLower(e.Code), strings.ToLower(e.InnerCode)
	if cause, ok := causeOfCode[code]; ok {
		return cause
	}
	if cause, ok := causeOfCode[inner]; ok && cause != CauseNotFound {
		return cause
	}
	for _, prefix := range []string{"vmextension", "vmagent", "osprovisioning"} {
		if strings.HasPrefix(code, prefix) {
			return CauseGuest
		}
	}
	if vagueCodes[code] {
		message := strings.ToLower(e.Message)
		for _, cue := range cues {
			if strings.Contains(message, cue.fragment) {
				return cue.cause
			}
		}
	}
	if code == "conflict" {
		return CauseConcurrent
	}
	return CauseOther
}
