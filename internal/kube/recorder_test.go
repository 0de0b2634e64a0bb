package kube

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func TestRepeatedEventsAreFoldedOnClaimAndNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakekube.New(fakekube.Options{Full: true})
		api.Put(fakekube.Volume("data", "/disk"))
		recorder := (&link{api: api}).client(t).Recorder(t.Context(), "")
		for range 100 {
			recorder.Record(cluster.Event{Warning: true, Reason: "Stuck", Message: "why", PersistentVolume: "data", Node: "n1"})
			time.Sleep(200 * time.Millisecond)
		}
		time.Sleep(time.Minute)

		counts := map[string]int32{}
		for _, e := range fakekube.List[corev1.Event](api) {
			counts[e.Type+" "+e.Reason+" "+e.InvolvedObject.Kind+"/"+e.InvolvedObject.Name] += e.Count
		}
		want := map[string]int32{"Warning Stuck PersistentVolumeClaim/data": 100, "Warning Stuck Node/n1": 100}
		if diff := cmp.Diff(want, counts); diff != "" {
			t.Error(diff)
		}
		if writes := api.Requests()["create events"] + api.Requests()["patch events"]; writes != 4 {
			t.Errorf("%d writes, want a creation and an update for each object", writes)
		}
	})
}

// recording runs a test in fake time, with a recorder whose cluster has the volume "data".
func recording(t *testing.T, test func(*testing.T, *Recorder, *link, *fakekube.Server)) {
	synctest.Test(t, func(t *testing.T) {
		api := fakekube.New(fakekube.Options{Full: true})
		api.Put(fakekube.Volume("data", "/disk"))
		l := &link{api: api}
		test(t, l.client(t).Recorder(t.Context(), ""), l, api)
	})
}

func TestAFloodOfEventsIsDroppedAndRecordingResumes(t *testing.T) {
	recording(t, func(t *testing.T, recorder *Recorder, _ *link, api *fakekube.Server) {
		began := time.Now()
		for i := range 2500 {
			recorder.Record(cluster.Event{Reason: "Flood", Node: fmt.Sprint("n", i)})
			synctest.Wait()
		}
		if took := time.Since(began); took > 0 {
			t.Errorf("recording blocked for %v", took)
		}
		time.Sleep(time.Second)
		if got := api.Requests()["create events"]; got > 21 {
			t.Errorf("%d requests in the first second", got)
		}
		time.Sleep(time.Hour)
		recorder.Record(cluster.Event{Reason: "Later", Node: "n1"})
		time.Sleep(time.Second)
		// One was being written while a thousand waited, and one came later.
		if got := api.Requests()["create events"]; got != 1002 {
			t.Errorf("%d events, want 1002", got)
		}
	})
}

func TestEventsAndTheirCountsSurviveAnOutage(t *testing.T) {
	for name, outage := range map[string]func(http.ResponseWriter) error{
		"no connection": func(http.ResponseWriter) error { return errors.New("connection refused") },
		"status 503":    func(w http.ResponseWriter) error { w.WriteHeader(http.StatusServiceUnavailable); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			recording(t, func(t *testing.T, recorder *Recorder, l *link, api *fakekube.Server) {
				event := cluster.Event{Reason: "Stuck", PersistentVolume: "data", Node: "n1"}
				want := func(count int32) {
					if events := fakekube.List[corev1.Event](api); len(events) != 2 || events[0].Count != count || events[1].Count != count {
						t.Fatalf("want two events with count %d, got %v", count, events)
					}
				}
				l.outage.Store(&outage)
				recorder.Record(event)
				time.Sleep(time.Second)
				l.outage.Store(nil)
				time.Sleep(25 * time.Second)
				want(1)

				l.outage.Store(&outage)
				recorder.Record(event)
				time.Sleep(time.Minute)
				l.outage.Store(nil)
				time.Sleep(time.Minute)
				want(2)
			})
		})
	}
}

func TestOneRepeatedFaultMakesFewEventsAndHidesNoOther(t *testing.T) {
	recording(t, func(t *testing.T, recorder *Recorder, _ *link, api *fakekube.Server) {
		record := func(why reason.Reason, message string) {
			recorder.Record(cluster.Event{Warning: true, Reason: why, Message: message, Node: "n1"})
			time.Sleep(time.Second)
		}
		for i := range 300 {
			record("Noisy", fmt.Sprint("Volume /disks/a: failed, request ", i))
		}
		record("Noisy", "Volume /disks/b: failed")
		record("Rare", "once")
		time.Sleep(time.Minute)

		events, total := fakekube.List[corev1.Event](api), int32(0)
		var messages []string
		for _, e := range events {
			messages, total = append(messages, e.Message), total+e.Count
		}
		if len(events) > 12 || total != 302 {
			t.Errorf("%d events count %d happenings", len(events), total)
		}
		for _, want := range []string{"Volume /disks/a: failed, request 299", "Volume /disks/b: failed", "once"} {
			if !slices.Contains(messages, want) {
				t.Errorf("no event says %q: %q", want, messages)
			}
		}
	})
}

func TestRemindersKeepAnEventOnTheClaimFresh(t *testing.T) {
	recording(t, func(t *testing.T, recorder *Recorder, _ *link, api *fakekube.Server) {
		claim := fakekube.List[corev1.PersistentVolume](api)[0].Spec.ClaimRef
		reasons := []reason.Reason{"FilesystemErrors", "FilesystemReadOnly", "VMFailed"}
		for round := range int32(50) {
			began := time.Now()
			for _, why := range reasons {
				recorder.Record(cluster.Event{Warning: true, Reason: why, PersistentVolume: "data"})
				time.Sleep(time.Second)
			}
			events := fakekube.List[corev1.Event](api)
			for _, e := range events {
				if e.InvolvedObject != *claim || e.Namespace != claim.Namespace || e.Count != round+1 || e.LastTimestamp.Time.Before(began) {
					t.Fatalf("round %d: %v", round, e)
				}
			}
			if len(events) != len(reasons) {
				t.Fatalf("round %d: %d events", round, len(events))
			}
			api.Delete(&events[0]) // It has expired.
			time.Sleep(5 * time.Minute)
		}
	})
}
