package monitor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/vmset"
)

// readsPerCheck bounds the single reads that confirm new findings. The rest wait for the next check.
const readsPerCheck = 50

var errPostponed = fault.Unavailable.Errorf("too many volumes look unhealthy to confirm them all in one check")

// conclude gives each volume its findings. The inventory can be minutes old, so
// an absence is first reported only once a fresh read has confirmed it.
func (c *check) conclude(ctx context.Context) error {
	for _, v := range c.volumes {
		c.judgeDisk(ctx, v)
	}
	for _, h := range c.hosts {
		c.judgeHost(ctx, h)
	}
	if err := c.dropOvertaken(ctx); err != nil {
		return err
	}
	for _, v := range c.volumes {
		v.rank()
	}
	return nil
}

func (c *check) reported(v *volume, node string, why reason.Reason) (health.Finding, bool) {
	return c.board.Posted(v.ID, node, why)
}

// cannotTell keeps earlier findings alive: only evidence ends one.
func (c *check) cannotTell(v *volume, err error, node string, reasons ...reason.Reason) {
	v.doubt = cmp.Or(v.doubt, err)
	for _, why := range reasons {
		if old, ok := c.reported(v, node, why); ok {
			v.findings = append(v.findings, old)
		}
	}
}

func (c *check) takeRead() error {
	if c.reads--; c.reads < 0 {
		return errPostponed
	}
	return nil
}

func (v *volume) add(node string, why reason.Reason, severity health.Severity, format string, args ...any) {
	v.findings = append(v.findings, health.Finding{Volume: v.Volume, Node: node, Reason: why, Severity: severity, Message: fmt.Sprintf(format, args...)})
}

func (c *check) judgeDisk(ctx context.Context, v *volume) {
	err := v.disk.Err
	if err == nil && !v.disk.Absent {
		return
	}
	if _, known := c.reported(v, "", reason.DiskMissing); err == nil && !known {
		if err = c.takeRead(); err == nil {
			if _, err = c.config.Client.Disk(ctx, v.target.Disk); err == nil {
				return
			}
		}
	}
	if err != nil && !fault.Is(err, fault.NotFound) {
		c.cannotTell(v, err, "", reason.DiskMissing)
		return
	}
	v.add("", reason.DiskMissing, health.DataLoss, "Disk %s is not in resource group %s; unless it was moved, restore the volume from a snapshot",
		v.target.Name(), v.target.Disk.Group.Name)
}

func (c *check) judgeHost(ctx context.Context, h *host) {
	if h.vm.Err != nil {
		for _, v := range h.volumes {
			c.cannotTell(v, fmt.Errorf("node %q: %w", h.node, h.vm.Err), h.node, reason.DiskDetached, reason.VMFailed)
		}
		return
	}
	var suspects []*volume
	for _, v := range h.volumes {
		if h.vm.Value.Failed {
			v.add(h.node, reason.VMFailed, health.Degraded, "VM %s of node %s is in state Failed, so attaches and detaches may fail; "+
				"see its activity log in Azure, and reapply it", h.vm.ID.ShortName(), h.node)
		}
		if _, known := c.reported(v, h.node, reason.DiskDetached); known {
			v.judgePlace(h.node, h.vm.Value.LUNs)
		} else if c.config.Cluster != nil && v.misplaced(h.node, h.vm.Value.LUNs) != "" {
			suspects = append(suspects, v)
		}
	}
	if len(suspects) > 0 {
		c.confirmDetached(ctx, h.node, suspects)
	}
}

func (c *check) confirmDetached(ctx context.Context, node string, suspects []*volume) {
	var vm azure.VM
	err := c.takeRead()
	if err == nil {
		vm, err = c.config.Membership.VM(ctx, node, azure.Model)
	}
	for _, v := range suspects {
		if err != nil && !fault.Is(err, fault.NotFound) {
			c.cannotTell(v, fmt.Errorf("read the disks of node %q: %w", node, err), node)
		} else {
			v.judgePlace(node, vmset.LUNsOf(vm))
		}
	}
}

func (v *volume) judgePlace(node string, luns vmset.LUNs) {
	if how := v.misplaced(node, luns); how != "" {
		v.add(node, reason.DiskDetached, health.Inaccessible, "Disk %s should be attached to node %s, but %s; "+
			"stop the pods that use it until its VolumeAttachment is gone, then start them again", v.target.Name(), node, how)
	}
}

// misplaced says how a VM's disks differ from the volume's record, or is empty if they agree.
func (v *volume) misplaced(node string, luns vmset.LUNs) string {
	recorded := placementOn(v.PlacedVolume, node).LUN
	switch how, lun := luns.Compare(v.target, recorded); how {
	case vmset.NotOnVM:
		return "Azure does not have it there"
	case vmset.AtOtherLUN:
		return fmt.Sprintf("Azure has it at LUN %d, not %d", lun, recorded)
	}
	return ""
}

// placementOn is zero if the volume is not placed on the node.
func placementOn(v cluster.PlacedVolume, node string) cluster.Placement {
	for _, p := range v.Placements {
		if p.Node == node {
			return p
		}
	}
	return cluster.Placement{}
}

// dropOvertaken drops new findings whose records changed while Azure was being
// read. Those are the traces of an ordinary detach or delete.
func (c *check) dropOvertaken(ctx context.Context) error {
	suspects := map[[2]string]cluster.PlacedVolume{}
	for _, v := range c.volumes {
		if len(v.findings) > 0 {
			suspects[[2]string{v.ID, v.Name}] = cluster.PlacedVolume{}
		}
	}
	if len(suspects) == 0 || c.config.Cluster == nil {
		return nil
	}
	records, err := c.config.Cluster.PlacedVolumes(ctx)
	if err != nil {
		return err
	}
	for _, record := range records {
		key := [2]string{record.ID, record.Name}
		if _, suspect := suspects[key]; suspect {
			suspects[key] = record
		}
	}
	for _, v := range c.volumes {
		now := suspects[[2]string{v.ID, v.Name}]
		v.findings = slices.DeleteFunc(v.findings, func(f health.Finding) bool {
			_, known := c.board.Posted(f.Volume.ID, f.Node, f.Reason)
			return !known && (now.ID == "" || now.Released != v.Released || placementOn(now, f.Node) != placementOn(v.PlacedVolume, f.Node))
		})
	}
	return nil
}

// rank keeps Inaccessible for a volume that no node has: a shared disk may still serve the others.
func (v *volume) rank() {
	slices.SortFunc(v.findings, func(a, b health.Finding) int {
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Node, b.Node))
	})
	var lost []*health.Finding
	for i := range v.findings {
		if v.findings[i].Reason == reason.DiskDetached {
			lost = append(lost, &v.findings[i])
		}
	}
	for _, f := range lost {
		if f.Severity = health.Inaccessible; len(lost) < len(v.Placements) {
			f.Severity = health.Degraded
		}
	}
}
