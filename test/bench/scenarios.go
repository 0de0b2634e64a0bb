package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// A plan is a cluster and the work asked of it.
type plan struct {
	nodes []*node
	// lateNodes join after the warm-up.
	lateNodes []*node
	// cold leaves out the warm-up, and counts from the start of the process.
	cold bool
	// foreignDisks, if set, overrides the profile's.
	foreignDisks int
	// attached are attaches that were made before the driver started.
	attached []job
	// before is done through the driver, and is not measured.
	before []job
	// trouble, if set, breaks something after the warm-up.
	trouble func(*cluster)
	// beside runs during the rounds. It is not measured, and need not end.
	beside []job
	// rounds follow each other. The jobs of one run together.
	rounds [][]job
	// rest is how long the driver is watched with nothing to do.
	rest time.Duration
}

// A job takes one volume through its steps, and gives one sample of latency.
type job struct {
	volume string
	delay  time.Duration
	steps  []step
}

type step struct {
	verb verb
	node *node
}

type verb string

const (
	create verb = "create"
	attach verb = "attach"
	detach verb = "detach"
	remove verb = "delete"
)

type node struct {
	kind sim.NodeKind
	pool string
	// update, if set, overrides the workload's time.
	update time.Duration
	// name and id are known once it has joined.
	name, id string
}

// poolSize is the most that an availability set holds.
const poolSize = 200

var allKinds = []sim.NodeKind{sim.Uniform, sim.Flexible, sim.AvailabilitySet}

// newNodes takes the kinds in turn, and fills one pool of each after another.
func newNodes(count int, kinds []sim.NodeKind) []*node {
	nodes := make([]*node, count)
	for i := range nodes {
		kind := kinds[i%len(kinds)]
		nodes[i] = &node{kind: kind, pool: fmt.Sprintf("%s-%02d", kind, i/len(kinds)/poolSize)}
	}
	return nodes
}

func uniformNodes(count int) []*node { return newNodes(count, []sim.NodeKind{sim.Uniform}) }

// jobs takes count volumes, named after prefix, through the same steps.
func jobs(prefix string, count int, steps ...step) []job {
	all := make([]job, count)
	for i := range all {
		all[i] = job{volume: fmt.Sprintf("pvc-%s-%d", prefix, i), steps: steps}
	}
	return all
}

// attaches gives each node so many volumes.
func attaches(nodes []*node, each int) (all []job) {
	for i, n := range nodes {
		all = append(all, jobs(fmt.Sprint("n", i), each, step{attach, n})...)
	}
	return all
}

// singles attaches and detaches one disk at a time, so many times on each kind of node.
func singles(times int) func(uint64) plan {
	return func(uint64) plan {
		p := plan{nodes: newNodes(times*len(allKinds), allKinds)}
		for i, n := range p.nodes {
			p.rounds = append(p.rounds, jobs(fmt.Sprint("n", i), 1, step{attach, n}), jobs(fmt.Sprint("n", i), 1, step{detach, n}))
		}
		return p
	}
}

func spread(uint64) plan {
	nodes := uniformNodes(41)
	for i, n := range nodes {
		n.update = 2*time.Second + time.Duration(i)*250*time.Millisecond
	}
	return plan{nodes: nodes, rounds: [][]job{attaches(nodes, 1)}}
}

// spaced starts the first job after first, and each of the others apart later.
func spaced(work []job, first, apart time.Duration) []job {
	for i := range work {
		work[i].delay = first + time.Duration(i)*apart
	}
	return work
}

func sixteenToOneNode(apart time.Duration) func(uint64) plan {
	return func(uint64) plan {
		nodes := uniformNodes(1)
		return plan{nodes: nodes, rounds: [][]job{spaced(attaches(nodes, 16), 0, apart)}}
	}
}

func swap(uint64) plan {
	n := uniformNodes(1)
	work := slices.Concat(jobs("old", 8, step{detach, n[0]}), jobs("new", 8, step{attach, n[0]}))
	return plan{nodes: n, before: jobs("old", 8, step{attach, n[0]}), rounds: [][]job{work}}
}

func failover(uint64) plan {
	n := uniformNodes(2)
	work := jobs("moved", 8, step{detach, n[0]}, step{attach, n[1]})
	return plan{nodes: n, before: jobs("moved", 8, step{attach, n[0]}), rounds: [][]job{work}}
}

