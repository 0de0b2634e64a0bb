package robustness

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// deployment is how the controller is run.
type deployment string

const (
	oneReplica deployment = "one replica"
	// withoutLease is upstream's chart, in which each sidecar elects a leader of its own.
	withoutLease deployment = "two replicas without a Lease"
	withLease    deployment = "two replicas with a Lease"
)

// world is one seed's cluster, and the controllers that serve it.
type world struct {
	seed    uint64
	cloud   *sim.Cloud
	history *history
	// nodes keep their IDs and names when they are replaced.
	nodes []sim.Node
	// zone is that of every node and of the disks for them, or empty.
	zone string
	// kubernetes is nil in a world without it.
	kubernetes *kubernetes
	deployment deployment
	// freezing is signalled when a node freezes.
	freezing chan struct{}
	// bug is planted to test the checker.
	bug bug

	mu       sync.Mutex
	replicas []*replica
	// terms say where each sidecar runs, if there is no Lease to decide that.
	terms  map[sidecar]*term
	closed bool
	// background is what the replicas have running.
	background sync.WaitGroup
	// afterlife is what users do about things in the bin, which outlasts the recovery limit.
	afterlife sync.WaitGroup
	// trailing has the disks whose attachments Azure has shown late.
	trailing sync.Map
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
	w := &world{seed: seed, history: &history{slots: map[string]int{}, shares: map[string]int{}}, terms: map[sidecar]*term{}}
	random := w.random(0)
	timing := sim.TypicalTiming()
	timing.VMWrite = pick(random, timing.VMWrite, sim.Between(time.Second, 12*time.Second, seed), sim.LongTailed(4*time.Second, time.Minute, seed))
	timing.PageLatency = pick(random, 0, 0, 3*time.Second)
	switches := sim.RandomSwitches(random)
	w.cloud = sim.New(sim.Options{Timing: timing, Switches: switches, Seed: seed, PageSize: pick(random, 2, 100), HistoryLimit: -1})
	w.cloud.Subscribe(func(event sim.Event) { w.history.add(entry{event: &event}) })

	// A role may lack either way of writing to a VM, unless the cloud lacks the other.
	lacking := pick(random, "", "", "*/attachDetachDataDisks/action", "*/virtualMachines/write")
	if lacking != "" && (!switches.NoActionOnUniform || strings.HasSuffix(lacking, "action")) {
		w.cloud.SetRole([]string{"*"}, []string{lacking})
	}
	w.deployment = pick(random, oneReplica, oneReplica, oneReplica, oneReplica, oneReplica, withoutLease, withoutLease, withLease)
	if random.IntN(3) > 0 || w.deployment == withLease {
		w.kubernetes = newKubernetes()
	}
	w.history.notef("seed %d, %s, role lacks %q, Kubernetes %v, switches %v", seed, w.deployment, lacking, w.kubernetes != nil, switches.On())
	if w.kubernetes != nil && w.random(4).IntN(3) == 0 {
		w.openBin()
	}
	w.cloud.AddGroup(sim.Subscription, backupGroup)
	kinds := []sim.NodeKind{sim.Uniform, sim.Flexible, sim.Standalone}
	if w.zone = pick(random, "", "1"); w.zone == "" {
		kinds = append(kinds, sim.AvailabilitySet, sim.AvailabilitySet)
	}
	for i := range 2 + random.IntN(2) {
		kind := pick(random, kinds...)
		spec := sim.NodeSpec{Kind: kind, Pool: string(kind), Name: fmt.Sprint("vm", i), ComputerName: fmt.Sprint("node", i), Size: pick(random, "Standard_D2s_v3", "Standard_D4s_v3")}
		spec.Zone = w.zone
		node := must(w.cloud.AddNode(spec))
		w.nodes, w.history.slots[node.ID] = append(w.nodes, node), node.MaxDataDisks
		w.kubernetes.addNode(node)
	}
	return w
}

// Write takes the controller's log into the history.
func (w *world) Write(line []byte) (int, error) {
	w.history.notef("log %s", strings.TrimSpace(string(line)))
	return len(line), nil
}
