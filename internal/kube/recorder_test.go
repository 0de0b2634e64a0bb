package kube

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

func TestRepeatedEventsAreFoldedOnClaimAndNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakekube.New(fakekube.Options{Full: true})
		api.Put(fakekube.Volume("data", "/disk"))
		recorder := (&link{api: api}).client(t).Recorder(t.Context())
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

func TestAFloodOfEventsIsDroppedAndRecordingResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakekube.New(fakekube.Options{Full: true})
		recorder := (&link{api: api}).client(t).Recorder(t.Context())
		for i := range 3 * maxSeries {
			recorder.Record(cluster.Event{Reason: "Flood", Message: strconv.Itoa(i), Node: "n1"})
		}
		time.Sleep(time.Hour)
		recorder.Record(cluster.Event{Reason: "Later", Node: "n1"})
		time.Sleep(time.Second)
		if got := api.Requests()["create events"]; got != maxSeries+1 {
			t.Errorf("%d events, want %d", got, maxSeries+1)
		}
	})
}
