package main

import (
	"errors"
	"flag"
	"time"

	"github.com/azdisk/azdisk-csi/internal/node/freezer"
)

// groupFlags are the flags of group snapshots, and of the freeze beneath them.
type groupFlags struct {
	enabled     bool
	freezeLimit time.Duration
	thawGuard   bool
}

func (f *groupFlags) register(fs *flag.FlagSet) {
	fs.BoolVar(&f.enabled, "enable-group-snapshots", false, "serve group snapshots and the freeze parameter; give it to the controller and to every node")
	fs.DurationVar(&f.freezeLimit, "freeze-limit", freezer.DefaultLimit, "how long a node stays frozen at most")
	fs.BoolVar(&f.thawGuard, "thaw-guard", false, "do nothing but thaw what the node plugin with the same --state-dir leaves frozen; a node freezes only beside one")
}

func (f *groupFlags) check() error {
	if f.freezeLimit < time.Second || f.freezeLimit > time.Minute {
		return errors.New("--freeze-limit must be from 1s to 1m")
	}
	return nil
}
