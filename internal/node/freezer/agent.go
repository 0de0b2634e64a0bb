// Package freezer freezes a node's filesystems when the controller asks, and sees to it that they thaw.
//
// The Agent runs in the plugin, and thaws at its limit. A freeze outlives the process that asked for it,
// so the Agent first leaves word for the guard, which runs in another container and thaws if the Agent does not.
package freezer

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// DefaultLimit is a few times what a cut takes, and within what a database's clients and probes sit out.
const DefaultLimit = 10 * time.Second

// A Filesystem's calls cannot be interrupted, and may hang with its disk.
type Filesystem interface {
	Sync() error
	// Freeze first has the guard thaw at the deadline, or when this process ends, unless Thaw comes sooner.
	Freeze(deadline time.Time) error
	// Thaw fails if the filesystem is no longer frozen.
	Thaw() error
}

// A Hold is one member's filesystems, which stay mounted until Release. A member that is not mounted has none.
type Hold struct {
	Filesystems []Filesystem
	Release     func()
}

// Agent is a node's end of the talk. Metrics may be nil.
type Agent struct {
	Line freeze.Line[freeze.Answer, freeze.Request]
	// Hold calls yield if the node is asked to do anything with the member, which then waits for Release.
	Hold    func(member freeze.Member, yield func(cause error)) (Hold, error)
	Limit   time.Duration
	Logger  *slog.Logger
	Metrics prometheus.Registerer

	pauses *prometheus.HistogramVec
}

// The outcomes of a freeze, as the metric has them.
const (
	outcomeHeld    = "held"
	outcomeExpired = "expired"
	outcomeVoid    = "void"
)

// answerTimeout is past the time for which the controller waits.
const answerTimeout = 10 * time.Second

// Run serves requests until ctx ends, and thaws before it returns.
func (a *Agent) Run(ctx context.Context) {
	a.pauses = promauto.With(a.Metrics).NewHistogramVec(prometheus.HistogramOpts{
		Name: "azdisk_node_freeze_duration_seconds", Help: "Time for which a snapshot paused writes.", Buckets: []float64{0.5, 1, 2, 3, 4, 5, 7, 10, 20, 60},
	}, []string{"outcome"})
	for _, outcome := range []string{outcomeHeld, outcomeExpired, outcomeVoid} {
		a.pauses.WithLabelValues(outcome)
	}
	current, stop := &attempt{}, func() {}
	defer func() { stop() }()
	for {
		var request freeze.Request
		select {
		case request = <-a.Line.Heard():
		case <-ctx.Done():
			return
		}
		switch {
		case request.Version != freeze.Version || request.ID == "":
		case request.ID == current.id:
			current.hear(request)
		default:
			stop()
			current = newAttempt(a, request.ID)
			stop = a.start(ctx, current, request)
		}
	}
}

func (a *Agent) start(ctx context.Context, t *attempt, request freeze.Request) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		var err error
		switch request.Step {
		case freeze.Prepare:
			err = t.run(ctx, request.Members)
		case freeze.Freeze:
			err = reason.FreezeFailed.Errorf("its plugin started again during the attempt")
		default:
			return // What an earlier process was last asked still stands at each start.
		}
		answer := t.answer(freeze.Thaw)
		if errors.Is(err, errAskedToThaw) {
			err = errAskedToThaw
		}
		if err != nil {
			a.Logger.Warn("a freeze was refused or is void", "attempt", t.id, "error", reason.Text(err))
			answer.Refuse(err)
		}
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		if ctx.Err() == nil {
			_ = freeze.Deliver(ctx, a.Line, answer) // To the controller, silence is a no.
		}
	}()
	return func() { cancel(); <-ended }
}
