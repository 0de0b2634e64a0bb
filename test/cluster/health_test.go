//go:build e2e

package cluster

import (
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// awaitMetric waits until the plugin on one of a node's ports exports a series about the journal's claim that is above zero.
func awaitMetric(s space, node, port, name, label string) {
	s.t.Helper()
	series := regexp.MustCompile(`(?m)^` + name + `\{claim_namespace="` + s.name + `",.*persistentvolumeclaim="` + journalClaim + `",` + label + `.*\} [1-9]`)
	await(s.t, name+" "+label+" on "+node, true, func() bool {
		return series.MatchString(run(s.t, lab, "on", node, "busybox", "wget", "-qO-", "http://127.0.0.1:"+port+"/metrics"))
	})
}

// wantCLI runs the azdisk command under the driver's identity, and checks what it says and whether it found a fault.
func (s space) wantCLI(command string, healthy bool, mentions ...string) {
	s.t.Helper()
	dir := os.Getenv("AZDISK_LAB_INSIDE") + "/azure/"
	out, err := try("", append([]string{
		"env", "AZURE_AUTHORITY_HOST=https://127.0.0.1:8443/", "SSL_CERT_FILE=" + dir + "ca.pem", "AZURE_CREDENTIAL_FILE=" + dir + "azure.json",
		"azdisk", "--namespace", s.name}, strings.Fields(command)...)...)
	unwrapped := strings.Join(strings.Fields(out), " ")
	if (err == nil) != healthy || slices.ContainsFunc(mentions, func(text string) bool { return !strings.Contains(unwrapped, text) }) {
		s.t.Errorf("azdisk %s: want healthy=%t and %q; got %v\n%s", command, healthy, mentions, err, out)
	}
}

// pauseAttacher freezes the active controller's attacher sidecar until resume is called or the test ends.
func pauseAttacher(t *testing.T) (resume func()) {
	leader := awaitLeader(t)
	signalContainer(t, leader, "attacher", "STOP")
	resume = sync.OnceFunc(func() { signalContainer(t, leader, "attacher", "CONT") })
	t.Cleanup(resume)
	return resume
}

func detachedDiskIsReported(t *testing.T) {
	const controllerPort, nodePort = "29604", "29605"
	awaitNoVolumes(t)
	s := newSpace(t)
	startJournal(s)
	vm := machineOf(s, journal).vm
	awaitMetric(s, vm.ComputerName, nodePort, "azdisk_volume_operations_total", "")
	awaitMetric(s, vm.ComputerName, nodePort, "azdisk_volume_iops_limit", "")
	s.wantCLI("audit", true)
	s.wantCLI("nodes", true, vm.ComputerName)
	s.wantCLI("explain pod/"+journal, true, journalClaim)

	// The attacher checks ListVolumes each minute, and could put the disk back before all the reports are seen.
	resumeAttacher := pauseAttacher(t)
	azure[any](t, "POST /disks/"+s.disk(journalClaim).Name+"/detach?vm="+url.QueryEscape(vm.ID))
	detached := time.Now()
	s.awaitEvent(journalClaim, "BrokenMount", vm.ComputerName)
	s.awaitEvent(journalClaim, "DiskDetached", vm.ComputerName)
	t.Logf("both events were on the claim after %v", time.Since(detached).Round(time.Second))
	awaitMetric(s, vm.ComputerName, nodePort, "azdisk_volume_unhealthy", `reason="BrokenMount"`)
	awaitMetric(s, awaitLeader(t), controllerPort, "azdisk_volume_unhealthy", `reason="DiskDetached"`)
	s.wantCLI("audit", false, "OnlyInKubernetes")
	s.wantCLI("explain pod/"+journal, false, "OnlyInKubernetes")
	s.wantCLI("repair --yes", false, "stop that pod first")

	resumeAttacher()
	resumed := time.Now()
	await(t, "VMs with the disk", 1, func() int { return len(s.disk(journalClaim).Holders) })
	t.Logf("the attacher had the disk attached again after %v", time.Since(resumed).Round(time.Second))
	s.assertHeldBy(journalClaim, journal)
}
