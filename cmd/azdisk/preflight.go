package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/cli/preflight"
	"github.com/azdisk/azdisk-csi/internal/cli/render"
	"github.com/azdisk/azdisk-csi/internal/recording"
)

func (a *app) preflightCommand() *cobra.Command {
	var live, yes bool
	var node, recordTo string
	traffic := &recording.Recorder{}
	cmd := &cobra.Command{
		Use:   "preflight",
		Short: "Check a cluster and its Azure account before the first claim",
		Long: `Check the cloud configuration, token, permissions, region, SKUs and classes,
say who else can use the identity, and list what would change in a cluster that
runs the upstream driver. With another --driver-name, check that the two drivers
share no node.

With --live, go on to create, attach, swap, detach and delete two 1 GiB disks,
and report how Azure behaved and how long each step took. --record saves that
run's traffic with Azure, with secrets, signed URLs, names and IDs removed.`,
		Example: "  azdisk preflight --cloud-config azure.json\n  azdisk preflight --cloud-config azure.json --live --record azure.yaml",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if live {
				traffic.Next, a.transport = a.transport, traffic
			} else if yes || node != "" || recordTo != "" {
				return errors.New("--yes, --node and --record go with --live")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, s *session, _ []string) error {
			save, err := createRecording(recordTo)
			if err != nil {
				return err
			}
			setup := s.Setup(ctx)
			checks, shown := preflight.Run(ctx, s.Sources, setup, s.login), 0
			if live {
				if a.status.clear(); !a.forPrograms() {
					a.printer(a.out).Checks(checks)
					shown = len(checks)
				}
				if slices.ContainsFunc(checks, preflight.Check.RulesOutTrial) {
					checks = append(checks, preflight.Check{Name: "trial", Status: preflight.Unknown, Detail: "it is not run on a pool that another driver may write to"})
				} else {
					checks = append(checks, a.runTrial(ctx, s, setup, node, yes, traffic)...)
				}
				checks = append(checks, save(traffic.Interactions())...)
			}
			has := func(status preflight.Status) bool {
				return slices.ContainsFunc(checks, func(c preflight.Check) bool { return c.Status == status })
			}
			err = cmp.Or(a.report(setup.Facts, map[string]any{"checks": checks}, func(p *render.Printer) { p.Checks(checks[shown:]) }), outcome(has(preflight.Fail), setup.Gaps))
			if err == nil && has(preflight.Unknown) {
				return exitIncomplete
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&live, "live", false, "take two small disks through their lives")
	cmd.Flags().StringVar(&recordTo, "record", "", "save that run's traffic in this new file")
	cmd.Flags().StringVar(&node, "node", "", "node for that; by default, the one with fewest disks")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (a *app) runTrial(ctx context.Context, s *session, setup *gather.Setup, node string, yes bool, traffic *recording.Recorder) []preflight.Check {
	trial, err := preflight.NewTrial(s.Sources, setup, node, traffic)
	if err != nil {
		return []preflight.Check{{Name: "trial", Status: preflight.Fail, Detail: err.Error()}}
	}
	a.printer(a.errOut).Say("The live trial creates the 1 GiB disks %s and %s in resource group %s, attaches them to node %s, detaches them and deletes them. "+
		"They are never mounted. If the role allows, two of its writes update the VM's whole list of data disks, and repeat the other disks as they are.",
		trial.Disks[0].Name, trial.Disks[1].Name, setup.Home.Name, trial.Node.Name)
	if !yes && !a.confirm(ctx, "Run it?") {
		return []preflight.Check{{Name: "trial", Status: preflight.Unknown, Detail: "it was not confirmed"}}
	}
	return trial.Run(ctx)
}

// createRecording makes the file before the trial, so that a mistake in its name costs no run. With no name, save does nothing.
func createRecording(name string) (save func([]recording.Interaction) []preflight.Check, err error) {
	if name == "" {
		return func([]recording.Interaction) []preflight.Check { return nil }, nil
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, fmt.Errorf("--record needs a new file in a folder that exists: %w", err)
	}
	return func(interactions []recording.Interaction) []preflight.Check {
		if err := errors.Join(recording.Write(file, interactions), file.Close()); err != nil {
			return []preflight.Check{{Name: "recording", Status: preflight.Fail, Detail: err.Error()}}
		}
		detail := fmt.Sprintf("%d requests are in %s; read it before you share it", len(interactions), name)
		return []preflight.Check{{Name: "recording", Status: preflight.Pass, Detail: detail}}
	}, nil
}
