// Package fakefreeze runs a node's real freeze agent on filesystems that are only bookkeeping, so that a test can run in fake time.
package fakefreeze

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/node/freezer"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// Node remembers when each of its volumes could be written. Set its fields before Start.
type Node struct {
	Name string
	Link fakekube.Link
	// Limit is the agent's. SyncTakes, if set, says how long each sync of a volume takes.
	Limit     time.Duration
	SyncTakes func(id string) time.Duration
	// Freezing, if set, is signalled at each freeze. Metrics is for one Start.
	Freezing chan<- struct{}
	Metrics  prometheus.Registerer
	// Pretends is a bug to plant: a freeze that stops no writes.
	Pretends bool

	mu      sync.Mutex
	volumes map[string]*volume
	stop    func()
	// longest and freezes are of all its volumes.
	longest time.Duration
	freezes int
}

type volume struct {
	node            *Node
	id              string
	mounted, frozen bool
	frozenAt        time.Time
	yield           func(error)
	// writable has the times at which it became so, and stopped being so, in turn.
	writable []time.Time
}

// Start replaces the running agent, if there is one.
func (n *Node) Start() {
	n.Stop()
	client, err := kube.NewClient(n.Link.Config(), kube.Options{DriverName: fakekube.Driver})
	if err != nil {
		panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	agent := &freezer.Agent{Line: client.FreezeLineOf(ctx, n.Name), Hold: n.hold, Limit: n.Limit, Metrics: n.Metrics, Logger: slog.New(slog.DiscardHandler)}
	ended := make(chan struct{})
	go func() { agent.Run(ctx); close(ended) }()
	n.stop = func() { cancel(); <-ended }
}

// Stop thaws at once and answers nothing, which is what the thaw guard makes of a plugin's death.
func (n *Node) Stop() {
	if n.stop != nil {
		n.stop()
	}
}

// volume needs n.mu.
func (n *Node) volume(id string) *volume {
	if id = strings.ToLower(id); n.volumes[id] == nil {
		if n.volumes == nil {
			n.volumes = map[string]*volume{}
		}
		n.volumes[id] = &volume{node: n, id: id}
	}
	return n.volumes[id]
}

// SetMounted is a stage or an unstage.
func (n *Node) SetMounted(id string, mounted bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	v := n.volume(id)
	if v.yield != nil {
		v.yield(reason.MemberChanged.Errorf("it was staged or unstaged meanwhile"))
	}
	v.mounted = mounted
	v.note()
}

func (v *volume) note() {
	if now := v.mounted && (!v.frozen || v.node.Pretends); now != (len(v.writable)%2 == 1) {
		v.writable = append(v.writable, time.Now())
	}
}

// WritableBetween reports whether a pod could write to a volume at any time after from and before to.
func (n *Node) WritableBetween(id string, from, to time.Time) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	times := n.volume(id).writable
	for i := 0; i < len(times); i += 2 {
		if times[i].Before(to) && (i+1 == len(times) || times[i+1].After(from)) {
			return true
		}
	}
	return false
}

// Freezes returns how many there were of any volume, and the longest, with one that has not ended.
func (n *Node) Freezes() (count int, longest time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	longest = n.longest
	for _, v := range n.volumes {
		if v.frozen {
			longest = max(longest, time.Since(v.frozenAt))
		}
	}
	return n.freezes, longest
}

func (n *Node) hold(member freeze.Member, yield func(error)) (hold freezer.Hold, _ error) {
	// The last attempt lets go of it in the background.
	time.Sleep(time.Millisecond)
	n.mu.Lock()
	defer n.mu.Unlock()
	v := n.volume(member.VolumeID)
	if v.yield != nil {
		return hold, reason.MemberChanged.Errorf("it is busy")
	}
	if v.yield = yield; v.mounted {
		hold.Filesystems = []freezer.Filesystem{v}
	}
	hold.Release = func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		v.yield = nil
	}
	return hold, nil
}

// Held reports whether a call about a volume would have to wait.
func (n *Node) Held(id string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.volume(id).yield != nil
}

func (v *volume) Sync() error {
	if takes := v.node.SyncTakes; takes != nil {
		time.Sleep(takes(v.id))
	}
	return nil
}

func (v *volume) Freeze(time.Time) error {
	pause.Signal(v.node.Freezing)
	v.node.mu.Lock()
	defer v.node.mu.Unlock()
	v.frozen, v.frozenAt = true, time.Now()
	v.node.freezes++
	v.note()
	return nil
}

func (v *volume) Thaw() error {
	v.node.mu.Lock()
	defer v.node.mu.Unlock()
	v.frozen, v.node.longest = false, max(v.node.longest, time.Since(v.frozenAt))
	v.note()
	return nil
}
