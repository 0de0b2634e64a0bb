package reason

import "github.com/azdisk/azdisk-csi/internal/fault"

// SlowJob is a format, a check or a growth of a filesystem that is taking long.
var SlowJob = define("SlowJob", fault.Unavailable)
