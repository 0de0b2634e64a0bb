package sim

import (
	"cmp"
	"maps"
	"net/http"
	"strconv"
)

type group struct{ subscription, name string }

func (g *group) id() string { return groupID(g.subscription, g.name) }

// scopes are the lists in which the group's resources appear.
func (g *group) scopes() []string { return []string{g.id(), subscriptionID(g.subscription)} }

func (g *group) computeID(kind, name string) string {
	return computeID(g.subscription, g.name, kind, name)
}

// AddGroup makes a resource group, and its subscription, unless they exist.
// Specs that name a group do the same.
func (c *Cloud) AddGroup(subscription, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ensureGroup(subscription, name)
}

func (c *Cloud) ensureGroup(subscription, name string) *group {
	g := &group{cmp.Or(subscription, Subscription), cmp.Or(name, Group)}
	if known := c.groups.get(g.id()); known != nil {
		return known
	}
	c.subscriptions[keyOf(g.subscription)] = true
	c.groups.add(g.id(), g, subscriptionID(g.subscription))
	return g
}

// findGroup refuses a missing group, also on lists (recorded).
func (c *Cloud) findGroup(r *request) error {
	if r.groupName == "" {
		return nil
	}
	if r.group = c.groups.get(r.scope()); r.group == nil {
		return refuse(http.StatusNotFound, "ResourceGroupNotFound", "Resource group '%s' could not be found.", r.groupName).fromGateway()
	}
	return nil
}

const skipToken = "$skiptoken"

func (g *group) render() any {
	return object{
		"id": g.id(), "name": g.name, "type": "Microsoft.Resources/resourceGroups", "location": Location,
		"properties": object{"provisioningState": "Succeeded"},
	}
}

func (c *Cloud) getGroup(r *request) (reply, error) { return ok(r.group.render()), nil }

func (c *Cloud) listGroups(r *request) (reply, error) {
	return page(c, r, &c.groups, r.scope(), (*group).render)
}

// page answers one page of a list. Its link holds a position in the order of
// creation, so that changes between pages neither repeat nor hide other items.
func page[T any](c *Cloud, r *request, from *index[T], scope string, render func(T) any) (reply, error) {
	first, err := strconv.Atoi(cmp.Or(r.query.Get(skipToken), "0"))
	if err != nil {
		return reply{}, invalidParameter(skipToken, "The continuation token is invalid.")
	}
	items := from.from(scope, first)
	size := min(len(items), c.opts.PageSize)
	if first == 0 && c.opts.Switches.EmptyPages {
		size = 0
	}
	body := object{"value": mapSlice(items[:size], func(item *indexed[T]) any { return render(item.value) })}
	if size < len(items) {
		query := maps.Clone(r.query)
		query.Set(skipToken, strconv.Itoa(items[size].serial))
		body["nextLink"] = r.origin + r.path + "?" + query.Encode()
	}
	return ok(body), nil
}
