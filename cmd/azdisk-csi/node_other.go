//go:build !linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
)

func (*process) runNode(context.Context) error {
	return fmt.Errorf("the node plugin runs only on Linux, and this is %s; leave out --nodeid to run the controller", runtime.GOOS)
}

func runThawGuard(context.Context, *options, *slog.Logger) error {
	return fmt.Errorf("the thaw guard runs only on Linux, and this is %s", runtime.GOOS)
}
