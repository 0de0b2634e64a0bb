package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/release"
)

// shutdownGrace is how long running calls get to end by themselves, and then again to send their answers.
const shutdownGrace = 2 * time.Second

var errLeaseLost = errors.New("the Lease was lost, and another controller may take over")

// serveCSI serves until ctx ends or lost is closed. It calls stopWork before it returns.
func (p *process) serveCSI(ctx context.Context, config driver.ServerConfig, lost <-chan struct{}, stopWork func()) error {
	tracing, stopTracing, err := p.startTracing(ctx)
	if err != nil {
		stopWork()
		return err
	}
	defer stopTracing()
	listener, err := listen(p.endpoint)
	if err != nil {
		stopWork()
		return fmt.Errorf("--endpoint %q: %w", p.endpoint, err)
	}
	config.DriverName, config.Version, config.Logger, config.Metrics = p.driverName, release.Version(version), p.log, p.metrics
	config.OfflineExpansionOnly, config.SnapshotMetadata = !p.disks.onlineResize, p.disks.snapshotMetadata || p.disks.snapshotMetadataOnly
	config.GroupSnapshots = p.groups.enabled
	stopping := make(chan struct{})
	config.RecordCall, config.Stopping = p.calls.RecordMetrics, stopping
	server := driver.NewServer(config, tracing...)
	failed, drained := make(chan error, 1), make(chan struct{})
	go func() { failed <- server.Serve(listener) }()
	p.log.Info("serving", "endpoint", p.endpoint)

	select {
	case err = <-failed:
	case <-lost:
		err = errLeaseLost
	case <-ctx.Done():
	}
	p.log.Info("stopping")
	close(stopping)
	go func() {
		server.GracefulStop()
		close(drained)
	}()
	await := func() {
		select {
		case <-drained:
		case <-time.After(shutdownGrace):
		}
	}
	if err == nil {
		await()
	}
	stopWork()
	await()
	return err
}

func listen(endpoint string) (net.Listener, error) {
	scheme, address, _ := strings.Cut(endpoint, "://")
	switch {
	case address == "":
	case strings.EqualFold(scheme, "tcp"):
		return net.Listen("tcp", address)
	case strings.EqualFold(scheme, "unix"):
		// As upstream does, read unix://tmp/csi.sock as /tmp/csi.sock.
		return listenUnix(filepath.Join("/", address))
	}
	return nil, errors.New("it must be unix:///path or tcp://host:port")
}

// socket removes its file on Close, unless a successor has put its own there.
type socket struct {
	*net.UnixListener
	path string
	file fs.FileInfo
}

func listenUnix(path string) (net.Listener, error) {
	if old, err := os.Lstat(path); err == nil && !old.IsDir() {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	file, err := os.Lstat(path)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return socket{listener, path, file}, nil
}

func (s socket) Close() error {
	if now, err := os.Lstat(s.path); err == nil && os.SameFile(now, s.file) {
		_ = os.Remove(s.path) // The next start removes it otherwise.
	}
	return s.UnixListener.Close()
}
