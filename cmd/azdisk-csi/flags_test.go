package main

import (
	"bytes"
	"flag"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/vmset"
)

// upstreamFlags is the command line of kubernetes-sigs/azuredisk-csi-driver v1.35, with a value where one is needed.
const upstreamFlags = `add_dir_header allow-empty-cloud-config alsologtostderr alsologtostderrthreshold=2 attach-detach-initial-delay-ms=1000
check-disk-count-for-batching check-disk-lun-collision cloud-config-secret-name= cloud-config-secret-namespace= concurrent-format-timeout=300
convert-rw-caching-mode-for-intree-pv custom-user-agent= detach-operation-min-timeout-seconds=240 disable-avset-nodes drivername=a.b
enable-disk-capacity-check enable-disk-online-resize enable-list-snapshots enable-list-volumes enable-migration-monitor enable-minimum-retry-after
enable-otel-tracing enable-perf-optimization enable-traffic-manager enable-windows-host-process endpoint=unix:///csi.sock force-detach-backoff
get-disk-timeout-seconds=15 get-node-info-from-labels get-nodeid-from-imds kube-api-burst=0 kube-api-qps=0.5 kubeconfig= legacy_stderr_threshold_behavior
list-vmss-with-instance-view log_backtrace_at=:0 log_dir= log_file= log_file_max_size=1800 logtostderr max-concurrent-format=2 max-procs=2
metrics-address= never-stop-taint-removal nodeid= one_output pre-stop-hook remove-not-ready-taint reserved-data-disk-slot-num=0 skip_headers
skip_log_headers stderrthreshold=INFO support-zone taint-removal-initial-delay-seconds=30 traffic-manager-port=7788 use-csiproxy-ga-interface
use-win-cim-api user-agent-suffix= v=5 version vm-type= vmodule= vmss-cache-ttl-seconds=-1 vmss-detach-timeout-seconds=200
vol-stats-cache-expire-in-minutes=10 volume-attach-limit=-1 wait-for-detach wait-for-detach-disk-complete wait-for-snapshot-ready`

func parse(t *testing.T, args ...string) *options {
	t.Helper()
	o, err := parseFlags(args, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestEveryUpstreamFlagIsAccepted(t *testing.T) {
	for name := range strings.FieldsSeq(upstreamFlags) {
		if o := parse(t, "-"+name, "--log-format=json"); o.logFormat != "json" {
			t.Errorf("-%s swallowed the next argument", name)
		}
	}
}

func TestHelpAndManualListTheFlags(t *testing.T) {
	var help, manual bytes.Buffer
	o := newOptions()
	o.printHelp(&help)
	text, err := os.ReadFile("../../docs/reference/flags.md")
	if err != nil {
		t.Fatal(err)
	}
	manual.Write(text)
	o.set.VisitAll(func(f *flag.Flag) {
		_, inert := f.Value.(*inertValue)
		if shown := regexp.MustCompile(`(?m)^  -` + f.Name + `\s`).Match(help.Bytes()); shown == inert {
			t.Errorf("--%s: inert %v, in the help %v", f.Name, inert, shown)
		}
		if !strings.Contains(manual.String(), "`--"+f.Name+"`") {
			t.Errorf("--%s is not in the manual", f.Name)
		}
	})
	for _, row := range regexp.MustCompile("(?m)^\\| `--([a-z_-]+)` \\|( `([^`]*)` \\|)?").FindAllStringSubmatch(manual.String(), -1) {
		if f := o.set.Lookup(row[1]); f == nil {
			t.Errorf("the manual has --%s, which does not exist", row[1])
		} else if row[2] != "" && !sameDefault(row[3], f.DefValue) {
			t.Errorf("the manual gives --%s the default %s, not %s", f.Name, row[3], f.DefValue)
		}
	}
}

func sameDefault(documented, actual string) bool {
	duration, err := time.ParseDuration(documented)
	return documented == actual || (err == nil && duration.String() == actual)
}

func TestBackoffComesFromFlagsThenConfigurationThenDefaults(t *testing.T) {
	configured := config.Backoff{Enabled: true, Retries: 6, Duration: 5 * time.Second, Exponent: 1.5, Jitter: 1}
	want := vmset.Backoff{Retries: 2, Initial: 5 * time.Second, Factor: 1.5, Jitter: 1, Max: vmset.DefaultBackoff().Max}
	if got := parse(t, "--detach-retries=2").backoff(configured); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	configured.Enabled = false
	if got := parse(t).backoff(configured); got != vmset.DefaultBackoff() {
		t.Errorf("settings that are off gave %+v", got)
	}
	if after := parse(t, "--force-detach-backoff=false").forceAfter(); after != 0 {
		t.Errorf("a detach is forced after %v", after)
	}
}
