package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// link joins a client to the API in memory, so that tests can run in fake time.
type link struct {
	api              http.Handler
	cut, loseReplies atomic.Bool
	// outage, if set, answers every request.
	outage atomic.Pointer[func(http.ResponseWriter) error]
}

func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	if answer := l.outage.Load(); answer != nil {
		if err := (*answer)(reply); err != nil {
			return nil, err
		}
		return reply.Result(), nil
	}
	cut := l.cut.Load()
	if !cut {
		l.api.ServeHTTP(reply, r)
	}
	if cut || r.Method != http.MethodGet && l.loseReplies.Load() {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	return reply.Result(), nil
}

func (l *link) client(t *testing.T) *Client {
	client, err := NewClient(&rest.Config{Host: "http://127.0.0.1", Transport: l}, Options{DriverName: fakekube.Driver})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// contend starts a replica. All have one name, as a pod and its replacement do.
func contend(t *testing.T, l *link) <-chan *Lease {
	held, client := make(chan *Lease, 1), l.client(t)
	go func() {
		if lease, err := client.AcquireLease(t.Context(), "ns", "controller", "pod-0"); err == nil {
			held <- lease
		}
	}()
	return held
}

func release(t *testing.T, lease *Lease) {
	if err := lease.Release(context.Background()); err != nil {
		t.Error(err)
	}
}

func TestStandbyWaitsForTheLeaseAndTakesItOnRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakekube.New(fakekube.Options{Full: true})
		first := <-contend(t, &link{api: api})
		standby := contend(t, &link{api: api})
		select {
		case <-standby:
			t.Fatal("two holders")
		case <-first.Lost():
			t.Fatal("a healthy holder lost the Lease")
		case <-time.After(5 * time.Minute):
		}
		release(t, first)
		released := time.Now()
		release(t, <-standby)
		if waited := time.Since(released); waited > standbyPoll {
			t.Errorf("the standby waited %v for a released Lease", waited)
		}
	})
}

func TestHolderLearnsOfLossBeforeAStandbyTakesOver(t *testing.T) {
	for name, trouble := range map[string]func(*link, *fakekube.Server){
		"cut off":      func(l *link, _ *fakekube.Server) { l.cut.Store(true) },
		"replies lost": func(l *link, _ *fakekube.Server) { l.loseReplies.Store(true) },
		"Lease deleted": func(_ *link, api *fakekube.Server) {
			api.Delete(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "controller"}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				holder := &link{api: fakekube.New(fakekube.Options{Full: true})}
				first := <-contend(t, holder)
				standby := contend(t, &link{api: holder.api})
				time.Sleep(7500 * time.Millisecond)
				trouble(holder, holder.api.(*fakekube.Server))
				<-first.Lost()
				lost := time.Now()
				second := <-standby
				if margin := time.Since(lost); margin < 5*time.Second {
					t.Errorf("the old holder had only %v to stop", margin)
				}
				holder.cut.Store(false)
				release(t, first)
				if got := fakekube.List[coordinationv1.Lease](holder.api.(*fakekube.Server))[0].Spec.HolderIdentity; got == nil || *got != second.lock.Identity() {
					t.Error("the old holder released its successor's Lease")
				}
				release(t, second)
			})
		})
	}
}

func TestLeaseSurvivesAShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder := &link{api: fakekube.New(fakekube.Options{Full: true})}
		lease := <-contend(t, holder)
		holder.loseReplies.Store(true)
		time.Sleep(3 * time.Second)
		holder.loseReplies.Store(false)
		select {
		case <-lease.Lost():
			t.Error("one lost reply cost the Lease")
		case <-time.After(time.Minute):
		}
		release(t, lease)
	})
}

// Earlier releases wrote the Lease by merge patches, and released it by removing its holder.
func TestAnEarlierReleaseAndThisOneExcludeEachOther(t *testing.T) {
	for ending, patch := range map[string]string{"released": `{"spec":{"holderIdentity":null}}`, "abandoned": ""} {
		t.Run(ending, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := fakekube.New(fakekube.Options{Full: true})
				write := func(method, name, body string) {
					req, reply := httptest.NewRequest(method, "/apis/coordination.k8s.io/v1/namespaces/ns/leases"+name, strings.NewReader(body)), httptest.NewRecorder()
					req.Header.Set("Content-Type", "application/merge-patch+json")
					if api.ServeHTTP(reply, req); reply.Code >= http.StatusBadRequest {
						t.Fatal(reply.Body)
					}
				}
				// The old holder's clock is a day behind.
				now := func() string { return time.Now().Add(-24 * time.Hour).UTC().Format(metav1.RFC3339Micro) }
				write(http.MethodPost, "", fmt.Sprintf(`{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"controller"},
					"spec":{"holderIdentity":"pod-0_old","leaseDurationSeconds":15,"acquireTime":%[1]q,"renewTime":%[1]q,"leaseTransitions":1}}`, now()))
				standby := contend(t, &link{api: api})
				for range 100 {
					time.Sleep(renewEvery)
					write(http.MethodPatch, "/controller", fmt.Sprintf(`{"spec":{"renewTime":%q}}`, now()))
				}
				if len(standby) > 0 {
					t.Fatal("two holders")
				}
				ended, least := time.Now(), 16*time.Second
				if patch != "" {
					write(http.MethodPatch, "/controller", patch)
					least = 0
				}
				lease := <-standby
				if waited := time.Since(ended); waited < least || waited > least+2*standbyPoll {
					t.Errorf("took over after %v", waited)
				}

				// An old standby waits while the Lease names a holder and changes within its duration.
				last := fakekube.List[coordinationv1.Lease](api)[0]
				time.Sleep(time.Millisecond)
				for range 10 {
					time.Sleep(renewEvery)
					next := fakekube.List[coordinationv1.Lease](api)[0]
					if !strings.HasPrefix(*next.Spec.HolderIdentity, "pod-0_") || *next.Spec.LeaseDurationSeconds != 15 || next.ResourceVersion == last.ResourceVersion {
						t.Fatalf("the Lease went from %v to %v", last, next)
					}
					last = next
				}
				if writes := api.Requests()["update leases"]; writes != 11 {
					t.Errorf("%d writes, want one to acquire and ten to renew", writes)
				}
				release(t, lease)
				if holder := fakekube.List[coordinationv1.Lease](api)[0].Spec.HolderIdentity; holder != nil && *holder != "" {
					t.Errorf("%q holds a released Lease", *holder)
				}
			})
		})
	}
}

func TestANewcomerThatFindsNoLeaseWaitsOutATerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder := &link{api: fakekube.New(fakekube.Options{Full: true})}
		first := <-contend(t, holder)
		holder.cut.Store(true)
		holder.api.(*fakekube.Server).Delete(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "controller"}})
		second := <-contend(t, &link{api: holder.api})
		select {
		case <-first.Lost():
		default:
			t.Error("two holders")
		}
		holder.cut.Store(false)
		release(t, first)
		release(t, second)
	})
}

func TestATermEndsByTheClockEvenIfNoTimerHasFired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder := &link{api: fakekube.New(fakekube.Options{Full: true})}
		lease := <-contend(t, holder)
		if time.Sleep(time.Minute); !lease.Held() {
			t.Error("a renewed Lease is not held")
		}
		// This is what a frozen process finds when it wakes.
		frozen := &Lease{lock: &termLock{}}
		frozen.lock.termEnd.Store(lease.lock.termEnd.Load())
		if time.Sleep(renewDeadline); frozen.Held() {
			t.Error("the term outlasted its deadline")
		}
		release(t, lease)
	})
}
