package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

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

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the state of the driver itself",
		Long: `Show whether the controller runs, who leads, whether Azure accepts it, and
whether each node has its plugin. It needs no login to Azure.`,
		Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, s *session, _ []string) error {
			d := diagnose.Of(s.Status(ctx))
			if err := checkScope(d, ""); err != nil {
				return err
			}
			status := d.Status()
			return cmp.Or(a.report(d.Facts, map[string]any{"status": status}, func(p *render.Printer) { p.Status(s.Driver, status) }), exitFor(status.Verdict))
		}),
	}
}

func (a *app) disksCommand() *cobra.Command {
	var everywhere bool
	var selector, sortBy string
	cmd := &cobra.Command{
		Use:     "disks",
		Aliases: []string{"disk"},
		Short:   "List volumes with their size, use, snapshots and health",
		Long: `Show each volume on one line, and the disks and snapshots that Kubernetes made
and nothing refers to. "-" is a cell with nothing to show, and "?" one that
could not be filled.`,
		Example: "  azdisk disks -A --sort-by used\n  azdisk disks -n shop -l app=db -o wide",
		Args:    cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, s *session, _ []string) error {
			if sortBy = strings.ToLower(sortBy); !slices.Contains(render.DiskColumns(), sortBy) {
				return fmt.Errorf("--sort-by is %q; it must be one of %s", sortBy, strings.Join(render.DiskColumns(), ", "))
			}
			var selected func(map[string]string) bool
			if parsed, err := labels.Parse(selector); err != nil {
				return fmt.Errorf("--selector: %w", err)
			} else if selector != "" {
				selected = func(set map[string]string) bool { return parsed.Matches(labels.Set(set)) }
			}
			if everywhere {
				s.namespace = ""
			}
			d := diagnose.Of(s.Everything(ctx, s.namespace))
			rows := d.Rows(s.namespace, selected)
			// A namespace that was deleted may have left disks.
			if err := checkScope(d, s.namespace); err != nil && (len(rows) == 0 || d.UnknownDriver() != "") {
				return err
			}
			render.SortRows(rows, sortBy)
			err := a.report(d.Facts, map[string]any{"disks": rows}, func(p *render.Printer) {
				if len(rows) > 0 {
					p.Disks(rows, everywhere)
				} else if len(d.Gaps) == 0 {
					a.printer(a.errOut).Say("No volume of %s was found%s.", s.Driver, within(s.namespace))
				}
			})
			if a.printer(a.errOut).Unfilled(rows); slices.ContainsFunc(rows, func(r diagnose.Row) bool { return len(r.Unfilled) > 0 }) {
				return cmp.Or[error](err, exitIncomplete)
			}
			return cmp.Or(err, outcome(false, d.Gaps))
		}),
	}
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "list every namespace")
	cmd.Flags().StringVarP(&selector, "selector", "l", "", "only claims with these labels")
	cmd.Flags().StringVar(&sortBy, "sort-by", "namespace", "a column, such as size, used or snapshot")
	_ = cmd.RegisterFlagCompletionFunc("sort-by", cobra.FixedCompletions(render.DiskColumns(), cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return cmd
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
	return []string{"pod/", "pvc/", "pv/", "node/", "statefulset/", "deployment/", "volumesnapshot/", "volumegroupsnapshot/", "disk/"}, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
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
