//go:build !linux

package preflight

import (
	"context"

	"github.com/azdisk/azdisk-csi/internal/cli/gather"
)

func checkClasses(context.Context, gather.Sources, *gather.Setup) []Check {
	return []Check{check("classes", Unknown, "classes are checked by the driver's own code, which only the Linux build has")}
}
