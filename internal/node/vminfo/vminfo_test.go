package vminfo

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
	"github.com/azdisk/azdisk-csi/internal/node/imds"
)

type labels = map[string]string

var errDown = errors.New("it is down")

func TestZone(t *testing.T) {
	const unknown = "an error"
	zonal, labelled := &imds.Instance{Location: "eastus2", Zone: "1"}, labels{zoneLabel: "WestUS3-2"}
	for name, c := range map[string]struct {
		options Options
		facts   nodeFacts
		want    string
	}{
		"metadata before the label":    {facts: nodeFacts{instance: zonal, labels: labelled}, want: "eastus2-1"},
		"metadata says no zone":        {facts: nodeFacts{instance: &imds.Instance{Location: "eastus2"}, labels: labelled}},
		"the label by choice":          {Options{PreferLabels: true}, nodeFacts{instance: zonal, labels: labelled}, "westus3-2"},
		"no label to prefer":           {Options{PreferLabels: true}, nodeFacts{instance: zonal}, "eastus2-1"},
		"the label without metadata":   {facts: nodeFacts{metadataErr: errDown, labels: labelled}, want: "westus3-2"},
		"a fault domain is no zone":    {facts: nodeFacts{metadataErr: errDown, labels: labels{zoneLabel: "1"}}},
		"a size and no zone label":     {facts: nodeFacts{metadataErr: errDown, labels: labels{instanceTypeLabel: "Standard_D2s_v3"}}},
		"zones turned off":             {options: Options{IgnoreZones: true}, facts: nodeFacts{instance: zonal}},
		"both sources turned off":      {facts: nodeFacts{metadataErr: imds.ErrOff, kubeErr: errNoKubernetes}},
		"metadata down, no Kubernetes": {facts: nodeFacts{metadataErr: errDown, kubeErr: errNoKubernetes}, want: unknown},
		"metadata off, no labels yet":  {facts: nodeFacts{metadataErr: imds.ErrOff}, want: unknown},
		"metadata without a location":  {facts: nodeFacts{instance: &imds.Instance{Zone: "1"}, kubeErr: errDown}, want: unknown},
	} {
		got, err := (&VM{Options: c.options}).zone(c.facts)
		if fault.Is(err, fault.Unavailable) {
			got, err = unknown, nil
		}
		if got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestAttachLimit(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	records := identity.NewStore(t.TempDir(), log)
	if err := errors.Join(records.Save(identity.Record{VolumeID: "staged", StagingPath: "/a"}), records.Save(identity.Record{VolumeID: "unstaged"})); err != nil {
		t.Fatal(err)
	}
	// with is a VM of 16 slots.
	with := func(disks ...string) *imds.Instance {
		vm := &imds.Instance{Size: "Standard_D8s_v3", DataDisks: map[int]string{}}
		for lun, id := range disks {
			vm.DataDisks[lun] = id
		}
		return vm
	}
	fourSlots := labels{instanceTypeLabel: "Standard_D2s_v3"}
	for name, c := range map[string]struct {
		options Options
		facts   nodeFacts
		want    int64
	}{
		"metadata before the label":       {facts: nodeFacts{instance: with(), labels: fourSlots}, want: 16},
		"the label by choice":             {Options{PreferLabels: true}, nodeFacts{instance: with(), labels: fourSlots}, 4},
		"the label without metadata":      {facts: nodeFacts{labels: fourSlots}, want: 4},
		"no size at all":                  {want: 2},
		"a set limit":                     {Options{AttachLimit: new(int64(0))}, nodeFacts{instance: with("etcd")}, 0},
		"ours are attached or staged":     {facts: nodeFacts{instance: with("etcd", "vhd", "staged"), attached: []string{"VHD?sig=x"}}, want: 15},
		"Kubernetes outranks a name":      {facts: nodeFacts{instance: with("pvc-1", "unstaged")}, want: 15},
		"names count without Kubernetes":  {facts: nodeFacts{instance: with("etcd", "pvc-1", "k-dynamic-pvc-2", "unstaged"), kubeErr: errDown}, want: 15},
		"reserved slots hold other disks": {Options{ReservedSlots: 3}, nodeFacts{instance: with("etcd")}, 13},
		"more other disks than reserved":  {Options{ReservedSlots: 1}, nodeFacts{instance: with("etcd", "logs")}, 14},
		"never zero by accident":          {Options{ReservedSlots: 16}, nodeFacts{instance: with()}, 1},
	} {
		if got := (&VM{Options: c.options, Records: records, Logger: log}).attachLimit(c.facts); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
