package main

import (
	"cmp"
	"context"
	"os"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/kube"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// leadership is this replica's time as the active controller.
type leadership struct {
	// active is closed when it begins, and lost if it ends by itself. Without leader election both are nil.
	active, lost chan struct{}
	// release hands the Lease to a standby. All work must have stopped.
	release func()
}

// startLeaderElection competes for the Lease in the background. Sidecars elect their
// leaders separately, and the locks of one process cannot order the work of two.
func (p *process) startLeaderElection(ctx context.Context, takeOver func()) leadership {
	if !p.leaderElection {
		return leadership{release: func() {}}
	}
	host, _ := os.Hostname()
	host, name := cmp.Or(p.podName, host), kube.LeaseName(p.driverName)
	p.log.Info("waiting to be the active controller", "lease", p.leaseNamespace+"/"+name)

	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	l := leadership{active: make(chan struct{}), lost: make(chan struct{}), release: func() { stop(); <-ended }}
	go func() {
		defer close(ended)
		standingBy, stopStandingBy := context.WithCancel(serving)
		if p.podName != "" {
			go p.kube.KeepApart(standingBy, p.leaseNamespace, p.podName)
		}
		lease, err := p.kube.AcquireLease(serving, p.leaseNamespace, name, host)
		stopStandingBy()
		if err != nil {
			if serving.Err() == nil {
				p.log.Error("the Lease cannot be had", "error", err)
				close(l.lost)
			}
			return
		}
		p.log.Info("this is now the active controller")
		p.lease.Store(lease)
		takeOver()
		close(l.active)
		select {
		case <-lease.Lost():
			close(l.lost)
		case <-serving.Done():
			releasing, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			defer cancel()
			if err := lease.Release(releasing); err != nil {
				p.log.Warn("the Lease was not released; a standby takes over when it expires", "error", err)
			}
		}
	}()
	return l
}

// checkTerm stops a write of a replica whose term is over, before the replica has noticed and exited.
func (p *process) checkTerm() error {
	if lease := p.lease.Load(); lease != nil && !lease.Held() {
		return reason.ShuttingDown.Errorf("this replica no longer holds the Lease; the active one takes the retry")
	}
	return nil
}

// A loop runs until its context ends.
type loop func(context.Context)

// runWhileActive starts the loops once this replica is active. stop ends them and waits.
func (l leadership) runWhileActive(ctx context.Context, loops []loop) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, run := range loops {
		running.Go(func() {
			if l.active != nil {
				select {
				case <-l.active:
				case <-ctx.Done():
					return
				}
			}
			run(ctx)
		})
	}
	return func() { cancel(); running.Wait() }
}
