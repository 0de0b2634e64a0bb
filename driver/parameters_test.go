package driver

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

func init() { testenv.SeedProperties() }

func parameterNames[P any](table []parameter[P], onlyMutable bool) (names []string) {
	for _, p := range table {
		if p.mutable || !onlyMutable {
			names = append(names, strings.Fields(p.name+" "+p.alias)...)
		}
	}
	return names
}

func TestTheReferenceListsEveryParameter(t *testing.T) {
	for heading, names := range map[string][]string{
		"StorageClass":             append(parameterNames(volumeParameters, false), nodeParameterNames...),
		"VolumeAttributesClass":    parameterNames(volumeParameters, true),
		"VolumeSnapshotClass":      parameterNames(snapshotParameters, false),
		"VolumeGroupSnapshotClass": parameterNames(groupParameters[len(snapshotParameters):], false),
	} {
		slices.Sort(names)
		documented := slices.Sorted(maps.Keys(testenv.DocumentedRows(t, "../docs/reference/parameters.md", heading)))
		if diff := cmp.Diff(names, documented); diff != "" {
			t.Errorf("%s: (-code +docs)\n%s", heading, diff)
		}
	}
}

func TestSchedulerSettingsAreFoundUnderTheQueue(t *testing.T) {
	profile, err := tuningProfileOf(map[string]string{"perfProfile": "Advanced", "device-setting/iosched/fifo_batch": "1"})
	if err != nil || profile.Settings["queue/iosched/fifo_batch"] != "1" {
		t.Errorf("got %v, %v", profile.Settings, err)
	}
}

func TestAnyTagsSurviveBeingWrittenAsAList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tags := rapid.MapOfN(rapid.StringMatching(`[b-z.:é_-]{1,8}`), rapid.StringMatching(`([!-{é]([ -{é]{0,20}[!-{é])?)?`), 0, 50).Draw(t, "tags")
		var list strings.Builder
		for key, value := range tags {
			list.WriteString(" " + key + " = " + value + " |")
		}
		got, err := parseTags(list.String(), "|")
		if err != nil || !maps.Equal(got, tags) {
			t.Fatalf("%q gave %v, %v", list.String(), got, err)
		}
	})
}

// checkClassParsing holds for any input: it is refused as invalid, or what is passed on reads back the same.
func checkClassParsing(t interface{ Fatalf(string, ...any) }, parameters map[string]string) {
	_, snapshotErr := parseSnapshotClass(parameters)
	_, _, changeErr := parseChange(parameters)
	class, err := parseVolumeClass(parameters, nil)
	for _, err := range []error{snapshotErr, changeErr, err} {
		if err != nil && !fault.Is(err, fault.Invalid) {
			t.Fatalf("%q: %v is not classified as invalid", parameters, err)
		}
	}
	if err != nil {
		return
	}
	again, err := parseVolumeClass(class.asGiven(), nil)
	if err != nil || !cmp.Equal(again.Spec, class.Spec) {
		t.Fatalf("%q reads back as %+v, %v", parameters, again, err)
	}
	if shares, err := maxSharesOf(class.asGiven()); err != nil || shares != max(int(class.MaxShares), 1) {
		t.Fatalf("%q: a node would read maxShares as %d, %v", parameters, shares, err)
	}
}

func TestAnyParametersAreRefusedOrReadBackTheSame(t *testing.T) {
	keys := rapid.SampledFrom(slices.Concat(parameterNames(volumeParameters, false), parameterNames(snapshotParameters, false), []string{"SKUNAME ", "maxshares", keyPVName}))
	values := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"", " TRUE", "+2", "512", "none", "premium_lrs", "p30", "a=${pv.metadata.name}", "/subscriptions/x"}))
	rapid.Check(t, func(t *rapid.T) { checkClassParsing(t, rapid.MapOfN(keys, values, 0, 3).Draw(t, "parameters")) })
}

func FuzzParameters(f *testing.F) {
	f.Add("skuName", "Premium_LRS", "maxShares", "2")
	f.Add("tags", "a=b;c=${pv.metadata.name}", "tagValueDelimiter", ";")
	f.Fuzz(func(t *testing.T, key1, value1, key2, value2 string) {
		checkClassParsing(t, map[string]string{key1: value1, key2: value2})
	})
}

var volumeIDSamples = []string{
	"/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d", "/SUBSCRIPTIONS/s/x/../y/z/DISKS/d?q",
	"https://account.blob.example/vhds/d.vhd", "https://account.blob.example/vhds/d.vhd?sig=1", "",
}

func FuzzVolumeID(f *testing.F) {
	for _, seed := range volumeIDSamples {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, handle string) { checkVolumeID(t, handle) })
}

func TestAnyVolumeIDNamesNothingOrReadsBackTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := strings.Split(rapid.SampledFrom(volumeIDSamples).Draw(t, "handle"), "/")
		parts[rapid.IntRange(0, len(parts)-1).Draw(t, "part")] = rapid.String().Draw(t, "text")
		checkVolumeID(t, strings.Join(parts, "/"))
	})
}

func checkVolumeID(t interface{ Fatalf(string, ...any) }, handle string) {
	volume, err := existingVolume(handle)
	if err != nil {
		if !fault.Is(err, fault.NotFound) && handle != "" {
			t.Fatalf("%q: %v", handle, err)
		}
		return
	}
	if again, err := azure.ParseVolume(volume.String()); err != nil || again != volume {
		t.Fatalf("%q reads back as %v, %v", handle, again, err)
	}
}
