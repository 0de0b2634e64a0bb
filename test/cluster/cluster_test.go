//go:build e2e

package cluster

import (
	"maps"
	"os"
	"slices"
	"testing"
)

func needLab(t *testing.T) {
	if os.Getenv("AZDISK_LAB_INSIDE") == "" {
		t.Fatal("these tests drain nodes and uninstall the driver, so they run only in the test cluster: use `make e2e`")
	}
}

// together runs flows at once, each in a namespace of its own.
func together(flows map[string]func(space)) func(*testing.T) {
	return func(t *testing.T) {
		for _, name := range slices.Sorted(maps.Keys(flows)) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				flows[name](newSpace(t))
			})
		}
	}
}

// TestCluster runs the flows in order. But for those that run together, each has the cluster alone.
func TestCluster(t *testing.T) {
	needLab(t)
	if !t.Run("nodes register and lose their startup taint", nodesRegister) {
		return
	}
	t.Run("a node plugin writes only what is its own", nodePluginIsConfined)
	t.Run("attach limit follows a foreign disk", attachLimitFollows)
	t.Run("volumes", together(map[string]func(space){
		"a group of PostgreSQL's":    postgresIsRestoredFromAGroup,
		"a group that is refused":    refusedGroupIsExplainedAndCanBeDeleted,
		"a group check":              groupCheckAsDocumented,
		"snapshot and restore":       snapshotAndRestore,
		"clone":                      clone,
		"online growth":              onlineGrowth,
		"attributes change":          attributesChange,
		"raw block":                  rawBlock,
		"shared disk":                sharedDisk,
		"static volume":              staticVolume,
		"two volumes name one disk":  twoVolumesNameOneDisk,
		"attachment deleted by hand": attachmentDeletedByHand,
		"two zones":                  twoZones,
		"a move and its rollback":    movesWithoutAzure,
		"a restore by the command":   restoreHoldsFreeName,
	}))
	t.Run("no container has restarted", noRestarts)
	t.Run("the chart's RBAC sufficed", rbacSufficed)
	t.Run("sidecars", func(t *testing.T) {
		expectDenials(t)
		together(map[string]func(space){
			"a long error reaches the attachment":    longErrorIsStored,
			"a claim over quota keeps its node":      quotaDoesNotReschedule,
			"a growth over quota can be lowered":     growthCanBeLowered,
			"a change over quota can be withdrawn":   changeCanBeWithdrawn,
			"a snapshot over quota can be deleted":   snapshotCanBeDeleted,
			"a node ID in other case is not retried": nodeIDIsListedAsGiven,
			"a class names a secret":                 classNamesSecret,
		})(t)
	})
	t.Run("explain", together(explainedFlows))
	t.Run("explain finds the driver down", driverDownIsExplained)
	t.Run("the leader fails in the middle of a move", leaderFailsInMidMove)
	t.Run("a disk detached behind our back is reported and attached again", detachedDiskIsReported)
	t.Run("disks swapped behind our back reach no pod", swappedDisksReachNoPod)
	t.Run("postgres", postgresLosesNothing)
	t.Run("a trial as the manual has it", trialAsDocumented)
	t.Run("upgrade on one node under a writing pod", upgradeUnderWriter)
	t.Run("the Azure role sufficed", roleSufficed)
	t.Run("uninstall leaves nothing", uninstall)
	t.Run("the API server accepts the other ways to install", otherInstalls)
	t.Run("rendered and applied under restricted pod security", installsAsAPlatformWould)
}
