// Command azdisk explains, audits and repairs the Azure disks of a Kubernetes cluster.
// Installed as kubectl-azdisk, it is also `kubectl azdisk`.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/cli/render"
	"github.com/azdisk/azdisk-csi/internal/release"
)

// version is set by the linker in a release build.
var version string

// exit is an outcome that has been reported already.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

const (
	exitFound      exit = 1
	exitError      exit = 2
	exitIncomplete exit = 3
)

// outcome puts what was found before what could not be read.
func outcome(found bool, gaps []facts.Gap) error {
	switch {
	case found:
		return exitFound
	case len(gaps) > 0:
		return exitIncomplete
	}
	return nil
}

// app is one run of the command.
type app struct {
	in          io.Reader
	out, errOut io.Writer
	// These carry the requests to Resource Manager, and those for tokens.
	transport, signInTransport http.RoundTripper

	output     string
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	azureFlags
	driver, driverNamespace string
	patience                time.Duration
	// watchGap is zero but in tests.
	watchGap time.Duration

	status *statusLine
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	a := &app{in: os.Stdin, out: os.Stdout, errOut: os.Stderr, transport: azure.NewTransport()}
	os.Exit(a.run(ctx, os.Args))
}

func (a *app) run(ctx context.Context, argv []string) int {
	root, args, program := a.rootCommand(), argv[1:], filepath.Base(argv[0])
	if strings.HasPrefix(program, "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl azdisk"}
	}
	// kubectl completes a plugin's arguments by running it under this name.
	if strings.HasPrefix(program, "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetArgs(args)
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	a.status, a.signInTransport = newStatusLine(a.errOut), a.transport
	err := root.ExecuteContext(ctx)
	a.status.clear()
	if code, reported := errors.AsType[exit](err); reported || err == nil {
		return int(code)
	}
	a.printer(a.errOut).Say("error: %v", err)
	return int(exitError)
}

var formats = []string{"wide", "json", "yaml"}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use: "azdisk", Version: release.Version(version), SilenceUsage: true, SilenceErrors: true,
		Short: "Explain, audit and repair a cluster's Azure disks",
		Long: `Explain, audit and repair a cluster's Azure disks.

It reads Kubernetes as kubectl does, and Azure with your "az login" or the
driver's cloud configuration. A command that changes anything shows its plan
and asks first.

Exit status: 0 all is well, 1 something was found, 2 the command could not
run, 3 nothing was found but not everything could be checked.`,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			switch {
			case a.output != "" && !slices.Contains(formats, a.output):
				return fmt.Errorf("--output is %q; it must be wide, json or yaml", a.output)
			case a.patience <= 0:
				return errors.New("--azure-timeout must be positive")
			}
			return nil
		},
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&a.output, "output", "o", "", "wide, json or yaml")
	flags.StringVar(&a.kubeconfig, "kubeconfig", "", "kubeconfig file")
	flags.StringVar(&a.overrides.CurrentContext, "context", "", "kubeconfig context")
	flags.StringVarP(&a.overrides.Context.Namespace, "namespace", "n", "", "namespace of pods and claims")
	flags.StringVar(&a.driver, "driver-name", gather.DefaultDriver, "CSI driver")
	flags.StringVar(&a.driverNamespace, "driver-namespace", "kube-system", "its namespace")
	flags.DurationVar(&a.patience, "azure-timeout", 30*time.Second, "wait for each answer")
	a.register(root)
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	root.AddCommand(a.statusCommand(), a.explainCommand(), a.disksCommand(), a.nodesCommand(), a.auditCommand(), a.preflightCommand(), a.repairCommand(),
		a.undeleteCommand(), a.adoptCommand(), a.restoreCommand(), a.moveCommand(), a.purgeCommand())
	return root
}

func (a *app) forPrograms() bool { return a.output == "json" || a.output == "yaml" }

// report writes data for a program, or has text write it for a person. Gaps go to standard error too.
func (a *app) report(f *facts.Facts, data map[string]any, text func(*render.Printer)) error {
	a.status.clear()
	a.printer(a.errOut).Gaps(f.Gaps)
	if a.forPrograms() {
		data["gaps"] = append([]facts.Gap{}, f.Gaps...)
		return render.Data(a.out, data, a.output == "yaml")
	}
	text(a.printer(a.out))
	return nil
}
