package identity

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/azdisk/azdisk-csi/internal/node/imds"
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

func TestNothingOutranksMetadataThatNamesAnotherDisk(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := Expected{
			VolumeID: "a", UniqueID: rapid.SampledFrom([]string{"", "u"}).Draw(t, "unique ID"),
			Origin: Origin(rapid.IntRange(0, 2).Draw(t, "origin")), Raw: rapid.Bool().Draw(t, "raw"),
		}
		uuids := rapid.SampledFrom([]string{"", "plain", expected.Marker(), Expected{VolumeID: "b"}.Marker()})
		verdict := Judge(expected, Evidence{
			UUID: uuids.Draw(t, "on the device"), Instance: "i", Approved: rapid.Bool().Draw(t, "approved"),
			Own:      Record{UUID: uuids.Draw(t, "in the record"), Instance: rapid.SampledFrom([]string{"", "i"}).Draw(t, "instance")},
			Metadata: &imds.Instance{DataDisks: map[int]string{0: "b"}},
		})
		if verdict.Status != Mismatch || verdict.Approvable {
			t.Fatalf("got %+v", verdict)
		}
	})
}

func TestFilesystemsThatWereMadeForOtherDisks(t *testing.T) {
	earlier, other := Expected{VolumeID: "a", UniqueID: "old"}.Marker(), Expected{VolumeID: "b", UniqueID: "b"}.Marker()
	original := []Record{{VolumeID: "b", UUID: "plain", Native: true}}
	for name, c := range map[string]struct {
		origin        Origin
		raw           bool
		evidence      Evidence
		silent, named Status
	}{
		"an earlier disk of this name, on a new one": {origin: OriginEmpty, evidence: Evidence{UUID: earlier}, silent: Mismatch, named: Mismatch},
		"an earlier disk of this name, on a restore": {origin: OriginCopy, evidence: Evidence{UUID: earlier}, silent: Unverified, named: Verified},
		"a marker, and no word of a copy":            {evidence: Evidence{UUID: other}, silent: Mismatch, named: Disputed},
		"a marker that a raw volume's owner wrote":   {origin: OriginEmpty, raw: true, evidence: Evidence{UUID: other}, silent: Mismatch, named: Disputed},
		"a marker that this clone had before":        {evidence: Evidence{UUID: other, Own: Record{UUID: other}}, silent: Verified, named: Verified},
		"a marker in place of a clone's filesystem":  {origin: OriginCopy, evidence: Evidence{UUID: other, Own: Record{UUID: "plain"}}, silent: Mismatch, named: Mismatch},
		"a recorded original, on a new disk":         {origin: OriginEmpty, evidence: Evidence{UUID: "plain", Others: original}, silent: Mismatch, named: Mismatch},
		"a recorded original, on what may be a copy": {evidence: Evidence{UUID: "plain", Others: original}, silent: Unverified, named: Verified},
		"a recorded clone, on its source":            {origin: OriginEmpty, evidence: Evidence{UUID: "plain", Others: []Record{{UUID: "plain"}}}, silent: Unverified, named: Verified},
	} {
		expected := Expected{VolumeID: "a", UniqueID: "new", Origin: c.origin, Raw: c.raw}
		c.evidence.Instance = "i"
		silent := Judge(expected, c.evidence)
		c.evidence.Metadata = &imds.Instance{DataDisks: map[int]string{0: "A"}}
		if named := Judge(expected, c.evidence); silent.Status != c.silent || named.Status != c.named {
			t.Errorf("%s: got %+v without metadata and %+v with it", name, silent, named)
		}
	}
}
