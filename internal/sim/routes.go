package sim

import (
	"slices"
	"strings"
)

// CallKind is the kind of a request, for faults, the history and counts.
type CallKind string

// The kinds of call. Those about VMs cover plain VMs and Uniform instances alike.
const (
	Discovery      CallKind = "Discovery" // endpoints and OpenID configuration
	Token          CallKind = "Token"
	GetGroup       CallKind = "GetGroup"
	ListGroups     CallKind = "ListGroups"
	GetVM          CallKind = "GetVM" // also the instance view
	ListVMs        CallKind = "ListVMs"
	UpdateVM       CallKind = "UpdateVM" // PUT or PATCH
	AttachDetach   CallKind = "AttachDetach"
	GetScaleSet    CallKind = "GetScaleSet"
	ListScaleSets  CallKind = "ListScaleSets"
	ListInstances  CallKind = "ListInstances"
	GetNIC         CallKind = "GetNIC"
	ListNICs       CallKind = "ListNICs"
	GetDisk        CallKind = "GetDisk"
	ListDisks      CallKind = "ListDisks"
	PutDisk        CallKind = "PutDisk"
	PatchDisk      CallKind = "PatchDisk"
	DeleteDisk     CallKind = "DeleteDisk"
	GetSnapshot    CallKind = "GetSnapshot"
	ListSnapshots  CallKind = "ListSnapshots"
	PutSnapshot    CallKind = "PutSnapshot"
	PatchSnapshot  CallKind = "PatchSnapshot"
	DeleteSnapshot CallKind = "DeleteSnapshot"
	GrantAccess    CallKind = "GrantAccess" // to a snapshot
	RevokeAccess   CallKind = "RevokeAccess"
	PageRanges     CallKind = "PageRanges" // at the storage service
	PollVM         CallKind = "PollVM"
	PollDisk       CallKind = "PollDisk" // also snapshots
	ListSKUs       CallKind = "ListSKUs"
	ListUsages     CallKind = "ListUsages"
	ListRights     CallKind = "ListRights" // the caller's permissions on a scope
	Metadata       CallKind = "Metadata"   // instance metadata
	IdentityToken  CallKind = "IdentityToken"
	Unknown        CallKind = "Unknown"
)

// Groups of kinds, for [Fault.Kinds] and [Counts.Of].
var (
	VMWrites = []CallKind{UpdateVM, AttachDetach}
	VMReads  = []CallKind{GetVM, ListVMs, ListInstances}
	Polls    = []CallKind{PollVM, PollDisk}
)

// ResourceManager reports whether calls of this kind go to Resource Manager,
// rather than to the login service, the storage service or instance metadata.
func (k CallKind) ResourceManager() bool {
	return k != Discovery && k != Token && k != Metadata && k != IdentityToken && k != PageRanges
}

func (k CallKind) paged() bool {
	return slices.Contains([]CallKind{ListGroups, ListVMs, ListScaleSets, ListInstances, ListNICs, ListDisks, ListSnapshots}, k)
}

// actionSince is the first API version with attachDetachDataDisks (documented).
const actionSince = "2023-09-01"

type route struct {
	kind     CallKind
	action   string // what the caller's role must allow
	budget   []policy
	handle   handler
	onParent bool // the path ends in a verb or a view of the resource
}

// newestOnStack is the newest API version that Azure Stack takes (reported).
func (r route) newestOnStack() string {
	if strings.Contains(keyOf(r.action), "/disk") && r.kind != AttachDetach || strings.Contains(r.action, "/snapshots/") {
		return "2019-07-01"
	}
	return "2020-06-01"
}

const (
	compute      = "Microsoft.Compute/"
	onVM         = compute + "virtualMachines/"
	onScaleSet   = compute + "virtualMachineScaleSets/"
	onInstance   = onScaleSet + "virtualMachines/"
	onNIC        = "Microsoft.Network/networkInterfaces/"
	readGroups   = "Microsoft.Resources/subscriptions/resourceGroups/read"
	scaleSetPath = "group/virtualmachinescalesets/*"
	instancePath = scaleSetPath + "/virtualmachines/*"
)

