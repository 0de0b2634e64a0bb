package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/azure/credential"
	"github.com/azdisk/azdisk-csi/internal/plugin"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/vmset"
)

// stage is the simulator and the plugins. They run in this process, so that the demo
// needs no second binary, but talk as they would apart: HTTPS to Azure, and CSI over sockets.
type stage struct {
	dir        string
	cloud      *sim.Cloud
	azureURL   string
	controller csi.ControllerClient
	nodes      []node
	undo       []func() error
}

type node struct {
	sim.Node
	// plugin is nil when only the controller's half runs.
	plugin          csi.NodeClient
	staging, target string
}

// whyNoDevices says what keeps the demo from using real block devices, or returns "".
func whyNoDevices() string {
	if os.Geteuid() != 0 {
		return "they need root"
	}
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return "this machine offers no loop devices"
	}
	_ = control.Close() // It was only a test.
	for _, program := range []string{"mount", "blkid", "mkfs.ext4"} {
		if _, err := exec.LookPath(program); err != nil {
			return program + " is not on the PATH"
		}
	}
	return ""
}

// start leaves what it has made in s.undo, also when it fails.
func (s *stage) start(ctx context.Context, timing sim.Timing, devices bool) (err error) {
	if s.dir, err = os.MkdirTemp("", "azdisk-demo-"); err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { return os.RemoveAll(s.dir) })
	options := sim.Options{Timing: timing}
	if devices {
		options.DataDir = filepath.Join(s.dir, "azure")
	}
	s.cloud = sim.New(options)
	s.undo = append(s.undo, s.cloud.Close)
	for _, spec := range []sim.NodeSpec{{Kind: sim.Uniform, Pool: "pool"}, {Kind: sim.AvailabilitySet, Pool: "avset", Name: "vm-0"}} {
		vm, err := s.cloud.AddNode(spec)
		if err != nil {
			return err
		}
		n := node{Node: vm}
		if devices {
			if err := s.startNode(&n); err != nil {
				return fmt.Errorf("start node %s: %w", vm.ComputerName, err)
			}
		}
		s.nodes = append(s.nodes, n)
	}
	return s.startController(ctx)
}

func (s *stage) startController(ctx context.Context) error {
	server, err := s.cloud.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	s.azureURL, s.undo = server.URL, append(s.undo, server.Close)
	written, err := server.WriteConfig(s.dir, nil)
	if err != nil {
		return err
	}
	// Only the simulator's variables count: the user's own could name real credentials.
	environment := map[string]string{}
	for _, pair := range written.Env {
		name, text, _ := strings.Cut(pair, "=")
		environment[name] = text
	}
	cloud, err := (&config.Source{Getenv: func(name string) string { return environment[name] }}).Load(ctx)
	if err != nil {
		return err
	}
	transport := server.Client().Transport
	authorizer, err := credential.New(cloud, credential.Options{Transport: transport})
	if err != nil {
		return err
	}
	client, err := azure.NewClient(azure.Options{Endpoint: cloud.ResourceManager(), Authorizer: authorizer, Transport: transport, UserAgent: "azdisk-demo"})
	if err != nil {
		return err
	}
	controller := plugin.NewController(plugin.Options{Client: client, Cloud: cloud, ForceDetachAfter: vmset.DefaultForceDetachAfter})
	s.undo = append(s.undo, func() error { controller.Close(); client.Close(); return nil })
	connection, err := s.serve("controller", driver.ServerConfig{Controller: controller.Service})
	s.controller = csi.NewControllerClient(connection)
	return err
}

func (s *stage) startNode(n *node) error {
	metadata, err := s.cloud.ListenMetadata(n.ID, "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.undo = append(s.undo, metadata.Close)
	home := filepath.Join(s.dir, n.ComputerName)
	n.staging, n.target = filepath.Join(home, "staging"), filepath.Join(home, "pod")
	if err := os.MkdirAll(n.staging, 0o750); err != nil {
		return err
	}
	running, err := plugin.NewNode(plugin.NodeOptions{
		NodeID: n.ComputerName, StateDir: filepath.Join(home, "state"), SysRoot: n.SysRoot, DevRoot: n.DevRoot, MetadataEndpoint: metadata.URL,
	})
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { running.Close(); return unmountAll(n.target, n.staging) })
	connection, err := s.serve(n.ComputerName, driver.ServerConfig{Node: running.Service})
	n.plugin = csi.NewNodeClient(connection)
	return err
}

// unmountAll removes what an interrupted demo has left mounted.
func unmountAll(paths ...string) (err error) {
	for _, path := range paths {
		if failure := unix.Unmount(path, unix.MNT_DETACH); failure != nil && !errors.Is(failure, unix.EINVAL) && !errors.Is(failure, unix.ENOENT) {
			err = errors.Join(err, fmt.Errorf("unmount %s: %w", path, failure))
		}
	}
	return err
}

func (s *stage) serve(name string, config driver.ServerConfig) (*grpc.ClientConn, error) {
	socket := filepath.Join(s.dir, name+".sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("%w; if the path is too long, set TMPDIR to a shorter one", err)
	}
	server := driver.NewServer(config, grpc.WaitForHandlers(true))
	go func() { _ = server.Serve(listener) }() // A failure shows in the first call.
	s.undo = append(s.undo, func() error { server.Stop(); return nil })
	connection, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err == nil {
		s.undo = append(s.undo, connection.Close)
	}
	return connection, err
}

func (s *stage) close() (err error) {
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	return err
}
