package driver

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/azdisk/azdisk-csi/diskmanager"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/spelling"
)

// Real classes have a dozen keys, and Azure's 50 longest tags make 38 KiB.
const (
	maxParameters     = 256
	maxParameterBytes = 128 << 10
)

// sidecarPrefix begins the keys that Kubernetes' sidecars add.
const sidecarPrefix = "csi.storage.k8s.io/"

// parameter is one key of a class. Its read function stores a value in a P, and
// returns the value in the spelling that nodes and older drivers expect.
type parameter[P any] struct {
	name  string
	alias string
	// mutable parameters can be changed after creation.
	mutable bool
	// verbatim values keep their outer spaces.
	verbatim bool
	read     func(into *P, value string) (string, error)
}

// setting is a key and value as the user gave them, less stray spaces.
type setting struct{ key, value string }

// settings are indexed by the parameter's name, or by the lower-cased key if the controller only passes it on.
type settings map[string]setting

// readParameters stores values in into. An empty value is the same as none.
// passOn lists the keys that are left to others, and may be nil.
func readParameters[P any](table []parameter[P], values map[string]string, into *P, passOn func(key string) bool) (settings, error) {
	if err := checkParameterSize(values); err != nil {
		return nil, err
	}
	read := settings{}
	for _, rawKey := range slices.Sorted(maps.Keys(values)) {
		given := setting{strings.TrimSpace(rawKey), strings.TrimSpace(values[rawKey])}
		name := strings.ToLower(given.key)
		at := slices.IndexFunc(table, func(p parameter[P]) bool {
			return strings.EqualFold(p.name, given.key) || (p.alias != "" && strings.EqualFold(p.alias, given.key))
		})
		if at < 0 && !strings.HasPrefix(name, sidecarPrefix) && (passOn == nil || !passOn(given.key)) {
			return nil, unknownParameter(table, given.key, passOn != nil)
		}
		if at >= 0 && table[at].verbatim {
			given.value = values[rawKey]
		}
		if given.value == "" {
			continue
		}
		if at >= 0 {
			canonical, err := table[at].read(into, given.value)
			if err != nil {
				return nil, fault.Invalid.Errorf("parameter %s is %.80q; it %w", given.key, given.value, err)
			}
			name, given.value = table[at].name, canonical
		}
		if first, again := read[name]; again && first.value != given.value {
			return nil, fault.Invalid.Errorf("parameters %s and %s are the same setting, with different values; keep one", first.key, given.key)
		}
		read[name] = given
	}
	return read, nil
}

func checkParameterSize(values map[string]string) error {
	size := 0
	for key, value := range values {
		size += len(key) + len(value)
	}
	if len(values) > maxParameters || size > maxParameterBytes {
		return fault.Invalid.Errorf("there are %d parameters of %d bytes in all; the limits are %d and %d", len(values), size, maxParameters, maxParameterBytes)
	}
	return nil
}

func unknownParameter[P any](table []parameter[P], key string, withNodeKeys bool) error {
	var names []string
	for _, p := range table {
		names = append(names, p.name)
	}
	if withNodeKeys {
		names = append(names, nodeParameterNames...)
	}
	if name, near := spelling.Closest(key, names); near {
		return fault.Invalid.Errorf("parameter %.80q is unknown; did you mean %s?", key, name)
	}
	return fault.Invalid.Errorf("parameter %.80q is unknown; docs/reference/parameters.md lists the known ones", key)
}

func (s settings) value(name string) string { return s[name].value }

// valueError completes the sentence "it ...".
type valueError string

func (e valueError) Error() string { return string(e) }

func readChoice[T ~string](into *T, value string, choices ...T) (string, error) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		if names[i] = string(choice); strings.EqualFold(names[i], value) {
			*into = choice
			return names[i], nil
		}
	}
	return "", valueError("must be one of " + strings.Join(names, ", "))
}

func readNumber[T int32 | int64](into *T, value string, least, most T) (string, error) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < int64(least) || n > int64(most) {
		return "", valueError("must be a whole number from " + strconv.Itoa(int(least)) + " to " + strconv.Itoa(int(most)))
	}
	*into = T(n)
	return strconv.FormatInt(n, 10), nil
}

// readBool takes no "yes" or "1": the upstream driver reads those as false, so either reading would surprise someone.
func readBool(into *bool, value string) (string, error) {
	var word string
	if _, err := readChoice(&word, value, "true", "false"); err != nil {
		return "", err
	}
	*into = word == "true"
	return word, nil
}

// readName reads one segment of a resource's path.
func readName(into *string, value string) (string, error) {
	if !azure.UsableName(value) || strings.ContainsFunc(value, unicode.IsSpace) {
		return "", valueError("must be a bare name, with no path or spaces")
	}
	*into = value
	return value, nil
}

func readResourceID(into *string, value string) (string, error) {
	if !strings.HasPrefix(strings.ToLower(value), "/subscriptions/") {
		return "", valueError("must be a resource ID that begins with /subscriptions/")
	}
	*into = value
	return value, nil
}

func readText(into *string, value string) (string, error) {
	if strings.ContainsFunc(value, unicode.IsControl) {
		return "", valueError("must be one line of text")
	}
	*into = value
	return value, nil
}

func readEncryptionType(into *azure.Encryption, value string) (string, error) {
	return readChoice(&into.Type, value, "EncryptionAtRestWithCustomerKey", "EncryptionAtRestWithPlatformAndCustomerKeys", "EncryptionAtRestWithPlatformKey")
}

func readNetworkPolicy(into *azure.NetworkAccess, value string) (string, error) {
	return readChoice(&into.Policy, value, "AllowAll", "AllowPrivate", "DenyAll")
}

func readPublicAccess(into *azure.NetworkAccess, value string) (string, error) {
	return readChoice(&into.Public, value, "Enabled", "Disabled")
}

func readPeriod[P any](_ *P, value string) (string, error) {
	var period diskmanager.Period
	err := period.Set(value)
	return period.String(), err
}

// keep accepts any value, which is read later or not at all.
func keep[P any](_ *P, value string) (string, error) { return value, nil }
