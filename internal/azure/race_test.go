package azure_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

var diskLists = []sim.CallKind{sim.ListDisks}

func TestReadsThatCanGoAloneAskForNoList(t *testing.T) {
	withClient(t, sim.Options{PageSize: 50}, func(s *scene) {
		ids := s.addDisks(2200)
		s.within(300*time.Millisecond, "200 reads", func() { s.together(ids[2000:], s.read) })
		if lists := s.cloud.Counts().Of(sim.ListDisks); lists > 0 {
			s.Errorf("%d pages were listed", lists)
		}
	})
}

func TestAListRelievesALongQueue(t *testing.T) {
	withClient(t, sim.Options{}, func(s *scene) {
		ids := s.addDisks(1000)
		s.within(2*time.Second, "1,000 reads", func() { s.together(ids, s.read) })
		if counts := s.cloud.Counts(); counts.Of(sim.ListDisks) > 10 || counts.Throttled > 0 {
			s.Errorf("they took %v, with %d throttled", counts.ByKind, counts.Throttled)
		}
	})
}

func TestAListThatIsNoHelpCostsALongQueueLittle(t *testing.T) {
	for name, effect := range map[string]sim.Effect{
		"slow": sim.Delay{Reply: 45 * time.Second}, "throttled": sim.Refuse{Status: 429, RetryAfter: time.Hour}, "long": sim.Delay{},
	} {
		withClient(t, sim.Options{PageSize: 10}, func(s *scene) {
			ids := s.addDisks(3000)
			s.cloud.Inject(sim.Fault{Kinds: diskLists, Effect: effect})
			// Alone, the last of 400 reads gets its token after 7 s.
			s.within(7600*time.Millisecond, "400 reads beside a list that is "+name, func() { s.together(ids[2600:], s.read) })
		})
	}
}

func TestOnlyADirectReadSaysAbsent(t *testing.T) {
	withClient(t, sim.Options{}, func(s *scene) {
		var burst sync.WaitGroup
		ids := s.addDisks(400)
		burst.Go(func() { s.together(ids, s.read) })
		time.Sleep(60 * time.Millisecond)
		err := s.read(diskID("absent"))
		burst.Wait()
		gets := s.cloud.Calls(sim.GetDisk)
		if !fault.Is(err, fault.NotFound) || !strings.HasSuffix(gets[len(gets)-1].Resource, "absent") || len(gets) > 300 {
			s.Errorf("got %v after %d single reads", err, len(gets))
		}
	})
}

func TestReadIsNeverAnsweredFromBeforeItWasAsked(t *testing.T) {
	withClient(t, sim.Options{PageSize: 1000}, func(s *scene) {
		ids := s.addDisks(1000)
		page := s.cloud.Inject(sim.Fault{Kinds: diskLists, Count: 1, Effect: sim.Delay{Reply: 10 * time.Second}})
		var early sync.WaitGroup
		defer early.Wait()
		early.Go(func() { s.together(ids[1:], s.read) })
		time.Sleep(5 * time.Second)
		s.check(s.cloud.ResizeDisk(ids[0].String(), 99))
		if disk, err := s.client.Disk(s.Context(), ids[0]); err != nil || disk.SizeGiB != 99 || page.Hits() != 1 {
			s.Errorf("got %d GiB, %v, beside %d pages", disk.SizeGiB, err, page.Hits())
		}
	})
}
