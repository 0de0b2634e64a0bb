package monitor_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/controller/monitor"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
)

// world is a whole controller, an in-memory Azure and an orchestrator's records, in fake time.
type world struct {
	*testing.T
	*plugin.Controller
	cloud   *sim.Cloud
	metrics *prometheus.Registry
	nodes   sync.Map

	mu      sync.Mutex
	records []cluster.PlacedVolume
	events  []string
	notes   int
}

// providerIDs is all that a check needs of the orchestrator's nodes.
type providerIDs struct {
	cluster.View
	nodes *sync.Map
}

func (p providerIDs) Nodes(context.Context) (nodes []cluster.Node, _ error) {
	for _, node := range p.nodes.Range {
		nodes = append(nodes, node.(cluster.Node))
	}
	return nodes, nil
}

func (p providerIDs) Node(_ context.Context, name string) (cluster.Node, bool, error) {
	value, _ := p.nodes.Load(name)
	node, found := value.(cluster.Node)
	return node, found, nil
}

// inWorld runs the background checks, unless there is to be no orchestrator.
func inWorld(t *testing.T, orchestrated bool, test func(*world)) {
	inWorldWith(t, sim.Options{Timing: sim.TypicalTiming()}, orchestrated, test)
}

func inWorldWith(t *testing.T, options sim.Options, orchestrated bool, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cloud: sim.New(options), metrics: prometheus.NewRegistry()}
		defer w.cloud.Close()
		client, err := simclient.New(w.cloud, azure.Options{})
		w.ok(err)
		defer client.Close()
		parts := plugin.Options{Client: client, Cloud: simclient.Config(), Events: w, Metrics: w.metrics}
		if orchestrated {
			parts.Placements, parts.Cluster = w, providerIDs{nodes: &w.nodes}
		}
		w.Controller = plugin.NewController(parts)
		defer w.Close()
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()
		if orchestrated {
			running.Go(func() { w.Health.Run(ctx, monitor.DefaultInterval) })
		}
		test(w)
	})
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) same(what string, got any, want string) {
	w.Helper()
	if fmt.Sprint(got) != want {
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (w *world) node(spec sim.NodeSpec) sim.Node {
	node, err := w.cloud.AddNode(spec)
	w.ok(err)
	w.nodes.Store(node.ComputerName, cluster.Node{Name: node.ComputerName, ProviderID: node.ProviderID})
	return node
}

// volume makes a disk, attaches it, and puts both on record under the disk's name.
func (w *world) volume(spec sim.DiskSpec, nodes ...sim.Node) string {
	disk, err := w.cloud.AddDisk(spec)
	w.ok(err)
	record := cluster.PlacedVolume{Volume: cluster.Volume{ID: disk.ID, Name: spec.Name, Claim: spec.Name}}
	for _, node := range nodes {
		w.ok(w.cloud.Attach(node.ID, disk.ID, -1))
		node, _ = w.cloud.Node(node.ID)
		lun, _ := node.LUN(disk.ID)
		record.Placements = append(record.Placements, cluster.Placement{Node: node.ComputerName, LUN: lun})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = append(w.records, record)
	return disk.ID
}

func (w *world) edit(name string, change func(*cluster.PlacedVolume)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.records[slices.IndexFunc(w.records, func(v cluster.PlacedVolume) bool { return v.Name == name })])
}

// failVM makes an outsider's write to a VM fail.
func (w *world) failVM(node sim.Node) {
	w.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Count: 1, Effect: sim.Fail{Code: "InternalDiskManagementError"}})
	w.ok(w.cloud.StartWrite(node.ID, nil, nil))
}

// told returns the events since the last call.
func (w *world) told() (events []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	events, w.events = w.events, nil
	slices.Sort(events)
	return events
}

// series returns the claim and reason of each of a metric's series or, if it has no labels, its value.
func (w *world) series(name string) (found []string) {
	families, err := w.metrics.Gather()
	w.ok(err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			if family.GetName() == name && len(labels) == 0 {
				found = append(found, fmt.Sprint(metric.GetGauge().GetValue()))
			} else if family.GetName() == name {
				found = append(found, labels["persistentvolumeclaim"]+":"+labels["reason"])
			}
		}
	}
	slices.Sort(found)
	return found
}

func describe(h *csi.VolumeHealth) string {
	parts := []string{h.GetVolumeId()[strings.LastIndexByte(h.GetVolumeId(), '/')+1:]}
	for _, entry := range h.GetHealthStatuses() {
		parts = append(parts, fmt.Sprintf("%s/%s", entry.GetReason(), entry.GetStatus()))
	}
	return strings.Join(parts, ":")
}

func (w *world) get(id string) (string, error) {
	reply, err := w.Service.ControllerGetVolumeHealth(w.Context(), &csi.ControllerGetVolumeHealthRequest{VolumeId: id})
	return describe(reply.GetVolumeHealth()), err
}

func (w *world) got(id, want string) {
	w.Helper()
	got, err := w.get(id)
	w.ok(err)
	w.same("the volume's health", got, want)
}

// listed reads pages of one entry.
func (w *world) listed() (entries []string) {
	w.Helper()
	for req := (&csi.ControllerListVolumeHealthRequest{MaxEntries: 1}); ; {
		reply, err := w.Service.ControllerListVolumeHealth(w.Context(), req)
		w.ok(err)
		for _, entry := range reply.GetEntries() {
			entries = append(entries, describe(entry))
		}
		if req.StartingToken = reply.GetNextToken(); req.StartingToken == "" {
			return entries
		}
	}
}

// reports checks the events and the metric a minute from now.
func (w *world) reports(events, series string) {
	w.Helper()
	time.Sleep(time.Minute)
	w.same("events", w.told(), events)
	w.same("series", w.series(health.MetricUnhealthy), series)
}

// settle lets the first check pass.
func (w *world) settle() { w.Helper(); time.Sleep(monitor.DefaultInterval); w.reports("[]", "[]") }

func (w *world) Record(event cluster.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, event.PersistentVolume+event.Node+":"+string(event.Reason))
}

func (w *world) PlacedVolumes(context.Context) ([]cluster.PlacedVolume, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.records), nil
}

func (w *world) NoteLimits(_ context.Context, name string, limits cluster.Limits) error {
	w.edit(name, func(v *cluster.PlacedVolume) { v.Limits = limits; w.notes++ })
	return nil
}
