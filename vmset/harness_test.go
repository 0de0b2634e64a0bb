package vmset

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
)

// world is the real domain against the in-memory simulator, in fake time.
type world struct {
	t       *testing.T
	cloud   *sim.Cloud
	cluster *fakeCluster
	// configure changes the configuration of each controller that is started.
	configure func(*MembershipConfig, *Config)
	stack     bool

	members  *Membership
	attacher *Attacher
	metrics  *prometheus.Registry
	stop     func()

	mu     sync.Mutex
	events []sim.Event
}

func run(t *testing.T, test func(w *world)) { runWith(t, sim.Options{}, test) }

func runWith(t *testing.T, options sim.Options, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		options.Timing = sim.TypicalTiming()
		w := &world{t: t, cloud: sim.New(options), cluster: &fakeCluster{usage: cluster.Usage{NodeReady: true}}, stack: options.AzureStack}
		defer w.cloud.Close()
		w.cloud.Subscribe(func(event sim.Event) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.events = append(w.events, event)
		})
		w.restart()
		defer func() { w.stop() }()
		test(w)
	})
}

// eachRoute runs a test with the action allowed, and with a role that lacks it.
func eachRoute(t *testing.T, test func(w *world)) {
	t.Run("action", func(t *testing.T) { run(t, test) })
	t.Run("update", func(t *testing.T) {
		run(t, func(w *world) {
			w.cloud.SetRole([]string{"*"}, []string{"*/attachDetachDataDisks/action"})
			test(w)
		})
	})
}

