package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/render"
)

// connected runs a command with a session.
func (a *app) connected(run func(context.Context, *session, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := a.connect(cmd.Context())
		if err != nil {
			return err
		}
		defer s.close()
		return run(cmd.Context(), s, args)
	}
}

func (a *app) explainCommand() *cobra.Command {
	var everywhere bool
	cmd := &cobra.Command{
		Use:   "explain [pod/NAME | pvc/NAME | pv/NAME | node/NAME]...",
		Short: "Say why a volume is stuck, and what to do",
		Long: `Draw the chain from pod to claim, attachment, disk, VM, LUN and mount, and
mark the link that holds it up. With no name, explain each claim of the
namespace that waits or is waited for.`,
		Example:           "  azdisk explain pod/db-0 -n shop\n  azdisk explain -A",
		ValidArgsFunction: a.completeSubject,
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			if everywhere && len(args) > 0 {
				return errors.New("an object cannot be found by name across all namespaces; give -n")
			}
			subjects, err := facts.ParseSubjects(args, s.namespace)
			if err != nil {
				return err
			}
			if len(subjects) > 0 {
				return a.explain(s.About(ctx, subjects...), subjects, 0)
			}
			if everywhere {
				s.namespace = ""
			}
			return a.explain(s.Unsettled(ctx, s.namespace))
		}),
	}
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "with no name, look in every namespace")
	return cmd
}

func (a *app) explain(f *facts.Facts, subjects []facts.Subject, omitted int) error {
	explanations, found := []diagnose.Explanation{}, false
	for _, subject := range subjects {
		e := diagnose.Explain(f, subject)
		if e.Verdict == diagnose.NotFound {
			return fmt.Errorf("there is no %s", subject)
		}
		explanations, found = append(explanations, e), found || e.Verdict == diagnose.Stuck || e.Verdict == diagnose.Waiting
	}
	err := a.report(f, map[string]any{"explanations": explanations, "omitted": omitted}, func(p *render.Printer) {
		for i, e := range explanations {
			if i > 0 {
				fmt.Fprintln(a.out)
			}
			p.Explanation(e)
		}
		if omitted > 0 {
			p.Say("%d more claims are not shown. Name one to see it.", omitted)
		} else if len(subjects) == 0 && len(f.Gaps) == 0 {
			a.printer(a.errOut).Say("No claim is waiting or waited for.")
		}
	})
	return cmp.Or(err, outcome(found || omitted > 0, f.Gaps))
}

func (a *app) nodesCommand() *cobra.Command {
	var luns bool
	cmd := &cobra.Command{
		Use:     "nodes [NAME]...",
		Aliases: []string{"node"},
		Short:   "List nodes with their VMs and disk slots",
		Example: "  azdisk nodes -o wide\n  azdisk nodes --luns aks-pool-0",
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
			return a.names(cmd.Context(), facts.KindNode, ""), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: a.connected(func(ctx context.Context, s *session, names []string) error {
			for i, name := range names {
				names[i] = strings.TrimPrefix(name, "node/")
				if _, err := facts.ParseSubjects([]string{"node/" + names[i]}, ""); err != nil {
					return err
				}
			}
			f := s.Nodes(ctx, names, luns)
			for _, name := range names {
				if f.Nodes.Presence(name) == facts.Absent {
					return fmt.Errorf("there is no node/%s", name)
				}
			}
			machines := diagnose.Machines(f, names, luns)
			err := a.report(f, map[string]any{"nodes": machines}, func(p *render.Printer) {
				if luns {
					p.LUNs(machines)
				} else {
					p.Machines(machines)
				}
			})
			return cmp.Or(err, outcome(false, f.Gaps))
		}),
	}
	cmd.Flags().BoolVar(&luns, "luns", false, "list each LUN, as Azure and Kubernetes have it")
	return cmd
}

func (a *app) auditCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "audit",
		Short: "Compare the whole cluster with Azure",
		Long: `Find attachments that only one side knows, LUNs that are claimed twice, disks
and snapshots that nothing refers to, failed VMs and wrong attach limits.
On a healthy cluster its standard output is empty.`,
		Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, s *session, _ []string) error {
			f := s.Cluster(ctx)
			findings := diagnose.Audit(f)
			err := a.report(f, map[string]any{"findings": findings}, func(p *render.Printer) {
				p.Findings(findings)
				if len(findings)+len(f.Gaps) == 0 && terminalWidth(a.errOut) > 0 {
					a.printer(a.errOut).Say("Nothing was found in %d nodes and %d disks.", len(f.Nodes.All()), len(f.Disks.All()))
				}
			})
			return cmp.Or(err, outcome(len(findings) > 0, f.Gaps))
		}),
	}
}

func (a *app) completeSubject(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	kindName, _, slashed := strings.Cut(typed, "/")
	prefix := kindName + "/"
	if !slashed && len(args) > 0 {
		kindName, prefix = args[0], ""
	}
	if kind, known := facts.ParseKind(kindName); known && (slashed || len(args) > 0) {
		return a.names(cmd.Context(), kind, prefix), cobra.ShellCompDirectiveNoFileComp
	}
	return []string{"pod/", "pvc/", "pv/", "node/"}, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}

// names lists objects for completion, which has no way to report an error.
func (a *app) names(ctx context.Context, kind facts.Kind, prefix string) []string {
	s, err := a.connectKubernetes()
	if err != nil || s.APIError != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	names, _ := s.API.Names(ctx, kind, s.namespace)
	for i := range names {
		names[i] = render.Clean(prefix + names[i])
	}
	return names
}
