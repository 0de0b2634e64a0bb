package diagnose

import (
	"slices"

	"github.com/azdisk/azdisk-csi/internal/reason"
)

// reasonsOf ties each reason that the driver can give to the cause that a finding then has, unless the facts show a more exact one.
var reasonsOf = map[Cause][]reason.Reason{
	Throttled:        {reason.AzureThrottled},
	PermissionDenied: {reason.PermissionDenied, reason.KubernetesRefused},
	SignInFailed:     {reason.SignInFailed},
	LockOrPolicy:     {reason.LockOrPolicy, reason.DenyAssignment},
	QuotaExceeded:    {reason.QuotaExceeded},
	AzureUnreachable: {reason.AzureUnreachable},
	BadParameters:    {reason.InvalidRequest, reason.SizeOutOfRange},
	NodeFull:         {reason.NodeFull},
	WrongZone:        {reason.WrongZone, reason.ZoneUnavailable},
	UnsupportedSKU:   {reason.UnsupportedSKU},
	InUseElsewhere:   {reason.DiskInUse},
	VMGone:           {reason.VMGone, reason.NodeNotInAzure},
	VMFailed:         {reason.VMFailed},
	ExtensionFailed:  {reason.ExtensionFailed},
	BlockedByDisk:    {reason.AttachBlocked},
	DetachStuck:      {reason.DetachStuck},
	DiskMissing:      {reason.DiskMissing},
	OnlyInKubernetes: {reason.DiskDetached},
	SnapshotFailed: append([]reason.Reason{
		reason.CopyFailed, reason.FreezingOff, reason.SpansNodes, reason.ReadWriteCaching, reason.NodeSilent, reason.FreezeBackOff,
	}, reason.FreezeRefusals...),
	CallFailed: {
		reason.InternalError, reason.NotFound, reason.NameTaken, reason.NeedsOperator, reason.LimitReached, reason.VolumeBusy, reason.TryAgain,
		reason.StillRunning, reason.ShuttingDown, reason.AzureBusy, reason.AzureFailed, reason.AzureRefused, reason.AzureViewLags, reason.StillMounted,
		reason.DiskDeleting, reason.NodeAmbiguous, reason.VMBusy, reason.AttachStuck, reason.LUNsClaimed, reason.DiskNotReleased, reason.DiskChanging,
		reason.CopyRunning, reason.StillReferenced, reason.UnmanagedDisk, reason.NeedsDetach, reason.NeedsFullBackup,
	},
	NodeRefused:       reason.NodeRefusals,
	SlowFilesystemJob: {reason.SlowJob},
	Unhealthy:         {reason.FilesystemErrors, reason.FilesystemReadOnly},
	NodeCutOff:        {reason.NodeNotFenced},
	NodeDown:          {reason.NodeWouldBeFenced, reason.FenceLimitReached, reason.FenceFailed},
	FailingOver:       {reason.NodeFenced, reason.FencedDetachRefused, reason.FenceKept, reason.NodeVacated},
	Notice: {
		reason.NodeUnfenced, reason.VolumeRecovered, reason.ForceDetach, reason.AbandonedDiskDetached, reason.TemporarySnapshotLeft,
		reason.SKUMigrationStarted, reason.SKUMigrationProgress, reason.SKUMigrationCompleted, reason.SKUMigrationTimeout,
		reason.FilesystemRepaired, reason.FormatRedone, reason.ApprovalUsed, reason.Remounted, reason.FilesystemThawed, reason.FilesystemStopped,
		reason.NewFilesystemUUID, reason.FlushFailed, reason.FilesystemLeftAlive, reason.TuningFailed, reason.WritesPaused,
	},
}

// CauseOf is empty for a reason that this release does not have.
func CauseOf(why reason.Reason) Cause {
	for cause, reasons := range reasonsOf {
		if slices.Contains(reasons, why) {
			return cause
		}
	}
	return ""
}
