package azure

import (
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	apiListPermissions = api{name: "list_permissions", class: classRead}
	apiListUsages      = api{name: "list_usages", class: classRead}
)

// Permission is what one role allows: its actions, less those that it takes back.
type Permission struct{ Actions, NotActions []string }

// Permissions are the roles that a principal has on a scope. Deny assignments, locks and policies are not among them.
type Permissions []Permission

// Allow reports whether any of the roles allows the action.
func (p Permissions) Allow(action string) bool {
	covers := func(pattern string) bool {
		return regexp.MustCompile("(?i)^" + strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "")), `\*`, ".*") + "$").MatchString(action)
	}
	return slices.ContainsFunc(p, func(role Permission) bool {
		return slices.ContainsFunc(role.Actions, covers) && !slices.ContainsFunc(role.NotActions, covers)
	})
}

// Permissions lists what the signed-in principal may do in a group or, if it has a name, on a resource.
func (c *Client) Permissions(ctx context.Context, scope ID) (Permissions, error) {
	path := scope.Group.String()
	if scope.Name != "" {
		path = scope.String()
	}
	// This version is old enough for every cloud.
	list := listing{call{api: apiListPermissions, resource: scope}, escapedPath(path) + "/providers/Microsoft.Authorization/permissions?api-version=2015-07-01"}
	var roles Permissions
	err := visit(ctx, c, list, func(role Permission) { roles = append(roles, role) })
	return roles, err
}

// Quota is one of Compute's limits in a region.
type Quota struct {
	Name        string
	Used, Limit int64
}

// Quotas lists Compute's limits in a region.
func (c *Client) Quotas(ctx context.Context, subscription, location string) ([]Quota, error) {
	type usage struct {
		Name                struct{ Value string }
		CurrentValue, Limit int64
	}
	list := computeListing(apiListUsages, subscription, "locations/"+url.PathEscape(location)+"/usages?api-version="+url.QueryEscape(c.versions.VirtualMachines))
	var quotas []Quota
	err := visit(ctx, c, list, func(item usage) {
		quotas = append(quotas, Quota{Name: item.Name.Value, Used: item.CurrentValue, Limit: item.Limit})
	})
	return quotas, err
}

// DiskSKUs returns the kinds of disk that a subscription may create in a region.
func (c *Client) DiskSKUs(ctx context.Context, subscription, location string) ([]string, error) {
	type restriction struct{ Type string }
	type sku struct {
		ResourceType, Name string
		Restrictions       []restriction
	}
	var names []string
	err := visit(ctx, c, c.skuListing(subscription, location), func(item sku) {
		if item.ResourceType == string(TypeDisk) && !slices.Contains(item.Restrictions, restriction{"Location"}) {
			names = append(names, item.Name)
		}
	})
	// Each SKU is listed once for each of its sizes.
	slices.Sort(names)
	return slices.Compact(names), err
}
