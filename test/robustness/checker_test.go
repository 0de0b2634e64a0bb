package robustness

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/vmset"
)

const (
	foreignPrefix = "foreign"
	// missMemory is how long the controller may go on calling a node unknown after it has appeared.
	missMemory           = 10 * time.Second
	foreignWritePatience = 2 * time.Minute
	restartNote          = "restart"
	// restingLimit is how long a call may take on an Azure at rest, whose writes take 3 s at most.
	restingLimit = 30 * time.Second
)

type (
	pair     struct{ disk, node string }
	location struct {
		vmID string
		lun  int
	}
)

// checker replays a history against a small model of what callers are promised.
type checker struct {
	history    *history
	violations []string
	now        time.Time

	exists map[string]bool
	// wanted is true from a disk's successful creation until its deletion is rightly asked for.
	wanted map[string]bool
	// deletedAt is when it stopped being wanted.
	deletedAt map[string]time.Time
	// returned is when a deleted node came back, and lastFull when a full one lost a disk.
	returned, lastFull map[string]time.Time
	guests             map[pair]int
	// listed is each disk that a write may have put in a VM's list, which is what fills its slots.
	listed map[pair]bool
	// ownWrites holds the controller's running writes, by operation.
	ownWrites map[string]sim.Event
	// hiddenWrites are those of them that began while reads were stale.
	hiddenWrites map[string]bool
	restarted    time.Time
	misledUntil  time.Time

	// published is true from a successful publish until an unpublish begins, and unpublished the reverse.
	published, unpublished map[pair]bool
	// asked is true while a publish has had no success, and overtaken is where its disk was when its VM went.
	asked     map[pair]bool
	overtaken map[pair]location
	// released is true for a foreign disk whose owner has asked for its detach.
	released      map[pair]bool
	firstDetached map[pair]time.Time
	running       map[*call]*seen
}

// seen is what was true at any time during a call.
type seen struct{ absence, fullNode bool }

func check(h *history) []string {
	c := &checker{
		deletedAt: map[string]time.Time{},
		history:   h, exists: map[string]bool{}, wanted: map[string]bool{}, returned: map[string]time.Time{}, lastFull: map[string]time.Time{},
		guests: map[pair]int{}, listed: map[pair]bool{}, ownWrites: map[string]sim.Event{}, hiddenWrites: map[string]bool{},
		published: map[pair]bool{}, unpublished: map[pair]bool{}, released: map[pair]bool{}, asked: map[pair]bool{}, overtaken: map[pair]location{},
		firstDetached: map[pair]time.Time{}, running: map[*call]*seen{},
	}
	for _, e := range h.entries {
		c.now = e.at
		switch {
		case e.began != nil:
			c.begin(e.began)
		case e.returned != nil:
			during := *c.running[e.returned]
			delete(c.running, e.returned)
			c.judge(e.returned, during)
		case e.checked != nil && !e.checked.truth.complete:
			c.violated("lost backup: %s was reported ready, and is now %+v", e.checked.snapshot, e.checked.truth)
		case e.violation != "":
			c.violated("%s", e.violation)
		case e.undeleted != "":
			c.wanted[e.undeleted] = true
		case e.purgedEarly != "":
			c.violated("purged early: %s", e.purgedEarly)
		case e.event != nil:
			c.apply(*e.event)
		case e.note == restartNote:
			c.restarted = e.at
		case e.misledUntil.After(c.misledUntil):
			c.misledUntil = e.misledUntil
		}
		c.watch()
	}
	for _, name := range h.left {
		if !strings.HasPrefix(name, foreignPrefix) {
			c.violated("leak: %s is left", name)
		}
	}
	return c.violations
}

