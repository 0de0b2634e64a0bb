package main

import (
	"flag"
	"log/slog"
)

// inertFlags are upstream's flags that have no meaning here. They are accepted
// so that the image can be swapped under an unchanged manifest.
var inertFlags = []struct {
	reason   string
	booleans []string
	valued   []string
}{
	{
		reason:   "each node's kind of VM is found by itself",
		booleans: []string{"disable-avset-nodes", "list-vmss-with-instance-view"},
		valued:   []string{"vm-type"},
	},
	{
		reason:   "batches leave within tens of milliseconds, and polls are timed from recent operations",
		booleans: []string{"enable-minimum-retry-after"},
		valued:   []string{"attach-detach-initial-delay-ms"},
	},
	{
		reason: "this check is always on",
		booleans: []string{
			"check-disk-lun-collision", "check-disk-count-for-batching", "enable-disk-capacity-check",
			"wait-for-detach", "wait-for-detach-disk-complete",
		},
	},
	{
		reason: "a detach is followed to its end, or forced after --force-detach-after",
		valued: []string{"detach-operation-min-timeout-seconds", "vmss-detach-timeout-seconds"},
	},
	{
		reason: "each read has its own timeout and retries",
		valued: []string{"get-disk-timeout-seconds"},
	},
	{
		reason: "the taint is removed as soon as the driver is registered, however long that takes",
		valued: []string{"taint-removal-initial-delay-seconds"},
	},
	{
		reason:   "it concerns Windows nodes",
		booleans: []string{"enable-windows-host-process", "use-win-cim-api", "use-csiproxy-ga-interface"},
		valued:   []string{"vol-stats-cache-expire-in-minutes"},
	},
	{
		reason: "logs go to standard error, as --v and --log-format say",
		booleans: []string{
			"add_dir_header", "alsologtostderr", "legacy_stderr_threshold_behavior", "logtostderr", "one_output", "skip_headers", "skip_log_headers",
		},
		valued: []string{
			"alsologtostderrthreshold", "log_backtrace_at", "log_dir", "log_file", "log_file_max_size", "stderrthreshold", "vmodule",
		},
	},
}

// inertValue takes any value and keeps none.
type inertValue struct{ boolean bool }

func (*inertValue) String() string     { return "" }
func (*inertValue) Set(string) error   { return nil }
func (v *inertValue) IsBoolFlag() bool { return v.boolean }

func registerInertFlags(fs *flag.FlagSet) {
	for _, group := range inertFlags {
		for _, name := range group.booleans {
			fs.Var(&inertValue{boolean: true}, name, group.reason)
		}
		for _, name := range group.valued {
			fs.Var(&inertValue{}, name, group.reason)
		}
	}
}

func (o *options) reportInertFlags(log *slog.Logger) {
	o.set.Visit(func(f *flag.Flag) {
		if _, inert := f.Value.(*inertValue); inert {
			log.Info("this flag has no effect", "flag", f.Name, "reason", f.Usage)
		}
	})
}
