package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/render"
	"github.com/azdisk/azdisk-csi/internal/cli/repair"
)

func (a *app) repairCommand() *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "repair [pod/NAME | pvc/NAME | pv/NAME | node/NAME]...",
		Short: "Bring Kubernetes and Azure back in step",
		Long: `Detach volumes that only Azure has on a node, and have attachments that Azure
contradicts made afresh. With no name, do so in the whole cluster.

It shows its plan and asks first. It refuses while a disk may be in use, never
forces a detach and never deletes a disk.`,
		Example:           "  azdisk repair node/aks-pool-0\n  azdisk repair --dry-run",
		ValidArgsFunction: a.completeSubject,
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			subjects, err := facts.ParseSubjects(args, s.namespace)
			if err != nil {
				return err
			}
			f, steps, err := planRepair(ctx, s, subjects)
			if err != nil {
				return err
			}
			// A person sees the plan before the question, whatever the format of the result.
			a.status.clear()
			p := a.printer(a.out)
			if a.forPrograms() {
				p = a.printer(a.errOut)
			}
			if p.Plan(steps); len(steps)+len(f.Gaps) == 0 {
				p.Say("There is nothing that repair can mend.")
			}
			if slices.ContainsFunc(steps, func(step repair.Step) bool { return step.Refusal == "" }) && !dryRun &&
				(yes || a.confirm(ctx, "A mount made by hand cannot be seen from here.")) {
				a.applyRepair(ctx, s, steps, p)
			}
			undone := slices.ContainsFunc(steps, func(step repair.Step) bool { return !step.Done })
			return cmp.Or(a.report(f, map[string]any{"steps": steps}, func(*render.Printer) {}), outcome(undone, f.Gaps))
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show the plan")
	return cmd
}

func (a *app) applyRepair(ctx context.Context, s *session, steps []repair.Step, p *render.Printer) {
	for i := range steps {
		if step := &steps[i]; step.Refusal == "" && ctx.Err() == nil {
			err := repair.Apply(ctx, s.Sources, *step)
			if step.Done = err == nil; err != nil {
				step.Error = err.Error()
			}
			a.status.clear()
			p.Outcome(*step)
		}
	}
}

// planRepair finds the nodes that the subjects lead to, and plans for them all from one look.
func planRepair(ctx context.Context, s *session, subjects []facts.Subject) (*facts.Facts, []repair.Step, error) {
	var f *facts.Facts
	var wholeNodes, nodes, disks []string
	if len(subjects) == 0 {
		f = s.Cluster(ctx)
		for _, finding := range diagnose.Audit(f) {
			if slices.Contains([]diagnose.Cause{diagnose.OnlyInAzure, diagnose.OnlyInKubernetes, diagnose.WrongLUN, diagnose.DeletedDiskListed}, finding.Cause) {
				wholeNodes = append(wholeNodes, finding.Node)
			}
		}
	} else {
		f = s.About(ctx, subjects...)
	}
	for _, subject := range subjects {
		e := diagnose.Of(f).Explain(subject)
		switch {
		case e.Verdict == diagnose.NotFound:
			return nil, nil, fmt.Errorf("there is no %s", subject)
		case subject.Kind == facts.KindNode:
			wholeNodes = append(wholeNodes, subject.Name)
		default:
			for _, chain := range e.Chains {
				nodes, disks = slices.Concat(nodes, chain.Nodes), append(disks, strings.ToLower(chain.Disk))
			}
		}
	}
	steps := []repair.Step{}
	nodes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(wholeNodes, nodes))))
	look := repair.Look(ctx, s.Sources, nodes...)
	for _, node := range nodes {
		for _, step := range repair.Plan(look, node) {
			if slices.Contains(wholeNodes, node) || slices.Contains(disks, strings.ToLower(step.Disk)) {
				steps = append(steps, step)
			}
		}
	}
	f.AddGaps(look.Gaps)
	return f, steps, nil
}