func (c *checker) violated(format string, args ...any) {
	c.violations = append(c.violations, c.now.UTC().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (c *checker) begin(began *call) {
	c.running[began] = &seen{}
	if began.premature {
		return
	}
	switch key := (pair{began.disk, began.node}); began.method {
	case remove:
		if c.wanted[began.disk] {
			c.deletedAt[began.disk] = c.now
		}
		delete(c.wanted, began.disk)
	case publish:
		delete(c.unpublished, key)
		c.asked[key] = true
	case unpublish:
		delete(c.published, key)
	}
}

func (c *checker) watch() {
	for running, s := range c.running {
		s.absence = s.absence || !c.exists[running.disk] || !c.exists[running.node] || c.now.Sub(c.returned[running.node]) <= missMemory
		// A stale read can show a slot that someone else has just freed as still taken.
		misled := c.now.Before(c.misledUntil) && c.now.Sub(c.lastFull[running.node]) <= longestStaleness
		s.fullNode = s.fullNode || misled || c.isFull(running.node)
	}
}

func (c *checker) isFull(node string) bool {
	return count(c.listed, func(p pair) bool { return p.node == node }) >= c.history.slots[node]
}

func count[V any](items map[pair]V, match func(pair) bool) (n int) {
	for p := range items {
		if match(p) {
			n++
		}
	}
	return n
}

// judge checks one answer. A failed call may have had any effect, so only its code is checked.
func (c *checker) judge(done *call, during seen) {
	key := pair{done.disk, done.node}
	lun, attached := c.guests[key]
	if done.err == nil && !c.isRunning(publish, key) {
		defer delete(c.asked, key)
		defer delete(c.overtaken, key)
	}
	if done.atRest && (done.err != nil || done.took > restingLimit) {
		c.violated("slow at rest: %v took %v: %v", done, done.took, done.err)
	}
	switch {
	case done.method == create && isFinal(done.err) && done.truth.exists:
		c.violated("false final error: %s exists, but: %v", done.disk, done.err)
	case fault.Is(done.err, fault.NotFound) && (done.method != publish || !during.absence):
		c.violated("false absence: %s of %s: %v", done.method, done.disk, done.err)
	case fault.Is(done.err, fault.Exhausted) && !during.fullNode:
		c.violated("false exhaustion: %v", done.err)
	case done.err != nil && strings.Contains(done.err.Error(), "bug in "):
		c.violated("%v", done.err)
	case done.err != nil:
	case done.method == publish && c.overtaken[key] == location{done.vmID, done.lun}:
		// The VM was deleted between Azure's finishing and the answer. The node's check of the VM's ID catches that.
	case done.method == publish && !attached:
		c.violated("early success: %s was published, but the guest lacks it", done.disk)
	case done.method == publish && lun != done.lun:
		c.violated("wrong LUN: %s was published at %d, but is at %d", done.disk, done.lun, lun)
	case done.method == publish:
		c.published[key] = !c.isRunning(unpublish, key)
	case done.method == unpublish && attached:
		c.violated("early success: %s was unpublished, but the guest has it", done.disk)
	case done.method == unpublish:
		c.unpublished[key] = !c.isRunning(publish, key)
	case !holds(done):
		c.violated("early success: %v, but Azure has %+v", done, done.truth)
	case done.method == create:
		c.wanted[done.disk] = true
	}
}

// holds reports whether a successful call about a disk or a snapshot has had its effect.
func holds(done *call) bool {
	switch has := done.truth; done.method {
	case create:
		return has.state == "Succeeded"
	case grow:
		return has.sizeGiB >= done.sizeGiB
	case modify:
		return has.tag == strconv.Itoa(done.sizeGiB)
	case snapshotGroup, removeGroup:
		return true // checkGroup judges the one, and the look for leaks the other.
	case snapshot:
		return !done.ready || has.complete || (has.exists && done.class["instantAccessDurationMinutes"] != "")
	default:
		return !has.exists || has.inBin
	}
}

func (c *checker) isRunning(m method, key pair) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c.running)), func(other *call) bool {
		return other.method == m && pair{other.disk, other.node} == key
	})
}

