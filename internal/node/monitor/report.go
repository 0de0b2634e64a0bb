package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node"
)

// maxMessage keeps the report of a node with 64 broken volumes within the size of an object's annotations.
const maxMessage = 600

func usageOf(stats node.Stats, err error) *health.Usage {
	if err != nil || stats.Raw {
		return nil
	}
	return &health.Usage{UsedBytes: stats.Bytes.Used, AvailableBytes: stats.Bytes.Available, UsedInodes: stats.Inodes.Used, AvailableInodes: stats.Inodes.Available}
}

func (w *watch) checkAndReport(ctx context.Context) error {
	if w.Desk == nil {
		return w.check(ctx)
	}
	// Read first: only a check that began after a request answers it.
	request := w.Desk.Request()
	err := w.check(ctx)
	if err == nil {
		err = w.Desk.Post(ctx, w.report(request))
	}
	if err != nil {
		w.Reported(time.Time{})
		return err
	}
	w.answered = request
	w.Reported(time.Now().Add(2 * (w.Interval + checkTimeout)))
	return nil
}

// report repeats a volume's usage until it has changed by a percent or someone asks, so that a node at rest writes nothing.
func (w *watch) report(request string) health.Report {
	w.mu.Lock()
	defer w.mu.Unlock()
	report := health.Report{Answers: request}
	for i := range w.volumes {
		v := &w.volumes[i]
		now := health.VolumeReport{ID: azure.WithoutQuery(v.VolumeID), Usage: v.usage, Mount: v.mount, Unchecked: v.unchecked}
		if old := v.reported.Usage; request == w.answered && old != nil && v.usage != nil &&
			old.Percent() == v.usage.Percent() && old.InodePercent() == v.usage.InodePercent() {
			now.Usage = old
		}
		for _, finding := range v.findings {
			now.Troubles = append(now.Troubles, health.NewTrouble(finding.Reason, fault.Shorten(finding.Message, maxMessage), v.reported.Troubles))
		}
		v.reported, report.Volumes = now, append(report.Volumes, now)
	}
	slices.SortFunc(report.Volumes, func(a, b health.VolumeReport) int { return strings.Compare(a.ID, b.ID) })
	return report
}
