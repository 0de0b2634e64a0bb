package vmset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	defaultMembershipAge = 10 * time.Minute
	// unknownMemory is how long a name that matched no VM is refused without asking Azure again.
	unknownMemory = 10 * time.Second
	// departedMemory is how long a provider ID outlives its Node. Detaches often come after the Node is deleted.
	departedMemory = time.Hour
)

// MembershipConfig says where a cluster's VMs are to be found.
type MembershipConfig struct {
	Client *azure.Client
	// Cluster supplies provider IDs. It may be nil.
	Cluster cluster.View
	// Groups are listed for nodes that have no provider ID. The first one's
	// subscription is also that of any group named by a node's label.
	Groups []azure.Group
	// Tags, if any, narrow the listings to scale sets and VMs that carry them all.
	Tags map[string]string
	// MaxAge is how long a listing serves look-ups. It defaults to ten minutes.
	MaxAge  time.Duration
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Membership maps CSI node IDs to instances. It is safe for concurrent use.
type Membership struct {
	config    MembershipConfig
	refresher *refresher
	inventory *inventory
	lookups   lookupMetrics

	mu sync.Mutex
	// These are keyed by the node's name in lower case.
	known   map[string]knownMember
	unknown map[string]time.Time
	evicted map[string]stamp
	swept   time.Time
}

type knownMember struct {
	Member
	asOf time.Time
}

// NewMembership makes no request. Close it to stop its refreshes.
func NewMembership(config MembershipConfig) *Membership {
	config.MaxAge = cmp.Or(config.MaxAge, defaultMembershipAge)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	refresher := &refresher{running: inflight.NewSet()}
	return &Membership{
		config:    config,
		refresher: refresher,
		inventory: newInventory(config.Client, config.Tags, refresher),
		lookups:   newLookupMetrics(config.Metrics),
		known:     map[string]knownMember{},
		unknown:   map[string]time.Time{},
		evicted:   map[string]stamp{},
	}
}

// Close stops the running refreshes and waits for them.
func (m *Membership) Close() { m.refresher.running.Close() }

// Lookup finds a node's instance from the cheapest source that has it. It does
// not check that a provider ID's VM still exists: VM does. The error is
// fault.NotFound only if every source was read and none has the node.
func (m *Membership) Lookup(ctx context.Context, name string) (Member, error) {
	return m.lookup(ctx, name, true)
}

// lookup asks Azure again about a name that was unknown a moment ago, unless trustMiss is set.
func (m *Membership) lookup(ctx context.Context, name string, trustMiss bool) (Member, error) {
	need := maxAge(m.config.MaxAge)
	node, inCluster, clusterErr := cluster.Node{Name: name}, false, error(nil)
	if m.config.Cluster != nil {
		var record cluster.Node
		if record, inCluster, clusterErr = m.config.Cluster.Node(ctx, name); inCluster {
			node = record
		}
	}
	if node.ProviderID != "" {
		m.lookups.byProviderID.Inc()
		return m.byProviderID(node)
	}
	if member, ok := m.recall(name, need, !inCluster); ok {
		m.lookups.fromCache.Inc()
		return member, nil
	}
	m.lookups.fromListings.Inc()
	member, err := m.search(ctx, node, need, trustMiss)
	switch {
	case err == nil:
		return member, nil
	case !errors.Is(err, errUnmatched):
		return Member{}, fmt.Errorf("could not tell which VM node %q is: %w", name, err)
	case clusterErr != nil:
		return Member{}, fault.Unavailable.Errorf("could not tell which VM node %q is: no VM has that name, "+
			"and its provider ID could not be read: %w", name, clusterErr)
	}
	return Member{}, reason.VMGone.Errorf("node %q has no provider ID, and no VM in %s has that computer name, name or private IP; "+
		"if its VM is elsewhere, add that group to nodeResourceGroups", name, m.describeScope(node))
}

func (m *Membership) byProviderID(node cluster.Node) (Member, error) {
	id, err := azure.ParseProviderID(node.ProviderID)
	if err != nil {
		return Member{}, reason.NodeNotInAzure.Errorf("node %q cannot take Azure disks: %w", node.Name, err)
	}
	member := memberOf(node.Name, instanceAt(id))
	member.byProviderID = true
	m.remember(member, time.Now())
	return member, nil
}

// recall returns an earlier answer. A provider ID is recalled only while the cluster has no newer record.
func (m *Membership) recall(name string, need freshness, departed bool) (Member, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	known, ok := m.known[strings.ToLower(name)]
	if known.byProviderID {
		return known.Member, departed
	}
	return known.Member, ok && !known.asOf.Before(need.at)
}

func (m *Membership) remember(member Member, asOf time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := strings.ToLower(member.Node)
	if !m.known[key].asOf.After(asOf) {
		m.known[key] = knownMember{member, asOf}
	}
	delete(m.unknown, key)
	m.sweep()
}

// Evict forgets one node, so that its next look-up asks Azure. Other nodes keep their cached answers.
func (m *Membership) Evict(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := strings.ToLower(name)
	delete(m.known, key)
	delete(m.unknown, key)
	m.evicted[key] = m.refresher.stamp()
}

// ReadVM reads a VM through its VMSet.
func (m *Membership) ReadVM(ctx context.Context, id azure.ID, depth azure.Depth) (azure.VM, error) {
	return ReadVM(ctx, m.config.Client, id, depth)
}

// VM reads a node's VM, and looks again if a cached match turns out to be stale.
// The error is fault.NotFound only if the VM is surely absent.
func (m *Membership) VM(ctx context.Context, name string, depth azure.Depth) (azure.VM, error) {
	return withMember(ctx, m, name, false, func(member Member) (azure.VM, error) {
		vm, err := member.Set.Read(ctx, m.config.Client, member.ID, depth)
		switch {
		case fault.Is(err, fault.NotFound):
			return vm, &goneError{id: member.ID}
		case err == nil && !member.is(vm):
			return vm, errReplaced
		}
		return vm, err
	})
}

var errReplaced = fault.Unavailable.Errorf("the node's VM was replaced during the call; retry")

// withMember calls use with a node's member. If that shows a match from a
// listing to be out of date, the node is looked up afresh for a second call.
func withMember[T any](ctx context.Context, m *Membership, name string, trustMiss bool, use func(Member) (T, error)) (T, error) {
	for second := false; ; second = true {
		member, err := m.lookup(ctx, name, trustMiss)
		if err != nil {
			var zero T
			return zero, err
		}
		value, err := use(member)
		if second || member.byProviderID || (!isGone(err) && !errors.Is(err, errReplaced)) {
			return value, err
		}
		m.Evict(name)
	}
}

// groupsFor returns the groups in which these nodes' VMs can be.
func (m *Membership) groupsFor(nodes ...cluster.Node) []azure.Group {
	groups := map[string]azure.Group{}
	for _, group := range m.config.Groups {
		groups[group.Key()] = group
	}
	for _, node := range nodes {
		if id, err := azure.ParseProviderID(node.ProviderID); err == nil {
			groups[id.Group.Key()] = id.Group
		} else if azure.UsableName(node.ResourceGroup) && len(m.config.Groups) > 0 {
			group := azure.Group{Subscription: m.config.Groups[0].Subscription, Name: node.ResourceGroup}
			groups[group.Key()] = group
		}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b azure.Group) int { return strings.Compare(a.Key(), b.Key()) })
}

func (m *Membership) describeScope(node cluster.Node) string {
	var names []string
	for _, group := range m.groupsFor(node) {
		names = append(names, group.Name)
	}
	scope := "resource group " + strings.Join(names, " or ")
	if len(m.config.Tags) > 0 {
		scope += fmt.Sprintf(" with the tags %q", m.config.Tags)
	}
	return scope
}

// sweep keeps memory in step with the cluster. The caller holds m.mu.
func (m *Membership) sweep() {
	now := time.Now()
	if now.Sub(m.swept) < time.Minute {
		return
	}
	m.swept = now
	old := now.Add(-max(departedMemory, m.config.MaxAge))
	maps.DeleteFunc(m.known, func(_ string, known knownMember) bool { return known.asOf.Before(old) })
	maps.DeleteFunc(m.evicted, func(_ string, evicted stamp) bool { return evicted.at.Before(old) })
	maps.DeleteFunc(m.unknown, func(_ string, since time.Time) bool { return now.Sub(since) > unknownMemory })
	m.inventory.scaleSets.forget(old)
	m.inventory.instances.forget(old)
	m.inventory.addresses.forget(old)
}
