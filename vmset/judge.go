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
)

const (
	// writeLimit bounds the writes that one attach can be part of, whatever goes wrong.
	writeLimit = 16
	// withdrawalLimit bounds the attempts to take a failed attach off the VM.
	withdrawalLimit = 3
)

// judge decides what becomes of the requests that a write left unfinished, now that the VM has been read again.
func (q *queue) judge(ctx context.Context, v view) {
	failed := q.failed
	q.failed = nil
	open := slices.DeleteFunc(slices.Clone(failed.trial), func(r *request) bool { return r.done })
	if len(open) == 0 {
		return
	}
	failure, fromAzure := errors.AsType[*azure.Error](failed.err)
	switch {
	case failed.err == nil:
		q.each(open, fault.Unavailable.Errorf("Azure reports success, but VM %s does not show it", q.id.ShortName()), q.again)
	case !fromAzure:
		q.each(open, failed.err, (*request).fail)
	case passing(failure) || (failure.Cause == azure.CauseServer && open[0].attempts == 0):
		q.each(open, failure, q.postpone)
	case !failure.Accepted && moved(failed.change.VM, v.VM):
		q.each(open, failure, q.again)
	case failure.Cause == azure.CauseTooManyDisks && q.sizes.of(v.VM).MaxDataDisks > 0 && open[0].setbacks < passingBackoff.Retries:
		// By the size's own limit there was room, so the read may trail someone else's attach.
		q.each(open, failure, q.postpone)
	case concernsWholeVM(failure, open) || deniesInheritedKeys(failure, v.VM, open):
		err := explain(failure, v)
		q.each(open, err, func(r *request, err error) { q.blame(r, v, err) })
	case q.findObstacles(ctx, v, failed, failure, open):
	default:
		q.narrow(v, failure, open)
	}
}

func (q *queue) each(requests []*request, err error, do func(*request, error)) {
	for _, r := range requests {
		do(r, err)
	}
}

// passing reports whether the same write could succeed later.
func passing(failure *azure.Error) bool {
	switch failure.Cause {
	case azure.CauseThrottled, azure.CauseNoReply, azure.CausePreempted, azure.CauseConcurrent, azure.CauseStaleETag, azure.CauseVMGoing:
		return true
	}
	return failure.Cause == azure.CauseServer && !failure.Accepted
}

func throttledForLong(err error) bool {
	failure, ok := errors.AsType[*azure.Error](err)
	return ok && failure.Cause == azure.CauseThrottled && failure.RetryAfter > time.Minute
}

// moved reports whether someone else changed the VM's disks after a write was planned.
func moved(planned, now azure.VM) bool {
	return planned.VMID != now.VMID || !slices.EqualFunc(planned.DataDisks, now.DataDisks, func(a, b azure.DataDisk) bool {
		return a.LUN == b.LUN && a.Leaving == b.Leaving && a.Volume.Key() == b.Volume.Key()
	})
}

// concernsWholeVM reports whether a failure would meet any disk, so that looking for a culprit would only waste writes.
func concernsWholeVM(failure *azure.Error, trial []*request) bool {
	switch failure.Cause {
	case azure.CauseDenied, azure.CauseDenyAssignment, azure.CauseUnauthenticated, azure.CauseUnsupported, azure.CauseGuest:
		return true
	case azure.CauseLocked:
		return len(named(failure, trial)) == 0
	}
	return deniesVMLinks(failure)
}

// deniesVMLinks reports a missing right on the VM's network or identity, which an update of the whole VM needs.
func deniesVMLinks(failure *azure.Error) bool {
	return failure.Cause == azure.CauseLinkedDenied && (failure.Names("Microsoft.Network") || failure.Names("Microsoft.ManagedIdentity"))
}

// deniesInheritedKeys reports a missing right on the OS disk's key set, which every disk with none of its own inherits.
func deniesInheritedKeys(failure *azure.Error, vm azure.VM, trial []*request) bool {
	return namesKeysOf(failure, vm) && !slices.ContainsFunc(trial, func(r *request) bool { return r.goal != attached || r.disk.EncryptionSetID != "" })
}

