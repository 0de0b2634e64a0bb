// Package preflight checks a cluster and its Azure account before the driver's first claim.
package preflight

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/vmset"
)

// Status is how a check came out.
type Status string

// The statuses.
const (
	Pass Status = "ok"
	// Note is something that the operator should know, and that stops nothing.
	Note    Status = "note"
	Unknown Status = "unknown"
	Fail    Status = "fail"
)

// Check is one line of the report.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Seconds is how long a live step took.
	Seconds float64 `json:"seconds,omitempty"`
}

func check(name string, status Status, format string, args ...any) Check {
	return Check{Name: name, Status: status, Detail: fmt.Sprintf(format, args...)}
}

// Login says who the CLI signs in as.
type Login struct {
	Identity string
	// Operator is true if that is the operator, and not the driver.
	Operator bool
}

type run struct {
	gather.Sources
	*gather.Setup
	login  Login
	checks []Check
}

func (r *run) add(name string, status Status, format string, args ...any) {
	r.checks = append(r.checks, check(name, status, format, args...))
}

// Run makes the read-only checks.
func Run(ctx context.Context, sources gather.Sources, setup *gather.Setup, login Login) []Check {
	r := &run{Sources: sources, Setup: setup, login: login}
	if r.checkConfig() && r.checkSignIn(ctx) {
		r.checkPermissions(ctx)
		r.checkKeySets(ctx)
		r.checkRegion(ctx)
	}
	r.checkIdentity()
	r.checkNodes()
	r.checkPool(ctx)
	r.checkSecrets(ctx)
	r.checkGroups()
	r.checks = append(r.checks, checkClasses(ctx, sources, setup)...)
	r.checks = append(r.checks, differences(setup.Facts)...)
	return r.checks
}

// Location is the cluster's region, or "" if that is not known.
func Location(sources gather.Sources, f *facts.Facts) string {
	if vms := f.VMs.All(); sources.Cloud.Location == "" && len(vms) > 0 {
		return azure.NormalLocation(vms[0].Location)
	}
	return sources.Cloud.Location
}

func (r *run) checkConfig() bool {
	switch {
	case r.AzureError != nil:
		r.add("config", Fail, "%v", r.AzureError)
		return false
	case r.Cloud.Origin != "":
		r.add("config", Pass, "%s: resource group %s in %s", r.Cloud.Origin, r.Home.Name, r.Cloud.Location)
	default:
		r.add("config", Unknown, "the driver's own configuration is not checked; give --cloud-config or --cloud-config-secret")
	}
	for _, warning := range r.Cloud.Warnings {
		r.add("config", Note, "%s", warning)
	}
	return r.Home.Name != ""
}

// checkSignIn reads the first page of the cluster's disks, which takes a token, the subscription and the group.
func (r *run) checkSignIn(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	var err error
	for _, err = range r.Azure.DiskPages(ctx, r.Home) {
		break
	}
	switch cause := azure.CauseOf(err); {
	case err == nil || cause == azure.CauseDenied:
		r.add("token", Pass, "Azure accepts the token of %s", r.login.Identity)
		if err != nil {
			r.add("permissions", Fail, "%v", err)
		}
		return true
	case cause == azure.CauseNone || cause == azure.CauseUnauthenticated:
		r.add("token", Fail, "%v", err)
	default:
		r.add("group", Fail, "%v", err)
	}
	return false
}

const compute = "Microsoft.Compute/"

var diskActions = []string{
	"disks/read", "disks/write", "disks/delete", "disks/beginGetAccess/action", "snapshots/read", "snapshots/write", "snapshots/delete",
	"locations/diskOperations/read",
}

// needs returns the actions that the driver needs in a group. Each need is met by the first of its actions, or less well by the second.
func (r *run) needs(group azure.Group, holdsDisks bool) (needs [][2]string) {
	if holdsDisks {
		for _, action := range diskActions {
			needs = append(needs, [2]string{action})
		}
	}
	for _, node := range r.Facts.Nodes.All() {
		kind := vmset.Of(node.VM).ResourceType() + "/"
		if read := [2]string{kind + "read"}; node.VM.Group.Key() == group.Key() && !slices.Contains(needs, read) {
			needs = append(needs, read, [2]string{kind + "attachDetachDataDisks/action", kind + "write"}, [2]string{"locations/operations/read"})
		}
	}
	return needs
}

