package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
	"github.com/azdisk/azdisk-csi/internal/cli/facts"
	"github.com/azdisk/azdisk-csi/internal/cli/render"
	"github.com/azdisk/azdisk-csi/internal/pause"
)

const (
	// maxExplained bounds the reads of Azure for a namespace in which everything is stuck.
	maxExplained = 50
	// watchGap keeps within the twelve reads a minute that a VM allows, of which the controller needs some.
	watchGap = 15 * time.Second
)

func (a *app) explainCommand() *cobra.Command {
	var everywhere, watch bool
	var selector string
	cmd := &cobra.Command{
		Use:   "explain [KIND/NAME]...",
		Short: "Say whether a volume is well and, if not, why and what to do",
		Long: `Draw the chain from pod to claim, attachment, disk, VM, LUN and mount, and
mark the link that is wrong. KIND is pod, pvc, pv, node, statefulset,
deployment, volumesnapshot, volumegroupsnapshot or disk. With no name, check the
driver and every volume of the namespace, and explain those that are not well.

"healthy" means that every link was checked, and is well.`,
		Example:           "  azdisk explain statefulset/db -n shop --watch\n  azdisk explain -l app=db\n  azdisk explain -A",
		ValidArgsFunction: a.completeSubject,
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			if everywhere && len(args) > 0 && selector == "" {
				return errors.New("an object cannot be found by name across all namespaces; give -n")
			} else if everywhere {
				s.namespace = ""
			}
			look := func() (*answer, error) { return s.survey(ctx) }
			if len(args) > 0 || selector != "" {
				look = func() (*answer, error) { return s.examine(ctx, args, selector) }
			}
			if watch {
				return a.watch(ctx, look)
			}
			found, err := look()
			if err != nil {
				return err
			}
			return cmp.Or(a.show(found), exitFor(found.verdict()))
		}),
	}
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "with no name, look in every namespace")
	cmd.Flags().StringVarP(&selector, "selector", "l", "", "pods and claims, or the KIND, with these labels")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "look again until interrupted, and show each change")
	return cmd
}

// An answer is what one look found.
type answer struct {
	facts        *facts.Facts
	explanations []diagnose.Explanation
	// omitted counts the objects that were not explained, since there were too many.
	omitted int
	// survey is nil if the objects were named.
	survey    *diagnose.Survey
	namespace string
}

func (found *answer) verdict() diagnose.Verdict {
	verdict := diagnose.Healthy
	if len(found.facts.Gaps) > 0 || found.omitted > 0 || (found.survey != nil && len(found.survey.Doubts) > 0) {
		verdict = diagnose.Unsure
	}
	for _, e := range found.explanations {
		verdict = verdict.Worst(e.Verdict)
	}
	return verdict
}

func exitFor(verdict diagnose.Verdict) error {
	switch verdict {
	case diagnose.Healthy:
		return nil
	case diagnose.Unsure:
		return exitIncomplete
	}
	return exitFound
}

// checkScope keeps a mistyped namespace or driver from passing for one in which all is well.
func checkScope(d *diagnose.Diagnosis, namespace string) error {
	if d.Namespaces.Presence(namespace) == facts.Absent {
		return fmt.Errorf("there is no namespace %s", namespace)
	} else if why := d.UnknownDriver(); why != "" {
		return errors.New(why)
	}
	return nil
}

func within(namespace string) string {
	if namespace == "" {
		return ""
	}
	return " in namespace " + namespace
}

func (s *session) subjects(ctx context.Context, args []string, selector string) ([]facts.Subject, error) {
	if selector == "" {
		return facts.ParseSubjects(args, s.namespace)
	}
	kind, known := facts.ParseKind(append(args, "")[0])
	if len(args) > 1 || (len(args) == 1 && !known) {
		return nil, errors.New("--selector goes with a kind, such as pods or pvc, or with nothing; not with a name")
	} else if _, err := labels.Parse(selector); err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	subjects, err := s.Select(ctx, kind, s.namespace, selector)
	if err == nil && len(subjects) == 0 {
		err = fmt.Errorf("nothing%s has the labels %s", within(s.namespace), selector)
	}
	return subjects, err
}

func (s *session) examine(ctx context.Context, args []string, selector string) (*answer, error) {
	subjects, err := s.subjects(ctx, args, selector)
	if err != nil {
		return nil, err
	}
	found := &answer{omitted: max(len(subjects)-maxExplained, 0)}
	subjects = subjects[:len(subjects)-found.omitted]
	found.facts = s.Examine(ctx, subjects...)
	d := diagnose.Of(found.facts)
	for _, subject := range subjects {
		e := d.Explain(subject)
		if e.Verdict == diagnose.NotFound {
			return nil, fmt.Errorf("there is no %s", subject)
		}
		found.explanations = append(found.explanations, d.WithDriver(e))
	}
	return found, checkScope(d, "")
}

