package lifecycle

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"go.yaml.in/yaml/v3"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/pluginproc"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

type example struct {
	Kind       string
	Parameters values
}

var (
	classKind = regexp.MustCompile(`(?m)^ *kind: *(StorageClass|VolumeSnapshotClass|VolumeAttributesClass) *$`)
	// documentBreak also cuts at Markdown fences and shell here-documents.
	documentBreak = regexp.MustCompile("(?m)^ *(---|```.*|.*<<.*EOF.*|EOF) *$")
	// templateLine is left out of a chart, so that its class has only its fixed parameters.
	templateLine = regexp.MustCompile(`(?m)^.*\{\{.*$`)
	// definition is a CustomResourceDefinition, which only mentions a kind.
	definition = regexp.MustCompile(`(?m)^kind: CustomResourceDefinition`)
)

// findExamples maps the place of each distinct class to it.
func findExamples(t *testing.T, dir string) map[string]example {
	found, seen := map[string]example{}, map[string]bool{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "vendor" {
			return fs.SkipDir
		}
		if err != nil || !slices.Contains([]string{".yaml", ".yml", ".md"}, filepath.Ext(path)) {
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, path))
		for i, document := range documentBreak.Split(string(text), -1) {
			if !classKind.MatchString(document) || definition.MatchString(document) {
				continue
			}
			var class example
			if err := yaml.Unmarshal([]byte(templateLine.ReplaceAllString(document, "")), &class); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if !seen[fmt.Sprint(class)] {
				found[fmt.Sprint(path, "#", i)], seen[fmt.Sprint(class)] = class, true
			}
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d classes in %s: %v", len(found), dir, err)
	}
	return found
}

// refusedCaching is the field that takes the place of an attachment's own when Azure refuses its caching mode.
const refusedCaching = "attachment"

var attachmentField = regexp.MustCompile(`^attachment\.|^disk\.(managedBy|properties\.(diskState|shareInfo))`)

func TestExampleClassesGiveTheSameResourcesAsTheOtherDriver(t *testing.T) {
	needOtherDriver(t)
	if *examplesDir == "" {
		t.Skip("needs a folder of examples; run `make takeover OTHER=/path EXAMPLES=/folder`")
	}
	explained := testenv.DocumentedRows(t, "../../docs/reference/upstream.md", "Resources")
	for place, class := range findExamples(t, *examplesDir) {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			ours, theirs := outcomeOf(t, azdisk, class), outcomeOf(t, other, class)
			if theirs[refusedCaching] != "" {
				isOfAttachment := func(field, _ string) bool { return attachmentField.MatchString(field) }
				maps.DeleteFunc(ours, isOfAttachment)
				maps.DeleteFunc(theirs, isOfAttachment)
			}
			both := maps.Clone(ours)
			maps.Copy(both, theirs)
			t.Logf("%s %v: %d fields", class.Kind, class.Parameters, len(both))
			for _, field := range slices.Sorted(maps.Keys(both)) {
				if _, listed := explained[field]; ours[field] != theirs[field] && listed {
					t.Logf("documented: %s is %q, and %q with the other driver", field, ours[field], theirs[field])
				} else if ours[field] != theirs[field] {
					t.Errorf("%s is %q, but %q with the other driver", field, ours[field], theirs[field])
				}
			}
		})
	}
}

// outcomeOf uses a class in an Azure of its own, and returns every field of what that leaves.
func outcomeOf(t *testing.T, driver vendor, class example) values {
	c := &cluster{T: t, azure: pluginproc.New(t, sim.Options{NoThrottling: true}, false), format: "ext4"}
	vm := c.azure.VM(sim.NodeSpec{Kind: sim.Uniform, Pool: "pool", Zone: "1", UltraSSD: true})
	for key, group := range class.Parameters {
		if strings.EqualFold(key, "resourceGroup") {
			c.azure.AddGroup(sim.Subscription, group)
		}
	}
	c.controller = driver.controller(c.azure, c.kubeconfigFlag(vm))
	parameters := map[string]values{"StorageClass": class.Parameters, "VolumeAttributesClass": {"skuName": "PremiumV2_LRS"}}[class.Kind]
	created, err := c.controller.CreateVolume(t.Context(), c.request("pvc-1", 256, vm, parameters))
	c.ok(err)
	volume, outcome := created.GetVolume(), values{}
	_, attachErr := c.tryAttach(volume, vm)
	if driver.name == azdisk.name {
		c.ok(attachErr)
	}
	switch class.Kind {
	case "VolumeSnapshotClass":
		var snapshot *csi.Snapshot
		c.azure.Eventually("the snapshot to be ready", func() bool {
			snapshot = c.snapshot("snapshot-1", volume, class.Parameters)
			return snapshot.GetReadyToUse()
		})
		snapshot.CreationTime = nil
		c.flatten(outcome, "reply.snapshot", snapshot)
		c.flatten(outcome, "snapshot", json.RawMessage(c.azure.Snapshots()[0].JSON()))
	case "VolumeAttributesClass":
		c.done(c.controller.ControllerModifyVolume(t.Context(), &csi.ControllerModifyVolumeRequest{VolumeId: volume.GetVolumeId(), MutableParameters: class.Parameters}))
	}
	c.flatten(outcome, "reply.volume", volume)
	c.flatten(outcome, "disk", json.RawMessage(c.azure.Disks()[0].JSON()))
	if vm, _ = c.azure.Node(vm.ID); attachErr == nil {
		vm.Model[0].Disk = strings.ToLower(vm.Model[0].Disk)
		c.flatten(outcome, "attachment", vm.Model[0])
	} else if strings.Contains(attachErr.Error(), "caching type") {
		outcome[refusedCaching] = "refused for its caching"
	} else {
		t.Fatal(attachErr)
	}
	return outcome
}

// chance names the fields that differ between any two runs.
var chance = regexp.MustCompile(`(?i)\.(.*uniqueId|timeCreated|lastOwnershipUpdateTime|incrementalSnapshotFamilyId)$`)

func (c *cluster) flatten(into values, path string, value any) {
	encoded, err := json.Marshal(value)
	c.ok(err)
	var object map[string]json.RawMessage
	if json.Unmarshal(encoded, &object) != nil && !chance.MatchString(path) {
		into[path] = string(encoded)
	}
	for name, inner := range object {
		c.flatten(into, path+"."+name, inner)
	}
}
