package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/render"
	"github.com/azdisk/azdisk-csi/internal/cli/replace"
)

type planFunc func(ctx context.Context, c *replace.Cluster, namespace string, args []string) (*replace.Plan, error)

// planned gives a command the flags and the course of all that replace a disk: plan, ask, apply.
func (a *app) planned(cmd *cobra.Command, replaces bool, plan planFunc) *cobra.Command {
	var yes, dryRun, stop, finish, rollback bool
	flags := cmd.Flags()
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first")
	flags.BoolVar(&dryRun, "dry-run", false, "only show the plan")
	if replaces {
		flags.BoolVar(&stop, "stop", false, "delete the claim's pods when needed")
		flags.BoolVar(&finish, "finish", false, "delete the disk that was replaced")
		flags.BoolVar(&rollback, "rollback", false, "return to the disk that was replaced")
		cmd.MarkFlagsMutuallyExclusive("finish", "rollback")
	}
	cmd.ValidArgsFunction = a.completeSubject
	cmd.RunE = a.connected(func(ctx context.Context, s *session, args []string) error {
		p := a.printer(a.out)
		if a.forPrograms() {
			p = a.printer(a.errOut)
		}
		var began time.Time
		c := &replace.Cluster{Sources: s.Sources, Stop: stop, Report: func(step replace.Step) {
			a.status.clear()
			p.Step(step, time.Since(began))
		}}
		makePlan := func() (*replace.Plan, error) {
			if !finish && !rollback {
				return plan(ctx, c, s.namespace, args)
			}
			claims, err := claimsIn(args, s.namespace)
			if group, _ := flags.GetString("group"); group != "" && len(args) == 0 {
				if group, err = namespaced("group", "VolumeGroupSnapshot", group, s.namespace); err == nil {
					claims, err = c.ClaimsRestoredFrom(ctx, s.namespace, group)
				}
			}
			if err != nil {
				return nil, err
			}
			if finish {
				return c.PlanFinish(ctx, s.namespace, claims)
			}
			return c.PlanRollback(ctx, cmd.Name(), s.namespace, claims)
		}
		steps, err := makePlan()
		if err != nil {
			return fmt.Errorf("%w. Nothing was changed", err)
		}
		a.status.clear()
		p.Replacement(steps)
		done := len(steps.Actions) == 0
		if !done && !dryRun && (yes || a.confirm(ctx, "")) {
			// The question may have waited for long.
			if shown := steps.Actions; !yes {
				if steps, err = makePlan(); err != nil || !slices.Equal(steps.Actions, shown) {
					return fmt.Errorf("%w. Nothing was changed", cmp.Or(err, errors.New("the cluster has changed since that plan; run the command again")))
				}
			}
			began = time.Now()
			err = c.Apply(ctx, steps)
			a.status.clear()
			if done = err == nil; done {
				p.Replaced(steps)
			}
		}
		if errors.Is(err, replace.ErrInUse) {
			p.Say("Paused: %v.", err)
		} else if err != nil {
			return err
		}
		return cmp.Or(a.report(&facts.Facts{}, map[string]any{"plan": steps, "done": done}, func(*render.Printer) {}), outcome(!done && !dryRun, nil))
	})
	return cmd
}

func claimsIn(args []string, namespace string) (claims []string, _ error) {
	subjects, err := facts.ParseSubjects(args, namespace)
	for _, subject := range subjects {
		if subject.Kind != facts.KindClaim {
			return nil, fmt.Errorf("%s is not pvc/NAME", subject)
		}
		claims = append(claims, subject.Name)
	}
	if err == nil && len(claims) == 0 {
		err = errors.New("name a claim, as pvc/NAME")
	}
	return claims, err
}

func whereFlags(cmd *cobra.Command, to *replace.Where) {
	cmd.Flags().StringVar(&to.Zone, "zone", "", "zone of the new disk, such as 2")
	cmd.Flags().StringVar(&to.Class, "class", "", "StorageClass of the new disk")
}

func (a *app) moveCommand() *cobra.Command {
	var to replace.Where
	var mustCopy bool
	cmd := &cobra.Command{
		Use:   "move pvc/NAME... [--zone ZONE] [--class CLASS]",
		Short: "Move a claim to another zone or type of disk",
		Long: `Move claims to another zone or StorageClass, under their own names. The disk is
changed in place where that is safe, and otherwise copied. Name all the claims
of one pod together.`,
		Example: "  azdisk move pvc/data-db-0 pvc/wal-db-0 --zone 2 --stop\n  azdisk move pvc/data-db-0 pvc/wal-db-0 --finish",
	}
	whereFlags(cmd, &to)
	cmd.Flags().BoolVar(&mustCopy, "copy", false, "never change the disk in place")
	return a.planned(cmd, true, func(ctx context.Context, c *replace.Cluster, namespace string, args []string) (*replace.Plan, error) {
		claims, err := claimsIn(args, namespace)
		if err == nil && to == (replace.Where{}) {
			err = errors.New("give --zone, --class or both")
		}
		if err != nil {
			return nil, err
		}
		return c.PlanMove(ctx, namespace, claims, to, mustCopy)
	})
}

