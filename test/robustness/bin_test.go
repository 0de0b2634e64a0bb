package robustness

import (
	"context"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/azdisk/azdisk-csi/internal/azure/tags"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/sim"
	"github.com/azdisk/azdisk-csi/internal/testing/fakekube"
)

const (
	binPeriod = 20 * time.Minute
	// binEmpties is how long after a deletion the bin must be rid of it, in calm weather.
	binEmpties = binPeriod + 35*time.Minute
	neighbours = foreignPrefix + "-deleted"
)

// openBin turns the recycle bin on, beside a neighbour's that is long overdue.
func (w *world) openBin() {
	w.history.bin = true
	w.kubernetes.put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: "this-cluster"}})
	mark := tags.Mark{Cluster: "another-cluster", Deleted: time.Now(), Due: time.Now()}
	must(w.cloud.AddDisk(sim.DiskSpec{Name: neighbours, Tags: map[string]string{tags.Deleted: mark.String()}}))
}

// regret undeletes a disk as a user with no right in Azure does, keeps it past its time, and deletes it again.
func (v *volume) regret(ctx context.Context, random *rand.Rand, name string) {
	_ = pause.For(ctx, upTo(random, binPeriod/2))
	record := fakekube.Volume("undeleted-"+name, sim.DiskID(name))
	v.kubernetes.put(record)
	v.history.add(entry{undeleted: name})
	_ = pause.For(ctx, pick(random, time.Minute, binPeriod-time.Minute, binEmpties))
	v.kubernetes.put(fakekube.Going(record))
	v.persist(ctx, random, call{method: remove, disk: name}, nil)
	v.kubernetes.remove(record)
}

// watchBin looks for a snapshot just before its time. The simulator has no event for its deletion.
func (v *volume) watchBin(ctx context.Context, want call, asked time.Time) {
	if pause.For(ctx, time.Until(asked.Add(binPeriod-time.Second))) == nil && time.Since(asked) < binPeriod && !v.truthOf(want).exists {
		v.history.add(entry{purgedEarly: want.snapshot})
	}
}

// checkPurge counts from the last deletion that was asked for, so a second stay in the bin is as long as the first.
func (c *checker) checkPurge(disk string) {
	if asked, handedOver := c.deletedAt[disk]; c.history.bin && handedOver && c.now.Sub(asked) < binPeriod && !strings.HasPrefix(disk, foreignPrefix) {
		c.violated("purged early: %s, %v after its deletion", disk, c.now.Sub(asked))
	}
}

// looksUsedSinceDeletion is true of a disk that has left the bin because Azure showed its last attachment late. Nothing tells that from a real use.
func (w *world) looksUsedSinceDeletion(disk sim.Disk) bool {
	_, trailed := w.trailing.Load(disk.Name)
	return w.history.bin && trailed && disk.Tags[tags.Cluster] != "" && disk.Tags[tags.Deleted] == ""
}
