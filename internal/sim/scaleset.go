package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// ScaleSetSpec describes a scale set. AddNode makes one with the defaults if need be.
type ScaleSetSpec struct {
	Name                          string
	Subscription, Group, Location string
	Flexible                      bool
	ComputerNamePrefix            string // the name by default
	Tags                          map[string]string
}

type scaleSet struct {
	spec     ScaleSetSpec
	id       string
	uniqueID string
	next     uint64 // instance ID
}

// AddScaleSet adds an empty scale set and returns its resource ID.
func (c *Cloud) AddScaleSet(spec ScaleSetSpec) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.ensureGroup(spec.Subscription, spec.Group)
	if spec.Name == "" || c.scaleSets.get(g.computeID("virtualMachineScaleSets", spec.Name)) != nil {
		return "", fmt.Errorf("a scale set needs a new name, not %q", spec.Name)
	}
	return c.addScaleSet(g, spec).id, nil
}

// DeleteScaleSet deletes a scale set with its VMs.
func (c *Cloud) DeleteScaleSet(id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.scaleSets.get(id) == nil {
		return fmt.Errorf("there is no scale set with the resource ID %q", id)
	}
	for _, member := range slices.Clone(c.vms.from(id, 0)) {
		c.deleteVM(member.value, 0, 0)
	}
	c.scaleSets.remove(id)
	return nil
}

func (c *Cloud) addScaleSet(g *group, spec ScaleSetSpec) *scaleSet {
	spec.Subscription, spec.Group, spec.Location = g.subscription, g.name, regionOf(spec.Location)
	spec.ComputerNamePrefix, spec.Tags = cmp.Or(spec.ComputerNamePrefix, spec.Name), cloneTags(spec.Tags)
	set := &scaleSet{spec: spec, id: g.computeID("virtualMachineScaleSets", spec.Name), uniqueID: c.newGUID()}
	c.scaleSets.add(set.id, set, g.scopes()...)
	return set
}

func (c *Cloud) scaleSetFor(v *vm) (*scaleSet, error) {
	name, flexible := cmp.Or(v.spec.Pool, string(v.spec.Kind)), v.spec.Kind == Flexible
	set := c.scaleSets.get(v.group.computeID("virtualMachineScaleSets", name))
	if set == nil {
		set = c.addScaleSet(v.group, ScaleSetSpec{Name: name, Location: v.spec.Location, Flexible: flexible, Tags: v.spec.Tags})
	}
	if set.spec.Flexible != flexible {
		return nil, fmt.Errorf("the scale set %s cannot hold a %s node", name, v.spec.Kind)
	}
	v.spec.Pool = set.spec.Name
	return set, nil
}

func (c *Cloud) renderScaleSet(set *scaleSet) any {
	mode, size, members := "Uniform", "Standard_D8s_v3", c.vms.from(set.id, 0)
	if set.spec.Flexible {
		mode = "Flexible"
	}
	if len(members) > 0 {
		size = members[0].value.size.name
	}
	return object{
		"name": set.spec.Name, "id": set.id, "type": "Microsoft.Compute/virtualMachineScaleSets",
		"etag": `"1"`, "location": set.spec.Location, "tags": tagsOrEmpty(set.spec.Tags),
		"sku": object{"name": size, "tier": "Standard", "capacity": len(members)},
		"properties": object{
			"orchestrationMode": mode, "provisioningState": succeeded, "uniqueId": set.uniqueID,
			"virtualMachineProfile": object{"osProfile": object{"computerNamePrefix": set.spec.ComputerNamePrefix, "adminUsername": adminUser}},
		},
	}
}

func (c *Cloud) getScaleSet(r *request) (reply, error) {
	set := c.scaleSets.get(r.resource)
	if set == nil {
		return reply{}, resourceNotFound(r)
	}
	return ok(c.renderScaleSet(set)), nil
}

func (c *Cloud) listScaleSets(r *request) (reply, error) {
	return page(c, r, &c.scaleSets, r.scope(), c.renderScaleSet)
}

// uniformParent finds the scale set above the request's instances.
func (c *Cloud) uniformParent(r *request) (*scaleSet, error) {
	set := c.scaleSets.get(r.group.computeID("virtualMachineScaleSets", r.names[0]))
	if set == nil { // reported
		return nil, refuse(http.StatusNotFound, "ParentResourceNotFound",
			"Failed to perform the operation on resource(s) of type 'virtualMachineScaleSets/virtualMachines', because the parent resource '%s' could not be found.",
			r.group.computeID("virtualMachineScaleSets", r.names[0])).fromGateway()
	}
	if set.spec.Flexible { // its VMs are plain ones (documented; the code is unverified)
		return nil, badRequest("Operation is not allowed on a Virtual Machine Scale Set with Flexible orchestration mode. Use the Virtual Machine API.")
	}
	return set, nil
}

var instanceFilter = regexp.MustCompile(`(?i)^(|properties/latestModelApplied eq true|startswith\(instanceView/statuses/code, ?'PowerState'\) eq true)$`)

func (c *Cloud) listInstances(r *request) (reply, error) {
	set, err := c.uniformParent(r)
	if err != nil {
		return reply{}, err
	}
	// These are the filters that the API documents, and every instance here passes them.
	if !instanceFilter.MatchString(r.query.Get("$filter")) {
		return reply{}, invalidParameter("$filter", "The filter '%s' is not supported.", r.query.Get("$filter"))
	}
	return page(c, r, &c.vms, set.id, func(v *vm) any { return c.renderVM(v, r.age, r.expandsInstanceView()) })
}

func renderNIC(v *vm) any {
	return object{
		"name": lastSegment(v.nic), "id": v.nic, "type": "Microsoft.Network/networkInterfaces", "location": v.spec.Location,
		"properties": object{
			"provisioningState": succeeded, "primary": true, "virtualMachine": reference{v.id},
			"ipConfigurations": []object{{
				"name": "ipconfig1", "id": v.nic + "/ipConfigurations/ipconfig1",
				"properties": object{"primary": true, "privateIPAddress": v.spec.PrivateIP, "privateIPAddressVersion": "IPv4", "subnet": reference{v.subnet()}},
			}},
		},
	}
}

func (v *vm) subnet() string {
	return v.group.id() + "/providers/Microsoft.Network/virtualNetworks/vnet/subnets/nodes"
}

func (c *Cloud) listNICs(r *request) (reply, error) { return page(c, r, &c.vms, r.scope(), renderNIC) }

func (c *Cloud) listInstanceNICs(r *request) (reply, error) {
	set, err := c.uniformParent(r)
	if err != nil {
		return reply{}, err
	}
	return page(c, r, &c.vms, set.id, renderNIC)
}

func (c *Cloud) getNIC(r *request) (reply, error) {
	for _, item := range c.vms.from(r.scope(), 0) {
		if strings.EqualFold(item.value.nic, r.resource) {
			return ok(renderNIC(item.value)), nil
		}
	}
	return reply{}, resourceNotFound(r)
}
