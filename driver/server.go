package driver

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/protosanitizer"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// ServerConfig says which services a server offers besides Identity.
type ServerConfig struct {
	DriverName string
	Version    string
	// OfflineExpansionOnly leaves online expansion out of the plugin's capabilities.
	OfflineExpansionOnly bool
	// SnapshotMetadata advertises changed-block tracking, and a controller then serves it.
	SnapshotMetadata bool
	// SnapshotMetadataOnly leaves the controller service itself out.
	SnapshotMetadataOnly bool
	// GroupSnapshots advertises the group controller service, and a controller then serves it.
	GroupSnapshots bool

	// Either may be nil.
	Controller *Controller
	Node       *Node
	// StartController, if set in place of Controller, is called at each controller call until it succeeds.
	StartController func() (*Controller, error)
	// ControllerError, if set, answers every controller call that would need Azure.
	ControllerError error
	// Active, if set, is closed when this replica may act. Until then it is a
	// standby: Probe says not ready, which makes the sidecars wait, and controller calls are refused.
	Active <-chan struct{}
	// Stopping, if set, is closed when the server is about to stop.
	Stopping <-chan struct{}

	// Subscription and ResourceGroup label the metrics that older dashboards use.
	Subscription, ResourceGroup string
	Logger                      *slog.Logger
	Metrics                     prometheus.Registerer
	// RecordCall, if set, is told the full method, the gRPC error and the duration of each call.
	RecordCall func(method string, err error, took time.Duration)
}

// whyNoAzure is nil if this server may call Azure.
func (c ServerConfig) whyNoAzure() error {
	if isStandby(c.Active) {
		return fault.Unavailable.Errorf("this controller is a standby; another replica holds the Lease")
	}
	return c.ControllerError
}

// NewServer returns a gRPC server with the CSI services registered.
func NewServer(config ServerConfig, options ...grpc.ServerOption) *grpc.Server {
	config.DriverName = cmp.Or(config.DriverName, DefaultName)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if config.StartController != nil {
		config.Controller = new(Controller)
	}
	calls := &interceptor{config: config, metrics: newOperationMetrics(config)}
	server := grpc.NewServer(append(options, grpc.ChainUnaryInterceptor(calls.intercept), grpc.ChainStreamInterceptor(calls.interceptStream))...)
	csi.RegisterIdentityServer(server, identityServer{
		name: config.DriverName, version: config.Version, active: config.Active, stopping: config.Stopping,
		offlineExpansionOnly: config.OfflineExpansionOnly, snapshotMetadata: config.SnapshotMetadata, groupSnapshots: config.GroupSnapshots,
	})
	if config.Controller != nil && !config.SnapshotMetadataOnly {
		csi.RegisterControllerServer(server, config.Controller)
		if config.GroupSnapshots {
			csi.RegisterGroupControllerServer(server, config.Controller)
		}
	}
	if config.Controller != nil && config.SnapshotMetadata && config.StartController == nil {
		csi.RegisterSnapshotMetadataServer(server, metadataServer{controller: config.Controller})
	}
	if config.Node != nil {
		csi.RegisterNodeServer(server, config.Node)
	}
	return server
}

// interceptor does what every call needs: its code, its log line and its metrics.
type interceptor struct {
	config  ServerConfig
	metrics *operationMetrics

	starting sync.Mutex
	started  bool
}

// admit decides whether a call reaches the controller service.
func (i *interceptor) admit(method string) error {
	if start := i.config.StartController; start != nil {
		i.starting.Lock()
		defer i.starting.Unlock()
		if !i.started {
			controller, err := start()
			if err != nil {
				return err
			}
			i.config.Controller.config, i.started = controller.config, true
		}
	}
	if strings.HasSuffix(method, "ControllerGetCapabilities") {
		return nil
	}
	return i.config.whyNoAzure()
}

func (i *interceptor) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	began, method := time.Now(), path.Base(info.FullMethod)
	ctx, op := beginOperation(ctx, req)
	defer func() {
		if p := recover(); p != nil {
			reply, err = nil, i.recovered(ctx, method, p)
		}
		i.metrics.observe(op, time.Since(began), err == nil)
		err = i.finish(ctx, info.FullMethod, req, reply, err, time.Since(began))
	}()
	if strings.HasPrefix(info.FullMethod, "/csi.v1.Controller/") || strings.HasPrefix(info.FullMethod, "/csi.v1.GroupController/") {
		if err := i.admit(method); err != nil {
			return nil, err
		}
	}
	return handler(ctx, req)
}

