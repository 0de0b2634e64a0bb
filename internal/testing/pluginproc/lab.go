// Package pluginproc runs the built plugin, as separate processes, against a simulator on loopback.
package pluginproc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

var binDir string

// Main is the TestMain of a package that uses the lab.
func Main(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "azdisk-bin-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binDir)
	m.Run()
}

var build = sync.OnceValues(func() (string, error) {
	if binDir == "" {
		return "", errors.New("TestMain must call lab.Main")
	}
	path := filepath.Join(binDir, "azdisk-csi")
	args := []string{"build", "-o", path}
	// The plugin is checked for races whenever the test is.
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.Command("go", append(args, "github.com/azdisk/azdisk-csi/cmd/azdisk-csi")...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the plugin: %w\n%s", err, output)
	}
	return path, nil
})

// Binary builds the plugin, once for the test process, and returns its path.
func Binary(tb testing.TB) string {
	tb.Helper()
	path, err := build()
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

// Lab is a simulated Azure that plugins can be started against. It ends with its test.
type Lab struct {
	*sim.Cloud
	// Dir is short enough to hold sockets.
	Dir    string
	Config sim.Config
	tb     testing.TB
}

// New starts a simulator. With devices, which needs root, disks are loop devices.
func New(tb testing.TB, options sim.Options, devices bool) *Lab {
	tb.Helper()
	l := &Lab{tb: tb}
	var err error
	l.Dir, err = os.MkdirTemp("", "lab")
	l.check(err)
	tb.Cleanup(func() { l.check(os.RemoveAll(l.Dir)) })
	if devices {
		options.DataDir = filepath.Join(l.Dir, "azure")
		// Labs share a kernel, and mkfs.btrfs refuses a UUID that another lab's disk has.
		options.Seed = rand.Uint64()
	}
	l.Cloud = sim.New(options)
	tb.Cleanup(func() { l.check(l.Close()) })
	server, err := l.Listen("127.0.0.1:0")
	l.check(err)
	tb.Cleanup(func() { l.check(server.Close()) })
	l.Config, err = server.WriteConfig(l.Dir, nil)
	l.check(err)
	return l
}

func (l *Lab) check(err error) {
	l.tb.Helper()
	if err != nil {
		l.tb.Fatal(err)
	}
}

// VM adds a node to the simulator.
func (l *Lab) VM(spec sim.NodeSpec) sim.Node {
	l.tb.Helper()
	node, err := l.AddNode(spec)
	l.check(err)
	return node
}

// StartController starts a controller that knows only this simulator.
func (l *Lab) StartController(flags ...string) *Plugin {
	l.tb.Helper()
	return l.Start(l.Config.Env, flags...)
}

// StartNode starts the node plugin of a VM, with its devices and instance metadata and no credentials.
func (l *Lab) StartNode(node sim.Node, flags ...string) *Plugin {
	l.tb.Helper()
	metadata, err := l.ListenMetadata(node.ID, "127.0.0.1:0")
	l.check(err)
	l.tb.Cleanup(func() { l.check(metadata.Close()) })
	return l.Start(nil, append([]string{
		"--nodeid=" + node.ComputerName, "--sys-root=" + node.SysRoot, "--dev-root=" + node.DevRoot,
		"--metadata-endpoint=" + metadata.URL, l.stateDirFlag(node),
	}, flags...)...)
}

// StartThawGuard starts the process without which a VM's node plugin does not freeze.
func (l *Lab) StartThawGuard(node sim.Node) *Plugin {
	l.tb.Helper()
	guard := l.Launch(nil, "--thaw-guard", l.stateDirFlag(node))
	l.Eventually("the thaw guard", func() bool { return strings.Contains(guard.Log(), "guarding") })
	return guard
}

func (l *Lab) stateDirFlag(node sim.Node) string {
	return "--state-dir=" + filepath.Join(l.Dir, "state-"+node.ComputerName)
}

// ServeKubernetes serves an API on loopback, and returns the flag that points a plugin at it.
func (l *Lab) ServeKubernetes(api http.Handler) (_ *httptest.Server, flag string) {
	l.tb.Helper()
	server, path := httptest.NewServer(api), filepath.Join(l.Dir, "kubeconfig")
	l.tb.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	l.check(fakekube.WriteKubeconfig(path, server.URL))
	return server, "--kubeconfig=" + path
}
