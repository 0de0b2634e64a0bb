package sim_test

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/recording"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/recorded"
)

type simulated struct {
	answer
	body any
}

// successes makes each kind of request that the simulator shares with the recordings.
func successes(l *lab) map[string]simulated {
	got := map[string]simulated{}
	ask := func(method, target, body string) (operation string) {
		answer, reply := l.send(method, target, body)
		got[recorded.Kind(recording.Request{Method: method, URL: target})] = simulated{answer, reply}
		time.Sleep(5 * time.Second)
		return answer.header.Get("Azure-AsyncOperation")
	}
	vm, instance := l.node(sim.NodeSpec{Kind: sim.AvailabilitySet}), l.node(sim.NodeSpec{Kind: sim.Uniform})
	disk, snapshot := sim.DiskID("data"), sim.SnapshotID("snap")
	// The reply to a repeated PUT has the most fields, as does a snapshot's operation.
	for range 2 {
		ask(http.MethodPut, disk, creating("Premium_LRS", 20, "", ""))
	}
	cut := ask(http.MethodPut, snapshot, fmt.Sprintf(`{"location":%q,"sku":{"name":"Standard_LRS"},"properties":{"creationData":{"createOption":"Copy","sourceResourceId":%q}}}`, sim.Location, disk))
	ask(http.MethodGet, cut, "")
	listing := func(disk string) string {
		return fmt.Sprintf(`{"properties":{"storageProfile":{"dataDisks":[{"lun":0,"createOption":"Attach","managedDisk":{"id":%q}}]}}}`, disk)
	}
	ask(http.MethodGet, ask(http.MethodPatch, vm.ID, listing(disk)), "")
	ask(http.MethodPut, instance.ID, listing(l.disk("other")))
	for _, id := range []string{disk, snapshot, vm.ID, instance.ID, strings.TrimSuffix(instance.ID, "/virtualMachines/0")} {
		ask(http.MethodGet, id, "")
		ask(http.MethodGet, id[:strings.LastIndexByte(id, '/')], "")
	}
	ask(http.MethodGet, instance.ID+"/instanceView", "")
	for _, verb := range []string{"beginGetAccess", "endGetAccess"} {
		ask(http.MethodPost, snapshot+"/"+verb, `{"access":"Read","durationInSeconds":60}`)
		// Only those of disks are recorded.
		got["POST disks/*/"+strings.ToLower(verb)] = got["POST snapshots/*/"+strings.ToLower(verb)]
	}
	ask(http.MethodDelete, snapshot, "")
	ask(http.MethodDelete, l.disk("spare"), "")
	return got
}

// Azure has since replaced some policies' windows by buckets, under the same names.
var policyKind = regexp.MustCompile(`(\d+Min|SubscriptionMaximum|Resource)?;\d+$`)

// outline is what a client can act on in a reply's status and headers.
func outline(status int, header http.Header, withBudgets bool) string {
	parts := []string{fmt.Sprint(status)}
	for _, name := range []string{"Azure-AsyncOperation", "Location"} {
		if header.Get(name) != "" {
			parts = append(parts, name)
		}
	}
	if withBudgets {
		var policies []string
		for entry := range strings.SplitSeq(header.Get("x-ms-ratelimit-remaining-resource"), ",") {
			policies = append(policies, policyKind.ReplaceAllString(entry, ""))
		}
		parts = append(parts, slices.Compact(slices.Sorted(slices.Values(policies)))...)
	}
	return strings.Join(parts, " ")
}

// fieldsInUse are the fields on which a disk driver acts. Where a recording has one, the simulator's reply must too.
var fieldsInUse = regexp.MustCompile(`^(\.value\[\])?(\.properties\.output)?\.(id|name|location|status|startTime|endTime|etag|statuses\[\]\.code|properties\.(` +
	`provisioningState|diskState|diskSizeGB|diskSizeBytes|uniqueId|vmId|snapshotAccessState|creationData\.createOption|osProfile\.computerName|` +
	`storageProfile\.dataDisks\[\]\.(lun|name|caching|toBeDetached|managedDisk\.id)))$`)

func TestRepliesAgreeWithTheRecordings(t *testing.T) {
	all := recorded.All(t)
	inLab(t, typical(), func(l *lab) {
		ours, faults, compared := successes(l), map[string]bool{}, 0
		for _, interactions := range all {
			for _, real := range interactions {
				kind, theirs := recorded.Kind(real.Request), real.Response
				reply, modelled := ours[kind]
				if !modelled || theirs.Code >= http.StatusBadRequest || strings.Contains(real.Request.URL, "monitor=true") {
					continue
				}
				compared++
				withBudgets := theirs.Headers.Get("x-ms-ratelimit-remaining-resource") != ""
				if got, want := outline(reply.status, reply.header, withBudgets), outline(theirs.Code, theirs.Headers, withBudgets); got != want {
					faults[fmt.Sprintf("%s: %s, but recorded as %s", kind, got, want)] = true
				}
				if asked := theirs.Headers.Get("Retry-After"); real.Request.Method != http.MethodGet && cmp.Or(asked, "0") != "0" && asked != reply.header.Get("Retry-After") {
					faults[fmt.Sprintf("%s: Retry-After is recorded as %s", kind, asked)] = true
				}
				if theirs.Headers.Get("x-ms-request-charge") != "" && reply.header.Get("x-ms-request-charge") == "" {
					faults[kind+": it has no charge"] = true
				}
				got := shape(reply.body, "", map[string]string{})
				for path, want := range shape(recorded.At(theirs.Body), "", map[string]string{}) {
					if got[path] != want && (got[path] != "" || fieldsInUse.MatchString(path)) {
						faults[fmt.Sprintf("%s: %s is %q, but recorded as %s", kind, path, got[path], want)] = true
					}
				}
			}
		}
		for _, fault := range slices.Sorted(maps.Keys(faults)) {
			l.Error(fault)
		}
		if l.Logf("compared %d replies", compared); compared == 0 {
			l.Error("no recording is of a request that the simulator models")
		}
	})
}
