package monitor

import (
	"context"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/controller/inventory"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
)

// A check is one comparison of some volumes' records with what is known of Azure.
type check struct {
	*Monitor
	volumes []*volume
	hosts   map[string]*host
	// reads is how many more suspicions may be put to Azure one by one.
	reads int
}

type volume struct {
	cluster.PlacedVolume
	target azure.Volume
	// disk is zero for a VHD, which Resource Manager cannot see.
	disk inventory.Entry[inventory.Disk]

	findings []health.Finding
	doubt    error
}

// A host is a node, and what its VM showed.
type host struct {
	node    string
	volumes []*volume
	vm      inventory.Entry[inventory.VM]
}

func (m *Monitor) newCheck(records []cluster.PlacedVolume) *check {
	c := &check{Monitor: m, hosts: map[string]*host{}, reads: readsPerCheck}
	for _, record := range records {
		target, err := azure.ParseVolume(record.ID)
		if err != nil || (record.Released && len(record.Placements) == 0) {
			continue
		}
		v := &volume{PlacedVolume: record, target: target}
		c.volumes = append(c.volumes, v)
		for _, p := range record.Placements {
			if c.hosts[p.Node] == nil {
				c.hosts[p.Node] = &host{node: p.Node}
			}
			c.hosts[p.Node].volumes = append(c.hosts[p.Node].volumes, v)
		}
	}
	return c
}

// consultInventory makes no request.
func (c *check) consultInventory(ctx context.Context) {
	for _, v := range c.volumes {
		if !v.target.IsVHD() {
			v.disk = c.config.Inventory.Disk(v.target.Disk)
		}
	}
	for _, h := range c.hosts {
		h.vm = c.config.Inventory.Host(ctx, h.node)
	}
}

// readVMs asks Azure about the few nodes of one volume.
func (c *check) readVMs(ctx context.Context) {
	for _, h := range c.hosts {
		member, err := c.config.Membership.Lookup(ctx, h.node)
		if h.vm.ID, h.vm.Err = member.ID, err; err != nil {
			continue
		}
		if vm, err := c.config.Membership.ReadVM(ctx, member.ID, azure.Model); err == nil {
			h.vm.Value = inventory.VMOf(vm)
		} else if !fault.Is(err, fault.NotFound) {
			h.vm.Err = err
		}
	}
}
