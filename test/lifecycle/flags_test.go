package lifecycle

import (
	"fmt"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
)

func TestEachFlagWithdrawsItsOwnCapability(t *testing.T) {
	l := pluginproc.New(t, sim.Options{}, false)
	flags := values{"LIST_VOLUMES": "--enable-list-volumes=false", "LIST_SNAPSHOTS": "--enable-list-snapshots=false", "ONLINE": "--enable-disk-online-resize=false"}
	for withdrawn, flag := range flags {
		plugin := l.StartController(flag)
		offered := fmt.Sprint(plugin.ControllerGetCapabilities(t.Context(), &csi.ControllerGetCapabilitiesRequest{})) +
			fmt.Sprint(plugin.GetPluginCapabilities(t.Context(), &csi.GetPluginCapabilitiesRequest{}))
		for capability := range flags {
			if strings.Contains(offered, capability) == (capability == withdrawn) {
				t.Errorf("%s is wrong with %s: %s", capability, flag, offered)
			}
		}
	}
}
