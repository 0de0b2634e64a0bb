package preflight

import (
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
)

const differs = "differs"

// ignoredFlags are upstream's flags that change its behaviour, and that are accepted here to no effect.
var ignoredFlags = []struct {
	names  []string
	reason string
}{
	{[]string{"attach-detach-initial-delay-ms", "enable-minimum-retry-after"}, "batches leave within tens of milliseconds"},
	{[]string{"detach-operation-min-timeout-seconds", "vmss-detach-timeout-seconds"}, "a stuck detach is forced after --force-detach-after"},
	{[]string{"vm-type", "disable-avset-nodes"}, "each node's kind of VM is found by itself"},
	{[]string{"check-disk-lun-collision", "check-disk-count-for-batching", "enable-disk-capacity-check", "wait-for-detach", "wait-for-detach-disk-complete"}, "that check is always on"},
	{[]string{"taint-removal-initial-delay-seconds"}, "the startup taint goes as soon as the driver is registered"},
}

// differences lists what would behave differently, in a cluster that runs the upstream driver.
func differences(f *facts.Facts) (checks []Check) {
	add := func(status Status, format string, args ...any) {
		checks = append(checks, check(differs, status, format, args...))
	}
	var windows, badHandles, delayed []string
	for _, node := range f.Nodes.All() {
		if node.Windows {
			windows = append(windows, node.Name)
		}
	}
	for _, volume := range f.Volumes.All() {
		if volume.BadHandle != "" {
			badHandles = append(badHandles, volume.Name)
		}
	}
	for _, class := range f.Classes.All() {
		if class.Ours && gather.Parameter(class.Parameters, "attachDiskInitialDelay") != "" {
			delayed = append(delayed, class.Name)
		}
	}
	if len(windows) > 0 {
		add(Note, "this driver has no Windows plugin; keep upstream's on %s", some(windows))
	}
	if len(badHandles) > 0 {
		add(Fail, "these volumes have handles that name no disk, and could not be attached: %s", some(badHandles))
	}
	if len(delayed) > 0 {
		add(Note, "attachDiskInitialDelay has no effect, in StorageClass %s", some(delayed))
	}
	for _, finding := range diagnose.Audit(f) {
		switch finding.Cause {
		case diagnose.WrongLUN, diagnose.OnlyInKubernetes, diagnose.LUNClaimedTwice:
			add(Fail, "%s This driver refuses to mount a wrong device; see `azdisk audit`.", finding.Summary)
		case diagnose.WrongAttachLimit:
			add(Note, "%s This driver counts other disks.", finding.Summary)
		}
	}
	for _, plugin := range f.Plugins {
		if !plugin.Upstream {
			continue
		}
		for _, group := range ignoredFlags {
			given := slices.DeleteFunc(slices.Clone(group.names), func(name string) bool { return plugin.Flags[name] == "" })
			if len(given) > 0 {
				add(Note, "--%s on %s would have no effect: %s", strings.Join(given, " and --"), plugin.Name, group.reason)
			}
		}
		if plugin.Controller && plugin.Flags["enable-list-volumes"] == "" {
			add(Note, "ListVolumes is on by default, so a disk that is detached from outside gets attached again")
		}
		if plugin.Controller && plugin.Ready > 1 {
			add(Note, "%s has %d replicas; with upstream's chart they hold no Lease, and rely on Azure to order their work", plugin.Name, plugin.Ready)
		}
	}
	return checks
}
