package azure

import (
	"context"
	"errors"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

// readFailure classifies what the SDK itself can add: a reply that it could not decode.
func readFailure(read *call, err error) error {
	if fault.KindOf(err) != fault.Unknown || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return noReply(read, err)
}

// readOne makes one read through the SDK and converts the reply.
func readOne[Item, T any](ctx context.Context, read *call, get func(context.Context) (*Item, error), convert func(*Item) (T, error)) (T, error) {
	var converted T
	item, err := get(read.begin(ctx))
	if err == nil {
		converted, err = convert(item)
	}
	if err != nil {
		return converted, readFailure(read, err)
	}
	return converted, nil
}