func (a *app) restoreCommand() *cobra.Command {
	var to replace.Where
	var from []string
	var group string
	cmd := &cobra.Command{
		Use:   "restore pvc/NAME... --from [NAMESPACE/]SNAPSHOT... | --group [NAMESPACE/]NAME",
		Short: "Give claims the data of snapshots",
		Long: `Give each claim the data of a VolumeSnapshot, or all the claims of a
VolumeGroupSnapshot theirs. A claim that exists keeps its name, and its present
disk is kept. One that does not is made, in any namespace.`,
		Example: "  azdisk restore pvc/data-db-0 --from nightly --stop\n  azdisk restore -n test pvc/data-db-0 --from prod/nightly\n  azdisk restore --group nightly --stop",
	}
	whereFlags(cmd, &to)
	cmd.Flags().StringArrayVar(&from, "from", nil, "VolumeSnapshot; once for each claim")
	cmd.Flags().StringVar(&group, "group", "", "VolumeGroupSnapshot, for all its claims")
	return a.planned(cmd, true, func(ctx context.Context, c *replace.Cluster, namespace string, args []string) (*replace.Plan, error) {
		if group != "" {
			key, err := namespaced("group", "VolumeGroupSnapshot", group, namespace)
			if err != nil || len(args)+len(from) > 0 {
				return nil, cmp.Or(err, errors.New("--group restores all the claims of the group, so it takes no claim and no --from"))
			}
			return c.PlanGroupRestore(ctx, namespace, key, to)
		}
		claims, err := claimsIn(args, namespace)
		for i := 0; err == nil && i < len(from); i++ {
			from[i], err = namespaced("from", "VolumeSnapshot", from[i], namespace)
		}
		if err != nil {
			return nil, err
		}
		return c.PlanRestore(ctx, namespace, claims, from, to)
	})
}

// namespaced reads a flag's NAME or NAMESPACE/NAME, and returns the latter.
func namespaced(flag, kind, given, namespace string) (string, error) {
	key := given
	if !strings.Contains(given, "/") {
		key = facts.Key(namespace, given)
	}
	if in, name, _ := strings.Cut(key, "/"); len(validation.IsDNS1123Label(in))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("--%s is %q; it must be a %s's NAME or NAMESPACE/NAME", flag, given, kind)
	}
	return key, nil
}

// selectionIn reads claims, snapshots, disks and namespaces.
func selectionIn(args []string, namespace string) (s replace.Selection, err error) {
	args = slices.DeleteFunc(slices.Clone(args), func(arg string) bool {
		kind, name, _ := strings.Cut(arg, "/")
		if !slices.Contains([]string{"ns", "namespace", "namespaces"}, kind) {
			return false
		}
		s.Namespaces = append(s.Namespaces, name)
		return true
	})
	s.Subjects, err = facts.ParseSubjects(args, namespace)
	for _, subject := range s.Subjects {
		if !slices.Contains([]facts.Kind{facts.KindClaim, facts.KindSnapshot, facts.KindDisk}, subject.Kind) {
			err = fmt.Errorf("%s is not pvc/NAME, volumesnapshot/NAME, namespace/NAME or disk/NAME", subject)
		}
	}
	if slices.Contains(s.Namespaces, "") {
		err = errors.New("name the namespace, as namespace/NAME")
	}
	return s, err
}

const binArguments = " pvc/NAME | volumesnapshot/NAME | namespace/NAME | disk/NAME..."

