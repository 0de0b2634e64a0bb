package diskmanager

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// A groupMember is one disk in one attempt.
type groupMember struct {
	disk azure.Disk
	// id is the snapshot that the caller gets, and cut the one that is taken, which may be its local half.
	id  azure.ID
	cut azure.Snapshot
	// nodes may be writing to the disk. volume is its PersistentVolume there.
	nodes  []string
	volume string

	permit *azure.Permit
	// sent is true once Azure may have the cut's request, and outcome is how that ended.
	sent    bool
	outcome error
}

func (g *groupMember) String() string {
	if origin := tags.OriginOf(g.disk.Tags, false); origin.Name != "" {
		return fmt.Sprintf("disk %s of claim %s", g.disk.ID.Name, origin.Name)
	}
	return "disk " + g.disk.ID.Name
}

// planMembers reads the disks, and finds their nodes on the word of Azure or of the orchestrator.
func (m *Manager) planMembers(ctx context.Context, spec GroupSpec, group groupID) ([]*groupMember, error) {
	attachments, err := m.config.Groups.Attachments(ctx)
	if err != nil {
		return nil, fmt.Errorf("finding the nodes that use the volumes: %w", err)
	}
	members := make([]*groupMember, len(spec.Sources))
	return members, forEach(len(members), func(i int) (err error) {
		id, own := m.member(spec, group, i)
		member := &groupMember{id: id}
		members[i] = member
		if member.disk, err = m.Disk(ctx, own.Source); err != nil {
			return err
		}
		own.Tags[tags.Unconfirmed] = "true"
		if member.cut, err = m.planCut(ctx, id, own, member.disk); err != nil {
			return fmt.Errorf("%v: %w", member, err)
		}
		if member.nodes, err = m.NodesHolding(ctx, member.disk); err != nil {
			return err
		}
		if len(member.nodes) < len(member.disk.Holders) {
			return reason.NodeSilent.Errorf("%v is attached to %s, and only a node of this cluster can be frozen; detach it, or leave it out", member, holdersOf(member.disk))
		}
		for _, attachment := range attachments {
			if isVolume(attachment.Handle, own.Source) {
				member.nodes, member.volume = append(member.nodes, attachment.Node), attachment.PersistentVolume
			}
		}
		for i, node := range member.nodes {
			member.nodes[i] = strings.ToLower(node)
		}
		member.nodes = slices.Compact(slices.Sorted(slices.Values(member.nodes)))
		return nil
	})
}

// locate returns what each node is to freeze, or refuses what a freeze would not make consistent.
func (m *Manager) locate(ctx context.Context, members []*groupMember, spanNodes bool) (map[string][]freeze.Member, error) {
	byNode := map[string][]*groupMember{}
	for _, member := range members {
		for _, node := range member.nodes {
			byNode[node] = append(byNode[node], member)
		}
	}
	nodes := slices.Sorted(maps.Keys(byNode))
	if len(nodes) > 1 && !spanNodes {
		return nil, reason.SpansNodes.Errorf("the volumes are on %d nodes, which would all pause at once: %v is on %s, and %v on %s; "+
			"select the claims of one pod, or set spanNodes in the class", len(nodes), byNode[nodes[0]][0], nodes[0], byNode[nodes[1]][0], nodes[1])
	}
	found := make([][]freeze.Member, len(nodes))
	err := forEach(len(nodes), func(i int) error {
		vm, err := m.config.Groups.VMOf(ctx, nodes[i], azure.Model)
		if fault.Is(err, fault.NotFound) {
			return reason.MemberChanged.Errorf("%v is still counted as on node %s: %w", byNode[nodes[i]][0], nodes[i], err)
		} else if err != nil {
			return fmt.Errorf("reading the VM of node %s: %w", nodes[i], err)
		}
		for _, member := range byNode[nodes[i]] {
			switch entry, listed := vm.DataDisk(azure.Volume{Disk: member.disk.ID}); {
			case !listed || entry.Leaving:
				return reason.MemberChanged.Errorf("%v is being attached to node %s, or detached from it", member, nodes[i])
			case strings.EqualFold(string(entry.Caching), string(azure.CachingReadWrite)):
				return reason.ReadWriteCaching.Errorf("%v has ReadWrite caching, so its host may hold writes that a snapshot would miss; "+
					"change its cachingMode to ReadOnly or None, and have it attached again", member)
			default:
				found[i] = append(found[i], freeze.Member{VolumeID: member.disk.ID.String(), LUN: entry.LUN})
			}
		}
		return nil
	})
	located := map[string][]freeze.Member{}
	for i, node := range nodes {
		located[node] = found[i]
	}
	return located, err
}

// checkUnchanged finds what another process did to the members, as far as Azure or the orchestrator shows it yet.
func (m *Manager) checkUnchanged(ctx context.Context, members []*groupMember) error {
	var attachments []cluster.Attachment
	if slices.ContainsFunc(members, func(member *groupMember) bool { return len(member.nodes) < int(member.disk.MaxShares) }) {
		var err error
		if attachments, err = m.config.Groups.Attachments(ctx); err != nil {
			return err
		}
	}
	return forEach(len(members), func(i int) error {
		then := members[i].disk
		now, err := m.Disk(ctx, then.ID)
		if err != nil {
			return err
		}
		newUser := func(a cluster.Attachment) bool {
			return isVolume(a.Handle, then.ID) && !slices.Contains(members[i].nodes, strings.ToLower(a.Node))
		}
		if now.UniqueID != then.UniqueID || SizeOf(now) != SizeOf(then) || !now.OwnerChanged.Equal(then.OwnerChanged) || slices.ContainsFunc(attachments, newUser) ||
			len(now.Holders) != len(then.Holders) || slices.ContainsFunc(now.Holders, func(vm azure.ID) bool { return !then.HeldBy(vm) }) {
			return reason.MemberChanged.Errorf("%v was attached, detached, grown or replaced meanwhile", members[i])
		}
		return nil
	})
}
