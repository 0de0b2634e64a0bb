package diskmanager

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	groupRecordVersion = 1
	// lateCut is how long after an attempt began one of its writes may still reach Azure.
	lateCut = 15 * time.Minute
	tidyGap = time.Minute
)

// A groupRecord is a stored format, with one for each request. An attempt is in it before anything is frozen or cut, and the write
// that moves it to Committed is the one moment at which the group comes to be. Any other write in between makes that one fail.
type groupRecord struct {
	Version int    `json:"version"`
	Base    string `json:"name"`
	// Running is an attempt whose process may still be at work, and Void are those that may have left snapshots.
	Running   *attemptRecord  `json:"running,omitempty"`
	Void      []attemptRecord `json:"void,omitempty"`
	Committed *attemptRecord  `json:"committed,omitempty"`
	Setback   setback         `json:"setback,omitzero"`

	entry cluster.Entry
}

type attemptRecord struct {
	ID      string         `json:"id"`
	Began   time.Time      `json:"began"`
	Members []memberRecord `json:"members"`
}

type memberRecord struct {
	Snapshot  string `json:"snapshot"`
	Source    string `json:"source"`
	SizeBytes int64  `json:"sizeBytes"`
}

func (r memberRecord) id() azure.ID {
	id, _ := azure.ParseID(r.Snapshot, azure.TypeSnapshot) // parseRecord has checked it.
	return id
}

// recordKey keeps the work on one record apart.
func recordKey(base string) azure.ID { return azure.ID{Name: base} }

func entryName(base string) string { return fmt.Sprintf("%.10x", sha256.Sum256([]byte(base))) }

func parseRecord(entry cluster.Entry) (*groupRecord, error) {
	r := &groupRecord{entry: entry}
	sound := json.Unmarshal([]byte(entry.Text), r) == nil && r.Version == groupRecordVersion && entryName(r.Base) == entry.Name
	attempts := slices.Clone(r.Void)
	for _, a := range []*attemptRecord{r.Running, r.Committed} {
		if a != nil {
			attempts = append(attempts, *a)
		}
	}
	// What a record names may be deleted on its word, so it can name nothing but its own attempts' snapshots.
	for _, a := range attempts {
		group, _ := parseGroupID(a.ID)
		sound = sound && group.base == r.Base && len(a.Members) > 0 && !slices.ContainsFunc(a.Members, func(member memberRecord) bool { return !group.has(member.id()) })
	}
	if !sound {
		return nil, fault.Precondition.Errorf("the record %s of a group snapshot is damaged, or of a later release; upgrade, or delete that Lease", entry.Name)
	}
	return r, nil
}

func (m *Manager) readRecord(ctx context.Context, base string) (*groupRecord, error) {
	entry, err := m.config.Groups.Journal.Read(ctx, entryName(base))
	if err != nil || entry.Version == "" {
		return &groupRecord{Version: groupRecordVersion, Base: base, entry: entry}, err
	}
	return parseRecord(entry)
}

// writeRecord removes one that has nothing more to say.
func (m *Manager) writeRecord(ctx context.Context, r *groupRecord) error {
	entry := cluster.Entry{Name: r.entry.Name, Version: r.entry.Version}
	untidy := r.Running != nil || len(r.Void) > 0 || r.Setback.counts()
	if untidy {
		// Not sooner: a sweep that begins meanwhile forgets the deadline, and does not see the write.
		defer m.tidyBy.lower(time.Now())
	}
	if untidy || r.Committed != nil {
		text, err := json.Marshal(r)
		if err != nil {
			return err
		}
		entry.Text = string(text)
	}
	err := m.client.MayWrite()
	if err == nil && entry != r.entry {
		r.entry, err = m.config.Groups.Journal.Write(ctx, entry)
	}
	return err
}

// voidRunning ends an attempt that this process is not at work on. Once it returns nil, that attempt can never be committed.
func (m *Manager) voidRunning(ctx context.Context, r *groupRecord) error {
	if r.Running == nil {
		return nil
	}
	r.Void, r.Running = append(r.Void, *r.Running), nil
	return m.writeRecord(ctx, r)
}

