package health

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// ReportVersion is that of the format below, which is stored in Kubernetes.
const ReportVersion = 1

// A Report is what a plugin knows that nobody else can see. It is state: it stands until it changes.
type Report struct {
	Version int `json:"version"`
	// Answers is the request that had been made when the check behind this report began.
	Answers string `json:"answers,omitempty"`
	// Volumes are a node's, and Troubles the controller's own.
	Volumes  []VolumeReport `json:"volumes,omitempty"`
	Troubles []Trouble      `json:"troubles,omitempty"`
}

// VolumeReport is about one volume that a node has staged.
type VolumeReport struct {
	ID string `json:"id"`
	// Usage is nil for a raw volume, and for one that could not be measured.
	Usage    *Usage    `json:"usage,omitempty"`
	Troubles []Trouble `json:"troubles,omitempty"`
	// Mount is nil as Usage is.
	Mount *Mount `json:"mount,omitempty"`
	// Unchecked means that the last check could not tell, so that there may be more.
	Unchecked bool `json:"unchecked,omitempty"`
}

// Trouble is a finding as it is reported. Since is by the reporter's clock, and only for show.
type Trouble struct {
	Reason  reason.Reason `json:"reason"`
	Message string        `json:"message"`
	Since   time.Time     `json:"since"`
}

// NewTrouble keeps the time of an earlier one with the same reason.
func NewTrouble(why reason.Reason, message string, earlier []Trouble) Trouble {
	trouble := Trouble{why, message, time.Now().UTC().Truncate(time.Second)}
	if i := slices.IndexFunc(earlier, func(old Trouble) bool { return old.Reason == why }); i >= 0 {
		trouble.Since = earlier[i].Since
	}
	return trouble
}

// Usage is how full a filesystem is. What is neither used nor available is kept for root.
type Usage struct {
	UsedBytes       int64 `json:"usedBytes"`
	AvailableBytes  int64 `json:"availableBytes"`
	UsedInodes      int64 `json:"usedInodes"`
	AvailableInodes int64 `json:"availableInodes"`
}

// Percent is what df shows.
func (u Usage) Percent() int { return percent(u.UsedBytes, u.AvailableBytes) }

// InodePercent is what df -i shows.
func (u Usage) InodePercent() int { return percent(u.UsedInodes, u.AvailableInodes) }

func percent(used, available int64) int {
	if total := used + available; total > 0 {
		return int((100*used + total - 1) / total)
	}
	return 0
}

// ParseReport returns nil for a text that is empty, damaged, or of a later release.
func ParseReport(text string) *Report {
	var report Report
	if json.Unmarshal([]byte(text), &report) != nil || report.Version != ReportVersion {
		return nil
	}
	return &report
}

// Volume returns nil for a volume that the report lacks.
func (r *Report) Volume(disk azure.Volume) *VolumeReport {
	for i, volume := range r.Volumes {
		if other, err := azure.ParseVolume(volume.ID); err == nil && other.Key() == disk.Key() {
			return &r.Volumes[i]
		}
	}
	return nil
}

// A Desk is where a plugin leaves its report, and finds requests for a new one.
type Desk interface {
	// Asked gets a value when Request has changed.
	Asked() <-chan struct{}
	// Request is the ID of the latest request, if any.
	Request() string
	// Post writes nothing if the report is there already.
	Post(ctx context.Context, report Report) error
}

// AwaitTurn waits for the interval to pass or, after a second, for a request. desk may be nil.
func AwaitTurn(ctx context.Context, desk Desk, interval time.Duration) error {
	const leastGap = time.Second
	if desk == nil || interval <= leastGap {
		return pause.For(ctx, interval)
	}
	if err := pause.For(ctx, leastGap); err != nil {
		return err
	}
	select {
	case <-desk.Asked():
	case <-time.After(interval - leastGap):
	case <-ctx.Done():
	}
	return ctx.Err()
}
