package vmset

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// writeLimit bounds the writes that one attach can be part of, whatever goes wrong.
	writeLimit = 16
	// rollbackLimit bounds the attempts to take a failed attach off the VM.
	rollbackLimit = 3
	// longThrottle is the longest Retry-After that a call sits out.
	longThrottle = time.Minute
)

// failedWrite is a write that did not plainly succeed.
type failedWrite struct {
	plan
	// err is nil if Azure reported success but not the LUNs that were planned.
	err error
}

// remedy is what is done about the requests that a write left unfinished.
type remedy string

const (
	// writeAgain plans them afresh, at once.
	writeAgain remedy = "writeAgain"
	// retryLater is for a failure that says nothing about the VM or its disks.
	retryLater remedy = "retryLater"
	// backOffAll is for a failure that any disk would meet.
	backOffAll remedy = "backOffAll"
	// findBadDisk looks for the disk that spoils the write, among the VM's or the write's own.
	findBadDisk remedy = "findBadDisk"
	giveUp      remedy = "giveUp"
)

// classifyFailure picks the remedy for a write, given its open requests and the VM as it was read afterwards. It is pure.
func classifyFailure(write failedWrite, open []*request, vm azure.VM, size azure.Size) remedy {
	failure, fromAzure := errors.AsType[*azure.Error](write.err)
	switch {
	case write.err == nil:
		return writeAgain
	case !fromAzure:
		return giveUp
	case failure.Transient():
		return retryLater
	case failure.Cause == azure.CauseServer && open[0].writes == 0:
		// Azure's own failure in mid-operation gets the benefit of the doubt once.
		return retryLater
	case !failure.Accepted && disksChanged(write.change.VM, vm):
		return writeAgain
	case failure.Cause == azure.CauseTooManyDisks && size.MaxDataDisks > 0 && open[0].retries < transientBackoff.Retries:
		// By the size's own limit there was room, so the read may trail someone else's attach.
		return retryLater
	case concernsWholeVM(failure, open) || deniesInheritedKeys(failure, vm, open):
		return backOffAll
	}
	return findBadDisk
}

// handleFailedWrite applies the remedy for the last write, now that the VM has been read again.
func (q *queue) handleFailedWrite(ctx context.Context, v view) {
	write := *q.failed
	q.failed = nil
	open := unanswered(write.requests)
	if len(open) == 0 {
		return
	}
	err := write.err
	if err == nil {
		err = reason.AzureViewLags.Errorf("Azure reports success, but VM %s does not show it", q.id.ShortName())
	}
	failure, _ := errors.AsType[*azure.Error](err)
	switch classifyFailure(write, open, v.VM, q.sizes.of(v.VM)) {
	case writeAgain:
		q.countWrite(open, err)
	case retryLater:
		for _, r := range open {
			q.retryLater(r, err)
		}
	case backOffAll:
		for _, r := range open {
			q.backOffDisk(r, v, failure)
		}
	case findBadDisk:
		if !q.clearObstacles(ctx, v, write, failure, open) {
			q.isolateBadDisks(v, failure, open)
		}
	case giveUp:
		failAll(open, err)
	}
}

func failAll(requests []*request, err error) {
	for _, r := range requests {
		r.fail(err)
	}
}

// countWrite fails the requests that have been in too many writes. The rest are planned afresh in this round.
func (q *queue) countWrite(requests []*request, err error) {
	for _, r := range requests {
		if r.writes++; r.writes >= writeLimit+q.backoff.Retries {
			r.fail(asVMFailure(err))
		}
	}
}

// retryLater backs a request off after a failure that was not its disk's fault.
func (q *queue) retryLater(r *request, err error) {
	backoff, cause := transientBackoff, azure.CauseOf(err)
	if r.goal() == detached {
		backoff = q.backoff
	}
	if cause == azure.CauseThrottled {
		q.recordThrottle(r.member.Node)
	}
	r.writes++
	r.retries++
	// After a 429 the budget holds the next write back. After a first lost race the VM has just been read, and is idle.
	needsPause := cause != azure.CauseThrottled && (r.retries > 1 || (cause != azure.CauseStaleETag && cause != azure.CausePreempted))
	switch {
	case r.retries > backoff.Retries || throttledForLong(err):
		r.fail(fault.Unavailable.Errorf("%w", err))
	case needsPause:
		q.backOff(r, time.Now().Add(backoff.delay(r.retries)), err)
	}
}

