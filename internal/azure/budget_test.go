package azure_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

func (s *scene) addInstances(n int) (ids []azure.ID) {
	for range n {
		node, err := s.cloud.AddNode(sim.NodeSpec{Kind: sim.Uniform, Pool: "pool"})
		s.check(err)
		id, err := azure.ParseVMID(node.ID)
		s.check(err)
		ids = append(ids, id)
	}
	return ids
}

func (s *scene) attach(vm, disk azure.ID) error {
	op, err := s.client.ChangeScaleSetVM(s.Context(), azure.DiskChange{
		VM: azure.VM{ID: vm}, Route: azure.ByAction, Attach: []azure.DataDisk{{Volume: azure.Volume{Disk: disk}, Caching: azure.CachingNone}},
	})
	if err != nil {
		return err
	}
	return op.Wait(s.Context())
}

func TestNoEntryOfAProvidersHeaderHoldsAnythingBack(t *testing.T) {
	for _, entries := range []string{
		"Microsoft.Compute/VmssQueuedVMOperations;0", "Microsoft.Compute/NeverSeenResource;0", "Microsoft.Compute/NeverSeen3Min;1",
		"Microsoft.Compute/HighCostGet3Min;0", ";0", "junk", "Microsoft.Compute/A;-1,Microsoft.Compute/B;99999999999999999999",
	} {
		synctest.Test(t, func(t *testing.T) {
			client := clientOn(t, func(req *http.Request) (*http.Response, error) {
				return reply(req, http.StatusNoContent, "", "x-ms-ratelimit-remaining-resource", entries), nil
			})
			began := time.Now()
			for range 20 {
				if err := client.DeleteDisk(t.Context(), diskID("data")); err != nil || time.Since(began) > 0 {
					t.Fatalf("after %q: %v after %v", entries, err, time.Since(began))
				}
			}
		})
	}
}

func TestAThrottledListHoldsBackNoOtherRead(t *testing.T) {
	withClient(t, sim.Options{}, func(s *scene) {
		disks, vms := s.addDisks(1), s.addInstances(1)
		s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListDisks}, Effect: sim.Refuse{Status: 429, Code: "ResourceCollectionRequestsThrottled", RetryAfter: 372 * time.Second}})
		for range 2 {
			for _, err := range s.client.DiskPages(s.Context(), disks[0].Group) {
				if azure.CauseOf(err) != azure.CauseThrottled {
					s.Errorf("the list gave %v", err)
				}
			}
		}
		s.within(5*time.Second, "a read and an attach", func() { s.check(s.read(disks[0])); s.check(s.attach(vms[0], disks[0])) })
		if lists := s.cloud.Counts().Of(sim.ListDisks); lists != 1 {
			s.Errorf("%d lists were sent", lists)
		}
	})
}

func TestAThrottledActionHoldsBackNoOtherWrite(t *testing.T) {
	for _, code := range []string{"ResourceRequestsThrottled", "" /* the VM's own bucket */} {
		withClient(t, sim.Options{}, func(s *scene) {
			disks, vms := s.addDisks(2), s.addInstances(2)
			s.cloud.Inject(sim.Fault{Kinds: sim.VMWrites, Count: 1, Effect: sim.Refuse{Status: 429, Code: code, RetryAfter: 372 * time.Second}})
			for range 2 {
				if err := s.attach(vms[0], disks[0]); azure.CauseOf(err) != azure.CauseThrottled {
					s.Errorf("%q: got %v", code, err)
				}
			}
			s.within(10*time.Second, "a create and another VM's attach", func() {
				s.check(create(s.Context(), s.client, diskID("new")))
				s.check(s.attach(vms[1], disks[1]))
			})
		})
	}
}

func TestAThrottledSubscriptionIsLeftAloneForThatKindOfRequest(t *testing.T) {
	for _, code := range []string{"" /* the provider's bucket */, "SubscriptionRequestsThrottled"} {
		withClient(t, sim.Options{}, func(s *scene) {
			ids := s.addDisks(2)
			s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutDisk}, Count: 1, Effect: sim.Refuse{Status: 429, Code: code, RetryAfter: 40 * time.Second}})
			began := time.Now()
			if err := create(s.Context(), s.client, diskID("new")); azure.CauseOf(err) != azure.CauseThrottled {
				s.Fatalf("got %v", err)
			}
			s.within(5*time.Second, "a read and a delete", func() { s.check(s.read(ids[0])); s.check(s.client.DeleteDisk(s.Context(), ids[1])) })
			s.together(names("later", 5), func(id azure.ID) error { return create(s.Context(), s.client, id) })
			if puts := s.cloud.Calls(sim.PutDisk); puts[1].Time.Sub(puts[0].Time) < 40*time.Second || time.Since(began) > 50*time.Second {
				s.Errorf("the next write came after %v, and all had ended after %v", puts[1].Time.Sub(puts[0].Time), time.Since(began))
			}
		})
	}
}

func TestHungReadsHoldNothingThatOthersNeed(t *testing.T) {
	withClient(t, sim.Options{}, func(s *scene) {
		const hung = 300
		ids := s.addInstances(hung + 1)
		var readers sync.WaitGroup
		defer readers.Wait()
		ctx := azure.WithPriority(s.Context(), azure.Urgent)
		s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.ListInstances}, Effect: sim.Delay{Request: time.Hour}})
		for _, id := range ids[:hung] {
			s.cloud.Inject(sim.Fault{Resource: id.String(), Effect: sim.Delay{Request: time.Hour}})
			readers.Go(func() { _, _ = s.client.ScaleSetVM(ctx, id, azure.Model) })
		}
		// Through two rounds of their timeouts and retries.
		time.Sleep(5 * time.Second)
		for i := range 22 {
			s.within(time.Second, fmt.Sprint("read ", i), func() {
				_, err := s.client.ScaleSetVM(ctx, ids[hung], azure.Model)
				s.check(err)
			})
			time.Sleep(5500 * time.Millisecond)
		}
	})
}

func TestAReadThatFailedOnceKeepsItsPriority(t *testing.T) {
	withClient(t, sim.Options{}, func(s *scene) {
		ids := s.addDisks(31)
		ctx, stop := context.WithTimeout(azure.WithPriority(s.Context(), azure.Urgent), 3*time.Minute)
		var readers sync.WaitGroup
		defer readers.Wait()
		defer stop()
		s.cloud.Inject(sim.Fault{Kinds: diskLists, Effect: sim.Refuse{Status: http.StatusForbidden}})
		for _, id := range ids[1:] {
			readers.Go(func() {
				for ctx.Err() == nil {
					_, _ = s.client.Disk(ctx, id)
				}
			})
		}
		time.Sleep(10 * time.Second)
		s.cloud.Inject(sim.Fault{Resource: ids[0].Name, Count: 1, Effect: sim.Refuse{Status: http.StatusServiceUnavailable}})
		s.within(5*time.Second, "a read with one retry, beside a full queue", func() {
			_, err := s.client.Disk(ctx, ids[0])
			s.check(err)
		})
	})
}
