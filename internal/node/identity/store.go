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
	"time"
)

// maxRecords bounds the store. Beyond it, the records of the volumes that left longest ago are dropped.
const maxRecords = 1000

// retryInterval is the pause between tries to write a record that could not be saved.
const retryInterval = 2 * time.Second

// Store keeps one record for each volume in a directory. A record that cannot be
// written is kept in memory until it can. Callers must not save one volume's record concurrently.
type Store struct {
	dir string
	log *slog.Logger
	// saving is held exclusively by a retry, so that it cannot overwrite a newer record.
	saving sync.RWMutex

	mu      sync.Mutex
	unsaved map[string]Record
	// lastSeen stands in for a file that has become unreadable.
	lastSeen map[string]Record
	retry    *time.Timer
	closed   bool
}

// NewStore returns a store in dir, which is made when it is first needed.
func NewStore(dir string, log *slog.Logger) *Store {
	return &Store{dir: dir, log: log, unsaved: map[string]Record{}, lastSeen: map[string]Record{}}
}

// Close makes a last try to write the records that are only in memory.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	pending := s.retry != nil
	s.mu.Unlock()
	if pending {
		s.writeUnsaved()
	}
}

// Path is where a volume's record is kept.
func (s *Store) Path(volumeID string) string { return s.pathOf(Key(volumeID)) }

func (s *Store) pathOf(key string) string { return filepath.Join(s.dir, key+".json") }

// Load returns a volume's record, with only VolumeID set if it has none.
// With an error, the record is Unreadable, and is as this process last saw it.
func (s *Store) Load(volumeID string) (Record, error) {
	record, err := s.load(Key(volumeID))
	record.VolumeID = cmp.Or(record.VolumeID, volumeID)
	return record, err
}

func (s *Store) load(key string) (Record, error) {
	s.mu.Lock()
	record, ok := s.unsaved[key]
	s.mu.Unlock()
	if ok {
		return record, nil
	}
	record, err := readRecord(s.pathOf(key))
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case absent(err):
		delete(s.lastSeen, key)
		return Record{}, nil
	case err != nil:
		record = s.lastSeen[key]
		record.Unreadable = true
	case s.lastSeen[key].Version == 0: // Otherwise Save keeps it current, and this read may be the older.
		s.lastSeen[key] = record
	}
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

// Others returns the records of all volumes but one, the latest staged first.
func (s *Store) Others(volumeID string) []Record {
	records, _ := s.All()
	return slices.DeleteFunc(records, func(record Record) bool { return strings.EqualFold(record.VolumeID, volumeID) })
}

// All returns every record, the latest staged first, and the keys of those that can be neither read nor remembered.
func (s *Store) All() (records []Record, lost []string) {
	s.mu.Lock()
	keys := slices.Collect(maps.Keys(s.unsaved))
	s.mu.Unlock()
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if key, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if record, _ := s.load(key); record.VolumeID != "" {
			records = append(records, record)
		} else if record.Unreadable {
			lost = append(lost, key)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return b.StagedAt.Compare(a.StagedAt) })
	return records, lost
}

// Save stores a record durably if it can. It fails only if that leaves a format intent on disk that should be gone.
func (s *Store) Save(record Record) error {
	s.saving.RLock()
	defer s.saving.RUnlock()
	record.Version = recordVersion
	key, path := Key(record.VolumeID), s.Path(record.VolumeID)
	var err error
	if !record.Unreadable {
		err = s.write(path, record)
	}
	if err != nil {
		s.log.Warn("cannot store a volume's record yet; a restart before then will forget it", "volume", record.VolumeID, "error", err)
		if stored, _ := readRecord(path); stored.Intent != nil {
			if err := errors.Join(os.Remove(path), syncDir(s.dir)); err != nil {
				return fmt.Errorf("clear the format intent in %s: %w", path, err)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastSeen[key] = record
	delete(s.unsaved, key)
	if err != nil {
		s.unsaved[key] = record
		s.retryLater()
	}
	return nil
}

// retryLater is called with mu held.
func (s *Store) retryLater() {
	if s.retry == nil && !s.closed {
		s.retry = time.AfterFunc(retryInterval, s.writeUnsaved)
	}
}

func (s *Store) writeUnsaved() {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	if s.retry == nil {
		s.mu.Unlock()
		return
	}
	s.retry.Stop()
	s.retry = nil
	unsaved := maps.Clone(s.unsaved)
	s.mu.Unlock()
	for key, record := range unsaved {
		err := s.write(s.pathOf(key), record)
		s.mu.Lock()
		if err == nil {
			delete(s.unsaved, key)
		} else {
			s.retryLater()
		}
		s.mu.Unlock()
	}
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
			s.mu.Lock()
			delete(s.lastSeen, Key(record.VolumeID))
			s.mu.Unlock()
		}
	}
}
