package vmset

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// scene is a planner's input, built by hand. Disks go by one-word names.
type scene struct{ planner }

func volumeNamed(name string) azure.Volume {
	return azure.Volume{Disk: azure.ID{Group: azure.Group{Subscription: "s", Name: "g"}, Type: azure.TypeDisk, Name: name}}
}

func newScene() *scene {
	vm := azure.VM{ID: azure.ID{Type: azure.TypeVM, Name: "vm"}, State: azure.Succeeded, Runtime: &azure.Runtime{}}
	return &scene{planner{now: time.Now(), view: view{VM: vm, serial: 1}, memory: &memory{}, forceAfter: time.Minute, canRedrive: true}}
}

// has puts a disk into the VM's list, at the next LUN.
func (s *scene) has(name string) *azure.DataDisk {
	s.view.DataDisks = append(s.view.DataDisks, azure.DataDisk{Volume: volumeNamed(name), Name: name, LUN: len(s.view.DataDisks)})
	s.luns.used[len(s.view.DataDisks)-1] = true
	return &s.view.DataDisks[len(s.view.DataDisks)-1]
}

func (s *scene) asks(kind kind, names ...string) (last *request) {
	for _, name := range names {
		last = newRequest(kind, Member{}, volumeNamed(name))
		last.disk = diskFacts{Disk: azure.Disk{ID: last.volume.Disk}, read: true}
		last.force.allowed = true
		s.requests = append(s.requests, last)
	}
	return last
}

func (s *scene) known(name string) *record { return s.memory.record(volumeNamed(name)) }

func (s *scene) stuck(name string, since time.Duration) {
	s.has(name).Leaving = true
	s.known(name).leavingSince = s.now.Add(-since)
}

func namesOf(requests []*request) string {
	var names []string
	for _, r := range requests {
		names = append(names, r.volume.Name())
	}
	return strings.Join(names, " ")
}

// describe writes +disk@LUN for an attach, -disk for a detach, and !disk for a forced one.
func describe(p plan) string {
	var words []string
	for _, entry := range p.change.Attach {
		words = append(words, fmt.Sprintf("+%s@%d", entry.Name, entry.LUN))
	}
	for _, d := range p.change.Detach {
		words = append(words, map[bool]string{false: "-", true: "!"}[d.Force]+d.Volume.Name())
	}
	if len(words) == 0 && p.writes() {
		words = append(words, "redrive")
	}
	for label, refused := range map[string][]*request{"no slot: ": p.noSlot, "no LUN: ": p.noLUN} {
		if len(refused) > 0 {
			words = append(words, label+namesOf(refused))
		}
	}
	return strings.Join(words, " ")
}

