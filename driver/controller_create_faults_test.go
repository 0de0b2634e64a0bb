package driver

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/internal/sim"
)

func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// breakSomething arms a fault on one of the calls that the life cycle makes.
func (l *diskLab) breakSomething(random *rand.Rand) {
	refusal := sim.Refuse{Status: pickOne(random, http.StatusForbidden, http.StatusTooManyRequests, http.StatusInternalServerError)}
	fault := sim.Fault{Skip: random.IntN(3), Count: pickOne(random, 1, 1, 5), Effect: pickOne[sim.Effect](random, refusal, sim.Drop{}, sim.LoseReply{})}
	fault.Kinds = []sim.CallKind{pickOne(random, sim.GetDisk, sim.PutDisk, sim.PollDisk, sim.GetSnapshot, sim.PutSnapshot, sim.DeleteSnapshot, sim.DeleteDisk)}
	if random.IntN(4) == 0 {
		fault.Kinds, fault.Effect = []sim.CallKind{pickOne(random, sim.PutDisk, sim.PutSnapshot)}, sim.Fail{Code: pickOne(random, "QuotaExceeded", "InternalOperationError")}
	}
	l.cloud.Inject(fault)
}

// untilFinal retries as the sidecars do: only while the code says that work may be going on.
func (l *diskLab) untilFinal(call func() error) {
	for range 100 {
		if code := status.Code(toStatus("CreateVolume", call())); code != codes.Unavailable && code != codes.Aborted {
			return
		}
		time.Sleep(10 * time.Second)
	}
	l.Fatalf("no final answer: %v", call())
}

// A sidecar whose claim is gone deletes what it was given an ID for, and forgets the rest.
func TestWhateverFailsNothingIsLeftThatTheCallerHasNoIDFor(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			inDiskLabWith(t, sim.Options{Switches: sim.RandomSwitches(random)}, func(l *diskLab) {
				sku := pickOne(random, "Premium_LRS", "PremiumV2_LRS")
				source := l.addDisk(sim.DiskSpec{Name: "source", SKU: sku, Zone: "1"})
				asked := askVolume("pvc", 10, classValues{"skuName": sku}).in(pickOne(random, "eastus2-1", "eastus2-2"))
				if random.IntN(4) > 0 {
					asked = asked.cloning(source)
				}
				class := pickOne(random, nil, classValues{"location": "westus2"})
				for range 1 + random.IntN(4) {
					l.breakSomething(random)
				}
				var volumeID, snapshotID string
				l.untilFinal(func() error {
					reply, err := l.CreateVolume(l.Context(), asked.CreateVolumeRequest)
					volumeID = reply.GetVolume().GetVolumeId()
					return err
				})
				l.untilFinal(func() error {
					snapshot, err := l.trySnapshot("snap", source, class)
					snapshotID = snapshot.GetSnapshotId()
					return err
				})

				l.cloud.ClearFaults()
				time.Sleep(5 * time.Minute)
				if volumeID != "" {
					l.same("state", l.disk(volumeID).ProvisioningState, "Succeeded")
					l.ok(l.remove(volumeID))
				}
				if snapshotID != "" {
					l.ok(l.removeSnapshot(snapshotID))
				}
				l.same("disks and snapshots", []any{len(l.cloud.Disks()), l.snapshotNames()}, "[1 []]")
				if l.Failed() {
					for _, call := range l.cloud.Calls() {
						l.Log(call.Kind, path.Base(call.Resource), call.Status, call.Code)
					}
				}
			})
		})
	}
}
