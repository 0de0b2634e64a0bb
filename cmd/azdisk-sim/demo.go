package main

import (
	"github.com/spf13/cobra"

	"github.com/azdisk/azdisk-csi/cmd/azdisk-sim/internal/demo"
	"github.com/azdisk/azdisk-csi/internal/sim"
)

func demoCommand() *cobra.Command {
	var instant bool
	command := &cobra.Command{
		Use:   "demo",
		Short: "Create a disk, write to it on one node and read it on another",
		Long: "Starts a simulated Azure, a controller and two node plugins, and moves a disk between the nodes over CSI.\n" +
			"It needs no account or cluster. Formatting and mounting need root; without it, the controller's half runs alone.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			timing := sim.TypicalTiming()
			if instant {
				timing = sim.Timing{}
			}
			return demo.Run(command.Context(), command.OutOrStdout(), timing)
		},
	}
	command.Flags().BoolVar(&instant, "instant", false, "let Azure's operations take no time")
	return command
}
