package diskmanager

import (
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// The waits after attempts that got as far as the freeze. They allow three in five minutes, where Azure allows a disk seven snapshots.
const (
	firstSetback   = 15 * time.Second
	setbackFactor  = 4
	longestSetback = 10 * time.Minute
	// setbackLife is how long a failure counts towards the next wait.
	setbackLife = 2 * longestSetback
	// mostVoid bounds the attempts whose snapshots are not known to be gone.
	mostVoid = 8
	maxCause = 600
)

// A setback is the failures in a row. It is kept in the request's record, for the next
// process, and in memory for each disk, for a backup tool that gives each try a new name.
type setback struct {
	Failures int       `json:"failures"`
	At       time.Time `json:"at"`
	Cause    string    `json:"cause"`
}

func (s setback) counts() bool { return time.Since(s.At).Abs() < setbackLife }

func (s setback) endsAt() time.Time {
	wait := firstSetback
	for range min(s.Failures-1, 3) {
		wait = min(wait*setbackFactor, longestSetback)
	}
	return s.At.Add(wait)
}

// latestSetback is zero if none counts.
func (m *Manager) latestSetback(r *groupRecord, disks []azure.ID) (latest setback) {
	consider := func(s setback) {
		if s.counts() && s.endsAt().After(latest.endsAt()) {
			latest = s
		}
	}
	consider(r.Setback)
	for _, disk := range disks {
		own, _ := m.setbacks.get(disk.Key())
		consider(own)
	}
	return latest
}

func (m *Manager) checkBackOff(r *groupRecord, disks []azure.ID) error {
	if last := m.latestSetback(r, disks); time.Now().Before(last.endsAt()) {
		return reason.FreezeBackOff.Errorf("the volumes are left alone until %s, after failure %d in a row: %s", last.endsAt().UTC().Format(time.RFC3339), last.Failures, last.Cause)
	}
	if len(r.Void) >= mostVoid {
		return reason.FreezeBackOff.Errorf("the snapshots of %d failed attempts could not be deleted; the controller's log says why", len(r.Void))
	}
	return nil
}

func (m *Manager) noteSetback(r *groupRecord, disks []azure.ID, failures int, cause string) {
	r.Setback = setback{failures, time.Now(), cause}
	for _, disk := range disks {
		m.setbacks.put(disk.Key(), r.Setback)
	}
}

func (m *Manager) clearSetback(r *groupRecord, disks []azure.ID) {
	r.Setback = setback{}
	for _, disk := range disks {
		m.setbacks.forget(disk.Key())
	}
}
