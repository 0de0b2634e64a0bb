package groups

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
)

const shortLimit = 4 * time.Second

// steps are the writes of an attempt, in order, by a text that each has.
var steps = []string{
	"step:prepare", "done:prepare", "running:", "step:freeze", "done:freeze", string(sim.PutSnapshot), "step:thaw", "done:thaw", "committed:", string(sim.PatchSnapshot),
}

// A party can be struck down, and mended.
type party struct {
	strike, mend func(*rig, *node)
	// thawsOnlyWhenMended is true if none is left to thaw.
	thawsOnlyWhenMended bool
}

func restartPlugin(r *rig, n *node) { n.plugin = r.StartNode(n.Node, r.flags...) }
func restartGuard(r *rig, n *node)  { n.guard = r.StartThawGuard(n.Node) }
func killBoth(_ *rig, n *node)      { n.guard.Signal(syscall.SIGKILL); n.plugin.Signal(syscall.SIGKILL) }

var parties = map[string]party{
	"the controller":   {strike: func(r *rig, _ *node) { r.controller.Send(syscall.SIGKILL) }, mend: func(*rig, *node) {}},
	"the node plugin":  {strike: func(_ *rig, n *node) { n.plugin.Send(syscall.SIGKILL) }, mend: restartPlugin},
	"a plugin's hang":  {strike: func(_ *rig, n *node) { n.plugin.Send(syscall.SIGSTOP) }, mend: func(_ *rig, n *node) { n.plugin.Send(syscall.SIGCONT) }},
	"the thaw guard":   {strike: func(_ *rig, n *node) { n.guard.Send(syscall.SIGKILL) }, mend: restartGuard},
	"plugin and guard": {strike: killBoth, thawsOnlyWhenMended: true, mend: restartPlugin},
	"Kubernetes": {
		strike: func(r *rig, _ *node) { r.apiDown.Store(true) },
		mend:   func(r *rig, _ *node) { r.apiDown.Store(false) },
	},
	"Azure": {
		// A trap may spring under the simulator's lock.
		strike: func(r *rig, _ *node) {
			go r.Inject(sim.Fault{Effect: sim.Delay{Request: shortLimit + time.Second, Outlives: true}})
		},
		mend: func(r *rig, _ *node) { r.ClearFaults() },
	},
}

func TestEachPartyIsKilledAtEachStep(t *testing.T) {
	t.Parallel()
	// These mostly wait, so they run side by side whatever the number of cores.
	var tests sync.WaitGroup
	for name, p := range parties {
		tests.Go(func() {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, quickCuts, "--freeze-limit="+shortLimit.String())
				r.publish(0, "ext4")
				r.publish(0, "ext4")
				w := r.startWriter()
				for tries, left := 0, steps; len(left) > 0; tries++ {
					w.longest.Store(0)
					outcome, reached := r.strikeAt(left[0], p, fmt.Sprint("group", tries), w)
					t.Logf("at %s: %s; the longest write took %v", left[0], outcome, time.Duration(w.longest.Load()).Round(10*time.Millisecond))
					// On a busy machine an attempt can miss so short a limit by itself.
					if reached {
						left = left[1:]
					} else if tries > 2*len(steps) {
						t.Fatal("too many attempts ended before their step")
					}
				}
			})
		})
	}
	tests.Wait()
}

func (r *rig) strikeAt(step string, p party, name string, w *writer) (outcome string, reached bool) {
	ctx, cancel := context.WithTimeout(r.tb.Context(), pluginproc.Patience)
	defer cancel()
	n, before, struck, answered := r.nodes[0], w.written.Load(), make(chan struct{}), make(chan struct{})
	r.trap.Store(&trap{step, func() { p.strike(r, n); close(struck) }})
	var group *csi.VolumeGroupSnapshot
	var err error
	go func() { group, err = r.takeGroup(ctx, name); close(answered) }()
	select {
	case <-struck:
	case <-answered:
	}
	if reached = r.trap.Swap(nil) == nil; reached {
		<-struck
		// A freeze that had been asked for gets time to begin.
		if time.Sleep(time.Second); !p.thawsOnlyWhenMended {
			r.awaitWrites(w)
		}
		p.mend(r, n)
		if r.awaitWrites(w); p.thawsOnlyWhenMended {
			restartGuard(r, n)
		}
	}
	if <-answered; err == nil {
		outcome = "taken"
		r.wantPrefix(group, before)
	} else {
		outcome = "failed with " + status.Code(err).String() + " " + string(reason.In(err.Error()))
	}

	// The next controller knows only what is stored.
	r.controller.Signal(syscall.SIGKILL)
	r.controller = r.StartController(r.flags...)
	r.Eventually("the attempt to be settled", func() bool {
		return !slices.ContainsFunc(fakekube.List[coordinationv1.Lease](r.api), func(l coordinationv1.Lease) bool {
			return strings.Contains(fmt.Sprint(l.Annotations), `"running"`)
		})
	})
	switch again, err := r.takeGroup(ctx, name); {
	case group != nil && again.GetGroupSnapshotId() != group.GetGroupSnapshotId():
		r.tb.Fatalf("at %s, the retry gave %v, %v; want group %s again", step, again, err, group.GetGroupSnapshotId())
	case err == nil:
		r.wantPrefix(again, before)
		r.deleteGroup(again)
	case status.Code(err) != codes.FailedPrecondition || !slices.Contains([]reason.Reason{reason.FreezeBackOff, reason.FreezeExpired, reason.TooDirty}, reason.In(err.Error())):
		r.tb.Fatalf("at %s, the retry failed: %v", step, err)
	}
	r.Eventually("no snapshot to be left", func() bool { return len(r.Snapshots()) == 0 })
	r.awaitWrites(w)
	return outcome, reached
}
