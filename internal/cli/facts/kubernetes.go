package facts

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// Pod is a pod that has claims or inline Azure disks, or that was asked about.
type Pod struct {
	Namespace, Name, UID string
	// Node is empty until the pod is scheduled, and Unschedulable is then the scheduler's reason.
	Node, Unschedulable string
	Phase               string
	// Started means that the kubelet got past mounting the pod's volumes.
	Started bool
	Ended   bool
	// Placed is when the pod was scheduled, or else created.
	Placed, Deleted time.Time
	Claims          []string
	InlineDisks     []azure.Volume
	// Mounted are the claims whose filesystem a container has, and UserWrites those that only containers which are not root have for writing.
	Mounted, UserWrites []string
}

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Namespace, Name, UID string
	Phase, Size          string
	Volume, Class        string
	Created, Deleted     time.Time
	Labels               map[string]string
	// SizeBytes is what it asks for, as Size is, and Capacity and CapacityBytes what it has.
	Capacity                 string
	SizeBytes, CapacityBytes int64
	// OnePod means that its access mode admits only one pod.
	OnePod bool
	// Growth and Change are nil unless it asks for a size or a VolumeAttributesClass that it does not have.
	Growth, Change *Request
}

// YoungClaim is how long a claim is suspected of standing in for an earlier one whose disk still exists.
const YoungClaim = 7 * 24 * time.Hour

// Request is how a growth or a change of class stands, by the claim's status.
type Request struct {
	Target string
	// State is Kubernetes' word for it. It is empty until the resizer has taken it up.
	State string
	Error string
	Since time.Time
}

// Volume is a PersistentVolume.
type Volume struct {
	Name, Phase string
	// Message says why its phase is Failed.
	Message string
	// Since is when its phase last changed.
	Since, Deleted time.Time
	// Retained means that its disk outlives its claim.
	Retained      bool
	CapacityBytes int64
	// Driver and Handle are as the volume spells them.
	Driver, Handle string
	// Ours is false for another driver's volume.
	Ours bool
	// Disk is zero if the handle is not valid, and BadHandle then says why.
	Disk      azure.Volume
	BadHandle string
	// ClaimNamespace and ClaimName are empty if it was never bound.
	ClaimNamespace, ClaimName string
	Shared                    bool
	FSType                    string
	Attributes                map[string]string
	MountOptions              []string
	// Secrets are those that the controller's sidecars read for it, each as its Key.
	Secrets []string
	// Replacement is the record that it holds, or nil. Scaffold is true if it exists only for one.
	Replacement *Replacement
	Scaffold    bool
}

// Title names the volume as its users know it.
func (v *Volume) Title() string {
	if v.ClaimName == "" {
		return "volume " + v.Name
	}
	return "claim " + Key(v.ClaimNamespace, v.ClaimName)
}

// NoLUN stands for a LUN that is not recorded.
const NoLUN = -1

// Attachment is a VolumeAttachment of the driver.
type Attachment struct {
	Name, ResourceVersion, Node string
	// Volume is empty for an inline volume.
	Volume     string
	InlineDisk azure.Volume
	Attached   bool
	LUN        int
	// Taken means that the attacher sidecar has seen it.
	Taken            bool
	Created, Deleted time.Time
	// Error is from the latest attempt to attach or, once it is deleted, to detach.
	Error string
	// Changed means that it came, went or changed while Azure was being read, so that the two cannot be compared.
	Changed bool
}

// Settled reports whether Kubernetes holds the disk to be attached, and has not changed its mind.
func (a *Attachment) Settled() bool { return a.Attached && a.Deleted.IsZero() && !a.Changed }

// Node is a Kubernetes Node or, while Kubernetes is out of reach, a VM that may be one.
type Node struct {
	Name, ProviderID, ResourceGroup string
	PrivateIPs                      []string
	Windows                         bool
	// Zone is its label, such as "eastus2-1".
	Zone  string
	Ready bool
	// Since is when Ready last changed.
	Since time.Time
	// OutOfService means that the node has the taint that lets its volumes go at once.
	OutOfService bool
	Annotations  map[string]string
	// Reserved means that the node has a taint that keeps ordinary pods away for good.
	Reserved bool
	// KubeletIdentity is the client ID of the identity that AKS gave its VM, if any.
	KubeletIdentity string
	// InUse holds the Keys of the disks that the kubelet has mounted or is mounting,
	// and Told those that it was told are attached.
	InUse, Told []string

	// VM is zero if the node's VM is not known, and NoVM then says why, if it surely has none.
	VM   azure.ID
	NoVM string
}

// Reports says whether the node's status names a disk at all.
func (n *Node) Reports(disk azure.Volume) bool {
	return slices.Contains(n.InUse, disk.Key()) || slices.Contains(n.Told, disk.Key())
}

// Registration is the driver's entry in a CSINode.
type Registration struct {
	// Limit is 0 if there is none.
	Limit int
	Word
}

// Class is a StorageClass, VolumeAttributesClass, VolumeSnapshotClass or VolumeGroupSnapshotClass.
type Class struct {
	Name string
	// Ours is false for another driver's class.
	Ours        bool
	WaitsForPod bool
	Parameters  map[string]string
}

// SnapshotRecord is a VolumeSnapshotContent.
type SnapshotRecord struct {
	Name string
	// Handle is empty until the snapshot is cut.
	Handle string
	Ours   bool
}

// VolumeSnapshot is a user's request for a snapshot.
type VolumeSnapshot struct {
	Namespace, Name string
	// Claim is empty for one that was imported, and Record until it has a VolumeSnapshotContent.
	Claim, Record string
	// Group is the VolumeGroupSnapshot that it is a member of, if any.
	Group            string
	Ready            bool
	Error            string
	Created, Deleted time.Time
	Labels           map[string]string
}

// GroupSnapshot is a VolumeGroupSnapshot. Its Record is a GroupRecord, and it has no Claim.
type GroupSnapshot struct {
	VolumeSnapshot
	Class    string
	Selector labels.Selector
	// Imported is true of one that was bound to a content by hand. Kubernetes makes no members for it.
	Imported bool
}

// GroupRecord is a VolumeGroupSnapshotContent.
type GroupRecord struct {
	Ours bool
	// Handles are those of its snapshots, once they are cut.
	Handles []string
}

// Workload is a StatefulSet or a Deployment.
type Workload struct {
	Replicas int
	// Pods and Claims are the Keys of those that exist. A claim may be without a pod.
	Pods, Claims []string
}

// Event is a Kubernetes Event with its repeats.
type Event struct {
	Kind, Namespace, Name, UID string
	Reason, Message            string
	First, Last                time.Time
}
