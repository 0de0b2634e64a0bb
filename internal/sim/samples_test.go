package sim_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/recorded"
)

// shape maps each path in decoded JSON to the type of its value.
func shape(value any, path string, into map[string]string) map[string]string {
	if value != nil {
		into[path] = fmt.Sprintf("%T", value)
	}
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			shape(field, path+"."+name, into)
		}
	case []any:
		for _, item := range value {
			shape(item, path+"[]", into)
		}
	}
	return into
}

// replies makes the calls that the samples record, and returns each reply under its sample's name.
func replies(l *lab) map[string]any {
	got := map[string]any{}
	record := func(sample, method, target, body string, header ...string) (operation string) {
		answer, reply := l.send(method, target, body, header...)
		got[sample] = reply
		return answer.header.Get("Azure-AsyncOperation")
	}
	settle := func() { time.Sleep(5 * time.Second) }
	n, instance, id := l.node(sim.NodeSpec{}), l.node(sim.NodeSpec{Kind: sim.Uniform}), sim.DiskID("data")

	record("error-resource-not-found", http.MethodGet, id, "")
	record("error-resource-group-not-found", http.MethodGet, strings.Replace(id, sim.Group, "none", 1), "")
	record("error-precondition-failed", http.MethodPatch, n.ID, "{}", "If-Match", "invalid")
	operation := record("disk-put-accepted", http.MethodPut, id, creating("Premium_LRS", 20, "", ""))
	settle()
	record("disk-operation-succeeded", http.MethodGet, operation, "")
	record("disk-get", http.MethodGet, id, "")

	l.copy(sim.SnapshotID("home"), id, incremental)
	l.copy(sim.SnapshotID("away"), sim.SnapshotID("home"), toWest)
	record("snapshot-incremental-get", http.MethodGet, sim.SnapshotID("home"), "")
	record("snapshot-copystart-get", http.MethodGet, sim.SnapshotID("away"), "")

	operation = record("attach-response", http.MethodPost, n.ID+"/attachDetachDataDisks", string(must(attaching(0, id).MarshalJSON())))
	record("vm-operation-in-progress", http.MethodGet, operation, "")
	settle()
	record("vm-operation-succeeded", http.MethodGet, operation, "")
	record("vm-get", http.MethodGet, n.ID, "")
	_, got["imds-instance"] = l.metadata(n, "")
	record("force-detach-response", http.MethodPost, n.ID+"/attachDetachDataDisks", string(must(forcing(id).MarshalJSON())))
	settle()
	l.ok(l.deleteDisk("data"))
	record("error-disk-not-found", http.MethodGet, id, "")

	record("vmss-vm-get", http.MethodGet, instance.ID, "")
	record("vmss-vm-instance-view", http.MethodGet, instance.ID+"/instanceView", "")
	record("vmss-vm-list", http.MethodGet, strings.TrimSuffix(instance.ID, "/0"), "")
	record("resource-skus", http.MethodGet, "/subscriptions/"+sim.Subscription+"/providers/Microsoft.Compute/skus", "")
	l.SetSwitches(sim.Switches{ThrottleErrorUnwrapped: true})
	l.Inject(sim.Fault{Effect: sim.Refuse{Status: http.StatusTooManyRequests}})
	record("error-throttled", http.MethodGet, n.ID, "")
	return got
}

// leftOut are the fields of the samples that the simulator does not model, with all below them.
var leftOut = strings.Fields(`windowsConfiguration resilientVMDeletionStatus subnet placementGroupId vmAgent hyperVGeneration family restrictions
	additionalCapabilities hostGroup evictionPolicy isHostCompatibilityLayerVm licenseType offer disablePasswordAuthentication plan
	platformSubFaultDomain priority publisher securityProfile version macAddress bytesPerSecondThrottle diskCapacityBytes opsPerSecondThrottle
	compute.sku compute.storageProfile.imageReference diffDiskSettings`)

func TestRepliesHaveTheShapeOfRealOnes(t *testing.T) {
	samples := recorded.Folder(t, "AZDISK_SAMPLES")
	inLab(t, typical(), func(l *lab) {
		for name, reply := range replies(l) {
			var sample any
			l.ok(json.Unmarshal(must(os.ReadFile(filepath.Join(samples, name+".json"))), &sample))
			got, want := shape(reply, "", map[string]string{}), shape(sample, "", map[string]string{})
			for _, path := range slices.Sorted(maps.Keys(want)) {
				omitted := slices.ContainsFunc(leftOut, func(field string) bool {
					return strings.Contains(strings.ReplaceAll(path, "[]", "")+".", "."+field+".")
				})
				if got[path] != want[path] && (got[path] != "" || !omitted) {
					l.Errorf("%s: %s is %q, but %s in the sample", name, path, got[path], want[path])
				}
			}
		}
	})
}

// A field that the SDK drops is one that Azure does not have.
func TestRepliesHoldOnlyFieldsThatTheSDKKnows(t *testing.T) {
	inLab(t, typical(), func(l *lab) {
		n := l.node(sim.NodeSpec{Kind: sim.Flexible, Zone: "1", UltraSSD: true, Size: "Standard_D2ds_v6"})
		instance := l.node(sim.NodeSpec{Kind: sim.Uniform})
		id := must(l.AddDisk(sim.DiskSpec{Name: "data", SKU: "UltraSSD_LRS", Zone: "1", MaxShares: 2})).ID
		l.ok(l.Attach(n.ID, id, 0))
		l.ok(l.Attach(instance.ID, "https://account.blob.core.windows.net/vhds/old.vhd", 0))
		l.Inject(sim.Fault{Effect: sim.FailCopy{}})
		l.copy(sim.SnapshotID("snap"), id, instant)
		time.Sleep(time.Minute)
		const view = "?api-version=2025-04-01&$expand=instanceView"
		for target, model := range map[string]any{
			n.ID + view: &armcompute.VirtualMachine{}, instance.ID + view: &armcompute.VirtualMachineScaleSetVM{},
			id: &armcompute.Disk{}, sim.SnapshotID("snap"): &armcompute.Snapshot{},
			strings.TrimSuffix(instance.ID, "/virtualMachines/0"): &armcompute.VirtualMachineScaleSet{},
		} {
			var kept any
			_, reply := l.send(http.MethodGet, target, "")
			l.ok(json.Unmarshal(must(json.Marshal(reply)), model))
			l.ok(json.Unmarshal(must(json.Marshal(model)), &kept))
			known := shape(kept, "", map[string]string{})
			for path := range shape(reply, "", map[string]string{}) {
				if known[path] == "" {
					l.Errorf("%v has no field %s", reflect.TypeOf(model), path)
				}
			}
		}
	})
}

func TestEverySwitchIsDocumented(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/contributing/simulator.md")))
	for _, s := range sim.ListSwitches() {
		if row := "| `" + s.Name + "` | " + s.Does + " |"; !strings.Contains(manual, row) {
			t.Errorf("docs/contributing/simulator.md lacks the row\n%s", row)
		}
	}
}
