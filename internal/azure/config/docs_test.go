package config

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

const reference = "../../../docs/reference/configuration.md"

func (f fields) paths(prefix string) (paths []string) {
	for name, target := range f {
		if inner, nested := target.(fields); nested {
			paths = append(paths, inner.paths(prefix+name+".")...)
		} else {
			paths = append(paths, prefix+name)
		}
	}
	slices.Sort(paths)
	return paths
}

func TestTheReferenceListsEveryKey(t *testing.T) {
	documented := slices.Sorted(maps.Keys(testenv.DocumentedRows(t, reference, "Keys")))
	if diff := cmp.Diff(new(Config).fields().paths(""), documented); diff != "" {
		t.Errorf("(-code +docs)\n%s", diff)
	}
}

func TestTheReferenceListsEveryVariable(t *testing.T) {
	file, read := write(t, edit(`"AzurePublicCloud"`, `"AzureStackCloud", "resourceManagerEndpoint": "https://arm.example"`)), map[string]bool{}
	source := &Source{Getenv: func(key string) string {
		read[key] = true
		return map[string]string{"AZURE_CREDENTIAL_FILE": file}[key]
	}}
	if _, err := source.Load(t.Context()); err != nil {
		t.Fatal(err)
	}
	documented := slices.Sorted(maps.Keys(testenv.DocumentedRows(t, reference, "Environment")))
	if diff := cmp.Diff(slices.Sorted(maps.Keys(read)), documented); diff != "" {
		t.Errorf("(-code +docs)\n%s", diff)
	}
}
