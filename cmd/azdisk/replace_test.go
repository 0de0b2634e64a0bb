package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

// These tests are of plans. Carrying one out takes Kubernetes' own controllers, so the test cluster does that.

const thisCluster = "this-cluster"

// newYard has claim data, on xfs in zone 1, its snapshot, and a node in each of two zones.
func newYard(t *testing.T) *scene {
	s := newScene(t)
	s.node("c", sim.NodeSpec{Name: "vm-c", Zone: "2", Size: "Standard_D2s_v3"})
	key := driver.ZoneKey(fakekube.Driver)
	for name, zone := range map[string]string{"a": "1", "b": "1", "c": "2"} {
		s.editNode(name, func(node *corev1.Node) { node.Labels[key] = sim.Location + "-" + zone })
	}
	s.install()
	s.api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: thisCluster}})
	for name, parameters := range map[string]map[string]string{"premium": {"skuName": "Premium_LRS"}, "ext4": {"fsType": "ext4"}, "ultra": {"skuName": "UltraSSD_LRS"}, "broken": {"keepDeletedFor": "a week"}} {
		s.api.Put(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: fakekube.Driver, Parameters: parameters})
	}
	s.claim("data")
	s.editVolume("data", func(v *corev1.PersistentVolume) {
		v.Spec.StorageClassName, v.Spec.CSI.FSType = "standard", "xfs"
		v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{sim.Location + "-1"}}},
		}}}}
	})
	s.snapshot("nightly", "data")
	return s
}

// stray adds a disk that no volume names. Its tags say that it was this claim's, and then whatever more does.
func (s *scene) stray(name, claim string, more ...map[string]string) (id string) {
	tagSet := tags.Origin{Cluster: thisCluster, Namespace: "default", Name: claim, Class: "standard", VolumeMode: "Filesystem", FSType: "xfs"}.Tags(false)
	for _, overrides := range append(more, madeByDriver) {
		maps.Copy(tagSet, overrides)
	}
	maps.DeleteFunc(tagSet, func(_, value string) bool { return value == "" })
	return must(s.cloud.AddDisk(sim.DiskSpec{Name: name, Zone: "1", Tags: tagSet})).ID
}

func deletedIn(cluster string) map[string]string {
	return map[string]string{tags.Cluster: cluster, tags.Deleted: tags.Mark{Cluster: cluster, Deleted: time.Now(), Due: time.Now().Add(50 * time.Hour)}.String()}
}

var ofUpstream = map[string]string{tags.Cluster: "", tags.StorageClass: "", tags.VolumeMode: "", tags.Filesystem: ""}

func (s *scene) everything() string {
	encode := func(objects ...any) string { return string(must(json.Marshal(objects))) }
	return encode(fakekube.List[corev1.PersistentVolume](s.api), fakekube.List[corev1.PersistentVolumeClaim](s.api), fakekube.List[corev1.Namespace](s.api),
		fakekube.List[corev1.Pod](s.api), s.writes())
}

func TestARefusalNamesItsCauseAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newYard(t)
	s.pod("db", "data", "a", corev1.PodRunning)
	s.stray("first", "twice", deletedIn(thisCluster))
	s.stray("second", "twice", deletedIn(thisCluster))
	s.stray("theirs", "gone", deletedIn("another"))
	held, neighbours, old := s.stray("held", "held"), s.stray("neighbours", "shop", map[string]string{tags.Cluster: "another"}), s.stray("old", "old", ofUpstream)
	s.check(s.cloud.Attach(s.vms["b"].ID, held, 0))
	before := s.everything()
	for command, says := range map[string]string{
		"move pvc/dta --zone 2":                                  "there is no claim dta in namespace default",
		"move pvc/data":                                          "give --zone, --class or both",
		"move pod/db --zone 2":                                   "pod/db in namespace default is not pvc/NAME",
		"move pvc/data pvc/data --zone 2":                        "named twice",
		"move pvc/data --zone 7":                                 "no ready node in zone 7",
		"move pvc/data --class fats":                             `there is no StorageClass "fats"`,
		"move pvc/data --class ext4":                             "is on xfs, and StorageClass ext4 would mount it as ext4",
		"move pvc/data --class ultra":                            "has a VM that can attach UltraSSD_LRS",
		"move pvc/data --class broken":                           "a week",
		"move pvc/dta --rollback":                                "there is no claim dta",
		"move pvc/dta --finish":                                  "there is no claim dta",
		"restore pvc/data":                                       "give --from once for each claim",
		"restore pvc/data --from nighty":                         "there is no VolumeSnapshot nighty in namespace default",
		"restore pvc/data --from a/b/c":                          `--from is "a/b/c"`,
		"undelete pvc/never":                                     "the recycle bin has nothing of pvc/never",
		"undelete namespace/never":                               "the recycle bin has nothing of namespace never",
		"undelete pvc/gone":                                      "the recycle bin has nothing of pvc/gone",
		"purge disk/theirs":                                      "the recycle bin has nothing of disk/theirs",
		"purge pvc/data":                                         "the recycle bin has nothing of pvc/data",
		"undelete pvc/twice":                                     "add the right one to the command",
		"adopt pvc/never":                                        "no volume is left of claim default/never",
		"adopt pv/never":                                         "there is no volume never",
		"adopt " + sim.DiskID("never"):                           "never",
		"adopt pvc/thief " + s.disk("data"):                      "claim default/data has that disk",
		"adopt " + held:                                          "is attached to VM vm-b",
		"adopt " + neighbours:                                    "add --from-cluster another",
		"adopt " + old + " --class standard":                     "give --filesystem",
		"adopt " + old + " --filesystem xfs":                     "give --class",
		"adopt " + old + " --class standard --filesystem reiser": `--filesystem is "reiser"`,
		"adopt --from-group never":                               "never",
	} {
		t.Log(command)
		s.expect(s.run(append(strings.Fields(command), "--yes")...), exitError, says)
	}
	s.check(s.cloud.SetQuota("StandardSSDDiskCount", len(s.cloud.Disks())))
	s.expect(s.run("move", "pvc/data", "--zone=2", "--yes"), exitError, "quota StandardSSDDiskCount")
	if s.everything() != before {
		t.Error("something was changed")
	}
}

func TestADryRunShowsThePlanAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newYard(t)
	s.pod("db", "data", "a", corev1.PodRunning)
	s.stray("first", "twice", deletedIn(thisCluster))
	s.stray("second", "twice", deletedIn(thisCluster))
	s.stray("real", "data", deletedIn(thisCluster))
	s.stray("finished", "idle.azdisk-abc123-0", deletedIn(thisCluster))
	s.stray("lost", "ledger", map[string]string{tags.Cluster: "another", tags.ClaimNamespace: "shop"})
	old := s.stray("old", "old", ofUpstream)
	before := s.everything()
	for command, says := range map[string][]string{
		"move pvc/data --zone 2":                                 {"Copy claim default/data to a new StandardSSD_LRS disk of 10Gi", "Pod db is running"},
		"move pvc/data --zone 2 --stop":                          {"Pod db is deleted, and nothing makes it again"},
		"move pvc/data --class premium":                          {"Change the disk of claim default/data in place, from StandardSSD_LRS to Premium_LRS"},
		"move pvc/data --class premium --copy":                   {"to a new Premium_LRS disk"},
		"move pvc/data --zone 1":                                 {"is there already"},
		"restore pvc/data --from nightly":                        {"Give claim default/data the data of snapshot nightly"},
		"undelete pvc/twice disk/second":                         {"Bind claim default/twice to disk second"},
		"undelete pvc/data":                                      {"to disk real", "in place of the disk that it has"},
		"undelete namespace/default disk/first":                  {"Disk real, an earlier one of claim default/data, is left out", "Disk finished, an earlier one of claim default/idle, is left out"},
		"undelete disk/finished":                                 {"Bind claim default/idle to disk finished"},
		"purge disk/first":                                       {"Delete first for good"},
		"adopt pvc/data":                                         {"needs no rescue"},
		"adopt --from-group " + sim.Group:                        {"add --from-cluster another", "add --from-cluster untagged"},
		"adopt --from-cluster another --from-group " + sim.Group: {"Create namespace shop", "Bind claim shop/ledger to disk lost"},
		"adopt --class standard --filesystem block " + old:       {"Bind claim default/old to disk old"},
	} {
		t.Log(command)
		s.expect(s.run(append(strings.Fields(command), "--dry-run")...), 0, says...)
	}
	if s.everything() != before {
		t.Error("something was changed")
	}
}

func TestANewClaimGoesWhereAnyPodCan(t *testing.T) {
	t.Parallel()
	s := newYard(t)
	for _, name := range []string{"a", "b"} {
		s.editNode(name, func(node *corev1.Node) {
			node.Labels[driver.ZoneKey(fakekube.Driver)], node.Spec.Taints = sim.Location+"-1", []corev1.Taint{{Key: "pool", Effect: corev1.TaintEffectNoSchedule}}
		})
	}
	content := fakekube.SnapshotContent("nightly", s.cloud.Snapshots()[0].ID, s.disk("data"))
	content.Object["status"].(map[string]any)["restoreSize"] = int64(10 << 30)
	s.api.Put(content)
	s.expect(s.run("restore", "pvc/new", "--from=nightly", "--dry-run"), 0, "disk of 10Gi, of class standard, in zone "+sim.Location+"-2")
}

func TestPurgeDeletesOnlyWhatIsNamed(t *testing.T) {
	t.Parallel()
	s := newYard(t)
	s.stray("scratch", "scratch", deletedIn(thisCluster))
	s.stray("ledger", "ledger", deletedIn(thisCluster))
	s.stray("theirs", "scratch", deletedIn("another"))
	s.expect(s.run("disks"), 0, "pvc/scratch", "InRecycleBin, 2d1h left")
	s.stray("orders", "orders", deletedIn(thisCluster), map[string]string{tags.ClaimNamespace: "gone"})
	s.expect(s.run("disks", "--namespace=gone"), 0, "pvc/orders")
	s.expect(s.run("purge", "pvc/scratch", "--yes"), 0, "Nothing brings back what is purged")
	var left []string
	for _, disk := range s.cloud.Disks() {
		left = append(left, disk.Name)
	}
	if slices.Sort(left); fmt.Sprint(left) != "[data ledger orders theirs]" {
		t.Errorf("the disks are %v", left)
	}
}
