package fsoptions

import (
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Mount is a list of mount options, one to an element.
type Mount []string

// redirecting options make mount(8) mount something other than the device that was verified.
var redirecting = []string{"bind", "rbind", "move", "remount", "loop", "offset", "sizelimit", "helper", "device"}

// ParseMount splits a volume's mount flags at commas, except within quotes, where SELinux contexts have them.
func ParseMount(flags []string) (Mount, error) {
	var options Mount
	for _, flag := range flags {
		if strings.Count(flag, `"`)%2 != 0 {
			return nil, fault.Invalid.Errorf("a mount option has an unclosed quote")
		}
		quoted := false
		for _, option := range splitFunc(flag, func(r rune) bool {
			quoted = quoted != (r == '"')
			return r == ',' && !quoted
		}) {
			if name, _, _ := strings.Cut(option, "="); slices.Contains(redirecting, name) {
				return nil, fault.Invalid.Errorf("the mount option %s would mount something other than the volume's disk; remove it", name)
			}
			options = append(options, option)
		}
	}
	return options, nil
}

// splitFunc is strings.FieldsFunc for a function with state: it promises the order of its calls.
func splitFunc(text string, separates func(rune) bool) []string {
	var fields []string
	start := 0
	for i, r := range text + "," {
		if separates(r) {
			if field := strings.TrimSpace(text[start:i]); field != "" {
				fields = append(fields, field)
			}
			start = i + 1
		}
	}
	return fields
}

// Has reports whether a switch is on. As in mount(8), the last of "ro" and "rw", or of "noexec" and "exec", wins.
func (o Mount) Has(name string) bool {
	opposite := strings.TrimPrefix(name, "no")
	if name == "ro" {
		opposite = "rw"
	}
	for _, option := range slices.Backward(o) {
		if option == name || option == opposite {
			return option == name
		}
	}
	return false
}

// Without returns the options less the named ones.
func (o Mount) Without(names ...string) Mount {
	return slices.DeleteFunc(slices.Clone(o), func(option string) bool { return slices.Contains(names, option) })
}

// SELinuxContext returns the label that the options give to every file, if any.
func (o Mount) SELinuxContext() string {
	for _, option := range slices.Backward(o) {
		if label, ok := strings.CutPrefix(option, "context="); ok {
			return strings.Trim(label, `"`)
		}
	}
	return ""
}
