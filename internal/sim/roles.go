package sim

import (
	"net/http"
	"path"
	"slices"
	"strings"
)

// SetRole limits the default principal to actions, less notActions. Nil actions allow everything.
func (c *Cloud) SetRole(actions, notActions []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.principals[ClientID]
	p.Actions, p.NotActions = slices.Clone(actions), slices.Clone(notActions)
}

// AssignRoleOn makes the default principal's role hold only in these resource groups. With none, it holds everywhere.
func (c *Cloud) AssignRoleOn(groups ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.principals[ClientID].Groups = slices.Clone(groups)
}

// DenyChangesIn puts a deny assignment on each of these resource groups, and on no other, as AKS does on a locked node group.
func (c *Cloud) DenyChangesIn(groups ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deniedGroups = slices.Clone(groups)
}

// inGroups reports whether a scope is, or lies in, one of the named resource groups.
func inGroups(groups []string, scope string) bool {
	return slices.ContainsFunc(groups, func(name string) bool {
		return strings.Contains(keyOf(scope)+"/", "/resourcegroups/"+keyOf(name)+"/")
	})
}

// reaches reports whether the principal's role holds on a scope (documented).
func (p *Principal) reaches(scope string) bool {
	return len(p.Groups) == 0 || inGroups(p.Groups, scope)
}

func (p *Principal) may(action string) bool {
	// A wildcard in a role spans slashes, which one in path.Match does not.
	flatten := func(s string) string { return strings.ReplaceAll(keyOf(s), "/", ":") }
	covers := func(pattern string) bool {
		matched, _ := path.Match(flatten(pattern), flatten(action)) // a malformed pattern allows nothing
		return matched
	}
	return (p.Actions == nil || slices.ContainsFunc(p.Actions, covers)) && !slices.ContainsFunc(p.NotActions, covers)
}

func (c *Cloud) authorize(r *request) error {
	// An operation's URL is in no group. Its resource, which a role on a group does reach, stands in for it.
	reached := r.principal.reaches(r.resource)
	switch {
	case r.kind == ListRights:
	case !reached && (r.kind == ListSKUs || r.kind == ListUsages) && c.opts.Switches.OutOfScopeListsEmpty:
		r.route.handle = func(*Cloud, *request) (reply, error) { return ok(object{"value": []any{}}), nil }
	case !reached || !r.principal.may(r.route.action):
		return authorizationFailed(r.principal, r)
	case r.method != http.MethodGet && inGroups(c.deniedGroups, r.resource):
		return denyAssignment(r)
	}
	return nil
}

// authorizeLinked checks a right on a resource that the request refers to.
func authorizeLinked(r *request, action, scope string) error {
	if r.principal.may(action) && r.principal.reaches(scope) {
		return nil
	}
	return linkedAuthorizationFailed(r.principal, r, action, scope)
}

// listRights shows the caller's roles on a scope, and no deny assignment (documented).
func (c *Cloud) listRights(r *request) (reply, error) {
	p, roles := r.principal, []object{}
	if p.reaches(r.resource) {
		actions := p.Actions
		if actions == nil {
			actions = []string{"*"}
		}
		roles = append(roles, object{"actions": actions, "notActions": append([]string{}, p.NotActions...)})
	}
	return ok(object{"value": roles}), nil
}

// The wording of these three refusals is unverified.

func authorizationFailed(p *Principal, r *request) *refusal {
	return refuse(http.StatusForbidden, "AuthorizationFailed",
		"The client '%s' with object id '%s' does not have authorization to perform action '%s' over scope '%s' or the scope is invalid. "+
			"If access was recently granted, please refresh your credentials.", p.ClientID, p.objectID(), r.route.action, r.resource).fromGateway()
}

func linkedAuthorizationFailed(p *Principal, r *request, action, scope string) *refusal {
	return refuse(http.StatusForbidden, "LinkedAuthorizationFailed",
		"The client '%s' with object id '%s' has permission to perform action '%s' on scope '%s'; however, it does not have permission "+
			"to perform action(s) '%s' on the linked scope(s) '%s' (respectively) or the linked scope(s) are invalid.",
		p.ClientID, p.objectID(), r.route.action, r.resource, action, scope).fromGateway()
}

func denyAssignment(r *request) *refusal {
	return refuse(http.StatusForbidden, "DenyAssignmentAuthorizationFailed",
		"The client '%s' with object id '%s' has permission to perform action '%s' on scope '%s'; however, the access is denied "+
			"because of the deny assignment with name 'node-lockdown' at scope '%s'.",
		r.principal.ClientID, r.principal.objectID(), r.route.action, r.resource, r.scope()).fromGateway()
}