var routes = map[string]route{
	"GET group":                       {GetGroup, readGroups, nil, (*Cloud).getGroup, false},
	"GET subscription/resourcegroups": {ListGroups, readGroups, nil, (*Cloud).listGroups, false},

	"GET subscription/virtualmachines":                   {ListVMs, onVM + "read", vmListBudget, (*Cloud).listVMs, false},
	"GET group/virtualmachines":                          {ListVMs, onVM + "read", vmListBudget, (*Cloud).listVMs, false},
	"GET group/virtualmachines/*":                        {GetVM, onVM + "read", vmGetBudget, (*Cloud).getVM, false},
	"GET group/virtualmachines/*/instanceview":           {GetVM, onVM + "instanceView/read", vmGetBudget, (*Cloud).getInstanceView, true},
	"PUT group/virtualmachines/*":                        {UpdateVM, onVM + "write", vmWriteBudget, (*Cloud).updateVM, false},
	"PATCH group/virtualmachines/*":                      {UpdateVM, onVM + "write", vmWriteBudget, (*Cloud).updateVM, false},
	"POST group/virtualmachines/*/attachdetachdatadisks": {AttachDetach, onVM + "attachDetachDataDisks/action", actionBudget, (*Cloud).attachDetach, true},

	"GET subscription/virtualmachinescalesets":        {ListScaleSets, onScaleSet + "read", scaleSetListBudget, (*Cloud).listScaleSets, false},
	"GET group/virtualmachinescalesets":               {ListScaleSets, onScaleSet + "read", scaleSetListBudget, (*Cloud).listScaleSets, false},
	"GET " + scaleSetPath:                             {GetScaleSet, onScaleSet + "read", scaleSetGetBudget, (*Cloud).getScaleSet, false},
	"GET " + scaleSetPath + "/virtualmachines":        {ListInstances, onInstance + "read", instanceListBudget, (*Cloud).listInstances, true},
	"GET " + instancePath:                             {GetVM, onInstance + "read", instanceGetBudget, (*Cloud).getVM, false},
	"GET " + instancePath + "/instanceview":           {GetVM, onInstance + "instanceView/read", instanceGetBudget, (*Cloud).getInstanceView, true},
	"PUT " + instancePath:                             {UpdateVM, onInstance + "write", instanceUpdateBudget, (*Cloud).updateVM, false},
	"POST " + instancePath + "/attachdetachdatadisks": {AttachDetach, onInstance + "attachDetachDataDisks/action", actionBudget, (*Cloud).attachDetach, true},

	"GET subscription/microsoft.network/networkinterfaces": {ListNICs, onNIC + "read", nil, (*Cloud).listNICs, false},
	"GET group/microsoft.network/networkinterfaces":        {ListNICs, onNIC + "read", nil, (*Cloud).listNICs, false},
	"GET group/microsoft.network/networkinterfaces/*":      {GetNIC, onNIC + "read", nil, (*Cloud).getNIC, false},
	"GET " + scaleSetPath + "/networkinterfaces":           {ListNICs, onScaleSet + "networkInterfaces/read", nil, (*Cloud).listInstanceNICs, true},

	"GET subscription/disks": {ListDisks, compute + "disks/read", diskListBudget, (*Cloud).listDisks, false},
	"GET group/disks":        {ListDisks, compute + "disks/read", diskListBudget, (*Cloud).listDisks, false},
	"GET group/disks/*":      {GetDisk, compute + "disks/read", diskGetBudget, (*Cloud).getDisk, false},
	"PUT group/disks/*":      {PutDisk, compute + "disks/write", diskWriteBudget, (*Cloud).putDisk, false},
	"PATCH group/disks/*":    {PatchDisk, compute + "disks/write", diskWriteBudget, (*Cloud).patchDisk, false},
	"DELETE group/disks/*":   {DeleteDisk, compute + "disks/delete", diskDeleteBudget, (*Cloud).deleteDisk, false},

	"GET subscription/snapshots": {ListSnapshots, compute + "snapshots/read", diskListBudget, (*Cloud).listSnapshots, false},
	"GET group/snapshots":        {ListSnapshots, compute + "snapshots/read", diskListBudget, (*Cloud).listSnapshots, false},
	"GET group/snapshots/*":      {GetSnapshot, compute + "snapshots/read", diskGetBudget, (*Cloud).getSnapshot, false},
	"PUT group/snapshots/*":      {PutSnapshot, compute + "snapshots/write", snapshotBudget, (*Cloud).writeSnapshot, false},
	"PATCH group/snapshots/*":    {PatchSnapshot, compute + "snapshots/write", diskWriteBudget, (*Cloud).writeSnapshot, false},
	"DELETE group/snapshots/*":   {DeleteSnapshot, compute + "snapshots/delete", diskDeleteBudget, (*Cloud).deleteSnapshot, false},

	"POST group/snapshots/*/begingetaccess": {GrantAccess, compute + "snapshots/beginGetAccess/action", exportBudget, (*Cloud).grantAccess, true},
	"POST group/snapshots/*/endgetaccess":   {RevokeAccess, compute + "snapshots/endGetAccess/action", exportBudget, (*Cloud).revokeAccess, true},

	"GET group/microsoft.authorization/permissions":          {ListRights, "", nil, (*Cloud).listRights, true},
	"GET group/diskencryptionsets/*/providers/*/permissions": {ListRights, "", nil, (*Cloud).listRights, true},

	"GET subscription/locations/*/usages":           {ListUsages, compute + "locations/usages/read", nil, (*Cloud).listUsages, false},
	"GET subscription/locations/*/operations/*":     {PollVM, compute + "locations/operations/read", vmPollBudget, (*Cloud).poll, false},
	"GET subscription/locations/*/diskoperations/*": {PollDisk, compute + "locations/diskOperations/read", diskPollBudget, (*Cloud).poll, false},
	"GET subscription/skus":                         {ListSKUs, compute + "skus/read", nil, (*Cloud).listSKUs, false},
}
