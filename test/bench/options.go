package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const usage = `Usage: bench [flags] [results.jsonl ...]

Runs each -driver through the scenarios against a simulated Azure, and prints
the figures side by side with those in the files. With no -driver, only prints.

  bench -driver azdisk=bin/azdisk-csi -suites tidy -scenarios burst,swap -json kept.jsonl
  bench -driver tuned=/path/to/plugin -arg --check-disk-lun-collision=false kept.jsonl
  bench -chart chart.svg kept.jsonl

`

// driver is a binary under test.
type driver struct {
	name, path string
	args       []string // after the chart's
}

type options struct {
	drivers []driver
	// suites hold only the scenarios that were asked for.
	suites   []suite
	workload workload
	repeat   int
	giveUp   time.Duration

	json, chart, logs string
	earlier           []string
}

func parseOptions(args []string, help io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(help)
	flags.Usage = func() {
		fmt.Fprint(help, usage)
		flags.PrintDefaults()
	}
	flags.Func("driver", "a controller to measure, as `name=path`; may be repeated", o.addDriver)
	flags.Func("arg", "an extra `argument` for the latest -driver; may be repeated", o.addArg)
	suiteNames := flags.String("suites", "", "comma-separated `names` of suites to run: realistic, bad-days, tidy (default: all)")
	scenarioNames := flags.String("scenarios", "", "comma-separated `names` of scenarios to run (default: all)")
	flags.DurationVar(&o.workload.Update, "update", 0, "time of a VM update, in place of the suite's")
	flags.BoolVar(&o.workload.LongTail, "long-tail", false, "draw operation times from a long-tailed distribution")
	flags.Uint64Var(&o.workload.Seed, "seed", 1, "seed of the drawn times and of the fleet's order")
	flags.BoolVar(&o.workload.RefuseAction, "refuse-action", false, "use a role that lacks attachDetachDataDisks")
	flags.Func("switch", "`name` of a simulator switch to turn on (azdisk-sim switches lists them); may be repeated", o.workload.addSwitch)
	flags.IntVar(&o.repeat, "repeat", 1, "run everything `n` times and report medians")
	flags.DurationVar(&o.giveUp, "give-up", time.Hour, "fail a scenario that takes longer than this")
	flags.StringVar(&o.json, "json", "", "append each result to this `file` as a line of JSON")
	flags.StringVar(&o.chart, "chart", "", "draw the first workload's times into this SVG `file`")
	flags.StringVar(&o.logs, "logs", "", "keep the drivers' logs in this `directory`")
	if err := flags.Parse(args); err != nil {
		return o, errors.Join(err, errReported) // by the flag package
	}
	o.earlier = flags.Args()
	switch {
	case len(o.drivers) == 0 && len(o.earlier) == 0:
		return o, errors.New("name a -driver to measure or a file of results to print; -help says how")
	case o.workload.Update < 0 || o.giveUp <= 0 || o.repeat < 1:
		return o, errors.New("-update, -give-up and -repeat must be above zero")
	}
	var err error
	o.suites, err = chooseSuites(*suiteNames, *scenarioNames)
	return o, err
}

func (o *options) addDriver(value string) error {
	name, path, _ := strings.Cut(value, "=")
	if name == "" || path == "" || strings.Contains(name, "/") {
		return errors.New("want name=path, with no slash in the name")
	}
	if slices.ContainsFunc(o.drivers, func(d driver) bool { return d.name == name }) {
		return fmt.Errorf("the name %s is taken", name)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if _, err := exec.LookPath(path); err != nil {
		return err
	}
	o.drivers = append(o.drivers, driver{name: name, path: path})
	return nil
}

func (o *options) addArg(value string) error {
	if len(o.drivers) == 0 {
		return errors.New("it must follow a -driver")
	}
	latest := &o.drivers[len(o.drivers)-1]
	latest.args = append(latest.args, value)
	return nil
}

func chooseSuites(suiteNames, scenarioNames string) ([]suite, error) {
	chosen, err := choose("suite", suites, suiteNames, func(s suite) string { return s.name })
	if err != nil {
		return nil, err
	}
	var all []scenario
	for _, s := range chosen {
		all = append(all, s.scenarios...)
	}
	wanted, err := choose("scenario", all, scenarioNames, func(s scenario) string { return s.name })
	for i, s := range chosen {
		chosen[i].scenarios = slices.DeleteFunc(slices.Clone(s.scenarios), func(s scenario) bool {
			return !slices.ContainsFunc(wanted, func(w scenario) bool { return w.name == s.name })
		})
	}
	return chosen, err
}

// choose returns the items that a comma-separated list names, or all of them if it is empty.
func choose[T any](kind string, items []T, list string, nameOf func(T) string) ([]T, error) {
	var known []string
	for _, item := range items {
		known = appendNew(known, nameOf(item))
	}
	names := known
	if list != "" {
		names = strings.Split(list, ",")
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %s %q: choose from %s", kind, name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !slices.Contains(names, nameOf(item)) }), nil
}
