package vmset

import (
	"maps"
	"sync"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

// placementLife is far longer than a disk's view has been seen to trail.
const placementLife = 15 * time.Minute

// placements remembers where this process recently put each volume or took it
// from. A disk's own list of holders can trail that by minutes.
type placements struct {
	mu     sync.Mutex
	recent map[string]map[string]placement
	swept  time.Time
}

type placement struct {
	vm    azure.ID
	state goal
	at    time.Time
}

func (p *placements) note(volume azure.Volume, vm azure.ID, state goal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key, now := volume.Key(), time.Now()
	if p.recent[key] == nil {
		p.recent[key] = map[string]placement{}
	}
	p.recent[key][vm.Key()] = placement{vm, state, now}
	if now.Sub(p.swept) > time.Minute {
		p.swept = now
		maps.DeleteFunc(p.recent, func(_ string, byVM map[string]placement) bool {
			maps.DeleteFunc(byVM, func(_ string, old placement) bool { return now.Sub(old.at) > placementLife })
			return len(byVM) == 0
		})
	}
}

// where returns the VMs on which the volume was last seen in this state.
func (p *placements) where(volume azure.Volume, state goal) []azure.ID {
	p.mu.Lock()
	defer p.mu.Unlock()
	var vms []azure.ID
	for _, seen := range p.recent[volume.Key()] {
		if seen.state == state && time.Since(seen.at) <= placementLife {
			vms = append(vms, seen.vm)
		}
	}
	return vms
}

// distrust drops the detaches of a volume that Azure says is held after all.
func (p *placements) distrust(volume azure.Volume) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.recent[volume.Key()], func(_ string, seen placement) bool { return seen.state == detached })
}
