package reason

import "github.com/azdisk/azdisk-csi/internal/fault"

// The reasons of errors that have no more particular one.
var (
	InternalError  = define("InternalError", fault.Unknown)
	InvalidRequest = define("InvalidRequest", fault.Invalid)
	SizeOutOfRange = define("SizeOutOfRange", fault.OutOfRange)
	NotFound       = define("NotFound", fault.NotFound)
	NameTaken      = define("NameTaken", fault.Conflict)
	NeedsOperator  = define("NeedsOperator", fault.Precondition)
	LimitReached   = define("LimitReached", fault.Exhausted)
	VolumeBusy     = define("VolumeBusy", fault.Busy)
	TryAgain       = define("TryAgain", fault.Unavailable)
	// PermissionDenied and SignInFailed can be Kubernetes' as well as Azure's.
	PermissionDenied = define("PermissionDenied", fault.Denied)
	SignInFailed     = define("SignInFailed", fault.Unauthenticated)

	// StillRunning is work that had not ended at its caller's timeout.
	StillRunning = define("StillRunning", fault.Unavailable)
	ShuttingDown = define("ShuttingDown", fault.Unavailable)
)

var general = map[fault.Kind]Reason{
	fault.Unknown: InternalError, fault.Invalid: InvalidRequest, fault.OutOfRange: SizeOutOfRange, fault.NotFound: NotFound,
	fault.Conflict: NameTaken, fault.Precondition: NeedsOperator, fault.Exhausted: LimitReached, fault.Busy: VolumeBusy,
	fault.Unavailable: TryAgain, fault.Denied: PermissionDenied, fault.Unauthenticated: SignInFailed,
}
