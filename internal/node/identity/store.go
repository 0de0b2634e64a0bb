package identity

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// maxRecords bounds the store. Beyond it, the records of the volumes that left longest ago are dropped.
const maxRecords = 1000

// Store keeps one record for each volume in a directory. A record that cannot
// be written is kept in memory, so a full or read-only disk costs only what a
// restart then forgets. Callers must not save one volume's record concurrently.
type Store struct {
	dir string
	log *slog.Logger

	mu      sync.Mutex
	unsaved map[string]Record
}

// NewStore returns a store in dir, which is made when it is first needed.
func NewStore(dir string, log *slog.Logger) *Store {
	return &Store{dir: dir, log: log, unsaved: map[string]Record{}}
}

// Path is where a volume's record is kept.
func (s *Store) Path(volumeID string) string { return filepath.Join(s.dir, Key(volumeID)+".json") }

// Load returns a volume's record, with only VolumeID set if it has none.
func (s *Store) Load(volumeID string) (Record, error) {
	s.mu.Lock()
	record, ok := s.unsaved[Key(volumeID)]
	s.mu.Unlock()
	if ok {
		return record, nil
	}
	record, err := readRecord(s.Path(volumeID))
	if absent(err) {
		err = nil
	}
	record.VolumeID = cmp.Or(record.VolumeID, volumeID)
	return record, err
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

func readRecord(path string) (Record, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return Record{}, err
	}
	var record Record
	if err := json.Unmarshal(content, &record); err != nil {
		return Record{}, fmt.Errorf("%s: %w", path, err)
	}
	if record.Version != recordVersion {
		return Record{}, fmt.Errorf("%s has version %d, and this release reads version %d", path, record.Version, recordVersion)
	}
	return record, nil
}

// Others returns the readable records of all volumes but one.
func (s *Store) Others(volumeID string) []Record {
	records := map[string]Record{}
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if key, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			if record, err := readRecord(filepath.Join(s.dir, entry.Name())); err == nil {
				records[key] = record
			}
		}
	}
	s.mu.Lock()
	maps.Copy(records, s.unsaved)
	s.mu.Unlock()
	delete(records, Key(volumeID))
	return slices.SortedFunc(maps.Values(records), func(a, b Record) int { return b.StagedAt.Compare(a.StagedAt) })
}

// Save stores a record durably if it can. It fails only if that leaves a format intent on disk that should be gone.
func (s *Store) Save(record Record) error {
	record.Version = recordVersion
	key, path := Key(record.VolumeID), s.Path(record.VolumeID)
	err := s.write(path, record)
	if err != nil {
		s.log.Warn("cannot store a volume's record; a restart will forget it", "volume", record.VolumeID, "error", err)
		if stored, _ := readRecord(path); stored.Intent != nil {
			if err := errors.Join(os.Remove(path), syncDir(s.dir)); err != nil {
				return fmt.Errorf("clear the format intent in %s: %w", path, err)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unsaved, key)
	if err != nil {
		s.unsaved[key] = record
	}
	return nil
}

func (s *Store) write(path string, record Record) error {
	content, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	if err := s.makeDir(); err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(content, '\n'))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return syncDir(s.dir)
}

func (s *Store) makeDir() error {
	if _, err := os.Stat(s.dir); err == nil {
		return nil
	}
	return errors.Join(os.MkdirAll(s.dir, 0o700), syncDir(filepath.Dir(s.dir)))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Prune drops the oldest records of unstaged volumes when there are too many.
func (s *Store) Prune() {
	if entries, _ := os.ReadDir(s.dir); len(entries) <= maxRecords {
		return
	}
	records := s.Others("")
	for _, record := range records[min(len(records), maxRecords):] {
		if record.StagingPath == "" && record.Intent == nil {
			_ = os.Remove(s.Path(record.VolumeID))
		}
	}
}