func namesKeysOf(failure *azure.Error, vm azure.VM) bool {
	return failure.Cause == azure.CauseLinkedDenied && vm.OSDiskEncryptionSetID != "" && failure.Names(path.Base(vm.OSDiskEncryptionSetID))
}

// named returns the requests whose disk, or whose disk's key, the failure mentions.
func named(failure *azure.Error, trial []*request) []*request {
	return slices.DeleteFunc(slices.Clone(trial), func(r *request) bool {
		keySet := r.disk.EncryptionSetID[strings.LastIndexByte(r.disk.EncryptionSetID, '/')+1:]
		return !failure.Names(r.volume.Name()) && (keySet == "" || !failure.Names(keySet))
	})
}

// narrow closes in on the disk that failed a write: by Azure's word, by the
// host's, or else by halving the batch, which finds one among n in log n writes.
func (q *queue) narrow(v view, failure *azure.Error, open []*request) {
	if q.retryWithLowerLUNs(failure) {
		q.each(open, failure, q.again)
		return
	}
	err := explain(failure, v)
	suspects := named(failure, open)
	if len(suspects) == 0 {
		suspects = slices.DeleteFunc(slices.Clone(open), func(r *request) bool {
			entry, listed := v.DataDisk(r.volume)
			return !listed || !failure.Accepted || v.Runtime.Disk(entry.Name) != azure.DiskFailed
		})
	}
	if len(suspects) == 0 {
		suspects = open
	}
	// Forced detaches cannot wait their turn in a search, and Azure tries each of them anyway.
	allStuck := failure.Accepted && !slices.ContainsFunc(suspects, func(r *request) bool {
		entry, _ := v.DataDisk(r.volume)
		return r.goal != detached || !entry.Leaving || q.memory.peek(r.volume).failing != detached
	})
	found := len(suspects) == 1 || allStuck
	for _, r := range q.open() {
		switch inTrial := slices.Contains(open, r); {
		case slices.Contains(suspects, r) && found:
			r.suspicion = unsuspected
		case slices.Contains(suspects, r):
			r.suspicion = suspected
			q.again(r, err)
		case inTrial:
			r.suspicion = cleared
			q.again(r, err)
		case r.suspicion == suspected:
			r.suspicion = cleared
		}
	}
	if found {
		q.convict(v, failure, suspects, len(named(failure, suspects)) > 0)
	}
}

// convict blames the culprits. Two that fail alike, unnamed and with no success
// between, point at the VM instead, and then the rest of the batch is spared the search.
func (q *queue) convict(v view, failure *azure.Error, culprits []*request, byName bool) {
	err := explain(failure, v)
	if failure.Cause == azure.CauseTooManyDisks && len(v.DataDisks) > 0 {
		q.memory.fullAt, q.memory.fullUntil = len(v.DataDisks), time.Now().Add(staleWindow)
		q.each(culprits, err, q.again)
		return
	}
	for _, r := range q.open() {
		if slices.Contains(culprits, r) || (r.suspicion == cleared && !byName && q.lastBlame == failure.Code) {
			r.suspicion = unsuspected
			q.blame(r, v, err)
		}
	}
	q.lastBlame = failure.Code
}

// retryWithLowerLUNs gives up resting LUNs once Azure has objected to one that was picked in their place.
func (q *queue) retryWithLowerLUNs(failure *azure.Error) bool {
	resting := q.memory.freed != [lunCount]freedLUN{}
	if failure.Accepted || !resting || failure.Cause == azure.CauseLUNTaken || !strings.HasSuffix(strings.ToLower(failure.Target), ".lun") {
		return false
	}
	q.memory.freed = [lunCount]freedLUN{}
	return true
}

// again lets a request into the next write, unless it has been in too many.
func (q *queue) again(r *request, err error) {
	if r.attempts++; r.attempts >= writeLimit+q.backoff.Retries {
		r.fail(asVMFailure(err))
	}
}

