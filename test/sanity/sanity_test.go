// Package sanity runs csi-sanity against the built plugin, with real mounts.
package sanity

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func TestMain(m *testing.M) { pluginproc.Main(m) }

// notAdvertised are the only reasons for which a spec may be skipped.
var notAdvertised = []string{
	"ControllerPublishVolume.readonly field not supported",
	"GetCapacity not supported",
	"NodeGetStorageHealth not supported",
	"SNAPSHOT_ACCESSIBILITY_CONSTRAINTS not supported",
}

// Each scene has a node of another kind. xfs and btrfs can grow while mounted even where the tests lack CAP_SYS_RESOURCE.
var scenes = []struct {
	name       string
	node       sim.NodeSpec
	accessType string
	fsType     string
}{
	{"Uniform instance, xfs", sim.NodeSpec{Kind: sim.Uniform, Pool: "uniform", Size: "Standard_D2s_v3"}, "mount", "xfs"},
	{"Flexible VM on NVMe, btrfs", sim.NodeSpec{Kind: sim.Flexible, Pool: "flexible", Size: "Standard_D2ds_v6"}, "mount", "btrfs"},
	{"availability-set VM, xfs", sim.NodeSpec{Kind: sim.AvailabilitySet, Pool: "avset", Name: "vm-0", Size: "Standard_D2s_v3"}, "mount", "xfs"},
	{"standalone VM, raw block", sim.NodeSpec{Name: "vm-1", Size: "Standard_D2s_v3"}, "block", ""},
}

// wellFormedIDs makes the specs about absent volumes reach Azure, instead of failing to parse.
type wellFormedIDs struct{ sanity.DefaultIDGenerator }

func (g wellFormedIDs) GenerateUniqueValidVolumeID() string {
	return sim.DiskID(g.DefaultIDGenerator.GenerateUniqueValidVolumeID())
}

func TestSanity(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedPrograms(t, "mount", "blkid", "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs")
	// The suite writes to one VM far more often than Azure's four times a minute.
	l := pluginproc.New(t, sim.Options{NoThrottling: true}, true)
	api := fakekube.New(fakekube.Options{Full: true})
	_, kubeconfig := l.ServeKubernetes(api)
	flags := []string{kubeconfig, "--enable-group-snapshots", "--remove-not-ready-taint=false"}
	controller := l.StartController(flags...)
	for _, scene := range scenes {
		vm := l.VM(scene.node)
		api.Put(fakekube.Node(vm.ComputerName, vm.ProviderID, ""))
		config := sanity.NewTestConfig()
		config.Address, config.ControllerAddress = "unix://"+l.StartNode(vm, flags...).Socket, "unix://"+controller.Socket
		config.TargetPath, config.StagingPath = filepath.Join(l.Dir, "target"), filepath.Join(l.Dir, "staging")
		config.TestVolumeSize, config.TestVolumeAccessType, config.TestNodeVolumeAttachLimit = 1<<30, scene.accessType, true
		config.TestVolumeMutableParameters = map[string]string{"skuName": "Premium_LRS"}
		config.IDGen, config.IdempotentCount = wellFormedIDs{}, 2
		if scene.fsType != "" {
			config.TestVolumeParameters = map[string]string{"fsType": scene.fsType}
		}
		ginkgo.Describe(scene.name, func() { t.Cleanup(sanity.GinkgoTest(&config).Finalize) })
	}
	ginkgo.ReportAfterSuite("skips", func(report ginkgo.Report) {
		for _, spec := range report.SpecReports.WithState(types.SpecStateSkipped) {
			// A spec that a focus left out has no message.
			if reason := spec.Failure.Message; reason != "" && !slices.Contains(notAdvertised, reason) {
				t.Errorf("%s was skipped: %s", spec.FullText(), reason)
			}
		}
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "csi-sanity")

	if disks, snapshots := l.Disks(), l.Snapshots(); len(disks)+len(snapshots) > 0 {
		t.Errorf("%d disks and %d snapshots are left", len(disks), len(snapshots))
	}
}
