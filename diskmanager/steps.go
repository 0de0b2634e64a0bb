package diskmanager

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// A step is a snapshot that exists only to make a clone, or a copy in another region. It is spent once that is complete.

const sweepGap = 15 * time.Minute

// A stepRemoval is removeStep or removeAtOnce.
type stepRemoval func(context.Context, azure.Snapshot) error

// removeAtOnce is for a step that has no result, or is about to lose it. No later process could tell that it is spent.
func (m *Manager) removeAtOnce(ctx context.Context, step azure.Snapshot) error {
	return m.removeSnapshot(ctx, step.ID)
}

// removeStep deletes a spent step. If Azure will not have that, as under a lock, the step is left to SweepSteps.
func (m *Manager) removeStep(ctx context.Context, step azure.Snapshot) error {
	err := m.removeSnapshot(ctx, step.ID)
	if !isFinal(err) {
		return err
	}
	m.spentSteps.put(step.ID.Key(), step)
	message := fmt.Sprintf("Temporary snapshot %s is no longer needed, and will be deleted once Azure allows it: %v", step.ID, err)
	m.log.WarnContext(ctx, message)
	if m.config.Recorder != nil {
		source, _ := m.Disk(ctx, step.Source) // Most disks have their volume's name.
		volume, _ := tags.Find(source.Tags, tags.VolumeName)
		m.config.Recorder.Record(cluster.Event{Warning: true, Reason: reason.TemporarySnapshotLeft, Message: message, PersistentVolume: cmp.Or(volume, step.Source.Name)})
	}
	return nil
}

// SweepSteps deletes the spent steps that this process or an earlier one had to leave, until ctx ends.
// It searches once, and makes no further request while it knows of none.
func (m *Manager) SweepSteps(ctx context.Context) {
	ctx = azure.WithPriority(ctx, azure.Background)
	for searched := false; pause.For(ctx, sweepGap) == nil; {
		if !searched {
			err := m.findSpentSteps(ctx)
			if searched = err == nil; !searched {
				m.log.DebugContext(ctx, "cannot look for temporary snapshots that were left", "error", err)
			}
		}
		for _, step := range m.spentSteps.values() {
			m.spentSteps.put(step.ID.Key(), step)
			now, err := m.readSnapshot(ctx, step.ID)
			if err == nil && now.UniqueID == step.UniqueID {
				err = m.removeSnapshot(ctx, step.ID)
			}
			if err == nil || fault.Is(err, fault.NotFound) {
				m.spentSteps.forget(step.ID.Key())
			}
		}
	}
}

func (m *Manager) findSpentSteps(ctx context.Context) error {
	groups := m.knownGroups(azure.TypeSnapshot)
	if users := m.config.Users; users != nil {
		volumes, volumesErr := users.Volumes(ctx)
		snapshots, snapshotsErr := users.Snapshots(ctx)
		if err := cmp.Or(volumesErr, snapshotsErr); err != nil {
			return err
		}
		groups.addNamedBy(volumes, azure.TypeDisk)
		groups.addNamedBy(snapshots, azure.TypeSnapshot)
	}
	steps, err := search(ctx, groups, m.stepsIn)
	if err != nil {
		return err
	}
	for _, step := range steps {
		spent, err := m.isSpent(ctx, step)
		if err != nil && !isFinal(err) {
			return err
		}
		if err == nil && spent {
			m.spentSteps.put(step.ID.Key(), step)
		}
	}
	return nil
}

func (m *Manager) stepsIn(ctx context.Context, group azure.Group) ([]azure.Snapshot, error) {
	return collect(m.client.Snapshots(ctx, group), func(s azure.Snapshot) bool {
		_, isStep := tags.Find(s.Tags, tags.StepTo)
		return isStep
	})
}

func (m *Manager) isSpent(ctx context.Context, step azure.Snapshot) (bool, error) {
	target := step.ID
	target.Name, _ = tags.Find(step.Tags, tags.StepTo)
	if localHalfID(target).Equal(step.ID) {
		snapshot, err := m.readSnapshot(ctx, target)
		return snapshot.Source.Equal(step.ID) && copied(snapshot), err
	}
	target.Type = azure.TypeDisk
	clone, err := m.Disk(ctx, target)
	return clone.State.Is(azure.Succeeded) && surelyFilled(clone) && (clone.Source.Equal(step.ID) || clone.Source.Equal(step.Source)), err
}
