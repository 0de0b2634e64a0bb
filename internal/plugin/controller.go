// Package plugin puts a controller or a node together from its parts, for the commands and the tests alike.
package plugin

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/diskmanager/changedblocks"
	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/controller/inventory"
	"github.com/azdisk/azdisk-csi/internal/controller/monitor"
	"github.com/azdisk/azdisk-csi/internal/inflight"
	"github.com/azdisk/azdisk-csi/vmset"
)

// Options are the parts and the choices. Only Client and Cloud are required.
type Options struct {
	Client *azure.Client
	Cloud  *config.Config

	// These are nil without an orchestrator.
	Cluster    cluster.View
	Users      cluster.Users
	Registry   cluster.Registry
	Labels     diskmanager.Labels
	Placements monitor.Cluster
	Events     cluster.Recorder
	// Groups turns group snapshots on, and needs Users. Its VMOf is filled in.
	Groups *diskmanager.Groups

	// Service holds the CSI service's own settings. Its domain parts are filled in.
	Service          driver.ControllerConfig
	Disks            diskmanager.Options
	ListingAge       time.Duration
	SweepGap         time.Duration
	DetachBackoff    vmset.Backoff
	ForceDetachAfter time.Duration
	BeforeDetach     func(ctx context.Context, node string, vm azure.ID) error

	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Controller is a controller service with the parts beneath it.
type Controller struct {
	Service    *driver.Controller
	Membership *vmset.Membership
	Attacher   *vmset.Attacher
	Disks      *diskmanager.Manager
	Health     *monitor.Monitor

	changes   *inflight.Set
	inventory *inventory.Inventory
	blocks    *changedblocks.Tracker
}

// NewController makes no request.
func NewController(o Options) *Controller {
	log := cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	groups := NodeGroups(o.Cloud)
	c := &Controller{changes: inflight.NewSet()}
	c.Membership = vmset.NewMembership(vmset.MembershipConfig{
		Client: o.Client, Cluster: o.Cluster, Groups: groups, Tags: o.Cloud.NodeTags, MaxAge: o.ListingAge, Logger: log, Metrics: o.Metrics,
	})
	c.Attacher = vmset.NewAttacher(vmset.Config{
		Client: o.Client, Membership: c.Membership, Changes: c.changes, Cluster: o.Cluster, Users: o.Users, Events: o.Events,
		DetachBackoff: o.DetachBackoff, ForceDetachAfter: o.ForceDetachAfter, BeforeDetach: o.BeforeDetach, Logger: log, Metrics: o.Metrics,
	})
	if o.Groups != nil {
		o.Groups.VMOf = c.Membership.VM
	}
	c.Disks = diskmanager.New(diskmanager.Config{
		Options: o.Disks, Client: o.Client, Operations: c.changes, Home: groups[0], Location: o.Cloud.Location,
		EdgeZone: azure.ExtendedLocation{Name: o.Cloud.ExtendedLocationName, Type: o.Cloud.ExtendedLocationType},
		Nodes:    c.Membership, Users: o.Users, Registry: o.Registry, Groups: o.Groups, Labels: o.Labels, Recorder: o.Events, Logger: log,
	})
	c.inventory = inventory.New(inventory.Config{
		Client: o.Client, Membership: c.Membership, Attacher: c.Attacher, Records: o.Placements, Home: groups[0], SweepGap: o.SweepGap, Logger: log,
	})
	c.Health = monitor.New(monitor.Config{
		Client: o.Client, Membership: c.Membership, Disks: c.Disks, Inventory: c.inventory,
		Cluster: o.Placements, Events: o.Events, Logger: log, Metrics: o.Metrics,
	})
	c.blocks = changedblocks.New(o.Client, c.Disks, log)
	service := o.Service
	service.DriverName, service.Logger = cmp.Or(service.DriverName, driver.DefaultName), log
	service.Attacher, service.Membership, service.Disks, service.Health = c.Attacher, c.Membership, c.Disks, c.Health
	service.Blocks, service.Inventory = c.blocks, c.inventory
	c.Service = driver.NewController(service)
	return c
}

// NodeGroups returns the resource groups in which nodes are sought, the cluster's own first.
func NodeGroups(cloud *config.Config) []azure.Group {
	groups := []azure.Group{{Subscription: cloud.SubscriptionID, Name: cloud.ResourceGroup}}
	for _, name := range cloud.NodeResourceGroups {
		groups = append(groups, azure.Group{Subscription: cloud.SubscriptionID, Name: name})
	}
	return groups
}

// Close ends all that the controller has running. The client stays open.
func (c *Controller) Close() {
	c.changes.Close()
	c.inventory.Close()
	c.Disks.Close()
	c.Attacher.Close()
	c.Membership.Close()
	c.blocks.Close() // last, since it waits for Azure
}
