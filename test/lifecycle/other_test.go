package lifecycle

import (
	"flag"
	"net"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
)

var (
	otherBinary = flag.String("other", "", "another driver's binary")
	examplesDir = flag.String("examples", "", "a folder of YAML and Markdown files with example classes")
)

func needOtherDriver(t *testing.T) {
	if *otherBinary == "" {
		t.Skip("needs another driver's binary; run `make takeover OTHER=/path`")
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, link := range interfaces {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			t.Fatal("the other driver may only run in a network with nothing but loopback; use `make takeover`")
		}
	}
}

// vendor starts one driver's plugins.
type vendor struct {
	name       string
	controller func(l *pluginproc.Lab, flags ...string) *pluginproc.Plugin
	node       func(c *cluster, vm sim.Node) *pluginproc.Plugin
}

var (
	azdisk = vendor{"azdisk", (*pluginproc.Lab).StartController, func(c *cluster, vm sim.Node) *pluginproc.Plugin { return c.azure.StartNode(vm) }}
	other  = vendor{"other", startOtherController, startOtherNode}
)

func startOtherController(l *pluginproc.Lab, flags ...string) *pluginproc.Plugin {
	return l.StartOther(l.Config.Env, append([]string{*otherBinary, "--allow-empty-cloud-config=false"}, flags...)...)
}

// withOwnDevices gives a command the VM's /dev, and hides this machine's SCSI devices.
// Its other mounts still reach the test, as a node plugin's reach the kubelet.
const withOwnDevices = `set -e
mount --make-rprivate /dev
mount --make-rprivate /sys
for dir in /sys/class/scsi_host /sys/bus/scsi; do
	if [ -d $dir ]; then mount -t tmpfs none $dir; fi
done
for name in null zero urandom; do
	[ -e "$0/$name" ] || cp -a /dev/$name "$0"
done
mount --bind "$0" /dev
exec "$@"`

func startOtherNode(c *cluster, vm sim.Node) *pluginproc.Plugin {
	return c.azure.StartOther(nil, "unshare", "--mount", "--propagation=unchanged", "sh", "-c", withOwnDevices, vm.DevRoot,
		*otherBinary, "--nodeid="+vm.ComputerName, "--remove-not-ready-taint=false")
}

// kubeconfigFlag serves a Kubernetes API that knows the VM as a node.
func (c *cluster) kubeconfigFlag(vm sim.Node) string {
	api := fakekube.New(fakekube.Options{})
	api.Put(fakekube.Node(vm.ComputerName, vm.ProviderID, vm.PrivateIP))
	server := httptest.NewServer(api)
	c.Cleanup(server.Close)
	path := filepath.Join(c.azure.Dir, "kubeconfig")
	c.ok(fakekube.WriteKubeconfig(path, server.URL))
	return "--kubeconfig=" + path
}

// swapTo ends the running plugins, as an upgrade does, and starts another driver's.
func (c *cluster) swapTo(next vendor, vm sim.Node, kubeconfig string) {
	if c.controller != nil {
		c.controller.Signal(unix.SIGKILL)
		c.nodes[vm.ID].Signal(unix.SIGKILL)
	}
	c.controller, c.nodes[vm.ID] = next.controller(c.azure, kubeconfig), next.node(c, vm)
}
