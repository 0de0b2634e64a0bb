package robustness

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
	"github.com/azdisk/azdisk-csi/vmset"
)

// world is one seed's cluster, and the controller that serves it at the moment.
type world struct {
	seed    uint64
	cloud   *sim.Cloud
	history *history
	// nodes keep their IDs and names when they are replaced.
	nodes []sim.Node
	// records is nil in a world without Kubernetes.
	records *records
	// plant wraps the controller in a bug, to test the checker.
	plant func(*world, csi.ControllerServer) csi.ControllerServer

	mu         sync.Mutex
	controller csi.ControllerServer
	stop       func()
}

// random gives each actor a stream of its own, so that the order of goroutines does not change its choices.
func (w *world) random(actor uint64) *rand.Rand { return rand.New(rand.NewPCG(w.seed, actor)) }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit))) + time.Millisecond
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newWorld(seed uint64) *world {
	w := &world{seed: seed, history: &history{slots: map[string]int{}, shares: map[string]int{}}}
	random := w.random(0)
	timing := sim.TypicalTiming()
	timing.VMWrite = pick(random, timing.VMWrite, sim.Between(time.Second, 12*time.Second, seed), sim.LongTailed(4*time.Second, time.Minute, seed))
	switches := sim.RandomSwitches(random)
	w.cloud = sim.New(sim.Options{Timing: timing, Switches: switches, Seed: seed, PageSize: pick(random, 2, 100), HistoryLimit: -1})
	w.cloud.Subscribe(func(event sim.Event) { w.history.add(entry{event: &event}) })

	// A role may lack either way of writing to a VM, unless the cloud lacks the other.
	lacking := pick(random, "", "", "*/attachDetachDataDisks/action", "*/virtualMachines/write")
	if lacking != "" && (!switches.NoActionOnUniform || strings.HasSuffix(lacking, "action")) {
		w.cloud.SetRole([]string{"*"}, []string{lacking})
	}
	if random.IntN(3) > 0 {
		w.records = &records{nodes: map[string]cluster.Node{}, claims: map[pair]cluster.Claim{}}
	}
	w.history.notef("seed %d, role lacks %q, Kubernetes %v, switches %v", seed, lacking, w.records != nil, switches.On())
	for i := range 2 + random.IntN(2) {
		kind := pick(random, sim.Uniform, sim.Flexible, sim.AvailabilitySet, sim.Standalone)
		spec := sim.NodeSpec{Kind: kind, Pool: string(kind), Name: fmt.Sprint("vm", i), ComputerName: fmt.Sprint("node", i), Size: pick(random, "Standard_D2s_v3", "Standard_D4s_v3")}
		node := must(w.cloud.AddNode(spec))
		w.nodes, w.history.slots[node.ID] = append(w.nodes, node), node.MaxDataDisks
		if w.records != nil {
			w.records.nodes[node.ComputerName] = cluster.Node{Name: node.ComputerName, ProviderID: node.ProviderID, Ready: true}
		}
	}
	return w
}

// Write takes the controller's log into the history.
func (w *world) Write(line []byte) (int, error) {
	w.history.notef("log %s", strings.TrimSpace(string(line)))
	return len(line), nil
}

// restart ends the controller in the middle of whatever it does, and starts one that remembers nothing.
func (w *world) restart() {
	if w.stop != nil {
		w.stop()
	}
	level := slog.LevelInfo
	if *verbose {
		level = slog.LevelDebug
	}
	log := slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
	client := must(simclient.New(w.cloud, azure.Options{Logger: log}))
	options := plugin.Options{Client: client, Cloud: simclient.Config(), ForceDetachAfter: vmset.DefaultForceDetachAfter, Logger: log}
	if w.records != nil {
		options.Cluster = w.records
	}
	parts := plugin.NewController(options)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.controller, w.stop = parts.Service, func() { parts.Close(); client.Close() }
	if w.plant != nil {
		w.controller = w.plant(w, w.controller)
	}
}

func (w *world) service() csi.ControllerServer {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.controller
}

// records is Kubernetes' side: its Nodes, and the LUNs that its attachments claim.
type records struct {
	nodes  map[string]cluster.Node
	mu     sync.Mutex
	claims map[pair]cluster.Claim
}

// claim records an attachment, or with nil, removes it.
func (r *records) claim(disk, node string, claim *cluster.Claim) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.claims, pair{disk, node})
	if claim != nil {
		r.claims[pair{disk, node}] = *claim
	}
}

func (r *records) Node(_ context.Context, name string) (cluster.Node, bool, error) {
	node, found := r.nodes[name]
	return node, found, nil
}

func (r *records) Nodes(context.Context) ([]cluster.Node, error) {
	return slices.Collect(maps.Values(r.nodes)), nil
}

func (r *records) Claims(_ context.Context, node string, skip func(int) bool) (claims []cluster.Claim, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, claim := range r.claims {
		if key.node == node && !skip(claim.LUN) {
			claims = append(claims, claim)
		}
	}
	return claims, nil
}

func (r *records) AskedSince(string, string) (time.Time, bool) { return time.Time{}, false }

func (r *records) Usage(_ context.Context, node, volumeID string) (cluster.Usage, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, claimed := r.claims[pair{diskName(volumeID), node}]
	return cluster.Usage{Wanted: claimed, NodeReady: true}, nil
}
