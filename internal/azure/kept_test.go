package azure_test

import (
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

func TestAListedDiskAnswersOnceAndOnlyWhileNothingLaterIsKnown(t *testing.T) {
	withClient(t, sim.Options{PageSize: 1000}, func(s *scene) {
		ids, before := s.addDisks(405), time.Now()
		listed := func(what string, id azure.ID, since time.Time, want bool) {
			s.Helper()
			if disk, got := s.client.ListedDisk(id, since); got != want || (got && !disk.ID.Equal(id)) {
				s.Errorf("%s: got %v, %t", what, disk.ID, got)
			}
		}
		listed("before any list", ids[0], before, false)
		s.together(ids[5:], s.read)
		listed("asked for before the list", ids[0], before, true)
		listed("a second time", ids[0], before, false)
		listed("asked for after the list", ids[1], time.Now(), false)
		_, err := s.client.UpdateDisk(s.Context(), ids[2], azure.DiskPatch{SizeGiB: 20})
		s.check(err)
		listed("changed since", ids[2], before, false)
		s.check(s.read(ids[3]))
		listed("read since", ids[3], before, false)
		time.Sleep(5 * time.Minute)
		listed("minutes later", ids[4], before, false)
	})
}
