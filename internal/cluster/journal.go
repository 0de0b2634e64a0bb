package cluster

import "context"

// A Journal keeps small texts for the controller, so that a later one knows what an earlier one began.
// Each is read afresh, and changed only as it was read. So of two replicas that decide at once, one fails.
type Journal interface {
	// Read returns an entry with only its name if there is none.
	Read(ctx context.Context, name string) (Entry, error)
	Entries(ctx context.Context) ([]Entry, error)
	// Write returns the entry with its new version. An empty text removes it. After an error, the write may still have been made.
	Write(ctx context.Context, entry Entry) (Entry, error)
}

// An Entry's name takes lower-case letters and digits.
type Entry struct{ Name, Text, Version string }

// An Attachment is the orchestrator's wish for a volume on a node, from before the attach until after the detach.
type Attachment struct {
	Node, Handle string
	// PersistentVolume is empty for an inline volume.
	PersistentVolume string
}
