package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/azure/credential"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/controller/failover"
	"github.com/azdisk/azdisk-csi/internal/controller/selfcheck"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/freeze"
	"github.com/azdisk/azdisk-csi/internal/plugin"
)

func (p *process) runController(ctx context.Context) error {
	cloud, client, err := p.connectAzure(ctx)
	if errors.Is(err, config.ErrNotFound) && p.allowEmptyConfig {
		p.log.Warn("every call that needs Azure will be refused", "reason", err)
		return p.serveCSI(ctx, driver.ServerConfig{
			Controller:      driver.NewController(driver.ControllerConfig{DriverName: p.driverName, Logger: p.log}),
			ControllerError: fault.Precondition.Errorf("%w; provide one and restart the controller", err),
		}, nil, func() {})
	}
	if err != nil {
		return err
	}
	defer client.Close()
	if p.disks.snapshotMetadataOnly {
		return p.runSnapshotMetadata(ctx, cloud, client)
	}
	// The process ends to hand over, as it does when it loses the Lease. It comes back as a standby.
	ctx, handOver := context.WithCancel(ctx)
	defer handOver()
	service, leader, stop := p.startController(ctx, cloud, client, handOver)
	defer leader.release()
	return p.serveCSI(ctx, driver.ServerConfig{
		Controller: service, Active: leader.active, Subscription: cloud.SubscriptionID, ResourceGroup: cloud.ResourceGroup,
	}, leader.lost, stop)
}

// controllerOnDemand serves installers that give --nodeid to the controller too. Until start is called, nothing is loaded.
func (p *process) controllerOnDemand(ctx context.Context) (start func() (*driver.Controller, error), stop func()) {
	var stopStarted atomic.Pointer[func()]
	start = func() (*driver.Controller, error) {
		cloud, client, err := p.connectAzure(ctx)
		if err != nil {
			return nil, fault.Precondition.Errorf("this plugin has --nodeid, and cannot also be a controller: %w", err)
		}
		service, _, stopWork := p.startController(ctx, cloud, client, nil)
		stopStarted.Store(new(func() { stopWork(); client.Close() }))
		return service, nil
	}
	return start, func() {
		if stop := stopStarted.Load(); stop != nil {
			(*stop)()
		}
	}
}

func (p *process) connectAzure(ctx context.Context) (*config.Config, *azure.Client, error) {
	source := p.configSource()
	cloud, err := source.Load(ctx)
	if err != nil {
		return nil, nil, err
	}
	p.log.Info("read the cloud configuration", "from", cloud.Origin, "resourceGroup", cloud.ResourceGroup, "location", cloud.Location)
	for _, warning := range cloud.Warnings {
		p.log.Warn(warning)
	}
	client, err := p.azureClient(cloud, source)
	if err == nil {
		client.WatchReachability(plugin.NodeGroups(cloud)[0])
	}
	return cloud, client, err
}

// startController also competes for the Lease, if there is to be one.
func (p *process) startController(ctx context.Context, cloud *config.Config, client *azure.Client, handOver func()) (_ *driver.Controller, _ leadership, stop func()) {
	// The watches outlive the signal, for the calls that are still running.
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	controller, loops := p.newController(watching, cloud, client)
	gauges := promauto.With(p.controllerMetrics)
	active := gauges.NewGauge(prometheus.GaugeOpts{Name: "azdisk_controller_active", Help: "1 on the replica that serves, and 0 on a standby."})
	loops = append(loops, func(context.Context) { active.Set(1) })
	if p.leaderElection && p.watch.report {
		loops = append(loops, func(ctx context.Context) {
			selfcheck.Run(ctx, selfcheck.Config{
				Client: client, Home: plugin.NodeGroups(cloud)[0], Kubernetes: p.kube.CheckAccess, Desk: p.kube.ControllerDesk(ctx, p.leaseNamespace), Logger: p.log,
			})
		})
	}
	sidecarDown := gauges.NewGauge(prometheus.GaugeOpts{Name: "azdisk_controller_sidecar_down", Help: "1 while a container of the active controller's pod is not ready."})
	if p.leaderElection && p.podName != "" {
		loops = append(loops, func(ctx context.Context) {
			saw := func(container string) { sidecarDown.Set(oneIf(container != "")) }
			if container, found := p.kube.AwaitCrippled(ctx, p.leaseNamespace, p.podName, saw); found {
				p.log.Error("handing over to a standby, since a container of this pod stays down", "container", container)
				handOver()
			}
		})
	}
	leader := p.startLeaderElection(ctx, controller.Attacher.TakeOver)
	stopLoops := leader.runWhileActive(ctx, loops)
	return controller.Service, leader, func() { stopLoops(); controller.Close(); stopWatching() }
}

