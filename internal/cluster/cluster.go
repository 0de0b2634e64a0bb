// Package cluster describes what the controller can learn from an orchestrator,
// so that the domain packages need not know Kubernetes.
package cluster

import (
	"context"
	"time"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Node is the orchestrator's record of a machine.
type Node struct {
	Name string
	// ProviderID is empty until a cloud provider has initialised the node.
	ProviderID string
	// ResourceGroup is the group that the node's labels name, if any.
	ResourceGroup string
	PrivateIPs    []string
	Ready         bool
	// HasVolumes means that the node has, or waits for, a volume of this driver.
	HasVolumes bool
	Fence      Fence
	// ShutDown means that the cloud controller has found its VM off. It is a hint, and may be old.
	ShutDown bool
}

// Claim is a LUN that a recorded attachment tells a node to use.
type Claim struct {
	LUN int
	// VolumeID is empty if the volume could not be looked up.
	VolumeID string
}

// Usage is what the orchestrator knows about one volume on one node.
type Usage struct {
	// Wanted means that an attachment record exists, finished or not.
	Wanted bool
	// InUse means that the node reports using it.
	InUse bool
	// NodeReady means that the node's own report is current.
	NodeReady bool
	// OutOfService means that someone has declared the node dead.
	OutOfService bool
}

// View answers questions about the cluster. An error always means "could not tell".
type View interface {
	// Node returns the named node. A cache miss is checked against the API.
	Node(ctx context.Context, name string) (node Node, found bool, err error)
	// Nodes returns every node, from the cache.
	Nodes(ctx context.Context) ([]Node, error)
	// Claims returns the LUNs that attachments claim on a node, from the cache.
	// It leaves out those for which skip is true, and so saves looking up their volumes.
	Claims(ctx context.Context, node string, skip func(lun int) bool) ([]Claim, error)
	// AskedSince returns a time by which the attach that is still pending had been asked for, from the cache.
	AskedSince(node, volumeID string) (since time.Time, pending bool)
	// Usage reads the API, not the cache: its answer may justify a detach.
	Usage(ctx context.Context, node, volumeID string) (Usage, error)
}

// Event is a happening that the owner of a volume or node should see.
type Event struct {
	Warning bool
	Reason  reason.Reason
	Message string
	// PersistentVolume, if set, puts the event on that volume's claim.
	PersistentVolume string
	// Node, if set, puts the event on that node.
	Node string
}

// Recorder publishes events. It never blocks, and may drop them.
type Recorder interface {
	Record(Event)
}
