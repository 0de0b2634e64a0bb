package main

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// A profile is how fast and how crowded the simulated Azure is.
type profile struct {
	vmWrite, diskWrite time.Duration
	// request is the median time of a request, and slowRequest its 99th percentile. A page of a list takes page more.
	request, slowRequest, page time.Duration
	pageSize, foreignDisks     int
}

var (
	realisticAzure = profile{
		vmWrite: 9500 * time.Millisecond, diskWrite: 300 * time.Millisecond,
		request: 150 * time.Millisecond, slowRequest: 600 * time.Millisecond, page: time.Second, pageSize: 50, foreignDisks: 2000,
	}
	tidyAzure = profile{
		vmWrite: 3 * time.Second, diskWrite: 2 * time.Second, request: 50 * time.Millisecond, slowRequest: 50 * time.Millisecond, pageSize: 100,
	}
)

const (
	retryAfter = 2 * time.Second
	// tailRatio is a long-tailed operation's 99th percentile over its median.
	tailRatio = 5
)

// A workload is a suite, and what the command line changed about its Azure.
type workload struct {
	Suite        string        `json:"suite"`
	Update       time.Duration `json:"update,omitempty"`
	LongTail     bool          `json:"longTail,omitempty"`
	RefuseAction bool          `json:"refuseAction,omitempty"`
	Switches     []string      `json:"switches,omitempty"`
	Seed         uint64        `json:"seed"`
}

// standard reports whether the targets were set for this workload.
func (w workload) standard() bool {
	return w.Update == 0 && !w.LongTail && !w.RefuseAction && len(w.Switches) == 0
}

// String is equal for workloads whose results may be compared.
func (w workload) String() string {
	text := w.Suite
	if w.Update != 0 {
		text += fmt.Sprintf(", VM updates of %g s", w.Update.Seconds())
	}
	if w.LongTail {
		text += fmt.Sprintf(", long-tailed (seed %d)", w.Seed)
	}
	if w.RefuseAction {
		text += ", action refused"
	}
	if len(w.Switches) > 0 {
		text += ", with " + strings.Join(w.Switches, ", ")
	}
	return text
}

func (w workload) profile() profile {
	p := suiteNamed(w.Suite).azure
	p.vmWrite = cmp.Or(w.Update, p.vmWrite)
	return p
}

func (w *workload) addSwitch(name string) error {
	w.Switches = appendNew(w.Switches, name)
	_, err := w.switches()
	return err
}

func (w workload) switches() (sim.Switches, error) {
	switches := sim.Switches{PollsCarryRetryAfter: true}
	for _, name := range w.Switches {
		if err := switches.Set(name, true); err != nil {
			return switches, err
		}
	}
	return switches, nil
}

// times are those of an operation.
func (w workload) times(median time.Duration) sim.Duration {
	if w.LongTail {
		return w.drawn(median, tailRatio*median)
	}
	return sim.Fixed(median)
}

// drawn gives each resource a sequence of its own, so that every driver meets
// the same times in whatever order it works. The result is not safe for
// concurrent use: the simulator calls it under its lock.
func (w workload) drawn(median, p99 time.Duration) sim.Duration {
	sequences := map[string]sim.Duration{}
	return func(id string) time.Duration {
		if id = strings.ToLower(id); sequences[id] == nil {
			seed := fnv.New64a()
			fmt.Fprint(seed, w.Seed, median, id)
			sequences[id] = sim.LongTailed(median, p99, seed.Sum64())
		}
		return sequences[id](id)
	}
}

// writeBudgetWait is how long the last of so many writes must wait for Resource
// Manager's bucket, which holds 200 and gains 10 a second.
func writeBudgetWait(writes int) time.Duration {
	return time.Duration(max(writes-200, 0)) * time.Second / 10
}
