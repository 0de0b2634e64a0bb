package sim_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

// scene is a Uniform instance and a Premium disk that is not attached.
type scene struct {
	*lab
	n    sim.Node
	data string
}

// post starts an attach of one disk, with no LUN or caching mode.
func (s scene) post(disk string) (answer, any) {
	return s.send(http.MethodPost, s.n.ID+"/attachDetachDataDisks", `{"dataDisksToAttach":[{"diskId":"`+disk+`"}]}`)
}

func (s scene) attach(disk, path string) any {
	_, body := s.post(disk)
	return at(body, path)
}

func (s scene) putDisks(profile string) any {
	s.write(http.MethodPut, s.n.ID, `{"properties":{"storageProfile":`+profile+`}}`)
	return len(s.truth(s.n).Guest)
}

// switchEffects holds the switches that no other test turns on by name.
var switchEffects = map[string]struct {
	off, on any
	observe func(scene) any
}{
	"AutoLUNHighest":         {0, 63, func(s scene) any { return s.attach(s.data, "dataDisks.0.lun") }},
	"DefaultCachingReadOnly": {"None", "ReadOnly", func(s scene) any { return s.attach(s.data, "dataDisks.0.caching") }},
	"NoActionOnUniform":      {nil, notAllowed, func(s scene) any { return s.attach(s.data, "error.code") }},
	"ManagedByLeads": {false, true, func(s scene) any {
		s.post(s.data)
		return s.diskTruth(s.data).ManagedBy != ""
	}},
	"PreemptedErrorEmpty": {"OperationPreempted", nil, func(s scene) any {
		first, _ := s.post(s.data)
		s.ok(s.StartWrite(s.n.ID, nil, nil))
		_, status := s.send(http.MethodGet, first.header.Get("Azure-AsyncOperation"), "")
		return at(status, "error.code")
	}},
	"PollsCarryRetryAfter": {"", "2", func(s scene) any {
		first, _ := s.post(s.data)
		poll, _ := s.send(http.MethodGet, first.header.Get("Azure-AsyncOperation"), "")
		return poll.header.Get("Retry-After")
	}},
	"DeallocatedRefusesWrites": {nil, notAllowed, func(s scene) any {
		s.ok(s.SetPower(s.n.ID, sim.Deallocated))
		return s.attach(s.data, "error.code")
	}},
	"DiskNamesClash": {nil, invalid, func(s scene) any {
		s.ok(s.Attach(s.n.ID, must(s.AddDisk(sim.DiskSpec{Name: "data", Group: "other"})).ID, 5))
		return s.attach(s.data, "error.code")
	}},
	"VHDExcludesManaged": {nil, notAllowed, func(s scene) any {
		s.ok(s.Attach(s.n.ID, "https://account.blob.core.windows.net/vhds/old.vhd", 5))
		return s.attach(s.data, "error.code")
	}},
	"MissingListIsEmpty": {1, 0, func(s scene) any {
		s.ok(s.Attach(s.n.ID, s.data, 0))
		return s.putDisks(`{}`)
	}},
	"StaleDiskSizeRefused": {2, 1, func(s scene) any {
		s.ok(s.Attach(s.n.ID, s.data, 0))
		s.ok(s.ResizeDisk(s.data, 20))
		return s.putDisks(fmt.Sprintf(`{"dataDisks":[{"lun":0,"diskSizeGB":10,"managedDisk":{"id":%q}},{"lun":1,"createOption":"Attach","managedDisk":{"id":%q}}]}`, s.data, s.disk("new")))
	}},
	"GoneInstanceAtGateway": {"NotFound", "ResourceNotFound", func(s scene) any { return s.write(http.MethodGet, s.n.ID+"9", "") }},
	"UniformListThrottled": {"", notAllowed, func(s scene) (code any) {
		for range 31 {
			code = s.write(http.MethodGet, strings.TrimSuffix(s.n.ID, "/0"), "")
		}
		return code
	}},
	"ActionOmitsQueueEntry": {true, false, func(s scene) any {
		answer, _ := s.post(s.data)
		return strings.HasSuffix(answer.header.Get("x-ms-ratelimit-remaining-resource"), "/VmssQueuedVMOperations;0")
	}},
	"OutOfScopeListsEmpty": {"AuthorizationFailed", "", func(s scene) any {
		s.AssignRoleOn(sim.Group)
		return s.write(http.MethodGet, "/subscriptions/"+sim.Subscription+"/providers/Microsoft.Compute/skus", "")
	}},
	"NewCopyReadsAvailable": {"Pending", "Available", func(s scene) any {
		s.copy(sim.SnapshotID("home"), s.data, incremental)
		s.copy(sim.SnapshotID("away"), sim.SnapshotID("home"), toWest)
		return s.property(sim.SnapshotID("away"), "snapshotAccessState")
	}},
	"RecreatedDiskKeepsID": {false, true, func(s scene) any {
		old := s.diskTruth(s.data)
		s.ok(s.RemoveDisk(s.data))
		return must(s.AddDisk(old.DiskSpec)).UniqueID == old.UniqueID
	}},
	"ZRSIgnoresZones": {invalid, "", func(s scene) any {
		return s.write(http.MethodPut, sim.DiskID("zrs"), creating("Premium_ZRS", 1, `"zones":["1"]`, ""))
	}},
	"LiveResizeTo4096": {"InvalidResizeForLargeDisks", "", func(s scene) any {
		s.ok(s.Attach(s.n.ID, s.data, 0))
		return s.patch(s.data, `"diskSizeGB":4096`)
	}},
	"FastPremiumV2": {invalid, "", func(s scene) any {
		return s.write(http.MethodPut, sim.DiskID("fast"), creating("PremiumV2_LRS", 100, "", `"diskIOPSReadWrite":8000,"diskMBpsReadWrite":2000`))
	}},
	"ReadySnapshotsReport100": {nil, 100, func(s scene) any {
		s.copy(sim.SnapshotID("s"), s.data, incremental)
		return s.property(sim.SnapshotID("s"), "completionPercent")
	}},
	"SnapshotRateConflicts": {429, 409, func(s scene) any {
		var last answer
		for i := range 8 {
			last, _ = s.send(http.MethodPut, sim.SnapshotID(fmt.Sprint(i)), copying(s.data, incremental))
		}
		return last.status
	}},
	"QuotaExceededCode": {notAllowed, "QuotaExceeded", func(s scene) any {
		s.ok(s.SetQuota("PremiumDiskCount", 1))
		return s.write(http.MethodPut, sim.DiskID("more"), creating("Premium_LRS", 1, "", ""))
	}},
}

