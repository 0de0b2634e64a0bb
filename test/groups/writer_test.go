package groups

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const sequenceFile = "sequence"

// A writer appends 1, 2, 3 and so on to the volumes in turn, and syncs each number before the next, as a database does.
type writer struct {
	written atomic.Uint64
	// longest is the longest that one number has taken, in nanoseconds.
	longest atomic.Int64
}

func (r *rig) startWriter() *writer {
	w, files := &writer{}, make([]*os.File, len(r.volumes))
	for i, v := range r.volumes {
		var err error
		files[i], err = os.OpenFile(filepath.Join(v.target, sequenceFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND|os.O_SYNC, 0o600)
		r.check(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for n := uint64(1); ctx.Err() == nil; n++ {
			began := time.Now()
			if _, err := files[(n-1)%uint64(len(files))].Write(binary.BigEndian.AppendUint64(nil, n)); err != nil {
				r.tb.Error(err)
				return
			}
			w.written.Store(n)
			w.longest.Store(max(w.longest.Load(), int64(time.Since(began))))
			time.Sleep(2 * time.Millisecond)
		}
	}()
	r.tb.Cleanup(func() {
		stop()
		for _, v := range r.volumes {
			v.thaw()
		}
		<-ended
		for _, file := range files {
			r.check(file.Close())
		}
	})
	r.awaitWrites(w)
	return w
}

// awaitWrites returns once every volume has taken a write.
func (r *rig) awaitWrites(w *writer) {
	r.tb.Helper()
	from := w.written.Load()
	r.Eventually("writes to go on", func() bool { return w.written.Load() > from+uint64(len(r.volumes)) })
}

// restored returns, in order, all the numbers that volumes restored from these snapshots have.
func (r *rig) restored(snapshots []*csi.Snapshot) ([]uint64, error) {
	contents := make([][]byte, len(snapshots))
	var restores errgroup.Group
	for i, snapshot := range snapshots {
		restores.Go(func() error {
			return r.withRestored(snapshot, "", func(dir string) (err error) {
				contents[i], err = os.ReadFile(filepath.Join(dir, sequenceFile))
				return err
			})
		})
	}
	err := restores.Wait()
	var numbers []uint64
	for _, content := range contents {
		for number := range slices.Chunk(content[:len(content)/8*8], 8) {
			numbers = append(numbers, binary.BigEndian.Uint64(number))
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// withRestored has the driver make a volume from a snapshot, and mounts its bytes with these further options.
func (r *rig) withRestored(snapshot *csi.Snapshot, options string, use func(dir string) error) error {
	ctx, source := r.tb.Context(), &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot.GetSnapshotId()}
	from := r.volumes[slices.IndexFunc(r.volumes, func(v *volume) bool { return v.id == snapshot.GetSourceVolumeId() })]
	made, err := r.controller.CreateVolume(ctx, &csi.CreateVolumeRequest{
		Name: "from-" + filepath.Base(snapshot.GetSnapshotId()), VolumeCapabilities: []*csi.VolumeCapability{capability(from.fsType)},
		VolumeContentSource: &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: source}},
	})
	if err != nil {
		return err
	}
	id := made.GetVolume().GetVolumeId()
	defer func() { _ = r.RemoveDisk(id) }()
	image, err := r.Image(id)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(r.Dir, "restored")
	if err != nil {
		return err
	}
	if from.fsType == "xfs" {
		options += ",nouuid"
	}
	if output, err := exec.Command("mount", "-t", from.fsType, "-o", "loop"+options, image, dir).CombinedOutput(); err != nil {
		return fmt.Errorf("mount: %w: %s", err, output)
	}
	defer func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }()
	return use(dir)
}

// firstGap returns the first number that is missing before a later one, or 0 for a prefix of the writes.
func firstGap(numbers []uint64) uint64 {
	for i, n := range numbers {
		if n != uint64(i)+1 {
			return uint64(i) + 1
		}
	}
	return 0
}

// wantPrefix also wants all that was written before the group was asked for.
func (r *rig) wantPrefix(group *csi.VolumeGroupSnapshot, before uint64) {
	r.tb.Helper()
	numbers, err := r.restored(group.GetSnapshots())
	r.check(err)
	if gap := firstGap(numbers); gap != 0 || uint64(len(numbers)) < before || !group.GetReadyToUse() {
		r.tb.Fatalf("%s has %d numbers with a gap at %d, and ready is %t; want a prefix of at least %d", group.GetGroupSnapshotId(), len(numbers), gap, group.GetReadyToUse(), before)
	}
}