// editRecord runs edit on a record that has no running attempt, and stores the result, also if edit has failed in part.
func (m *Manager) editRecord(ctx context.Context, base, what string, edit func(context.Context, *groupRecord) error) error {
	_, err := change(ctx, m, recordKey(base), what, nil, func(ctx context.Context) (struct{}, error) {
		record, err := m.readRecord(ctx, base)
		if err == nil {
			err = m.voidRunning(ctx, record)
		}
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, cmp.Or(edit(ctx, record), m.writeRecord(ctx, record))
	})
	return err
}

// forgetGroup frees the name of a group that has been deleted.
func (m *Manager) forgetGroup(ctx context.Context, group groupID) error {
	return m.editRecord(ctx, group.base, "the end of attempt "+group.attempt, func(_ context.Context, r *groupRecord) error {
		if r.Committed != nil && r.Committed.ID == group.String() {
			r.Committed = nil
		}
		return nil
	})
}

// SweepGroups deletes what failed attempts have left, and the records of groups that are gone, until ctx ends.
// It looks when it starts and once a day, and in between only while it knows of something to do.
func (m *Manager) SweepGroups(ctx context.Context) {
	ctx = azure.WithPriority(ctx, azure.Background)
	var thorough deadline
	for first := true; m.config.Groups != nil && (first || pause.For(ctx, tidyGap) == nil); first = false {
		if !m.tidyBy.renew() {
			continue
		}
		if err := m.sweepGroups(ctx, thorough.renew()); err != nil && ctx.Err() == nil {
			m.log.WarnContext(ctx, "what a failed group snapshot has left could not all be deleted; trying again later", "error", err)
			m.tidyBy.lower(time.Now())
		}
	}
}

func (m *Manager) sweepGroups(ctx context.Context, thorough bool) error {
	entries, err := m.config.Groups.Journal.Entries(ctx)
	var contents []cluster.Reference
	if err == nil && thorough && len(entries) > 0 {
		contents, err = m.config.Users.Snapshots(ctx)
	}
	if err != nil {
		return err
	}
	named := map[string]bool{}
	for _, content := range contents {
		named[content.Handle] = true
	}
	for _, entry := range entries {
		r, failure := parseRecord(entry)
		if failure != nil {
			m.log.WarnContext(ctx, "a record is left alone", "error", failure)
			continue
		}
		// With deletionPolicy Retain, nobody tells the driver of a group's end.
		mayBeGone := thorough && r.Committed != nil && !named[r.Committed.Members[0].Snapshot] && time.Since(r.Committed.Began) > lateCut
		if r.Running == nil && len(r.Void) == 0 && r.Committed != nil && !mayBeGone {
			continue
		}
		failure = m.editRecord(ctx, r.Base, "the sweep", func(ctx context.Context, r *groupRecord) error {
			if mayBeGone && r.Committed != nil && m.allGone(ctx, *r.Committed) {
				r.Committed = nil
			}
			return m.removeVoid(ctx, r)
		})
		if fault.Is(failure, fault.Busy) {
			m.tidyBy.lower(time.Now())
		} else {
			err = cmp.Or(err, failure)
		}
	}
	return err
}

func (m *Manager) allGone(ctx context.Context, a attemptRecord) bool {
	return !slices.ContainsFunc(a.Members, func(member memberRecord) bool {
		_, err := m.readSnapshot(ctx, member.id())
		if fault.Is(err, fault.NotFound) {
			_, err = m.readSnapshot(ctx, localHalfID(member.id()))
		}
		return !fault.Is(err, fault.NotFound)
	})
}

// removeVoid deletes the snapshots of void attempts, past the recycle bin. It keeps an attempt in the record while one of its writes may still land.
func (m *Manager) removeVoid(ctx context.Context, r *groupRecord) (err error) {
	r.Void = slices.DeleteFunc(r.Void, func(a attemptRecord) bool {
		settled := time.Since(a.Began) > lateCut
		failure := forEach(len(a.Members), func(i int) error { return m.removeIfThere(ctx, a.Members[i].id()) })
		err = cmp.Or(err, failure)
		return settled && failure == nil
	})
	return err
}

// removeIfThere reads first, since a lock refuses even the deletion of what does not exist.
func (m *Manager) removeIfThere(ctx context.Context, id azure.ID) error {
	for _, half := range []azure.ID{id, localHalfID(id)} {
		_, err := m.readSnapshot(ctx, half)
		if err == nil {
			return m.removeSnapshot(ctx, half)
		}
		if !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	return nil
}
