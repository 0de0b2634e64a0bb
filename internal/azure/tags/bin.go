package tags

import (
	"strings"
	"time"
)

// The tags of the recycle bin.
const (
	// KeepDeletedFor is how long the resource stays in the bin, if its class said so.
	KeepDeletedFor = ReservedPrefix + "keep-deleted-for"
	// Deleted holds a Mark.
	Deleted = ReservedPrefix + "deleted"
)

// A Mark puts a disk or snapshot in a cluster's recycle bin.
type Mark struct {
	Cluster      string
	Deleted, Due time.Time
}

func (m Mark) String() string {
	return m.Cluster + " " + m.Deleted.UTC().Format(time.RFC3339Nano) + " " + m.Due.UTC().Format(time.RFC3339Nano)
}

// MarkOf finds no mark in a tag that is damaged, so nothing is purged on its word.
func MarkOf(tagSet map[string]string) (Mark, bool) {
	text, _ := Find(tagSet, Deleted)
	words := strings.Fields(text)
	if len(words) != 3 {
		return Mark{}, false
	}
	deleted, deletedErr := time.Parse(time.RFC3339Nano, words[1])
	due, dueErr := time.Parse(time.RFC3339Nano, words[2])
	return Mark{words[0], deleted, due}, deletedErr == nil && dueErr == nil
}
