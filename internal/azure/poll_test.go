package azure_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

var repeatedRetryAfter = sim.Options{Switches: sim.Switches{PollsCarryRetryAfter: true}}

// lateness creates disks one after another, and returns by how much each was noticed late.
func (s *scene) lateness(lengths ...time.Duration) (late []time.Duration) {
	for _, length := range lengths {
		s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutDisk}, Count: 1, Effect: sim.Slow{Takes: length}})
		began := time.Now()
		s.check(create(s.Context(), s.client, diskID(fmt.Sprint("d", began.UnixNano()))))
		late = append(late, time.Since(began)-length)
	}
	return late
}

func TestPollsHonourRetryAfter(t *testing.T) {
	withClient(t, repeatedRetryAfter, func(s *scene) {
		s.lateness(7*time.Second, 7*time.Second, time.Second, time.Second)
		calls := s.cloud.Calls(sim.PutDisk, sim.PollDisk)
		for i, call := range calls[1:] {
			if gap := call.Time.Sub(calls[i].Time); call.Kind == sim.PollDisk && gap < sim.TypicalTiming().DiskRetryAfter {
				s.Errorf("poll %d came after %v", i, gap)
			}
		}
	})
}

func TestSteadyOperationsAreNoticedAsTheyEnd(t *testing.T) {
	for _, length := range []time.Duration{3 * time.Second, 9500 * time.Millisecond, 21 * time.Second} {
		withClient(t, repeatedRetryAfter, func(s *scene) {
			if late := s.lateness(length, length)[1]; late > 200*time.Millisecond {
				s.Errorf("an operation of %v was noticed %v late", length, late)
			}
		})
	}
}

func TestLongTailedOperationsAreNoticedAsSoonAsByAPlainClient(t *testing.T) {
	withClient(t, repeatedRetryAfter, func(s *scene) {
		const operations = 300
		timing, draw := sim.TypicalTiming(), sim.LongTailed(9500*time.Millisecond, 48*time.Second, 1)
		var ours, plain time.Duration
		for range operations {
			length, turn := draw(""), timing.DiskRetryAfter+timing.Latency
			ours += s.lateness(length)[0]
			plain += turn - length%turn + timing.Latency
		}
		if ours > plain+plain/50 {
			s.Errorf("%v late on average, and a plain client %v", ours/operations, plain/operations)
		}
	})
}

func TestALongOperationStaysWithinItsOwnBucket(t *testing.T) {
	withClient(t, repeatedRetryAfter, func(s *scene) {
		s.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Effect: sim.Slow{Takes: 14 * time.Minute}})
		s.within(14*time.Minute+5*time.Second, "the attach", func() { s.check(s.attach(s.addInstances(1)[0], s.addDisks(1)[0])) })
		if throttled := s.cloud.Counts().Throttled; throttled > 0 {
			s.Errorf("%d polls were throttled", throttled)
		}
	})
}
