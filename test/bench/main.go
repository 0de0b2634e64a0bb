// Command bench measures CSI controllers for Azure disks as black boxes, against
// the simulator. docs/explanation/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	switch {
	case err == nil, errors.Is(err, flag.ErrHelp):
	case errors.Is(err, errReported):
		os.Exit(1)
	default:
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// errReported is a failure that has been printed already.
var errReported = errors.New("failed")

func run(ctx context.Context, args []string) error {
	opts, err := parseOptions(args, os.Stderr)
	if err != nil {
		return err
	}
	results, err := loadResults(opts.earlier)
	if err != nil {
		return err
	}
	if len(opts.drivers) > 0 {
		if !inSandbox() {
			return rerunInSandbox(ctx, args)
		}
		measured, err := measureAll(ctx, opts)
		if err != nil {
			return err
		}
		results = append(results, measured...)
	}
	return publish(results, opts.chart)
}

func measureAll(ctx context.Context, opts options) (results []result, err error) {
	if err := prepareSandbox(); err != nil {
		return nil, err
	}
	debug.SetGCPercent(400) // the driver needs the CPU more than the harness needs the memory
	for range opts.repeat {
		for _, suite := range opts.suites {
			opts.workload.Suite = suite.name
			more, err := measureSuite(ctx, suite, opts)
			if err != nil {
				return nil, err
			}
			results = append(results, more...)
		}
	}
	return results, nil
}

func measureSuite(ctx context.Context, suite suite, opts options) (results []result, err error) {
	for _, s := range suite.scenarios {
		for _, d := range opts.drivers {
			fmt.Fprintf(os.Stderr, "%s %s, %s: ", suite.name, s.name, d.name)
			r := measure(ctx, s, d, opts)
			if ctx.Err() != nil {
				return nil, errors.New("interrupted")
			}
			fmt.Fprintln(os.Stderr, r.outline())
			results = append(results, r)
			if err := appendResult(opts.json, r); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

func publish(results []result, chartFile string) error {
	comparisons := compare(results)
	if len(comparisons) == 0 {
		return errors.New("the files hold no results")
	}
	for _, c := range comparisons {
		fmt.Print(c.report())
	}
	if chartFile != "" {
		if err := os.WriteFile(chartFile, []byte(comparisons[0].chart()), 0o644); err != nil {
			return err
		}
	}
	return failuresIn(results)
}

// failuresIn leaves out missed targets: speed depends on the machine, and being right does not.
func failuresIn(results []result) error {
	var failures []error
	for _, r := range results {
		if r.Failure != "" {
			failures = append(failures, fmt.Errorf("%s failed in %s: %s", r.Driver, r.Scenario, r.Failure))
		}
	}
	return errors.Join(failures...)
}
