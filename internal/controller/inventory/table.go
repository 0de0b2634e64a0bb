package inventory

import (
	"maps"
	"reflect"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// unwantedLife is how long a resource is kept that no sweep covers. That is ample for a new disk to get its PersistentVolume.
const unwantedLife = 15 * time.Minute

// Entry is the latest word on one resource.
type Entry[T any] struct {
	ID    azure.ID
	Value T
	// Absent is Azure's word, from a direct read, that the resource is gone.
	Absent bool
	// Err is why the resource could not be told of. The rest is then an earlier word, or zero.
	Err error

	// asOf is when Azure was asked for this word, and tried when it was last asked about this resource.
	asOf, tried time.Time
}

// table holds the entries of one kind of resource, by Key.
type table[T any] struct {
	mu      sync.Mutex
	entries map[string]Entry[T]
	// wanted holds the keys that the latest sweep covers.
	wanted map[string]bool
	pruned time.Time
}

func newTable[T any]() *table[T] { return &table[T]{entries: map[string]Entry[T]{}} }

func (t *table[T]) get(id azure.ID) Entry[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if entry, known := t.entries[id.Key()]; known {
		return entry
	}
	return Entry[T]{ID: id, Err: ErrNotReached}
}

func (t *table[T]) all() map[string]Entry[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.entries)
}

// put stores an entry unless a later one is there.
func (t *table[T]) put(entry Entry[T], asOf time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.pruned) > time.Minute {
		t.pruned = time.Now()
		maps.DeleteFunc(t.entries, func(key string, old Entry[T]) bool { return !t.wanted[key] && time.Since(old.asOf) > unwantedLife })
	}
	if key := entry.ID.Key(); !t.entries[key].asOf.After(asOf) {
		entry.asOf, entry.tried = asOf, asOf
		t.entries[key] = entry
	}
}

// fail notes that a request made at that time did not tell of the resource, unless a later one has.
func (t *table[T]) fail(id azure.ID, err error, asked time.Time, direct bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry := t.entries[id.Key()]
	if entry.asOf.After(asked) {
		return
	}
	if entry.ID, entry.Err = id, err; direct {
		entry.tried = asked
	}
	t.entries[id.Key()] = entry
}

// differs reports whether two words on a resource say different things.
func (e Entry[T]) differs(other Entry[T]) bool {
	return (e.Err == nil) != (other.Err == nil) || e.Absent != other.Absent || !reflect.DeepEqual(e.Value, other.Value)
}

func (t *table[T]) want(ids []azure.ID) {
	wanted := make(map[string]bool, len(ids))
	for _, id := range ids {
		wanted[id.Key()] = true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wanted = wanted
}