// fleet queues the disks of 250 nodes in a random order, then those of the next 250.
func fleet(scale int) func(uint64) plan {
	const nodesAtOnce, disksEach = 250, 4
	return func(seed uint64) plan {
		nodes := newNodes(scale*nodesAtOnce, allKinds)
		work := attaches(nodes, disksEach)
		random := rand.New(rand.NewPCG(seed, 0))
		for wave := range slices.Chunk(work, nodesAtOnce*disksEach) {
			random.Shuffle(len(wave), func(i, j int) { wave[i], wave[j] = wave[j], wave[i] })
		}
		return plan{nodes: nodes, cold: true, rounds: [][]job{work}}
	}
}

func crowded(uint64) plan {
	nodes := uniformNodes(50)
	return plan{nodes: nodes, rounds: [][]job{attaches(nodes, 4)}}
}

func bystander(uint64) plan {
	nodes := uniformNodes(10)
	return plan{
		nodes: nodes, beside: jobs("created", 100, step{verb: create}),
		rounds: [][]job{spaced(attaches(nodes, 1), 100*time.Millisecond, 100*time.Millisecond)},
	}
}

func stuckPage(uint64) plan {
	nodes := uniformNodes(8)
	return plan{nodes: nodes, rounds: [][]job{attaches(nodes, 1)}, trouble: func(c *cluster) {
		c.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListDisks, sim.ListVMs, sim.ListInstances}, Effect: sim.Delay{Reply: 45 * time.Second}})
	}}
}

// zoneOutage hangs every request about so many VMs, each of which is wanted for an attach. The five
// healthy attaches begin once the read budget has paid for those, and the last comes as they are retried.
func zoneOutage(vms int) func(uint64) plan {
	return func(uint64) plan {
		nodes := uniformNodes(vms + 5)
		work := attaches(nodes, 1)
		p := plan{nodes: nodes, beside: work[:vms], rounds: [][]job{spaced(work[vms:], 15*time.Second, 11500*time.Millisecond)}}
		p.trouble = func(c *cluster) {
			for _, n := range nodes[:vms] {
				c.cloud.Inject(sim.Fault{Resource: n.id, Effect: sim.Delay{Request: time.Hour}})
			}
		}
		return p
	}
}

func kubernetesStalls(uint64) plan {
	nodes := uniformNodes(1)
	return plan{nodes: nodes, cold: true, rounds: [][]job{attaches(nodes, 1)}, trouble: func(c *cluster) { c.attachmentsHang.Store(true) }}
}

func atRest(uint64) plan {
	nodes := newNodes(250, allKinds)
	return plan{nodes: nodes, foreignDisks: realisticAzure.foreignDisks, attached: attaches(nodes, 4), rest: 10 * time.Minute}
}

func bigCluster(uint64) plan {
	nodes := newNodes(5000, allKinds)
	var chosen []*node
	for part := range slices.Chunk(nodes, 500) {
		chosen = append(chosen, part[len(part)-1])
	}
	return plan{nodes: nodes, cold: true, rounds: [][]job{attaches(chosen, 1)}}
}

func scaleOut(uint64) plan {
	late := uniformNodes(20)
	return plan{nodes: uniformNodes(3), lateNodes: late, rounds: [][]job{attaches(late, 1)}}
}

func wholeLives(nodes []*node, each int) plan {
	var work []job
	for i, n := range nodes {
		work = append(work, jobs(fmt.Sprint("n", i), each, step{verb: create}, step{attach, n}, step{detach, n}, step{verb: remove})...)
	}
	return plan{nodes: nodes, rounds: [][]job{work}}
}

// warmUp adds a spare node to each pool, and returns an attach and a detach for each.
func (p *plan) warmUp() (work []job) {
	warmed := map[string]bool{}
	for _, n := range slices.Clone(p.nodes) {
		if !warmed[n.pool] {
			warmed[n.pool] = true
			spare := &node{kind: n.kind, pool: n.pool}
			p.nodes = append(p.nodes, spare)
			work = append(work, jobs("spare-"+n.pool, 1, step{attach, spare}, step{detach, spare})...)
		}
	}
	return work
}

// fewestWrites is the number of nodes that the measured work changes.
func (p *plan) fewestWrites() int {
	changed := map[*node]bool{}
	for _, j := range slices.Concat(p.rounds...) {
		for _, s := range j.steps {
			if s.node != nil {
				changed[s.node] = true
			}
		}
	}
	return len(changed)
}
