package azure_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/recorded"
	"github.com/azdisk/azdisk-csi/internal/testing/simclient"
)

type scene struct {
	*testing.T
	cloud   *sim.Cloud
	client  *azure.Client
	metrics *prometheus.Registry
	log     bytes.Buffer
}

func withClient(t *testing.T, options sim.Options, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		options.Timing = sim.TypicalTiming()
		s := &scene{T: t, cloud: sim.New(options), metrics: prometheus.NewRegistry()}
		defer s.cloud.Close()
		s.client = s.newClient(s.metrics)
		test(s)
	})
}

func (s *scene) newClient(metrics prometheus.Registerer) *azure.Client {
	options := azure.Options{Metrics: metrics}
	if metrics != nil {
		options.Logger = slog.New(slog.NewTextHandler(&s.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	client, err := simclient.New(s.cloud, options)
	s.check(err)
	s.Cleanup(client.Close)
	return client
}

// clientOn returns a client whose every request goes to the function.
func clientOn(t *testing.T, transport recorded.Transport) *azure.Client {
	client, err := azure.NewClient(azure.Options{Endpoint: "https://azure.invalid", Authorizer: recorded.NoSignIn{}, Transport: transport})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func reply(req *http.Request, status int, body string, header ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), Request: req}
	for pair := range slices.Chunk(header, 2) {
		resp.Header.Add(pair[0], pair[1])
	}
	return resp
}

// within fails if the work takes longer than limit, in fake time.
func (s *scene) within(limit time.Duration, what string, work func()) {
	s.Helper()
	began := time.Now()
	if work(); time.Since(began) > limit {
		s.Errorf("%s took %v", what, time.Since(began))
	}
}

func (s *scene) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func diskID(name string) azure.ID {
	return azure.ID{Group: azure.Group{Subscription: sim.Subscription, Name: sim.Group}, Type: azure.TypeDisk, Name: name}
}

func (s *scene) addDisks(n int) (ids []azure.ID) {
	for i := range n {
		disk, err := s.cloud.AddDisk(sim.DiskSpec{Name: fmt.Sprintf("disk-%04d", i)})
		s.check(err)
		ids = append(ids, diskID(disk.Name))
	}
	return ids
}

func (s *scene) together(ids []azure.ID, do func(azure.ID) error) {
	var callers sync.WaitGroup
	for _, id := range ids {
		callers.Go(func() {
			if err := do(id); err != nil {
				s.Error(err)
			}
		})
	}
	callers.Wait()
}

func (s *scene) read(id azure.ID) error {
	disk, err := s.client.Disk(s.Context(), id)
	if err == nil && !disk.ID.Equal(id) {
		return fmt.Errorf("asked for %s, got %s", id, disk.ID)
	}
	return err
}

func create(ctx context.Context, client *azure.Client, id azure.ID) error {
	_, err := client.CreateDisk(ctx, azure.Disk{ID: id, Location: sim.Location, SKU: "Standard_LRS", SizeGiB: 1})
	return err
}

func names(prefix string, n int) (ids []azure.ID) {
	for i := range n {
		ids = append(ids, diskID(fmt.Sprint(prefix, i)))
	}
	return ids
}

func TestBurstStaysWithinTheBudgetThatAnotherProcessLeft(t *testing.T) {
	withClient(t, sim.Options{}, func(s *scene) {
		other := s.newClient(nil)
		s.together(names("theirs", 140), func(id azure.ID) error { return create(s.Context(), other, id) })
		// Any reply tells what is left.
		s.check(create(s.Context(), s.client, diskID("first")))
		s.together(names("ours", 400), func(id azure.ID) error { return create(s.Context(), s.client, id) })
		if throttled := s.cloud.Counts().Throttled; throttled > 0 {
			s.Errorf("%d calls were throttled", throttled)
		}
	})
}

func TestUrgentWorkOvertakesABacklog(t *testing.T) {
	withClient(t, sim.Options{}, func(s *scene) {
		var backlog sync.WaitGroup
		defer backlog.Wait()
		backlog.Go(func() {
			s.together(names("bulk", 600), func(id azure.ID) error {
				return create(azure.WithPriority(s.Context(), azure.Background), s.client, id)
			})
		})
		time.Sleep(10 * time.Second)
		began := time.Now()
		s.together(names("urgent", 30), func(id azure.ID) error { return create(azure.WithPriority(s.Context(), azure.Urgent), s.client, id) })
		if took := time.Since(began); took > 3*time.Second {
			s.Errorf("urgent work took %v", took)
		}
	})
}

func TestWriteIsNeverResentOnDoubt(t *testing.T) {
	for _, effect := range []sim.Effect{sim.Drop{}, sim.LoseReply{}, sim.LoseReply{Status: 503}} {
		withClient(t, sim.Options{}, func(s *scene) {
			s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutDisk}, Count: 1, Effect: effect})
			if err := create(s.Context(), s.client, diskID("new")); !azure.InDoubt(err) || s.cloud.Counts().Of(sim.PutDisk) != 1 {
				s.Errorf("%T gave %v after %d writes", effect, err, s.cloud.Counts().Of(sim.PutDisk))
			}
		})
	}
}

func TestErrorsCarryAzuresCodeAndRequestID(t *testing.T) {
	for _, effect := range []sim.Effect{sim.Refuse{Status: 409, Code: "SomeCode"}, sim.Fail{Code: "SomeCode"}} {
		withClient(t, sim.Options{}, func(s *scene) {
			s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.PutDisk}, Effect: effect})
			text, id := fmt.Sprint(create(s.Context(), s.client, diskID("new"))), s.cloud.Calls(sim.PutDisk)[0].RequestID
			if id == "" || !strings.Contains(text, id) || !strings.Contains(text, "SomeCode") {
				s.Errorf("%T: request %q gave %s", effect, id, text)
			}
		})
	}
}

func TestSignedURLsStayOutOfErrorsAndLogs(t *testing.T) {
	for _, effect := range []sim.Effect{sim.Drop{}, sim.Refuse{Status: 400, Message: "See\x1b[2J https://account.example/blob?sv=1&sig=secret\nfor more."}} {
		withClient(t, sim.Options{}, func(s *scene) {
			s.cloud.Inject(sim.Fault{Kinds: sim.Polls, Effect: effect})
			err := create(s.Context(), s.client, diskID("new"))
			if !azure.InDoubt(err) {
				s.Fatalf("got %v", err)
			}
			for _, leak := range []string{"api-version", "&s=", "sig=", "Bearer", "\x1b"} {
				if strings.Contains(err.Error()+s.log.String(), leak) {
					s.Errorf("%q shows in %v\n%s", leak, err, &s.log)
				}
			}
		})
	}
}

func TestIdleControllerNoticesAnOutageAndItsEnd(t *testing.T) {
	withClient(t, sim.Options{}, func(s *scene) {
		reads := func(want float64) {
			s.Helper()
			time.Sleep(7 * time.Minute)
			families, err := s.metrics.Gather()
			s.check(err)
			for _, family := range families {
				if family.GetName() == "azdisk_azure_reachable" && family.GetMetric()[0].GetGauge().GetValue() == want {
					return
				}
			}
			s.Errorf("azdisk_azure_reachable is not %v", want)
		}
		s.client.WatchReachability(diskID("").Group)
		reads(1)
		s.cloud.RevokeTokens()
		outage := s.cloud.Inject(sim.Fault{Kinds: []sim.CallKind{sim.Token}, Effect: sim.Drop{}})
		reads(0)
		outage.Remove()
		reads(1)
	})
}
