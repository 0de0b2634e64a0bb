package reason

import "github.com/azdisk/azdisk-csi/internal/fault"

// What Azure answered.
var (
	AzureThrottled   = define("AzureThrottled", fault.Unavailable)
	AzureUnreachable = define("AzureUnreachable", fault.Unavailable)
	// AzureRefused is a request that Azure turned down, and AzureFailed an operation that it began and failed.
	AzureRefused   = define("AzureRefused", fault.Precondition)
	AzureFailed    = define("AzureFailed", fault.Unavailable)
	AzureBusy      = define("AzureBusy", fault.Unavailable)
	NeedsDetach    = define("NeedsDetach", fault.Precondition)
	DenyAssignment = define("DenyAssignment", fault.Denied)
	LockOrPolicy   = define("LockOrPolicy", fault.Precondition)
	QuotaExceeded  = define("QuotaExceeded", fault.Exhausted)
)

// Why an attach or a detach waits or fails.
var (
	NodeFull       = define("NodeFull", fault.Exhausted)
	WrongZone      = define("WrongZone", fault.Precondition)
	UnsupportedSKU = define("UnsupportedSKU", fault.Precondition)
	DiskInUse      = define("DiskInUse", fault.Precondition)
	StillMounted   = define("StillMounted", fault.Precondition)
	DiskDeleting   = define("DiskDeleting", fault.Precondition)
	VMGone         = define("VMGone", fault.NotFound)
	NodeAmbiguous  = define("NodeAmbiguous", fault.Precondition)
	NodeNotInAzure = define("NodeNotInAzure", fault.Precondition)

	AttachBlocked   = define("AttachBlocked", fault.Unavailable)
	DetachStuck     = define("DetachStuck", fault.Unavailable)
	AttachStuck     = define("AttachStuck", fault.Unavailable)
	LUNsClaimed     = define("LUNsClaimed", fault.Unavailable)
	ExtensionFailed = define("ExtensionFailed", fault.Unavailable)
	VMBusy          = define("VMBusy", fault.Unavailable)
	DiskChanging    = define("DiskChanging", fault.Unavailable)
	DiskNotReleased = define("DiskNotReleased", fault.Unavailable)
	AzureViewLags   = define("AzureViewLags", fault.Unavailable)

	ForceDetach           = notice("ForceDetach")
	AbandonedDiskDetached = notice("AbandonedDiskDetached")
)

// Why a call about a disk or a snapshot waits or fails.
var (
	CopyRunning     = define("CopyRunning", fault.Unavailable)
	StillReferenced = define("StillReferenced", fault.Precondition)
	UnmanagedDisk   = define("UnmanagedDisk", fault.Precondition)
	ZoneUnavailable = define("ZoneUnavailable", fault.Exhausted)
	CopyFailed      = define("CopyFailed", fault.Precondition)
	NeedsFullBackup = define("NeedsFullBackup", fault.Precondition)

	TemporarySnapshotLeft = notice("TemporarySnapshotLeft")
)

// The events of a conversion to Premium v2.
var (
	SKUMigrationStarted   = notice("SKUMigrationStarted")
	SKUMigrationProgress  = notice("SKUMigrationProgress")
	SKUMigrationCompleted = notice("SKUMigrationCompleted")
	SKUMigrationTimeout   = notice("SKUMigrationTimeout")
)

// The decisions of failover, each an event on its node.
var (
	NodeFenced          = notice("NodeFenced")
	NodeWouldBeFenced   = notice("NodeWouldBeFenced")
	NodeNotFenced       = notice("NodeNotFenced")
	FenceLimitReached   = notice("FenceLimitReached")
	FenceFailed         = notice("FenceFailed")
	FencedDetachRefused = define("FencedDetachRefused", fault.Unavailable)
	FenceKept           = notice("FenceKept")
	NodeUnfenced        = notice("NodeUnfenced")
	NodeVacated         = notice("NodeVacated")

	// Failover holds them all.
	Failover = []Reason{NodeFenced, NodeWouldBeFenced, NodeNotFenced, FenceLimitReached, FenceFailed, FencedDetachRefused, FenceKept, NodeUnfenced, NodeVacated}
)
