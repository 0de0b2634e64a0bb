package vmset

import (
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// bisection is the search for the disk that fails a batch. The planner sends half of the suspects
// at a time, and nothing else meanwhile, which finds one disk among n in log n writes.
type bisection struct {
	suspects []*request
	// cleared holds the requests that have been ruled out.
	cleared []*request
	// lastCode is Azure's error for which a disk was last singled out, until a write succeeds.
	lastCode string
}

// narrowTo clears every request of the failed write, and every earlier suspect, that is not among these suspects.
func (b *bisection) narrowTo(suspects, inWrite []*request) {
	var cleared []*request
	for _, r := range unanswered(slices.Concat(b.cleared, b.suspects, inWrite)) {
		if !slices.Contains(suspects, r) && !slices.Contains(cleared, r) {
			cleared = append(cleared, r)
		}
	}
	b.suspects, b.cleared = suspects, cleared
}

// suspectsOf returns the requests that may have failed a write: those that Azure's error names, or else
// those that the instance view has as failed, or else all. found is true if the search is over. It is pure.
func suspectsOf(failure *azure.Error, open []*request, vm azure.VM, m *memory) (suspects []*request, found bool) {
	suspects = namedIn(failure, open)
	if len(suspects) == 0 && failure.Accepted {
		suspects = matching(open, func(r *request) bool {
			entry, listed := vm.DataDisk(r.volume)
			return listed && vm.Runtime.Disk(entry.Name) == azure.DiskFailed
		})
	}
	if len(suspects) == 0 {
		suspects = open
	}
	// Stuck detaches cannot wait their turn in a search, since they are to be forced, and Azure tries each of them anyway.
	stuck := matching(suspects, func(r *request) bool {
		entry, _ := vm.DataDisk(r.volume)
		return r.goal() == detached && entry.Leaving && m.peek(r.volume).failing == detached
	})
	return suspects, len(suspects) == 1 || (failure.Accepted && len(stuck) == len(suspects))
}

// isolateBadDisks takes the search one step further, and backs off the bad disks once they are found.
func (q *queue) isolateBadDisks(v view, failure *azure.Error, open []*request) {
	if q.reuseFreedLUNs(failure) {
		q.countWrite(open, failure)
		return
	}
	suspects, found := suspectsOf(failure, open, v.VM, &q.memory)
	err := explain(failure, v.VM)
	q.search.narrowTo(suspects, open)
	if !found {
		q.countWrite(open, err)
		return
	}
	q.search.suspects = nil
	q.countWrite(matching(open, func(r *request) bool { return !slices.Contains(suspects, r) }), err)
	if failure.Cause == azure.CauseTooManyDisks && len(v.DataDisks) > 0 {
		q.memory.fullAt, q.memory.fullUntil = len(v.DataDisks), time.Now().Add(fullMemory)
		q.countWrite(suspects, err)
		return
	}
	// Two disks that fail alike, unnamed and with no success between, point at the VM. The rest are then spared the search.
	if len(namedIn(failure, suspects)) == 0 && q.search.lastCode == failure.Code {
		suspects, q.search.cleared = slices.Concat(suspects, q.search.cleared), nil
	}
	for _, r := range unanswered(suspects) {
		q.backOffDisk(r, v, failure)
	}
	q.search.lastCode = failure.Code
}

// reuseFreedLUNs stops avoiding freed LUNs once Azure has refused a higher one that was picked in their place.
func (q *queue) reuseFreedLUNs(failure *azure.Error) bool {
	resting := q.memory.freed != [lunCount]freedLUN{}
	if failure.Accepted || !resting || failure.Cause == azure.CauseLUNTaken || !strings.HasSuffix(strings.ToLower(failure.Target), ".lun") {
		return false
	}
	q.memory.freed = [lunCount]freedLUN{}
	return true
}
