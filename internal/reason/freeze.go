package reason

import "github.com/azdisk/azdisk-csi/internal/fault"

// Why the controller takes no group snapshot, and no single one with a freeze. Each is final, so that the request can be withdrawn.
var (
	FreezingOff      = define("FreezingOff", fault.Precondition)
	SpansNodes       = define("SpansNodes", fault.Precondition)
	ReadWriteCaching = define("ReadWriteCaching", fault.Precondition)
	NodeSilent       = define("NodeSilent", fault.Precondition)
	FreezeBackOff    = define("FreezeBackOff", fault.Precondition)

	// WritesPaused is the event that says how long a freeze lasted.
	WritesPaused = notice("WritesPaused")
)

// Why a node does not freeze, or does not vouch for a freeze.
var (
	RawVolumeInUse = freezeRefusal("RawVolumeInUse")
	TooDirty       = freezeRefusal("TooDirty")
	AlreadyFrozen  = freezeRefusal("AlreadyFrozen")
	NoThawGuard    = freezeRefusal("NoThawGuard")
	MemberChanged  = freezeRefusal("MemberChanged")
	FreezeExpired  = freezeRefusal("FreezeExpired")
	FreezeFailed   = freezeRefusal("FreezeFailed")
)

// FreezeRefusals holds all of the above.
var FreezeRefusals []Reason

func freezeRefusal(name string) Reason {
	FreezeRefusals = append(FreezeRefusals, Reason(name))
	return define(name, fault.Precondition)
}