func (r *run) checkPermissions(ctx context.Context) {
	diskGroups := gather.DiskGroups(r.Facts)
	groups := slices.Clone(diskGroups)
	for _, node := range r.Facts.Nodes.All() {
		groups = append(groups, node.VM.Group)
	}
	if r.login.Operator {
		r.add("permissions", Unknown, "these are your own, not the driver's; run with its cloud configuration to check its role")
	}
	for i, group := range gather.DistinctGroups(groups) {
		patient, cancel := context.WithTimeout(ctx, r.Patience)
		roles, err := r.Azure.Permissions(patient, azure.ID{Group: group})
		cancel()
		if err != nil {
			r.add("permissions", Unknown, "in resource group %s: %v", group.Name, err)
			continue
		}
		var missing []string
		for _, need := range r.needs(group, i < len(diskGroups)) {
			switch {
			case roles.Allow(compute+need[0]) || slices.Contains(missing, compute+need[0]):
			case need[1] != "" && roles.Allow(compute+need[1]):
				r.add("permissions", Note, "in resource group %s, the role lacks %s, so the driver updates whole VMs, which also takes rights on their networks", group.Name, compute+need[0])
			default:
				missing = append(missing, compute+need[0])
			}
		}
		if len(missing) > 0 {
			r.add("permissions", Fail, "in resource group %s, the role lacks %s", group.Name, strings.Join(missing, ", "))
		} else {
			r.add("permissions", Pass, "the role is enough in resource group %s", group.Name)
		}
	}
}

var diskQuota = regexp.MustCompile(`(?i)disk|snapshot|ultrassd`)

func (r *run) checkRegion(ctx context.Context) {
	location := Location(r.Sources, r.Facts)
	if location == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, r.Patience+time.Minute)
	defer cancel()
	r.Progress("listing SKUs")
	switch offered, err := r.Azure.DiskSKUs(ctx, r.Home.Subscription, location); {
	case fault.Is(err, fault.Denied) || (err == nil && len(offered) == 0):
		r.add("region", Note, "not checked: which disks %s offers, and which VM sizes take them. Azure lists that only for a role on the subscription; "+
			"the driver does without, and takes each size's number of disks from its own table", location)
	case err != nil:
		r.add("region", Unknown, "%v", err)
	default:
		r.add("region", Pass, "%s offers %s", location, strings.Join(offered, ", "))
		r.checkSKUs(location, offered)
	}
	quotas, err := r.Azure.Quotas(ctx, r.Home.Subscription, location)
	if fault.Is(err, fault.Denied) || (err == nil && len(quotas) == 0) {
		r.add("quota", Note, "not checked: Azure lists quotas only for a role on the subscription with %slocations/usages/read, which the driver does not need", compute)
	} else if err != nil {
		r.add("quota", Note, "not checked: %v", err)
	}
	for _, quota := range quotas {
		if diskQuota.MatchString(quota.Name) && quota.Limit > 0 && quota.Used*10 >= quota.Limit*9 {
			r.add("quota", Note, "%s is at %d of %d", quota.Name, quota.Used, quota.Limit)
		}
	}
}

func (r *run) checkSKUs(location string, offered []string) {
	for _, class := range r.Classes.All() {
		region := azure.NormalLocation(cmp.Or(gather.Parameter(class.Parameters, "location"), location))
		sku := diskmanager.SKU(cmp.Or(gather.Parameter(class.Parameters, "skuName"), gather.Parameter(class.Parameters, "storageAccountType")))
		if !class.Ours || sku == "" || region != location {
			continue
		}
		vms := r.VMs.All()
		unfit := slices.DeleteFunc(slices.Clone(vms), func(vm *azure.VM) bool {
			fit := vmset.FitOf(azure.Disk{SKU: string(sku)}, *vm, r.Sizes[strings.ToLower(vm.Size)])
			return fit != vmset.UltraNotEnabled && fit != vmset.PremiumNotSupported
		})
		if !slices.ContainsFunc(offered, sku.Is) {
			r.add("SKU", Fail, "StorageClass %s asks for %s, which %s does not offer", class.Name, sku, location)
		} else if len(unfit) > 0 {
			r.add("SKU", Note, "StorageClass %s asks for %s, which %d of %d VMs cannot attach, such as %s", class.Name, sku, len(unfit), len(vms), unfit[0].ID.ShortName())
		}
	}
}

func (r *run) checkNodes() {
	var found int
	var lost, abroad []string
	for _, node := range r.Facts.Nodes.All() {
		switch vm, presence := r.VMOf(node); {
		case node.NoVM != "" || presence == facts.Absent:
			lost = append(lost, node.Name)
		case vm != nil && r.Cloud.Location != "" && azure.NormalLocation(vm.Location) != r.Cloud.Location:
			abroad = append(abroad, node.Name)
		case vm != nil:
			found++
		}
	}
	if found > 0 {
		r.add("nodes", Pass, "found the VMs of %d of %d", found, len(r.Facts.Nodes.All()))
	}
	if len(abroad) > 0 {
		r.add("nodes", Fail, "not in %s, the configured location: %s", r.Cloud.Location, some(abroad))
	}
	if len(lost) > 0 {
		r.add("nodes", map[bool]Status{true: Note, false: Fail}[found > 0], "no Azure VM, and so no disks, for %s", some(lost))
	}
}

// some names the first few of many.
func some(names []string) string {
	const few = 3
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
