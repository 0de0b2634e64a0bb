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

// ParseMount splits and checks a volume's mount flags.
func ParseMount(flags []string) (Mount, error) {
	var options Mount
	for _, flag := range flags {
		if strings.Count(flag, `"`)%2 != 0 {
			return nil, fault.Invalid.Errorf("a mount option has an unclosed quote")
		}
		for _, option := range SplitMount(flag) {
			if name, _, _ := strings.Cut(option, "="); slices.Contains(redirecting, name) {
				return nil, fault.Invalid.Errorf("the mount option %s would mount something other than the volume's disk; remove it", name)
			}
			options = append(options, option)
		}
	}
	return options, nil
}

// SplitMount splits options at commas, except within quotes, where SELinux contexts have them.
func SplitMount(text string) Mount {
	var options Mount
	start, quoted := 0, false
	for i, r := range text + "," {
		if quoted = quoted != (r == '"'); r == ',' && !quoted {
			if option := strings.TrimSpace(text[start:i]); option != "" {
				options = append(options, option)
			}
			start = i + 1
		}
	}
	return options
}

// Sets reports whether an option is given, with any value.
func (o Mount) Sets(name string) bool {
	return slices.ContainsFunc(o, func(option string) bool { return strings.HasPrefix(option, name+"=") })
}

// Masked hides the options' values in a text, since they may be secrets.
func (o Mount) Masked(text string) string {
	for _, option := range o {
		if name, value, _ := strings.Cut(option, "="); value != "" {
			text = strings.ReplaceAll(text, option, name+"=***")
		}
	}
	return text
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