// restart replaces the controller with one that remembers nothing.
func (w *world) restart() {
	if w.stop != nil {
		w.stop()
	}
	log := slog.New(slog.NewTextHandler(w.t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	client, err := simclient.New(w.cloud, azure.Options{AzureStack: w.stack, Logger: log})
	if err != nil {
		w.t.Fatal(err)
	}
	w.metrics = prometheus.NewRegistry()
	changes := inflight.NewSet()
	membership := MembershipConfig{Client: client, Cluster: w.cluster, Groups: []azure.Group{{Subscription: sim.Subscription, Name: sim.Group}}}
	config := Config{Client: client, Changes: changes, Cluster: w.cluster, Events: w.cluster, ForceDetachAfter: DefaultForceDetachAfter, Logger: log, Metrics: w.metrics}
	if w.configure != nil {
		w.configure(&membership, &config)
	}
	w.members = NewMembership(membership)
	config.Membership = w.members
	w.attacher = NewAttacher(config)
	members, attacher := w.members, w.attacher
	w.stop = func() {
		changes.Close()
		attacher.Close()
		members.Close()
		client.Close()
	}
}

func (w *world) reconfigure(configure func(*MembershipConfig, *Config)) {
	w.configure = configure
	w.restart()
}

func (w *world) withoutCluster() {
	w.reconfigure(func(m *MembershipConfig, c *Config) { m.Cluster, c.Cluster = nil, nil })
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// vm adds a VM that the cluster does not know.
func (w *world) vm(spec sim.NodeSpec) sim.Node {
	w.t.Helper()
	node, err := w.cloud.AddNode(spec)
	w.check(err)
	return node
}

// node adds a VM, and a Node with its provider ID under its computer name.
func (w *world) node(spec sim.NodeSpec) sim.Node {
	w.t.Helper()
	node := w.vm(spec)
	w.cluster.put(cluster.Node{Name: node.ComputerName, ProviderID: node.ProviderID})
	return node
}

func (w *world) uniform() sim.Node { return w.node(sim.NodeSpec{Kind: sim.Uniform, Pool: "pool"}) }

func (w *world) diskOf(spec sim.DiskSpec) azure.Volume {
	w.t.Helper()
	if spec.Tags == nil {
		spec.Tags = map[string]string{"k8s-azure-created-by": "kubernetes-azure-dd"}
	}
	disk, err := w.cloud.AddDisk(spec)
	w.check(err)
	return w.volume(disk.ID)
}

func (w *world) volume(handle string) azure.Volume {
	w.t.Helper()
	volume, err := azure.ParseVolume(handle)
	w.check(err)
	return volume
}

func (w *world) disk(name string) azure.Volume { return w.diskOf(sim.DiskSpec{Name: name}) }

func (w *world) disks(prefix string, n int) (volumes []azure.Volume) {
	for i := range n {
		volumes = append(volumes, w.disk(fmt.Sprintf("%s-%d", prefix, i)))
	}
	return volumes
}

func (w *world) truth(node sim.Node) sim.Node {
	truth, _ := w.cloud.Node(node.ID)
	return truth
}

// call is an attach or detach that runs in the background.
type call struct {
	done chan struct{}
	lun  int
	err  error
	took time.Duration
}

func (c *call) wait() *call { <-c.done; return c }

func (w *world) background(do func(context.Context, *Attacher) (int, error)) *call {
	c, attacher, began := &call{done: make(chan struct{})}, w.attacher, time.Now()
	go func() {
		defer close(c.done)
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
		defer cancel()
		c.lun, c.err = do(ctx, attacher)
		c.took = time.Since(began)
		if c.err != nil && reason.Of(c.err) == reason.InternalError {
			w.t.Errorf("an error with no reason: %v", c.err)
		}
	}()
	return c
}

// attaching starts an attach. Every success is checked against what the guest really has at that moment.
func (w *world) attaching(volume azure.Volume, node sim.Node) *call {
	return w.attachingAs(AttachRequest{Volume: volume, Node: node.ComputerName}, node)
}

func (w *world) attachingAs(want AttachRequest, node sim.Node) *call {
	return w.background(func(ctx context.Context, a *Attacher) (int, error) {
		got, err := a.Attach(ctx, want)
		if truth := w.truth(node); err == nil && (!strings.EqualFold(truth.Guest[got.LUN], want.Volume.String()) || truth.VMID != got.VMID) {
			w.t.Errorf("%s was reported at LUN %d of VM %s, but VM %s has %v", want.Volume.Name(), got.LUN, got.VMID, truth.VMID, truth.Guest)
		}
		return got.LUN, err
	})
}

func (w *world) detaching(volume azure.Volume, node sim.Node) *call {
	return w.background(func(ctx context.Context, a *Attacher) (int, error) {
		err := a.Detach(ctx, volume, node.ComputerName)
		if _, still := w.truth(node).LUN(volume.String()); err == nil && still {
			w.t.Errorf("%s was reported detached, but the guest has it", volume.Name())
		}
		return 0, err
	})
}

func (w *world) attach(volume azure.Volume, node sim.Node) int {
	w.t.Helper()
	return w.succeeds(w.attaching(volume, node)).lun
}

func (w *world) detach(volume azure.Volume, node sim.Node) {
	w.t.Helper()
	w.succeeds(w.detaching(volume, node))
}

func all(start func(azure.Volume, sim.Node) *call, volumes []azure.Volume, node sim.Node) (calls []*call) {
	for _, volume := range volumes {
		calls = append(calls, start(volume, node))
	}
	return calls
}

// succeeds waits for the calls, and returns the slowest.
func (w *world) succeeds(calls ...*call) (slowest *call) {
	w.t.Helper()
	for _, c := range calls {
		c.wait()
	}
	for _, c := range calls {
		w.check(c.err)
	}
	return slices.MaxFunc(calls, func(a, b *call) int { return int(a.took - b.took) })
}

func (w *world) fails(c *call, kind fault.Kind, mentions ...string) {
	w.t.Helper()
	w.wantError(c.wait().err, kind, mentions...)
}

func (w *world) wantError(err error, kind fault.Kind, mentions ...string) {
	w.t.Helper()
	if !fault.Is(err, kind) {
		w.t.Fatalf("got %v (%v), want an error of kind %v", err, fault.KindOf(err), kind)
	}
	for _, text := range mentions {
		if !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(text)) {
			w.t.Errorf("the error does not mention %q: %v", text, err)
		}
	}
}

func (w *world) has(node sim.Node, volumes ...azure.Volume) {
	w.t.Helper()
	truth := w.truth(node)
	for _, volume := range volumes {
		if _, ok := truth.LUN(volume.String()); !ok {
			w.t.Errorf("the guest lacks %s", volume.Name())
		}
	}
	if len(truth.Guest) != len(volumes) || len(truth.Model) != len(volumes) {
		w.t.Errorf("want %d disks, but the guest has %v and the model %v", len(volumes), truth.Guest, truth.Model)
	}
}

func (w *world) count(match func(sim.Event) bool) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range w.events {
		if match(event) {
			n++
		}
	}
	return n
}

// writes counts the writes that Azure accepted from the controller.
func (w *world) writes() int {
	return w.count(func(e sim.Event) bool { return e.Kind == sim.WriteStarted && !e.Outside })
}

func (w *world) overlaps() int {
	return w.count(func(e sim.Event) bool { return e.Kind == sim.WriteStarted && e.Overlaps && !e.Outside })
}

func (w *world) forces() int {
	return w.count(func(e sim.Event) bool { return e.Kind == sim.WriteStarted && e.Forced })
}

func (w *world) atMost(what string, got, limit int) {
	w.t.Helper()
	if got > limit {
		w.t.Errorf("%d %s, want at most %d", got, what, limit)
	}
}

func (w *world) inject(volume azure.Volume, effect sim.Effect) *sim.Injection {
	return w.cloud.Inject(sim.Fault{Disk: volume.String(), Effect: effect})
}

func (w *world) onNextWrite(effect sim.Effect) {
	w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Count: 1, Effect: effect})
}

