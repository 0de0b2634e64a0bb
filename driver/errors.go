package driver

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

var codeOfKind = map[fault.Kind]codes.Code{
	fault.Invalid:         codes.InvalidArgument,
	fault.OutOfRange:      codes.OutOfRange,
	fault.NotFound:        codes.NotFound,
	fault.Conflict:        codes.AlreadyExists,
	fault.Precondition:    codes.FailedPrecondition,
	fault.Exhausted:       codes.ResourceExhausted,
	fault.Busy:            codes.Aborted,
	fault.Unavailable:     codes.Unavailable,
	fault.Denied:          codes.PermissionDenied,
	fault.Unauthenticated: codes.Unauthenticated,
}

// toStatus is the only place where an error gets its gRPC code, and has its reason put into its text.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	code, classified := codeOfKind[fault.KindOf(err)]
	switch {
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
	return status.Error(code, reason.Text(err))
}

func missing(field string) error {
	return fault.Invalid.Errorf("%s is required", field)
}
