package robustness

import (
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

// entry is one line of a history. Exactly one of its pointers, or its note, is set.
type entry struct {
	at              time.Time
	began, returned *call
	// checked is a look at a snapshot, once its copies have had their time.
	checked *call
	event   *sim.Event
	note    string
	// undeleted is a disk, and purgedEarly a snapshot.
	undeleted, purgedEarly string
	// violation is one that was seen in the world, and needs no replay.
	violation string
	// misledUntil marks a fault under which the controller cannot know the present state of a VM.
	misledUntil time.Time
}

// history holds all that happened, in the order in which it did.
type history struct {
	mu      sync.Mutex
	entries []entry
	// slots and shares are the limits of each node and disk.
	slots, shares map[string]int
	// bin is true if deletions go to the recycle bin.
	bin bool
	// left is what Azure has when all is over.
	left []string
}

func (h *history) add(e entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	e.at = time.Now()
	h.entries = append(h.entries, e)
}

func (h *history) notef(format string, args ...any) { h.add(entry{note: fmt.Sprintf(format, args...)}) }

func diskName(id string) string { return strings.ToLower(path.Base(id)) }

func shortNames(ids []string) (names []string) {
	for _, id := range ids {
		names = append(names, diskName(id))
	}
	return names
}

func (e entry) String() string {
	at := e.at.UTC().Format("15:04:05.000 ")
	switch {
	case e.began != nil:
		return fmt.Sprintf("%s-> %v (premature: %t)", at, e.began, e.began.premature)
	case e.returned != nil && e.returned.err != nil:
		return fmt.Sprintf("%s<- %v: %v: %v", at, e.returned, fault.KindOf(e.returned.err), e.returned.err)
	case e.returned != nil:
		return fmt.Sprintf("%s<- %v: ok, LUN %d, ready %t", at, e.returned, e.returned.lun, e.returned.ready)
	case e.checked != nil:
		return fmt.Sprintf("%s   snapshot %s is %+v", at, e.checked.snapshot, e.checked.truth)
	case e.event != nil:
		v := e.event
		return fmt.Sprintf("%s   %s node=%s disk=%s lun=%d attach=%v detach=%v forced=%v outside=%v %s %s", at, v.Kind,
			path.Base(v.Node), diskName(v.Disk), v.LUN, shortNames(v.Attach), shortNames(v.Detach), v.Forced, v.Outside, v.Status, v.Code)
	}
	return at + "## " + e.note + e.violation
}
