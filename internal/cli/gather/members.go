package gather

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/vmset"
)

// view shows facts to package vmset as if they were the cluster.
type view struct{ *facts.Facts }

func clusterNode(node *facts.Node) cluster.Node {
	return cluster.Node{Name: node.Name, ProviderID: node.ProviderID, ResourceGroup: node.ResourceGroup, PrivateIPs: node.PrivateIPs, Ready: node.Ready}
}

func (v view) Node(_ context.Context, name string) (cluster.Node, bool, error) {
	if node := v.Facts.Nodes.Find(name); node != nil {
		return clusterNode(node), true, nil
	}
	return cluster.Node{}, false, nil
}

func (v view) Nodes(context.Context) (all []cluster.Node, _ error) {
	for _, node := range v.Facts.Nodes.All() {
		all = append(all, clusterNode(node))
	}
	return all, nil
}

func (v view) Claims(_ context.Context, node string, _ func(int) bool) (claims []cluster.Claim, _ error) {
	for _, a := range v.AttachmentsByNode()[node] {
		if a.LUN != facts.NoLUN {
			claims = append(claims, cluster.Claim{LUN: a.LUN})
		}
	}
	return claims, nil
}

func (view) AskedSince(string, string) (time.Time, bool) { return time.Time{}, false }

// Usage never answers, so that the CLI's attacher takes no disk from another node.
func (view) Usage(context.Context, string, string) (cluster.Usage, error) {
	return cluster.Usage{}, errors.New("the facts are not fresh enough to justify a detach")
}

func (s Sources) membership(f *facts.Facts, within cluster.View) *vmset.Membership {
	return vmset.NewMembership(vmset.MembershipConfig{Client: s.Azure, Cluster: within, Groups: s.NodeGroups(f), Tags: s.Cloud.NodeTags})
}

// Membership returns the controller's own membership for the nodes in f. Close it after use.
func (s Sources) Membership(f *facts.Facts) *vmset.Membership { return s.membership(f, view{f}) }

// NodeGroups returns the resource groups in which the controller seeks nodes, the cluster's own first.
func (s Sources) NodeGroups(f *facts.Facts) (groups []azure.Group) {
	if f.Home.Name != "" {
		for _, name := range append([]string{f.Home.Name}, s.Cloud.NodeResourceGroups...) {
			groups = append(groups, azure.Group{Subscription: f.Home.Subscription, Name: name})
		}
	}
	return groups
}

// Attacher returns the controller's own attacher for the nodes in f. It fills in the parts of config, which need hold only choices.
func (s Sources) Attacher(f *facts.Facts, config vmset.Config) (_ *vmset.Attacher, stop func()) {
	config.Client, config.Cluster, config.Membership, config.Changes = s.Azure, view{f}, s.Membership(f), inflight.NewSet()
	attacher := vmset.NewAttacher(config)
	return attacher, func() { config.Changes.Close(); attacher.Close(); config.Membership.Close() }
}

var errNoHome = errors.New("the cluster's resource group is not known; give --cloud-config, or --subscription and --resource-group")

// findHome takes the group that most nodes are in for the cluster's own, unless that was given.
func (g *gatherer) findHome() {
	if g.Cloud.ResourceGroup != "" {
		return
	}
	counts := map[string]int{}
	for _, node := range g.Facts.Nodes.All() {
		if id, err := azure.ParseProviderID(node.ProviderID); err == nil {
			if counts[id.Group.Key()]++; counts[id.Group.Key()] > counts[g.Home.Key()] {
				g.Home = id.Group
			}
		}
	}
}

// needHome leaves a gap if the cluster's group is not known. Azure can still answer other questions.
func (g *gatherer) needHome() bool {
	if g.Home.Name == "" && g.up(facts.Azure) {
		g.fail(facts.Azure, "the cluster's resource group", errNoHome)
		g.down[facts.Azure] = false
	}
	return g.Home.Name != "" && g.up(facts.Azure)
}

// identifyNodes finds the VM of each node that has been read, as the controller would.
func (g *gatherer) identifyNodes(ctx context.Context) {
	g.findHome()
	ctx, more, done := g.patiently(ctx)
	defer done()
	members := g.Membership(g.Facts)
	defer members.Close()
	for _, node := range g.Facts.Nodes.All() {
		if !node.VM.IsZero() || node.NoVM != "" || (node.ProviderID == "" && !g.needHome()) {
			continue
		}
		member, err := members.Lookup(ctx, node.Name)
		if fault.Is(err, fault.NotFound) || (fault.Is(err, fault.Precondition) && azure.CauseOf(err) == azure.CauseNone) {
			node.NoVM = err.Error()
		} else if !g.failAzure(ctx, "the VMs of nodes that have no provider ID", err) {
			node.VM = member.ID
		}
		more(0)
	}
}

// guessNodes stands in for Kubernetes: it takes the VMs of the cluster's groups for its nodes.
func (g *gatherer) guessNodes(ctx context.Context) {
	if !g.needHome() {
		return
	}
	g.Progress("listing VMs")
	ctx, _, done := g.patiently(ctx)
	defer done()
	members := g.membership(g.Facts, nil)
	defer members.Close()
	all, err := members.Members(ctx, 0)
	g.failAzure(ctx, "VMs", err)
	for _, member := range all {
		g.Guessed = true
		g.Facts.Nodes.Put(strings.ToLower(member.Node), &facts.Node{Name: member.Node, VM: member.ID})
	}
}
