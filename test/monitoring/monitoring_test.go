// Package monitoring checks the dashboard and the alerts against the driver.
package monitoring

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

var prometheus = flag.String("prometheus", "", "the prometheus program; `make monitoring` sets it")

func TestMain(m *testing.M) { pluginproc.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(path string) string { return string(must(os.ReadFile("../../" + path))) }

type rule struct{ Alert, Expr string }

func rules(t *testing.T) []rule {
	var file struct{ Groups []struct{ Rules []rule } }
	check(t, yaml.Unmarshal([]byte(read("deploy/monitoring/alerts.yaml")), &file))
	return file.Groups[0].Rules
}

func TestEveryAlertHasARunbookAndTests(t *testing.T) {
	runbook, tests := read("docs/guides/troubleshooting.md"), read("deploy/monitoring/alerts_test.yaml")
	for _, r := range rules(t) {
		if !strings.Contains(runbook, "\n## "+r.Alert+"\n") {
			t.Errorf("%s has no section in docs/guides/troubleshooting.md", r.Alert)
		}
		if !strings.Contains(tests, r.Alert+" fires") || !strings.Contains(tests, r.Alert+" stays quiet") {
			t.Errorf("%s is not tested both ways", r.Alert)
		}
	}
}

// queries returns the dashboard's queries, and one for each metric that an alert reads.
func queries(t *testing.T) (all []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	check(t, json.Unmarshal([]byte(read("deploy/monitoring/dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$__rate_interval", "10m", "$namespace", "default")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			all = append(all, variables.Replace(target.Expr))
		}
	}
	t.Logf("the dashboard has %d queries", len(all))
	for _, r := range rules(t) {
		all = append(all, regexp.MustCompile(`\baz\w*disk_\w+`).FindAllString(r.Expr, -1)...)
	}
	return all
}

func TestEveryQueryReturnsDataUnderLoad(t *testing.T) {
	if *prometheus == "" {
		t.Skip("`make monitoring` runs this")
	}
	testenv.NeedRoot(t)
	l, api := pluginproc.New(t, sim.Options{}, true), fakekube.New(fakekube.Options{Full: true})
	server := httptest.NewServer(api)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	kubeconfig := filepath.Join(l.Dir, "kubeconfig")
	check(t, fakekube.WriteKubeconfig(kubeconfig, server.URL))
	vm := l.VM(sim.NodeSpec{Name: "node"})
	api.Put(fakekube.Node(vm.ComputerName, vm.ProviderID, vm.PrivateIP), fakekube.CSINode(vm.ComputerName))
	flags := []string{"--kubeconfig=" + kubeconfig, "--secure-metrics-address=127.0.0.1:0", "--health-check-interval=1s", "--enable-group-snapshots"}
	w := &workload{t: t, lab: l, api: api, vm: vm, controller: l.StartController(append(flags, "--failover=report")...), node: l.StartNode(vm, flags...)}
	address := startPrometheus(t, l, w.controller, w.node)

	// Each kind of work comes twice: a rate needs a series that was scraped before it grew.
	for round := range 2 {
		w.useVolume("data-" + strconv.Itoa(round))
		scraped := fmt.Sprintf(`min(timestamp(up == 1)) > %d and count(up == 1) == 2`, time.Now().Unix()+1)
		l.Eventually("a scrape", func() bool { return hasData(address, scraped) })
	}
	lost := must(l.AddDisk(sim.DiskSpec{Name: "lost"}))
	api.Put(fakekube.Volume("lost", lost.ID))
	check(t, l.RemoveDisk(lost.ID))

	empty := queries(t)
	for deadline := time.Now().Add(pluginproc.Patience); len(empty) > 0 && time.Now().Before(deadline); time.Sleep(time.Second) {
		w.write()
		empty = slices.DeleteFunc(empty, func(query string) bool { return hasData(address, query) })
	}
	for _, query := range empty {
		t.Errorf("no data for %s", query)
	}
}

type workload struct {
	t                *testing.T
	lab              *pluginproc.Lab
	api              *fakekube.Server
	vm               sim.Node
	controller, node *pluginproc.Plugin
	mounts           []string
}

// useVolume creates, attaches and mounts a volume, and has the node refuse one call for it.
func (w *workload) useVolume(name string) {
	ctx, path := w.t.Context(), filepath.Join(w.lab.Dir, name)
	capability := &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	w.lab.Inject(sim.Fault{Kinds: []sim.CallKind{sim.GetDisk}, Count: 1, Effect: sim.Refuse{Status: http.StatusTooManyRequests, RetryAfter: time.Second}})
	id := must(w.controller.CreateVolume(ctx, &csi.CreateVolumeRequest{Name: name, VolumeCapabilities: []*csi.VolumeCapability{capability}})).GetVolume().GetVolumeId()
	published := must(w.controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: w.vm.ComputerName, VolumeCapability: capability})).GetPublishContext()
	volume := fakekube.Volume(name, id)
	w.api.Put(volume, fakekube.Attachment(volume, w.vm.ComputerName, published), fakekube.Using(fakekube.Node(w.vm.ComputerName, w.vm.ProviderID, w.vm.PrivateIP), volume))
	w.lab.Eventually("the disk's limits", func() bool {
		return !slices.ContainsFunc(fakekube.List[corev1.PersistentVolume](w.api), func(v corev1.PersistentVolume) bool { return len(v.Annotations) == 0 })
	})
	check(w.t, os.Mkdir(path, 0o750))
	if _, err := w.node.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: id, PublishContext: published, StagingTargetPath: path, TargetPath: path + "-pod", VolumeCapability: capability,
	}); err == nil {
		w.t.Fatal("a volume that is not staged was published")
	}
	w.t.Cleanup(func() { _ = syscall.Unmount(path, syscall.MNT_DETACH) }) // It fails if the stage did.
	must(w.node.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{VolumeId: id, PublishContext: published, StagingTargetPath: path, VolumeCapability: capability}))
	w.mounts = append(w.mounts, path)
}

