package reason

import "github.com/azdisk/azdisk-csi/internal/fault"

// What Azure answered.
var (
	AzureThrottled   = define("AzureThrottled", fault.Unavailable)
	AzureUnreachable = define("AzureUnreachable", fault.Unavailable)
	// AzureRefused is a request that Azure turned down, and AzureFailed an operation that it began and failed.
	AzureRefused   = define("AzureRefused", fault.Precondition)
	AzureFailed    = define("AzureFailed", fault.Unavailable)
	DenyAssignment = define("DenyAssignment", fault.Denied)
	LockOrPolicy   = define("LockOrPolicy", fault.Precondition)
	QuotaExceeded  = define("QuotaExceeded", fault.Exhausted)
)

// Why an attach or a detach waits or fails.
var (
	AttachBlocked = define("AttachBlocked", fault.Unavailable)

	ForceDetach           = notice("ForceDetach")
	AbandonedDiskDetached = notice("AbandonedDiskDetached")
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

	// Failover holds them all.
	Failover = []Reason{NodeFenced, NodeWouldBeFenced, NodeNotFenced, FenceLimitReached, FenceFailed, FencedDetachRefused, FenceKept, NodeUnfenced}
)
