package groups

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/azdisk/azdisk-csi/internal/reason"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

const rounds = 100

func newBusyRig(t *testing.T) (*rig, *writer) {
	r := newRig(t, quickCuts)
	for _, fsType := range []string{"ext4", "xfs"} {
		r.publish(0, fsType)
		r.publish(1, fsType)
	}
	return r, r.startWriter()
}

func TestEveryRestoredGroupIsAPrefixOfTheWrites(t *testing.T) {
	t.Parallel()
	r, w := newBusyRig(t)
	for round := range rounds {
		before := w.written.Load()
		group, err := r.takeGroup(t.Context(), fmt.Sprint("group", round))
		r.check(err)
		r.wantPrefix(group, before)
		for _, member := range group.GetSnapshots() {
			r.check(r.RemoveSnapshot(member.GetSnapshotId()))
		}
		r.awaitWrites(w)
	}
	for _, n := range r.nodes {
		reply, err := http.Get("http://" + n.plugin.Address("metrics") + "/metrics")
		r.check(err)
		metrics, _ := io.ReadAll(reply.Body)
		if r.check(reply.Body.Close()); !strings.Contains(string(metrics), fmt.Sprintf(`azdisk_node_freeze_duration_seconds_count{outcome="held"} %d`, rounds)) {
			t.Errorf("%s has not counted its freezes", n.Name)
		}
	}
	if !slices.ContainsFunc(fakekube.List[corev1.Event](r.api), func(e corev1.Event) bool {
		return e.Reason == string(reason.WritesPaused) && e.InvolvedObject.Kind == "PersistentVolumeClaim" && e.Type == corev1.EventTypeNormal
	}) {
		t.Error("no claim was told of a pause")
	}
}

// This shows that the test above can fail.
func TestWithoutAFreezeTheyAreNot(t *testing.T) {
	t.Parallel()
	r, _ := newBusyRig(t)
	for round := range rounds {
		snapshots := make([]*csi.Snapshot, len(r.volumes))
		var cuts errgroup.Group
		for i, v := range r.volumes {
			cuts.Go(func() error {
				reply, err := r.controller.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: fmt.Sprint("plain", round, "-", i), SourceVolumeId: v.id})
				snapshots[i] = reply.GetSnapshot()
				return err
			})
		}
		r.check(cuts.Wait())
		// The simulator copies a disk piece by piece, so one that does not mount shows nothing.
		if numbers, err := r.restored(snapshots); err == nil && firstGap(numbers) != 0 {
			t.Logf("set %d lacks write %d, and has write %d", round+1, firstGap(numbers), slices.Max(numbers))
			return
		}
	}
	t.Errorf("all of %d sets of plain snapshots were consistent", rounds)
}

func TestAFrozenSnapshotHasUnsyncedWritesBeforeAnyReplay(t *testing.T) {
	t.Parallel()
	r := newRig(t, quickCuts)
	for _, fsType := range []string{"ext4", "xfs"} {
		v := r.publish(0, fsType)
		r.check(os.WriteFile(filepath.Join(v.target, "unsynced"), []byte("kept"), 0o600))
		reply, err := r.controller.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: fsType, SourceVolumeId: v.id, Parameters: map[string]string{"freeze": "true"}})
		r.check(err)
		r.check(r.withRestored(reply.GetSnapshot(), ",ro,norecovery", func(dir string) error {
			text, err := os.ReadFile(filepath.Join(dir, "unsynced"))
			if string(text) != "kept" {
				t.Errorf("%s has %q", fsType, text)
			}
			return err
		}))
	}
}

func TestBtrfsAndAVolumeThatAnotherPluginMountedAreFrozenToo(t *testing.T) {
	t.Parallel()
	r := newRig(t, quickCuts)
	n := r.publish(0, "btrfs").node
	n.plugin.Signal(syscall.SIGTERM)
	records, _ := filepath.Glob(filepath.Join(r.Dir, "state-vm0", "*.json"))
	r.check(os.Remove(records[0]))
	n.plugin = r.StartNode(n.Node, r.flags...)
	frozen := make(chan error, 1)
	r.trap.Store(&trap{string(sim.PutSnapshot), func() { frozen <- exec.Command("fsfreeze", "--freeze", r.volumes[0].staging).Run() }})
	_, err := r.takeGroup(t.Context(), "group")
	if r.check(err); <-frozen == nil || r.volumes[0].thaw() {
		t.Error("the volume was not frozen at the cut, or is so still")
	}
}

func TestWhatAFreezeCannotMakeConsistentIsRefused(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*rig, *volume){
		"a raw volume in use": func(r *rig, _ *volume) {
			r.publish(1, "")
			r.wantRefusal(reason.RawVolumeInUse, "data1")
			if strings.Contains(r.nodes[0].plugin.Log(), "writes were paused") {
				r.tb.Error("the other node was frozen all the same")
			}
		},
		"no thaw guard": func(r *rig, v *volume) {
			v.node.guard.Signal(syscall.SIGKILL)
			r.wantRefusal(reason.NoThawGuard, "vm0")
		},
		"a volume that a backup hook has frozen": func(r *rig, _ *volume) {
			hooked := r.publish(0, "ext4")
			r.check(exec.Command("fsfreeze", "--freeze", hooked.target).Run())
			if r.wantRefusal(reason.AlreadyFrozen, "data1"); !hooked.thaw() {
				r.tb.Error("the hook's freeze was ended")
			}
		},
		"a volume that a backup hook thaws": func(r *rig, v *volume) {
			r.trap.Store(&trap{string(sim.PutSnapshot), func() { v.thaw() }})
			r.wantRefusal(reason.FreezeFailed, "something else thawed volume data0")
		},
		"a volume that is taken from its pod": func(r *rig, v *volume) {
			r.trap.Store(&trap{string(sim.PutSnapshot), func() {
				if _, err := v.node.plugin.NodeUnpublishVolume(r.tb.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: v.target}); err != nil {
					r.tb.Errorf("the freeze stood in the way: %v", err)
				}
			}})
			r.wantRefusal(reason.MemberChanged, "unpublish volume data0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, quickCuts)
			v := r.publish(0, "ext4")
			if test(r, v); v.thaw() {
				t.Error("the volume was left frozen")
			}
		})
	}
}
