package gather

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Azure allows a whole subscription 240 pages of disks in three minutes.
func TestALongListingLeavesTheControllerRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const disks = 235
		cloud := sim.New(sim.Options{PageSize: 1})
		defer cloud.Close()
		for i := range disks {
			_, err := cloud.AddDisk(sim.DiskSpec{Name: fmt.Sprint("disk", i)})
			check(t, err)
		}
		operator, err := simclient.New(cloud, azure.Options{})
		check(t, err)
		defer operator.Close()
		sources := Sources{APIError: errors.New("none"), Azure: operator, Cloud: simclient.Config(), Patience: 30 * time.Second, Progress: func(string) {}}
		f := sources.Cluster(t.Context())
		if len(f.Disks.All()) != disks {
			t.Fatalf("listed %d disks, with gaps %v", len(f.Disks.All()), f.Gaps)
		}

		controller, err := simclient.New(cloud, azure.Options{})
		check(t, err)
		defer controller.Close()
		began, pages := time.Now(), 0
		for _, err := range controller.DiskPages(t.Context(), f.Home) {
			check(t, err)
			if pages++; pages == 60 {
				break
			}
		}
		if waited := time.Since(began); waited > 10*time.Second || cloud.Counts().Throttled > 0 {
			t.Errorf("another client then waited %v, and %d requests were throttled", waited, cloud.Counts().Throttled)
		}
	})
}
