package vmset

import (
	"slices"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// overdue is how long a troubled disk lets healthy ones go first.
const overdue = 30 * time.Second

// planner decides the next write to one VM. It changes nothing and calls nobody.
type planner struct {
	now      time.Time
	view     view
	requests []*request
	// suspects are the requests among which a bad disk is being sought.
	suspects []*request
	memory   *memory
	luns     lunTable
	size     azure.Size
	// forceAfter is how long a detach may be stuck before it is forced. Zero means never.
	forceAfter time.Duration
	// canRedrive is false while updates of the whole VM are being refused.
	canRedrive bool
}

// plan is one write, and the requests that cannot have one.
type plan struct {
	at     time.Time
	change azure.DiskChange
	// requests holds those whose fate the write decides, and which its failure may be blamed on.
	requests []*request
	// noSlot holds attaches for which the VM has no room, and noLUN those for which every free LUN is claimed.
	noSlot, noLUN []*request
}

func (p plan) writes() bool { return len(p.requests) > 0 }

// needsUpdate reports whether only an update of the whole VM can express the change.
func (p plan) needsUpdate() bool {
	return len(p.change.Attach)+len(p.change.Detach) == 0 ||
		slices.ContainsFunc(p.change.Attach, func(disk azure.DataDisk) bool { return disk.Volume.IsVHD() }) ||
		slices.ContainsFunc(p.change.Detach, func(d azure.Detachment) bool { return d.Volume.IsVHD() })
}

// step is what a request needs of the next write.
type step int

const (
	stepNone step = iota
	stepAdd
	stepRemove
	stepForce
	// stepRedrive leaves a listed disk in place, and has Azure try again to reach what the list says.
	stepRedrive
)

func (p *planner) plan() plan {
	result := plan{at: p.now, change: azure.DiskChange{VM: p.view.VM}}
	// A slot freed by this write is not refilled in it: Azure is not known to allow that.
	slots := lunCount - len(p.view.DataDisks)
	if p.luns.diskLimit > 0 {
		slots = p.luns.diskLimit - len(p.view.DataDisks)
	}
	var candidates []*request
	for _, r := range p.requests {
		switch step := p.stepFor(r); {
		case step == stepAdd && slots <= 0:
			result.noSlot = append(result.noSlot, r)
		case step != stepNone:
			candidates = append(candidates, r)
		}
	}
	for _, r := range p.batch(candidates) {
		switch step := p.stepFor(r); step {
		case stepAdd:
			if len(result.change.Attach) == slots {
				continue
			}
			lun, ok := p.luns.take(r.volume.Key(), p.now)
			if !ok {
				result.noLUN = append(result.noLUN, r)
				continue
			}
			result.change.Attach = append(result.change.Attach, entryFor(r, p.view.VM, lun))
		case stepRemove, stepForce:
			result.change.Detach = append(result.change.Detach, p.detachment(r, step))
		}
		result.requests = append(result.requests, r)
	}
	// What a failed write left in the list would fail this one too.
	for _, r := range p.requests {
		if result.writes() && !slices.Contains(result.requests, r) && p.leftBehind(r) {
			result.change.Detach = append(result.change.Detach, p.detachment(r, stepRemove))
		}
	}
	if result.writes() && p.memory.repeatPendingDetaches {
		result.change.Detach = withPending(result.change.Detach, p.view.VM)
	}
	return result
}

// withPending adds the detaches that the VM has begun and not finished.
func withPending(detachments []azure.Detachment, vm azure.VM) []azure.Detachment {
	for _, entry := range vm.DataDisks {
		if entry.Leaving && !slices.ContainsFunc(detachments, func(d azure.Detachment) bool { return d.Volume == entry.Volume }) {
			detachments = append(detachments, azure.Detachment{Volume: entry.Volume, Force: entry.Forced})
		}
	}
	return detachments
}

func (p *planner) detachment(r *request, step step) azure.Detachment {
	entry, listed := p.view.DataDisk(r.volume)
	if !listed {
		entry.Volume = r.volume
	}
	return azure.Detachment{Volume: entry.Volume, Force: step == stepForce, Deleted: r.disk.missing}
}

func (p *planner) leftBehind(r *request) bool {
	entry, listed := p.view.DataDisk(r.volume)
	return r.goal() == attached && listed && !entry.Leaving && p.view.State.Is(azure.Failed) && p.memory.peek(r.volume).unconfirmed
}

func (p *planner) stepFor(r *request) step {
	if r.state.deferred() {
		return stepNone
	}
	entry, listed := p.view.DataDisk(r.volume)
	vmUnhealthy := !p.view.State.Is(azure.Succeeded)
	switch {
	case listed && (r.kind != kindAttach || entry.Leaving):
		return p.removal(r, entry)
	case r.kind == kindAttach && !listed:
		return stepAdd
	case !vmUnhealthy || !p.view.readAfter(r) || r.kind == kindRollback:
		return stepNone
	case r.goal() == detached:
		return stepRemove
	case p.canRedrive || !safeToRemove(r, p.view, p.memory):
		return stepRedrive
	}
	return stepRemove
}

func (p *planner) removal(r *request, entry azure.DataDisk) step {
	if at := forceTime(r, p.memory, p.forceAfter); !at.IsZero() && !p.now.Before(at) && (r.force.allowed || r.kind == kindRollback) {
		return stepForce
	}
	if entry.Leaving && entry.Forced {
		return stepForce
	}
	return stepRemove
}

// safeToRemove reports whether a listed disk that an attach asks for cannot be in use.
func safeToRemove(r *request, v view, m *memory) bool {
	entry, _ := v.DataDisk(r.volume)
	known := m.peek(r.volume)
	return known.unconfirmed || (known.outcome != attached && neverArrived(v.VM, entry, r.disk))
}

// batch picks the requests that go together. Healthy ones all do. Those that
// have failed go apart from them, so that a bad disk costs nobody else a write.
func (p *planner) batch(candidates []*request) []*request {
	var forced, suspects, healthy, troubledDetaches, troubledAttaches []*request
	for _, r := range candidates {
		step, known := p.stepFor(r), p.memory.peek(r.volume)
		failedBefore := known.failing == r.goal() && known.failures > 0
		switch {
		case step == stepForce:
			forced = append(forced, r)
		case slices.Contains(p.suspects, r):
			suspects = append(suspects, r)
		case step == stepRemove && failedBefore && r.goal() == detached:
			troubledDetaches = append(troubledDetaches, r)
		case step == stepAdd && (failedBefore || FitOf(r.disk.Disk, p.view.VM, p.size).likelyRefused()):
			troubledAttaches = append(troubledAttaches, r)
		default:
			healthy = append(healthy, r)
		}
	}
	turnOf := func(group []*request) bool {
		return len(group) > 0 && (len(healthy) == 0 || p.now.Sub(group[0].notBefore) > overdue)
	}
	switch {
	case len(forced) > 0:
		return forced
	case len(suspects) > 0:
		return suspects[:(len(suspects)+1)/2]
	case turnOf(troubledDetaches):
		return troubledDetaches
	case turnOf(troubledAttaches):
		return p.alike(troubledAttaches)
	}
	return healthy
}

// alike returns the first of the troubled attaches, with those that only share
// its doubtful SKU and zone: Azure will take all of them or none.
func (p *planner) alike(troubled []*request) []*request {
	first := troubled[0]
	untried := func(r *request) bool { return p.memory.peek(r.volume).failing != attached }
	return slices.DeleteFunc(troubled, func(r *request) bool {
		return r != first && (!untried(first) || !untried(r) || r.disk.SKU != first.disk.SKU || r.disk.Zone != first.disk.Zone)
	})
}