func (w *workload) write() {
	for _, path := range w.mounts {
		file := must(os.OpenFile(filepath.Join(path, "load"), os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o600))
		must(file.Write(make([]byte, 1<<20)))
		check(w.t, file.Close())
	}
}

func startPrometheus(t *testing.T, l *pluginproc.Lab, plugins ...*pluginproc.Plugin) (address string) {
	var targets []string
	for _, plugin := range plugins {
		targets = append(targets, strconv.Quote(plugin.Address("secure metrics")))
	}
	config, log := filepath.Join(l.Dir, "prometheus.yaml"), must(os.Create(filepath.Join(l.Dir, "prometheus.log")))
	check(t, os.WriteFile(config, fmt.Appendf(nil, "scrape_configs: [{job_name: azdisk, scrape_interval: 2s, scheme: https, tls_config: {insecure_skip_verify: true}, "+
		"authorization: {credentials: %s}, static_configs: [{targets: [%s]}]}]", fakekube.Allowed, strings.Join(targets, ", ")), 0o600))
	command := exec.Command(*prometheus, "--config.file="+config, "--storage.tsdb.path="+filepath.Join(l.Dir, "tsdb"), "--web.listen-address=127.0.0.1:0")
	command.Stderr, command.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, command.Start())
	t.Cleanup(func() { _, _, _ = command.Process.Kill(), command.Wait(), log.Close() }) // It is meant to end with an error.
	l.Eventually("Prometheus", func() bool {
		if match := regexp.MustCompile(`Listening on" .*address=(\S+)`).FindSubmatch(must(os.ReadFile(log.Name()))); match != nil {
			address = string(match[1])
		}
		return address != ""
	})
	return address
}

// hasData reports whether a query gives at least one number.
func hasData(address, query string) bool {
	resp, err := http.Get("http://" + address + "/api/v1/query?query=" + url.QueryEscape(query))
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	type sample struct{ Value [2]any }
	var reply struct{ Data struct{ Result []sample } }
	return json.NewDecoder(resp.Body).Decode(&reply) == nil && slices.ContainsFunc(reply.Data.Result, func(s sample) bool {
		number, err := strconv.ParseFloat(fmt.Sprint(s.Value[1]), 64)
		return err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
	})
}