// finish counts and logs a call that has ended, and returns its error as gRPC sends it.
func (i *interceptor) finish(ctx context.Context, fullMethod string, req, reply any, cause error, took time.Duration) error {
	method := path.Base(fullMethod)
	err := toStatus(method, cause)
	// Sidecars call a method that is not offered to find that out, and its error has no reason.
	if err != nil && status.Code(err) != codes.Unimplemented {
		i.metrics.failures.WithLabelValues(method, string(reason.Of(cause))).Inc()
	}
	if i.config.RecordCall != nil {
		i.config.RecordCall(fullMethod, err, took)
	}
	i.log(ctx, method, req, reply, cause, status.Code(err), took)
	return err
}

// recovered turns a panic into an error: one bad call must not take the other volumes' work down with it.
func (i *interceptor) recovered(ctx context.Context, method string, p any) error {
	i.config.Logger.ErrorContext(ctx, "panic", "method", method, "value", p, "stack", string(debug.Stack()))
	return fmt.Errorf("bug in %s: %v", method, p)
}

// log writes one line for the call, with its error unabridged. Only a debug log has the whole request.
func (i *interceptor) log(ctx context.Context, method string, req, reply any, err error, code codes.Code, took time.Duration) {
	level := slog.LevelInfo
	if err != nil {
		level = slog.LevelWarn
	} else if routine := method == "Probe" || strings.Contains(method, "Get") || strings.HasPrefix(method, "List"); routine && !strings.HasPrefix(method, "GetMetadata") {
		level = slog.LevelDebug
	}
	attrs := []slog.Attr{slog.String("method", method)}
	add := func(key, text string) {
		if text != "" {
			attrs = append(attrs, slog.String(key, azure.WithoutQuery(text)))
		}
	}
	if r, ok := req.(interface{ GetName() string }); ok {
		add("name", r.GetName())
	}
	if r, ok := req.(interface{ GetVolumeId() string }); ok {
		add("volume", r.GetVolumeId())
	}
	if r, ok := req.(interface{ GetSnapshotId() string }); ok {
		add("snapshot", r.GetSnapshotId())
	}
	if r, ok := req.(interface{ GetGroupSnapshotId() string }); ok {
		add("group", r.GetGroupSnapshotId())
	}
	if r, ok := req.(*csi.GetMetadataDeltaRequest); ok {
		add("snapshot", r.GetTargetSnapshotId())
		add("base", r.GetBaseSnapshotId())
	}
	if r, ok := req.(interface{ GetNodeId() string }); ok {
		add("node", r.GetNodeId())
	}
	if r, ok := reply.(*csi.ControllerPublishVolumeResponse); ok {
		add("lun", r.GetPublishContext()[cluster.LUNKey])
	}
	attrs = append(attrs, slog.String("code", code.String()), slog.Duration("took", took.Round(time.Millisecond)))
	if err != nil {
		attrs = append(attrs, slog.String("error", reason.Text(err)))
	}
	if i.config.Logger.Enabled(ctx, slog.LevelDebug) {
		attrs = append(attrs, slog.String("request", redact(req)))
	}
	i.config.Logger.LogAttrs(ctx, level, "csi call", attrs...)
}

// jsonText matches the inside of a JSON string.
const jsonText = `(?:[^"\\]|\\.)*`

var (
	urlQuery = regexp.MustCompile(`\?` + jsonText)
	// The kubelet can put service account tokens in a volume's context, and the CSI spec calls mount flags sensitive.
	sensitiveField = regexp.MustCompile(`("[^"]*(?i:token|secret|password|mount_flags)[^"]*":)(?:"` + jsonText + `"|\[(?:"` + jsonText + `",?)*\])`)
)

// redact renders a request as JSON without its secrets. protosanitizer knows only the fields that
// the CSI spec marks, but any handle, parameter or context can hold a URL whose query is a signature.
func redact(req any) string {
	text := protosanitizer.StripSecrets(req).String()
	return sensitiveField.ReplaceAllString(urlQuery.ReplaceAllString(text, "?[hidden]"), `$1"***stripped***"`)
}