func (c *checker) apply(e sim.Event) {
	key := pair{diskName(e.Disk), e.Node}
	switch e.Kind {
	case sim.DiskCreated:
		c.exists[key.disk] = true
	case sim.DiskDeleted:
		c.checkPurge(key.disk)
		if c.exists[key.disk] = false; c.wanted[key.disk] || strings.HasPrefix(key.disk, foreignPrefix) {
			c.violated("wanted disk deleted: %s", key.disk)
		}
	case sim.NodeAdded:
		if _, known := c.exists[e.Node]; known {
			c.returned[e.Node] = c.now
		}
		c.exists[e.Node] = true
	case sim.NodeDeleted:
		c.deleteNode(e.Node)
	case sim.WriteStarted:
		c.startWrite(e)
	case sim.WriteEnded:
		delete(c.ownWrites, e.Operation)
	case sim.DiskAttached:
		c.attach(key, e.LUN)
	case sim.DiskDetached:
		c.detach(key, e)
	}
}

func (c *checker) deleteNode(node string) {
	c.exists[node] = false
	onNode := func(p pair, _ bool) bool { return p.node == node }
	maps.DeleteFunc(c.published, onNode)
	maps.DeleteFunc(c.listed, onNode)
}

func (c *checker) startWrite(e sim.Event) {
	for _, name := range shortNames(e.Attach) {
		c.listed[pair{name, e.Node}] = true
	}
	for _, name := range shortNames(e.Detach) {
		key := pair{name, e.Node}
		c.released[key] = c.released[key] || e.Outside
		if c.firstDetached[key].IsZero() {
			c.firstDetached[key] = c.now
		}
	}
	if e.Outside {
		return
	}
	// Forcing a stuck detach is the one reason to write over a running write.
	for _, running := range c.ownWrites {
		if running.Node == e.Node && !e.Forced && c.now.After(c.misledUntil) && !c.passesForForeign(running) {
			c.violated("two writes in flight on %s", e.Node)
		}
	}
	c.ownWrites[e.Operation], c.hiddenWrites[e.Operation] = e, c.now.Before(c.misledUntil)
}

// passesForForeign is true of a write that moves no disk, once it has had the time that such writes are given, if the
// controller cannot know it for its own: it is from before a restart, or stale reads showed the VM idle after it.
// Nothing then tells it from someone's extension install.
func (c *checker) passesForForeign(write sim.Event) bool {
	forgotten := !write.Time.After(c.restarted) && c.now.Sub(c.restarted) >= foreignWritePatience
	hidden := c.hiddenWrites[write.Operation] && c.now.Sub(write.Time) >= foreignWritePatience
	return len(write.Attach)+len(write.Detach) == 0 && (forgotten || hidden)
}

func (c *checker) attach(key pair, lun int) {
	for other, taken := range c.guests {
		if other.node == key.node && taken == lun {
			c.violated("two disks at LUN %d: %s and %s", lun, other.disk, key.disk)
		}
	}
	c.guests[key], c.listed[key] = lun, true
	delete(c.released, key)
	if count(c.guests, func(p pair) bool { return p.disk == key.disk }) > max(c.history.shares[key.disk], 1) {
		c.violated("too many owners of %s", key.disk)
	}
	if c.unpublished[key] {
		c.violated("late attach: %s arrived after it was unpublished", key.disk)
	}
}

func (c *checker) detach(key pair, e sim.Event) {
	if c.isFull(key.node) {
		c.lastFull[key.node] = c.now
	}
	switch {
	case e.Outside && c.asked[key]:
		c.overtaken[key] = location{e.VMID, e.LUN}
	case e.Outside:
	case strings.HasPrefix(key.disk, foreignPrefix) && !c.released[key]:
		c.violated("foreign disk dropped: %s", key.disk)
	case c.published[key]:
		c.violated("published disk pulled: %s", key.disk)
	case e.Forced && c.now.Sub(c.firstDetached[key]) < vmset.DefaultForceDetachAfter:
		c.violated("early force: %s after %v", key.disk, c.now.Sub(c.firstDetached[key]))
	}
	delete(c.guests, key)
	delete(c.listed, key)
	delete(c.firstDetached, key)
}
