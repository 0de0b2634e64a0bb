package diskmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// cutTimeout is how long an attempt follows its cuts. Past a freeze's limit, that only lets it delete them sooner.
const cutTimeout = 2 * time.Minute

// A groupAttempt is one try at freezing, cutting and thawing.
type groupAttempt struct {
	*Manager
	spec    GroupSpec
	id      groupID
	record  *groupRecord
	members []*groupMember
	session *freeze.Session
	cuts    sync.WaitGroup
}

// attemptGroup commits a group in the record, or fails.
func (m *Manager) attemptGroup(ctx context.Context, record *groupRecord, spec GroupSpec) error {
	if err := m.checkBackOff(record, spec.Sources); err != nil {
		return err
	}
	keys := make([]string, len(spec.Sources))
	for i, source := range spec.Sources {
		keys[i] = source.Key()
	}
	// An attach must not wait for a backup, so the disks are watched and not locked.
	calm, stop := m.config.Operations.Undisturbed(ctx, keys...)
	defer stop()
	a := &groupAttempt{Manager: m, spec: spec, id: newGroupID(record.Base, len(spec.Sources)), record: record}
	defer a.release()
	if err := a.prepare(calm); err != nil {
		return asFinal(cmp.Or(context.Cause(calm), err))
	}
	// A frozen database does not stay so because a caller has left.
	release, err := inflight.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := a.begin(ctx); err != nil {
		return asFinal(err)
	}
	err = a.cutFrozen(azure.WithPriority(ctx, azure.Urgent), calm)
	if err == nil {
		err = m.checkUnchanged(azure.WithPriority(ctx, azure.Normal), a.members)
	}
	if a.announce(err); err != nil {
		a.undo(ctx, err)
		return asFinal(err)
	}
	record.Committed, record.Running = record.Running, nil
	m.clearSetback(record, spec.Sources)
	if err := m.writeRecord(ctx, record); err != nil {
		return fault.Unavailable.Errorf("the group is cut, but its record may not say so; a retry finds out: %w", err)
	}
	return nil
}

// asFinal tells the sidecar that nothing is under way, so that it lets the request be deleted. What is left, the sweep removes.
func asFinal(err error) error {
	if isFinal(err) {
		return err
	}
	return reason.Of(err).Mark(fault.Precondition.Errorf("%w", err))
}

// prepare does all that can be done before the freeze.
func (a *groupAttempt) prepare(ctx context.Context) (err error) {
	if a.members, err = a.planMembers(azure.WithPriority(ctx, azure.Normal), a.spec, a.id); err != nil {
		return err
	}
	nodes, err := a.locate(azure.WithPriority(ctx, azure.Normal), a.members, a.spec.SpanNodes)
	if err = cmp.Or(err, a.client.MayWrite()); err != nil {
		return err
	}
	if a.session, err = a.config.Groups.Freezer.Prepare(ctx, a.id.String(), nodes); err != nil {
		return err
	}
	// Another request for these disks may have failed while this one waited for its turn.
	if err := a.checkBackOff(a.record, a.spec.Sources); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, guardLife/2)
	defer cancel()
	err = forEach(len(a.members), func(i int) (err error) {
		member := a.members[i]
		if err = a.guardIfNeeded(ctx, member.disk, member.cut); err == nil {
			member.permit, err = a.client.ReserveSnapshot(azure.WithPriority(ctx, azure.Urgent), member.cut.ID)
		}
		return err
	})
	if err == nil {
		err = a.client.SignIn(ctx)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return reason.AzureBusy.Errorf("Azure was not ready for the snapshots within %v, so nothing was frozen: %w", guardLife/2, err)
	}
	return err
}

// begin records the attempt as failed, which is what it will be if this process dies.
func (a *groupAttempt) begin(ctx context.Context) error {
	running := &attemptRecord{ID: a.id.String(), Began: time.Now()}
	for _, member := range a.members {
		running.Members = append(running.Members, memberRecord{member.id.String(), member.disk.ID.String(), SizeOf(member.disk)})
	}
	a.record.Running = running
	a.record.Setback = setback{a.latestSetback(a.record, a.spec.Sources).Failures + 1, running.Began, "the controller stopped, or lost its lead, in the middle of it"}
	return a.writeRecord(ctx, a.record)
}

