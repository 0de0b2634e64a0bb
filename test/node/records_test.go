package node_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/cluster"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/health"
	"github.com/azdisk/azdisk-csi/internal/node/identity"
)

// A turnstile stands for Kubernetes, and holds the monitor up at the start of each pass.
type turnstile struct{ arrived, admitted chan struct{} }

func (s turnstile) StagingSuffixes(ctx context.Context, _ string) (map[string]string, error) {
	select {
	case s.arrived <- struct{}{}:
	case <-ctx.Done():
	}
	select {
	case <-s.admitted:
	case <-ctx.Done():
	}
	return nil, errors.New("ask again in the next pass")
}

func (turnstile) VolumeOn(_ context.Context, _ string, known cluster.Volume) (cluster.Volume, error) {
	known.Limits.IOPS = 500
	return known, nil
}

// monitor starts the node's health checks. Each call of pass lets one of them run to its end.
func (n *node) monitor() (pass func()) {
	gate := turnstile{make(chan struct{}), make(chan struct{})}
	go n.watch(n.t.Context(), time.Nanosecond, gate)
	<-gate.arrived
	return func() {
		gate.admitted <- struct{}{}
		<-gate.arrived
	}
}

// alerts lists the reasons of what the monitor exports as unhealthy.
func (n *node) alerts() string {
	families, err := n.registry.Gather()
	must(n.t, err)
	var reasons []string
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if family.GetName() == health.MetricUnhealthy && label.GetName() == "reason" {
					reasons = append(reasons, label.GetValue())
				}
			}
		}
	}
	slices.Sort(reasons)
	return strings.Join(reasons, " ")
}

func (v *volume) recordPath() string {
	return filepath.Join(v.node.config.StateDir, identity.Key(v.id)+".json")
}

// lockRecords makes the state directory read-only.
func (n *node) lockRecords() (unlock func()) {
	run(n.t, "mount", "--bind", "-o", "ro", n.config.StateDir, n.config.StateDir)
	return func() { must(n.t, unix.Unmount(n.config.StateDir, unix.MNT_DETACH)) }
}

func TestARecordThatCouldNotBeSavedIsSavedLater(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	_, v := n.newVolume("a", "ext4", 0)
	v.up()
	unlock := n.lockRecords()
	v.down()
	unlock()
	eventually(t, "the record says that the volume has left", func() bool { return !strings.Contains(readFile(t, v.recordPath()), "stagingPath") })
}

func TestAStaleRecordRaisesNoAlertForAVolumeThatHasGone(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	d, v := n.newVolume("a", "ext4", 0)
	v.up()
	n.lockRecords()
	v.down()
	d.detach()
	n.restart()
	pass := n.monitor()
	eventually(t, "no alert is left", func() bool {
		pass()
		return n.alerts() == ""
	})
}

func TestATruncatedRecordHidesNothing(t *testing.T) {
	forEach(t, allKinds, func(t *testing.T, kind string) {
		for _, witness := range []string{"metadata", "memory"} {
			t.Run(witness, func(t *testing.T) {
				n := newNode(t)
				_, v := n.newVolume("a", kind, 0)
				_, bystander := n.newVolume("b", kind, 1)
				v.up()
				bystander.up()
				if witness == "memory" {
					n.restart(withoutMetadata)
				} else {
					n.restart()
				}
				pass := n.monitor()
				if witness == "memory" {
					pass()
				}
				must(t, os.Truncate(v.recordPath(), 0))
				if pass(); n.alerts() != "UnreadableRecord" || v.findings() != "UnreadableRecord" {
					t.Errorf("the alerts are %q, and the volume's health is %q", n.alerts(), v.findings())
				}
				wantError(t, v.unstage(), fault.Precondition, v.target)
				v.down()
				if pass(); n.alerts() != "" {
					t.Errorf("the alerts are %q after the volume has left", n.alerts())
				}
			})
		}
	})
}

func TestATruncatedRecordDoesNotExcuseAHolder(t *testing.T) {
	t.Parallel()
	n := newNode(t, releaseWait(time.Hour))
	_, v := n.newVolume("a", "ext4", 0)
	must(t, v.stage())
	_, letGo := v.holdUnseen()
	must(t, os.Truncate(v.recordPath(), 0))
	for try := range 2 {
		if v.unstage() == nil {
			t.Fatalf("unstage %d succeeded", try)
		}
	}
	letGo()
	eventually(t, "the unstage succeeds", func() bool { return v.unstage() == nil })
}

func TestALostRecordWithoutMetadataExcusesNoUseOfTheDisk(t *testing.T) {
	forEach(t, []string{"ext4", block}, func(t *testing.T, kind string) {
		n := newNode(t, releaseWait(time.Hour))
		_, v := n.newVolume("a", kind, 0)
		_, bystander := n.newVolume("b", kind, 1)
		v.up()
		bystander.up()
		letGo := func() { must(t, v.unpublish()) }
		if kind != block {
			letGo()
			_, letGo = v.holdUnseen()
			wantError(t, v.unstage(), fault.Unavailable, "FilesystemStillAlive")
		}
		must(t, os.Truncate(v.recordPath(), 0))
		n.restart(withoutMetadata)
		wantError(t, v.unstage(), fault.Precondition, "UnreadableRecord", v.recordPath())
		letGo()
		eventually(t, "the unstage succeeds", func() bool { return v.unstage() == nil })
	})
}
