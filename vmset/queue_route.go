package vmset

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

const (
	// refusalMemory is how long a refused route is left alone before it is tried again.
	refusalMemory = 15 * time.Minute
	// mostProbes is how many writes may try the action at once: a tenth of what Resource Manager takes in a burst.
	mostProbes = 20
	// probeTimeout is how long further writes wait to hear whether the action works.
	probeTimeout = 500 * time.Millisecond
)

// routes remembers which way of writing to VMs is open. The action is better:
// it cannot touch other disks. But older roles lack it, as do some clouds.
type routes struct {
	updateOnly bool
	mu         sync.Mutex
	scopes     map[routeScope]*routeState
}

// routeScope is as far as one answer is taken to reach: roles are given by group and name each kind of VM.
type routeScope struct {
	group string
	set   VMSet
}

type routeState struct {
	refusedAt map[azure.Route]time.Time
	// actionWorks is true once Azure has accepted the action here.
	actionWorks bool
	// actionRefusal is the error for which the action counts as refused.
	actionRefusal *azure.Error
	// refusalRuledOutAt is when an unclassified refusal last proved to be about the change and not the action.
	refusalRuledOutAt time.Time
	// probes has an element for each write that is trying the action while it is not known to work.
	probes chan struct{}
}

// state returns the scope's state. The caller holds r.mu.
func (r *routes) state(id azure.ID) *routeState {
	scope := routeScope{id.Group.Key(), Of(id)}
	if r.scopes[scope] == nil {
		r.scopes[scope] = &routeState{refusedAt: map[azure.Route]time.Time{}, probes: make(chan struct{}, mostProbes)}
	}
	return r.scopes[scope]
}

func (s *routeState) refused(route azure.Route) bool {
	at, ok := s.refusedAt[route]
	return ok && time.Since(at) < refusalMemory
}

func (r *routes) refused(id azure.ID, route azure.Route) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state(id).refused(route)
}

// usual is the route of a write with no special needs.
func (r *routes) usual(id azure.ID) azure.Route {
	if r.updateOnly || r.refused(id, azure.ByAction) {
		return azure.ByUpdate
	}
	return azure.ByAction
}

// routeChoice is the route of one write.
type routeChoice struct {
	route azure.Route
	// insteadOf is the action's refusal, if that is why this write is an update.
	insteadOf *azure.Error
	// answered is to be called once Azure has answered the write, or it has been given up.
	answered func()
}

// choose picks the route for a write. Until the action is known to work only a few
// writes try it at once, so that a cold start does not spend its whole budget on refusals.
func (r *routes) choose(ctx context.Context, id azure.ID, next plan) routeChoice {
	choice, probes := r.chooseNow(id, next)
	if probes == nil {
		return choice
	}
	answered := func() {}
	select {
	case probes <- struct{}{}:
		answered = sync.OnceFunc(func() { <-probes })
	case <-time.After(probeTimeout):
	case <-ctx.Done():
	}
	choice, stillProbing := r.chooseNow(id, next)
	if stillProbing == nil {
		answered()
	}
	choice.answered = answered
	return choice
}

// chooseNow also returns the scope's probes, if the write would be one.
func (r *routes) chooseNow(id azure.ID, next plan) (routeChoice, chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, choice := r.state(id), routeChoice{route: azure.ByAction, answered: func() {}}
	dropsDeleted := slices.ContainsFunc(next.change.Detach, func(d azure.Detachment) bool { return d.Deleted })
	switch {
	case s.refused(azure.ByAction):
		choice.route, choice.insteadOf = azure.ByUpdate, s.actionRefusal
	case r.updateOnly || next.needsUpdate() || (dropsDeleted && !s.refused(azure.ByUpdate)):
		choice.route = azure.ByUpdate
	case !s.actionWorks:
		return choice, s.probes
	}
	return choice, nil
}

// A fallback is what one queue has learned of the update, as the stand-in for an action that Azure refused.
type fallback struct {
	// denied is true once the update has been refused too. It is forgotten when the queue's callers have their answers.
	denied bool
}

// learn takes in Azure's first answer to a write, and reports whether to plan it again for the other route.
// If both routes are shut, it adds that to the error.
func (r *routes) learn(id azure.ID, choice routeChoice, sent plan, err error, tried *fallback) (reroute bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, route := r.state(id), choice.route
	failure, _ := errors.AsType[*azure.Error](err)
	switch {
	case err == nil:
		delete(s.refusedAt, route)
		s.actionWorks = s.actionWorks || route == azure.ByAction
		return false
	case failure == nil || r.updateOnly:
		return false
	case route == azure.ByUpdate:
		return s.updateRefused(id, failure, choice.insteadOf, tried)
	case tried.denied:
		if failure.Cause == azure.CauseOther && !s.actionWorks {
			failure.Note = "if Azure does not offer attachDetachDataDisks here, " + grantForUpdate(id)
		}
		return false
	}
	return s.actionRefused(failure, len(namedIn(failure, sent.requests)) > 0)
}

// grantForUpdate names the right that an update of the whole VM takes.
func grantForUpdate(id azure.ID) string {
	return "the driver must update the whole VM: grant Microsoft.Compute/" + Of(id).ResourceType() +
		"/write and the rights to join its network, as in role-vm-update.json"
}

func (s *routeState) actionRefused(failure *azure.Error, namesDisk bool) (reroute bool) {
	// The code with which a subscription says that it lacks the action is not
	// known. So any unclassified refusal counts, unless an update then fares the same.
	unclassified := failure.Cause == azure.CauseOther && !namesDisk && !s.actionWorks && time.Since(s.refusalRuledOutAt) > refusalMemory
	if !unclassified && failure.Cause != azure.CauseDenied && failure.Cause != azure.CauseUnsupported {
		return false
	}
	// The update may have been granted since it was last refused.
	delete(s.refusedAt, azure.ByUpdate)
	s.refusedAt[azure.ByAction], s.actionWorks, s.actionRefusal = time.Now(), false, failure
	return true
}

// updateRefused takes in the refusal of an update. first is that of the action which it stood in for, if any.
func (s *routeState) updateRefused(id azure.ID, failure, first *azure.Error, tried *fallback) (reroute bool) {
	denied := failure.Cause == azure.CauseDenied || deniesVMLinks(failure)
	switch {
	case first == nil:
		// The update was chosen for this change's sake. The planner may have another way.
		if reroute = denied && !s.refused(azure.ByUpdate); reroute {
			s.refusedAt[azure.ByUpdate] = time.Now()
		}
		return reroute
	case !denied && (first.Cause != azure.CauseOther || failure.Code != first.Code || failure.Message != first.Message):
		return false
	}
	// The update is no way out. Both are tried again by the next call, so that a new grant works at once.
	delete(s.refusedAt, azure.ByAction)
	switch {
	case !denied:
		s.refusalRuledOutAt = time.Now()
	case first.Cause == azure.CauseOther:
		// The action's refusal may be about one of the disks, which the queue goes on to find.
		reroute, tried.denied = !tried.denied, true
	case first.Cause == azure.CauseDenied:
		failure.Note = "attachDetachDataDisks/action, which needs no right on the network, was denied first: grant that instead"
	default:
		failure.Note = "Azure does not offer attachDetachDataDisks here, so " + grantForUpdate(id)
	}
	return reroute
}
