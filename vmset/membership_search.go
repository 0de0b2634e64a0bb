package vmset

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// search finds a node with no provider ID in the listings. It reads as little as it can:
// what is cached, then the scale set that the name points to, then everything.
func (m *Membership) search(ctx context.Context, node cluster.Node, cached freshness, trustMiss bool) (Member, error) {
	key := strings.ToLower(node.Name)
	m.mu.Lock()
	unknownSince, evicted := m.unknown[key], m.evicted[key]
	m.mu.Unlock()
	if trustMiss && time.Since(unknownSince) < unknownMemory {
		return Member{}, errUnmatched
	}
	cached.serial = evicted.serial
	began := m.refresher.stamp()
	now := freshness{serial: began.serial}

	// Errors of the first two steps can wait: the third meets them again if they matter.
	all, _ := m.inventory.scopes(ctx, m.groupsFor(node), cached)
	likely := slices.DeleteFunc(slices.Clone(all), func(s listScope) bool { return !s.likelyHolds(node.Name) })
	plain := slices.DeleteFunc(all, func(s listScope) bool { return s.owner.Name != "" })
	found, err := m.byName(ctx, node, slices.Concat(likely, plain), cached)
	if len(found) == 0 && len(likely) > 0 {
		found, err = m.byName(ctx, node, likely, now)
	}
	if len(found) == 0 {
		found, err = m.searchEverywhere(ctx, node, now)
	}
	if len(found) == 0 {
		if err == nil {
			m.mu.Lock()
			m.unknown[key] = began.at
			m.sweep()
			m.mu.Unlock()
		}
		return Member{}, cmp.Or(err, errUnmatched)
	}
	return m.choose(node, found)
}

func (m *Membership) searchEverywhere(ctx context.Context, node cluster.Node, need freshness) ([]listed, error) {
	scopes, scopesErr := m.inventory.scopes(ctx, m.groupsFor(node), need)
	found, nameErr := m.byName(ctx, node, scopes, need)
	if err := cmp.Or(scopesErr, nameErr); len(found) > 0 || err != nil {
		return found, err
	}
	// Interfaces come last: they need a permission that the driver otherwise does without.
	var ips []netip.Addr
	for _, text := range append([]string{node.Name}, node.PrivateIPs...) {
		if ip, err := netip.ParseAddr(text); err == nil {
			ips = append(ips, ip)
		}
	}
	if len(ips) == 0 {
		return nil, nil
	}
	owners, ownersErr := m.inventory.ownersOf(ctx, scopes, need, ips)
	found, err := m.inventory.find(ctx, scopes, need, func(instance Instance) bool { return slices.Contains(owners, instance.ID.Key()) })
	return found, errors.Join(ownersErr, err)
}

// byName matches on the computer name, which is what a node calls itself, and failing that on the VM's name.
func (m *Membership) byName(ctx context.Context, node cluster.Node, scopes []listScope, need freshness) ([]listed, error) {
	hasComputerName := func(instance Instance) bool { return strings.EqualFold(instance.ComputerName, node.Name) }
	found, err := m.inventory.find(ctx, scopes, need, func(instance Instance) bool {
		return hasComputerName(instance) || strings.EqualFold(instance.ID.ShortName(), node.Name)
	})
	return preferring(found, func(l listed) bool { return hasComputerName(l.Instance) }), err
}

// choose refuses to guess between VMs: the wrong one would be handed someone's data.
func (m *Membership) choose(node cluster.Node, found []listed) (Member, error) {
	found = preferring(found, func(l listed) bool { return !l.deleting })
	if len(found) > 1 {
		return Member{}, reason.NodeAmbiguous.Errorf("both %s and %s match it; "+
			"give the node a provider ID, or set nodeTags to tell this cluster's VMs apart", found[0].ID, found[1].ID)
	}
	member := memberOf(node.Name, found[0].Instance)
	m.remember(member, found[0].asked.at)
	return member, nil
}

// preferring returns the items that are preferred, or all of them if none is.
func preferring[T any](items []T, preferred func(T) bool) []T {
	if !slices.ContainsFunc(items, preferred) {
		return items
	}
	return slices.DeleteFunc(items, func(item T) bool { return !preferred(item) })
}
