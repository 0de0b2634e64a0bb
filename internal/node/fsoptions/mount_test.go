package fsoptions

import (
	"slices"
	"testing"
)

func TestOptionsAreSplitAsMountSplitsThem(t *testing.T) {
	options, err := ParseMount([]string{`ro, noexec,context="u:r:t:s0:c1,ro"`, "", "rw,,nodev"})
	if err != nil || !slices.Equal(options, Mount{"ro", "noexec", `context="u:r:t:s0:c1,ro"`, "rw", "nodev"}) {
		t.Fatalf("got %q, %v", options, err)
	}
	if options.Has("ro") || !options.Has("noexec") || options.Has("nosuid") || options.SELinuxContext() != "u:r:t:s0:c1,ro" {
		t.Fatalf("%q is misread", options)
	}
	for _, flag := range []string{"noatime,loop", "offset=512", "device=/dev/sda", `a="b`} {
		if _, err := ParseMount([]string{flag}); err == nil {
			t.Errorf("%s was accepted", flag)
		}
	}
}
