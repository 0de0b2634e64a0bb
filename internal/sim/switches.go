package sim

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
)

// Switches choose between behaviours of which nobody has verified the real one.
// A driver must be right under every combination. Each tag says what turning
// the switch on does.
type Switches struct {
	ConcurrentWriteConflicts  bool `does:"A write to a busy VM or disk gets 409 Conflict. Off, it pre-empts a VM's running write."`
	ConcurrentWriteQueues     bool `does:"A write to a busy VM runs after the earlier one, unless it conflicts."`
	PreemptedErrorEmpty       bool `does:"A pre-empted operation is Canceled with no error."`
	RepeatAttachFails         bool `does:"The action refuses a disk that the VM already lists."`
	AbsentDetachFails         bool `does:"The action refuses to detach a disk that the VM does not list."`
	FreedLUNReusable          bool `does:"The action may attach at a LUN that the same call frees."`
	FreedSlotReusable         bool `does:"Disks that are leaving do not count toward the VM's limit."`
	AutoLUNHighest            bool `does:"With no LUN given, Azure picks the highest free one."`
	LateDiskValidation        bool `does:"An unfit disk fails the operation, with the rest applied, instead of the request."`
	PendingDetachBlocksAction bool `does:"After a failed detach, an action that does not detach that disk gets 409."`
	ManagedByLeads            bool `does:"A disk names its VM as soon as the attach is accepted."`
	DeleteRacesAttach         bool `does:"A disk can be deleted while its attach is under way."`
	DeallocatedRefusesWrites  bool `does:"A deallocated VM refuses attach and detach."`
	ActionAnswers202          bool `does:"The action answers 202 with a Location header and no body."`
	NoActionOnUniform         bool `does:"Uniform instances refuse the action as not enabled."`
	ActionOmitsQueueEntry     bool `does:"The action on a Uniform instance lacks VmssQueuedVMOperations;0 in its budget header."`
	DefaultCachingReadOnly    bool `does:"A Premium disk attached with no caching mode gets ReadOnly."`
	DiskNamesClash            bool `does:"A VM refuses two disks of one name from different groups."`
	VHDExcludesManaged        bool `does:"A VM refuses to mix unmanaged and managed data disks."`
	StaleDiskSizeRefused      bool `does:"A whole-VM update that echoes a disk's old size gets 409."`
	MissingListIsEmpty        bool `does:"A PUT whose storage profile has no list of data disks detaches them all."`
	GoneInstanceAtGateway     bool `does:"A missing Uniform instance is ResourceNotFound, not NotFound."`
	PollsCarryRetryAfter      bool `does:"A running operation repeats its Retry-After on each poll."`
	EmptyPages                bool `does:"Each list starts with an empty page that has a next link."`
	SmoothRefill              bool `does:"Compute's buckets refill token by token, not once a minute."`
	UniformListThrottled      bool `does:"Listing a scale set's instances also has a bucket of 30, refilled by 10 a minute."`
	ThrottleErrorUnwrapped    bool `does:"Compute's 429 lacks the error wrapper."`
	RecreatedDiskKeepsID      bool `does:"A disk re-created under its name keeps its uniqueId."`
	ZRSIgnoresZones           bool `does:"A ZRS disk's zones are dropped instead of refused."`
	ResizeCodesInner          bool `does:"A refused live resize is OperationNotAllowed, with its own code inside."`
	LiveResizeTo4096          bool `does:"An attached disk can grow to 4,096 GiB, not 4,095."`
	FastPremiumV2             bool `does:"Premium v2 allows 2,000 MB/s, not 1,200."`
	ReadySnapshotsReport100   bool `does:"A snapshot with nothing to copy reports completionPercent 100, not none."`
	FailedCopyFailsSnapshot   bool `does:"A snapshot whose background copy failed is Failed, with no percentage and no copy error."`
	SnapshotRateConflicts     bool `does:"The eighth snapshot of a disk in five minutes gets 409, not 429."`
	NewCopyReadsAvailable     bool `does:"For its first 5 seconds, a copy to another region reads as Available with no percentage."`
	OutOfScopeListsEmpty      bool `does:"A role on a resource group gets empty lists of SKUs and quotas, not 403."`
	MetadataLeads             bool `does:"Instance metadata shows an attach or detach once it is accepted, ahead of the device."`
	QuotaExceededCode         bool `does:"An exhausted quota is QuotaExceeded, not OperationNotAllowed."`
	SecondGrantVoidsFirst     bool `does:"A second grant of access to a snapshot voids the first one's URL."`
	GrantBlocksDelete         bool `does:"A snapshot with an open grant cannot be deleted."`
	ExpiredGrantLingers       bool `does:"A snapshot counts as exported until its grant is revoked, even after that has expired."`
	GrantStartsLate           bool `does:"A new grant's URL is refused for its first 20 seconds."`
	GrantOnlyAtLocation       bool `does:"A grant's URL is only at the operation's Location, not in its status."`
	BlobsLackFooter           bool `does:"An exported snapshot has no VHD footer."`
	RangesOverhang            bool `does:"Page ranges reach outside the range that was asked for."`
	RangeEndsExclusive        bool `does:"A page range's End is the byte after it, not its last."`
}

// SwitchInfo describes one field of Switches.
type SwitchInfo struct{ Name, Does string }

// ListSwitches describes every switch.
func ListSwitches() []SwitchInfo {
	var all []SwitchInfo
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Switches]()) {
		all = append(all, SwitchInfo{field.Name, field.Tag.Get("does")})
	}
	return all
}

// RandomSwitches tosses a coin for each switch.
func RandomSwitches(random *rand.Rand) Switches {
	var s Switches
	for _, field := range reflect.ValueOf(&s).Elem().Fields() {
		field.SetBool(random.IntN(2) == 1)
	}
	return s
}

// Set turns the named switch on or off. Case does not matter.
func (s *Switches) Set(name string, on bool) error {
	field := reflect.ValueOf(s).Elem().FieldByNameFunc(func(n string) bool { return strings.EqualFold(n, name) })
	if !field.IsValid() {
		return fmt.Errorf("there is no switch named %q", name)
	}
	field.SetBool(on)
	return nil
}

// On names the switches that are on.
func (s Switches) On() []string {
	var names []string
	for i, info := range ListSwitches() {
		if reflect.ValueOf(s).Field(i).Bool() {
			names = append(names, info.Name)
		}
	}
	return names
}
