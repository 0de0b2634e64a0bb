package failover

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
	"github.com/azdisk/azdisk-csi/vmset"
)

// world is a running Fencer, an in-memory Azure and an orchestrator, in fake time.
type world struct {
	*testing.T
	cluster.View
	cloud  *sim.Cloud
	fencer *Fencer
	stop   func()

	mu    sync.Mutex
	nodes map[string]*record
	// frozen, if set, is what the cache shows.
	frozen []cluster.Node
	apiErr error
	events []cluster.Event
}

type record struct {
	cluster.Node
	claims       []cluster.Claim
	deleted      bool
	attachments  int
	leavingInUse []string
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cloud: sim.New(sim.Options{Timing: sim.TypicalTiming()}), nodes: map[string]*record{}, stop: func() {}}
		defer w.cloud.Close()
		defer func() { w.stop() }()
		w.restart(Config{MaxNodes: DefaultMaxNodes})
		test(w)
	})
}

func (w *world) restart(config Config) {
	w.stop()
	client, err := simclient.New(w.cloud, azure.Options{})
	w.ok(err)
	config.Client, config.Cluster, config.Events = client, w, w
	config.Members = vmset.NewMembership(vmset.MembershipConfig{Client: client, Cluster: w, Groups: []azure.Group{{Subscription: sim.Subscription, Name: sim.Group}}})
	w.fencer = New(config)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { w.fencer.Run(ctx) })
	w.stop = func() { cancel(); running.Wait(); config.Members.Close(); client.Close() }
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// add adds a ready node with one attachment.
func (w *world) add(spec sim.NodeSpec) sim.Node {
	vm, err := w.cloud.AddNode(spec)
	w.ok(err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes[vm.ComputerName] = &record{Node: cluster.Node{Name: vm.ComputerName, ProviderID: vm.ProviderID, Ready: true, HasVolumes: true}, attachments: 1}
	return vm
}

func (w *world) edit(vm sim.Node, change func(*record)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(w.nodes[vm.ComputerName])
}

func (w *world) fail(vm sim.Node, power sim.Power) {
	w.ok(w.cloud.SetPower(vm.ID, power))
	w.edit(vm, func(r *record) { r.Ready = false })
}

func (w *world) fencedNode() sim.Node {
	vm := w.add(sim.NodeSpec{})
	w.fail(vm, sim.Stopped)
	w.after(5*time.Second, vm, cluster.FencedByUs, reason.NodeFenced)
	return vm
}

// after waits, then checks a node's fence and the reasons of its events since the last check.
func (w *world) after(wait time.Duration, vm sim.Node, fence cluster.Fence, reasons ...reason.Reason) {
	w.Helper()
	time.Sleep(wait)
	w.mu.Lock()
	defer w.mu.Unlock()
	var got []reason.Reason
	w.events = slices.DeleteFunc(w.events, func(e cluster.Event) bool {
		if e.Node == vm.ComputerName {
			got = append(got, e.Reason)
		}
		return e.Node == vm.ComputerName
	})
	if now := w.nodes[vm.ComputerName].Fence; now != fence || !slices.Equal(got, reasons) {
		w.Fatalf("%s has fence %d and events %v, want %d and %v", vm.ComputerName, now, got, fence, reasons)
	}
}

func (w *world) fencedCount() (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for r := range maps.Values(w.nodes) {
		if r.Fence == cluster.FencedByUs {
			n++
		}
	}
	return n
}

func (w *world) mayDetach(vm sim.Node) error {
	id, err := azure.ParseVMID(vm.ID)
	w.ok(err)
	return w.fencer.BeforeDetach(w.Context(), vm.ComputerName, id)
}

func (w *world) breakAPI(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.apiErr = err
}

// freezeCache keeps the cache at what it shows now.
func (w *world) freezeCache() {
	nodes, _ := w.Nodes(w.Context())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.frozen = nodes
}

func (w *world) Record(event cluster.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, event)
}

func (w *world) Nodes(context.Context) (nodes []cluster.Node, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.frozen != nil {
		return w.frozen, nil
	}
	for _, r := range w.nodes {
		if !r.deleted {
			nodes = append(nodes, r.Node)
		}
	}
	return nodes, nil
}

func (w *world) Node(ctx context.Context, name string) (cluster.Node, bool, error) {
	nodes, err := w.Nodes(ctx)
	if i := slices.IndexFunc(nodes, func(n cluster.Node) bool { return n.Name == name }); i >= 0 {
		return nodes[i], true, err
	}
	return cluster.Node{}, false, err
}

func (w *world) Departed(context.Context) (names []string, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, r := range w.nodes {
		if r.deleted && r.attachments > 0 {
			names = append(names, name)
		}
	}
	return names, nil
}

func (w *world) Vacate(_ context.Context, node string) (bool, error) {
	return api(w, node, func(r *record) bool { r.attachments = 0; return true })
}

func api[T any](w *world, node string, do func(*record) T) (result T, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.apiErr != nil {
		return result, w.apiErr
	}
	return do(w.nodes[node]), nil
}

func (r *record) swap(from, to cluster.Fence) bool {
	if r.Fence != from {
		return false
	}
	r.Fence = to
	return true
}

func (w *world) Fence(_ context.Context, node cluster.Node, _ string) (bool, error) {
	return api(w, node.Name, func(r *record) bool { return r.swap(cluster.Unfenced, cluster.FencedByUs) })
}

func (w *world) Unfence(_ context.Context, node string) (bool, error) {
	return api(w, node, func(r *record) bool { return r.swap(cluster.FencedByUs, cluster.Unfenced) })
}

func (w *world) FenceOf(_ context.Context, node string) (cluster.Fence, error) {
	return api(w, node, func(r *record) cluster.Fence { return r.Fence })
}

func (w *world) Leftovers(_ context.Context, node string) (cluster.Leftovers, error) {
	return api(w, node, func(r *record) cluster.Leftovers {
		return cluster.Leftovers{NodeReady: r.Ready, Attachments: r.attachments, LeavingInUse: r.leavingInUse}
	})
}

func (w *world) Claims(_ context.Context, node string, _ func(int) bool) ([]cluster.Claim, error) {
	return api(w, node, func(r *record) []cluster.Claim { return r.claims })
}