func TestSwitchesChangeWhatTheySay(t *testing.T) {
	for name, effect := range switchEffects {
		for on, want := range map[bool]any{false: effect.off, true: effect.on} {
			opts := typical()
			if err := opts.Switches.Set(name, on); err != nil {
				t.Fatal(err)
			}
			inLab(t, opts, func(l *lab) {
				s := scene{l, l.node(sim.NodeSpec{Kind: sim.Uniform}), must(l.AddDisk(sim.DiskSpec{Name: "data", SKU: "Premium_LRS"})).ID}
				equal(l, fmt.Sprint(name, " ", on), fmt.Sprint(effect.observe(s)), fmt.Sprint(want))
			})
		}
	}
}

func TestDrawnTimesFollowTheirDistribution(t *testing.T) {
	const draws = 10_000
	below := func(d sim.Duration, limit time.Duration) (percent float64) {
		for range draws {
			if d("") < limit {
				percent += 100.0 / draws
			}
		}
		return percent
	}
	tailed := sim.LongTailed(3*time.Second, time.Minute, 1)
	for want, got := range map[float64]float64{
		50: below(tailed, 3*time.Second),
		99: below(tailed, time.Minute),
		20: below(sim.Between(2*time.Second, 12*time.Second, 1), 4*time.Second),
	} {
		if got < want-1.5 || got > want+1.5 || got > 99.5 {
			t.Errorf("%.1f %% of draws are below the %v %% mark", got, want)
		}
	}
	perNode := sim.PerResource(map[string]time.Duration{"/VM/a": time.Hour}, sim.Fixed(time.Second))
	equal(t, "listed and unlisted", perNode("/vm/A")+perNode("/vm/b"), time.Hour+time.Second)
}
