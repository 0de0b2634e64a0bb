package plugin

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
)

func startKube(l *pluginproc.Lab, options fakekube.Options) (api *fakekube.Server, flag string) {
	api = fakekube.New(options)
	_, flag = l.ServeKubernetes(api)
	return api, flag
}

func TestControllerStartsFromUpstreamsManifest(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	api, kubeconfig := startKube(l, fakekube.Options{})
	vm, disk := l.VM(sim.NodeSpec{Name: "vm", Group: "elsewhere"}), addDisk(t, l, sim.DiskSpec{Name: "data"})
	api.Put(fakekube.Node("unrelated", vm.ProviderID, ""))
	stale := fakekube.Volume("stale", sim.DiskID("other"))
	api.Put(stale, fakekube.Attachment(stale, "unrelated", map[string]string{"LUN": "0"}))
	controller := l.StartController(kubeconfig, "--v=5", "--metrics-address=127.0.0.1:0", "--disable-avset-nodes=false", "--vm-type=",
		"--drivername=disk.csi.azure.com", "--cloud-config-secret-name=azure-cloud-provider", "--cloud-config-secret-namespace=kube-system",
		"--custom-user-agent=", "--user-agent-suffix=OSS-helm", "--allow-empty-cloud-config=false", "--vmss-cache-ttl-seconds=-1",
		"--kube-api-qps=0", "--kube-api-burst=0", "--enable-traffic-manager=false", "--traffic-manager-port=7788",
		"--enable-otel-tracing=false", "--check-disk-lun-collision=true", "--vmss-detach-timeout-seconds=200")

	reply, err := controller.ControllerPublishVolume(t.Context(), publishing(disk.ID, "unrelated"))
	if lun := reply.GetPublishContext()["LUN"]; err != nil || lun != "1" {
		t.Errorf("got LUN %q, %v; want 1, since an attachment claims 0", lun, err)
	}
	if agent := l.Calls(sim.AttachDetach)[0].UserAgent; agent != "disk.csi.azure.com/devel OSS-helm" {
		t.Errorf("the user agent is %q", agent)
	}
	if n := strings.Count(controller.Log(), "flag=vm-type"); n != 1 {
		t.Errorf("the log mentions an inert flag %d times", n)
	}

	_, err = controller.CreateVolume(t.Context(), &csi.CreateVolumeRequest{
		Name: "new", Parameters: map[string]string{"skuName": "Premium_LRS"}, VolumeCapabilities: []*csi.VolumeCapability{publishing("", "").VolumeCapability},
	})
	wantCode(t, err, codes.OK)
	_, err = controller.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{})
	wantCode(t, err, codes.InvalidArgument)
	metrics := scrape(t, controller)
	for _, series := range []string{
		`azdisk_csi_failures_total{method="DeleteVolume",reason="InvalidRequest"} 1`,
		`csi_plugin_operations_seconds_count{driver_name="disk.csi.azure.com",grpc_status_code="InvalidArgument",method_name="/csi.v1.Controller/DeleteVolume"} 1`,
		`azuredisk_csi_driver_operations_total{operation="controller_publish_volume",success="true"} 1`,
		`azuredisk_csi_driver_operation_duration_seconds_bucket{operation="controller_publish_volume",success="true",le="300"} 1`,
		`azuredisk_csi_driver_operation_duration_seconds_labeled_count{operation="controller_create_volume",storage_account_type="Premium_LRS",success="true"} 1`,
		`cloudprovider_azure_op_duration_seconds_count{request="azuredisk_csi_driver_controller_publish_volume",resource_group="cluster"`,
	} {
		if !strings.Contains(metrics, series) {
			t.Errorf("the metrics lack %s", series)
		}
	}
}

func scrape(t testing.TB, p *pluginproc.Plugin) string { return fetch(t, p, "/metrics") }

func fetch(t testing.TB, p *pluginproc.Plugin, path string) string {
	_, text := get(t, "http://"+p.Address("metrics")+path, "")
	return text
}

// scrapeVolumes also gets the series that name volumes.
func scrapeVolumes(t testing.TB, p *pluginproc.Plugin) string {
	_, text := get(t, "https://"+p.Address("secure metrics")+"/metrics", fakekube.Allowed)
	return text
}

var trusting = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

func get(t testing.TB, url, token string) (status int, body string) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := trusting.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, string(text)
}

func TestTheSidecarsFlagsPlaceTheMetrics(t *testing.T) {
	controller := pluginproc.New(t, sim.Options{}, false).StartController("--http-endpoint=127.0.0.1:0", "--metrics-path=/elsewhere")
	if !strings.Contains(fetch(t, controller, "/elsewhere"), "process_start_time_seconds") {
		t.Error("no metrics are served there")
	}
}

func TestSIGTERMStopsCleanlyAndClaimsNoSuccess(t *testing.T) {
	l := pluginproc.New(t, sim.Options{Timing: sim.Timing{VMWrite: sim.Fixed(time.Hour)}}, false)
	controller := l.StartController()
	result := startSlowPublish(t, l, controller, addDisk(t, l, sim.DiskSpec{Name: "data"}))
	node := l.Start(nil, "--nodeid=vm", "--remove-not-ready-taint=false")
	for _, p := range []*pluginproc.Plugin{controller, node} {
		if code := p.Signal(syscall.SIGTERM); code != 0 {
			t.Errorf("exit code %d", code)
		}
		if _, err := os.Lstat(p.Socket); err == nil {
			t.Error("the socket is left")
		}
	}
	wantCode(t, <-result, codes.Unavailable)
}

