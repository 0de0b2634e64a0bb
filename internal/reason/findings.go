package reason

import "github.com/azdisk/azdisk-csi/internal/fault"

// The controller's findings about a volume.
var (
	DiskMissing  = define("DiskMissing", fault.NotFound)
	DiskDetached = notice("DiskDetached")
	VMFailed     = notice("VMFailed")
	// KubernetesRefused is about the controller itself, and so about every volume.
	KubernetesRefused = notice("KubernetesRefused")
	// VolumeRecovered is the event for a finding that has ended. Its message starts with the finding's reason.
	VolumeRecovered = notice("VolumeRecovered")
)
