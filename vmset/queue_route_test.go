package vmset

import (
	"testing"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

func TestRoutes(t *testing.T) {
	var (
		denied      = &azure.Error{Cause: azure.CauseDenied}
		unsupported = &azure.Error{Cause: azure.CauseUnsupported}
		odd         = &azure.Error{Cause: azure.CauseOther, Code: "Odd"}
		throttled   = &azure.Error{Cause: azure.CauseThrottled}
	)
	// Each step is a write: the route that it must take, Azure's answer, and whether it is then planned for the other route.
	type step struct {
		route   azure.Route
		answer  *azure.Error
		reroute bool
	}
	const action, update = azure.ByAction, azure.ByUpdate
	for name, steps := range map[string][]step{
		"the action works":                     {{action, nil, false}, {action, nil, false}},
		"the role lacks the action":            {{action, denied, true}, {update, nil, false}, {update, nil, false}},
		"the cloud lacks it":                   {{action, unsupported, true}, {update, nil, false}},
		"a throttle says nothing":              {{action, throttled, false}, {action, nil, false}},
		"both denied: a new grant works":       {{action, denied, true}, {update, denied, false}, {action, nil, false}},
		"an odd refusal of the action alone":   {{action, odd, true}, {update, nil, false}, {update, nil, false}},
		"an odd refusal of the change":         {{action, odd, true}, {update, odd, false}, {action, odd, false}},
		"an odd refusal once the action works": {{action, nil, false}, {action, odd, false}, {action, nil, false}},
		"an odd refusal, with no update":       {{action, odd, true}, {update, denied, true}, {action, odd, false}},
	} {
		r, s, tried := &routes{scopes: map[routeScope]*routeState{}}, newScene(), fallback{}
		s.asks(kindAttach, "a")
		next := s.plan()
		for i, step := range steps {
			choice := r.choose(t.Context(), s.view.ID, next)
			var err error
			if step.answer != nil {
				err = new(*step.answer)
			}
			reroute := r.learn(s.view.ID, choice, next, err, &tried)
			choice.answered()
			if choice.route != step.route || reroute != step.reroute {
				t.Errorf("%s, write %d: went by %s, and rerouting is %v", name, i+1, choice.route, reroute)
			}
		}
	}
}