func (a *app) undeleteCommand() *cobra.Command {
	var consent replace.Consent
	cmd := &cobra.Command{
		Use:   "undelete" + binArguments,
		Short: "Bring claims and snapshots back from the recycle bin",
		Long: `Bring back a claim, a snapshot, or all that a namespace had. If a workload has
made an empty claim of the same name meanwhile, the real disk takes its place.`,
		Example: "  azdisk undelete namespace/shop\n  azdisk undelete -n shop pvc/data-db-0 --stop",
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.Flags().StringVar(&consent.Class, "class", "", "StorageClass, if the old one is gone")
	cmd.Flags().StringVar(&consent.Cluster, "from-cluster", "", "use the bin of this lost cluster")
	return a.planned(cmd, true, func(ctx context.Context, c *replace.Cluster, namespace string, args []string) (*replace.Plan, error) {
		chosen, err := selectionIn(args, namespace)
		if err != nil {
			return nil, err
		}
		return c.PlanUndelete(ctx, chosen, consent)
	})
}

func (a *app) purgeCommand() *cobra.Command {
	var cluster string
	cmd := &cobra.Command{
		Use:     "purge" + binArguments,
		Short:   "Delete from the recycle bin ahead of time",
		Long:    "Delete for good what is in the recycle bin. It takes your own right in Azure.",
		Example: "  azdisk purge namespace/scratch",
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.Flags().StringVar(&cluster, "from-cluster", "", "use the bin of this lost cluster")
	return a.planned(cmd, false, func(ctx context.Context, c *replace.Cluster, namespace string, args []string) (*replace.Plan, error) {
		chosen, err := selectionIn(args, namespace)
		if err != nil {
			return nil, err
		}
		return c.PlanPurge(ctx, chosen, cluster)
	})
}

func (a *app) adoptCommand() *cobra.Command {
	var consent replace.Consent
	var group string
	cmd := &cobra.Command{
		Use:   "adopt [DISK_ID | pv/NAME] [pvc/NAME] | --from-group GROUP",
		Short: "Bind disks that exist to claims",
		Long: `Rescue a claim that is being deleted or whose volume was released, bind a disk to
a claim, or bind all that a lost cluster has left in a resource group. If a
workload has made an empty claim meanwhile, the real disk takes its place.`,
		Example: "  azdisk adopt pvc/data-db-0 --stop\n  azdisk adopt --from-group old-nodes --from-cluster ID",
	}
	flags := cmd.Flags()
	flags.StringVar(&group, "from-group", "", "[SUBSCRIPTION/]GROUP to take all from")
	flags.StringVar(&consent.Cluster, "from-cluster", "", "the lost cluster's ID, or untagged")
	flags.StringVar(&consent.Class, "class", "", "StorageClass, in place of a disk's own")
	flags.StringVar(&consent.Filesystem, "filesystem", "", "type or block, if a disk does not say")
	flags.BoolVar(&consent.Attached, "even-if-attached", false, "also take a disk that a VM has")
	return a.planned(cmd, true, func(ctx context.Context, c *replace.Cluster, namespace string, args []string) (*replace.Plan, error) {
		subjects, err := facts.ParseSubjects(args, namespace)
		if err != nil {
			return nil, err
		}
		if !slices.Contains([]string{"", "block", "ext2", "ext3", "ext4", "xfs", "btrfs", "ntfs"}, consent.Filesystem) {
			return nil, fmt.Errorf("--filesystem is %q; it must be ext2, ext3, ext4, xfs, btrfs, ntfs or block", consent.Filesystem)
		}
		if group != "" {
			in := azure.Group{Name: group}
			if subscription, name, both := strings.Cut(group, "/"); both {
				in = azure.Group{Subscription: subscription, Name: name}
			}
			if !azure.UsableName(in.Name) || !azure.UsableName(cmp.Or(in.Subscription, "any")) || slices.ContainsFunc(subjects, func(s facts.Subject) bool { return s.Kind != facts.KindDisk }) {
				return nil, errors.New("--from-group takes GROUP or SUBSCRIPTION/GROUP, and beside it only disk/NAME, to choose among disks that fit one claim")
			}
			return c.PlanGroup(ctx, in, a.overrides.Context.Namespace, replace.Selection{Subjects: subjects}, consent)
		}
		adoption, err := adoptionOf(subjects, namespace)
		if err != nil {
			return nil, err
		}
		return c.PlanAdoption(ctx, adoption, consent)
	})
}

func adoptionOf(subjects []facts.Subject, namespace string) (replace.Adoption, error) {
	adoption, usage := replace.Adoption{Namespace: namespace}, errors.New("name a claim, a volume or a disk's whole ID, or a claim and one of the others; or give --from-group")
	for _, s := range subjects {
		switch taken := adoption.Volume+adoption.Disk != ""; {
		case s.Kind == facts.KindClaim && adoption.Claim == "":
			adoption.Claim = s.Name
		case s.Kind == facts.KindVolume && !taken:
			adoption.Volume = s.Name
		case s.Kind == facts.KindDisk && !taken && strings.HasPrefix(s.Name, "/"):
			adoption.Disk = s.Name
		default:
			return adoption, usage
		}
	}
	if len(subjects) == 0 {
		return adoption, usage
	}
	return adoption, nil
}
