package facts

import (
	"time"

	"github.com/azdisk/azdisk-csi/internal/health"
)

// Plugin is a workload that runs this driver or the upstream one.
type Plugin struct {
	// Resource is its kind as kubectl takes it, such as "statefulsets".
	Resource        string
	Namespace, Name string
	Controller      bool
	Upstream        bool
	Ready, Wanted   int
	Image           string
	// Selector finds its pods. Pods holds those that were read.
	Selector string
	Pods     []PluginPod
	// Flags holds "true" for a flag that has no value.
	Flags map[string]string
	// Account is its service account. ClientID is set if it signs in with workload identity, and HostConfig if it mounts its azure.json from the host.
	Account, ClientID string
	HostConfig        bool
}

// GroupSnapshotsOn reports whether the workload has that flag.
func (p Plugin) GroupSnapshotsOn() bool { return p.Flags["enable-group-snapshots"] == "true" }

// PluginPod is a pod of the driver.
type PluginPod struct {
	Name, Node string
	Ready      bool
	// Down names a container that is not ready, and Why says what Kubernetes knows of that.
	Down, Why string
}

// Installation is the state of the driver itself.
type Installation struct {
	// Object says whether its CSIDriver exists, and Others names the cluster's other drivers.
	Object Presence
	Others []string
	// Namespaces are those in which its workloads were sought, if they could be.
	Namespaces []string
	// Lease is nil if there is none, or if it could not be read.
	Lease     *Lease
	LeaseRead bool
	// Controller is the active controller's word on itself.
	Controller Word
	// PodsRead names the nodes on which its pods were sought. With nil, that was everywhere.
	PodsRead map[string]bool
}

// Lease is what the active controller holds.
type Lease struct {
	Namespace string
	// Holder is the pod, or empty if it was released.
	Holder  string
	Renewed time.Time
	// Lapsed means that its holder has stopped renewing it.
	Lapsed bool
}

// Word is a plugin's report, and whether it was given for this look.
type Word struct {
	// Report is nil if there is none.
	Report *health.Report
	// Asked means that a new one was asked for, and Answered that this is it.
	Asked, Answered bool
}