// postpone retries a request after a failure that was not its disk's fault.
func (q *queue) postpone(r *request, err error) {
	backoff := passingBackoff
	if r.goal == detached {
		backoff = q.backoff
	}
	if azure.CauseOf(err) == azure.CauseThrottled {
		q.recordThrottle(r.member.Node)
	}
	r.attempts++
	if r.setbacks++; r.setbacks > backoff.Retries || throttledForLong(err) {
		r.fail(fault.Unavailable.Errorf("%w", err))
		return
	}
	// The first retry after a lost race needs no pause: the VM has just been read, and is idle.
	switch cause := azure.CauseOf(err); {
	case cause == azure.CauseThrottled:
	case r.setbacks == 1 && (cause == azure.CauseStaleETag || cause == azure.CausePreempted):
	default:
		r.notBefore = q.retryTime(r, time.Now().Add(backoff.delay(r.setbacks)))
		r.setPhase("backing off after: " + err.Error())
	}
	if at := forceTime(r, &q.memory, q.forceAfter); !at.IsZero() && !at.After(time.Now()) && r.forcedAt.IsZero() {
		r.notBefore = time.Now()
	}
}

// blame backs a disk off alone. A failed attach is first taken off the VM, where it would fail every later write.
func (q *queue) blame(r *request, v view, err error) {
	known := q.memory.record(r.volume)
	entry, listed := v.DataDisk(r.volume)
	r.attempts++
	if r.goal == detached {
		known.fail(detached, err, q.backoff)
		if r.setbacks++; r.setbacks > q.backoff.Retries || needsOperator(err) {
			r.fail(err)
		}
		r.notBefore = q.retryTime(r, known.notBefore)
		r.setPhase("backing off after: " + err.Error())
		return
	}
	if r.verdict != nil || entry.Leaving {
		r.withdrawals++
		r.notBefore = q.retryTime(r, time.Now().Add(q.backoff.delay(r.withdrawals)))
		if r.withdrawals >= withdrawalLimit || needsOperator(err) {
			r.fail(errors.Join(r.verdict, fault.Unavailable.Errorf("the disk is stuck half attached to VM %s: %w", q.id.ShortName(), err)))
		}
		return
	}
	known.fail(attached, err, faultyBackoff)
	if listed && safeToRemove(r, v, &q.memory) {
		r.verdict = err
		return
	}
	r.fail(err)
}

// needsOperator reports whether retrying within the call is pointless.
func needsOperator(err error) bool {
	cause := azure.CauseOf(err)
	return fault.Is(err, fault.Denied) || fault.Is(err, fault.Unauthenticated) || cause == azure.CauseLocked || cause == azure.CausePolicy
}

// explain words a failed write for the caller.
func explain(failure *azure.Error, v view) error {
	if failure.Cause == azure.CauseGuest && v.Runtime != nil && len(v.Runtime.FailedExtensions) > 0 {
		return fault.Unavailable.Errorf("extension %s fails every update of VM %s; repair or remove it: %w",
			strings.Join(v.Runtime.FailedExtensions, ", "), v.ID.ShortName(), failure)
	}
	if namesKeysOf(failure, v.VM) {
		return fmt.Errorf("a data disk inherits the key set of its VM's OS disk; grant Microsoft.Compute/diskEncryptionSets/read on %s: %w", v.OSDiskEncryptionSetID, failure)
	}
	return asVMFailure(failure)
}

// asVMFailure corrects the kinds that would mislead after a write to a VM. A 404
// may be about any disk, and only a full node may be called exhausted.
func asVMFailure(err error) error {
	switch kind := fault.KindOf(err); {
	case kind == fault.NotFound:
		return fault.Unavailable.Errorf("%w", err)
	case kind == fault.Invalid, kind == fault.Exhausted && azure.CauseOf(err) != azure.CauseTooManyDisks:
		return fault.Precondition.Errorf("%w", err)
	}
	return err
}