func TestBadStartNamesItsCause(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	file := filepath.Join(l.Dir, "bad.json")
	for name, scene := range map[string]struct {
		config   string
		flag     string
		mentions []string
	}{
		"empty":        {config: " ", flag: "--allow-empty-cloud-config=false", mentions: []string{file}},
		"malformed":    {config: `{"resourceGroup": "a",`, mentions: []string{file}},
		"wrong type":   {config: `{"subscriptionId": "s", "resourceGroup": "g", "cloudProviderBackoffRetries": "many"}`, mentions: []string{file, "cloudProviderBackoffRetries"}},
		"unknown flag": {flag: "--no-such-flag", mentions: []string{"no-such-flag"}},
		"bad path":     {flag: "--metrics-path=metrics", mentions: []string{"--metrics-path"}},
		"bad backoff":  {flag: "--detach-backoff-factor=0.5", mentions: []string{"--detach-backoff-factor"}},
		"stray word":   {flag: "false", mentions: []string{`"false"`}},
	} {
		if err := os.WriteFile(file, []byte(scene.config), 0o600); err != nil {
			t.Fatal(err)
		}
		p := l.Launch([]string{"AZURE_CREDENTIAL_FILE=" + file}, strings.Fields(scene.flag)...)
		if code := p.ExitCode(); code == 0 || slices.ContainsFunc(scene.mentions, func(text string) bool { return !strings.Contains(p.Log(), text) }) {
			t.Errorf("%s: exit code %d, and the log is:\n%s", name, code, p.Log())
		}
	}
}

func TestControllerWithNoConfigurationRefusesCalls(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	_, err := l.Start(nil).DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: sim.DiskID("data")})
	wantCode(t, err, codes.FailedPrecondition, "absent.json")
}

func TestReadinessDoesNotDependOnAzure(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	l.Inject(sim.Fault{Kinds: []sim.CallKind{sim.Discovery, sim.Token}, Effect: sim.Drop{}})
	if !isReady(t, l.StartController()) {
		t.Error("the controller is not ready")
	}
}

func isReady(t *testing.T, p *pluginproc.Plugin) bool {
	reply, err := p.Probe(t.Context(), &csi.ProbeRequest{})
	wantCode(t, err, codes.OK)
	return reply.GetReady().GetValue()
}

func TestOneReplicaIsActiveAtATime(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	_, kubeconfig := startKube(l, fakekube.Options{Full: true})
	first := l.StartController(kubeconfig, "--leader-election")
	l.Eventually("the first replica", func() bool { return isReady(t, first) })
	second := l.StartController(kubeconfig, "--leader-election")
	remove := &csi.DeleteVolumeRequest{VolumeId: addDisk(t, l, sim.DiskSpec{Name: "data"}).ID}
	_, err := second.DeleteVolume(t.Context(), remove)
	if wantCode(t, err, codes.Unavailable, "standby"); isReady(t, second) || len(l.Disks()) != 1 {
		t.Error("the standby is at work")
	}
	first.Signal(syscall.SIGTERM)
	l.Eventually("the second replica", func() bool { return isReady(t, second) })
	_, err = second.DeleteVolume(t.Context(), remove)
	wantCode(t, err, codes.OK)
}

// spans is an OTLP collector that keeps each span's trace, by the span's name.
type spans struct {
	collector.UnimplementedTraceServiceServer
	traces sync.Map
}

func (s *spans) Export(_ context.Context, req *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	for _, resource := range req.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				s.traces.Store(span.GetName(), string(span.GetTraceId()))
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

func TestTraceLinksACallToItsAzureRequests(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	received, server := &spans{}, grpc.NewServer()
	collector.RegisterTraceServiceServer(server, received)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	l := pluginproc.New(t, sim.Options{}, false)
	env := append(slices.Clone(l.Config.Env), "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+listener.Addr().String(), "OTEL_BSP_SCHEDULE_DELAY=50")
	_, err = l.Start(env, "--enable-otel-tracing").DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: sim.DiskID("data")})
	wantCode(t, err, codes.OK)
	l.Eventually("both spans in one trace", func() bool {
		call, ok := received.traces.Load("csi.v1.Controller/DeleteVolume")
		request, _ := received.traces.Load("get_disk")
		return ok && call == request
	})
}

func TestAPluginWithANodeIDIsAControllerOnlyWhenAsked(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	p := l.StartController("--nodeid=node", "--metrics-address=127.0.0.1:0", "--state-dir="+t.TempDir())
	_, err := p.NodeGetCapabilities(t.Context(), &csi.NodeGetCapabilitiesRequest{})
	if wantCode(t, err, codes.OK); l.Counts().Total() > 0 || strings.Contains(p.Log(), "cloud configuration") {
		t.Errorf("a node did a controller's work: %v", l.Counts())
	}
	_, err = p.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: addDisk(t, l, sim.DiskSpec{Name: "data"}).ID})
	if wantCode(t, err, codes.OK); len(l.Disks()) > 0 || !strings.Contains(scrape(t, p), "delete_disk") || p.Signal(syscall.SIGTERM) != 0 {
		t.Error("the disk is left, its deletion was not counted, or the plugin did not stop cleanly")
	}
	_, err = l.Start(nil, "--nodeid=node", "--state-dir="+t.TempDir()).DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: sim.DiskID("data")})
	wantCode(t, err, codes.FailedPrecondition, "--nodeid")
}

func TestAReplicaWaitsForAPortThatAnotherHolds(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	_, kubeconfig := startKube(l, fakekube.Options{Full: true})
	first := l.StartController(kubeconfig, "--leader-election", "--metrics-address=127.0.0.1:0")
	second := l.StartController(kubeconfig, "--leader-election", "--metrics-address="+first.Address("metrics"))
	first.Signal(syscall.SIGKILL)
	if answer := fetch(t, second, "/healthz"); answer != "ok\n" {
		t.Errorf("/healthz says %q", answer)
	}
}
