package identity

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"
)

// The digests here are from sha256sum. Disks that carry such markers outlive any release.
func TestTheMarkerFormatIsFixed(t *testing.T) {
	for want, expected := range map[string]Expected{
		"a2d15c01-3e23-8e81-8600-ca978112ca1b": {VolumeID: "A", UniqueID: "B"},
		"a2d15c01-0000-8000-8000-ca978112ca1b": {VolumeID: "a"},
	} {
		if got := expected.Marker(); got != want {
			t.Errorf("the marker of %+v is %s, want %s", expected, got, want)
		}
	}
}

func TestTheRecordFormatIsFixed(t *testing.T) {
	store := NewStore(t.TempDir(), slog.New(slog.DiscardHandler))
	stored := `{"version": 1, "volumeID": "A", "diskUniqueID": "u", "filesystemUUID": "f", "addedLater": true, "formatIntent": {"lun": 3}}`
	if err := os.WriteFile(store.dir+"/ca978112ca1bbdcafac231b39a23dc4d.json", []byte(stored), 0o600); err != nil {
		t.Fatal(err)
	}
	if record, err := store.Load("a"); err != nil || record.UniqueID != "u" || record.UUID != "f" || record.Intent.LUN != 3 {
		t.Fatalf("got %+v, %v", record, err)
	}
	if err := os.WriteFile(store.Path("a"), []byte(`{"version": 2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := store.Load("a"); err == nil {
		t.Fatal("a record of a later version was read")
	}
}

func TestPruningDropsOnlyTheOldestUnstagedRecords(t *testing.T) {
	store := NewStore(t.TempDir(), slog.New(slog.DiscardHandler))
	for age := range maxRecords + 2 {
		stagingPath := map[bool]string{true: "/staged"}[age == maxRecords+1]
		at := time.Now().Add(-time.Duration(age) * time.Hour).Format(time.RFC3339)
		content := fmt.Sprintf(`{"version": 1, "volumeID": "%d", "stagedAt": %q, "stagingPath": %q}`, age, at, stagingPath)
		if err := os.WriteFile(store.Path(fmt.Sprint(age)), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	store.Prune()
	if _, err := os.Stat(store.Path(fmt.Sprint(maxRecords))); err == nil || len(store.Others("")) != maxRecords+1 {
		t.Fatalf("%d records are left, and the one to drop gives %v", len(store.Others("")), err)
	}
}
