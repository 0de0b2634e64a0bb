//go:build !linux

package main

import (
	"context"
	"fmt"
	"runtime"
)

func (*process) runNode(context.Context) error {
	return fmt.Errorf("the node plugin runs only on Linux, and this is %s; leave out --nodeid to run the controller", runtime.GOOS)
}