// backOffDisk holds one disk to blame for a failure, so that the VM's other disks go on without it.
func (q *queue) backOffDisk(r *request, v view, failure *azure.Error) {
	err := explain(failure, v.VM)
	entry, listed := v.DataDisk(r.volume)
	r.writes++
	switch {
	case r.goal() == detached:
		q.backOffDetach(r, err)
	case r.kind == kindRollback || entry.Leaving:
		if r.rollbacks++; r.rollbacks >= rollbackLimit || needsOperator(err) {
			stuck := fault.Unavailable.Errorf("the disk is stuck half attached to VM %s: %w", q.id.ShortName(), err)
			r.fail(unlessLasting(reason.AttachStuck, err).Mark(errors.Join(r.errAfterRollback, stuck)))
			return
		}
		q.backOff(r, time.Now().Add(q.backoff.delay(r.rollbacks)), err)
	default:
		err = markMisfit(err, FitOf(r.disk.Disk, v.VM, q.sizes.of(v.VM)), failure)
		q.memory.record(r.volume).fail(attached, err, badDiskBackoff)
		if listed && safeToRemove(r, v, &q.memory) {
			r.kind, r.errAfterRollback = kindRollback, err
			return
		}
		r.fail(err)
	}
}

func throttledForLong(err error) bool {
	failure, ok := errors.AsType[*azure.Error](err)
	return ok && failure.Cause == azure.CauseThrottled && failure.RetryAfter > longThrottle
}

// disksChanged reports whether someone else changed the VM's disks after a write was planned.
func disksChanged(planned, now azure.VM) bool {
	return planned.VMID != now.VMID || !slices.EqualFunc(planned.DataDisks, now.DataDisks, func(a, b azure.DataDisk) bool {
		return a.LUN == b.LUN && a.Leaving == b.Leaving && a.Volume.Key() == b.Volume.Key()
	})
}

// concernsWholeVM reports whether a failure would meet any disk, so that looking for a bad one would only waste writes.
func concernsWholeVM(failure *azure.Error, requests []*request) bool {
	switch failure.Cause {
	case azure.CauseDenied, azure.CauseDenyAssignment, azure.CauseUnauthenticated, azure.CauseUnsupported, azure.CauseGuest:
		return true
	case azure.CauseLocked:
		return len(namedIn(failure, requests)) == 0
	}
	return deniesVMLinks(failure)
}

// deniesVMLinks reports a missing right on the VM's network or identity, which an update of the whole VM needs.
func deniesVMLinks(failure *azure.Error) bool {
	return failure.Cause == azure.CauseLinkedDenied && (failure.Names("Microsoft.Network") || failure.Names("Microsoft.ManagedIdentity"))
}

// deniesInheritedKeys reports a missing right on the OS disk's key set, which every disk with none of its own inherits.
func deniesInheritedKeys(failure *azure.Error, vm azure.VM, requests []*request) bool {
	return namesKeysOf(failure, vm) &&
		!slices.ContainsFunc(requests, func(r *request) bool { return r.goal() != attached || r.disk.Encryption.SetID != "" })
}

func namesKeysOf(failure *azure.Error, vm azure.VM) bool {
	return failure.Cause == azure.CauseLinkedDenied && vm.OSDiskEncryptionSetID != "" && failure.Names(path.Base(vm.OSDiskEncryptionSetID))
}

// namedIn returns the requests whose disk, or whose disk's key set, the failure mentions.
func namedIn(failure *azure.Error, requests []*request) []*request {
	return matching(requests, func(r *request) bool {
		return failure.Names(r.volume.Name()) || (r.disk.Encryption.SetID != "" && failure.Names(path.Base(r.disk.Encryption.SetID)))
	})
}

// needsOperator reports whether retrying within the call is pointless.
func needsOperator(err error) bool {
	cause := azure.CauseOf(err)
	return fault.Is(err, fault.Denied) || fault.Is(err, fault.Unauthenticated) || cause == azure.CauseLocked || cause == azure.CausePolicy
}

// unlessLasting keeps the reason of a cause that needs an operator from being hidden behind that of a wait.
func unlessLasting(wait reason.Reason, cause error) reason.Reason {
	if needsOperator(cause) {
		return reason.Of(cause)
	}
	return wait
}

// explain words a failed write for the caller.
func explain(failure *azure.Error, vm azure.VM) error {
	if failure.Cause == azure.CauseGuest && vm.Runtime != nil && len(vm.Runtime.FailedExtensions) > 0 {
		return reason.ExtensionFailed.Errorf("extension %s fails every update of VM %s; repair or remove it: %w",
			strings.Join(vm.Runtime.FailedExtensions, ", "), vm.ID.ShortName(), failure)
	}
	if namesKeysOf(failure, vm) {
		return fmt.Errorf("a data disk inherits the key set of its VM's OS disk; grant Microsoft.Compute/diskEncryptionSets/read on %s: %w",
			vm.OSDiskEncryptionSetID, failure)
	}
	return asVMFailure(failure)
}

// asVMFailure corrects the kinds that would mislead after a write to a VM. A 404
// may be about any disk, and only a full node may be called exhausted.
func asVMFailure(err error) error {
	switch kind := fault.KindOf(err); {
	case kind == fault.NotFound:
		return reason.AzureFailed.Errorf("%w", err)
	case kind == fault.Invalid:
		return reason.AzureRefused.Errorf("%w", err)
	case kind == fault.Exhausted && azure.CauseOf(err) != azure.CauseTooManyDisks:
		return fault.Precondition.Errorf("%w", err)
	}
	return err
}
