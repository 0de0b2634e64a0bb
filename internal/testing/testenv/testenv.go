// Package testenv lets a test state what it needs from the machine.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Lacks skips the test and says why. In CI, where everything must run, it fails.
func Lacks(tb testing.TB, reason string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("CI must run this test, but it %s", reason)
	}
	tb.Skip(reason)
}

// NeedRoot stops a test that makes loop devices or mounts unless it runs as root.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	if os.Geteuid() != 0 {
		Lacks(tb, "needs root for loop devices and mounts")
	}
}

// NeedPrograms stops a test unless each program is on the PATH.
func NeedPrograms(tb testing.TB, names ...string) {
	tb.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Lacks(tb, "needs "+name+" on the PATH; `make deps` installs it")
		}
	}
}
