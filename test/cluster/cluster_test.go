//go:build e2e

package cluster

import (
	"os"
	"testing"
)

// TestCluster runs the flows in order. The volume flows share the cluster, and
// each of the later ones has it alone.
func TestCluster(t *testing.T) {
	if os.Getenv("AZDISK_LAB_INSIDE") == "" {
		t.Fatal("these tests drain nodes and uninstall the driver, so they run only in the test cluster: use `make e2e`")
	}
	if !t.Run("nodes register and lose their startup taint", nodesRegister) {
		return
	}
	t.Run("attach limit follows a foreign disk", attachLimitFollows)
	t.Run("volumes", func(t *testing.T) {
		for name, flow := range map[string]func(space){
			"snapshot and restore":       snapshotAndRestore,
			"clone":                      clone,
			"online growth":              onlineGrowth,
			"attributes change":          attributesChange,
			"raw block":                  rawBlock,
			"shared disk":                sharedDisk,
			"static volume":              staticVolume,
			"two volumes name one disk":  twoVolumesNameOneDisk,
			"attachment deleted by hand": attachmentDeletedByHand,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				flow(newSpace(t))
			})
		}
	})
	t.Run("no container has restarted", noRestarts)
	t.Run("the chart's RBAC sufficed", rbacSufficed)
	t.Run("drain moves the data", drainMovesData)
	t.Run("the leader fails in the middle of a move", leaderFailsInMidMove)
	t.Run("a disk detached behind our back is reported and attached again", detachedDiskIsReported)
	t.Run("disks swapped behind our back reach no pod", swappedDisksReachNoPod)
	t.Run("failover", failover)
	t.Run("upgrade under a writing pod", upgradeUnderWriter)
	t.Run("the Azure role sufficed", roleSufficed)
	t.Run("uninstall leaves nothing", uninstall)
	t.Run("the API server accepts the other ways to install", otherInstalls)
}
