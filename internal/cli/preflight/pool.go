package preflight

import (
	"context"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
)

// besideDefaultDriver reports whether the driver has another name, in a cluster where the usual one is at work too.
func besideDefaultDriver(setup *gather.Setup) bool {
	return len(setup.DefaultDriver.Registrations.All())+len(setup.DefaultDriver.Attachments.All()) > 0
}

// checkPool requires that the other driver never writes to a VM of ours. It writes the whole
// list of disks from a cache, and so detaches those that it has not seen.
func (r *run) checkPool(ctx context.Context) {
	if !besideDefaultDriver(r.Setup) {
		return
	}
	var pool, shared, untainted, open []string
	for _, node := range r.Facts.Nodes.All() {
		if r.Registrations.Find(node.Name) == nil {
			continue
		}
		pool = append(pool, node.Name)
		if slices.ContainsFunc(r.DefaultDriver.Attachments.All(), func(a *facts.Attachment) bool { return a.Node == node.Name }) {
			shared = append(shared, node.Name)
		}
		if !node.Reserved {
			untainted = append(untainted, node.Name)
		}
		guarded, err := r.API.KeepsDefaultDriverOff(ctx, node.Name)
		if err != nil {
			r.add("pool", Unknown, "whether %s is kept off node %s: %v", gather.DefaultDriver, node.Name, err)
			return
		} else if !guarded {
			open = append(open, node.Name)
		}
	}
	before := len(r.checks)
	if len(pool) == 0 {
		r.add("pool", Fail, "%s runs on no node; install it with trial.nodeLabels, as docs/guides/trial.md says", r.Facts.Driver)
	}
	if len(shared) > 0 {
		r.add("pool", Fail, "%s has volumes on %s, where it can detach ours; move those pods away before you use a volume there", gather.DefaultDriver, some(shared))
	}
	if len(open) > 0 {
		r.add("pool", Fail, "nothing keeps %s from attaching to %s, where it can detach our disks; install the chart with trial.nodeLabels", gather.DefaultDriver, some(open))
	}
	if len(untainted) > 0 {
		r.add("pool", Fail, "no taint keeps other pods off %s, and those with a volume of %s would never start there; taint the pool", some(untainted), gather.DefaultDriver)
	}
	if len(r.checks) == before {
		r.add("pool", Pass, "no volume of %s can reach %s", gather.DefaultDriver, some(pool))
	}
}

// RulesOutTrial reports whether the check left open that another driver writes to our VMs.
func (c Check) RulesOutTrial() bool { return c.Name == "pool" && c.Status != Pass }
