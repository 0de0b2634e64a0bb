// Package kube is the only door to Kubernetes, for the plugin and the CLI alike.
//
// API wraps client-go's typed clients, and objects.go has the rules for reading their objects. Client is the
// plugin's side: cached views of the cluster, events and the Lease.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ErrNoCluster means that no kubeconfig was given and the process is not in a pod.
var ErrNoCluster = errors.New("no Kubernetes API: not in a pod, and no kubeconfig given")

const (
	// client-go's own 5 a second would delay a cold start that asks for many nodes.
	defaultQPS   = 100
	defaultBurst = 200

	requestTimeout = 10 * time.Second
)

// Options says how to reach the API.
type Options struct {
	// Kubeconfig is a file's path. If empty, the pod's service account is used.
	Kubeconfig string
	// QPS and Burst limit requests. Zero picks a default.
	QPS   float32
	Burst int

	UserAgent  string
	DriverName string
	Logger     *slog.Logger
}

// Client talks to one cluster on behalf of one CSI driver.
type Client struct {
	api API
	// watched and leases have no rate limit, so that a busy controller cannot hold up the lists that would
	// answer its reads, or starve its own Lease. Each informer has one request in flight at most.
	watched API
	leases  coordinationclient.LeasesGetter
	// anonymous has none of our credentials, for asking about other people's.
	anonymous [2]API
	driver    string
	log       *slog.Logger
}

// Connect prepares a client. It makes no request.
func Connect(opts Options) (*Client, error) {
	config, err := loadConfig(opts.Kubeconfig)
	if err != nil {
		return nil, err
	}
	return NewClient(config, opts)
}

// NewClient is Connect for a caller that has the connection's settings.
func NewClient(config *rest.Config, opts Options) (_ *Client, err error) {
	config.UserAgent = opts.UserAgent
	config.QPS = cmp.Or(opts.QPS, defaultQPS)
	config.Burst = cmp.Or(opts.Burst, defaultBurst)

	c := &Client{driver: opts.DriverName, log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))}
	if c.api, err = NewAPI(config, requestTimeout); err != nil {
		return nil, err
	}
	anonymous := rest.AnonymousClientConfig(config)
	anonymous.Transport, anonymous.QPS, anonymous.Burst = config.Transport, reviewQPS, reviewBurst
	for i := range c.anonymous {
		if c.anonymous[i], err = NewAPI(anonymous, requestTimeout); err != nil {
			return nil, err
		}
	}
	config.QPS, config.ContentType = -1, runtime.ContentTypeJSON
	if c.watched, err = NewAPI(config, requestTimeout); err != nil {
		return nil, err
	}
	if c.leases, err = coordinationclient.NewForConfig(config); err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	return c, nil
}

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("load kubeconfig %q: %w", kubeconfig, err)
		}
		return config, nil
	}
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, ErrNoCluster
	}
	if err != nil {
		return nil, fmt.Errorf("load the pod's service account: %w", err)
	}
	return config, nil
}

// libraryLog shows client-go's errors, shows its news only as debug output, and drops its chatter.
func (c *Client) libraryLog() logr.Logger {
	return logr.FromSlogHandler(c.log.Handler()).V(int(slog.LevelInfo - slog.LevelDebug))
}

// Secret returns one key of a Secret. It is not found if either is absent.
func (c *Client) Secret(ctx context.Context, namespace, name, key string) (data []byte, found bool, err error) {
	return c.api.Secret(ctx, namespace, name, key)
}

// handle is empty for another driver's volume.
func (c *Client) handle(spec *corev1.PersistentVolumeSpec) string {
	return VolumeOf(spec).handleFor(c.driver)
}

func (c *Client) attachmentName(volumeID, node string) string {
	return AttachmentName(VolumeRef{c.driver, volumeID}, node)
}
