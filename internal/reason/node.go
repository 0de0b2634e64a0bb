package reason

import "github.com/azdisk/azdisk-csi/internal/fault"

// Why the node refuses a call, to keep data safe. The kind is Unavailable if the cause can end by itself,
// and Precondition if it needs an operator. Return the reason's Errorf, and the node counts it and sends the event.
var (
	DiskTooSmall             = nodeRefusal("DiskTooSmall", fault.Unavailable)
	MetadataNamesAnotherDisk = nodeRefusal("MetadataNamesAnotherDisk", fault.Unavailable)
	AttachedToAnotherVM      = nodeRefusal("AttachedToAnotherVM", fault.Unavailable)
	ForeignFilesystem        = nodeRefusal("ForeignFilesystem", fault.Unavailable)
	FilesystemChanged        = nodeRefusal("FilesystemChanged", fault.Unavailable)
	DeviceKnownAsAnother     = nodeRefusal("DeviceKnownAsAnother", fault.Unavailable)
	DeviceChanged            = nodeRefusal("DeviceChanged", fault.Unavailable)
	NoEvidence               = nodeRefusal("NoEvidence", fault.Unavailable)
	UnexpectedSize           = nodeRefusal("UnexpectedSize", fault.Unavailable)
	DeviceMissing            = nodeRefusal("DeviceMissing", fault.Unavailable)
	AmbiguousDevice          = nodeRefusal("AmbiguousDevice", fault.Unavailable)
	DeviceUnreadable         = nodeRefusal("DeviceUnreadable", fault.Unavailable)
	DeviceInUse              = nodeRefusal("DeviceInUse", fault.Unavailable)
	CheckKilled              = nodeRefusal("CheckKilled", fault.Unavailable)
	FilesystemStillAlive     = nodeRefusal("FilesystemStillAlive", fault.Unavailable)
	MountFailed              = nodeRefusal("MountFailed", fault.Unavailable)
	// PartitionTooSmall needs an operator, but after FailedPrecondition kubelet would never ask for the growth again.
	PartitionTooSmall = nodeRefusal("PartitionTooSmall", fault.Unavailable)

	NotBlank            = nodeRefusal("NotBlank", fault.Precondition)
	NotNew              = nodeRefusal("NotNew", fault.Precondition)
	WrongFilesystemType = nodeRefusal("WrongFilesystemType", fault.Precondition)
	FilesystemDamaged   = nodeRefusal("FilesystemDamaged", fault.Precondition)
	NotStaged           = nodeRefusal("NotStaged", fault.Precondition)
	BrokenMount         = nodeRefusal("BrokenMount", fault.Precondition)
	StillPublished      = nodeRefusal("StillPublished", fault.Precondition)
	UnreadableRecord    = nodeRefusal("UnreadableRecord", fault.Precondition)

	JournalNotReplayed    = nodeRefusal("JournalNotReplayed", fault.Precondition)
	CheckerTooOld         = nodeRefusal("CheckerTooOld", fault.Precondition)
	FilesystemUnsupported = nodeRefusal("FilesystemUnsupported", fault.Precondition)
	FilesystemAtLimit     = nodeRefusal("FilesystemAtLimit", fault.Precondition)
	MountOptionRefused    = nodeRefusal("MountOptionRefused", fault.Precondition)
	ContextNotApplied     = nodeRefusal("ContextNotApplied", fault.Precondition)
)

// NodeRefusals holds all of the above.
var NodeRefusals []Reason

func nodeRefusal(name string, kind fault.Kind) Reason {
	NodeRefusals = append(NodeRefusals, Reason(name))
	return define(name, kind)
}

// SlowJob is a format, a check or a growth of a filesystem that is taking long.
// It is a warning, and the reason of a call that times out or is turned away meanwhile.
var SlowJob = define("SlowJob", fault.Unavailable)

// The node's warnings: the call goes on, but an operator should know.
var (
	FilesystemRepaired  = notice("FilesystemRepaired")
	FormatRedone        = notice("FormatRedone")
	ApprovalUsed        = notice("ApprovalUsed")
	Remounted           = notice("Remounted")
	FilesystemThawed    = notice("FilesystemThawed")
	FilesystemStopped   = notice("FilesystemStopped")
	NewFilesystemUUID   = notice("NewFilesystemUUID")
	FlushFailed         = notice("FlushFailed")
	FilesystemLeftAlive = notice("FilesystemLeftAlive")
	TuningFailed        = notice("TuningFailed")
)

// The node's findings about a staged volume. A refusal to stage or publish it is a finding too.
var (
	FilesystemErrors   = notice("FilesystemErrors")
	FilesystemReadOnly = notice("FilesystemReadOnly")
)