// survey judges everything from lists, and then looks closely, with the events, at what is not well.
func (s *session) survey(ctx context.Context) (*answer, error) {
	all := diagnose.Of(s.Everything(ctx, s.namespace))
	if err := checkScope(all, s.namespace); err != nil {
		return nil, err
	}
	survey := all.Survey(s.namespace)
	found := &answer{facts: all.Facts, survey: &survey, namespace: s.namespace, omitted: max(len(survey.Troubled)-maxExplained, 0), explanations: []diagnose.Explanation{}}
	if driver := all.Explain(facts.Subject{Kind: facts.KindDriver, Name: s.Driver}); driver.Chains[0].Verdict() != diagnose.Healthy {
		found.explanations = append(found.explanations, driver)
	}
	subjects := survey.Troubled[:len(survey.Troubled)-found.omitted]
	if len(subjects) == 0 {
		return found, nil
	}
	closely := diagnose.Of(s.Examine(ctx, subjects...))
	for _, subject := range subjects {
		e := closely.Explain(subject)
		// The close look reads less, so only a clear word of its own takes the place of the first.
		if first := all.Explain(subject); e.Verdict == diagnose.Unsure || (e.Verdict == diagnose.Healthy && first.Chains[0].Finding.Cause == diagnose.EarlierDiskExists) {
			e = first
		}
		if e.Verdict != diagnose.Healthy && e.Verdict != diagnose.NotFound {
			found.explanations = append(found.explanations, e)
		}
	}
	all.AddGaps(closely.Gaps)
	return found, nil
}

func (a *app) show(found *answer) error {
	data := map[string]any{"explanations": found.explanations, "omitted": found.omitted, "verdict": found.verdict()}
	if found.survey != nil {
		data["checked"], data["unchecked"] = found.survey.Checked, found.survey.Doubts
	}
	return a.report(found.facts, data, func(p *render.Printer) {
		for i, e := range found.explanations {
			if i > 0 {
				fmt.Fprintln(a.out)
			}
			p.Explanation(e)
		}
		if found.omitted > 0 {
			p.Say("%d more are not shown. Name one to see it.", found.omitted)
		}
		if found.survey == nil {
			return
		}
		for _, doubt := range slices.Sorted(maps.Keys(found.survey.Doubts)) {
			p.Say("Not fully checked, for %d of %d volumes: %s.", found.survey.Doubts[doubt], found.survey.Checked, doubt)
		}
		if found.verdict() == diagnose.Healthy {
			a.printer(a.errOut).Say("The driver is well, and so are its %d volumes%s.", found.survey.Checked, within(found.namespace))
		}
	})
}

// watch shows an answer whenever it differs from the last in more than its times and figures. It exits as the last one would.
func (a *app) watch(ctx context.Context, look func() (*answer, error)) error {
	shown, last := "", error(exitIncomplete)
	for first := true; ; first = false {
		began := time.Now()
		found, err := look()
		switch {
		case ctx.Err() != nil:
			return last
		case err != nil && first:
			return err
		case err != nil && err.Error() != shown:
			// An object may be made again, as a StatefulSet's pod is.
			shown, last = err.Error(), exitError
			a.printer(a.errOut).Say("error: %v", err)
		case err == nil && found.gist() != shown:
			if shown, last = found.gist(), exitFor(found.verdict()); a.output == "yaml" {
				fmt.Fprintln(a.out, "---")
			} else if !a.forPrograms() {
				fmt.Fprintln(a.out, "--", time.Now().UTC().Format("15:04:05 UTC"))
			}
			if err := a.show(found); err != nil {
				return err
			}
		}
		// A look at a large cluster takes from budgets that the controller shares.
		if pause.For(ctx, max(cmp.Or(a.watchGap, watchGap), 3*time.Since(began))) != nil {
			return last
		}
	}
}

func (found *answer) gist() string {
	gist := []any{found.verdict(), found.omitted}
	for _, e := range found.explanations {
		for _, chain := range e.Chains {
			gist = append(gist, e.Subject, chain.Title, chain.Node, cmp.Or(chain.Finding, &diagnose.Finding{}).Cause)
			for _, link := range chain.Links {
				gist = append(gist, link.State)
			}
		}
	}
	return fmt.Sprint(gist)
}
