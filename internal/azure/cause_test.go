package azure

import (
	"testing"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

func TestRefusalsAreClassified(t *testing.T) {
	const retried, final = true, false
	for _, test := range []struct {
		status        int
		code, message string
		want          reason.Reason
		transient     bool
	}{
		{429, "NotFound", "", reason.AzureThrottled, retried},
		{503, "", "", reason.AzureUnreachable, retried},
		{409, "RetryableError", "", reason.AzureUnreachable, retried},
		{409, "Conflict", "", reason.AzureBusy, retried},
		{412, "PreconditionFailed", "", reason.AzureBusy, retried},
		{401, "", "", reason.SignInFailed, final},
		{403, "NotFound", "", reason.PermissionDenied, final},
		{403, "AuthorizationFailed", "Access is denied because of the deny assignment.", reason.DenyAssignment, final},
		{409, "ScopeLocked", "", reason.LockOrPolicy, final},
		{404, "ResourceNotFound", "", reason.NotFound, final},
		{404, "SubscriptionNotFound", "", reason.AzureRefused, final},
		{409, "OperationNotAllowed", "The maximum number of data disks is 4.", reason.NodeFull, final},
		{409, "SomethingNew", "The maximum number of data disks is 4.", reason.AzureRefused, final},
		{400, "SomethingNew", "", reason.InvalidRequest, final},
	} {
		failure := newError(&call{}, errorBody{Code: test.code, Message: test.message}, test.status, false)
		if failure.Reason() != test.want || failure.Transient() != test.transient {
			t.Errorf("%+v: the reason is %s, and Transient is %v", test, failure.Reason(), failure.Transient())
		}
	}
}
