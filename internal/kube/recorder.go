package kube

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	// repeatEvery is how often the count of a repeating event is brought up to date.
	repeatEvery = 30 * time.Second
	// eventGap keeps events from using the request budget that attaches need.
	eventGap       = 50 * time.Millisecond
	maxMessageSize = 1024
)

// Recorder publishes Kubernetes Events in the background. client-go queues them, counts
// repeats, combines those that differ only in their messages, and retries through an outage.
type Recorder struct{ events record.EventRecorder }

var _ cluster.Recorder = (*Recorder)(nil)

var diskInMessage = regexp.MustCompile(`(?i)/disks/[\w.-]+|[\w.-]+\.vhd`)

// Recorder returns a recorder that publishes until ctx ends. A node plugin gives its node as host: it may write only events that name it so.
func (c *Client) Recorder(ctx context.Context, host string) *Recorder {
	// client-go would log each event that is dropped as an error, though an API may offer no events at all.
	quiet := logr.Discard()
	broadcaster := record.NewBroadcaster(record.WithContext(logr.NewContext(ctx, quiet)), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// `azdisk explain` looks among a node's events for one that starts with its disk.
		// So events about different disks are never combined, and a combined one gets no prefix.
		KeyFunc: func(event *corev1.Event) (group, message string) {
			group, message = record.EventAggregatorByReasonFunc(event)
			return group + diskInMessage.FindString(message), message
		},
		MessageFunc: func(event *corev1.Event) string { return event.Message },
		// The spam filter is off, since one noisy reason would silence all others on its object. The sink spaces repeats instead.
		BurstSize: math.MaxInt, SpamKeyFunc: func(*corev1.Event) string { return "" },
	}))
	broadcaster.StartRecordingToSink(&eventSink{ctx: ctx, client: c, resting: map[string]*corev1.Event{}})
	return &Recorder{broadcaster.NewRecorder(nil, corev1.EventSource{Component: c.driver, Host: strings.ToLower(host)}).WithLogger(quiet)}
}

// Record never blocks. New events are dropped while a thousand wait.
func (r *Recorder) Record(event cluster.Event) {
	event.Message = fault.Shorten(event.Message, maxMessageSize)
	severity := corev1.EventTypeNormal
	if event.Warning {
		severity = corev1.EventTypeWarning
	}
	on := func(kind, name, uid string) {
		if name != "" {
			r.events.Event(&corev1.ObjectReference{APIVersion: "v1", Kind: kind, Name: name, UID: types.UID(uid)}, severity, string(event.Reason), event.Message)
		}
	}
	on("PersistentVolume", event.PersistentVolume, "")
	// The name serves as the UID, as in the kubelet's events, so that `kubectl describe node` finds it.
	on("Node", strings.ToLower(event.Node), strings.ToLower(event.Node))
}

// eventSink writes each Event at most once in repeatEvery, and moves those about a volume to its claim.
type eventSink struct {
	ctx    context.Context
	client *Client

	mu sync.Mutex
	// resting has the names of the Events that were written lately, each with its latest repeat since then, if any.
	resting map[string]*corev1.Event
}

func (s *eventSink) Update(event *corev1.Event) (*corev1.Event, error) { return s.Create(event) }
func (s *eventSink) Patch(event *corev1.Event, _ []byte) (*corev1.Event, error) {
	return s.Create(event)
}

// Create answers with a blank Event, since the server's has nothing that client-go needs to remember.
func (s *eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	s.mu.Lock()
	_, resting := s.resting[event.Name]
	if resting {
		s.resting[event.Name] = event
	}
	s.mu.Unlock()
	if resting {
		return &corev1.Event{}, nil
	}
	if err := s.write(*event); err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.rest(event.Name)
	s.mu.Unlock()
	_ = pause.For(s.ctx, eventGap) // The broadcaster sees the end of ctx by itself.
	return &corev1.Event{}, nil
}

// rest holds back an Event's repeats, and then writes the latest. The caller holds mu.
func (s *eventSink) rest(name string) {
	s.resting[name] = nil
	time.AfterFunc(repeatEvery, func() {
		s.mu.Lock()
		repeat := s.resting[name]
		s.mu.Unlock()
		unwritten := repeat != nil && s.write(*repeat) != nil

		s.mu.Lock()
		defer s.mu.Unlock()
		latest := s.resting[name]
		if latest == nil || s.ctx.Err() != nil {
			delete(s.resting, name)
		} else if s.rest(name); unwritten || latest != repeat {
			s.resting[name] = latest
		}
	})
}

// write returns an error only if another try may succeed.
func (s *eventSink) write(event corev1.Event) error {
	err := s.send(&event)
	if err != nil {
		s.client.log.Debug("Cannot write an event", "reason", event.Reason, "error", err)
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		if code := refusal.Status().Code; code < http.StatusInternalServerError && code != http.StatusTooManyRequests {
			return nil
		}
	}
	return err
}

func (s *eventSink) send(event *corev1.Event) error {
	api, subject := &s.client.api, &event.InvolvedObject
	if subject.Kind == "PersistentVolume" {
		volume, err := api.Volumes.Get(s.ctx, subject.Name)
		if err != nil {
			return err
		}
		if volume != nil {
			subject.UID = volume.UID
			if claim := volume.Spec.ClaimRef; claim != nil {
				subject.Kind, subject.Namespace, subject.Name, subject.UID = "PersistentVolumeClaim", claim.Namespace, claim.Name, claim.UID
			}
		}
	}
	event.Namespace, event.ReportingController = cmp.Or(subject.Namespace, metav1.NamespaceDefault), s.client.driver
	events := api.Events.In(event.Namespace)
	if event.Count > 1 {
		patch := fields{"count": event.Count, "lastTimestamp": event.LastTimestamp, "message": event.Message}
		if err := events.Patch(s.ctx, event.Name, types.MergePatchType, patch); !apierrors.IsNotFound(err) { // Events expire.
			return err
		}
	}
	return events.Create(s.ctx, event)
}
