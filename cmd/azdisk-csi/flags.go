package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"sync"

	"github.com/kubernetes-csi/csi-lib-utils/standardflags"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/release"
)

// options are the command line.
type options struct {
	endpoint, nodeID, driverName         string
	metricsAddress, secureMetricsAddress string
	showVersion, preStopHook             bool
	removeTaint                          bool
	verbosity                            int
	logFormat                            string
	tracing                              bool
	maxProcs                             int
	customUserAgent, agentSuffix         string

	kubeconfig string
	kubeQPS    float64
	kubeBurst  int

	controllerFlags
	node   nodeFlags
	disks  diskFlags
	watch  watchFlags
	groups groupFlags
	// standard holds the flags that are shared with the sidecars.
	standard *standardflags.SidecarConfiguration

	set *flag.FlagSet
}

// debugVerbosity is above the 5 that upstream's manifests pass.
const debugVerbosity = 6

// sidecarFlags are csi-lib-utils' standard flags, one of which it always puts in the global set. Most are not offered:
// upstream's flags have their names with other defaults, and the Lease's durations must be the same in every replica.
var sidecarFlags = sync.OnceValue(func() *flag.FlagSet {
	standardflags.RegisterCommonFlags(flag.CommandLine)
	return flag.CommandLine
})

func newOptions() *options {
	fs := flag.NewFlagSet("azdisk-csi", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	o := &options{set: fs, standard: &standardflags.Configuration}
	fs.StringVar(&o.endpoint, "endpoint", "unix://tmp/csi.sock", "where to serve CSI: unix:///path or tcp://host:port")
	fs.StringVar(&o.nodeID, "nodeid", "", "this node's name; without it the plugin is a controller")
	fs.StringVar(&o.driverName, "drivername", driver.DefaultName, "the name that StorageClasses give as their provisioner")
	fs.StringVar(&o.metricsAddress, "metrics-address", "", "host:port for /metrics and /healthz; empty turns them off")
	fs.StringVar(&o.secureMetricsAddress, "secure-metrics-address", "", "host:port for /metrics with each volume's series, over HTTPS, for callers that Kubernetes authorises")
	fs.Var(sidecarFlags().Lookup("http-endpoint").Value, "http-endpoint", "the sidecars' name for --metrics-address")
	fs.Var(sidecarFlags().Lookup("metrics-path").Value, "metrics-path", "HTTP path of the metrics")
	fs.BoolVar(&o.showVersion, "version", false, "print the version and exit")
	fs.BoolVar(&o.preStopHook, "pre-stop-hook", false, "wait until the draining node named by KUBE_NODE_NAME has no volumes, and exit")
	fs.BoolVar(&o.removeTaint, "remove-not-ready-taint", true, "remove the node's startup taint once the driver is registered")
	fs.IntVar(&o.verbosity, "v", 0, fmt.Sprintf("log level; %d and above adds a line for each Azure request and each probe", debugVerbosity))
	fs.StringVar(&o.logFormat, "log-format", "text", "text or json")
	fs.BoolVar(&o.tracing, "enable-otel-tracing", false, "send traces by OTLP over gRPC, as the OTEL_* variables say")
	fs.IntVar(&o.maxProcs, "max-procs", 2, "most CPUs to use at once; 0 leaves it to Go")
	fs.StringVar(&o.customUserAgent, "custom-user-agent", "", "user agent to send instead of {driver name}/{version}")
	fs.StringVar(&o.agentSuffix, "user-agent-suffix", "", "text to add to the user agent")
	fs.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig file, when not running in a pod")
	fs.Float64Var(&o.kubeQPS, "kube-api-qps", 0, "requests a second to the Kubernetes API; 0 for the default")
	fs.IntVar(&o.kubeBurst, "kube-api-burst", 0, "burst of requests to the Kubernetes API; 0 for the default")
	o.register(fs)
	o.node.register(fs)
	o.disks.register(fs)
	o.watch.register(fs)
	o.groups.register(fs)
	registerInertFlags(fs)
	return o
}

var (
	driverNamePattern  = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)
	metricsPathPattern = regexp.MustCompile(`^(/[\w-]+)+$`)
)

func parseFlags(args []string, help io.Writer) (*options, error) {
	o := newOptions()
	err := o.set.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		o.printHelp(help)
	case err != nil:
	case o.set.NArg() > 0:
		// Go stops reading flags there, so the rest would be lost in silence.
		err = fmt.Errorf("unexpected argument %q; write a boolean flag as --name=value", o.set.Arg(0))
	case !driverNamePattern.MatchString(o.driverName):
		err = fmt.Errorf("--drivername %q is not a domain name of at most 63 characters", o.driverName)
	case o.logFormat != "text" && o.logFormat != "json":
		err = fmt.Errorf("--log-format %q is neither text nor json", o.logFormat)
	case o.metricsAddress != "" && o.standard.HttpEndpoint != "":
		err = errors.New("give --metrics-address or --http-endpoint, not both")
	case !metricsPathPattern.MatchString(o.standard.MetricsPath) || o.standard.MetricsPath == "/healthz" || o.standard.MetricsPath == "/readyz":
		err = fmt.Errorf("--metrics-path %q is not a free path, such as /metrics", o.standard.MetricsPath)
	default:
		err = cmp.Or(o.check(), o.watch.check(), o.groups.check())
	}
	return o, err
}

func (o *options) printHelp(out io.Writer) {
	fmt.Fprint(out, "Usage: azdisk-csi [flags]\n\nThe CSI plugin for Azure data disks: a node plugin with --nodeid, and a controller without.\n"+
		"Every flag of kubernetes-sigs/azuredisk-csi-driver is accepted; those that do nothing here are not listed.\n\n")
	shown := flag.NewFlagSet("", flag.ContinueOnError)
	shown.SetOutput(out)
	o.set.VisitAll(func(f *flag.Flag) {
		if _, inert := f.Value.(*inertValue); !inert {
			shown.Var(f.Value, f.Name, f.Usage)
			shown.Lookup(f.Name).DefValue = f.DefValue
		}
	})
	shown.PrintDefaults()
}

func (o *options) logger(out io.Writer) *slog.Logger {
	handlerOptions := &slog.HandlerOptions{}
	if o.verbosity >= debugVerbosity {
		handlerOptions.Level = slog.LevelDebug
	}
	if o.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(out, handlerOptions))
	}
	return slog.New(slog.NewTextHandler(out, handlerOptions))
}

func (o *options) userAgent() string {
	return strings.TrimSpace(cmp.Or(strings.TrimSpace(o.customUserAgent), o.driverName+"/"+release.Version(version)) + " " + o.agentSuffix)
}

// given reports whether a flag was on the command line.
func (o *options) given(name string) (found bool) {
	o.set.Visit(func(f *flag.Flag) { found = found || f.Name == name })
	return found
}
