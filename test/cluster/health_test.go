//go:build e2e

package cluster

import (
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// scrape asks for a plugin's metrics from the node that it runs on.
func scrape(t *testing.T, node, url, token string) (status, body string) {
	t.Helper()
	out, _ := try("Authorization: Bearer "+token, lab, "on", node, "curl", "--silent", "--insecure", "--noproxy", "*", "--header", "@-", "--write-out", "\n%{http_code}", url+"/metrics")
	return out[max(0, len(out)-3):], out
}

// awaitMetric waits until a plugin exports a series about the journal's claim that is above zero, and only to an authorised caller.
func awaitMetric(s space, pod, name, label string) {
	s.t.Helper()
	series := regexp.MustCompile(`(?m)^` + name + `\{claim_namespace="` + s.name + `",.*persistentvolumeclaim="` + journalClaim + `",` + label + `.*\} [1-9]`)
	facts := strings.Fields(system(s.t).get(pod, `{.spec.nodeName} {.status.podIP} {.spec.containers[0].ports[*].containerPort}`))
	node, open, secure := facts[0], "http://"+facts[1]+":"+facts[2], "https://"+facts[1]+":"+facts[3]
	admin, _, _ := strings.Cut(read(s.t, inLab("tokens.csv")), ",")
	await(s.t, name+" "+label+" of "+pod, true, func() bool {
		_, body := scrape(s.t, node, secure, admin)
		return series.MatchString(body)
	})
	for _, c := range []struct{ url, token, want string }{{open, "none", "200"}, {secure, "invented", "401"}, {secure, s.kubectl("create", "token", "default"), "403"}} {
		if status, body := scrape(s.t, node, c.url, c.token); status != c.want || strings.Contains(body, s.name) {
			s.t.Errorf("%s answers a stranger with %s, want %s and no claim:\n%s", c.url, status, c.want, body)
		}
	}
}

func pluginOn(t *testing.T, node string) string {
	return "pod/" + system(t).get("pods", "{.items[0].metadata.name}", nodePlugins, "--field-selector=spec.nodeName="+node)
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
	awaitNoVolumes(t)
	s := newSpace(t)
	startJournal(s)
	vm := machineOf(s, journal).vm
	awaitMetric(s, pluginOn(t, vm.ComputerName), "azdisk_volume_operations_total", "")
	awaitMetric(s, pluginOn(t, vm.ComputerName), "azdisk_volume_iops_limit", "")
	s.wantCLI("audit", true)
	s.wantCLI("nodes", true, vm.ComputerName)
	s.wantCLI("explain pod/"+journal, true, journalClaim)

	// The attacher checks ListVolumes often, and could put the disk back before all the reports are seen.
	resumeAttacher := pauseAttacher(t)
	azure[any](t, "POST /disks/"+s.disk(journalClaim).Name+"/detach?vm="+url.QueryEscape(vm.ID))
	detached := time.Now()
	s.awaitEvent(journalClaim, "BrokenMount", vm.ComputerName)
	s.awaitEvent(journalClaim, "DiskDetached", vm.ComputerName)
	t.Logf("both events were on the claim after %v", time.Since(detached).Round(time.Second))
	awaitMetric(s, pluginOn(t, vm.ComputerName), "azdisk_volume_unhealthy", `reason="BrokenMount"`)
	awaitMetric(s, awaitLeader(t), "azdisk_volume_unhealthy", `reason="DiskDetached"`)
	s.wantCLI("audit", false, "OnlyInKubernetes")
	s.wantCLI("explain pod/"+journal, false, "OnlyInKubernetes")
	s.wantCLI("repair --yes", false, "stop that pod first")

	resumeAttacher()
	resumed := time.Now()
	await(t, "VMs with the disk", 1, func() int { return len(s.disk(journalClaim).Holders) })
	t.Logf("the attacher had the disk attached again after %v", time.Since(resumed).Round(time.Second))
	s.assertHeldBy(journalClaim, journal)
}
