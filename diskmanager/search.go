package diskmanager

import (
	"context"
	"fmt"
	"iter"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
)

// groupSet holds the resource groups that a search lists. Listing a whole subscription needs a right that few roles have.
type groupSet map[string]searchedGroup

type searchedGroup struct {
	azure.Group
	// required is false for a group that merely may hold something, and that the driver may have no right to.
	required bool
}

// knownGroups are the cluster's group and those that this process has created a resource of this kind in.
func (m *Manager) knownGroups(kind azure.ResourceType) groupSet {
	groups := groupSet{}
	groups.add(m.config.Home, true)
	for _, used := range m.groups.values() {
		if used.Type == kind {
			groups.add(used.Group, true)
		}
	}
	return groups
}

func (m *Manager) noteGroupOf(id azure.ID) {
	id.Name = ""
	m.groups.put(id.Key(), id)
}

func (s groupSet) add(group azure.Group, required bool) {
	if !s[group.Key()].required {
		s[group.Key()] = searchedGroup{group, required}
	}
}

func (s groupSet) addNamedBy(references []cluster.Reference, kind azure.ResourceType) {
	for _, reference := range references {
		if id, err := azure.ParseID(reference.Handle, kind); err == nil {
			s.add(id.Group, false)
		}
	}
}

// search gathers what list finds in each group.
func search[T any](ctx context.Context, groups groupSet, list func(context.Context, azure.Group) ([]T, error)) (all []T, _ error) {
	for _, group := range groups {
		found, err := list(ctx, group.Group)
		if err != nil && !fault.Is(err, fault.NotFound) && (group.required || !isFinal(err)) {
			return nil, fmt.Errorf("searching resource group %s: %w", group.Name, err)
		}
		all = append(all, found...)
	}
	return all, nil
}

func collect[T any](items iter.Seq2[T, error], keep func(T) bool) (kept []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept, nil
}
