package vmset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// recentListing is the age at which a listing that lacks a disk's holder is made again.
const recentListing = 10 * time.Second

// Members returns the members whose VMs exist, sorted by node, from listings no older than age. Zero asks Azure now.
// With a cluster they are its nodes; without, every listed VM under its computer name. A node with a foreign or
// malformed provider ID is left out.
func (m *Membership) Members(ctx context.Context, age time.Duration) ([]Member, error) {
	need := maxAge(age)
	if age == 0 {
		need = freshness{serial: m.refresher.stamp().serial}
	}
	members, err := m.listMembers(ctx, need)
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Node, b.Node) })
	return members, err
}

func (m *Membership) listMembers(ctx context.Context, need freshness) ([]Member, error) {
	var nodes []cluster.Node
	if m.config.Cluster != nil {
		var err error
		if nodes, err = m.config.Cluster.Nodes(ctx); err != nil {
			return nil, fault.Unavailable.Errorf("list the cluster's nodes: %w", err)
		}
	}
	names, err := m.nameInstances(ctx, nodes)
	if err != nil {
		return nil, err
	}
	scopes, err := m.inventory.scopes(ctx, m.groupsFor(nodes...), need)
	if err != nil {
		return nil, err
	}
	found, err := m.inventory.find(ctx, scopes, need, func(instance Instance) bool {
		return m.config.Cluster == nil || names[instance.ID.Key()] != ""
	})
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var members []Member
	for _, instance := range found {
		name := cmp.Or(names[instance.ID.Key()], defaultNodeName(instance.Instance))
		if m.evicted[strings.ToLower(name)].serial < instance.asked.serial {
			members = append(members, memberOf(name, instance.Instance))
		}
	}
	return members, nil
}

func defaultNodeName(instance Instance) string {
	return strings.ToLower(cmp.Or(instance.ComputerName, instance.ID.ShortName()))
}

// nameInstances maps the keys of VMs to the nodes that they are, as far as is known.
func (m *Membership) nameInstances(ctx context.Context, nodes []cluster.Node) (map[string]string, error) {
	names := map[string]string{}
	// What is remembered also covers Nodes that were deleted while their VMs live on.
	m.mu.Lock()
	for _, known := range m.known {
		names[known.ID.Key()] = known.Node
	}
	m.mu.Unlock()
	var unnamed []string
	for _, node := range nodes {
		if node.ProviderID == "" {
			unnamed = append(unnamed, node.Name)
		} else if id, err := azure.ParseProviderID(node.ProviderID); err == nil {
			names[id.Key()] = node.Name
		} else {
			m.config.Logger.DebugContext(ctx, "skipping a node that is no Azure VM", "node", node.Name, "reason", err)
		}
	}
	matched, err := gather(unnamed, func(name string) ([]Member, error) {
		member, err := m.Lookup(ctx, name)
		if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Precondition) {
			return nil, nil
		}
		return []Member{member}, err
	})
	for _, member := range matched {
		names[member.ID.Key()] = member.Node
	}
	return names, err
}

// NodesOf maps the Key of each VM to its CSI node ID. VMs that are no node of
// this cluster are left out. When every node has a provider ID it costs no Azure call.
func (m *Membership) NodesOf(ctx context.Context, vms []azure.ID) (map[string]string, error) {
	if len(vms) == 0 {
		return nil, nil
	}
	if m.config.Cluster != nil {
		nodes, err := m.config.Cluster.Nodes(ctx)
		if err != nil {
			return nil, fault.Unavailable.Errorf("list the cluster's nodes: %w", err)
		}
		names, err := m.nameInstances(ctx, nodes)
		return pickNames(names, vms), err
	}
	var picked map[string]string
	for _, age := range []time.Duration{m.config.MaxAge, recentListing} {
		members, err := m.listMembers(ctx, maxAge(age))
		if err != nil {
			return nil, fmt.Errorf("list the cluster's VMs: %w", err)
		}
		names, _ := m.nameInstances(ctx, nil) // With no nodes it reads only memory.
		for _, member := range members {
			names[member.ID.Key()] = member.Node
		}
		picked = pickNames(names, vms)
		if !slices.ContainsFunc(vms, func(vm azure.ID) bool { return picked[vm.Key()] == "" }) {
			break
		}
	}
	return picked, nil
}

func pickNames(names map[string]string, vms []azure.ID) map[string]string {
	picked := map[string]string{}
	for _, vm := range vms {
		if name := names[vm.Key()]; name != "" {
			picked[vm.Key()] = name
		}
	}
	return picked
}
