package gather

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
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

func TestSnapshotRecordsAndClassesAreRead(t *testing.T) {
	items := map[string]string{
		"volumesnapshotclasses": `{"metadata":{"name":"full"},"driver":"disk.csi.azure.com","parameters":{"incremental":"false"}}`,
		"volumesnapshotcontents": `{"metadata":{"name":"taken"},"status":{"snapshotHandle":"/a"}},
			{"metadata":{"name":"imported"},"spec":{"source":{"snapshotHandle":"/b"}}}`,
	}
	builtIn := fakekube.New(fakekube.Options{Full: true})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if listed, custom := items[path.Base(r.URL.Path)]; custom {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"apiVersion":"snapshot.storage.k8s.io/v1","kind":"SomeList","metadata":{"resourceVersion":"1"},"items":[%s]}`, listed)
			return
		}
		builtIn.ServeHTTP(w, r)
	}))
	defer server.Close()
	api, err := NewAPI(&rest.Config{Host: server.URL})
	check(t, err)
	sources := Sources{API: api, AzureError: errors.New("none"), Cloud: simclient.Config(), Driver: DefaultDriver, Progress: func(string) {}}

	records := sources.Cluster(t.Context()).SnapshotRecords
	for name, handle := range map[string]string{"taken": "/a", "imported": "/b"} {
		if record := records.Find(name); !records.Complete || record == nil || record.Handle != handle {
			t.Errorf("%s was read as %+v", name, record)
		}
	}
	if class := sources.Setup(t.Context()).SnapshotClasses.Find("full"); class == nil || !class.Ours || class.Parameters["incremental"] != "false" {
		t.Errorf("the class was read as %+v", class)
	}
}
