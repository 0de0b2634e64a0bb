package driver

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// maxErrorBytes leaves room for gRPC's prefix in a VolumeAttachment's error, which the API refuses above 1,024 bytes.
const maxErrorBytes = 960

var codeOfKind = map[fault.Kind]codes.Code{
	fault.Invalid:      codes.InvalidArgument,
	fault.OutOfRange:   codes.OutOfRange,
	fault.NotFound:     codes.NotFound,
	fault.Conflict:     codes.AlreadyExists,
	fault.Precondition: codes.FailedPrecondition,
	// Three sidecars take ResourceExhausted to mean that the work may still be running.
	fault.Exhausted:       codes.FailedPrecondition,
	fault.Busy:            codes.Aborted,
	fault.Unavailable:     codes.Unavailable,
	fault.Denied:          codes.PermissionDenied,
	fault.Unauthenticated: codes.Unauthenticated,
}

// codeOfReason overrides the kind's code where a call's sidecar acts on another. docs/reference/sidecars.md says how.
var codeOfReason = map[string]map[reason.Reason]codes.Code{
	// The pod is scheduled again, or failed, so that it can go to another node.
	"CreateVolume":            {reason.ZoneUnavailable: codes.ResourceExhausted},
	"ControllerPublishVolume": {reason.NodeFull: codes.ResourceExhausted},
	// The request is marked as infeasible, so that its user can lower or withdraw it.
	"ControllerExpandVolume": {reason.QuotaExceeded: codes.OutOfRange},
	"ControllerModifyVolume": {reason.SizeOutOfRange: codes.InvalidArgument},
}

// toStatus is the only place where an error gets its gRPC code, and has its reason put into its text.
func toStatus(method string, err error) error {
	if err == nil {
		return nil
	}
	kind, why := fault.KindOf(err), reason.Of(err)
	code, classified := codeOfKind[kind]
	switch special, isSpecial := codeOfReason[method][why]; {
	case isSpecial && kind == why.Kind(): // An outcome in doubt keeps its reason, but not its kind.
		code = special
	case method == "ControllerModifyVolume" && code == codes.FailedPrecondition && azure.CauseOf(err) != azure.CauseNone:
		// Azure has changed nothing. Unless that is infeasible, the resizer makes the change later even if it was withdrawn.
		code = codes.InvalidArgument
	case classified:
	case errors.Is(err, context.DeadlineExceeded):
		code = codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = codes.Canceled
	case status.Code(err) == codes.Unimplemented:
		return err
	default:
		code = codes.Internal
	}
	pointer := why.Pointer()
	return status.Error(code, azure.Abridge(err, maxErrorBytes-len(pointer))+pointer)
}

func missing(field string) error {
	return fault.Invalid.Errorf("%s is required", field)
}
