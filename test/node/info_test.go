package node_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/vminfo"
	"github.com/azdisk/azdisk-csi/internal/plugin"
)

const (
	zoneLabel = "topology.kubernetes.io/zone"
	sizeLabel = "node.kubernetes.io/instance-type"
)

type labels = map[string]string

func kubernetes(labels labels, attached ...string) func(context.Context) (labels, []string, error) {
	return func(context.Context) (map[string]string, []string, error) { return labels, attached, nil }
}

func infoNode(t *testing.T, m *metadata, config plugin.NodeOptions) *driver.Node {
	config.NodeID, config.StateDir = "node-1", t.TempDir()
	if m != nil {
		config.MetadataEndpoint = m.url
	}
	running, err := plugin.NewNode(config)
	must(t, err)
	t.Cleanup(running.Close)
	return running.Service
}

func TestNodeInfo(t *testing.T) {
	t.Parallel()
	foreignAndOurs := map[int]string{0: diskID("etcd"), 1: diskID("pvc-1"), 2: diskID("pvc-2")}
	labelled := kubernetes(labels{zoneLabel: "westus3-2", sizeLabel: "Standard_D2s_v3"})
	for name, c := range map[string]struct {
		vm        vminfo.Options
		compute   map[string]any
		disks     map[int]string
		off, down bool
		id, zone  string
		limit     int64
		warning   string
	}{
		"zonal":               {zone: "eastus2-1", limit: 16},
		"in no zone":          {compute: map[string]any{"zone": "", "platformFaultDomain": "1"}, limit: 16},
		"odd region spelling": {compute: map[string]any{"location": "East US 2", "zone": "4"}, zone: "eastus2-4", limit: 16},
		"zones turned off":    {vm: vminfo.Options{IgnoreZones: true}, limit: 16},

		"metadata before labels":       {vm: vminfo.Options{KubeNode: labelled}, zone: "eastus2-1", limit: 16},
		"labels by choice":             {vm: vminfo.Options{KubeNode: labelled, PreferLabels: true}, zone: "westus3-2", limit: 4},
		"labels when metadata is down": {vm: vminfo.Options{KubeNode: labelled}, down: true, zone: "westus3-2", limit: 4},
		"a fault domain is no zone":    {vm: vminfo.Options{KubeNode: kubernetes(labels{zoneLabel: "1", sizeLabel: "standard_d4s_v3"})}, off: true, limit: 8},
		"no source at all":             {off: true, limit: 2, warning: "size is unknown"},

		"a foreign disk":              {disks: map[int]string{0: diskID("etcd")}, zone: "eastus2-1", limit: 15},
		"a foreign disk beside ours":  {disks: foreignAndOurs, zone: "eastus2-1", limit: 15},
		"ours as Kubernetes has them": {vm: vminfo.Options{KubeNode: kubernetes(nil, strings.ToUpper(diskID("etcd")))}, disks: foreignAndOurs, zone: "eastus2-1", limit: 14},
		"reserved slots":              {vm: vminfo.Options{ReservedSlots: 3}, disks: foreignAndOurs, zone: "eastus2-1", limit: 13},
		"never zero by accident":      {vm: vminfo.Options{ReservedSlots: 99}, zone: "eastus2-1", limit: 1, warning: "no disk slot"},
		"a set limit":                 {vm: vminfo.Options{AttachLimit: new(int64(5))}, disks: foreignAndOurs, zone: "eastus2-1", limit: 5},
		"an unknown size":             {compute: map[string]any{"vmSize": "Standard_D4s_v99"}, zone: "eastus2-1", limit: 4, warning: "Standard_D4s_v99"},

		"ID of a scale-set instance": {vm: vminfo.Options{NodeIDFromMetadata: true}, compute: map[string]any{"name": "my_pool_71", "vmScaleSetName": "my_pool"}, id: "my_pool00001z", zone: "eastus2-1", limit: 16},
		"ID of a plain VM":           {vm: vminfo.Options{NodeIDFromMetadata: true}, compute: map[string]any{"name": "vm_7"}, id: "vm_7", zone: "eastus2-1", limit: 16},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMetadata(t)
			maps.Copy(m.compute, c.compute)
			maps.Copy(m.disks, c.disks)
			if c.down {
				m.answerWith(http.StatusInternalServerError)
			}
			if c.off {
				m = nil
			}
			var log strings.Builder
			config := plugin.NodeOptions{VM: c.vm, Logger: slog.New(slog.NewTextHandler(&log, nil))}
			info, err := infoNode(t, m, config).NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
			must(t, err)
			segments := labels{"topology.disk.csi.azure.com/zone": c.zone}
			if c.zone != "" {
				segments[zoneLabel] = c.zone
			}
			if info.GetNodeId() != cmp.Or(c.id, "node-1") || info.GetMaxVolumesPerNode() != c.limit || !maps.Equal(info.GetAccessibleTopology().GetSegments(), segments) {
				t.Fatalf("got %v, want a limit of %d and %v", info, c.limit, segments)
			}
			if !strings.Contains(log.String(), c.warning) || c.warning == "" && log.Len() > 0 {
				t.Fatalf("want the warning %q, got: %s", c.warning, &log)
			}
		})
	}
}

func TestTheZoneIsNeverGuessed(t *testing.T) {
	t.Parallel()
	for name, kubeNode := range map[string]func(context.Context) (labels, []string, error){
		"no Kubernetes":    nil,
		"no labels yet":    kubernetes(labels{}),
		"a failing server": func(context.Context) (labels, []string, error) { return nil, nil, errors.New("forbidden") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMetadata(t)
			m.answerWith(http.StatusGone)
			service := infoNode(t, m, plugin.NodeOptions{VM: vminfo.Options{KubeNode: kubeNode}})
			wantError(t, errorOf(service.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})), fault.Unavailable, "zone is unknown")
			m.answerWith(http.StatusOK)
			info, err := service.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
			if err != nil || info.GetAccessibleTopology().GetSegments()[zoneLabel] != "eastus2-1" {
				t.Fatalf("after metadata recovered: %v, %v", info, err)
			}
		})
	}
}

func TestAStagedVolumeCountsAsOursWhateverItsName(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.metadata.list(0, diskID("foreign"))
	_, v := n.newVolume("static", block, 1)
	must(t, v.stage())
	n.restart()
	info, err := n.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	if err != nil || info.GetMaxVolumesPerNode() != 15 {
		t.Fatalf("got %v, %v; want a limit of 15", info, err)
	}
}

func TestADiskThatHasBeenUnstagedIsStillOurs(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(c *plugin.NodeOptions) { c.VM.KubeNode = kubernetes(nil) })
	n.metadata.list(0, diskID("foreign"))
	n.usedVolume("leaving", block, 1)
	_, torn := n.usedVolume("torn", block, 2)
	writeFile(t, torn.recordPath(), "")
	info, err := n.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	if err != nil || info.GetMaxVolumesPerNode() != 15 {
		t.Fatalf("got %v, %v; want a limit of 15", info, err)
	}
}
