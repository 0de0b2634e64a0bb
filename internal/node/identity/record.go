package identity

import "time"

// recordVersion changes only if an older release would misread a record.
const recordVersion = 1

// Record is what a node remembers about a volume. It is a stored format.
// It never says that something is mounted: only the mount table does.
type Record struct {
	Version  int    `json:"version"`
	VolumeID string `json:"volumeID"`
	UniqueID string `json:"diskUniqueID,omitempty"`

	// UUID is that of the volume's filesystem. NextUUID is one that the plugin was about to give it.
	UUID     string `json:"filesystemUUID,omitempty"`
	NextUUID string `json:"nextFilesystemUUID,omitempty"`
	Raw      bool   `json:"raw,omitempty"`
	// Proof is how sure the node was that the filesystem and the device are the volume's.
	Proof Proof `json:"proof,omitempty"`

	// Device and Instance are the device's number and the ID of its attachment, from package device.
	Device   string    `json:"device,omitempty"`
	Instance string    `json:"deviceInstance,omitempty"`
	StagedAt time.Time `json:"stagedAt,omitzero"`

	// These last from stage to unstage.
	StagingPath    string   `json:"stagingPath,omitempty"`
	Targets        []string `json:"rawTargets,omitempty"`
	SELinuxContext string   `json:"seLinuxContext,omitempty"`
	OptionIDs      []string `json:"mountOptionIDs,omitzero"`
	GrowthPending  bool     `json:"growthPending,omitempty"`
	Release        *Release `json:"release,omitempty"`

	// LeftReadOnly is the fingerprint of a filesystem that an unstage made read-only, since a holder kept it alive.
	LeftReadOnly string `json:"leftReadOnly,omitempty"`

	// UnfinishedChecks counts the runs of fsck in a row that did not reach their end.
	UnfinishedChecks int     `json:"unfinishedChecks,omitempty"`
	Intent           *Intent `json:"formatIntent,omitempty"`

	// Unreadable marks what this process remembers of a record whose file it cannot read. Saving it leaves the file alone.
	Unreadable bool `json:"-"`
}

// Proof says what a record may later be used for.
type Proof string

const (
	// Guessed is metadata's word alone, or the LUN's. Such a record speaks neither for a device nor against one.
	Guessed Proof = "guessed"
	// Likely is a new attachment alone, or the contents. Such a record can speak for a device.
	Likely Proof = ""
	// Sure is two witnesses, or an operator. Such a record can also speak against one.
	Sure Proof = "sure"
)

func (p Proof) outranks(other Proof) bool { return p == Sure || other == Guessed }

// Intent says that the plugin proved a device blank and began to format it.
type Intent struct {
	UUID      string `json:"filesystemUUID"`
	LUN       int    `json:"lun"`
	VMID      string `json:"vmID,omitempty"`
	SizeBytes int64  `json:"sizeBytes"`
	// Instance is empty once the volume has been unstaged, since it may then go to another node.
	Instance string `json:"deviceInstance,omitempty"`
}

// Release is an unstage that waits for the kernel to let go of the filesystem.
type Release struct {
	Since      time.Time `json:"since"`
	Superblock uint64    `json:"superblock"`
}

// Describes reports whether the record is about the expected disk, and not about an earlier one of that name.
func (r Record) Describes(want Expected) bool { return !differ(r.UniqueID, want.UniqueID) }

// KnowsFilesystemOf reports whether the record has the volume's filesystem on evidence that is good enough to refuse a device.
func (r Record) KnowsFilesystemOf(want Expected) bool {
	return r.UUID != "" && (r.Proof == Sure || want.isOwnMarker(r.UUID))
}

// Unstage clears what lasts only while the volume is staged.
func (r *Record) Unstage() {
	r.StagingPath, r.Targets, r.SELinuxContext, r.OptionIDs, r.GrowthPending, r.Release = "", nil, "", nil, false, nil
	if r.Intent != nil {
		lapsed := *r.Intent
		lapsed.Instance = ""
		r.Intent = &lapsed
	}
}
