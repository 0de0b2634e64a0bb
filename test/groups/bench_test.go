package groups

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/credential"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
)

// BenchmarkPause compares the longest write of a writer with the time in which a plain client learns that the same cuts are done.
func BenchmarkPause(b *testing.B) {
	for _, volumes := range []int{2, 4, 8, 16} {
		b.Run(fmt.Sprint(volumes), func(b *testing.B) {
			r := newRig(b, sim.Timing{})
			for i := range volumes {
				r.publish(i%2, []string{"ext4", "xfs"}[i/2%2])
			}
			// The realistic workload's requests, and the one recorded snapshot.
			r.SetTiming(sim.Timing{
				DrawnLatency: sim.LongTailed(150*time.Millisecond, 600*time.Millisecond, 1), SnapshotWrite: sim.Fixed(750 * time.Millisecond), DiskRetryAfter: 2 * time.Second,
			})
			r.SetSwitches(sim.Switches{PollsCarryRetryAfter: true})
			login, err := credential.New(simclient.Config(), credential.Options{Transport: r.Cloud})
			r.check(err)
			w := r.startWriter()
			var pauses, plain []time.Duration
			for round := 0; b.Loop(); round++ {
				w.longest.Store(0)
				_, err := r.takeGroup(b.Context(), fmt.Sprint("group", round))
				r.check(err)
				r.awaitWrites(w)
				pauses, plain = append(pauses, time.Duration(w.longest.Load())), append(plain, r.cutPlainly(login))
				for _, snapshot := range r.Snapshots() {
					r.check(r.RemoveSnapshot(snapshot.ID))
				}
			}
			slices.Sort(pauses)
			slices.Sort(plain)
			b.ReportMetric(pauses[len(pauses)/2].Seconds(), "s-median-pause")
			b.ReportMetric(pauses[len(pauses)-1].Seconds(), "s-longest-pause")
			b.ReportMetric(plain[len(plain)/2].Seconds(), "s-median-plain")
		})
	}
}

// cutPlainly has its token in hand, sends all writes at once, and polls as each reply says.
func (r *rig) cutPlainly(login *credential.Credential) time.Duration {
	signed := &http.Request{Header: http.Header{}}
	r.check(login.Authorize(r.tb.Context(), signed))
	send := func(method, url, body string) (header http.Header, done bool, _ error) {
		req, err := http.NewRequestWithContext(r.tb.Context(), method, url, strings.NewReader(body))
		if err != nil {
			return nil, false, err
		}
		req.Header = signed.Header.Clone()
		reply, err := r.RoundTrip(req)
		if err != nil {
			return nil, false, err
		}
		defer reply.Body.Close()
		var operation struct{ Status string }
		if err := json.NewDecoder(reply.Body).Decode(&operation); err != nil || reply.StatusCode > http.StatusAccepted {
			return nil, false, fmt.Errorf("%s: %w", reply.Status, err)
		}
		return reply.Header, operation.Status == "Succeeded", nil
	}
	began := time.Now()
	var cuts errgroup.Group
	for _, v := range r.volumes {
		cuts.Go(func() error {
			url := strings.TrimSuffix(simclient.Config().ResourceManager(), "/") + strings.Replace(v.id, "/disks/", "/snapshots/", 1) + "?api-version=2025-01-02"
			header, done, err := send(http.MethodPut, url, fmt.Sprintf(`{"location": %q, "properties": {"incremental": true, "creationData": {"createOption": "Copy", "sourceResourceId": %q}}}`, sim.Location, v.id))
			for url = header.Get("Azure-AsyncOperation"); err == nil && !done; {
				time.Sleep(azure.RetryAfter(header))
				header, done, err = send(http.MethodGet, url, "")
			}
			return err
		})
	}
	r.check(cuts.Wait())
	return time.Since(began)
}
