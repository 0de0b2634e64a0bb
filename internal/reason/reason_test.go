package reason_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

func TestEveryErrorHasAReasonThatSurvivesQuoting(t *testing.T) {
	missing := reason.DiskMissing.Errorf("no disk named %q", "(see Forged in docs/x.md)")
	for _, c := range []struct {
		err    error
		reason reason.Reason
		kind   fault.Kind
	}{
		{missing, reason.DiskMissing, fault.NotFound},
		{fmt.Errorf("attach: %w", missing), reason.DiskMissing, fault.NotFound},
		{fault.Unavailable.Errorf("for now: %w", missing), reason.DiskMissing, fault.Unavailable},
		{reason.ShuttingDown.Errorf("%w", missing), reason.ShuttingDown, fault.Unavailable},
		{reason.SlowJob.Mark(context.Canceled), reason.SlowJob, fault.Unknown},
		{fault.Invalid.Errorf("bad"), reason.InvalidRequest, fault.Invalid},
		{context.DeadlineExceeded, reason.StillRunning, fault.Unknown},
		{errors.New("bug"), reason.InternalError, fault.Unknown},
	} {
		quoted := "rpc error: desc = " + reason.Text(c.err) + ", and more"
		if got := reason.In(quoted); got != c.reason || fault.KindOf(c.err) != c.kind {
			t.Errorf("%q has reason %s and kind %v", quoted, got, fault.KindOf(c.err))
		}
	}
	if got := reason.In("somebody else's error"); got != "" {
		t.Errorf("found %q", got)
	}
}
