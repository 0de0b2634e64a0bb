package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"
)

// ErrKilled means that a signal ended a tool, most often for want of memory.
var ErrKilled = errors.New("killed")

// toolError is a tool's own report of failure.
type toolError struct {
	name   string
	status int
	output string
}

func (e *toolError) Error() string {
	return fmt.Sprintf("%s exited with status %d: %s", e.name, e.status, oneLine(e.output))
}

// exitStatus returns the status with which a tool failed, or -1 for any other error.
func exitStatus(err error) int {
	if failure, ok := errors.AsType[*toolError](err); ok {
		return failure.status
	}
	return -1
}

// run runs a tool, with no shell, and returns the end of what it printed.
func run(ctx context.Context, name string, args ...string) (string, error) {
	var output tail
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 2 * time.Second
	// A tool must not go on writing after the plugin that verified the device
	// has died. The kernel ties this signal to the thread that starts the tool.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return "", fmt.Errorf("start %s: %w", name, err)
	}
	// When memory runs out, the kernel should pick the tool and not the plugin.
	_ = os.WriteFile("/proc/"+strconv.Itoa(cmd.Process.Pid)+"/oom_score_adj", []byte("1000"), 0)

	err := cmd.Wait()
	exit, failed := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = fmt.Errorf("%s was stopped: %w", name, ctx.Err())
	case failed && exit.Exited():
		err = &toolError{name: name, status: exit.ExitCode(), output: string(output)}
	case failed:
		err = fmt.Errorf("%s was %w (%w)", name, ErrKilled, exit)
	default:
		err = fmt.Errorf("%s: %w", name, err)
	}
	return string(output), err
}

// tail keeps the last few kilobytes. fsck can print gigabytes.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 8 << 10
	*t = append(*t, p...)
	if extra := len(*t) - kept; extra > 0 {
		*t = append((*t)[:0], (*t)[extra:]...)
	}
	return len(p), nil
}

// oneLine makes a tool's output, which may quote names from the disk, fit for an error message.
func oneLine(output string) string {
	const kept = 600
	line := strings.Join(strings.FieldsFunc(output, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if len(line) > kept {
		line = "..." + line[len(line)-kept:]
	}
	return strings.ToValidUTF8(line, "")
}