// fakeCluster is a cluster.View that a test fills in.
type fakeCluster struct {
	mu     sync.Mutex
	nodes  map[string]cluster.Node
	claims map[string][]cluster.Claim
	usage  cluster.Usage
	// askedSince, if set, is when every attach was asked for.
	askedSince time.Time
	down       bool
	events     []cluster.Event
}

var errClusterDown = errors.New("the API is down")

func (f *fakeCluster) edit(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.nodes == nil {
		f.nodes, f.claims = map[string]cluster.Node{}, map[string][]cluster.Claim{}
	}
	change()
}

func (f *fakeCluster) put(node cluster.Node) { f.edit(func() { f.nodes[node.Name] = node }) }
func (f *fakeCluster) remove(name string)    { f.edit(func() { delete(f.nodes, name) }) }

func (f *fakeCluster) read(read func()) (err error) {
	f.edit(func() {
		if f.down {
			err = errClusterDown
		} else {
			read()
		}
	})
	return err
}

func (f *fakeCluster) Node(_ context.Context, name string) (node cluster.Node, found bool, err error) {
	err = f.read(func() { node, found = f.nodes[name] })
	return node, found, err
}

func (f *fakeCluster) Nodes(context.Context) (nodes []cluster.Node, err error) {
	err = f.read(func() {
		for _, node := range f.nodes {
			nodes = append(nodes, node)
		}
	})
	return nodes, err
}

func (f *fakeCluster) Claims(_ context.Context, node string, skip func(int) bool) (claims []cluster.Claim, err error) {
	err = f.read(func() {
		claims = slices.DeleteFunc(slices.Clone(f.claims[node]), func(c cluster.Claim) bool { return skip(c.LUN) })
	})
	return claims, err
}

func (f *fakeCluster) AskedSince(string, string) (since time.Time, pending bool) {
	f.edit(func() { since = f.askedSince })
	return since, !since.IsZero()
}

func (f *fakeCluster) Usage(context.Context, string, string) (usage cluster.Usage, err error) {
	err = f.read(func() { usage = f.usage })
	return usage, err
}

func (f *fakeCluster) Record(event cluster.Event) {
	f.edit(func() { f.events = append(f.events, event) })
}

func (w *world) warned(node sim.Node, why reason.Reason) {
	w.t.Helper()
	w.cluster.edit(func() {
		if !slices.ContainsFunc(w.cluster.events, func(e cluster.Event) bool { return e.Node == node.ComputerName && e.Reason == why }) {
			w.t.Errorf("no %s event among %v", why, w.cluster.events)
		}
	})
}