func TestPlans(t *testing.T) {
	errBad := errors.New("bad disk")
	for name, test := range map[string]struct {
		set  func(*scene)
		want string
	}{
		"all that waits goes in one write": {func(s *scene) { s.has("a"); s.asks(kindDetach, "a"); s.asks(kindAttach, "b", "c") }, "+b@1 +c@2 -a"},
		"a deferred request stays out":     {func(s *scene) { s.asks(kindAttach, "a").moveTo(backingOff); s.asks(kindAttach, "b") }, "+b@0"},
		"a finished attach needs no write": {func(s *scene) { s.has("a"); s.asks(kindAttach, "a") }, ""},
		"only what fits":                   {func(s *scene) { s.luns.diskLimit = 2; s.has("a"); s.asks(kindAttach, "b", "c") }, "+b@1"},
		"a slot is not refilled in the write that frees it": {func(s *scene) {
			s.luns.diskLimit = 1
			s.has("a")
			s.asks(kindDetach, "a")
			s.asks(kindAttach, "b")
		}, "-a no slot: b"},
		"every LUN claimed": {func(s *scene) {
			for lun := range lunCount {
				s.luns.reserve(lun, unknownOwner)
			}
			s.asks(kindAttach, "a")
		}, "no LUN: a"},
		"half of the suspects, and nothing else": {func(s *scene) { s.asks(kindAttach, "a", "b", "c", "d"); s.suspects = s.requests[1:] }, "+b@0 +c@1"},
		"a bad disk lets healthy ones go first": {func(s *scene) {
			s.known("a").fail(attached, errBad, badDiskBackoff)
			s.asks(kindAttach, "a", "b")
		}, "+b@0"},
		"but not for ever": {func(s *scene) {
			s.known("a").fail(attached, errBad, badDiskBackoff)
			s.asks(kindAttach, "a").notBefore = s.now.Add(-2 * overdue)
			s.asks(kindAttach, "b")
		}, "+a@0"},
		"a likely misfit goes apart":                 {func(s *scene) { s.asks(kindAttach, "a").disk.SKU = "UltraSSD_LRS"; s.asks(kindAttach, "b") }, "+b@0"},
		"a stuck detach is forced, alone":            {func(s *scene) { s.stuck("a", time.Hour); s.asks(kindDetach, "a"); s.asks(kindAttach, "b") }, "!a"},
		"not without evidence":                       {func(s *scene) { s.stuck("a", time.Hour); s.asks(kindDetach, "a").force.allowed = false }, "-a"},
		"not before its time":                        {func(s *scene) { s.stuck("a", time.Second); s.asks(kindDetach, "a") }, "-a"},
		"not with forcing off":                       {func(s *scene) { s.forceAfter = 0; s.stuck("a", time.Hour); s.asks(kindDetach, "a") }, "-a"},
		"a cleanup is never forced":                  {func(s *scene) { s.stuck("a", time.Hour); s.asks(kindCleanup, "a") }, "-a"},
		"nor is a detach that blocks its own attach": {func(s *scene) { s.stuck("a", time.Hour); s.asks(kindAttach, "a") }, "-a"},
		"a rollback takes the disk off":              {func(s *scene) { s.has("a"); s.asks(kindRollback, "a") }, "-a"},
		"a failed VM is driven again":                {func(s *scene) { s.view.State = azure.Failed; s.has("a"); s.asks(kindAttach, "a") }, "redrive"},
		"what a failed write left goes with the next": {func(s *scene) {
			s.view.State = azure.Failed
			s.has("a")
			s.known("a").unconfirmed = true
			s.asks(kindAttach, "a").moveTo(backingOff)
			s.asks(kindAttach, "b")
		}, "+b@1 -a"},
		"pending detaches are repeated if Azure insists": {func(s *scene) {
			s.stuck("a", time.Hour)
			s.memory.repeatPendingDetaches = true
			s.asks(kindAttach, "b")
		}, "+b@1 -a"},
	} {
		s := newScene()
		test.set(s)
		if got := describe(s.plan()); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestRemedies(t *testing.T) {
	for name, test := range map[string]struct {
		err  error
		set  func(*scene)
		want remedy
	}{
		"success that does not show":  {want: writeAgain},
		"not Azure's":                 {err: errors.New("cannot sign in"), want: giveUp},
		"throttled":                   {err: &azure.Error{Cause: azure.CauseThrottled}, want: retryLater},
		"no reply":                    {err: &azure.Error{Cause: azure.CauseNoReply}, want: retryLater},
		"Azure's own failure":         {err: &azure.Error{Cause: azure.CauseServer, Accepted: true}, want: retryLater},
		"Azure's own failure, again":  {&azure.Error{Cause: azure.CauseServer, Accepted: true}, func(s *scene) { s.requests[0].writes = 1 }, findBadDisk},
		"refused on an outdated read": {&azure.Error{Cause: azure.CauseLUNTaken}, func(s *scene) { s.has("other") }, writeAgain},
		"full, with room by its size": {&azure.Error{Cause: azure.CauseTooManyDisks}, func(s *scene) { s.size.MaxDataDisks = 8 }, retryLater},
		"full, of unknown size":       {err: &azure.Error{Cause: azure.CauseTooManyDisks}, want: findBadDisk},
		"denied":                      {err: &azure.Error{Cause: azure.CauseDenied}, want: backOffAll},
		"a lock on the VM":            {err: &azure.Error{Cause: azure.CauseLocked}, want: backOffAll},
		"a lock on one disk":          {err: &azure.Error{Cause: azure.CauseLocked, Message: "Disk b is locked."}, want: findBadDisk},
		"a code with no rule":         {err: &azure.Error{Cause: azure.CauseOther}, want: findBadDisk},
	} {
		s := newScene()
		s.asks(kindAttach, "a", "b")
		write := failedWrite{s.plan(), test.err}
		if test.set != nil {
			test.set(s)
		}
		if got := classifyFailure(write, write.requests, s.view.VM, s.size); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestSuspects(t *testing.T) {
	attaches := func(s *scene) { s.asks(kindAttach, "a", "b", "c") }
	for name, test := range map[string]struct {
		failure azure.Error
		set     func(*scene)
		want    string
		found   bool
	}{
		"all":            {azure.Error{}, attaches, "a b c", false},
		"the named":      {azure.Error{Message: "Disk 'b' is odd."}, attaches, "b", true},
		"two named":      {azure.Error{Message: "Disks a, c"}, attaches, "a c", false},
		"by its key set": {azure.Error{Target: "/x/keys"}, func(s *scene) { attaches(s); s.requests[2].disk.Encryption.SetID = "/y/keys" }, "c", true},
		"all that are stuck": {azure.Error{Accepted: true}, func(s *scene) {
			for _, name := range []string{"a", "b"} {
				s.stuck(name, time.Second)
				s.asks(kindDetach, name)
				s.known(name).failing = detached
			}
		}, "a b", true},
	} {
		s := newScene()
		test.set(s)
		if got, found := suspectsOf(&test.failure, s.requests, s.view.VM, s.memory); namesOf(got) != test.want || found != test.found {
			t.Errorf("%s: got %q, %v; want %q, %v", name, namesOf(got), found, test.want, test.found)
		}
	}
}

func TestEveryStateIsReachedAndCanEnd(t *testing.T) {
	reached := []state{ready}
	for i := 0; i < len(reached); i++ {
		if from := reached[i]; from != done && !slices.Contains(transitions[from], done) {
			t.Errorf("a request that is %s cannot be answered", from)
		}
		for _, next := range transitions[reached[i]] {
			if !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
	if len(reached) != len(transitions) {
		t.Errorf("only %v are reached", reached)
	}
}

func TestABackoffDoesNotPutOffAForceThatFellDueDuringTheWrite(t *testing.T) {
	s := newScene()
	s.stuck("a", s.forceAfter+time.Second)
	q, r := &queue{shared: &shared{forceAfter: s.forceAfter}, memory: *s.memory}, s.asks(kindDetach, "a")
	for planned, due := range map[time.Duration]bool{-time.Minute: true, 0: false} {
		r.plannedAt = s.now.Add(planned)
		if q.backOff(r, s.now.Add(time.Hour), errors.New("failed")); r.due(s.now) != due {
			t.Errorf("after a write planned at %v, the request is due at %v", planned, r.notBefore.Sub(s.now))
		}
	}
}
