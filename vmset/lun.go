package vmset

import (
	"time"

	"github.com/azdisk/azdisk-csi/internal/cluster"
)

const (
	lunCount = cluster.LUNCount
	// lunRest is how long a freed LUN is avoided. Until then a slow node may still take it for the old disk.
	lunRest = 5 * time.Minute
	// unknownOwner stands for a disk that cannot be named, and so equals no other.
	unknownOwner = "?"
)

// lunTable is what is known about each LUN of one VM.
type lunTable struct {
	// used is true for a LUN that the VM lists, or that this plan has given out.
	used [lunCount]bool
	// reserved holds the keys of the volumes for which a write in doubt or an attachment record holds the LUN.
	reserved [lunCount][]string
	freed    [lunCount]freedLUN
	// diskLimit is the VM size's disk count, or 0 if unknown.
	diskLimit int
}

type freedLUN struct {
	at time.Time
	by string
}

func (t *lunTable) reserve(lun int, volume string) {
	if lun >= 0 && lun < lunCount {
		t.reserved[lun] = append(t.reserved[lun], volume)
	}
}

// take picks a LUN for the volume with this key and marks it used.
func (t *lunTable) take(volume string, now time.Time) (int, bool) {
	best, bestRank := 0, lunRank{}
	found := false
	for lun := range lunCount {
		if rank, ok := t.rank(lun, volume, now); ok && (!found || rank.before(bestRank)) {
			best, bestRank, found = lun, rank, true
		}
	}
	t.used[best] = t.used[best] || found
	return best, found
}

// lunRank orders the LUNs that a volume may have. Among equals the lowest wins:
// a guest can miss disks while LUN 0 is empty.
type lunRank struct {
	// notOwn is false for the LUN that the volume's own attachment or write holds.
	notOwn bool
	// beyondLimit is a last resort, since it is not known that every size takes such LUNs.
	beyondLimit bool
	restLeft    time.Duration
}

func (r lunRank) before(other lunRank) bool {
	switch {
	case r.notOwn != other.notOwn:
		return other.notOwn
	case r.beyondLimit != other.beyondLimit:
		return other.beyondLimit
	}
	return r.restLeft < other.restLeft
}

func (t *lunTable) rank(lun int, volume string, now time.Time) (lunRank, bool) {
	if t.used[lun] {
		return lunRank{}, false
	}
	for _, owner := range t.reserved[lun] {
		if owner != volume {
			return lunRank{}, false
		}
	}
	rank := lunRank{notOwn: len(t.reserved[lun]) == 0, beyondLimit: t.diskLimit > 0 && lun >= t.diskLimit}
	if freed := t.freed[lun]; freed.by != "" && freed.by != volume {
		rank.restLeft = max(freed.at.Add(lunRest).Sub(now), 0)
	}
	return rank, true
}
