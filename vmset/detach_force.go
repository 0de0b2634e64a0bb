package vmset

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

const (
	// firstLook is longer than a healthy detach takes.
	firstLook = 30 * time.Second
	// evidenceGap is how often a stuck detach is checked again for evidence that it may be forced.
	evidenceGap = time.Minute
)

// earlyLook asks whether the node has let go of a disk, soon after its detach began. A pod that returns to the
// node later is listed as using the disk while it waits for that very detach, and cannot have mounted it.
type earlyLook struct {
	timer *time.Timer
	letGo atomic.Bool
}

func (q *queue) lookEarly(ctx context.Context, r *request) {
	known := q.memory.record(r.volume)
	if q.cluster == nil || q.forceAfter <= 0 || known.leavingSince.IsZero() || known.look != nil {
		return
	}
	look, node, volume := &earlyLook{}, r.member.Node, r.volume.String()
	look.timer = time.AfterFunc(firstLook, func() {
		usage, err := q.cluster.Usage(ctx, node, volume)
		look.letGo.Store(err == nil && usage.NodeReady && !usage.InUse)
	})
	known.look = look
}

func (l *earlyLook) cancel() {
	if l != nil {
		l.timer.Stop()
	}
}

// forceCheck is what is known about forcing a caller's detach.
type forceCheck struct {
	// allowed holds only for the plan that follows the check.
	allowed bool
	// obstacle says why the last check did not allow it, and again when to make the next.
	obstacle string
	again    time.Time
}

// forceTime is when forcing a request's detach comes into question, or zero. Only a caller's wish justifies
// that, or a failed attach that nobody was told of. A disk that is merely in the way may be mounted.
func forceTime(r *request, m *memory, after time.Duration) time.Time {
	since := m.peek(r.volume).leavingSince
	if after <= 0 || since.IsZero() || (r.kind != kindDetach && r.kind != kindRollback) || r.volume.IsVHD() {
		return time.Time{}
	}
	if at := since.Add(after); at.After(r.force.again) {
		return at
	}
	return r.force.again
}

// checkForces looks for evidence that no write is lost by forcing each detach whose time has come.
// That it has been stuck for long is none.
func (q *queue) checkForces(ctx context.Context, v view) {
	for _, r := range q.open() {
		r.force.allowed = false
		if at := forceTime(r, &q.memory, q.forceAfter); r.kind != kindDetach || at.IsZero() || time.Now().Before(at) || !r.wanted() {
			continue
		}
		obstacle := q.whyNotForce(ctx, v, r)
		if obstacle == "" {
			r.force = forceCheck{allowed: true}
			continue
		}
		obstacle = "the stuck detach of disk " + r.volume.Name() + " is not forced, since " + obstacle +
			"; it will be once the node has no such pod, is tainted out of service, or has its VM stopped"
		r.force = forceCheck{obstacle: obstacle, again: time.Now().Add(evidenceGap)}
		r.setPhase(reason.DetachStuck, "waiting for Azure to finish")
		q.warn(r.member.Node, reason.DetachStuck, obstacle)
	}
}

// whyNotForce is empty if nothing on the VM can be writing to the disk.
func (q *queue) whyNotForce(ctx context.Context, v view, r *request) string {
	if look := q.memory.peek(r.volume).look; look != nil && look.letGo.Load() {
		return ""
	}
	vm := v.VM
	if vm.Runtime == nil {
		vm, _ = q.set.Read(ctx, q.client, q.id, azure.WithRuntime) // A VM that cannot be read is not off.
	}
	if PowerOf(&vm).Off() {
		return ""
	}
	if q.cluster == nil {
		return "the VM is not off, and there is no Kubernetes to ask"
	}
	switch usage, err := q.cluster.Usage(ctx, r.member.Node, r.volume.String()); {
	case err != nil:
		return "Kubernetes could not be asked: " + err.Error()
	case usage.OutOfService:
		return ""
	case usage.InUse:
		return "the node reports that a pod uses it, or waits for it"
	case !usage.NodeReady:
		return "the node is not ready, and its VM is not off"
	}
	return ""
}
