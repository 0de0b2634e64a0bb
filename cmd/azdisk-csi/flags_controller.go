package main

import (
	"errors"
	"flag"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/vmset"
)

// controllerFlags are the flags that only the controller uses.
type controllerFlags struct {
	secretName, secretNamespace string
	allowEmptyConfig            bool

	leaderElection bool
	leaseNamespace string
	podName        string

	trafficManager     bool
	trafficManagerPort int

	listingAgeSeconds int
	convertCaching    bool
	forceDetach       bool
	forceDetachAfter  time.Duration
	detachBackoff     vmset.Backoff
}

func (f *controllerFlags) register(fs *flag.FlagSet) {
	fs.StringVar(&f.secretName, "cloud-config-secret-name", "azure-cloud-provider", "Secret that holds the cloud configuration; empty to read only the file")
	fs.StringVar(&f.secretNamespace, "cloud-config-secret-namespace", "kube-system", "namespace of that Secret")
	fs.BoolVar(&f.allowEmptyConfig, "allow-empty-cloud-config", true, "start with no cloud configuration, and refuse each call that needs one")
	fs.BoolVar(&f.leaderElection, "leader-election", false, "serve only while holding the driver's Lease")
	fs.StringVar(&f.leaseNamespace, "leader-election-namespace", "kube-system", "namespace of that Lease")
	fs.StringVar(&f.podName, "leader-election-pod", "", "name of this pod, in that namespace; it hands the Lease over when one of its containers stays down")
	fs.BoolVar(&f.trafficManager, "enable-traffic-manager", false, "send Azure requests through a proxy on localhost")
	fs.IntVar(&f.trafficManagerPort, "traffic-manager-port", 7788, "port of that proxy")
	fs.IntVar(&f.listingAgeSeconds, "vmss-cache-ttl-seconds", -1, "seconds for which a listing of VMs serves look-ups; if not positive, the cloud configuration decides")
	fs.BoolVar(&f.convertCaching, "convert-rw-caching-mode-for-intree-pv", false, "attach in-tree volumes with ReadOnly caching in place of ReadWrite")
	fs.BoolVar(&f.forceDetach, "force-detach-backoff", true, "force a detach that is stuck")
	fs.DurationVar(&f.forceDetachAfter, "force-detach-after", vmset.DefaultForceDetachAfter, "how long a detach may be stuck before it is forced, if the node has let go of the disk; 0 for never")

	defaults, b := vmset.DefaultBackoff(), &f.detachBackoff
	fs.IntVar(&b.Retries, "detach-retries", defaults.Retries, "how often one call retries a failing detach")
	fs.DurationVar(&b.Initial, "detach-backoff-initial", defaults.Initial, "wait before the first retry of a detach")
	fs.Float64Var(&b.Factor, "detach-backoff-factor", defaults.Factor, "by how much each wait grows")
	fs.Float64Var(&b.Jitter, "detach-backoff-jitter", defaults.Jitter, "share of each wait that may be added at random")
	fs.DurationVar(&b.Max, "detach-backoff-max", defaults.Max, "longest wait between retries of a detach")
}

func (f *controllerFlags) check() error {
	switch b := f.detachBackoff; {
	case f.forceDetachAfter < 0:
		return errors.New("--force-detach-after must not be negative")
	case b.Retries < 0 || !(b.Jitter >= 0 && b.Jitter <= 10):
		return errors.New("--detach-retries must not be negative, and --detach-backoff-jitter must be from 0 to 10")
	case b.Initial <= 0 || b.Max <= 0 || !(b.Factor >= 1):
		return errors.New("--detach-backoff-initial and --detach-backoff-max must be positive, and --detach-backoff-factor at least 1")
	}
	return nil
}

// backoff takes each setting from its flag if that was given, and else from the cloudProviderBackoff settings if they are on.
func (o *options) backoff(configured config.Backoff) vmset.Backoff {
	b := o.detachBackoff
	if !configured.Enabled {
		return b
	}
	if !o.given("detach-retries") {
		b.Retries = configured.Retries
	}
	if !o.given("detach-backoff-initial") {
		b.Initial = configured.Duration
	}
	if !o.given("detach-backoff-factor") {
		b.Factor = configured.Exponent
	}
	if !o.given("detach-backoff-jitter") {
		b.Jitter = configured.Jitter
	}
	return b
}

func (f *controllerFlags) forceAfter() time.Duration {
	if !f.forceDetach {
		return 0
	}
	return f.forceDetachAfter
}

// listingAge is the shortest of the configured lifetimes, since one cache stands for all of upstream's. 0 means the default.
func (f *controllerFlags) listingAge(ttl config.CacheTTL) time.Duration {
	if f.listingAgeSeconds > 0 {
		return time.Duration(f.listingAgeSeconds) * time.Second
	}
	if ttl.Disabled {
		return time.Second
	}
	var shortest time.Duration
	for _, age := range []time.Duration{ttl.ScaleSets, ttl.UniformInstances, ttl.FlexibleScaleSets, ttl.FlexibleInstances, ttl.VirtualMachines, ttl.NonUniformNodes} {
		if age > 0 && (shortest == 0 || age < shortest) {
			shortest = age
		}
	}
	return shortest
}
