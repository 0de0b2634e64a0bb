package vmset

import (
	"context"
	"errors"
	"iter"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// inventory is the cached answer to "which VMs are there?".
type inventory struct {
	client      *azure.Client
	clusterTags map[string]string
	scaleSets   *listings[[]azure.ScaleSet]
	instances   *listings[[]Instance]
	addresses   *listings[[]azure.Address]
}

func newInventory(client *azure.Client, clusterTags map[string]string, refresher *refresher) *inventory {
	return &inventory{
		client:      client,
		clusterTags: clusterTags,
		scaleSets:   newListings[[]azure.ScaleSet]("scale sets", refresher),
		instances:   newListings[[]Instance]("VMs", refresher),
		addresses:   newListings[[]azure.Address]("network interfaces", refresher),
	}
}

// listScope is one listing of instances: a Uniform scale set, or with no name, a group's plain VMs.
type listScope struct {
	owner azure.ID
	set   VMSet
	// taggedPools holds the lower-case names of the group's scale sets that carry the cluster's tags.
	taggedPools map[string]bool
	namePrefix  string
}

// likelyHolds reports whether node is named like one of this scale set's instances.
func (s listScope) likelyHolds(node string) bool {
	const instanceDigits = 6
	name := strings.ToLower(node)
	return s.owner.Name != "" && (strings.HasPrefix(name, strings.ToLower(s.owner.Name)+"_") ||
		(len(name) == len(s.namePrefix)+instanceDigits && strings.HasPrefix(name, strings.ToLower(s.namePrefix))))
}

// listed is an instance of the cluster, with the time of its listing.
type listed struct {
	Instance
	asked stamp
}

// scopes returns the listings that can hold the cluster's instances. With an
// error, it still returns those that it could find.
func (v *inventory) scopes(ctx context.Context, groups []azure.Group, need freshness) ([]listScope, error) {
	return gather(groups, func(group azure.Group) ([]listScope, error) {
		sets := v.scaleSets.get(ctx, group.Key(), need, func(ctx context.Context) ([]azure.ScaleSet, error) {
			return collect(v.client.ScaleSets(ctx, group), func(set azure.ScaleSet) azure.ScaleSet { return set })
		})
		tagged := map[string]bool{}
		scopes := []listScope{{owner: azure.ID{Group: group}, set: availabilitySet{}, taggedPools: tagged}}
		for _, set := range sets.value {
			if !carries(set.Tags, v.clusterTags) {
				continue
			}
			tagged[strings.ToLower(set.ID.Name)] = true
			if !set.Flexible {
				scopes = append(scopes, listScope{owner: set.ID, set: scaleSet{}, taggedPools: tagged, namePrefix: set.ComputerNamePrefix})
			}
		}
		return scopes, sets.err
	})
}

// find returns the cluster's instances in these scopes for which match is true.
func (v *inventory) find(ctx context.Context, scopes []listScope, need freshness, match func(Instance) bool) ([]listed, error) {
	return gather(scopes, func(s listScope) ([]listed, error) {
		all := v.instances.get(ctx, s.owner.Key(), need, func(ctx context.Context) ([]Instance, error) {
			return collect(s.set.List(ctx, v.client, s.owner), func(vm azure.VM) Instance { return instanceOf(vm, v.clusterTags) })
		})
		var found []listed
		for _, instance := range all.value {
			inTaggedSet := instance.Pool.Kind != PoolAvailabilitySet && s.taggedPools[strings.ToLower(instance.Pool.Name)]
			if match(instance) && (instance.tagged || inTaggedSet) {
				found = append(found, listed{instance, all.asked})
			}
		}
		return found, all.err
	})
}

// ownersOf returns the keys of the VMs in these scopes that have one of the addresses.
func (v *inventory) ownersOf(ctx context.Context, scopes []listScope, need freshness, ips []netip.Addr) ([]string, error) {
	return gather(scopes, func(s listScope) ([]string, error) {
		all := v.addresses.get(ctx, s.owner.Key(), need, func(ctx context.Context) ([]azure.Address, error) {
			addresses, err := v.client.Addresses(ctx, s.owner)
			if fault.Is(err, fault.NotFound) {
				return nil, nil
			}
			return addresses, err
		})
		var owners []string
		for _, address := range all.value {
			if ip, err := netip.ParseAddr(address.IP); err == nil && slices.Contains(ips, ip) {
				owners = append(owners, address.VM.Key())
			}
		}
		return owners, all.err
	})
}

// collect reads a whole listing. A group or scale set that does not exist holds nothing.
func collect[Item, T any](items iter.Seq2[Item, error], keep func(Item) T) ([]T, error) {
	var kept []T
	for item, err := range items {
		switch {
		case err == nil:
			kept = append(kept, keep(item))
		case !fault.Is(err, fault.NotFound):
			return nil, err
		case len(kept) > 0:
			// A later page is missing, which proves nothing about the VMs on it.
			return nil, fault.Unavailable.Errorf("a listing broke off: %w", err)
		}
	}
	return kept, nil
}

// gather runs read on every source at once and joins what they return, errors included.
func gather[Source, T any](sources []Source, read func(Source) ([]T, error)) ([]T, error) {
	found, errs := make([][]T, len(sources)), make([]error, len(sources))
	var readers sync.WaitGroup
	for i, source := range sources {
		readers.Go(func() { found[i], errs[i] = read(source) })
	}
	readers.Wait()
	// The first error stands for all: they are usually the same one.
	for _, err := range errs {
		if err != nil {
			return slices.Concat(found...), err
		}
	}
	return slices.Concat(found...), nil
}

var errUnmatched = errors.New("no VM matches")
