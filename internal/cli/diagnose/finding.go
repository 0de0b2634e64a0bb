// Package diagnose turns facts into findings. It is pure: it makes no request and reads no clock.
package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/docs"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Cause names a finding. Scripts match on it, and each has a row in docs/reference/cli.md.
type Cause string

// Causes that explain gives.
const (
	ClaimMissing         Cause = "ClaimMissing"
	ClassMissing         Cause = "ClassMissing"
	Provisioning         Cause = "Provisioning"
	BadParameters        Cause = "BadParameters"
	QuotaExceeded        Cause = "QuotaExceeded"
	ClaimInUse           Cause = "ClaimInUse"
	VolumeMissing        Cause = "VolumeMissing"
	BadVolumeHandle      Cause = "BadVolumeHandle"
	Unschedulable        Cause = "Unschedulable"
	NodeFull             Cause = "NodeFull"
	WrongZone            Cause = "WrongZone"
	UnsupportedSKU       Cause = "UnsupportedSKU"
	InUseElsewhere       Cause = "InUseElsewhere"
	ForeignVM            Cause = "ForeignVM"
	BlockedByDisk        Cause = "BlockedByDisk"
	ExtensionFailed      Cause = "ExtensionFailed"
	NodeDown             Cause = "NodeDown"
	NodeCutOff           Cause = "NodeCutOff"
	FailingOver          Cause = "FailingOver"
	Throttled            Cause = "Throttled"
	PermissionDenied     Cause = "PermissionDenied"
	SignInFailed         Cause = "SignInFailed"
	AzureUnreachable     Cause = "AzureUnreachable"
	LockOrPolicy         Cause = "LockOrPolicy"
	CallFailed           Cause = "CallFailed"
	ControllerNotRunning Cause = "ControllerNotRunning"
	NodePluginMissing    Cause = "NodePluginMissing"
	Attaching            Cause = "Attaching"
	Detaching            Cause = "Detaching"
	DetachStuck          Cause = "DetachStuck"
	NodeRefused          Cause = "NodeRefused"
	SlowFilesystemJob    Cause = "SlowFilesystemJob"
	MountFailed          Cause = "MountFailed"
	Mounting             Cause = "Mounting"
	Unmounting           Cause = "Unmounting"
	Unhealthy            Cause = "Unhealthy"
	DriverMissing        Cause = "DriverMissing"
	NoLeader             Cause = "NoLeader"
	SidecarFailing       Cause = "SidecarFailing"
	ReplicasTogether     Cause = "ReplicasTogether"
	PodsMissing          Cause = "PodsMissing"
	VolumeFull           Cause = "VolumeFull"
	MountLost            Cause = "MountLost"
	WritesBlocked        Cause = "WritesBlocked"
	OptionsUntried       Cause = "OptionsUntried"
	Growing              Cause = "Growing"
	Changing             Cause = "Changing"
	SizeMismatch         Cause = "SizeMismatch"
	DiskUnusable         Cause = "DiskUnusable"
	Snapshotting         Cause = "Snapshotting"
	SnapshotOverdue      Cause = "SnapshotOverdue"
	SnapshotFailed       Cause = "SnapshotFailed"
	SnapshotMissing      Cause = "SnapshotMissing"
	VolumeDeleting       Cause = "VolumeDeleting"
	DiskNamedTwice       Cause = "DiskNamedTwice"
	EarlierDiskExists    Cause = "EarlierDiskExists"
	Released             Cause = "Released"
	Deleting             Cause = "Deleting"
	Replacing            Cause = "Replacing"
	DiskKept             Cause = "DiskKept"
	InRecycleBin         Cause = "InRecycleBin"
	OtherCluster         Cause = "OtherCluster"
	// Notice is the cause of the reasons that only tell of something. No finding has it.
	Notice Cause = "Notice"
)

// Causes that audit gives, most of which explain gives too.
const (
	DiskMissing          Cause = "DiskMissing"
	VMGone               Cause = "VMGone"
	VMFailed             Cause = "VMFailed"
	OnlyInKubernetes     Cause = "OnlyInKubernetes"
	OnlyInAzure          Cause = "OnlyInAzure"
	WrongLUN             Cause = "WrongLUN"
	LUNClaimedTwice      Cause = "LUNClaimedTwice"
	DeletedDiskListed    Cause = "DeletedDiskListed"
	WrongAttachLimit     Cause = "WrongAttachLimit"
	UnreferencedDisk     Cause = "UnreferencedDisk"
	UnreferencedSnapshot Cause = "UnreferencedSnapshot"
)

// Outlook says whether a finding clears by itself.
type Outlook string

// The outlooks.
const (
	Clears   Outlook = "yes"
	MayClear Outlook = "maybe"
	Stays    Outlook = "no"
)

// Finding is one thing that is wrong or unfinished.
type Finding struct {
	Cause   Cause  `json:"cause"`
	Summary string `json:"summary"`
	// Waiting says what waits for what, and Since from when.
	Waiting string    `json:"waiting,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	Outlook Outlook   `json:"clearsByItself"`
	// Prospect says how it clears.
	Prospect string `json:"prospect,omitempty"`
	// Next is the safest next step, and Command a command for it.
	Next    string `json:"next,omitempty"`
	Command string `json:"command,omitempty"`
	// Evidence is another component's own words.
	Evidence string `json:"evidence,omitempty"`
	// Reason is the driver's own, if it gave one, and Manual the section that explains it.
	Reason reason.Reason `json:"reason,omitempty"`
	Manual string        `json:"manual,omitempty"`

	// These say what an audit's finding is about.
	Node     string    `json:"node,omitempty"`
	Resource string    `json:"resource,omitempty"`
	SizeGiB  int32     `json:"sizeGiB,omitempty"`
	Created  time.Time `json:"created,omitzero"`

	link LinkName
}

func (l LinkName) has(cause Cause, format string, args ...any) *Finding {
	return &Finding{link: l, Cause: cause, Summary: fmt.Sprintf(format, args...), Outlook: Stays}
}

func (f *Finding) clears(prospect string) *Finding {
	f.Outlook, f.Prospect = Clears, prospect
	return f
}

func (f *Finding) mayClear(prospect string) *Finding {
	f.Outlook, f.Prospect = MayClear, prospect
	return f
}

func (f *Finding) next(format string, args ...any) *Finding {
	f.Next = fmt.Sprintf(format, args...)
	return f
}

func (f *Finding) quoting(evidence string) *Finding {
	f.Evidence = evidence
	return f.because(reason.In(evidence))
}

func (f *Finding) because(why reason.Reason) *Finding {
	if why != "" {
		f.Reason, f.Manual = why, docs.For(string(why)).Section
	}
	return f
}

// asTheManualSays takes the next step from the reason's row.
func (f *Finding) asTheManualSays(otherwise string) *Finding {
	return f.next("%s", cmp.Or(docs.For(string(f.Reason)).Next, otherwise))
}

func (f *Finding) since(when time.Time) *Finding {
	f.Since = when
	return f
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:=,-]+$`)

// run sets the command. Names from Azure can hold characters that mean something to a shell.
func (f *Finding) run(command string, args ...string) *Finding {
	f.Command = command
	for _, arg := range args {
		if !plainWord.MatchString(arg) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		f.Command += " " + arg
	}
	return f
}
