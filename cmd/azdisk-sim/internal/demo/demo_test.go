package demo

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/testenv"
)

// watcher is the demo's output. It calls seen once the text holds cue.
type watcher struct {
	bytes.Buffer
	cue  string
	seen func()
}

func (w *watcher) Write(text []byte) (int, error) {
	n, err := w.Buffer.Write(text)
	if w.seen != nil && strings.Contains(w.String(), w.cue) {
		w.seen()
	}
	return n, err
}

// tidily runs the demo, and checks that it leaves no file, mount or loop device.
func tidily(ctx context.Context, t *testing.T, out *watcher) error {
	t.Helper()
	dir, err := os.MkdirTemp("", "demo")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("TMPDIR", dir)
	runErr := Run(ctx, out, sim.Timing{})
	if err := os.Remove(dir); err != nil {
		t.Errorf("files are left: %v", err)
	}
	tables, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, table := range append(tables, "/proc/self/mountinfo") {
		if text, _ := os.ReadFile(table); bytes.Contains(text, []byte(dir)) {
			t.Errorf("%s still mentions the demo", table)
		}
	}
	return runErr
}

func TestDataSurvivesTheMove(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedPrograms(t, "mkfs.ext4", "blkid", "mount")
	out := &watcher{}
	if err := tidily(t.Context(), t, out); err != nil || !strings.Contains(out.String(), "The data survived") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestControllerHalfRunsAloneAndSaysSo(t *testing.T) {
	t.Setenv("PATH", "")
	out := &watcher{}
	if err := tidily(t.Context(), t, out); err != nil || !strings.Contains(out.String(), "were left out") || strings.Count(out.String(), "is free") != 2 {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestInterruptionCleansUp(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedPrograms(t, "mkfs.ext4", "blkid", "mount")
	for _, cue := range []string{"Attach to", "Format and mount", "Write 8 MiB", "Read it back"} {
		t.Run(cue, func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			out := &watcher{cue: cue, seen: interrupt}
			if err := tidily(ctx, t, out); err == nil || !strings.Contains(err.Error(), "interrupted") {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}
