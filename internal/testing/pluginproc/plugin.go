package pluginproc

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

// Patience bounds every wait in the lab. It is there to end a hang, not to measure speed.
const Patience = 2 * time.Minute

// Plugin is a running plugin process.
type Plugin struct {
	csi.IdentityClient
	csi.ControllerClient
	csi.GroupControllerClient
	csi.NodeClient
	Conn   *grpc.ClientConn
	Socket string

	lab     *Lab
	command *exec.Cmd
	logFile string
	exited  chan struct{}
}

// Start runs the plugin with only the given environment, and waits until it answers.
func (l *Lab) Start(env []string, flags ...string) *Plugin {
	l.tb.Helper()
	return l.Launch(env, flags...).await()
}

// StartOther is Start for another driver. The command is given --endpoint as its last argument.
// Its defaults may reach outside, so the test must be in a network namespace of its own.
func (l *Lab) StartOther(env []string, command ...string) *Plugin {
	l.tb.Helper()
	return l.launch(env, func(endpoint string) []string { return append(command, endpoint) }).await()
}

func (p *Plugin) await() *Plugin {
	l := p.lab
	l.tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	go func() {
		select {
		case <-p.exited:
			cancel()
		case <-ctx.Done():
		}
	}()
	if _, err := p.GetPluginInfo(ctx, &csi.GetPluginInfoRequest{}, grpc.WaitForReady(true)); err != nil {
		l.tb.Fatalf("the plugin did not start: %v", err)
	}
	return p
}

// Launch is Start without the wait. A stale file is always in the socket's way, as after a crash.
func (l *Lab) Launch(env []string, flags ...string) *Plugin {
	l.tb.Helper()
	// The defaults for instance metadata and for the configuration file would reach outside the test.
	return l.launch(env, func(endpoint string) []string {
		return append([]string{Binary(l.tb), endpoint, "--metadata-endpoint="}, flags...)
	})
}

func (l *Lab) launch(env []string, commandLine func(endpointFlag string) []string) *Plugin {
	l.tb.Helper()
	home, err := os.MkdirTemp(l.Dir, "plugin")
	l.check(err)
	p := &Plugin{lab: l, Socket: filepath.Join(home, "csi.sock"), logFile: filepath.Join(home, "log"), exited: make(chan struct{})}
	l.check(os.WriteFile(p.Socket, nil, 0o600))
	log, err := os.Create(p.logFile)
	l.check(err)
	defer log.Close()

	args := commandLine("--endpoint=unix://" + p.Socket)
	p.command = exec.Command(args[0], args[1:]...)
	p.command.Env = append([]string{"PATH=" + os.Getenv("PATH"), "AZURE_CREDENTIAL_FILE=" + filepath.Join(home, "absent.json")}, env...)
	p.command.Stdout, p.command.Stderr = log, log
	p.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	l.check(p.command.Start())
	go func() {
		_ = p.command.Wait() // ExitCode has the result.
		close(p.exited)
	}()

	eager := backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1, MaxDelay: 20 * time.Millisecond}
	p.Conn, err = grpc.NewClient("unix://"+p.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: eager, MinConnectTimeout: Patience}))
	l.check(err)
	p.IdentityClient, p.ControllerClient, p.NodeClient = csi.NewIdentityClient(p.Conn), csi.NewControllerClient(p.Conn), csi.NewNodeClient(p.Conn)
	p.GroupControllerClient = csi.NewGroupControllerClient(p.Conn)
	l.tb.Cleanup(p.cleanUp)
	return p
}

func (p *Plugin) cleanUp() {
	_ = p.Conn.Close() // The process is about to end.
	p.Signal(syscall.SIGKILL)
	log := p.Log()
	if strings.Contains(log, "DATA RACE") || strings.Contains(log, "msg=panic") {
		p.lab.tb.Error("the plugin raced or panicked")
	}
	if p.lab.tb.Failed() {
		p.lab.tb.Logf("log of %v:\n%s", p.command.Args[1:], log[max(0, len(log)-20_000):])
	}
}

// Send sends a signal, unless the process has ended.
func (p *Plugin) Send(signal syscall.Signal) { _ = p.command.Process.Signal(signal) }

// Signal sends a signal, waits for the process to end, and returns its exit code.
func (p *Plugin) Signal(signal syscall.Signal) int {
	p.Send(signal)
	return p.ExitCode()
}

// ExitCode waits for the process to end.
func (p *Plugin) ExitCode() int {
	p.lab.tb.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.lab.tb.Fatal("the plugin did not exit")
	}
	return p.command.ProcessState.ExitCode()
}

// Log returns what the plugin has written so far.
func (p *Plugin) Log() string {
	text, err := os.ReadFile(p.logFile)
	p.lab.check(err)
	return string(text)
}

// Address waits until the plugin serves "metrics" or "secure metrics", and returns where.
func (p *Plugin) Address(what string) string {
	p.lab.tb.Helper()
	serving := regexp.MustCompile(`serving ` + what + `" address=(\S+)`)
	p.lab.Eventually(what, func() bool { return serving.MatchString(p.Log()) })
	return serving.FindStringSubmatch(p.Log())[1]
}

// Eventually waits until done is true.
func (l *Lab) Eventually(what string, done func() bool) {
	l.tb.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.tb.Fatal("gave up waiting for " + what)
		}
	}
}