// cutFrozen returns nil if all were cut within a freeze that every node vouches for. It thaws at the first sign that they will not be.
// calm ends when a member is disturbed. The cuts outlast that, so that their end is known.
func (a *groupAttempt) cutFrozen(ctx, calm context.Context) error {
	if limit := a.session.Limit(); limit > 0 {
		var cancel context.CancelFunc
		calm, cancel = context.WithTimeoutCause(calm, limit, reason.FreezeExpired.Errorf("the snapshots were not all cut within the freeze's limit of %v; "+
			"if that happens again, raise the chart's groupSnapshots.freezeLimitSeconds", limit))
		defer cancel()
	}
	err := a.session.Freeze(calm)
	if err == nil {
		err = a.cutAll(ctx, calm)
	}
	return cmp.Or(err, a.session.Thaw(ctx, err))
}

// cutAll sends each write once: a second could only add to the pause.
func (a *groupAttempt) cutAll(ctx, calm context.Context) error {
	outcomes := make(chan error, len(a.members))
	for _, member := range a.members {
		a.noteGroupOf(member.id)
		a.cuts.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, cutTimeout)
			defer cancel()
			err := a.client.CreateSnapshotWith(ctx, member.cut, member.permit)
			failure, fromAzure := errors.AsType[*azure.Error](err)
			member.sent, member.outcome = !fromAzure || failure.Accepted || azure.InDoubt(err), err
			if err != nil {
				err = fmt.Errorf("cutting the snapshot of %v: %w", member, err)
			}
			outcomes <- err
		})
	}
	for range a.members {
		select {
		case err := <-outcomes:
			if err != nil {
				return err
			}
		case <-calm.Done():
			return context.Cause(calm)
		}
	}
	return context.Cause(calm)
}

// undo deletes what was cut, and leaves the rest in the record for the sweep.
func (a *groupAttempt) undo(ctx context.Context, cause error) {
	a.noteSetback(a.record, a.spec.Sources, a.record.Setback.Failures, azure.Abridge(cause, maxCause))
	a.closeSession()
	a.cuts.Wait()
	void, gone := *a.record.Running, make([]bool, len(a.members))
	_ = forEach(len(a.members), func(i int) error {
		member := a.members[i]
		inDoubt := member.outcome != nil && (azure.InDoubt(member.outcome) || fault.KindOf(member.outcome) == fault.Unknown)
		gone[i] = !member.sent || (a.removeSnapshot(ctx, member.cut.ID) == nil && !inDoubt)
		return nil
	})
	void.Members = nil
	for i, member := range a.record.Running.Members {
		if !gone[i] {
			void.Members = append(void.Members, member)
		}
	}
	if a.record.Running = nil; len(void.Members) > 0 {
		a.record.Void = append(a.record.Void, void)
	}
	if err := a.writeRecord(ctx, a.record); err != nil {
		a.log.WarnContext(ctx, "a failed group snapshot is left to the sweep", "group", a.id, "error", err)
	}
}

// announce tells each frozen volume's owner of the pause.
func (a *groupAttempt) announce(failure error) {
	paused := a.session.Paused()
	if paused == 0 || a.config.Recorder == nil {
		return
	}
	message := fmt.Sprintf("Writes were paused for %v, to cut snapshot %s", paused.Round(10*time.Millisecond), a.id.base)
	if failure != nil {
		message += "; that failed: " + reason.Text(failure)
	}
	for _, member := range a.members {
		if member.volume != "" {
			a.config.Recorder.Record(cluster.Event{Warning: failure != nil, Reason: reason.WritesPaused, Message: message, PersistentVolume: member.volume})
		}
	}
}

func (a *groupAttempt) closeSession() {
	if a.session != nil {
		a.session.Close()
		a.session = nil
	}
}

func (a *groupAttempt) release() {
	a.closeSession()
	for _, member := range a.members {
		if member.permit != nil {
			member.permit.Release()
		}
		if !member.sent {
			a.ended.put(member.cut.ID.Key(), time.Now()) // Its guard holds nothing up.
		}
	}
}