func (p *process) configSource() *config.Source {
	source := &config.Source{}
	if p.kube != nil && p.secretName != "" && p.secretNamespace != "" {
		source.SecretName = p.secretNamespace + "/" + p.secretName
		source.Secret = func(ctx context.Context) ([]byte, bool, error) {
			return p.kube.Secret(ctx, p.secretNamespace, p.secretName, "cloud-config")
		}
	}
	return source
}

func (p *process) azureClient(cloud *config.Config, source *config.Source) (*azure.Client, error) {
	transport := azure.NewTransport()
	authorizer, err := credential.New(cloud, credential.Options{
		Reload: source.Load, Transport: transport, MetadataEndpoint: p.node.config.MetadataEndpoint, Logger: p.log,
	})
	if err != nil {
		return nil, err
	}
	endpoint := cloud.ResourceManager()
	if p.trafficManager {
		endpoint = fmt.Sprintf("http://localhost:%d", p.trafficManagerPort)
	}
	return azure.NewClient(azure.Options{
		Endpoint: endpoint, Authorizer: authorizer, Transport: transport, UserAgent: p.userAgent(), MayWrite: p.checkTerm,
		AzureStack: cloud.IsAzureStack(), APIVersions: azure.APIVersions(cloud.APIVersions), Logger: p.log, Metrics: p.controllerMetrics,
	})
}

// newController assembles the controller, and the loops that it runs while active. Its watches run until ctx ends.
func (p *process) newController(ctx context.Context, cloud *config.Config, client *azure.Client) (*plugin.Controller, []loop) {
	parts := plugin.Options{
		Client: client, Cloud: cloud, Logger: p.log, Metrics: p.controllerMetrics,
		Service: driver.ControllerConfig{
			DriverName: p.driverName, ReadOnlyCachingForInTree: p.convertCaching,
			HideVolumeList: !p.disks.listVolumes, HideSnapshotList: !p.disks.listSnapshots,
		},
		Disks: p.disks.options(), ListingAge: p.listingAge(cloud.CacheTTL), SweepGap: p.watch.sweepGap(),
		DetachBackoff: p.backoff(cloud.Backoff), ForceDetachAfter: p.forceAfter(),
	}
	var loops []loop
	var fencer *failover.Fencer
	if p.kube != nil {
		watcher := p.kube.Watch(ctx)
		p.controllerMetrics.MustRegister(selfcheck.NodesWithVolumes{View: watcher})
		parts.Cluster, parts.Users, parts.Placements, parts.Labels, parts.Events = watcher, watcher, watcher, p.kube, p.kube.Recorder(ctx, "")
		parts.Registry = p.kube.Registry(p.leaseNamespace)
		if p.groups.enabled {
			parts.Groups = &diskmanager.Groups{
				Freezer: &freeze.Coordinator{Dial: p.kube.FreezeLineTo}, Journal: p.kube.GroupJournal(p.leaseNamespace), Attachments: watcher.Attachments,
			}
			loops = append(loops, p.checkGroupAPI)
		}
		if fencer = p.newFencer(client, watcher, parts.Events); fencer != nil {
			parts.BeforeDetach, loops = fencer.BeforeDetach, append(loops, fencer.Run)
		}
	}
	controller := plugin.NewController(parts)
	if fencer != nil {
		fencer.Members = controller.Membership
	}
	loops = append(loops, controller.Disks.SweepSteps, controller.Disks.SweepBin, controller.Disks.SweepGroups)
	if p.kube != nil && p.watch.interval > 0 {
		loops = append(loops, func(ctx context.Context) { controller.Health.Run(ctx, p.watch.interval) })
	}
	return controller, loops
}

func (p *process) checkGroupAPI(ctx context.Context) {
	if served, err := p.kube.HasGroupSnapshots(ctx); err == nil && !served {
		p.log.Warn("group snapshots are off, since the cluster lacks the CRDs of groupsnapshot.storage.k8s.io/v1; " +
			"install them, and restart the snapshot controller and this pod. A single snapshot can be frozen all the same")
	}
}

// newFencer returns nil if failover is off.
func (p *process) newFencer(client *azure.Client, nodes failover.Cluster, events cluster.Recorder) *failover.Fencer {
	if p.watch.failover == failoverOff {
		return nil
	}
	return failover.New(failover.Config{
		Client: client, Cluster: nodes, Events: events, Logger: p.log, Metrics: p.controllerMetrics,
		ReportOnly: p.watch.failover == failoverReport, MaxNodes: p.watch.maxFenced,
	})
}
