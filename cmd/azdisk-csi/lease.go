package main

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"time"
)

// term is this replica's time as the active controller.
type term struct {
	// active is closed when the term begins, and lost if it ends by itself. Without leader election both are nil.
	active, lost chan struct{}
	// resign hands the Lease to a standby. All work must have stopped.
	resign func()
}

// seekOffice competes for the Lease in the background. Sidecars elect their
// leaders separately, and the locks of one process cannot order the work of two.
func (p *process) seekOffice(ctx context.Context, takeOver func()) term {
	if !p.leaderElection {
		return term{resign: func() {}}
	}
	// With the host's network, two replicas can have one host name.
	host, _ := os.Hostname()
	identity := host + "_" + strings.ToLower(rand.Text()[:8])
	name := strings.ToLower(strings.ReplaceAll(p.driverName, ".", "-")) + "-controller"
	p.log.Info("waiting to be the active controller", "lease", p.leaseNamespace+"/"+name, "identity", identity)

	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	t := term{active: make(chan struct{}), lost: make(chan struct{}), resign: func() { stop(); <-ended }}
	go func() {
		defer close(ended)
		lease, err := p.kube.AcquireLease(serving, p.leaseNamespace, name, identity)
		if err != nil {
			if serving.Err() == nil {
				p.log.Error("the Lease cannot be had", "error", err)
				close(t.lost)
			}
			return
		}
		p.log.Info("this is now the active controller")
		takeOver()
		close(t.active)
		select {
		case <-lease.Lost():
			close(t.lost)
		case <-serving.Done():
			releasing, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			defer cancel()
			if err := lease.Release(releasing); err != nil {
				p.log.Warn("the Lease was not released; a standby takes over when it expires", "error", err)
			}
		}
	}()
	return t
}
