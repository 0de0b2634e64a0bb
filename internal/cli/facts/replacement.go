package facts

import "time"

// ReplacementAnnotation is the key under which a PersistentVolume holds the record of a replacement.
func ReplacementAnnotation(driver string) string { return driver + "/replacement" }

// ScaffoldLabel marks an object that exists only while a replacement is under way. Its value is that one's ID.
func ScaffoldLabel(driver string) string { return driver + "/scaffold" }

// A Replacement puts another volume behind a claim's name. This is the head of its record.
type Replacement struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Command is "undelete", "adopt", "restore" or "move", and Request the arguments that go on with it.
	Command   string `json:"command"`
	Request   string `json:"request"`
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	// Group is the VolumeGroupSnapshot that is restored, as its Key, and Together all the claims that get their data from it.
	Group    string   `json:"group,omitempty"`
	Together []string `json:"together,omitempty"`
	// From is the volume that the claim had, if any, and To the one that it gets, once that is known.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Step is the last that has been done.
	Step    string    `json:"step,omitempty"`
	Started time.Time `json:"started"`
	// Ended is zero while it is under way.
	Ended time.Time `json:"ended,omitzero"`
}

// Key is its claim's.
func (r *Replacement) Key() string { return Key(r.Namespace, r.Claim) }

// Selection is the argument with which it is finished or rolled back.
func (r *Replacement) Selection() string {
	if r.Group != "" {
		return "--group=" + r.Group
	}
	return "pvc/" + r.Claim
}
