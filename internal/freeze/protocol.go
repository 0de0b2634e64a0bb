// Package freeze is how the controller has nodes freeze their filesystems: what the two say, and the controller's end of it.
//
// The controller asks for three steps in turn, and the node answers each:
//
//	Prepare  find the filesystems, and write out what is dirty
//	Freeze   stop all writes, for no longer than the node's own limit
//	Thaw     let them go on, and confirm that nothing did so sooner
//
// Only the last answer shows that a freeze held. Neither end reads the other's clock.
package freeze

import (
	"context"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Version is that of Request and Answer, which are stored in Kubernetes. Each end ignores any other.
const Version = 1

// A Step is what a node is asked to do next.
type Step string

// The steps, in order. Thaw can also follow Prepare, and then ends the attempt.
const (
	Prepare Step = "prepare"
	Freeze  Step = "freeze"
	Thaw    Step = "thaw"
)

// A Request stands until the next replaces it. One with another ID ends the node's attempt.
type Request struct {
	Version int      `json:"version"`
	ID      string   `json:"id"`
	Step    Step     `json:"step"`
	Members []Member `json:"members,omitempty"`
	// Reason is why an attempt that is to thaw has failed, if it has.
	Reason reason.Reason `json:"reason,omitempty"`
}

// A Member is a volume, and where the node's VM has it.
type Member struct {
	VolumeID string `json:"volumeID"`
	LUN      int    `json:"lun"`
}

// An Answer counts only for the request with its ID. It has either a step that is done, or the reason that ended the attempt.
type Answer struct {
	Version int           `json:"version"`
	ID      string        `json:"id"`
	Done    Step          `json:"done,omitempty"`
	Reason  reason.Reason `json:"reason,omitempty"`
	Message string        `json:"message,omitempty"`
	// LimitMillis is how long the node stays frozen at most, and PausedMillis how long it did.
	LimitMillis  int64 `json:"limitMillis,omitempty"`
	PausedMillis int64 `json:"pausedMillis,omitempty"`
}

const maxMessage = 500

// Refuse puts an error in the answer.
func (a *Answer) Refuse(err error) {
	a.Done, a.Reason, a.Message = "", reason.Of(err), fault.Shorten(err.Error(), maxMessage)
}

// refusal is nil if the attempt goes on. A node's reason becomes a metric's label, so only known ones pass.
func (a Answer) refusal(node string) error {
	if a.Reason == "" {
		return nil
	}
	if !slices.Contains(reason.FreezeRefusals, a.Reason) {
		a.Reason = reason.FreezeFailed
	}
	return a.Reason.Errorf("node %s: %s", node, fault.Shorten(a.Message, maxMessage))
}

// A Line is one end of the talk with one node. Heard may skip all but the latest message, and may repeat one.
type Line[Out, In any] interface {
	Send(context.Context, Out) error
	Heard() <-chan In
}
