package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node"
	"github.com/azdisk/azdisk-csi/internal/node/staging"
	"github.com/azdisk/azdisk-csi/internal/node/tuning"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const interval = time.Minute

// fakeNode has one volume. It is also the cluster, and the recorder of events.
type fakeNode struct {
	t        *testing.T
	registry *prometheus.Registry

	mu                          sync.Mutex
	broken, busy, hung, removed bool
	events                      []string
	recordReads                 int
	used                        int64
}

func (n *fakeNode) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

func (n *fakeNode) Staged(context.Context, map[string]string) (staged []staging.Staged) {
	n.locked(func() {
		if !n.removed {
			staged = []staging.Staged{{VolumeID: "disk", Path: "/staged"}}
		}
	})
	return staged
}

func (n *fakeNode) Busy(string) (busy bool) {
	n.locked(func() { busy = n.busy })
	return busy
}

func (n *fakeNode) Check(ctx context.Context, _ string, _ ...string) ([]health.Finding, error) {
	var broken, hung bool
	n.locked(func() { broken, hung = n.broken, n.hung })
	if hung {
		<-ctx.Done()
	}
	if hung || !broken {
		return nil, ctx.Err()
	}
	return []health.Finding{{Node: "node", Reason: reason.BrokenMount}}, nil
}

func (n *fakeNode) VolumeOn(context.Context, string, cluster.Volume) (cluster.Volume, error) {
	n.locked(func() { n.recordReads++ })
	return cluster.Volume{Name: "pv", Limits: cluster.Limits{IOPS: 500}}, nil
}

func (n *fakeNode) StagingSuffixes(context.Context, string) (map[string]string, error) {
	return map[string]string{}, nil
}

func (n *fakeNode) Record(event cluster.Event) {
	n.locked(func() { n.events = append(n.events, fmt.Sprint(event.Reason, " on ", event.PersistentVolume)) })
}

// watchFakeNode returns halfway between two checks, so that each interval of sleep covers one.
func watchFakeNode(t *testing.T) *fakeNode {
	n := &fakeNode{t: t, registry: prometheus.NewRegistry()}
	go Run(t.Context(), Config{
		Node: "node", Interval: interval, Survey: func() (Survey, error) { return n, nil }, Cluster: n, Events: n, Logger: slog.New(slog.DiscardHandler), Metrics: n.registry,
		VMLimits: func(context.Context) tuning.Limits { return tuning.Limits{IOPS: 6400, MBps: 2} },
	})
	time.Sleep(interval / 2)
	return n
}

func (n *fakeNode) metric(name string) (sum float64) {
	families, err := n.registry.Gather()
	if err != nil {
		n.t.Fatal(err)
	}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == name {
				sum += series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func TestAFindingLastsUntilACheckShowsThatItHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := watchFakeNode(t)
		for _, step := range []struct {
			name                 string
			change               func()
			unhealthy, unchecked float64
			events               []string
		}{
			{"healthy", func() {}, 0, 0, nil},
			{"broken", func() { n.broken = true }, 1, 0, []string{"BrokenMount on pv"}},
			{"a call is changing it", func() { n.broken, n.busy = false, true }, 1, 0, nil},
			{"its check hangs", func() { n.busy, n.hung = false, true }, 1, 1, nil},
			{"recovered", func() { n.hung = false }, 0, 0, []string{"VolumeRecovered on pv"}},
			{"broken again", func() { n.broken = true }, 1, 0, []string{"BrokenMount on pv"}},
			{"unstaged, which is no recovery", func() { n.removed = true }, 0, 0, nil},
		} {
			n.locked(step.change)
			time.Sleep(interval)
			var events []string
			n.locked(func() { events, n.events = n.events, nil })
			unhealthy, unchecked := n.metric(health.MetricUnhealthy), n.metric(health.MetricUnchecked)
			if unhealthy != step.unhealthy || unchecked != step.unchecked || !slices.Equal(events, step.events) {
				t.Errorf("%s: %v unhealthy, %v unchecked, and the events %q", step.name, unhealthy, unchecked, events)
			}
		}
	})
}

func TestLimitsAreExportedAndRarelyReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := watchFakeNode(t)
		time.Sleep(2 * recordAge)
		if iops, bytes := n.metric("azdisk_node_iops_limit"), n.metric("azdisk_node_throughput_limit_bytes"); iops != 6400 || bytes != 2<<20 {
			t.Errorf("the VM's limits are %v IOPS and %v bytes a second", iops, bytes)
		}
		n.locked(func() {
			if n.recordReads != 2 {
				t.Errorf("the volume's record was read %d times, want 2", n.recordReads)
			}
		})
	})
}

func (n *fakeNode) Stats(context.Context, string, string) (stats node.Stats, _ error) {
	n.locked(func() { stats.Bytes = node.Usage{Used: n.used, Available: 1000 - n.used} })
	return stats, nil
}

func (*fakeNode) Mount(context.Context, string, string) (*health.Mount, error) {
	return &health.Mount{}, nil
}

// fakeDesk counts the reports that differ from the one before.
type fakeDesk struct {
	*fakeNode
	asked   chan struct{}
	request string
	refuses bool
	report  health.Report
	writes  int
	until   time.Time
}

func (d *fakeDesk) Asked() <-chan struct{} { return d.asked }

func (d *fakeDesk) Request() (request string) {
	d.locked(func() { request = d.request })
	return request
}

func (d *fakeDesk) Post(_ context.Context, report health.Report) (err error) {
	d.locked(func() {
		if same := reflect.DeepEqual(report, d.report); !same && d.refuses {
			err = errors.New("forbidden")
		} else if !same {
			d.report, d.writes = report, d.writes+1
		}
	})
	return err
}

func TestTheReportIsStateAndIsBelievedOnlyWhileItIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &fakeDesk{fakeNode: &fakeNode{t: t, used: 101}, asked: make(chan struct{})}
		go Run(t.Context(), Config{
			Interval: interval, Survey: func() (Survey, error) { return d.fakeNode, nil }, VMLimits: func(context.Context) tuning.Limits { return tuning.Limits{} },
			Desk: d, Reported: func(until time.Time) { d.locked(func() { d.until = until }) }, Logger: slog.New(slog.DiscardHandler),
		})
		after := func(change func(), wait time.Duration, want string) {
			t.Helper()
			d.locked(change)
			time.Sleep(wait + time.Millisecond)
			d.locked(func() {
				v := d.report.Volumes[0]
				if got := fmt.Sprint(d.writes, " ", v.Usage.UsedBytes, " ", len(v.Troubles), " ", d.report.Answers, " ", time.Now().Before(d.until)); got != want {
					t.Fatalf("writes, bytes, troubles, answer and belief are %q, want %q", got, want)
				}
			})
		}
		after(func() {}, 0, "1 101 0  true")
		after(func() { d.used = 109 }, time.Hour, "1 101 0  true")
		after(func() { d.request = "one"; go func() { d.asked <- struct{}{} }() }, time.Second, "2 109 0 one true")
		after(func() { d.used = 500 }, interval, "3 500 0 one true")
		after(func() { d.broken, d.refuses = true, true }, interval, "3 500 0 one false")
		after(func() { d.refuses = false }, time.Hour, "4 500 1 one true")
	})
}
